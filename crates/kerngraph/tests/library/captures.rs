//! When closures run, what they are given, and what keeps their work in order.

use std::sync::Arc;

use anyhow::Result;
use kerngraph::*;

use crate::rig::*;

on_gpu!(
    a_parameter_captures_again_unless_its_value_is_recent,
    old_values_leave_the_cache,
    a_binding_captures_again,
    a_step_in_a_later_part_is_captured_again_and_exported,
    a_new_capture_may_have_other_nodes,
    rotating_buffers_and_the_trip_index_reach_the_closure,
    the_callers_stream_is_captured,
    a_warm_up_runs_first_and_leaves_no_trace,
    uses_of_one_piece_do_not_race,
    a_shared_workspace_is_not_raced_for_by_two_executables,
    lanes_run_side_by_side_with_scratch_of_their_own,
    what_is_kept_outlives_the_last_graph_and_run,
    a_profile_gives_the_same_result,
    foreign_memory_and_functions_are_borrowed,
);

/// Adds a parameter to `x`, and counts the calls of its closure.
fn adder(rig: &'static Rig, x: &View<f64>) -> (Graph, Param<f64>, &'static Count) {
    let (mut g, calls) = (Graph::new("adder"), Count::new());
    let (amount, other) = (g.param("amount", None), g.temp("other", 1));
    g.fill(&other, amount);
    rig.thrice(&mut g, |g| {
        capture(g, plain(), (update(x), amount), |stream, (x, amount)| {
            calls.bump();
            rig.queue_add(stream, x, amount)
        });
    });
    (g, amount, calls)
}

fn a_parameter_captures_again_unless_its_value_is_recent(rig: &'static Rig) -> Result<()> {
    let x = rig.number(0.0)?;
    let (g, amount, calls) = adder(rig, &x);
    let (mut executable, stream) = (g.compile(&rig.device)?, rig.device.stream()?);
    assert_eq!(calls.get(), 0);
    for (value, captures) in [
        (1.0, 1),
        (1.0, 1),
        (10.0, 2),
        (1.0, 2),
        (100.0, 3),
        (10.0, 3),
    ] {
        executable.set(amount, value)?;
        drop(executable.launch(&stream)?);
        assert_eq!(calls.get(), captures);
    }
    assert_eq!(x.download()?, [369.0]);
    Ok(())
}

fn old_values_leave_the_cache(rig: &'static Rig) -> Result<()> {
    let x = rig.number(0.0)?;
    let (g, amount, calls) = adder(rig, &x);
    // A plan that is being built in the background would keep the recording that it began with.
    let one_plan = Options::default().optimization(Optimization::Retune, false);
    let mut executable = g.compile_with(&rig.device, &one_plan)?;
    for value in (1..=40).chain([30, 1]) {
        executable.set(amount, value.into())?;
        executable.run()?;
    }
    assert_eq!((calls.get(), x.download()?[0]), (41, 3.0 * 851.0));
    Ok(())
}

fn a_binding_captures_again(rig: &'static Rig) -> Result<()> {
    let (mut g, a, b) = (Graph::new("bound"), rig.number(1.0)?, rig.number(3.0)?);
    let x = g.slot("x", 1);
    rig.thrice(&mut g, |g| rig.double(g, plain(), &x));
    let mut executable = g.compile(&rig.device)?;
    for buffer in [&a, &b, &a] {
        executable.bind(&x, buffer)?;
        executable.run()?;
    }
    assert_eq!([a.download()?, b.download()?], [[64.0], [24.0]]);
    Ok(())
}

fn a_step_in_a_later_part_is_captured_again_and_exported(rig: &'static Rig) -> Result<()> {
    let (mut g, x) = (Graph::new("long"), rig.number(0.0)?);
    let amount = g.param("amount", 0.5);
    for _ in 0..3 {
        (0..999).for_each(|_| rig.add(&mut g, &x, 1.0));
        capture(&mut g, plain(), (update(&x), amount), |stream, (x, by)| {
            rig.queue_add(stream, x, by)
        });
    }
    let mut executable = rig.run(&g)?;
    assert_says(executable.plan(), &["in 3 parts"]);
    assert_eq!(x.download()?, [2998.5]);
    executable.set(amount, 1001.0)?;
    executable.run()?;
    assert_eq!(x.download()?, [8998.5]);
    Native::around(executable.export()?.raw())?.run()?;
    assert_eq!(x.download()?, [14998.5]);
    Ok(())
}

fn a_new_capture_may_have_other_nodes(rig: &'static Rig) -> Result<()> {
    let (mut g, x, on_host) = (Graph::new("shapes"), rig.number(0.0)?, Count::new());
    let kernels = g.param("kernels", 1_u32);
    rig.thrice(&mut g, |g| {
        capture(
            g,
            plain().allow_empty(),
            (update(&x), kernels),
            |stream, (x, kernels)| {
                if kernels == 4 {
                    count_on_host(stream, on_host)?;
                }
                (0..kernels).try_for_each(|_| rig.queue_add(stream, x, 1.0))
            },
        );
    });
    let mut executable = g.compile(&rig.device)?;
    for count in [1, 3, 0, 4, 2, 0, 1] {
        x.upload(&[0.0])?;
        executable.set(kernels, count)?;
        executable.run()?;
        assert_eq!(x.download()?, [3.0 * f64::from(count)]);
    }
    assert_eq!(on_host.get(), 3);
    Ok(())
}

fn rotating_buffers_and_the_trip_index_reach_the_closure(rig: &'static Rig) -> Result<()> {
    let (mut g, now, trips) = (
        Graph::new("ring"),
        rig.number(1.0)?,
        rig.device.zeros::<u64>(1)?,
    );
    let next = g.temp::<f64>("next", 1);
    g.repeat(Loop::while_(now.lt(100.0)).rotate(&[&now, &next]), |g| {
        let args = (
            read(&now),
            write(&next),
            read(&g.trip_index()),
            write(&trips),
        );
        capture(g, plain(), args, |stream, (now, next, trip, last)| {
            copy(stream, at(last), at(trip), 8)?;
            copy(stream, at(next), at(now), 8)?;
            rig.queue_doubling(stream, next)
        });
    });
    rig.run(&g)?;
    assert_eq!((now.download()?[0], trips.download()?[0]), (128.0, 6));
    Ok(())
}

fn the_callers_stream_is_captured(rig: &'static Rig) -> Result<()> {
    for options in [plain(), plain().eager(), plain().warm_up()] {
        let (mut g, x, theirs) = (Graph::new("tied"), rig.number(1.0)?, rig.device.stream()?);
        // SAFETY: the closure below owns the stream.
        let options = options.on_stream(unsafe { rig.device.borrow_stream(theirs.raw()) });
        rig.thrice(&mut g, |g| {
            rig.add(g, &x, 1.0);
            capture(g, options, update(&x), move |_, x| {
                rig.queue_doubling(&theirs, x)
            });
        });
        rig.run(&g)?;
        assert_eq!(x.download()?, [22.0]);
    }
    Ok(())
}

fn a_warm_up_runs_first_and_leaves_no_trace(rig: &'static Rig) -> Result<()> {
    let x = rig.number(5.0)?;
    let lazy = |options| {
        let (mut g, calls) = (Graph::new("lazy"), Count::new());
        capture(&mut g, options, update(&x), |stream, x| {
            if calls.bump() == 0 {
                stream.synchronize()?;
            }
            rig.queue_add(stream, x, 1.0)
        });
        g.compile(&rig.device)
    };
    assert_fails(lazy(plain()), ErrorKind::Capture, &["warm_up"]);
    let mut executable = lazy(plain().warm_up())?;
    assert_eq!(x.download()?, [5.0]);
    executable.run()?;
    assert_eq!(x.download()?, [6.0]);
    Ok(())
}

/// Doubles each of the numbers 0 to 7 in a step of its own, and returns the plan.
fn double_each(rig: &'static Rig, lane: fn() -> CaptureOptions) -> Result<String> {
    let (mut g, x) = (
        Graph::new("each"),
        rig.device.upload(&Vec::from_iter((0..8).map(f64::from)))?,
    );
    (0..8).for_each(|at| rig.double(&mut g, lane(), &x.at(at)));
    let executable = rig.run(&g)?;
    assert_eq!(x.download()?, [0.0, 2.0, 4.0, 6.0, 8.0, 10.0, 12.0, 14.0]);
    Ok(executable.plan().to_string())
}

fn uses_of_one_piece_do_not_race(rig: &'static Rig) -> Result<()> {
    double_each(rig, plain).map(drop)
}

fn lanes_run_side_by_side_with_scratch_of_their_own(rig: &'static Rig) -> Result<()> {
    let plan = double_each(rig, own_lane)?;
    assert!(
        !plan
            .lines()
            .any(|line| line.contains("twice") && line.contains("after")),
        "{plan}"
    );
    Ok(())
}

fn a_shared_workspace_is_not_raced_for_by_two_executables(rig: &'static Rig) -> Result<()> {
    let workspace = rig.number(0.0)?;
    let hidden = workspace.address();
    let side = |start: f64, options| -> Result<_> {
        let (mut g, x) = (Graph::new("side"), rig.number(start)?);
        capture(&mut g, options, update(&x), move |stream, x| {
            rig.queue(stream, "twice", &[hidden, at(x), 1])?;
            rig.queue(stream, "copy_late", &[at(x), hidden])
        });
        Ok((g.compile(&rig.device)?, rig.device.stream()?, x))
    };
    let mut sides = [
        side(1.0, plain())?,
        side(3.0, plain())?,
        side(5.0, plain().eager())?,
    ];
    for _ in 0..10 {
        for (executable, stream, _) in &mut sides {
            drop(executable.launch(stream)?);
        }
    }
    assert_eq!(
        sides.map(|side| side.2.download().unwrap()[0]),
        [1024.0, 3072.0, 5120.0]
    );
    Ok(())
}

fn what_is_kept_outlives_the_last_graph_and_run(rig: &'static Rig) -> Result<()> {
    let (mut inner, mut outer, x, handle) = (
        Graph::new("inner"),
        Graph::new("outer"),
        rig.number(1.0)?,
        Arc::new(()),
    );
    rig.double(&mut inner, plain().keep(handle.clone()), &x);
    outer.call(&inner, []);
    let mut executable = outer.compile(&rig.device)?;
    drop((inner, outer));
    drop(executable.launch(&rig.device.stream()?)?);
    assert_eq!(Arc::strong_count(&handle), 2);
    drop(executable);
    assert!(is_released(&handle));
    assert_eq!(x.download()?, [2.0]);
    Ok(())
}

fn a_profile_gives_the_same_result(rig: &'static Rig) -> Result<()> {
    for options in [Options::default().profile(), Options::unoptimized()] {
        let (mut g, x) = (Graph::new("profiled"), rig.number(1.0)?);
        rig.thrice(&mut g, |g| rig.double(g, plain(), &x));
        g.compile_with(&rig.device, &options)?.run()?;
        assert_eq!(x.download()?, [8.0]);
    }
    Ok(())
}

fn foreign_memory_and_functions_are_borrowed(rig: &'static Rig) -> Result<()> {
    let (memory, mut on_host, mut g) = (Arc::new(rig.number(1.0)?), [0.0], Graph::new("borrowed"));
    // SAFETY: the owner holds the element, the rig's module stays loaded, and the rest is refused.
    let x = unsafe {
        let refused = rig.device.borrow_buffer(on_host.as_mut_ptr(), 1, ());
        assert_fails(
            refused,
            ErrorKind::InvalidInput,
            &["neither device nor pinned"],
        );
        let x = rig
            .device
            .borrow_buffer(whole(&memory).cast::<f64>(), 1, memory.clone())?;
        let add = rig
            .device
            .borrow_kernel("add", rig.function("add")?.cast())?;
        rig.thrice(&mut g, |g| {
            g.launch(&add, Shape::single(), (update(&x), 1_u64, 2.0));
        });
        x
    };
    rig.run(&g)?;
    assert_eq!(memory.download()?, [7.0]);
    drop((g, x));
    assert!(is_released(&memory));
    Ok(())
}
