//! The CUDA backend.

mod enablers;
mod encode;
mod graph;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use kerngraph_driver::{self as driver, KernelLaunch};
use kerngraph_plan::ids::{OriginId, SegmentId};
use kerngraph_plan::ir::CaptureUse;
use kerngraph_plan::program::{CONTROL, MAILBOX, control, mailbox};

use self::graph::Graphs;
use super::backend::{Backend, LoadedPlan, SegmentQueue};
use super::run::RunMonitor;
use crate::args::resolve::{Input, Resolver};
use crate::device::stream::Stream;
use crate::device::usage::Claim;
use crate::device::{Device, Gpu};
use crate::error::{MapDriverError, Result};
use crate::library::ResolvedCall;
use crate::library::cache::{StepCapture, StepCaptures};
use crate::library::lane::Lane;

/// A signal never comes from a run that has faulted, so a wait asks the driver this often.
const FAULT_PERIOD: Duration = Duration::from_micros(500);

#[derive(Debug)]
pub(super) struct CudaBackend {
    /// `None` until every parameter and slot has been given something.
    graphs: Option<Graphs>,
    /// How many launches of signalling segments there have been, in all plans of the executable.
    issued: Arc<AtomicU64>,
    /// By segment: if it signals, the ticket of its latest launch.
    tickets: Vec<Option<u64>>,
    device: Device,
    gpu: Arc<Gpu>,
}

/// Launches the segments of one run on a stream.
struct CudaQueue<'a> {
    graphs: &'a Graphs,
    issued: &'a AtomicU64,
    tickets: &'a mut [Option<u64>],
    device: &'a Device,
    gpu: &'a Gpu,
    resolver: &'a Resolver<'a>,
    /// A claim on the run's memory has ordered it.
    stream: &'a driver::Stream,
    monitor: &'a RunMonitor<'a>,
}

impl CudaBackend {
    pub fn new(device: &Device, gpu: &Arc<Gpu>) -> Self {
        Self {
            graphs: None,
            issued: Arc::default(),
            tickets: Vec::new(),
            device: device.clone(),
            gpu: gpu.clone(),
        }
    }
}

impl Backend for CudaBackend {
    fn sibling(&mut self) -> Box<dyn Backend> {
        Box::new(Self {
            issued: self.issued.clone(),
            ..Self::new(&self.device, &self.gpu)
        })
    }

    fn is_built(&self) -> bool {
        self.graphs.is_some()
    }

    fn build(
        &mut self,
        loaded: &LoadedPlan,
        resolver: &Resolver<'_>,
        captures: StepCaptures,
    ) -> Result<()> {
        self.graphs = Some(Graphs::build(
            &self.device,
            &self.gpu,
            loaded,
            resolver,
            captures,
        )?);
        self.tickets = loaded
            .plan
            .segments
            .iter()
            .map(|segment| segment.signals.then_some(0))
            .collect();
        Ok(())
    }

    fn load_sampler(&self) -> Result<()> {
        self.gpu.builtins.sampler(&self.gpu.context).map(drop)
    }

    fn captures(&self) -> &[StepCapture] {
        (self.graphs.as_ref()).map_or(&[], |graphs| &graphs.captures.raw)
    }

    fn update(
        &mut self,
        loaded: &LoadedPlan,
        resolver: &Resolver<'_>,
        changed: &[Input],
        captures: Option<StepCaptures>,
    ) -> Result<()> {
        let Some(graphs) = &mut self.graphs else {
            return Ok(());
        };
        let patched = graphs.patch(&self.gpu, loaded, resolver, changed);
        if captures.is_some() && !matches!(patched, Ok(Ok(()))) {
            // Some nodes may have the arguments of the new captures, so a return to the old is a change too.
            graphs.captures.clear();
        }
        let patched = patched?.map_err(|error| error.to_string());
        let Err(why) = patched.and_then(|()| {
            captures
                .clone()
                .map_or(Ok(()), |captures| graphs.replace_captures(captures))
        }) else {
            return Ok(());
        };
        tracing::info!(
            why,
            graph = &*resolver.layout.name,
            "the driver refuses an update, so the graph is built again"
        );
        let captures = captures.unwrap_or_else(|| graphs.captures.clone());
        self.build(loaded, resolver, captures)
    }

    fn assemble(
        &self,
        loaded: &LoadedPlan,
        resolver: &Resolver<'_>,
        graph: &driver::Graph,
        after: Vec<driver::Node>,
    ) -> Result<Vec<driver::Node>> {
        let graphs = (self.graphs.as_ref()).expect("a plan is built before it is handed out");
        graphs.assemble(&self.gpu, loaded, resolver, graph, after)
    }

    fn run<'s>(
        &mut self,
        _: &LoadedPlan,
        resolver: &Resolver<'_>,
        monitor: &RunMonitor<'_>,
        claim: &mut Claim<'s>,
        stream: &'s Stream,
        drive: &mut dyn FnMut(&mut dyn SegmentQueue) -> Result<()>,
    ) -> Result<()> {
        let stream = stream.cuda()?;
        claim.order(stream)?;
        let graphs = (self.graphs.as_mut()).expect("the graphs are built before a run");
        graphs.upload_updatable(stream)?;
        // Otherwise each wait between two calls of an eager step unmaps the scratch memory that it has freed.
        let _raised = (graphs.has_eager_steps).then(|| self.gpu.context.raise_release_threshold());
        drive(&mut CudaQueue {
            graphs,
            issued: &self.issued,
            gpu: &self.gpu,
            tickets: &mut self.tickets,
            device: &self.device,
            resolver,
            stream,
            monitor,
        })
    }
}

impl SegmentQueue for CudaQueue<'_> {
    fn library(&mut self, origin: OriginId, capture: &CaptureUse) -> Result<()> {
        let StepCapture { captured, lane, .. } = &self.graphs.captures[capture.id];
        if let Some(captured) = captured {
            // SAFETY: as for a segment; and the capture cache waits for the lane before it drops a
            // captured graph.
            let launch = || unsafe { captured.launch(self.stream) }.driver_err();
            return Lane::in_turn(std::slice::from_ref(lane), self.stream, launch)
                .map_err(|error| error.at_step(self.resolver.layout, origin));
        }
        let (request, own) = (
            ResolvedCall::new(self.resolver, origin, &capture.step),
            lane.stream(self.device),
        );
        let stream = request.call.options.stream.as_deref().unwrap_or(&own);
        let _turn = lane.lock();
        stream.accept(self.device)?;
        lane.detour(self.stream, stream.native().unwrap_or(self.stream), || {
            request.enqueue(stream)
        })
    }

    fn launch(&mut self, segment: SegmentId) -> Result<()> {
        let graphs = &self.graphs.segments[segment];
        Lane::in_turn(&graphs.lanes, self.stream, || {
            for part in &graphs.parts {
                // SAFETY: the run's claim keeps its memory alive and all other work off it, and the
                // executable, which holds the modules, waits for its runs before it goes.
                unsafe { part.launch(self.stream) }.driver_err()?;
            }
            // The device counts this launch whatever fails next. If the host fell behind, each
            // later wait would end one launch early.
            if let Some(ticket) = &mut self.tickets[segment.index()] {
                *ticket = self.issued.fetch_add(1, Ordering::Relaxed) + 1;
            }
            Ok(())
        })
    }

    /// Polling a word that the segment's last kernel writes is quicker than any wait of the driver's.
    fn wait(&mut self, segment: SegmentId, behind: bool) -> Result<()> {
        let wanted = self.tickets[segment.index()]
            .unwrap_or(0)
            .saturating_sub(behind.into());
        let ticket = self.monitor.registry().mailbox.counter(mailbox::TICKET);
        let mut asked = Instant::now();
        self.monitor.poll_until(|| {
            if ticket.load(Ordering::Acquire) >= wanted {
                return Ok(true);
            }
            if asked.elapsed() < FAULT_PERIOD {
                return Ok(false);
            }
            asked = Instant::now();
            self.stream.query().driver_err()
        })
    }

    fn sample(&mut self, run: u64, end: bool) -> Result<()> {
        let slot = mailbox::SAMPLES + 24 * u64::from(end);
        let mut args = [
            self.resolver.fixed(CONTROL, control::WORK),
            self.resolver.fixed(MAILBOX, slot),
            run,
        ];
        let launch = KernelLaunch {
            function: self.gpu.builtins.sampler(&self.gpu.context)?,
            grid: [1; 3],
            block: [1; 3],
            shared_bytes: 0,
            cluster: None,
            cooperative: false,
            params: &args.each_mut().map(|arg| std::ptr::from_mut(arg).cast()),
        };
        // SAFETY: the kernel takes these three words. It reads one word of the control memory and
        // writes three of the mailbox, and the run's claim covers both.
        unsafe { self.stream.launch(&launch) }.driver_err()
    }

    fn finish(&mut self) -> Result<()> {
        self.monitor.wait(
            || self.stream.query().driver_err(),
            || self.stream.synchronize().driver_err(),
        )
    }
}
