//! The C ABI. It translates, and decides nothing.
//!
//! `kerngraph.h` is generated from these files, so the comments on public items are written for C.
//! Each unsafe function has the one contract that the header opens with: a pointer that is not a
//! handle is null, or valid for what the function does with it.

#![allow(non_camel_case_types)]

// The header has the groups in this order.
mod handle;
mod pointer;
mod status;

mod callback;
mod size;
mod types;

mod buffer;
mod condition;
mod device;

mod arg;
mod kernel;
mod shape;

mod explanation;
mod graph;
mod region;

mod capture;
mod communicator;
mod executable;

mod probe;
mod timing;
