//! A graph after `layout`: checked, with its calls expanded and its memory placed.

use std::ops::Range;
use std::sync::Arc;

use index_vec::IndexVec;

use crate::check::Check;
use crate::describe::Param;
use crate::diagnostic::{Diagnostic, Location, StepDiagnostic};
use crate::features::Feature;
use crate::ids::{BranchId, LoopId, OriginId, RootId, TimerId};
use crate::occupancy::Occupancy;
use crate::size::{ParamId, Size};
use crate::step::{Access, Callback, Mode, Step, Test};
use crate::target::{Memory, PassOptions, Space, Target};
use crate::timer::Timer;
use crate::value::{Type, Value};

/// Device memory for flags, counters and trip indices. It starts as zeros.
pub const CONTROL: RootId = RootId::from_raw_unchecked(0);
/// Pinned memory through which the device and the host talk. It starts as zeros.
pub const MAILBOX: RootId = RootId::from_raw_unchecked(1);
/// Device memory that holds all temporaries.
pub const ARENA: RootId = RootId::from_raw_unchecked(2);
/// The token that every step reads, and that a step which declares nothing writes.
pub const EVERYTHING: RootId = RootId::from_raw_unchecked(3);
/// The token that keeps emit steps in order, with each other and with host steps.
pub const EMITTED: RootId = RootId::from_raw_unchecked(4);
/// A token for each timer.
pub const TIMERS: RootId = RootId::from_raw_unchecked(5);

/// Fixed words of the mailbox, a cache line for each writer.
pub mod mailbox {
    /// `u32`: the host asks loops to stop.
    pub const CANCEL: u64 = 0;
    /// The values of that word, which is otherwise zero. The host writes the first. The device writes
    /// the second when it ends a loop early, or finds a size out of range.
    pub const CANCEL_REQUESTED: u32 = 1;
    pub const CANCEL_OBEYED: u32 = 2;
    /// `u64`: bytes that the host has taken from the emit ring.
    pub const TAKEN: u64 = 8;
    /// Four `u64` about the first size from device memory that was out of range: one more than the number
    /// of its step's origin, its value, whether that is negative, and its maximum.
    pub const BAD_SIZE: u64 = 16;
    /// `u64`: how many signalling segments have finished.
    pub const TICKET: u64 = 64;
    /// Three `u64` for the start of a timed run, and three for its end: the device's clock,
    /// [`WORK`](super::control::WORK), and the number of the run.
    pub const SAMPLES: u64 = 72;
    /// `u64`: bytes that the device has put in the emit ring.
    pub const PUT: u64 = 128;
    pub const FIXED: u64 = 192;
    /// A loop's history is its number of exits, then the trip counts of this many of the latest.
    pub const HISTORY: u64 = 16;
}

/// Fixed words of the control memory.
pub mod control {
    /// `u64`: the device's copy of the ticket.
    pub const TICKET: u64 = 0;
    /// Two `u64`: the device's copies of the bytes put and taken.
    pub const EMIT_RING: u64 = 8;
    /// `u64`: the least nanoseconds in which while nodes could have run all trips so far. It measures
    /// the work of a run in a way that does not depend on the plan.
    pub const WORK: u64 = 24;
    pub const FIXED: u64 = 32;
    /// The most guarded copies of a loop body.
    pub const FLAGS: u32 = 64;
    /// The most copies of a loop body.
    pub const COPIES: u32 = 256;
}

/// Something that spans are parts of. Different roots overlap only as temporaries in the arena.
#[derive(Clone, Debug)]
pub struct Root {
    pub name: Arc<str>,
    pub kind: RootKind,
    /// The most bytes it can have.
    pub bytes: u64,
    pub used: bool,
    pub written: bool,
    /// The condition of some loop or branch is in it.
    pub tested: bool,
    /// The strictest alignment that a step needs of its address.
    pub align: u64,
}

#[derive(Clone, Debug)]
pub enum RootKind {
    Own,
    Token,
    Buffer(Arc<dyn Memory>),
    Slot {
        id: u64,
        origin: OriginId,
        bytes: Size,
    },
    Temp {
        offset: u64,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Span {
    pub root: RootId,
    pub offset: Size,
    pub bytes: Size,
    /// Every byte that it can cover, whatever the parameters are.
    pub hull: Range<u64>,
}

impl Span {
    pub fn fixed(root: RootId, offset: u64, bytes: u64) -> Self {
        let hull = offset..offset.saturating_add(bytes);
        Self {
            root,
            offset: Size::of(offset),
            bytes: Size::of(bytes),
            hull,
        }
    }

    pub fn token(root: RootId) -> Self {
        Self::fixed(root, 0, 1)
    }

    pub fn max_bytes(&self) -> u64 {
        self.hull.end - self.hull.start
    }

    pub fn is_fixed(&self) -> bool {
        self.offset.constant().is_some() && self.bytes.constant().is_some()
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        self.root == other.root && intersect(&self.hull, &other.hull)
    }

    /// Whether this access can change `other`.
    pub fn changes(&self, mode: Mode, other: &Self) -> bool {
        mode.writes() && (self.overlaps(other) || self.root == EVERYTHING && other.root != CONTROL)
    }

    pub fn range(&self, values: &[Value]) -> Range<u64> {
        let start = self.offset.count(values);
        start..start.saturating_add(self.bytes.count(values))
    }

    pub fn each_param(&self, visit: &mut impl FnMut(ParamId)) {
        self.offset.each_param(visit);
        self.bytes.each_param(visit);
    }
}

pub fn intersect(a: &Range<u64>, b: &Range<u64>) -> bool {
    a.start.max(b.start) < a.end.min(b.end)
}

/// Where a step, region, call or declaration was written.
#[derive(Clone, Debug)]
pub struct Origin {
    pub label: Arc<str>,
    pub location: Location,
    /// The region or call around it.
    pub parent: Option<OriginId>,
}

#[derive(Debug)]
pub enum Statement {
    Step(OriginId, Step<Span>),
    Branch(Box<Branch>),
    Loop(Box<Loop>),
    /// The statements from here to the matching end, in this list, are timed.
    StartTimer(TimerId),
    EndTimer(TimerId),
}

#[derive(Debug)]
pub enum Choice {
    /// The arms are then and else.
    If(Test<Span>),
    Switch(Span, Type),
}

impl Choice {
    pub fn ty(&self) -> Type {
        match self {
            Self::If(test) => test.operand.ty(),
            Self::Switch(_, ty) => *ty,
        }
    }

    pub fn span(&self) -> &Span {
        match self {
            Self::If(Test { at, .. }) | Self::Switch(at, _) => at,
        }
    }
}

#[derive(Debug)]
pub struct Branch {
    pub origin: OriginId,
    pub id: BranchId,
    pub choice: Choice,
    pub arms: Vec<Vec<Statement>>,
    /// In the control memory: a copy of the condition, then a flag for each arm.
    pub state: u64,
    /// In the mailbox: the word that tells the host which arm to run.
    pub word: u64,
}

#[derive(Debug)]
pub struct Loop {
    pub origin: OriginId,
    pub id: LoopId,
    pub test: Option<Test<Span>>,
    /// The steps that write the condition before each test: host steps, and launches of ours.
    pub decide: Vec<Statement>,
    pub test_last: bool,
    pub limit: Option<Size>,
    pub expected: Option<u64>,
    /// Each is a list of buffers that move on by one place after each trip.
    pub rotations: Vec<Vec<Span>>,
    /// Trips after which every rotation is back where it began.
    pub period: u32,
    pub count_into: Option<Span>,
    pub hit_limit_into: Option<Span>,
    pub body: Vec<Statement>,
    /// Temporaries from this root on were declared inside the loop.
    pub first_root: RootId,
    pub memory: LoopMemory,
    /// The timer that records its trip counts, if the graph has any timers.
    pub trips_timer: Option<TimerId>,
}

#[derive(Clone, Copy, Debug)]
pub struct LoopMemory {
    /// In the control memory: the trip count, the time of the last look at the cancel word and the
    /// number of exits, as `u64`; then a `u32` flag for each guarded copy.
    pub state: u64,
    /// In the control memory, if the body reads its trip index: a `u64` for each copy.
    pub indices: Option<u64>,
    /// In the mailbox: a word that tells the host to go on, and one for each copy in turn.
    pub words: u64,
    /// In the mailbox.
    pub history: u64,
}

impl LoopMemory {
    pub const COUNTERS: u64 = 24;

    pub fn count(&self) -> Span {
        Span::fixed(CONTROL, self.state, 8)
    }

    pub fn flags(&self, copies: Range<u32>) -> Span {
        let start = self.state + Self::COUNTERS + 4 * u64::from(copies.start);
        Span::fixed(CONTROL, start, 4 * copies.len() as u64)
    }

    pub fn flag(&self, copy: u32) -> Span {
        self.flags(copy..copy + 1)
    }
}

impl Loop {
    /// Its number of trips, if that depends on no condition and no parameter.
    pub fn known_trips(&self) -> Option<u64> {
        self.limit
            .as_ref()
            .filter(|_| self.test.is_none())
            .and_then(Size::constant)
            .map(|trips| trips as u64)
    }

    /// The rotations that may not be back where they began when the loop ends.
    pub fn unsettled_rotations(&self) -> impl Iterator<Item = &Vec<Span>> {
        self.rotations.iter().filter(|rotation| {
            self.known_trips()
                .is_none_or(|trips| trips % rotation.len() as u64 != 0)
        })
    }

    /// What the loop itself touches when it ends.
    pub fn results(&self) -> impl Iterator<Item = &Span> {
        self.count_into.iter().chain(&self.hit_limit_into)
    }
}

/// Calls `visit` for every access of the statements, the regions' own included.
pub fn each_access(statements: &[Statement], visit: &mut impl FnMut(&Span, Mode)) {
    for statement in statements {
        match statement {
            Statement::Step(_, step) => step
                .accesses()
                .for_each(|Access { at, mode }| visit(at, *mode)),
            Statement::Branch(branch) => {
                visit(branch.choice.span(), Mode::Read);
                branch.arms.iter().for_each(|arm| each_access(arm, visit));
            }
            Statement::Loop(l) => {
                l.test.iter().for_each(|test| visit(&test.at, Mode::Read));
                l.rotations
                    .iter()
                    .flatten()
                    .for_each(|member| visit(member, Mode::Update));
                l.results().for_each(|result| visit(result, Mode::Write));
                each_access(&l.decide, visit);
                each_access(&l.body, visit);
            }
            Statement::StartTimer(_) | Statement::EndTimer(_) => {}
        }
    }
}

#[derive(Debug)]
pub struct Layout {
    pub name: Arc<str>,
    pub target: Target,
    pub options: PassOptions,
    pub body: Vec<Statement>,
    pub roots: IndexVec<RootId, Root>,
    pub origins: IndexVec<OriginId, Origin>,
    /// The parameters that no call binds, with where they were declared.
    pub params: Vec<(Param, OriginId)>,
    /// The rules that depend on parameters, to be checked whenever those change.
    pub checks: Vec<(OriginId, Check)>,
    /// What may be wrong with the graph, and does not stop it from running.
    pub warnings: Vec<StepDiagnostic>,
    pub branches: usize,
    pub loops: IndexVec<LoopId, LoopMemory>,
    /// Where the emit ring lies in the mailbox. Its length is a power of two.
    pub emit_ring: Option<Range<u64>>,
    /// It has host, emit or eager steps.
    pub calls_host: bool,
    /// What the runtime has given for each library step.
    pub library_calls: Vec<Callback>,
    /// The first step or loop that takes a size from device memory, and so can report it as out of range.
    pub first_device_size: Option<OriginId>,
    /// The user's timed regions, and then the timers that the instrument pass has added.
    pub timers: IndexVec<TimerId, Timer>,
    /// In a profile, what stands for the whole graph.
    pub whole: Option<OriginId>,
}

impl Layout {
    pub fn root(&self, root: RootId) -> &Root {
        &self.roots[root]
    }

    pub fn has_timers(&self) -> bool {
        !self.timers.is_empty()
    }

    /// Whether plans may have programmatic edges.
    pub fn uses_dependent_launch(&self) -> bool {
        self.options.dependent_launch && self.target.has(Feature::ProgrammaticEdges)
    }

    /// Whether plans may have fused kernels. A profile times each step, and a stepwise run waits for each.
    pub fn may_fuse(&self) -> bool {
        self.options.fuse && !self.options.profile && !self.options.stepwise
    }

    /// Whether the kernels of captures may become ordinary launches.
    pub fn may_lift(&self) -> bool {
        self.options.recover_ptx && !self.options.profile && !self.options.stepwise
    }

    /// Whether a step may lie in a loop or a branch in which the device disables it.
    pub fn may_be_disabled(&self, step: OriginId) -> bool {
        self.origins[step].parent.is_some()
            && (self.branches > 0 || !self.loops.is_empty())
            && self.target.has(Feature::DeviceUpdatableNodes)
    }

    pub fn space(&self, root: RootId) -> Space {
        match &self.root(root).kind {
            RootKind::Buffer(memory) => memory.facts().space,
            _ if root == MAILBOX => Space::Pinned,
            _ => Space::Device,
        }
    }

    /// The bytes that a span can cover, with temporaries moved to their place in the arena.
    pub fn home(&self, span: &Span) -> (RootId, Range<u64>) {
        match self.root(span.root).kind {
            RootKind::Temp { offset } => (ARENA, offset + span.hull.start..offset + span.hull.end),
            _ => (span.root, span.hull.clone()),
        }
    }

    #[inline]
    pub fn bounds(&self, size: &Size) -> Option<(i64, i64)> {
        match *size {
            Size::Const(value) => Some((value, value)),
            _ => size.bounds(&|param| self.params[param.index()].0.bounds()),
        }
    }

    /// The greatest value of a size that the layout has accepted.
    #[inline]
    pub fn max_value(&self, size: &Size) -> i64 {
        self.bounds(size).map_or(0, |(_, most)| most)
    }

    pub fn label(&self, origin: OriginId) -> &str {
        &self.origins[origin].label
    }

    pub fn diagnostic_at(&self, origin: OriginId, diagnostic: Diagnostic) -> StepDiagnostic {
        let Origin {
            label,
            location,
            parent,
        } = &self.origins[origin];
        let parents = std::iter::successors(*parent, |&at| self.origins[at].parent);
        let mut path: Vec<&str> = parents
            .map(|at| self.label(at))
            .chain([&*self.name])
            .collect();
        path.reverse();
        StepDiagnostic {
            diagnostic,
            label: label.to_string(),
            path: path.join(" / "),
            location: location.clone(),
        }
    }

    /// The rules that these values of the parameters break. The result is complete only if
    /// `occupancy` has no open queries afterwards.
    pub fn broken_checks(
        &self,
        values: &[Value],
        occupancy: &mut Occupancy,
    ) -> Vec<StepDiagnostic> {
        let mut broken = Vec::new();
        for (origin, check) in &self.checks {
            let diagnostics = check.diagnostics(self, values, occupancy).into_iter();
            broken.extend(diagnostics.map(|diagnostic| self.diagnostic_at(*origin, diagnostic)));
        }
        broken
    }
}
