//! The trip counts that loops leave in the mailbox.
//!
//! The latch of a loop writes its final count there, so reading them costs no call to the driver and
//! no wait. A count may be overwritten while it is read. It is then a later one, which serves as well.

use std::sync::atomic::Ordering;

use kerngraph_plan::Layout;
use kerngraph_plan::ids::LoopId;
use kerngraph_plan::program::mailbox::HISTORY;
use kerngraph_plan::tuning::TripCounts;

use crate::exec::compiler::Compiler;
use crate::exec::mailbox::Mailbox;

#[derive(Clone, Copy)]
pub(super) struct History<'a> {
    layout: &'a Layout,
    mailbox: &'a Mailbox,
}

impl<'a> History<'a> {
    pub fn of(compiler: &'a Compiler) -> Self {
        Self {
            layout: &compiler.layout,
            mailbox: &compiler.inputs.mailbox,
        }
    }

    fn word(self, id: LoopId, index: u64) -> u64 {
        let offset = self.layout.loops[id].history + 8 * index;
        self.mailbox.counter(offset).load(Ordering::Relaxed)
    }

    /// How often a loop has ended so far.
    pub fn exits(self, id: LoopId) -> u64 {
        self.word(id, 0)
    }

    /// The trip counts of a loop's exits from number `from` up to number `to`, as far as they are kept.
    pub fn counts(self, id: LoopId, from: u64, to: u64) -> impl Iterator<Item = u64> {
        (from.max(to.saturating_sub(HISTORY))..to)
            .map(move |exit| self.word(id, 1 + exit % HISTORY))
    }

    /// All the counts that are kept, of the loops that have any.
    pub fn recent(self) -> TripCounts {
        let recent = |id| (id, Vec::from_iter(self.counts(id, 0, self.exits(id))));
        let loops = self.layout.loops.indices().map(recent);
        loops.filter(|(_, counts)| !counts.is_empty()).collect()
    }
}
