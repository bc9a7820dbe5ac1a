//! An executable's captured graphs: those that its plan needs now, and recent ones.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::{Arc, Weak};

use index_vec::IndexVec;
use kerngraph_driver as driver;
use kerngraph_plan::diagnostic::StepDiagnostic;
use kerngraph_plan::ids::{CaptureId, OriginId};
use kerngraph_plan::ir::PlannedCapture;
use kerngraph_plan::native::NativeGraph;
use kerngraph_plan::{Facts, Plan};
use rustc_hash::{FxHashMap, FxHashSet};

use super::captured_graph::CapturedGraph;
use super::lane::Lane;
use super::record::Recorder;
use super::record_again::{JointRecording, expected_nodes};
use super::{LibraryWork, ResolvedCall};
use crate::args::resolve::{Input, Resolved, Resolver};
use crate::device::memory::Allocation;
use crate::device::recover::Recovery;
use crate::device::usage::Claim;
use crate::error::{Error, Result};
use crate::{Device, Stream};

/// Besides those in use, the cache keeps up to this many captured graphs for each that is in use,
/// and this much hoisted memory in all.
const SPARE_CAPTURES: usize = 16;
const SPARE_BYTES: u64 = 256 << 20;
/// While values do not recur, one recording in so many is still kept.
const KEPT_PERIOD: usize = 64;

/// A closure, by its address, and what it is given.
type CallKey = (usize, Resolved);

#[derive(Debug, Default)]
pub(crate) struct CaptureCache {
    /// With the number of the last call of `collect` that needed each.
    recent: FxHashMap<CallKey, (Arc<CapturedGraph>, u64)>,
    generation: u64,
    /// How many of them the last call of `collect` needed.
    in_use: usize,
    /// How many runs in a row have needed a recording that it lacked.
    pub misses: usize,
    /// Some captured graph has had hoisted memory.
    holds_memory: bool,
    /// For each step, the captured graph that was needed last.
    latest: FxHashMap<OriginId, Weak<CapturedGraph>>,
    /// The steps of each capture of several that had to be discarded.
    varying: FxHashSet<OriginId>,
    records_twice: bool,
    /// The closures that have been called for real.
    warmed_up: RefCell<FxHashSet<usize>>,
    /// The differences between recordings, until the compiler takes them.
    pub warnings: Vec<StepDiagnostic>,
    lanes: BTreeMap<u64, Arc<Lane>>,
    /// The inputs on which some captured graph depends.
    inputs: FxHashSet<Input>,
}

/// What the library steps of one plan run.
pub(crate) type StepCaptures = IndexVec<CaptureId, StepCapture>;

#[derive(Clone, Debug)]
pub(crate) struct StepCapture {
    pub origin: OriginId,
    /// `None` for an eager step.
    pub captured: Option<Arc<CapturedGraph>>,
    pub lane: Arc<Lane>,
}

impl StepCapture {
    pub fn is_same_as(&self, other: &Self) -> bool {
        self.captured.as_ref().map(Arc::as_ptr) == other.captured.as_ref().map(Arc::as_ptr)
    }

    pub fn has_footprints_of(&self, other: &Self) -> bool {
        let both = self.captured.as_ref().zip(other.captured.as_ref());
        both.is_some_and(|(ours, theirs)| ours.has_footprints_of(theirs))
    }
}

impl CaptureCache {
    pub fn new(records_twice: bool) -> Self {
        Self {
            records_twice,
            ..Self::default()
        }
    }

    pub fn depends_on(&self, changed: &[Input]) -> bool {
        changed.iter().any(|input| self.inputs.contains(input))
    }

    /// Captures what a plan needs and the cache lacks, and records all its captures in `facts`. `uses` is
    /// the memory of a run, which a warm-up claims. The reference device captures nothing.
    pub fn collect<'p>(
        &mut self,
        device: &Device,
        plan: &'p Plan,
        resolver: &'p Resolver<'p>,
        uses: &[(Arc<Allocation>, bool)],
        behind: Option<&Stream>,
        facts: &mut Facts,
    ) -> Result<StepCaptures> {
        let Some(context) = device.gpu().map(|gpu| &gpu.context) else {
            return Ok(StepCaptures::default());
        };
        let resolve = |capture: &'p PlannedCapture| {
            ResolvedCall::new(resolver, capture.origin, &capture.step)
        };
        let requests = Vec::from_iter(plan.captures.iter().map(resolve));
        self.inputs.extend(resolver.take_seen());
        let keys = Vec::from_iter(requests.iter().map(key));
        let (mut missing, mut asked) = (
            BTreeMap::<u64, Vec<&ResolvedCall<'_>>>::new(),
            FxHashSet::with_capacity_and_hasher(keys.len(), Default::default()),
        );
        // Closures are called in the order in which their steps were written.
        let mut as_written = Vec::from_iter(requests.iter().zip(&keys));
        as_written.sort_by_key(|(request, _)| request.origin);
        for (request, key) in as_written {
            let (options, lane) = (&request.call.options, request.call.options.lane_id());
            if let Entry::Vacant(entry) = self.lanes.entry(lane) {
                entry.insert(Lane::of(device, context, lane)?);
            }
            let captured = matches!(request.call.work, LibraryWork::Closure(_)) && !options.eager;
            if captured && !self.recent.contains_key(key) && asked.insert(key) {
                missing.entry(lane).or_default().push(request);
            }
        }
        (self.generation, self.in_use) = (self.generation + 1, 0);
        self.misses = if missing.is_empty() {
            0
        } else {
            self.misses + 1
        };
        self.capture(device, context, uses, &missing, behind)?;

        let mut captures = StepCaptures::with_capacity(keys.len());
        let mut recovery = Recovery::new(device);
        for ((planned, request), key) in plan.captures.iter().zip(&requests).zip(&keys) {
            let captured = match &request.call.work {
                LibraryWork::Imported(captured) => Some(captured.clone()),
                LibraryWork::Closure(_) => self.recent.get_mut(key).map(|(captured, needed)| {
                    self.in_use += usize::from(*needed != self.generation);
                    *needed = self.generation;
                    captured.clone()
                }),
            };
            if let Some(captured) = &captured {
                let finder = request.call.options.ptx_finder.as_deref();
                let earlier = self.latest.insert(planned.origin, Arc::downgrade(captured));
                let earlier = earlier.as_ref().and_then(Weak::upgrade);
                let info = match resolver.layout.options.recover_ptx {
                    true => captured.info_with_launches(
                        device,
                        &mut recovery,
                        finder,
                        earlier.as_deref(),
                        resolver.layout.may_be_disabled(planned.origin),
                    )?,
                    false => captured.info.clone(),
                };
                facts.record_capture(resolver.layout, planned, &info, |span| {
                    let place = resolver.place(span);
                    place.address..place.address + place.bytes as u64
                });
            }
            let lane = self.lanes[&request.call.options.lane_id()].clone();
            captures.push(StepCapture {
                origin: planned.origin,
                captured,
                lane,
            });
        }
        self.inputs.extend(resolver.take_seen());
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
            .any(|request| request.needs_warm_up(&self.warmed_up.borrow()));
        let uses = uses.iter().map(|(memory, writes)| (&**memory, *writes));
        // Another library may have queued work there on the memory that a warm-up saves and restores.
        behind
            .filter(|_| warms_up)
            .map_or(Ok(()), Stream::synchronize)?;
        let claim = warms_up.then(|| Claim::new(None, true, uses)).transpose()?;
        claim.iter().try_for_each(Claim::wait_on_host)?;
        let (mut errors, warnings) = (Vec::new(), RefCell::default());
        for requests in missing.values() {
            let recorder = self.recorder(device, context, requests[0], &warnings);
            let latest = |request: &&ResolvedCall<'_>| self.latest.get(&request.origin)?.upgrade();
            let earlier = Vec::from_iter(requests.iter().map(latest));
            let expected = self.expected_nodes(requests, earlier.iter().map(Option::as_deref));
            let expected = expected.filter(|_| requests.len() > 1);
            let again = expected.as_ref().map_or(Ok(None), |nodes| {
                let recording = recorder.record_jointly(requests, nodes)?;
                Ok(recording.and_then(|it| it.split(nodes)))
            });
            let recorded = match again {
                Ok(Some(captured)) => captured.into_iter().map(Ok).collect(),
                Ok(None) => {
                    let recorded = recorder.record(requests);
                    let origins = requests.iter().map(|request| request.origin);
                    self.varying.extend(origins.filter(|_| expected.is_some()));
                    recorded
                }
                Err(error) => vec![Err(error)],
            };
            for (request, captured) in requests.iter().zip(recorded) {
                match captured {
                    Ok(captured) => {
                        self.holds_memory |= captured.storage.bytes > 0;
                        let entry = (Arc::new(captured), self.generation - 1);
                        self.recent.insert(key(request), entry);
                    }
                    Err(error) => errors.push(error),
                }
            }
        }
        self.warnings.append(&mut warnings.into_inner());
        errors.into_iter().reduce(Error::and).map_or(Ok(()), Err)
    }

    /// For the lane of a request.
    fn recorder<'a>(
        &'a self,
        device: &'a Device,
        context: &'a driver::Context,
        request: &ResolvedCall<'_>,
        warnings: &'a RefCell<Vec<StepDiagnostic>>,
    ) -> Recorder<'a> {
        Recorder {
            device,
            context,
            lane: &self.lanes[&request.call.options.lane_id()],
            hoist: request.resolver.layout.options.hoist_allocations,
            records_twice: self.records_twice,
            warmed_up: &self.warmed_up,
            warnings,
        }
    }

    /// The nodes that each request is likely to record, if all can be recorded in one capture.
    fn expected_nodes<'a>(
        &self,
        requests: &[&ResolvedCall<'_>],
        earlier: impl Iterator<Item = Option<&'a CapturedGraph>>,
    ) -> Option<Vec<&'a NativeGraph>> {
        let expected = |(request, earlier): (&&ResolvedCall<'_>, Option<&'a CapturedGraph>)| {
            let is_steady = !self.records_twice && !self.varying.contains(&request.origin);
            expected_nodes(request, earlier.filter(|_| is_steady)?)
        };
        requests.iter().zip(earlier).map(expected).collect()
    }

    /// Whether the next recording is unlikely to be needed again.
    pub fn values_do_not_recur(&self) -> bool {
        self.misses > SPARE_CAPTURES && !self.misses.is_multiple_of(KEPT_PERIOD)
    }

    /// Records steps in one capture, which it does not keep. `None` if they cannot be recorded so.
    /// `earlier` has a capture of each.
    pub fn record_once<'a>(
        &self,
        device: &Device,
        requests: &[&ResolvedCall<'_>],
        earlier: impl Iterator<Item = Option<&'a CapturedGraph>>,
    ) -> Result<Option<JointRecording>> {
        let (Some(gpu), Some(first)) = (device.gpu(), requests.first()) else {
            return Ok(None);
        };
        // A second recording, after a discarded one, would put a rank out of step with its peers.
        let fits = |request: &&ResolvedCall<'_>| {
            let options = &request.call.options;
            options.lane_id() == first.call.options.lane_id() && options.communicator.is_none()
        };
        let expected = self.expected_nodes(requests, earlier);
        let warnings = RefCell::default();
        let recorder = self.recorder(device, &gpu.context, first, &warnings);
        (expected.filter(|_| requests.iter().all(fits)))
            .map_or(Ok(None), |nodes| recorder.record_jointly(requests, &nodes))
    }

    /// The captured graphs that own memory to which a library, and so any later capture, may hold pointers.
    pub fn leaking(&self) -> impl Iterator<Item = &Arc<CapturedGraph>> {
        let all = self.recent.values().map(|(captured, _)| captured);
        all.filter(|captured| captured.leaks)
    }

    /// Drops the captured graphs that were needed longest ago, if the cache is over its budget. The
    /// graphs are up to date.
    ///
    /// That takes a wait for the runs in flight. So if there are too many, half are dropped at once.
    pub fn evict(&mut self) -> Result<()> {
        let most = SPARE_CAPTURES * self.in_use;
        if self.recent.len() <= self.in_use + most && !self.holds_memory {
            return Ok(());
        }
        let spare = |(captured, needed): &(Arc<CapturedGraph>, u64)| {
            // A plan that is not in use may still hold one, and may run it again.
            *needed < self.generation && !captured.leaks && Arc::strong_count(captured) == 1
        };
        let mut by_age: Vec<_> = self
            .recent
            .iter()
            .filter(|(_, entry)| spare(entry))
            .collect();
        by_age.sort_by_key(|(_, (_, needed))| std::cmp::Reverse(*needed));
        let kept = if by_age.len() > most { most / 2 } else { most };
        let (mut bytes, mut counted) = (0, FxHashSet::default());
        let mut fits = |(at, (_, (captured, _))): &(usize, (_, &(Arc<CapturedGraph>, u64)))| {
            bytes += if counted.insert(Arc::as_ptr(&captured.storage)) {
                captured.storage.bytes
            } else {
                0
            };
            *at < kept && bytes <= SPARE_BYTES
        };
        let excess = by_age
            .into_iter()
            .enumerate()
            .skip_while(|entry| fits(entry));
        let excess: Vec<CallKey> = excess.map(|(_, (key, _))| key.clone()).collect();
        if !excess.is_empty() {
            // A run that is still in flight may use one.
            self.lanes.values().try_for_each(|lane| lane.wait())?;
        }
        excess.iter().for_each(|key| drop(self.recent.remove(key)));
        Ok(())
    }
}

fn key(request: &ResolvedCall<'_>) -> CallKey {
    (request.closure_id(), request.args.clone())
}
