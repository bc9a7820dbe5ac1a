//! The pad pass: lengthens the short bodies of while nodes.
//!
//! It keeps this true: each node that ends such a body is the last of [`LEAST_DEPTH`] that run one
//! after another. With driver 580 on a busy H100, a quicker round can fault the GPU's scheduler.

use crate::plan::{Helper, Node, Op, RegionKind};

/// One more than the shortest chain that has not faulted. `docs/drivers.md` has the rates.
pub(crate) const LEAST_DEPTH: u32 = 4;

/// Pads the while nodes of an ordered list, and those in its bodies.
pub(super) fn pad(nodes: &mut [Node]) {
    for node in nodes {
        node.bodies_mut().iter_mut().for_each(|body| pad(body));
        if let Op::Region(region) = &mut node.op
            && region.kind == RegionKind::While
        {
            region.bodies.iter_mut().for_each(lengthen);
        }
    }
}

fn lengthen(body: &mut Vec<Node>) {
    if is_deep(body) {
        return;
    }
    let mut ends = ends_of(body);
    let (Some(_), Some(last)) = (ends.pop(), body.last_mut()) else {
        return;
    };
    last.after.extend(ends.iter().map(|&(end, _)| end as u32));
    last.after.sort_unstable();
    let origin = last.origin;
    while !is_deep(body) {
        let mut nothing = Node::new(origin, Op::helper(Helper::Nothing));
        nothing.after.push(body.len() as u32 - 1);
        body.push(nothing);
    }
}

pub(crate) fn is_deep(body: &[Node]) -> bool {
    ends_of(body).iter().all(|&(_, depth)| depth >= LEAST_DEPTH)
}

fn ends_of(body: &[Node]) -> Vec<(usize, u32)> {
    ends(body.iter().map(|node| {
        let depth = match &node.op {
            Op::Join => 0,
            Op::Library(library) => library.depth,
            // The kernel that sets the handle, and the conditional node.
            Op::Region(_) => 2,
            Op::Step(_) | Op::Native(_) | Op::Helper(_) => 1,
        };
        (depth, node.after.iter().map(|&edge| edge as usize))
    }))
}

/// The nodes that no other follows, each with the depth of the longest path that ends in it. A node
/// is given as its own depth, and the earlier nodes that it follows.
pub fn ends(nodes: impl Iterator<Item = (u32, impl Iterator<Item = usize>)>) -> Vec<(usize, u32)> {
    let mut seen: Vec<(u32, bool)> = Vec::new();
    for (own, after) in nodes {
        let before = after.map(|edge| {
            seen[edge].1 = false;
            seen[edge].0
        });
        let depth = before.max().unwrap_or(0) + own;
        seen.push((depth, true));
    }
    let last = seen.into_iter().enumerate().filter(|(_, (_, last))| *last);
    last.map(|(at, (depth, _))| (at, depth)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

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
            let mut body = Vec::from_iter(given.iter().map(|&after| Node {
                after: after.into(),
                ..Node::new(0, Op::helper(Helper::Nothing))
            }));
            lengthen(&mut body);
            let found = Vec::from_iter(body.iter().map(|node| &node.after[..]));
            assert_eq!(found, expected);
        }
    }
}
