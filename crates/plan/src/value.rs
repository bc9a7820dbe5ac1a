//! Scalars, and comparisons of them in the one form that the device evaluates.

use std::fmt;

use half::{bf16, f16};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Class {
    Unsigned,
    Signed,
    /// A float of IEEE 754.
    Float,
    /// The upper half of a 32-bit float.
    Bfloat,
}

/// An integer of 1, 2, 4 or 8 bytes, or a float of 2, 4 or 8.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Type {
    pub class: Class,
    pub bytes: u8,
}

impl Type {
    pub const U32: Self = Self {
        class: Class::Unsigned,
        bytes: 4,
    };
    pub const U64: Self = Self {
        class: Class::Unsigned,
        bytes: 8,
    };

    pub fn is_float(self) -> bool {
        matches!(self.class, Class::Float | Class::Bfloat)
    }

    /// `a u32`, `an f64`.
    pub fn with_article(self) -> String {
        let article = match self.class {
            Class::Unsigned | Class::Bfloat => "a",
            Class::Signed | Class::Float => "an",
        };
        format!("{article} {self}")
    }

    /// The bits of a `u64` that this type leaves unused.
    fn spare(self) -> u32 {
        64 - 8 * u32::from(self.bytes)
    }

    /// The least and the greatest value of an integer type.
    pub fn range(self) -> (i128, i128) {
        let most = i128::from(u64::MAX >> self.spare());
        match self.class {
            Class::Signed => (-(most + 1) / 2, most / 2),
            _ => (0, most),
        }
    }

    /// Moves a value's bits to the top of a word, in such a way that neighbouring values get
    /// neighbouring keys, counting round from the greatest word to zero.
    fn key(self, bits: u64) -> u64 {
        let top = bits << self.spare();
        if self.is_float() && top >> 63 == 1 {
            top ^ (u64::MAX >> 1)
        } else {
            top
        }
    }

    /// The keys of the least and the greatest value. NaNs lie outside them.
    fn extremes(self) -> (u64, u64) {
        let (least, most) = match (self.is_float(), self.range()) {
            (true, _) => (self.float(f64::NEG_INFINITY), self.float(f64::INFINITY)),
            (false, (least, most)) => (self.integer(least), self.integer(most)),
        };
        (self.key(least.bits), self.key(most.bits))
    }

    /// The value of this integer type with the low bits of `value`.
    pub fn integer(self, value: i128) -> Value {
        Value {
            ty: self,
            bits: value as u64 & (u64::MAX >> self.spare()),
        }
    }

    /// The value of this float type that is nearest to `value`.
    pub fn float(self, value: f64) -> Value {
        let bits = match (self.class, self.bytes) {
            (Class::Bfloat, _) => bf16::from_f64(value).to_bits().into(),
            (_, 2) => f16::from_f64(value).to_bits().into(),
            (_, 4) => (value as f32).to_bits().into(),
            _ => value.to_bits(),
        };
        Value { ty: self, bits }
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let prefix = match self.class {
            Class::Unsigned => "u",
            Class::Signed => "i",
            Class::Float => "f",
            Class::Bfloat => "bf",
        };
        write!(f, "{prefix}{}", 8 * self.bytes)
    }
}

/// A scalar's bits, padded with zeros.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Value {
    pub ty: Type,
    pub bits: u64,
}

impl Value {
    pub fn as_integer(self) -> i128 {
        match self.ty.class {
            Class::Signed => ((self.bits << self.ty.spare()) as i64 >> self.ty.spare()).into(),
            _ => self.bits.into(),
        }
    }

    fn as_float(self) -> f64 {
        match (self.ty.class, self.ty.bytes) {
            (Class::Bfloat, _) => bf16::from_bits(self.bits as u16).into(),
            (_, 2) => f16::from_bits(self.bits as u16).into(),
            (_, 4) => f32::from_bits(self.bits as u32).into(),
            _ => f64::from_bits(self.bits),
        }
    }

    /// Whether it lies between two values of its own type. A NaN does not.
    pub fn within(self, (least, most): (Self, Self)) -> bool {
        Comparison::Ge.window(least).holds(self) && Comparison::Le.window(most).holds(self)
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.ty.is_float(), self.ty.bytes) {
            (true, 8) => write!(f, "{:?}", self.as_float()),
            (true, _) => write!(f, "{:?}", self.as_float() as f32),
            _ => write!(f, "{}", self.as_integer()),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Comparison {
    Eq,
    Ne,
    Lt,
    Le,
    Gt,
    Ge,
}

impl Comparison {
    /// The values `x` for which `x self bound` holds, by the rules of IEEE 754 for floats.
    pub fn window(self, bound: Value) -> Window {
        let ty = bound.ty;
        let (least, most) = ty.extremes();
        // The first and the last key that equal the bound: they differ for the two zeros.
        let (first, last) = match ty.is_float() {
            true if bound.as_float().is_nan() => {
                return if self == Self::Ne {
                    Window::All
                } else {
                    Window::Nothing
                };
            }
            true if bound.as_float() == 0.0 => (ty.key(ty.float(-0.0).bits), 0),
            _ => (ty.key(bound.bits), ty.key(bound.bits)),
        };
        let between = |low: u64, high: u64| Window::Keys {
            low,
            span: high.wrapping_sub(low),
        };
        match self {
            Self::Eq => between(first, last),
            Self::Ne => between(first, last).complement(),
            Self::Le => between(least, last),
            Self::Ge => between(first, most),
            Self::Lt if first == least => Window::Nothing,
            Self::Lt => between(least, first.wrapping_sub(1)),
            Self::Gt if last == most => Window::Nothing,
            Self::Gt => between(last.wrapping_add(1), most),
        }
    }

    pub fn symbol(self) -> &'static str {
        match self {
            Self::Eq => "==",
            Self::Ne => "!=",
            Self::Lt => "<",
            Self::Le => "<=",
            Self::Gt => ">",
            Self::Ge => ">=",
        }
    }
}

/// A set of values as one run of keys, so that every comparison of every type costs the device one
/// subtraction and one unsigned compare.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Window {
    Nothing,
    All,
    Keys { low: u64, span: u64 },
}

impl Window {
    pub fn complement(self) -> Self {
        match self {
            Self::Nothing => Self::All,
            Self::All | Self::Keys { span: u64::MAX, .. } => Self::Nothing,
            Self::Keys { low, span } => Self::Keys {
                low: low.wrapping_add(span).wrapping_add(1),
                span: !span - 1,
            },
        }
    }

    pub fn holds(self, value: Value) -> bool {
        match self {
            Self::Nothing => false,
            Self::All => true,
            Self::Keys { low, span } => value.ty.key(value.bits).wrapping_sub(low) <= span,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn agrees<T: PartialOrd + Copy + fmt::Debug>(values: &[T], value: impl Fn(T) -> Value) {
        for &x in values {
            for &bound in values {
                for (comparison, expected) in [
                    (Comparison::Eq, x == bound),
                    (Comparison::Ne, x != bound),
                    (Comparison::Lt, x < bound),
                    (Comparison::Le, x <= bound),
                    (Comparison::Gt, x > bound),
                    (Comparison::Ge, x >= bound),
                ] {
                    let window = comparison.window(value(bound));
                    assert_eq!(
                        window.holds(value(x)),
                        expected,
                        "{x:?} {comparison:?} {bound:?}"
                    );
                    assert_eq!(window.complement().holds(value(x)), !expected);
                }
            }
        }
    }

    #[test]
    fn windows_agree_with_rust_on_integers_of_every_width() {
        for class in [Class::Unsigned, Class::Signed] {
            for bytes in [1, 2, 4, 8] {
                let ty = Type { class, bytes };
                let (least, most) = ty.range();
                let values = [
                    least,
                    least + 1,
                    least / 2,
                    0,
                    1,
                    2,
                    most / 2,
                    most - 1,
                    most,
                ];
                agrees(&values, |v| ty.integer(v));
                assert!(values.iter().all(|&v| ty.integer(v).as_integer() == v));
            }
        }
    }

    #[test]
    fn windows_agree_with_rust_on_zeros_infinities_and_nans() {
        let tiny = f32::from_bits(1).into();
        let positive = [
            0.0,
            tiny,
            0.5,
            1.0,
            f32::MAX.into(),
            f64::INFINITY,
            f64::NAN,
        ];
        let values: Vec<f64> = positive.iter().flat_map(|&v| [v, -v]).collect();
        for bytes in [4, 8] {
            agrees(&values, |v| {
                Type {
                    class: Class::Float,
                    bytes,
                }
                .float(v)
            });
        }
        for class in [Class::Float, Class::Bfloat] {
            let ty = Type { class, bytes: 2 };
            let least = Value { ty, bits: 1 }.as_float();
            let values = values.iter().chain([&least]);
            let rounded = Vec::from_iter(values.map(|&v| ty.float(v).as_float()));
            agrees(&rounded, |v| ty.float(v));
        }
    }
}
