//! What decides a branch or a loop.

use std::ops::{BitAnd, BitOr, Not};

use kerngraph_plan::describe;
use kerngraph_plan::steering::Junction;
use kerngraph_plan::step::Test;
use kerngraph_plan::value::Comparison;

use crate::args::host::{HostArgs, HostResult, host_step};
use crate::args::param::Operand;
use crate::args::view::{Slot, View};
use crate::device::buffer::Buffer;
use crate::element::{Integer, Scalar, type_of};

/// Decides an if or a loop.
///
/// It is a reference to one integer element, which holds if that is not zero; a comparison such as
/// [`residual.gt(tolerance)`](View::gt), for which no kernel need be written; or a
/// [closure](Self::host). Any step may write the element: a branch or a trip that has begun runs to
/// its end all the same.
///
/// Conditions combine with `&`, `|` and `!`. Both sides are always worked out, closures too, so a
/// closure should not write what the other side reads. Each `&` and `|`, and a lone comparison of two elements, takes one small kernel.
///
/// ```
/// # use kerngraph::*;
/// # let device = Device::reference();
/// # let [residual, best] = [device.zeros::<f32>(1)?, device.zeros(1)?];
/// # let failed = device.zeros::<u8>(1)?;
/// let improves = residual.lt(&best) & residual.gt(1e-6) & !Condition::from(&failed);
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Condition(pub(crate) describe::Condition);

/// Picks the arm of a switch: a reference to one integer element, or a [closure](Self::host). If
/// there is no such arm, nothing runs.
#[derive(Clone, Debug)]
pub struct Selector(pub(crate) describe::Selector);

impl Condition {
    /// A [host step](crate::Graph::host) whose result decides. A loop calls it before each trip that
    /// it tests, and once more when it ends.
    pub fn host<A: HostArgs, R: HostResult<bool>>(
        label: &str,
        args: A,
        decide: impl for<'a> Fn(A::Slices<'a>) -> R + Send + Sync + 'static,
    ) -> Self {
        Self(describe::Condition::Host(
            label.into(),
            host_step(args, decide, u32::from),
        ))
    }
}

impl<C: Into<Condition>> BitAnd<C> for Condition {
    type Output = Self;

    fn bitand(self, other: C) -> Self {
        Self(self.0.join(Junction::And, other.into().0))
    }
}

impl<C: Into<Condition>> BitOr<C> for Condition {
    type Output = Self;

    fn bitor(self, other: C) -> Self {
        Self(self.0.join(Junction::Or, other.into().0))
    }
}

/// The opposite of a comparison holds for a NaN.
impl Not for Condition {
    type Output = Self;

    fn not(self) -> Self {
        Self(self.0.negated())
    }
}

/// What an element can be compared with: a constant, a parameter, a size, or a reference to another
/// element of its type.
pub trait Comparand<T> {
    #[doc(hidden)]
    fn right_side(self) -> RightSide<T>;
}

/// It cannot be named outside the crate, so nothing there can implement [`Comparand`].
#[derive(Debug)]
pub enum RightSide<T> {
    Operand(Operand<T>),
    Element(View<T>),
}

impl<T, O: Into<Operand<T>>> Comparand<T> for O {
    fn right_side(self) -> RightSide<T> {
        RightSide::Operand(self.into())
    }
}

impl Selector {
    /// A [host step](crate::Graph::host) whose result is the number of the arm.
    pub fn host<A: HostArgs, R: HostResult<usize>>(
        label: &str,
        args: A,
        select: impl for<'a> Fn(A::Slices<'a>) -> R + Send + Sync + 'static,
    ) -> Self {
        let arm = |arm: usize| arm.try_into().unwrap_or(u32::MAX);
        Self(describe::Selector::Host(
            label.into(),
            host_step(args, select, arm),
        ))
    }
}

macro_rules! from_elements {
    ($($holder:ident),*) => {$(
        impl<T: Integer> From<&$holder<T>> for Condition {
            fn from(element: &$holder<T>) -> Self {
                let element: &View<T> = element;
                Self(describe::Condition::Test(Test::nonzero(element.0.clone(), type_of::<T>())))
            }
        }

        impl<T: Scalar> Comparand<T> for &$holder<T> {
            fn right_side(self) -> RightSide<T> {
                let element: &View<T> = self;
                RightSide::Element(element.clone())
            }
        }

        impl<T: Integer> From<&$holder<T>> for Selector {
            fn from(element: &$holder<T>) -> Self {
                let element: &View<T> = element;
                Self(describe::Selector::Element(element.0.clone(), type_of::<T>()))
            }
        }
    )*};
}
from_elements!(View, Buffer, Slot);

macro_rules! comparisons {
    ($($method:ident $comparison:ident $words:literal),*) => {$(
        #[doc = concat!("Holds if its one element is ", $words, " `bound`.")]
        pub fn $method(&self, bound: impl Comparand<T>) -> Condition {
            self.compare(Comparison::$comparison, bound.right_side())
        }
    )*};
}

/// Comparisons, for a view of one element. As in Rust, only `ne` holds for a NaN, so a solver that
/// runs while `residual.gt(tolerance)` stops when it breaks down.
impl<T: Scalar> View<T> {
    comparisons!(
        eq Eq "equal to",
        ne Ne "not equal to",
        lt Lt "less than",
        le Le "at most",
        gt Gt "greater than",
        ge Ge "at least"
    );

    fn compare(&self, comparison: Comparison, right: RightSide<T>) -> Condition {
        let left = self.0.clone();
        Condition(match right {
            RightSide::Operand(it) => describe::Condition::Test(Test::new(left, comparison, it.0)),
            RightSide::Element(it) => {
                describe::Condition::Elements([left, it.0].into(), comparison, type_of::<T>())
            }
        })
    }
}
