//! The cost model by which branches are guarded and loops are unrolled. Times are microseconds, as measured on an H100.
//!
//! The trips that run cost the same however the loop is laid out. What differs is the number of
//! rounds, each of which restarts the while node, and the number of copies that are skipped.

use crate::program::control;
use crate::reason::Unrolling;

/// One round of a while node, or one more launch from the host, with the latch.
const ROUND: f64 = 4.9;
/// A while node that is not entered, or the host's first wait.
const ENTRY: f64 = 4.5;
/// Planning, adding and instantiating one node.
const BUILD_NODE: f64 = 8.0;
/// A new plan must pay for itself in this many runs.
const RUNS_TO_PAY: f64 = 2000.0;
/// The most nodes that the copies of one round may have.
pub(super) const ROUND_NODES: u64 = 512;
/// The trip counts assumed of a loop that has not run.
pub(super) const UNKNOWN_TRIPS: [u64; 3] = [3, 30, 300];
/// A little weight on a long run keeps the rounds sensible when all runs so far ended before them.
const SURPRISE: (u64, f64) = (100, 0.01);

/// The time that a guarded kernel of so many blocks takes to skip itself.
pub(super) fn skip_kernel(blocks: u64, dependent_launch: bool) -> f64 {
    let launch = if dependent_launch { 0.7 } else { 1.05 };
    launch + 0.0006 * blocks as f64
}

/// Whether saving this much in each run is worth building a plan of so many nodes.
pub(super) fn pays_for_new_plan(saved: f64, nodes: u64) -> bool {
    saved > 0.0 && saved * RUNS_TO_PAY > nodes as f64 * BUILD_NODE
}

#[derive(Debug)]
pub(super) struct LoopModel {
    /// The time to skip one copy of the body, and its nodes.
    pub skip: f64,
    pub nodes: u64,
    pub period: u32,
    pub limit: Option<u64>,
    pub on_host: bool,
    pub trips: Vec<u64>,
}

impl LoopModel {
    /// The count that several runs in a row have all had.
    fn steady(&self) -> Option<u64> {
        let (&first, rest) = self.trips.split_first()?;
        (!rest.is_empty() && rest.iter().all(|&trips| trips == first)).then_some(first)
    }

    fn overhead(&self, Unrolling { peeled, copies, .. }: Unrolling, trips: u64) -> f64 {
        let (trips, peeled, copies) = (
            trips.min(self.limit.unwrap_or(u64::MAX)) as f64,
            f64::from(peeled),
            f64::from(copies),
        );
        let entry = if copies == 0.0 { 0.0 } else { ENTRY };
        if trips <= peeled {
            return entry + (peeled - trips) * self.skip;
        }
        // Unless it has been seen to be steady, a long loop's count is taken to vary, so that a lucky
        // divisor of it gains nothing.
        let rounds = (trips - peeled) / copies;
        let rounds = if rounds > 2.0 && self.steady() != Some(trips as u64) {
            rounds + 0.5 * (copies - 1.0) / copies
        } else {
            rounds.ceil()
        };
        let ahead = if self.on_host { copies } else { 0.0 };
        entry + rounds * ROUND + (peeled + rounds * copies + ahead - trips) * self.skip
    }

    fn cost(&self, unrolling: Unrolling) -> f64 {
        let seen: f64 = self
            .trips
            .iter()
            .map(|&trips| self.overhead(unrolling, trips))
            .sum();
        seen / self.trips.len() as f64 + SURPRISE.1 * self.overhead(unrolling, SURPRISE.0)
    }

    pub fn best(&self) -> Unrolling {
        let most = (ROUND_NODES / self.nodes.max(1))
            .min(control::FLAGS.into())
            .max(self.period.into());
        let unrolling = |peeled: u64, copies: u64| Unrolling {
            peeled: peeled as u32,
            copies: copies as u32,
            guarded: true,
            on_host: self.on_host && copies > 0,
        };
        let limit = self.limit.unwrap_or(u64::MAX);
        let mut peels: Vec<u64> = self
            .trips
            .iter()
            .copied()
            .chain([0, 1])
            .filter(|&p| p <= most / 2 && p < limit)
            .collect();
        peels.sort_unstable();
        peels.dedup();
        let rounds = (self.period.into()..=most).step_by(self.period as usize);
        let steady = self.steady();
        let repeating = rounds.flat_map(|copies| {
            let odd = steady
                .map(|trips| trips % copies)
                .filter(|&odd| odd <= most / 2 && odd < limit);
            let peels = peels.iter().copied().chain(odd);
            peels.map(move |peeled| unrolling(peeled, copies))
        });
        let whole = (limit <= most).then(|| unrolling(limit, 0));
        let costed = repeating
            .chain(whole)
            .map(|unrolling| (self.cost(unrolling), unrolling));
        costed
            .min_by(|a, b| a.0.total_cmp(&b.0))
            .map_or(unrolling(0, most), |(_, best)| best)
    }

    /// The time that `new` saves over `old` in one run of the loop, or 0 if that is under a hundredth.
    pub fn gain(&self, old: Unrolling, new: Unrolling) -> f64 {
        let trips =
            self.trips.iter().map(|&trips| trips as f64).sum::<f64>() / self.trips.len() as f64;
        let gain = self.cost(old) - self.cost(new);
        if old.guarded && gain > 0.01 * (self.cost(old) + trips * self.skip) {
            gain
        } else {
            0.0
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn best(skip: f64, trips: &[u64], limit: Option<u64>) -> (u32, u32) {
        let best = LoopModel {
            skip,
            nodes: 2,
            period: 1,
            limit,
            on_host: false,
            trips: trips.to_vec(),
        }
        .best();
        (best.peeled, best.copies)
    }

    #[test]
    fn short_loops_are_peeled_whole_and_long_ones_get_long_rounds() {
        for trips in [1, 3, 10] {
            assert_eq!(best(1.6, &[trips], None).0, trips as u32);
        }
        assert_eq!(best(1.6, &[1000], None).1, 64);
        let (peeled, copies) = best(1.6, &[1, 1000], None);
        assert!(peeled == 1 && copies > 48);
    }

    #[test]
    fn a_steady_count_skips_no_copy() {
        for trips in [199, 500, 1000] {
            let (peeled, copies) = best(1.6, &[trips; 2], None);
            assert!(copies > 32 && (trips as u32 - peeled).is_multiple_of(copies));
        }
    }

    #[test]
    fn a_body_that_is_costly_to_skip_is_not_unrolled() {
        assert_eq!(best(5000.0, &[30, 41], None).1, 1);
    }

    #[test]
    fn a_small_limit_needs_no_while_node() {
        assert_eq!(best(1.6, &UNKNOWN_TRIPS, Some(4)), (4, 0));
        assert_eq!(best(1.6, &UNKNOWN_TRIPS, Some(0)), (0, 0));
    }
}
