//! The fold pass merges the marks of timed regions into the kernels that follow them.
//!
//! A mark is a kernel that only stores the clock. If exactly one kernel depends on it, and that one
//! depends on nothing else and has a prologue, its prologue stores the clock instead:
//!
//! ```text
//! 0: start timing solve          0: sweep; reads the clock
//! 1: sweep; after 0          ->  1: scale; after 0; reads the clock
//! 2: stop timing solve; after 1
//! 3: scale; after 2
//! ```
//!
//! A start is merged only into a kernel that is skipped exactly when the region is.

use index_vec::{IndexVec, index_vec};

use crate::ids::{NodeId, TimestampId};
use crate::ir::{Guard, Node, NodeList, Plan, each_list_mut};
use crate::pass::Context;

pub(super) fn fold(cx: Context<'_>, plan: &mut Plan) {
    // In a stepwise plan each kernel is to run as it is, under its own name.
    if cx.layout.has_timers() && !cx.layout.options.stepwise {
        each_list_mut(&mut plan.segments, &mut |nodes| {
            fold_list(cx, nodes, &mut plan.timers.timestamps)
        });
    }
}

fn fold_list(
    cx: Context<'_>,
    nodes: &mut NodeList,
    timestamps: &mut IndexVec<TimestampId, TimestampId>,
) {
    // For each node, its last dependent and how many it has.
    let mut dependents: IndexVec<NodeId, _> = index_vec![(NodeId::new(0), 0_u32); nodes.len()];
    for (at, node) in nodes.iter_enumerated() {
        node.predecessors()
            .for_each(|from| dependents[from] = (at, dependents[from].1 + 1));
    }
    // For each node, the node that it has been merged into, or else itself.
    let mut merged_into: IndexVec<NodeId, NodeId> = nodes.indices().collect();
    for at in nodes.indices().rev() {
        let (Some(end), (next, 1)) = (nodes[at].op.mark().map(|mark| mark.end), dependents[at])
        else {
            continue;
        };
        let Ok([mark, kernel]) = nodes
            .raw
            .get_disjoint_mut([at.index(), merged_into[next].index()])
        else {
            continue;
        };
        if kernel.after.len() != 1
            || cx.variant_of_node(kernel).is_none()
            || !(end || share_guard(mark, kernel))
        {
            continue;
        }
        if let Some(own) = mark.timestamp {
            timestamps[own] = *kernel.timestamp.get_or_insert(own);
        }
        kernel.after = std::mem::take(&mut mark.after);
        merged_into[at] = merged_into[next];
    }
    let mut new_position = IndexVec::<NodeId, NodeId>::with_capacity(nodes.len());
    for (at, mut node) in std::mem::take(nodes).into_iter_enumerated() {
        new_position.push(nodes.next_idx());
        if merged_into[at] == at {
            node.after
                .iter_mut()
                .for_each(|edge| edge.from = new_position[edge.from]);
            nodes.push(node);
        }
    }
}

/// Whether a kernel computes the same predicate as a start. If so, it takes over storing that.
fn share_guard(mark: &Node, kernel: &mut Node) -> bool {
    let (Some(ours), Some(theirs)) = (&mark.guard, &mut kernel.guard) else {
        return mark.guard.is_none() && kernel.guard.is_none();
    };
    let predicate = |guard: &Guard| Guard {
        store: None,
        ..guard.clone()
    };
    let same =
        predicate(ours) == predicate(theirs) && (ours.store.is_none() || theirs.store.is_none());
    if same && ours.store.is_some() {
        theirs.store = ours.store.clone();
    }
    same
}
