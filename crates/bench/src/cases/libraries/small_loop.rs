//! A loop of three small cuBLAS calls and a kernel that decides whether it goes on.

use anyhow::{Result, ensure};
use bytemuck::{bytes_of, cast_slice};
use kerngraph::{Graph, Shape, read, write};

use super::blas::Handle;
use crate::cases::Outcome;
use crate::measure::{alternate_settled, burst};
use crate::setup::Bench;

/// Each call adds one to all `n` elements of a vector.
pub fn small_loop(bench: &Bench, n: usize, trips: u32) -> Result<Outcome> {
    let (ones, end) = (vec![1.0_f64; n], f64::from(3 * trips));
    let inputs = [bytes_of(&end), cast_slice(&ones)];
    // SAFETY: the class reads these.
    let mut theirs = unsafe { super::baselines(bench)?.open("SmallLibraryLoop", &inputs) }?;

    let device = &bench.ours.device;
    let module = device.compile(include_str!("../../../cuda/scalars.cu"))?;
    let (is_below, blas) = (module.kernel("store_is_below")?, Handle::new()?);
    let (ones, y) = (device.upload(&ones)?, device.zeros::<f64>(n)?);
    let mut g = Graph::new("small library loop");
    let more = g.temp::<u32>("more", 1);
    g.fill(&y, 0.0);
    g.do_while(&more, |g| {
        (0..3).for_each(|_| blas.axpy(g, &ones.at(0), &ones, &y));
        // SAFETY: the kernel touches one element of each buffer.
        unsafe { g.launch(&is_below, Shape::single(), (read(&y), end, write(&more))) };
    });
    let mut ours = bench.ours.compile(&g)?;

    let check = |y: Vec<f64>| {
        ensure!(
            y.iter().all(|&it| it == end),
            "wrong result: not all sums are {end}"
        );
        Ok(())
    };
    let times = alternate_settled(
        || {
            let time = burst(5, || theirs.run(0))?;
            check(theirs.read(0, n)?).map(|()| time)
        },
        || {
            let time = burst(5, || Ok(ours.run()?))?;
            check(y.download()?).map(|()| time)
        },
    )?;
    bench.ours.show(&ours);
    Ok(Outcome::Times(times.per(trips)))
}
