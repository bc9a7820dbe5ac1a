//! Tuning: an executable keeps a few plans of its graph, and each run takes the best of them.
//!
//! No run waits for a plan to be made. Two are built with the executable: one for loops that are long
//! or end at once, and one for short loops. Later ones are built on another thread.
//!
//! 1. From the second run on, a fused plan is built. It takes over when it is ready.
//! 2. When the loops' recent trip counts call for another unrolling, a plan is built for them.
//! 3. Before each run, the cost model tells which plan would have been best for the latest runs.
//! 4. Once, a [`Trial`] times some runs against plans whose kernels are not fused, or have no guard or no wait.
//!
//! Every plan gives the same results, so the user's own runs are the only trials.

mod history;
mod job;
mod spares;
mod trial;

use std::sync::Arc;
use std::sync::atomic::Ordering;

use kerngraph_plan::ids::OriginId;
use kerngraph_plan::ir::Op;
use kerngraph_plan::program::mailbox;
use kerngraph_plan::reason::NotFused;
use kerngraph_plan::tuning::{Strategy, TripPrior};
use kerngraph_plan::{Context, Facts};

use self::history::History;
use self::job::{BackgroundJob, Made, Outcome, PlanJob};
use self::spares::Spares;
use self::trial::{TimedRun, Trial, Turn};
use super::compiler::{BuiltPlan, Compiler, LostFusion};
use super::mailbox::Mailbox;
use super::run::RunRegistry;
use crate::args::resolve::Changes;
use crate::device::memory::Allocation;
use crate::error::Result;

/// With more nodes than this, the plan for long loops is left to the other thread.
const FIRST_PLAN_NODES: u64 = 4000;
/// The trip counts are first looked at after this many runs, so that a graph that is soon dropped
/// starts no thread. The runs between two looks then double, up to the second number.
const LOOK_PERIODS: (u64, u64) = (8, 256);
/// How often a graph is fused, if its inputs keep changing in ways that break the proofs.
const FUSION_ATTEMPTS: u32 = 3;

#[derive(Debug)]
pub(super) struct Tuner {
    job: Option<Job>,
    spares: Spares,
    runs: u64,
    next_look: u64,
    /// At the last look, each loop's least and greatest recent count, and whether it had several.
    seen: Option<Vec<Option<(u64, u64, bool)>>>,
    /// What any plan so far has done to the user's kernels.
    applied: Strategy,
    /// The strategy until a trial has begun.
    preferred: Strategy,
    /// Whether a fused plan is to be built next, and how many more times that may be tried.
    wants_fusion: bool,
    fusion_attempts: u32,
    fusion_obstacles: Vec<([OriginId; 2], NotFused)>,
    can_time_runs: bool,
    trial: Option<Trial>,
    /// The number of the timed run whose sample has not come in yet.
    timed_run: Option<u64>,
    /// The work of a run besides that of its loops' trips.
    fixed_work: f64,
}

#[derive(Debug)]
struct Job {
    thread: BackgroundJob,
    purpose: Purpose,
    /// What has changed since its snapshot of the inputs.
    stale: Changes,
    /// Keeps the memory in that snapshot alive. It is held here, so that the user's memory is never
    /// released on the other thread.
    _uses: Vec<(Arc<Allocation>, bool)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Purpose {
    Fusion,
    TripCounts,
    Challenger,
    DropPlans,
}

/// What the first plan assumes of loops that have not run.
pub(super) fn first_prior(cx: Context<'_>) -> TripPrior {
    let facts = &mut cx.facts.clone();
    facts.prior = TripPrior::OneOrMany;
    let has_loops = !cx.layout.loops.is_empty();
    match has_loops && kerngraph_plan::choose(Context { facts, ..cx }).nodes > FIRST_PLAN_NODES {
        true => TripPrior::Few,
        false => TripPrior::OneOrMany,
    }
}

impl Tuner {
    /// Builds the plan for short loops too. The compiler has just built its first plan.
    ///
    /// A graph with no loop, nothing to fuse and no other strategy to try gets no tuner.
    pub fn new(compiler: &mut Compiler) -> Option<Box<Self>> {
        let cx = compiler.context();
        let mut tuner = Self {
            job: None,
            spares: Spares::default(),
            runs: 0,
            // The reference device does a job at once, so that tests see many plans in few runs.
            next_look: if compiler.device.is_reference() {
                1
            } else {
                LOOK_PERIODS.0
            },
            seen: None,
            applied: compiler.active.loaded.plan.strategy_in_use(),
            preferred: Strategy::default(),
            wants_fusion: may_gain_from_fusion(compiler),
            fusion_attempts: FUSION_ATTEMPTS,
            fusion_obstacles: Vec::new(),
            can_time_runs: false,
            trial: None,
            timed_run: None,
            fixed_work: cx.costs().least_time(&cx.layout.body).max(1.0),
        };
        let BuiltPlan {
            backend,
            loaded,
            facts,
            ..
        } = &compiler.active;
        let has_tuned_loops = loaded.plan.decisions.depend_on_trip_counts();
        // Times on the reference device mean nothing, and a profile should show one strategy.
        tuner.can_time_runs = !(compiler.device.is_reference() || compiler.layout.options.profile)
            && (has_tuned_loops || tuner.wants_fusion || tuner.applied != Strategy::PLAIN)
            && backend.load_sampler().is_ok();
        if has_tuned_loops && facts.prior != TripPrior::Few {
            let outcome = PlanJob::new(compiler).and_then(|mut job| {
                job.facts.prior = TripPrior::Few;
                job.run(|new, _| !new.unroll_alike(&compiler.active.loaded.plan.decisions))
            });
            tuner.add_plans(compiler, outcome, Changes::default());
        }
        let has_loops = !compiler.layout.loops.is_empty();
        (has_loops || tuner.wants_fusion || tuner.can_time_runs).then(|| Box::new(tuner))
    }

    /// Puts the best plan for the coming run in use, which may then need an update. Returns the
    /// number of the run if it is to be timed.
    pub fn select(&mut self, compiler: &mut Compiler, runs: &RunRegistry) -> Option<u64> {
        self.runs += 1;
        if let Some(job) = self.job.take_if(|job| job.thread.is_finished()) {
            self.finish_job(compiler, job.purpose, job.thread.join(), job.stale);
        }
        if let Some(why) = compiler.lost_fusion.take() {
            (self.preferred, self.trial, self.timed_run) = (Strategy::default(), None, None);
            self.applied.fusion = false;
            self.wants_fusion = why == LostFusion::Outdated && self.fusion_attempts > 0;
        }
        self.note_changes(&compiler.inputs.changed);
        let turn = self.next_turn(compiler);
        self.spares.switch(compiler, turn.strategy);
        // The plans that are not fused are the first that a fused one is compared with.
        let awaits_trial = self.trial.is_none() && self.can_time_runs;
        let upcoming = self.trial.as_ref().and_then(Trial::upcoming);
        let kept = upcoming.or(awaits_trial.then(Strategy::default));
        self.spares.retire(self.incumbent(), kept, runs);
        turn.is_timed.then_some(self.runs)
    }

    /// Marks the other plans as stale. It must come before the plan in use is updated for these changes.
    pub fn note_changes(&mut self, changed: &Changes) {
        for &input in &**changed {
            self.spares.note_change(input);
            self.job.iter_mut().for_each(|job| job.stale.add(input));
        }
    }

    /// The run that was to be timed has been queued.
    pub fn expect_sample(&mut self, run: u64) {
        self.timed_run = Some(run);
    }

    /// Starts a job if one is due. The plan in use is up to date with the inputs.
    pub fn start_job(&mut self, compiler: &mut Compiler) {
        let has_old_facts = compiler.active.newer_arguments.is_some();
        if self.job.is_some() || compiler.lost_fusion.is_some() || has_old_facts {
            return;
        }
        if self.wants_fusion && self.runs > 1 {
            (self.wants_fusion, self.fusion_attempts) = (false, self.fusion_attempts - 1);
            // The first plan's assumption about the trip counts serves until the next look at them.
            let job = PlanJob::new(compiler).map(|mut job| {
                job.facts.strategy = Strategy::default();
                job.facts.prior = first_prior(compiler.context());
                job
            });
            self.spawn(compiler, Purpose::Fusion, move || job?.fuse(true));
        } else if let Some(strategy) = self.challenger().filter(|&it| !self.has_plan(compiler, it))
        {
            let job = plan_job(compiler, strategy);
            self.spawn(compiler, Purpose::Challenger, move || job?.run(|_, _| true));
        } else if self.runs > self.next_look {
            self.next_look = self.runs - 1 + (self.runs - 1).min(LOOK_PERIODS.1);
            self.look_at_trip_counts(compiler);
        } else if let Some(plans) = self.spares.take_retired() {
            self.spawn(compiler, Purpose::DropPlans, move || {
                drop(plans);
                Ok(Made::default())
            });
        } else {
            self.start_trial(compiler);
        }
    }

    /// The facts of the plan in use, with what has been measured since it was made.
    pub fn facts(&self, compiler: &Compiler) -> Facts {
        let measurements = self.trial.iter().flat_map(|trial| &trial.measurements);
        let mut facts = compiler.active.facts.clone();
        facts.trip_counts = History::of(compiler).recent();
        facts.measurements = measurements.cloned().collect();
        facts.fusion_obstacles = self.fusion_obstacles.clone();
        facts
    }

    fn incumbent(&self) -> Strategy {
        (self.trial.as_ref()).map_or(self.preferred, |trial| trial.incumbent)
    }

    fn challenger(&self) -> Option<Strategy> {
        self.trial.as_ref()?.challenger()
    }

    fn has_plan(&self, compiler: &Compiler, strategy: Strategy) -> bool {
        let mut plans = self.spares.with_strategy(compiler, strategy);
        plans.next().is_some()
    }

    /// The trial waits for the first look at the trip counts, since an untuned plan might lose it. A
    /// fused plan does not wait, since it is first compared with one that is tuned no better.
    fn start_trial(&mut self, compiler: &Compiler) {
        if self.can_time_runs
            && self.applied != Strategy::PLAIN
            && (self.seen.is_some() || self.preferred.fusion)
        {
            let BuiltPlan { loaded, facts, .. } = &compiler.active;
            // The estimated costs are those of an H100.
            let knows_costs = facts.costs.is_some() || compiler.layout.target.compute == (9, 0);
            let is_bound = || knows_costs && loaded.plan.is_serial();
            (self.trial)
                .get_or_insert_with(|| Trial::new(self.preferred, self.applied, is_bound()));
        }
    }

    fn look_at_trip_counts(&mut self, compiler: &mut Compiler) {
        let (counts, strategy) = (History::of(compiler).recent(), self.incumbent());
        let range = |id| {
            let counts = counts.get(&id)?;
            let (least, most) = counts.iter().min().zip(counts.iter().max())?;
            Some((*least, *most, counts.len() > 1))
        };
        let seen = compiler.layout.loops.indices().map(range).collect();
        let have_moved = self.seen.replace(seen) != self.seen;
        let plans = || self.spares.with_strategy(compiler, strategy);
        let decisions = || plans().map(|built| &built.loaded.plan.decisions);
        if !(have_moved && decisions().any(|it| it.depend_on_trip_counts())) {
            return;
        }
        let overheads = decisions().map(|it| it.mean_overhead(&counts));
        let rival = overheads.fold(f64::INFINITY, f64::min);
        let job = plan_job(compiler, strategy);
        self.spawn(compiler, Purpose::TripCounts, move || {
            job?.run(|new, facts| new.are_worth_building(&facts.trip_counts, rival))
        });
    }

    fn spawn(
        &mut self,
        compiler: &Compiler,
        purpose: Purpose,
        work: impl FnOnce() -> Outcome + Send + 'static,
    ) {
        let outcome = match compiler.device.gpu() {
            None => work(),
            Some(gpu) => match BackgroundJob::spawn(gpu, work) {
                Some(thread) => {
                    self.job = Some(Job {
                        thread,
                        purpose,
                        stale: Changes::default(),
                        _uses: compiler.inputs.uses.clone(),
                    });
                    return;
                }
                None => Ok(Made::default()),
            },
        };
        self.finish_job(compiler, purpose, outcome, Changes::default());
    }

    fn finish_job(
        &mut self,
        compiler: &Compiler,
        purpose: Purpose,
        outcome: Outcome,
        stale: Changes,
    ) {
        let is_built = self.add_plans(compiler, outcome, stale);
        match (purpose, is_built, &mut self.trial) {
            (Purpose::Challenger, false, Some(trial)) => trial.dismiss_challenger(),
            (Purpose::Fusion, true, _) => {
                (self.preferred.fusion, self.trial, self.timed_run) = (true, None, None);
                (self.seen, self.next_look) =
                    (None, self.next_look.min(self.runs + LOOK_PERIODS.0));
            }
            _ => {}
        }
    }

    /// Returns whether there is a plan. One that cannot be built costs only what it would have saved.
    fn add_plans(&mut self, compiler: &Compiler, outcome: Outcome, stale: Changes) -> bool {
        let Made { plans, obstacles } = or_nothing(compiler, outcome);
        self.fusion_obstacles = obstacles.unwrap_or(std::mem::take(&mut self.fusion_obstacles));
        let (graph, is_built) = (&*compiler.layout.name, !plans.is_empty());
        for built in plans {
            let (trips, strategy) = (&built.facts.trip_counts, built.facts.strategy);
            tracing::debug!(graph, ?trips, ?strategy, "retuned");
            self.applied = self.applied.or(built.loaded.plan.strategy_in_use());
            self.spares.add(compiler, built, stale.clone());
        }
        is_built
    }

    fn next_turn(&mut self, compiler: &Compiler) -> Turn {
        let sample = (self.timed_run).and_then(|run| read_sample(&compiler.inputs.mailbox, run));
        if let (Some(TimedRun { time, work }), Some(trial)) = (sample, &mut self.trial) {
            self.timed_run = None;
            let work = work + self.fixed_work;
            trial.record(TimedRun { time, work });
        }
        let has_plan = (self.challenger()).is_some_and(|it| self.has_plan(compiler, it));
        match (&mut self.trial, self.timed_run) {
            (Some(trial), None) => trial.next_turn(has_plan),
            _ => Turn {
                strategy: self.incumbent(),
                is_timed: false,
            },
        }
    }
}

fn or_nothing(compiler: &Compiler, outcome: Outcome) -> Made {
    let graph = &*compiler.layout.name;
    let warn = |error: &_| tracing::warn!(%error, graph, "the retuned plan cannot be built");
    outcome.inspect_err(warn).unwrap_or_default()
}

/// Whether the plan in use has a kernel with PTX, and something to fuse it with.
fn may_gain_from_fusion(compiler: &Compiler) -> bool {
    let (layout, mut nodes, mut has_ptx) = (&compiler.layout, 0, false);
    compiler.active.loaded.plan.each_node(&mut |node| {
        nodes += 1;
        has_ptx |= matches!(&node.op, Op::Launch(it) if it.kernel.facts().ptx.is_some());
    });
    layout.may_fuse() && has_ptx && (nodes > 1 || layout.branches > 0)
}

/// Builds a fused form of the plan in use, on this thread. If there is none, the plan in use is given
/// the reasons to print.
pub(super) fn fused_plan(compiler: &mut Compiler) -> Option<BuiltPlan> {
    let job = may_gain_from_fusion(compiler).then(|| PlanJob::new(compiler))?;
    let outcome = job.and_then(|job| job.fuse(false));
    let Made {
        mut plans,
        obstacles,
    } = or_nothing(compiler, outcome);
    compiler.active.facts.fusion_obstacles = obstacles.unwrap_or_default();
    plans.pop()
}

fn plan_job(compiler: &mut Compiler, strategy: Strategy) -> Result<PlanJob> {
    let mut job = PlanJob::new(compiler)?;
    job.facts.strategy = strategy;
    job.facts.trip_counts = History::of(compiler).recent();
    Ok(job)
}

/// What `sample.ptx` has stored before and after a run, once both are there.
fn read_sample(mailbox: &Mailbox, run: u64) -> Option<TimedRun> {
    let word = |index: u64| (mailbox.counter(mailbox::SAMPLES + 8 * index)).load(Ordering::Acquire);
    let micros = |index| word(index + 3).wrapping_sub(word(index)) as f64 / 1e3;
    (word(5) == run && word(2) == run).then(|| TimedRun {
        time: micros(0),
        work: micros(1),
    })
}
