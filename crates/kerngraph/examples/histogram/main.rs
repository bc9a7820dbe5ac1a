//! A histogram whose bins are spread over the shared memory of a cluster, in a graph loop, timed by
//! a probe and checked against the host. It needs NVRTC and a GPU with clusters.

use anyhow::{Context, Result, ensure};
use kerngraph::probe::Mark;
use kerngraph::{Device, Graph, Loop, Shape, read, update};

/// 512 KiB of counters, which no single block could hold.
const BINS: usize = 1 << 17;
const CLUSTER: usize = 8;
const THREADS: usize = 512;
const VALUES: usize = 1 << 22;
const PASSES: usize = 5;

pub(crate) fn main() -> Result<()> {
    let device = Device::cuda(0)?;
    let module = device.compile(include_str!("histogram.cu"))?;
    let histogram = module.kernel("histogram")?;

    // As many clusters as run at once. 64 KiB a block needs an opt-in, which is made for us.
    let shared_bytes = BINS / CLUSTER * size_of::<u32>();
    let fit = device.residency(&histogram, THREADS, shared_bytes)?[CLUSTER - 1];
    println!("{} clusters of {CLUSTER} blocks", fit.clusters);
    let shape = Shape::clusters(fit.clusters, [CLUSTER as u32, 1, 1], THREADS);

    let mut random = fastrand::Rng::with_seed(1);
    let mut bell = || (0..4).map(|_| random.u32(..BINS as u32 / 4)).sum();
    let input: Vec<u32> = (0..VALUES).map(|_| bell()).collect();
    let (values, totals) = (device.upload(&input)?, device.zeros::<u32>(BINS)?);
    let warps = fit.clusters * CLUSTER * THREADS / 32;
    let probe = device.probe(&["count"], PASSES * warps)?;

    let mut g = Graph::new("histogram");
    g.fill(&totals, 0);
    g.repeat(Loop::times(PASSES), |g| {
        let (count, slice) = (VALUES as u32, (BINS / CLUSTER) as u32);
        let args = (read(&values), count, update(&totals), slice, &probe);
        // SAFETY: there are `count` values, each below the number of bins that a cluster holds.
        unsafe { g.launch(&histogram, shape.shared_bytes(shared_bytes), args) };
    });
    g.compile(&device)?.run()?;

    let mut expected = vec![0; BINS];
    for value in input {
        expected[value as usize] += PASSES as u32;
    }
    ensure!(totals.download()? == expected, "the host counts otherwise");
    println!("{BINS} bins agree with the host\n");

    let samples = probe.take()?;
    println!("{samples}\n");
    let by_multiprocessor = samples.by_multiprocessor().into_iter();
    let (time, slowest) = by_multiprocessor
        .filter_map(|(sm, own)| Some((own.cycles(Mark::BlockFinished)?.median(), sm)))
        .max()
        .context("the probe has no samples")?;
    println!("blocks take longest on multiprocessor {slowest}: {time}");
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn the_histogram_agrees_with_the_host() -> Result<()> {
    if Device::cuda(0)?.driver_version() >= (11, 8) {
        main()
    } else {
        ensure!(main().is_err_and(|it| it.to_string().contains("clusters need CUDA 11.8")));
        Ok(())
    }
}
