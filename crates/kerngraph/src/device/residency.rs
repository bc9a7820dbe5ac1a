//! What a device must be told before a large launch, and how many clusters it holds at once.

use kerngraph_driver::{self as driver, CallErrorKind, Function, FunctionAttributes, KernelLaunch};
use kerngraph_plan::Target;
use kerngraph_plan::diagnostic::{Location, StepDiagnostic};
use kerngraph_plan::launch::{
    self, LARGEST_CLUSTER, Launcher, PLAIN_SHARED_BYTES, PORTABLE_CLUSTER, cluster_blocks,
};
use kerngraph_plan::occupancy::{BlockShape, KernelForm, Occupancy, OccupancyQuery};
use kerngraph_plan::step;

use super::Device;
use super::kernel::{Code, Kernel};
use crate::error::{Error, ErrorKind, Result};

/// An H100 puts no more blocks of a cluster launch on a multiprocessor, however small they are.
const CLUSTERED_BLOCKS_ON_EACH: u64 = 8;

/// How clusters of one size fill a device, from [`Device::residency`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Residency {
    /// The blocks in a cluster.
    pub cluster_blocks: usize,
    /// The most such clusters that run at once.
    pub clusters: usize,
    /// The multiprocessors that they leave with no block. Where several blocks fit on one, it is
    /// the room that is left, in whole multiprocessors: the GPU may spread the blocks more thinly.
    pub idle_multiprocessors: usize,
}

impl Device {
    /// How many clusters of a kernel run at once, for each cluster size that the kernel allows,
    /// when a block has this many threads and bytes of dynamic shared memory.
    ///
    /// A cluster lies within one group of multiprocessors, and the groups differ from chip to chip,
    /// so most sizes leave some idle. The reference device has no groups.
    ///
    /// # Errors
    /// No cluster of such blocks can be launched. The [mistakes](Error::mistakes) say why.
    #[track_caller]
    pub fn residency(
        &self,
        kernel: &Kernel,
        threads: usize,
        shared_bytes: usize,
    ) -> Result<Vec<Residency>> {
        let (code, facts, target) = (&*kernel.0, &kernel.0.facts, &self.0.target);
        if facts.device != self.id() {
            return Err(Error::invalid(format!(
                "kernel `{}` belongs to another device: ask the one that loaded it",
                facts.name
            )));
        }
        let [threads, shared_bytes] =
            [threads, shared_bytes].map(|size| i64::try_from(size).unwrap_or(i64::MAX));
        let exact = facts
            .required_block
            .filter(|&b| cluster_blocks(b) == threads);
        let shape = |cluster: [u32; 3]| step::Shape {
            grid: cluster.map(i64::from),
            block: exact.map_or([threads, 1, 1], |block| block.map(i64::from)),
            shared_bytes,
            cluster: Some(cluster),
            cooperative: false,
        };
        let smallest = shape(facts.required_cluster.unwrap_or([1; 3]));
        let verdict = launch::judge(facts, target, Launcher::Kerngraph, &smallest, &|_| None);
        if !verdict.broken.is_empty() {
            let location = std::panic::Location::caller();
            let diagnostics = verdict
                .diagnostics(&facts.name)
                .into_iter()
                .map(|diagnostic| StepDiagnostic {
                    diagnostic,
                    label: facts.name.clone(),
                    path: "a residency query".into(),
                    location: Location::Rust(location),
                });
            return Err(Error::of_diagnostics(
                ErrorKind::InvalidInput,
                diagnostics.collect(),
            ));
        }

        let largest = facts.max_cluster.unwrap_or(u32::MAX).min(LARGEST_CLUSTER);
        let sizes = match facts.required_cluster {
            Some(required) => vec![required],
            None => (1..=largest).map(|blocks| [blocks, 1, 1]).collect(),
        };
        let blocks = |cluster: Option<[u32; 3]>| {
            let block = BlockShape::of(facts, &smallest)?;
            code.resident_blocks(None, BlockShape { cluster, ..block })
        };
        let resident = |sides| blocks(Some(sides)).unwrap_or(0) / cluster_blocks(sides) as u64;
        let counts: Vec<_> = sizes.into_iter().map(|s| (s, resident(s))).collect();
        let multiprocessors = u64::from(target.multiprocessors);
        let each = (blocks(None).unwrap_or(0) / multiprocessors).clamp(1, CLUSTERED_BLOCKS_ON_EACH);
        let row = |(sides, clusters): ([u32; 3], u64)| {
            let blocks = cluster_blocks(sides) as u64;
            let busy = (clusters * blocks).div_ceil(each);
            Residency {
                cluster_blocks: blocks as usize,
                clusters: clusters as usize,
                idle_multiprocessors: multiprocessors.saturating_sub(busy) as usize,
            }
        };
        Ok(counts.into_iter().map(row).collect())
    }
}

/// Whether the driver takes the grid of a kernel that has no PTX in clusters. No attribute says
/// so, but only then is a grid of one legal for clusters of several blocks.
pub(super) fn grid_counts_clusters((function, facts): (&Function, &FunctionAttributes)) -> bool {
    let one = KernelLaunch {
        function,
        grid: [1; 3],
        block: [1; 3],
        shared_bytes: 0,
        cluster: facts.required_cluster,
        cooperative: false,
        params: &[],
    };
    let ask = || {
        function
            .allow_large_clusters()
            .and_then(|()| function.max_active_clusters(&one))
    };
    facts.required_cluster.is_some() && !facts.cluster_size_must_be_set && ask().is_ok()
}

impl Code {
    /// Tells the driver that a form of this kernel may be launched in this shape.
    pub fn opt_in(
        &self,
        function: &Function,
        shape: step::Shape<u32>,
    ) -> driver::Result<step::Shape<u32>> {
        let facts = &self.facts;
        if facts.static_shared_bytes.saturating_add(shape.shared_bytes) > PLAIN_SHARED_BYTES {
            function.allow_dynamic_shared(shape.shared_bytes)?;
        }
        let cluster = shape.cluster.or(facts.required_cluster);
        if cluster.is_some_and(|sides| cluster_blocks(sides) > PORTABLE_CLUSTER.into()) {
            function.allow_large_clusters()?;
        }
        Ok(shape)
    }
}

/// Runs a check of the planner's, answers the occupancy queries that it leaves open, and repeats it
/// until it leaves none.
pub(crate) fn with_occupancy<T>(mut check: impl FnMut(&mut Occupancy) -> T) -> T {
    let mut occupancy = Occupancy::default();
    loop {
        let result = check(&mut occupancy);
        if !occupancy.answer(resident_blocks) {
            return result;
        }
    }
}

/// Answers an occupancy query of the planner's.
pub(super) fn resident_blocks(query: &OccupancyQuery) -> Option<u64> {
    Code::of(&*query.kernel).resident_blocks(query.form, query.block)
}

impl Code {
    /// How many blocks of this shape the device holds at once, if the driver tells.
    fn resident_blocks(&self, form: KernelForm, shape: BlockShape) -> Option<u64> {
        let BlockShape {
            block,
            shared_bytes,
            cluster,
        } = shape;
        let in_cluster = cluster.map_or(1, cluster_blocks) as u64;
        let Some(function) = self.function(form) else {
            // The reference device is an H100 whose clusters may lie anywhere.
            let h100 = Target::h100(0, (13, 0));
            let by_threads = h100.threads_per_multiprocessor / shape.threads().max(64);
            let blocks =
                h100.multiprocessors * by_threads.min(h100.shared_bytes / shared_bytes.max(1));
            return Some(u64::from(blocks).checked_div(in_cluster)? * in_cluster);
        };
        let Some(grid) = cluster else {
            let allowed = function.allow_dynamic_shared(shared_bytes);
            let each =
                allowed.and_then(|()| function.max_active_blocks(shape.threads(), shared_bytes));
            return Some(answer(each)? * u64::from(function.context().properties().sm_count));
        };
        let cooperative = false;
        let clusters = self
            .opt_in(
                function,
                step::Shape {
                    grid,
                    block,
                    shared_bytes,
                    cluster,
                    cooperative,
                },
            )
            .and_then(|_| {
                function.max_active_clusters(&KernelLaunch {
                    function,
                    grid,
                    block,
                    shared_bytes,
                    cluster,
                    cooperative,
                    params: &[],
                })
            });
        Some(answer(clusters)? * in_cluster)
    }
}

/// How many fit, from a question to the driver. A launch that it refuses to consider fits nowhere.
/// Any other failure says nothing about the launch, which is then left to the driver to judge.
fn answer(count: kerngraph_driver::Result<u32>) -> Option<u64> {
    use CallErrorKind::{InvalidValue, LaunchRefused, NotSupported};
    match count.as_ref().err().and_then(driver::Error::call_kind) {
        None | Some(InvalidValue | LaunchRefused | NotSupported) => Some(count.unwrap_or(0).into()),
        Some(_) => None,
    }
}
