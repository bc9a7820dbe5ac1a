//! Declared ranges as cudarc's calls take them.
//!
//! A `CudaSlice` waits for events of its own at each use, which a capture refuses. These have none,
//! since the plan orders their work.

use std::marker::PhantomData;
use std::sync::Arc;

use cudarc::driver::{
    CudaStream, DevicePtr, DevicePtrMut, DeviceSlice, LaunchArgs, PushKernelArg, SyncOnDrop,
};

use crate::args::for_tuples;
use crate::{Element, HostArgs, Param, Read, Scalar, Write};

/// A range that a step reads: a [`DevicePtr`], and an argument of a kernel.
#[derive(Debug)]
pub struct Slice<'a, T> {
    address: u64,
    len: usize,
    stream: &'a Arc<CudaStream>,
    element: PhantomData<T>,
}

/// A range that a step writes: a [`DevicePtrMut`] too.
#[derive(Debug)]
pub struct SliceMut<'a, T>(Slice<'a, T>);

macro_rules! readable {
    ($name:ident $(.$inner:tt)?) => {
        impl<T> DeviceSlice<T> for $name<'_, T> {
            fn len(&self) -> usize {
                self$(.$inner)?.len
            }

            fn stream(&self) -> &Arc<CudaStream> {
                self$(.$inner)?.stream
            }
        }

        impl<T> DevicePtr<T> for $name<'_, T> {
            fn device_ptr<'a>(&'a self, _: &'a CudaStream) -> (u64, SyncOnDrop<'a>) {
                (self$(.$inner)?.address, SyncOnDrop::Record(None))
            }
        }

        // SAFETY: the argument is the address, which lives as long as the launch is being built.
        unsafe impl<'a, 'b: 'a, T> PushKernelArg<&'b $name<'_, T>> for LaunchArgs<'a> {
            fn arg(&mut self, slice: &'b $name<'_, T>) -> &mut Self {
                self.arg(&slice$(.$inner)?.address)
            }
        }
    };
}
readable!(Slice);
readable!(SliceMut.0);

impl<T> DevicePtrMut<T> for SliceMut<'_, T> {
    fn device_ptr_mut<'a>(&'a mut self, stream: &'a CudaStream) -> (u64, SyncOnDrop<'a>) {
        self.device_ptr(stream)
    }
}

// SAFETY: as for a shared reference.
unsafe impl<'a, 'b: 'a, T> PushKernelArg<&'b mut SliceMut<'_, T>> for LaunchArgs<'a> {
    fn arg(&mut self, slice: &'b mut SliceMut<'_, T>) -> &mut Self {
        self.arg(&slice.0.address)
    }
}

/// What a [`Bridge`](super::Bridge)'s step declares. Its closure gets a [`Slice`] for a read, a
/// [`SliceMut`] for a write or an update, and the value of a parameter, in the same tuple or `Vec`.
pub trait SliceArgs: HostArgs {
    /// What the closure gets.
    type OnDevice<'a>;

    #[doc(hidden)]
    fn wrap(pointers: Self::Pointers, stream: &Arc<CudaStream>) -> Self::OnDevice<'_>;
}

impl<T: Element> SliceArgs for Read<T> {
    type OnDevice<'a> = Slice<'a, T>;

    fn wrap(range: *const [T], stream: &Arc<CudaStream>) -> Slice<'_, T> {
        Slice {
            address: range.cast::<T>().expose_provenance() as u64,
            len: range.len(),
            stream,
            element: PhantomData,
        }
    }
}

impl<T: Element> SliceArgs for Write<T> {
    type OnDevice<'a> = SliceMut<'a, T>;

    fn wrap(range: *mut [T], stream: &Arc<CudaStream>) -> SliceMut<'_, T> {
        SliceMut(Read::wrap(range, stream))
    }
}

impl<T: Scalar> SliceArgs for Param<T> {
    type OnDevice<'a> = T;

    fn wrap(value: T, _: &Arc<CudaStream>) -> T {
        value
    }
}

impl<A: SliceArgs> SliceArgs for Vec<A> {
    type OnDevice<'a> = Vec<A::OnDevice<'a>>;

    fn wrap(all: Self::Pointers, stream: &Arc<CudaStream>) -> Self::OnDevice<'_> {
        all.into_iter().map(|each| A::wrap(each, stream)).collect()
    }
}

macro_rules! tuple_slice_args {
    ($($name:ident)*) => {
        #[allow(non_snake_case, unused_variables, clippy::unused_unit)]
        impl<$($name: SliceArgs),*> SliceArgs for ($($name,)*) {
            type OnDevice<'a> = ($($name::OnDevice<'a>,)*);

            fn wrap(($($name,)*): Self::Pointers, stream: &Arc<CudaStream>) -> Self::OnDevice<'_> {
                ($($name::wrap($name, stream),)*)
            }
        }
    };
}
for_tuples!(tuple_slice_args);
