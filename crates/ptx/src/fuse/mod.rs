//! Pastes the bodies of several kernels into one.
//!
//! The kernels are called *members*. The caller proves that no block has to wait for another, says
//! where the threads of a block do, and describes the result as a [`FusedKernel`]. This module
//! writes its PTX, and refuses a member that would mean something else there.
//!
//! ```
//! use kerngraph_ptx::Generator;
//! use kerngraph_ptx::fuse::*;
//!
//! let source = ".version 7.8 .target sm_90 .address_size 64
//!     .entry bump(.param .u64 at) {
//!         .reg .b64 %at;
//!         ld.param.u64 %at, [at];
//!         red.global.add.u32 [%at], 1;
//!         ret;
//!     }";
//! let generator = Generator::new(source, true)?;
//! assert!(!generator.fusable(0)?.needs_whole_block);
//!
//! let call = |block| {
//!     let (args, keeps_read_only_loads) = (vec![0], false);
//!     Instruction::Call(Call { member: 0, args, block, keeps_read_only_loads })
//! };
//! let kernel = FusedKernel {
//!     block: [64, 1, 1],
//!     params: vec![FusedParam { bytes: 8, align: 8 }],
//!     body: vec![call([64, 1, 1]), Instruction::Barrier, call([1, 1, 1])],
//! };
//! let members = [Member { generator: &generator, entry: 0 }];
//! let text = kernel.text::<CannotFuse>(&members, |_, _| unreachable!("it has no variables"))?;
//! assert_eq!(Generator::new(&text, true)?.module().entries()[0].name, FUSED_SYMBOL);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! # What changes in a member
//!
//! | in the member | in the fused kernel |
//! |---|---|
//! | parameters | those of the fused kernel |
//! | `.global` and `.const` variables | their addresses in the member's module |
//! | static shared memory, the kernel's local memory | a part of one array, which all members share |
//! | dynamic shared memory | one array, so a launch needs the most that any member takes |
//! | `ret`, `exit` | a branch to the next member |
//! | a first test such as `if (i >= n) return;` | a branch past all neighbours that start with the same test |
//! | `%tid`, `%ntid`, `%ctaid`, `%nctaid` | registers that are set once, for the member's own block |
//! | a product that it stores | kept from being contracted with another member's addition |
//! | line information, register limits | dropped |
//!
//! A thread that has returned no longer counts as having reached a barrier or a warp collective. So
//! a member is refused unless all threads of a block reach each barrier, and all threads of a warp
//! each collective. The proof assumes that a member has no data race within a block.

mod agreement;
mod barriers;
mod early_return;
mod header;
mod member;
mod paste;
mod program;
mod refusal;
mod rounding;
mod rules;
mod steering;
mod uniformity;
mod writer;

pub use member::Fusable;
pub use program::{
    Call, Condition, FusedBranch, FusedKernel, FusedLoop, FusedParam, Instruction, Member, Selector,
};
pub use refusal::CannotFuse;

/// The name of the one entry of a fused module.
pub const FUSED_SYMBOL: &str = "kg_fused";
