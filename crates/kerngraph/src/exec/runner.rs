//! Starting the runs of a compiled graph: claiming their memory, ordering them after earlier work,
//! and driving the host's part of each.

use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use kerngraph_plan::describe::fresh_id;

use super::actions::ActionInterpreter;
use super::backend::SegmentQueue;
use super::compiler::Compiler;
use super::debug::StepwiseQueue;
use super::measure::TimedQueue;
use super::options::Options;
use super::run::{Run, RunMonitor, RunRegistry};
use crate::device::stream::Stream;
use crate::device::usage::Claim;
use crate::error::{MapDriverError, Result};
use crate::library::communicator::Communicator;

/// The runs of one executable. Dropping it waits for them.
#[derive(Debug)]
pub(super) struct Runner {
    /// Marks the claims of its runs.
    id: u64,
    check_writes: bool,
    pub registry: Arc<RunRegistry>,
    /// The latest run, if it has been waited for and no user has it.
    waited: Option<Run>,
    /// Keeps the ring of the emit steps empty, if there are any and they run on a GPU.
    drain_thread: Option<JoinHandle<()>>,
}

impl Runner {
    pub fn new(compiler: &Compiler, options: &Options) -> Result<Self> {
        let (layout, mailbox) = (&compiler.layout, &compiler.inputs.mailbox);
        let registry = RunRegistry::new(layout, mailbox, options.stop_when.clone());
        let emitter = registry.emitter.as_ref();
        let drain_thread = emitter
            .filter(|_| !compiler.device.is_reference())
            .map(|emitter| emitter.spawn_drain_thread())
            .transpose()?;
        Ok(Self {
            id: fresh_id(),
            check_writes: options.check_writes,
            registry,
            waited: None,
            drain_thread,
        })
    }

    /// Waits for the runs that have been launched.
    pub fn wait(&self) -> Result<()> {
        self.registry
            .latest()
            .map_or(Ok(()), |latest| latest.wait())
    }

    /// Starts a run and waits for it. The run is kept so that the next one can reuse its records,
    /// which saves a twentieth of the time of a one-kernel run.
    pub fn run(
        &mut self,
        compiler: &mut Compiler,
        stream: &Stream,
        limit: Option<(Instant, Duration)>,
    ) -> Result<()> {
        self.waited = Some(self.start(compiler, stream, true, limit)?);
        Ok(())
    }

    /// Brings the plan up to date and queues a run of it. With `finish`, it also waits for the run.
    pub fn start(
        &mut self,
        compiler: &mut Compiler,
        stream: &Stream,
        finish: bool,
        limit: Option<(Instant, Duration)>,
    ) -> Result<Run> {
        (self.registry.communicators.iter()).try_for_each(Communicator::refuse_if_aborted)?;
        let _current = compiler
            .device
            .gpu()
            // Launching and waiting need no current context, so a run that does nothing else saves
            // the cost of setting one.
            .filter(|_| {
                !finish
                    || !compiler.inputs.changed.is_empty()
                    || !compiler.layout.library_calls.is_empty()
                    || compiler.layout.calls_host
            })
            .map(|gpu| gpu.context.enter())
            .transpose()
            .driver_err()?;
        // A new binding empties the list of uses, and the last run's claim is then for other memory.
        let waited = self
            .waited
            .take()
            .filter(|_| finish && !compiler.inputs.uses.is_empty());
        let timed = compiler.prepare_run(&self.registry, stream)?;
        let uses = compiler
            .inputs
            .uses
            .iter()
            .map(|(memory, writes)| (&**memory, *writes));
        let (mut claim, waited) = match waited.as_ref().and_then(|run| Claim::renew(run.fence())) {
            Some(claim) => (claim, waited.filter(Run::can_be_reused)),
            None => (
                Claim::new(Some(self.id), compiler.layout.calls_host, uses)?,
                None,
            ),
        };
        let run = waited.map_or_else(|| self.registry.start(claim.fence()), Ok)?;
        let monitor = run.monitor(limit);
        if let Err(error) = self.drive(compiler, &mut claim, stream, (finish, timed), &monitor) {
            // What is queued must be stopped before the claim can end. Earlier runs are not at
            // fault, so they are waited for before the cancel.
            drop(claim.wait_on_host());
            monitor.caught_up();
            self.registry.cancel();
            drop(claim);
            drop(monitor.conclude());
            return Err(error);
        }
        if let Some(run) = timed {
            compiler.expect_sample(run);
        }
        if finish {
            // The claim lasts while the last values are delivered, so that an emit step's view of
            // the buffers does not depend on timing.
            let outcome = monitor.conclude();
            claim.finished();
            outcome?;
        } else {
            claim.queued()?;
        }
        drop(monitor);
        Ok(run)
    }

    /// Performs the plan's actions on the backend's queue.
    fn drive<'s>(
        &self,
        compiler: &mut Compiler,
        claim: &mut Claim<'s>,
        stream: &'s Stream,
        (finish, timed): (bool, Option<u64>),
        monitor: &RunMonitor<'_>,
    ) -> Result<()> {
        let (loaded, resolver) = (&compiler.active.loaded, &compiler.inputs.resolver());
        let plan = &loaded.plan;
        // An action on the host uses pinned memory that the run before may still be using.
        if plan.needs_the_host() {
            claim
                .before()
                .iter()
                .try_for_each(|fence| monitor.wait(|| fence.is_done(), || fence.wait()))?;
            monitor.caught_up();
        }
        let (device, passes) = (&compiler.device, compiler.layout.options);
        let run_times = &mut compiler.host_times.runs;
        let mut perform = |queue: &mut dyn SegmentQueue| {
            let (mut profiled, mut stepwise);
            let mut queue: &mut dyn SegmentQueue = queue;
            if passes.profile {
                profiled = TimedQueue(queue, run_times);
                queue = &mut profiled;
            }
            if passes.stepwise {
                let checked = self.check_writes.then_some(device);
                stepwise = StepwiseQueue::new(queue, plan, resolver, checked)?;
                queue = &mut stepwise;
            }
            let interpreter = ActionInterpreter {
                queue,
                resolver,
                monitor,
            };
            interpreter.run(&plan.actions, timed, finish || device.is_reference())
        };
        compiler
            .active
            .backend
            .run(loaded, resolver, monitor, claim, stream, &mut perform)
    }
}

impl Drop for Runner {
    fn drop(&mut self) {
        if let Err(error) = self.registry.settle() {
            let graph = &*self.registry.layout.name;
            tracing::warn!(%error, graph, "a run that nobody waited for has failed");
        }
        if let Some(emitter) = &self.registry.emitter {
            emitter.close();
        }
        drop(self.drain_thread.take().map(JoinHandle::join));
    }
}
