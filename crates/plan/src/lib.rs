//! The planner of kerngraph. This is an inner crate: its API may change in any version.
//!
//! Every decision about how a graph runs is made here, by two pure functions. [`layout()`] checks a
//! [`Description`], expands its calls and places its memory. [`lower()`] turns the [`Layout`] into a
//! [`Plan`]. Each is a list of [passes](pass::Pass).
//!
//! Nothing here calls CUDA. What only the driver can tell comes in as [`Facts`]: a plan lists the
//! kernels and the captures that it needs, the runtime provides them and records what it has learnt,
//! and `lower` runs again if that matters. So all of it is tested without a GPU, for any driver.
#![forbid(unsafe_code)]
// The fields of plain data are documented only where their names leave a doubt.
#![allow(missing_docs)]

pub mod capture;
pub mod check;
pub mod cost;
pub mod describe;
pub mod diagnostic;
pub mod difference;
pub mod facts;
pub mod features;
pub mod flow;
pub mod fusion;
mod host_regions;
pub mod ids;
pub mod ir;
pub mod kernel_ptx;
pub mod launch;
mod layout;
pub mod lift;
pub mod limits;
mod lower;
pub mod native;
pub mod occupancy;
pub mod pass;
pub mod placement;
mod print;
pub mod program;
pub mod reason;
pub mod size;
pub mod steering;
pub mod step;
pub mod table;
pub mod target;
pub mod timer;
pub mod tuning;
pub mod value;
pub mod verify;

pub use describe::Description;
pub use facts::Facts;
pub use ir::Plan;
pub use layout::{Provided, layout, layout_observed};
pub use lower::{choose, lower, lower_observed};
pub use pass::Context;
pub use print::CodedDecision;
pub use program::Layout;
pub use target::{PassOptions, Target};
