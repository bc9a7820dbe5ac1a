//! What a device must be told before a large launch, and how many clusters it holds at once.

use kerngraph_driver::{self as driver, CallErrorKind, Function, FunctionAttributes, KernelLaunch};
use kerngraph_plan::launch::{
    self, LARGEST_CLUSTER, Launcher, PLAIN_SHARED_BYTES, PORTABLE_CLUSTER, cluster_blocks,
};
use kerngraph_plan::problem::{Location, Problem};
use kerngraph_plan::step;
use kerngraph_plan::target::Kernel as _;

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
            let problems = verdict
                .faults(&facts.name)
                .into_iter()
                .map(|fault| Problem {
                    fault,
                    label: facts.name.clone(),
                    path: "a residency query".into(),
                    location: Location::Rust(location),
                });
            return Err(Error::of_problems(
                ErrorKind::InvalidInput,
                problems.collect(),
            ));
        }

        let largest = facts.max_cluster.unwrap_or(u32::MAX).min(LARGEST_CLUSTER);
        let sizes = match facts.required_cluster {
            Some(required) => vec![required],
            None => (1..=largest).map(|blocks| [blocks, 1, 1]).collect(),
        };
        let resident = |sides| clusters(code, &shape(sides), sides, false).unwrap_or(0);
        let counts: Vec<_> = sizes.into_iter().map(|s| (s, resident(s))).collect();
        let multiprocessors = u64::from(target.multiprocessors);
        let plain = code.resident_blocks(threads as u32, shared_bytes as u32, false);
        let each = (plain.unwrap_or(0) / multiprocessors).clamp(1, CLUSTERED_BLOCKS_ON_EACH);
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

/// The driver's count of resident clusters. The reference device lets clusters lie anywhere.
pub(super) fn clusters(
    code: &Code,
    shape: &step::Shape<i64>,
    sides: [u32; 3],
    prologue: bool,
) -> Option<u64> {
    let threads = u32::try_from(shape.threads()).ok()?;
    let shape = step::Shape {
        grid: sides,
        cluster: Some(sides),
        ..shape.map(|&size| u32::try_from(size).unwrap_or(u32::MAX))
    };
    let Some(function) = code.function(prologue) else {
        let blocks = code.resident_blocks(threads, shape.shared_bytes, prologue)?;
        return blocks.checked_div(cluster_blocks(sides) as u64);
    };
    let count = code.opt_in(function, shape).and_then(|shape| {
        function.max_active_clusters(&KernelLaunch {
            function,
            grid: shape.grid,
            block: shape.block,
            shared_bytes: shape.shared_bytes,
            cluster: shape.cluster,
            cooperative: false,
            params: &[],
        })
    });
    answer(count)
}

/// How many fit, from a question to the driver. A launch that it refuses to consider fits nowhere.
/// Any other failure says nothing about the launch, which is then left to the driver to judge.
pub(super) fn answer(count: kerngraph_driver::Result<u32>) -> Option<u64> {
    use CallErrorKind::{InvalidValue, LaunchRefused, NotSupported};
    match count.as_ref().err().and_then(driver::Error::call_kind) {
        None | Some(InvalidValue | LaunchRefused | NotSupported) => Some(count.unwrap_or(0).into()),
        Some(_) => None,
    }
}
