//! The making of a chain. Running it for the check, and freeing it, are not timed.

use std::time::Duration;

use anyhow::Result;

use super::Outcome;
use super::bumps::{Theirs, Work};
use crate::measure::{alternate_warm, time};
use crate::setup::Bench;

/// The lengths of the chains, and the samples of each.
const CHAINS: [(u32, usize); 2] = [(10_000, 5), (100_000, 3)];
/// A sample of the full length takes too long to spend on warming up.
const WARM_UP: u32 = 1000;

fn by_hand(theirs: &mut Theirs<'_>, length: u32) -> Result<f64> {
    let (time, ()) = time(|| theirs.baseline.run(length))?;
    theirs.check(length).map(|()| time)
}

/// One of [`CHAINS`], by its place.
pub fn chain(bench: &Bench, which: usize) -> Result<Outcome> {
    let mut work = Work::new(&bench.ours)?;
    let mut theirs = Theirs::new(bench, "Build", [0; 2])?;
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
    Ok(Outcome::Times(measure(CHAINS[which])?.per(CHAINS[which].0)))
}
