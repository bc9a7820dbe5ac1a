//! A plan: all that a backend does, as data.
//!
//! It is a tree. The leaves are [segments](Segment), which go to one stream in order. The inner
//! nodes are what the host does between them. Most plans are one segment, and a segment is one CUDA
//! graph unless it is very long.

use std::collections::BTreeSet;
use std::sync::Arc;

use index_vec::IndexVec;

use super::{CaptureUse, Node, NodeList, Op};
use crate::facts::{CaptureFacts, LibraryFacts};
use crate::fusion::Fusion;
use crate::ids::{CaptureId, NativeId, OriginId, RootId, SegmentId, TimestampId};
use crate::native::NativeGraph;
use crate::program::Span;
use crate::reason::Decisions;
use crate::step::{HostStep, LibraryStep};
use crate::timer::Timers;

#[derive(Debug)]
pub struct Plan {
    pub actions: Vec<Action>,
    pub segments: IndexVec<SegmentId, Segment>,
    /// The library steps that it runs. The runtime captures those that are not eager.
    pub captures: IndexVec<CaptureId, PlannedCapture>,
    pub decisions: Decisions,
    pub fusion: Fusion,
    pub timers: Timers,
}

#[derive(Debug)]
pub enum Action {
    /// Queues a segment.
    Launch(SegmentId),
    /// Waits until the latest launch of this segment has finished, or else all that is queued.
    Wait(Option<SegmentId>),
    Host(OriginId, Arc<HostStep<Span>>),
    /// Queues a library's work that no segment can hold.
    Library(OriginId, CaptureUse),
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
        segment: SegmentId,
    },
}

#[derive(Debug)]
pub struct Segment {
    /// Each is one CUDA graph, and they are launched one after another. Only the cut pass makes more
    /// than one.
    pub parts: Vec<NodeList>,
    /// It ends in [`Helper::Signal`](super::Helper::Signal), so that the host can wait for it alone.
    pub signals: bool,
}

/// A library step with one set of arguments. Copies of a loop body share one, unless a rotation or
/// the trip index gives them different memory.
#[derive(Debug)]
pub struct PlannedCapture {
    pub origin: OriginId,
    pub step: Arc<LibraryStep<Span>>,
    pub key: CaptureKey,
    /// What was known of the step, and of this capture of it, when the plan was made.
    pub(crate) library: Option<LibraryFacts>,
    pub(crate) known: Option<CaptureFacts>,
    /// Its nodes are [launches of ours](crate::lift), as far as they can be.
    pub is_lifted: bool,
}

/// Identifies a [`PlannedCapture`] across the plans of one layout: its step, and where each of its
/// accesses begins.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct CaptureKey(
    pub(crate) OriginId,
    pub(crate) smallvec::SmallVec<[(RootId, u64); 4]>,
);

impl PlannedCapture {
    /// The graph that the plan's [`Op::Captured`] nodes are clones of.
    pub fn nodes(&self) -> Option<&NativeGraph> {
        self.known.as_ref()?.info.nodes.as_deref()
    }

    /// The bytes of an argument of a lifted node.
    pub fn argument(&self, node: NativeId, position: u32) -> Option<&[u8]> {
        let launch = self.known.as_ref()?.info.launches.as_ref()?.get(node)?;
        launch.as_ref().ok()?.arguments.get(position as usize)
    }
}

impl Plan {
    /// Calls `visit` for each list of nodes: the parts of the segments, and the bodies in them.
    pub fn each_list<'a>(&'a self, visit: &mut impl FnMut(&'a NodeList)) {
        fn list<'a>(nodes: &'a NodeList, visit: &mut impl FnMut(&'a NodeList)) {
            visit(nodes);
            let bodies = nodes.iter().flat_map(|node| node.op.bodies());
            bodies.for_each(|body| list(body, visit));
        }
        self.parts().for_each(|part| list(part, visit));
    }

    pub fn each_node<'a>(&'a self, visit: &mut impl FnMut(&'a Node)) {
        self.each_list(&mut |nodes| nodes.iter().for_each(&mut *visit));
    }

    /// The outermost lists of all segments.
    pub fn parts(&self) -> impl Iterator<Item = &NodeList> {
        self.segments.iter().flat_map(|segment| &segment.parts)
    }

    /// Whether the host has more to do than to queue work.
    pub fn needs_the_host(&self) -> bool {
        let only_queues =
            |action: &Action| matches!(action, Action::Launch(_) | Action::Library(..));
        !self.actions.iter().all(only_queues)
    }

    pub fn has_conditional_nodes(&self) -> bool {
        self.parts()
            .flatten()
            .any(|node| matches!(node.op, Op::Conditional(_)))
    }

    /// Whether it has an [enabler](super::Helper::Enable).
    pub fn disables_nodes(&self) -> bool {
        let mut found = false;
        self.each_node(&mut |node| found |= node.op.enabler().is_some());
        found
    }

    /// The timestamps of the marks that are kernels of their own, and must end before the next node
    /// is launched. A region that starts at one begins later than it reads, by what such a kernel costs.
    pub fn early_timestamps(&self) -> BTreeSet<TimestampId> {
        let mut early = BTreeSet::new();
        self.each_list(&mut |nodes| {
            // For each node that has dependents, whether all are work that is launched after it has
            // ended. One that reads the clock would seem to begin before the region around it.
            let mut delays = vec![None; nodes.len()];
            for node in nodes {
                let delayed =
                    node.timestamp.is_none() && !node.waits() && !matches!(node.op, Op::Join);
                for from in node.predecessors() {
                    *delays[from.index()].get_or_insert(true) &= delayed;
                }
            }
            let marks = nodes
                .iter()
                .zip(delays)
                .filter(|(node, _)| node.op.mark().is_some() && !node.is_forked);
            early.extend(
                marks.filter_map(|(node, delays)| node.timestamp.filter(|_| delays == Some(true))),
            );
        });
        early
    }
}

/// Calls `change` for each list of the segments, for the bodies in a list before the list itself.
pub(crate) fn each_list_mut(
    segments: &mut IndexVec<SegmentId, Segment>,
    change: &mut impl FnMut(&mut NodeList),
) {
    fn list(nodes: &mut NodeList, change: &mut impl FnMut(&mut NodeList)) {
        let bodies = nodes.iter_mut().flat_map(|node| node.op.bodies_mut());
        bodies.for_each(|body| list(body, change));
        change(nodes);
    }
    let parts = segments.iter_mut().flat_map(|segment| &mut segment.parts);
    parts.for_each(|part| list(part, change));
}
