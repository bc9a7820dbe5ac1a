//! Repeating a run until its time is steady.

use std::fmt;
use std::time::{Duration, Instant};

use kerngraph_plan::problem::{Plain, counted};

use super::book::Record;
use super::statistics::Statistics;
use super::time::Time;
use crate::{Device, Executable, Graph, Result};

/// A batch has at least this many runs, and lasts at least this long.
const BATCH: (usize, Duration) = (10, Duration::from_millis(20));
/// The medians of two batches in a row must differ by no more than one part in this many.
const STEADY: u64 = 100;

/// Options for [`Executable::benchmark`]. By default the cache is warm and the limit is 2 s.
#[derive(Clone, Debug)]
#[must_use]
pub struct BenchmarkOptions {
    flush: bool,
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

/// Benchmarking.
impl Executable {
    /// Runs it again and again, until the medians of two batches of runs agree within 1% or the limit
    /// is reached. The result is of the last two batches. The first run is never timed.
    ///
    /// These are real runs, so a graph that uses up its input must also set it.
    ///
    /// # Errors
    /// As for [`run`](Self::run).
    pub fn benchmark(&mut self, options: &BenchmarkOptions) -> Result<Benchmark> {
        let started = Instant::now();
        let flush = options.flush.then(|| flusher(&self.machine.device));
        let mut flush = flush.transpose()?;
        self.run()?;
        let (mut earlier, mut in_time) = (Record::default(), true);
        loop {
            let (begun, mut samples) = (Instant::now(), Vec::new());
            while in_time && (samples.len() < BATCH.0 || begun.elapsed() < BATCH.1) {
                flush.iter_mut().try_for_each(Self::run)?;
                let start = Instant::now();
                self.run()?;
                samples.push([start - started, start.elapsed()].map(|time| time.as_nanos() as u64));
                in_time = started.elapsed() < options.limit;
            }
            let batch = Record::of(samples);
            let steady = earlier.count > 0
                && batch.samples.len() >= BATCH.0
                && earlier.median().abs_diff(batch.median()) <= batch.median() / STEADY;
            if steady || !in_time {
                let both = Record::merge(vec![&earlier, &batch]);
                return Ok(Benchmark {
                    runs: Statistics::of_times(&self.machine.layout.name, &both),
                    flushed: options.flush,
                    steady,
                });
            }
            earlier = batch;
        }
    }
}

fn flusher(device: &Device) -> Result<Executable> {
    let cache = device.gpu().map(|gpu| gpu.context.properties().l2_bytes);
    let mut g = Graph::new("flush");
    let junk = g.temp::<u8>("junk", 2 * cache.unwrap_or(0) as usize);
    g.fill(&junk, 0);
    g.compile(device)
}

impl Benchmark {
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
        let [median, least, most] = [runs.median(), runs.least(), runs.most()].map(Time);
        let cache = if self.flushed { "flushed" } else { "warm" };
        let steady = if self.steady {
            "steady"
        } else {
            "not steady at the time limit"
        };
        write!(
            f,
            "`{}`: {median} a run ({least} to {most} in {}), {cache} L2, {steady}",
            Plain(runs.label()),
            counted(runs.count(), "run")
        )
    }
}
