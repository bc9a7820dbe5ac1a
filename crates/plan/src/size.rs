//! Lengths, offsets and counts: constants, or expressions over integer parameters.

use std::sync::Arc;

use crate::limits;
use crate::value::Value;

/// A parameter. In a description this is its identity, in a layout its index.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ParamId(pub u64);

impl ParamId {
    /// Its place among the parameters of a layout.
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Size {
    Const(i64),
    Param(ParamId),
    Apply(Arc<Application>),
    /// It overflowed, divided by zero or grew too long. Whatever uses it is reported.
    Invalid,
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Application {
    pub operator: Operator,
    pub left: Size,
    pub right: Size,
    weight: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Operator {
    Add,
    Sub,
    Mul,
    DivCeil,
    Min,
}

impl Operator {
    fn apply(self, a: i64, b: i64) -> Option<i64> {
        match self {
            Self::Add => a.checked_add(b),
            Self::Sub => a.checked_sub(b),
            Self::Mul => a.checked_mul(b),
            Self::DivCeil => (b > 0).then(|| a.div_euclid(b) + i64::from(a.rem_euclid(b) != 0)),
            Self::Min => Some(a.min(b)),
        }
    }
}

impl Size {
    pub const ZERO: Self = Self::Const(0);
    pub const ONE: Self = Self::Const(1);

    pub fn of(value: impl TryInto<i64>) -> Self {
        value.try_into().map_or(Self::Invalid, Self::Const)
    }

    pub fn apply(&self, operator: Operator, right: &Self) -> Self {
        use Operator::{Add, DivCeil, Mul, Sub};
        match (self, operator, right) {
            (Self::Invalid, ..) | (.., Self::Invalid) => Self::Invalid,
            (&Self::Const(a), _, &Self::Const(b)) => {
                operator.apply(a, b).map_or(Self::Invalid, Self::Const)
            }
            (same, Add | Sub, Self::Const(0))
            | (same, Mul | DivCeil, Self::Const(1))
            | (Self::Const(0), Add, same) => same.clone(),
            // The length of `start..start + len`, which users write all the time.
            (Self::Apply(sum), Sub, start) if sum.operator == Add && sum.left == *start => {
                sum.right.clone()
            }
            (left, ..) => match left.weight() + right.weight() + 1 {
                weight if weight > limits::EXPRESSION => Self::Invalid,
                weight => {
                    let (left, right) = (left.clone(), right.clone());
                    Self::Apply(Arc::new(Application {
                        operator,
                        left,
                        right,
                        weight,
                    }))
                }
            },
        }
    }

    pub fn plus(&self, right: &Self) -> Self {
        self.apply(Operator::Add, right)
    }

    pub fn minus(&self, right: &Self) -> Self {
        self.apply(Operator::Sub, right)
    }

    pub fn times(&self, factor: impl TryInto<i64>) -> Self {
        self.apply(Operator::Mul, &Self::of(factor))
    }

    fn weight(&self) -> u32 {
        if let Self::Apply(application) = self {
            application.weight
        } else {
            0
        }
    }

    pub fn constant(&self) -> Option<i64> {
        if let Self::Const(value) = *self {
            Some(value)
        } else {
            None
        }
    }

    /// Replaces every parameter.
    pub fn substitute(&self, with: &mut impl FnMut(ParamId) -> Self) -> Self {
        match self {
            Self::Param(id) => with(*id),
            Self::Apply(a) => a
                .left
                .substitute(with)
                .apply(a.operator, &a.right.substitute(with)),
            other => other.clone(),
        }
    }

    pub fn each_param(&self, visit: &mut impl FnMut(ParamId)) {
        match self {
            Self::Param(id) => visit(*id),
            Self::Apply(a) => [&a.left, &a.right]
                .into_iter()
                .for_each(|s| s.each_param(visit)),
            Self::Const(_) | Self::Invalid => {}
        }
    }

    /// The least and the greatest value, or `None` if a part of it can overflow or divide by zero.
    pub fn bounds(&self, of: &impl Fn(ParamId) -> (i128, i128)) -> Option<(i64, i64)> {
        match self {
            &Self::Const(value) => Some((value, value)),
            &Self::Param(id) => Some((saturated(of(id).0), saturated(of(id).1))),
            Self::Apply(a) => {
                // Each operator is monotonic in each operand, so its extremes lie at the corners.
                let ((l0, l1), (r0, r1)) = (a.left.bounds(of)?, a.right.bounds(of)?);
                let mut corners = [(l0, r0), (l0, r1), (l1, r0), (l1, r1)].into_iter();
                corners.try_fold((i64::MAX, i64::MIN), |(least, most), (left, right)| {
                    a.operator
                        .apply(left, right)
                        .map(|v| (least.min(v), most.max(v)))
                })
            }
            Self::Invalid => None,
        }
    }

    /// The value of a size from a layout, which has checked that it has [bounds](Self::bounds).
    pub fn eval(&self, values: &[Value]) -> i64 {
        match self {
            &Self::Const(value) => value,
            &Self::Param(param) => saturated(values[param.index()].as_integer()),
            Self::Apply(a) => a
                .operator
                .apply(a.left.eval(values), a.right.eval(values))
                .unwrap_or(0),
            Self::Invalid => 0,
        }
    }

    /// [`eval`](Self::eval) for a size that the layout's checks keep from being negative.
    pub fn count(&self, values: &[Value]) -> u64 {
        self.eval(values).max(0) as u64
    }
}

/// A `u64` past `i64::MAX` is more than any length, and than any loop will get to.
fn saturated(value: i128) -> i64 {
    value.try_into().unwrap_or(i64::MAX)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::value::{Class, Type};

    fn random(rng: &mut fastrand::Rng, depth: u32) -> Size {
        use Operator::*;
        match rng.u8(..if depth == 0 { 2 } else { 7 }) {
            0 => Size::Const(rng.i64(-4..9)),
            1 => Size::Param(ParamId(rng.u64(..2))),
            n => random(rng, depth - 1).apply(
                [Add, Sub, Mul, DivCeil, Min][n as usize - 2],
                &random(rng, depth - 1),
            ),
        }
    }

    #[test]
    fn bounds_hold_every_value() {
        let mut rng = fastrand::Rng::with_seed(1);
        let ty = Type {
            class: Class::Signed,
            bytes: 4,
        };
        let mut bounded = 0;
        for _ in 0..2000 {
            let size = random(&mut rng, 3);
            let Some((least, most)) = size.bounds(&|id| [(-3, 4), (1, 5)][id.index()]) else {
                continue;
            };
            bounded += 1;
            for (a, b) in (-3..=4).flat_map(|a| (1..=5).map(move |b| (a, b))) {
                let value = size.eval(&[ty.integer(a), ty.integer(b)]);
                assert!((least..=most).contains(&value), "{size:?} is {value}");
            }
        }
        assert!(bounded > 1000);
    }

    #[test]
    fn doubling_an_expression_stops_at_the_limit() {
        let doubled = (0..100).fold(Size::Param(ParamId(0)), |size, _| size.plus(&size));
        assert_eq!(doubled, Size::Invalid);
    }
}
