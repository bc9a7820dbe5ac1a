//! Times that are kept in bounded memory.

use kerngraph_report::{MAX_SAMPLES, TimerRecord};

/// All steps together keep about so many samples, and up to twice as many.
const ALL_SAMPLES: usize = 1 << 18;
const LEAST_SAMPLES: usize = 16;

#[derive(Debug, Default)]
pub struct Samples {
    pub record: TimerRecord,
}

impl Samples {
    /// The process has so many `steps`.
    pub fn add(&mut self, start: u64, time: u64, steps: usize) {
        let kept = (ALL_SAMPLES / steps.max(1)).clamp(LEAST_SAMPLES, MAX_SAMPLES as usize);
        self.record.push([start, time], kept);
    }
}

/// What one fix would have saved at each of many occasions.
#[derive(Debug, Default)]
pub struct Savings(TimerRecord);

impl Savings {
    pub fn add(&mut self, time: u64) {
        self.0.push([0, time], 128);
    }

    pub fn count(&self) -> u64 {
        self.0.count
    }

    /// By the median, so that a pause of the program's does not count.
    pub fn total(&self) -> u64 {
        (self.0.median().saturating_mul(self.0.count)).min(self.0.total)
    }
}
