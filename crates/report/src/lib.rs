//! Measured times as plain data, and the table, the trace and the page that show them. This is an
//! inner crate of kerngraph, with no stable API.
//!
//! The library fills a [`Report`] from a graph's timers, and `kerngraph profile` from a program's trace.
#![forbid(unsafe_code)]
// The fields of plain data are documented only where their names leave a doubt.
#![allow(missing_docs)]

mod outline;
mod page;
mod record;
mod table;
mod time;
mod trace;

use std::collections::BTreeSet;
use std::ops::Range;

pub use outline::{Item, ItemKind, Outline, Provenance};
pub use record::{MAX_SAMPLES, TimerRecord};
pub use time::Time;

#[derive(Clone, Debug)]
pub struct Report {
    /// The name of the GPU.
    pub device: String,
    pub outline: Outline,
    /// Pairs of steps of which the second follows the first, by their places in the outline.
    pub edges: BTreeSet<[usize; 2]>,
    pub scope: Scope,
    /// What the time of all runs was spent on, in nanoseconds.
    pub parts: Vec<(&'static str, f64)>,
    pub notes: Vec<String>,
    /// The greatest saving first.
    pub advice: Vec<Advice>,
}

/// What has been measured.
#[derive(Clone, Debug)]
pub enum Scope {
    /// The runs of one graph, and the nanoseconds of their critical paths.
    Graph { critical_path: f64 },
    /// A whole program. Its steps have gaps, and the timeline opens at these times.
    Program { focus: Range<u64> },
}

#[derive(Clone, Debug)]
pub struct Advice {
    pub code: &'static str,
    pub message: String,
    /// An estimate, in nanoseconds.
    pub saving: u64,
    pub source: String,
    pub help: Vec<String>,
}
