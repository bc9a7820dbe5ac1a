//! The pad pass adds empty kernels where driver 580 needs them on a busy GPU.
//!
//! A very quick round of a while node can fault the GPU's scheduler. So each node that ends its body
//! must be the last of [`MIN_DEPTH`] that run one after another.
//!
//! A graph whose nodes the device disables is uploaded before it is launched, and only one of its roots
//! is sure to wait for that. The others can start with the old arguments, or hang. So it gets one root.

use crate::ids::NodeId;
use crate::ir::{Edge, Helper, Node, NodeList, Op, Plan, RegionKind, each_list_mut};
use crate::pass::Context;
use crate::placement::NodeKind;

/// One more than the shortest chain that has not faulted. `docs/drivers.md` has the rates.
const MIN_DEPTH: u32 = 4;

pub(super) fn pad(_: Context<'_>, plan: &mut Plan) {
    each_list_mut(&mut plan.segments, &mut |nodes| {
        for node in nodes {
            if let Op::Conditional(conditional) = &mut node.op
                && conditional.kind == RegionKind::While
            {
                conditional.bodies.iter_mut().for_each(lengthen);
            }
        }
    });
    let parts = plan.segments.iter_mut().flat_map(|it| &mut it.parts);
    parts.filter(|it| lacks_one_root(it)).for_each(prepend_pad);
}

/// Whether a graph will be uploaded, and may have several roots. The driver removes empty nodes, and
/// puts the nodes of a child graph in its place.
pub(crate) fn lacks_one_root(graph: &NodeList) -> bool {
    let stands_for_others = |node: &Node| match &node.op {
        Op::Join | Op::ChildGraph(_) => true,
        Op::Captured(it) => matches!(it.kind, NodeKind::Empty | NodeKind::ChildGraph),
        _ => false,
    };
    is_updated_by_the_device(graph)
        && (stands_for_others(&graph[0]) || graph.raw[1..].iter().any(|node| node.after.is_empty()))
}

fn is_updated_by_the_device(nodes: &NodeList) -> bool {
    nodes.iter().any(|node| {
        node.enabled_by.is_some()
            || node.op.enabler().is_some()
            || node.op.bodies().iter().any(is_updated_by_the_device)
    })
}

/// Adds an empty kernel that all the roots follow.
fn prepend_pad(graph: &mut NodeList) {
    for node in graph.iter_mut() {
        node.after.iter_mut().for_each(|edge| edge.from += 1);
        if node.after.is_empty() {
            node.after.push(NodeId::new(0).into());
        }
    }
    let nothing = Node::new(graph[0].origin, Helper::Pad);
    graph.raw.insert(0, nothing);
}

/// Makes the last node follow the other ends of the body, and then adds kernels after it.
fn lengthen(body: &mut NodeList) {
    if is_long_enough(body) {
        return;
    }
    // An epilogue can follow nothing but its kernel.
    if body.last().is_some_and(|last| last.is_epilogue) && ends(body).len() > 1 {
        append_pad(body);
    }
    let mut ends = ends(body);
    let (Some(_), Some(last)) = (ends.pop(), body.last_mut()) else {
        return;
    };
    last.after
        .extend(ends.iter().map(|&(end, _)| Edge::from(end)));
    last.after.sort_unstable_by_key(|edge| edge.from);
    while !is_long_enough(body) {
        append_pad(body);
    }
}

/// Adds an empty kernel after the last node of a body that has one.
fn append_pad(body: &mut NodeList) {
    let last = body.last_idx();
    let mut nothing = Node::new(body[last].origin, Helper::Pad);
    nothing.after.push(last.into());
    body.push(nothing);
}

pub(crate) fn is_long_enough(body: &NodeList) -> bool {
    ends(body).iter().all(|&(_, depth)| depth >= MIN_DEPTH)
}

/// The nodes that no other follows, each with the length of the longest chain that ends in it.
fn ends(body: &NodeList) -> Vec<(NodeId, u32)> {
    let (mut depths, mut is_end) = (Vec::with_capacity(body.len()), vec![true; body.len()]);
    for node in body {
        let own = match &node.op {
            Op::Join => 0,
            Op::Captured(captured) => u32::from(captured.kind != NodeKind::Empty),
            // The kernel that sets the handle, and the conditional node.
            Op::Conditional(_) => 2,
            _ => 1,
        } - u32::from(node.is_epilogue);
        node.predecessors()
            .for_each(|from| is_end[from.index()] = false);
        let before = node.predecessors().map(|from| depths[from.index()]).max();
        depths.push(before.unwrap_or(0) + own);
    }
    body.indices()
        .zip(depths)
        .filter(|(node, _)| is_end[node.index()])
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ids::OriginId;

    #[test]
    fn a_body_gets_one_end_and_only_the_kernels_that_it_lacks() {
        type Edges = &'static [&'static [u32]];
        let cases: [(Edges, Edges); 5] = [
            (&[&[]], &[&[], &[0], &[1], &[2]]),
            (&[&[], &[], &[1]], &[&[], &[], &[0, 1], &[2], &[3]]),
            (
                &[&[], &[], &[1], &[2], &[3]],
                &[&[], &[], &[1], &[2], &[0, 3]],
            ),
            (&[&[], &[0], &[1], &[0]], &[&[], &[0], &[1], &[0, 2]]),
            (
                &[&[], &[0], &[1], &[2], &[2]],
                &[&[], &[0], &[1], &[2], &[2]],
            ),
        ];
        for (given, expected) in cases {
            let mut body = NodeList::from_iter(given.iter().map(|&after| {
                Node {
                    after: after
                        .iter()
                        .map(|&from| NodeId::from_raw(from).into())
                        .collect(),
                    ..Node::new(OriginId::new(0), Helper::Pad)
                }
            }));
            lengthen(&mut body);
            let found = Vec::from_iter(
                body.iter()
                    .map(|node| Vec::from_iter(node.predecessors().map(NodeId::raw))),
            );
            assert_eq!(found, expected);
        }
    }
}
