//! Chooses how many copies of its body a loop gets, and who repeats them.

use super::cost::{self, LoopModel, ROUND_NODES, UNKNOWN_TRIPS};
use super::{Chooser, STRAIGHT_NODES, Summary};
use crate::program::{Loop, control};
use crate::reason::{LoopDecision, NeedsHost, NotGuarded, TripEstimate, UnrollReason, Unrolling};
use crate::size::Size;

/// The most copies in a round of a counted loop with host steps, each of which makes a segment.
const HOST_COPIES: u64 = 16;

impl Chooser<'_> {
    pub(super) fn repetition(&mut self, l: &Loop, turns: u64) -> Summary {
        let inner_turns = turns.saturating_mul(l.period.into());
        let body = self
            .statements(&l.body, inner_turns)
            .then(self.statements(&l.decide, inner_turns));
        let (origin, needs_host) = (l.origin, self.needs_host(&body));
        let enabled =
            self.cx.layout.options.unroll_loops && self.spare_nodes / turns > STRAIGHT_NODES;
        let (unrolling, reason) = match l.known_trips() {
            Some(trips) => (
                counted_unrolling(l, trips, &body, enabled, needs_host.is_some()),
                UnrollReason::Counted(trips),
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
            },
        ));

        let copies = u64::from(unrolling.peeled + unrolling.copies);
        let added = body.nodes * copies.saturating_sub(l.period.into());
        self.spare_nodes = self.spare_nodes.saturating_sub(added.saturating_mul(turns));
        let helpers = u64::from(l.memory.indices.is_some() && copies > 0)
            + l.unsettled_rotations().count() as u64
            + u64::from(l.results().count() > 0)
            + u64::from(l.trips_timer.is_some());
        let nodes = body.nodes * copies + helpers;
        if unrolling.on_host {
            Summary::on_host(nodes + 2, NeedsHost::HostRegion(origin))
        } else if unrolling.copies > 0 || unrolling.guarded {
            Summary {
                nodes: nodes + 2,
                skip: Err(NotGuarded::Loop(origin)),
                ..body
            }
        } else if unrolling.peeled == 0 {
            Summary {
                nodes,
                skip: Ok(helpers as f64),
                needs_host: None,
            }
        } else {
            let skip = body.skip.map(|skip| skip * copies as f64 + helpers as f64);
            Summary {
                nodes,
                skip,
                ..body
            }
        }
    }

    /// A loop whose count is not known gets guarded copies if it can, as many as the cost model says.
    fn tuned_unrolling(
        &mut self,
        l: &Loop,
        body: &Summary,
        enabled: bool,
        on_host: bool,
    ) -> (Unrolling, UnrollReason) {
        let condition = l.test.as_ref().map(|test| &test.at);
        let skip = match self.guardable(body, condition, self.cx.layout.options.unroll_loops) {
            Ok(_) if body.nodes * u64::from(l.period.max(2)) > ROUND_NODES => {
                Err(NotGuarded::LongBody(body.nodes))
            }
            Ok(_) if !enabled => Err(NotGuarded::LargePlan),
            skip => skip,
        };
        let skip = match skip {
            Ok(skip) => skip.max(cost::skip_kernel(0, true)),
            Err(why) => {
                let unrolling = Unrolling {
                    peeled: 0,
                    copies: l.period,
                    guarded: false,
                    on_host,
                };
                return (unrolling, UnrollReason::NotUnrolled(why));
            }
        };
        let measured = self
            .cx
            .facts
            .trip_counts
            .get(&l.id)
            .map_or(&[][..], |counts| counts);
        let (trips, estimate) = match (measured.iter().min().zip(measured.iter().max()), l.expected)
        {
            (Some((&min, &max)), _) => (measured.to_vec(), TripEstimate::Measured { min, max }),
            (None, Some(trips)) => (vec![trips], TripEstimate::Expected(trips)),
            (None, None) => (UNKNOWN_TRIPS.to_vec(), TripEstimate::Unknown),
        };
        let limit = l
            .limit
            .as_ref()
            .and_then(Size::constant)
            .map(|limit| limit as u64);
        let model = LoopModel {
            skip,
            nodes: body.nodes,
            period: l.period,
            limit,
            on_host,
            trips,
        };
        let best = model.best();
        self.tuned.push((l.id, model));
        (
            best,
            UnrollReason::Tuned {
                trips: estimate,
                outdated: false,
            },
        )
    }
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
