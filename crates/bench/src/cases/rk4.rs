//! Runge-Kutta steps on many pendulums, each step written as eight small kernels.

use anyhow::{Result, ensure};
use kerngraph::{Graph, Shape, read, update, write};

use super::Outcome;
use crate::measure::{alternate_settled, burst};
use crate::setup::{Bench, THREADS};

const STEPS: u32 = 50;
const DT: f32 = 0.01;

/// There are `2^log` pendulums. Both sides start from the same state, and must end with the same bits.
pub fn steps(bench: &Bench, log: u32) -> Result<Outcome> {
    let (ours, n) = (&bench.ours, 1_u32 << log);
    let start = Vec::from_iter((0..2 * n).map(|at| (at % 1000) as f32 / 1000.0));
    let y = ours.device.upload(&start)?.named("y");
    let [slope, stage, combine] =
        ["slope", "stage", "combine"].map(|name| ours.module.kernel(name));
    let (slope, stage, combine) = (slope?, stage?, combine?);

    let mut g = Graph::new("rk4");
    let shape = || Shape::blocks(n as usize / THREADS, THREADS);
    let [k1, k2, k3, k4, at] = ["k1", "k2", "k3", "k4", "at"].map(|it| g.temp::<f32>(it, y.len()));
    // SAFETY: each kernel touches two floats for each of the `n` pendulums in each of its buffers.
    g.repeat(STEPS as usize, |g| unsafe {
        g.launch(&slope, shape(), (read(&y), write(&k1), n));
        for (k, next, part) in [(&k1, &k2, 0.5), (&k2, &k3, 0.5), (&k3, &k4, 1.0)] {
            g.launch(
                &stage,
                shape(),
                (read(&y), read(k), write(&at), part * DT, n),
            );
            g.launch(&slope, shape(), (read(&at), write(next), n));
        }
        let slopes = (read(&k1), read(&k2), read(&k3), read(&k4));
        let args = (update(&y), slopes.0, slopes.1, slopes.2, slopes.3, DT, n);
        g.launch(&combine, shape(), args);
    });
    let mut executable = ours.compile(&g)?;
    let inputs = [
        bytemuck::cast_slice(&start),
        bytemuck::bytes_of(&STEPS),
        bytemuck::bytes_of(&DT),
    ];
    // SAFETY: the class reads the state, the steps and their length.
    let mut baseline = unsafe { bench.baselines.open("RungeKutta", &inputs) }?;

    let (mut their_runs, mut our_runs) = (0, 0);
    let times = alternate_settled(
        || burst(1, || baseline.run(0).map(|()| their_runs += 1)),
        || burst(1, || Ok(executable.run().map(|()| our_runs += 1)?)),
    )?;
    (their_runs..our_runs).try_for_each(|_| baseline.run(0))?;
    let (expected, found) = (baseline.read::<u32>(0, y.len())?, y.download()?);
    let is_right = expected.into_iter().eq(found.iter().map(|it| it.to_bits()));
    ensure!(
        is_right && found != start,
        "wrong result after {our_runs} runs"
    );
    ours.show(&executable);
    Ok(Outcome::Times(times.per(STEPS)))
}
