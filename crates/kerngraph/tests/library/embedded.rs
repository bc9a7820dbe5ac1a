//! Executables inside graphs of the user's.

use std::ptr::null_mut;
use std::sync::Arc;

use anyhow::Result;
use cudarc::driver::{result, sys};
use kerngraph::*;

use crate::rig::*;

on_gpu!(
    a_launch_joins_a_capture_of_each_mode,
    a_graph_outlives_changes_tuning_cancels_and_the_executable,
    branches_and_two_additions_are_ordered_in_a_built_graph,
    an_executable_is_launched_inside_a_captured_step,
    what_needs_the_host_is_refused_and_the_capture_survives,
);

/// Adds `amount` to `x` in each of three trips, half of it in a library step.
fn thrice_adding(rig: &'static Rig, g: &mut Graph, x: &View<f64>, amount: Param<f64>) {
    let body = |g: &mut Graph| {
        capture(g, plain(), (update(x), amount), |stream, (x, amount)| {
            rig.queue_add(stream, x, amount / 2.0)?;
            rig.queue_add(stream, x, amount / 2.0)
        });
    };
    // An older driver has no loops that need no host.
    match rig.has(12, 4) {
        true => rig.thrice(g, body),
        false => (0..3).for_each(|_| body(g)),
    }
}

fn conditional_nodes(graph: &Native) -> Result<usize> {
    let kind = sys::CUgraphNodeType::CU_GRAPH_NODE_TYPE_CONDITIONAL;
    Ok(nodes_of(graph.0, Some(kind))?.len())
}

fn a_launch_joins_a_capture_of_each_mode(rig: &'static Rig) -> Result<()> {
    use sys::CUstreamCaptureMode::*;
    for mode in [
        CU_STREAM_CAPTURE_MODE_GLOBAL,
        CU_STREAM_CAPTURE_MODE_THREAD_LOCAL,
    ] {
        // The first has everything recorded and built while the capture is open.
        for has_run in [false, true] {
            let (mut g, x, stream) = (Graph::new("inner"), rig.number(0.0)?, rig.device.stream()?);
            let amount = g.param("amount", None);
            thrice_adding(rig, &mut g, &x, amount);
            let mut executable = g.compile(&rig.device)?;
            executable.set(amount, 2.0)?;
            if has_run {
                drop(executable.launch(&stream)?);
            }
            x.queue_upload(&stream, &[1.0])?;
            let twice = || rig.queue(&stream, "twice", &[x.address(), x.address(), 1]);
            // SAFETY: the stream is live.
            let (queued, graph) = unsafe {
                result::stream::begin_capture(raw(&stream), mode)?;
                let queued = twice().and_then(|()| Ok(executable.launch(&stream)?));
                (
                    queued.and(twice()),
                    Native(result::stream::end_capture(raw(&stream))?),
                )
            };
            queued?;
            assert_eq!(conditional_nodes(&graph)?, usize::from(rig.has(12, 4)));
            assert_eq!(x.download()?, [1.0]);
            for expected in [16.0, 76.0] {
                graph.run()?;
                assert_eq!(x.download()?, [expected]);
            }
        }
    }
    Ok(())
}

fn a_graph_outlives_changes_tuning_cancels_and_the_executable(rig: &'static Rig) -> Result<()> {
    let (mut g, handle) = (Graph::new("inner"), Arc::new(()));
    let (slot, amount) = (g.slot::<f64>("slot", 1), g.param("amount", 1.0));
    if rig.has(11, 6) {
        rig.double(&mut g, plain().keep(handle.clone()), &slot);
    } else {
        capture(
            &mut g,
            plain().keep(handle.clone()),
            update(&slot),
            |stream, x| rig.queue(stream, "twice", &[at(x), at(x), 1]),
        );
    }
    g.timed("sum", |g| thrice_adding(rig, g, &slot, amount));
    (0..4).for_each(|_| rig.add(&mut g, &slot, 0.25));
    let (mut executable, other) = (g.compile(&rig.device)?, rig.number(0.0)?);
    let wander = |executable: &mut Executable| {
        executable.bind(&slot, &other)?;
        for value in 1..=60 {
            other.upload(&[0.0])?;
            executable.set(amount, value.into())?;
            executable.run()?;
            assert_eq!(other.download()?, [f64::from(3 * value + 1)]);
        }
        anyhow::Ok(())
    };
    wander(&mut executable)?;
    let x = rig.number(1.0)?;
    executable.bind(&slot, &x)?;
    executable.set(amount, 1000.0)?;
    let graph = rig.native(|stream| Ok(executable.launch(stream).map(drop)?))?;
    wander(&mut executable)?;
    executable.canceller().cancel();
    graph.run()?;
    assert_eq!(x.download()?, [3003.0]);

    drop((executable, g));
    graph.run()?;
    assert_eq!((x.download()?[0], Arc::strong_count(&handle)), (9007.0, 2));
    drop(graph);
    assert!(is_released(&handle));
    Ok(())
}

fn branches_and_two_additions_are_ordered_in_a_built_graph(rig: &'static Rig) -> Result<()> {
    let (mut g, side) = (Graph::new("inner"), rig.number(0.0)?);
    let (slot, staged) = (g.slot::<f64>("slot", 1), g.temp::<f64>("staged", 1));
    // Two additions that overlapped would mix up what they stage.
    g.copy(&staged, &slot);
    capture(
        &mut g,
        plain(),
        (write(&slot), read(&staged)),
        |stream, (to, from)| rig.queue(stream, "copy_late", &[at(to), at(from)]),
    );
    g.if_(slot.gt(2.0), |g| rig.add(g, &slot, 10.0));
    rig.add(&mut g, &side, 1.0);
    let options = Options::default().optimization(Optimization::GuardBranches, !rig.has(12, 4));
    let mut executable = g.compile_with(&rig.device, &options)?;
    let (a, b, graph) = (rig.number(1.0)?, rig.number(3.0)?, rig.native(|_| Ok(()))?);
    let mut last = null_mut();
    for x in [&a, &b] {
        executable.bind(&slot, x)?;
        // SAFETY: the graph is live, and is waited for before its memory is read.
        last = unsafe { executable.add_to_graph(graph.0.cast(), &[]) }?;
    }
    let mut g = Graph::new("after");
    rig.accumulate(&mut g, &side, &b);
    // SAFETY: as above.
    unsafe {
        g.compile(&rig.device)?
            .add_to_graph(graph.0.cast(), &[last])
    }?;
    graph.run()?;
    assert_eq!(
        [a.download()?, b.download()?, side.download()?],
        [[1.0], [13.0], [15.0]]
    );
    Ok(())
}

fn an_executable_is_launched_inside_a_captured_step(rig: &'static Rig) -> Result<()> {
    let (mut inner, mut outer, x) = (Graph::new("inner"), Graph::new("outer"), rig.number(0.0)?);
    let amount = inner.param("amount", 2.0);
    thrice_adding(rig, &mut inner, &x, amount);
    let inner = parking_lot::Mutex::new(inner.compile(&rig.device)?);
    rig.thrice(&mut outer, |g| {
        capture(g, plain(), update(&x), move |stream, _| {
            Ok(inner.lock().launch(stream).map(drop)?)
        });
    });
    rig.run(&outer)?;
    assert_eq!(x.download()?, [18.0]);
    Ok(())
}

fn what_needs_the_host_is_refused_and_the_capture_survives(rig: &'static Rig) -> Result<()> {
    let (mut g, x) = (Graph::new("eager"), rig.number(1.0)?);
    rig.thrice(&mut g, |g| rig.double(g, plain().eager(), &x));
    let mut executable = g.compile(&rig.device)?;
    let graph = rig.native(|stream| {
        let parts = ["needs the host", "it is eager"];
        assert_fails(executable.launch(stream), ErrorKind::InvalidInput, &parts);
        rig.queue_add(stream, whole(&x), 1.0)
    })?;
    graph.run()?;
    assert_eq!(x.download()?, [2.0]);
    Ok(())
}
