//! Writes out a loop or a branch that runs inside a kernel, as one launch. The fuse pass gives that
//! launch its kernel.

use std::sync::Arc;

use super::Unroller;
use crate::fusion::geometry::Geometry;
use crate::fusion::transfers::{Reshapable, one_block};
use crate::fusion::{FusedGroup, FusedStep, KernelBranch, KernelLoop};
use crate::ids::OriginId;
use crate::ir::{Item, Op, Task};
use crate::program::{Branch, CONTROL, Choice, Loop, Span, control};
use crate::step::{Access, Arg, Launch, LaunchSource, Mode, Operand, Test};
use crate::target::{Kernel, KernelFacts};
use crate::value::Type;

/// Stands for a fused kernel that has not been compiled.
#[derive(Debug)]
struct PendingKernel(KernelFacts);

impl Kernel for PendingKernel {
    fn facts(&self) -> &KernelFacts {
        &self.0
    }
}

impl<'a> Unroller<'a> {
    pub(super) fn branch_in_kernel(&mut self, branch: &'a Branch, condition: Span) {
        let mut geometry = Some(Geometry::ONE_THREAD);
        let arms = (branch.arms.iter())
            .map(|arm| self.fused_steps(&mut geometry, |this| this.statements(arm)))
            .collect();
        let choice = match &branch.choice {
            Choice::If(test) => Choice::If(Test {
                at: condition,
                ..test.clone()
            }),
            Choice::Switch(_, ty) => Choice::Switch(condition, *ty),
        };
        let step = FusedStep::Branch(branch.origin, Arc::new(KernelBranch { choice, arms }));
        self.push_pending(branch.origin, vec![step], geometry);
    }

    pub(super) fn loop_in_kernel(&mut self, l: &'a Loop) {
        let mut geometry = Some(Geometry::ONE_THREAD);
        let copy = |turn| {
            let body = |this: &mut Self| this.trip(l, 0, turn);
            (
                self.end(l, turn).test,
                self.fused_steps(&mut geometry, body),
            )
        };
        let kernel_loop = KernelLoop {
            copies: (0..l.period).map(copy).collect(),
            test_last: l.test_last,
            limit: l.limit.clone(),
            index: l.memory.indices.map(|at| Span::fixed(CONTROL, at, 8)),
            count: l.memory.count(),
        };
        let mut steps = vec![FusedStep::Loop(l.origin, Arc::new(kernel_loop))];
        if let (Some(fusion), Some(trip_work)) = (self.cx.fusion(), self.trip_work(l)) {
            // As a latch does. The order of the nodes does not depend on this word.
            let work = Span::fixed(CONTROL, control::WORK, 8);
            let [count, work] = [l.memory.count(), work].map(|it| Access::new(it, Mode::Read));
            let factor = Operand::Value(Type::U64.integer(trip_work.into()));
            let launch = Launch {
                kernel: fusion.own_kernels.add_work.clone(),
                shape: one_block(1),
                args: vec![Arg::Pointer(count), Arg::Pointer(work), Arg::Scalar(factor)],
                indirect: Vec::new(),
                source: LaunchSource::Bookkeeping,
            };
            steps.push(FusedStep::Launch(l.origin, Arc::new(launch)));
        }
        self.push_pending(l.origin, steps, geometry);
    }

    /// The items that `body` adds, as steps of a kernel. `all` becomes `None` if they cannot be,
    /// since a rotation can give a copy other alignments than the choose pass has seen.
    fn fused_steps(
        &mut self,
        all: &mut Option<Geometry>,
        body: impl FnOnce(&mut Self),
    ) -> Vec<FusedStep> {
        let (cx, mut steps) = (self.cx, Vec::new());
        for item in self.list(body) {
            let (origin, launch) = match (item, cx.fusion()) {
                (Item::Task(origin, Task::Device(Op::Launch(launch))), _) => (origin, Some(launch)),
                (
                    Item::Task(origin, Task::Device(Op::TransferKernel(it) | Op::TransferNode(it))),
                    Some(fusion),
                ) => {
                    let ways = Reshapable::all(cx.layout, &fusion.own_kernels, &it);
                    let launch = ways.iter().find_map(|it| it.in_one_block(cx.layout));
                    (origin, launch.map(Arc::new))
                }
                (Item::Task(origin, _) | Item::Guarded(origin, _) | Item::Region(origin, _), _) => {
                    (origin, None)
                }
            };
            let geometry = launch.and_then(|launch| match &launch.source {
                LaunchSource::Fused(group) => {
                    steps.extend_from_slice(&group.steps);
                    (!group.steps.is_empty()).then(|| group.geometry.clone())
                }
                _ => {
                    steps.push(FusedStep::Launch(origin, launch.clone()));
                    Geometry::of(cx, origin, &launch).ok()
                }
            });
            *all = (all.take().zip(geometry)).and_then(|(all, it)| all.join(&it));
        }
        steps
    }

    fn push_pending(
        &mut self,
        origin: OriginId,
        steps: Vec<FusedStep>,
        geometry: Option<Geometry>,
    ) {
        // No kernel is made of no steps, so the region is then planned in another form.
        let (steps, geometry) =
            geometry.map_or((Vec::new(), Geometry::ONE_THREAD), |it| (steps, it));
        let facts = KernelFacts {
            variant: Ok(()),
            ..KernelFacts::new("fused", self.cx.layout.target.device)
        };
        let launch = Launch {
            kernel: Arc::new(PendingKernel(facts)),
            shape: geometry.shape(),
            args: Vec::new(),
            indirect: Vec::new(),
            source: LaunchSource::Fused(Arc::new(FusedGroup {
                steps,
                geometry,
                code: None,
                proved_for: Vec::new(),
            })),
        };
        self.push(origin, Op::Launch(Arc::new(launch)));
    }
}
