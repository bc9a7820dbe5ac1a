//! The cases whose work is one small kernel: a block for each multiprocessor adds to a buffer.
//!
//! So each element counts the kernels that ran, and every sample is checked against that count.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use anyhow::{Result, bail, ensure};
use kerngraph::{
    Buffer, DeviceOptions, Executable, Graph, Kernel, Operand, Shape, read, update, write,
};

use super::Outcome;
use crate::baseline::Baseline;
use crate::measure::{Times, alternate, alternate_settled, burst};
use crate::setup::{Bench, Ours, THREADS};

/// The runs in a row that make one sample.
const BURST: u32 = 5;
/// The runs that a short loop has had when it is timed.
const EARLIER_RUNS: u32 = 5;

/// What a buffer should hold.
#[derive(Default)]
struct Tally(u32);

impl Tally {
    fn check(&mut self, added: u32, found: &[u32]) -> Result<()> {
        self.0 += added;
        if let Some(i) = found.iter().position(|&value| value != self.0) {
            bail!("wrong result: element {i} is {}, not {}", found[i], self.0);
        }
        Ok(())
    }
}

/// kerngraph's buffer, and its kernel.
pub(super) struct Work {
    pub bump: Kernel,
    pub goes_on: Kernel,
    pub stencil: Kernel,
    x: Buffer<u32>,
    y: Buffer<u32>,
    tally: Tally,
}

impl Work {
    pub fn new(ours: &Ours) -> Result<Self> {
        Self::of_blocks(ours, ours.device.multiprocessors())
    }

    fn of_blocks(ours: &Ours, blocks: usize) -> Result<Self> {
        Ok(Self {
            bump: ours.module.kernel("bump")?,
            goes_on: ours.module.kernel("store_goes_on")?,
            stencil: ours.module.kernel("bump_from_neighbours")?,
            x: ours.device.zeros(blocks * THREADS)?.named("x"),
            y: ours.device.zeros(blocks * THREADS)?.named("y"),
            tally: Tally::default(),
        })
    }

    pub fn add(&self, g: &mut Graph, by: impl Into<Operand<u32>>) {
        let shape = Shape::blocks(self.x.len() / THREADS, THREADS);
        // SAFETY: there is a thread for each element.
        unsafe { g.launch(&self.bump, shape, (update(&self.x), by.into())) };
    }

    /// Adds 1 in a way that cannot be fused. After an even number of steps the sum is in `x` again.
    pub fn sweep(&self, g: &mut Graph, step: u32) {
        let shape = Shape::blocks(self.x.len() / THREADS, THREADS);
        let [from, to] = [[&self.x, &self.y], [&self.y, &self.x]][step as usize % 2];
        // SAFETY: there is a thread for each element.
        unsafe { g.launch(&self.stencil, shape, (read(from), write(to))) };
    }

    pub fn chain(&self, length: u32) -> Graph {
        let mut g = Graph::new("chain");
        (0..length).for_each(|_| self.add(&mut g, 1));
        g
    }

    /// A loop whose runs take these numbers of trips in turn.
    fn looped(&self, ours: &Ours, [even, odd]: [u32; 2]) -> Result<Executable> {
        let state = ours.device.zeros::<u32>(2)?.named("state");
        let mut g = Graph::new("loop");
        let more = g.temp::<u32>("more", 1);
        g.do_while(&more, |g| {
            self.add(g, 1);
            let args = (read(&self.x), update(&state), even, odd, write(&more));
            // SAFETY: the kernel touches the pair in `state`, and one element of each other buffer.
            unsafe { g.launch(&self.goes_on, Shape::single(), args) };
        });
        ours.compile(&g)
    }

    pub fn check(&mut self, added: u32) -> Result<()> {
        self.tally.check(added, &self.x.download()?)
    }
}

/// A baseline of the family `Bumps`.
pub(super) struct Theirs<'a> {
    pub baseline: Baseline<'a>,
    len: usize,
    tally: Tally,
}

impl<'a> Theirs<'a> {
    pub fn new(bench: &'a Bench, class: &str, numbers: [u32; 2]) -> Result<Self> {
        Self::of_blocks(bench, class, bench.ours.device.multiprocessors(), numbers)
    }

    fn of_blocks(
        bench: &'a Bench,
        class: &str,
        grid: usize,
        [first, second]: [u32; 2],
    ) -> Result<Self> {
        let numbers = [grid as u32, first, second];
        let inputs = numbers.each_ref().map(bytemuck::bytes_of);
        Ok(Self {
            // SAFETY: these classes read the grid, and at most two more numbers.
            baseline: unsafe { bench.baselines.open(class, &inputs) }?,
            len: grid * THREADS,
            tally: Tally::default(),
        })
    }

    pub fn check(&mut self, added: u32) -> Result<()> {
        self.tally.check(added, &self.baseline.read(0, self.len)?)
    }
}

/// Times rounds of `runs` runs of each side. A round adds `added` to each element, which `check` verifies
/// for kerngraph's side.
pub(super) fn compare(
    mut theirs: Theirs<'_>,
    mut check: impl FnMut(u32) -> Result<()>,
    mut run: impl FnMut() -> Result<()>,
    runs: u32,
    added: u32,
) -> Result<Times> {
    alternate_settled(
        || {
            let round = || (0..runs).try_for_each(|_| theirs.baseline.run(0));
            let time = burst(BURST, round)?;
            theirs.check(BURST * added).map(|()| time)
        },
        || {
            let time = burst(BURST, || (0..runs).try_for_each(|_| run()))?;
            check(BURST * added).map(|()| time)
        },
    )
}

pub fn chain(bench: &Bench, length: u32) -> Result<Outcome> {
    let mut work = Work::new(&bench.ours)?;
    let mut chain = bench.ours.compile(&work.chain(length))?;
    let theirs = Theirs::new(bench, "Chain", [length, 0])?;
    let times = compare(
        theirs,
        |added| work.check(added),
        || Ok(chain.run()?),
        1,
        length,
    )?;
    bench.ours.show(&chain);
    Ok(Outcome::Times(times.per(length)))
}

pub fn stencil_chain(bench: &Bench, length: u32) -> Result<Outcome> {
    let (mut work, mut g) = (Work::new(&bench.ours)?, Graph::new("stencils"));
    (0..length).for_each(|step| work.sweep(&mut g, step));
    let mut chain = bench.ours.compile(&g)?;
    let theirs = Theirs::new(bench, "StencilChain", [length, 0])?;
    let times = compare(
        theirs,
        |added| work.check(added),
        || Ok(chain.run()?),
        1,
        length,
    )?;
    bench.ours.show(&chain);
    Ok(Outcome::Times(times.per(length)))
}

pub fn long_loop(bench: &Bench, trips: [u32; 2]) -> Result<Outcome> {
    let theirs = Theirs::new(bench, "WhileNode", trips)?;
    two_runs(&bench.ours, theirs, Work::new(&bench.ours)?, trips)
}

pub fn one_block_loop(bench: &Bench, trips: u32) -> Result<Outcome> {
    let theirs = Theirs::of_blocks(bench, "WhileNode", 1, [trips; 2])?;
    two_runs(
        &bench.ours,
        theirs,
        Work::of_blocks(&bench.ours, 1)?,
        [trips; 2],
    )
}

pub fn old_driver_loop(bench: &Bench, trips: u32) -> Result<Outcome> {
    let ours = bench
        .ours
        .on(DeviceOptions::cuda(0).driver_cap(11, 4).open()?)?;
    let theirs = Theirs::new(bench, "HostLoop", [trips; 2])?;
    two_runs(&ours, theirs, Work::new(&ours)?, [trips; 2])
}

pub(super) fn two_runs(
    ours: &Ours,
    theirs: Theirs<'_>,
    mut work: Work,
    trips: [u32; 2],
) -> Result<Outcome> {
    let mut looped = work.looped(ours, trips)?;
    let both = trips[0] + trips[1];
    let times = compare(
        theirs,
        |added| work.check(added),
        || Ok(looped.run()?),
        2,
        both,
    )?;
    ours.show(&looped);
    Ok(Outcome::Times(times.per(both)))
}

/// Each sample is one run of a fresh executable, so that tuning has had little to go by.
pub fn short_loop(bench: &Bench, trips: u32) -> Result<Outcome> {
    fn after_earlier_runs(mut run: impl FnMut() -> Result<()>) -> Result<f64> {
        (0..EARLIER_RUNS).try_for_each(|_| run())?;
        burst(1, run)
    }
    let (added, mut last) = ((EARLIER_RUNS + 1) * trips, None);
    let times = alternate(
        || {
            let mut theirs = Theirs::new(bench, "WhileNode", [trips; 2])?;
            let time = after_earlier_runs(|| theirs.baseline.run(0))?;
            theirs.check(added).map(|()| time)
        },
        || {
            let mut work = Work::new(&bench.ours)?;
            let looped = last.insert(work.looped(&bench.ours, [trips; 2])?);
            let time = after_earlier_runs(|| Ok(looped.run()?))?;
            work.check(added).map(|()| time)
        },
    )?;
    last.inspect(|looped| bench.ours.show(looped));
    Ok(Outcome::Times(times.per(trips)))
}

/// `unmodified` launches the kernel in kerngraph's branches as one that has no PTX is.
pub fn branch(bench: &Bench, decisions: u32, unmodified: bool) -> Result<Outcome> {
    let mut work = Work::new(&bench.ours)?;
    if unmodified {
        work.bump = work.bump.unmodified();
    }
    let is_taken = bench.ours.module.kernel("store_is_taken")?;
    let mut g = Graph::new("branch");
    let taken = g.temp::<u32>("taken", 1);
    for decision in 0..decisions {
        let args = (read(&work.x), decision, write(&taken));
        // SAFETY: the kernel touches one element of each buffer.
        unsafe { g.launch(&is_taken, Shape::single(), args) };
        g.if_(&taken, |g| work.add(g, 1));
    }
    let mut branches = bench.ours.compile(&g)?;
    let theirs = Theirs::new(bench, "IfNodes", [decisions, 0])?;
    let times = compare(
        theirs,
        |added| work.check(added),
        || Ok(branches.run()?),
        1,
        decisions / 2,
    )?;
    bench.ours.show(&branches);
    Ok(Outcome::Times(times.per(decisions)))
}

/// On both sides a host step only counts itself, so that a missing one shows.
pub fn host_steps(bench: &Bench, steps: u32) -> Result<Outcome> {
    let (mut work, calls) = (Work::new(&bench.ours)?, Arc::new(AtomicU32::new(0)));
    let mut g = Graph::new("host steps");
    for _ in 0..steps {
        work.add(&mut g, 1);
        let calls = calls.clone();
        g.host("count", (), move |()| {
            calls.fetch_add(1, Ordering::Relaxed);
        });
    }
    let mut stepped = bench.ours.compile(&g)?;
    let run = || {
        stepped.run()?;
        let calls = calls.swap(0, Ordering::Relaxed);
        ensure!(calls == steps, "wrong result: {calls} host steps ran");
        Ok(())
    };
    let theirs = Theirs::new(bench, "HostNodes", [steps, 0])?;
    let times = compare(theirs, |added| work.check(added), run, 1, steps)?;
    bench.ours.show(&stepped);
    Ok(Outcome::Times(times.per(steps)))
}

/// The middle kernel of a chain adds another number in each run.
pub fn set(bench: &Bench, length: u32) -> Result<Outcome> {
    fn with_each_value(mut run: impl FnMut(u32) -> Result<()>) -> Result<f64> {
        let mut value = 0;
        burst(BURST, || {
            value += 1;
            run(value)
        })
    }
    let mut work = Work::new(&bench.ours)?;
    let mut g = work.chain(length / 2);
    let by = g.param("by", 1_u32);
    work.add(&mut g, by);
    (length / 2 + 1..length).for_each(|_| work.add(&mut g, 1));
    let mut chain = bench.ours.compile(&g)?;
    let mut theirs = Theirs::new(bench, "Set", [length, 0])?;

    let added = (1..=BURST).map(|value| length - 1 + value).sum();
    let times = alternate_settled(
        || {
            let time = with_each_value(|value| theirs.baseline.run(value))?;
            theirs.check(added).map(|()| time)
        },
        || {
            let time = with_each_value(|value| {
                chain.set(by, value)?;
                Ok(chain.run()?)
            })?;
            work.check(added).map(|()| time)
        },
    )?;
    bench.ours.show(&chain);
    Ok(Outcome::Times(times))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_wrong_element_is_a_wrong_result() {
        let mut tally = Tally::default();
        assert!(tally.check(3, &[3, 3]).is_ok());
        let error = tally.check(2, &[5, 4]).unwrap_err();
        assert_eq!(error.to_string(), "wrong result: element 1 is 4, not 5");
    }
}
