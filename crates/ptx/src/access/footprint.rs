//! Which threads of a launch touch which bytes.

use std::sync::{Arc, OnceLock};

use super::Site;
use super::kernel::GlobalAccess;
use super::math::{Bounds, Constraint, LinearForm};
use super::overlap::{self, OverlapSearch, OwnerLayout, ThreadDistance};

/// The three dimensions of a block, then those of the grid. None is 0.
pub(super) type LaunchShape = [u32; 6];

/// Each solution of the constraints is a thread that may touch `bytes` bytes from `offset`.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct AccessPattern {
    /// The first six are `%tid` and `%ctaid`.
    pub variables: Vec<Bounds>,
    pub constraints: Vec<Constraint>,
    pub offset: LinearForm,
    pub bytes: i128,
    /// Whether the offset is free of unknown values.
    pub is_understood: bool,
}

/// A pattern at an address, with an instruction for each way in which it is accessed.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct PlacedAccess {
    pub base: i128,
    pub pattern: Arc<AccessPattern>,
    /// The first and the last byte.
    pub range: Bounds,
    site: Arc<Site>,
    write: Option<Arc<Site>>,
    cached_read: Option<Arc<Site>>,
}

impl PlacedAccess {
    pub fn new(
        access: &GlobalAccess,
        base: i128,
        pattern: Arc<AccessPattern>,
        range: Bounds,
    ) -> Self {
        Self {
            base,
            pattern,
            range,
            site: access.site.clone(),
            write: access.mode.writes.then(|| access.site.clone()),
            cached_read: access.mode.cached.then(|| access.site.clone()),
        }
    }

    /// What decides the bytes that each thread touches.
    pub fn key(&self) -> (i128, i128, &Arc<AccessPattern>) {
        (self.range.lo, self.base, &self.pattern)
    }

    fn main_site(&self) -> Site {
        Site::clone(self.write.as_ref().unwrap_or(&self.site))
    }
}

/// Accesses whose ranges overlap, directly or through others. They are usually those of one array.
#[derive(Debug)]
struct AccessGroup {
    accesses: Vec<PlacedAccess>,
    range: Bounds,
    is_written: bool,
    layout: Option<OwnerLayout>,
    /// Whether no two threads touch one byte, even to read it.
    is_private: OnceLock<bool>,
}

impl PartialEq for AccessGroup {
    fn eq(&self, other: &Self) -> bool {
        self.accesses == other.accesses
    }
}

impl Eq for AccessGroup {}

impl std::hash::Hash for AccessGroup {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        // Equal groups have equal ranges, and those tell most groups apart.
        (self.range, self.is_written, self.accesses.len()).hash(state);
    }
}

impl AccessGroup {
    /// Whether a common layout or equal accesses show that each byte belongs to one thread.
    fn has_same_owners(&self, other: &Self, shape: LaunchShape) -> bool {
        if self.layout.is_some() && self.layout == other.layout {
            return true;
        }
        let keys = self.accesses.iter().map(PlacedAccess::key);
        keys.eq(other.accesses.iter().map(PlacedAccess::key))
            && *self
                .is_private
                .get_or_init(|| overlap::is_private(&self.accesses, shape))
    }

    /// The pairs of accesses whose ranges overlap and of which one writes.
    fn conflicting<'g>(&'g self, other: &'g Self) -> impl Iterator<Item = [&'g PlacedAccess; 2]> {
        let pairs = self
            .accesses
            .iter()
            .flat_map(|a| other.accesses.iter().map(move |b| [a, b]));
        pairs.filter(|[a, b]| {
            (a.write.is_some() || b.write.is_some()) && a.range.intersects(b.range)
        })
    }
}

/// Which threads of one launch touch which bytes of global memory.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Footprint {
    shape: LaunchShape,
    /// In the order of their ranges, which are disjoint.
    groups: Arc<[AccessGroup]>,
}

/// How far apart the threads can be that touch a byte which one of them writes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Sharing {
    /// There is no such byte.
    None,
    /// The threads have the same coordinates in both launches.
    SameThread,
    /// They are in the same block.
    SameBlock,
    /// They may be in different blocks.
    CrossBlock {
        /// The access of the first footprint.
        first: Site,
        /// The access of the second.
        second: Site,
        /// Whether both addresses were understood. If not, the sharing may be only apparent.
        understood: bool,
    },
}

/// The most accesses that a group keeps apart, which bounds the time to compare two groups.
const MAX_GROUP: usize = 512;

impl Footprint {
    pub(super) fn new(shape: LaunchShape, mut accesses: Vec<PlacedAccess>) -> Self {
        accesses.sort_by(|a, b| a.key().cmp(&b.key()));
        accesses.dedup_by(|later, kept| {
            let is_equal = later.key() == kept.key();
            if is_equal {
                kept.write = kept.write.take().or(later.write.take());
                kept.cached_read = kept.cached_read.take().or(later.cached_read.take());
            }
            is_equal
        });
        let mut groups: Vec<AccessGroup> = Vec::new();
        for access in accesses {
            match groups
                .last_mut()
                .filter(|it| it.range.intersects(access.range))
            {
                Some(group) => {
                    group.range = group.range.hull(access.range);
                    group.accesses.push(access);
                }
                None => groups.push(AccessGroup {
                    range: access.range,
                    accesses: vec![access],
                    is_written: false,
                    layout: None,
                    is_private: OnceLock::new(),
                }),
            }
        }
        for group in &mut groups {
            group.is_written = group.accesses.iter().any(|it| it.write.is_some());
            group.layout = OwnerLayout::of(&group.accesses, shape);
            if group.accesses.len() > MAX_GROUP {
                group.accesses = vec![summary(group, shape)];
            }
        }
        let groups = groups.into();
        Self { shape, groups }
    }

    /// Whether any thread may write to some of these addresses.
    pub fn may_write(&self, addresses: &std::ops::Range<u64>) -> bool {
        let (start, end) = (i128::from(addresses.start), i128::from(addresses.end));
        let mut accesses = self.groups.iter().flat_map(|group| &group.accesses);
        accesses.any(|it| it.write.is_some() && it.range.lo < end && start <= it.range.hi)
    }

    /// The pairs of groups whose ranges overlap and of which one is written.
    fn meeting<'f>(&'f self, other: &'f Self) -> impl Iterator<Item = [&'f AccessGroup; 2]> {
        let (mut own, mut others) = (
            self.groups.iter().peekable(),
            other.groups.iter().peekable(),
        );
        let pairs = std::iter::from_fn(move || {
            let (a, b) = (*own.peek()?, *others.peek()?);
            _ = if a.range.hi < b.range.hi {
                own.next()
            } else {
                others.next()
            };
            Some([a, b])
        });
        pairs.filter(|[a, b]| (a.is_written || b.is_written) && a.range.intersects(b.range))
    }

    /// How the threads of two launches of one shape share bytes that at least one of them writes.
    /// It is symmetric but for the sites. A footprint with itself tells of a launch that repeats.
    /// With different shapes, any sharing counts as between blocks.
    pub fn sharing(&self, other: &Self) -> Sharing {
        let shape = (self.shape == other.shape).then_some(self.shape);
        let mut farthest = None;
        for [own, others] in self.meeting(other) {
            if shape.is_some_and(|shape| own.has_same_owners(others, shape)) {
                farthest = farthest.max(Some(ThreadDistance::SameThread));
                continue;
            }
            // The search is bounded, so it must not depend on which footprint comes first.
            let order = |group: &'_ AccessGroup| {
                Vec::from_iter(group.accesses.iter().map(|it| it.write.is_some()))
            };
            let keys = own.accesses.iter().map(PlacedAccess::key);
            let by_keys = keys.cmp(others.accesses.iter().map(PlacedAccess::key));
            let is_swapped = by_keys.then_with(|| order(own).cmp(&order(others))).is_gt();
            let (first, second) = if is_swapped {
                (others, own)
            } else {
                (own, others)
            };
            let (search, mut found) = (OverlapSearch::new(), None);
            for pair in first.conflicting(second) {
                found = found.max(search.distance(pair, shape, found));
                if found == Some(ThreadDistance::CrossBlock) {
                    return Sharing::CrossBlock {
                        first: pair[usize::from(is_swapped)].main_site(),
                        second: pair[usize::from(!is_swapped)].main_site(),
                        understood: !search.gave_up()
                            && pair.iter().all(|it| it.pattern.is_understood),
                    };
                }
            }
            farthest = farthest.max(found);
        }
        match farthest {
            None => Sharing::None,
            Some(ThreadDistance::SameThread) => Sharing::SameThread,
            Some(_) => Sharing::SameBlock,
        }
    }

    /// A read of this launch, by a non-coherent load or from constant memory, of a byte that any
    /// thread of `other` may write. The shapes may differ.
    pub fn cached_read_of(&self, other: &Self) -> Option<Site> {
        let search = OverlapSearch::new();
        let mut pairs = self.meeting(other).flat_map(|[a, b]| {
            let has_any = b.is_written && a.accesses.iter().any(|it| it.cached_read.is_some());
            has_any.then(|| a.conflicting(b)).into_iter().flatten()
        });
        pairs.find_map(|[read, write]| {
            let site = read
                .cached_read
                .as_deref()
                .filter(|_| write.write.is_some())?;
            search.may_overlap([read, write]).then(|| site.clone())
        })
    }

    /// Whether the two may touch a common byte that one of them writes. The shapes may differ.
    pub fn conflicts(&self, other: &Self) -> bool {
        let search = OverlapSearch::new();
        let mut pairs = self.meeting(other).flat_map(|[a, b]| a.conflicting(b));
        pairs.any(|pair| search.may_overlap(pair))
    }
}

/// One access by any thread to any byte of a group's range.
fn summary(group: &AccessGroup, shape: LaunchShape) -> PlacedAccess {
    let accesses = || group.accesses.iter();
    PlacedAccess {
        base: group.range.lo,
        pattern: Arc::new(AccessPattern::anywhere_in(group.range, shape)),
        range: group.range,
        site: group.accesses[0].site.clone(),
        write: accesses().find_map(|it| it.write.clone()),
        cached_read: accesses().find_map(|it| it.cached_read.clone()),
    }
}

impl AccessPattern {
    /// Any thread may touch any byte of a range, whose start is the base.
    pub fn anywhere_in(range: Bounds, shape: LaunchShape) -> Self {
        let coordinates = shape.map(|size| Bounds::new(0, i128::from(size) - 1));
        Self {
            variables: coordinates
                .into_iter()
                .chain([range.shifted(-range.lo)])
                .collect(),
            constraints: Vec::new(),
            offset: LinearForm::variable(shape.len()),
            bytes: 1,
            is_understood: false,
        }
    }
}
