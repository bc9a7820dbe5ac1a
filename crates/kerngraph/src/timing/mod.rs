//! What timed regions and profiles have measured. All of it is built from plain data:
//! nothing here touches a device or an executable.

pub mod benchmark;
pub mod calibration;
pub mod host_times;
mod outline;
pub mod profile;
pub mod statistics;
pub mod timings;

use std::collections::{BTreeMap, HashMap};

use kerngraph_plan::ids::OriginId;
use kerngraph_plan::timer::Timer;
use kerngraph_plan::{Facts, Layout, Plan};
use kerngraph_report::{Provenance, TimerRecord};

/// What the timers of a graph have recorded.
#[derive(Debug)]
pub(crate) struct Measurements<'a> {
    pub layout: &'a Layout,
    pub facts: &'a Facts,
    /// The present plan. The records may also be of timers that only earlier plans had.
    pub plan: &'a Plan,
    pub records: BTreeMap<Timer, TimerRecord>,
    /// For some library steps, the name of each node and what made it, in the order captured.
    pub provenance: HashMap<OriginId, Vec<(String, Provenance)>>,
}
