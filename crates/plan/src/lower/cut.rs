//! The cut pass: divides a long segment into parts, each a CUDA graph of its own.
//!
//! The driver instantiates graphs of a thousand nodes quicker, node for node, than one that outgrows
//! the host's caches, and it can work on two at once. The stream runs the parts in order.
//!
//! It keeps this true: a cut lies only where the edges already put everything before it ahead of
//! everything after it. So no two nodes that could run side by side are kept apart.

use crate::plan::Node;

/// The fewest nodes in a part. A cut costs a run about as much as two more kernels.
const PART: usize = 1000;

/// The nodes that begin a part, besides the first.
pub(super) fn cuts(nodes: &[Node]) -> Vec<usize> {
    if nodes.len() < 2 * PART {
        return Vec::new();
    }
    // By node: the first that depends on it, and the place after the last that it depends on.
    let mut needed_by = vec![usize::MAX; nodes.len()];
    let mut follows = vec![0; nodes.len()];
    for (at, node) in nodes.iter().enumerate().rev() {
        for &edge in &node.after {
            needed_by[edge as usize] = at;
            follows[at] = follows[at].max(edge as usize + 1);
        }
    }
    // Now the least of those places from each node on.
    for at in (1..nodes.len()).rev() {
        follows[at - 1] = follows[at - 1].min(follows[at]);
    }

    let (mut cuts, mut last_needed) = (Vec::new(), 0);
    for at in 2..=nodes.len() - PART {
        last_needed = needed_by[at - 2].max(last_needed);
        // All earlier nodes lead to the one before this place, and all later ones follow it.
        let is_waist = last_needed < at && follows[at] >= at;
        if is_waist && at >= cuts.last().unwrap_or(&0) + PART {
            cuts.push(at);
        }
    }
    cuts
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::Op;

    fn cuts_of(count: u32, after: impl Fn(u32) -> Vec<u32>) -> Vec<usize> {
        let node = |at| Node {
            after: if at == 0 { vec![] } else { after(at) }.into(),
            ..Node::new(0, Op::Join)
        };
        cuts(&Vec::from_iter((0..count).map(node)))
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
