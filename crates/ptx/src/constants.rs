//! Moves a function's uses of the constant space to the global space.
//!
//! Each module has its own constant bank, so a copy of a kernel in another module can reach the
//! original's `.const` variables only by their global addresses. The whole space is moved: the
//! compiler's own tables are declared `.global`, and every `.const` qualifier becomes `.global`. So
//! it never matters which variable an address belongs to.
//!
//! That is sound if each address in the constant space starts at a variable's name, keeps its 64 bits,
//! and leaves the function only as a generic address.

use std::borrow::Cow;
use std::collections::HashSet;

use crate::code::{FunctionCode, Inst, OperandKind};
use crate::flow::RegisterFlow;
use crate::module::{Kind, Module, Space, Storage};

/// The directives that declare a copy of a variable.
pub(crate) fn directives<'m>(
    module: &'m Module<'_>,
    storage: &Storage,
    moved: bool,
) -> Cow<'m, str> {
    let text = module.text(&storage.directives);
    match moved && storage.space == Space::Const {
        true => text.replace(".const", ".global").into(),
        false => text.into(),
    }
}

/// The names of a module's `.const` variables.
#[derive(Debug)]
pub(crate) struct ConstantNames<'m>(HashSet<&'m str>);

impl<'m> ConstantNames<'m> {
    pub fn new(module: &'m Module<'_>) -> Self {
        let constants = (module.declarations.iter()).filter(
            |it| matches!(&it.kind, Kind::Variable(storage) if storage.space == Space::Const),
        );
        Self(constants.map(|it| module.text(&it.name)).collect())
    }

    /// Whether the function means the same with the constant space moved.
    pub fn can_move(&self, code: &FunctionCode<'_>) -> bool {
        let is_name = |operand: &OperandKind<'_>| matches!(operand, OperandKind::Symbol(name, _) if self.0.contains(name));
        let starts = (code.insts.iter()).filter(|inst| {
            is_arithmetic(inst) && inst.sources().iter().any(|it| is_name(&it.kind))
        });
        let addresses = RegisterFlow::new(code).forward(starts.flat_map(Inst::defs), is_arithmetic);
        let is_address = |operand: &OperandKind<'_>| match operand {
            &OperandKind::Register(id) | &OperandKind::Component(id) => addresses[id],
            _ => is_name(operand),
        };
        code.irregular.is_none()
            && code
                .insts
                .iter()
                .all(|inst| is_sound(code, inst, &is_address))
    }
}

/// Whether its result is an address in the constant space if an operand is.
fn is_arithmetic(inst: &Inst<'_>) -> bool {
    matches!(inst.opcode, "mov" | "add" | "sub" | "mad" | "or" | "selp")
}

fn is_sound(
    code: &FunctionCode<'_>,
    inst: &Inst<'_>,
    is_address: &dyn Fn(&OperandKind<'_>) -> bool,
) -> bool {
    let has_address = |operand: &OperandKind<'_>| {
        let mut found = false;
        operand.for_each_leaf(&mut |leaf| found |= is_address(leaf));
        found
    };
    let operands = Vec::from_iter(inst.operands.iter().map(|it| has_address(&it.kind)));
    if inst.has(".const") {
        // A cache operator or a memory order may not go with `.nc`.
        let is_plain =
            |word: &&str| *word == ".const" || word.ends_with(|c: char| c.is_ascii_digit());
        let is_known = match (inst.opcode, inst.operand(1)) {
            ("ld", Some(OperandKind::Address { .. })) => true,
            ("cvta", _) => inst.has(".u64"),
            _ => false,
        };
        return is_known && inst.qualifiers.iter().all(is_plain) && operands == [false, true];
    }
    if !operands.contains(&true) {
        return true;
    }
    let is_wide = matches!(inst.operand(0), Some(&OperandKind::Register(id)) if code.registers[id].bits == 64);
    let is_flat = inst
        .sources()
        .iter()
        .all(|it| it.kind.elements().is_empty());
    match (inst.opcode, &operands[..]) {
        ("setp", [false, true, true, ..]) => true,
        ("mov", [true, true])
        | ("add", [true, true, false] | [true, false, true])
        | ("sub", [true, true, false])
        | ("mad", [true, false, false, true])
        | ("selp", [true, true, true, false]) => is_wide && is_flat,
        // The compiler adds so within a variable's alignment, which its global address has too.
        ("or", [true, true, false]) => {
            is_wide && matches!(inst.operand(2), Some(OperandKind::Integer(0..16)))
        }
        _ => false,
    }
}
