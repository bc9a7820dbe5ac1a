//! Values that can change between runs, and sizes derived from them.

use std::marker::PhantomData;
use std::ops::{Add, Mul, Sub};

use kerngraph_plan::size::{self, Operator};
use kerngraph_plan::{describe, step};

use crate::element::{Integer, Scalar, type_of, value_of};

/// A named scalar of a graph, made by [`Graph::param`](crate::Graph::param).
///
/// Use it wherever a constant goes: as an argument, a fill value or the bound of a comparison, and,
/// if it is an integer, in a [`Size`]. A call can [bind](Self::bind) it. Otherwise it is a parameter
/// of the executable, also from inside a called graph, and [`set`](crate::Executable::set) changes it.
#[derive(Clone, Copy, Debug)]
pub struct Param<T> {
    pub(crate) id: size::ParamId,
    pub(crate) element: PhantomData<T>,
}

impl<T: Scalar> Param<T> {
    /// Gives it a value for one [call](crate::Graph::call) of its graph.
    pub fn bind(self, to: impl Into<Operand<T>>) -> Binding {
        Binding(describe::Binding::Param {
            param: self.id,
            to: to.into().0,
        })
    }
}

/// What a call gives to a [slot](crate::Slot::bind) or a [parameter](Param::bind) of the called graph.
#[derive(Clone, Debug)]
pub struct Binding(pub(crate) describe::Binding);

/// A constant, a [`Param`] or a [`Size`], as a `T`.
#[derive(Clone, Debug)]
pub struct Operand<T>(pub(crate) step::Operand, PhantomData<T>);

impl<T: Scalar> From<T> for Operand<T> {
    fn from(value: T) -> Self {
        Self(step::Operand::Value(value_of(value)), PhantomData)
    }
}

impl<T: Scalar> From<Param<T>> for Operand<T> {
    fn from(param: Param<T>) -> Self {
        Self(step::Operand::Param(param.id, type_of::<T>()), PhantomData)
    }
}

impl<T: Integer> From<Size> for Operand<T> {
    fn from(size: Size) -> Self {
        Self(step::Operand::Size(size.0, type_of::<T>()), PhantomData)
    }
}

/// A length, offset, launch size or count: a `usize`, or arithmetic on integer parameters.
///
/// It is fixed when a run is launched. A grid or a number of trips that the device works out is a
/// [`DeviceSize`](crate::DeviceSize).
///
/// Derive a range, a grid and a length argument from one parameter and they cannot disagree.
/// Steps are ordered, and temporaries sized, for all that the parameters' [ranges] allow; the actual
/// values are checked before each run. No value in those ranges may make a sum or a product pass
/// `i64::MAX`, so a 64-bit parameter needs a range to be used in one.
///
/// ```
/// # use kerngraph::*;
/// # let cache = Device::reference().zeros::<f32>(4096 * 64)?;
/// # let mut g = Graph::new("decode");
/// let position = g.param_in("position", 0..=4095_u32, 0);
/// let seen = cache.slice(..(position + 1) * 64);
/// let shape = Shape::linear(seen.size());
/// let length = seen.size().to::<u32>();
/// # Ok::<(), Error>(())
/// ```
///
/// [ranges]: crate::Graph::param_in
#[derive(Clone, Debug)]
pub struct Size(pub(crate) size::Size);

impl Size {
    /// The quotient, rounded up.
    #[must_use]
    pub fn div_ceil(self, divisor: impl Into<Size>) -> Self {
        Self(self.0.apply(Operator::DivCeil, &divisor.into().0))
    }

    /// The lesser of the two.
    #[must_use]
    pub fn min(self, other: impl Into<Size>) -> Self {
        Self(self.0.apply(Operator::Min, &other.into().0))
    }

    /// It as an integer of the width that a kernel takes. A value that does not fit is refused.
    pub fn to<T: Integer>(self) -> Operand<T> {
        self.into()
    }
}

impl From<usize> for Size {
    fn from(value: usize) -> Self {
        Self(size::Size::of(value))
    }
}

impl<T: Integer> From<Param<T>> for Size {
    fn from(param: Param<T>) -> Self {
        Self(size::Size::Param(param.id))
    }
}

macro_rules! arithmetic {
    ($($operator:ident $method:ident),*) => {$(
        impl<R: Into<Size>> $operator<R> for Size {
            type Output = Size;
            fn $method(self, right: R) -> Size {
                Size(self.0.apply(Operator::$operator, &right.into().0))
            }
        }

        impl<T: Integer, R: Into<Size>> $operator<R> for Param<T> {
            type Output = Size;
            fn $method(self, right: R) -> Size {
                Size::from(self).$method(right)
            }
        }
    )*};
}
arithmetic!(Add add, Sub sub, Mul mul);
