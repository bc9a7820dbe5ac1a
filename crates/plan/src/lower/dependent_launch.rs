//! The dependent launch pass makes edges between kernels programmatic, so that the later kernel is
//! launched while the earlier one still runs. Its prologue then waits for the earlier one.
//!
//! An edge qualifies if it is the only one out of the first kernel and the only one into the second.
//! A kernel triggers its dependent only after its own wait. So when a kernel starts, everything that
//! it follows has finished, except for its one predecessor. It can therefore read its guard before
//! it waits, unless that predecessor writes what the guard reads.

use crate::ir::{Edge, EdgeKind, Node, NodeList, Plan, dependent_counts, each_list_mut};
use crate::pass::Context;
use crate::program::Layout;
use crate::target::Space;

/// Above this many blocks for each multiprocessor, a wait gains too little to compile a variant for.
const WAITING_BLOCKS: u64 = 128;

pub(super) fn dependent_launch(cx: Context<'_>, plan: &mut Plan) {
    if cx.layout.uses_dependent_launch() {
        each_list_mut(&mut plan.segments, &mut |nodes| convert_edges(cx, nodes));
    }
}

fn convert_edges(cx: Context<'_>, nodes: &mut NodeList) {
    let layout = cx.layout;
    let dependents = dependent_counts(nodes);
    let extents = Vec::from_iter(nodes.iter().map(|node| waiting_extent(cx, node)));
    for at in 0..nodes.len() {
        let (before, rest) = nodes.raw.split_at_mut(at);
        let node = &mut rest[0];
        let ([Edge { from, kind }], Some(second)) = (node.after.as_mut_slice(), extents[at]) else {
            continue;
        };
        let leader = &mut before[from.index()];
        if dependents[from.index()] > 1
            || !leader.op.can_lead()
            || writes_a_variable(layout, leader)
        {
            continue;
        }
        *kind = EdgeKind::Programmatic;
        let first = extents[from.index()].filter(|_| layout.options.early_start);
        if first.is_some_and(|first| starts_early(layout, leader, [first, second])) {
            leader.triggers = true;
            // Reading early takes a barrier in each block, which later waves would pay for in vain.
            let guard = node
                .guard
                .as_ref()
                .filter(|_| !layout.target.is_large_grid(second));
            node.reads_guard_early = guard.is_some_and(|guard| {
                let mut changed = false;
                for input in guard.inputs() {
                    leader.each_access(&mut |own, mode| changed |= own.changes(mode, input));
                }
                !changed
            });
        }
    }
}

/// The blocks and threads of a node that can wait for its predecessor, and gains from doing so.
fn waiting_extent(cx: Context<'_>, node: &Node) -> Option<(u64, u64)> {
    cx.variant_of_node(node)
        .filter(|variant| variant.waits && !node.is_epilogue)?;
    let most = WAITING_BLOCKS * u64::from(cx.layout.target.multiprocessors);
    let needs_prologue = node.guard.is_some() || node.timestamp.is_some();
    (node.op.extent(cx.layout)).filter(|&(blocks, _)| blocks <= most || needs_prologue)
}

/// A `__constant__` variable is cached from a kernel's launch on, so its writer must be done by then.
fn writes_a_variable(layout: &Layout, node: &Node) -> bool {
    let mut writes = false;
    node.each_access(&mut |span, mode| {
        writes |= mode.writes() && layout.space(span.root) == Space::Variable
    });
    writes
}

/// Whether a leader should trigger its dependent. `extents` are those of the two.
///
/// A trigger costs each block, so a large grid has none, and one of many blocks does not take the full
/// prologue for it. Otherwise the dependent must be one block, or the two must leave half of the
/// device free. If not, the waiting blocks are placed unevenly among the leader's and keep other work
/// out. That does not matter after a helper of one block, which ends at once.
fn starts_early(layout: &Layout, leader: &Node, extents: [(u64, u64); 2]) -> bool {
    let target = &layout.target;
    let has_full_prologue = leader.guard.is_some() || leader.timestamp.is_some();
    if target.is_large_grid(extents[0]) || target.has_many_blocks(extents[0]) && !has_full_prologue
    {
        return false;
    }
    let room = u64::from(target.multiprocessors) * u64::from(target.threads_per_multiprocessor);
    let threads = extents.map(|(blocks, threads)| blocks.saturating_mul(threads.max(256)));
    let is_brief = leader.op.helper().is_some() && extents[0].0 == 1;
    is_brief || extents[1].0 == 1 || threads[0].saturating_add(threads[1]) <= room / 2
}
