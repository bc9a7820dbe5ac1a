//! The reference backend: runs a plan on the CPU, as badly behaved as a GPU may be.
//!
//! Nodes run in any order that their edges allow, a launched segment may not run until it is waited
//! for, and temporaries start as garbage. So a missing edge, guard or wait changes the result.

mod fused;
mod helpers;
mod timing;

use std::collections::VecDeque;

use kerngraph_plan::diagnostic::Diagnostic;
use kerngraph_plan::ids::{OriginId, SegmentId};
use kerngraph_plan::ir::CaptureUse;
use kerngraph_plan::ir::{Conditional, Node, NodeList, Op, RegionKind};
use kerngraph_plan::program::{ARENA, Span};
use kerngraph_plan::step::{Arg, Launch, LaunchSource, Transfer, TransferInput};

use super::backend::{Backend, LoadedPlan, SegmentQueue};
use super::run::RunMonitor;
use crate::Device;
use crate::args::kernel::Placed;
use crate::args::resolve::{Arguments, Input, Resolver};
use crate::device::kernel::Code;
use crate::device::memory::pointer;
use crate::device::stream::Stream;
use crate::device::twin::Twin;
use crate::device::usage::Claim;
use crate::error::{Error, ErrorKind, Result, call_user};
use crate::library::ResolvedCall;
use crate::library::cache::StepCaptures;

#[derive(Debug)]
pub(super) struct ReferenceBackend {
    device: Device,
    rng: fastrand::Rng,
    is_built: bool,
}

impl ReferenceBackend {
    pub fn new(device: &Device) -> Self {
        Self {
            device: device.clone(),
            rng: fastrand::Rng::with_seed(device.0.seed),
            is_built: false,
        }
    }
}

/// It reads the plan and the inputs as it runs, so it has nothing to build or to update.
impl Backend for ReferenceBackend {
    fn sibling(&mut self) -> Box<dyn Backend> {
        Box::new(Self {
            device: self.device.clone(),
            rng: self.rng.fork(),
            is_built: false,
        })
    }

    fn is_built(&self) -> bool {
        self.is_built
    }

    fn build(&mut self, _: &LoadedPlan, _: &Resolver<'_>, _: StepCaptures) -> Result<()> {
        self.is_built = true;
        Ok(())
    }

    fn update(
        &mut self,
        _: &LoadedPlan,
        _: &Resolver<'_>,
        _: &[Input],
        _: Option<StepCaptures>,
    ) -> Result<()> {
        Ok(())
    }

    /// All earlier work on the reference device has ended, so there is nothing to order.
    fn run<'s>(
        &mut self,
        loaded: &LoadedPlan,
        resolver: &Resolver<'_>,
        monitor: &RunMonitor<'_>,
        _: &mut Claim<'s>,
        _: &'s Stream,
        drive: &mut dyn FnMut(&mut dyn SegmentQueue) -> Result<()>,
    ) -> Result<()> {
        let (device, rng) = (&self.device, &mut self.rng);
        drive(&mut NodeInterpreter::new(
            device, loaded, resolver, monitor, rng,
        ))
    }
}

/// Runs the segments of one run, node by node.
struct NodeInterpreter<'a> {
    device: &'a Device,
    loaded: &'a LoadedPlan,
    resolver: &'a Resolver<'a>,
    monitor: &'a RunMonitor<'a>,
    rng: &'a mut fastrand::Rng,
    /// The segments that have been launched and have not run yet.
    queued: VecDeque<SegmentId>,
    arguments: Arguments,
}

impl<'a> NodeInterpreter<'a> {
    /// The resolver's addresses are the reference device's, under a claim that lasts for `'a`.
    fn new(
        device: &'a Device,
        loaded: &'a LoadedPlan,
        resolver: &'a Resolver<'a>,
        monitor: &'a RunMonitor<'a>,
        rng: &'a mut fastrand::Rng,
    ) -> Self {
        let this = Self {
            device,
            loaded,
            resolver,
            monitor,
            rng,
            queued: VecDeque::new(),
            arguments: Arguments::default(),
        };
        let arena = resolver.place(&Span::fixed(ARENA, 0, resolver.layout.root(ARENA).bytes));
        // SAFETY: the arena is host memory of this run's, and nothing else points into it.
        this.rng
            .fill(unsafe { std::slice::from_raw_parts_mut(pointer(arena.address), arena.bytes) });
        this
    }

    fn load(&self, at: Placed) -> Vec<u8> {
        // SAFETY: every place in a checked plan is initialised host memory under this run's claim.
        unsafe { std::slice::from_raw_parts(pointer(at.address), at.bytes) }.to_vec()
    }

    fn store(&self, address: u64, bytes: &[u8]) {
        // SAFETY: as for `load`; and the plan writes only memory that the run has claimed for writing.
        unsafe {
            bytes
                .as_ptr()
                .copy_to_nonoverlapping(pointer(address), bytes.len())
        }
    }

    /// Runs the oldest `count` of the queued segments.
    fn catch_up(&mut self, count: usize) -> Result<()> {
        for _ in 0..count {
            if let Some(segment) = self.queued.pop_front() {
                for part in &self.loaded.plan.segments[segment].parts {
                    self.list(part)?;
                }
            }
        }
        Ok(())
    }

    /// Runs nodes in a random order that keeps their edges. Returns what the last of them to set a
    /// conditional handle gave it.
    fn list(&mut self, nodes: &NodeList) -> Result<u32> {
        let mut waiting: Vec<usize> = nodes.iter().map(|node| node.after.len()).collect();
        let mut dependents = vec![Vec::new(); nodes.len()];
        for (at, node) in nodes.iter().enumerate() {
            node.predecessors()
                .for_each(|from| dependents[from.index()].push(at));
        }
        let mut ready: Vec<usize> = (0..nodes.len()).filter(|&at| waiting[at] == 0).collect();
        // Always taking the newest ready node finds races that an even choice seldom does.
        let (eager, mut handle) = (self.rng.bool(), 0);
        while !ready.is_empty() {
            let at = if eager {
                ready.len() - 1
            } else {
                self.rng.usize(..ready.len())
            };
            let at = ready.swap_remove(at);
            handle = self.node(&nodes[at])?.unwrap_or(handle);
            for &next in &dependents[at] {
                waiting[next] -= 1;
                ready.extend((waiting[next] == 0).then_some(next));
            }
        }
        Ok(handle)
    }

    fn node(&mut self, node: &Node) -> Result<Option<u32>> {
        let passed = node
            .guard
            .as_ref()
            .is_none_or(|guard| self.predicate(guard) != 0)
            && (node.enabled_by.as_ref()).is_none_or(|flag| self.number(flag) != 0);
        if let Some(timestamp) = node.timestamp {
            self.store_timestamp(timestamp, passed);
        }
        if !passed {
            return Ok(None);
        }
        match &node.op {
            Op::Launch(launch) => self.run_launch(node.origin, launch)?,
            Op::TransferKernel(transfer) | Op::TransferNode(transfer) => self.transfer(transfer),
            Op::Emit(emit) => {
                if let Some(emitter) = &self.monitor.registry().emitter {
                    emitter.put(node.origin, self.load(self.resolver.place(&emit.from.at)));
                }
            }
            Op::Helper(helper) => return self.helper(helper),
            Op::ChildGraph(capture) => self.call_library(node.origin, capture)?,
            Op::Captured(_) => {
                return Err(Error::invalid(
                    "the reference device cannot run a native node: use a GPU",
                ));
            }
            Op::Join => {}
            Op::Conditional(conditional) => self.conditional(conditional)?,
        }
        Ok(None)
    }

    fn conditional(
        &mut self,
        Conditional {
            kind,
            setter,
            bodies,
        }: &Conditional,
    ) -> Result<()> {
        let mut value = self.helper(setter)?.unwrap_or(0);
        match kind {
            RegionKind::While => {
                while value != 0 {
                    value = self.list(&bodies[0])?;
                }
            }
            RegionKind::If if value == 0 => {}
            RegionKind::If => drop(self.list(&bodies[0])?),
            RegionKind::Switch => drop(
                bodies
                    .get(value as usize)
                    .map(|body| self.list(body))
                    .transpose()?,
            ),
        }
        Ok(())
    }

    fn transfer(&self, transfer: &Transfer<Span>) {
        let to = self.resolver.place(&transfer.to.at);
        let bytes = match &transfer.from {
            TransferInput::Copy(from) => self.load(self.resolver.place(&from.at)),
            TransferInput::Fill(value) => {
                let value = self.resolver.value(value);
                let element = &value.bits.to_le_bytes()[..value.ty.bytes.into()];
                element.repeat(to.bytes / element.len())
            }
        };
        self.store(to.address, &bytes);
    }

    fn run_launch(&mut self, origin: OriginId, launch: &Launch<Span>) -> Result<()> {
        let is_empty = (launch.shape.grid.iter()).any(|size| self.resolver.count(size) == 0);
        match &launch.source {
            LaunchSource::Written | LaunchSource::Captured(..) => self.kernel(origin, launch)?,
            LaunchSource::Fused(group) if !is_empty => self.fused_steps(&group.steps)?,
            LaunchSource::Transfer(transfer) => self.transfer(transfer),
            LaunchSource::Fused(_) | LaunchSource::Bookkeeping => {}
        }
        Ok(())
    }

    fn kernel(&mut self, origin: OriginId, launch: &Launch<Span>) -> Result<()> {
        let (resolver, code) = (self.resolver, Code::of(&*launch.kernel));
        let Some(twin) = &code.twin else {
            let diagnostic = Diagnostic::new(
                format!(
                    "kernel `{}` has no twin, so the reference executor cannot run it",
                    code.facts.name
                ),
                "give it one with `Kernel::with_twin`, or run on a GPU",
            );
            return Err(Error::of_step(
                ErrorKind::Graph,
                resolver.layout,
                origin,
                diagnostic,
            ));
        };
        let mut shape = launch.shape.map(|size| resolver.count(size) as usize);
        let mut operands = launch.operands();
        if let (true, [own @ .., Arg::Pointer(blocks)]) = (code.facts.reads_its_grid, operands.args)
        {
            (shape.grid[0], operands.args) = (self.number(&blocks.at) as usize, own);
        }
        if shape.grid.contains(&0) {
            return Ok(());
        }
        self.arguments.clear();
        self.arguments.extend(resolver, origin, operands.args)?;
        let launch = Twin {
            resolver,
            operands,
            arguments: &self.arguments,
            shape,
        };
        call_user(resolver.layout, origin, "the twin of", || {
            Ok(twin.0(&launch)?)
        })
    }

    /// Nothing is captured here, so a library step's closure is called each time that it runs.
    fn call_library(&self, origin: OriginId, capture: &CaptureUse) -> Result<()> {
        ResolvedCall::new(self.resolver, origin, &capture.step).enqueue(&self.device.stream()?)
    }
}

impl SegmentQueue for NodeInterpreter<'_> {
    fn launch(&mut self, segment: SegmentId) -> Result<()> {
        self.queued.push_back(segment);
        let count = if self.rng.u8(..4) == 0 {
            self.rng.usize(..=self.queued.len())
        } else {
            0
        };
        self.catch_up(count)
    }

    fn library(&mut self, origin: OriginId, capture: &CaptureUse) -> Result<()> {
        self.finish()?;
        self.call_library(origin, capture)
    }

    fn wait(&mut self, segment: SegmentId, behind: bool) -> Result<()> {
        let mut launches = self
            .queued
            .iter()
            .enumerate()
            .rev()
            .filter(|(_, queued)| **queued == segment);
        self.catch_up(launches.nth(behind.into()).map_or(0, |(at, _)| at + 1))
    }

    fn finish(&mut self) -> Result<()> {
        self.catch_up(self.queued.len())
    }
}
