//! Hoisted memory: that it is regained, how much is held, and that it is given back.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::Result;
use cudarc::cublas::{CudaBlas, sys as blas};
use kerngraph::*;

use crate::rig::*;

on_gpu!(
    sixty_four_dots_hold_at_most_128_mib,
    a_thousand_rounds_leave_device_memory_flat,
    random_allocation_patterns_are_hoisted,
    unfreed_allocations_live_as_long_as_the_executable,
    an_import_frees_only_what_its_own_runs_leave,
    cached_captures_keep_to_their_budget,
    running_out_of_memory_empties_the_pool,
    an_unfreed_allocation_inside_a_freed_one_is_no_obstacle,
);

const MIB: u64 = 1 << 20;

/// What graphs hold once the driver has given back all that it can.
fn held(rig: &Rig) -> Result<u64> {
    // SAFETY: it frees only memory that no graph is using.
    unsafe { cudarc::driver::sys::cuDeviceGraphMemTrim(rig.context.cu_device()) }.result()?;
    rig.graph_memory()
}

/// Returns how much the pool held unused.
fn empty_the_pool(rig: &Rig) -> Result<u64> {
    Ok(rig.graph_memory()? - held(rig)?)
}

fn dot_handle(rig: &Rig) -> Result<Arc<CudaBlas>> {
    let handle = CudaBlas::new(rig.context.default_stream())?;
    handle.set_pointer_mode(blas::cublasPointerMode_t::CUBLAS_POINTER_MODE_DEVICE)?;
    Ok(Arc::new(handle))
}

fn dot(g: &mut Graph, handle: &Arc<CudaBlas>, x: &View<f64>, result: &View<f64>) {
    let handle = handle.clone();
    // SAFETY: the length is that of `x`.
    capture(
        g,
        plain(),
        (read(x), write(result)),
        move |stream, (x, result)| unsafe {
            let (handle, n) = (*handle.handle(), x.len() as i32);
            blas::cublasSetStream_v2(handle, stream.raw().cast()).result()?;
            Ok(blas::cublasDdot_v2(handle, n, x.cast(), 1, x.cast(), 1, result.cast()).result()?)
        },
    );
}

fn sixty_four_dots_hold_at_most_128_mib(rig: &'static Rig) -> Result<()> {
    let (handle, before, mut g) = (dot_handle(rig)?, held(rig)?, Graph::new("dots"));
    let (ones, results) = (
        rig.device.upload(&vec![1.0; 1 << 16])?,
        rig.device.zeros(64)?,
    );
    let lengths = (0..64).map(|step| (1 << 16) - 100 * step);
    for (step, len) in lengths.clone().enumerate() {
        dot(&mut g, &handle, &ones.slice(0..len), &results.at(step));
    }
    let executable = rig.run(&g)?;
    assert_eq!(
        results.download()?,
        Vec::from_iter(lengths.map(|len| len as f64))
    );
    let taken = rig.graph_memory()? - before;
    println!("64 dots hold {} MiB", taken / MIB);
    assert!((1..=128 * MIB).contains(&taken));
    drop(executable);
    assert_eq!(held(rig)?, before);
    Ok(())
}

/// Free memory is the whole device's, so this needs the GPU to itself.
fn a_thousand_rounds_leave_device_memory_flat(rig: &'static Rig) -> Result<()> {
    let (handle, ones, result) = (
        dot_handle(rig)?,
        rig.device.upload(&vec![1.0; 1 << 16])?,
        rig.number(0.0)?,
    );
    let rounds = |count| -> Result<_> {
        for _ in 0..count {
            let mut g = Graph::new("round");
            let norm = g.temp("norm", 1);
            dot(&mut g, &handle, &ones, &norm);
            rig.accumulate(&mut g, &result, &norm);
            rig.run(&g)?;
        }
        let pooled = empty_the_pool(rig)?;
        Ok((held(rig)?, rig.context.mem_get_info()?.0 as u64, pooled))
    };
    println!("other tests left {} MiB", empty_the_pool(rig)? / MIB);
    let course = [10].into_iter().chain([100; 10]).map(rounds);
    let course = course.collect::<Result<Vec<_>>>()?;
    let (before, after) = (course[0], course[10]);
    assert_eq!(result.download()?, [1010.0 * 65536.0]);
    println!("held, free and pooled: {course:?}");
    assert!(after.0 == before.0 && after.1 + 2 * MIB >= before.1);
    assert!(course.iter().all(|&(.., pooled)| pooled <= 128 * MIB));
    Ok(())
}

/// Passes `x` along both ends of allocations of mixed sizes and lifetimes. Each adds to it when freed.
fn wander(rig: &Rig, stream: &Stream, x: *mut [f64], seed: u64) -> Result<()> {
    let (mut rng, mut live) = (fastrand::Rng::with_seed(seed), Vec::new());
    for left in (0..rng.u32(1..10)).rev() {
        let scale = rng.u32(1..24);
        let len = rng.u64(2..=1 << scale);
        let first = allocate(stream, 8 * len as usize)?;
        // SAFETY: it is the whole allocation.
        unsafe {
            cudarc::driver::result::memset_d8_async(first, 0, 8 * len as usize, raw(stream))
        }?;
        live.push([first, first + 8 * (len - 1)]);
        [first, first + 8 * (len - 1)]
            .into_iter()
            .try_for_each(|end| rig.queue(stream, "twice", &[end, at(x), 1]))?;
        while !live.is_empty() && (left == 0 || rng.u32(0..5) < 2) {
            let ends = live.swap_remove(rng.usize(..live.len()));
            ends.iter()
                .try_for_each(|&end| rig.queue(stream, "accumulate", &[at(x), end, 1]))?;
            free(stream, ends[0])?;
        }
    }
    Ok(())
}

fn random_allocation_patterns_are_hoisted(rig: &'static Rig) -> Result<()> {
    let (before, stream, mut apart) = (held(rig)?, rig.device.stream()?, Vec::new());
    let sides = &*Box::leak(Box::new([Side::new(rig)?, Side::new(rig)?]));
    // One, two or three streams, each with an element of its own.
    let pattern = move |stream: &Stream, x: *mut [f64], seed: u64| {
        let on = |stream: &Stream, at: u64| match at <= seed / 10 % 3 {
            true => wander(
                rig,
                stream,
                x.wrapping_byte_add(8 * at as usize),
                3 * seed + at,
            ),
            false => Ok(()),
        };
        let two = || sides[0].beside(stream, || on(stream, 0), |side| on(side, 1));
        sides[1].beside(stream, two, |side| on(side, 2))
    };
    // Without the upload before a hoisting launch, these five fault about once in 70 times.
    let rounds = Vec::from_iter((0..40).chain([11, 19, 23, 29, 31].repeat(30)));
    for &round in &rounds {
        let (mut g, x, eager) = (
            Graph::new("random"),
            rig.device.upload(&[1.0; 3])?,
            rig.device.upload(&[1.0; 3])?,
        );
        let seeds = (0..=round % 2).map(|step| 10 * round + step);
        rig.thrice(&mut g, |g| {
            for seed in seeds.clone() {
                capture(g, plain(), update(&x), move |stream, x| {
                    pattern(stream, x, seed)
                });
            }
        });
        let plan = rig.run(&g)?.plan().to_string();
        let why = plan.lines().find(|line| line.contains("of its own"));
        apart.extend(why.map(|why| format!("{round}: {why}")));
        (0..3)
            .flat_map(|_| seeds.clone())
            .try_for_each(|seed| pattern(&stream, whole(&eager), seed))?;
        stream.synchronize()?;
        assert_eq!(x.download()?, eager.download()?, "round {round}");
    }
    assert_eq!(
        apart.len(),
        if rig.has(11, 6) { 0 } else { rounds.len() },
        "{apart:#?}"
    );
    assert_eq!(held(rig)?, before);
    Ok(())
}

fn unfreed_allocations_live_as_long_as_the_executable(rig: &'static Rig) -> Result<()> {
    // The drop races with the thread that lets go of what the executable's graph holds.
    let both = [Options::default(), Options::unoptimized()];
    for options in both.iter().cycle().take(100) {
        let (before, mut g, x) = (held(rig)?, Graph::new("unfreed"), rig.number(1.0)?);
        let address = Arc::new(AtomicU64::new(0));
        let told = address.clone();
        rig.thrice(&mut g, |g| {
            capture(g, plain(), update(&x), move |stream, x| {
                let result = allocate(stream, 8)?;
                told.store(result, Ordering::SeqCst);
                rig.queue_doubling(stream, x)?;
                rig.queue(stream, "twice", &[result, at(x), 1])
            });
        });
        let (mut executable, stream) =
            (g.compile_with(&rig.device, options)?, rig.device.stream()?);
        (0..2).try_for_each(|_| executable.run())?;
        assert!(held(rig)? > before);
        copy(&stream, x.address(), address.load(Ordering::SeqCst), 8)?;
        stream.synchronize()?;
        assert_eq!(x.download()?, [128.0]);
        drop(executable);
        assert_eq!(held(rig)?, before);
    }
    Ok(())
}

fn an_import_frees_only_what_its_own_runs_leave(rig: &'static Rig) -> Result<()> {
    let (before, x, mut left) = (held(rig)?, rig.number(1.0)?, 0);
    let graph = rig.native(|stream| {
        left = allocate(stream, 8)?;
        rig.queue(stream, "twice", &[left, x.address(), 1])?;
        copy(stream, x.address(), left, 8)
    })?;
    // SAFETY: the graph is live, and this thread's.
    let import = || unsafe { rig.device.import(graph.0.cast(), plain()) };
    graph.run()?;
    drop(import()?);
    // SAFETY: nothing uses it. The call fails if the import has freed it.
    unsafe { cudarc::driver::sys::cuMemFree_v2(left) }.result()?;

    let mut g = Graph::new("imported");
    // SAFETY: the graph touches only `x`, and memory of its own.
    unsafe { g.import("theirs", &import()?) }.uses(update(&x));
    let mut executable = rig.run(&g)?;
    executable.run()?;
    assert!(held(rig)? > before);
    drop((g, executable));
    assert_eq!((x.download()?, held(rig)?), (vec![8.0], before));
    Ok(())
}

/// The addresses can be had again only in two parts, which a copy cannot span.
fn an_unfreed_allocation_inside_a_freed_one_is_no_obstacle(rig: &'static Rig) -> Result<()> {
    let (before, mut g, x) = (
        held(rig)?,
        Graph::new("parts"),
        rig.device.zeros::<f64>(4096)?,
    );
    rig.thrice(&mut g, |g| {
        capture(g, plain(), update(&x), |stream, x| {
            let scratch = allocate(stream, 8 * x.len())?;
            copy(stream, scratch, at(x), 8 * x.len())?;
            rig.queue(stream, "add", &[scratch, x.len() as u64, 1_f64.to_bits()])?;
            copy(stream, at(x), scratch, 8 * x.len())?;
            free(stream, scratch)?;
            allocate(stream, 8).map(drop)
        });
    });
    rig.run(&g)?.run()?;
    assert_eq!((x.download()?, held(rig)?), (vec![6.0; 4096], before));
    Ok(())
}

fn cached_captures_keep_to_their_budget(rig: &'static Rig) -> Result<()> {
    let (before, mut g, x) = (held(rig)?, Graph::new("budget"), rig.number(1.0)?);
    let round = g.param("round", 0);
    capture(&mut g, plain(), (update(&x), round), |stream, (x, _)| {
        rig.queue_doubling(stream, x)
    });
    let (mut executable, stream) = (g.compile(&rig.device)?, rig.device.stream()?);
    for value in 0..30 {
        executable.set(round, value)?;
        drop(executable.launch(&stream)?);
    }
    assert_eq!(x.download()?, [f64::from(1 << 30)]);
    assert!(held(rig)? - before <= (256 + 32) * MIB);
    Ok(())
}

fn running_out_of_memory_empties_the_pool(rig: &'static Rig) -> Result<()> {
    let (before, mut g, x) = (held(rig)?, Graph::new("pooled"), rig.number(1.0)?);
    capture(&mut g, plain(), update(&x), |stream, x| {
        rig.queue_doubling(stream, x)
    });
    let executable = rig.run(&g)?;
    assert!(rig.graph_memory()? > before);
    drop(executable);
    assert!(rig.device.zeros::<u8>(1 << 40).is_err());
    assert_eq!(rig.graph_memory()?, before);
    Ok(())
}
