//! The planner's reasons in words.

use std::fmt::{self, Display, Formatter};

use super::Printer;
use crate::capture::Placement;
use crate::diagnostic::counted;
use crate::features::Feature;
use crate::ids::LoopId;
use crate::reason::{
    BranchForm, KeptAllocations, LoopDecision, NeedsHost, NoVariant, NotDisabled, NotGuarded,
    NotInConditional, NotLifted, Standalone, UnrollReason, Unrolling,
};
use crate::tuning::{Measurement, Strategy};

/// The first version that has a feature: "CUDA 12.4".
pub(super) struct Cuda(pub Feature);

impl Display for Cuda {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let (major, minor) = self.0.since();
        write!(f, "CUDA {major}.{minor}")
    }
}

impl Printer<'_> {
    pub(super) fn branch_form(&self, form: &BranchForm) -> String {
        let (form, not_guarded) = match form {
            BranchForm::Empty => ("left out: it holds no step".into(), None),
            BranchForm::InKernel => ("inside a kernel of one block".into(), None),
            BranchForm::Guarded { skip } => (
                format!("guarded kernels: skipping them takes about {skip:.1} µs"),
                None,
            ),
            BranchForm::IfNode(why) => ("an if node".into(), Some(why)),
            BranchForm::SwitchNode(why) => ("a switch node".into(), Some(why)),
            BranchForm::IfNodePerArm { why, is_switch } => {
                let missing = if *is_switch { "switch" } else { "else" };
                (
                    format!(
                        "an if node for each arm, as {missing} needs {}",
                        Cuda(Feature::SwitchNodes)
                    ),
                    Some(why),
                )
            }
            BranchForm::Host { why, not_guarded } => (
                format!("on the host: {}", self.needs_host(why)),
                not_guarded.as_ref(),
            ),
        };
        match not_guarded {
            Some(why) => format!("{form}; not guarded: {}", self.not_guarded(why)),
            None => form,
        }
    }

    pub(super) fn loop_form(&self, id: LoopId, decision: &LoopDecision) -> String {
        let Unrolling {
            peeled,
            copies,
            guarded,
            ..
        } = decision.unrolling;
        let driver = match &decision.needs_host {
            _ if copies == 0 => String::new(),
            Some(why) if guarded => format!(
                "launched ahead by the host, since {}; ",
                self.needs_host(why)
            ),
            Some(why) => format!("on the host, since {}; ", self.needs_host(why)),
            None => "a while node; ".into(),
        };
        let peeled = counted(peeled, "trip");
        let form = match &decision.reason {
            UnrollReason::NotUnrolled(why) if decision.unrolling.peeled > 0 => {
                format!(
                    "{peeled} first, and otherwise not unrolled: {}",
                    self.not_guarded(why)
                )
            }
            UnrollReason::NotUnrolled(why) => format!("not unrolled: {}", self.not_guarded(why)),
            UnrollReason::InKernel => "inside a kernel of one block".into(),
            UnrollReason::Counted(_) if copies == 0 => format!("written out: it has {peeled}"),
            UnrollReason::Counted(trips) => {
                format!("{peeled} first, then {copies} a round, with no guards: it has {trips}")
            }
            UnrollReason::Tuned { .. } if copies == 0 => {
                format!("written out to its limit of {peeled}, guarded")
            }
            &UnrollReason::Tuned { expected } => {
                let trips = self.trips(id, expected);
                format!("{peeled} first, then {copies} a round, guarded: {trips}")
            }
        };
        driver + &form
    }

    /// What is known of a loop's trip count now, which may be more than its plan was made for.
    fn trips(&self, id: LoopId, expected: Option<u64>) -> String {
        let counts = self.cx.facts.trip_counts.get(&id);
        let range = counts.and_then(|counts| counts.iter().min().zip(counts.iter().max()));
        match (range, expected) {
            (Some((min, &max)), _) if *min == max => {
                format!("earlier runs took {}", counted(max, "trip"))
            }
            (Some((min, max)), _) => format!("earlier runs took {min} to {max} trips"),
            (None, Some(trips)) => format!("it should take {}", counted(trips, "trip")),
            (None, None) => "no trip count is known yet".into(),
        }
    }

    fn not_guarded(&self, why: &NotGuarded) -> String {
        match *why {
            NotGuarded::NoVariant(step, ref why, not_disabled) => {
                format!("`{}` {why}{not_disabled}", self.label(step))
            }
            NotGuarded::TransferNode(step) => {
                format!("`{}` is done by a node of the driver's", self.label(step))
            }
            NotGuarded::LibraryStep(step, ref why, not_disabled) => {
                format!(
                    "`{}` is a library's work{why}{not_disabled}",
                    self.label(step)
                )
            }
            NotGuarded::ConditionalNode(region) => {
                format!("`{}` is a conditional node", self.label(region))
            }
            NotGuarded::Loop(region) => format!("`{}` is a loop", self.label(region)),
            NotGuarded::HostWork(ref why) => self.needs_host(why),
            NotGuarded::ConditionInHostMemory => "its condition is in host memory".into(),
            NotGuarded::SwitchedOff => "that is switched off".into(),
            NotGuarded::SlowToSkip { kernels, skip } => {
                format!(
                    "skipping its {} would take about {skip:.0} µs",
                    counted(kernels, "kernel")
                )
            }
            NotGuarded::SlowToRun(time) => format!("guards would add about {time:.0} µs to a trip"),
            NotGuarded::MeasuredSlower => "runs with guards were slower".into(),
            NotGuarded::LongBody(nodes) => format!("its {nodes} nodes hide the cost of a round"),
            NotGuarded::LargePlan => "the plan is large enough".into(),
        }
    }

    pub(super) fn needs_host(&self, why: &NeedsHost) -> String {
        match *why {
            NeedsHost::Stepwise => "steps run one at a time".into(),
            NeedsHost::DecidedByHost => "a host step decides it".into(),
            NeedsHost::HostStep(step) => format!("`{}` is a host step", self.label(step)),
            NeedsHost::HostRegion(region) => format!("`{}` runs on the host", self.label(region)),
            NeedsHost::CooperativeLaunch(step) => format!(
                "`{}` is cooperative, which a conditional node refuses before {}",
                self.label(step),
                Cuda(Feature::CooperativeKernelsInBodies)
            ),
            NeedsHost::LibraryStep(step) => {
                format!("no conditional node can hold `{}`", self.label(step))
            }
            NeedsHost::OldDriver => {
                let (major, minor) = self.cx.layout.target.driver;
                format!(
                    "conditional nodes need {}, and this is {major}.{minor}",
                    Cuda(Feature::ConditionalNodes)
                )
            }
            NeedsHost::DriverRefused(ref words) => {
                format!("the driver refused the conditional nodes ({words})")
            }
        }
    }
}

impl Display for Measurement {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match *self {
            Self::BelowPlainLaunches { time, least } => write!(
                f,
                "a run took {time:.0} µs, and a plain graph needs {least:.0} µs for its launches alone"
            ),
            Self::Trial {
                tried,
                against,
                ratio,
                won,
            } => {
                match ratio {
                    Some(ratio) => {
                        write!(f, "runs {tried} took {ratio:.2} times as long as {against}")
                    }
                    None => write!(
                        f,
                        "runs {tried} and runs {against} differed too much to compare"
                    ),
                }?;
                write!(f, "; it goes on {}", if won { tried } else { against })
            }
        }
    }
}

impl Display for Strategy {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(match (self.guards, self.dependent_launch) {
            (true, true) => "with guards and overlap",
            (true, false) => "with guards alone",
            (false, true) => "with overlap alone",
            (false, false) => "with plain kernels",
        })?;
        f.write_str(if self.fusion { ", fused" } else { "" })
    }
}

/// What follows the kernel's name in a sentence.
impl Display for NoVariant {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        const CANNOT: &str = "cannot be given a prologue";
        match self {
            Self::NoPtx => write!(f, "has no PTX"),
            Self::NotRecovered(why) => write!(f, "has no PTX that can be used: {why}"),
            Self::CannotIdentify => write!(
                f,
                "has no PTX, since finding that needs {}",
                Cuda(Feature::ModuleContents)
            ),
            Self::RecoverySwitchedOff => {
                write!(f, "has no PTX, since finding that is switched off")
            }
            Self::LaunchAttributes => write!(
                f,
                "was launched with attributes, such as clusters or a priority"
            ),
            Self::NotAKernel => write!(f, "is done by a node of the driver's"),
            Self::Unmodified => write!(f, "is to be launched unmodified"),
            Self::Unsuitable(refusal) => write!(f, "{CANNOT}: {refusal}"),
            Self::PtxTooNew => write!(f, "{CANNOT}: its PTX is too new for this driver"),
            Self::DriverRefused => write!(f, "{CANNOT}: the driver refuses the rewritten PTX"),
            Self::DoesNotFit => write!(f, "would not fit this launch with a prologue"),
        }
    }
}

/// What follows the words "a library's work".
impl Display for NotLifted {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Opaque => Ok(()),
            Self::Node(name, why) => write!(f, ", whose `{}` {why}", super::nodes::shortened(name)),
            Self::NotAChain => write!(f, ", whose nodes run side by side"),
            Self::Varies => write!(
                f,
                ", whose kernels or shapes differ from capture to capture"
            ),
        }
    }
}

/// What follows the reason why a step has no guard.
impl Display for NotDisabled {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        const CANNOT: &str = ", and the device cannot disable";
        match self {
            Self::OldDriver => write!(
                f,
                "{CANNOT} it before {}",
                Cuda(Feature::DeviceUpdatableNodes)
            ),
            Self::DriverRefused => write!(
                f,
                ", and the driver has refused to let the device disable it"
            ),
            Self::Exported => write!(f, "{CANNOT} it in a graph of yours"),
            Self::Opaque => Ok(()),
            Self::Holds(kind) => write!(f, "{CANNOT} {kind}"),
            Self::ProgrammaticEdges => write!(f, "{CANNOT} kernels that overlap"),
            Self::Clusters => write!(f, "{CANNOT} kernels that run in clusters"),
        }
    }
}

impl Display for Placement {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Anywhere => write!(f, "anywhere"),
            Self::TopLevel(why) => write!(f, "in no conditional node: {why}"),
            Self::Standalone(why @ Standalone::Eager) => {
                write!(f, "called between segments: {why}")
            }
            Self::Standalone(why) => write!(f, "a segment of its own: {why}"),
        }
    }
}

impl Display for NotInConditional {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Holds(kind) => write!(f, "it holds {kind}"),
            Self::GraphMixing => write!(
                f,
                "it holds event nodes, which NCCL leaves out with NCCL_GRAPH_MIXING_SUPPORT=0"
            ),
            Self::ArrayCopy => write!(f, "it copies to or from a CUDA array"),
            Self::DriverRefused(words) => write!(f, "the driver refuses it there ({words})"),
        }
    }
}

impl Display for Standalone {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let why = match self {
            Self::Eager => return write!(f, "it is eager"),
            Self::Holds(kind) => return write!(f, "it holds {kind}"),
            Self::NotCloned => return write!(f, "the driver could not copy it"),
            Self::Allocates(why) => why,
        };
        match why {
            KeptAllocations::CannotDisable => {
                write!(f, "it allocates, and has nodes that cannot be switched off")
            }
            KeptAllocations::Borrowed => {
                write!(f, "it allocates, and its graph was imported, not adopted")
            }
            KeptAllocations::SwitchedOff => write!(f, "it allocates, and hoisting is switched off"),
            KeptAllocations::OldDriver => write!(
                f,
                "it allocates, and hoisting that needs {}",
                Cuda(Feature::DisabledNodes)
            ),
            KeptAllocations::Failed(words) => {
                write!(f, "its allocations cannot be hoisted: {words}")
            }
        }
    }
}
