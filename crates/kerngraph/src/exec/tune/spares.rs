//! The plans that an executable keeps besides the one in use, and the choice among them.

use std::sync::Arc;

use kerngraph_plan::program::mailbox::HISTORY;
use kerngraph_plan::tuning::Strategy;

use super::history::History;
use crate::args::resolve::{Changes, Input};
use crate::device::usage::Fence;
use crate::exec::compiler::{BuiltPlan, Compiler};
use crate::exec::run::RunRegistry;

const MOST_SPARES: usize = 4;
/// The weight of the latest run in a plan's mean overhead.
const LATEST_WEIGHT: f64 = 0.25;
/// Another plan takes over if its mean overhead is below this share of that of the plan in use.
const SWITCH_SHARE: f64 = 0.9;

#[derive(Debug, Default)]
pub(super) struct Spares {
    spares: Vec<Spare>,
    /// Plans that are no longer wanted, each with the end of the last run that may use it.
    retired: Vec<(BuiltPlan, Option<Arc<Fence>>)>,
    /// That of the plan in use, as in [`Spare`].
    overhead: f64,
    /// For each loop, how many of its exits the overheads take account of.
    exits: Vec<u64>,
}

#[derive(Debug)]
struct Spare {
    built: BuiltPlan,
    /// What has changed since it was last brought up to date.
    stale: Changes,
    /// The microseconds of overhead that its loops would have had in recent runs: a moving mean.
    overhead: f64,
}

impl Spares {
    /// These and the plan in use, as far as they have a strategy.
    pub fn with_strategy<'a>(
        &'a self,
        compiler: &'a Compiler,
        strategy: Strategy,
    ) -> impl Iterator<Item = &'a BuiltPlan> {
        let all = self.spares.iter().map(|spare| &spare.built);
        (all.chain([&compiler.active])).filter(move |built| built.facts.strategy == strategy)
    }

    /// Adds a plan, and starts the means of all again from the loops' history.
    pub fn add(&mut self, compiler: &Compiler, built: BuiltPlan, stale: Changes) {
        self.spares.push(Spare {
            built,
            stale,
            overhead: 0.0,
        });
        let history = History::of(compiler);
        let (counts, loops) = (history.recent(), compiler.layout.loops.indices());
        self.exits = loops.map(|id| history.exits(id)).collect();
        for (built, mean) in self.means(compiler) {
            *mean = built.loaded.plan.decisions.mean_overhead(&counts);
        }
    }

    fn means<'a>(
        &'a mut self,
        compiler: &'a Compiler,
    ) -> impl Iterator<Item = (&'a BuiltPlan, &'a mut f64)> {
        let spares = self.spares.iter_mut();
        (spares.map(|spare| (&spare.built, &mut spare.overhead)))
            .chain([(&compiler.active, &mut self.overhead)])
    }

    pub fn note_change(&mut self, input: Input) {
        self.spares.iter_mut().for_each(|it| it.stale.add(input));
    }

    /// Adds to each plan's mean the overhead that it would have had for the loops that have just ended.
    fn update_overheads(&mut self, compiler: &Compiler) {
        let (history, mut kept) = (History::of(compiler), 1.0 - LATEST_WEIGHT);
        for id in compiler.layout.loops.indices() {
            let exits = history.exits(id);
            let from = std::mem::replace(&mut self.exits[id.index()], exits);
            // An inner loop may have ended more often than its history has room for.
            let weight = LATEST_WEIGHT * exits.saturating_sub(from).div_ceil(HISTORY) as f64;
            for trips in history.counts(id, from, exits) {
                for (built, mean) in self.means(compiler) {
                    *mean = kept * *mean + weight * built.loaded.plan.decisions.overhead(id, trips);
                }
                kept = 1.0;
            }
        }
    }

    /// Puts the plan with the least overhead, among those of a strategy, in use.
    pub fn switch(&mut self, compiler: &mut Compiler, strategy: Strategy) {
        if self.spares.is_empty() {
            return;
        }
        self.update_overheads(compiler);
        let must_switch = compiler.active.facts.strategy != strategy;
        let best = (self.spares.iter_mut())
            .filter(|spare| spare.built.facts.strategy == strategy)
            .min_by(|a, b| a.overhead.total_cmp(&b.overhead))
            .filter(|best| must_switch || best.overhead < SWITCH_SHARE * self.overhead);
        if let Some(best) = best {
            std::mem::swap(&mut best.built, &mut compiler.active);
            std::mem::swap(&mut best.stale, &mut compiler.inputs.changed);
            std::mem::swap(&mut best.overhead, &mut self.overhead);
        }
    }

    /// Retires a plan whose strategy is neither of these, or else the worst of too many. The plans that
    /// were made for no counts in particular stay, since one of them suits any count well enough.
    pub fn retire(
        &mut self,
        incumbent: Strategy,
        challenger: Option<Strategy>,
        runs: &RunRegistry,
    ) {
        let spares = || self.spares.iter().enumerate();
        let has_lost = |strategy| strategy != incumbent && Some(strategy) != challenger;
        let loser = spares().find(|(_, spare)| has_lost(spare.built.facts.strategy));
        let worst = || {
            let tuned = spares().filter(|(_, Spare { built, .. })| {
                built.facts.strategy == incumbent && !built.facts.trip_counts.is_empty()
            });
            tuned.max_by(|(_, a), (_, b)| a.overhead.total_cmp(&b.overhead))
        };
        if let Some((at, _)) = loser.or_else(|| (self.spares.len() > MOST_SPARES).then(worst)?) {
            let built = self.spares.swap_remove(at).built;
            self.retired.push((built, runs.latest()));
        }
    }

    /// The retired plans, once no run uses any of them.
    pub fn take_retired(&mut self) -> Option<Vec<BuiltPlan>> {
        let mut ends = self.retired.iter().filter_map(|(_, last)| last.as_ref());
        let are_unused = !self.retired.is_empty() && ends.all(|it| it.is_done().unwrap_or(true));
        are_unused.then(|| self.retired.drain(..).map(|(built, _)| built).collect())
    }
}
