//! Finds two nodes that touch the same byte, one of them writing it, with no path between them.
//!
//! The answer is exact, however far apart the nodes are. Four things keep it quick:
//!
//! 1. A barrier is ordered with all other nodes, so only nodes between the same two barriers can race.
//! 2. A touch that conflicts with no other there is dropped.
//! 3. The remaining touches are taken [`BATCH`] at a time, as the bits of a mask that is carried
//!    along the edges.
//! 4. Most passes change no edge and no access, so an input that was just found clean is not searched again.

use std::cell::Cell;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::ops::Range;

use smallvec::SmallVec;

use crate::ids::RootId;
use crate::lower::barriers;

const WORDS: usize = 16;
const BATCH: usize = 64 * WORDS;

type Mask = [u64; WORDS];
/// A root, and an offset in it.
type Address = (RootId, u64);

/// One access of a node.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Touch {
    pub node: u32,
    pub root: RootId,
    pub bytes: Range<u64>,
    pub writes: bool,
}

impl Touch {
    fn start(&self) -> Address {
        (self.root, self.bytes.start)
    }

    fn end(&self) -> Address {
        (self.root, self.bytes.end)
    }
}

/// The earlier and the later touch of a race, if there is one. `touches` are in the order of their nodes.
pub(super) fn find(predecessors: &[SmallVec<[u32; 4]>], touches: Vec<Touch>) -> Option<[Touch; 2]> {
    thread_local! {
        static LATEST_CLEAN: Cell<Option<u64>> = const { Cell::new(None) };
    }
    let input = BuildHasherDefault::<DefaultHasher>::new().hash_one((predecessors, &touches));
    if LATEST_CLEAN.get() == Some(input) {
        return None;
    }
    let race = search(predecessors, touches);
    LATEST_CLEAN.set(race.is_none().then_some(input));
    race
}

fn search(predecessors: &[SmallVec<[u32; 4]>], mut touches: Vec<Touch>) -> Option<[Touch; 2]> {
    let edges = |node: usize| predecessors[node].iter().map(|&from| from as usize);
    let barriers = barriers(predecessors.len(), edges);
    let section = |touch: &Touch| barriers.binary_search(&(touch.node as usize));
    touches.retain(|touch| !touch.bytes.is_empty() && section(touch).is_err());
    touches
        .chunk_by(|a, b| section(a) == section(b))
        .find_map(|touches| {
            let touches = conflicting(touches);
            (0..touches.len())
                .step_by(BATCH)
                .find_map(|first| race_with_batch(predecessors, &touches[first..]))
        })
}

/// The touches that overlap another, with one of the two writing, in the order of their nodes.
fn conflicting(touches: &[Touch]) -> Vec<&Touch> {
    let mut by_start = Vec::from_iter(touches);
    by_start.sort_by_key(|touch| touch.start());
    let mut conflicts = vec![false; by_start.len()];
    // Index 0 is for the writes, which conflict with a read. Index 1 is for all touches.
    let mut furthest_end = [None; 2];
    for (touch, conflicts) in by_start.iter().zip(&mut conflicts) {
        *conflicts |= Some(touch.start()) < furthest_end[usize::from(touch.writes)];
        for end in &mut furthest_end[usize::from(!touch.writes)..] {
            *end = Some(touch.end()).max(*end);
        }
    }
    let mut next_start = [None; 2];
    for (touch, conflicts) in by_start.iter().zip(&mut conflicts).rev() {
        *conflicts |=
            next_start[usize::from(touch.writes)].is_some_and(|start| start < touch.end());
        next_start[usize::from(!touch.writes)..].fill(Some(touch.start()));
    }
    let kept = by_start
        .into_iter()
        .zip(conflicts)
        .filter(|(_, conflicts)| *conflicts);
    let mut kept = Vec::from_iter(kept.map(|(touch, _)| touch));
    kept.sort_by_key(|touch| touch.node);
    kept
}

/// For each prefix of the batch in the order of `key`, the mask of its touches.
fn prefix_masks<K: Ord + Copy>(batch: &[&Touch], key: impl Fn(&Touch) -> K) -> (Vec<K>, Vec<Mask>) {
    let mut order = Vec::from_iter(batch.iter().map(|touch| key(touch)).zip(0..));
    order.sort_unstable();
    let (mut mask, mut masks) = ([0; WORDS], vec![[0; WORDS]]);
    for &(_, bit) in &order {
        set(&mut mask, bit);
        masks.push(mask);
    }
    (order.into_iter().map(|(key, _)| key).collect(), masks)
}

fn set(mask: &mut Mask, bit: usize) {
    mask[bit / 64] |= 1 << (bit % 64);
}

/// A race between one of the first [`BATCH`] touches and any later one.
fn race_with_batch(predecessors: &[SmallVec<[u32; 4]>], touches: &[&Touch]) -> Option<[Touch; 2]> {
    let batch = &touches[..touches.len().min(BATCH)];
    let (starts, started) = prefix_masks(batch, Touch::start);
    let (ends, ended) = prefix_masks(batch, Touch::end);
    let (first_node, last_node) = (batch.first()?.node, touches.last()?.node);
    // The touches of the batch that have been passed, and the writes among those.
    let (mut passed, mut passed_writes) = ([0; WORDS], [0; WORDS]);
    // For each node, the touches of the batch that are its own or an ancestor's, as an index into
    // `masks`. Most nodes have none or all, so the first two masks are those.
    let (mut masks, mut mask_of) = (vec![[0; WORDS], started[batch.len()]], Vec::<usize>::new());
    let mut rest = touches.iter().enumerate().peekable();
    for node in first_node..=last_node {
        let mut ordered = [0; WORDS];
        for &from in predecessors[node as usize].iter().rev() {
            match from
                .checked_sub(first_node)
                .map_or(0, |from| mask_of[from as usize])
            {
                0 => {}
                1 => {
                    ordered = masks[1];
                    break;
                }
                theirs => ordered
                    .iter_mut()
                    .zip(&masks[theirs])
                    .for_each(|(ours, theirs)| *ours |= theirs),
            }
        }
        let follows_all = ordered == masks[1];
        while let Some((at, &touch)) = rest.next_if(|(_, touch)| touch.node == node) {
            if follows_all {
                continue;
            }
            let started = &started[starts.partition_point(|&start| start < touch.end())];
            let ended = &ended[ends.partition_point(|&end| end <= touch.start())];
            let conflicting = if touch.writes {
                &passed
            } else {
                &passed_writes
            };
            let racing =
                |word: usize| started[word] & !ended[word] & conflicting[word] & !ordered[word];
            if let Some(word) = (0..WORDS).find(|&word| racing(word) != 0) {
                let earlier = batch[64 * word + racing(word).trailing_zeros() as usize];
                return Some([earlier.clone(), touch.clone()]);
            }
            if at < batch.len() {
                set(&mut ordered, at);
                set(&mut passed, at);
                if touch.writes {
                    set(&mut passed_writes, at);
                }
            }
        }
        mask_of.push(
            masks[..2]
                .iter()
                .position(|mask| *mask == ordered)
                .unwrap_or_else(|| {
                    masks.push(ordered);
                    masks.len() - 1
                }),
        );
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    fn conflict(a: &Touch, b: &Touch) -> bool {
        a.node < b.node && (a.writes || b.writes) && a.start() < b.end() && b.start() < a.end()
    }

    /// Random accesses, with an edge for each conflict that no path covers yet. Each of those
    /// edges is needed, so removing any one must be found.
    #[test]
    fn it_finds_a_race_exactly_when_an_edge_is_missing() {
        for seed in 0..24 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let (nodes, bytes) = if seed < 4 {
                (700, 3000)
            } else {
                (60, 10 * seed)
            };
            let touches = Vec::from_iter((0..2 * nodes).map(|at| {
                let (root, start) = (RootId::new(rng.usize(..2)), rng.u64(..bytes));
                Touch {
                    node: at as u32 / 2,
                    root,
                    bytes: start..start + rng.u64(1..20),
                    writes: rng.bool(),
                }
            }));
            let mut predecessors = vec![SmallVec::<[u32; 4]>::new(); nodes];
            let mut ancestors = vec![vec![false; nodes]; nodes];
            for (node, ours) in touches.chunks(2).enumerate() {
                for (from, theirs) in touches.chunks(2).enumerate().take(node).rev() {
                    if !ancestors[node][from]
                        && theirs.iter().any(|a| ours.iter().any(|b| conflict(a, b)))
                    {
                        predecessors[node].push(from as u32);
                        ancestors[node][from] = true;
                        (0..from).for_each(|earlier| {
                            ancestors[node][earlier] |= ancestors[from][earlier]
                        });
                    }
                }
            }
            assert_eq!(find(&predecessors, touches.clone()), None, "seed {seed}");
            for _ in 0..20 {
                let (mut fewer, node) = (predecessors.clone(), rng.usize(..nodes));
                if fewer[node].pop().is_some() {
                    let [earlier, later] = find(&fewer, touches.clone()).expect("a race");
                    assert!(conflict(&earlier, &later), "seed {seed}");
                }
            }
        }
    }
}
