//! The cases.
//!
//! To add one, write its baseline as a class in `cuda/`, a function here that describes the same
//! work to kerngraph and hands both sides to [`alternate`](crate::measure::alternate), and a row in
//! [`CASES`]. A baseline that needs a library gets a file of its own, which its case compiles with
//! [`Library::compile`](crate::baseline::Library::compile).

mod build;
mod bumps;
mod cg;
mod cold_start;
mod lambdas;
mod libraries;
mod memory;
mod nvcc;
pub mod ordinary;
mod rk4;
mod timers;
mod torch;

use anyhow::Result;

use crate::measure::Times;
use crate::setup::Bench;

pub use cg::MissingData;

pub struct Case {
    pub name: &'static str,
    pub unit: &'static str,
    /// The ratio that must be reached. For memory, the MiB that may be taken beyond the peak.
    pub bar: f64,
    /// What to tune toward.
    pub goal: f64,
    pub run: fn(&Bench) -> Result<Outcome>,
}

#[derive(Clone, Copy)]
pub enum Outcome {
    Times(Times),
    /// In bytes.
    Memory {
        peak: usize,
        taken: usize,
    },
}

macro_rules! cases {
    ($($name:literal, $unit:literal, $bar:literal, $goal:literal, $run:expr;)*) => {
        &[$(Case { name: $name, unit: $unit, bar: $bar, goal: $goal, run: $run }),*]
    };
}

pub static CASES: &[Case] = cases! {
    "launch",      "µs/run",       0.95, 1.2, |b| bumps::chain(b, 1);
    "chain",       "µs/kernel",    5.0, 10.0, |b| bumps::chain(b, 1000);
    "chain-stencil", "µs/kernel",  1.3,  1.8, |b| bumps::stencil_chain(b, 1000);
    "rk4-small",   "µs/step",      6.0, 14.0, |b| rk4::steps(b, 15);
    "rk4-medium",  "µs/step",      2.2,  3.3, |b| rk4::steps(b, 20);
    "rk4-large",   "µs/step",      2.2,  3.3, |b| rk4::steps(b, 24);
    "loop",        "µs/trip",      2.4,  4.0, |b| bumps::long_loop(b, [1000, 1000]);
    "loop-1",      "µs/trip",      1.1,  2.5, |b| bumps::short_loop(b, 1);
    "loop-3",      "µs/trip",      1.1,  2.5, |b| bumps::short_loop(b, 3);
    "loop-10",     "µs/trip",      1.1,  2.5, |b| bumps::short_loop(b, 10);
    "loop-mixed",  "µs/trip",      2.2,  4.0, |b| bumps::long_loop(b, [1, 1000]);
    "loop-one-block", "µs/trip",  10.0, 22.0, |b| bumps::one_block_loop(b, 1000);
    "loop-nvcc",   "µs/trip",      2.4,  4.0, |b| nvcc::own_kernels(b, 1000);
    "optimize-while", "µs/trip",   2.0,  4.0, |b| nvcc::own_graph(b, 1000);
    "branch",      "µs/decision",  3.5,  7.0, |b| bumps::branch(b, 100, false);
    "branch-library", "µs/decision", 2.4, 3.5, |b| bumps::branch(b, 100, true);
    "cg-64",       "µs/iteration", 1.4,  2.2, |b| cg::grid(b, 64, 500);
    "cg-256",      "µs/iteration", 1.4,  2.2, |b| cg::grid(b, 256, 500);
    "cg-1138_bus", "µs/iteration", 1.4,  2.2, |b| cg::file(b, "1138_bus");
    "cg-1024",     "µs/iteration", 1.1,  1.3, |b| cg::grid(b, 1024, 500);
    "cg-4096",     "µs/iteration", 0.99, 1.05, |b| cg::grid(b, 4096, 100);
    "build-10k",   "µs/kernel",    0.7,  2.0, |b| build::chain(b, 0);
    "build-100k",  "µs/kernel",    0.7,  2.0, |b| build::chain(b, 1);
    "loop-11.4",   "µs/trip",      3.5,  8.0, |b| bumps::old_driver_loop(b, 1000);
    "host-step",   "µs/step",      3.0, 10.0, |b| bumps::host_steps(b, 100);
    "set",         "µs/run",       1.3,  5.0, |b| bumps::set(b, 1000);
    "set-captured", "µs/run",      0.9,  1.5, |b| lambdas::set_captured(b, 50);
    "timer",       "µs/region",    20.0, 80.0, |b| timers::added(b, 200, false);
    "timer-library", "µs/region",  3.0,  6.0, |b| timers::added(b, 200, true);
    "torch-loop",  "µs/trip",      1.25, 1.8, |b| torch::case(b, "loop");
    "torch-train", "µs/step",      1.05, 1.3, |b| torch::case(b, "train");
    "torch-sample", "µs/token",    1.0,  1.3, |b| torch::case(b, "sample");
    "triton-loop", "µs/trip",      4.0,  8.0, |b| torch::case(b, "triton");
    "inductor-loop", "µs/trip",    2.3,  4.0, |b| torch::case(b, "inductor");
    "cupy-chain",  "µs/run",       1.5,  3.0, torch::cupy_chain;
    "nest-potrf",  "µs/run",       0.98, 1.05, |b| libraries::nest_potrf(b, 1024);
    "library-loop-small", "µs/trip", 1.3, 1.6, |b| libraries::small_loop(b, 1 << 15, 200);
    "library-loop", "µs/iteration", 1.05, 1.3, |b| libraries::library_loop(b, 256, 500);
    "ordinary-worst", "µs/run",    0.97, 1.0, ordinary::worst;
    "trips-fall",  "µs/64 runs",   0.6,  1.0, ordinary::trips_fall;
    "tuning-p99",  "µs/run",       0.67, 1.0, ordinary::tuning_p99;
    "cold-start",  "µs/start",     0.95, 5.0, |b| cold_start::first_result(b, 200);
    "memory",      "MiB",          4.0,  0.0, memory::temporaries;
};

#[cfg(test)]
pub fn named(name: &str) -> Option<&'static Case> {
    CASES.iter().find(|case| case.name == name)
}
