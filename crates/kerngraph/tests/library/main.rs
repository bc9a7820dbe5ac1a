//! Other libraries' work as steps. On a GPU, `KERNGRAPH_DRIVER_CAP` picks the driver's version.

#[macro_use]
mod rig;

mod bad_input;
mod captures;
mod embedded;
mod fallbacks;
mod graphs;
#[cfg(feature = "cudarc")]
mod interop;
mod memory;
mod nodes;
mod reference;
mod routines;
mod values;
