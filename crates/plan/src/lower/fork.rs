//! The fork pass takes the marks between a capture's nodes out of their chain, in a profile.
//!
//! A kernel that has no PTX cannot overlap the mark before it, so each mark in the chain delays it by
//! a launch. On a branch of their own the marks still read the clock when each node ends:
//!
//! ```text
//! 0: step / a                     0: step / a
//! 1: start timing; overlaps 0     1: start timing; overlaps 0
//! 2: step / b; after 1        ->  2: step / b; after 0
//! 3: start timing; overlaps 2     3: start timing; overlaps 2, after 1
//! 4: step / c; after 3            4: step / c; after 3
//! ```
//!
//! The last mark stays in the chain and joins the branch. A mark must follow a programmatic edge: it is
//! then on the device before the next node can fill that.

use crate::ids::NodeId;
use crate::ir::{Edge, EdgeKind, NodeList, Op, Plan, dependent_counts, each_list_mut};
use crate::pass::Context;

pub(super) fn fork(cx: Context<'_>, plan: &mut Plan) {
    if cx.layout.options.profile {
        each_list_mut(&mut plan.segments, &mut fork_marks);
    }
}

fn fork_marks(nodes: &mut NodeList) {
    let dependents = dependent_counts(nodes);
    let is_inner = Vec::from_iter((0..nodes.len()).map(|at| is_inner_mark(nodes, &dependents, at)));
    for at in (0..nodes.len()).filter(|&at| is_inner[at] && is_inner.get(at + 2) == Some(&true)) {
        nodes[at].is_forked = true;
        nodes[at + 1].after[0].from = NodeId::new(at - 1);
        nodes[at + 2].after.push(NodeId::new(at).into());
    }
}

/// Whether it is a mark that alone joins two nodes of one capture, and overlaps the first.
fn is_inner_mark(nodes: &NodeList, dependents: &[u32], at: usize) -> bool {
    let Some([before, mark, after]) = at.checked_sub(1).and_then(|it| nodes.raw.get(it..it + 3))
    else {
        return false;
    };
    let (Op::Captured(first), Op::Captured(second)) = (&before.op, &after.op) else {
        return false;
    };
    let (from, kind) = (NodeId::new(at - 1), EdgeKind::Programmatic);
    first.capture.id == second.capture.id
        && first.node < second.node
        && mark.op.mark().is_some()
        && mark.after[..] == [Edge { from, kind }]
        && after.after[..] == [NodeId::new(at).into()]
        && dependents[at] == 1
}
