//! Lays out a loop as copies of its body: some peeled off in front, the rest in rounds.
//!
//! Each copy has its own trip index and its own turn of the rotating buffers, so neither costs
//! anything on the device. A [`Latch`] after each run of copies counts the trips. When the loop ends
//! on an odd turn, one pass puts the contents of the rotating buffers back under their names.

use std::sync::Arc;

use super::guard::Flattener;
use crate::plan::{Guard, Helper, Latch, LoopEnd, Op, RegionKind, Sink, Trips, Unrolling};
use crate::program::{CONTROL, Loop, MAILBOX, Span};
use crate::size::Size;
use crate::step::{Step, Test};
use crate::timer::Subject;

/// The copy of a loop's body that is being laid out.
pub(super) struct Trip<'a> {
    of: &'a Loop,
    /// Its place in its run of copies.
    copy: u32,
    /// How often the rings have turned before it.
    turn: u32,
}

impl Trip<'_> {
    /// Where this copy finds what the body calls `span`, if that is elsewhere.
    fn moved(&self, span: &Span) -> Option<Span> {
        let shift = |root, by: i64| Span {
            root,
            offset: span.offset.plus(&Size::Const(by)),
            bytes: span.bytes.clone(),
            hull: span.hull.start.wrapping_add_signed(by)..span.hull.end.wrapping_add_signed(by),
        };
        if self
            .of
            .memory
            .indices
            .is_some_and(|at| Span::fixed(CONTROL, at, 8).overlaps(span))
        {
            return Some(shift(CONTROL, 8 * i64::from(self.copy)));
        }
        self.of.rings.iter().find_map(|ring| {
            let at = ring.iter().position(|member| member.overlaps(span))?;
            let to = &ring[(at + self.turn as usize) % ring.len()];
            Some(shift(
                to.root,
                to.hull.start as i64 - ring[at].hull.start as i64,
            ))
        })
    }
}

/// What is known of a run's first copy.
#[derive(Clone, Copy, PartialEq)]
enum First {
    Runs,
    /// It runs if the loop's test holds.
    Tested,
    /// A latch has left its verdict in the first flag.
    Latched,
}

impl<'a> Flattener<'a> {
    pub fn moved(&self, span: &Span) -> Span {
        self.trips
            .iter()
            .rev()
            .fold(span.clone(), |span, trip| trip.moved(&span).unwrap_or(span))
    }

    pub fn moved_step(&self, step: &Arc<Step<Span>>) -> Arc<Step<Span>> {
        let mut step = step.clone();
        if step.accesses().any(|access| {
            self.trips
                .iter()
                .any(|trip| trip.moved(&access.at).is_some())
        }) {
            Arc::make_mut(&mut step)
                .accesses_mut()
                .for_each(|access| access.at = self.moved(&access.at));
        }
        step
    }

    fn in_trip<T>(
        &mut self,
        of: &'a Loop,
        copy: u32,
        turn: u32,
        body: impl FnOnce(&mut Self) -> T,
    ) -> T {
        self.trips.push(Trip { of, copy, turn });
        let result = body(self);
        self.trips.pop();
        result
    }

    /// When the loop goes on, once its rings have turned `turn` times.
    fn end(&mut self, l: &'a Loop, turn: u32) -> LoopEnd {
        let moved = |this: &mut Self| {
            l.test.as_ref().map(|test| Test {
                at: this.moved(&test.at),
                ..test.clone()
            })
        };
        LoopEnd {
            test: self.in_trip(l, 0, turn, moved),
            test_last: l.test_last,
            limit: l.limit.clone(),
        }
    }

    pub fn repetition(&mut self, l: &'a Loop) {
        let Unrolling {
            peeled,
            copies,
            guarded,
            on_host,
        } = self.choices.loops[l.index];
        let known = l.known_trips();
        if !l.test_last {
            self.in_trip(l, 0, 0, |this| this.statements(&l.decide));
        }
        let (memory, end) = (l.memory, self.end(l, 0));
        let mut latch = Latch {
            memory,
            end,
            first: true,
            copies: 0,
            sure: 0,
            next: peeled,
            records: guarded,
            sink: Sink::Nowhere,
        };

        if peeled > 0 {
            // Most loops need no latch before their peeled copies, which saves a kernel.
            let first = if memory.indices.is_some()
                || l.limit
                    .as_ref()
                    .is_some_and(|limit| limit.constant().is_none())
            {
                self.push(l.origin, Op::helper(Helper::Latch(latch.clone())));
                latch.first = false;
                First::Latched
            } else if l.test_last {
                First::Runs
            } else {
                First::Tested
            };
            latch.sure = self.copies(l, peeled, 0, first, latch.first);
            (latch.copies, latch.end) = (peeled, self.end(l, peeled));
        }
        latch.next = copies;
        if copies > 0 {
            let ahead = on_host && guarded;
            let word = on_host.then(|| Span::fixed(MAILBOX, memory.words, 4));
            let body = self.list(|this| {
                let sure = this.copies(
                    l,
                    copies,
                    peeled,
                    if ahead { First::Latched } else { First::Runs },
                    false,
                );
                let sink = word.clone().map_or(Sink::Handle, Sink::Word);
                this.push(
                    l.origin,
                    Op::helper(Helper::Latch(Latch {
                        first: false,
                        copies,
                        sure,
                        sink,
                        ..latch.clone()
                    })),
                );
            });
            let setter = |sink| Helper::Latch(Latch { sink, ..latch });
            self.region(
                l.origin,
                RegionKind::While,
                word.map(|word| (word, ahead)),
                setter,
                vec![body],
            );
        } else if known.is_none() {
            self.push(l.origin, Op::helper(Helper::Latch(latch)));
        }

        self.note_trip(l, false);
        let trips = known.map_or(Trips::Counted(memory.count()), Trips::Known);
        if self.layout.has_timers() {
            let timer = self.stamps.timer(l.origin, Subject::Trips);
            self.push(l.origin, Op::helper(Helper::Tally(timer, trips.clone())));
        }
        for ring in l.unsettled_rings() {
            let ring = ring.iter().map(|member| self.moved(member)).collect();
            self.push(
                l.origin,
                Op::helper(Helper::Rotate {
                    ring,
                    trips: trips.clone(),
                }),
            );
        }
        if l.results().count() > 0 {
            let [count_into, hit_limit_into] = [&l.count_into, &l.hit_limit_into]
                .map(|into| into.as_ref().map(|span| self.moved(span)));
            let end = self.end(l, 0);
            self.push(
                l.origin,
                Op::helper(Helper::Finish {
                    trips,
                    end,
                    count_into,
                    hit_limit_into,
                }),
            );
        }
    }

    fn note_trip(&mut self, l: &Loop, begins: bool) {
        if self.layout.passes.stepwise {
            self.push(l.origin, Op::helper(Helper::Trip { begins }));
        }
    }

    /// Adds a run of copies of the body, and returns how many of them are sure to run. It is
    /// `unlatched` if no latch has come before it to write the first flag.
    fn copies(&mut self, l: &'a Loop, count: u32, turn: u32, first: First, unlatched: bool) -> u32 {
        let Unrolling {
            guarded, on_host, ..
        } = self.choices.loops[l.index];
        let sure = if l.known_trips().is_some() {
            count
        } else {
            u32::from(first == First::Runs)
        };
        for copy in 0..count {
            let trip = |this: &mut Self| {
                this.note_trip(l, true);
                this.in_trip(l, copy, turn + copy, |this| this.statements(&l.body));
                this.in_trip(l, copy, turn + copy + 1, |this| this.statements(&l.decide));
            };
            if copy < sure {
                trip(self);
                continue;
            }
            let (flag, test) = (l.memory.flag(copy), self.end(l, turn + copy).test);
            let guard = match (copy, first) {
                (0, First::Latched) => Guard {
                    gate: Some(flag.clone()),
                    ..Guard::default()
                },
                (0, _) | (1, First::Runs) if unlatched => Guard {
                    test,
                    ..Guard::default()
                },
                _ => Guard {
                    gate: Some(l.memory.flag(copy - 1)),
                    test,
                    decrement: true,
                    store: None,
                },
            };
            if guarded {
                self.guarded(l.origin, guard, flag, |this| {
                    trip(this);
                    this.flag();
                });
            } else {
                let body = self.list(trip);
                let word = on_host.then(|| (Span::fixed(MAILBOX, l.memory.words + 4, 4), false));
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
                    self.push(l.origin, Op::helper(setter(Sink::Nowhere)));
                } else {
                    self.region(l.origin, RegionKind::If, word, setter, vec![body]);
                }
            }
        }
        sure
    }
}
