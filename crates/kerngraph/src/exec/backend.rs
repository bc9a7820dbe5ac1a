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
use crate::error::Result;
use crate::library::cache::StepCaptures;

/// A plan, with the device memory that only this plan uses.
#[derive(Debug)]
pub(super) struct LoadedPlan {
    pub plan: Plan,
    pub timers: TimerBuffers,
}

/// Runs plans on one device. There is one for CUDA, and one for the reference device.
pub(super) trait Backend: Debug + Send {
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

    /// Brings what was built up to date with the inputs that have `changed`, and with new captures
    /// if there are any.
    fn update(
        &mut self,
        loaded: &LoadedPlan,
        resolver: &Resolver<'_>,
        changed: &[Input],
        captures: Option<StepCaptures>,
    ) -> Result<()>;

    /// A new native graph with the nodes of the built plan, which has at most one segment.
    fn export(&self, loaded: &LoadedPlan, resolver: &Resolver<'_>) -> Result<driver::Graph>;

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

    /// Learns how long the closure of a host step has taken.
    fn called(&mut self, _: OriginId, _: Duration) {}
}
