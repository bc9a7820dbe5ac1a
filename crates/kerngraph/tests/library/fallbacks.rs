//! Work that no conditional node can hold still runs in a loop.

use std::ffi::CString;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::{Context, Result};
use cudarc::driver::{result, sys};
use kerngraph::*;

use crate::rig::*;

on_gpu!(
    host_nodes_run_at_each_trip,
    event_nodes_run_in_a_loop,
    vouched_memory_is_read_and_written_at_each_run,
    allocations_that_are_not_hoisted_run_apart,
    an_eager_step_is_called_at_each_trip,
    a_kernel_that_launches_kernels_stays_out_of_conditional_nodes,
);

/// Runs a step that doubles 1, with an addition before it, in a loop that the host must drive.
fn looped(
    rig: &'static Rig,
    options: CaptureOptions,
    doubling: impl Fn(&Stream, *mut [f64]) -> Result<()> + Send + Sync + 'static,
) -> Result<String> {
    let (mut g, x) = (Graph::new("looped"), rig.number(1.0)?);
    rig.thrice(&mut g, |g| {
        rig.add(g, &x, 1.0);
        capture(g, options, update(&x), doubling);
    });
    let executable = rig.run(&g)?;
    assert_eq!(x.download()?, [22.0]);
    assert_host_drives(&executable, true);
    Ok(executable.plan().to_string())
}

fn twice(rig: &Rig, stream: &Stream, x: *mut [f64]) -> Result<()> {
    rig.queue(stream, "twice", &[at(x), at(x), 1])
}

fn host_nodes_run_at_each_trip(rig: &'static Rig) -> Result<()> {
    let calls = Count::new();
    let plan = looped(rig, plain(), |stream, x| {
        count_on_host(stream, calls).and(twice(rig, stream, x))
    })?;
    assert_eq!(
        (calls.get(), plan.contains("it holds a host node")),
        (3, rig.has(12, 3))
    );
    let plan = looped(rig, plain(), |stream, x| {
        count_on_host(stream, calls).and(rig.queue_doubling(stream, x))
    })?;
    assert_eq!(calls.get(), 6);
    assert_says(plan, &["a segment of its own"]);
    Ok(())
}

fn event_nodes_run_in_a_loop(rig: &'static Rig) -> Result<()> {
    let (event, external) = (rig.context.new_event(None)?, 1);
    let doubling = move |stream: &Stream, x| {
        twice(rig, stream, x)?;
        // SAFETY: the event and the stream are live.
        unsafe {
            sys::cuEventRecordWithFlags(event.cu_event(), raw(stream), external).result()?;
            Ok(sys::cuStreamWaitEvent(raw(stream), event.cu_event(), external).result()?)
        }
    };
    looped(rig, plain(), doubling).map(drop)
}

fn vouched_memory_is_read_and_written_at_each_run(rig: &'static Rig) -> Result<()> {
    static WORD: AtomicU64 = AtomicU64::new(0);
    looped(rig, plain().pageable(Pageable::Live), |stream, x| {
        copy(stream, WORD.as_ptr() as u64, at(x), 8)?;
        rig.queue_add(stream, x, 1000.0)?;
        copy(stream, at(x), WORD.as_ptr() as u64, 8)?;
        twice(rig, stream, x)
    })?;
    assert_eq!(f64::from_bits(WORD.load(Ordering::SeqCst)), 11.0);
    Ok(())
}

fn allocations_that_are_not_hoisted_run_apart(rig: &'static Rig) -> Result<()> {
    let (mut g, x) = (Graph::new("apart"), rig.number(1.0)?);
    rig.thrice(&mut g, |g| rig.double(g, plain(), &x));
    let options = Options::default().optimization(Optimization::HoistAllocations, false);
    let mut executable = g.compile_with(&rig.device, &options)?;
    executable.run()?;
    assert_eq!(x.download()?, [8.0]);
    assert_says(executable.plan(), &["a segment of its own", "switched off"]);
    Ok(())
}

fn an_eager_step_is_called_at_each_trip(rig: &'static Rig) -> Result<()> {
    let calls = Count::new();
    looped(rig, plain().eager(), |stream, x| {
        calls.bump();
        stream.synchronize()?;
        rig.queue_doubling(stream, x)
    })?;
    assert_eq!(calls.get(), 3);
    Ok(())
}

/// Links a kernel `outer` with the toolkit's device runtime.
fn link_with_device_runtime(source: &str) -> Result<usize> {
    let runtime = kerngraph_driver::toolkit::library_folders()
        .map(|folder| folder.join("libcudadevrt.a"))
        .find(|path| path.exists())
        .context("set CUDA_HOME to a toolkit with libcudadevrt.a")?;
    let runtime = CString::new(runtime.into_os_string().into_encoded_bytes())?;
    let ptx = ptx_of(source, &["-rdc=true"])?;
    let (mut state, mut image, mut bytes) = (null_mut(), null_mut(), 0);
    // SAFETY: the inputs are of the kinds named, and the image lives as long as the state.
    unsafe {
        use sys::CUjitInputType::*;
        let (text, len) = (ptx.as_ptr().cast_mut().cast(), ptx.count_bytes() + 1);
        sys::cuLinkCreate_v2(0, null_mut(), null_mut(), &mut state).result()?;
        sys::cuLinkAddFile_v2(
            state,
            CU_JIT_INPUT_LIBRARY,
            runtime.as_ptr(),
            0,
            null_mut(),
            null_mut(),
        )
        .result()?;
        sys::cuLinkAddData_v2(
            state,
            CU_JIT_INPUT_PTX,
            text,
            len,
            c"".as_ptr(),
            0,
            null_mut(),
            null_mut(),
        )
        .result()?;
        sys::cuLinkComplete(state, &mut image, &mut bytes).result()?;
        let module = result::module::load_data(image)?;
        sys::cuLinkDestroy(state).result()?;
        Ok(result::module::get_function(module, c"outer".into())? as usize)
    }
}

fn a_kernel_that_launches_kernels_stays_out_of_conditional_nodes(rig: &'static Rig) -> Result<()> {
    let outer = link_with_device_runtime(
        "__global__ void inner(double* x) { *x += 1; }
         extern \"C\" __global__ void outer(double* x) { if (blockIdx.x + threadIdx.x == 0) inner<<<1, 1>>>(x); }",
    )?;
    let (mut g, x) = (Graph::new("launches"), rig.number(0.0)?);
    rig.thrice(&mut g, |g| {
        capture(g, plain(), update(&x), move |stream, x| {
            launch(outer as _, stream, &[at(x)], &[])
        });
    });
    rig.thrice(&mut g, |g| rig.double(g, plain(), &x));
    let plan = rig.run(&g)?.plan().to_string();
    assert_eq!(x.download()?, [24.0]);
    let on_host = plan.matches("on the host: repeat").count();
    assert_eq!(on_host, if rig.has(12, 4) { 1 } else { 2 }, "{plan}");
    Ok(())
}
