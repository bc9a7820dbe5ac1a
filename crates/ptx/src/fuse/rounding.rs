//! Keeps each member's arithmetic as it was.
//!
//! In a fused kernel ptxas forwards a stored value to a later member's load, which is where much of
//! the speed comes from. It then knows how the value was made, and may round differently:
//!
//! - it may contract a `mul` that has no rounding mode with the later member's `add`. An approximate
//!   division or function ends in such a `mul` too;
//! - it evaluates an approximate function of a constant itself, and not as the hardware does.
//!
//! A `mul` that its own function cannot contract gets `.rn`, which costs nothing. Any other such
//! value is *hidden*: it is stored after an exclusive or with a zero that ptxas cannot see through.
//! It is still forwarded, and the member's own arithmetic is not touched.

use super::CannotFuse;
use super::rules::{may_be_global, unsupported};
use crate::code::{FunctionCode, Inst, InstOperand, OperandKind, RegId};
use crate::flow::RegisterFlow;
use crate::lex::Span;

/// The edits of a function. `zero` is the name of the 32-bit register that holds the hidden zero.
pub(super) fn edits(
    source: &str,
    code: &FunctionCode<'_>,
    zero: &str,
) -> Result<Vec<(Span, String)>, CannotFuse> {
    let flow = RegisterFlow::new(code);
    let stores = || {
        code.insts
            .iter()
            .filter(|inst| inst.opcode == "st" && may_be_global(inst))
    };
    let mut stored = Vec::new();
    stores()
        .flat_map(values)
        .for_each(|it| it.kind.collect_registers(&mut stored));
    let stored = flow.backward(stored, is_copy);
    let contractible = code
        .insts
        .iter()
        .filter(|inst| is_unrounded(inst, &["add", "sub"]));
    let summed = flow.backward(contractible.flat_map(Inst::uses), is_copy);
    let variable = flow.forward(
        code.insts
            .iter()
            .filter(|it| is_input(it))
            .flat_map(Inst::defs),
        |_| true,
    );

    let (mut edits, mut exposed) = (Vec::new(), Vec::<RegId>::new());
    for inst in &code.insts {
        let defs = inst.defs();
        if !defs.iter().any(|&id| stored[id]) {
            continue;
        }
        let is_product = is_unrounded(inst, &["mul"]);
        let is_constant = may_be_constant(inst, &variable);
        if is_product && !is_constant && !defs.iter().any(|&id| summed[id]) {
            let after = inst.mnemonic.start + inst.opcode.len();
            edits.push((after..after, ".rn".into()));
        } else if is_product || is_constant || inst.has(".approx") || inst.has(".full") {
            exposed.extend(defs);
        }
    }
    let exposed = flow.forward(exposed, is_copy);
    for store in stores() {
        hide(source, code, store, &exposed, zero, &mut edits)
            .ok_or_else(|| unsupported(source, store))?;
    }
    Ok(edits)
}

/// The operands that a store writes.
fn values<'i, 'a>(store: &'i Inst<'a>) -> &'i [InstOperand<'a>] {
    match store.operand(1) {
        Some(OperandKind::Vector(elements)) => elements,
        _ => store.operands.get(1..2).unwrap_or_default(),
    }
}

/// Whether ptxas could see through the instruction to the product that it is given.
fn is_copy(inst: &Inst<'_>) -> bool {
    matches!(inst.opcode, "mov" | "neg" | "abs" | "selp" | "cvt" | "prmt")
}

/// Whether it is one of these floating-point operations, with no rounding mode.
pub(super) fn is_unrounded(inst: &Inst<'_>, opcodes: &[&str]) -> bool {
    let is_float = |word: &&str| ["f16", "f32", "f64"].iter().any(|it| word.contains(it));
    opcodes.contains(&inst.opcode)
        && inst.qualifiers.iter().any(is_float)
        && ![".rn", ".rz", ".rm", ".rp"]
            .iter()
            .any(|mode| inst.has(mode))
}

/// Whether its result is not known until the kernel runs, whatever its registers hold.
fn is_input(inst: &Inst<'_>) -> bool {
    let is_special = |it: &InstOperand<'_>| matches!(it.kind, OperandKind::Special(_));
    matches!(inst.opcode, "ld" | "ldu" | "atom" | "call") || inst.sources().iter().any(is_special)
}

fn may_be_constant(inst: &Inst<'_>, variable: &[bool]) -> bool {
    let is_constant = |operand: &InstOperand<'_>| {
        let mut registers = Vec::new();
        operand.kind.collect_registers(&mut registers);
        !registers.iter().any(|&id| variable[id])
    };
    match inst.opcode {
        "selp" => inst.sources().iter().take(2).any(is_constant),
        _ => !is_input(inst) && inst.sources().iter().all(is_constant),
    }
}

/// Hides the numbers and the exposed registers that a store writes. Fails for a register that has no
/// exclusive or.
fn hide(
    source: &str,
    code: &FunctionCode<'_>,
    store: &Inst<'_>,
    exposed: &[bool],
    zero: &str,
    edits: &mut Vec<(Span, String)>,
) -> Option<()> {
    let mut before = String::new();
    for (number, value) in values(store).iter().enumerate() {
        let (bits, ty) = match value.kind {
            OperandKind::Register(id) | OperandKind::Component(id) if !exposed[id] => continue,
            OperandKind::Register(id) if !code.registers[id].is_vector => {
                let bits = code.registers[id].bits;
                (bits, format!(".b{bits}"))
            }
            OperandKind::Integer(_) | OperandKind::FloatBits(_) | OperandKind::Other(_) => {
                let mut types = store.qualifiers.iter().filter(|it| !it.starts_with(".v"));
                match types.find_map(|&ty| Some((ty.get(2..)?.parse().ok()?, ty)))? {
                    (8, _) => (16, ".b16".into()),
                    (bits, ty) => (bits, ty.into()),
                }
            }
            OperandKind::Sink => continue,
            _ => return None,
        };
        let (hidden, text) = (format!("{zero}_{number}"), &source[value.span.clone()]);
        let widened = match bits {
            16 | 64 => format!("cvt.u{bits}.u32"),
            32 => "mov.b32".into(),
            _ => return None,
        };
        before += &format!(
            ".reg .b{bits} {hidden}, {hidden}_mask; {widened} {hidden}_mask, {zero};\n\t\
             mov{ty} {hidden}, {text}; xor.b{bits} {hidden}, {hidden}, {hidden}_mask;\n\t"
        );
        edits.push((value.span.clone(), hidden));
    }
    if !before.is_empty() {
        let Span { start, end } = store.span;
        edits.push((start..start, format!("{{ {before}")));
        edits.push((end - 1..end, "; }".into()));
    }
    Some(())
}

/// The statements that declare and set the hidden zero. No launch has 2 GiB of shared memory, but
/// ptxas does not know that.
pub(super) fn hidden_zero(zero: &str) -> String {
    format!(
        "\t.reg .b32 {zero};\n\tmov.u32 {zero}, %dynamic_smem_size;\n\tshr.u32 {zero}, {zero}, 31;\n"
    )
}
