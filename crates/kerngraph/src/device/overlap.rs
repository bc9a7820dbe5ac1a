//! Buffers that share memory, as borrowed ones can.
//!
//! The planner takes different allocations to be apart. So those of one graph that overlap are
//! planned as parts of a joined one, and [`Extents`] tells the usage tracker of all other overlaps.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use kerngraph_plan::diagnostic::StepDiagnostic;
use kerngraph_plan::program::{RootKind, intersect};
use kerngraph_plan::target::{Memory, Space};
use kerngraph_plan::{Description, Layout, PassOptions, Provided};

use super::Device;
use super::memory::Allocation;
use super::residency::with_occupancy;

/// The most names of its parts that a joined allocation's name lists.
const NAMES: usize = 3;

/// The power of two below a range's length, its start, and its owner's identity.
pub(super) type ExtentKey = (u32, u64, u64);

/// Ranges of addresses, each with a value. Ranges of like length are kept together, so that a
/// search need not look far behind.
#[derive(Debug)]
pub(super) struct Extents<T>(BTreeMap<ExtentKey, (u64, T)>);

impl<T> Extents<T> {
    pub const fn new() -> Self {
        Self(BTreeMap::new())
    }

    /// Adds a range, unless it is empty.
    pub fn insert(&mut self, id: u64, range: &Range<u64>, value: T) -> Option<ExtentKey> {
        let key = ((range.end - range.start).checked_ilog2()?, range.start, id);
        self.0.insert(key, (range.end, value));
        Some(key)
    }

    pub fn remove(&mut self, key: ExtentKey) {
        self.0.remove(&key);
    }

    pub fn overlapping(&self, range: &Range<u64>) -> impl Iterator<Item = &T> {
        let near = move |class| {
            let earliest = range.start.saturating_sub(u64::MAX >> (63 - class));
            self.0.range((class, earliest, 0)..(class, range.end, 0))
        };
        (0..u64::BITS)
            .flat_map(near)
            .filter(move |((_, start, _), (end, _))| intersect(&(*start..*end), range))
            .map(|(_, (_, value))| value)
    }
}

impl Device {
    /// Lays a graph out, with the buffers that overlap joined.
    pub(crate) fn lay_out(
        &self,
        graph: &Description,
        options: PassOptions,
        mut provided: Provided,
    ) -> Result<Layout, Vec<StepDiagnostic>> {
        let lay_out = |provided: &Provided| {
            with_occupancy(|occupancy| {
                kerngraph_plan::layout(graph, &self.0.target, options, provided, occupancy)
            })
        };
        let layout = lay_out(&provided)?;
        let buffers = layout.roots.iter().filter_map(|root| match &root.kind {
            RootKind::Buffer(memory) if root.bytes > 0 => Some(Allocation::of(memory)),
            _ => None,
        });
        let mut buffers: Vec<_> = buffers.collect();
        buffers.sort_by_key(|memory| memory.extent.start);
        let (aliases, mut rest) = (&mut provided.aliases, &buffers[..]);
        while let Some(first) = rest.first() {
            let (mut count, mut end) = (1, first.extent.end);
            while let Some(next) = rest.get(count).filter(|next| next.extent.start < end) {
                (count, end) = (count + 1, end.max(next.extent.end));
            }
            let (group, later) = rest.split_at(count);
            if count > 1 {
                let whole = self.join(group, first.extent.start..end);
                aliases.extend(group.iter().map(|part| {
                    let offset = part.address - whole.address;
                    (part.facts.id, (whole.clone() as Arc<dyn Memory>, offset))
                }));
            }
            rest = later;
        }
        if aliases.is_empty() {
            return Ok(layout);
        }
        lay_out(&provided)
    }

    /// An allocation that covers its parts, and keeps them alive.
    fn join(&self, parts: &[Arc<Allocation>], extent: Range<u64>) -> Arc<Allocation> {
        let facts = || parts.iter().map(|part| &part.facts);
        // The planner judges alignment by offsets, so they count from an address that suits all parts.
        let align = facts().map(|facts| facts.align).max().unwrap_or(1);
        let address = extent.start - extent.start % align;
        let variable = facts().find(|facts| facts.space == Space::Variable);
        let space = variable.unwrap_or(&parts[0].facts).space;
        let owner = Box::new(parts.to_vec());
        let mut whole = Allocation::describing(self, space, address, extent.end - address, owner);
        whole.extent = extent;
        let mut names: Vec<_> = facts().filter_map(|it| it.name.get().cloned()).collect();
        names.dedup();
        names.truncate(NAMES);
        if !names.is_empty() {
            whole.facts.name.get_or_init(|| names.join("+"));
        }
        Arc::new(whole)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_search_finds_exactly_the_ranges_that_overlap() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut range = || {
            let (start, longest) = (rng.u64(..500), 1 << rng.u32(..9));
            start..start + rng.u64(..longest)
        };
        let (ranges, mut extents) = ([(); 200].map(|()| range()), Extents::new());
        for (id, range) in (0..).zip(&ranges) {
            extents.insert(id, range, id as usize);
        }
        for wanted in [(); 200].map(|()| range()) {
            let mut found: Vec<_> = extents.overlapping(&wanted).copied().collect();
            found.sort_unstable();
            let shares = |&id: &usize| ranges[id].clone().any(|at| wanted.contains(&at));
            assert_eq!(found, (0..200).filter(shares).collect::<Vec<_>>());
        }
    }
}
