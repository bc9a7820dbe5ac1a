//! The samples of one timer, on the host.

/// The most samples that a timer on the device keeps.
pub const MAX_SAMPLES: u64 = 4096;

/// What a timer has measured: nanoseconds, or trips.
#[derive(Clone, Debug, Default)]
pub struct TimerRecord {
    pub count: u64,
    pub total: u64,
    pub min: u64,
    pub max: u64,
    /// The latest samples by their start, which is the device's clock in nanoseconds.
    pub samples: Vec<[u64; 2]>,
}

impl TimerRecord {
    pub fn of(samples: Vec<[u64; 2]>) -> Self {
        let values = || samples.iter().map(|&[_, value]| value);
        Self {
            count: samples.len() as u64,
            total: values().sum(),
            min: values().min().unwrap_or(0),
            max: values().max().unwrap_or(0),
            samples,
        }
    }

    /// Adds a sample that has no start. It keeps at least as many as any timer does.
    pub fn add(&mut self, value: u64) {
        self.push([0, value], MAX_SAMPLES as usize);
    }

    /// Adds a sample, and keeps from `kept` to twice as many of the latest.
    pub fn push(&mut self, [start, value]: [u64; 2], kept: usize) {
        if self.samples.len() >= 2 * kept {
            self.samples.drain(..self.samples.len() - kept);
            self.samples.shrink_to(2 * kept);
        }
        self.samples.push([start, value]);
        self.min = if self.count == 0 {
            value
        } else {
            self.min.min(value)
        };
        (self.count, self.total) = (self.count + 1, self.total + value);
        self.max = self.max.max(value);
    }

    /// The values of another record of the same events, at this one's starts.
    pub fn with_values_of(&self, other: &Self) -> Self {
        let pairs = self.samples.iter().rev().zip(other.samples.iter().rev());
        let samples = pairs.map(|(&[start, _], &[_, value])| [start, value]);
        Self {
            samples: samples.rev().collect(),
            ..*other
        }
    }

    pub fn merge(mut records: Vec<&Self>) -> Self {
        records.retain(|record| record.count > 0);
        let all = || records.iter();
        let mut samples: Vec<_> = all().flat_map(|it| &it.samples).copied().collect();
        samples.sort_by_key(|&[start, _]| start);
        Self {
            count: all().map(|it| it.count).sum(),
            total: all().map(|it| it.total).sum(),
            min: all().map(|it| it.min).min().unwrap_or(0),
            max: all().map(|it| it.max).max().unwrap_or(0),
            samples,
        }
    }

    pub fn median(&self) -> u64 {
        let mut values: Vec<u64> = self.samples.iter().map(|&[_, value]| value).collect();
        match values.len() {
            0 => 0,
            len => *values.select_nth_unstable((len - 1) / 2).1,
        }
    }

    /// Whether every sample has been kept.
    pub fn is_whole(&self) -> bool {
        self.samples.len() as u64 == self.count
    }
}
