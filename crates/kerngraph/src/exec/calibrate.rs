//! Measures a device's clock and its launches, each once, with kernels of our own.

use std::sync::OnceLock;
use std::time::{Duration, Instant};

use kerngraph_driver::{self as driver, KernelLaunch};

use crate::device::kernel::Code;
use crate::error::MapDriverError;
use crate::timing::calibration::{Clock, Launches, OnStream};
use crate::timing::timings::Timings;
use crate::{Device, Graph, Kernel, Module, Options, Result, Shape, Token, Twin, write};

pub(super) const KERNELS: &str = include_str!("calibrate.ptx");
/// The launches in a chain on a stream.
const CHAIN: u32 = 64;
/// The regions in a timed chain. They are few, since the first graph with a timer waits for two.
const REGIONS: u32 = 16;
/// How often each chain is run.
const TRIES: usize = 5;
/// The most that is taken off a region, however busy the device was when it was measured.
const MAX_MARK_COST: Duration = Duration::from_micros(2);

pub(super) fn once<T: Copy>(cell: &OnceLock<T>, measure: impl FnOnce() -> Result<T>) -> Result<T> {
    match cell.get() {
        Some(&known) => Ok(known),
        None => measure().map(|measured| *cell.get_or_init(|| measured)),
    }
}

pub(super) fn clock(device: &Device) -> Result<Clock> {
    once(&device.0.calibration.clock, || {
        let module = device.load(KERNELS)?;
        let empty = empty(&module)?;
        let with_prologue = gap(device, &empty)?;
        let mark_cost = match device.is_reference() {
            true => Duration::ZERO,
            false => gap(device, &empty.unmodified())?.saturating_sub(with_prologue),
        };
        Ok(Clock {
            resolution: resolution(device, &module)?,
            mark_cost: mark_cost.min(MAX_MARK_COST),
            gap: with_prologue,
        })
    })
}

fn resolution(device: &Device, module: &Module) -> Result<Duration> {
    let kernel = module.kernel("least_step")?.with_twin(least_step);
    let (least, mut g) = (device.zeros::<u64>(1)?, Graph::new("resolution"));
    // SAFETY: the kernel writes one element.
    unsafe { g.launch(&kernel, Shape::single(), write(&least)) };
    g.compile(device)?.run()?;
    // The lowest bit of a reading is a flag.
    Ok(Duration::from_nanos(least.download()?[0].max(2)))
}

fn least_step(k: &Twin<'_>) -> Result<()> {
    let step = |_| {
        let before = Instant::now();
        std::iter::repeat_with(|| before.elapsed()).find(|step| !step.is_zero())
    };
    let least = (0..32).filter_map(step).min().unwrap_or_default();
    k.write(0, &[least.as_nanos() as u64])
}

pub(super) fn launches(device: &Device) -> Result<Launches> {
    once(&device.0.calibration.launches, || {
        let empty = empty(&device.load(KERNELS)?)?;
        Ok(Launches {
            gap: clock(device)?.gap,
            stream: on_stream(device, &empty).driver_err()?,
        })
    })
}

pub(super) fn empty(module: &Module) -> Result<Kernel> {
    Ok(module.kernel("empty")?.with_twin(|_| Ok(())))
}

/// What a kernel reads in a timed chain, with nothing taken off.
fn gap(device: &Device, empty: &Kernel) -> Result<Duration> {
    let (mut g, order) = (Graph::new("gap"), Token::new());
    for _ in 0..REGIONS {
        g.timed("empty", |g| {
            // SAFETY: the kernel touches nothing.
            unsafe { g.launch(empty, Shape::single(), ()) }.token(order);
        });
    }
    let mut options = Options::default();
    options.raw_timers = true;
    let mut chain = g.compile_with(device, &options)?;
    (0..TRIES).try_for_each(|_| chain.run())?;
    let timings = Timings::of(chain.measurements()?, Duration::ZERO);
    Ok(timings.region("empty")?.median())
}

fn on_stream(device: &Device, empty: &Kernel) -> driver::Result<Option<OnStream>> {
    let (Some(gpu), Some(function)) = (device.gpu(), Code::of(&*empty.0).plain.as_ref()) else {
        return Ok(None);
    };
    let (_current, stream) = (gpu.context.enter()?, driver::Stream::new(&gpu.context)?);
    let launch = KernelLaunch {
        function,
        grid: [1; 3],
        block: [1; 3],
        shared_bytes: 0,
        cluster: None,
        cooperative: false,
        params: &[],
    };
    let each = |waits: bool| {
        (0..TRIES).try_fold(Duration::MAX, |least, _| {
            let start = Instant::now();
            for left in (0..CHAIN).rev() {
                // SAFETY: the kernel takes and touches nothing.
                unsafe { stream.launch(&launch) }?;
                if waits || left == 0 {
                    stream.synchronize()?;
                }
            }
            driver::Result::Ok(least.min(start.elapsed() / CHAIN))
        })
    };
    Ok(Some(OnStream {
        launch: each(false)?,
        round_trip: each(true)?,
    }))
}
