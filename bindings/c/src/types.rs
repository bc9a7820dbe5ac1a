//! Element types, which Rust knows when it compiles and C only when it runs.

use bytemuck::Pod;
use kerngraph::{Operand, Param, Scalar, Size};

use crate::status::{Failure, Result, invalid};

/// The type of an element: one of these numbers, or `KG_STRUCT(type)` for any other plain data.
pub type kg_type = u64;

pub const KG_U8: kg_type = 1;
pub const KG_U16: kg_type = 2;
pub const KG_U32: kg_type = 3;
pub const KG_U64: kg_type = 4;
pub const KG_I8: kg_type = 5;
pub const KG_I16: kg_type = 6;
pub const KG_I32: kg_type = 7;
pub const KG_I64: kg_type = 8;
pub const KG_F32: kg_type = 9;
pub const KG_F64: kg_type = 10;
/// `__half`. Make a value with `kg_number`.
pub const KG_F16: kg_type = 11;
/// `__nv_bfloat16`. Make a value with `kg_number`.
pub const KG_BF16: kg_type = 12;

pub(crate) trait Number: Scalar + Pod {
    const TYPE: kg_type;

    /// `None` for a float, as is [`size_of_param`](Self::size_of_param).
    fn of_size(_: Size) -> Option<Operand<Self>> {
        None
    }

    fn size_of_param(_: Param<Self>) -> Option<Size> {
        None
    }
}

macro_rules! integers {
    ($($ty:ident $constant:ident),*) => {$(
        impl Number for $ty {
            const TYPE: kg_type = $constant;

            fn of_size(size: Size) -> Option<Operand<Self>> {
                Some(size.to())
            }

            fn size_of_param(param: Param<Self>) -> Option<Size> {
                Some(param.into())
            }
        }
    )*};
}
integers!(u8 KG_U8, u16 KG_U16, u32 KG_U32, u64 KG_U64, i8 KG_I8, i16 KG_I16, i32 KG_I32, i64 KG_I64);

impl Number for kerngraph::f16 {
    const TYPE: kg_type = KG_F16;
}

impl Number for kerngraph::bf16 {
    const TYPE: kg_type = KG_BF16;
}

impl Number for f32 {
    const TYPE: kg_type = KG_F32;
}

impl Number for f64 {
    const TYPE: kg_type = KG_F64;
}

/// `Some(body)`, with `T` the Rust type of a `kg_type`, if that is a number or an integer.
macro_rules! typed {
    (number $ty:expr, $T:ident => $body:expr) => {
        typed!([u8, u16, u32, u64, i8, i16, i32, i64, kerngraph::f16, kerngraph::bf16, f32, f64] $ty, $T => $body)
    };
    (integer $ty:expr, $T:ident => $body:expr) => {
        typed!([u8, u16, u32, u64, i8, i16, i32, i64] $ty, $T => $body)
    };
    ([$($each:ty),*] $ty:expr, $T:ident => $body:expr) => {
        match $ty {
            $(<$each as $crate::types::Number>::TYPE => {
                type $T = $each;
                Some($body)
            })*
            _ => None,
        }
    };
}
pub(crate) use typed;

/// The size and the alignment of an element.
pub(crate) fn layout(ty: kg_type) -> Result<(u32, u32)> {
    let (bytes, align) = ((ty >> 32) as u32, ty as u32 >> 8);
    let is_struct =
        ty as u8 == 0 && align.is_power_of_two() && bytes > 0 && bytes.is_multiple_of(align);
    let number = typed!(number ty, T => (size_of::<T>() as u32, align_of::<T>() as u32));
    number
        .or(is_struct.then_some((bytes, align)))
        .ok_or_else(|| {
            invalid(format!(
                "{ty:#x} is not a kg_type: pass one such as `KG_F32`, or `KG_STRUCT(type)`"
            ))
        })
}

pub(crate) fn describe(ty: kg_type) -> String {
    let name = typed!(number ty, T => std::any::type_name::<T>().rsplit("::").next());
    let number = name.flatten().map(|it| format!("KG_{}", it.to_uppercase()));
    number.unwrap_or_else(|| match layout(ty) {
        Ok((bytes, align)) => format!("a struct of {bytes} bytes aligned to {align}"),
        Err(_) => format!("{ty:#x}"),
    })
}

pub(crate) fn wrong_type(name: &str, ty: kg_type, wanted: &str) -> Failure {
    invalid(format!(
        "the type of `{name}` is {}: it must be {wanted}",
        describe(ty)
    ))
}

pub(crate) fn same_type(name: &str, ty: kg_type, wanted: kg_type) -> Result {
    if ty == wanted {
        Ok(())
    } else {
        Err(wrong_type(name, ty, &describe(wanted)))
    }
}
