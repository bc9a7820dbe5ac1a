//! The types that buffers can hold, and those among them that the device can compare.

use half::{bf16, f16};
use kerngraph_plan::value::{Class, Type, Value};

use crate::error::{Error, ErrorKind, Result};
use crate::sealed::Sealed;

/// Plain data, which can be copied to and from a device byte by byte.
///
/// # Safety
/// The type has no padding and no pointers to host memory that safe code follows, and every pattern
/// of its bytes is a valid value. A `#[repr(C)]` struct of such fields with no gaps qualifies.
#[diagnostic::on_unimplemented(
    note = "use numbers or arrays of them, `u8` for a `bool`, or `unsafe impl Element` for a `#[repr(C)]` struct with no padding"
)]
pub unsafe trait Element: Copy + Send + Sync + 'static {}

// SAFETY: an array has no padding between its elements.
unsafe impl<T: Element, const N: usize> Element for [T; N] {}

/// A primitive number, an [`f16`](struct@f16) or a [`bf16`]: what a parameter, a fill or a comparison can take.
pub trait Scalar: Element + Sealed {
    #[doc(hidden)]
    const KIND: Kind;
}

/// A primitive integer.
#[diagnostic::on_unimplemented(
    note = "only an integer is a size, a selector or by itself a condition: compare a float, as in `x.gt(0.0)`"
)]
pub trait Integer: Scalar {}

/// Hides the planner's type.
#[derive(Clone, Copy, Debug)]
pub struct Kind(Class);

macro_rules! scalars {
    ($class:ident: $($ty:ty),*) => {$(
        // SAFETY: a primitive number has no padding, and all its bit patterns are valid.
        unsafe impl Element for $ty {}
        impl Sealed for $ty {}
        impl Scalar for $ty {
            const KIND: Kind = Kind(Class::$class);
        }
    )*};
    ($class:ident integers: $($ty:ty),*) => {
        scalars!($class: $($ty),*);
        $(impl Integer for $ty {})*
    };
}

scalars!(Unsigned integers: u8, u16, u32, u64, usize);
scalars!(Signed integers: i8, i16, i32, i64, isize);
scalars!(Float: f16, f32, f64);
scalars!(Bfloat: bf16);

pub(crate) fn type_of<T: Scalar>() -> Type {
    Type {
        class: T::KIND.0,
        bytes: size_of::<T>() as u8,
    }
}

pub(crate) fn value_of<T: Scalar>(value: T) -> Value {
    let mut bits = [0; 8];
    bits[..size_of::<T>()].copy_from_slice(bytes_of(&[value]));
    Value {
        ty: type_of::<T>(),
        bits: u64::from_le_bytes(bits),
    }
}

pub(crate) fn scalar_of<T: Scalar>(value: Value) -> T {
    let bytes = value.bits.to_le_bytes();
    // SAFETY: no scalar is wider than these 8 bytes, and any bytes are a valid `T`.
    unsafe { bytes.as_ptr().cast::<T>().read_unaligned() }
}

pub(crate) fn bytes_of<T: Element>(values: &[T]) -> &[u8] {
    // SAFETY: an `Element` has no padding, so all these bytes are initialised.
    unsafe { std::slice::from_raw_parts(values.as_ptr().cast(), size_of_val(values)) }
}

pub(crate) fn bytes_of_mut<T: Element>(values: &mut [T]) -> &mut [u8] {
    // SAFETY: as in `bytes_of`, and whatever is written leaves a valid `Element`.
    unsafe { std::slice::from_raw_parts_mut(values.as_mut_ptr().cast(), size_of_val(values)) }
}

/// `len` elements of zero bytes, or an error if the host has no room for them.
pub(crate) fn zeroed<T: Element>(len: usize) -> Result<Vec<T>> {
    let mut values = Vec::new();
    values.try_reserve_exact(len).map_err(|_| {
        Error::new(
            ErrorKind::OutOfMemory,
            format!("the host has no memory for {len} elements: download a range at a time"),
        )
    })?;
    // SAFETY: any bytes are a valid `Element`.
    values.resize(len, unsafe { std::mem::zeroed() });
    Ok(values)
}

/// The whole elements in some bytes, which need not be aligned.
pub(crate) fn from_bytes<T: Element>(bytes: &[u8]) -> Result<Vec<T>> {
    let mut values = zeroed(bytes.len().checked_div(size_of::<T>()).unwrap_or(0))?;
    let to = bytes_of_mut(&mut values);
    to.copy_from_slice(&bytes[..to.len()]);
    Ok(values)
}
