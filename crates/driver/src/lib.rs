//! Finds and calls libcuda and NVRTC at run time. This is an inner crate of kerngraph, with no
//! stable API.
//!
//! Nothing here links against CUDA, so one build runs on every driver from 11.4 and on machines
//! with none. The layer is thin: it owns handles and turns codes into errors that say what to do.
//! It does not know which memory a piece of work touches, so whatever queues work is `unsafe`.
//!
//! Each handle keeps its [`Context`] alive, makes it current for a call and then restores what was
//! current, so other libraries on the same thread are not disturbed.

mod capture_mode;
mod context;
mod driver;
mod error;
mod event;
mod exit;
mod function;
mod graph;
mod image;
mod launch;
mod log;
mod memory;
mod module;
mod nvrtc;
mod nvtx;
mod objects;
mod properties;
mod release;
mod stream;
mod stream_pool;
mod sys;
mod table;
pub mod toolkit;
mod version;

pub use context::{Context, Entered, MemoryInfo};
pub use driver::Driver;
pub use error::{CallErrorKind, Error, Result};
pub use event::Event;
pub use function::{Function, FunctionAttributes, Parameter};
pub use graph::{
    Capture, Conditional, ConditionalHandle, ConditionalParts, Dependency, ForeignCapture, Graph,
    GraphExec, GraphMemory, GraphRef, Node,
};
pub use launch::KernelLaunch;
pub use memory::{DeviceMemory, MemoryKind, PinnedMemory};
pub use module::Module;
pub use nvrtc::{Compiled, Nvrtc, Program};
pub use nvtx::NvtxRange;
pub use objects::{HeldObject, HostObject};
pub use properties::Properties;
pub use release::Foreign;
pub use stream::Stream;
pub use stream_pool::RaisedThreshold;
pub use version::Version;
