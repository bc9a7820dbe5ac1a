//! A plan: all that an executor does, as data.
//!
//! It is a tree. The leaves are [segments](Segment), which go to one stream in order. The
//! inner nodes are what the host does between them. Most plans are one segment, and a segment is one
//! CUDA graph unless it is very long.

mod helper;

use std::ops::Range;
use std::sync::Arc;

use smallvec::SmallVec;

pub use self::helper::{Helper, Latch, LoopEnd, Sink, Trips};
use crate::program::{Layout, OriginId, Span};
use crate::step::{Mode, Step, Test, Work};
use crate::timer::{self, Mark, SlotId, TimerId, Timers};

#[derive(Debug)]
pub struct Plan {
    pub actions: Vec<Action>,
    pub segments: Vec<Segment>,
    /// By the loop's number.
    pub loops: Vec<Unrolling>,
    /// Why each region runs as it does.
    pub reasons: Vec<(OriginId, String)>,
    pub timers: Timers,
}

impl Plan {
    /// Calls `visit` for each copy of each library step.
    pub fn each_library_step<'a>(&'a self, visit: &mut impl FnMut(OriginId, &'a Arc<Step<Span>>)) {
        let (mut scripts, mut lists) = (
            vec![&self.actions],
            Vec::from_iter(self.segments.iter().map(|segment| &segment.nodes)),
        );
        while let Some(script) = scripts.pop() {
            for action in script {
                match action {
                    Action::Library(origin, step) => visit(*origin, step),
                    Action::Choose { arms, .. } => scripts.extend(arms),
                    Action::Repeat { body, .. } => scripts.push(body),
                    _ => {}
                }
            }
        }
        while let Some(list) = lists.pop() {
            for node in list {
                lists.extend(node.bodies());
                if let Op::Library(library) = &node.op {
                    visit(node.origin, &library.step);
                }
            }
        }
    }
}

/// How a loop's trips are laid out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Unrolling {
    /// Copies of the body before the part that repeats.
    pub peeled: u32,
    /// Copies in the part that repeats, or 0 if there is none.
    pub copies: u32,
    /// Copies past the last trip are skipped by their kernels' guards.
    pub guarded: bool,
    pub on_host: bool,
}

#[derive(Debug)]
pub enum Action {
    /// Queues the segment with this number.
    Launch(usize),
    /// Waits until the latest launch of this segment has finished, or else all that is queued.
    Wait(Option<usize>),
    Host(OriginId, Arc<Step<Span>>),
    /// Queues a library's work that no segment can hold.
    Library(OriginId, Arc<Step<Span>>),
    /// Runs the arm that a word of the mailbox selects, if there is one.
    Choose {
        origin: OriginId,
        word: Span,
        arms: Vec<Vec<Action>>,
    },
    /// Runs the body while a word of the mailbox is not zero.
    Repeat {
        origin: OriginId,
        word: Span,
        body: Vec<Action>,
    },
    /// The same for a body of one segment that does nothing once the loop has ended. It is launched
    /// again before its last launch is waited for, so the device never waits for the host.
    RunAhead {
        origin: OriginId,
        word: Span,
        segment: usize,
    },
}

#[derive(Debug)]
pub struct Segment {
    pub nodes: Vec<Node>,
    /// It ends in [`Helper::Signal`], so that the host can wait for it alone.
    pub signals: bool,
    /// The nodes at which it is cut into graphs that are launched one after another.
    pub cuts: Vec<usize>,
}

impl Segment {
    /// The nodes between its cuts.
    pub fn parts(&self) -> impl Iterator<Item = Range<usize>> {
        let cuts = self.cuts.iter().copied();
        let ends = cuts.clone().chain([self.nodes.len()]);
        std::iter::once(0)
            .chain(cuts)
            .zip(ends)
            .map(|(start, end)| start..end)
    }
}

#[derive(Debug)]
pub struct Node {
    pub origin: OriginId,
    pub op: Op,
    /// The earlier nodes of the same list that must finish first.
    pub after: SmallVec<[u32; 4]>,
    pub guard: Option<Box<Guard>>,
    pub overlap: Overlap,
    /// The innermost timed region that it is in.
    pub inside: Option<TimerId>,
    /// Where its prologue stores the clock, after its wait and whatever its guard says.
    pub stamp: Option<SlotId>,
}

/// What a kernel's prologue decides before the kernel's own code may run.
///
/// The verdict is a `u32`, and zero means skip. It is the gate's word, or `u32::MAX` with no gate;
/// zero if the test fails; and with `decrement` one less, so a loop's limit runs down its copies.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Guard {
    pub gate: Option<Span>,
    pub test: Option<Test<Span>>,
    pub decrement: bool,
    /// Where one thread stores the verdict.
    pub store: Option<Span>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Overlap {
    /// Its one edge is programmatic: it may start before the node that it follows has finished.
    pub follows: bool,
    /// Its one dependent follows it that way. Any kernel can lead, also a library's last.
    pub leads: bool,
    /// It lets that dependent start as soon as its own guard has passed, not only at its end.
    pub triggers: bool,
    /// Its guard is read before the wait.
    pub early: bool,
}

#[derive(Debug)]
pub enum Op {
    /// A launch; or a copy, fill or emit done by a kernel of ours. Until the split, also a host step.
    Step(Arc<Step<Span>>),
    /// A copy or fill node of the driver's.
    Native(Arc<Step<Span>>),
    Library(Box<Library>),
    Helper(Box<Helper>),
    /// An empty node, which stands for many edges.
    Join,
    Region(Box<Region>),
}

/// The nodes that a library step was captured as.
#[derive(Debug)]
pub struct Library {
    pub step: Arc<Step<Span>>,
    /// Only until the split, which turns it into an [`Action`].
    pub apart: bool,
    /// See [`Form::depth`](crate::library::Form::depth).
    pub depth: u32,
    /// In a profile: which of the nodes, to be run one after another.
    pub part: Option<Range<usize>>,
}

#[derive(Debug)]
pub struct Region {
    pub kind: RegionKind,
    pub driver: Driver,
    pub bodies: Vec<Vec<Node>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RegionKind {
    /// Runs its one body if the value is not zero.
    If,
    /// Runs the body that the value selects, if there is one.
    Switch,
    While,
}

#[derive(Debug)]
pub enum Driver {
    /// A kernel that sets a conditional handle, then the conditional node. They are one node here
    /// because they must be in one graph. The node's overlap is the kernel's.
    Device(Box<Helper>),
    /// Only until the split, which turns the region into an [`Action`].
    Host { word: Span, ahead: bool },
}

impl Guard {
    /// What it reads.
    pub fn inputs(&self) -> impl Iterator<Item = &Span> {
        self.gate
            .iter()
            .chain(self.test.iter().map(|test| &test.at))
    }

    pub fn each_access(&self, visit: &mut impl FnMut(&Span, Mode)) {
        self.inputs().for_each(|span| visit(span, Mode::Read));
        self.store.iter().for_each(|span| visit(span, Mode::Write));
    }
}

/// The blocks and threads of a kernel of ours that moves up to this many bytes, 16 at a time.
pub fn transfer_extent(bytes: u64, layout: &Layout) -> (u64, u64) {
    let pieces = bytes.div_ceil(16).max(1);
    (
        pieces
            .div_ceil(256)
            .min(4 * u64::from(layout.target.multiprocessors)),
        pieces.min(256),
    )
}

impl Step<Span> {
    /// The most blocks, and threads in each, of the kernel that does this step.
    pub fn extent(&self, layout: &Layout) -> (u64, u64) {
        match &self.work {
            Work::Launch { shape, .. } => {
                let most = shape.map(|size| layout.most(size));
                (most.blocks().max(1), most.threads())
            }
            Work::Copy { to, .. } | Work::Fill { to, .. } => {
                transfer_extent(to.at.most_bytes(), layout)
            }
            Work::Emit { from, .. } => (1, from.at.most_bytes().div_ceil(8).clamp(1, 256)),
            Work::Host { .. } | Work::Library { .. } => (0, 0),
        }
    }
}

impl Op {
    pub fn helper(helper: Helper) -> Self {
        Self::Helper(Box::new(helper))
    }

    /// Calls `visit` for every access, those in a region's bodies included.
    pub fn each_access(&self, visit: &mut impl FnMut(&Span, Mode)) {
        match self {
            Self::Step(step) | Self::Native(step) => step
                .accesses()
                .for_each(|access| visit(&access.at, access.mode)),
            Self::Library(library) => library
                .step
                .accesses()
                .for_each(|access| visit(&access.at, access.mode)),
            Self::Helper(helper) => helper.each_access(visit),
            Self::Join => {}
            Self::Region(region) => {
                match &region.driver {
                    Driver::Device(setter) => setter.each_access(visit),
                    Driver::Host { word, .. } => visit(word, Mode::Read),
                }
                region
                    .bodies
                    .iter()
                    .flatten()
                    .for_each(|node| node.each_access(visit));
            }
        }
    }

    /// The most blocks, and threads in each, of the kernel that it starts with, if it does.
    pub fn extent(&self, layout: &Layout) -> Option<(u64, u64)> {
        match self {
            Self::Step(step) => Some(step.extent(layout)),
            Self::Helper(helper) => Some(helper.extent(layout)),
            Self::Region(region) => match &region.driver {
                Driver::Device(setter) => Some(setter.extent(layout)),
                Driver::Host { .. } => None,
            },
            Self::Native(_) | Self::Library(_) | Self::Join => None,
        }
    }

    pub fn changes(&self, span: &Span) -> bool {
        let mut changes = false;
        self.each_access(&mut |own, mode| changes |= own.changes(mode, span));
        changes
    }

    pub fn emits(&self) -> bool {
        matches!(self, Self::Step(step) if matches!(step.work, Work::Emit { .. }))
    }

    pub fn mark(&self) -> Option<&Mark> {
        let Self::Helper(helper) = self else {
            return None;
        };
        let Helper::Mark(mark) = &**helper else {
            return None;
        };
        Some(mark)
    }

    /// Whether the host must do it.
    pub fn is_on_host(&self) -> bool {
        match self {
            Self::Step(step) => matches!(step.work, Work::Host { .. }),
            Self::Region(region) => matches!(region.driver, Driver::Host { .. }),
            Self::Library(library) => library.apart,
            _ => false,
        }
    }

    /// Whether it comes after everything else in its list, whatever it touches.
    pub fn ends_its_list(&self) -> bool {
        matches!(self, Self::Helper(helper) if matches!(**helper, Helper::Signal { .. } | Helper::Collect(_)) || matches!(helper.sink(), Sink::Handle))
    }
}

impl Node {
    pub fn new(origin: OriginId, op: Op) -> Self {
        Self {
            origin,
            op,
            after: SmallVec::new(),
            guard: None,
            overlap: Overlap::default(),
            inside: None,
            stamp: None,
        }
    }

    pub fn each_access(&self, visit: &mut impl FnMut(&Span, Mode)) {
        self.guard.iter().for_each(|guard| guard.each_access(visit));
        self.inside
            .iter()
            .for_each(|&timer| visit(&timer::token(timer), Mode::Read));
        self.op.each_access(visit);
    }

    /// Whether its kernel is launched as the variant that has our prologue.
    pub fn has_prologue(&self) -> bool {
        self.guard.is_some()
            || self.stamp.is_some()
            || self.overlap.follows
            || self.overlap.triggers
    }

    /// Whether it ends in a kernel that a programmatic edge can leave. One with no prologue lets its
    /// dependent start as its last block ends.
    pub fn can_lead(&self) -> bool {
        match &self.op {
            Op::Step(step) => {
                !matches!(&step.work, Work::Launch { shape, .. } if shape.cooperative)
            }
            Op::Library(_) | Op::Helper(_) => true,
            Op::Native(_) | Op::Join | Op::Region(_) => false,
        }
    }

    pub fn bodies(&self) -> &[Vec<Node>] {
        if let Op::Region(region) = &self.op {
            &region.bodies
        } else {
            &[]
        }
    }

    pub(crate) fn bodies_mut(&mut self) -> &mut [Vec<Node>] {
        if let Op::Region(region) = &mut self.op {
            &mut region.bodies
        } else {
            &mut []
        }
    }
}
