//! An executable's captured graphs: those that its plan needs now, and recent ones.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use kerngraph_driver as driver;
use kerngraph_plan::Plan;
use kerngraph_plan::library::{Form, Forms, Seat};
use kerngraph_plan::program::{OriginId, Span};
use kerngraph_plan::step::Step;

use super::captured_graph::CapturedGraph;
use super::lane::Lane;
use super::record::Recorder;
use super::{LibraryWork, ResolvedCall};
use crate::args::resolve::{Input, Resolved, Resolver};
use crate::device::memory::Allocation;
use crate::device::usage::Claim;
use crate::error::{Error, ErrorKind, Result};
use crate::{Device, Stream};

/// Besides those in use, the cache keeps up to this many captured graphs for each that is in use,
/// and this much hoisted memory in all.
const SPARE_CAPTURES: usize = 16;
const SPARE_BYTES: u64 = 256 << 20;

/// A closure, by its address, and what it is given.
type CaptureKey = (usize, Resolved);

#[derive(Debug, Default)]
pub(crate) struct CaptureCache {
    /// With the number of the last call of `collect` that needed each.
    recent: HashMap<CaptureKey, (Arc<CapturedGraph>, u64)>,
    generation: u64,
    lanes: BTreeMap<u64, Arc<Lane>>,
    /// What the planner is told of each step. A seat only ever gets stricter.
    pub forms: Forms,
    /// How often the forms have changed, and how often they had when the plan was made.
    pub version: u64,
    pub planned_version: u64,
    /// The inputs on which some captured graph depends.
    inputs: HashSet<Input>,
}

/// What each library step of one plan runs, by the step's address.
#[derive(Clone, Debug, Default)]
pub(crate) struct StepCaptures(HashMap<usize, StepCapture>);

#[derive(Clone, Debug)]
pub(crate) struct StepCapture {
    origin: OriginId,
    /// `None` for an eager step.
    pub captured: Option<Arc<CapturedGraph>>,
    pub lane: Arc<Lane>,
}

impl StepCaptures {
    pub fn get(&self, step: &Arc<Step<Span>>) -> &StepCapture {
        &self.0[&Arc::as_ptr(step).addr()]
    }
}

impl CaptureCache {
    pub fn depends_on(&self, changed: &[Input]) -> bool {
        changed.iter().any(|input| self.inputs.contains(input))
    }

    /// Whether the plan was made for other forms.
    pub fn is_stale(&self) -> bool {
        self.version != self.planned_version
    }

    /// Captures what a plan needs and the cache lacks, which may change the forms. `uses` is
    /// the memory of a run, which a warm-up claims. The reference device captures nothing.
    pub fn collect(
        &mut self,
        device: &Device,
        plan: &Plan,
        resolver: &Resolver<'_>,
        uses: &[(Arc<Allocation>, bool)],
        behind: Option<&Stream>,
    ) -> Result<StepCaptures> {
        let Some(context) = device.gpu().map(|gpu| &gpu.context) else {
            return Ok(StepCaptures::default());
        };
        let mut requests = BTreeMap::new();
        plan.each_library_step(&mut |origin, step| {
            requests
                .entry((origin, Arc::as_ptr(step).addr()))
                .or_insert_with(|| ResolvedCall::new(resolver, origin, step));
            self.inputs.extend(resolver.take_seen());
        });
        let (mut missing, mut asked) = (
            BTreeMap::<u64, Vec<&ResolvedCall<'_>>>::new(),
            HashSet::new(),
        );
        for request in requests.values() {
            let (options, lane) = (&request.call.options, request.call.options.lane_id());
            if let Entry::Vacant(entry) = self.lanes.entry(lane) {
                entry.insert(Lane::of(device, context, lane)?);
            }
            let captured = matches!(request.call.work, LibraryWork::Closure(_)) && !options.eager;
            if captured && !self.recent.contains_key(&key(request)) && asked.insert(key(request)) {
                missing.entry(lane).or_default().push(request);
            }
        }
        self.generation += 1;
        self.capture(device, context, uses, &missing, behind)?;

        let (mut captures, mut changed) = (StepCaptures::default(), false);
        let mut described = HashSet::new();
        for (&(origin, step), request) in &requests {
            let captured = match &request.call.work {
                LibraryWork::Imported(captured) => Some(captured.clone()),
                LibraryWork::Closure(_) => {
                    self.recent
                        .get_mut(&key(request))
                        .map(|(captured, needed)| {
                            *needed = self.generation;
                            captured.clone()
                        })
                }
            };
            if let Some(captured) = &captured {
                let first = described.insert(origin);
                let parts = (first && resolver.layout.passes.profile).then(|| captured.names());
                changed |= self.forms.learn(
                    origin,
                    &captured.seat,
                    captured.items.as_ref().map_or(1, Vec::len),
                    captured.depth(),
                    parts,
                );
            }
            let lane = self.lanes[&request.call.options.lane_id()].clone();
            captures.0.insert(
                step,
                StepCapture {
                    origin,
                    captured,
                    lane,
                },
            );
        }
        self.version += u64::from(changed);
        Ok(captures)
    }

    fn capture(
        &mut self,
        device: &Device,
        context: &driver::Context,
        uses: &[(Arc<Allocation>, bool)],
        missing: &BTreeMap<u64, Vec<&ResolvedCall<'_>>>,
        behind: Option<&Stream>,
    ) -> Result<()> {
        let warms_up = missing
            .values()
            .flatten()
            .any(|request| request.call.options.warm_up);
        let uses = uses.iter().map(|(memory, writes)| (&**memory, *writes));
        // Another library may have queued work there on the memory that a warm-up saves and restores.
        behind
            .filter(|_| warms_up)
            .map_or(Ok(()), Stream::synchronize)?;
        let claim = warms_up.then(|| Claim::new(None, true, uses)).transpose()?;
        claim.iter().try_for_each(Claim::wait_on_host)?;
        let mut errors = Vec::new();
        for (lane, requests) in missing {
            let recorder = Recorder {
                device,
                context,
                lane: &self.lanes[lane],
                hoist: requests[0].resolver.layout.passes.hoist_allocations,
            };
            for (request, captured) in requests.iter().zip(recorder.record(requests)) {
                match captured {
                    Ok(captured) => drop(
                        self.recent
                            .insert(key(request), (Arc::new(captured), self.generation)),
                    ),
                    Err(error) => errors.push(error),
                }
            }
        }
        errors.into_iter().reduce(Error::and).map_or(Ok(()), Err)
    }

    /// After the driver has refused a plan, learns what the next must do without, or gives the error
    /// back. Only an executable's `first` plan gives up conditional nodes.
    pub fn fall_back(
        &mut self,
        error: Error,
        device: &Device,
        captures: &StepCaptures,
        first: Option<&Plan>,
    ) -> Result<()> {
        let learnt = device
            .gpu()
            .is_some_and(|gpu| self.exclude_from_conditionals(&gpu.context, captures))
            || first.is_some_and(|plan| self.disable_conditionals(plan, &error));
        if learnt { Ok(()) } else { Err(error) }
    }

    /// Keeps the captured graphs that the driver does not take in a conditional node out of them.
    /// Returns whether there were any.
    fn exclude_from_conditionals(
        &mut self,
        context: &driver::Context,
        captures: &StepCaptures,
    ) -> bool {
        let mut changed = false;
        for StepCapture {
            origin, captured, ..
        } in captures.0.values()
        {
            let free = |form: &Form| form.seat == Seat::Anywhere;
            if let Some(captured) = captured
                && self.forms.get(*origin).is_some_and(free)
                && let Err(error @ driver::Error::Call { .. }) =
                    captured.try_in_conditional(context)
            {
                let why = error.to_string().replace('\n', "; ");
                let seat = Seat::Outermost(format!("the driver refuses it there ({why})"));
                changed |= self.forms.learn(*origin, &seat, 0, captured.depth(), None);
            }
        }
        self.version += u64::from(changed);
        changed
    }

    /// Has the host drive what conditional nodes did. Returns whether there were any.
    ///
    /// A body takes no kernel that launches kernels, and no cooperative one under MPS.
    fn disable_conditionals(&mut self, plan: &Plan, error: &Error) -> bool {
        let mut nodes = plan.segments.iter().flat_map(|segment| &segment.nodes);
        let helps = matches!(error.kind(), ErrorKind::Driver | ErrorKind::Compile)
            && nodes.any(|node| !node.bodies().is_empty());
        if helps {
            tracing::warn!(%error, "the plan cannot be built with conditional nodes");
            self.forms.refusal = Some(error.headline().replace('\n', "; "));
            self.version += 1;
        }
        helps
    }

    /// Drops the captured graphs that were needed longest ago, down to the budget. The graphs are
    /// up to date.
    pub fn evict(&mut self) -> Result<()> {
        let spare = |(captured, needed): &(Arc<CapturedGraph>, u64)| {
            *needed < self.generation && !captured.leaks
        };
        let in_use = self
            .recent
            .values()
            .filter(|(_, needed)| *needed == self.generation)
            .count();
        let mut by_age: Vec<_> = self
            .recent
            .iter()
            .filter(|(_, entry)| spare(entry))
            .collect();
        by_age.sort_by_key(|(_, (_, needed))| std::cmp::Reverse(*needed));
        let (mut bytes, mut counted) = (0, HashSet::new());
        let mut fits = |(at, (_, (captured, _))): &(usize, (_, &(Arc<CapturedGraph>, u64)))| {
            bytes += if counted.insert(Arc::as_ptr(&captured.storage)) {
                captured.storage.bytes
            } else {
                0
            };
            *at < SPARE_CAPTURES * in_use && bytes <= SPARE_BYTES
        };
        let excess = by_age
            .into_iter()
            .enumerate()
            .skip_while(|entry| fits(entry));
        let excess: Vec<CaptureKey> = excess.map(|(_, (key, _))| key.clone()).collect();
        if !excess.is_empty() {
            // A run that is still in flight may use one.
            self.lanes.values().try_for_each(|lane| lane.wait())?;
        }
        excess.iter().for_each(|key| drop(self.recent.remove(key)));
        Ok(())
    }
}

fn key(request: &ResolvedCall<'_>) -> CaptureKey {
    (Arc::as_ptr(&request.call).addr(), request.args.clone())
}
