//! Captured lambdas that are given a new time step before each run.

use std::ffi::c_void;

use anyhow::{Result, ensure};
use bytemuck::{bytes_of, cast_slice};
use kerngraph::{Graph, update};

use super::Outcome;
use crate::baseline::Library;
use crate::measure::{alternate_settled, burst};
use crate::setup::{Bench, THREADS};

const ARGUMENTS: [&str; 2] = ["lambdas.cu", "--extended-lambda"];
const BURST: u32 = 20;

type QueueStage = unsafe extern "C" fn(*mut c_void, *mut f32, u32, u32, f32);

/// Time steps that never repeat, so that no recording can be used again, and what they make of an element.
struct Steps {
    stages: u32,
    taken: u32,
    expected: f32,
}

impl Steps {
    /// The median time of some runs.
    fn time(&mut self, mut run: impl FnMut(f32) -> Result<()>) -> Result<f64> {
        let nth = |n| f32::from_bits(1e-4_f32.to_bits() + n);
        let first = self.taken;
        let time = burst(BURST, || {
            self.taken += 1;
            run(nth(self.taken))
        })?;
        for dt in (first + 1..=self.taken).map(nth) {
            for target in (0..self.stages).map(|stage| (stage % 7) as f32) {
                self.expected = dt.mul_add(target - self.expected, self.expected);
            }
        }
        Ok(time)
    }

    fn check(&self, found: &[f32]) -> Result<()> {
        let (wrong, expected) = (found.iter().find(|&&x| x != self.expected), self.expected);
        ensure!(wrong.is_none(), "wrong result: {wrong:?}, not {expected}");
        Ok(())
    }
}

/// Each lambda is a captured step of its own.
pub fn set_captured(bench: &Bench, stages: u32) -> Result<Outcome> {
    let device = &bench.ours.device;
    let library = Library::compile(device.compute_capability(), &ARGUMENTS)?;
    let start = vec![0_f32; device.multiprocessors() * THREADS];
    // SAFETY: the class reads the number of stages and the elements, and the function has this type.
    let (mut theirs, queue) = unsafe {
        (
            library.open("CaptureAgain", &[bytes_of(&stages), cast_slice(&start)])?,
            library.function::<QueueStage>("queue_stage")?,
        )
    };
    let (x, mut g) = (device.upload(&start)?, Graph::new("lambdas"));
    let dt = g.param("dt", 0_f32);
    for stage in 0..stages {
        // SAFETY: the kernel updates each element of the declared range.
        unsafe {
            g.capture("stage", (update(&x), dt), move |stream, (x, dt)| {
                queue(stream.raw(), x.cast(), x.len() as u32, stage, dt)
            })
        };
    }
    let mut ours = bench.ours.compile(&g)?;

    let [mut their_steps, mut our_steps] = [(); 2].map(|()| Steps {
        stages,
        taken: 0,
        expected: 0.0,
    });
    let times = alternate_settled(
        || {
            let time = their_steps.time(|step| theirs.run(step.to_bits()))?;
            their_steps
                .check(&theirs.read(0, start.len())?)
                .map(|()| time)
        },
        || {
            let time = our_steps.time(|step| {
                ours.set(dt, step)?;
                Ok(ours.run()?)
            })?;
            our_steps.check(&x.download()?).map(|()| time)
        },
    )?;
    bench.ours.show(&ours);
    Ok(Outcome::Times(times))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lambdas_compile_and_load() {
        let library = Library::compile((9, 0), &ARGUMENTS).unwrap();
        // SAFETY: the function has this type.
        assert!(unsafe { library.function::<QueueStage>("queue_stage") }.is_ok());
    }
}
