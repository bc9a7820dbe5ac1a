//! While nodes with next to nothing in them, on a GPU that other threads keep busy. Unless their
//! bodies are padded, driver 580 faults.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use kerngraph::*;

use crate::process::{Child, setting, side_by_side};
use crate::rig::{Adder, relay};

#[derive(Clone, Copy, Debug)]
enum Body {
    Empty,
    OneKernel,
    /// Library steps, which the latch does not wait for.
    Branches,
}

/// Returns the number of runs.
fn repeat(device: &Device, body: Body, blocks: usize, time: Duration) -> Result<u64> {
    let (adder, stream) = (Adder::load(device)?, device.stream()?);
    let (busy, x) = (device.zeros::<u32>(256 * blocks)?, device.zeros::<u32>(5)?);
    let (count, mut g) = (device.zeros::<u64>(1)?, Graph::new("short"));
    let trips = g.param("trips", 0_u32);
    adder.add(&mut g, &busy, 1);
    g.fill(&x, 0);
    let looped = match body {
        Body::Empty => Loop::while_(x.at(0).eq(0)).max_trips(trips),
        _ => Loop::while_(x.at(0).lt(trips)),
    };
    g.repeat(looped.count_into(&count), |g| {
        if let Body::Branches = body {
            for at in [1, 3] {
                let own_lane = CaptureOptions::default().lane(Token::new());
                relay(g, device, own_lane, [&x.at(at), &x.at(at + 1)]);
            }
        }
        if !matches!(body, Body::Empty) {
            adder.add(g, &x.at(0), 1);
        }
    });
    let options = Options::default().optimization(Optimization::UnrollLoops, false);
    let options = options.optimization(Optimization::Fuse, false);
    let mut executable = g.compile_with(device, &options)?;
    let plan = executable.plan().to_string();
    let has_node = plan.contains("then a while node");
    ensure!(has_node == (device.driver_version() >= (12, 4)), "{plan}");
    let (start, mut runs) = (Instant::now(), 0);
    while runs == 0 || start.elapsed() < time {
        let wanted = 1 + runs / 8 * 7 % 24;
        executable.set(trips, wanted as u32)?;
        for _ in 0..8 {
            drop(executable.launch(&stream)?);
        }
        runs += 8;
        ensure!(count.download()? == [wanted], "wrong after {runs} runs");
    }
    Ok(runs)
}

fn repeat_all(device: Device, blocks: [usize; 2]) -> Result<()> {
    let (device, time) = (&device, Duration::from_secs(setting("SECONDS", 2) as u64));
    let bodies = [Body::Empty, Body::OneKernel, Body::Branches];
    let cases = bodies
        .into_iter()
        .flat_map(|body| blocks.map(|n| (body, n)));
    let runs = side_by_side(cases, |(body, n)| repeat(device, body, n, time));
    println!("{} runs", runs.into_iter().sum::<Result<u64>>()?);
    Ok(())
}

#[test]
fn on_the_reference_device() {
    Child::new("short loops").run(|| repeat_all(Device::reference(), [1, 2]));
}

#[test]
#[ignore = "needs a GPU"]
fn on_a_gpu() {
    Child::new("short loops").run(|| repeat_all(Device::cuda(0)?, [8, 5000]));
}
