//! The host's part of a plan: launching segments, waiting, host steps, and the regions that the
//! device cannot hold.

use std::sync::atomic::Ordering;
use std::time::Instant;

use kerngraph_driver::NvtxRange;
use kerngraph_plan::diagnostic::Plain;
use kerngraph_plan::ids::{OriginId, SegmentId};
use kerngraph_plan::ir::Action;
use kerngraph_plan::program::Span;
use kerngraph_plan::step::HostStep;

use super::backend::SegmentQueue;
use super::run::RunMonitor;
use crate::args::host::{Frame, HostCall};
use crate::args::resolve::Resolver;
use crate::error::{Result, call_user};

/// Performs the actions of a plan during one run.
pub(super) struct ActionInterpreter<'a> {
    pub queue: &'a mut dyn SegmentQueue,
    pub resolver: &'a Resolver<'a>,
    pub monitor: &'a RunMonitor<'a>,
}

impl ActionInterpreter<'_> {
    /// Performs the actions, and then waits for the device if `finish`. With a number in `timed`, it
    /// queues a sample before them and one after.
    pub fn run(mut self, actions: &[Action], timed: Option<u64>, finish: bool) -> Result<()> {
        let _range = NvtxRange::begin(format_args!("run {}", Plain(&self.resolver.layout.name)));
        timed.map_or(Ok(()), |run| self.queue.sample(run, false))?;
        self.perform(actions)?;
        timed.map_or(Ok(()), |run| self.queue.sample(run, true))?;
        if finish { self.queue.finish() } else { Ok(()) }
    }

    fn perform(&mut self, actions: &[Action]) -> Result<()> {
        for action in actions {
            match action {
                &Action::Launch(segment) => self.launch(segment)?,
                &Action::Wait(Some(segment)) => self.queue.wait(segment, false)?,
                Action::Wait(None) => self.queue.finish()?,
                Action::Host(origin, step) => self.host_step(*origin, step)?,
                Action::Library(origin, capture) => {
                    self.checkpoint()?;
                    let _range = self.range_of(*origin);
                    self.queue.library(*origin, capture)?;
                }
                Action::Choose { word, arms, .. } => {
                    if let Some(arm) = arms.get(self.read(word)? as usize) {
                        self.perform(arm)?;
                    }
                }
                Action::Repeat { word, body, .. } => {
                    while self.read(word)? != 0 {
                        self.perform(body)?;
                    }
                }
                &Action::RunAhead {
                    ref word, segment, ..
                } => {
                    if self.read(word)? != 0 {
                        self.launch(segment)?;
                    }
                    while self.read(word)? != 0 {
                        self.launch(segment)?;
                        self.queue.wait(segment, true)?;
                    }
                }
            }
        }
        Ok(())
    }

    fn launch(&mut self, segment: SegmentId) -> Result<()> {
        let _range = NvtxRange::begin(format_args!("segment {segment}"));
        self.queue.launch(segment)
    }

    fn range_of(&self, step: OriginId) -> Option<NvtxRange> {
        let label = &self.resolver.layout.origins[step].label;
        NvtxRange::begin(format_args!("{}", Plain(label)))
    }

    /// Delivers what has been emitted, and ends the run if it is to stop.
    fn checkpoint(&self) -> Result<()> {
        self.monitor.tick()?;
        self.monitor.proceed()
    }

    fn read(&self, word: &Span) -> Result<u32> {
        self.checkpoint()?;
        Ok(self
            .monitor
            .registry()
            .mailbox
            .word(word.hull.start)
            .load(Ordering::Acquire))
    }

    fn host_step(&mut self, origin: OriginId, step: &HostStep<Span>) -> Result<()> {
        self.checkpoint()?;
        let HostStep {
            call,
            args,
            decision,
            ..
        } = step;
        let HostCall(call) = call.downcast_ref().expect("a host step holds a host call");
        let args = self.resolver.resolve(args);
        // SAFETY: the layout has put each slice in zeroed pinned memory, and checked that it is in
        // bounds, aligned and apart from those that are written. The plan has waited for all device
        // work that conflicts with them, and the run's claim keeps other threads off.
        let frame = unsafe { Frame::new(&args) };
        let (_range, start) = (self.range_of(origin), Instant::now());
        let result = call_user(self.resolver.layout, origin, "host step", || call(frame))?;
        self.queue.called(origin, start.elapsed());
        if let Some(decision) = decision {
            self.monitor
                .registry()
                .mailbox
                .word(decision.at.hull.start)
                .store(result, Ordering::Release);
        }
        Ok(())
    }
}
