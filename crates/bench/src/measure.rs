//! Taking samples from two sides in turn.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};

/// A case goes on sampling for this long, if its least number of samples takes less.
const BUDGET: Duration = Duration::from_millis(250);
/// An executable is left to tune itself for at least so many samples, and so long.
const SETTLING: (u32, Duration) = (40, Duration::from_millis(600));

/// Microseconds for one unit of a case's work, such as a trip.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Times {
    pub baseline: f64,
    pub ours: f64,
}

impl Times {
    pub fn ratio(self) -> f64 {
        self.baseline / self.ours
    }

    /// The times for one of this many units.
    pub fn per(self, units: u32) -> Self {
        Self {
            baseline: self.baseline / f64::from(units),
            ours: self.ours / f64::from(units),
        }
    }
}

/// The median samples of two sides, after a first sample of each that only warms it up.
///
/// A side checks its result, and then returns its microseconds.
pub fn alternate(
    mut baseline: impl FnMut() -> Result<f64>,
    mut ours: impl FnMut() -> Result<f64>,
) -> Result<Times> {
    alternate_warm(1, Duration::ZERO, &mut baseline, &mut ours)?;
    alternate_warm(5, BUDGET, baseline, ours)
}

/// [`alternate`] for an executable that is used throughout, once that has had time to fuse its kernels
/// and to compare its plans.
pub fn alternate_settled(
    baseline: impl FnMut() -> Result<f64>,
    mut ours: impl FnMut() -> Result<f64>,
) -> Result<Times> {
    let (started, mut samples) = (Instant::now(), 0);
    while samples < SETTLING.0 || started.elapsed() < SETTLING.1 {
        ours().context("on kerngraph's side")?;
        samples += 1;
    }
    alternate(baseline, ours)
}

/// [`alternate`] for sides that are warm: `least` samples of each, or as many as `budget` holds.
pub fn alternate_warm(
    least: usize,
    budget: Duration,
    mut baseline: impl FnMut() -> Result<f64>,
    mut ours: impl FnMut() -> Result<f64>,
) -> Result<Times> {
    let (started, mut theirs, mut mine) = (Instant::now(), Vec::new(), Vec::new());
    while mine.len() < least || started.elapsed() < budget {
        theirs.push(baseline().context("on the baseline's side")?);
        mine.push(ours().context("on kerngraph's side")?);
    }
    Ok(Times {
        baseline: median(theirs),
        ours: median(mine),
    })
}

/// The microseconds that a call takes, and what it returns.
pub fn time<T>(call: impl FnOnce() -> Result<T>) -> Result<(f64, T)> {
    let started = Instant::now();
    let value = call()?;
    Ok((started.elapsed().as_secs_f64() * 1e6, value))
}

/// The median microseconds of some calls in a row.
pub fn burst(calls: u32, mut call: impl FnMut() -> Result<()>) -> Result<f64> {
    let times = (0..calls).map(|_| Ok(time(&mut call)?.0));
    Ok(median(times.collect::<Result<_>>()?))
}

pub fn median(mut samples: Vec<f64>) -> f64 {
    samples.sort_by(f64::total_cmp);
    (samples[(samples.len() - 1) / 2] + samples[samples.len() / 2]) / 2.0
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_outlier_does_not_count_and_a_wrong_result_ends_the_case() {
        let mut samples = [900.0, 2.0, 1.0].into_iter();
        let ours = || samples.next().context("wrong");
        let times = alternate_warm(3, Duration::ZERO, || Ok(6.0), ours).unwrap();
        assert_eq!((times.ratio(), times.per(2).ours), (3.0, 1.0));

        let error = alternate(|| Ok(6.0), || samples.next().context("wrong")).unwrap_err();
        assert_eq!(format!("{error:#}"), "on kerngraph's side: wrong");
    }
}
