//! The making of a chain. Running it for the check, and freeing it, are not timed.

use std::sync::OnceLock;
use std::time::Duration;

use anyhow::Result;

use super::Outcome;
use super::bumps::{Theirs, Work};
use crate::measure::{Times, alternate_warm, median, time};
use crate::setup::Bench;

/// The lengths of the chains, and the samples of each.
const CHAINS: [(u32, usize); 2] = [(10_000, 5), (100_000, 3)];
/// A sample of the full length takes too long to spend on warming up.
const WARM_UP: u32 = 1000;

fn by_hand(theirs: &mut Theirs<'_>, length: u32) -> Result<f64> {
    let (time, ()) = time(|| theirs.baseline.run(length))?;
    theirs.check(length).map(|()| time)
}

/// The baseline's times from before kerngraph has built any long chain. Its second thread leaves the
/// driver slower at all later builds, which must not count against the baseline.
fn undisturbed(theirs: &mut Theirs<'_>) -> Result<&'static [f64]> {
    static TIMES: OnceLock<Vec<f64>> = OnceLock::new();
    if let Some(times) = TIMES.get() {
        return Ok(times);
    }
    by_hand(theirs, WARM_UP)?;
    let measure = |(length, samples)| {
        let times = (0..samples).map(|_| by_hand(theirs, length));
        times.collect::<Result<_>>().map(median)
    };
    let times = CHAINS.into_iter().map(measure).collect::<Result<_>>()?;
    Ok(TIMES.get_or_init(|| times))
}

/// One of [`CHAINS`], by its place.
pub fn chain(bench: &Bench, which: usize) -> Result<Outcome> {
    let mut work = Work::new(&bench.ours)?;
    let mut theirs = Theirs::new(bench, "Build", [0; 2])?;
    let alone = undisturbed(&mut theirs)?[which];
    let mut measure = |(length, samples)| {
        let ours = || {
            let (time, (mut chain, _graph)) = time(|| {
                let graph = work.chain(length);
                Ok((bench.ours.compile(&graph)?, graph))
            })?;
            chain.run()?;
            work.check(length).map(|()| time)
        };
        let baseline = || by_hand(&mut theirs, length);
        alternate_warm(samples, Duration::ZERO, baseline, ours)
    };
    measure((WARM_UP, 1))?;
    let Times { baseline, ours } = measure(CHAINS[which])?;
    let baseline = baseline.min(alone);
    Ok(Outcome::Times(
        Times { baseline, ours }.per(CHAINS[which].0),
    ))
}
