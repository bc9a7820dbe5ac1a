//! Bringing the plan and the backend up to date before a run: after a change of inputs, after a
//! capture or a refusal by the driver has changed what the planner knows, and for new trip counts.

use super::Compiler;
use crate::device::stream::Stream;
use crate::error::Result;
use crate::exec::backend::LoadedPlan;
use crate::exec::run::RunRegistry;
use crate::timing::host_times::add_time;

impl Compiler {
    /// Brings the backend up to date with the inputs. After a failure the next call tries again.
    ///
    /// `runs` are the executable's runs, which may still use the present plan. A library's warm-up
    /// follows the work on `behind`, the stream of the coming run.
    pub fn prepare(&mut self, runs: &RunRegistry, behind: Option<&Stream>) -> Result<()> {
        self.inputs.check()?;
        let (built, inputs) = (self.backend.is_built(), &self.inputs);
        if built && inputs.changed.is_empty() && !self.cache.is_stale() {
            return Ok(());
        }
        let (loaded, device) = (&self.loaded, &self.device);
        let recaptures = self.layout.has_library_steps
            && (!built || self.cache.is_stale() || self.cache.depends_on(&inputs.changed));
        let captures = recaptures
            .then(|| {
                add_time(&mut self.host_times.instantiate, || {
                    self.cache.collect(
                        device,
                        &loaded.plan,
                        &inputs.resolver(),
                        &inputs.uses,
                        behind,
                    )
                })
            })
            .transpose()?;
        if !self.cache.is_stale() {
            let (backend, resolver) = (&mut self.backend, &inputs.resolver());
            let outcome = match built {
                true => backend.update(loaded, resolver, &inputs.changed, captures.clone()),
                false => add_time(&mut self.host_times.instantiate, || {
                    backend.build(loaded, resolver, captures.clone().unwrap_or_default())
                }),
            };
            if let Err(error) = outcome {
                let first = (!built).then_some(&loaded.plan);
                self.cache
                    .fall_back(error, device, &captures.unwrap_or_default(), first)?;
            }
        }
        if self.cache.is_stale() {
            self.replan(runs, behind)?;
        }
        self.inputs.changed.clear();
        if recaptures {
            self.cache.evict()
        } else {
            Ok(())
        }
    }

    /// Makes a plan for the trip counts and the library steps as they are known now, and builds it.
    /// If that fails, the old plan stays.
    fn replan(&mut self, runs: &RunRegistry, behind: Option<&Stream>) -> Result<()> {
        let (device, inputs) = (&self.device, &self.inputs);
        let loaded = loop {
            let version = self.cache.version;
            let plan = add_time(&mut self.host_times.lower, || {
                kerngraph_plan::lower(&self.layout, &self.history, &self.cache.forms)
            });
            let timers = self.timer_storage.allocate(device, &plan)?;
            let loaded = LoadedPlan { plan, timers };
            let captures = self.cache.collect(
                device,
                &loaded.plan,
                &inputs.resolver(),
                &inputs.uses,
                behind,
            )?;
            if self.cache.version != version {
                // A capture has told the planner something that this plan does not allow for.
                continue;
            }
            let build = || {
                self.backend
                    .build(&loaded, &inputs.resolver(), captures.clone())
            };
            match add_time(&mut self.host_times.instantiate, build) {
                Ok(()) => break loaded,
                Err(error) => {
                    let first = (!self.backend.is_built()).then_some(&loaded.plan);
                    self.cache.fall_back(error, device, &captures, first)?;
                }
            }
        };
        self.cache.planned_version = self.cache.version;
        let old = std::mem::replace(&mut self.loaded, loaded).timers;
        self.retired
            .retain(|(_, last)| !last.is_done().unwrap_or(true));
        self.retired.extend(runs.latest().map(|last| (old, last)));
        Ok(())
    }

    /// Counts a run that is about to start on `stream`, and plans again if the trip counts of recent
    /// runs call for it.
    pub fn retune(&mut self, runs: &RunRegistry, stream: &Stream) {
        let history = self
            .tuner
            .as_mut()
            .and_then(|tuner| tuner.changed_history(&self.layout, &self.inputs.mailbox));
        let Some(history) = history else { return };
        self.history = history;
        if kerngraph_plan::reconsider(
            &self.layout,
            &mut self.loaded.plan,
            &self.history,
            &self.cache.forms,
        ) {
            let (outcome, graph) = (self.replan(runs, Some(stream)), &*self.layout.name);
            match outcome {
                Ok(()) => tracing::debug!(graph, history = ?self.history, "retuned"),
                Err(error) => tracing::warn!(%error, graph, "the retuned plan cannot be built"),
            }
        }
    }
}
