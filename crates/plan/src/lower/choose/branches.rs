//! Chooses between guarded kernels, conditional nodes and the host for an if or a switch.

use super::{Chooser, Summary};
use crate::cost::GuardCost;
use crate::features::Feature;
use crate::program::{Branch, Choice, MAILBOX};
use crate::reason::{BranchDecision, BranchForm, NeedsHost, NotGuarded};

/// A branch is guarded if skipping it costs no more than this many conditional nodes that are not entered.
/// One that is entered costs more, and each has a kernel that sets its handle.
const GUARD_BUDGET: f64 = 1.6;
/// The same where the other way is a wait on the host, which also stalls the loops around it.
const GUARD_BUDGET_WITHOUT_NODES: f64 = 11.0;

impl Chooser<'_> {
    pub(super) fn branch(&mut self, branch: &Branch, turns: u64) -> Summary {
        let arms = Vec::from_iter(branch.arms.iter().map(|arm| self.statements(arm, turns)));
        let live = Vec::from_iter(arms.iter().map(|arm| arm.nodes > 0));
        let all = arms.into_iter().fold(Summary::EMPTY, Summary::then);
        let (origin, condition) = (branch.origin, Some(branch.choice.span()));
        let in_kernel = self.region_in_kernel(origin, condition, &all.one_block, (1, 0));
        let form = match in_kernel {
            Some(_) => BranchForm::InKernel,
            None => self.branch_form(branch, &all, &live),
        };
        let summary = match form {
            BranchForm::Empty | BranchForm::InKernel => in_kernel.unwrap_or(Summary::EMPTY),
            BranchForm::Guarded { .. } => Summary {
                one_block: Err(None),
                ..all
            },
            BranchForm::Host { .. } => {
                Summary::on_host(all.nodes + 1, NeedsHost::HostRegion(origin))
            }
            BranchForm::IfNode(_) | BranchForm::IfNodePerArm { .. } | BranchForm::SwitchNode(_) => {
                Summary {
                    nodes: all.nodes + 2,
                    guard: Err(NotGuarded::ConditionalNode(origin)),
                    needs_enabler: false,
                    needs_host: None,
                    one_block: Err(None),
                }
            }
        };
        self.branches
            .push((branch.id, BranchDecision { origin, form, live }));
        summary
    }

    fn branch_form(&self, branch: &Branch, arms: &Summary, live: &[bool]) -> BranchForm {
        let (layout, condition) = (self.cx.layout, branch.choice.span());
        let budget = self.cx.costs().entry
            * match layout.target.has(Feature::ConditionalNodes) {
                true => GUARD_BUDGET,
                false => GUARD_BUDGET_WITHOUT_NODES,
            };
        let why = match self.guardable(arms, Some(condition), layout.options.guard_branches) {
            _ if arms.nodes == 0 => return BranchForm::Empty,
            Ok(GuardCost { skip, .. })
                if skip <= budget || self.cx.facts.avoids_conditional_nodes =>
            {
                return BranchForm::Guarded { skip };
            }
            Ok(GuardCost { skip, .. }) => NotGuarded::SlowToSkip {
                kernels: arms.nodes,
                skip,
            },
            Err(why) => why,
        };
        if condition.root == MAILBOX {
            BranchForm::Host {
                why: NeedsHost::DecidedByHost,
                not_guarded: None,
            }
        } else if let Some(cause) = self.needs_host(arms) {
            let not_guarded = (why != NotGuarded::HostWork(cause.clone())).then_some(why);
            BranchForm::Host {
                why: cause,
                not_guarded,
            }
        } else if live.iter().filter(|&&live| live).count() == 1 {
            BranchForm::IfNode(why)
        } else if layout.target.has(Feature::SwitchNodes) {
            BranchForm::SwitchNode(why)
        } else {
            let is_switch = matches!(branch.choice, Choice::Switch(..));
            BranchForm::IfNodePerArm { why, is_switch }
        }
    }
}
