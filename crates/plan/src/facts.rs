//! What the runtime has learnt from the device and the driver, as data for the planner.
//!
//! The planner assumes the best of whatever is not here: that a variant compiles and fits, and that
//! a library step may go anywhere. A plan lists what it needs, the runtime provides that and records
//! the outcome here, and [`Plan::refresh`] tells whether the plan still stands.

use std::ops::Range;
use std::sync::Arc;

use kerngraph_ptx::Form;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::capture::{CaptureInfo, Placement};
use crate::cost::LaunchCosts;
use crate::diagnostic::StepDiagnostic;
use crate::features::Feature;
use crate::fusion::FusionFacts;
use crate::ids::OriginId;
use crate::ir::{CaptureKey, Node, Op, Plan, PlannedCapture};
use crate::lift::{self, RecordedLaunches, Unwritten};
use crate::occupancy::{BlockShape, Occupancy};
use crate::pass::Context;
use crate::placement::NodeKind;
use crate::program::{Layout, Span};
use crate::reason::{NoVariant, NotDisabled, NotFused, NotLifted};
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
    /// These three are only printed.
    pub warnings: Vec<StepDiagnostic>,
    pub measurements: Vec<Measurement>,
    pub fusion_obstacles: Vec<([OriginId; 2], NotFused)>,
    /// `None` until the inputs are known and a fused plan is wanted.
    pub fusion: Option<FusionFacts>,
    pub occupancy: Occupancy,
    /// The driver's words, once it has refused a plan that has conditional nodes.
    pub conditional_refusal: Option<Arc<str>>,
    /// Why the plan may have no node that the device disables.
    pub no_disabling: Option<NotDisabled>,
    /// For each kernel, the most threads that a block can have in all variants that have been compiled.
    variants: FxHashMap<KernelId, Result<u32, NoVariant>>,
    libraries: FxHashMap<OriginId, LibraryFacts>,
    captures: FxHashMap<CaptureKey, CaptureFacts>,
}

/// What holds for all captures of one library step.
///
/// The placement only ever gets stricter, the first capture stands for all, and a step that cannot be
/// lifted stays so. Captures that differ then cannot make the planner change its decisions back and forth.
#[derive(Clone, Debug)]
pub struct LibraryFacts {
    pub placement: Placement,
    pub first: CaptureInfo,
    pub launches: Result<RecordedLaunches, NotLifted>,
    /// Whether the device can disable all nodes of each capture.
    pub can_be_disabled: Result<(), NotDisabled>,
    /// Some capture has a kernel in clusters, so no single node is disabled either.
    has_clusters: bool,
}

impl LibraryFacts {
    pub fn nodes(&self) -> u64 {
        (self.first.nodes.as_ref()).map_or(1, |graph| graph.nodes.len().max(1)) as u64
    }
}

/// What is known of one capture.
#[derive(Clone, Debug)]
pub(crate) struct CaptureFacts {
    pub info: CaptureInfo,
    /// `None` unless its step is lifted, and declares memory that a region tests.
    pub unwritten: Option<Arc<Unwritten>>,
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

    /// Records what a library step was captured as. `addresses` gives those of a span.
    pub fn record_capture(
        &mut self,
        layout: &Layout,
        capture: &PlannedCapture,
        info: &CaptureInfo,
        addresses: impl Fn(&Span) -> Range<u64>,
    ) {
        let own = lift::liftable(info);
        let library = self
            .libraries
            .entry(capture.origin)
            .or_insert_with(|| LibraryFacts {
                placement: Placement::Anywhere,
                first: info.clone(),
                launches: own.clone(),
                can_be_disabled: Ok(()),
                has_clusters: false,
            });
        let can_be_disabled =
            (info.nodes.as_ref()).map_or(Err(NotDisabled::Opaque), |it| it.can_be_disabled());
        library.can_be_disabled = library.can_be_disabled.and(can_be_disabled);
        library.has_clusters |= info.nodes.as_ref().is_some_and(|it| it.has_clusters());
        let mut unwritten = None;
        match (&library.launches, &own) {
            (Ok(first), Ok(own)) if lift::are_alike(first, own) => {
                let spans = || capture.step.operands().accesses().map(|it| &it.at);
                let is_tested = |span: &Span| layout.root(span.root).tested;
                unwritten = spans().any(is_tested).then(|| {
                    let of_span = |span| {
                        if is_tested(span) {
                            addresses(span)
                        } else {
                            0..0
                        }
                    };
                    let addresses = Vec::from_iter(spans().map(of_span));
                    Arc::new(lift::unwritten(layout, &capture.step, &addresses, own))
                });
            }
            (Ok(_), _) => library.launches = Err(NotLifted::Varies),
            (Err(_), _) => {}
        }
        self.restrict(capture.origin, &info.placement);
        let info = info.clone();
        (self.captures).insert(capture.key.clone(), CaptureFacts { info, unwritten });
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

    pub(crate) fn capture(&self, key: &CaptureKey) -> Option<&CaptureFacts> {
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

impl<'a> Context<'a> {
    /// The launches of a library step, if it is lifted.
    pub(crate) fn lifted(&self, step: OriginId) -> Option<&'a RecordedLaunches> {
        let library = self
            .facts
            .library(step)
            .filter(|_| self.layout.may_lift())?;
        let may_go_anywhere = library.placement == Placement::Anywhere;
        library.launches.as_ref().ok().filter(|_| may_go_anywhere)
    }

    pub fn costs(&self) -> LaunchCosts {
        (self.facts.costs).unwrap_or_else(|| LaunchCosts::estimate(&self.layout.target))
    }

    /// The variant with the prologue that can do a launch, or why there is none.
    pub fn variant(&self, launch: &Launch<Span>) -> Result<Variant, NoVariant> {
        let kernel = launch.kernel.facts();
        kernel.variant.clone()?;
        if kernel.is_recovered && !self.layout.options.recover_ptx {
            return Err(NoVariant::RecoverySwitchedOff);
        }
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

    /// The same for a node. One that may be disabled has none, since its prologue would not run then.
    pub(crate) fn variant_of_node(&self, node: &Node) -> Option<Variant> {
        self.variant_of(&node.op)
            .filter(|_| node.enabled_by.is_none())
    }

    /// Whether the device can disable a node of this kind.
    fn can_disable(&self, kind: NodeKind) -> Result<(), NotDisabled> {
        match self.facts.no_disabling {
            _ if !self.layout.target.has(Feature::DeviceUpdatableNodes) => {
                Err(NotDisabled::OldDriver)
            }
            Some(why) => Err(why),
            None => kind.can_be_disabled(),
        }
    }

    /// Whether the device can disable all nodes of a library step.
    pub(crate) fn can_disable_library(&self, step: OriginId) -> Result<(), NotDisabled> {
        let library = (self.facts.library(step)).filter(|it| it.placement == Placement::Anywhere);
        library.ok_or(NotDisabled::Opaque)?.can_be_disabled?;
        self.can_disable(NodeKind::Kernel)
    }

    /// Whether the device can disable one node of a library step, whatever becomes of the others.
    pub(crate) fn can_disable_captured(
        &self,
        step: OriginId,
        kind: NodeKind,
    ) -> Result<(), NotDisabled> {
        match self.facts.library(step).is_some_and(|it| it.has_clusters) {
            true => Err(NotDisabled::Clusters),
            false => self.can_disable(kind),
        }
    }

    /// Whether it has so many blocks that disabling its node is cheaper than a guard in each.
    pub(crate) fn is_cheaper_disabled(&self, origin: OriginId, op: &Op) -> bool {
        let is_wide = |(blocks, _)| self.costs().is_cheaper_disabled(blocks);
        matches!(op, Op::Launch(_))
            && op.extent(self.layout).is_some_and(is_wide)
            && self.can_disable_op(origin, op).is_ok()
    }

    /// Whether the device can disable what one node of a plan does.
    pub(crate) fn can_disable_op(&self, origin: OriginId, op: &Op) -> Result<(), NotDisabled> {
        match op {
            Op::Launch(launch) if launch.shape.cooperative => {
                self.can_disable(NodeKind::CooperativeKernel)
            }
            Op::Launch(launch) => {
                self.can_disable(NodeKind::Kernel)?;
                let kernel = launch.kernel.facts();
                let cluster = launch.shape.cluster.or(kernel.required_cluster);
                match cluster.is_some() || kernel.needs_cluster {
                    true => Err(NotDisabled::Clusters),
                    false => Ok(()),
                }
            }
            Op::Captured(captured) => self.can_disable_captured(origin, captured.kind),
            Op::ChildGraph(_) => self.can_disable_library(origin),
            _ => Err(NotDisabled::Opaque),
        }
    }
}

impl Plan {
    /// The launches that the plan makes with the prologue, each different one once.
    pub fn kernel_requests(&self, layout: &Layout) -> Vec<KernelRequest> {
        let (mut requests, mut seen) = (Vec::new(), FxHashSet::default());
        // Such a plan is made again, and may then not need these.
        if !self.fusion.wanted.is_empty() || !self.fusion.refused_regions.is_empty() {
            return requests;
        }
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
            let key = |it: &LibraryFacts| {
                (
                    it.placement.clone(),
                    it.launches.is_ok(),
                    it.can_be_disabled,
                    it.has_clusters,
                )
            };
            capture.library.as_ref().map(key) == facts.library(capture.origin).map(key)
                && match (&capture.known, facts.capture(&capture.key)) {
                    (Some(old), Some(new)) => {
                        new.info.has_structure_of(&old.info) && new.unwritten == old.unwritten
                    }
                    (old, new) => old.is_none() && new.is_none(),
                }
        };
        let stands = self.fusion.wanted.is_empty()
            && self.fusion.refused_regions.is_empty()
            && requests.iter().all(fits)
            && self.captures.iter().all(is_unchanged)
            && !(facts.conditional_refusal.is_some() && self.has_conditional_nodes())
            && !(facts.no_disabling.is_some() && self.disables_nodes());
        for capture in self.captures.iter_mut().filter(|_| stands) {
            capture.known = facts.capture(&capture.key).cloned();
        }
        stands
    }
}
