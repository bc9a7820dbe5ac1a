//! What the host was doing, so that the device's idle time can be put down to a cause.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

/// The most calls and intervals that wait for their activities.
const PENDING: usize = 1 << 17;

/// A call that has queued work.
#[derive(Clone, Copy, Debug)]
pub struct Call {
    pub began: u64,
    pub stack: u64,
    /// The graph that it launches.
    pub graph: Option<usize>,
}

#[derive(Clone, Copy, Debug)]
pub enum Doing {
    /// The recorder's own work.
    Recording,
    /// Capturing, instantiating or updating a graph, which took `net` nanoseconds of the interval.
    Building {
        graph: usize,
        net: u64,
        is_repeat: bool,
    },
    Waiting,
    HostFunction,
}

/// What the host did while the device was idle.
#[derive(Debug, Default)]
pub struct Causes {
    pub recording: u64,
    pub building: u64,
    /// The graphs that were built again, and the idle time of each.
    pub rebuilt: Vec<(usize, u64)>,
    /// The end of the first wait that has ended since the device last began work.
    pub waited: Option<u64>,
    /// From the start of the first host function to the end of the last.
    pub host_functions: Option<Range<u64>>,
}

#[derive(Debug, Default)]
pub struct Host {
    calls: BTreeMap<u32, Call>,
    intervals: VecDeque<(Range<u64>, Doing)>,
}

impl Host {
    pub fn queued(&mut self, correlation: u32, call: Call) {
        self.calls.insert(correlation, call);
        if self.calls.len() > PENDING {
            self.calls.pop_first();
        }
    }

    pub fn call(&self, correlation: u32) -> Option<Call> {
        self.calls.get(&correlation).copied()
    }

    pub fn did(&mut self, during: Range<u64>, doing: Doing) {
        self.intervals.push_back((during, doing));
        if self.intervals.len() > 2 * PENDING {
            self.intervals.pop_front();
        }
    }

    /// Forgets all that ended before the end of `idle`, and tells what of it lay inside.
    pub fn during(&mut self, idle: &Range<u64>) -> Causes {
        let mut causes = Causes::default();
        while let Some((during, doing)) = self.intervals.front().cloned() {
            if during.end > idle.end {
                break;
            }
            self.intervals.pop_front();
            let overlap = during.end.saturating_sub(during.start.max(idle.start));
            match doing {
                Doing::Recording => causes.recording += overlap,
                Doing::Building {
                    graph,
                    net,
                    is_repeat,
                } => {
                    let length = during.end.saturating_sub(during.start).max(1);
                    let time = (overlap as f64 * net.min(length) as f64 / length as f64) as u64;
                    causes.building += time;
                    causes.rebuilt.extend(is_repeat.then_some((graph, time)));
                }
                Doing::Waiting => causes.waited = causes.waited.or(Some(during.end)),
                Doing::HostFunction if overlap > 0 => {
                    let first = causes.host_functions.map_or(during.start, |it| it.start);
                    causes.host_functions = Some(first..during.end);
                }
                Doing::HostFunction => {}
            }
        }
        causes
    }
}
