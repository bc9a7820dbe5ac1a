//! Measures the constants of the planner's cost model on a device, with graphs of empty kernels.

use std::time::Instant;

use kerngraph_plan::cost::LaunchCosts;

use super::calibrate::{KERNELS, empty, once};
use crate::{Device, Graph, Kernel, Loop, Optimization, Options, Result, Shape, Token};

/// Each cost is the difference between a graph that has it this many times and one that has it once.
const REPEATS: usize = 33;
/// The least time of so many runs counts, since anything else on the device can only add to it.
const TRIES: usize = 7;
const MANY_BLOCKS: usize = 16_384;
/// The kernels in the body of the loop, which are enough to need no padding.
const BODY: usize = 3;
/// No cost is taken to be less than this many microseconds, whatever noise makes of it.
const LEAST: f64 = 0.1;

/// `None` for the reference device, whose times mean nothing.
pub(super) fn launch_costs(device: &Device) -> Result<Option<LaunchCosts>> {
    let measure = || once(&device.0.calibration.costs, || measure(device));
    (!device.is_reference()).then(measure).transpose()
}

fn measure(device: &Device) -> Result<LaunchCosts> {
    let waiting = empty(&device.load(KERNELS)?)?;
    let (plain, zero, order) = (
        waiting.clone().unmodified(),
        device.zeros::<u32>(1)?,
        Token::new(),
    );
    let chain = |g: &mut Graph, kernel: &Kernel, blocks: usize, length: usize| {
        for _ in 0..length {
            // SAFETY: the kernel touches nothing.
            unsafe { g.launch(kernel, Shape::blocks(blocks, 128), ()) }.token(order);
        }
    };
    let launch = cost(device, |g, count| chain(g, &plain, 1, count))?;
    let large = cost(device, |g, count| chain(g, &plain, MANY_BLOCKS, count))?;
    let trip = cost(device, |g, count| {
        let trips = Loop::while_(zero.eq(0)).max_trips(count);
        g.repeat(trips, |g| chain(g, &plain, 1, BODY));
    })?;
    Ok(LaunchCosts {
        launch,
        dependent_launch: cost(device, |g, count| chain(g, &waiting, 1, count))?,
        block: (large - launch).max(LEAST) / MANY_BLOCKS as f64,
        round: (trip - BODY as f64 * launch).max(launch),
        entry: cost(device, |g, count| {
            (0..count).for_each(|_| _ = g.if_(zero.ne(0), |g| chain(g, &plain, 1, 1)));
        })?,
    })
}

/// The microseconds of one of the things that `describe` adds the given number of.
fn cost(device: &Device, describe: impl Fn(&mut Graph, usize)) -> Result<f64> {
    let options = Options::default().optimization(Optimization::Retune, false);
    let time = |count| {
        let mut g = Graph::new("launch costs");
        describe(&mut g, count);
        let mut executable = g.compile_with(device, &options)?;
        (0..TRIES).try_fold(f64::INFINITY, |least, _| {
            let start = Instant::now();
            executable.run()?;
            Result::Ok(least.min(1e6 * start.elapsed().as_secs_f64()))
        })
    };
    Ok(((time(REPEATS)? - time(1)?) / (REPEATS - 1) as f64).max(LEAST))
}
