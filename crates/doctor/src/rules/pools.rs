//! Graphs that refer to memory which PyTorch or CuPy has taken back into its pool.
//!
//! What a capture allocates is the graph's own. PyTorch keeps that in a private pool, so its release
//! means nothing. CuPy does not, so there it is a fault once another array has the memory.

use std::rc::Rc;

use kerngraph_plan::diagnostic::counted;

use super::executables::Step;
use super::ranges::{Ranges, Reference, Use};
use super::{Found, Site};
use crate::finding::{Certainty, Code};
use crate::record::{Framework, Work};

#[derive(Debug)]
pub struct Block {
    framework: Framework,
    in_capture: bool,
}

impl Block {
    pub fn is_in_private_pool(&self) -> bool {
        self.in_capture && self.framework == Framework::PyTorch
    }
}

#[derive(Debug, Default)]
pub struct Pools {
    pub blocks: Ranges<Block>,
    pub changes: u64,
}

impl Pools {
    pub fn taken(
        &mut self,
        address: u64,
        bytes: u64,
        framework: Framework,
        in_capture: bool,
        site: &Site,
    ) {
        self.changes += u64::from(framework == Framework::CuPy);
        self.blocks.insert(
            address,
            bytes,
            Block {
                framework,
                in_capture,
            },
            site,
        );
    }

    pub fn released(&mut self, address: u64, site: &Site) {
        if let Some(block) = self.blocks.starting_at(address) {
            // Most blocks are in no graph, and their release should not cost a walk over one.
            self.changes += u64::from(Rc::strong_count(block) > 1);
            block.freed.get_or_init(|| site.clone());
        }
    }

    /// The blocks that a node's own work refers to.
    pub fn references(&self, work: &Work, made: Option<&Site>) -> Vec<Reference<Block>> {
        let refer = |used: Use| {
            let block = self.blocks.at(used.address)?;
            let meant = match block.kind.in_capture {
                true => block.kind.framework == Framework::CuPy,
                false => block.made.time < made?.time,
            };
            (meant && !block.is_stale_for(made)).then(|| (used, block.clone()))
        };
        Use::all_in(work).into_iter().filter_map(refer).collect()
    }

    /// If the block is released, what has its memory now.
    fn dangles(&self, (used, block): &Reference<Block>) -> Option<Option<&Site>> {
        block.freed.get()?;
        let heir = self.blocks.at(used.address).filter(|heir| heir.is_live());
        let is_foreign = heir.is_some_and(|heir| !heir.kind.in_capture);
        (is_foreign || !block.kind.in_capture).then(|| heir.map(|heir| &heir.made))
    }

    /// The surest reference of a launch to a released block.
    pub fn check(&self, launch: &Site, steps: &[&Step]) -> Option<Found> {
        let references = steps
            .iter()
            .flat_map(|step| step.blocks.iter().map(move |it| (it, step)));
        let dangling = references.filter_map(|(it, step)| Some((it, step, self.dangles(it)?)));
        let dangling = Vec::from_iter(dangling);
        let surest = dangling
            .iter()
            .rev()
            .max_by_key(|((used, _), ..)| used.certainty().0)?;
        let &((used, block), step, heir) = surest;
        let (framework, thing, assign) = match block.kind.framework {
            Framework::PyTorch => ("PyTorch", "tensor", "x.copy_(new)"),
            Framework::CuPy => ("CuPy", "array", "x[...] = new"),
        };
        let (node, size) = (used.words(&step.work), counted(block.bytes, "byte"));
        let message = format!(
            "this graph is launched, but {node} refers to memory that {framework} has taken back"
        );
        let mut finding = Found::error(Code::ReleasedMemory, launch, message)
            .about(node)
            .related(&step.made, "the node got its address here")
            .related(
                block.made.known(),
                format!("the {thing}'s memory, {size}, was allocated here"),
            )
            .related(block.freed.get().and_then(Site::known), "and released here")
            .related(
                heir.and_then(Site::known),
                format!("it now belongs to this {thing}"),
            );
        if dangling.len() > 1 {
            let all = dangling.len();
            finding = finding.note(format!(
                "{all} addresses in this graph lie in released memory"
            ));
        }
        let finding = match used.certainty() {
            (Certainty::Certain, _) if heir.is_none() => finding,
            (Certainty::Certain, _) => finding.hint(
                Certainty::Likely,
                &format!("the new {thing} may be the one that is meant"),
            ),
            (certainty, why) => finding.hint(certainty, why),
        };
        Some(finding.help(match block.kind.in_capture {
            true => "CuPy takes back the temporaries of a capture: capture inside \
                     cupy.cuda.using_allocator(pool.malloc), with a MemoryPool that lives as long \
                     as the graph and serves nothing else"
                .into(),
            false => format!(
                "a graph keeps addresses, not {thing}s: hold each one that it uses until its last \
                 launch, and give it new values in place, with {assign} and not x = new"
            ),
        }))
    }
}
