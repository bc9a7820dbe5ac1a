//! Searches for the unrolling of a loop that has the least overhead for some trip counts.

use crate::program::control;
use crate::reason::Unrolling;
use crate::tuning::LoopCost;

/// The most nodes that the copies of one round may have.
pub(super) const ROUND_NODES: u64 = 512;
/// A little weight on a long run keeps the rounds sensible when all runs so far ended before them.
const SURPRISE: (u64, f64) = (100, 0.01);

#[derive(Debug)]
pub(super) struct Search<'a> {
    pub cost: LoopCost,
    /// The most copies in a round.
    pub most: u64,
    pub period: u32,
    pub on_host: bool,
    pub trips: &'a [u64],
    /// It is written out to its limit if it can be.
    pub prefers_whole: bool,
}

impl Search<'_> {
    /// The count that several runs in a row have all had.
    fn steady(&self) -> Option<u64> {
        let (&first, rest) = self.trips.split_first()?;
        (!rest.is_empty() && rest.iter().all(|&trips| trips == first)).then_some(first)
    }

    pub fn best(&self) -> Unrolling {
        let (period, steady) = (u64::from(self.period), self.steady());
        let most = self.most.min(control::FLAGS.into()).max(period);
        let unrolling = |peeled: u64, copies: u64| Unrolling {
            peeled: peeled as u32,
            copies: copies as u32,
            guarded: true,
            on_host: self.on_host && copies > 0,
        };
        let limit = self.cost.limit.unwrap_or(u64::MAX);
        let can_peel = |&trips: &u64| trips <= most / 2 && trips < limit;
        let mut peels = Vec::from_iter(self.trips.iter().copied().chain([0, 1]).filter(can_peel));
        peels.sort_unstable();
        peels.dedup();
        let repeating = (period..=most).step_by(period as usize).flat_map(|copies| {
            let odd = steady.map(|trips| trips % copies).filter(can_peel);
            let peels = peels.iter().copied().chain(odd);
            peels.map(move |peeled| unrolling(peeled, copies))
        });
        let whole = (limit <= most).then(|| unrolling(limit, 0));
        if let Some(whole) = whole.filter(|_| self.prefers_whole) {
            return whole;
        }
        let unguarded = Unrolling {
            guarded: false,
            ..unrolling(self.cost.first_trip_is_sure.into(), period)
        };
        // A steady count is one number, however many runs have had it.
        let trips = steady.as_ref().map_or(self.trips, std::slice::from_ref);
        let costed = |unrolling| {
            let overhead = |&trips: &u64| self.cost.overhead(unrolling, trips, steady.is_some());
            let mean = trips.iter().map(overhead).sum::<f64>() / trips.len() as f64;
            let surprise = SURPRISE.1 * self.cost.overhead(unrolling, SURPRISE.0, false);
            (mean + surprise, unrolling)
        };
        // Of equal forms the first is taken, so guards must gain something.
        let candidates = (!self.on_host).then_some(unguarded).into_iter();
        let best = (candidates.chain(repeating).chain(whole).map(costed))
            .min_by(|a, b| a.0.total_cmp(&b.0));
        best.map_or(unguarded, |(_, best)| best)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Target;
    use crate::cost::{GuardCost, LaunchCosts};

    const SMALL: GuardCost = GuardCost {
        skip: 1.6,
        run: 0.2,
    };

    fn search(guard: GuardCost, trips: &[u64], limit: Option<u64>) -> Unrolling {
        let costs = LaunchCosts::estimate(&Target::h100(0, (13, 0)));
        let search = Search {
            cost: LoopCost {
                costs,
                guard,
                first_trip_is_sure: false,
                limit,
            },
            most: 256,
            period: 1,
            on_host: false,
            trips,
            prefers_whole: false,
        };
        search.best()
    }

    fn best(trips: &[u64], limit: Option<u64>) -> (u32, u32) {
        let best = search(SMALL, trips, limit);
        (best.peeled, best.copies)
    }

    #[test]
    fn short_loops_are_peeled_whole_and_long_ones_get_long_rounds() {
        for trips in [1, 3, 10] {
            assert_eq!(best(&[trips], None).0, trips as u32);
        }
        assert_eq!(best(&[1000], None).1, 64);
        let (peeled, copies) = best(&[1, 1000], None);
        assert!(peeled == 1 && copies > 48);
    }

    #[test]
    fn a_steady_count_skips_no_copy() {
        for trips in [199, 500, 1000] {
            let (peeled, copies) = best(&[trips; 2], None);
            assert!(copies > 32 && (trips as u32 - peeled).is_multiple_of(copies));
        }
    }

    #[test]
    fn a_body_that_is_costly_to_skip_is_not_unrolled() {
        let guard = GuardCost {
            skip: 5000.0,
            ..SMALL
        };
        assert_eq!(search(guard, &[30, 41], None).copies, 1);
    }

    #[test]
    fn guards_that_cost_more_than_a_round_are_left_out() {
        let guard = GuardCost {
            skip: 80.0,
            run: 10.0,
        };
        for (trips, limit) in [([8, 8], None), ([3, 300], None), ([4, 4], Some(4))] {
            assert!(!search(guard, &trips, limit).guarded);
        }
    }

    #[test]
    fn a_small_limit_needs_no_while_node() {
        assert_eq!(best(&[3, 30, 300], Some(4)), (4, 0));
        assert_eq!(best(&[3, 30, 300], Some(0)), (0, 0));
    }
}
