//! The planner's decisions as data. The codes are public: one may be added, and none may change.
//! `docs/decisions.md` lists them.

use super::Printer;
use crate::capture::Placement;
use crate::ids::OriginId;
use crate::pass::Context;
use crate::placement::NodeKind;
use crate::reason::{
    BranchForm, Decisions, LoopDecision, NeedsHost, NotGuarded, NotInConditional, Standalone,
    UnrollReason,
};

/// The form of a loop or branch that the host drives.
pub const HOST_DRIVEN: &str = "host-driven";

/// How one loop, branch or library step runs, and why.
#[derive(Clone, Debug)]
pub struct CodedDecision {
    pub origin: OriginId,
    pub form: &'static str,
    pub reason: &'static str,
    /// The step or region inside it that the reason is about.
    pub cause: Option<OriginId>,
    /// What the printed plan says of it.
    pub text: String,
}

type Reason = (&'static str, Option<OriginId>);

impl Decisions {
    /// In the order in which the regions and steps were written.
    pub fn coded(&self, cx: Context<'_>) -> Vec<CodedDecision> {
        let printer = Printer { cx, plan: None };
        let coded = |origin, (form, (reason, cause)), text| CodedDecision {
            origin,
            form,
            reason,
            cause,
            text,
        };
        let branches = self.branches.iter().map(|it| {
            let text = printer.branch_form(&it.form);
            coded(it.origin, self.of_branch(&it.form), text)
        });
        let loops = (self.loops.iter_enumerated())
            .map(|(id, it)| coded(it.origin, self.of_loop(it), printer.loop_form(id, it)));
        let libraries = self.libraries.iter().filter_map(|(origin, placement)| {
            let (form, reason) = of_placement(placement)?;
            let text = placement.to_string();
            Some(coded(*origin, (form, (reason, None)), text))
        });
        let mut all = Vec::from_iter(branches.chain(loops).chain(libraries));
        all.sort_by_key(|it| it.origin);
        all
    }

    fn of_branch(&self, form: &BranchForm) -> (&'static str, Reason) {
        match form {
            BranchForm::Empty => ("left-out", ("empty", None)),
            BranchForm::InKernel => ("in-kernel", ("one-block", None)),
            BranchForm::Guarded { .. } => ("guarded", ("cost", None)),
            BranchForm::IfNode(why) | BranchForm::IfNodePerArm { why, .. } => {
                ("if-node", self.not_guarded(why))
            }
            BranchForm::SwitchNode(why) => ("switch-node", self.not_guarded(why)),
            BranchForm::Host { why, .. } => (HOST_DRIVEN, self.needs_host(why)),
        }
    }

    fn of_loop(&self, decision: &LoopDecision) -> (&'static str, Reason) {
        let reason = match &decision.reason {
            UnrollReason::InKernel => return ("in-kernel", ("one-block", None)),
            UnrollReason::Counted(_) => ("counted", None),
            UnrollReason::NotUnrolled(why) => self.not_guarded(why),
            UnrollReason::Tuned { .. } => ("cost", None),
        };
        match &decision.needs_host {
            _ if decision.unrolling.copies == 0 => ("written-out", reason),
            Some(why) => (HOST_DRIVEN, self.needs_host(why)),
            None => ("while-node", reason),
        }
    }

    fn not_guarded(&self, why: &NotGuarded) -> Reason {
        match *why {
            NotGuarded::NoVariant(step, ..) => ("no-variant", Some(step)),
            NotGuarded::TransferNode(step) => ("transfer-node", Some(step)),
            NotGuarded::LibraryStep(step, ..) => ("library-step", Some(step)),
            NotGuarded::ConditionalNode(region) | NotGuarded::Loop(region) => {
                ("inner-region", Some(region))
            }
            NotGuarded::HostWork(ref why) => self.needs_host(why),
            NotGuarded::ConditionInHostMemory => ("pinned-condition", None),
            NotGuarded::SwitchedOff => ("switched-off", None),
            NotGuarded::MeasuredSlower => ("measured", None),
            NotGuarded::SlowToSkip { .. }
            | NotGuarded::SlowToRun(_)
            | NotGuarded::LongBody(_)
            | NotGuarded::LargePlan => ("cost", None),
        }
    }

    fn needs_host(&self, why: &NeedsHost) -> Reason {
        match *why {
            NeedsHost::Stepwise => ("locate-faults", None),
            NeedsHost::DecidedByHost => ("host-condition", None),
            NeedsHost::HostStep(step) => ("host-step", Some(step)),
            NeedsHost::HostRegion(region) => ("inner-region", Some(region)),
            NeedsHost::CooperativeLaunch(step) => ("cooperative-launch", Some(step)),
            NeedsHost::LibraryStep(step) => {
                let codes = self.placement(step).and_then(of_placement);
                (codes.map_or("library-step", |it| it.1), Some(step))
            }
            NeedsHost::OldDriver => ("old-driver", None),
            NeedsHost::DriverRefused(_) => ("driver-refused", None),
        }
    }
}

/// The form and the reason of a library step that may not go everywhere.
fn of_placement(placement: &Placement) -> Option<(&'static str, &'static str)> {
    Some(match placement {
        Placement::Anywhere => return None,
        Placement::TopLevel(why) => {
            let reason = match why {
                NotInConditional::Holds(kind) => of_node(*kind),
                NotInConditional::GraphMixing => "graph-mixing",
                NotInConditional::ArrayCopy => "array-copy",
                NotInConditional::DriverRefused(_) => "driver-refused",
            };
            ("top-level", reason)
        }
        Placement::Standalone(why) => {
            let reason = match why {
                Standalone::Eager => "eager",
                Standalone::Holds(kind) => of_node(*kind),
                Standalone::NotCloned => "driver-refused",
                Standalone::Allocates(_) => "allocation",
            };
            ("standalone", reason)
        }
    })
}

fn of_node(kind: NodeKind) -> &'static str {
    match kind {
        NodeKind::CooperativeKernel => "cooperative-launch",
        NodeKind::PageableCopy => "pageable-copy",
        NodeKind::Host => "host-node",
        NodeKind::EventRecord | NodeKind::EventWait => "event-node",
        NodeKind::Conditional => "conditional-node",
        _ => "other-node",
    }
}
