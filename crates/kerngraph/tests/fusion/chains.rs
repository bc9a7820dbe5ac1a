//! Fused chains beside timers, emit steps, variables and inputs that change.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use cudarc::driver::sys;
use kerngraph::*;

use crate::rig::{FUSED, Rig, fused_at_once, holds, is_fused, launch, on_gpu, says};

on_both!(
    a_timed_region_keeps_its_edges_and_its_count,
    an_emit_step_sees_the_values_between_two_kernels,
    a_profile_and_a_stepwise_run_are_not_fused,
    a_parameter_that_breaks_the_proof_ends_the_fusion,
    a_slot_that_is_bound_anew_is_proved_again,
    the_fused_plan_takes_over_after_the_first_run,
    members_share_the_variables_of_their_module,
);

/// Enough for blocks that do not all run at once on a GPU, and few for the emulator.
fn len(rig: &Rig) -> usize {
    if rig.device.is_reference() {
        600
    } else {
        1 << 20
    }
}

fn a_timed_region_keeps_its_edges_and_its_count(rig: &Rig) -> Result<()> {
    let (x, mut g) = (rig.device.zeros::<u32>(600)?, Graph::new("timed"));
    g.repeat(3, |g| {
        rig.add(g, &x, 1);
        g.timed("inner", |g| {
            [10, 100].into_iter().for_each(|it| rig.add(g, &x, it))
        });
        rig.add(g, &x, 1000);
    });
    let mut executable = rig.fused(&g)?;
    (0..2).try_for_each(|_| executable.run())?;
    holds(&x, |_| 6666, &executable)?;
    let (timings, plan) = (executable.timings()?, format!("{:#}", executable.plan()));
    let inner = timings.region("inner")?;
    ensure!(
        inner.count() == 6 && inner.most().as_secs() < 5,
        "{timings}\n{plan}"
    );
    let mut fused = plan.lines().filter(|line| line.contains(FUSED));
    ensure!(fused.all(|it| !it.contains("add, add, add")), "{plan}");
    Ok(())
}

fn an_emit_step_sees_the_values_between_two_kernels(rig: &Rig) -> Result<()> {
    let (x, mut g) = (rig.device.zeros::<u32>(40)?, Graph::new("emitting"));
    let seen = Arc::new(Mutex::new(Vec::new()));
    g.while_(x.at(0).lt(333), |g| {
        let seen = seen.clone();
        rig.add(g, &x, 1);
        rig.add(g, &x, 10);
        g.emit("last", &x.at(39), move |x| seen.lock().unwrap().push(x[0]));
        rig.add(g, &x, 100);
    });
    rig.fused(&g)?.run()?;
    assert_eq!(*seen.lock().unwrap(), [11, 122, 233]);
    Ok(())
}

fn a_profile_and_a_stepwise_run_are_not_fused(rig: &Rig) -> Result<()> {
    let (x, mut g) = (rig.device.zeros::<u32>(600)?, Graph::new("watched"));
    g.fill(&x, 0);
    (1..=2).for_each(|amount| rig.add(&mut g, &x, amount));
    rig.fused(&g)?;
    let switched_off = fused_at_once().optimization(Optimization::Fuse, false);
    for options in [
        fused_at_once().profile(),
        fused_at_once().locate_faults(),
        switched_off,
    ] {
        let mut executable = g.compile_with(&rig.device, &options)?;
        (0..3).try_for_each(|_| executable.run())?;
        holds(&x, |_| 3, &executable)?;
        ensure!(
            !is_fused(&executable),
            "{options:?}: {:#}",
            executable.plan()
        );
    }
    Ok(())
}

/// Adds 1 to `x`, and sets `y[i]` to `x[i + shift]`. `x` has 256 elements more than `y`.
fn shifted(rig: &Rig, g: &mut Graph, [x, y]: [&View<u32>; 2], shift: impl Into<Operand<u32>>) {
    let n = len(rig);
    g.fill(y, 0);
    rig.add(g, &x.slice(..n), 1);
    let args = (update(y), read(x), shift.into(), n as u32);
    rig.launch(g, "add_shifted", Shape::linear(n), args);
}

fn a_parameter_that_breaks_the_proof_ends_the_fusion(rig: &Rig) -> Result<()> {
    let n = len(rig);
    for options in [fused_at_once(), Options::default().tune_at_compile()] {
        let (x, y) = (rig.device.zeros(n + 256)?, rig.device.zeros(n)?);
        let mut g = Graph::new("shifted");
        let shift = g.param("shift", 0_u32);
        shifted(rig, &mut g, [&x, &y], shift);
        let mut executable = g.compile_with(&rig.device, &options)?;
        for (run, by) in (1..).zip([0, 0, 256, 1]) {
            executable.set(shift, by)?;
            executable.run()?;
            holds(&y, |i| if i + by < n as u32 { run } else { 0 }, &executable)?;
            let plan = format!("{:#}", executable.plan());
            ensure!(
                plan.contains("add, add_shifted") == (by == 0),
                "{by}: {plan}"
            );
        }
    }
    Ok(())
}

fn a_slot_that_is_bound_anew_is_proved_again(rig: &Rig) -> Result<()> {
    let (n, mut g) = (len(rig), Graph::new("slots"));
    let (x, y) = (g.slot::<u32>("x", n + 256), g.slot::<u32>("y", n));
    shifted(rig, &mut g, [&x, &y], 0);
    let mut executable = g.compile_with(&rig.device, &fused_at_once())?;
    for start in [0, 1, 3] {
        let (from, to) = (
            rig.device.upload(&vec![start; n + 259])?,
            rig.device.zeros(n)?,
        );
        executable.bind(&x, &from.slice(start as usize..start as usize + n + 256))?;
        executable.bind(&y, &to)?;
        executable.run()?;
        holds(&to, |_| start + 1, &executable)?;
        says(&executable, "add, add_shifted")?;
    }
    Ok(())
}

fn the_fused_plan_takes_over_after_the_first_run(rig: &Rig) -> Result<()> {
    let (x, mut g) = (rig.device.zeros::<u32>(600)?, Graph::new("background"));
    (1..=8).for_each(|amount| rig.add(&mut g, &x, amount));
    let mut executable = g.compile(&rig.device)?;
    executable.run()?;
    ensure!(!is_fused(&executable), "{:#}", executable.plan());
    let (mut runs, started) = (1, Instant::now());
    while !is_fused(&executable) && started.elapsed() < Duration::from_secs(10) {
        executable.run()?;
        runs += 1;
        std::thread::sleep(Duration::from_millis(1));
    }
    says(&executable, FUSED)?;
    // These runs include the trial against the separate launches.
    let more = if rig.device.is_reference() { 3 } else { 2000 };
    (0..more).try_for_each(|_| executable.run())?;
    holds(&x, |_| 36 * (runs + more), &executable)
}

fn members_share_the_variables_of_their_module(rig: &Rig) -> Result<()> {
    let module = rig.device.compile(
        "__constant__ unsigned weight;
         __device__ unsigned total;
         __global__ void weigh() { total += weight; }
         __global__ void report(unsigned* out) { *out = total; }",
    )?;
    let word = |k: &Twin<'_>, at| Ok::<_, Error>(k.read_at::<u32>(k.used(at)?.address, 1)?[0]);
    let weigh = (module.kernel("weigh")?)
        .with_twin(move |k| k.write_at(k.used(0)?.address, &[word(k, 0)? + word(k, 1)?]));
    let report = (module.kernel("report")?).with_twin(move |k| k.write(0, &[word(k, 0)?]));
    let (weight, total) = (
        module.variable::<u32>("weight")?,
        module.variable::<u32>("total")?,
    );
    let (out, i) = (rig.device.zeros::<u32>(1)?, rig.device.zeros::<u32>(1)?);
    let step = |g: &mut Graph| {
        let weighing = launch(g, &weigh, Shape::single(), ());
        weighing.uses(update(&total)).uses(read(&weight));
        launch(g, &report, Shape::single(), write(&out)).uses(read(&total));
    };

    let mut g = Graph::new("between runs");
    step(&mut g);
    let mut executable = rig.fused(&g)?;
    for (value, sum) in [(5, 5), (70, 75)] {
        weight.upload(&[value])?;
        executable.run()?;
        holds(&out, |_| sum, &executable)?;
        holds(&total, |_| sum, &executable)?;
    }

    // The constant cache must not hide what the same kernel has just written.
    let mut g = Graph::new("between trips");
    g.while_(i.lt(4), |g| {
        rig.add(g, &i, 1);
        g.copy(&weight, &i);
        step(g);
    });
    let mut executable = rig.fused(&g)?;
    executable.run()?;
    holds(&out, |_| 85, &executable)
}

#[test]
#[ignore = "needs a GPU"]
fn an_export_is_fused_and_outlives_its_executable() {
    on_gpu(|rig| {
        let (x, mut g) = (rig.device.zeros::<u32>(600)?, Graph::new("exported"));
        (1..=4).for_each(|amount| rig.add(&mut g, &x, amount));
        let exported = g.compile(&rig.device)?.export()?;
        drop(g);
        let context = cudarc::driver::CudaContext::new(0)?;
        let (graph, stream) = (exported.raw().cast(), context.new_stream()?);
        let (mut nodes, mut instance) = (0, std::ptr::null_mut());
        // SAFETY: the graph is alive, and its runs end before the instance is destroyed or `x` is read.
        unsafe {
            sys::cuGraphGetNodes(graph, std::ptr::null_mut(), &mut nodes).result()?;
            sys::cuGraphInstantiateWithFlags(&mut instance, graph, 0).result()?;
            (0..2).try_for_each(|_| sys::cuGraphLaunch(instance, stream.cu_stream()).result())?;
            stream.synchronize()?;
            sys::cuGraphExecDestroy(instance).result()?;
        }
        assert_eq!(x.download()?, [20; 600]);
        ensure!(nodes < 4, "it has {nodes} nodes");
        Ok(())
    });
}
