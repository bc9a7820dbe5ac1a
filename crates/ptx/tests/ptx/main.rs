//! One test program, so that the corpus is compiled once.

mod access;
mod assemblers;
mod compiled;
mod conditionals;
mod executed;
mod fused_code;
mod fused_programs;
mod fused_random;
mod fused_refusals;
mod fused_rounding;
mod fuzz;
mod generated;
mod in_place;
mod loaded;
mod lookup;
mod reading;
mod refusals;
mod resize;
mod toolkit;
