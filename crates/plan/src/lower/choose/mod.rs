//! The choose pass decides how each branch and loop runs, and records why.
//!
//! It works from the innermost region outwards, since a region's form depends on what it holds.
//! Afterwards a guarded region holds only kernels that can take a guard or be disabled, and a region on the device
//! holds nothing that the host must do.

mod branches;
mod in_kernel;
mod loops;
mod search;

use index_vec::IndexVec;

use self::in_kernel::{InOneBlock, OneBlock};
use crate::capture::Placement;
use crate::cost::GuardCost;
use crate::features::Feature;
use crate::ids::{BranchId, CaptureId, LoopId, OriginId};
use crate::ir::Op;
use crate::pass::Context;
use crate::program::{CONTROL, Layout, Span, Statement};
use crate::reason::{
    BranchDecision, Decisions, LoopDecision, NeedsHost, NotDisabled, NotFused, NotGuarded,
    NotLifted, Standalone,
};
use crate::step::{LibraryStep, Step, Transfer, TransferInput};
use crate::target::{Space, Variant};
use crate::timer::Subject;

/// The most nodes that a counted loop is written out to.
const STRAIGHT_NODES: u64 = 1024;
/// The most nodes that unrolling may add to a plan.
const SPARE_NODES: u64 = 200_000;
/// Up to these sizes a kernel copies or fills faster than the driver's node.
const KERNEL_BYTES: u64 = 1 << 20;
const PINNED_KERNEL_BYTES: u64 = 1 << 16;

/// What the region around some statements needs to know of them.
#[derive(Clone)]
struct Summary {
    nodes: u64,
    /// What guards would cost them, or why they cannot be guarded.
    guard: Result<GuardCost, NotGuarded>,
    /// Some of them take no guard, so an enabler must skip them.
    needs_enabler: bool,
    /// Why no conditional node can hold them.
    needs_host: Option<NeedsHost>,
    one_block: InOneBlock,
}

/// Whether the first kernel of some statements is a launch with a large grid.
fn begins_with_large_grid(layout: &Layout, statements: &[Statement]) -> bool {
    matches!(statements.first(), Some(Statement::Step(_, Step::Launch(launch)))
        if Op::Launch(launch.clone()).is_large(layout))
}

impl Summary {
    const EMPTY: Self = Self {
        nodes: 0,
        guard: Ok(GuardCost {
            skip: 0.0,
            run: 0.0,
        }),
        needs_enabler: false,
        needs_host: None,
        one_block: Ok(OneBlock::EMPTY),
    };

    fn on_host(nodes: u64, why: NeedsHost) -> Self {
        Self {
            nodes,
            guard: Err(NotGuarded::HostWork(why.clone())),
            needs_enabler: false,
            needs_host: Some(why),
            one_block: Err(None),
        }
    }

    fn then(self, next: Self) -> Self {
        Self {
            nodes: self.nodes + next.nodes,
            guard: self.guard.and_then(|first| Ok(first + next.guard?)),
            needs_enabler: self.needs_enabler || next.needs_enabler,
            needs_host: self.needs_host.or(next.needs_host),
            one_block: OneBlock::then(self.one_block, next.one_block),
        }
    }
}

struct Chooser<'a> {
    cx: Context<'a>,
    /// These are in the order in which the regions end.
    branches: Vec<(BranchId, BranchDecision)>,
    loops: Vec<(LoopId, LoopDecision)>,
    libraries: Vec<(OriginId, Placement)>,
    outside_kernels: Vec<(OriginId, NotFused)>,
    /// How many loops are around the statement that is being looked at.
    depth: u32,
    /// How many more nodes unrolling may add.
    spare_nodes: u64,
}

/// The decisions of the plan that [`lower`](super::lower) would make, at a small part of its cost.
pub fn choose(cx: Context<'_>) -> Decisions {
    fn by_id<I: index_vec::Idx, T>(mut pairs: Vec<(I, T)>) -> IndexVec<I, T> {
        pairs.sort_by_key(|(id, _)| *id);
        pairs.into_iter().map(|(_, decision)| decision).collect()
    }
    let (branches, loops, libraries) = Default::default();
    let mut chooser = Chooser {
        cx,
        branches,
        loops,
        libraries,
        outside_kernels: Vec::new(),
        depth: 0,
        spare_nodes: SPARE_NODES,
    };
    let nodes = chooser.statements(&cx.layout.body, 1).nodes;
    Decisions {
        branches: by_id(chooser.branches),
        loops: by_id(chooser.loops),
        libraries: chooser.libraries,
        outside_kernels: chooser.outside_kernels,
        nodes,
    }
}

/// Whether the driver's own node should do a copy or a fill, and not a kernel of ours.
///
/// Those nodes take no guard, no empty range and no pattern wider than four bytes.
pub(super) fn uses_transfer_node(
    layout: &Layout,
    transfer: &Transfer<Span>,
    guarded: bool,
) -> bool {
    let to = &transfer.to.at;
    let from = match &transfer.from {
        TransferInput::Copy(from) => &from.at,
        TransferInput::Fill(value) if value.ty().bytes <= 4 => to,
        TransferInput::Fill(_) => return false,
    };
    let Some(bytes @ 1..) = to.bytes.constant().map(|bytes| bytes as u64) else {
        return false;
    };
    let is_large = match [to, from]
        .iter()
        .any(|span| layout.space(span.root) == Space::Pinned)
    {
        true => bytes > PINNED_KERNEL_BYTES,
        false => bytes > KERNEL_BYTES && !guarded,
    };
    is_large || !layout.options.transfer_kernels || layout.space(to.root) == Space::Variable
}

impl Chooser<'_> {
    /// `turns` is how many times the rotations of the loops around will copy the statements.
    fn statements(&mut self, statements: &[Statement], turns: u64) -> Summary {
        statements.iter().fold(Summary::EMPTY, |before, statement| {
            before.then(match statement {
                Statement::Step(origin, step) => self.step(*origin, step),
                // A profile's own timers do not count, so that it shows the plan that runs without them.
                Statement::StartTimer(timer) => Summary {
                    nodes: (self.cx.layout.timers[*timer].subject == Subject::Region).into(),
                    one_block: Err(None),
                    ..Summary::EMPTY
                },
                Statement::EndTimer(_) => Summary::EMPTY,
                Statement::Branch(branch) => self.branch(branch, turns),
                Statement::Loop(l) => self.repetition(l, turns),
            })
        })
    }

    fn step(&mut self, origin: OriginId, step: &Step<Span>) -> Summary {
        let layout = self.cx.layout;
        let (mut needs_host, own_kernel) = (None, Ok(Variant { waits: true }));
        let (op, variant) = match step {
            Step::Host(_) => return Summary::on_host(1, NeedsHost::HostStep(origin)),
            Step::Library(step) => return self.library_step(origin, step),
            Step::Launch(launch) => {
                if launch.shape.cooperative
                    && !layout.target.has(Feature::CooperativeKernelsInBodies)
                {
                    needs_host = Some(NeedsHost::CooperativeLaunch(origin));
                }
                let op = Op::Launch(launch.clone());
                let variant = match (self.cx.variant(launch), self.cx.can_disable_op(origin, &op)) {
                    (Ok(variant), _) if !self.cx.is_cheaper_disabled(origin, &op) => Ok(variant),
                    (Err(why), Err(not_disabled)) => {
                        Err(NotGuarded::NoVariant(origin, why, not_disabled))
                    }
                    _ => {
                        return Summary {
                            one_block: self.step_in_one_block(origin, step),
                            ..self.disabled(1)
                        };
                    }
                };
                (op, variant)
            }
            Step::Transfer(transfer) if uses_transfer_node(layout, transfer, true) => (
                Op::TransferNode(transfer.clone()),
                Err(NotGuarded::TransferNode(origin)),
            ),
            Step::Transfer(transfer) => (Op::TransferKernel(transfer.clone()), own_kernel),
            Step::Emit(emit) => (Op::Emit(emit.clone()), own_kernel),
        };
        let guard = variant.map(|variant| {
            let blocks = op.extent(layout).map_or(0, |(blocks, _)| blocks);
            let waits = variant.waits && layout.uses_dependent_launch();
            self.cx.costs().guard(blocks, op.is_large(layout), waits)
        });
        Summary {
            nodes: 1,
            guard,
            needs_enabler: false,
            needs_host,
            one_block: self.step_in_one_block(origin, step),
        }
    }

    /// So many nodes that an enabler can skip.
    fn disabled(&self, nodes: u64) -> Summary {
        Summary {
            nodes,
            guard: Ok(self.cx.costs().guard(0, false, false) * nodes),
            needs_enabler: true,
            needs_host: None,
            one_block: Err(None),
        }
    }

    fn library_step(&mut self, origin: OriginId, step: &LibraryStep<Span>) -> Summary {
        let known = self.cx.facts.library(origin);
        let placement = match known {
            _ if step.eager => Placement::Standalone(Standalone::Eager),
            Some(known) => known.placement.clone(),
            None => Placement::Anywhere,
        };
        let is_limited = placement != Placement::Anywhere;
        self.libraries
            .extend(is_limited.then_some((origin, placement)));
        // Each copy of a step that reads the trip index would need a capture of its own. Such a step
        // counts as too large to unroll, and so does one that has not been captured yet.
        let reads_trip_index = step
            .operands()
            .accesses()
            .any(|access| access.at.root == CONTROL);
        let nodes = (known.filter(|_| !reads_trip_index)).map_or(STRAIGHT_NODES, |it| it.nodes());
        let whole = |why: NotLifted, not_disabled| Summary {
            nodes,
            guard: Err(NotGuarded::LibraryStep(origin, why, not_disabled)),
            needs_enabler: false,
            needs_host: is_limited.then_some(NeedsHost::LibraryStep(origin)),
            one_block: Err(None),
        };
        let (Some(launches), Some(graph)) = (
            self.cx.lifted(origin),
            known.and_then(|it| it.first.nodes.as_ref()),
        ) else {
            let why = known.and_then(|it| it.launches.clone().err());
            return match self.cx.can_disable_library(origin) {
                Ok(()) if !is_limited => Summary {
                    nodes,
                    ..self.disabled(known.map_or(1, |it| it.nodes()))
                },
                can => whole(
                    why.unwrap_or(NotLifted::Opaque),
                    can.err().unwrap_or(NotDisabled::Opaque),
                ),
            };
        };
        let mut all = Summary::EMPTY;
        for (node, launch) in launches.iter_enumerated() {
            let launch = launch.as_ref().map_err(Clone::clone).and_then(|launch| {
                let launch = launch.lifted((CaptureId::new(0), node), step, &[]);
                self.cx.variant(&launch).map(|_| launch)
            });
            let work = &graph.nodes[node].work;
            all = all.then(
                match (launch, self.cx.can_disable_captured(origin, work.kind())) {
                    (Ok(launch), _) => self.step(origin, &Step::Launch(launch.into())),
                    (Err(_), Ok(())) => self.disabled(1),
                    (Err(why), Err(not_disabled)) => {
                        return whole(NotLifted::Node(work.name().into(), why), not_disabled);
                    }
                },
            );
        }
        Summary { nodes, ..all }
    }

    /// What guards would cost a region's body, or why it cannot be guarded.
    fn guardable(
        &self,
        body: &Summary,
        condition: Option<&Span>,
        enabled: bool,
    ) -> Result<GuardCost, NotGuarded> {
        let cost = body.guard.clone()? + self.cx.costs().flag_kernel() * body.needs_enabler.into();
        match condition {
            Some(span) if self.cx.layout.space(span.root) == Space::Pinned => {
                Err(NotGuarded::ConditionInHostMemory)
            }
            _ if !enabled => Err(NotGuarded::SwitchedOff),
            _ if !self.cx.facts.strategy.guards => Err(NotGuarded::MeasuredSlower),
            _ => Ok(cost),
        }
    }

    /// Why the host must drive a region that is not guarded.
    fn needs_host(&self, body: &Summary) -> Option<NeedsHost> {
        let Context { layout, facts } = self.cx;
        if layout.options.stepwise {
            return Some(NeedsHost::Stepwise);
        }
        let refusal = facts
            .conditional_refusal
            .clone()
            .map(NeedsHost::DriverRefused);
        let too_old =
            (!layout.target.has(Feature::ConditionalNodes)).then_some(NeedsHost::OldDriver);
        body.needs_host.clone().or(refusal).or(too_old)
    }
}
