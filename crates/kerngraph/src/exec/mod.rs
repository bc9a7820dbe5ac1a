//! Compiling a graph for a device, and running it.
//!
//! An [`Executable`](executable::Executable) is a [`Compiler`](compiler::Compiler), which keeps a
//! plan up to date with the inputs, and a [`Runner`](runner::Runner), which starts its runs. The plan
//! is carried out by a [`Backend`](backend::Backend), on a GPU or on the CPU. The host's actions
//! between segments are interpreted by the same code for both.

mod actions;
mod backend;
mod bad_size;
mod calibrate;
mod compiler;
mod cuda;
mod deadline;
mod debug;
pub mod decision;
mod direct;
mod embed;
mod emit;
pub mod executable;
pub mod export;
mod inputs;
mod launch_costs;
mod mailbox;
mod measure;
pub mod options;
mod reference;
pub mod run;
mod runner;
mod timer_storage;
mod tune;
mod warnings;
