//! Gathers what an executable has measured, as the data from which timings and profiles are built.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use kerngraph_plan::Plan;
use kerngraph_plan::diagnostic::{Location, Plain};
use kerngraph_plan::ids::{OriginId, SegmentId};
use kerngraph_plan::ir::{CaptureUse, PlannedCapture};
use kerngraph_report::Provenance;

use super::backend::SegmentQueue;
use super::calibrate;
use super::compiler::Compiler;
use crate::library::LibraryCall;
use crate::library::options::NodeSource;
use crate::timing::Measurements;
use crate::timing::host_times::{RunTimes, add_time};
use crate::{
    Benchmark, BenchmarkOptions, Device, Error, Executable, Graph, Profile, Result, Timings,
};

/// Timing, profiling and benchmarking.
impl Executable {
    /// Waits for its runs, and returns what has been measured since compiling or the last
    /// [reset](Self::reset_timings).
    ///
    /// ```
    /// # use kerngraph::*;
    /// # let device = Device::reference();
    /// let x = device.zeros::<f32>(1024)?;
    /// let mut g = Graph::new("paint");
    /// g.repeat(10, |g| {
    ///     g.timed("fill", |g| {
    ///         g.fill(&x, 1.0);
    ///     });
    /// })
    /// .label("coats");
    /// let mut paint = g.compile(&device)?;
    /// paint.run()?;
    /// let timings = paint.timings()?;
    /// assert_eq!(timings.region("fill")?.count(), 10);
    /// assert_eq!(timings.trips("coats")?.recent(), [10]);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    /// The graph has no timed region and is not [profiled](crate::Options::profile), or a run faulted.
    pub fn timings(&self) -> Result<Timings> {
        if !self.compiler.layout.has_timers() {
            return Err(Error::invalid(format!(
                "nothing in `{}` is timed: put steps in a timed region, or compile it with the profile option",
                Plain(&self.compiler.layout.name)
            )));
        }
        let resolution = calibrate::clock(&self.compiler.device)?.resolution;
        Ok(Timings::of(self.measurements()?, resolution))
    }

    /// Waits for its runs, and forgets what has been measured. Do so before a run to time it alone.
    pub fn reset_timings(&mut self) -> Result<()> {
        self.runner.wait()?;
        self.compiler.host_times.runs = Default::default();
        self.compiler.timer_storage.lock().clear()
    }

    /// Waits for its runs, and returns where their time went.
    ///
    /// The first call on a device also times some empty kernels there, to learn what a launch costs.
    ///
    /// # Errors
    /// It was not compiled with [`Options::profile`](crate::Options::profile), or a run faulted.
    pub fn profile(&self) -> Result<Profile> {
        let Compiler {
            device,
            layout,
            host_times,
            ..
        } = &self.compiler;
        if !layout.options.profile {
            return Err(Error::invalid(format!(
                "`{}` has no profile: compile it with the profile option",
                Plain(&layout.name)
            )));
        }
        let (measured, launches) = (self.measurements()?, calibrate::launches(device)?);
        let resolution = calibrate::clock(device)?.resolution;
        Ok(Profile::new(
            device.name(),
            measured,
            host_times,
            launches,
            resolution,
        ))
    }

    /// Runs it again and again, until the medians of two batches of runs agree within 1% or the limit
    /// is reached. The result is of the last two batches. The first run is never timed.
    ///
    /// These are real runs, so a graph that uses up its input must also set it.
    ///
    /// # Errors
    /// As for [`run`](Self::run), or the graph has a [`Communicator`](crate::Communicator).
    pub fn benchmark(&mut self, options: &BenchmarkOptions) -> Result<Benchmark> {
        if !self.runner.registry.communicators.is_empty() {
            return Err(Error::invalid(
                "a benchmark would run a graph with a communicator more often on some ranks than on \
                 others: run it a fixed number of times, with a timed region around its steps",
            ));
        }
        let (started, label) = (Instant::now(), self.compiler.layout.name.clone());
        let flusher = options.flush.then(|| flusher(&self.compiler.device));
        let mut flusher = flusher.transpose()?;
        let flush = || flusher.iter_mut().try_for_each(Self::run);
        Benchmark::measure(&label, options, started, flush, || self.run())
    }

    /// Waits for its runs, and reads its timers.
    pub(super) fn measurements(&self) -> Result<Measurements<'_>> {
        self.runner.wait()?;
        let plan = &self.compiler.active.loaded.plan;
        Ok(Measurements {
            layout: &self.compiler.layout,
            facts: self.compiler.context().facts,
            plan,
            records: self.compiler.timer_storage.lock().read()?,
            provenance: provenance(plan),
        })
    }
}

/// What the library steps tell of their nodes.
fn provenance(plan: &Plan) -> HashMap<OriginId, Vec<(String, Provenance)>> {
    let of_node = |(symbol, mut scopes, file, line): NodeSource| {
        let operator = scopes.pop().map(Into::into);
        let from = Provenance {
            location: (line > 0).then(|| Location::Given((file, line, 0).into())),
            scopes: scopes.into_iter().map(Into::into).collect(),
            operator,
        };
        (kerngraph_ptx::display_name(&symbol), from)
    };
    let of_step = |capture: &PlannedCapture| {
        let call = capture.step.call.downcast_ref::<LibraryCall>()?;
        let nodes = call.options.node_sources.as_ref()?();
        Some((capture.origin, nodes.into_iter().map(of_node).collect()))
    };
    plan.captures.iter().filter_map(of_step).collect()
}

/// A graph that overwrites the L2 cache.
fn flusher(device: &Device) -> Result<Executable> {
    let cache = device.gpu().map(|gpu| gpu.context.properties().l2_bytes);
    let mut g = Graph::new("flush");
    let junk = g.temp::<u8>("junk", 2 * cache.unwrap_or(0) as usize);
    g.fill(&junk, 0);
    g.compile(device)
}

/// A queue whose launches and host steps are timed.
pub(super) struct TimedQueue<'a>(pub &'a mut dyn SegmentQueue, pub &'a mut RunTimes);

impl SegmentQueue for TimedQueue<'_> {
    fn launch(&mut self, segment: SegmentId) -> Result<()> {
        add_time(&mut self.1.launch, || self.0.launch(segment))
    }

    fn library(&mut self, origin: OriginId, capture: &CaptureUse) -> Result<()> {
        self.0.library(origin, capture)
    }

    fn wait(&mut self, segment: SegmentId, behind: bool) -> Result<()> {
        self.0.wait(segment, behind)
    }

    fn finish(&mut self) -> Result<()> {
        self.0.finish()
    }

    fn called(&mut self, origin: OriginId, time: Duration) {
        let record = self.1.closures.entry(origin).or_default();
        record.add(time.as_nanos() as u64);
    }
}
