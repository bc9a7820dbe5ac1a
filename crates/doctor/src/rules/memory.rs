//! The program's allocations, and graphs that refer to those that are freed.

use std::rc::Rc;

use kerngraph_plan::diagnostic::counted;
use rustc_hash::FxHashMap;

use super::executables::Step;
use super::pageable::Sources;
use super::pools::Pools;
use super::ranges::{Allocation, Ranges, Reference, Use};
use super::{Found, Site};
use crate::finding::{Certainty, Code};
use crate::record::Work;

#[derive(Debug)]
pub struct FromDriver {
    /// It gives memory to addresses that the program chose.
    mapping: bool,
}

#[derive(Debug, Default)]
pub struct Memory {
    pub allocations: Ranges<FromDriver>,
    /// One thread was given these addresses before another's free of them was recorded.
    overtaken: FxHashMap<u64, Rc<Allocation<FromDriver>>>,
    frees: u64,
    pub sources: Sources,
    pub pools: Pools,
}

impl Memory {
    /// Counts what could make a launch wrong that was right before.
    pub fn changes(&self) -> u64 {
        self.frees + self.sources.changes + self.pools.changes
    }

    pub fn allocated(&mut self, address: u64, bytes: u64, mapping: bool, site: &Site) {
        if let Some(old) = self.allocations.starting_at(address)
            && old.is_live()
            && !mapping
        {
            self.overtaken.insert(address, old.clone());
        }
        self.allocations
            .insert(address, bytes, FromDriver { mapping }, site);
    }

    pub fn freed(&mut self, address: u64, bytes: Option<u64>, site: &Site) {
        self.frees += 1;
        let overtaken = self.overtaken.remove(&address);
        let range = address..address.saturating_add(bytes.unwrap_or(1));
        let current = self
            .allocations
            .starting_in(range)
            .filter(|_| overtaken.is_none());
        for allocation in current.chain(&overtaken) {
            allocation.freed.get_or_init(|| site.clone());
        }
    }

    /// The allocations that a node's own work refers to.
    pub fn references(&self, work: &Work, made: Option<&Site>) -> Vec<Reference<FromDriver>> {
        // What was freed before the node was made is another memory's address by now, or padding
        // in a struct, unless the driver confirms that nothing is there.
        let refer = |used: Use| {
            let allocation = self.allocations.at(used.address)?;
            (used.unmapped || !allocation.is_stale_for(made)).then(|| (used, allocation.clone()))
        };
        Use::all_in(work).into_iter().filter_map(refer).collect()
    }

    /// How sure it is that the reference dangles, and what has taken its address.
    fn dangles(
        &self,
        (used, allocation): &Reference<FromDriver>,
    ) -> Option<(Certainty, Option<&Site>)> {
        allocation.freed.get()?;
        match self
            .allocations
            .at(used.address)
            .filter(|heir| heir.is_live())
        {
            // Mapping memory again under a graph is what those calls are for.
            Some(heir) if heir.kind.mapping => None,
            Some(heir) => Some((Certainty::Possible, Some(&heir.made))),
            None => Some((used.certainty().0, None)),
        }
    }

    /// The surest reference of a launch to freed memory.
    pub fn check(&self, launch: &Site, steps: &[&Step]) -> Option<Found> {
        let references = steps
            .iter()
            .flat_map(|step| step.references.iter().map(move |it| (it, step)));
        let dangling: Vec<_> = references
            .filter_map(|found| Some((self.dangles(found.0)?, found)))
            .collect();
        let surest = dangling.iter().rev().max_by_key(|((sure, _), _)| *sure)?;
        let &((certainty, heir), ((used, allocation), step)) = surest;
        let node = used.words(&step.work);
        let size = counted(allocation.bytes, "byte");
        let message = format!("this graph is launched, but {node} refers to freed memory");
        let mut finding = Found::error(Code::FreedMemory, launch, message)
            .about(node)
            .related(&step.made, "the node got its address here")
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
            _ => finding.unsure(certainty, used.certainty().1),
        };
        Some(finding.help(
            "a graph keeps the addresses that it was built with: keep the memory until its last \
             launch, or give it new ones with cudaGraphExecUpdate or cudaGraphExecNodeSetParams",
        ))
    }
}
