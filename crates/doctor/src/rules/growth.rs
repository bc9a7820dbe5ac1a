//! Calls that allocate with each capture, and whose memory stays when the graphs have gone.

use std::collections::{BTreeMap, BTreeSet};

use kerngraph_plan::diagnostic::counted;

use super::memory::Memory;
use super::{Found, Site};
use crate::finding::{Certainty, Code};

/// Memory is looked at after so many captures, and then whenever their number has doubled.
const FIRST_LOOK: u64 = 16;
const LEAST_BYTES: u64 = 1 << 20;

/// A capture `began`. By then so many executables have been `replaced`: destroyed or updated.
pub fn check(memory: &Memory, began: &Site, replaced: u64) -> Vec<Found> {
    let captures = began.captures;
    // Graphs that are kept need their memory.
    if captures < FIRST_LOOK || !captures.is_power_of_two() || replaced < captures / 2 {
        return Vec::new();
    }
    let allocations = memory.allocations.live().map(|it| (&it.made, it.bytes));
    let blocks = memory.pools.blocks.live().map(|it| (&it.made, it.bytes));
    let mut by_stack = BTreeMap::new();
    for (made, bytes) in blocks
        .chain(allocations)
        .filter(|(made, _)| made.known().is_some())
    {
        let (_, total, rounds) = by_stack
            .entry(made.stack)
            .or_insert((made, 0, BTreeSet::new()));
        *total = bytes.saturating_add(*total);
        rounds.insert(made.captures);
    }
    let growing = by_stack.into_values();
    let growing = growing.filter(|(_, total, rounds)| {
        *total >= LEAST_BYTES && rounds.len() as u64 >= captures / 4 * 3
    });
    let finding = |(made, total, rounds): (&Site, u64, BTreeSet<u64>)| {
        let message = format!(
            "memory grows with each capture: this line holds {} MiB from {}, whose graphs are mostly gone",
            total >> 20,
            counted(rounds.len(), "capture")
        );
        Found::warning(Code::MemoryGrows, made, message)
            .related(began, "the captures begin here")
            .hint(
                Certainty::Possible,
                "it may be results that are kept on purpose",
            )
            .help(
                "free it with its graph, or allocate it once; libraries keep a workspace for each \
                 stream, so warm up and capture on the same stream every time",
            )
    };
    growing.map(finding).collect()
}
