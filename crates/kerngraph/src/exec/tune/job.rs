//! Builds another plan of a compiled graph from a snapshot of its inputs, on any thread.
//!
//! It never calls the user's closures. It reuses the captures and the built arguments of the plan in
//! use, and gives up if the new plan needs others.

use std::collections::HashMap;
use std::sync::Arc;
use std::thread::JoinHandle;

use kerngraph_plan::ir::{CaptureKey, Op};
use kerngraph_plan::reason::Decisions;
use kerngraph_plan::value::Value;
use kerngraph_plan::{Context, Facts, Layout};
use parking_lot::Mutex;

use crate::args::resolve::{BuiltArguments, Resolver};
use crate::device::{Device, Gpu, variants};
use crate::error::{Error, Result};
use crate::exec::backend::{Backend, LoadedPlan};
use crate::exec::compiler::{BuiltPlan, Compiler};
use crate::exec::timer_storage::TimerStorage;
use crate::library::cache::StepCapture;

/// `None` if no plan was wanted.
pub(super) type Outcome = Result<Option<BuiltPlan>>;

/// A job on a thread of its own. Dropping it waits for the job, which uses what the executable owns.
#[derive(Debug)]
pub(super) struct Running(Option<JoinHandle<Outcome>>);

pub(super) struct PlanJob {
    pub facts: Facts,
    backend: Box<dyn Backend>,
    captures: HashMap<CaptureKey, StepCapture>,
    device: Device,
    layout: Arc<Layout>,
    timer_storage: Arc<Mutex<TimerStorage>>,
    values: Vec<Value>,
    addresses: Vec<u64>,
    built_arguments: BuiltArguments,
    /// The plan in use does, so that a launch already waits for the device.
    may_need_the_host: bool,
}

impl Running {
    /// `None` if no thread can be started.
    pub fn spawn(gpu: &Gpu, work: impl FnOnce() -> Outcome + Send + 'static) -> Option<Self> {
        Some(Self(Some(gpu.context.spawn("kerngraph-tuner", work)?)))
    }

    pub fn is_finished(&self) -> bool {
        self.0.as_ref().is_none_or(JoinHandle::is_finished)
    }

    pub fn join(mut self) -> Outcome {
        let outcome = self.0.take().and_then(|thread| thread.join().ok());
        outcome.unwrap_or(Ok(None))
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        drop(self.0.take().map(JoinHandle::join));
    }
}

impl PlanJob {
    /// The plan in use must be up to date with the inputs, whose memory must outlive the job.
    pub fn new(compiler: &mut Compiler) -> Result<Self> {
        let (active, inputs) = (&mut compiler.active, &compiler.inputs);
        let (plan, resolver) = (&active.loaded.plan, inputs.resolver());
        let (mut built_arguments, mut outcome) = (BuiltArguments::default(), Ok(()));
        plan.each_node(&mut |node| {
            if let (Op::Launch(launch), Ok(())) = (&node.op, &outcome) {
                outcome = built_arguments.add(&resolver, node.origin, &launch.args);
            }
        });
        outcome?;
        let keys = plan.captures.iter().map(|capture| capture.key.clone());
        let (values, addresses) = resolver.inputs();
        Ok(Self {
            facts: active.facts.clone(),
            captures: keys
                .zip(active.backend.captures().iter().cloned())
                .collect(),
            backend: active.backend.sibling(),
            device: compiler.device.clone(),
            layout: compiler.layout.clone(),
            timer_storage: compiler.timer_storage.clone(),
            values: values.to_vec(),
            addresses: addresses.to_vec(),
            built_arguments,
            may_need_the_host: plan.needs_the_host(),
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
        if !wanted(&kerngraph_plan::choose(self.context()), &self.facts) {
            return Ok(None);
        }
        let plan = loop {
            let mut plan = kerngraph_plan::lower(self.context());
            let requests = plan.kernel_requests(&self.layout);
            variants::provide(&requests, &mut self.facts)?;
            if plan.refresh(&self.facts, &requests) {
                break plan;
            }
        };
        if plan.needs_the_host() && !self.may_need_the_host {
            return Ok(None);
        }
        // The reference device captures nothing.
        let needed = plan.captures.iter().filter(|_| !self.device.is_reference());
        let captures = needed.map(|capture| self.captures.get(&capture.key).cloned());
        let captures = (captures.collect::<Option<_>>())
            .ok_or_else(|| Error::invalid("it needs a library step to be captured again"))?;
        let timers = self.timer_storage.lock().allocate(&self.device, &plan)?;
        let loaded = LoadedPlan { plan, timers };
        let resolver = Resolver::new(&self.layout, &self.values, &self.addresses)
            .with_built_arguments(&self.built_arguments);
        // The graphs are not uploaded ahead of their first launch. After an upload from here, every
        // trip of the plan in use took 0.3 µs longer.
        self.backend.build(&loaded, &resolver, captures)?;
        Ok(Some(BuiltPlan {
            backend: self.backend,
            loaded,
            facts: self.facts,
        }))
    }
}
