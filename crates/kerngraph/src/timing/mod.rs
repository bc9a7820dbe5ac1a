//! What timed regions and profiles have measured, and the pictures of it. All of it is built from
//! plain data: nothing here touches a device or an executable.

pub mod benchmark;
pub mod calibration;
pub mod host_times;
mod outline;
pub mod profile;
pub mod record;
mod report;
pub mod statistics;
mod time;
pub mod timings;
mod trace;

use std::collections::BTreeMap;

use kerngraph_plan::timer::Timer;
use kerngraph_plan::{Facts, Layout, Plan};

use self::record::TimerRecord;

/// What the timers of a graph have recorded.
#[derive(Debug)]
pub(crate) struct Measurements<'a> {
    pub layout: &'a Layout,
    pub facts: &'a Facts,
    /// The present plan. The records may also be of timers that only earlier plans had.
    pub plan: &'a Plan,
    pub records: BTreeMap<Timer, TimerRecord>,
}
