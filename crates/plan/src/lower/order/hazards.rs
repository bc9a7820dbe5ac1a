//! Who last wrote each byte, and who has read it since.
//!
//! Many readers of many ranges would need an edge for each pair. So past [`FAN`] of either, a join
//! node stands for them, and time and edges stay linear in the number of steps.

use std::collections::BTreeMap;
use std::ops::Range;

use smallvec::SmallVec;

use super::reachability::Need;
use crate::ids::{NodeId, RootId};

const FAN: usize = 16;

/// The last writer of a range of bytes, and its readers since then.
#[derive(Clone, Default)]
struct RangeUsers {
    end: u64,
    writer: Option<NodeId>,
    readers: SmallVec<[NodeId; 4]>,
}

/// The history of each range, by its root and start. The ranges never overlap.
#[derive(Default)]
pub(super) struct Hazards(BTreeMap<(RootId, u64), RangeUsers>);

impl Hazards {
    /// Makes a range start at `at`, if one spans it.
    fn cut(&mut self, root: RootId, at: u64, join: &mut impl FnMut(&mut [Need]) -> Option<NodeId>) {
        let Some((_, range)) = self
            .0
            .range_mut((root, 0)..(root, at))
            .next_back()
            .filter(|(_, range)| range.end > at)
        else {
            return;
        };
        if range.readers.len() > FAN {
            range.readers = join(
                &mut range
                    .readers
                    .iter()
                    .map(|&node| node.into())
                    .collect::<Vec<_>>(),
            )
            .into_iter()
            .collect();
        }
        let rest = range.clone();
        range.end = at;
        self.0.insert((root, at), rest);
    }

    fn take(&mut self, root: RootId, bytes: &Range<u64>) -> Vec<RangeUsers> {
        let starts: Vec<_> = self
            .0
            .range((root, bytes.start)..(root, bytes.end))
            .map(|(&key, _)| key)
            .collect();
        starts.iter().filter_map(|key| self.0.remove(key)).collect()
    }

    /// Adds to `needs` what an access must come after. `join` gives a node that follows others.
    pub fn needs(
        &mut self,
        root: RootId,
        bytes: &Range<u64>,
        writes: bool,
        needs: &mut Vec<Need>,
        join: &mut impl FnMut(&mut [Need]) -> Option<NodeId>,
    ) {
        self.cut(root, bytes.start, join);
        self.cut(root, bytes.end, join);
        let keys = (root, bytes.start)..(root, bytes.end);
        if !writes && self.0.range(keys.clone()).nth(FAN).is_some() {
            let ranges = self.take(root, bytes);
            let writer = join(
                &mut ranges
                    .iter()
                    .filter_map(|range| range.writer)
                    .map(Need::from)
                    .collect::<Vec<_>>(),
            );
            let readers = join(
                &mut ranges
                    .iter()
                    .flat_map(|range| &range.readers)
                    .map(|&node| node.into())
                    .collect::<Vec<_>>(),
            );
            self.0.insert(
                keys.start,
                RangeUsers {
                    end: bytes.end,
                    writer,
                    readers: readers.into_iter().collect(),
                },
            );
        }
        for (_, range) in self.0.range(keys) {
            // The latest reader is after the writer, except in a range that was merged just now.
            let implied_by = range
                .readers
                .last()
                .copied()
                .filter(|&reader| Some(reader) > range.writer && range.readers.len() > 1);
            needs.extend(range.writer.map(|node| Need { node, implied_by }));
            if writes {
                needs.extend(range.readers.iter().map(|&node| Need::from(node)));
            }
        }
    }

    /// Records an access for which [`needs`](Self::needs) has been asked.
    pub fn record(&mut self, root: RootId, bytes: &Range<u64>, writes: bool, node: NodeId) {
        if writes {
            let range = RangeUsers {
                end: bytes.end,
                writer: Some(node),
                readers: SmallVec::new(),
            };
            match self
                .0
                .get_mut(&(root, bytes.start))
                .filter(|same| same.end == bytes.end)
            {
                Some(same) => *same = range,
                None => {
                    self.take(root, bytes);
                    self.0.insert((root, bytes.start), range);
                }
            }
            return;
        }
        let (mut gaps, mut at) = (Vec::new(), bytes.start);
        for (&(_, start), range) in self.0.range_mut((root, bytes.start)..(root, bytes.end)) {
            gaps.extend((at < start).then_some(at..start));
            range.readers.push(node);
            at = range.end;
        }
        gaps.extend((at < bytes.end).then_some(at..bytes.end));
        for gap in gaps {
            self.0.insert(
                (root, gap.start),
                RangeUsers {
                    end: gap.end,
                    writer: None,
                    readers: SmallVec::from_slice(&[node]),
                },
            );
        }
    }
}
