//! The reasons for not fusing.

use crate::names::display_name;
use crate::support::{Inseparable, Refusal};

/// Why a kernel cannot be fused. It prints as a clause about the kernel.
///
/// Text of the kernel's is printable, and shortened if it is long.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum CannotFuse {
    /// It cannot be copied at all.
    #[error("{0}")]
    NoCopy(Refusal),
    /// It cannot be copied to another module.
    #[error("{0}")]
    Inseparable(Inseparable),
    /// It demands clusters, or has an instruction or a special register for them.
    #[error("it uses clusters")]
    Clusters,
    /// It reads the workspace of a cooperative launch.
    #[error("it synchronises its whole grid")]
    GridSync,
    /// Their caches would not show what an earlier member wrote.
    #[error("it uses textures or surfaces")]
    Textures,
    /// This instruction can leave work in flight that only the kernel's end completes.
    #[error("it uses `{0}`, which is asynchronous")]
    Asynchronous(String),
    /// It calls this function of the driver's, such as `vprintf` or `malloc`.
    #[error("it calls `{}`", display_name(.0))]
    DriverCall(String),
    /// A function that it reaches calls itself.
    #[error("it is recursive")]
    Recursive,
    /// This special register describes the launch, or is not known.
    #[error("it reads `{0}`, which may have another value in a fused kernel")]
    SpecialRegister(String),
    /// This text is not known, or is known to need a kernel of its own.
    #[error("it uses `{0}`, which is not known to be safe in a fused kernel")]
    Unsupported(String),
    /// Its module is for this architecture, and relies on what later ones changed.
    #[error("its module is for sm_{0}, and could behave differently in newer code")]
    OldTarget(u32),
    /// A thread that skips a barrier by returning would stay in a fused kernel.
    #[error("some threads of a block may skip one of its barriers")]
    DivergentBarrier,
    /// The same for this warp collective.
    #[error("some threads of a warp may skip its `{0}`")]
    DivergentCollective(String),
    /// With this instruction a block could wait for one that a fused kernel has not started yet.
    #[error("it uses `{0}`, so its blocks may wait for each other")]
    BlocksMayWait(String),
    /// The threads of a block agree on a value in memory only if no other block writes it.
    #[error("whether it reaches a barrier depends on memory that another block may write")]
    BarrierDependsOnMemory,
    /// See [`Fusable::needs_whole_block`](super::Fusable::needs_whole_block).
    #[error("it cannot run on a part of a larger block")]
    NeedsWholeBlock,
    /// See [`Fusable::needs_whole_warps`](super::Fusable::needs_whole_warps).
    #[error("its warps stay together only if its block's width is a multiple of 32")]
    NeedsWholeWarps,
    /// It needs the features of this target alone, and another member has a later one.
    #[error("its module is for {0}, and another kernel's is for a later architecture")]
    Target(String),
    /// The fused kernel's parameters pass the limit.
    #[error("the fused parameters would take {bytes} bytes, and the limit is {limit}")]
    ParameterSize {
        /// Their size.
        bytes: u64,
        /// The most that leaves room for a prologue.
        limit: u64,
    },
    /// The description of the fused kernel breaks this rule, which is the caller's error.
    #[error("the description of the fused kernel is wrong: {0}")]
    Malformed(&'static str),
}

/// A piece of a kernel's text, fit for a message.
pub(super) fn quote(text: &str) -> String {
    let words = text
        .split_whitespace()
        .flat_map(|word| word.chars().chain([' ']));
    let printable = words.filter(|c| *c == ' ' || c.is_ascii_graphic());
    printable.take(80).collect::<String>().trim_end().to_owned()
}
