//! What steps are given: views of memory, parameters, and the arguments of kernels and closures.
//! [`resolve`] turns them into addresses and bytes once memory has been allocated.

pub mod host;
pub mod kernel;
pub mod param;
pub mod resolve;
pub mod view;

/// Calls a macro with the type parameters of each tuple of up to 16 elements.
macro_rules! for_tuples {
    ($implement:ident) => {
        $crate::args::for_tuples!($implement: A B C D E F G H I J K L M N O P);
    };
    ($implement:ident: $first:ident $($rest:ident)*) => {
        $implement!($first $($rest)*);
        $crate::args::for_tuples!($implement: $($rest)*);
    };
    ($implement:ident:) => {
        $implement!();
    };
}
pub(crate) use for_tuples;

macro_rules! seal_tuple {
    ($($name:ident)*) => {
        impl<$($name),*> crate::sealed::Sealed for ($($name,)*) {}
    };
}
for_tuples!(seal_tuple);

impl<T> crate::sealed::Sealed for Vec<T> {}
