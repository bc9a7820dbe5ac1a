//! What the runtime needs in order to choose among several correct plans of one graph.

use rustc_hash::FxHashMap;

use crate::cost::{GuardCost, LaunchCosts};
use crate::ids::LoopId;
use crate::ir::{Op, Plan};
use crate::reason::{Decisions, Unrolling};

/// Planning, adding and instantiating one node takes this many microseconds.
const BUILD_NODE: f64 = 8.0;
/// A new plan must pay for itself in this many runs.
const RUNS_TO_PAY: f64 = 2000.0;

/// The trip counts of each loop's recent runs.
pub type TripCounts = FxHashMap<LoopId, Vec<u64>>;

/// What to assume of a loop that has not run, if the user has not said what to expect.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum TripPrior {
    /// Any count is as likely as ten times that.
    #[default]
    Any,
    /// It ends after its first trip, or else it is long. A loop inside another gets `Few` instead,
    /// since a wrong guess there is paid many times in one run.
    OneOrMany,
    /// It takes some trips. The plan is small, and skips few copies whatever the count is.
    Few,
}

/// The optimisations that change the user's kernels, and so can make them slower.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Strategy {
    pub guards: bool,
    pub dependent_launch: bool,
    pub fusion: bool,
}

impl Strategy {
    pub const PLAIN: Self = Self {
        guards: false,
        dependent_launch: false,
        fusion: false,
    };

    /// What either of the two does.
    #[must_use]
    pub fn or(self, other: Self) -> Self {
        Self {
            guards: self.guards || other.guards,
            dependent_launch: self.dependent_launch || other.dependent_launch,
            fusion: self.fusion || other.fusion,
        }
    }

    /// The strategies that do without some of this one: first without fusion alone, then the plain one.
    pub fn simpler(self) -> impl Iterator<Item = Self> {
        let unfused = Self {
            fusion: false,
            ..self
        };
        let others = [(false, true), (true, false)].map(|(guards, dependent_launch)| Self {
            guards,
            dependent_launch,
            fusion: self.fusion,
        });
        let unfused = Some(unfused).filter(|&it| it != Self::PLAIN);
        (unfused.into_iter().chain([Self::PLAIN]).chain(others))
            .filter(move |&other| other != self && self.or(other) == self)
    }
}

/// That of a first plan, which cannot wait for fused kernels to be compiled.
impl Default for Strategy {
    fn default() -> Self {
        Self {
            guards: true,
            dependent_launch: true,
            fusion: false,
        }
    }
}

/// What timing the user's own runs has shown.
#[derive(Clone, Debug, PartialEq)]
pub enum Measurement {
    /// A run took `time` microseconds, and a plain graph needs `least` just to launch its kernels.
    BelowPlainLaunches { time: f64, least: f64 },
    /// Runs with the strategy `tried` took `ratio` times as long as runs with `against`. The ratio is
    /// `None` if no two runs did about the same work.
    Trial {
        tried: Strategy,
        against: Strategy,
        ratio: Option<f64>,
        won: bool,
    },
}

/// All that the overhead of a loop depends on, besides its unrolling and its trip count.
#[derive(Clone, Copy, Debug)]
pub struct LoopCost {
    pub costs: LaunchCosts,
    /// For one copy of the body.
    pub guard: GuardCost,
    /// The first peeled copy needs no guard.
    pub first_trip_is_sure: bool,
    pub limit: Option<u64>,
}

impl LoopCost {
    /// The microseconds that a loop takes besides the work of its trips. The trips that run cost the
    /// same however it is laid out. What differs is the number of rounds, of guarded trips, and of
    /// copies that are skipped.
    ///
    /// Unless `exact`, the count of a loop with long rounds is taken to vary, so that a lucky divisor
    /// of it gains nothing.
    pub fn overhead(&self, unrolling: Unrolling, trips: u64, exact: bool) -> f64 {
        let trips = trips.min(self.limit.unwrap_or(u64::MAX)) as f64;
        let (peeled, copies) = (f64::from(unrolling.peeled), f64::from(unrolling.copies));
        let rounds = match (trips - peeled) / copies {
            _ if trips <= peeled => 0.0,
            rounds if rounds > 2.0 && copies > 4.0 && !exact => {
                rounds + 0.5 * (copies - 1.0) / copies
            }
            rounds => rounds.ceil(),
        };
        let LaunchCosts { entry, round, .. } = self.costs;
        let region = if copies == 0.0 { 0.0 } else { entry } + rounds * round;
        // The first copy of a round needs no guard, unless the host launches the round ahead.
        let ahead = unrolling.on_host && unrolling.guarded && rounds > 0.0;
        let sure_trips = f64::from(self.first_trip_is_sure && peeled > 0.0 && trips > 0.0)
            + if ahead { 0.0 } else { rounds };
        let optional_trips = trips - sure_trips;
        let skipped = peeled + (rounds + f64::from(ahead)) * copies - trips;
        region
            + match unrolling.guarded {
                true => optional_trips * self.guard.run + skipped * self.guard.skip,
                // Each further copy of a round is in an if node, which costs more if it is entered.
                false => optional_trips * (entry + round) + skipped * entry,
            }
    }
}

impl Decisions {
    /// The overhead of one execution of a loop that takes so many trips. It is 0 for a loop that has
    /// the same form in every plan.
    pub fn overhead(&self, id: LoopId, trips: u64) -> f64 {
        let decision = &self.loops[id];
        decision
            .cost
            .map_or(0.0, |cost| cost.overhead(decision.unrolling, trips, true))
    }

    /// The mean overhead of each loop for these trip counts, summed over the loops.
    pub fn mean_overhead(&self, counts: &TripCounts) -> f64 {
        self.sum_of_means(counts, |id, trips| self.overhead(id, trips))
    }

    fn sum_of_means(&self, counts: &TripCounts, time: impl Fn(LoopId, u64) -> f64) -> f64 {
        let mean = |(&id, trips): (&LoopId, &Vec<u64>)| {
            trips.iter().map(|&trips| time(id, trips)).sum::<f64>() / trips.len().max(1) as f64
        };
        counts.iter().map(mean).sum()
    }

    /// Whether a plan with these decisions is worth building, if the best one so far has the mean
    /// overhead `rival`. It must save a hundredth of the loops' least time, and repay its building.
    pub fn are_worth_building(&self, counts: &TripCounts, rival: f64) -> bool {
        let least = self.sum_of_means(counts, |id, trips| {
            self.loops[id].cost.map_or(0.0, |cost| cost.guard.skip) * trips as f64
        });
        let saved = rival - self.mean_overhead(counts);
        saved > 0.01 * (rival + least) && saved * RUNS_TO_PAY > self.nodes as f64 * BUILD_NODE
    }

    /// Whether the form of some loop depends on its trip counts.
    pub fn depend_on_trip_counts(&self) -> bool {
        self.loops.iter().any(|decision| decision.cost.is_some())
    }

    pub fn unroll_alike(&self, other: &Self) -> bool {
        let mut pairs = self.loops.iter().zip(&other.loops);
        pairs.all(|(ours, theirs)| ours.unrolling == theirs.unrolling)
    }
}

impl Plan {
    /// The optimisations that it applies to some kernel of the user's.
    pub fn strategy_in_use(&self) -> Strategy {
        let mut used = Strategy {
            fusion: !self.fusion.groups.is_empty(),
            ..Strategy::PLAIN
        };
        self.each_node(&mut |node| {
            used.guards |= node.enabled_by.is_some();
            if let Op::Launch(_) = node.op {
                used.guards |= node.guard.is_some();
                used.dependent_launch |= node.waits() || node.triggers;
            }
        });
        used
    }

    /// Whether no two of its nodes can run side by side.
    pub fn is_serial(&self) -> bool {
        let mut is_serial = true;
        self.each_list(&mut |nodes| {
            let mut later = nodes.iter_enumerated().skip(1);
            is_serial &= later.all(|(at, node)| node.predecessors().any(|from| from + 1 == at));
        });
        is_serial
    }
}
