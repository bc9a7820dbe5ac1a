//! The planner of kerngraph. This is an inner crate: its API may change in any version.
//!
//! Every decision about how a graph runs is made here, by two pure functions. [`layout()`] checks a
//! [`Description`], expands its calls and places its memory. [`lower()`] turns the [`Layout`] into a
//! [`Plan`] for one [`Target`], and is repeated when loops are tuned again. Nothing here calls CUDA,
//! so all of it is tested without a GPU, for any driver.
#![forbid(unsafe_code)]
// The fields of plain data are documented only where their names leave a doubt.
#![allow(missing_docs)]

pub mod check;
pub mod describe;
mod dot;
pub mod features;
pub mod flow;
pub mod launch;
mod layout;
pub mod library;
pub mod limits;
mod lower;
pub mod placement;
pub mod plan;
mod print;
pub mod problem;
pub mod program;
pub mod size;
pub mod step;
pub mod table;
pub mod target;
pub mod timer;
pub mod value;
mod verify;

pub use describe::Description;
pub use layout::{Parts, layout, layout_joined};
pub use lower::{lower, reconsider};
pub use plan::Plan;
pub use program::Layout;
pub use target::{Passes, Target};
pub use verify::verify;
