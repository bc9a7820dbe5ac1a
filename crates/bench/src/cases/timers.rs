//! What a timed region adds to a chain of small kernels that cannot be fused, on each side.

use anyhow::{Result, ensure};
use kerngraph::Graph;

use super::Outcome;
use super::bumps::{Theirs, Work, compare};
use crate::measure::Times;
use crate::setup::Bench;

/// Fewer microseconds than this cannot be told from none.
const LEAST: f64 = 0.05;

/// `unmodified` launches kerngraph's kernel as one that has no PTX is.
pub fn added(bench: &Bench, length: u32, unmodified: bool) -> Result<Outcome> {
    let chain = |class, timed: bool| {
        let (mut work, mut g) = (Work::new(&bench.ours)?, Graph::new("chain"));
        if unmodified {
            work.stencil = work.stencil.unmodified();
        }
        for step in 0..length {
            match timed {
                true => _ = g.timed("bump", |g| work.sweep(g, step)),
                false => work.sweep(&mut g, step),
            }
        }
        let (mut chain, mut runs) = (bench.ours.compile(&g)?, 0);
        let run = || Ok(chain.run().map(|()| runs += 1)?);
        let times = compare(
            Theirs::new(bench, class, [length, 0])?,
            |added| work.check(added),
            run,
            1,
            length,
        )?;
        if timed {
            let timings = chain.timings()?;
            let bump = timings.region("bump")?;
            let right = bump.count() == runs * u64::from(length) && !bump.least().is_zero();
            ensure!(right, "wrong timings after {runs} runs:\n{timings}");
        }
        bench.ours.show(&chain);
        Ok(times.per(length))
    };
    let (plain, timed) = (chain("StencilChain", false)?, chain("EventNodes", true)?);
    Ok(Outcome::Times(Times {
        baseline: (timed.baseline - plain.baseline).max(LEAST),
        ours: (timed.ours - plain.ours).max(LEAST),
    }))
}
