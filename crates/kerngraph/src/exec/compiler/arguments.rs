//! The short way to follow a parameter that has a new value in every run, such as a time step.
//!
//! The steps that take it are recorded in one capture. If that differs from the plan only in numbers that
//! lifted kernels compute with, the plan and its nodes get the new arguments, and nothing else is done.
//! The cache, the facts and the backend's captures then still have the old ones. So until the plan has been
//! settled again, it may only be run, and no other plan may be made from it.

use std::sync::Arc;

use kerngraph_plan::ids::CaptureId;
use kerngraph_plan::step::Input;

use super::{BuiltPlan, Compiler};
use crate::error::Result;
use crate::exec::run::RunRegistry;
use crate::library::ResolvedCall;
use crate::library::captured_graph::CaptureStorage;

/// A recording of which a plan has only the arguments.
#[derive(Debug)]
pub(crate) struct NewerArguments {
    pub captures: Vec<CaptureId>,
    /// A closure may have tied the life of something to its graph.
    storage: Arc<CaptureStorage>,
}

impl Compiler {
    /// Returns whether that has brought the plan in use up to date. If not, the plan is as it was.
    pub(super) fn update_arguments(&mut self, runs: &RunRegistry) -> Result<bool> {
        let BuiltPlan {
            backend,
            loaded,
            newer_arguments,
            ..
        } = &mut self.active;
        let (changed, resolver) = (&self.inputs.changed, &self.inputs.resolver());
        let plan = &mut loaded.plan;
        if plan.groups_to_prove(changed).next().is_some() {
            return Ok(false);
        }
        let mut requests = Vec::with_capacity(plan.captures.len());
        let has_changed = || resolver.take_seen().iter().any(|it| changed.contains(it));
        for (id, capture) in plan.captures.iter_enumerated() {
            // The plan knows which kernels write a condition, for the place where that is now.
            let spans = capture.step.operands().accesses().map(|it| &it.at);
            let conditions = spans.filter(|span| resolver.layout.root(span.root).tested);
            conditions.for_each(|span| _ = resolver.place(span));
            if has_changed() {
                return Ok(false);
            }
            let request = ResolvedCall::new(resolver, capture.origin, &capture.step);
            if has_changed() {
                requests.push((id, request));
            }
        }
        requests.sort_by_key(|(_, request)| request.origin);
        let (ids, calls): (Vec<_>, Vec<_>) = requests.iter().map(|(id, it)| (*id, it)).unzip();
        let mut is_cloned = vec![false; plan.captures.len()];
        plan.each_node(&mut |node| {
            (node.op.capture().iter()).for_each(|capture| is_cloned[capture.id.index()] = true);
        });
        if ids.iter().any(|id| is_cloned[id.index()])
            || (newer_arguments.as_ref()).is_some_and(|earlier| earlier.captures != ids)
        {
            return Ok(false);
        }

        let earlier = |id: &CaptureId| backend.captures().get(id.index())?.captured.as_deref();
        let recording = (self.cache).record_once(&self.device, &calls, ids.iter().map(earlier))?;
        let Some(recording) = recording else {
            return Ok(false);
        };
        drop(requests);
        let mut rest = &recording.nodes.nodes.raw[..];
        let is_admitted = |&id: &CaptureId| {
            let capture = &plan.captures[id];
            let count = capture.nodes().map_or(0, |graph| graph.nodes.len());
            (rest.split_off(..count)).is_some_and(|nodes| capture.admits(nodes))
        };
        if !ids.iter().all(is_admitted) {
            return Ok(false);
        }
        let mut nodes = recording.nodes.nodes.into_iter();
        (ids.iter()).for_each(|&id| plan.captures[id].take_arguments(&mut nodes));

        let recaptured = ids.iter().map(|&id| Input::Capture(id));
        let changed = Vec::from_iter(changed.iter().copied().chain(recaptured));
        let old = newer_arguments.replace(NewerArguments {
            captures: ids,
            storage: recording.storage,
        });
        let updated = backend.update(loaded, resolver, &changed, None);
        self.retire_recording(old, runs);
        updated.map(|()| true)
    }

    /// Keeps a recording until the runs that have its arguments have ended.
    pub(super) fn retire_recording(&mut self, old: Option<NewerArguments>, runs: &RunRegistry) {
        let retired = &mut self.retired_recordings;
        retired.extend(old.map(|it| it.storage).zip(runs.latest()));
        retired.retain(|(_, last)| !last.is_done().unwrap_or(true));
    }
}
