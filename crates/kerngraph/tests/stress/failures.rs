//! Each driver call fails in turn. That gives an error which names the cause, or the right result by
//! another way; the same call then works; and nothing leaks.

use std::collections::{BTreeMap, BTreeSet};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use kerngraph::{CaptureOptions, Device, DeviceOptions, Graph, read};

use crate::process::{Child, share, side_by_side};
use crate::rig::{graph_memory, relay};
use crate::scenarios::{SCENARIOS, Scenario, Trial, library_steps, long_chain};
use crate::shim::{Behind, Failure, book, shimmed, with_shim};

/// Out of memory; any other failure; and an illegal address, after which every call fails.
const WAYS: [(u32, bool); 3] = [(2, false), (999, false), (700, true)];

/// The driver lets go of an exported graph's buffers on a thread of its own.
const SETTLING: Duration = Duration::from_millis(20);

/// What is held once a scenario has ended: handles by the call that ends them, and graph memory.
type Held = BTreeMap<&'static str, isize>;

fn held(behind: Behind) -> Result<Held> {
    let mut held = book().owed();
    if behind == Behind::Gpu {
        held.insert("graph memory", graph_memory()? as isize);
    }
    Ok(held)
}

/// What is held as soon as that is `enough`, or else after a second.
fn held_once(behind: Behind, enough: impl Fn(&Held) -> bool) -> Result<Held> {
    let start = Instant::now();
    loop {
        let now = held(behind)?;
        if enough(&now) || start.elapsed() > 50 * SETTLING {
            return Ok(now);
        }
        sleep(Duration::from_millis(1));
    }
}

fn settles_at(before: &Held, behind: Behind) -> Result<()> {
    let after = held_once(behind, |now| now == before)?;
    ensure!(after == *before, "it leaks: {after:?}, not {before:?}");
    Ok(())
}

/// Whether the failure was reached, and whether it came out as an error.
fn inject(
    behind: Behind,
    scenario: Scenario,
    device: &Device,
    failure: Failure,
) -> Result<[bool; 2]> {
    let (trial, before) = (Trial::new(behind), held(behind)?);
    book().arm(Some(failure));
    let outcome = catch_unwind(AssertUnwindSafe(|| scenario(&trial, device)));
    let reached = book().has_failed;
    book().failure = None;
    match outcome {
        Err(_) => anyhow::bail!("it panicked"),
        Ok(Err(_)) if failure.lasts && reached => {}
        Ok(outcome) => outcome?,
    }
    settles_at(&before, behind)?;
    Ok([reached, trial.has_seen_error.get()])
}

/// How often a scenario makes each call when nothing fails.
fn calls_of(
    behind: Behind,
    scenario: Scenario,
    device: &Device,
) -> Result<BTreeMap<&'static str, usize>> {
    // The first time also makes the streams that lanes keep for good.
    for _ in 0..2 {
        book().arm(None);
        scenario(&Trial::new(behind), device)?;
        // On a busy GPU, freeing what an export held can take much longer than the sleep.
        let owed = ["cuMemFree", "cuMemFreeHost", "cuCtxPopCurrent"];
        let is_idle = |now: &Held| !owed.iter().any(|call| now.contains_key(call));
        let left = held_once(behind, is_idle)?;
        ensure!(is_idle(&left), "it leaks with no failure: {left:?}");
        sleep(SETTLING);
    }
    Ok(book().calls.clone())
}

fn sweep(behind: Behind, stride: usize) -> Result<()> {
    let devices = [
        Device::cuda(0)?,
        DeviceOptions::cuda(0).driver_cap(11, 4).open()?,
        DeviceOptions::cuda(0).driver_cap(12, 2).open()?,
    ];
    let mut cases = Vec::new();
    for (name, scenario) in SCENARIOS {
        // At 12.2 the host drives a loop that has a library's nodes in its segments.
        let drivers = match name {
            "library steps" => 3,
            "control flow" => 2,
            _ => 1,
        };
        for device in &devices[..drivers] {
            for (call, count) in calls_of(behind, scenario, device)? {
                // How often a wait polls differs from run to run, and processes must agree on the cases.
                let count = if call.ends_with("Query") {
                    count.min(1) * 4
                } else {
                    count
                };
                // Changing the context allocates nothing, and still works after a fault.
                let ways = if call.ends_with("Current") {
                    &WAYS[1..2]
                } else {
                    &WAYS[..]
                };
                let failures = (0..count).flat_map(|after| {
                    ways.iter().map(move |&(code, lasts)| Failure {
                        call,
                        after,
                        code,
                        lasts,
                    })
                });
                cases.push((name, scenario, device, Vec::from_iter(failures)));
            }
        }
    }

    let (mut wrong, mut errors, mut recoveries) = (Vec::new(), 0, BTreeMap::<_, usize>::new());
    let mut entry_points = BTreeSet::new();
    for (name, scenario, device, failures) in &cases {
        // Each call's cases are shared out from a place that depends on nothing but the names.
        let blanks = name
            .bytes()
            .chain(failures[0].call.bytes())
            .map(usize::from)
            .sum();
        let padded = std::iter::repeat_n(None, blanks).chain(failures.iter().map(Some));
        for &failure in share(padded, stride).flatten() {
            match inject(behind, *scenario, device, failure) {
                Ok([false, _]) => continue,
                Ok([true, true]) => errors += 1,
                Ok([true, false]) => *recoveries.entry(failure.call).or_default() += 1,
                Err(error) => {
                    eprintln!(
                        "{name} at {:?}, {failure:?}: {error}",
                        device.driver_version()
                    );
                    wrong.push(failure);
                }
            }
            entry_points.insert(failure.call);
            ensure!(wrong.len() < 40, "too many went wrong");
        }
    }
    let recovered: usize = recoveries.values().sum();
    println!(
        "{} failures in {} entry points: {errors} errors, {recovered} recoveries {recoveries:?}",
        errors + recovered,
        entry_points.len()
    );
    ensure!(wrong.is_empty() && errors > 0, "{} went wrong", wrong.len());
    SCENARIOS
        .iter()
        .try_for_each(|&(_, scenario)| Ok(scenario(&Trial::new(behind), &devices[0])?))
}

/// The shim's records belong to a process, so the cases are shared out among several.
#[test]
fn each_call_of_a_mock_fails_in_turn() {
    // Three run at a time, and each must end well within the time limit of a child.
    const PROCESSES: usize = 12;
    side_by_side(0..PROCESSES, |first| {
        let mut child = Child::new(&format!("failures, share {first}"));
        child.variables.extend([
            ("KERNGRAPH_STRESS_FIRST", first.to_string().into()),
            ("KERNGRAPH_STRESS_STRIDE", PROCESSES.to_string().into()),
        ]);
        shimmed(child, Behind::Mock, || sweep(Behind::Mock, PROCESSES));
    });
}

#[test]
#[ignore = "needs a GPU"]
fn each_call_of_the_driver_fails_in_turn() {
    with_shim("failures", Behind::Gpu, || sweep(Behind::Gpu, 151));
}

/// A long graph is built and launched in parts, and any of them may meet the failure.
fn fail_each_part(behind: Behind) -> Result<()> {
    let device = Device::cuda(0)?;
    for (call, code, lasts) in [
        ("cuGraphCreate", 2, false),
        ("cuGraphInstantiateWithFlags", 2, false),
        ("cuGraphInstantiateWithFlags", 700, true),
        ("cuGraphLaunch", 999, false),
    ] {
        for after in 0..3 {
            let failure = Failure {
                call,
                after,
                code,
                lasts,
            };
            let outcome = inject(behind, long_chain, &device, failure)?;
            ensure!(outcome == [true, true], "{failure:?}: {outcome:?}");
        }
    }
    Ok(())
}

#[test]
fn each_part_of_a_long_graph_fails_in_turn_on_a_mock() {
    with_shim("parts", Behind::Mock, || fail_each_part(Behind::Mock));
}

#[test]
#[ignore = "needs a GPU"]
fn each_part_of_a_long_graph_fails_in_turn_on_a_gpu() {
    with_shim("parts", Behind::Gpu, || fail_each_part(Behind::Gpu));
}

/// Fails each call of one name that library steps make. The sweep's short form passes over most.
fn fail_library_steps(call: &'static str, device: DeviceOptions) -> Result<()> {
    let device = device.open()?;
    let count = calls_of(Behind::Gpu, library_steps, &device)?[call];
    (0..count).try_for_each(|after| {
        let failure = Failure {
            call,
            after,
            code: 999,
            lasts: false,
        };
        inject(Behind::Gpu, library_steps, &device, failure).map(drop)
    })
}

/// Once its launch is made, hoisting has memory to give back if it fails.
#[test]
#[ignore = "needs a GPU"]
fn no_failed_wait_leaks_hoisted_memory() {
    with_shim("hoisting", Behind::Gpu, || {
        fail_library_steps("cuStreamSynchronize", DeviceOptions::cuda(0))
    });
}

/// A lane's event is recorded after the launch, which signals the host all the same.
#[test]
#[ignore = "needs a GPU"]
fn a_failure_just_after_a_launch_leaves_later_runs_right() {
    with_shim("tickets", Behind::Gpu, || {
        fail_library_steps("cuEventRecord", DeviceOptions::cuda(0).driver_cap(12, 2))
    });
}

#[test]
fn after_such_a_failure_a_host_step_still_waits_on_a_mock() {
    with_shim("tickets", Behind::Mock, || {
        let device = DeviceOptions::cuda(0).driver_cap(12, 2).open()?;
        let (x, y) = (device.zeros::<u32>(1)?, device.zeros::<u32>(1)?);
        let mut g = Graph::new("library, then host");
        relay(&mut g, &device, CaptureOptions::default(), [&x, &y]);
        g.host("look", read(&x), |_| {
            ensure!(!book().in_flight, "it did not wait");
            Ok(())
        });
        let mut executable = g.compile(&device)?;
        book().arm(Some(Failure {
            call: "cuEventRecord",
            after: 0,
            code: 999,
            lasts: false,
        }));
        ensure!(executable.run().is_err() && book().has_failed);
        Ok((0..2).try_for_each(|_| executable.run())?)
    });
}
