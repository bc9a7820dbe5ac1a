//! Floating-point arithmetic and conversions.
//!
//! Each operation is done in `f64`, together with the sign of its rounding error. That is enough to round
//! the exact result to any format in any mode, except where the error of an `f64` result underflows.

use crate::instruction::{Instruction, Modifier, Op, Rounding, Type};

/// The number of stored bits of the significand, and the bias of the exponent.
fn format(ty: Type) -> (i32, i32) {
    match ty {
        Type::F16 => (10, 15),
        Type::Bf16 => (7, 127),
        Type::F64 => (52, 1023),
        _ => (23, 127),
    }
}

fn power_of_two(exponent: i32) -> f64 {
    f64::from_bits(((exponent + 1023) as u64) << 52)
}

pub(crate) fn widen(ty: Type, bits: u64) -> f64 {
    match ty {
        Type::F64 => f64::from_bits(bits),
        Type::Bf16 => f32::from_bits((bits as u32) << 16).into(),
        Type::F16 => {
            let fraction = (bits & 0x3ff) as f64;
            let magnitude = match (bits >> 10 & 31) as i32 {
                0 => fraction * power_of_two(-24),
                31 if fraction == 0.0 => f64::INFINITY,
                31 => f64::NAN,
                exponent => (1024.0 + fraction) * power_of_two(exponent - 25),
            };
            if bits & 0x8000 == 0 {
                magnitude
            } else {
                -magnitude
            }
        }
        _ => f32::from_bits(bits as u32).into(),
    }
}

fn to_integral(value: f64, rounding: Rounding) -> f64 {
    match rounding {
        Rounding::Nearest => value.round_ties_even(),
        Rounding::Zero => value.trunc(),
        Rounding::Down => value.floor(),
        Rounding::Up => value.ceil(),
    }
}

/// Rounds `value + error` to `ty`, where `value` is that sum's nearest `f64`.
pub(crate) fn round(ty: Type, value: f64, error: f64, rounding: Rounding) -> u64 {
    let neighbour = || match error {
        0.0.. if error != 0.0 => value.next_up(),
        ..0.0 => value.next_down(),
        _ => value,
    };
    if ty == Type::F64 {
        return match rounding {
            _ if value.is_nan() => value,
            Rounding::Nearest => value,
            Rounding::Down => value.min(neighbour()),
            Rounding::Up => value.max(neighbour()),
            Rounding::Zero if neighbour().abs() < value.abs() => neighbour(),
            Rounding::Zero => value,
        }
        .to_bits();
    }
    let sign = 1u64 << (ty.bits() - 1);
    if value.is_nan() {
        return sign - 1;
    }
    // Rounding to an odd significand first makes the second rounding exact.
    let value = if value.to_bits() & 1 == 0 {
        neighbour()
    } else {
        value
    };
    if (ty, rounding) == (Type::F32, Rounding::Nearest) {
        return (value as f32).to_bits().into();
    }
    let (precision, bias) = format(ty);
    let infinity = (2 * bias as u64 + 1) << precision;
    let exponent = ((value.to_bits() >> 52 & 0x7ff) as i32 - 1023).clamp(1 - bias, bias + 1);
    let significand =
        to_integral(value * power_of_two(precision - exponent), rounding).abs() as u64;
    let magnitude = (((exponent + bias - 1) as u64) << precision).saturating_add(significand);
    let stays_finite = match rounding {
        Rounding::Nearest => false,
        Rounding::Zero => true,
        Rounding::Down => value > 0.0,
        Rounding::Up => value < 0.0,
    };
    let largest = infinity - u64::from(stays_finite && value.is_finite());
    magnitude.min(largest) | if value.is_sign_negative() { sign } else { 0 }
}

/// Replaces a subnormal number by a zero of the same sign.
pub(crate) fn flush(ty: Type, bits: u64) -> u64 {
    let sign = 1u64 << (ty.bits() - 1);
    if (bits & (sign - 1)) >> format(ty).0 == 0 {
        bits & sign
    } else {
        bits
    }
}

pub(crate) fn input(instruction: &Instruction, ty: Type, bits: u64) -> f64 {
    widen(
        ty,
        if instruction.has(Modifier::Ftz) {
            flush(ty, bits)
        } else {
            bits
        },
    )
}

fn output(instruction: &Instruction, ty: Type, (value, error): (f64, f64)) -> u64 {
    let (saturates, rectifies) = (
        instruction.has(Modifier::Sat),
        instruction.has(Modifier::Relu),
    );
    let (value, error) = match value {
        _ if (saturates || rectifies) && value <= 0.0 || saturates && value.is_nan() => (0.0, 0.0),
        _ if saturates && (value > 1.0 || value == 1.0 && error > 0.0) => (1.0, 0.0),
        _ => (value, error),
    };
    let bits = round(ty, value, error, instruction.rounding);
    if instruction.has(Modifier::Ftz) {
        flush(ty, bits)
    } else {
        bits
    }
}

/// The rounded sum, and its exact error.
fn two_sum(a: f64, b: f64) -> (f64, f64) {
    let sum = a + b;
    let part = sum - a;
    (sum, (a - (sum - part)) + (b - part))
}

fn add(a: f64, b: f64, rounding: Rounding) -> (f64, f64) {
    let (sum, error) = two_sum(a, b);
    // An exact zero is negative when rounding down, unless both terms are +0.
    (
        if sum == 0.0 && rounding == Rounding::Down {
            -(-a - b)
        } else {
            sum
        },
        error,
    )
}

fn multiply_add(ty: Type, a: f64, b: f64, c: f64, rounding: Rounding) -> (f64, f64) {
    if ty != Type::F64 {
        return add(a * b, c, rounding);
    }
    let result = a.mul_add(b, c);
    if rounding == Rounding::Nearest {
        return (result, 0.0);
    }
    let (partial, low) = two_sum(c, a.mul_add(b, -(a * b)));
    let (high, middle) = two_sum(a * b, partial);
    let error = high - result + middle + low;
    (
        if result == 0.0 && rounding == Rounding::Down {
            -(-a).mul_add(b, -c)
        } else {
            result
        },
        error,
    )
}

fn divide(a: f64, b: f64) -> (f64, f64) {
    (a / b, (-(a / b)).mul_add(b, a) * b.signum())
}

/// The smaller or larger operand. -0 is less than +0, and a NaN gives way to a number.
fn extreme(instruction: &Instruction, a: f64, b: f64) -> f64 {
    match (a.is_nan(), b.is_nan()) {
        (false, false) if a.total_cmp(&b).is_lt() == (instruction.op == Op::Min) => a,
        (false, false) => b,
        _ if instruction.has(Modifier::PropagateNan) => f64::NAN,
        (true, _) => b,
        _ => a,
    }
}

/// The result of an arithmetic instruction on a type that is not packed.
pub(crate) fn compute(instruction: &Instruction, ty: Type, [x, y, z]: [u64; 3]) -> Option<u64> {
    let [a, b, c] = [x, y, z].map(|bits| input(instruction, ty, bits));
    let (value, error) = match instruction.op {
        Op::Add => add(a, b, instruction.rounding),
        Op::Sub => add(a, -b, instruction.rounding),
        Op::Mul => (
            a * b,
            if ty == Type::F64 {
                a.mul_add(b, -(a * b))
            } else {
                0.0
            },
        ),
        Op::Mad => multiply_add(ty, a, b, c, instruction.rounding),
        Op::Div => divide(a, b),
        Op::Rcp => divide(1.0, a),
        Op::Sqrt => (a.sqrt(), (-a.sqrt()).mul_add(a.sqrt(), a)),
        Op::Rsqrt => (1.0 / a.sqrt(), 0.0),
        Op::Sin => (a.sin(), 0.0),
        Op::Cos => (a.cos(), 0.0),
        Op::Tanh => (a.tanh(), 0.0),
        Op::Ex2 => (a.exp2(), 0.0),
        Op::Lg2 => (a.log2(), 0.0),
        Op::Abs => (a.abs(), 0.0),
        Op::Neg => (-a, 0.0),
        Op::Min | Op::Max if instruction.inputs.len() == 2 => (extreme(instruction, a, b), 0.0),
        Op::Copysign => {
            let sign = 1 << (ty.bits() - 1);
            return Some(x & sign | y & (sign - 1));
        }
        Op::Testp => {
            let subnormal = a != 0.0 && flush(ty, x) != x;
            let classes = [
                (Modifier::Finite, a.is_finite()),
                (Modifier::Infinite, a.is_infinite()),
                (Modifier::Number, !a.is_nan()),
                (Modifier::Nan, a.is_nan()),
                (Modifier::Normal, a.is_finite() && !subnormal),
                (Modifier::Subnormal, subnormal),
            ];
            return classes
                .iter()
                .find(|class| instruction.has(class.0))
                .map(|class| class.1.into());
        }
        _ => return None,
    };
    let overflowed = value.is_infinite()
        && matches!(instruction.op, Op::Add | Op::Sub | Op::Mul | Op::Mad)
        && [a, b, c].iter().all(|operand| operand.is_finite());
    Some(output(
        instruction,
        ty,
        (value, if overflowed { -value } else { error }),
    ))
}

/// The result of `cvt` to a type that is not packed.
pub(crate) fn convert(instruction: &Instruction, to: Type, bits: u64) -> u64 {
    let from = instruction.source;
    if !from.is_float() {
        let integer = from.integer(bits);
        return match to.is_float() {
            true => output(
                instruction,
                to,
                (integer as f64, (integer - integer as f64 as i128) as f64),
            ),
            false if instruction.has(Modifier::Sat) => to.saturate(integer),
            false => to.extend(integer as u64),
        };
    }
    let mut value = input(instruction, from, bits);
    if instruction.has(Modifier::Integral) {
        value = to_integral(value, instruction.rounding);
    }
    match to.is_float() {
        true => output(instruction, to, (value, 0.0)),
        false if value.is_nan() && (from == Type::F64 || to.bits() == 64) => 1 << (to.bits() - 1),
        false => to.saturate(value as i128),
    }
}
