//! The tests that the examples hold, as one program, which keeps the GPU bundle small.

#![allow(dead_code, reason = "not every example is tested through its `main`")]

#[path = "../examples/adaptive.rs"]
mod adaptive;
#[path = "../examples/bfs.rs"]
mod bfs;
#[path = "../examples/cg/main.rs"]
mod cg;
#[path = "../examples/ensemble.rs"]
mod ensemble;
#[path = "../examples/histogram/main.rs"]
mod histogram;
#[path = "../examples/multigrid/main.rs"]
mod multigrid;
#[cfg(feature = "cudarc")]
#[path = "../examples/newton.rs"]
mod newton;
#[path = "../examples/train.rs"]
mod train;
