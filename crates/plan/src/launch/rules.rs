//! The rules themselves, in the order in which they are reported.

use super::{
    Broken, LARGEST_CLUSTER, Launcher, PLAIN_SHARED_BYTES, PORTABLE_CLUSTER, Resident, Rule,
    Verdict, cluster_blocks, sides, threads_by_registers, volume,
};
use crate::diagnostic::counted;
use crate::features::Feature;
use crate::step::Shape;
use crate::target::{KernelFacts, Target};

const AXES: [char; 3] = ['x', 'y', 'z'];

pub(super) struct Rules<'a> {
    pub kernel: &'a KernelFacts,
    pub target: &'a Target,
    pub launcher: Launcher,
    pub resident: Resident<'a>,
}

impl Verdict {
    fn refuse(&mut self, rule: Rule, value: i64, limit: impl Into<i64>, text: [String; 3]) {
        let [how, why, help] = text;
        self.broken.push(Broken {
            rule,
            value,
            limit: limit.into(),
            how,
            why,
            help,
        });
    }
}

fn in_clusters(cluster: [u32; 3]) -> String {
    format!("in clusters of {}", counted(sides(cluster), "block"))
}

impl Rules<'_> {
    pub fn apply(&self, shape: &Shape<i64>) -> Verdict {
        let mut verdict = Verdict::default();
        self.extents(shape, &mut verdict);
        self.threads(shape, &mut verdict);
        self.shared_memory(shape, &mut verdict);
        self.cluster(shape, &mut verdict);
        self.residency(shape, &mut verdict);
        verdict
    }

    pub fn most_threads(&self) -> u32 {
        self.kernel.max_threads.min(self.target.threads_per_block)
    }

    /// The longest sides of a grid, in blocks. Where the driver takes the grid in clusters, it
    /// divides its limits by the cluster's sides, and still holds the blocks against them.
    pub fn largest_grid(&self) -> [u32; 3] {
        super::in_driver_units(self.kernel, self.target.grid)
    }

    /// The dynamic shared memory that the device has room for.
    fn shared_room(&self) -> u32 {
        (self.target.shared_bytes).saturating_sub(self.kernel.static_shared_bytes)
    }

    /// The dynamic shared memory that the launcher may ask for.
    pub fn shared_allowed(&self) -> u32 {
        let plain = PLAIN_SHARED_BYTES.saturating_sub(self.kernel.static_shared_bytes);
        match self.launcher {
            Launcher::Kerngraph => self.shared_room(),
            Launcher::Program {
                dynamic_shared_bytes,
                ..
            } => dynamic_shared_bytes
                .unwrap_or(plain)
                .min(self.shared_room()),
        }
    }

    /// The largest cluster that the launcher may ask for.
    pub fn cluster_allowed(&self) -> u32 {
        match self.launcher {
            Launcher::Program {
                large_clusters: false,
                ..
            } => PORTABLE_CLUSTER,
            _ => LARGEST_CLUSTER,
        }
    }

    fn extents(&self, shape: &Shape<i64>, verdict: &mut Verdict) {
        let (target, fewest_blocks) = (self.target, self.launcher != Launcher::Kerngraph);
        let grid = (shape.grid, i64::from(fewest_blocks), self.largest_grid());
        let kinds = [
            (Rule::GridSize, "grid", grid),
            (Rule::BlockSize, "block", (shape.block, 1, target.block)),
        ];
        for (rule, what, (sides, least, most)) in kinds {
            for ((name, side), most) in AXES.into_iter().zip(sides).zip(most) {
                let fitting = side.clamp(least, most.into());
                if side != fitting {
                    let text = [
                        format!("with a {what} of {side} in {name}"),
                        format!("the device allows {least} to {most}"),
                        format!("keep it within {least}..={most}"),
                    ];
                    verdict.refuse(rule, side, fitting, text);
                }
            }
        }
    }

    /// Reports only the tightest bound on a block's threads, since meeting it meets the others.
    fn threads(&self, shape: &Shape<i64>, verdict: &mut Verdict) {
        let (kernel, threads) = (self.kernel, volume(shape.block.map(|side| side.max(0))));
        let how = || format!("with blocks of {}", counted(sides(shape.block), "thread"));
        if let Some(required) = kernel.required_block
            && required.map(i64::from) != shape.block
        {
            let text = [
                how(),
                format!("it was compiled for exactly {}", sides(required)),
                format!("use blocks of {}", sides(required)),
            ];
            return verdict.refuse(Rule::RequiredBlock, threads, cluster_blocks(required), text);
        }
        let most = self.most_threads();
        if threads <= most.into() {
            return;
        }
        let by_registers = kernel
            .registers
            .filter(|&registers| threads_by_registers(registers) <= most)
            .filter(|_| kernel.launch_bound != Some(most));
        let (rule, why, other_way) = match by_registers {
            _ if most == self.target.threads_per_block => (
                Rule::ThreadsPerBlock,
                format!("the device allows {most}"),
                "",
            ),
            Some(registers) => (
                Rule::Registers,
                format!("a thread has {registers} registers, which leaves room for {most}"),
                ", or cap the registers with __launch_bounds__",
            ),
            None => (
                Rule::LaunchBounds,
                format!("it was compiled with __launch_bounds__({most})"),
                ", or raise the bound",
            ),
        };
        let help = format!("use at most {most} threads in a block{other_way}");
        verdict.refuse(rule, threads, most, [how(), why, help]);
    }

    fn shared_memory(&self, shape: &Shape<i64>, verdict: &mut Verdict) {
        let (asked, own) = (shape.shared_bytes, self.kernel.static_shared_bytes);
        let (room, allowed, whole) = (
            self.shared_room(),
            self.shared_allowed(),
            self.target.shared_bytes,
        );
        let how = || format!("with {asked} bytes of dynamic shared memory");
        if !(0..=room.into()).contains(&asked) || own > whole {
            let text = [
                how(),
                format!("a block gets {whole} bytes in all, and the kernel has {own} of static"),
                format!("ask for 0 to {room} bytes"),
            ];
            verdict.refuse(Rule::SharedMemory, asked, room, text);
        } else if asked > allowed.into() {
            let why = if allowed == PLAIN_SHARED_BYTES.saturating_sub(own) {
                format!(
                    "with no opt-in a block gets {PLAIN_SHARED_BYTES} bytes in all, and the kernel has {own} of static"
                )
            } else {
                format!("the program has opted in to only {allowed} bytes")
            };
            let help = format!(
                "first call cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, {asked})"
            );
            verdict.refuse(Rule::SharedMemoryOptIn, asked, allowed, [how(), why, help]);
        }
    }

    fn cluster(&self, shape: &Shape<i64>, verdict: &mut Verdict) {
        let (kernel, target) = (self.kernel, self.target);
        let Some(cluster) = shape.cluster.or(kernel.required_cluster) else {
            if kernel.needs_cluster {
                let text = [
                    "with no cluster size",
                    "it was compiled with __cluster_dims__(), which leaves the size to the launch",
                    "give a cluster size at the launch, or in the attribute",
                ];
                verdict.refuse(Rule::MissingCluster, 0, 1, text.map(String::from));
            }
            return;
        };
        let blocks = cluster_blocks(cluster);
        let mut refuse = |rule, limit: i64, why: String, help: &str| {
            verdict.refuse(
                rule,
                blocks,
                limit,
                [in_clusters(cluster), why, help.into()],
            );
        };
        if !target.has(Feature::Clusters) {
            let ((major, minor), (driver, release)) = (target.compute, target.driver);
            let why = if target.compute < (9, 0) {
                format!("clusters need compute capability 9.0, and the device has {major}.{minor}")
            } else {
                format!("clusters need CUDA 11.8, and the driver has {driver}.{release}")
            };
            let help = "leave clusters out, or use a newer GPU and driver";
            return refuse(Rule::NoClusters, 0, why, help);
        }
        if let Some(required @ [x, y, z]) = kernel.required_cluster
            && required != cluster
        {
            let why = match kernel.grid_counts_clusters {
                true => format!(
                    "its __block_size__ gives it clusters of {}",
                    sides(required)
                ),
                false => format!("it was compiled with __cluster_dims__({x}, {y}, {z})"),
            };
            let help = "leave the cluster size out, or remove the attribute";
            refuse(Rule::CompiledCluster, cluster_blocks(required), why, help);
        }
        if let Some(most) = kernel.max_cluster.filter(|&most| blocks > most.into()) {
            let why = format!("its __launch_bounds__ allow {most} blocks in a cluster");
            let help = format!("use clusters of at most {most}, or raise the bound");
            refuse(Rule::ClusterBound, most.into(), why, &help);
        }
        if !(1..=LARGEST_CLUSTER.into()).contains(&blocks) {
            let why = format!("a cluster has 1 to {LARGEST_CLUSTER} blocks, not {blocks}");
            let help = format!("use 1 to {LARGEST_CLUSTER} blocks in a cluster");
            let limit = blocks.clamp(1, LARGEST_CLUSTER.into());
            refuse(Rule::ClusterSize, limit, why, &help);
        } else if blocks > self.cluster_allowed().into() {
            let why = format!("with no opt-in a cluster has at most {PORTABLE_CLUSTER} blocks");
            let help = "first call cudaFuncSetAttribute(kernel, cudaFuncAttributeNonPortableClusterSizeAllowed, 1)";
            refuse(Rule::ClusterOptIn, PORTABLE_CLUSTER.into(), why, help);
        }
        for ((name, grid), side) in AXES.into_iter().zip(shape.grid).zip(cluster) {
            if grid > 0 && side > 0 && grid % i64::from(side) != 0 {
                let fitting = (grid as u64).next_multiple_of(side.into());
                let text = [
                    format!("with a grid of {grid} in {name}"),
                    format!("that is not a multiple of the cluster's {side}"),
                    format!("use a grid of {fitting} in {name}, and leave the extra blocks idle"),
                ];
                verdict.refuse(Rule::GridNotDivisible, grid, side, text);
            }
        }
    }

    fn residency(&self, shape: &Shape<i64>, verdict: &mut Verdict) {
        if shape.cooperative && !self.target.cooperative {
            let text = [
                "cooperatively",
                "the device cannot do that",
                "cut the kernel at its grid barriers",
            ];
            return verdict.refuse(Rule::NoCooperative, 1, 0, text.map(String::from));
        }
        // What is resident does not depend on the grid, but has no meaning for an illegal block.
        let about_grid = |rule| matches!(rule, Rule::GridSize | Rule::GridNotDivisible);
        let cluster = shape.cluster.or(self.kernel.required_cluster);
        if (cluster.is_none() && !shape.cooperative)
            || !verdict.broken.iter().all(|broken| about_grid(broken.rule))
        {
            return;
        }
        let Some(resident) = (self.resident)(shape) else {
            if cluster.is_some_and(|sides| cluster_blocks(sides) > PORTABLE_CLUSTER.into()) {
                verdict.undecided.push(Rule::ClusterResidency);
            }
            if shape.cooperative {
                verdict.undecided.push(Rule::CooperativeResidency);
            }
            return;
        };
        let each = || {
            let threads = counted(shape.threads(), "thread");
            let bytes = shape.shared_bytes + i64::from(self.kernel.static_shared_bytes);
            format!("with {threads} and {bytes} bytes of shared memory each")
        };
        if let Some(cluster) = cluster.filter(|_| resident == 0) {
            let text = [
                in_clusters(cluster),
                format!(
                    "the device cannot hold one such cluster of blocks {}",
                    each()
                ),
                "use a smaller cluster, fewer threads or less shared memory".into(),
            ];
            verdict.refuse(Rule::ClusterResidency, cluster_blocks(cluster), 0, text);
        } else if shape.cooperative && shape.blocks() > resident {
            let clustered = cluster.map_or(String::new(), |c| format!(" {},", in_clusters(c)));
            let text = [
                format!("cooperatively with {}", counted(shape.blocks(), "block")),
                format!(
                    "{resident} fit on the device at once,{clustered} {}",
                    each()
                ),
                format!("use at most {resident} blocks, and loop over the data inside the kernel"),
            ];
            let blocks = volume(shape.grid);
            verdict.refuse(Rule::CooperativeResidency, blocks, resident as i64, text);
        }
    }
}
