//! Tests of the planner alone. They need no CUDA.

mod case;
mod facts;
mod files;
mod graph;
mod native;
mod verifier;
mod words;
