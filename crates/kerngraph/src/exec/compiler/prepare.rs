//! Bringing the plan and the backend up to date before a run.
//!
//! The planner calls no driver. So one loop here gives a plan what it asks for, tells the planner
//! what the driver has answered, and plans again for as long as that changes anything.

use std::time::Instant;

use kerngraph_plan::capture::Placement;
use kerngraph_plan::limits::WARNINGS;
use kerngraph_plan::reason::{NotDisabled, NotInConditional};
use kerngraph_plan::step::Input;
use kerngraph_plan::tuning::Strategy;
use kerngraph_plan::{Context, Plan};

use super::{BuiltPlan, Compiler, LostFusion};
use crate::device::stream::Stream;
use crate::device::variants;
use crate::error::{Error, ErrorKind, Result};
use crate::exec::backend::LoadedPlan;
use crate::exec::run::RunRegistry;
use crate::exec::tune::{self, Tuner};
use crate::library::cache::StepCaptures;
use crate::timing::host_times::add_time;

impl Compiler {
    /// Brings the backend up to date with the inputs. After a failure, the next call tries again.
    ///
    /// A library's warm-up follows the work on `behind`, the stream of the coming run.
    #[inline]
    pub fn prepare(&mut self, runs: &RunRegistry, behind: Option<&Stream>) -> Result<()> {
        self.inputs.check()?;
        let is_routine_run = behind.is_some()
            && self.active.backend.is_built()
            && !self.fuses_at_once
            && self.retunes == self.tuner.is_some();
        if is_routine_run && self.inputs.changed.is_empty() && self.active.newer_arguments.is_none()
        {
            self.cache.misses = 0;
            return Ok(());
        }
        self.apply_changes(runs, behind, is_routine_run)
    }

    /// The part of [`prepare`](Self::prepare) that a run with unchanged inputs does not need.
    #[inline(never)]
    fn apply_changes(
        &mut self,
        runs: &RunRegistry,
        behind: Option<&Stream>,
        is_routine_run: bool,
    ) -> Result<()> {
        let must_record = self.cache.depends_on(&self.inputs.changed);
        let tries_arguments = must_record && is_routine_run && self.cache.values_do_not_recur();
        let is_updated = tries_arguments && self.update_arguments(runs)?;
        if tries_arguments || !must_record {
            self.cache.misses = if is_updated { self.cache.misses + 1 } else { 0 };
        }
        if is_updated {
            self.inputs.changed.clear();
            return Ok(());
        }
        let (changed, plan) = (&self.inputs.changed, &self.active.loaded.plan);
        if !self.active.backend.is_built()
            || must_record
            || self.active.newer_arguments.is_some()
            || plan.groups_to_prove(changed).next().is_some()
        {
            self.settle(None, runs, behind)?;
            self.cache.evict()?;
        } else if !changed.is_empty() {
            self.active.backend.update(
                &self.active.loaded,
                &self.inputs.resolver(),
                changed,
                None,
            )?;
        }
        self.inputs.changed.clear();
        if std::mem::take(&mut self.fuses_at_once) {
            self.fuse_now(runs);
        }
        if self.retunes && self.tuner.is_none() {
            let started = Instant::now();
            self.tuner = Tuner::new(self);
            self.retunes = self.tuner.is_some();
            self.host_times.instantiate += started.elapsed();
        }
        Ok(())
    }

    /// Puts a fused plan in place of the one in use, which is up to date, if anything can be fused.
    fn fuse_now(&mut self, runs: &RunRegistry) {
        let started = Instant::now();
        if let Some(fused) = tune::fused_plan(self) {
            let old = std::mem::replace(&mut self.active, fused).loaded.timers;
            self.retired.extend(runs.latest().map(|last| (old, last)));
        }
        self.host_times.instantiate += started.elapsed();
    }

    /// Does as much at `compile` as the inputs allow. If a parameter or a slot has nothing yet, that
    /// is only to compile the kernels, and the first run does the rest.
    pub fn prepare_early(&mut self, runs: &RunRegistry) -> Result<()> {
        match self.inputs.are_complete() {
            true => self.prepare(runs, None),
            false => self.settle(None, runs, None),
        }
    }

    /// Chooses the plan for a run on `stream`, and prepares it. Returns the number under which the
    /// run is to be timed, if it is.
    #[inline]
    pub fn prepare_run(&mut self, runs: &RunRegistry, stream: &Stream) -> Result<Option<u64>> {
        if !self.active.backend.is_built() {
            self.prepare(runs, Some(stream))?;
        }
        let mut tuner = self.tuner.take();
        let timed = tuner.as_mut().and_then(|tuner| tuner.select(self, runs));
        self.tuner = tuner;
        self.prepare(runs, Some(stream))?;
        if let Some(mut tuner) = self.tuner.take() {
            tuner.start_job(self);
            self.tuner = Some(tuner);
        }
        Ok(timed)
    }

    /// Brings the plan in use up to date, for nodes that the tuner will not see run.
    pub fn prepare_without_run(&mut self, runs: &RunRegistry) -> Result<()> {
        if let Some(tuner) = &mut self.tuner {
            tuner.note_changes(&self.inputs.changed);
        }
        self.prepare(runs, None)?;
        self.replan_without_enablers(runs)
    }

    /// A graph with enablers must be uploaded before it is launched, which a user's graph may not be.
    fn replan_without_enablers(&mut self, runs: &RunRegistry) -> Result<()> {
        self.active.facts.no_disabling = Some(NotDisabled::Exported);
        if self.active.loaded.plan.disables_nodes() {
            let was_fused = self.active.facts.strategy.fusion;
            let plan = self.lower();
            self.settle(Some(plan), runs, None)?;
            if was_fused {
                self.fuse_now(runs);
            }
        }
        Ok(())
    }

    /// The run with this number has been queued between its two samples.
    pub fn expect_sample(&mut self, run: u64) {
        self.tuner.iter_mut().for_each(|it| it.expect_sample(run));
    }

    /// Ends tuning, and prepares a plan that has no conditional node and no work for the host, if
    /// there is one.
    pub fn prepare_export(&mut self, runs: &RunRegistry) -> Result<()> {
        runs.latest().iter().try_for_each(|latest| latest.wait())?;
        (self.tuner, self.retunes) = (None, false);
        self.prepare(runs, None)?;
        self.replan_without_enablers(runs)?;
        let BuiltPlan { loaded, facts, .. } = &mut self.active;
        if loaded.plan.has_conditional_nodes() || loaded.plan.needs_the_host() {
            (facts.avoids_conditional_nodes, facts.strategy.guards) = (true, true);
            let plan = self.lower();
            self.settle(Some(plan), runs, None)?;
        }
        if !self.active.facts.strategy.fusion {
            self.fuse_now(runs);
        }
        Ok(())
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
            let is_new = candidate.is_some() || !self.active.backend.is_built();
            let plan = candidate.as_mut().unwrap_or(&mut self.active.loaded.plan);
            let requests = if is_new {
                plan.kernel_requests(&self.layout)
            } else {
                Vec::new()
            };
            let captures = add_time(&mut self.host_times.instantiate, || {
                variants::provide(&requests, &mut self.active.facts)?;
                let (resolver, uses) = (self.inputs.resolver(), &self.inputs.uses);
                let capture = || {
                    self.cache.collect(
                        &self.device,
                        plan,
                        &resolver,
                        uses,
                        behind,
                        &mut self.active.facts,
                    )
                };
                self.inputs.are_complete().then(capture).transpose()
            });
            (self.cache.warnings.drain(..)).for_each(|warning| self.warnings.add(warning));
            let captures = captures?;
            let old = self.active.backend.captures();
            let recaptured = (captures.iter().flat_map(|it| it.iter_enumerated()))
                .filter(|(id, new)| old.get(id.index()).is_none_or(|old| !old.is_same_as(new)))
                .map(|(id, _)| Input::Capture(id));
            let newer = (self.active.newer_arguments.iter()).flat_map(|it| &it.captures);
            let recaptured =
                recaptured.chain(newer.map(|&id| Input::Capture(id)).filter(|_| !is_new));
            let changed = Vec::from_iter(self.inputs.changed.iter().copied().chain(recaptured));
            // A new number that a captured kernel only computes with needs no new proof.
            let needs_proof = |input: &Input| match (input, &captures) {
                (&Input::Capture(id), Some(new)) => {
                    (old.get(id.index())).is_none_or(|old| !old.has_footprints_of(&new[id]))
                }
                _ => true,
            };
            let is_fused = !plan.fusion.groups.is_empty();
            let unproved = changed
                .iter()
                .copied()
                .filter(|it| is_fused && needs_proof(it));
            let unproved = Vec::from_iter(unproved);
            let is_too_costly = self.retunes && self.proofs.are_too_costly();
            if plan.refresh(&self.active.facts, &requests)
                && !(is_fused && is_too_costly)
                && self.proofs.hold(plan, &self.inputs.resolver(), &unproved)?
            {
                let has_conditional_nodes = plan.has_conditional_nodes();
                let is_new_with_enablers = is_new && plan.disables_nodes();
                // Until a library step is captured, the form of the regions around it is a guess.
                if self.forbids_host_regions && (captures.is_some() || plan.captures.is_empty()) {
                    let (layout, facts) = (&*self.layout, &self.active.facts);
                    refuse_host_regions(plan, Context { layout, facts })?;
                }
                match self.load(candidate.take(), captures.clone(), &changed, runs) {
                    Ok(()) => {
                        let old = self.active.newer_arguments.take();
                        self.retire_recording(old, runs);
                        self.warn_of_host_regions();
                        return Ok(());
                    }
                    Err(error) if is_new_with_enablers && is_a_refusal(&error) => {
                        tracing::warn!(%error, "the plan cannot be built with device-updatable nodes");
                        self.active.facts.no_disabling = Some(NotDisabled::DriverRefused);
                    }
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

    fn warn_of_host_regions(&mut self) {
        let BuiltPlan { loaded, facts, .. } = &self.active;
        let (layout, decisions) = (&*self.layout, &loaded.plan.decisions);
        let cx = Context { layout, facts };
        for region in decisions.host_regions() {
            if decisions.is_unexpected(cx, region.1) {
                self.warnings.add(decisions.host_diagnostic(cx, region));
            }
        }
    }

    /// A plan that is needed at once, and so is not fused.
    fn lower(&mut self) -> Plan {
        if std::mem::take(&mut self.active.facts.strategy.fusion) {
            self.active.facts.strategy = Strategy::default();
            self.lost_fusion = Some(match self.proofs.are_too_costly() {
                true => LostFusion::ProofsTooCostly,
                false => LostFusion::Outdated,
            });
        }
        let (layout, facts) = (&*self.layout, &self.active.facts);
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
        changed: &[Input],
        runs: &RunRegistry,
    ) -> Result<()> {
        let allocate = |plan| {
            let timers = self.timer_storage.lock().allocate(&self.device, &plan)?;
            Ok::<_, Error>(LoadedPlan { plan, timers })
        };
        let (new, resolver) = (plan.map(allocate).transpose()?, &self.inputs.resolver());
        match captures {
            None => {}
            Some(_) if new.is_none() && self.active.backend.is_built() => {
                self.active
                    .backend
                    .update(&self.active.loaded, resolver, changed, captures)?;
            }
            Some(captures) => add_time(&mut self.host_times.instantiate, || {
                self.active.backend.build(
                    new.as_ref().unwrap_or(&self.active.loaded),
                    resolver,
                    captures,
                )
            })?,
        }
        if let Some(new) = new {
            // A run of the old plan may still be writing to its timer buffers.
            let old = std::mem::replace(&mut self.active.loaded, new).timers;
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
                .active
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
                    .active
                    .facts
                    .restrict(capture.origin, &Placement::TopLevel(why));
            }
        }
        // A body takes no kernel that launches kernels, and no cooperative one under MPS. Once a
        // plan with conditional nodes has been built, they are not the cause.
        let may_be_the_cause = has_conditional_nodes && !self.active.backend.is_built();
        if !learnt && may_be_the_cause && is_a_refusal(&error) {
            tracing::warn!(%error, "the plan cannot be built with conditional nodes");
            self.active.facts.conditional_refusal =
                Some(error.headline().replace('\n', "; ").into());
            learnt = true;
        }
        if learnt { Ok(()) } else { Err(error) }
    }
}

fn is_a_refusal(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::Driver | ErrorKind::Compile)
}

fn refuse_host_regions(plan: &Plan, cx: Context<'_>) -> Result<()> {
    let refuse = |region| {
        let diagnostic = plan.decisions.host_diagnostic(cx, region);
        Error::of_diagnostics(ErrorKind::Graph, vec![diagnostic])
    };
    let errors = plan.decisions.host_regions().take(WARNINGS).map(refuse);
    errors.reduce(Error::and).map_or(Ok(()), Err)
}
