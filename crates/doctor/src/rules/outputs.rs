//! Tensors that a capture of PyTorch's has made, and that a launch overwrites before they are read.
//!
//! A graph's outputs are the blocks that its capture took and still held at the end. Its scratch memory is
//! the blocks that it took and released, which a later capture into the same pool can get for an output.

use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::executables::Step;
use super::pools::{Block, Pools};
use super::ranges::{Allocation, Use};
use super::{Found, Site};
use crate::finding::{Certainty, Code};
use crate::record::{Handle, What};

/// Fewer launches and as many reads happen by chance.
const LEAST_LAUNCHES: u64 = 3;

type Tensor = Rc<Allocation<Block>>;

#[derive(Debug, Default)]
struct GraphMemory {
    /// The time of its instantiation.
    made: u64,
    outputs: Vec<Tensor>,
    /// What it uses of the outputs of earlier captures.
    inputs: Vec<Tensor>,
    scratch: Vec<Range<u64>>,
}

/// What has happened to an output since its graph was first launched.
#[derive(Debug)]
struct Output {
    tensor: Tensor,
    /// The launches in a row with no read between them, and the last of those.
    launches: (u64, Site),
    /// The reads since then, for as long as all come from one line.
    reads: Option<(u64, Site)>,
    /// The launch of another graph that has written to its memory since.
    overwritten: Option<Site>,
}

#[derive(Debug, Default)]
pub struct Outputs {
    graphs: FxHashMap<Handle, GraphMemory>,
    /// By address.
    outputs: BTreeMap<u64, Output>,
    is_traced: bool,
}

impl Outputs {
    pub fn instantiated(&mut self, exec: Handle, steps: &[&Step], site: &Site, pools: &Pools) {
        let uses = steps.iter().flat_map(|step| Use::all_in(&step.work));
        let blocks = uses.filter_map(|used| pools.blocks.at(used.address));
        let blocks = blocks.filter(|block| block.kind.is_in_private_pool());
        let mut memory = GraphMemory {
            made: site.time,
            ..GraphMemory::default()
        };
        for block in BTreeMap::from_iter(blocks.map(|it| (it.range().start, it))).into_values() {
            match (block.made.captures == site.captures, block.is_live()) {
                (true, true) => memory.outputs.push(block.clone()),
                (true, false) => memory.scratch.push(block.range()),
                (false, true) => memory.inputs.push(block.clone()),
                (false, false) => {}
            }
        }
        self.graphs.insert(exec, memory);
        self.is_traced = true;
    }

    /// It is not told of captured work.
    pub fn apply(&mut self, what: &What, site: &Site) -> Vec<Found> {
        match *what {
            What::ExecDestroyed { exec } | What::Updated { exec, .. } => {
                _ = self.graphs.remove(&exec)
            }
            What::TraceEnded => (self.outputs, self.is_traced) = Default::default(),
            What::Launched { exec, .. } if self.is_traced => return self.launched(exec, site),
            What::Transferred { to, from, .. } => {
                let found = self.read(from, site);
                if let Some(written) = self.at(to) {
                    written.overwritten = None;
                }
                return Vec::from_iter(found);
            }
            What::Ran { ref work, .. } => {
                let uses = Use::all_in(work).into_iter();
                return uses
                    .filter_map(|used| self.read(used.address, site))
                    .collect();
            }
            _ => {}
        }
        Vec::new()
    }

    fn at(&mut self, address: u64) -> Option<&mut Output> {
        let (_, output) = self.outputs.range_mut(..=address).next_back()?;
        (output.tensor.is_live() && output.tensor.range().contains(&address)).then_some(output)
    }

    fn read(&mut self, address: u64, site: &Site) -> Option<Found> {
        let output = self.at(address)?;
        if let Some(launch) = output.overwritten.take() {
            return Some(shared_pool(site, &launch, &output.tensor));
        }
        let (count, first) = output.reads.get_or_insert_with(|| (0, site.clone()));
        *count += u64::from(first.stack == site.stack);
        None
    }

    fn launched(&mut self, exec: Handle, site: &Site) -> Vec<Found> {
        let (Some(graph), mut found) = (self.graphs.get(&exec), Vec::new()) else {
            return Vec::new();
        };
        for input in &graph.inputs {
            let output = self.outputs.get_mut(&input.range().start);
            if let Some(output) = output.filter(|it| Rc::ptr_eq(&it.tensor, input)) {
                found.extend(
                    (output.overwritten.take()).map(|launch| shared_pool(site, &launch, input)),
                );
                output.reads.get_or_insert_with(|| (0, site.clone()));
            }
        }
        for scratch in &graph.scratch {
            let below = self
                .outputs
                .range_mut(..scratch.end)
                .rev()
                .map(|(_, output)| output);
            let hit = below.take_while(|output| output.tensor.range().end > scratch.start);
            for output in hit.filter(|output| output.tensor.made.time > graph.made) {
                output.overwritten.get_or_insert_with(|| site.clone());
            }
        }
        for tensor in graph.outputs.iter().filter(|tensor| tensor.is_live()) {
            let old = self.outputs.remove(&tensor.range().start);
            let old = old.filter(|old| Rc::ptr_eq(&old.tensor, tensor));
            found.extend(old.as_ref().and_then(Output::held));
            let unread = old
                .filter(|old| old.reads.is_none())
                .map_or(0, |old| old.launches.0);
            let output = Output {
                tensor: tensor.clone(),
                launches: (unread + 1, site.clone()),
                reads: None,
                overwritten: None,
            };
            self.outputs.insert(tensor.range().start, output);
        }
        found
    }

    pub fn finish(&self) -> impl Iterator<Item = Found> {
        self.outputs.values().filter_map(Output::held)
    }
}

impl Output {
    /// One line has read it once for each launch, but only after the last.
    fn held(&self) -> Option<Found> {
        let ((launches, launch), (reads, read)) = (&self.launches, self.reads.as_ref()?);
        (reads == launches && *launches >= LEAST_LAUNCHES).then(|| {
            let message = format!(
                "this reads a graph's output {reads} times, after {launches} launches that each overwrote it"
            );
            Found::warning(Code::OutputOverwritten, read, message)
                .related(launch, "the graph was launched here")
                .related(self.tensor.made.known(), "the output was allocated here")
                .hint(Certainty::Possible, "the last result may be the one that is meant each time")
                .help("every launch writes the same tensor: keep output.clone(), and not the output itself")
        })
    }
}

fn shared_pool(read: &Site, launch: &Site, tensor: &Tensor) -> Found {
    let message =
        "this uses a graph's output after another graph of the same memory pool has overwritten it";
    Found::warning(Code::OutputOverwritten, read, message)
        .related(launch, "the other graph was launched here")
        .related(tensor.made.known(), "the output was allocated here, where the other graph keeps a temporary")
        .hint(Certainty::Possible, "it may only write the tensor")
        .help(
            "clone the output before the other graph is launched, launch the graphs in the order of their \
             captures, or give each a pool of its own",
        )
}
