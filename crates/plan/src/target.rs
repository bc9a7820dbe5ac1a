//! What the planner knows of the machine, its kernels and its memory.

use std::any::Any;
use std::fmt::Debug;
use std::sync::{Arc, OnceLock};

use kerngraph_ptx::CannotWait;

use crate::features::Feature;
use crate::kernel_ptx::KernelPtx;
use crate::reason::NoVariant;

/// A driver and a device.
#[derive(Clone, Debug)]
pub struct Target {
    /// Tells this device's buffers and kernels from another's.
    pub device: u64,
    pub name: String,
    /// The CUDA version of the driver, or the cap on it.
    pub driver: (u32, u32),
    pub compute: (u32, u32),
    pub multiprocessors: u32,
    pub threads_per_multiprocessor: u32,
    pub threads_per_block: u32,
    pub block: [u32; 3],
    pub grid: [u32; 3],
    /// Shared memory of one block, once opted in.
    pub shared_bytes: u32,
    pub cooperative: bool,
    /// The driver ends a kernel that runs for some seconds.
    pub has_watchdog: bool,
}

impl Target {
    /// An H100 SXM.
    pub fn h100(device: u64, driver: (u32, u32)) -> Self {
        Self {
            device,
            name: "H100".into(),
            driver,
            compute: (9, 0),
            multiprocessors: 132,
            threads_per_multiprocessor: 2048,
            threads_per_block: 1024,
            block: [1024, 1024, 64],
            grid: [i32::MAX as u32, 65_535, 65_535],
            shared_bytes: 227 << 10,
            cooperative: true,
            has_watchdog: false,
        }
    }

    /// Whether a grid has more blocks than the device can hold at once. Its blocks then run in waves,
    /// and each wave pays for a prologue again.
    pub fn is_large_grid(&self, (blocks, threads): (u64, u64)) -> bool {
        // A multiprocessor holds no more blocks than it would of 64 threads each.
        let resident = u64::from(self.threads_per_multiprocessor) / threads.max(64);
        blocks > u64::from(self.multiprocessors) * resident.max(1)
    }

    /// Whether the full prologue would cost a grid more than its wait gains.
    pub fn has_many_blocks(&self, extent: (u64, u64)) -> bool {
        extent.0 > 6 * u64::from(self.multiprocessors) || self.is_large_grid(extent)
    }

    /// Whether the driver has a feature, and the GPU too where that matters.
    pub fn has(&self, feature: Feature) -> bool {
        let needs_hopper = matches!(feature, Feature::Clusters | Feature::ProgrammaticEdges);
        feature.is_in(self.driver) && (!needs_hopper || self.compute >= (9, 0))
    }
}

/// What the passes are told to do. Most fields are optimisations: none changes a result,
/// and each can be switched off on its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PassOptions {
    pub share_temporaries: bool,
    pub guard_branches: bool,
    pub unroll_loops: bool,
    pub transfer_kernels: bool,
    pub parallel: bool,
    pub dependent_launch: bool,
    pub early_start: bool,
    pub hoist_allocations: bool,
    pub build_in_parts: bool,
    pub recover_ptx: bool,
    pub fuse: bool,
    /// No optimisation: every step and region is timed.
    pub profile: bool,
    /// No optimisation: each node is a segment that is waited for, and the host drives every region.
    pub stepwise: bool,
}

impl PassOptions {
    pub fn all(on: bool) -> Self {
        Self {
            share_temporaries: on,
            guard_branches: on,
            unroll_loops: on,
            transfer_kernels: on,
            parallel: on,
            dependent_launch: on,
            early_start: on,
            hoist_allocations: on,
            build_in_parts: on,
            recover_ptx: on,
            fuse: on,
            profile: false,
            stepwise: false,
        }
    }

    /// For a stepwise plan: without all that would put two steps in one segment.
    #[must_use]
    pub fn stepwise(self) -> Self {
        Self {
            guard_branches: false,
            unroll_loops: false,
            parallel: false,
            dependent_launch: false,
            stepwise: true,
            ..self
        }
    }
}

/// A loaded kernel. The backend that made it gets its own type back through [`Any`].
///
/// The planner only reads its facts. What needs the driver, such as its occupancy, reaches the
/// planner through [`Facts`](crate::Facts).
pub trait Kernel: Any + Debug + Send + Sync {
    fn facts(&self) -> &KernelFacts;
}

/// Tells kernels apart for as long as they live, which a layout ensures for its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct KernelId(usize);

impl KernelId {
    pub fn of(kernel: &Arc<dyn Kernel>) -> Self {
        Self(Arc::as_ptr(kernel).addr())
    }
}

#[derive(Clone, Debug)]
pub struct KernelFacts {
    pub name: String,
    pub device: u64,
    /// Unknown for machine code on a driver before 12.4.
    pub params: Option<Vec<KernelParam>>,
    /// The most threads in a block, by its launch bounds and its registers together.
    pub max_threads: u32,
    /// The registers of a thread and the bound on threads, which tell why `max_threads` is low.
    pub registers: Option<u32>,
    pub launch_bound: Option<u32>,
    pub required_block: Option<[u32; 3]>,
    pub required_cluster: Option<[u32; 3]>,
    /// It runs only in clusters, whether or not it fixes their size.
    pub needs_cluster: bool,
    /// The most blocks in a cluster, by its launch bounds.
    pub max_cluster: Option<u32>,
    /// The driver takes its grid in clusters, as `__block_size__` has it.
    pub grid_counts_clusters: bool,
    pub static_shared_bytes: u32,
    /// Whether a [`Variant`] can be generated, or why not.
    pub variant: Result<(), NoVariant>,
    /// Whether that variant could wait for the kernel before it, or why not.
    pub wait: Result<(), CannotWait>,
    /// Whether a variant could go on to do a helper's work when the kernel's own is done.
    pub takes_epilogue: bool,
    pub ptx: Option<Arc<KernelPtx>>,
    /// Someone else has compiled it, and we have found its PTX.
    pub is_recovered: bool,
    /// If it is one of [our own](crate::fusion::OwnKernels) copies or fills: the size of its elements.
    pub element_bytes: Option<u8>,
    /// Its last argument is one of ours: the address of the number of blocks that run.
    pub reads_its_grid: bool,
    /// Variables of its module that the running program has too, each with its own contents.
    pub duplicate_variables: Arc<[String]>,
}

impl KernelFacts {
    /// A kernel that has no PTX, takes any arguments and demands nothing of a launch.
    pub fn new(name: impl Into<String>, device: u64) -> Self {
        Self {
            name: name.into(),
            device,
            params: None,
            max_threads: u32::MAX,
            registers: None,
            launch_bound: None,
            required_block: None,
            required_cluster: None,
            needs_cluster: false,
            max_cluster: None,
            grid_counts_clusters: false,
            static_shared_bytes: 0,
            variant: Err(NoVariant::NoPtx),
            wait: Ok(()),
            takes_epilogue: true,
            ptx: None,
            is_recovered: false,
            element_bytes: None,
            reads_its_grid: false,
            duplicate_variables: Arc::default(),
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct KernelParam {
    pub bytes: u32,
    /// Whether it is a float or an integer, where the PTX tells.
    pub float: Option<bool>,
}

/// A form of a kernel that begins with our prologue. It is compiled only if a plan asks for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Variant {
    /// It may be at either end of a programmatic edge.
    pub waits: bool,
}

/// An allocation. The backend that made it gets its own type back through [`Any`].
pub trait Memory: Any + Debug + Send + Sync {
    fn facts(&self) -> &MemoryFacts;
}

#[derive(Clone, Debug)]
pub struct MemoryFacts {
    pub id: u64,
    pub name: OnceLock<String>,
    pub device: u64,
    pub bytes: u64,
    pub space: Space,
    /// Its address is a multiple of this.
    pub align: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Space {
    Device,
    Pinned,
    /// A module's `__device__` or `__constant__` variable.
    Variable,
}
