//! The forms that a graph takes between the passes of `lower`.
//!
//! | after | form | what is new |
//! |---|---|---|
//! | unroll | a tree of [`Item`]s | each copy of a loop body is written out |
//! | guard, time | lists of [`Node<Task>`] | each guarded kernel has its own guard |
//! | split and later | a [`Plan`], whose segments are lists of [`Node<Op>`] | the host's work is in [`Action`]s |
//!
//! A backend sees only the last form, in which every node is something that a CUDA graph can hold.

mod helper;
mod node;
mod op;
mod plan;
mod task;

pub use self::helper::{Helper, Latch, LoopEnd, Sink, Trips};
pub(crate) use self::node::dependent_counts;
pub use self::node::{Edge, EdgeKind, Guard, Node, NodeList, NodeOp};
pub use self::op::{CaptureUse, CapturedNode, Conditional, Op, RegionKind, transfer_extent};
pub(crate) use self::plan::each_list_mut;
pub use self::plan::{Action, CaptureKey, Plan, PlannedCapture, Segment};
pub use self::task::{Control, GuardScope, Item, Region, Task};
