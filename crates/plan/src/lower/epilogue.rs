//! The epilogue pass lets a user's kernel of one thread also do the work of the helper after it.
//!
//! In a graph written by hand, the kernel that computes a condition sets the conditional handle itself.
//! A helper of ours in between costs about a microsecond more for each decision or round. So where a
//! helper that sets a handle, or that enables a few nodes, follows only such a kernel, it becomes the
//! epilogue of that kernel's variant:
//!
//! ```text
//! 0: converged<<<1, 1>>>(write r)           0: converged<<<1, 1>>>(write r)
//! 1: decide (r > 1), then an if node   ->   1: decide (r > 1), then an if node; in the epilogue of 0
//! ```
//!
//! Both nodes stay in the plan, next to each other, and mean what they meant. The one thread has made
//! all of the kernel's writes, so the helper's code sees them with no barrier or fence.

use crate::ir::{Helper, Node, NodeList, Op, Plan, Sink, dependent_counts, each_list_mut};
use crate::pass::Context;
use crate::size::Size;

/// The most flags that one thread counts faster than a latch of its own would.
const MOST_FLAGS: u32 = 3;
/// The most nodes that one thread disables faster than an enabler of its own would.
const MOST_NODES: usize = 4;

pub(super) fn epilogue(cx: Context<'_>, plan: &mut Plan) {
    if cx.layout.uses_dependent_launch() {
        each_list_mut(&mut plan.segments, &mut |nodes| merge(cx, nodes));
    }
}

fn merge(cx: Context<'_>, nodes: &mut NodeList) {
    let dependents = dependent_counts(nodes);
    for at in 1..nodes.len() {
        let follows_alone = dependents[at - 1] == 1 && nodes[at].predecessors().eq([at - 1]);
        if follows_alone
            && takes_epilogue(cx, &nodes[at - 1])
            && !nodes[at].has_prologue()
            && (is_small_setter(&nodes[at]) || is_small_enabler(&nodes.raw[at..]))
        {
            (nodes[at - 1].has_epilogue, nodes[at].is_epilogue) = (true, true);
        }
    }
}

fn is_small_setter(node: &Node) -> bool {
    match node.op.setter() {
        Some(Helper::Decide(_, Sink::Handle)) => true,
        Some(Helper::Latch(latch)) => {
            latch.memory.indices.is_none() && latch.copies - latch.sure <= MOST_FLAGS
        }
        _ => false,
    }
}

/// Whether the first of these is an enabler of few nodes, which come before the next enabler.
fn is_small_enabler(nodes: &[Node]) -> bool {
    let Some(flag) = nodes[0].op.enabler() else {
        return false;
    };
    let scope = nodes[1..].iter().take_while(|it| it.op.enabler().is_none());
    let enabled = scope.filter(|it| it.enabled_by.as_deref() == Some(flag));
    (1..=MOST_NODES).contains(&enabled.count())
}

/// A grid that a parameter can make empty would not run the epilogue.
fn takes_epilogue(cx: Context<'_>, node: &Node) -> bool {
    let Op::Launch(launch) = &node.op else {
        return false;
    };
    let (shape, kernel) = (&launch.shape, launch.kernel.facts());
    let is_one = |size: &Size| size.constant() == Some(1);
    shape.grid.iter().chain(&shape.block).all(is_one)
        && kernel.takes_epilogue
        && cx.variant(launch).is_ok_and(|variant| variant.waits)
}
