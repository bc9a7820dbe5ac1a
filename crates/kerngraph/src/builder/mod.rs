//! The types with which a graph is written. They only record: every check is the planner's, so that
//! all mistakes are reported together.

mod capture;
pub mod condition;
pub mod graph;
pub mod regions;
pub mod repeat;
pub mod shape;
