//! Kernels that take no guard, and that the device skips by disabling their nodes.

use std::time::Duration;

use anyhow::Result;
use kerngraph::*;

use crate::rig::{Rig, add_with, launch, refused};

on_both!(
    a_loop_is_unrolled_and_follows_set_and_bind,
    a_branch_needs_no_conditional_node,
    a_run_that_was_stopped_leaves_no_node_disabled,
    a_host_step_may_come_between_an_enabler_and_its_nodes,
);

fn assert_disables(rig: &Rig, executable: &Executable) {
    let plan = executable.plan().to_string();
    assert_eq!(
        plan.contains("enable the nodes"),
        rig.has_device_loops(),
        "{plan}"
    );
    assert_eq!(
        plan.contains("before CUDA 12.4"),
        !rig.has_device_loops(),
        "{plan}"
    );
}

fn a_loop_is_unrolled_and_follows_set_and_bind(rig: &Rig) -> Result<()> {
    [false, true]
        .into_iter()
        .try_for_each(|in_epilogue| follows_set_and_bind(rig, in_epilogue))
}

/// With `in_epilogue`, a kernel of one thread counts the trips, and so can do the enabler's work.
fn follows_set_and_bind(rig: &Rig, in_epilogue: bool) -> Result<()> {
    let (opaque, mut g) = (rig.add.clone().unmodified(), Graph::new("loop"));
    let (count, sum) = (g.temp::<u32>("count", 1), g.slot::<u32>("sum", 1));
    let (trips, amount) = (g.param("trips", 0_u32), g.param("amount", 0_u32));
    g.fill(&count, 0);
    g.repeat(Loop::while_(count.lt(trips)).expect_trips(100), |g| {
        add_with(&opaque, g, &sum, amount);
        let (counter, args) = (
            if in_epilogue { &rig.add } else { &opaque },
            (update(&count), 1_u32, 1_u32),
        );
        launch(g, counter, Shape::single(), args).uses(read(&sum));
    });
    let (mut executable, mut rng) = (g.compile(&rig.device)?, fastrand::Rng::with_seed(1));
    assert_disables(rig, &executable);
    let plan = executable.plan().to_string();
    let is_merged =
        |line: &str| line.contains("enable the nodes") && line.contains("in the epilogue");
    assert_eq!(
        plan.lines().any(is_merged),
        in_epilogue && rig.has_device_loops(),
        "{plan}"
    );
    for _ in 0..200 {
        let ([n, by], to) = ([rng.u32(..70), rng.u32(1..9)], rig.word(0)?);
        executable.set(trips, n)?;
        executable.set(amount, by)?;
        executable.bind(&sum, &to)?;
        executable.run()?;
        executable.run()?;
        assert_eq!(to.download()?, [2 * n * by]);
    }
    Ok(())
}

fn a_branch_needs_no_conditional_node(rig: &Rig) -> Result<()> {
    let (opaque, mut g) = (rig.add.clone().unmodified(), Graph::new("branches"));
    let (choices, sum) = (rig.device.zeros::<u32>(8)?, rig.word(0)?);
    g.fill(&sum, 0);
    for bit in 0..8 {
        g.if_(&choices.at(bit), |g| add_with(&opaque, g, &sum, 1 << bit));
    }
    let (mut executable, stream) = (g.compile(&rig.device)?, rig.device.stream()?);
    assert_disables(rig, &executable);
    for wanted in [0, 255, 0b1010_0110, 1, 0, 128] {
        choices.upload(&Vec::from_iter((0..8).map(|bit| wanted >> bit & 1)))?;
        drop(executable.launch(&stream)?);
        executable.launch(&stream)?.wait()?;
        assert_eq!(sum.download()?, [wanted]);
    }
    Ok(())
}

fn a_run_that_was_stopped_leaves_no_node_disabled(rig: &Rig) -> Result<()> {
    let (opaque, mut g) = (rig.add.clone().unmodified(), Graph::new("stopped"));
    let (count, end) = (rig.word(0)?, g.param("end", u32::MAX));
    g.fill(&count, 0);
    g.while_(count.lt(end), |g| add_with(&opaque, g, &count, 1));
    let mut executable = g.compile(&rig.device)?;
    for trips in [37, 1, 0, 300] {
        executable.set(end, u32::MAX)?;
        refused(
            executable.run_within(Duration::from_millis(5)),
            ErrorKind::Cancelled,
            &[],
        );
        executable.set(end, trips)?;
        executable.run()?;
        assert_eq!(count.download()?, [trips]);
    }
    Ok(())
}

/// The enabler then lies in an earlier graph than its node.
fn a_host_step_may_come_between_an_enabler_and_its_nodes(rig: &Rig) -> Result<()> {
    let (opaque, mut g) = (rig.add.clone().unmodified(), Graph::new("apart"));
    let (taken, sum) = (rig.word(0)?, rig.word(0)?);
    g.host("start", write(&sum), |sum| sum[0] = 10);
    g.if_(&taken, |g| add_with(&opaque, g, &sum, 1));
    let mut executable = g.compile(&rig.device)?;
    for value in [0, 1, 1, 0, 0, 1] {
        taken.upload(&[value])?;
        executable.run()?;
        assert_eq!(sum.download()?, [10 + value]);
    }
    Ok(())
}
