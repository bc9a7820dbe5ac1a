//! The ids by which the parts of a layout and of a plan refer to each other.
//!
//! Each is an index into one table, and has a type of its own so that it cannot be used with another.

use index_vec::define_index_type;

macro_rules! ids {
    ($($(#[$doc:meta])* $name:ident;)*) => {
        $(define_index_type! {
            $(#[$doc])*
            pub struct $name = u32;
            DISPLAY_FORMAT = "{}";
        })*
    };
}

ids! {
    /// A buffer, temporary, slot or token, in [`Layout::roots`](crate::Layout::roots).
    RootId;
    /// A step, region, call or declaration, in [`Layout::origins`](crate::Layout::origins).
    OriginId;
    /// A loop, in [`Layout::loops`](crate::Layout::loops).
    LoopId;
    /// An if or a switch, numbered in the order written.
    BranchId;
    /// A timer, in [`Timers::timers`](crate::timer::Timers::timers).
    TimerId;
    /// A word of device memory that receives one reading of the clock.
    TimestampId;
    /// A segment, in [`Plan::segments`](crate::Plan::segments).
    SegmentId;
    /// A node, in the list that holds it.
    NodeId;
    /// A library step with one set of arguments, in [`Plan::captures`](crate::Plan::captures).
    CaptureId;
    /// A node of a [`NativeGraph`](crate::native::NativeGraph).
    NativeId;
}
