//! What one instruction does to memory.

use crate::code::{Inst, OperandKind};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::access) struct AccessMode {
    pub reads: bool,
    pub writes: bool,
    /// Whether it reads through a cache that the same kernel's writes do not update.
    pub cached: bool,
}

impl AccessMode {
    const READ: Self = Self::new(true, false, false);
    const WRITE: Self = Self::new(false, true, false);
    const UPDATE: Self = Self::new(true, true, false);
    const CACHED_READ: Self = Self::new(true, false, true);
    pub const ANY: Self = Self::new(true, true, true);

    const fn new(reads: bool, writes: bool, cached: bool) -> Self {
        Self {
            reads,
            writes,
            cached,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum StateSpace {
    Generic,
    Global,
    Const,
    Local,
    Param,
    Shared,
}

impl StateSpace {
    /// The first state space that an instruction names.
    pub fn of(inst: &Inst<'_>) -> Self {
        let named = |qualifier: &&str| match qualifier.split("::").next()? {
            ".global" => Some(Self::Global),
            ".const" => Some(Self::Const),
            ".local" => Some(Self::Local),
            ".param" => Some(Self::Param),
            ".shared" => Some(Self::Shared),
            _ => None,
        };
        let first = inst.qualifiers.iter().find_map(named);
        first.unwrap_or(Self::Generic)
    }
}

/// An access that may be to global or constant memory.
pub(super) struct MemoryEffect<'i, 'a> {
    pub mode: AccessMode,
    pub space: StateSpace,
    /// The base and the offset. Without them it may be anywhere.
    pub address: Option<(&'i OperandKind<'a>, i64)>,
    /// The size, if it is one run of bytes from the address.
    pub bytes: Option<u32>,
}

/// The effect of an instruction. A call counts as one to a function that the module lacks.
pub(super) fn memory_effect<'i, 'a>(inst: &'i Inst<'a>) -> Option<MemoryEffect<'i, 'a>> {
    let anywhere = |mode| {
        Some(MemoryEffect {
            mode,
            space: StateSpace::Global,
            address: None,
            bytes: None,
        })
    };
    let at = |operand, mode, space, bytes| {
        let address = match inst.operand(operand) {
            Some(OperandKind::Address { base, offset }) => Some((&base.kind, *offset)),
            _ => None,
        };
        let is_off_chip = matches!(
            space,
            StateSpace::Generic | StateSpace::Global | StateSpace::Const
        );
        is_off_chip.then_some(MemoryEffect {
            mode,
            space,
            address,
            bytes,
        })
    };
    if !inst.is_known() && inst.opcode != "griddepcontrol" {
        return anywhere(AccessMode::ANY);
    }
    let space = StateSpace::of(inst);
    let sized = |operand, mode| at(operand, mode, space, access_bytes(inst));
    match inst.opcode {
        "ld" if inst.has(".nc") || space == StateSpace::Const => sized(1, AccessMode::CACHED_READ),
        "ld" => sized(1, AccessMode::READ),
        "ldu" => sized(1, AccessMode::CACHED_READ),
        "st" if inst.has(".bulk") => None,
        "st" => sized(0, AccessMode::WRITE),
        "atom" => sized(1, AccessMode::UPDATE),
        "red" => sized(0, AccessMode::UPDATE),
        "discard" => at(0, AccessMode::WRITE, space, None),
        "wmma" if inst.has(".load") => at(1, AccessMode::READ, space, None),
        "wmma" if inst.has(".store") => at(0, AccessMode::WRITE, space, None),
        "cp" if !inst.has(".global") => None,
        "cp" if inst.has(".bulk") => anywhere(AccessMode::ANY),
        "cp" => {
            let bytes = match inst.operand(2) {
                Some(&OperandKind::Integer(bytes @ 1..=16)) => Some(bytes as u32),
                _ => None,
            };
            at(1, AccessMode::READ, StateSpace::Global, bytes)
        }
        "tex" | "tld4" | "suld" => anywhere(AccessMode::CACHED_READ),
        "sust" | "sured" | "multimem" | "tensormap" => anywhere(AccessMode::ANY),
        "call" => match inst.call().map(|call| call.callee) {
            Some(OperandKind::Symbol("__assertfail", 0)) => None,
            // A `%s` reads any string.
            Some(OperandKind::Symbol("vprintf", 0)) => anywhere(AccessMode::READ),
            _ => anywhere(AccessMode::ANY),
        },
        _ => None,
    }
}

/// The size of one element of a load, a store or an atomic.
pub(super) fn element_bytes(inst: &Inst<'_>) -> Option<u32> {
    inst.qualifiers
        .iter()
        .find_map(|&qualifier| match qualifier {
            ".b8" | ".u8" | ".s8" => Some(1),
            ".b16" | ".u16" | ".s16" | ".f16" | ".bf16" => Some(2),
            ".b32" | ".u32" | ".s32" | ".f32" | ".f16x2" | ".bf16x2" => Some(4),
            ".b64" | ".u64" | ".s64" | ".f64" => Some(8),
            ".b128" => Some(16),
            _ => None,
        })
}

fn access_bytes(inst: &Inst<'_>) -> Option<u32> {
    let lanes = |qualifier: &&str| qualifier.strip_prefix(".v")?.parse::<u8>().ok();
    let lanes = inst.qualifiers.iter().find_map(lanes).unwrap_or(1);
    Some(element_bytes(inst)? * u32::from(lanes.max(1)))
}

/// The elements of a vector operand, or the operand itself.
pub(super) fn lanes<'i, 'a>(operand: &'i OperandKind<'a>) -> Vec<&'i OperandKind<'a>> {
    match operand {
        OperandKind::Vector(all) | OperandKind::Pair(all) => {
            all.iter().map(|it| &it.kind).collect()
        }
        _ => vec![operand],
    }
}
