//! What is recorded, compared and updated for library steps, on a mock that keeps graphs.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use kerngraph::*;

use crate::graph_mock::{HOST, Node, state};
use crate::rig::{Adder, PTX};
use crate::shim::{Behind, book, with_shim};

pub fn on_graph_mock(body: impl FnOnce(&Device) -> Result<()>) {
    with_shim("graphs", Behind::Mock, || {
        drop(state());
        body(&Device::cuda(0)?)?;
        assert_eq!(state().violations, [""; 0]);
        Ok(())
    });
}

/// The mock cannot run a fused kernel.
pub fn one_plan() -> Options {
    let options = Options::default().optimization(Optimization::Fuse, false);
    options.optimization(Optimization::Retune, false)
}

/// A step that launches a kernel for each amount that `amounts` makes of the parameter.
#[track_caller]
pub fn add_each(
    g: &mut Graph,
    options: CaptureOptions,
    args: (&View<u32>, Param<u32>),
    amounts: impl Fn(u32) -> Result<Vec<u32>> + Send + Sync + 'static,
) {
    let enqueue = move |stream: &Stream, (x, value): (*mut [u32], u32)| -> Result<()> {
        for amount in amounts(value)? {
            state().queue_add(stream, x.addr() as u64, amount);
        }
        Ok(())
    };
    // SAFETY: it touches the first element.
    unsafe { g.capture_with("adds", options, (update(args.0), args.1), enqueue) };
}

fn calls(name: &str) -> usize {
    book().calls.get(name).copied().unwrap_or(0)
}

/// What a run with this value adds to `x`. The calls are counted from here.
fn added(
    executable: &mut Executable,
    (x, param): (&Buffer<u32>, Param<u32>),
    value: u32,
) -> Result<u32> {
    x.upload(&[0])?;
    executable.set(param, value)?;
    book().arm(None);
    executable.run()?;
    Ok(x.download()?[0])
}

#[test]
fn a_new_value_takes_one_capture_and_updates_only_the_nodes_that_differ() {
    on_graph_mock(|device| {
        let lifted = CaptureOptions::default().find_ptx(|_, _| Some(PTX.as_str().into()));
        for (options, is_lifted) in [(CaptureOptions::default(), false), (lifted, true)] {
            let (x, mut g) = (device.zeros(1)?, Graph::new("steps"));
            let dt = g.param("dt", 1);
            for _ in 0..10 {
                add_each(&mut g, options.clone(), (&x, dt), |dt| Ok(vec![dt, 1000]));
            }
            let mut executable = g.compile_with(device, &one_plan())?;
            let plan = executable.plan().to_string();
            assert_eq!(plan.contains("overlaps"), is_lifted, "{plan}");
            let mut waits = 0;
            for value in (2..60).chain([58, 1]) {
                assert_eq!(
                    added(&mut executable, (&x, dt), value)?,
                    10 * (value + 1000)
                );
                assert_eq!(calls("cuGraphExecKernelNodeSetParams"), 10);
                // The second is the capture that closes the default stream.
                assert!(calls("cuStreamBeginCapture") <= 2);
                for needless in [
                    "cuFuncGetParamInfo",
                    "cuFuncGetModule",
                    "cuGraphInstantiateWithFlags",
                ] {
                    assert_eq!(calls(needless), 0, "{needless}");
                }
                waits += calls("cuEventSynchronize");
            }
            // Dropping kept recordings takes a wait, and few of lifted kernels are kept.
            assert!((usize::from(!is_lifted)..8).contains(&waits), "{waits}");
        }
        Ok(())
    });
}

#[test]
fn every_run_has_its_own_values_whether_they_recur_or_not() {
    on_graph_mock(|device| {
        let lifted = CaptureOptions::default().find_ptx(|_, _| Some(PTX.as_str().into()));
        let (x, mut g) = (device.zeros(1)?, Graph::new("steps"));
        let params = [g.param("dt", 1), g.param("rate", 1)];
        for param in [0, 1, 0].map(|at| params[at]) {
            // A few values take another structure.
            let amounts = |it: u32| Ok(vec![it; 1 + usize::from(it.is_multiple_of(397))]);
            add_each(&mut g, lifted.clone(), (&x, param), amounts);
        }
        let options = Options::default().optimization(Optimization::Fuse, false);
        let mut executable = g.compile_with(device, &options)?;
        let (mut rng, mut newest, mut unkept) = (fastrand::Rng::with_seed(1), 1_u32, 0);
        let mut values = [1; 2];
        for round in 0..60 {
            // Values that are all new, and then a return to one of them while the other changes too.
            let (at, first, news) = (
                rng.usize(..2),
                newest,
                rng.u32(16..if round % 8 == 0 { 90 } else { 24 }),
            );
            for run in 0..news + 2 {
                newest += 1;
                match (run < news, round % 3) {
                    (true, _) => values[at] = newest,
                    (false, 0) => {}
                    (false, _) => (values[at], values[1 - at]) = (first + rng.u32(14..=17), newest),
                }
                executable.set(params[0], values[0])?;
                let [dt, rate] = values.map(|it| it * (1 + u32::from(it.is_multiple_of(397))));
                assert_eq!(
                    added(&mut executable, (&x, params[1]), values[1])?,
                    2 * dt + rate
                );
                // One graph is that of the capture which closes the default stream.
                unkept += usize::from(calls("cuGraphDestroy") == 2);
            }
        }
        assert!(unkept > 100, "{unkept}");
        Ok(())
    });
}

#[test]
fn fused_steps_are_proved_again_only_for_what_moves_their_accesses() {
    on_graph_mock(|device| {
        let (x, mut g) = (device.zeros::<u32>(65)?, Graph::new("fused"));
        let (dt, shift) = (g.param("dt", 1_u32), g.param("shift", 0_u32));
        let lifted = CaptureOptions::default().find_ptx(|_, _| Some(PTX.as_str().into()));
        for step in 0..10 {
            let enqueue = move |stream: &Stream, (x, dt, shift): (*mut [u32], u32, u32)| {
                let address = x.addr() as u64 + u64::from(4 * shift * (step % 2));
                state().queue_wide_add(stream, address, dt);
            };
            // SAFETY: it touches 64 elements from the first or the second.
            unsafe { g.capture_with("adds", lifted.clone(), (update(&x), dt, shift), enqueue) };
        }
        let mut executable = g.compile(device)?;
        let is_fused = |executable: &Executable| executable.plan().to_string().contains("fused<<<");
        let mut value = 1;
        let mut run = |executable: &mut Executable| {
            value += 1;
            executable.set(dt, value)?;
            book().arm(None);
            executable.run()
        };
        let start = Instant::now();
        while !is_fused(&executable) && start.elapsed() < Duration::from_secs(30) {
            run(&mut executable)?;
        }
        // So many proofs would have ended fusion for their cost.
        for _ in 0..200 {
            run(&mut executable)?;
        }
        assert!(is_fused(&executable), "{}", executable.plan());
        assert_eq!(calls("cuGraphExecKernelNodeSetParams"), 1);
        executable.set(shift, 1)?;
        run(&mut executable)?;
        assert!(!is_fused(&executable), "{}", executable.plan());
        Ok(())
    });
}

#[test]
fn steps_that_change_their_nodes_or_fail_are_still_told_apart() {
    on_graph_mock(|device| {
        let (x, mut g) = (device.zeros(1)?, Graph::new("steps"));
        let (count, plain) = (g.param("count", 1), CaptureOptions::default);
        // Together they always have four nodes.
        add_each(&mut g, plain(), (&x, count), |n| {
            Ok(vec![1; n as usize % 4])
        });
        add_each(&mut g, plain(), (&x, count), |n| {
            ensure!(n != 5, "five is refused");
            Ok(vec![100; 4 - n as usize % 4])
        });
        let line = line!() - 4;
        let mut executable = g.compile_with(device, &one_plan())?;
        let error = added(&mut executable, (&x, count), 5).unwrap_err();
        let error = error.downcast::<Error>()?;
        assert_eq!(error.mistakes()[0].line(), line, "{error}");
        assert!(error.to_string().contains("five is refused"));
        for (value, sum) in [(9, 301), (3, 103), (2, 202), (1, 301), (7, 103)] {
            assert_eq!(added(&mut executable, (&x, count), value)?, sum);
        }
        Ok(())
    });
}

#[test]
fn a_second_recording_finds_a_value_that_would_stand_still() {
    on_graph_mock(|device| {
        let (x, offset, mut g) = (
            device.zeros(1)?,
            Arc::new(AtomicU32::new(7)),
            Graph::new("draws"),
        );
        let (step, next) = (g.param("step", None), offset.clone());
        add_each(&mut g, CaptureOptions::default(), (&x, step), |it| {
            Ok(vec![it])
        });
        add_each(&mut g, CaptureOptions::default(), (&x, step), move |step| {
            Ok(vec![100, next.fetch_add(step, Ordering::Relaxed)])
        });
        let mut checked = g.compile_with(device, &one_plan().check_captures())?;
        assert!(checked.warnings().is_empty());
        assert_eq!(added(&mut checked, (&x, step), 1)?, 108);
        assert_eq!(added(&mut checked, (&x, step), 2)?, 111);
        let [warning] = &checked.warnings()[..] else {
            panic!("{:?}", checked.warnings());
        };
        let said = "argument 3 of node 2, `add`, was 0x7, and then 0x8";
        assert_eq!(warning.code(), Some("frozen-value"));
        assert!(warning.message().ends_with(said), "{warning}");
        assert!(checked.plan().to_string().contains(said));

        let mut unchecked = g.compile_with(device, &one_plan())?;
        offset.store(0, Ordering::Relaxed);
        added(&mut unchecked, (&x, step), 1)?;
        assert_eq!(
            (offset.load(Ordering::Relaxed), unchecked.warnings().len()),
            (1, 0)
        );
        Ok(())
    });
}

#[test]
fn a_library_step_that_moves_a_loop_to_the_host_is_a_warning_or_an_error() {
    on_graph_mock(|device| {
        let (adder, mut g) = (Adder::load(device)?, Graph::new("falls"));
        let late = g.param::<u32>("late", None);
        adder.count(&mut g, 3, |g, _| {
            let callback = |stream: &Stream, _| {
                state().queue(
                    stream,
                    Node {
                        kind: HOST,
                        ..Node::default()
                    },
                );
            };
            // SAFETY: it touches nothing.
            unsafe { g.capture("callback", late, callback) };
        });
        let mut allowed = g.compile(device)?;
        assert!(allowed.warnings().is_empty());
        allowed.set(late, 1)?;
        allowed.run()?;
        let decisions = allowed.decisions();
        let codes = Vec::from_iter(
            decisions
                .iter()
                .map(|it| (it.form(), it.reason(), it.cause())),
        );
        let of_loop = ("host-driven", "host-node", Some("callback"));
        assert_eq!(codes, [of_loop, ("top-level", "host-node", None)]);
        let warnings = Vec::from_iter(allowed.warnings().iter().map(Mistake::code));
        assert_eq!(warnings, [Some("host-driven")]);
        let warning = allowed.warnings()[0].to_string();
        assert!(warning.contains("collective over a network"), "{warning}");

        let mut strict = g.compile_with(device, &Options::default().forbid_host_regions())?;
        strict.set(late, 1)?;
        for _ in 0..2 {
            let error = strict.run().unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Graph);
            assert!(
                error.to_string().contains("it holds a host node"),
                "{error}"
            );
        }
        Ok(())
    });
}

#[test]
fn the_pool_keeps_its_memory_only_while_eager_steps_run() {
    on_graph_mock(|device| {
        let (seen, mut g) = (
            Arc::new(parking_lot::Mutex::new(Vec::new())),
            Graph::new("eager"),
        );
        let (told, sets) = (seen.clone(), g.param("sets", 0_u64));
        let look = move |_: &Stream, sets| {
            let threshold = &mut state().release_threshold;
            told.lock().push(*threshold);
            *threshold = if sets > 0 { sets } else { *threshold };
        };
        // SAFETY: it touches nothing.
        unsafe { g.capture_with("look", CaptureOptions::default().eager(), sets, look) };
        let mut executable = g.compile(device)?;
        for (value, afterwards) in [(0, 0), (4096, 4096), (0, 4096)] {
            executable.set(sets, value)?;
            executable.run()?;
            assert_eq!(state().release_threshold, afterwards);
        }
        let seen = seen.lock();
        assert!(
            seen[0] > 1 << 50 && seen[1] == seen[0] && seen[2] == 4096,
            "{seen:?}"
        );
        Ok(())
    });
}

#[test]
fn a_collective_is_warmed_up_once_and_its_communicator_outlives_every_graph() {
    on_graph_mock(|device| {
        let graphs = || {
            book()
                .owed()
                .into_iter()
                .filter(|it| it.0.starts_with("cuGraph"))
        };
        let (sender, graphs_at_the_end) = std::sync::mpsc::channel();
        let destroy = move || sender.send(Vec::from_iter(graphs())).unwrap();
        let communicator = Communicator::new(destroy, || ());
        let (x, mut g) = (device.zeros(1)?, Graph::new("ranks"));
        let (dt, calls) = (g.param("dt", 1), Arc::new(AtomicU32::new(0)));
        let (options, counted) = (CaptureOptions::default().warm_up(), calls.clone());
        add_each(
            &mut g,
            options.communicator(&communicator),
            (&x, dt),
            move |dt| {
                // The mock can only record, so the warm-up queues nothing.
                let is_warm_up = counted.fetch_add(1, Ordering::Relaxed) == 0;
                Ok(Vec::from_iter((!is_warm_up).then_some(dt)))
            },
        );
        let mut executable = g.compile_with(device, &one_plan())?;
        drop((g, communicator));
        for value in 1..5 {
            assert_eq!(added(&mut executable, (&x, dt), value)?, value);
            assert_eq!(calls.load(Ordering::Relaxed), 1 + value);
        }
        assert!(graphs().count() > 0 && graphs_at_the_end.try_recv().is_err());
        drop(executable);
        assert_eq!(graphs_at_the_end.try_recv()?, []);
        Ok(())
    });
}
