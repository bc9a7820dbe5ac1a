//! The rules for a fused launch.

use rustc_hash::FxHashSet;

use super::{Rule, Verifier};
use crate::fusion::FusedStep;
use crate::ids::OriginId;
use crate::ir::Op;
use crate::program::{Choice, Span};
use crate::step::LaunchSource;

impl Verifier<'_> {
    pub(super) fn fused_launch(&mut self, op: &Op, origin: OriginId) {
        let Op::Launch(fused) = op else { return };
        // A region that has no kernel yet declares nothing, and its plan never runs.
        let steps = match &fused.source {
            LaunchSource::Fused(group) if group.code.is_some() => &group.steps,
            _ => return,
        };
        let layout = self.cx.layout;
        let largest = fused.shape.map(|size| layout.max_value(size));
        let mut fits = true;
        for step in steps {
            step.each_launch(&mut |_, launch, _| {
                let own = launch.shape.map(|size| layout.max_value(size));
                let is_part = largest.grid == [1; 3] && own.threads() <= largest.threads();
                fits &= launch.shape.grid == fused.shape.grid
                    && (own.block == largest.block || is_part)
                    && own.shared_bytes <= largest.shared_bytes;
            });
            let is_region = matches!(step, FusedStep::Loop(..) | FusedStep::Branch(..));
            fits &= !is_region || largest.grid == [1; 3];
        }
        self.require(fits, Rule::FusedShape, origin);

        let accesses = fused.operands().accesses();
        let declared = FxHashSet::from_iter(accesses.map(|it| (&it.at, it.mode.writes())));
        let mut is_declared = true;
        each_access(steps, &mut |span, writes| {
            is_declared &= declared.contains(&(span, true)) || declared.contains(&(span, writes));
        });
        self.require(is_declared, Rule::FusedAccesses, origin);
    }
}

/// Calls `visit` with each span that the steps touch, and whether they write it.
fn each_access(steps: &[FusedStep], visit: &mut impl FnMut(&Span, bool)) {
    for step in steps {
        match step {
            FusedStep::Launch(_, launch) => {
                (launch.operands().accesses()).for_each(|it| visit(&it.at, it.mode.writes()))
            }
            FusedStep::Repeat(_, body) => each_access(body, visit),
            FusedStep::Loop(_, l) => {
                (l.index.iter().chain([&l.count])).for_each(|span| visit(span, true));
                for (test, body) in &l.copies {
                    test.iter().for_each(|test| visit(&test.at, false));
                    each_access(body, visit);
                }
            }
            FusedStep::Branch(_, branch) => {
                match &branch.choice {
                    Choice::If(test) => visit(&test.at, false),
                    Choice::Switch(span, _) => visit(span, false),
                }
                branch.arms.iter().for_each(|arm| each_access(arm, visit));
            }
        }
    }
}
