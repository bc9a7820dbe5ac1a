//! The rules for launching a kernel, as pure functions of plain numbers.
//!
//! [`judge`] serves a graph's step, a direct launch, a file checked with no GPU, and a launch seen
//! in another program. It reports every broken rule with its value and its limit, and finds the
//! nearest launch that breaks none.

mod architecture;
mod arguments;
mod nearest;
mod rules;
#[cfg(test)]
mod tests;

pub use architecture::{architecture, architectures, threads_by_registers};
pub use arguments::argument_diagnostics;

use std::cell::RefCell;
use std::sync::Arc;

use crate::diagnostic::{Diagnostic, counted};
use crate::occupancy::{BlockShape, Occupancy};
use crate::step::Shape;
use crate::target::{Kernel, KernelFacts, Target};

/// The shared memory of a block, static and dynamic together, that needs no opt-in.
pub const PLAIN_SHARED_BYTES: u32 = 48 << 10;
/// The most blocks in a cluster that need no opt-in.
pub const PORTABLE_CLUSTER: u32 = 8;
/// The most blocks in a cluster, once opted in.
pub const LARGEST_CLUSTER: u32 = 16;

/// Who makes the launch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Launcher {
    /// kerngraph, which makes every opt-in, and skips a grid of no blocks.
    Kerngraph,
    /// A program that calls CUDA itself, with the opt-ins that it has made for this kernel.
    Program {
        /// The kernel's `MaxDynamicSharedMemorySize` attribute, if it is known or was set.
        dynamic_shared_bytes: Option<u32>,
        /// Its `NonPortableClusterSizeAllowed` attribute.
        large_clusters: bool,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Rule {
    GridSize,
    BlockSize,
    ThreadsPerBlock,
    LaunchBounds,
    Registers,
    RequiredBlock,
    SharedMemory,
    SharedMemoryOptIn,
    NoClusters,
    CompiledCluster,
    MissingCluster,
    ClusterSize,
    ClusterBound,
    ClusterOptIn,
    GridNotDivisible,
    ClusterResidency,
    NoCooperative,
    CooperativeResidency,
}

impl Rule {
    /// The name that scripts match on. It never changes.
    pub fn name(self) -> &'static str {
        match self {
            Self::GridSize => "grid-size",
            Self::BlockSize => "block-size",
            Self::ThreadsPerBlock => "threads-per-block",
            Self::LaunchBounds => "launch-bounds",
            Self::Registers => "registers",
            Self::RequiredBlock => "required-block",
            Self::SharedMemory => "shared-memory",
            Self::SharedMemoryOptIn => "shared-memory-opt-in",
            Self::NoClusters => "no-clusters",
            Self::CompiledCluster => "compiled-cluster",
            Self::MissingCluster => "missing-cluster",
            Self::ClusterSize => "cluster-size",
            Self::ClusterBound => "cluster-bound",
            Self::ClusterOptIn => "cluster-opt-in",
            Self::GridNotDivisible => "grid-not-divisible",
            Self::ClusterResidency => "cluster-residency",
            Self::NoCooperative => "no-cooperative",
            Self::CooperativeResidency => "cooperative-residency",
        }
    }
}

/// A rule that a launch breaks.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Broken {
    pub rule: Rule,
    /// What was asked for. For a rule about three sides it is their product.
    pub value: i64,
    /// The bound that it passes, the value that it must have, or the number that must divide it.
    pub limit: i64,
    /// Completes "kernel `k` cannot be launched".
    pub how: String,
    pub why: String,
    pub help: String,
}

#[derive(Clone, Debug, Default)]
pub struct Verdict {
    pub broken: Vec<Broken>,
    /// The rules that apply, but need a residency that is not known.
    pub undecided: Vec<Rule>,
    /// If a rule is broken: the closest launch that breaks none, if there is one.
    pub nearest: Option<Shape<i64>>,
}

impl Verdict {
    /// One diagnostic for each broken rule.
    pub fn diagnostics(&self, kernel: &str) -> Vec<Diagnostic> {
        let diagnostic = |broken: &Broken| {
            let message = format!("kernel `{kernel}` cannot be launched {}", broken.how);
            let diagnostic = Diagnostic::new(message, &broken.help).note(&broken.why);
            match &self.nearest {
                Some(shape) => {
                    diagnostic.note(format!("the nearest launch that fits: {}", words(shape)))
                }
                None => diagnostic,
            }
        };
        self.broken.iter().map(diagnostic).collect()
    }
}

/// How many blocks the device holds at once, of a launch with this block, shared memory and
/// cluster size; or `None` where that is not known. It is asked only about legal sizes.
pub type Resident<'a> = &'a dyn Fn(&Shape<i64>) -> Option<u64>;

/// Judges a launch. Its grid counts blocks.
pub fn judge(
    kernel: &KernelFacts,
    target: &Target,
    launcher: Launcher,
    shape: &Shape<i64>,
    resident: Resident<'_>,
) -> Verdict {
    let rules = rules::Rules {
        kernel,
        target,
        launcher,
        resident,
    };
    let shape = &as_meant(kernel, shape);
    let mut verdict = rules.apply(shape);
    if !verdict.broken.is_empty() {
        let nearest = nearest::repair(&rules, shape);
        verdict.nearest = nearest.filter(|shape| rules.apply(shape).broken.is_empty());
    }
    verdict
}

/// Spells out the driver's two ways of leaving a size to the kernel: a block of one thread where
/// the kernel requires a size, and a cluster of no blocks for no cluster size.
pub(crate) fn as_meant(kernel: &KernelFacts, shape: &Shape<i64>) -> Shape<i64> {
    let required = kernel.required_block.filter(|_| shape.block == [1; 3]);
    Shape {
        block: required.map_or(shape.block, |block| block.map(i64::from)),
        cluster: shape.cluster.filter(|&sides| sides != [0; 3]),
        ..*shape
    }
}

/// A launch that [`judge`] has accepted, as the driver takes it.
pub fn for_driver(kernel: &KernelFacts, shape: Shape<u32>) -> Shape<u32> {
    Shape {
        grid: in_driver_units(kernel, shape.grid),
        cluster: shape.cluster.filter(|&sides| sides != [0; 3]),
        ..shape
    }
}

fn in_driver_units(kernel: &KernelFacts, blocks: [u32; 3]) -> [u32; 3] {
    match kernel.required_cluster {
        Some(sides) if kernel.grid_counts_clusters => {
            [0, 1, 2].map(|axis| blocks[axis] / sides[axis].max(1))
        }
        _ => blocks,
    }
}

/// The diagnostics of a launch that kerngraph makes of a loaded kernel. A rule that needs an
/// occupancy which is not known yet is taken to hold, and the query is left open in `occupancy`.
pub fn shape_diagnostics(
    kernel: &Arc<dyn Kernel>,
    shape: &Shape<i64>,
    target: &Target,
    occupancy: &mut Occupancy,
) -> Vec<Diagnostic> {
    let (facts, occupancy) = (kernel.facts(), RefCell::new(occupancy));
    let resident = |shape: &Shape<i64>| {
        let block = BlockShape::of(facts, shape)?;
        occupancy.borrow_mut().ask(kernel, None, block)
    };
    judge(facts, target, Launcher::Kerngraph, shape, &resident).diagnostics(&facts.name)
}

/// The blocks in a cluster with these sides.
pub fn cluster_blocks(sides: [u32; 3]) -> i64 {
    volume(sides.map(i64::from))
}

fn volume(sides: [i64; 3]) -> i64 {
    sides.into_iter().fold(1, i64::saturating_mul)
}

/// `8`, `8x4` or `8x1x2`.
pub fn sides<T: Into<i64>>(sides: [T; 3]) -> String {
    match sides.map(Into::into) {
        [x, 1, 1] => format!("{x}"),
        [x, y, 1] => format!("{x}x{y}"),
        [x, y, z] => format!("{x}x{y}x{z}"),
    }
}

/// A launch in words: "8 blocks of 256 threads, in clusters of 4".
pub fn words(shape: &Shape<i64>) -> String {
    let mut words = format!(
        "{} of {}",
        counted(sides(shape.grid), "block"),
        counted(sides(shape.block), "thread")
    );
    if let Some(cluster) = shape.cluster {
        words += &format!(", in clusters of {}", sides(cluster));
    }
    if shape.shared_bytes != 0 {
        let bytes = counted(shape.shared_bytes, "byte");
        words += &format!(", with {bytes} of dynamic shared memory");
    }
    if shape.cooperative {
        words += ", cooperative";
    }
    words
}
