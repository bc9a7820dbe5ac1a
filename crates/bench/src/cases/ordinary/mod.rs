//! `ordinary-worst`, `trips-fall` and `tuning-p99`: graphs of kernels as people write them.

mod corpus;
mod kernels;
mod sides;
#[cfg(test)]
mod tests;

use std::cell::RefCell;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use kerngraph::{Module, Optimization};
use kerngraph_plan::table;

use self::corpus::{Ordinary, Structure, corpus};
use self::sides::{Checker, Kernels, KerngraphSide, MAX_KERNELS, PlainSide, Side};
use super::Outcome;
use crate::baseline::Library;
use crate::measure::{Times, alternate_warm, burst, time};
use crate::setup::{Bench, Ours};

/// The longest that kerngraph's side is given to decide about fusion.
const FUSING: Duration = Duration::from_millis(400);
/// After that and before it is timed, it gets this many runs in which to tune itself, or this long.
const WARM_UP: (usize, Duration) = (80, Duration::from_millis(300));
/// A graph gets at least this many samples of each side, and more until this time has passed.
const SAMPLING: (usize, Duration) = (5, Duration::from_millis(100));
/// A sample is the median of up to this many cycles in a row.
const BURST: u32 = 5;
/// With fields this long, a sample is one cycle.
const LONG_FIELD: u32 = 1 << 22;

/// The runs of `trips-fall`: first the long ones, which are not timed, then the short ones.
const LONG_RUNS: usize = 66;
const SHORT_RUNS: usize = 64;
const LONG_TRIPS: u32 = 30;
static FALLING: [u32; LONG_RUNS + SHORT_RUNS] = {
    let (mut trips, mut run) = ([1; LONG_RUNS + SHORT_RUNS], 0);
    while run < LONG_RUNS {
        trips[run] = LONG_TRIPS;
        run += 1;
    }
    trips
};

/// The trips of the runs of `tuning-p99`. They are drawn from a range that moves every 100 runs.
static WANDERING: [u32; 1000] = {
    let (mut trips, mut run, mut random) = ([0; 1000], 0, 1_u32);
    while run < trips.len() {
        random = random.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
        trips[run] = 1 + (random >> 16) % [40, 4, 60, 12][run / 100 % 4];
        run += 1;
    }
    trips
};

/// The code of both sides, compiled when a case first needs it.
pub struct Compiled {
    baselines: Library,
    module: Module,
}

fn compiled(bench: &Bench) -> Result<&Compiled> {
    if let Some(compiled) = bench.ordinary.get() {
        return Ok(compiled);
    }
    let compiled = Compiled {
        baselines: Library::compile(bench.ours.device.compute_capability(), &["ordinary.cu"])?,
        module: bench.ours.load("ordinary_kernels.cu")?,
    };
    Ok(bench.ordinary.get_or_init(|| compiled))
}

/// Times each graph of the corpus, prints the ratios to standard error, and returns the worst.
pub fn worst(bench: &Bench) -> Result<Outcome> {
    let mut graphs = corpus();
    graphs.retain(|graph| graph.to_string().contains(&bench.graph_filter));
    let compiled = compiled(bench)?;
    worst_of(&graphs, |graph| compare(bench, compiled, graph)).map(Outcome::Times)
}

/// A graph that fails is reported, and makes the case fail once the others have run.
fn worst_of(
    graphs: &[Ordinary],
    mut measure: impl FnMut(Ordinary) -> Result<Times>,
) -> Result<Times> {
    let (mut measured, mut failed) = (Vec::new(), Vec::new());
    let print = |cells: [&str; 4]| eprintln!("  {}", table::line(&cells, &[36, 11, 9, 5], 1));
    print(["graph", "baseline µs", "ours µs", "ratio"]);
    for &graph in graphs {
        match measure(graph) {
            Ok(times) => {
                let [baseline, ours, ratio] =
                    [times.baseline, times.ours, times.ratio()].map(|it| format!("{it:.2}"));
                print([&graph.to_string(), &baseline, &ours, &ratio]);
                measured.push((graph, times));
            }
            Err(error) => {
                eprintln!("  {graph} failed: {error:#}");
                failed.push(graph.to_string());
            }
        }
    }
    let worst = measured
        .iter()
        .min_by(|a, b| a.1.ratio().total_cmp(&b.1.ratio()));
    if let Some((graph, times)) = worst {
        let logarithms = measured.iter().map(|(_, times)| times.ratio().ln());
        let mean = (logarithms.sum::<f64>() / measured.len() as f64).exp();
        eprintln!(
            "  of {} graphs, the geometric mean is {mean:.3}, and the worst is {graph} at {:.3}",
            measured.len(),
            times.ratio()
        );
    }
    ensure!(
        failed.is_empty(),
        "these graphs failed: {}",
        failed.join(", ")
    );
    let (_, times) = worst.context("no graph has the text of `--graphs` in its name")?;
    Ok(*times)
}

fn run_times(side: &mut dyn Side, runs: usize) -> Result<()> {
    (0..runs).try_for_each(|_| side.run())
}

/// The microseconds of a graph's mean run on each side.
fn compare(bench: &Bench, compiled: &Compiled, graph: Ordinary) -> Result<Times> {
    let (launch, mut kernels) = (
        (graph.kernel.launch)(graph.blocks),
        Kernels::new(&compiled.module, graph)?,
    );
    if graph.is_from_nvcc {
        for kernel in [&mut kernels.work, &mut kernels.another_trip] {
            *kernel = compiled
                .baselines
                .kernel(&bench.ours.device, kernel.name())?;
        }
    }
    let mut plain = PlainSide::new(&compiled.baselines, graph, &launch)?;
    let mut ours = KerngraphSide::new(&bench.ours, &kernels, graph, &launch)?;
    let times = steady_times(graph.structure, launch.elements, &mut plain, &mut ours);
    bench.ours.show(&ours.executable);
    times
}

fn steady_times(
    structure: Structure,
    elements: u32,
    plain: &mut dyn Side,
    ours: &mut dyn Side,
) -> Result<Times> {
    let (runs, kernels) = (structure.schedule().len(), structure.kernels_a_cycle());
    let cycles = match elements {
        LONG_FIELD.. => 1,
        _ => (MAX_KERNELS / kernels).min(BURST),
    };
    let checker = RefCell::new(Checker::default());
    let sample = |side: &mut dyn Side| {
        side.reset()?;
        let time = burst(cycles, || run_times(side, runs))?;
        checker
            .borrow_mut()
            .check(side.summary()?, cycles * kernels)?;
        Ok(time)
    };
    alternate_warm(1, Duration::ZERO, || sample(plain), || sample(ours))?;
    let started = Instant::now();
    while ours.may_yet_fuse() && started.elapsed() < FUSING {
        sample(ours).context("on kerngraph's side")?;
    }
    let started = Instant::now();
    for _ in 0..WARM_UP.0.div_ceil(runs * cycles as usize) {
        if started.elapsed() < WARM_UP.1 {
            sample(ours).context("on kerngraph's side")?;
        }
    }
    let times = alternate_warm(SAMPLING.0, SAMPLING.1, || sample(plain), || sample(ours))?;
    Ok(times.per(runs as u32))
}

/// A loop of two sweeps over 2^20 elements.
fn falling_graph() -> Ordinary {
    let (kernels, trips) = (2, &FALLING[..]);
    Ordinary::new("stencil_2d", 4096, Structure::Loop { kernels, trips })
}

/// The time of all the short runs that follow the long ones. Each sample is of a fresh executable.
pub fn trips_fall(bench: &Bench) -> Result<Outcome> {
    let (compiled, graph) = (compiled(bench)?, falling_graph());
    let (launch, kernels) = (
        (graph.kernel.launch)(graph.blocks),
        Kernels::new(&compiled.module, graph)?,
    );
    let (checkers, mut last) = (RefCell::default(), None);
    let times = alternate_warm(
        SAMPLING.0,
        Duration::ZERO,
        || {
            let mut plain = PlainSide::new(&compiled.baselines, graph, &launch)?;
            time_short_runs(&mut plain, &mut checkers.borrow_mut())
        },
        || {
            let ours = last.insert(KerngraphSide::new(&bench.ours, &kernels, graph, &launch)?);
            time_short_runs(ours, &mut checkers.borrow_mut())
        },
    )?;
    last.inspect(|ours| bench.ours.show(&ours.executable));
    Ok(Outcome::Times(times))
}

/// The 99th percentile of the times of a fresh executable's runs, against that with retuning off.
pub fn tuning_p99(bench: &Bench) -> Result<Outcome> {
    let (kernels, trips) = (2, &WANDERING[..]);
    let graph = Ordinary::new("elementwise", 128, Structure::Loop { kernels, trips });
    let (launch, kernels) = (
        (graph.kernel.launch)(graph.blocks),
        Kernels::new(&compiled(bench)?.module, graph)?,
    );
    let checkers = RefCell::new([(); WANDERING.len() / 10].map(|()| Checker::default()));
    let percentile = |ours: &Ours| {
        let (mut side, mut times) = (
            KerngraphSide::new(ours, &kernels, graph, &launch)?,
            Vec::new(),
        );
        for (group, checker) in trips.chunks(10).zip(&mut *checkers.borrow_mut()) {
            side.reset()?;
            for _ in group {
                times.push(time(|| side.run())?.0);
            }
            checker.check(side.summary()?, 2 * group.iter().sum::<u32>())?;
        }
        times.sort_by(f64::total_cmp);
        Ok(times[times.len() * 99 / 100])
    };
    let untuned = bench.ours.without(Optimization::Retune);
    let (baseline, ours) = (|| percentile(&untuned), || percentile(&bench.ours));
    alternate_warm(SAMPLING.0, Duration::ZERO, baseline, ours).map(Outcome::Times)
}

/// Takes a fresh side through [`FALLING`].
fn time_short_runs(side: &mut dyn Side, [long, short]: &mut [Checker; 2]) -> Result<f64> {
    /// The long runs are checked in groups, to keep within [`MAX_KERNELS`].
    const GROUP: usize = 11;
    for _ in 0..LONG_RUNS / GROUP {
        side.reset()?;
        run_times(side, GROUP)?;
        long.check(side.summary()?, 2 * LONG_TRIPS * GROUP as u32)?;
    }
    side.reset()?;
    let (time, ()) = time(|| run_times(side, SHORT_RUNS))?;
    short.check(side.summary()?, 2 * SHORT_RUNS as u32)?;
    Ok(time)
}
