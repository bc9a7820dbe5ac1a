//! The summary of one timer's samples.

use std::time::Duration;

use kerngraph_report::TimerRecord;

/// Samples of a time, or of a loop's trips, since compiling or the last
/// [reset](crate::Executable::reset_timings). With none, every figure is zero.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Statistics<T = Duration> {
    label: String,
    count: u64,
    total: T,
    min: T,
    median: T,
    max: T,
    recent: Vec<T>,
}

impl<T: Copy> Statistics<T> {
    pub(super) fn new(label: &str, record: &TimerRecord, unit: fn(u64) -> T) -> Self {
        Self {
            label: label.into(),
            count: record.count,
            total: unit(record.total),
            min: unit(record.min),
            median: unit(record.median()),
            max: unit(record.max),
            recent: Vec::from_iter(record.samples.iter().map(|&[_, value]| unit(value))),
        }
    }

    /// The label of what was measured.
    pub fn label(&self) -> &str {
        &self.label
    }

    /// The number of samples: how often the region ran, or the loop was entered.
    pub fn count(&self) -> u64 {
        self.count
    }

    /// The sum of all samples.
    pub fn total(&self) -> T {
        self.total
    }

    /// The smallest of all samples.
    pub fn min(&self) -> T {
        self.min
    }

    /// Another name for [`min`](Self::min).
    pub fn least(&self) -> T {
        self.min
    }

    /// The median of the [recent](Self::recent) samples: the lower one, if two are in the middle.
    pub fn median(&self) -> T {
        self.median
    }

    /// The largest of all samples.
    pub fn max(&self) -> T {
        self.max
    }

    /// Another name for [`max`](Self::max).
    pub fn most(&self) -> T {
        self.max
    }

    /// The samples that are kept, oldest first: all of them, or else those recorded last.
    ///
    /// A timer keeps 4,096. If a graph has more than 512 timers each keeps fewer, but at least 32.
    pub fn recent(&self) -> &[T] {
        &self.recent
    }
}

impl Statistics {
    pub(super) fn of_times(label: &str, record: &TimerRecord) -> Self {
        Self::new(label, record, Duration::from_nanos)
    }
}
