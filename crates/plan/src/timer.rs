//! Timers, as a plan has them.
//!
//! A timed region lies between two [marks](Mark). A mark is a kernel whose prologue stores the
//! clock in a timestamp of its own. It does nothing else, so it can be folded into the kernel after
//! it. The lowest bit of a timestamp says whether that kernel's guard passed. A
//! [`Helper::Collect`] at the end of each list turns the timestamps into samples.
//!
//! [`Helper::Collect`]: crate::ir::Helper::Collect

use std::sync::Arc;

use index_vec::IndexVec;

use crate::ids::{OriginId, TimerId, TimestampId};
use crate::program::{Span, TIMERS};
use crate::step::Access;

/// What is measured. It means the same in every plan of a layout.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Timer {
    pub origin: OriginId,
    pub subject: Subject,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Subject {
    /// A whole run, in a profile.
    Run,
    /// A region that the user has asked to have timed.
    Region,
    Branch,
    Loop,
    /// A loop's trip counts, which are no times.
    Trips,
    Step,
    HostStep,
    /// A node of a library step, by its position in the capture and its name.
    CapturedNode(u32, Arc<str>),
}

#[derive(Debug, Default)]
pub struct Timers {
    /// The layout's timers with the same ids, and then those of captured nodes.
    pub timers: IndexVec<TimerId, Timer>,
    /// For each mark's timestamp, the one that really receives the reading. They differ for marks
    /// that were folded into the same kernel.
    pub timestamps: IndexVec<TimestampId, TimestampId>,
}

/// The start or the end of one copy of a timed region.
#[derive(Debug)]
pub struct Mark {
    pub timer: TimerId,
    pub end: bool,
    /// All that the region touches. The mark is ordered as if it did too, so the start follows all
    /// that the region waits for, and the end comes before all that waits for the region.
    /// The time pass fills it in.
    pub footprint: Arc<[Access<Span>]>,
}

/// One copy of a timed region.
#[derive(Clone, Copy, Debug)]
pub struct Interval {
    pub timer: TimerId,
    pub marks: [TimestampId; 2],
}

/// A timer's marks write this, and the nodes between them read it.
pub fn token(timer: TimerId) -> Span {
    Span::fixed(TIMERS, timer.raw().into(), 1)
}
