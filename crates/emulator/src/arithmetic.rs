//! Instructions whose result depends on their operands alone. `None` means that a form is not supported.

use std::cmp::Ordering;

use crate::float;
use crate::instruction::{Instruction, Modifier, Op, Rounding, Space, Type};

fn low_bits(count: u64) -> u64 {
    if count >= 64 {
        u64::MAX
    } else {
        (1 << count) - 1
    }
}

/// Applies `each` to both halves of packed operands, or once to others.
fn lanes(
    ty: Type,
    operands: [u64; 3],
    each: impl Fn(Type, [u64; 3]) -> Option<u64>,
) -> Option<u64> {
    match ty.half() {
        Some(half) => Some(
            each(half, operands)? & 0xffff | each(half, operands.map(|bits| bits >> 16))? << 16,
        ),
        None => each(ty, operands),
    }
}

fn compare(instruction: &Instruction, ty: Type, a: u64, b: u64) -> Option<bool> {
    use Modifier::*;
    let order = match ty.is_float() {
        true => float::input(instruction, ty, a).partial_cmp(&float::input(instruction, ty, b)),
        false => Some(ty.integer(a).cmp(&ty.integer(b))),
    };
    let holding: &[Modifier] = match order {
        Some(Ordering::Less) => &[Lt, Le, Ne, Lo, Ltu, Leu, Neu, Num],
        Some(Ordering::Equal) => &[Eq, Le, Ge, Equ, Leu, Geu, Num],
        Some(Ordering::Greater) => &[Gt, Ge, Ne, Hi, Gtu, Geu, Neu, Num],
        None => &[Equ, Neu, Ltu, Leu, Gtu, Geu, Nan],
    };
    Some(holding.iter().any(|&modifier| instruction.has(modifier)))
}

/// Combines a comparison with the third operand of `set` or `setp`.
fn combine(instruction: &Instruction, holds: bool, other: u64) -> bool {
    match other & 1 == 1 {
        other if instruction.has(Modifier::And) => holds & other,
        other if instruction.has(Modifier::Or) => holds | other,
        other if instruction.has(Modifier::Xor) => holds ^ other,
        _ => holds,
    }
}

/// Both results of `setp`.
pub(crate) fn set_predicates(
    instruction: &Instruction,
    [a, b, c, _]: [u64; 4],
) -> Option<[bool; 2]> {
    let ty = instruction.source;
    let first = compare(instruction, ty.half().unwrap_or(ty), a, b)?;
    let second = match ty.half() {
        Some(half) => compare(instruction, half, a >> 16, b >> 16)?,
        None => !first,
    };
    Some([first, second].map(|holds| combine(instruction, holds, c)))
}

/// The first result of an instruction. `carry` is the thread's carry flag.
pub(crate) fn compute(
    instruction: &Instruction,
    operands: [u64; 4],
    carry: &mut bool,
) -> Option<u64> {
    let (ty, source, [a, b, c, _]) = (instruction.ty, instruction.source, operands);
    match instruction.op {
        Op::Selp => Some(if c & 1 == 1 { a } else { b }),
        Op::Slct if source.is_float() => Some(if float::input(instruction, source, c) >= 0.0 {
            a
        } else {
            b
        }),
        Op::Slct => Some(if source.integer(c) >= 0 { a } else { b }),
        Op::Cvt => Some(match ty.half() {
            Some(half) => {
                float::convert(instruction, half, a) << 16 | float::convert(instruction, half, b)
            }
            None => float::convert(instruction, ty, a),
        }),
        Op::Set => lanes(source, [a, b, 0], |lane, [a, b, _]| {
            Some(
                match combine(instruction, compare(instruction, lane, a, b)?, c) {
                    true if ty.is_float() => {
                        float::round(ty.half().unwrap_or(ty), 1.0, 0.0, Rounding::Nearest)
                    }
                    true => u64::MAX,
                    false => 0,
                },
            )
        }),
        _ if ty.is_float() => lanes(ty, [a, b, c], |ty, operands| {
            float::compute(instruction, ty, operands)
        }),
        _ => integer(instruction, operands, carry),
    }
}

fn integer(instruction: &Instruction, [a, b, c, d]: [u64; 4], carry: &mut bool) -> Option<u64> {
    let (op, ty, has) = (instruction.op, instruction.ty, |modifier| {
        instruction.has(modifier)
    });
    let (bits, unsigned) = (u64::from(ty.bits()), Type::Unsigned(ty.bits() as u8));
    let (x, y) = (ty.integer(a), ty.integer(b));
    let carried = i128::from(matches!(op, Op::Addc | Op::Subc | Op::Madc) && *carry);
    let mut sum = |a: u64, sign: i128, b: u64| {
        let total = unsigned.integer(a) + sign * (unsigned.integer(b) + carried);
        if has(Modifier::Carry) {
            *carry = total >> bits != 0;
        }
        if has(Modifier::Sat) {
            ty.saturate(ty.integer(a) + sign * ty.integer(b))
        } else {
            total as u64
        }
    };
    let product = || (x.wrapping_mul(y) >> if has(Modifier::Hi) { bits } else { 0 }) as u64;
    let amount = |value: u64| {
        if has(Modifier::Clamp) {
            (value & 0xffff_ffff).min(32)
        } else {
            value & 31
        }
    };
    let pair = b << 32 | a & 0xffff_ffff;
    Some(match op {
        Op::Add | Op::Addc => sum(a, 1, b),
        Op::Sub | Op::Subc => sum(a, -1, b),
        Op::Mul => product(),
        Op::Mad if has(Modifier::Wide) => product().wrapping_add(c),
        Op::Mad | Op::Madc => sum(product(), 1, c),
        Op::Mul24 | Op::Mad24 => {
            let narrow = if ty.is_signed() {
                Type::Signed(24)
            } else {
                Type::Unsigned(24)
            };
            sum(
                ((narrow.integer(a) * narrow.integer(b)) >> if has(Modifier::Hi) { 16 } else { 0 })
                    as u64,
                1,
                c,
            )
        }
        Op::Div => x.checked_div(y).unwrap_or(-1) as u64,
        Op::Rem => x.checked_rem(y).unwrap_or(-1) as u64,
        Op::Sad => c.wrapping_add(x.abs_diff(y) as u64),
        Op::Abs => x.unsigned_abs() as u64,
        Op::Neg => a.wrapping_neg(),
        Op::Min | Op::Max => {
            let extreme = if op == Op::Min { x.min(y) } else { x.max(y) };
            (if has(Modifier::Relu) {
                extreme.max(0)
            } else {
                extreme
            }) as u64
        }
        Op::And => a & b,
        Op::Or => a | b,
        Op::Xor => a ^ b,
        Op::Not => !a,
        Op::Cnot => (x == 0).into(),
        Op::Lop3 if instruction.outputs.len() == 1 => {
            (0..8).filter(|row| d >> row & 1 == 1).fold(0, |all, row| {
                let pick = |value: u64, bit: u32| if row & bit == 0 { !value } else { value };
                all | pick(a, 4) & pick(b, 2) & pick(c, 1)
            })
        }
        Op::Shl => a.checked_shl(b as u32).unwrap_or(0),
        Op::Shr => (x >> (b as u32).min(64)) as u64,
        Op::Shf if has(Modifier::Left) => pair << amount(c) >> 32,
        Op::Shf => pair >> amount(c),
        Op::Popc => unsigned.extend(a).count_ones().into(),
        Op::Clz => u64::from(unsigned.extend(a).leading_zeros()) - (64 - bits),
        Op::Brev => a.reverse_bits() >> (64 - bits),
        Op::Bfind => match (if x < 0 { !x } else { x }).checked_ilog2() {
            Some(at) if has(Modifier::ShiftAmount) => bits - 1 - u64::from(at),
            Some(at) => at.into(),
            None => u64::MAX,
        },
        Op::Bfe => {
            let (field, length) = ((x >> (b & 255).min(64)) as u64, (c & 255).min(64));
            let negative = ty.is_signed() && length > 0 && field >> (length - 1) & 1 == 1;
            if negative {
                field | !low_bits(length)
            } else {
                field & low_bits(length)
            }
        }
        Op::Bfi if c & 255 >= bits => b,
        Op::Bfi => b & !(low_bits(d & 255) << (c & 255)) | (a & low_bits(d & 255)) << (c & 255),
        Op::Bmsk => low_bits(amount(b)) << amount(a),
        Op::Szext => match amount(b) as u8 {
            0 => 0,
            width => if ty.is_signed() {
                Type::Signed(width)
            } else {
                Type::Unsigned(width)
            }
            .extend(a),
        },
        Op::Prmt => (0..4).fold(0, |all, at| {
            let selector = c >> (4 * at);
            let byte = (pair >> (8 * (selector & 7))) as u8;
            all | u64::from(if selector & 8 == 0 {
                byte
            } else {
                (byte as i8 >> 7) as u8
            }) << (8 * at)
        }),
        Op::Dp4a => (0..4).fold(c, |all, at| {
            let byte = |ty: Type, value: u64| match (value >> (8 * at)) as u8 {
                byte if ty.is_signed() => i64::from(byte as i8),
                byte => byte.into(),
            };
            all.wrapping_add_signed(byte(ty, a) * byte(instruction.source, b))
        }),
        _ => return None,
    })
}

/// What `atom`, `red` or `redux` makes of the old value and its operands.
pub(crate) fn reduce(instruction: &Instruction, old: u64, b: u64, c: u64) -> Option<u64> {
    let (ty, has) = (instruction.ty, |modifier| instruction.has(modifier));
    let (x, y) = (ty.integer(old), ty.integer(b));
    Some(match () {
        _ if has(Modifier::Exch) => b,
        _ if has(Modifier::Cas) => [old, c][usize::from(x == y)],
        _ if ty.is_float() && has(Modifier::Add) => lanes(ty, [old, b, 0], |ty, [a, b, _]| {
            // In global memory, the hardware flushes subnormal numbers of this one type.
            let flushes = ty == Type::F32 && instruction.space != Space::Shared;
            let flush = |bits| {
                if flushes {
                    float::flush(ty, bits)
                } else {
                    bits
                }
            };
            let sum = float::widen(ty, flush(a)) + float::widen(ty, flush(b));
            Some(flush(float::round(ty, sum, 0.0, Rounding::Nearest)))
        })?,
        _ if ty.is_float() => return None,
        _ if has(Modifier::Add) => old.wrapping_add(b),
        _ if has(Modifier::And) => old & b,
        _ if has(Modifier::Or) => old | b,
        _ if has(Modifier::Xor) => old ^ b,
        _ if has(Modifier::Min) => x.min(y) as u64,
        _ if has(Modifier::Max) => x.max(y) as u64,
        _ if has(Modifier::Inc) => (if x >= y { 0 } else { x + 1 }) as u64,
        _ if has(Modifier::Dec) => (if x == 0 || x > y { y } else { x - 1 }) as u64,
        _ => return None,
    })
}
