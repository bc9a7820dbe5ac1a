//! Which global memory a kernel reads and writes, and which of its threads do.
//!
//! An [`Analysis`] is made once for a kernel. Its [`Uses`] say which pointers the kernel reads and
//! writes through, in any launch. With a launch's shape and arguments it gives a [`Footprint`], and
//! two footprints tell whether threads share bytes. Every answer errs toward more sharing.
//!
//! ```
//! use kerngraph_ptx::Module;
//! use kerngraph_ptx::access::{Analysis, LaunchValues, Sharing};
//!
//! let module = Module::parse(".version 7.8 .target sm_90 .address_size 64
//!     .entry clear(.param .u64 out) {
//!         .reg .b32 %i; .reg .b64 %at;
//!         ld.param.u64 %at, [out];
//!         mov.u32 %i, %tid.x;
//!         mad.wide.u32 %at, %i, 4, %at;
//!         st.global.u32 [%at], 0;
//!     }")?;
//! let analysis = Analysis::new(&module, 0);
//! assert!(analysis.uses().pointers[0].written.is_some());
//!
//! let at = |address: u64| analysis.footprint(&LaunchValues {
//!     grid: [1, 1, 1],
//!     block: [64, 1, 1],
//!     args: &[&address.to_le_bytes()],
//!     variable: &|_| None,
//!     extent: &|_| None,
//! });
//! assert_eq!(at(0x1000).sharing(&at(0x1000)), Sharing::SameThread);
//! assert_eq!(at(0x1000).sharing(&at(0x1004)), Sharing::SameBlock);
//! assert_eq!(at(0x1000).sharing(&at(0x1100)), Sharing::None);
//! # Ok::<(), kerngraph_ptx::ParseError>(())
//! ```
//!
//! # Method
//!
//! 1. `kernel` follows each address back to parameters and variables, and extracts the slice of the
//!    kernel that computes addresses and decides which accesses run.
//! 2. `launch` evaluates that slice with the real arguments. Each access becomes a linear function
//!    of the thread's coordinates and other bounded integers, under linear constraints.
//! 3. `overlap` asks the solver in `math` whether two different threads can reach one byte.
//!
//! # Assumptions
//!
//! - An address that is a pointer plus an offset belongs to that pointer, and not to one that the
//!   offset was computed from by multiplying, shifting or narrowing.
//! - An access whose offset or bounds depend on unknown values stays inside the allocation that its
//!   pointer points into.
//! - No program writes the compiler's own constants, such as the tables of the maths library.
//! - No loop runs for 2^48 trips.

mod footprint;
mod kernel;
mod launch;
mod math;
mod overlap;
mod uses;

use std::ops::Range;

pub use footprint::{Footprint, Sharing};
pub(crate) use kernel::SymbolIndex;
pub use uses::{PointerUse, Site, Uses, VariableUse};

use crate::Module;
use kernel::{AddressProgram, KernelAccesses, PointerRoot};

/// What is known of one kernel's accesses before its arguments are.
#[derive(Debug)]
pub struct Analysis {
    uses: Uses,
    kernel: KernelAccesses,
    /// `None` if the control flow is too large or irregular to follow.
    program: Option<AddressProgram>,
    /// The parameters and offsets of the words that a footprint reads, sorted.
    words: Vec<(usize, u32)>,
    /// The blocks that each unit of a launch's grid stands for.
    blocks_per_unit: [u32; 3],
}

impl Analysis {
    /// Analyses the kernel with this index among the module's entries, and the functions that it
    /// calls, in time about linear in their size. An index out of range may touch anything.
    pub fn new(module: &Module<'_>, entry: usize) -> Self {
        let (kernel, mut program) = kernel::analyse(module, entry);
        let mut blocks_per_unit = [1; 3];
        let signature = module.entries().get(entry);
        if let Some(signature) = signature.filter(|it| it.grid_counts_clusters) {
            blocks_per_unit = signature.required_cluster.unwrap_or([2; 3]);
            program = None;
        }
        let mut words = Vec::from_iter(program.iter().flat_map(AddressProgram::parameter_words));
        for root in kernel.accesses.iter().flat_map(|access| &access.roots) {
            if let PointerRoot::Parameter { param, offset } = kernel.roots[*root] {
                words.extend([(param, offset), (param, offset.saturating_add(4))]);
            }
        }
        words.sort_unstable();
        words.dedup();
        Self {
            uses: Uses::new(&kernel),
            kernel,
            program,
            words,
            blocks_per_unit,
        }
    }

    /// What holds for every launch.
    pub fn uses(&self) -> &Uses {
        &self.uses
    }

    /// Whether a footprint can depend on the 4-byte word at this offset of this parameter. It
    /// cannot on a number that is only computed with.
    pub fn depends_on(&self, param: usize, offset: u32) -> bool {
        self.words.binary_search(&(param, offset & !3)).is_ok()
    }

    /// Which threads of this launch touch which bytes. The work is bounded: past the bound, each
    /// access may touch all of its pointer's allocation.
    pub fn footprint(&self, launch: &LaunchValues<'_>) -> Footprint {
        let [x, y, z] =
            [0, 1, 2].map(|at| launch.grid[at].saturating_mul(self.blocks_per_unit[at]));
        let [width, height, depth] = launch.block;
        let shape = [width, height, depth, x, y, z].map(|size| size.max(1));
        let accesses = launch::evaluate(&self.kernel, self.program.as_ref(), launch, shape);
        Footprint::new(shape, accesses)
    }
}

/// The values that one launch gives a kernel.
#[derive(Clone, Copy)]
pub struct LaunchValues<'a> {
    /// The number of blocks in each dimension.
    pub grid: [u32; 3],
    /// The number of threads of a block in each dimension.
    pub block: [u32; 3],
    /// The bytes of each parameter. Those that are missing count as unknown.
    pub args: &'a [&'a [u8]],
    /// The address of a module variable. One with no address may be anywhere.
    pub variable: &'a dyn Fn(&str) -> Option<u64>,
    /// The extent of the allocation that an address points into, if the caller knows it. An access
    /// that derives from that pointer with an offset that is not understood is taken to stay inside.
    pub extent: &'a dyn Fn(u64) -> Option<Range<u64>>,
}

impl std::fmt::Debug for LaunchValues<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("LaunchValues")
            .field("grid", &self.grid)
            .field("block", &self.block)
            .field("args", &self.args)
            .finish_non_exhaustive()
    }
}
