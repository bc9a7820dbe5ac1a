//! The host's time for an executable, which a profile reports.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use kerngraph_plan::ids::OriginId;
use kerngraph_report::TimerRecord;

#[derive(Debug, Default)]
pub(crate) struct HostTimes {
    pub layout: Duration,
    pub lower: Duration,
    pub instantiate: Duration,
    pub runs: RunTimes,
}

/// Counted only in a profile.
#[derive(Debug, Default)]
pub(crate) struct RunTimes {
    pub launch: Duration,
    /// The times of each host step's closure, with no starts.
    pub closures: HashMap<OriginId, TimerRecord>,
}

/// Adds the time that a call takes to a sum.
pub(crate) fn add_time<T>(sum: &mut Duration, call: impl FnOnce() -> T) -> T {
    let start = Instant::now();
    let result = call();
    *sum += start.elapsed();
    result
}
