//! Chooses how many copies of its body a loop gets, and who repeats them.

use super::search::{ROUND_NODES, Search};
use super::{Chooser, STRAIGHT_NODES, Summary, begins_with_large_grid};
use crate::program::{Loop, control};
use crate::reason::{LoopDecision, NeedsHost, NotFused, NotGuarded, UnrollReason, Unrolling};
use crate::size::Size;
use crate::tuning::{LoopCost, TripPrior};

/// The most copies in a round of a counted loop with host steps, each of which makes a segment.
const HOST_COPIES: u64 = 16;
/// The most copies in a round of a loop that is only assumed to take [few](TripPrior::Few) trips.
const FEW_COPIES: u64 = 8;

impl Chooser<'_> {
    pub(super) fn repetition(&mut self, l: &Loop, turns: u64) -> Summary {
        let inner_turns = turns.saturating_mul(l.period.into());
        self.depth += 1;
        let body = self.statements(&l.body, inner_turns);
        let decide = self.statements(&l.decide, inner_turns);
        self.depth -= 1;
        let body = body.then(decide.clone());
        if let Some(summary) = self.loop_in_kernel(l, &body) {
            return if l.test_last {
                summary
            } else {
                decide.then(summary)
            };
        }
        let body = Summary {
            one_block: Err(None),
            ..body
        };
        let (origin, needs_host) = (l.origin, self.needs_host(&body));
        let enabled =
            self.cx.layout.options.unroll_loops && self.spare_nodes / turns > STRAIGHT_NODES;
        let (unrolling, reason, cost) = match l.known_trips() {
            Some(trips) => (
                counted_unrolling(l, trips, &body, enabled, needs_host.is_some()),
                UnrollReason::Counted(trips),
                None,
            ),
            None => self.tuned_unrolling(l, &body, enabled, needs_host.is_some()),
        };
        self.loops.push((
            l.id,
            LoopDecision {
                origin,
                unrolling,
                reason,
                needs_host,
                cost,
            },
        ));

        let copies = u64::from(unrolling.peeled + unrolling.copies);
        let added = body.nodes * copies.saturating_sub(l.period.into());
        self.spare_nodes = self.spare_nodes.saturating_sub(added.saturating_mul(turns));
        let helpers = u64::from(l.memory.indices.is_some() && copies > 0) + helpers_after(l);
        let nodes = body.nodes * copies + helpers;
        let helpers_cost = self.cx.costs().guard(0, false, false) * helpers;
        if unrolling.on_host {
            Summary::on_host(nodes + 2, NeedsHost::HostRegion(origin))
        } else if unrolling.copies > 0 || unrolling.guarded {
            Summary {
                nodes: nodes + 2,
                guard: Err(NotGuarded::Loop(origin)),
                ..body
            }
        } else if unrolling.peeled == 0 {
            Summary {
                nodes,
                guard: Ok(helpers_cost),
                needs_enabler: false,
                needs_host: None,
                one_block: Err(None),
            }
        } else {
            let guard = body.guard.map(|cost| cost * copies + helpers_cost);
            Summary {
                nodes,
                guard,
                ..body
            }
        }
    }

    /// Puts a loop inside a kernel, if it can be.
    fn loop_in_kernel(&mut self, l: &Loop, body: &Summary) -> Option<Summary> {
        let mut inside = body.one_block.clone();
        if self.cx.layout.target.has_watchdog {
            inside = inside.and(Err(Some(NotFused::Watchdog)));
        }
        let condition = l.test.as_ref().map(|test| &test.at);
        let kernel = self.region_in_kernel(l.origin, condition, &inside, (l.period, 1))?;
        let decision = LoopDecision {
            origin: l.origin,
            unrolling: Unrolling::default(),
            reason: UnrollReason::InKernel,
            needs_host: None,
            cost: None,
        };
        self.loops.push((l.id, decision));
        let helpers = helpers_after(l);
        Some(
            kernel.then(Summary {
                nodes: helpers,
                guard: Ok(self.cx.costs().guard(0, false, false) * helpers),
                needs_enabler: false,
                needs_host: None,
                one_block: Summary::EMPTY
                    .one_block
                    .and_then(|it| (helpers == 0).then_some(it).ok_or(None)),
            }),
        )
    }

    /// A loop whose count is not known gets guarded copies if it can, as many as the cost model says.
    fn tuned_unrolling(
        &self,
        l: &Loop,
        body: &Summary,
        enabled: bool,
        on_host: bool,
    ) -> (Unrolling, UnrollReason, Option<LoopCost>) {
        let (facts, costs) = (self.cx.facts, self.cx.costs());
        let condition = l.test.as_ref().map(|test| &test.at);
        let guard = match self.guardable(body, condition, self.cx.layout.options.unroll_loops) {
            Ok(_) if body.nodes * u64::from(l.period.max(2)) > ROUND_NODES => {
                Err(NotGuarded::LongBody(body.nodes))
            }
            Ok(_) if !enabled => Err(NotGuarded::LargePlan),
            guard => guard,
        };
        let guard = match guard {
            // An enabler stores the flag as well.
            Ok(guard) if body.needs_enabler => guard,
            // An empty copy has that kernel too.
            Ok(guard) if body.nodes == 0 || begins_with_large_grid(self.cx.layout, &l.body) => {
                guard + costs.flag_kernel()
            }
            Ok(guard) => guard,
            Err(why) => {
                let peels = why == NotGuarded::MeasuredSlower && enabled && !on_host;
                let unrolling = Unrolling {
                    peeled: (peels && first_trip_is_sure(l)).into(),
                    copies: l.period,
                    guarded: false,
                    on_host,
                };
                return (unrolling, UnrollReason::NotUnrolled(why), None);
            }
        };
        let most = ROUND_NODES / body.nodes.max(1);
        let measured = facts.trip_counts.get(&l.id).filter(|it| !it.is_empty());
        let (trips, most): (&[u64], _) = match (measured, &l.expected, facts.prior) {
            (Some(counts), ..) => (counts, most),
            (None, Some(expected), _) => (std::slice::from_ref(expected), most),
            (None, None, TripPrior::Any) => (&[3, 30, 300], most),
            (None, None, TripPrior::OneOrMany) if self.depth == 0 => (&[1, 300], most),
            (None, None, _) => (&[3, 10], most.min(FEW_COPIES)),
        };
        let limit = l.limit.as_ref().and_then(Size::constant);
        let cost = LoopCost {
            costs,
            guard,
            first_trip_is_sure: first_trip_is_sure(l),
            limit: limit.map(|limit| limit as u64),
        };
        let search = Search {
            cost,
            most,
            period: l.period,
            on_host,
            trips,
            prefers_whole: facts.avoids_conditional_nodes,
        };
        let (best, expected) = (search.best(), l.expected);
        let reason = match best.guarded {
            true => UnrollReason::Tuned { expected },
            false if guard.run >= costs.round => {
                UnrollReason::NotUnrolled(NotGuarded::SlowToRun(guard.run))
            }
            false => UnrollReason::NotUnrolled(NotGuarded::SlowToSkip {
                kernels: body.nodes,
                skip: guard.skip,
            }),
        };
        (best, reason, Some(cost))
    }
}

/// The kernels of ours that follow a loop's last trip.
fn helpers_after(l: &Loop) -> u64 {
    l.unsettled_rotations().count() as u64
        + u64::from(l.results().count() > 0)
        + u64::from(l.trips_timer.is_some())
}

/// Whether a copy of the body in front of the loop needs neither a guard nor a latch before it.
fn first_trip_is_sure(l: &Loop) -> bool {
    let has_room = (l.limit.as_ref()).is_none_or(|limit| limit.constant().is_some_and(|it| it > 1));
    l.test_last && l.memory.indices.is_none() && has_room
}

/// A loop whose count is known needs no guard: the odd trips come first, then whole rounds.
fn counted_unrolling(
    l: &Loop,
    trips: u64,
    body: &Summary,
    enabled: bool,
    on_host: bool,
) -> Unrolling {
    let (period, nodes) = (u64::from(l.period), body.nodes.max(1));
    let copies_within = |budget: u64| match enabled {
        true => (budget / nodes).min(control::COPIES.into()),
        false => 0,
    };
    if trips <= copies_within(STRAIGHT_NODES).max(period) {
        return Unrolling {
            peeled: trips as u32,
            ..Unrolling::default()
        };
    }
    let round = match body.needs_host {
        Some(_) => copies_within(ROUND_NODES).min(HOST_COPIES),
        None => copies_within(ROUND_NODES),
    };
    let copies = (round / period).max(1) * period;
    Unrolling {
        peeled: (trips % copies) as u32,
        copies: copies as u32,
        guarded: false,
        on_host,
    }
}
