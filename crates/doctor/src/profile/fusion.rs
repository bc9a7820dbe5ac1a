//! Finds the runs of kernels that the library could fuse, with the analysis that it uses itself.

use std::fs::File;
use std::rc::Rc;
use std::sync::Arc;

use kerngraph_fatbin::Kind;
use kerngraph_plan::kernel_ptx::KernelPtx;
use kerngraph_ptx::Generator;
use kerngraph_ptx::access::{Footprint, Sharing};
use rustc_hash::FxHashMap;

use super::nodes::{Node, Nodes};
use crate::stack::Frame;

/// A shorter run is not worth the advice, and a longer one is more than one fused kernel.
const SHORTEST: usize = 3;
const LONGEST: usize = 64;
/// The most PTX that is read of one file.
const MOST_PTX: usize = 64 << 20;

/// Finds a kernel's PTX in the file whose code launched it.
#[derive(Debug, Default)]
pub struct Fuser {
    sm: u32,
    texts: FxHashMap<String, Vec<String>>,
    kernels: FxHashMap<String, Option<Rc<KernelPtx>>>,
}

impl Fuser {
    /// `sm` is the compute capability: 90 for 9.0.
    pub fn new(sm: u32) -> Self {
        Self {
            sm,
            ..Self::default()
        }
    }

    /// Each run has its nodes in order. `frames` gives those of a stack.
    pub fn runs(
        &mut self,
        nodes: &Nodes,
        frames: &mut dyn FnMut(u64) -> Rc<[Frame]>,
    ) -> Vec<Vec<usize>> {
        let all = &nodes.all;
        let mut dependents = vec![0; all.len()];
        (all.iter().flat_map(|node| &node.before.shown)).for_each(|&at| dependents[at] += 1);
        let shape = |at: usize| all[at].launch.as_ref().map(|launch| launch.shape);
        let are_neighbours = |&a: &usize, &b: &usize| {
            (shape(a).is_some() && shape(a) == shape(b) && all[a].container == all[b].container)
                && (all[b].before.shown == [a] && dependents[a] == 1)
        };
        let positions = Vec::from_iter(0..all.len());
        let mut runs = Vec::new();
        for chain in (positions.chunk_by(are_neighbours)).filter(|chain| chain.len() >= SHORTEST) {
            let (mut run, mut members) = (Vec::new(), Vec::<Arc<Footprint>>::new());
            for &at in chain {
                let footprint = self.footprint(&all[at], &frames(all[at].stack));
                let is_one_block = shape(at).is_some_and(|[grid, _]| grid == [1; 3]);
                let fits = footprint.as_ref().is_some_and(|new| {
                    let crosses = |old: &Arc<Footprint>| {
                        matches!(old.sharing(new), Sharing::CrossBlock { .. })
                    };
                    run.len() < LONGEST && (is_one_block || !members.iter().any(crosses))
                });
                if !fits {
                    runs.push(std::mem::take(&mut run));
                    members.clear();
                }
                run.extend(footprint.as_ref().map(|_| at));
                members
                    .extend(footprint.filter(|new| !members.iter().any(|it| Arc::ptr_eq(it, new))));
            }
            runs.push(run);
        }
        runs.retain(|run| run.len() >= SHORTEST);
        runs
    }

    /// `None` unless the kernel can be part of a fused one.
    fn footprint(&mut self, node: &Node, frames: &[Frame]) -> Option<Arc<Footprint>> {
        let (launch, kernel) = (node.launch.as_ref()?, self.kernel(&node.name, frames)?);
        let fusable = kernel.fusable().ok()?;
        let arguments = Vec::from_iter(launch.arguments.iter().map(Vec::as_slice));
        (fusable.one_block_only.is_none() || launch.shape[0] == [1; 3])
            .then(|| kernel.footprint(launch.shape, &arguments, Vec::new()))
    }

    fn kernel(&mut self, symbol: &str, frames: &[Frame]) -> Option<Rc<KernelPtx>> {
        if !self.kernels.contains_key(symbol) {
            let file = frames.first()?.module.as_ref()?;
            let texts = self.texts.entry(file.clone());
            let texts = texts.or_insert_with(|| ptx_in(file, self.sm).unwrap_or_default());
            let declaration = format!(".entry {symbol}(");
            let found = texts.iter().find(|text| text.contains(&declaration));
            let found = found.and_then(|text| {
                let generator = Generator::for_loaded(text, false).ok()?;
                let entry = generator
                    .module()
                    .entries()
                    .iter()
                    .position(|it| it.name == symbol)?;
                Some(Rc::new(KernelPtx::new(
                    generator.into(),
                    entry,
                    Arc::default(),
                )))
            });
            self.kernels.insert(symbol.into(), found);
        }
        self.kernels[symbol].clone()
    }
}

fn ptx_in(file: &str, sm: u32) -> Option<Vec<String>> {
    // SAFETY: it is a program or a library that has just run. Changing such a file while it is in use
    // would crash that program too.
    let bytes = unsafe { memmap2::Mmap::map(&File::open(file).ok()?) }.ok()?;
    let (binaries, mut read) = (kerngraph_fatbin::find(&bytes), 0);
    let linked = binaries.iter().filter(|binary| !binary.relocatable);
    let texts = linked.filter_map(|binary| binary.best(Kind::Ptx, sm)?.ptx());
    let has_room = |text: &String| {
        read += text.len();
        read < MOST_PTX
    };
    Some(texts.take_while(has_room).collect())
}
