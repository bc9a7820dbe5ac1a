//! The expand pass replaces each capture whose nodes are known by those nodes.
//!
//! The nodes keep the edges that they were captured with. The first of them get the edges that led
//! to the capture. What followed the capture follows its last node, or a join of its last nodes:
//!
//! ```text
//! 0: scale                 0: scale
//! 1: dot; after 0      ->  1: dot / dot_kernel; after 0
//! 2: update; after 1       2: dot / reduce_kernel; after 1
//!                          3: update; after 2
//! ```
//!
//! The later passes treat them as they do any other node.

use index_vec::{IndexSlice, IndexVec};
use smallvec::SmallVec;

use crate::ids::{CaptureId, NodeId};
use crate::ir::{
    CaptureUse, CapturedNode, Edge, EdgeKind, Node, NodeList, Op, Plan, PlannedCapture,
    each_list_mut,
};
use crate::native::NativeGraph;
use crate::pass::Context;

pub(super) fn expand(_: Context<'_>, plan: &mut Plan) {
    if !plan.captures.is_empty() {
        each_list_mut(&mut plan.segments, &mut |nodes| {
            expand_list(&plan.captures, nodes)
        });
    }
}

fn expand_list(captures: &IndexSlice<CaptureId, [PlannedCapture]>, nodes: &mut NodeList) {
    let mut has_dependents = vec![false; nodes.len()];
    for from in nodes.iter().flat_map(Node::predecessors) {
        has_dependents[from.index()] = true;
    }
    // For each node of the old list, the node of the new one that its dependents follow.
    let mut ends = IndexVec::<NodeId, NodeId>::with_capacity(nodes.len());
    for (mut node, has_dependents) in std::mem::take(nodes).into_iter().zip(has_dependents) {
        node.after
            .iter_mut()
            .for_each(|edge| edge.from = ends[edge.from]);
        let known = match &node.op {
            Op::ChildGraph(capture) => captures[capture.id].nodes().map(|graph| (capture, graph)),
            _ => None,
        };
        match known {
            None => drop(nodes.push(node)),
            Some((_, graph)) if graph.nodes.is_empty() => drop(nodes.push(Node {
                op: Op::Join,
                enabled_by: None,
                ..node
            })),
            Some((capture, graph)) => push_nodes(nodes, &node, capture, graph, has_dependents),
        }
        ends.push(nodes.last_idx());
    }
}

/// Adds the nodes of `graph` in place of `whole`. With `one_end`, the last node that it adds follows
/// all the others.
fn push_nodes(
    nodes: &mut NodeList,
    whole: &Node,
    capture: &CaptureUse,
    graph: &NativeGraph,
    one_end: bool,
) {
    let first = nodes.next_idx();
    let like_whole = |op: Op, after| Node {
        after,
        inside: whole.inside,
        ..Node::new(whole.origin, op)
    };
    for (node, native) in graph.nodes.iter_enumerated() {
        let captured_edges = native.after.iter().map(|&(from, data)| Edge {
            from: first + from.index(),
            kind: if data.is_ordinary() {
                EdgeKind::Ordinary
            } else {
                EdgeKind::Captured(data)
            },
        });
        let after = if native.after.is_empty() {
            whole.after.clone()
        } else {
            captured_edges.collect()
        };
        let captured = CapturedNode {
            capture: capture.clone(),
            node,
            kind: native.work.kind(),
        };
        nodes.push(Node {
            enabled_by: whole.enabled_by.clone(),
            ..like_whole(Op::Captured(Box::new(captured)), after)
        });
    }
    let sinks: SmallVec<_> = graph
        .sinks()
        .map(|sink| Edge::from(first + sink.index()))
        .collect();
    if one_end && sinks.len() > 1 {
        nodes.push(like_whole(Op::Join, sinks));
    }
}
