//! Repeating a run until its time is steady.

use std::fmt;
use std::time::{Duration, Instant};

use kerngraph_plan::diagnostic::{Plain, counted};

use kerngraph_report::{Time, TimerRecord};

use super::statistics::Statistics;
use crate::error::Result;

/// A batch has at least this many runs, and lasts at least this long.
const BATCH: (usize, Duration) = (10, Duration::from_millis(20));
/// The medians of two batches in a row must differ by no more than one part in this many.
const STEADY: u64 = 100;

/// Options for [`Executable::benchmark`](crate::Executable::benchmark). By default the cache is warm and the limit is 2 s.
#[derive(Clone, Debug)]
#[must_use]
pub struct BenchmarkOptions {
    pub(crate) flush: bool,
    limit: Duration,
}

/// The time of a run, from its launch to the end of the wait for it. It prints as one line.
#[derive(Clone, Debug)]
pub struct Benchmark {
    runs: Statistics,
    flushed: bool,
    steady: bool,
}

impl Default for BenchmarkOptions {
    fn default() -> Self {
        Self {
            flush: false,
            limit: Duration::from_secs(2),
        }
    }
}

impl BenchmarkOptions {
    /// Before each run, and outside its time, fills a buffer of twice the size of the L2 cache.
    /// Otherwise a run finds in the cache what the one before left there.
    pub fn flush_cache(mut self) -> Self {
        self.flush = true;
        self
    }

    /// Starts no run after this time, once one has been timed. It does not cancel a run.
    pub fn limit(mut self, limit: Duration) -> Self {
        self.limit = limit;
        self
    }
}

impl Benchmark {
    /// Times calls of `run` until they are steady, or the limit has passed since `started`. `flush` is
    /// called before each, outside its time. The first run is not timed.
    pub(crate) fn measure(
        label: &str,
        options: &BenchmarkOptions,
        started: Instant,
        mut flush: impl FnMut() -> Result<()>,
        mut run: impl FnMut() -> Result<()>,
    ) -> Result<Self> {
        run()?;
        let (mut earlier, mut in_time) = (TimerRecord::default(), true);
        loop {
            let (begun, mut samples) = (Instant::now(), Vec::new());
            while in_time && (samples.len() < BATCH.0 || begun.elapsed() < BATCH.1) {
                flush()?;
                let start = Instant::now();
                run()?;
                samples.push([start - started, start.elapsed()].map(|time| time.as_nanos() as u64));
                in_time = started.elapsed() < options.limit;
            }
            let batch = TimerRecord::of(samples);
            let steady = earlier.count > 0
                && batch.samples.len() >= BATCH.0
                && earlier.median().abs_diff(batch.median()) <= batch.median() / STEADY;
            if steady || !in_time {
                let both = TimerRecord::merge(vec![&earlier, &batch]);
                return Ok(Self {
                    runs: Statistics::of_times(label, &both),
                    flushed: options.flush,
                    steady,
                });
            }
            earlier = batch;
        }
    }

    /// The times of the runs, by the host's clock.
    pub fn runs(&self) -> &Statistics {
        &self.runs
    }

    /// Whether the L2 cache was flushed before each run.
    pub fn is_flushed(&self) -> bool {
        self.flushed
    }

    /// Whether the time became steady before the limit.
    pub fn is_steady(&self) -> bool {
        self.steady
    }
}

impl fmt::Display for Benchmark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let runs = &self.runs;
        let [median, min, max] = [runs.median(), runs.min(), runs.max()].map(Time);
        let cache = if self.flushed { "flushed" } else { "warm" };
        let steady = if self.steady {
            "steady"
        } else {
            "not steady at the time limit"
        };
        write!(
            f,
            "`{}`: {median} a run ({min} to {max} in {}), {cache} L2, {steady}",
            Plain(runs.label()),
            counted(runs.count(), "run")
        )
    }
}
