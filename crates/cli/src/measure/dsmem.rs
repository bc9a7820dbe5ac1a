//! Runs the kernels of `dsmem.cu`.

use anyhow::{Context, Result, ensure};
use kerngraph::probe::{Distribution, Mark, Probe, Samples};
use kerngraph::{
    Args, Buffer, Device, Module, Residency, Shape, Source, Stream, read, update, write,
};
use kerngraph_plan::features::Feature;

use super::report::{ClusterSize, Group, Latencies, Report, Spread};
use crate::machine::{Gpu, dotted};
use crate::output::progress;

/// Dependent loads in one trial.
const HOPS: usize = 1024;
/// Independent loads of one thread.
const GROUP: usize = 8;
const BARRIERS: usize = 256;
const ROUNDS: usize = 256;
const TRIALS: usize = 9;
/// The threads of a block in `load_group` and `barriers`, and in `ring`.
const THREADS: usize = 256;
const RING_THREADS: usize = 1024;
/// Several times any L2 cache.
const EVICTED_WORDS: usize = (512 << 20) / 8;

struct Bench<'a> {
    device: &'a Device,
    module: Module,
    stream: Stream,
    probe: Probe,
    wrong: Buffer<u32>,
}

fn source() -> Source {
    let sizes = [
        ("HOPS", HOPS),
        ("GROUP", GROUP),
        ("BARRIERS", BARRIERS),
        ("ROUNDS", ROUNDS),
        ("TRIALS", TRIALS),
    ];
    let source = Source::new(include_str!("dsmem.cu")).name("dsmem.cu");
    (sizes.iter()).fold(source, |source, (name, size)| source.define(name, size))
}

pub fn measure(gpu: &Gpu) -> Result<Report> {
    let (device, target) = (&gpu.device, &gpu.target);
    ensure!(
        target.has(Feature::Clusters),
        "distributed shared memory needs compute capability 9.0 and CUDA 11.8, and {} has {} and {}",
        target.name,
        dotted(target.compute),
        dotted(target.driver)
    );
    let bar = progress(18).with_message("compiling");
    let next = |what: String| {
        bar.inc(1);
        bar.set_message(what);
    };
    let bench = Bench {
        device,
        module: device.compile(source())?,
        stream: device.stream()?,
        probe: device.probe(&["first", "second"], 1 << 15)?,
        wrong: device.zeros(1)?,
    };
    next("load latencies".into());
    let latency_cycles = bench.latencies()?;
    next("a group of remote loads".into());
    let remote_group = bench.group()?;

    // With all the shared memory that a block can have, no two share a multiprocessor.
    let shared_bytes = target.shared_bytes as usize;
    let fits = device.residency(&bench.module.kernel("ring")?, RING_THREADS, shared_bytes)?;
    let mut cluster_sizes = Vec::new();
    for fit in fits
        .iter()
        .filter(|fit| fit.cluster_blocks > 1 && fit.clusters > 0)
    {
        next(format!("clusters of {}", fit.cluster_blocks));
        cluster_sizes.push(bench.cluster_size(fit, shared_bytes)?);
    }
    Ok(Report {
        device: target.name.clone(),
        compute_capability: dotted(target.compute),
        cuda: dotted(target.driver),
        multiprocessors: target.multiprocessors,
        latency_cycles,
        remote_group,
        cluster_sizes,
    })
}

fn times(samples: &Samples, mark: Mark) -> Result<Distribution> {
    samples
        .cycles(mark)
        .context("every sample was preempted: measure on a GPU that nothing else uses")
}

/// The times up to a mark, for each of `count` things that a span does.
fn spread(samples: &Samples, mark: Mark, count: usize) -> Result<Spread> {
    let times = times(samples, mark)?;
    let [min, median, max] = [0.0, 0.5, 1.0].map(|q| times.quantile(q).get() as f64 / count as f64);
    Ok(Spread { min, median, max })
}

impl Bench<'_> {
    /// # Safety
    /// The shape and the arguments are as the kernel's comment in `dsmem.cu` has them.
    unsafe fn run(&self, name: &str, shape: Shape, args: impl Args) -> Result<Samples> {
        // SAFETY: the caller vouches for it.
        unsafe { (self.device).launch(&self.stream, &self.module.kernel(name)?, shape, args) }?;
        ensure!(
            self.wrong.download()? == [0],
            "kernel `{name}` has loaded wrong values"
        );
        Ok(self.probe.take()?)
    }

    fn latencies(&self) -> Result<Latencies> {
        let (probe, wrong) = (&self.probe, || update(&self.wrong));
        let pair = || Shape::clusters(1, [2, 1, 1], 1);
        let (links, stride) = (HOPS * TRIALS, 256 / 8);
        let chain = self.device.zeros::<u64>(links * stride)?;
        let zeros = self.device.zeros::<u64>(EVICTED_WORDS)?;
        let each = |samples: Samples| spread(&samples, Mark::Arrived, HOPS);
        // SAFETY: both ranks are in the pair; `chain` has room for its links, which point into it;
        // and `evict` has exactly one thread for each word of `zeros`.
        unsafe {
            let sizes = (write(&chain), links as u32, stride as u32);
            self.run("make_chain", Shape::linear(links), sizes)?;
            self.run(
                "evict",
                Shape::linear(EVICTED_WORDS),
                (read(&zeros), wrong()),
            )?;
            let global = || {
                self.run(
                    "chase_global",
                    Shape::single(),
                    (read(&chain), wrong(), probe),
                )
            };
            let (cold, warm) = (global()?, global()?);
            Ok(Latencies {
                shared: each(self.run("chase_shared", pair(), (wrong(), probe))?)?,
                own_through_cluster: each(self.run(
                    "chase_window",
                    pair(),
                    (0_u32, wrong(), probe),
                )?)?,
                remote: each(self.run("chase_window", pair(), (1_u32, wrong(), probe))?)?,
                l2: each(warm)?,
                device_memory: each(cold)?,
            })
        }
    }

    fn group(&self) -> Result<Group> {
        let cluster_blocks = 4;
        let shape = Shape::clusters(1, [cluster_blocks, 1, 1], THREADS);
        // SAFETY: a block has 256 threads.
        let samples = unsafe { self.run("load_group", shape, (update(&self.wrong), &self.probe)) }?;
        Ok(Group {
            cluster_blocks,
            threads_per_block: THREADS,
            loads_per_thread: GROUP,
            issued_cycles: spread(&samples, Mark::Issued, 1)?,
            arrived_cycles: spread(&samples, Mark::Arrived, 1)?,
            block_finished_cycles: spread(&samples, Mark::BlockFinished, 1)?,
            cluster_finished_cycles: spread(&samples, Mark::ClusterFinished, 1)?,
        })
    }

    fn cluster_size(&self, fit: &Residency, shared_bytes: usize) -> Result<ClusterSize> {
        let sides = [fit.cluster_blocks as u32, 1, 1];
        let shape = |clusters, threads| {
            Shape::clusters(clusters, sides, threads).shared_bytes(shared_bytes)
        };
        // SAFETY: it touches only the probe.
        let barriers = unsafe { self.run("barriers", shape(1, THREADS), &self.probe) }?;
        let barrier = |span| spread(&barriers.span(span)?, Mark::ClusterFinished, BARRIERS);

        let bytes_per_block = (RING_THREADS * ROUNDS * GROUP * 16) as f64;
        let bytes = bytes_per_block * (fit.clusters * fit.cluster_blocks) as f64;
        let (mut per_second, mut per_cycle) = (Vec::new(), Vec::new());
        for _ in 0..TRIALS {
            let args = (update(&self.wrong), &self.probe);
            // SAFETY: a block has 1,024 threads, and every GPU with clusters gives it over 64 KiB.
            let samples = unsafe { self.run("ring", shape(fit.clusters, RING_THREADS), args) }?;
            per_cycle.push(
                bytes_per_block / times(&samples, Mark::BlockFinished)?.median().get() as f64,
            );
            // From the first block's start to the last one's end, by the timer that all share.
            let ends = samples
                .as_slice()
                .iter()
                .map(|sample| sample.wall_time().end);
            per_second.push(bytes / ends.max().unwrap_or_default().as_secs_f64());
        }
        Ok(ClusterSize {
            blocks: fit.cluster_blocks,
            resident_clusters: fit.clusters,
            idle_multiprocessors: fit.idle_multiprocessors,
            barrier_cycles: barrier("first")?,
            relaxed_barrier_cycles: barrier("second")?,
            ring_bytes_per_second: Spread::of(per_second),
            ring_bytes_per_cycle_per_block: Spread::of(per_cycle),
        })
    }
}
