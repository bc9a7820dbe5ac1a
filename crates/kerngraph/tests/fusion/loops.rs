//! Loops inside a kernel: cancelling them, and changing their inputs.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Result, ensure};
use kerngraph::*;

use crate::rig::{FUSED, Rig, holds, says};

on_both!(
    an_endless_loop_in_a_kernel_stops,
    an_endless_inner_loop_stops,
    a_long_counted_loop_of_many_blocks_stops,
    a_tolerance_and_a_limit_can_be_set,
);

const LIMIT: Duration = Duration::from_millis(20);
const ENDLESS: u32 = u32::MAX;

/// Adds a loop, given its counter, the count at which it ends, and its body.
type Repeat = fn(&mut Graph, &View<u32>, Param<u32>, &dyn Fn(&mut Graph));

/// Stops a loop whose trips add 1 to both arrays, by a time limit and then from another thread.
fn stops(rig: &Rig, len: usize, repeat: Repeat) -> Result<()> {
    let (x, y) = (rig.device.zeros::<u32>(len)?, rig.device.zeros::<u32>(len)?);
    let mut g = Graph::new("endless");
    let end = g.param("end", ENDLESS);
    g.fill(&x, 0);
    g.fill(&y, 0);
    repeat(&mut g, &x.at(0), end, &|g| {
        rig.add(g, &x, 1);
        rig.add(g, &y, 1);
    });
    let mut executable = rig.fused(&g)?;
    for from_another_thread in [false, true] {
        let (canceller, ended) = (executable.canceller(), AtomicBool::new(false));
        let outcome = std::thread::scope(|scope| {
            // A cancel that comes before the run has started is not meant for it.
            scope.spawn(|| {
                while from_another_thread && !ended.load(Ordering::Acquire) {
                    std::thread::sleep(LIMIT);
                    canceller.cancel();
                }
            });
            let outcome = match from_another_thread {
                true => executable.run(),
                false => executable.run_within(LIMIT),
            };
            ended.store(true, Ordering::Release);
            outcome
        });
        let kind = outcome.as_ref().map_err(Error::kind);
        ensure!(kind == Err(ErrorKind::Cancelled), "it gave {outcome:?}");
        // It has stopped between two trips, and the next run is whole.
        let trips = x.download()?[0];
        holds(&x, |_| trips, &executable)?;
        holds(&y, |_| trips, &executable)?;
        executable.set(end, 30)?;
        executable.run()?;
        holds(&y, |_| 30, &executable)?;
        says(&executable, FUSED)?;
        executable.set(end, ENDLESS)?;
    }
    Ok(())
}

fn an_endless_loop_in_a_kernel_stops(rig: &Rig) -> Result<()> {
    stops(rig, 70, |g, x, end, trip| _ = g.while_(x.lt(end), trip))
}

fn an_endless_inner_loop_stops(rig: &Rig) -> Result<()> {
    stops(rig, 70, |g, x, end, trip| {
        g.while_(x.lt(end), |g| _ = g.while_(x.lt(end), trip));
    })
}

fn a_long_counted_loop_of_many_blocks_stops(rig: &Rig) -> Result<()> {
    stops(rig, 600, |g, _, end, trip| _ = g.repeat(end, trip))
}

fn a_tolerance_and_a_limit_can_be_set(rig: &Rig) -> Result<()> {
    let (x, count) = (rig.device.zeros::<f32>(1)?, rig.device.zeros::<u64>(1)?);
    let (hit, mut g) = (rig.device.zeros::<u32>(1)?, Graph::new("shrink"));
    let (tolerance, limit) = (g.param("tolerance", 1.0_f32), g.param("limit", 100_u32));
    g.fill(&x, 64.0);
    let how = Loop::while_(x.gt(tolerance)).max_trips(limit);
    g.repeat(how.count_into(&count).hit_limit_into(&hit), |g| {
        rig.launch(g, "halve", Shape::single(), update(&x))
    });
    let mut executable = rig.fused(&g)?;
    for (value, most, trips, was_hit) in [
        (1.0, 100, 6, 0),
        (100.0, 100, 0, 0),
        (0.3, 100, 8, 0),
        (f32::NAN, 100, 0, 0),
        (1.0, 6, 6, 0),
        (1.0, 4, 4, 1),
        (1.0, 0, 0, 1),
        (-1.0, 40, 40, 1),
    ] {
        executable.set(tolerance, value)?;
        executable.set(limit, most)?;
        executable.run()?;
        let found = (x.download()?[0], count.download()?[0], hit.download()?[0]);
        let expected = (64.0 / (1_u64 << trips) as f32, trips, was_hit);
        let plan = executable.plan();
        ensure!(
            found == expected,
            "{value} and {most} give {found:?}, not {expected:?}:\n{plan:#}"
        );
        says(&executable, "{halve}")?;
    }
    Ok(())
}
