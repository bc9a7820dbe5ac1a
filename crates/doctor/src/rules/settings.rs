//! Settings of a launch that a node or an update loses with no error.

use kerngraph_plan::launch::sides;

use super::executables::Step;
use super::{Found, Site};
use crate::finding::{Certainty, Code};
use crate::record::{ClusterGrid, Work};

/// The driver on which an update has been seen to keep the old cluster size.
const KEEPS_CLUSTERS: (u32, u32) = (13, 0);

/// A captured node has the size that the program gave its launch, so only one made by hand counts.
pub fn shared_memory(step: &Step) -> Option<Found> {
    let (Work::Kernel(kernel), Some(made)) = (&step.work, step.made_by_hand()) else {
        return None;
    };
    let eager = kernel.eager.as_ref()?.least_shared_bytes;
    (kernel.shared_bytes == 0 && eager > 0).then(|| {
        let message = format!(
            "this node gives {} no dynamic shared memory, but each of its launches had at least {eager} bytes",
            step.work.words()
        );
        Found::warning(Code::LaunchSettingLost, made, message)
            .hint(Certainty::Likely, "the kernel may need none with these arguments")
            .help("set sharedMemBytes in the node's parameters")
    })
}

/// A kernel with `__block_size__` takes its grid in clusters, in a node as in a launch.
pub fn cluster_grid(step: &Step) -> Option<Found> {
    let (Work::Kernel(kernel), Some(made)) = (&step.work, step.made_by_hand()) else {
        return None;
    };
    let grid = kernel.eager.as_ref()?.grid.as_ref()?;
    let ClusterGrid {
        launched,
        node,
        cluster,
    } = *grid;
    (cluster > 1 && launched.checked_mul(cluster) == Some(node)).then(|| {
        let message = format!(
            "this node gives {} a grid of {node}, which is that of its launches, {launched}, times its cluster size",
            step.work.words()
        );
        Found::warning(Code::LaunchSettingLost, made, message)
            .hint(Certainty::Likely, "the larger grid may be meant")
            .help("give a node the grid that a launch has: for a kernel with __block_size__ both count clusters")
    })
}

/// An update has succeeded. It pairs steps by position.
pub fn cluster_size(
    old: &[Step],
    new: &[Step],
    update: &Site,
    driver: (u32, u32),
) -> Option<Found> {
    old.iter().zip(new).find_map(|(old, new)| {
        let (Work::Kernel(was), Work::Kernel(is)) = (&old.work, &new.work) else {
            let mut inner = old.inner.iter().zip(&new.inner);
            return inner.find_map(|(old, new)| cluster_size(old, new, update, driver));
        };
        let sizes = [was.cluster_size(), is.cluster_size()];
        if sizes[0] == sizes[1] || is.compiled_cluster {
            return None;
        }
        let [kept, wanted] = sizes.map(|size| size.map_or("no clusters".into(), |it| format!("clusters of {}", sides(it))));
        let message = format!("the update succeeds, but {} still runs in {kept}, not in {wanted}", new.work.words());
        let finding = Found::error(Code::LaunchSettingLost, update, message)
            .related(&new.made, "the new node was made here")
            .help("instantiate the graph again when a cluster size changes");
        Some(match driver == KEEPS_CLUSTERS && was.name == is.name && !sizes.contains(&None) {
            true => finding,
            false => finding.hint(
                Certainty::Likely,
                "it has been seen only on the driver of CUDA 13.0, for one kernel that goes from one size to another",
            ),
        })
    })
}
