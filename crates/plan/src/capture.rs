//! Decides where a captured or imported graph may go, and whether its allocations are hoisted.
//!
//! The runtime calls [`memory_plan`] for a graph that it has just read, hoists the allocations if it
//! is told to, and passes the outcome to [`CaptureInfo::new`].

use std::sync::Arc;

use crate::features::Feature;
use crate::lift::RecordedLaunches;
use crate::native::{NativeGraph, NativeWork};
use crate::placement::{NodeKind, Place};
use crate::reason::{KeptAllocations, NotInConditional, Standalone};
use crate::target::Target;

/// Where a library's work may go.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Placement {
    Anywhere,
    /// In a segment, but in no conditional node.
    TopLevel(NotInConditional),
    /// In no segment. It is launched by itself between two of them.
    Standalone(Standalone),
}

impl Placement {
    pub(crate) fn is_stricter_than(&self, other: &Self) -> bool {
        let strictness = |placement: &Self| match placement {
            Self::Anywhere => 0,
            Self::TopLevel(_) => 1,
            Self::Standalone(_) => 2,
        };
        strictness(self) > strictness(other)
    }
}

/// What the runtime may do with a native graph.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ownership {
    /// It may keep the graph and alter it.
    Owned,
    /// The graph's owner may destroy it, so only an executable made of it can be kept.
    Borrowed,
}

/// What is to happen to the allocation nodes of a graph whose nodes can go into a segment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MemoryPlan {
    NoAllocations,
    /// The allocations are made once and kept, so that the graph's other nodes can be cloned.
    Hoist,
}

/// Decides whether a graph's allocations are hoisted. The error says why the graph must be
/// launched by itself, in which case it keeps them.
pub fn memory_plan(
    graph: &NativeGraph,
    ownership: Ownership,
    may_hoist: bool,
    target: &Target,
) -> Result<MemoryPlan, Standalone> {
    if let Some(kind) = refused(graph, Place::ClonedChild, target).next() {
        return Err(Standalone::Holds(kind));
    }
    let why = match (graph.allocates(), ownership) {
        (false, Ownership::Owned) => return Ok(MemoryPlan::NoAllocations),
        (false, Ownership::Borrowed) => return Err(Standalone::NotCloned),
        _ if !graph.is_expandable() => KeptAllocations::CannotDisable,
        (_, Ownership::Borrowed) => KeptAllocations::Borrowed,
        _ if !may_hoist => KeptAllocations::SwitchedOff,
        _ if !target.has(Feature::DisabledNodes) => KeptAllocations::OldDriver,
        _ => return Ok(MemoryPlan::Hoist),
    };
    Err(Standalone::Allocates(why))
}

/// The kinds of node that a place does not admit. Allocations and frees do not count, since they are
/// hoisted.
fn refused(graph: &NativeGraph, place: Place, target: &Target) -> impl Iterator<Item = NodeKind> {
    let kinds = graph.nodes.iter().map(|node| node.work.kind());
    kinds.filter(move |&kind| {
        !matches!(kind, NodeKind::Allocation | NodeKind::Free) && !place.admits(kind, target.driver)
    })
}

/// What keeps a graph out of conditional nodes. Event nodes come last, since a setting may remove them.
fn not_in_conditional(graph: &NativeGraph, target: &Target) -> Option<NotInConditional> {
    let has = |wanted: fn(&NativeWork) -> bool| graph.nodes.iter().any(|node| wanted(&node.work));
    let is_event = |kind: &NodeKind| matches!(kind, NodeKind::EventRecord | NodeKind::EventWait);
    let is_nccl = |work: &NativeWork| match work {
        NativeWork::Kernel(kernel) => kernel.symbol.as_ref().is_some_and(|it| it.contains("nccl")),
        _ => false,
    };
    let kind = refused(graph, Place::ConditionalBody, target)
        .min_by_key(is_event)
        .filter(|_| Place::ConditionalBody.exists(target.driver));
    match kind {
        Some(kind) if !is_event(&kind) => Some(NotInConditional::Holds(kind)),
        _ if has(|work| matches!(work, NativeWork::Copy(copy) if copy.array)) => {
            Some(NotInConditional::ArrayCopy)
        }
        Some(_) if has(is_nccl) => Some(NotInConditional::GraphMixing),
        kind => kind.map(NotInConditional::Holds),
    }
}

/// What the planner knows of one capture.
#[derive(Clone, Debug)]
pub struct CaptureInfo {
    pub placement: Placement,
    /// The nodes that a plan clones one by one. With `None`, the whole graph is one child graph
    /// node, or is launched by itself.
    pub nodes: Option<Arc<NativeGraph>>,
    /// `None` until the runtime has looked for the PTX of those nodes.
    pub launches: Option<RecordedLaunches>,
}

impl CaptureInfo {
    /// `memory` is the result of [`memory_plan`], or the reason why hoisting then failed.
    pub fn new(
        graph: &NativeGraph,
        memory: Result<MemoryPlan, Standalone>,
        target: &Target,
    ) -> Self {
        if let Err(why) = memory {
            return Self {
                placement: Placement::Standalone(why),
                nodes: None,
                launches: None,
            };
        }
        let placement =
            not_in_conditional(graph, target).map_or(Placement::Anywhere, Placement::TopLevel);
        let nodes = graph
            .is_expandable()
            .then(|| Arc::new(graph.device_work(|_| true)));
        Self {
            placement,
            nodes,
            launches: None,
        }
    }

    /// Whether a plan that was made for `other` is also right for this one.
    pub(crate) fn has_structure_of(&self, other: &Self) -> bool {
        match (&self.nodes, &other.nodes) {
            (Some(ours), Some(theirs)) => {
                Arc::ptr_eq(ours, theirs) || ours.has_structure_of(theirs)
            }
            (ours, theirs) => ours.is_none() && theirs.is_none(),
        }
    }
}
