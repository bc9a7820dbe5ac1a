//! Hoisted scratch memory belongs to one lane of one executable. Each step leaves a mark of its own
//! there, so sharing shows whether or not two steps run at the same time.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use kerngraph::*;
use kerngraph_driver::{self as driver, Context, Driver};

use crate::process::{Child, setting, side_by_side};
use crate::rig::relay;

/// How many executables each thread keeps, and goes on checking.
const KEPT: usize = 3;

/// An executable that has run, and the address and the mark of each scratch word that outlives a run.
type Marked = (Executable, Vec<(u64, u32)>);

fn mark(device: &Device, hoist: bool) -> Result<Marked> {
    static NEXT: AtomicU32 = AtomicU32::new(1);
    let first = NEXT.fetch_add(2, Ordering::Relaxed);
    let marks = [first, first + 1];
    let (from, to) = (device.upload(&marks)?, device.zeros::<u32>(2)?);
    let lanes = [
        CaptureOptions::default(),
        CaptureOptions::default().lane(Token::new()),
    ];
    let mut g = Graph::new("marks");
    let addresses = [0, 1].map(|at| {
        relay(
            &mut g,
            device,
            lanes[at].clone(),
            [&to.at(at), &from.at(at)],
        )
    });
    let options = Options::default().optimization(Optimization::HoistAllocations, hoist);
    let mut executable = g.compile_with(device, &options)?;
    executable.run()?;
    let places = [0, 1].map(|at| (addresses[at].load(Ordering::Relaxed), marks[at]));
    let found = to.download()?;
    ensure!(found == marks, "{found:x?} came through {places:x?}");
    let lives = hoist && !device.is_reference() && device.driver_version() >= (11, 6);
    Ok((executable, if lives { places.into() } else { Vec::new() }))
}

/// A stream that can read any address. The reference device has none, and no marks that live.
fn reader(device: &Device) -> Result<Option<driver::Stream>> {
    let open = || driver::Stream::new(&Context::new(&Driver::load(None)?, 0)?);
    Ok((!device.is_reference()).then(open).transpose()?)
}

fn check(kept: &VecDeque<Marked>, stream: &driver::Stream) -> Result<()> {
    let places = Vec::from_iter(kept.iter().flat_map(|(_, places)| places.clone()));
    for &(address, mark) in &places {
        let mut found = 0_u32;
        // SAFETY: the hoisted word lives as long as its executable, and `found` outlasts the wait.
        unsafe { stream.copy((&raw mut found).expose_provenance() as u64, address, 4) }?;
        stream.synchronize()?;
        ensure!(
            found == mark,
            "{address:#x} holds the mark {found:x}; this thread's are {places:x?}"
        );
    }
    Ok(())
}

/// Returns the number of executables.
fn repeat(device: &Device, hoist: bool, time: Duration) -> Result<u64> {
    let stream = reader(device)?;
    let (start, mut kept, mut made) = (Instant::now(), VecDeque::new(), 0);
    while made <= KEPT as u64 || start.elapsed() < time {
        kept.truncate(KEPT - 1);
        kept.push_front(mark(device, hoist)?);
        stream.iter().try_for_each(|stream| check(&kept, stream))?;
        made += 1;
    }
    Ok(made)
}

/// Some threads hoist, and the others launch graphs that allocate from the same pool.
fn repeat_all(device: Device) -> Result<()> {
    let (device, time) = (&device, Duration::from_secs(setting("SECONDS", 2) as u64));
    let (hoisting, others) = (setting("HOISTING", 4), setting("NOT_HOISTING", 2));
    let made = side_by_side(0..hoisting + others, |at| {
        repeat(device, at < hoisting, time)
    });
    println!("{} executables", made.into_iter().sum::<Result<u64>>()?);
    Ok(())
}

/// Makes, runs and drops executables of both kinds in a random order.
fn shuffle(device: Device) -> Result<()> {
    let stream = reader(&device)?;
    let mut kept = VecDeque::from([mark(&device, false)?, mark(&device, true)?]);
    let (mut rng, mut dropped, mut hoist) = (fastrand::Rng::with_seed(1), 0, true);
    for _ in 0..300 {
        kept.remove(dropped);
        kept.push_back(mark(&device, hoist)?);
        stream.iter().try_for_each(|stream| check(&kept, stream))?;
        let again = rng.usize(..kept.len());
        kept[again].0.run()?;
        (dropped, hoist) = (rng.usize(..2 * KEPT), rng.bool());
    }
    Ok(())
}

#[test]
fn on_the_reference_device() {
    Child::new("threads").run(|| repeat_all(Device::reference()));
    Child::new("one thread").run(|| shuffle(Device::reference()));
}

#[test]
#[ignore = "needs a GPU"]
fn in_any_order_on_one_thread() {
    Child::new("scratch").run(|| shuffle(Device::cuda(0)?));
}

#[test]
#[ignore = "needs a GPU"]
fn on_a_gpu() {
    Child::new("scratch").run(|| repeat_all(Device::cuda(0)?));
}
