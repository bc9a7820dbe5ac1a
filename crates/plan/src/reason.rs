//! What the planner has decided for each region, and why.
//!
//! A reason is data. It becomes words only in `print/reasons.rs`.

use std::sync::Arc;

use index_vec::IndexVec;
use kerngraph_ptx::access::Site;

use crate::capture::Placement;
use crate::ids::{BranchId, LoopId, OriginId};
use crate::placement::NodeKind;
use crate::tuning::LoopCost;

/// The result of the choose pass.
#[derive(Debug, Default)]
pub struct Decisions {
    pub branches: IndexVec<BranchId, BranchDecision>,
    pub loops: IndexVec<LoopId, LoopDecision>,
    /// The library steps that may not go everywhere.
    pub libraries: Vec<(OriginId, Placement)>,
    /// The regions of one block that do not go inside a kernel.
    pub outside_kernels: Vec<(OriginId, NotFused)>,
    /// About how many nodes the plan will have.
    pub nodes: u64,
}

#[derive(Clone, Debug)]
pub struct BranchDecision {
    pub origin: OriginId,
    pub form: BranchForm,
    /// For each arm, whether it does anything.
    pub live: Vec<bool>,
}

#[derive(Clone, Debug)]
pub enum BranchForm {
    /// No arm does anything.
    Empty,
    /// One block tests the condition and runs the arm.
    InKernel,
    /// The arms follow each other as guarded kernels. Skipping all takes about this many microseconds.
    Guarded {
        skip: f64,
    },
    /// The one live arm is the body of an if node.
    IfNode(NotGuarded),
    /// Each live arm has an if node, since the driver has no switch nodes.
    IfNodePerArm {
        why: NotGuarded,
        is_switch: bool,
    },
    SwitchNode(NotGuarded),
    /// The host chooses the arm. `not_guarded` is left out where it would add nothing to `why`.
    Host {
        why: NeedsHost,
        not_guarded: Option<NotGuarded>,
    },
}

#[derive(Clone, Debug)]
pub struct LoopDecision {
    pub origin: OriginId,
    pub unrolling: Unrolling,
    pub reason: UnrollReason,
    /// Why no while node can hold its body.
    pub needs_host: Option<NeedsHost>,
    /// `None` if its form does not depend on its trip counts.
    pub cost: Option<LoopCost>,
}

/// How a loop's trips are laid out: some copies of the body once, and then a round of copies that
/// repeats.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Unrolling {
    /// Copies of the body before the first round.
    pub peeled: u32,
    /// Copies in a round, or 0 if nothing repeats.
    pub copies: u32,
    /// Copies past the last trip are skipped by their kernels' guards.
    pub guarded: bool,
    /// The host launches the rounds.
    pub on_host: bool,
}

#[derive(Clone, Debug)]
pub enum UnrollReason {
    /// The number of trips is a constant.
    Counted(u64),
    /// One block runs all trips.
    InKernel,
    NotUnrolled(NotGuarded),
    /// The cost model has chosen, for the counts of earlier runs or else for those that the user expects.
    Tuned {
        expected: Option<u64>,
    },
}

/// Why a region does not run as guarded kernels. An origin is the step or region in it that is the cause.
#[derive(Clone, Debug, PartialEq)]
pub enum NotGuarded {
    NoVariant(OriginId, NoVariant, NotDisabled),
    /// A copy or fill that is no kernel.
    TransferNode(OriginId),
    LibraryStep(OriginId, NotLifted, NotDisabled),
    ConditionalNode(OriginId),
    Loop(OriginId),
    /// A host step, or a region that the host drives.
    HostWork(NeedsHost),
    ConditionInHostMemory,
    SwitchedOff,
    /// Skipping so many kernels would take so many microseconds.
    SlowToSkip {
        kernels: u64,
        skip: f64,
    },
    /// The guards would add so many microseconds to kernels that run.
    SlowToRun(f64),
    /// Runs without guards were measured, and were faster.
    MeasuredSlower,
    /// A body of so many nodes takes much longer than a round of a while node.
    LongBody(u64),
    /// Unrolling has added as many nodes to the plan as it may.
    LargePlan,
}

/// Why the host must drive a region. An origin is the step or region in it that is the cause.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum NeedsHost {
    Stepwise,
    DecidedByHost,
    HostStep(OriginId),
    HostRegion(OriginId),
    CooperativeLaunch(OriginId),
    LibraryStep(OriginId),
    /// The driver has no conditional nodes.
    OldDriver,
    /// The driver has refused a plan with conditional nodes, in these words.
    DriverRefused(Arc<str>),
}

/// Why a kernel cannot be launched with the prologue.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum NoVariant {
    NoPtx,
    /// nvcc has built it, and its PTX cannot be used.
    NotRecovered(kerngraph_fatbin::Unusable),
    /// The driver is too old to tell which of the program's kernels it is.
    CannotIdentify,
    RecoverySwitchedOff,
    /// It was captured with clusters, a priority or another attribute that a launch of ours lacks.
    LaunchAttributes,
    /// It is a captured copy or fill that no kernel of ours does.
    NotAKernel,
    /// The user has asked for that.
    Unmodified,
    /// Its PTX does something that a variant would change.
    Unsuitable(kerngraph_ptx::Refusal),
    PtxTooNew,
    /// The driver did not compile the variant.
    DriverRefused,
    /// The variant needs more registers, and this launch leaves no room for them.
    DoesNotFit,
}

/// Why a kernel of ours cannot disable a step's nodes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NotDisabled {
    OldDriver,
    DriverRefused,
    /// Its nodes go into a graph of the user's, which we cannot upload.
    Exported,
    /// The nodes of the capture are not known, or it cannot go everywhere.
    Opaque,
    Holds(NodeKind),
    /// A kernel of the capture starts before the one in front of it has ended.
    ProgrammaticEdges,
    /// A kernel runs in clusters. On driver 580, enabling its node from the device multiplies its grid.
    Clusters,
}

/// Why no conditional node can hold a library step.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum NotInConditional {
    Holds(NodeKind),
    ArrayCopy,
    /// Nothing but the event nodes that NCCL adds with its graph mixing on.
    GraphMixing,
    /// The driver has refused it there, in these words.
    DriverRefused(Arc<str>),
}

/// Why no segment can hold a library step.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Standalone {
    Eager,
    Holds(NodeKind),
    /// The driver could not clone the imported graph.
    NotCloned,
    Allocates(KeptAllocations),
}

/// Why a graph's allocations are not hoisted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum KeptAllocations {
    /// Hoisting runs the graph once with its work disabled, and some node cannot be disabled.
    CannotDisable,
    Borrowed,
    SwitchedOff,
    OldDriver,
    /// Hoisting was tried, and failed with these words.
    Failed(Arc<str>),
}

/// Why the nodes of a capture are clones, and not launches of ours.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum NotLifted {
    /// Its nodes are not known, or lifting is off.
    Opaque,
    /// The node of this name has no variant.
    Node(Arc<str>, NoVariant),
    /// Some of its nodes run side by side.
    NotAChain,
    /// Two of its captures differ in their kernels or shapes.
    Varies,
}

/// Why steps are not one kernel. An origin is the step that is the cause.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum NotFused {
    NoVariant(OriginId, NoVariant),
    Kernel(OriginId, kerngraph_ptx::fuse::CannotFuse),
    CooperativeOrCluster(OriginId),
    VariableBlock(OriginId),
    EmptyOrUnknown(OriginId),
    OtherShape,
    /// One block may touch bytes that another writes. Unless `understood`, that is only not ruled out.
    SharedAcrossBlocks {
        accesses: Arc<[(OriginId, Site); 2]>,
        understood: bool,
    },
    LosesReadOnlyLoads(OriginId, Arc<Site>),
    Watchdog,
    TooLarge,
    TooManyKernels,
    /// Generating or compiling it has failed with these words.
    NotCompiled(Arc<str>),
}
