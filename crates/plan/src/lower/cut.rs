//! The cut pass divides a long segment into parts, each of which is a CUDA graph of its own.
//!
//! The driver instantiates graphs of a thousand nodes quicker, node for node, than one that outgrows
//! the host's caches. The stream runs the parts in order, which replaces the edges across a cut.
//!
//! A cut lies only where the edges already put everything before it ahead of everything after it.
//! So no two nodes that could run side by side are kept apart.

use crate::ir::{Node, NodeList, Op, Plan};
use crate::pass::Context;

/// The fewest nodes in a part. A cut costs a run about as much as two more kernels.
const PART: usize = 1000;

pub(super) fn cut(cx: Context<'_>, plan: &mut Plan) {
    // A cut would count in the time of the step beside it.
    if !cx.layout.options.build_in_parts || cx.layout.has_timers() {
        return;
    }
    for segment in &mut plan.segments {
        let Some(mut nodes) = segment.parts.pop() else {
            continue;
        };
        for at in cuts(&nodes).into_iter().rev() {
            let mut part = NodeList::from_vec(nodes.raw.split_off(at));
            for node in &mut part {
                node.after.retain(|edge| edge.from >= at);
                node.after.iter_mut().for_each(|edge| edge.from -= at);
            }
            segment.parts.push(part);
        }
        nodes.shrink_to_fit();
        segment.parts.push(nodes);
        segment.parts.reverse();
    }
}

/// The positions at which a part begins, other than the first.
fn cuts(nodes: &NodeList) -> Vec<usize> {
    let mut cuts = Vec::new();
    if nodes.len() < 2 * PART {
        return cuts;
    }
    let predecessors = |at: usize| nodes[at].predecessors().map(usize::from);
    let continues_capture =
        |node: &Node| matches!(&node.op, Op::Captured(captured) if captured.node > 0);
    for barrier in barriers(nodes.len(), predecessors) {
        let at = barrier + 1;
        let has_room = at >= cuts.last().unwrap_or(&0) + PART && at + PART <= nodes.len();
        if has_room && !continues_capture(&nodes[at]) && !nodes[at].is_epilogue {
            cuts.push(at);
        }
    }
    cuts
}

/// The nodes of a list to which every earlier node leads, and which every later node follows.
pub(crate) fn barriers<I: Iterator<Item = usize>>(
    len: usize,
    predecessors: impl Fn(usize) -> I,
) -> Vec<usize> {
    // For each node, its first dependent, and the position after its last predecessor.
    let (mut first_dependent, mut follows) = (vec![usize::MAX; len], vec![0; len]);
    for at in (0..len).rev() {
        for from in predecessors(at) {
            first_dependent[from] = at;
            follows[at] = follows[at].max(from + 1);
        }
    }
    // Suffix minimum: `follows[at]` becomes the smallest value among this node and all later ones.
    for at in (1..len).rev() {
        follows[at - 1] = follows[at - 1].min(follows[at]);
    }
    let (mut barriers, mut last_first_dependent) = (Vec::new(), 0);
    for (at, &dependent) in first_dependent.iter().enumerate() {
        let later_nodes_follow = follows.get(at + 1).is_none_or(|&follows| follows > at);
        if last_first_dependent <= at && later_nodes_follow {
            barriers.push(at);
        }
        last_first_dependent = dependent.max(last_first_dependent);
    }
    barriers
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ids::{NodeId, OriginId};

    fn cuts_of(count: u32, after: impl Fn(u32) -> Vec<u32>) -> Vec<u32> {
        let node = |at| Node {
            after: (at > 0)
                .then(|| after(at))
                .into_iter()
                .flatten()
                .map(|from| NodeId::from_raw(from).into())
                .collect(),
            ..Node::new(OriginId::new(0), Op::Join)
        };
        cuts(&NodeList::from_iter((0..count).map(node)))
            .into_iter()
            .map(|at| at as u32)
            .collect()
    }

    #[test]
    fn a_chain_is_cut_into_whole_parts() {
        assert_eq!(cuts_of(1999, |at| vec![at - 1]), []);
        assert_eq!(cuts_of(3999, |at| vec![at - 1]), [1000, 2000]);
        assert_eq!(cuts_of(4000, |at| vec![at - 1]), [1000, 2000, 3000]);
    }

    #[test]
    fn nodes_that_may_run_side_by_side_stay_together() {
        assert_eq!(cuts_of(5000, |_| vec![0]), []);
        assert_eq!(cuts_of(5000, |at| vec![at.saturating_sub(2)]), []);
        let beside = |aside: u32, joined: u32| {
            cuts_of(4000, move |at| match at {
                _ if at == aside => vec![0],
                _ if at == aside + 1 => vec![at - 2],
                _ if at == joined => vec![aside, at - 1],
                _ => vec![at - 1],
            })
        };
        assert_eq!(beside(5, 1500), [1501, 2501]);
        assert_eq!(beside(2200, 2300), [2301]);
        assert_eq!(beside(5, 9999), []);
    }
}
