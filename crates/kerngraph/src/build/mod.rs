//! The types with which a graph is written. They only record: every check is the planner's, so that
//! all mistakes are reported together.

pub mod args;
pub mod capture;
pub mod condition;
pub mod graph;
pub mod host;
pub mod param;
pub mod regions;
pub mod repeat;
pub mod shape;
pub mod view;

/// Calls a macro with the type parameters of each tuple of up to 16 elements.
macro_rules! for_tuples {
    ($implement:ident) => {
        $crate::build::for_tuples!($implement: A B C D E F G H I J K L M N O P);
    };
    ($implement:ident: $first:ident $($rest:ident)*) => {
        $implement!($first $($rest)*);
        $crate::build::for_tuples!($implement: $($rest)*);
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
