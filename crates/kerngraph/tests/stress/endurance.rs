//! Many runs, with parameters and bindings that keep changing, hold no more memory than a few.

use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Instant;

use anyhow::{Context, Result};
use kerngraph::*;

use crate::process::{output_of, setting};
use crate::rig::{Adder, relay};
use crate::shim::{Behind, book, with_shim};

/// The allocator and the driver take memory in steps. Over a million runs this is 2 bytes each.
const SLACK_KIB: u64 = 2048;
const BATCH: usize = 100;
/// On a busy machine the fused plans can be ready only after the warm-up, and a slow proof can make the
/// tuner give them up. The measurement then starts again. A leak of executables shows in each one.
const LATE_PLAN_CHANGES: usize = 2;

fn resident_kib() -> Result<u64> {
    let status = std::fs::read_to_string("/proc/self/status")?;
    let field = status.lines().find_map(|line| line.strip_prefix("VmRSS:"));
    Ok(field
        .context("no VmRSS")?
        .trim_end_matches("kB")
        .trim()
        .parse()?)
}

/// What the driver holds for this process, whatever else is on the GPU.
fn device_mib() -> Result<u64> {
    let query = [
        "--query-compute-apps=pid,used_memory",
        "--format=csv,noheader,nounits",
    ];
    let (table, own) = (
        output_of(Command::new("nvidia-smi").args(query)),
        std::process::id(),
    );
    let field = table
        .lines()
        .find_map(|line| line.strip_prefix(&format!("{own}, ")));
    Ok(field
        .with_context(|| format!("process {own} is not in:\n{table}"))?
        .parse()?)
}

fn endure(behind: Behind) -> Result<()> {
    let device = Device::cuda(0)?;
    let (adder, streams) = (Adder::load(&device)?, [device.stream()?, device.stream()?]);
    let buffers = [device.zeros::<u32>(64)?, device.zeros::<u32>(64)?];
    let only_read = device.upload(&[0_u32])?;

    let mut g = Graph::new("on the device");
    let (slot, amount) = (g.slot::<u32>("slot", 64), g.param("amount", 0_u32));
    adder.count(&mut g, 2, |g, _| {
        g.timed("add", |g| adder.add(g, &slot, amount));
    });
    g.if_(&only_read, |g| adder.add(g, &slot, 1));
    let mut quick = g.compile(&device)?;

    let (mut g, emitted) = (Graph::new("with the host"), Arc::new(AtomicUsize::new(0)));
    let (staged, counter) = (g.temp::<u32>("staged", 64), emitted.clone());
    relay(
        &mut g,
        &device,
        CaptureOptions::default(),
        [&staged, &buffers[0]],
    );
    g.host("add", update(&staged), |x| {
        x.iter_mut().for_each(|x| *x += 1)
    });
    g.emit("all", &staged, move |_| _ = counter.fetch_add(1, Relaxed));
    g.copy(&buffers[0], &staged);
    let mut slow = g.compile(&device)?;

    let (mut sums, mut done) = ([0_u32; 2], 0);
    let mut batches = |count: usize| -> Result<_> {
        for batch in done..done + count {
            quick.bind(&slot, &buffers[batch % 2])?;
            for run in 0..BATCH {
                quick.set(amount, run as u32 / 4)?;
                sums[batch % 2] += 2 * (run as u32 / 4);
                match run % 25 {
                    0 | 1 => quick.run()?,
                    _ => drop(quick.launch(&streams[run / 10 % 2])?),
                }
            }
            slow.run()?;
            sums[0] += 1;
            let found = buffers[batch % 2].queue_download(&streams[0])?.wait()?;
            assert!(behind == Behind::Mock || found == [sums[batch % 2]; 64]);
        }
        done += count;
        let device = if behind == Behind::Gpu {
            device_mib()?
        } else {
            0
        };
        Ok((resident_kib()?, device, book().owed()))
    };

    let count = setting("RUNS", 10_000) / BATCH;
    let (mut before, mut restarts) = (batches(40)?, 0);
    let after = loop {
        let start = Instant::now();
        let middle = batches(count / 4 * 2)?;
        let after = batches(count - count / 4 * 2)?;
        println!(
            "{} runs and {count} with host, emit and library steps in {:.1?}: \
             host KiB {:?}, device MiB {:?}, handles {:?}",
            count * BATCH,
            start.elapsed(),
            [before.0, middle.0, after.0],
            [before.1, middle.1, after.1],
            [&before.2, &middle.2, &after.2].map(|owed| owed.values().sum::<isize>()),
        );
        let has_same_plans = after.2["cuGraphExecDestroy"] == before.2["cuGraphExecDestroy"];
        if has_same_plans || restarts == LATE_PLAN_CHANGES {
            break after;
        }
        (before, restarts) = (after, restarts + 1);
    };
    assert!(after.0 <= before.0 + SLACK_KIB && after.1 <= before.1);
    assert_eq!(after.2, before.2);
    assert!(behind == Behind::Mock || emitted.load(Relaxed) == done);
    Ok(())
}

#[test]
fn memory_stays_flat_on_a_mock() {
    with_shim("endurance", Behind::Mock, || endure(Behind::Mock));
}

#[test]
#[ignore = "needs a GPU"]
fn memory_stays_flat_on_a_gpu() {
    with_shim("endurance", Behind::Gpu, || endure(Behind::Gpu));
}
