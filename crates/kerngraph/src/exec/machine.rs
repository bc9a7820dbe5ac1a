//! What is inside an executable: its plan, kept up to date with its inputs, and the engine that runs it.

use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use kerngraph_driver as driver;
use kerngraph_plan::describe::fresh_id;
use kerngraph_plan::plan::Action;
use kerngraph_plan::{Description, Layout, Plan};

use super::debug::Stepper;
use super::inputs::Inputs;
use super::options::Options;
use super::run::{Run, Tower, Watch};
use super::script::{Queue, Script};
use super::spent::{Clocked, Spent, adding};
use super::tune::Tuner;
use super::{cuda, reference};
use crate::device::ledger::{Claim, Fence};
use crate::error::{Error, ErrorKind, Ours, Result};
use crate::library::shelf::Shelf;
use crate::timing::book::{Book, Clockwork};
use crate::timing::calibrate;
use crate::{Device, Stream};

#[derive(Debug)]
pub(crate) struct Machine {
    id: u64,
    // The graphs and the pieces go first: the device, the layout and the closures own their kernels.
    engine: Engine,
    shelf: Shelf,
    pub device: Device,
    pub layout: Arc<Layout>,
    pub setup: Setup,
    /// The clockwork of earlier plans, each with the last run that uses it.
    retired: Vec<(Clockwork, Arc<Fence>)>,
    pub book: Book,
    pub spent: Spent,
    check_writes: bool,
    pub inputs: Inputs,
    pub(super) tower: Arc<Tower>,
    /// The latest run, if it has been waited for and no user has it.
    waited: Option<Run>,
    tuner: Option<Tuner>,
    /// The trip counts that the plan was made for.
    history: Vec<Vec<u64>>,
    pump: Option<JoinHandle<()>>,
}

/// A plan, with the memory that is its alone.
#[derive(Debug)]
pub(crate) struct Setup {
    pub plan: Plan,
    pub clockwork: Clockwork,
}

#[derive(Debug)]
enum Engine {
    Cuda(Box<cuda::Engine>),
    Reference(fastrand::Rng),
}

impl Machine {
    pub fn new(graph: &Description, device: &Device, options: &Options) -> Result<Self> {
        let mut spent = Spent::default();
        let layout = adding(&mut spent.layout, || {
            device.lay_out(graph, options.passes())
        });
        let layout =
            Arc::new(layout.map_err(|problems| Error::of_problems(ErrorKind::Graph, problems))?);
        let mut book = Book::default();
        if layout.has_timers() && !options.raw_timers {
            // Measuring the clock waits for the whole device, which reading the timers should not.
            book.mark_cost = calibrate::clock(device)?.mark_cost;
        }
        let inputs = adding(&mut spent.instantiate, || Inputs::new(&layout, device))?;
        let tower = Tower::new(&layout, &inputs.mailbox, options.stop_when.clone());
        let shelf = Shelf::default();
        let plan = adding(&mut spent.lower, || {
            kerngraph_plan::lower(&layout, &[], &shelf.forms)
        });
        let clockwork = book.wind(device, &plan)?;
        let emitter = tower.emitter.as_ref().filter(|_| !device.is_reference());
        let mut machine = Self {
            id: fresh_id(),
            device: device.clone(),
            engine: match device.gpu() {
                Some(_) => Engine::Cuda(Box::default()),
                None => Engine::Reference(fastrand::Rng::with_seed(device.0.seed)),
            },
            shelf,
            setup: Setup { plan, clockwork },
            retired: Vec::new(),
            book,
            spent,
            check_writes: options.check_writes,
            pump: emitter.map(|emitter| emitter.start_pump()).transpose()?,
            tuner: options.retune.then(Tuner::default),
            waited: None,
            history: Vec::new(),
            layout,
            inputs,
            tower,
        };
        if machine.inputs.are_complete() {
            machine.prepare(None)?;
        }
        Ok(machine)
    }

    /// Brings the engine up to date with the inputs. After a failure the next call tries again.
    /// A library's warm-up follows the work on `behind`, the stream of the coming run.
    pub fn prepare(&mut self, behind: Option<&Stream>) -> Result<()> {
        self.inputs.check()?;
        let (Engine::Cuda(engine), Some(gpu)) = (&mut self.engine, self.device.gpu()) else {
            self.inputs.changed.clear();
            return Ok(());
        };
        let (built, inputs) = (engine.is_built(), &self.inputs);
        if built && inputs.changed.is_empty() && !self.shelf.is_stale() {
            return Ok(());
        }
        let recaptures = self.layout.has_library_steps
            && (!built || self.shelf.is_stale() || self.shelf.depends_on(&inputs.changed));
        let pieces = recaptures
            .then(|| {
                adding(&mut self.spent.instantiate, || {
                    self.shelf
                        .gather(&self.device, &gpu.context, &self.setup.plan, inputs, behind)
                })
            })
            .transpose()?;
        if !self.shelf.is_stale() {
            let (setup, resolver, pieces) = (&self.setup, &inputs.resolver(), &pieces);
            let outcome = match built {
                true => engine.update(gpu, setup, resolver, &inputs.changed, pieces.clone()),
                false => adding(&mut self.spent.instantiate, || {
                    engine.rebuild(gpu, setup, resolver, pieces.clone().unwrap_or_default())
                }),
            };
            if let Err(error) = outcome {
                let pieces = pieces.clone().unwrap_or_default();
                let first = (!built).then_some(&setup.plan);
                self.shelf.give_way(error, &gpu.context, &pieces, first)?;
            }
        }
        if self.shelf.is_stale() {
            self.replan(behind)?;
        }
        self.inputs.changed.clear();
        if recaptures {
            self.shelf.tidy()
        } else {
            Ok(())
        }
    }

    /// Makes a plan for the trip counts and the library steps as they are known now, and builds it.
    /// If that fails, the old plan stays.
    fn replan(&mut self, behind: Option<&Stream>) -> Result<()> {
        let setup = loop {
            let (plan, edition) = (
                adding(&mut self.spent.lower, || {
                    kerngraph_plan::lower(&self.layout, &self.history, &self.shelf.forms)
                }),
                self.shelf.edition,
            );
            let clockwork = self.book.wind(&self.device, &plan)?;
            let setup = Setup { plan, clockwork };
            let (Engine::Cuda(engine), Some(gpu)) = (&mut self.engine, self.device.gpu()) else {
                break setup;
            };
            let pieces = self.shelf.gather(
                &self.device,
                &gpu.context,
                &setup.plan,
                &self.inputs,
                behind,
            )?;
            if self.shelf.edition == edition {
                let build = || engine.rebuild(gpu, &setup, &self.inputs.resolver(), pieces.clone());
                match adding(&mut self.spent.instantiate, build) {
                    Ok(()) => break setup,
                    Err(error) => {
                        let first = (!engine.is_built()).then_some(&setup.plan);
                        self.shelf.give_way(error, &gpu.context, &pieces, first)?;
                    }
                }
            }
        };
        self.shelf.planned = self.shelf.edition;
        let old = std::mem::replace(&mut self.setup, setup).clockwork;
        self.retired
            .retain(|(_, last)| !last.is_done().unwrap_or(true));
        self.retired
            .extend(self.tower.latest().map(|last| (old, last)));
        Ok(())
    }

    /// Plans again if the trip counts of recent runs call for it.
    fn retune(&mut self, stream: &Stream) {
        let news = self
            .tuner
            .as_mut()
            .and_then(|tuner| tuner.news(&self.layout, &self.inputs.mailbox));
        let Some(history) = news else { return };
        self.history = history;
        if kerngraph_plan::reconsider(
            &self.layout,
            &mut self.setup.plan,
            &self.history,
            &self.shelf.forms,
        ) {
            let (outcome, graph) = (self.replan(Some(stream)), &*self.layout.name);
            match outcome {
                Ok(()) => tracing::debug!(graph, history = ?self.history, "retuned"),
                Err(error) => tracing::warn!(%error, graph, "the retuned plan cannot be built"),
            }
        }
    }

    /// Adds the nodes of a prepared plan of at most one segment to a native graph.
    pub fn assemble(&self, graph: &driver::Graph) -> Result<()> {
        match (&self.engine, self.device.gpu()) {
            (Engine::Cuda(engine), Some(gpu)) => {
                engine.assemble(gpu, &self.setup, &self.inputs.resolver(), graph)
            }
            _ => Ok(()),
        }
    }

    /// Waits for the runs that have been launched.
    pub fn wait(&self) -> Result<()> {
        self.tower
            .latest()
            .iter()
            .try_for_each(|latest| latest.wait())
    }

    /// Runs it and waits. Using the last run's records again saves a twentieth of a one-kernel run.
    pub fn run(&mut self, stream: &Stream, limit: Option<(Instant, Duration)>) -> Result<()> {
        self.waited = Some(self.start(stream, true, limit)?);
        Ok(())
    }

    pub fn start(
        &mut self,
        stream: &Stream,
        finish: bool,
        limit: Option<(Instant, Duration)>,
    ) -> Result<Run> {
        let _current = self
            .device
            .gpu()
            // Launching and waiting need no context, so a run that does nothing else is spared it.
            .filter(|_| {
                !finish
                    || !self.inputs.changed.is_empty()
                    || self.layout.has_library_steps
                    || self.layout.calls_host
            })
            .map(|gpu| gpu.context.enter())
            .transpose()
            .ours()?;
        // A new binding empties the list of uses.
        let waited = self
            .waited
            .take()
            .filter(|_| finish && !self.inputs.uses.is_empty());
        self.prepare(Some(stream))?;
        self.retune(stream);
        let uses = self
            .inputs
            .uses
            .iter()
            .map(|(memory, writes)| (&**memory, *writes));
        let (mut claim, waited) = match waited.as_ref().and_then(|run| Claim::renew(run.fence())) {
            Some(claim) => (claim, waited.filter(Run::can_go_again)),
            None => (
                Claim::new(Some(self.id), self.layout.calls_host, uses)?,
                None,
            ),
        };
        let run = waited.map_or_else(|| self.tower.start(claim.fence()), Ok)?;
        let watch = run.watch(limit);
        if let Err(error) = self.drive(&mut claim, stream, finish, &watch) {
            // What is queued must end before the claim can, but earlier runs are not at fault.
            drop(claim.wait_on_host());
            watch.caught_up();
            self.tower.cancel();
            drop(claim);
            drop(watch.conclude());
            return Err(error);
        }
        if finish {
            // The claim lasts while the last values are delivered, so that an emit step's view of
            // the buffers does not depend on timing.
            let outcome = watch.conclude();
            claim.finished();
            outcome?;
        } else {
            claim.queued()?;
        }
        drop(watch);
        Ok(run)
    }

    fn drive<'a>(
        &mut self,
        claim: &mut Claim<'a>,
        stream: &'a Stream,
        finish: bool,
        watch: &Watch<'_>,
    ) -> Result<()> {
        let (plan, resolver) = (&self.setup.plan, &self.inputs.resolver());
        // The host's words and slices are those of the run before, too.
        if !plan
            .actions
            .iter()
            .all(|action| matches!(action, Action::Launch(_) | Action::Library(..)))
        {
            claim
                .before()
                .iter()
                .try_for_each(|fence| watch.wait(|| fence.is_done(), || fence.wait()))?;
            watch.caught_up();
        }
        let (device, passes) = (&self.device, self.layout.passes);
        let (mut launcher, mut interpreter, mut clocked, mut stepper);
        let mut queue: &mut dyn Queue = match (&mut self.engine, stream.queue()) {
            (Engine::Cuda(engine), Some(stream)) => {
                claim.order(stream)?;
                launcher = cuda::Launcher {
                    engine,
                    device,
                    resolver,
                    stream,
                    watch,
                };
                &mut launcher
            }
            (Engine::Reference(rng), _) => {
                interpreter =
                    reference::Interpreter::new(device, &self.setup, resolver, watch, rng);
                &mut interpreter
            }
            (Engine::Cuda(_), None) => unreachable!("a GPU's streams have queues"),
        };
        if passes.profile {
            clocked = Clocked(queue, &mut self.spent.runs);
            queue = &mut clocked;
        }
        if passes.stepwise {
            stepper = Stepper::new(queue, plan, resolver, self.check_writes.then_some(device))?;
            queue = &mut stepper;
        }
        Script {
            queue,
            resolver,
            watch,
        }
        .run(&plan.actions, finish || device.is_reference())
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        if let Err(error) = self.tower.settle() {
            tracing::warn!(%error, graph = &*self.layout.name, "a run that nobody waited for has failed");
        }
        self.tower
            .emitter
            .iter()
            .for_each(|emitter| emitter.close());
        drop(self.pump.take().map(JoinHandle::join));
    }
}
