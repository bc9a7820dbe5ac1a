//! What is known of a kernel from its PTX. Each part is worked out when it is first asked for.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use kerngraph_ptx::access::{Analysis, Footprint, LaunchValues};
use kerngraph_ptx::fuse::{CannotFuse, Fusable, Member};
use kerngraph_ptx::{Entry, Generator};
use rustc_hash::FxHashMap;

/// The most footprints that are kept for a kernel.
const FOOTPRINTS: usize = 512;

/// The addresses of a module's variables, by symbol.
pub type VariableAddresses = HashMap<String, u64>;

#[derive(Debug)]
pub struct KernelPtx {
    generator: Arc<Generator>,
    entry: usize,
    variables: Arc<VariableAddresses>,
    analysis: OnceLock<Analysis>,
    fusable: OnceLock<Result<Fusable, CannotFuse>>,
    footprints: Mutex<FxHashMap<FootprintKey, Arc<Footprint>>>,
}

/// All that a footprint depends on.
#[derive(Debug, PartialEq, Eq, Hash)]
struct FootprintKey {
    shape: [[u32; 3]; 2],
    argument_bytes: Vec<u8>,
    extents: Vec<Range<u64>>,
}

impl KernelPtx {
    pub fn new(generator: Arc<Generator>, entry: usize, variables: Arc<VariableAddresses>) -> Self {
        Self {
            generator,
            entry,
            variables,
            analysis: OnceLock::new(),
            fusable: OnceLock::new(),
            footprints: Mutex::default(),
        }
    }

    pub fn signature(&self) -> &Entry {
        &self.generator.module().entries()[self.entry]
    }

    pub fn member(&self) -> Member<'_> {
        Member {
            generator: &self.generator,
            entry: self.entry,
        }
    }

    pub fn variable(&self, symbol: &str) -> Option<u64> {
        self.variables.get(symbol).copied()
    }

    pub fn analysis(&self) -> &Analysis {
        (self.analysis).get_or_init(|| Analysis::new(self.generator.module(), self.entry))
    }

    pub fn fusable(&self) -> Result<&Fusable, &CannotFuse> {
        (self
            .fusable
            .get_or_init(|| self.generator.fusable(self.entry)))
        .as_ref()
    }

    /// Whether a footprint can depend on the argument at this position, which has so many bytes.
    pub fn depends_on(&self, position: usize, bytes: usize) -> bool {
        let mut words = (0..bytes as u32).step_by(4);
        words.any(|offset| self.analysis().depends_on(position, offset))
    }

    /// Whether two values of the argument at this position differ only where no footprint depends on it.
    pub fn are_equivalent(&self, position: usize, first: &[u8], second: &[u8]) -> bool {
        let mut words = (0..).step_by(4).zip(first.chunks(4).zip(second.chunks(4)));
        first.len() == second.len()
            && words.all(|(offset, (a, b))| a == b || !self.analysis().depends_on(position, offset))
    }

    /// What a launch touches. An access through a pointer into one of `extents` stays inside that.
    pub fn footprint(
        &self,
        [grid, block]: [[u32; 3]; 2],
        args: &[&[u8]],
        extents: Vec<Range<u64>>,
    ) -> Arc<Footprint> {
        let (analysis, mut argument_bytes) = (self.analysis(), Vec::new());
        for (position, bytes) in args.iter().enumerate() {
            let words = (0..).step_by(4).zip(bytes.chunks(4));
            let relevant = words.filter(|&(offset, _)| analysis.depends_on(position, offset));
            argument_bytes.extend(relevant.flat_map(|(_, word)| word));
        }
        let key = FootprintKey {
            shape: [grid, block],
            argument_bytes,
            extents,
        };
        let mut known = (self.footprints.lock()).unwrap_or_else(PoisonError::into_inner);
        if known.len() == FOOTPRINTS && !known.contains_key(&key) {
            known.clear();
        }
        let footprint = known.entry(key).or_insert_with_key(|key| {
            Arc::new(analysis.footprint(&LaunchValues {
                grid,
                block,
                args,
                variable: &|symbol| self.variable(symbol),
                extent: &|address| key.extents.iter().find(|it| it.contains(&address)).cloned(),
            }))
        });
        footprint.clone()
    }
}
