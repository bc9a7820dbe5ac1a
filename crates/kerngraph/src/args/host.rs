//! The closures of host and emit steps, and how they get their typed slices.

use std::sync::Arc;

use kerngraph_plan::describe::View;
use kerngraph_plan::step::{HostStep, Step};
use kerngraph_plan::value::Value;

use super::for_tuples;
use super::kernel::{Arg, Placed};
use super::param::Param;
use super::resolve::Resolved;
use super::view::{Read, Write};
use crate::element::{Element, Scalar, scalar_of};
use crate::error::Cause;
use crate::sealed::Sealed;

/// What a closure of yours may return: a `T`, or a `Result` of one. An `Err` ends the run.
#[diagnostic::on_unimplemented(
    message = "this closure must return `{T}` or a `Result` of it, not `{Self}`",
    note = "to give a value to later steps, write it to a buffer that the step declares"
)]
pub trait HostResult<T>: Sealed {
    #[doc(hidden)]
    fn into_result(self) -> Result<T, Cause>;
}

impl Sealed for bool {}
impl<T, E> Sealed for Result<T, E> {}

macro_rules! plain_results {
    ($($ty:ty),*) => {$(
        impl HostResult<$ty> for $ty {
            fn into_result(self) -> Result<$ty, Cause> {
                Ok(self)
            }
        }
    )*};
}
plain_results!((), bool, usize);

impl<T, E: Into<Box<dyn std::error::Error + Send + Sync>>> HostResult<T> for Result<T, E> {
    fn into_result(self) -> Result<T, Cause> {
        self.map_err(Into::into)
    }
}

/// What a host or library step declares, and what its closure gets for it.
///
/// | declared | a host step gets | a [library step](crate::Graph::capture) gets |
/// |---|---|---|
/// | [`read(&x)`](crate::read) | `&[T]` | `*const [T]`, on the device |
/// | [`write(&x)`](crate::write()), [`update(&x)`](crate::update) | `&mut [T]`, with its contents | `*mut [T]` |
/// | a [`Param<T>`] | its value | its value |
/// | a tuple or a `Vec` of these | a tuple or a `Vec` | a tuple or a `Vec` |
#[diagnostic::on_unimplemented(
    note = "declare a buffer as `read(&x)`, `write(&x)` or `update(&x)`, and let the closure capture a constant"
)]
pub trait HostArgs: Sealed + Send + Sync + 'static {
    /// What a host step's closure gets.
    type Slices<'a>;

    /// What a library step's closure gets.
    type Pointers;

    #[doc(hidden)]
    fn point(&self, places: &mut Places<'_>) -> Self::Pointers;

    #[doc(hidden)]
    fn declare(&self, args: &mut Vec<Arg>);

    #[doc(hidden)]
    fn open<'a>(&self, frame: &mut Frame<'a>) -> Self::Slices<'a>;
}

/// The values of one call's arguments, in the order declared. Each can be taken once.
#[derive(Debug)]
pub struct Places<'a> {
    places: std::slice::Iter<'a, Placed>,
    scalars: std::slice::Iter<'a, Value>,
}

/// [`Places`] that the host may touch.
#[derive(Debug)]
pub struct Frame<'a>(Places<'a>);

impl<'a> Places<'a> {
    pub(crate) fn new(args: &'a Resolved) -> Self {
        Self {
            places: args.places.iter(),
            scalars: args.scalars.iter(),
        }
    }

    fn pointer<T: Element>(&mut self) -> *mut [T] {
        let at = self
            .places
            .next()
            .expect("there is a place for each declared range");
        let start = std::ptr::with_exposed_provenance_mut(at.address as usize);
        std::ptr::slice_from_raw_parts_mut(start, at.bytes / size_of::<T>())
    }

    fn scalar<T: Scalar>(&mut self) -> T {
        scalar_of(
            *self
                .scalars
                .next()
                .expect("there is a value for each declared parameter"),
        )
    }
}

impl<'a> Frame<'a> {
    /// # Safety
    /// The slices are those that the step declared: initialised host memory, aligned for their
    /// elements, that nothing else touches for `'a`, and of which no written one overlaps another.
    pub(crate) unsafe fn new(args: &'a Resolved) -> Self {
        Self(Places::new(args))
    }

    fn slice<T: Element>(&mut self) -> *mut [T] {
        match self.0.pointer() {
            empty if empty.is_empty() => {
                std::ptr::slice_from_raw_parts_mut(std::ptr::dangling_mut(), 0)
            }
            slice => slice,
        }
    }
}

impl<T: Element> HostArgs for Read<T> {
    type Slices<'a> = &'a [T];
    type Pointers = *const [T];

    fn point(&self, places: &mut Places<'_>) -> *const [T] {
        places.pointer()
    }

    fn declare(&self, args: &mut Vec<Arg>) {
        args.push(self.clone().into());
    }

    fn open<'a>(&self, frame: &mut Frame<'a>) -> &'a [T] {
        // SAFETY: the frame's maker vouches for the memory, and any bytes are valid elements.
        unsafe { &*frame.slice() }
    }
}

impl<T: Element> HostArgs for Write<T> {
    type Slices<'a> = &'a mut [T];
    type Pointers = *mut [T];

    fn point(&self, places: &mut Places<'_>) -> *mut [T] {
        places.pointer()
    }

    fn declare(&self, args: &mut Vec<Arg>) {
        args.push(self.clone().into());
    }

    fn open<'a>(&self, frame: &mut Frame<'a>) -> &'a mut [T] {
        // SAFETY: as for a read; and this slice overlaps no other, and is handed out once.
        unsafe { &mut *frame.slice() }
    }
}

impl<T: Scalar> HostArgs for Param<T> {
    type Slices<'a> = T;
    type Pointers = T;

    fn point(&self, places: &mut Places<'_>) -> T {
        places.scalar()
    }

    fn declare(&self, args: &mut Vec<Arg>) {
        args.push((*self).into());
    }

    fn open(&self, frame: &mut Frame<'_>) -> T {
        frame.0.scalar()
    }
}

impl<A: HostArgs> HostArgs for Vec<A> {
    type Slices<'a> = Vec<A::Slices<'a>>;
    type Pointers = Vec<A::Pointers>;

    fn point(&self, places: &mut Places<'_>) -> Self::Pointers {
        self.iter().map(|each| each.point(places)).collect()
    }

    fn declare(&self, args: &mut Vec<Arg>) {
        self.iter().for_each(|each| each.declare(args));
    }

    fn open<'a>(&self, frame: &mut Frame<'a>) -> Self::Slices<'a> {
        self.iter().map(|each| each.open(frame)).collect()
    }
}

macro_rules! tuple_host_args {
    ($($name:ident)*) => {
        #[allow(non_snake_case, unused_variables, clippy::unused_unit)]
        impl<$($name: HostArgs),*> HostArgs for ($($name,)*) {
            type Slices<'a> = ($($name::Slices<'a>,)*);
            type Pointers = ($($name::Pointers,)*);

            fn point(&self, places: &mut Places<'_>) -> Self::Pointers {
                let ($($name,)*) = self;
                ($($name.point(places),)*)
            }

            fn declare(&self, args: &mut Vec<Arg>) {
                let ($($name,)*) = self;
                $($name.declare(args);)*
            }

            fn open<'a>(&self, frame: &mut Frame<'a>) -> Self::Slices<'a> {
                let ($($name,)*) = self;
                ($($name.open(frame),)*)
            }
        }
    };
}
for_tuples!(tuple_host_args);

type HostFn = dyn Fn(Frame<'_>) -> Result<u32, Cause> + Send + Sync;
type EmitFn = dyn Fn(&[u8]) -> Result<(), Cause> + Send + Sync;

/// A host step's closure. Its result steers the region that it decides, if any.
pub(crate) struct HostCall(pub Box<HostFn>);

/// An emit step's closure.
pub(crate) struct EmitCall(pub Box<EmitFn>);

pub(crate) fn host_step<A: HostArgs, T: 'static, R: HostResult<T>>(
    declared: A,
    call: impl for<'a> Fn(A::Slices<'a>) -> R + Send + Sync + 'static,
    to_word: fn(T) -> u32,
) -> Step<View> {
    let mut args = Vec::new();
    declared.declare(&mut args);
    let call = HostCall(Box::new(move |mut frame| {
        call(declared.open(&mut frame)).into_result().map(to_word)
    }));
    Step::Host(Arc::new(HostStep {
        call: Arc::new(call),
        args: args.into_iter().map(|arg| arg.inner).collect(),
        decision: None,
        indirect: Vec::new(),
    }))
}
