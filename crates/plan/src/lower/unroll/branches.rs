//! Writes out an if or a switch.

use std::sync::Arc;

use super::Unroller;
use crate::ir::{Control, Guard, GuardScope, Helper, Item, Op, Region, RegionKind};
use crate::program::{Branch, CONTROL, Choice, MAILBOX, Span, each_access};
use crate::reason::{BranchDecision, BranchForm};
use crate::step::{Access, Mode, Operand, Test, Transfer, TransferInput};
use crate::value::Comparison;

impl<'a> Unroller<'a> {
    pub(super) fn branch(&mut self, branch: &'a Branch) {
        let BranchDecision { form, live, .. } = &self.decisions.branches[branch.id];
        let condition = self.relocated(branch.choice.span());
        match form {
            BranchForm::Empty => {}
            BranchForm::InKernel => self.branch_in_kernel(branch, condition),
            BranchForm::Guarded { .. } => self.arms_in_turn(branch, condition, live, true),
            BranchForm::IfNode(_) | BranchForm::IfNodePerArm { .. } => {
                self.arms_in_turn(branch, condition, live, false)
            }
            BranchForm::SwitchNode(_) => self.switch(branch, condition, false),
            BranchForm::Host { .. } => self.switch(branch, condition, true),
        }
    }

    /// Adds one region whose bodies are the arms.
    fn switch(&mut self, branch: &'a Branch, condition: Span, on_host: bool) {
        let (origin, kind) = (branch.origin, RegionKind::Switch);
        let mut bodies = Vec::from_iter(
            branch
                .arms
                .iter()
                .map(|arm| self.list(|this| this.statements(arm))),
        );
        if let Choice::If(test) = &branch.choice {
            // The test gives 1 for then and 0 for else. A host step's word has not been negated.
            bodies.resize_with(2, Vec::new);
            if !(condition.root == MAILBOX && test.negated) {
                bodies.reverse();
            }
        }
        if condition.root == MAILBOX {
            // A host step has left the arm's number in this word, so no kernel has to.
            let control = Control::Host {
                word: condition,
                ahead: false,
            };
            return self.out.push(Item::Region(
                origin,
                Box::new(Region {
                    kind,
                    control,
                    bodies,
                }),
            ));
        }
        let host = on_host.then(|| (Span::fixed(MAILBOX, branch.word, 4), false));
        let setter = |sink| match branch.choice {
            Choice::If(_) => Helper::Decide(arm_guard(branch, 0, condition), sink),
            Choice::Switch(_, ty) => Helper::Select(condition, ty, sink),
        };
        self.region(origin, kind, host, setter, bodies);
    }

    /// Adds the live arms one after another, each under a test of its own: as guarded kernels, or
    /// else in an if node.
    fn arms_in_turn(
        &mut self,
        branch: &'a Branch,
        mut condition: Span,
        live: &[bool],
        guarded: bool,
    ) {
        let origin = branch.origin;
        let arms = Vec::from_iter(
            branch
                .arms
                .iter()
                .enumerate()
                .filter(|(index, _)| live[*index]),
        );
        let mut overwritten = false;
        for (_, arm) in arms.iter().rev().skip(1) {
            each_access(arm, &mut |span, mode| {
                overwritten |= span.changes(mode, branch.choice.span())
            });
        }
        if overwritten {
            // An arm changes the condition, so the later arms test a copy of what it was.
            let saved = Span::fixed(CONTROL, branch.state, branch.choice.ty().bytes.into());
            let from = TransferInput::Copy(Access::new(condition, Mode::Read));
            let copy = Transfer::new(Access::new(saved.clone(), Mode::Write), from);
            self.push(origin, Op::TransferKernel(Arc::new(copy)));
            condition = saved;
        }
        for (index, arm) in arms {
            let guard = arm_guard(branch, index, condition.clone());
            let body = self.list(|this| this.statements(arm));
            if guarded {
                let flag = Span::fixed(CONTROL, branch.state + 8 + 4 * index as u64, 4);
                self.guarded(
                    origin,
                    GuardScope {
                        guard,
                        flag,
                        flag_is_read: false,
                        body,
                    },
                );
            } else {
                let setter = |sink| Helper::Decide(guard, sink);
                self.region(origin, RegionKind::If, None, setter, vec![body]);
            }
        }
    }
}

/// The guard under which an arm runs, given that the branch's condition is the element `at`.
fn arm_guard(branch: &Branch, arm: usize, at: Span) -> Guard {
    let test = match &branch.choice {
        Choice::If(test) => Test {
            at,
            negated: test.negated != (arm == 1),
            ..test.clone()
        },
        Choice::Switch(_, ty) => {
            Test::new(at, Comparison::Eq, Operand::Value(ty.integer(arm as i128)))
        }
    };
    Guard {
        test: Some(test),
        ..Guard::default()
    }
}
