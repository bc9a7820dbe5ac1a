//! The edges of a list under construction, without those that others imply.
//!
//! An exact answer to "does this node come before that one" costs memory that grows with the square
//! of the list. This keeps a fixed amount for each node, and may miss an implied edge but never
//! invents one: it knows all ancestors among the last [`WINDOW`] nodes, and how far along a few
//! chains a node's ancestors reach.

use smallvec::SmallVec;

use crate::ids::NodeId;

const WINDOW: u32 = u128::BITS;
const CHAINS: usize = 8;
/// How many successors of a distant node are tried in its place.
const HOPS: usize = 4;

/// What is known to come before a node.
#[derive(Clone, Copy, Default)]
struct Ancestry {
    /// Bit `n` is the node `n + 1` places before it.
    recent: u128,
    /// One more than the latest ancestor among the chains that share each place.
    along: [u32; CHAINS],
}

struct Vertex {
    ancestry: Ancestry,
    /// The first node of the path that this one extends, and that path's place in `along`.
    chain: u32,
    place: u8,
    extended: bool,
    successor: Option<u32>,
}

#[derive(Default)]
pub(super) struct Reachability {
    vertices: Vec<Vertex>,
    chains: usize,
}

/// A node that must come first, unless `implied_by` is an ancestor already.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Need {
    pub node: NodeId,
    pub implied_by: Option<NodeId>,
}

impl From<NodeId> for Need {
    fn from(node: NodeId) -> Self {
        Self {
            node,
            implied_by: None,
        }
    }
}

impl Reachability {
    /// The nodes that nothing follows yet.
    pub fn sinks(&self) -> impl Iterator<Item = NodeId> {
        (0..)
            .zip(&self.vertices)
            .filter(|(_, vertex)| vertex.successor.is_none())
            .map(|(node, _)| NodeId::from_raw(node))
    }

    fn holds(&self, ancestry: &Ancestry, node: u32) -> bool {
        let next = self.vertices.len() as u32;
        std::iter::successors(Some(node), |&node| self.vertices[node as usize].successor)
            .take(HOPS)
            .any(|node| {
                let Vertex { chain, place, .. } = self.vertices[node as usize];
                let latest = ancestry.along[place as usize];
                next - node <= WINDOW && ancestry.recent >> (next - node - 1) & 1 == 1
                    || latest > node && self.vertices[latest as usize - 1].chain == chain
            })
    }

    fn reduce(&self, needs: &mut [Need]) -> (SmallVec<[u32; 4]>, Ancestry) {
        needs.sort_unstable_by(|a, b| b.cmp(a));
        let (mut edges, mut ancestry) = (SmallVec::new(), Ancestry::default());
        for &Need { node, implied_by } in &*needs {
            let (node, implied_by) = (node.raw(), implied_by.map(NodeId::raw));
            if edges.last() == Some(&node)
                || [Some(node), implied_by]
                    .into_iter()
                    .flatten()
                    .any(|node| self.holds(&ancestry, node))
            {
                continue;
            }
            edges.push(node);
            let (vertex, distance) = (
                &self.vertices[node as usize],
                self.vertices.len() as u32 - node,
            );
            ancestry.recent |= (vertex.ancestry.recent << 1 | 1)
                .checked_shl(distance - 1)
                .unwrap_or(0);
            let mut along = vertex.ancestry.along;
            along[vertex.place as usize] = node + 1;
            ancestry
                .along
                .iter_mut()
                .zip(along)
                .for_each(|(ours, theirs)| *ours = theirs.max(*ours));
        }
        edges.reverse();
        (edges, ancestry)
    }

    /// The edges that the next node would need.
    pub fn edges(&self, needs: &mut [Need]) -> SmallVec<[NodeId; 4]> {
        self.reduce(needs)
            .0
            .into_iter()
            .map(NodeId::from_raw)
            .collect()
    }

    /// Adds a node, and returns its edges.
    pub fn add(&mut self, needs: &mut [Need]) -> SmallVec<[NodeId; 4]> {
        let (edges, ancestry) = self.reduce(needs);
        let node = self.vertices.len() as u32;
        let ends = edges
            .iter()
            .map(|&edge| edge as usize)
            .filter(|&edge| !self.vertices[edge].extended);
        let (chain, place) = match ends.min_by_key(|&edge| self.vertices[edge].chain) {
            Some(end) => {
                self.vertices[end].extended = true;
                (self.vertices[end].chain, self.vertices[end].place)
            }
            None => {
                self.chains += 1;
                (node, (self.chains % CHAINS) as u8)
            }
        };
        for &edge in &edges {
            self.vertices[edge as usize].successor.get_or_insert(node);
        }
        self.vertices.push(Vertex {
            ancestry,
            chain,
            place,
            extended: false,
            successor: None,
        });
        edges.into_iter().map(NodeId::from_raw).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_need_is_met_by_a_path() {
        for seed in 0..40 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let (mut reach, mut before) = (Reachability::default(), Vec::<Vec<bool>>::new());
            for node in 0..400_u32 {
                let count = rng.usize(..4).min(node as usize);
                let mut pick = || {
                    Need::from(NodeId::from_raw(
                        node - 1 - rng.u32(..node).min(1 << rng.u32(..10)).min(node - 1),
                    ))
                };
                let mut needs: Vec<Need> = (0..count).map(|_| pick()).collect();
                let mut reached = vec![false; 400];
                for edge in reach.add(&mut needs) {
                    reached[edge.index()] = true;
                    reached
                        .iter_mut()
                        .zip(&before[edge.index()])
                        .for_each(|(ours, theirs)| *ours |= theirs);
                }
                assert!(
                    needs.iter().all(|need| reached[need.node.index()]),
                    "seed {seed}, node {node}"
                );
                before.push(reached);
            }
        }
    }

    #[test]
    fn a_chain_that_reads_back_over_itself_keeps_one_edge_a_node() {
        let mut reach = Reachability::default();
        reach.add(&mut []);
        for node in 1..2000_u32 {
            let mut needs =
                [node - 1, (node - 1).min(2000 - node)].map(|node| NodeId::from_raw(node).into());
            assert_eq!(
                reach.add(&mut needs).as_slice(),
                [NodeId::from_raw(node - 1)]
            );
        }
    }
}
