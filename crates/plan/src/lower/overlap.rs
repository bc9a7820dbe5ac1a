//! The overlap pass: makes edges between kernels programmatic, so that one is being launched while
//! the other still runs.
//!
//! It keeps this true: when a kernel gets past its wait, all that it follows has finished; and when
//! it starts, all but its one predecessor has. The second holds because a kernel triggers its
//! dependent only after its own wait, and it lets a guard be read before the wait, off the critical
//! path, unless that predecessor writes it.

use super::means::variant;
use crate::plan::{Node, Op};
use crate::program::Layout;
use crate::target::Space;

/// Above this many blocks for each multiprocessor, the prologue costs a grid more than overlap gains.
const LARGE_GRID: u64 = 6;

pub(super) fn overlap(layout: &Layout, nodes: &mut [Node]) {
    let mut dependents = vec![0_u32; nodes.len()];
    nodes
        .iter()
        .flat_map(|node| &node.after)
        .for_each(|&edge| dependents[edge as usize] += 1);
    let extents = Vec::from_iter(nodes.iter().map(|node| waiting_extent(layout, node)));
    for at in 0..nodes.len() {
        let (before, rest) = nodes.split_at_mut(at);
        let node = &mut rest[0];
        node.bodies_mut()
            .iter_mut()
            .for_each(|body| overlap(layout, body));
        let &[edge] = node.after.as_slice() else {
            continue;
        };
        let leader = &mut before[edge as usize];
        let Some(second) = extents[at] else {
            continue;
        };
        if dependents[edge as usize] > 1 || !leader.can_lead() || writes_a_variable(layout, leader)
        {
            continue;
        }
        (leader.overlap.leads, node.overlap.follows) = (true, true);
        let first = extents[edge as usize].filter(|_| layout.passes.early_start);
        if first.is_some_and(|first| fit_together(layout, [first, second])) {
            leader.overlap.triggers = true;
            node.overlap.early = node.guard.as_ref().is_some_and(|guard| {
                let mut changed = false;
                for input in guard.inputs() {
                    leader.each_access(&mut |own, mode| changed |= own.changes(mode, input));
                }
                !changed
            });
        }
    }
}

/// The blocks and threads of a node that can be, and gains from being, on a programmatic edge.
fn waiting_extent(layout: &Layout, node: &Node) -> Option<(u64, u64)> {
    let waits = match &node.op {
        Op::Step(step) => variant(layout, step).is_ok_and(|variant| variant.waits),
        _ => true,
    };
    let large = LARGE_GRID * u64::from(layout.target.multiprocessors);
    node.op.extent(layout).filter(|&(blocks, _)| {
        waits && (blocks <= large || node.guard.is_some() || node.stamp.is_some())
    })
}

/// A `__constant__` variable is cached from a kernel's launch on, so its writer must be done by then.
fn writes_a_variable(layout: &Layout, node: &Node) -> bool {
    let mut writes = false;
    node.each_access(&mut |span, mode| {
        writes |= mode.writes() && layout.space(span.root) == Space::Variable
    });
    writes
}

/// Whether the second grid is one block, or the two leave half of the device free. If not, the
/// waiting blocks of the second are placed unevenly among those of the first, and starting early loses.
fn fit_together(layout: &Layout, extents: [(u64, u64); 2]) -> bool {
    let room = u64::from(layout.target.multiprocessors)
        * u64::from(layout.target.threads_per_multiprocessor);
    let threads = extents.map(|(blocks, threads)| blocks.saturating_mul(threads.max(256)));
    extents[1].0 == 1 || threads[0].saturating_add(threads[1]) <= room / 2
}
