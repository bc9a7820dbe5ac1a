//! The kernels of our own that steer regions, count trips and keep time.

use super::{Guard, transfer_extent};
use crate::ids::TimerId;
use crate::program::{CONTROL, Layout, LoopMemory, Span};
use crate::size::Size;
use crate::step::{Mode, Test};
use crate::timer::{self, Interval, Mark};
use crate::value::Type;

/// Where a helper puts the value that steers a region.
#[derive(Clone, Debug)]
pub enum Sink {
    Nowhere,
    /// The handle of the region whose kernel it is, or of the while node whose body it ends.
    Handle,
    Word(Span),
}

/// A kernel of ours that steers the others.
#[derive(Debug)]
pub enum Helper {
    /// Does nothing. It makes the body of a while node longer.
    Pad,
    /// Does nothing but what its guard does, which is to store a predicate.
    StorePredicate,
    /// Gives the sink 1 if the guard passes, or else 0.
    Decide(Guard, Sink),
    /// Enables the nodes that are [`enabled_by`](super::Node::enabled_by) its flag if the guard passes,
    /// and disables them if not. The flag is the one that the guard stores, or else its parent.
    Enable(Guard),
    /// Gives the sink an element's bits, or `u32::MAX` if they are more.
    Select(Span, Type, Sink),
    Latch(Latch),
    /// Gives each member what the one `trips` places after it holds, counting round.
    Rotate {
        members: Vec<Span>,
        trips: Trips,
    },
    /// Writes a loop's results.
    Finish {
        trips: Trips,
        end: LoopEnd,
        count_into: Option<Span>,
        hit_limit_into: Option<Span>,
    },
    /// Adds one to the mailbox's ticket, after everything else in its segment. With `flush`,
    /// what earlier kernels wrote reaches the host before the ticket does.
    Signal {
        flush: bool,
    },
    /// Does nothing but what its guard and its timestamp do.
    Mark(Mark),
    /// Adds a sample for each of these that was not skipped, after everything else in its list. They
    /// are sorted by timer.
    Collect(Vec<Interval>),
    /// Adds a loop's trips to a timer as a sample.
    Tally(TimerId, Trips),
    /// In a stepwise plan, tells the runtime that a trip of its loop begins, or that the loop is over.
    Trip {
        begins: bool,
    },
}

#[derive(Clone, Debug)]
pub enum Trips {
    Known(u64),
    Counted(Span),
}

/// When a loop goes on.
#[derive(Clone, Debug)]
pub struct LoopEnd {
    pub test: Option<Test<Span>>,
    /// The test is taken to hold before the first trip.
    pub test_last: bool,
    pub limit: Option<Size>,
}

/// Counts the trips that the copies before it ran, and decides whether another round follows.
///
/// The loop goes on if all those copies ran, the test holds, the limit is not reached and the run
/// is not cancelled. The latch then leaves in the first flag how many more trips may run, or else
/// zero. A round launched after the end finds that zero, runs nothing and changes nothing.
#[derive(Clone, Debug)]
pub struct Latch {
    pub memory: LoopMemory,
    pub end: LoopEnd,
    /// It is the loop's first, so the count starts at zero.
    pub first: bool,
    /// The copies before it, of which the first `sure` ran unguarded and have no flag.
    pub copies: u32,
    pub sure: u32,
    /// The copies after it, whose trip indices it writes if the body reads them.
    pub next: u32,
    /// If it records the final count in the loop's history: the nanoseconds that it then adds to
    /// [`control::WORK`](crate::program::control::WORK) for each trip.
    pub records: Option<u32>,
    pub sink: Sink,
}

impl Helper {
    pub fn sink(&self) -> &Sink {
        match self {
            Self::Decide(_, sink) | Self::Select(.., sink) | Self::Latch(Latch { sink, .. }) => {
                sink
            }
            _ => &Sink::Nowhere,
        }
    }

    /// If it is an enabler, the flag that its nodes name.
    pub fn enabled_flag(&self) -> Option<&Span> {
        match self {
            Self::Enable(guard) => guard.store.as_ref().or(guard.parent.as_ref()),
            _ => None,
        }
    }

    pub(super) fn each_access(&self, visit: &mut dyn FnMut(&Span, Mode)) {
        if let Sink::Word(word) = self.sink() {
            visit(word, Mode::Write);
        }
        if let Self::Rotate {
            trips: Trips::Counted(count),
            ..
        }
        | Self::Finish {
            trips: Trips::Counted(count),
            ..
        }
        | Self::Tally(_, Trips::Counted(count)) = self
        {
            visit(count, Mode::Read);
        }
        if let Self::Latch(Latch { end, .. }) | Self::Finish { end, .. } = self {
            end.test.iter().for_each(|test| visit(&test.at, Mode::Read));
        }
        match self {
            Self::Pad
            | Self::StorePredicate
            | Self::Signal { .. }
            | Self::Collect(_)
            | Self::Trip { .. } => {}
            Self::Mark(Mark { timer, .. }) | Self::Tally(timer, _) => {
                visit(&timer::token(*timer), Mode::Update)
            }
            Self::Decide(guard, _) => guard.each_access(visit),
            Self::Enable(guard) => {
                guard.each_access(visit);
                // Its nodes read the flag, and so follow it even if another kernel has stored that.
                (self.enabled_flag().into_iter()).for_each(|flag| visit(flag, Mode::Update));
            }
            Self::Select(span, ..) => visit(span, Mode::Read),
            Self::Latch(Latch {
                memory,
                copies,
                sure,
                next,
                ..
            }) => {
                visit(
                    &Span::fixed(CONTROL, memory.state, LoopMemory::COUNTERS),
                    Mode::Update,
                );
                visit(&memory.flags(*sure..*copies), Mode::Read);
                visit(&memory.flag(0), Mode::Write);
                memory.indices.iter().for_each(|&at| {
                    visit(&Span::fixed(CONTROL, at, 8 * u64::from(*next)), Mode::Write)
                });
            }
            Self::Rotate { members, .. } => members
                .iter()
                .for_each(|member| visit(member, Mode::Update)),
            Self::Finish {
                count_into,
                hit_limit_into,
                ..
            } => {
                count_into
                    .iter()
                    .chain(hit_limit_into)
                    .for_each(|result| visit(result, Mode::Write));
            }
        }
    }

    /// The blocks, and the threads in each, that it is launched with.
    pub fn extent(&self, layout: &Layout) -> (u64, u64) {
        match self {
            Self::Latch(latch) => {
                let indices = latch.memory.indices.map_or(0, |_| latch.next);
                let flags = if latch.sure < latch.copies {
                    latch.copies
                } else {
                    0
                };
                (1, flags.max(indices).max(1).next_multiple_of(32).into())
            }
            Self::Rotate { members, .. } => transfer_extent(members[0].max_bytes(), layout),
            // A warp for each timer.
            Self::Collect(intervals) => {
                let warps = intervals.chunk_by(|a, b| a.timer == b.timer).count() as u64;
                (warps.div_ceil(8), 32 * warps.min(8))
            }
            Self::Enable(_) => (1, 64),
            _ => (1, 1),
        }
    }
}
