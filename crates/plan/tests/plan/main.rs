//! Tests of the planner alone. They need no CUDA.

mod case;
mod emulated;
mod facts;
mod files;
mod fusion;
mod graph;
mod native;
mod ptx;
mod verifier;
mod words;
