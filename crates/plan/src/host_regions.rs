//! Diagnostics for the loops and branches that the host drives.

use crate::capture::Placement;
use crate::diagnostic::{Diagnostic, StepDiagnostic};
use crate::features::Feature;
use crate::ids::OriginId;
use crate::pass::Context;
use crate::placement::NodeKind;
use crate::print::{self, HOST_DRIVEN};
use crate::reason::{
    BranchForm, Decisions, KeptAllocations, NeedsHost, NotInConditional, Standalone,
};

const MOVE_THE_WORK: &str =
    "move that work out of the region, or do it with kernels and copies of device memory";

impl Decisions {
    /// Where a library step may go, if that is not everywhere.
    pub fn placement(&self, step: OriginId) -> Option<&Placement> {
        let found = self.libraries.iter().find(|(origin, _)| *origin == step);
        found.map(|(_, placement)| placement)
    }

    /// The regions that the host drives, except those that it drives only for a region inside them.
    pub fn host_regions(&self) -> impl Iterator<Item = (OriginId, &NeedsHost)> {
        let branches = self.branches.iter().filter_map(|it| match &it.form {
            BranchForm::Host { why, .. } => Some((it.origin, why)),
            _ => None,
        });
        let repeated = self.loops.iter().filter(|it| it.unrolling.copies > 0);
        let loops = repeated.filter_map(|it| Some((it.origin, it.needs_host.as_ref()?)));
        (branches.chain(loops)).filter(|(_, why)| !matches!(why, NeedsHost::HostRegion(_)))
    }

    /// Whether nothing in the user's graph and options, or in the driver's version, shows that the
    /// host must drive a region.
    pub fn is_unexpected(&self, cx: Context<'_>, why: &NeedsHost) -> bool {
        let was_asked_for = |step| {
            matches!(
                self.placement(step),
                Some(
                    Placement::Standalone(
                        Standalone::Eager | Standalone::Allocates(KeptAllocations::SwitchedOff)
                    ) | Placement::TopLevel(NotInConditional::Holds(NodeKind::PageableCopy))
                )
            )
        };
        cx.layout.target.has(Feature::ConditionalNodes)
            && match *why {
                NeedsHost::LibraryStep(step) => !was_asked_for(step),
                NeedsHost::DriverRefused(_) => true,
                _ => false,
            }
    }

    /// Says that the host drives a region, and what would keep it on the device.
    pub fn host_diagnostic(
        &self,
        cx: Context<'_>,
        (region, why): (OriginId, &NeedsHost),
    ) -> StepDiagnostic {
        let layout = cx.layout;
        let (label, reason) = (layout.label(region), print::needs_host(cx, why));
        let help = match why {
            NeedsHost::Stepwise => "compile without `locate_faults` and `check_writes`",
            NeedsHost::DecidedByHost => "let a kernel compute the condition",
            NeedsHost::HostStep(_) => "move the step out of the region, or use `emit` to report",
            NeedsHost::HostRegion(_) => "keep the inner region on the device",
            NeedsHost::OldDriver | NeedsHost::CooperativeLaunch(_) => "update the driver",
            &NeedsHost::LibraryStep(step) => match self.placement(step) {
                Some(Placement::TopLevel(NotInConditional::GraphMixing)) => {
                    "set NCCL_GRAPH_MIXING_SUPPORT=0, and use the communicator for nothing else during a run"
                }
                Some(Placement::TopLevel(NotInConditional::Holds(NodeKind::Host))) => {
                    "move the host function out of the region; if NCCL added it for a collective over a network, there is nothing to change"
                }
                _ => MOVE_THE_WORK,
            },
            NeedsHost::DriverRefused(_) => MOVE_THE_WORK,
        };
        let message = format!("the host drives `{label}`, since {reason}");
        let mut diagnostic = Diagnostic::new(message, help).code(HOST_DRIVEN);
        if let &NeedsHost::LibraryStep(step) = why
            && let Some(placement) = self.placement(step)
        {
            let (label, location) = (layout.label(step), &layout.origins[step].location);
            diagnostic = diagnostic.note(format!("`{label}` ({location}) is {placement}"));
        }
        layout.diagnostic_at(region, diagnostic)
    }
}
