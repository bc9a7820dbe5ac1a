//! Captured values that change, and those that would stand still.

use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use anyhow::Result;
use kerngraph::*;

use crate::rig::*;

on_gpu!(
    many_steps_follow_a_parameter_with_one_call_each,
    fused_steps_in_a_loop_follow_values_that_recur_or_not,
    a_broken_capture_of_many_steps_names_the_step,
    state_on_the_host_is_found_when_asked_for,
    state_on_the_host_is_found_for_free_in_steps_that_allocate,
);

fn many_steps_follow_a_parameter_with_one_call_each(rig: &'static Rig) -> Result<()> {
    let (mut g, x, calls) = (Graph::new("many"), rig.number(0.0)?, Count::new());
    let (amount, staged) = (g.param("amount", 0.0), g.temp::<f64>("staged", 1));
    for _ in 0..10 {
        let args = (update(&x), write(&staged), amount);
        capture(&mut g, plain(), args, |stream, (x, staged, amount)| {
            calls.bump();
            copy(stream, at(staged), at(x), 8)?;
            rig.queue_add(stream, staged, amount)?;
            rig.queue_add(stream, staged, 1000.0)?;
            copy(stream, at(x), at(staged), 8)
        });
    }
    let (mut executable, stream) = (g.compile(&rig.device)?, rig.device.stream()?);
    for value in 1..=100 {
        executable.set(amount, value.into())?;
        drop(executable.launch(&stream)?);
    }
    assert_eq!((x.download()?[0], calls.get()), (10.0 * 105_050.0, 1010));
    Ok(())
}

/// The runs go on while plans are built and compared, and none is waited for.
fn fused_steps_in_a_loop_follow_values_that_recur_or_not(rig: &'static Rig) -> Result<()> {
    let ptx = ptx_of(include_str!("kernels.cu"), &[])?.into_string()?;
    let lifted = plain().find_ptx(move |_, _| Some(ptx.as_str().into()));
    let (mut g, x) = (Graph::new("changing"), rig.number(0.0)?);
    let params = [g.param("first", 0.0), g.param("second", 0.0)];
    rig.thrice(&mut g, |g| {
        for amount in [0, 1, 0].map(|at| params[at]) {
            capture(
                g,
                lifted.clone(),
                (update(&x), amount),
                |stream, (x, amount)| rig.queue_add(stream, x, amount),
            );
        }
    });
    let (mut executable, stream) = (g.compile(&rig.device)?, rig.device.stream()?);
    let (mut rng, mut values, mut newest, mut sum) =
        (fastrand::Rng::with_seed(1), [0.0; 2], 0, 0.0);
    let start = Instant::now();
    while newest < 3000 || start.elapsed() < Duration::from_secs(2) {
        let (at, recurs) = (rng.usize(..2), rng.u32(..3) == 0);
        for _ in 0..rng.u32(1..150) {
            newest += 1;
            values[at] = f64::from(newest - u32::from(recurs) * rng.u32(..newest.min(40)));
            executable.set(params[at], values[at])?;
            drop(executable.launch(&stream)?);
            sum += 3.0 * (2.0 * values[0] + values[1]);
        }
        assert_eq!(x.download()?, [sum], "{}", executable.plan());
    }
    Ok(())
}

fn a_broken_capture_of_many_steps_names_the_step(rig: &'static Rig) -> Result<()> {
    let (mut g, x) = (Graph::new("many"), rig.number(0.0)?);
    let culprit = g.param("culprit", 9_u32);
    for step in 0..3 {
        let enqueue = move |stream: &Stream, (x, culprit)| {
            if step == culprit {
                stream.synchronize()?;
            }
            rig.queue_add(stream, x, 1.0)
        };
        // SAFETY: it touches `x`.
        unsafe { g.capture(&format!("step {step}"), (update(&x), culprit), enqueue) };
    }
    let mut executable = g.compile(&rig.device)?;
    executable.set(culprit, 1)?;
    assert_fails(
        executable.run(),
        ErrorKind::Capture,
        &["the capture of `step 1` failed"],
    );
    executable.set(culprit, 8)?;
    executable.run()?;
    assert_eq!(x.download()?, [3.0]);
    Ok(())
}

/// A step that adds `1 + growth × n` at its call number `n`, and may double `x` by way of scratch memory.
fn growing(rig: &'static Rig, g: &mut Graph, x: &View<f64>, growth: u32, allocates: bool) {
    let next = AtomicU32::new(1);
    capture(g, plain(), update(x), move |stream, x| {
        rig.queue_add(stream, x, next.fetch_add(growth, Ordering::Relaxed).into())?;
        match allocates {
            true => rig.queue_doubling(stream, x),
            false => Ok(()),
        }
    });
}

/// The driver tells a kernel's arguments from CUDA 12.4.
fn assert_warns(rig: &Rig, executable: &Executable, expected: bool) {
    let warnings = executable.warnings();
    let codes = Vec::from_iter(warnings.iter().map(Mistake::code));
    let expected = Vec::from_iter((expected && rig.has(12, 4)).then_some(Some("frozen-value")));
    assert_eq!(codes, expected, "{warnings:?}");
    for warning in warnings {
        assert_says(warning, &["argument 3 of node 1, `add`"]);
    }
}

fn state_on_the_host_is_found_when_asked_for(rig: &'static Rig) -> Result<()> {
    for (growth, allocates) in [(0, false), (0, true), (1, false), (1, true)] {
        let (mut g, x) = (Graph::new("checked"), rig.number(0.0)?);
        growing(rig, &mut g, &x, growth, allocates);
        let mut executable = g.compile_with(&rig.device, &Options::default().check_captures())?;
        assert_warns(rig, &executable, growth > 0);
        executable.run()?;
        assert_eq!(x.download()?, [if allocates { 2.0 } else { 1.0 }]);
    }
    Ok(())
}

fn state_on_the_host_is_found_for_free_in_steps_that_allocate(rig: &'static Rig) -> Result<()> {
    for growth in [0, 1] {
        let (mut g, x) = (Graph::new("unchecked"), rig.number(0.0)?);
        growing(rig, &mut g, &x, 0, true);
        growing(rig, &mut g, &x, growth, true);
        assert_warns(rig, &g.compile(&rig.device)?, growth > 0);
    }
    Ok(())
}
