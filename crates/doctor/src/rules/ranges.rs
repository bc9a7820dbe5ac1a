//! Allocations by address, and the addresses in a node.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;

use super::Site;
use crate::finding::Certainty;
use crate::record::Work;

/// Past so many allocations, the freed ones that no executable refers to are forgotten.
const REMEMBERED: usize = 1 << 16;

#[derive(Debug)]
pub struct Allocation<Kind> {
    end: u64,
    pub bytes: u64,
    pub kind: Kind,
    pub made: Site,
    pub freed: OnceCell<Site>,
}

impl<Kind> Allocation<Kind> {
    pub fn range(&self) -> Range<u64> {
        self.end.saturating_sub(self.bytes)..self.end
    }

    pub fn is_live(&self) -> bool {
        self.freed.get().is_none()
    }

    /// Whether it was freed before a node was `made`, as far as that is known.
    pub fn is_stale_for(&self, made: Option<&Site>) -> bool {
        let freed = self.freed.get();
        freed.is_some_and(|freed| made.is_none_or(|made| freed.time < made.time))
    }
}

/// The latest allocation at each address, freed or not. None overlap.
#[derive(Debug)]
pub struct Ranges<Kind> {
    by_start: BTreeMap<u64, Rc<Allocation<Kind>>>,
    sweep_at: usize,
}

impl<Kind> Default for Ranges<Kind> {
    fn default() -> Self {
        Self {
            by_start: BTreeMap::new(),
            sweep_at: 0,
        }
    }
}

impl<Kind> Ranges<Kind> {
    pub fn at(&self, address: u64) -> Option<&Rc<Allocation<Kind>>> {
        let (_, allocation) = self.by_start.range(..=address).next_back()?;
        (address < allocation.end).then_some(allocation)
    }

    pub fn starting_in(&self, range: Range<u64>) -> impl Iterator<Item = &Rc<Allocation<Kind>>> {
        self.by_start.range(range).map(|(_, found)| found)
    }

    pub fn live(&self) -> impl Iterator<Item = &Rc<Allocation<Kind>>> {
        self.by_start
            .values()
            .filter(|allocation| allocation.is_live())
    }

    pub fn starting_at(&self, address: u64) -> Option<&Rc<Allocation<Kind>>> {
        self.by_start.get(&address)
    }

    /// These addresses now have another owner.
    pub fn forget(&mut self, address: u64, bytes: u64) {
        let end = address.saturating_add(bytes);
        while let Some((&start, last)) = self.by_start.range(..end).next_back()
            && last.end > address
        {
            self.by_start.remove(&start);
        }
    }

    pub fn insert(&mut self, address: u64, bytes: u64, kind: Kind, site: &Site) {
        self.forget(address, bytes);
        if self.by_start.len() > self.sweep_at + REMEMBERED {
            self.by_start.retain(|_, kept| kept.is_live());
            self.sweep_at = self.by_start.len();
        }
        let allocation = Allocation {
            end: address.saturating_add(bytes),
            bytes,
            kind,
            made: site.clone(),
            freed: OnceCell::new(),
        };
        self.by_start.insert(address, Rc::new(allocation));
    }
}

/// An address in a node.
#[derive(Clone, Copy, Debug)]
pub struct Use {
    pub address: u64,
    /// The kernel's argument, and whether the address is all of it.
    pub argument: Option<(usize, bool)>,
    /// The driver was asked, and has no memory there.
    pub unmapped: bool,
}

/// A use, and the allocation that it meant when its node was made.
pub type Reference<Kind> = (Use, Rc<Allocation<Kind>>);

impl Use {
    /// Those of a node's own work.
    pub fn all_in(work: &Work) -> Vec<Self> {
        let plain = |address| Self {
            address,
            argument: None,
            unmapped: false,
        };
        match work {
            Work::Kernel(kernel) => Vec::from_iter(kernel.addresses.iter().map(|word| Self {
                address: word.address,
                argument: Some((word.argument, word.whole)),
                unmapped: word.unmapped,
            })),
            Work::Copy { from, to, .. } => vec![plain(from.address), plain(to.address)],
            Work::Memset { address, .. } => vec![plain(*address)],
            _ => Vec::new(),
        }
    }

    pub fn words(&self, work: &Work) -> String {
        match (self.argument, work) {
            (Some((at, true)), _) => {
                format!("argument {} of {}", at.saturating_add(1), work.words())
            }
            (Some((at, false)), _) => format!(
                "part of argument {} of {}",
                at.saturating_add(1),
                work.words()
            ),
            // The driver may no longer know what kind of memory it was.
            (None, Work::Copy { .. }) => "a copy".into(),
            (None, _) => work.words(),
        }
    }

    /// How sure it is that the node touches the address, and why no surer.
    pub fn certainty(&self) -> (Certainty, &'static str) {
        match self.argument {
            None => (Certainty::Certain, ""),
            Some((_, true)) => (
                Certainty::Likely,
                "kernel arguments are untyped, and the kernel may not use this one",
            ),
            Some((_, false)) => (
                Certainty::Possible,
                "kernel arguments are untyped, and these 8 bytes of a struct may be padding",
            ),
        }
    }
}
