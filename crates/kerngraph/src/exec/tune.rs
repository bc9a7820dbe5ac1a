//! When to look at the trip counts that loops have left in the mailbox.
//!
//! The latch of a guarded loop writes its final count there, so reading them costs no call to the
//! driver and no wait, and tuning never runs a step.

use std::sync::atomic::Ordering;

use kerngraph_plan::Layout;
use kerngraph_plan::facts::TripCounts;
use kerngraph_plan::program::mailbox::HISTORY;

use super::mailbox::Mailbox;

/// The counts are looked at after runs 1, 2, 4 and so on up to this, and then this often.
const PERIOD: u64 = 64;

#[derive(Debug, Default)]
pub(super) struct Tuner {
    runs: u64,
    /// At the last look: each loop's least and greatest recent count, and whether it had several.
    seen: Vec<(Option<(u64, u64)>, bool)>,
}

impl Tuner {
    /// Counts a run that is about to start, and returns each loop's recent trip counts if it is time
    /// to look and they have moved.
    pub fn changed_trip_counts(
        &mut self,
        layout: &Layout,
        mailbox: &Mailbox,
    ) -> Option<TripCounts> {
        let before = self.runs;
        self.runs += 1;
        if layout.loops.is_empty()
            || !(before.is_power_of_two() || before > 0 && before.is_multiple_of(PERIOD))
        {
            return None;
        }
        let recent = |history: u64| {
            let word =
                move |index: u64| mailbox.counter(history + 8 * index).load(Ordering::Relaxed);
            (1..=word(0).min(HISTORY)).map(word).collect()
        };
        let history: Vec<Vec<u64>> = layout
            .loops
            .iter()
            .map(|memory| recent(memory.history))
            .collect();
        let seen: Vec<_> = history
            .iter()
            .map(|trips| {
                (
                    trips.iter().copied().min().zip(trips.iter().copied().max()),
                    trips.len() > 1,
                )
            })
            .collect();
        (std::mem::replace(&mut self.seen, seen) != self.seen)
            .then(|| layout.loops.indices().zip(history).collect())
    }
}
