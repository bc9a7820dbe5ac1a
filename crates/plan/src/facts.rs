//! What the runtime has learnt from the device and the driver, as data for the planner.
//!
//! The planner assumes the best of whatever is not here: that a variant compiles and fits, and that
//! a library step may go anywhere. A plan lists what it needs, the runtime provides that and records
//! the outcome here, and [`Plan::refresh`] tells whether the plan still stands.

use std::sync::Arc;

use kerngraph_ptx::Form;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::capture::{CaptureInfo, Placement};
use crate::cost::LaunchCosts;
use crate::ids::OriginId;
use crate::ir::{CaptureKey, Op, Plan, PlannedCapture};
use crate::occupancy::{BlockShape, Occupancy};
use crate::pass::Context;
use crate::program::{Layout, Span};
use crate::reason::NoVariant;
use crate::step::Launch;
use crate::target::{Kernel, KernelId, Variant};
use crate::tuning::{Measurement, Strategy, TripCounts, TripPrior};

#[derive(Clone, Debug, Default)]
pub struct Facts {
    pub trip_counts: TripCounts,
    pub prior: TripPrior,
    pub strategy: Strategy,
    /// The plan is to be exported, so it takes guards in place of a conditional node whatever they cost.
    pub avoids_conditional_nodes: bool,
    /// `None` unless they have been measured on this device.
    pub costs: Option<LaunchCosts>,
    /// These are only printed.
    pub measurements: Vec<Measurement>,
    pub occupancy: Occupancy,
    /// The driver's words, once it has refused a plan that has conditional nodes.
    pub conditional_refusal: Option<Arc<str>>,
    /// For each kernel, the most threads that a block can have in all variants that have been compiled.
    variants: FxHashMap<KernelId, Result<u32, NoVariant>>,
    libraries: FxHashMap<OriginId, LibraryFacts>,
    captures: FxHashMap<CaptureKey, CaptureInfo>,
}

/// What holds for all captures of one library step.
///
/// The placement only ever gets stricter, and the first size stands. So captures that differ cannot
/// make the planner change its decisions back and forth.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LibraryFacts {
    pub placement: Placement,
    pub nodes: u64,
}

/// A launch that a plan makes with the prologue, so that the kernel's variant must be compiled.
#[derive(Clone, Debug)]
pub struct KernelRequest {
    pub kernel: Arc<dyn Kernel>,
    pub form: Form,
    needs: LaunchNeeds,
}

/// What a launch demands of a variant, which may use more registers than the plain kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct LaunchNeeds {
    threads: u64,
    /// For a cooperative or a cluster launch: its blocks, and how many must be resident at once.
    resident: Option<(BlockShape, u64)>,
}

impl LaunchNeeds {
    /// The needs of the largest shape that the parameters and the plain kernel allow.
    fn of(layout: &Layout, launch: &Launch<Span>) -> Self {
        let kernel = launch.kernel.facts();
        let mut shape = launch.shape.map(|size| layout.max_value(size));
        let threads = shape.threads().min(kernel.max_threads.into());
        if threads < shape.threads() {
            shape.block = [threads as i64, 1, 1];
        }
        let room = layout
            .target
            .shared_bytes
            .saturating_sub(kernel.static_shared_bytes);
        shape.shared_bytes = shape.shared_bytes.clamp(0, room.into());
        let blocks = match shape.cluster.or(kernel.required_cluster) {
            _ if shape.cooperative => Some(shape.blocks()),
            cluster => cluster.map(|_| 1),
        };
        let resident = blocks.and_then(|blocks| Some((BlockShape::of(kernel, &shape)?, blocks)));
        Self { threads, resident }
    }
}

impl Facts {
    /// Records that a request's variant has been compiled and takes blocks of up to so many
    /// threads, or why that failed. It may open a query in [`occupancy`](Self::occupancy).
    pub fn record_variant(&mut self, request: &KernelRequest, max_threads: Result<u32, NoVariant>) {
        if let Some((block, _)) = request.needs.resident.filter(|_| max_threads.is_ok()) {
            self.occupancy
                .ask(&request.kernel, Some(request.form), block);
        }
        let known = self.variants.entry(KernelId::of(&request.kernel));
        let known = known.or_insert(Ok(u32::MAX));
        *known = known.clone().and_then(|most| Ok(most.min(max_threads?)));
    }

    /// Records what a library step was captured as.
    pub fn record_capture(&mut self, capture: &PlannedCapture, info: &CaptureInfo) {
        self.libraries
            .entry(capture.origin)
            .or_insert(LibraryFacts {
                placement: Placement::Anywhere,
                nodes: info
                    .nodes
                    .as_ref()
                    .map_or(1, |graph| graph.nodes.len().max(1)) as u64,
            });
        self.restrict(capture.origin, &info.placement);
        self.captures.insert(capture.key.clone(), info.clone());
    }

    /// Limits where a captured step may go, and returns whether that is stricter than before.
    pub fn restrict(&mut self, origin: OriginId, placement: &Placement) -> bool {
        let known = self.libraries.get_mut(&origin);
        let looser = known.filter(|known| placement.is_stricter_than(&known.placement));
        looser
            .map(|known| known.placement = placement.clone())
            .is_some()
    }

    /// `None` until the step has been captured.
    pub fn library(&self, origin: OriginId) -> Option<&LibraryFacts> {
        self.libraries.get(&origin)
    }

    pub(crate) fn capture(&self, key: &CaptureKey) -> Option<&CaptureInfo> {
        self.captures.get(key)
    }

    /// Why a kernel's variant is known not to meet these needs.
    fn check_variant(&self, kernel: &Arc<dyn Kernel>, needs: LaunchNeeds) -> Result<(), NoVariant> {
        let compiled = self
            .variants
            .get(&KernelId::of(kernel))
            .cloned()
            .transpose()?;
        let too_few_resident = needs.resident.is_some_and(|(block, needed)| {
            let resident = |form| self.occupancy.get(kernel, Some(form), block);
            (Form::ALL.into_iter().filter_map(resident)).any(|resident| resident < needed)
        });
        match compiled.is_some_and(|max| needs.threads > max.into()) || too_few_resident {
            true => Err(NoVariant::DoesNotFit),
            false => Ok(()),
        }
    }
}

impl Context<'_> {
    pub fn costs(&self) -> LaunchCosts {
        (self.facts.costs).unwrap_or_else(|| LaunchCosts::estimate(&self.layout.target))
    }

    /// The variant with the prologue that can do a launch, or why there is none.
    pub fn variant(&self, launch: &Launch<Span>) -> Result<Variant, NoVariant> {
        let kernel = launch.kernel.facts();
        kernel.variant.clone()?;
        self.facts
            .check_variant(&launch.kernel, LaunchNeeds::of(self.layout, launch))?;
        Ok(Variant {
            waits: kernel.wait.is_ok()
                && !launch.shape.cooperative
                && self.facts.strategy.dependent_launch,
        })
    }

    /// The variant of the kernel that a node starts with, if it starts with one that has a variant.
    /// All kernels of our own do.
    pub fn variant_of(&self, op: &Op) -> Option<Variant> {
        match op {
            Op::Launch(launch) => self.variant(launch).ok(),
            Op::TransferKernel(_) | Op::Emit(_) | Op::Helper(_) | Op::Conditional(_) => {
                Some(Variant { waits: true })
            }
            Op::TransferNode(_) | Op::ChildGraph(_) | Op::Captured(_) | Op::Join => None,
        }
    }
}

impl Plan {
    /// The launches that the plan makes with the prologue, each different one once.
    pub fn kernel_requests(&self, layout: &Layout) -> Vec<KernelRequest> {
        let (mut requests, mut seen) = (Vec::new(), FxHashSet::default());
        self.each_node(&mut |node| {
            if let (Op::Launch(launch), Some(form)) = (&node.op, node.form) {
                let (kernel, needs) = (&launch.kernel, LaunchNeeds::of(layout, launch));
                if seen.insert((KernelId::of(kernel), form, needs)) {
                    requests.push(KernelRequest {
                        kernel: kernel.clone(),
                        form,
                        needs,
                    });
                }
            }
        });
        requests
    }

    /// Returns whether the plan is still right for the facts as they are now. `requests` are those
    /// of its kernel requests whose outcome may be new.
    ///
    /// If it is, captures that differ from the planned ones only in their parameters take their place.
    pub fn refresh(&mut self, facts: &Facts, requests: &[KernelRequest]) -> bool {
        let fits =
            |request: &KernelRequest| facts.check_variant(&request.kernel, request.needs).is_ok();
        let is_unchanged = |capture: &PlannedCapture| {
            let structures = (capture.info.as_ref(), facts.capture(&capture.key));
            capture.library.as_ref() == facts.library(capture.origin)
                && match structures {
                    (Some(old), Some(new)) => new.has_structure_of(old),
                    (old, new) => old.is_none() && new.is_none(),
                }
        };
        let stands = requests.iter().all(fits)
            && self.captures.iter().all(is_unchanged)
            && !(facts.conditional_refusal.is_some() && self.has_conditional_nodes());
        for capture in self.captures.iter_mut().filter(|_| stands) {
            capture.info = facts.capture(&capture.key).cloned();
        }
        stands
    }
}
