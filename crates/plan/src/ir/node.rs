//! Nodes, the edges between them, and their guards.

use index_vec::IndexVec;
use kerngraph_ptx::Form;
use smallvec::SmallVec;

use super::Op;
use crate::ids::{NodeId, OriginId, TimerId, TimestampId};
use crate::native::EdgeData;
use crate::program::Span;
use crate::step::{Mode, Test};
use crate::timer;

/// Nodes in an order in which each edge points back to an earlier one.
pub type NodeList<O = Op> = IndexVec<NodeId, Node<O>>;

/// For each node of a list, the number of edges that leave it.
pub(crate) fn dependent_counts(nodes: &NodeList) -> Vec<u32> {
    let mut counts = vec![0; nodes.len()];
    for from in nodes.iter().flat_map(Node::predecessors) {
        counts[from.index()] += 1;
    }
    counts
}

/// What a node does: a [`Task`](super::Task) before the split, and an [`Op`] after it.
pub trait NodeOp: From<Op> {
    /// The operation, unless it is a region or work for the host that is still to be split off.
    fn device(&self) -> Option<&Op>;

    /// Calls `visit` for every access, including those in the bodies of a region.
    fn each_access(&self, visit: &mut dyn FnMut(&Span, Mode));

    /// Whether it can change the contents of `span`.
    fn changes(&self, span: &Span) -> bool {
        let mut changes = false;
        self.each_access(&mut |own, mode| changes |= own.changes(mode, span));
        changes
    }
}

#[derive(Debug)]
pub struct Node<O = Op> {
    pub origin: OriginId,
    pub op: O,
    /// Its edges from earlier nodes of the same list.
    pub after: SmallVec<[Edge; 2]>,
    pub guard: Option<Box<Guard>>,
    /// It takes no guard, so the [enabler](super::Helper::Enable) of this flag skips it.
    pub enabled_by: Option<Box<Span>>,
    /// It lets its dependent start as soon as its own guard has passed, and not only when it ends.
    pub triggers: bool,
    /// It reads its guard before it waits for its predecessor.
    pub reads_guard_early: bool,
    /// The innermost timed region that it is in.
    pub inside: Option<TimerId>,
    /// Where its prologue stores the clock. It does so after its wait, whatever its guard says.
    pub timestamp: Option<TimestampId>,
    /// Its variant ends with the work of the next node's [setter](Op::setter) or enabler, and that
    /// node `is_epilogue`: it launches no kernel of its own.
    pub has_epilogue: bool,
    pub is_epilogue: bool,
    /// It is a mark that runs beside the region which it starts, and does not delay that.
    pub is_forked: bool,
    /// The prologue of the variant that it launches, if it needs one. The select pass sets this.
    pub form: Option<Form>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Edge {
    pub from: NodeId,
    pub kind: EdgeKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EdgeKind {
    /// The later node starts when the earlier one has finished.
    Ordinary,
    /// The later kernel may start early, and its prologue waits for the earlier one to finish.
    Programmatic,
    /// An edge between two captured nodes that is not ordinary. It is reproduced as it was captured,
    /// and does not show that the earlier node has finished.
    Captured(EdgeData),
}

/// An ordinary edge.
impl From<NodeId> for Edge {
    fn from(from: NodeId) -> Self {
        Self {
            from,
            kind: EdgeKind::Ordinary,
        }
    }
}

/// What a kernel's prologue decides before the kernel's own code may run.
///
/// The prologue computes a `u32`, the predicate, and skips the kernel if that is zero. The predicate
/// starts as the word at `parent`, or as `u32::MAX` if there is none. It becomes zero if the test
/// fails. With `decrement` it then goes down by one, which is how a loop's limit ends its copies.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Guard {
    /// A predicate that an earlier kernel has stored.
    pub parent: Option<Span>,
    pub test: Option<Test<Span>>,
    pub decrement: bool,
    /// Where one thread stores the predicate.
    pub store: Option<Span>,
}

impl Guard {
    /// What it reads.
    pub fn inputs(&self) -> impl Iterator<Item = &Span> {
        self.parent
            .iter()
            .chain(self.test.iter().map(|test| &test.at))
    }

    pub fn each_access(&self, visit: &mut dyn FnMut(&Span, Mode)) {
        self.inputs().for_each(|span| visit(span, Mode::Read));
        self.store.iter().for_each(|span| visit(span, Mode::Write));
    }
}

impl<O> Node<O> {
    pub fn new(origin: OriginId, op: impl Into<O>) -> Self {
        Self {
            origin,
            op: op.into(),
            after: SmallVec::new(),
            guard: None,
            enabled_by: None,
            triggers: false,
            reads_guard_early: false,
            inside: None,
            timestamp: None,
            has_epilogue: false,
            is_epilogue: false,
            is_forked: false,
            form: None,
        }
    }

    /// The nodes that it has edges from.
    pub fn predecessors(&self) -> impl Iterator<Item = NodeId> + '_ {
        self.after.iter().map(|edge| edge.from)
    }

    /// Whether it follows a programmatic edge of ours, so that its prologue must wait.
    pub fn waits(&self) -> bool {
        self.after
            .iter()
            .any(|edge| edge.kind == EdgeKind::Programmatic)
    }

    /// Whether its kernel is launched as the variant that has our prologue.
    pub fn has_prologue(&self) -> bool {
        self.guard.is_some()
            || self.timestamp.is_some()
            || self.triggers
            || self.waits()
            || self.has_epilogue
    }

    /// Whether its prologue does no more than to wait, and to skip the kernel if a flag is zero.
    pub fn fits_short_prologue(&self) -> bool {
        let is_flag = |guard: &Guard| {
            guard.parent.is_some()
                && guard.test.is_none()
                && !guard.decrement
                && guard.store.is_none()
        };
        self.guard.as_deref().is_none_or(is_flag)
            && !(self.timestamp.is_some()
                || self.triggers
                || self.reads_guard_early
                || self.has_epilogue)
    }
}

impl<O: NodeOp> Node<O> {
    /// Calls `visit` for every access of the operation, of the guard and of the timer around it.
    pub fn each_access(&self, visit: &mut dyn FnMut(&Span, Mode)) {
        self.guard.iter().for_each(|guard| guard.each_access(visit));
        (self.enabled_by.iter()).for_each(|flag| visit(flag, Mode::Read));
        if let Some(timer) = self.inside {
            visit(&timer::token(timer), Mode::Read);
        }
        self.op.each_access(visit);
    }
}
