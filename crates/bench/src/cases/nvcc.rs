//! `loop`, as a program that nvcc has built would run it: with its own kernels, or its own while node.

use anyhow::Result;
use kerngraph::ConditionalNode;

use super::Outcome;
use super::bumps::{Theirs, Work, compare, two_runs};
use crate::setup::Bench;

/// The kernels are the `__global__` functions of the baselines' library.
pub fn own_kernels(bench: &Bench, trips: u32) -> Result<Outcome> {
    let kernel = |name| bench.baselines.kernel(&bench.ours.device, name);
    let mut work = Work::new(&bench.ours)?;
    (work.bump, work.goes_on) = (kernel("bump")?, kernel("store_goes_on")?);
    let theirs = Theirs::new(bench, "WhileNode", [trips; 2])?;
    two_runs(&bench.ours, theirs, work, [trips; 2])
}

/// kerngraph is handed the graph of a second instance of the baseline.
pub fn own_graph(bench: &Bench, trips: u32) -> Result<Outcome> {
    let mut source = Theirs::new(bench, "WhileNode", [trips; 2])?;
    let [graph, node, params] = source.baseline.native_graph()?;
    // SAFETY: the instance owns the graph, its one conditional node and its memory, and outlives the
    // executable. Its stream is idle whenever that runs.
    let mut optimized = unsafe {
        let conditional = ConditionalNode::new(node, params, Some(1))?;
        (bench.ours.device).optimize(graph, &[conditional], &bench.ours.options)?
    };
    let theirs = Theirs::new(bench, "WhileNode", [trips; 2])?;
    let run = || Ok(optimized.run()?);
    let times = compare(theirs, |added| source.check(added), run, 1, trips)?;
    bench.ours.show(&optimized);
    Ok(Outcome::Times(times.per(trips)))
}
