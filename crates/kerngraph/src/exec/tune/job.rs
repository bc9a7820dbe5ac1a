//! Builds another plan of a compiled graph from a snapshot of its inputs, on any thread.
//!
//! It never calls the user's closures. It reuses the captures and the built arguments of the plan in
//! use, and gives up if the new plan needs others.

use std::collections::HashMap;
use std::sync::Arc;
use std::thread::JoinHandle;

use kerngraph_plan::fusion::{FusionFacts, InputValues};
use kerngraph_plan::ids::OriginId;
use kerngraph_plan::ir::{CaptureKey, Op};
use kerngraph_plan::reason::{Decisions, NotFused};
use kerngraph_plan::tuning::TripPrior;
use kerngraph_plan::{Context, Facts, Layout, Plan};
use parking_lot::Mutex;

use crate::args::resolve::Resolver;
use crate::device::{Device, Gpu, variants};
use crate::error::{Error, Result};
use crate::exec::backend::{Backend, LoadedPlan};
use crate::exec::compiler::{BuiltPlan, Compiler};
use crate::exec::timer_storage::TimerStorage;
use crate::library::cache::StepCapture;

/// What a job has made.
#[derive(Debug, Default)]
pub(super) struct Made {
    pub plans: Vec<BuiltPlan>,
    /// If it was to fuse: why steps are not fused.
    pub obstacles: Option<Vec<([OriginId; 2], NotFused)>>,
}

pub(super) type Outcome = Result<Made>;

/// A job on a thread of its own. Dropping it waits for the job, which uses what the executable owns.
#[derive(Debug)]
pub(super) struct BackgroundJob(Option<JoinHandle<Outcome>>);

pub(super) struct PlanJob {
    pub facts: Facts,
    backend: Box<dyn Backend>,
    captures: HashMap<CaptureKey, StepCapture>,
    device: Device,
    layout: Arc<Layout>,
    timer_storage: Arc<Mutex<TimerStorage>>,
    inputs: Arc<InputValues>,
    /// The plan in use does, so that a launch already waits for the device.
    may_need_the_host: bool,
    forbids_host_regions: bool,
}

impl BackgroundJob {
    /// `None` if no thread can be started.
    pub fn spawn(gpu: &Gpu, work: impl FnOnce() -> Outcome + Send + 'static) -> Option<Self> {
        Some(Self(Some(gpu.context.spawn("kerngraph-tuner", work)?)))
    }

    pub fn is_finished(&self) -> bool {
        self.0.as_ref().is_none_or(JoinHandle::is_finished)
    }

    pub fn join(mut self) -> Outcome {
        let outcome = self.0.take().and_then(|thread| thread.join().ok());
        outcome.unwrap_or_else(|| Ok(Made::default()))
    }
}

impl Drop for BackgroundJob {
    fn drop(&mut self) {
        drop(self.0.take().map(JoinHandle::join));
    }
}

impl PlanJob {
    /// The plan in use must be up to date with the inputs, whose memory must outlive the job.
    pub fn new(compiler: &mut Compiler) -> Result<Self> {
        let (active, inputs) = (&mut compiler.active, &compiler.inputs);
        let (plan, resolver) = (&active.loaded.plan, inputs.resolver());
        let mut launches = Vec::new();
        plan.each_node(&mut |node| {
            if let Op::Launch(launch) = &node.op {
                launches.push((node.origin, &**launch));
            }
        });
        let inputs = Arc::new(resolver.snapshot(launches)?);
        let keys = plan.captures.iter().map(|capture| capture.key.clone());
        Ok(Self {
            facts: active.facts.clone(),
            captures: keys
                .zip(active.backend.captures().iter().cloned())
                .collect(),
            backend: active.backend.sibling(),
            device: compiler.device.clone(),
            layout: compiler.layout.clone(),
            timer_storage: compiler.timer_storage.clone(),
            inputs,
            may_need_the_host: plan.needs_the_host(),
            forbids_host_regions: compiler.forbids_host_regions,
        })
    }

    fn context(&self) -> Context<'_> {
        Context {
            layout: &self.layout,
            facts: &self.facts,
        }
    }

    /// Builds the plan for its facts, if the decisions for them are `wanted`.
    pub fn run(mut self, wanted: impl FnOnce(&Decisions, &Facts) -> bool) -> Outcome {
        self.give_inputs()?;
        let mut made = Made::default();
        if wanted(&kerngraph_plan::choose(self.context()), &self.facts) {
            let plan = self.settled_plan()?;
            made.plans.extend(self.build(plan)?);
        }
        Ok(made)
    }

    /// Builds a fused plan, if anything can be fused. With `short_loops`, it also builds one for those.
    pub fn fuse(mut self, short_loops: bool) -> Outcome {
        self.facts.strategy.fusion = true;
        self.give_inputs()?;
        let plan = self.settled_plan()?;
        let mut made = Made {
            plans: Vec::new(),
            obstacles: Some(plan.fusion.obstacles.clone()),
        };
        if plan.fusion.groups.is_empty() {
            return Ok(made);
        }
        made.plans.extend(self.build(plan)?);
        self.facts.prior = TripPrior::Few;
        self.facts.trip_counts.clear();
        if let (true, [first]) = (short_loops, &made.plans[..])
            && !kerngraph_plan::choose(self.context()).unroll_alike(&first.loaded.plan.decisions)
        {
            let plan = self.settled_plan()?;
            made.plans.extend(self.build(plan)?);
        }
        Ok(made)
    }

    /// Gives the fuse pass the snapshot, if the plan is to be fused. Compiled kernels are kept.
    fn give_inputs(&mut self) -> Result<()> {
        match &mut self.facts.fusion {
            _ if !self.facts.strategy.fusion => {}
            Some(fusion) => fusion.inputs = self.inputs.clone(),
            None => {
                let own = self.device.own_kernels()?;
                self.facts.fusion = Some(FusionFacts::new(self.inputs.clone(), own));
            }
        }
        Ok(())
    }

    /// Compiles what plans ask for, until one stands.
    fn settled_plan(&mut self) -> Result<Plan> {
        loop {
            let mut plan = kerngraph_plan::lower(self.context());
            if let Some(fusion) = &mut self.facts.fusion {
                fusion.provide(&plan, |code| self.device.compile_fused(code))?;
            }
            let requests = plan.kernel_requests(&self.layout);
            variants::provide(&requests, &mut self.facts)?;
            if plan.refresh(&self.facts, &requests) {
                return Ok(plan);
            }
        }
    }

    fn build(&mut self, plan: Plan) -> Result<Option<BuiltPlan>> {
        let is_forbidden = self.forbids_host_regions && plan.decisions.host_regions().count() > 0;
        if is_forbidden || (plan.needs_the_host() && !self.may_need_the_host) {
            return Ok(None);
        }
        // The reference device captures nothing.
        let needed = plan.captures.iter().filter(|_| !self.device.is_reference());
        let captures = needed.map(|capture| self.captures.get(&capture.key).cloned());
        let captures = (captures.collect::<Option<_>>())
            .ok_or_else(|| Error::invalid("it needs a library step to be captured again"))?;
        let timers = self.timer_storage.lock().allocate(&self.device, &plan)?;
        let (loaded, mut backend) = (LoadedPlan { plan, timers }, self.backend.sibling());
        // The graphs are not uploaded ahead of their first launch. After an upload from here, every
        // trip of the plan in use took 0.3 µs longer.
        let resolver = Resolver::of_snapshot(&self.layout, &self.inputs);
        backend.build(&loaded, &resolver, captures)?;
        Ok(Some(BuiltPlan {
            backend,
            loaded,
            facts: self.facts.clone(),
            newer_arguments: None,
        }))
    }
}
