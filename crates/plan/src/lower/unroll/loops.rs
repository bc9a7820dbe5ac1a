//! Writes out a loop as copies of its body: some peeled off in front, and the rest in rounds.
//!
//! Each copy has its own trip index and its own turn of the rotating buffers, so neither costs
//! anything on the device. A [`Latch`] after each group of copies counts the trips. When the loop
//! ends on an odd turn, one kernel puts the contents of the rotating buffers back under their names.

use super::Unroller;
use crate::ir::{Guard, GuardScope, Helper, Latch, LoopEnd, RegionKind, Sink, Trips};
use crate::program::{CONTROL, Loop, MAILBOX, Span};
use crate::reason::{UnrollReason, Unrolling};
use crate::size::Size;
use crate::step::{Step, Test};

/// The copy of a loop's body that is being written out.
pub(super) struct BodyCopy<'a> {
    of: &'a Loop,
    /// Its position in its group: among the peeled copies, or in a round.
    position: u32,
    /// How often the rotations have turned before it.
    turn: u32,
}

impl BodyCopy<'_> {
    /// Where this copy finds what the body calls `span`, if that is elsewhere.
    fn relocated(&self, span: &Span) -> Option<Span> {
        let shift = |root, by: i64| Span {
            root,
            offset: span.offset.plus(&Size::Const(by)),
            bytes: span.bytes.clone(),
            hull: span.hull.start.wrapping_add_signed(by)..span.hull.end.wrapping_add_signed(by),
        };
        let is_trip_index = |at| Span::fixed(CONTROL, at, 8).overlaps(span);
        if self.of.memory.indices.is_some_and(is_trip_index) {
            return Some(shift(CONTROL, 8 * i64::from(self.position)));
        }
        self.of.rotations.iter().find_map(|members| {
            let at = members.iter().position(|member| member.overlaps(span))?;
            let to = &members[(at + self.turn as usize) % members.len()];
            Some(shift(
                to.root,
                to.hull.start as i64 - members[at].hull.start as i64,
            ))
        })
    }
}

/// What decides whether the first copy of a group runs.
#[derive(Clone, Copy, PartialEq)]
enum FirstCopy {
    /// It always runs.
    Runs,
    /// The loop's test.
    Tested,
    /// A latch, which has left its predicate in the first flag.
    Latched,
}

impl<'a> Unroller<'a> {
    /// Where the copies around the next item find `span`.
    pub(super) fn relocated(&self, span: &Span) -> Span {
        let innermost_first = self.copies.iter().rev();
        innermost_first.fold(span.clone(), |span, copy| {
            copy.relocated(&span).unwrap_or(span)
        })
    }

    pub(super) fn relocated_step(&self, step: &Step<Span>) -> Step<Span> {
        let mut step = step.clone();
        let moves = |span| {
            self.copies
                .iter()
                .any(|copy| copy.relocated(span).is_some())
        };
        if step.accesses().any(|access| moves(&access.at)) {
            step.change_accesses(|access| access.at = self.relocated(&access.at));
        }
        step
    }

    fn in_copy<T>(
        &mut self,
        of: &'a Loop,
        position: u32,
        turn: u32,
        body: impl FnOnce(&mut Self) -> T,
    ) -> T {
        self.copies.push(BodyCopy { of, position, turn });
        let result = body(self);
        self.copies.pop();
        result
    }

    /// When the loop goes on, once its rotations have turned `turn` times.
    pub(super) fn end(&mut self, l: &'a Loop, turn: u32) -> LoopEnd {
        let test = self.in_copy(l, 0, turn, |this| {
            l.test.as_ref().map(|test| Test {
                at: this.relocated(&test.at),
                ..test.clone()
            })
        });
        LoopEnd {
            test,
            test_last: l.test_last,
            limit: l.limit.clone(),
        }
    }

    /// The nanoseconds that a trip adds to the work of a run, unless the loop's count is known.
    pub(super) fn trip_work(&self, l: &Loop) -> Option<u32> {
        (l.known_trips().is_none()).then(|| (1e3 * self.cx.costs().least_trip_time(&l.body)) as u32)
    }

    /// Adds one trip at this `turn` of the rotations, and the steps that work out the next test.
    pub(super) fn trip(&mut self, l: &'a Loop, position: u32, turn: u32) {
        self.note_trip(l, true);
        self.in_copy(l, position, turn, |this| this.statements(&l.body));
        self.in_copy(l, position, turn + 1, |this| this.statements(&l.decide));
    }

    pub(super) fn repetition(&mut self, l: &'a Loop) {
        if !l.test_last {
            self.in_copy(l, 0, 0, |this| this.statements(&l.decide));
        }
        if let UnrollReason::InKernel = self.decisions.loops[l.id].reason {
            self.loop_in_kernel(l);
            return self.after_last_trip(l);
        }
        let Unrolling {
            peeled,
            copies,
            guarded,
            on_host,
        } = self.decisions.loops[l.id].unrolling;
        let mut latch = Latch {
            memory: l.memory,
            end: self.end(l, 0),
            first: true,
            copies: 0,
            sure: 0,
            next: peeled,
            records: self.trip_work(l),
            sink: Sink::Nowhere,
        };

        if peeled > 0 {
            // Only trip indices, and a limit that depends on a parameter, need a latch before the
            // peeled copies. Other loops save that kernel.
            let has_variable_limit = l
                .limit
                .as_ref()
                .is_some_and(|limit| limit.constant().is_none());
            let first = if l.memory.indices.is_some() || has_variable_limit {
                self.push(l.origin, Helper::Latch(latch.clone()));
                latch.first = false;
                FirstCopy::Latched
            } else if l.test_last {
                FirstCopy::Runs
            } else {
                FirstCopy::Tested
            };
            latch.sure = self.group(l, peeled, 0, first, !latch.first);
            (latch.copies, latch.end) = (peeled, self.end(l, peeled));
        }
        latch.next = copies;
        if copies > 0 {
            let ahead = on_host && guarded;
            let word = on_host.then(|| Span::fixed(MAILBOX, l.memory.words, 4));
            let round = self.list(|this| {
                let first = if ahead {
                    FirstCopy::Latched
                } else {
                    FirstCopy::Runs
                };
                let sure = this.group(l, copies, peeled, first, true);
                let sink = word.clone().map_or(Sink::Handle, Sink::Word);
                this.push(
                    l.origin,
                    Helper::Latch(Latch {
                        first: false,
                        copies,
                        sure,
                        sink,
                        ..latch.clone()
                    }),
                );
            });
            let setter = |sink| Helper::Latch(Latch { sink, ..latch });
            self.region(
                l.origin,
                RegionKind::While,
                word.map(|word| (word, ahead)),
                setter,
                vec![round],
            );
        } else if l.known_trips().is_none() {
            self.push(l.origin, Helper::Latch(latch));
        }
        self.after_last_trip(l);
    }

    fn after_last_trip(&mut self, l: &'a Loop) {
        self.note_trip(l, false);
        let trips = l
            .known_trips()
            .map_or(Trips::Counted(l.memory.count()), Trips::Known);
        if let Some(timer) = l.trips_timer {
            self.push(l.origin, Helper::Tally(timer, trips.clone()));
        }
        for members in l.unsettled_rotations() {
            let members = members
                .iter()
                .map(|member| self.relocated(member))
                .collect();
            self.push(
                l.origin,
                Helper::Rotate {
                    members,
                    trips: trips.clone(),
                },
            );
        }
        if l.results().count() > 0 {
            let [count_into, hit_limit_into] = [&l.count_into, &l.hit_limit_into]
                .map(|into| into.as_ref().map(|span| self.relocated(span)));
            let end = self.end(l, 0);
            self.push(
                l.origin,
                Helper::Finish {
                    trips,
                    end,
                    count_into,
                    hit_limit_into,
                },
            );
        }
    }

    fn note_trip(&mut self, l: &Loop, begins: bool) {
        if self.cx.layout.options.stepwise {
            self.push(l.origin, Helper::Trip { begins });
        }
    }

    /// Adds a group of `count` copies, the first at this `turn` of the rotations. Returns how many
    /// of them are sure to run. With `after_latch`, a latch has written the first flag.
    fn group(
        &mut self,
        l: &'a Loop,
        count: u32,
        turn: u32,
        first: FirstCopy,
        after_latch: bool,
    ) -> u32 {
        let sure = match l.known_trips() {
            Some(_) => count,
            None => u32::from(first == FirstCopy::Runs),
        };
        for position in 0..count {
            let turn = turn + position;
            let trip = |this: &mut Self| this.trip(l, position, turn);
            if position < sure {
                trip(self);
                continue;
            }
            let (flag, test) = (l.memory.flag(position), self.end(l, turn).test);
            let guard = match (position, first) {
                (0, FirstCopy::Latched) => Guard {
                    parent: Some(flag.clone()),
                    ..Guard::default()
                },
                (0, _) | (1, FirstCopy::Runs) if !after_latch => Guard {
                    test,
                    ..Guard::default()
                },
                _ => Guard {
                    parent: Some(l.memory.flag(position - 1)),
                    test,
                    decrement: true,
                    store: None,
                },
            };
            let body = self.list(trip);
            self.optional_copy(
                l,
                GuardScope {
                    guard,
                    flag,
                    flag_is_read: true,
                    body,
                },
            );
        }
        sure
    }

    /// Adds a copy that may be skipped: as guarded kernels if the loop has those, or else as a region.
    fn optional_copy(&mut self, l: &Loop, scope: GuardScope) {
        let Unrolling {
            guarded, on_host, ..
        } = self.decisions.loops[l.id].unrolling;
        if guarded {
            return self.guarded(l.origin, scope);
        }
        let GuardScope {
            guard, flag, body, ..
        } = scope;
        let setter = |sink| {
            Helper::Decide(
                Guard {
                    store: Some(flag),
                    ..guard
                },
                sink,
            )
        };
        if body.is_empty() {
            // An if node cannot be empty, but the latch still counts the trip by its flag.
            self.push(l.origin, setter(Sink::Nowhere));
        } else {
            let host = on_host.then(|| (Span::fixed(MAILBOX, l.memory.words + 4, 4), false));
            self.region(l.origin, RegionKind::If, host, setter, vec![body]);
        }
    }
}
