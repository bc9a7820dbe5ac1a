//! The program's allocations, and graphs that refer to memory they should not.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use kerngraph_plan::diagnostic::counted;
use rustc_hash::FxHashMap;

use super::pageable::Sources;
use super::{Found, Site};
use crate::finding::{Certainty, Code};
use crate::record::Work;

/// Past so many allocations, the freed ones that no executable refers to are forgotten.
const REMEMBERED: usize = 1 << 16;

#[derive(Debug)]
struct Allocation {
    end: u64,
    bytes: u64,
    mapping: bool,
    made: Site,
    freed: OnceCell<Site>,
}

/// An address in a node, and the allocation that it meant when the node was made.
#[derive(Debug)]
pub struct Reference {
    address: u64,
    /// The kernel's argument, and whether the address is all of it.
    argument: Option<(usize, bool)>,
    allocation: Rc<Allocation>,
}

#[derive(Debug, Default)]
pub struct Memory {
    /// The latest allocation at each address, freed or not. None overlap.
    by_start: BTreeMap<u64, Rc<Allocation>>,
    /// One thread was given these addresses before another's free of them was recorded.
    overtaken: FxHashMap<u64, Rc<Allocation>>,
    sweep_at: usize,
    pub sources: Sources,
    /// Counts what could make a launch wrong that was right before.
    pub frees: u64,
}

impl Memory {
    fn at(&self, address: u64) -> Option<&Rc<Allocation>> {
        let (_, allocation) = self.by_start.range(..=address).next_back()?;
        (address < allocation.end).then_some(allocation)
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

    pub fn allocated(&mut self, address: u64, bytes: u64, mapping: bool, site: &Site) {
        if let Some(old) = self.by_start.get(&address)
            && old.freed.get().is_none()
            && !mapping
        {
            self.overtaken.insert(address, old.clone());
        }
        self.forget(address, bytes);
        if self.by_start.len() > self.sweep_at + REMEMBERED {
            self.by_start.retain(|_, kept| kept.freed.get().is_none());
            self.sweep_at = self.by_start.len();
        }
        let allocation = Allocation {
            end: address.saturating_add(bytes),
            bytes,
            mapping,
            made: site.clone(),
            freed: OnceCell::new(),
        };
        self.by_start.insert(address, Rc::new(allocation));
    }

    pub fn freed(&mut self, address: u64, bytes: Option<u64>, site: &Site) {
        self.frees += 1;
        let overtaken = self.overtaken.remove(&address);
        let range = address..address.saturating_add(bytes.unwrap_or(1));
        let current = self.by_start.range(range).filter(|_| overtaken.is_none());
        for allocation in current.map(|(_, found)| found).chain(&overtaken) {
            allocation.freed.get_or_init(|| site.clone());
        }
    }

    pub fn source_lost(&mut self, address: u64, stack: u64, site: &Site) {
        self.frees += 1;
        self.sources.lost(address, stack, site);
    }

    /// The allocations that a node's own work refers to.
    pub fn references(&self, work: &Work, made: Option<&Site>) -> Vec<Reference> {
        // What was freed before the node was made is another memory's address by now, or padding
        // in a struct, unless the driver confirms that nothing is there.
        let refer = |address, argument, unmapped: bool| {
            let allocation = self.at(address)?.clone();
            let stale = allocation
                .freed
                .get()
                .is_some_and(|freed| !unmapped && made.is_none_or(|made| freed.time < made.time));
            (!stale).then_some(Reference {
                address,
                argument,
                allocation,
            })
        };
        let found: Vec<_> = match work {
            Work::Kernel(kernel) => kernel
                .addresses
                .iter()
                .map(|word| {
                    refer(
                        word.address,
                        Some((word.argument, word.whole)),
                        word.unmapped,
                    )
                })
                .collect(),
            Work::Copy { from, to, .. } => [from, to].map(|e| refer(e.address, None, false)).into(),
            Work::Memset { address, .. } => vec![refer(*address, None, false)],
            _ => Vec::new(),
        };
        found.into_iter().flatten().collect()
    }

    /// How sure it is that the reference dangles, and what has taken its address.
    fn dangles(&self, reference: &Reference) -> Option<(Certainty, Option<&Site>)> {
        reference.allocation.freed.get()?;
        let heir = self.at(reference.address);
        match (heir.filter(|a| a.freed.get().is_none()), reference.argument) {
            // Mapping memory again under a graph is what those calls are for.
            (Some(heir), _) if heir.mapping => None,
            (Some(heir), _) => Some((Certainty::Possible, Some(&heir.made))),
            (None, None) => Some((Certainty::Certain, None)),
            (None, Some((_, true))) => Some((Certainty::Likely, None)),
            (None, Some((_, false))) => Some((Certainty::Possible, None)),
        }
    }

    /// The surest reference of a launch to freed memory. Each comes with its node.
    pub fn check<'a>(
        &self,
        launch: &Site,
        references: impl Iterator<Item = (&'a Reference, &'a Work, Option<&'a Site>)>,
    ) -> Option<Found> {
        let dangling: Vec<_> = references
            .filter_map(|found| Some((self.dangles(found.0)?, found)))
            .collect();
        let surest = dangling.iter().rev().max_by_key(|((sure, _), _)| *sure)?;
        let &((certainty, heir), (reference, work, made)) = surest;
        let node = match (reference.argument, work) {
            (Some((at, true)), _) => format!("argument {} of {}", at + 1, work.words()),
            (Some((at, false)), _) => format!("part of argument {} of {}", at + 1, work.words()),
            // The driver no longer knows what kind of memory it was.
            (None, Work::Copy { .. }) => "a copy".into(),
            (None, _) => work.words(),
        };
        let allocation = &reference.allocation;
        let size = counted(allocation.bytes, "byte");
        let message = format!("this graph is launched, but {node} refers to freed memory");
        let mut finding = Found::error(Code::FreedMemory, launch, message)
            .about(node)
            .related(made, "the node got its address here")
            .related(
                &allocation.made,
                format!("the memory, {size}, was allocated here"),
            )
            .related(allocation.freed.get(), "and freed here")
            .related(heir, "the address now belongs to this allocation");
        if dangling.len() > 1 {
            let all = dangling.len();
            finding = finding.note(format!("{all} addresses in this graph lie in freed memory"));
        }
        let finding = match certainty {
            Certainty::Certain => finding,
            _ if heir.is_some() => {
                finding.unsure(certainty, "the new allocation may be the one that is meant")
            }
            Certainty::Likely => finding.unsure(
                certainty,
                "kernel arguments are untyped, and the kernel may not use this one",
            ),
            Certainty::Possible => finding.unsure(
                certainty,
                "kernel arguments are untyped, and these 8 bytes of a struct may be padding",
            ),
        };
        Some(finding.help(
            "a graph keeps the addresses that it was built with: keep the memory until its last \
             launch, or give it new ones with cudaGraphExecUpdate or cudaGraphExecNodeSetParams",
        ))
    }
}
