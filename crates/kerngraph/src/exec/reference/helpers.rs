//! Guards and helpers on the CPU. The device's forms are the prologue and `device/builtins/steering.cuh`.

use std::sync::atomic::Ordering;

use kerngraph_plan::ir::{Guard, Helper, Latch, LoopEnd, Sink, Trips};
use kerngraph_plan::program::{CONTROL, Span, mailbox};
use kerngraph_plan::step::Test;
use kerngraph_plan::value::Value;

use super::NodeInterpreter;
use crate::error::Result;

impl NodeInterpreter<'_> {
    /// The bits of an element of up to 8 bytes.
    pub(super) fn number(&self, span: &Span) -> u64 {
        self.load(self.resolver.place(span))
            .iter()
            .rev()
            .fold(0, |bits, &byte| bits << 8 | u64::from(byte))
    }

    pub(super) fn set_number(&self, span: &Span, bits: u64) {
        let at = self.resolver.place(span);
        self.store(at.address, &bits.to_le_bytes()[..at.bytes]);
    }

    pub(super) fn holds(&self, test: Option<&Test<Span>>) -> bool {
        test.is_none_or(|test| {
            self.resolver.window(test).holds(Value {
                ty: test.operand.ty(),
                bits: self.number(&test.at),
            })
        })
    }

    /// Works out a guard's predicate, and stores it if the guard says so.
    pub(super) fn predicate(&self, guard: &Guard) -> u32 {
        let parent = guard
            .parent
            .as_ref()
            .map_or(u32::MAX, |parent| self.number(parent) as u32);
        let predicate = if self.holds(guard.test.as_ref()) {
            parent.saturating_sub(guard.decrement.into())
        } else {
            0
        };
        guard
            .store
            .iter()
            .for_each(|flag| self.set_number(flag, predicate.into()));
        predicate
    }

    fn trips(&self, trips: &Trips) -> u64 {
        match trips {
            Trips::Known(trips) => *trips,
            Trips::Counted(count) => self.number(count),
        }
    }

    /// Whether a loop's condition holds after `count` trips, and how many more its limit allows.
    fn outlook(&self, end: &LoopEnd, count: u64) -> (bool, u64) {
        let limit = end
            .limit
            .as_ref()
            .map_or(u64::MAX, |limit| self.resolver.count(limit));
        (
            end.test_last && count == 0 || self.holds(end.test.as_ref()),
            limit.saturating_sub(count),
        )
    }

    /// Runs a helper, and returns what it gives a conditional handle.
    pub(super) fn helper(&self, helper: &Helper) -> Result<Option<u32>> {
        let value = match helper {
            Helper::Trip { .. }
            | Helper::Pad
            | Helper::StorePredicate
            | Helper::Signal { .. }
            | Helper::Mark(_) => 0,
            Helper::Collect(intervals) => {
                self.collect(intervals);
                0
            }
            Helper::Tally(timer, trips) => {
                self.tally(*timer, self.trips(trips));
                0
            }
            Helper::Decide(guard, _) | Helper::Enable(guard) => (self.predicate(guard) != 0).into(),
            Helper::Select(span, ..) => self.number(span).try_into().unwrap_or(u32::MAX),
            Helper::Latch(latch) => self.latch(latch)?.into(),
            Helper::Rotate { members, trips } => {
                let mut contents: Vec<_> = members
                    .iter()
                    .map(|member| self.load(self.resolver.place(member)))
                    .collect();
                contents.rotate_left((self.trips(trips) % members.len() as u64) as usize);
                members
                    .iter()
                    .zip(contents)
                    .for_each(|(member, bytes)| self.store(self.resolver.address(member), &bytes));
                0
            }
            Helper::Finish {
                trips,
                end,
                count_into,
                hit_limit_into,
            } => {
                let count = self.trips(trips);
                let (holds, left) = self.outlook(end, count);
                count_into
                    .iter()
                    .for_each(|into| self.set_number(into, count));
                hit_limit_into
                    .iter()
                    .for_each(|into| self.set_number(into, (holds && left == 0).into()));
                0
            }
        };
        if let Sink::Word(word) = helper.sink() {
            self.set_number(word, value.into());
        }
        Ok(matches!(helper.sink(), Sink::Handle).then_some(value))
    }

    fn latch(&self, latch: &Latch) -> Result<bool> {
        self.monitor.tick()?;
        let memory = &latch.memory;
        let ran = latch.sure
            + (latch.sure..latch.copies)
                .filter(|&copy| self.number(&memory.flag(copy)) != 0)
                .count() as u32;
        let count = u64::from(ran)
            + if latch.first {
                0
            } else {
                self.number(&memory.count())
            };
        let (holds, left) = self.outlook(&latch.end, count);
        let more = ran == latch.copies
            && holds
            && left > 0
            && (latch.first || !self.monitor.is_cancelled());

        self.set_number(&memory.count(), count);
        self.set_number(&memory.flag(0), if more { left.min(1 << 31) } else { 0 });
        for (indices, copy) in memory
            .indices
            .iter()
            .flat_map(|&at| (0..latch.next.into()).map(move |copy| (at, copy)))
        {
            self.set_number(&Span::fixed(CONTROL, indices + 8 * copy, 8), count + copy);
        }
        if latch.records.is_some() && !more && (latch.first || ran > 0) {
            let word = |index: u64| {
                self.monitor
                    .registry()
                    .mailbox
                    .counter(memory.history + 8 * index)
            };
            word(1 + word(0).fetch_add(1, Ordering::Relaxed) % mailbox::HISTORY)
                .store(count, Ordering::Relaxed);
        }
        Ok(more)
    }
}
