//! What one instruction demands of a fused kernel.

use super::refusal::{CannotFuse, quote};
use crate::code::{Inst, OperandKind};

/// Which threads must reach an instruction together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Together {
    Warp,
    Block,
}

pub(super) fn together(inst: &Inst<'_>) -> Option<Together> {
    match inst.opcode {
        "bar" | "barrier" if !inst.has(".warp") => Some(Together::Block),
        "bar" | "barrier" | "shfl" | "vote" | "match" | "redux" | "elect" | "activemask" => {
            Some(Together::Warp)
        }
        "mma" | "wmma" | "ldmatrix" | "stmatrix" | "movmatrix" => Some(Together::Warp),
        _ => None,
    }
}

/// Refuses an instruction that would mean something else in a fused kernel.
pub(super) fn check(source: &str, inst: &Inst<'_>, in_kernel: bool) -> Result<(), CannotFuse> {
    let mnemonic = || quote(&source[inst.mnemonic.clone()]);
    let has_part = |part| inst.qualifiers.iter().any(|word| word.contains(part));
    match inst.opcode {
        "tex" | "tld4" | "txq" | "suld" | "sust" | "sured" | "suq" | "istypep" => {
            Err(CannotFuse::Textures)
        }
        "getctarank" | "mapa" => Err(CannotFuse::Clusters),
        "cp" | "mbarrier" | "tensormap" | "wgmma" | "tcgen05" | "multimem" => {
            Err(CannotFuse::Asynchronous(mnemonic()))
        }
        _ if has_part("cluster") => Err(CannotFuse::Clusters),
        _ if has_part("async") => Err(CannotFuse::Asynchronous(mnemonic())),
        "alloca" | "stacksave" | "stackrestore" | "setmaxnreg" | "brkpt" | "pmevent"
        | "discard" => Err(CannotFuse::Unsupported(mnemonic())),
        // A function cannot branch to the end of its caller.
        "exit" if !in_kernel => Err(CannotFuse::Unsupported(mnemonic())),
        _ if !inst.is_known() || inst.has(".proxy") => Err(CannotFuse::Unsupported(mnemonic())),
        _ if together(inst) == Some(Together::Block) && !is_for_all_threads(inst) => {
            Err(unsupported(source, inst))
        }
        _ => (inst.operands.iter()).try_for_each(|it| check_operand(source, inst, &it.kind)),
    }
}

pub(super) fn unsupported(source: &str, inst: &Inst<'_>) -> CannotFuse {
    CannotFuse::Unsupported(quote(source[inst.span.clone()].trim_end_matches(';')))
}

/// Whether a barrier has a constant number and no count of threads.
fn is_for_all_threads(barrier: &Inst<'_>) -> bool {
    let sources = barrier.sources();
    sources.len() == 1 + usize::from(barrier.has(".red"))
        && matches!(sources[0].kind, OperandKind::Integer(_))
        && !barrier.has(".arrive")
}

fn check_operand(
    source: &str,
    inst: &Inst<'_>,
    operand: &OperandKind<'_>,
) -> Result<(), CannotFuse> {
    match operand {
        OperandKind::Special(name) => check_special(name),
        OperandKind::Other(names) if names.is_empty() => Ok(()),
        // A name in an expression cannot be replaced.
        OperandKind::Other(_) | OperandKind::Coordinates(_) => Err(unsupported(source, inst)),
        _ => (operand.elements().iter()).try_for_each(|it| check_operand(source, inst, &it.kind)),
    }
}

fn check_special(name: &str) -> Result<(), CannotFuse> {
    match name.split_once('.').unwrap_or((name, "")) {
        ("%tid" | "%ntid" | "%ctaid" | "%nctaid", "x" | "y" | "z") => Ok(()),
        ("%laneid" | "%warpid" | "%nwarpid" | "%smid" | "%nsmid" | "WARP_SZ", "") => Ok(()),
        (
            "%lanemask_eq" | "%lanemask_le" | "%lanemask_lt" | "%lanemask_ge" | "%lanemask_gt",
            "",
        ) => Ok(()),
        (
            "%clock" | "%clock_hi" | "%clock64" | "%globaltimer" | "%globaltimer_lo"
            | "%globaltimer_hi",
            "",
        ) => Ok(()),
        ("%envreg1" | "%envreg2", _) => Err(CannotFuse::GridSync),
        _ if name.contains("cluster") => Err(CannotFuse::Clusters),
        _ => Err(CannotFuse::SpecialRegister(quote(name))),
    }
}

/// Whether the instruction reads `%tid` or `%ntid`.
pub(super) fn reads_block_shape(inst: &Inst<'_>) -> bool {
    let mut found = false;
    for operand in &inst.operands {
        operand.kind.for_each_leaf(&mut |leaf| {
            found |= matches!(leaf, OperandKind::Special(name) if is_block_shape(name));
        });
    }
    found
}

/// Whether a special register is a thread's or a block's index, or the number of those.
pub(super) fn is_launch_index(special: &str) -> bool {
    is_block_shape(special) || special.starts_with("%ctaid.") || special.starts_with("%nctaid.")
}

/// Whether an ordinary register can stand for a special one in the instruction. Old code reads only
/// 16 bits of those.
pub(super) fn reads_32_bits(inst: &Inst<'_>) -> bool {
    inst.qualifiers.last().is_some_and(|it| it.ends_with("32"))
}

fn is_block_shape(special: &str) -> bool {
    special.starts_with("%tid.") || special.starts_with("%ntid.")
}

/// Whether an access may be to global memory.
pub(super) fn may_be_global(inst: &Inst<'_>) -> bool {
    let is_other = |word: &&str| {
        [".shared", ".local", ".param", ".const"]
            .iter()
            .any(|it| word.starts_with(it))
    };
    !inst.qualifiers.iter().any(is_other)
}

/// Whether an access is meant to see, or be seen by, other threads with no barrier between.
pub(super) fn is_strong(inst: &Inst<'_>) -> bool {
    [
        ".volatile",
        ".relaxed",
        ".acquire",
        ".release",
        ".mmio",
        ".cv",
    ]
    .iter()
    .any(|word| inst.has(word))
}

/// Whether blocks could use the instruction to wait for each other. `is_polled` says that its result
/// is used, and that it may be in a loop.
pub(super) fn may_wait_for_blocks(inst: &Inst<'_>, is_polled: bool) -> bool {
    !inst.has(".cta")
        && match inst.opcode {
            "membar" | "fence" | "nanosleep" => true,
            "ld" | "st" => is_strong(inst) && may_be_global(inst),
            "atom" => is_polled && may_be_global(inst),
            _ => false,
        }
}
