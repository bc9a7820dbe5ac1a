//! The arguments of a kernel.

use std::sync::Arc;

use kerngraph_plan::{describe, step};

use super::for_tuples;
use super::host::HostResult;
use super::param::{Operand, Param};
use super::view::{Access, Read, Slot, View, Write, write};
use crate::element::{Element, Scalar, bytes_of};
use crate::error::Cause;
use crate::sealed::Sealed;

/// One argument of a kernel.
///
/// Numbers, [`Param`]s and [`Operand`]s convert to it by value; [`read`](crate::read),
/// [`write`](crate::write()) and [`update`](crate::update) as a pointer to the first element. So does a
/// reference to a buffer or a view, which counts as read if the kernel's PTX proves that the kernel does not
/// write it, and otherwise as written.
#[derive(Clone, Debug)]
pub struct Arg {
    pub(crate) inner: step::Arg<describe::View>,
    /// It is a pointer that is taken to be written unless the kernel's PTX shows otherwise.
    pub(crate) is_inferred: bool,
}

/// Where a range of memory has come to lie, for a [built](Arg::built) argument.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Placed {
    /// The device address of its first byte.
    pub address: u64,
    /// Its length in bytes.
    pub bytes: usize,
}

type BuildFn = dyn Fn(&[Placed], &mut [u8]) -> Result<(), Cause> + Send + Sync;

pub(crate) struct ArgBuilder(pub Box<BuildFn>);

impl Arg {
    fn new(inner: step::Arg<describe::View>) -> Self {
        Self {
            inner,
            is_inferred: false,
        }
    }

    /// A struct or an array, by value.
    pub fn value<T: Element>(value: T) -> Self {
        Self::bytes(bytes_of(&[value]))
    }

    /// These bytes, by value.
    pub fn bytes(bytes: &[u8]) -> Self {
        Self::new(step::Arg::Bytes(bytes.into()))
    }

    /// An argument of `bytes` bytes that holds addresses: a struct of pointers, or a `CUtensorMap`.
    ///
    /// `build` gets where each of `uses` lies, and zeroed bytes to fill, aligned to 128. It is called
    /// again wherever those places can differ: for each call of the graph, each copy of a loop's
    /// body, each rebinding and each retuning. So it should do nothing else. Only a thread that
    /// compiles or runs the executable calls it.
    ///
    /// ```
    /// # use kerngraph::*;
    /// # let device = Device::reference();
    /// # let (x, y) = (device.zeros::<f32>(8)?, device.zeros::<f32>(8)?);
    /// // struct Pair { const float* x; float* y; };
    /// let pair = Arg::built(16, [read(&x).into(), write(&y).into()], |at, bytes| {
    ///     bytes[..8].copy_from_slice(&at[0].address.to_le_bytes());
    ///     bytes[8..].copy_from_slice(&at[1].address.to_le_bytes());
    /// });
    /// # Ok::<(), Error>(())
    /// ```
    pub fn built<R: HostResult<()>>(
        bytes: usize,
        uses: impl IntoIterator<Item = Access>,
        build: impl Fn(&[Placed], &mut [u8]) -> R + Send + Sync + 'static,
    ) -> Self {
        let build = Arc::new(ArgBuilder(Box::new(move |at, bytes| {
            build(at, bytes).into_result()
        })));
        Self::new(step::Arg::Built {
            bytes,
            uses: uses.into_iter().map(|access| access.0).collect(),
            build,
        })
    }
}

impl<T: Scalar> From<Operand<T>> for Arg {
    fn from(operand: Operand<T>) -> Self {
        Self::new(step::Arg::Scalar(operand.0))
    }
}

impl<T: Scalar> From<T> for Arg {
    fn from(value: T) -> Self {
        Operand::<T>::from(value).into()
    }
}

impl<T: Scalar> From<Param<T>> for Arg {
    fn from(param: Param<T>) -> Self {
        Operand::<T>::from(param).into()
    }
}

impl From<Access> for Arg {
    fn from(access: Access) -> Self {
        Self::new(step::Arg::Pointer(access.0))
    }
}

impl<T> From<Read<T>> for Arg {
    fn from(read: Read<T>) -> Self {
        Access::from(read).into()
    }
}

impl<T> From<Write<T>> for Arg {
    fn from(write: Write<T>) -> Self {
        Access::from(write).into()
    }
}

macro_rules! inferred_args {
    ($($kind:ident),*) => {$(
        impl<T> From<&$kind<T>> for Arg {
            fn from(memory: &$kind<T>) -> Self {
                let view: &View<T> = memory;
                Self {
                    is_inferred: true,
                    ..write(view).into()
                }
            }
        }

        impl<T> Sealed for &$kind<T> {}
    )*};
}
inferred_args!(View, Slot);

/// All arguments of a kernel: one [`Arg`], a tuple of up to 16, or a `Vec<Arg>` of any length.
#[diagnostic::on_unimplemented(
    note = "pass a buffer as `&x`, `read(&x)`, `write(&x)` or `update(&x)`, and a `Size` as `size.to::<u32>()`",
    note = "pass a `bool` as `u8::from(flag)`, and a struct as `Arg::value(it)`"
)]
pub trait Args: Sealed {
    #[doc(hidden)]
    fn into_args(self) -> Vec<Arg>;
}

impl Sealed for Arg {}
impl Sealed for Access {}
impl<T> Sealed for Read<T> {}
impl<T> Sealed for Write<T> {}
impl<T> Sealed for Param<T> {}
impl<T> Sealed for Operand<T> {}

impl<T: Into<Arg> + Sealed> Args for T {
    fn into_args(self) -> Vec<Arg> {
        vec![self.into()]
    }
}

impl Args for Vec<Arg> {
    fn into_args(self) -> Vec<Arg> {
        self
    }
}

macro_rules! tuple_args {
    ($($name:ident)*) => {
        impl<$($name: Into<Arg>),*> Args for ($($name,)*) {
            #[allow(non_snake_case)]
            fn into_args(self) -> Vec<Arg> {
                let ($($name,)*) = self;
                vec![$($name.into()),*]
            }
        }
    };
}
for_tuples!(tuple_args);
