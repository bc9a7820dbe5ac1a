//! Bringing the plan and the backend up to date before a run.
//!
//! The planner calls no driver. So one loop here gives a plan what it asks for, tells the planner
//! what the driver has answered, and plans again for as long as that changes anything.

use kerngraph_plan::capture::Placement;
use kerngraph_plan::reason::NotInConditional;
use kerngraph_plan::{Context, Plan};

use super::Compiler;
use crate::device::stream::Stream;
use crate::device::variants;
use crate::error::{Error, ErrorKind, Result};
use crate::exec::backend::LoadedPlan;
use crate::exec::run::RunRegistry;
use crate::library::cache::StepCaptures;
use crate::timing::host_times::add_time;

impl Compiler {
    /// Brings the backend up to date with the inputs. After a failure, the next call tries again.
    ///
    /// A library's warm-up follows the work on `behind`, the stream of the coming run.
    pub fn prepare(&mut self, runs: &RunRegistry, behind: Option<&Stream>) -> Result<()> {
        self.inputs.check()?;
        let changed = &self.inputs.changed;
        if !self.backend.is_built() || self.cache.depends_on(changed) {
            self.settle(None, runs, behind)?;
            self.cache.evict()?;
        } else if !changed.is_empty() {
            self.backend
                .update(&self.loaded, &self.inputs.resolver(), changed, None)?;
        }
        self.inputs.changed.clear();
        Ok(())
    }

    /// Does as much at `compile` as the inputs allow. If a parameter or a slot has nothing yet, that
    /// is only to compile the kernels, and the first run does the rest.
    pub fn prepare_early(&mut self, runs: &RunRegistry) -> Result<()> {
        match self.inputs.are_complete() {
            true => self.prepare(runs, None),
            false => self.settle(None, runs, None),
        }
    }

    /// Plans again if the trip counts of recent runs call for it.
    pub fn retune(&mut self, runs: &RunRegistry, stream: &Stream) {
        let tuner = self.tuner.as_mut();
        let Some(counts) =
            tuner.and_then(|tuner| tuner.changed_trip_counts(&self.layout, &self.inputs.mailbox))
        else {
            return;
        };
        self.facts.trip_counts = counts;
        let (layout, facts) = (&*self.layout, &self.facts);
        if kerngraph_plan::reconsider(Context { layout, facts }, &mut self.loaded.plan) {
            let plan = self.lower();
            let (outcome, graph) = (
                self.settle(Some(plan), runs, Some(stream)),
                &*self.layout.name,
            );
            match outcome {
                Ok(()) => tracing::debug!(graph, trips = ?self.facts.trip_counts, "retuned"),
                Err(error) => tracing::warn!(%error, graph, "the retuned plan cannot be built"),
            }
        }
    }

    /// Finds a plan that agrees with all that the driver says about it, and has the backend build
    /// that. It starts from `candidate`, or else from the loaded plan. If it fails, the loaded plan stays.
    ///
    /// The loop ends because each round that goes on has learnt a fact that is never taken back.
    fn settle(
        &mut self,
        mut candidate: Option<Plan>,
        runs: &RunRegistry,
        behind: Option<&Stream>,
    ) -> Result<()> {
        loop {
            let is_new = candidate.is_some() || !self.backend.is_built();
            let plan = candidate.as_mut().unwrap_or(&mut self.loaded.plan);
            let requests = if is_new {
                plan.kernel_requests(&self.layout)
            } else {
                Vec::new()
            };
            let captures = add_time(&mut self.host_times.instantiate, || {
                variants::provide(&requests, &mut self.facts)?;
                let (resolver, uses) = (self.inputs.resolver(), &self.inputs.uses);
                let capture = || {
                    self.cache
                        .collect(&self.device, plan, &resolver, uses, behind, &mut self.facts)
                };
                self.inputs.are_complete().then(capture).transpose()
            })?;
            if plan.refresh(&self.facts, &requests) {
                let has_conditional_nodes = plan.has_conditional_nodes();
                match self.load(candidate.take(), captures.clone(), runs) {
                    Ok(()) => return Ok(()),
                    Err(error) => self.learn_from_refusal(
                        error,
                        &captures.unwrap_or_default(),
                        has_conditional_nodes,
                    )?,
                }
            }
            candidate = Some(self.lower());
        }
    }

    fn lower(&mut self) -> Plan {
        let (layout, facts) = (&*self.layout, &self.facts);
        add_time(&mut self.host_times.lower, || {
            kerngraph_plan::lower(Context { layout, facts })
        })
    }

    /// Builds a new plan, or updates the loaded one. Without `captures` the inputs are not complete,
    /// so nothing can be built yet.
    fn load(
        &mut self,
        plan: Option<Plan>,
        captures: Option<StepCaptures>,
        runs: &RunRegistry,
    ) -> Result<()> {
        let allocate = |plan| {
            let timers = self.timer_storage.allocate(&self.device, &plan)?;
            Ok::<_, Error>(LoadedPlan { plan, timers })
        };
        let (new, resolver) = (plan.map(allocate).transpose()?, &self.inputs.resolver());
        match captures {
            None => {}
            Some(_) if new.is_none() && self.backend.is_built() => {
                self.backend
                    .update(&self.loaded, resolver, &self.inputs.changed, captures)?;
            }
            Some(captures) => add_time(&mut self.host_times.instantiate, || {
                self.backend
                    .build(new.as_ref().unwrap_or(&self.loaded), resolver, captures)
            })?,
        }
        if let Some(new) = new {
            // A run of the old plan may still be writing to its timer buffers.
            let old = std::mem::replace(&mut self.loaded, new).timers;
            self.retired
                .retain(|(_, last)| !last.is_done().unwrap_or(true));
            self.retired.extend(runs.latest().map(|last| (old, last)));
        }
        Ok(())
    }

    /// After the driver has refused a plan, records what the next one must do without. If there is
    /// nothing to give up, it returns the error.
    fn learn_from_refusal(
        &mut self,
        error: Error,
        captures: &StepCaptures,
        has_conditional_nodes: bool,
    ) -> Result<()> {
        let mut learnt = false;
        for capture in captures {
            let goes_anywhere = self
                .facts
                .library(capture.origin)
                .is_some_and(|it| it.placement == Placement::Anywhere);
            if let (true, Some(captured), Some(gpu)) =
                (goes_anywhere, &capture.captured, self.device.gpu())
                && let Err(refusal @ kerngraph_driver::Error::Call { .. }) =
                    captured.try_in_conditional(&gpu.context)
            {
                let why =
                    NotInConditional::DriverRefused(refusal.to_string().replace('\n', "; ").into());
                learnt |= self
                    .facts
                    .restrict(capture.origin, &Placement::TopLevel(why));
            }
        }
        // A body takes no kernel that launches kernels, and no cooperative one under MPS. Once a
        // plan with conditional nodes has been built, they are not the cause.
        let may_be_the_cause = has_conditional_nodes && !self.backend.is_built();
        if !learnt
            && may_be_the_cause
            && matches!(error.kind(), ErrorKind::Driver | ErrorKind::Compile)
        {
            tracing::warn!(%error, "the plan cannot be built with conditional nodes");
            self.facts.conditional_refusal = Some(error.headline().replace('\n', "; ").into());
            learnt = true;
        }
        if learnt { Ok(()) } else { Err(error) }
    }
}
