//! Lifting: the kernels of a capture become ordinary launches, if their PTX is known.
//!
//! A lifted node takes its argument bytes from its capture, and is taken to touch all that its step
//! declares. From then on it gets guards, dependent launch, timers and fusion as any launch does.
//! A node that cannot be lifted stays a clone.

use std::ops::Range;
use std::sync::Arc;

use index_vec::IndexVec;
use smallvec::SmallVec;

use crate::capture::CaptureInfo;
use crate::ids::{CaptureId, NativeId};
use crate::ir::PlannedCapture;
use crate::native::{ArgumentBytes, NativeNode, NativeWork};
use crate::program::{Layout, Span};
use crate::reason::{NoVariant, NotLifted};
use crate::size::Size;
use crate::step::{Access, Arg, Derived, Launch, LaunchSource, LibraryStep, Mode, Shape};
use crate::target::{Kernel, KernelId};

/// A launch that does what a captured node does.
#[derive(Clone, Debug)]
pub struct RecordedLaunch {
    pub kernel: Arc<dyn Kernel>,
    pub shape: Shape<u32>,
    pub arguments: ArgumentBytes,
}

/// For each node of a capture, its launch or why it has none.
pub type RecordedLaunches = Arc<IndexVec<NativeId, Result<RecordedLaunch, NoVariant>>>;

/// For each node of a capture, the positions among its step's accesses of those that it is proved
/// not to write.
pub type Unwritten = IndexVec<NativeId, SmallVec<[u32; 2]>>;

/// The launches of a capture, if it can be lifted.
pub(crate) fn liftable(info: &CaptureInfo) -> Result<RecordedLaunches, NotLifted> {
    let (Some(graph), Some(launches)) = (&info.nodes, &info.launches) else {
        return Err(NotLifted::Opaque);
    };
    let first_without = launches.iter_enumerated().find_map(|(at, launch)| {
        let why = launch.as_ref().err()?.clone();
        Some(NotLifted::Node(graph.nodes[at].work.name().into(), why))
    });
    match first_without {
        Some(why) if launches.iter().all(Result::is_err) => Err(why),
        _ if launches.is_empty() => Err(NotLifted::Opaque),
        _ if !graph.is_chain() => Err(NotLifted::NotAChain),
        _ => Ok(launches.clone()),
    }
}

/// Whether two captures launch the same kernels in the same shapes.
pub(crate) fn are_alike(first: &RecordedLaunches, second: &RecordedLaunches) -> bool {
    fn key(it: &Result<RecordedLaunch, NoVariant>) -> Option<(KernelId, &Shape<u32>)> {
        (it.as_ref().ok()).map(|it| (KernelId::of(&it.kernel), &it.shape))
    }
    first.iter().map(key).eq(second.iter().map(key))
}

/// Whether the launches of two captures touch the same bytes with the same threads, so that what has been
/// proved of one holds for the other.
pub fn have_equal_footprints(first: &RecordedLaunches, second: &RecordedLaunches) -> bool {
    let mut pairs = first.iter().flatten().zip(second.iter().flatten());
    are_alike(first, second) && pairs.all(|(a, b)| a.keeps_footprint_with(&b.arguments))
}

impl PlannedCapture {
    /// Whether another recording of the step, a chain of these nodes, differs from the plan's only in
    /// arguments of lifted kernels on which no footprint depends. The plan then holds for it as it is.
    pub fn admits(&self, recorded: &[NativeNode]) -> bool {
        let info = self.known.as_ref().map(|known| &known.info);
        let Some((graph, launches)) =
            info.and_then(|it| it.nodes.as_ref().zip(it.launches.as_ref()))
        else {
            return false;
        };
        let mut all = graph.nodes.iter().zip(launches.iter()).zip(recorded);
        self.is_lifted
            && graph.nodes.len() == recorded.len()
            && all.all(
                |((old, launch), new)| match (&old.work, &new.work, launch) {
                    (NativeWork::Kernel(old), NativeWork::Kernel(new), Ok(launch)) => {
                        (old.function, &old.shape, old.attributes)
                            == (new.function, &new.shape, new.attributes)
                            && (new.arguments.as_ref())
                                .is_some_and(|it| launch.keeps_footprint_with(it))
                    }
                    (old, new, launch) => launch.is_ok() && old == new,
                },
            )
    }

    /// Gives its lifted kernels the arguments of a recording that it [admits](Self::admits).
    pub fn take_arguments(&mut self, recorded: impl Iterator<Item = NativeNode>) {
        let launches = (self.known.as_mut()).and_then(|known| known.info.launches.as_mut());
        let launches = launches
            .into_iter()
            .flat_map(|all| Arc::make_mut(all).iter_mut());
        for (launch, node) in launches.zip(recorded) {
            if let (Ok(launch), NativeWork::Kernel(kernel)) = (launch, node.work)
                && let Some(arguments) = kernel.arguments
            {
                launch.arguments = arguments;
            }
        }
    }
}

/// Finds the nodes that leave a region's condition alone, although their step declares that it writes
/// it. Such a node can test the condition itself. `addresses` has those of each access of the step.
pub(crate) fn unwritten(
    layout: &Layout,
    step: &LibraryStep<Span>,
    addresses: &[Range<u64>],
    launches: &RecordedLaunches,
) -> Unwritten {
    let accesses = (0..).zip(step.operands().accesses().zip(addresses));
    let conditions = Vec::from_iter(
        accesses.filter(|(_, (it, _))| it.mode.writes() && layout.root(it.at.root).tested),
    );
    let of_launch = |launch: &RecordedLaunch| {
        let ptx = (launch.kernel.facts().ptx.as_ref()).filter(|_| !conditions.is_empty())?;
        let args = Vec::from_iter(launch.arguments.iter());
        let footprint = ptx.footprint([launch.shape.grid, launch.shape.block], &args, Vec::new());
        let kept = (conditions.iter()).filter(|(_, (_, range))| !footprint.may_write(range));
        Some(kept.map(|(position, _)| *position).collect())
    };
    (launches.iter())
        .map(|launch| launch.as_ref().ok().and_then(of_launch).unwrap_or_default())
        .collect()
}

impl RecordedLaunch {
    fn keeps_footprint_with(&self, others: &ArgumentBytes) -> bool {
        let mut arguments = self.arguments.iter().zip(others.iter()).enumerate();
        (self.kernel.facts().ptx.as_ref())
            .is_some_and(|ptx| arguments.all(|(at, (a, b))| ptx.are_equivalent(at, a, b)))
    }

    /// The launch for this node of a capture of `step`.
    pub(crate) fn lifted(
        &self,
        (capture, node): (CaptureId, NativeId),
        step: &LibraryStep<Span>,
        unwritten: &[u32],
    ) -> Launch<Span> {
        let argument = |(position, bytes): (u32, &[u8])| {
            Arg::Derived(Derived::Recorded {
                capture,
                node,
                position,
                bytes: bytes.len() as u32,
            })
        };
        let access = |(position, access): (u32, &Access<Span>)| match unwritten.contains(&position)
        {
            true => Access::new(access.at.clone(), Mode::Read),
            false => access.clone(),
        };
        Launch {
            kernel: self.kernel.clone(),
            shape: self.shape.map(|&size| Size::of(size)),
            args: (0..).zip(self.arguments.iter()).map(argument).collect(),
            indirect: (0..).zip(step.operands().accesses()).map(access).collect(),
            source: LaunchSource::Captured(capture, node),
        }
    }
}
