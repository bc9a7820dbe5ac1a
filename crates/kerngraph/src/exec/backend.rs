//! What the compiler and the runner need from the code that carries a plan out.

use std::fmt::Debug;
use std::time::Duration;

use kerngraph_driver as driver;
use kerngraph_plan::Plan;
use kerngraph_plan::ids::{OriginId, SegmentId};
use kerngraph_plan::ir::CaptureUse;

use super::run::RunMonitor;
use super::timer_storage::TimerBuffers;
use crate::args::resolve::{Input, Resolver};
use crate::device::stream::Stream;
use crate::device::usage::Claim;
use crate::error::{Error, Result};
use crate::library::cache::{StepCapture, StepCaptures};

/// A plan, with the device memory that only this plan uses.
#[derive(Debug)]
pub(super) struct LoadedPlan {
    pub plan: Plan,
    pub timers: TimerBuffers,
}

/// Runs one plan on one device. There is one for CUDA, and one for the reference device.
pub(super) trait Backend: Debug + Send {
    /// A backend for another plan of the same executable, which has built nothing yet.
    fn sibling(&mut self) -> Box<dyn Backend>;

    /// Whether it can run without a call to [`build`](Self::build).
    fn is_built(&self) -> bool;

    /// Makes it ready to run this plan in place of any other. If that fails, the old plan can
    /// still run.
    fn build(
        &mut self,
        loaded: &LoadedPlan,
        resolver: &Resolver<'_>,
        captures: StepCaptures,
    ) -> Result<()>;

    /// Loads what [`SegmentQueue::sample`] needs, unless the device has that already.
    fn load_sampler(&self) -> Result<()> {
        Ok(())
    }

    /// What the library steps of the built plan run.
    fn captures(&self) -> &[StepCapture] {
        &[]
    }

    /// Brings what was built up to date with the inputs that have `changed`, and with new captures
    /// if there are any.
    fn update(
        &mut self,
        loaded: &LoadedPlan,
        resolver: &Resolver<'_>,
        changed: &[Input],
        captures: Option<StepCaptures>,
    ) -> Result<()>;

    /// Adds the nodes of the built plan, which has nothing for the host to do, to a native graph. They
    /// follow `after`. Returns the nodes that later ones must follow.
    fn assemble(
        &self,
        _: &LoadedPlan,
        _: &Resolver<'_>,
        _: &driver::Graph,
        _after: Vec<driver::Node>,
    ) -> Result<Vec<driver::Node>> {
        Err(Error::invalid("only a GPU has native graphs"))
    }

    /// Orders `stream` after the work that `claim` must follow, and calls `drive` once with a queue
    /// for the segments of one run of the built plan.
    fn run<'s>(
        &mut self,
        loaded: &LoadedPlan,
        resolver: &Resolver<'_>,
        monitor: &RunMonitor<'_>,
        claim: &mut Claim<'s>,
        stream: &'s Stream,
        drive: &mut dyn FnMut(&mut dyn SegmentQueue) -> Result<()>,
    ) -> Result<()>;
}

/// What runs segments, in the order in which they are launched.
pub(super) trait SegmentQueue {
    fn launch(&mut self, segment: SegmentId) -> Result<()>;

    /// Queues a library step that is in no segment.
    fn library(&mut self, origin: OriginId, capture: &CaptureUse) -> Result<()>;

    /// Waits for the latest launch of a segment that signals or, with `behind`, for the one before.
    fn wait(&mut self, segment: SegmentId, behind: bool) -> Result<()>;

    /// Waits for all that has been launched.
    fn finish(&mut self) -> Result<()>;

    /// Queues a note of the time and the work so far, at the start of the run with this number or at
    /// its `end`.
    fn sample(&mut self, _run: u64, _end: bool) -> Result<()> {
        Ok(())
    }

    /// Learns how long the closure of a host step has taken.
    fn called(&mut self, _: OriginId, _: Duration) {}
}
