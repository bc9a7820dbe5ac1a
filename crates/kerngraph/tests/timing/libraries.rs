//! Profiles of captured and imported work, node by node.

use anyhow::Result;
use cudarc::cublas::{CudaBlas, sys as blas};
use cudarc::driver::CudaContext;
use kerngraph::*;
use kerngraph_driver::{self as driver, KernelLaunch};

use crate::rig::Rig;
use crate::work::{context, profiled, with_raw};

on_gpu_alone!(
    captured_and_imported_nodes_have_their_names,
    nodes_of_an_earlier_capture_keep_their_times,
    a_profile_sees_inside_cublas
);

/// `blas::twice<unsigned>`, which doubles one element.
const FOREIGN: &str = ".version 7.4\n.target sm_70\n.address_size 64
.visible .entry _ZN4blas5twiceIjEEvPT_(.param .u64 x) {
    .reg .b64 %at;
    .reg .b32 %value;
    ld.param.u64 %at, [x];
    ld.u32 %value, [%at];
    add.u32 %value, %value, %value;
    st.u32 [%at], %value;
    ret;
}";

/// A driver tells a function's name from CUDA 12.3 on.
fn tells_names(rig: &Rig) -> bool {
    rig.device.driver_version() >= (12, 3)
}

fn captured_and_imported_nodes_have_their_names(rig: &Rig) -> Result<()> {
    let (x, context, mut g) = (rig.word(0)?, context()?, Graph::new("library"));
    let foreign = driver::Module::from_ptx(&context, FOREIGN)?;
    let (twice, address) = (
        foreign.function("_ZN4blas5twiceIjEEvPT_")?.unwrap(),
        x.address(),
    );
    let double = move |stream: &driver::Stream| {
        let params = [(&raw const address).cast_mut().cast()];
        let (function, grid, block) = (&twice, [1; 3], [1; 3]);
        let launch = KernelLaunch {
            function,
            grid,
            block,
            shared_bytes: 0,
            cluster: None,
            cooperative: false,
            params: &params,
        };
        // SAFETY: it touches the one element of `x`.
        unsafe { stream.launch(&launch) }
    };
    let stream = driver::Stream::new(&context)?;
    let capture = stream.capture()?;
    double(&stream)?;
    let native = capture.end()?;
    // SAFETY: the graph is live and this thread's, and both steps touch only `x`.
    unsafe {
        let imported = rig.device.import(native.raw(), CaptureOptions::default())?;
        g.repeat(700, |g| {
            g.capture("captured", write(&x), move |stream, _| {
                with_raw(stream, |stream| {
                    stream.memset8(address, 1, 4).and_then(|()| double(stream))
                })
            });
            g.import("imported", &imported).uses(update(&x));
        });
    }
    let profile = profiled(rig, &g, 1)?.profile()?;
    let mut steps = Vec::from_iter(
        profile
            .steps()
            .iter()
            .map(|step| (step.path().to_owned(), step.time().count())),
    );
    let kernel = if tells_names(rig) {
        "blas::twice<unsigned int>"
    } else {
        "kernel"
    };
    let mut expected = [
        ("captured", "fill"),
        ("captured", kernel),
        ("imported", kernel),
    ]
    .map(|(step, node)| (format!("loop 1 / {step} / {node}"), 700));
    steps.sort();
    expected.sort();
    assert_eq!((steps, x.download()?), (expected.into(), vec![0x0404_0404]));
    Ok(())
}

fn nodes_of_an_earlier_capture_keep_their_times(rig: &Rig) -> Result<()> {
    let (x, mut g) = (rig.device.zeros::<u32>(2)?, Graph::new("changes"));
    let (copies, at) = (g.param("copies", 0_u32), x.address());
    // SAFETY: the step touches only `x`.
    unsafe {
        g.capture("step", (update(&x), copies), move |stream, (_, copies)| {
            with_raw(stream, |stream| {
                (0..copies).try_for_each(|_| stream.copy(at + 4, at, 4))?;
                stream.memset8(at, 1, 4)
            })
        });
    }
    let mut executable = profiled(rig, &g, 3)?;
    executable.set(copies, 1)?;
    (0..2).try_for_each(|_| executable.run())?;
    let profile = executable.profile()?;
    let counted = |step: &StepProfile| format!("{} {}", step.path(), step.time().count());
    let mut steps = Vec::from_iter(profile.steps().iter().map(counted));
    steps.sort();
    assert_eq!(steps, ["step / copy 2", "step / fill 2", "step / fill 3"]);
    assert_eq!(profile.trace().matches("\"fill\"").count(), 5);
    Ok(())
}

fn a_profile_sees_inside_cublas(rig: &Rig) -> Result<()> {
    const LEN: usize = 1 << 20;
    let (x, sum) = (
        rig.device.upload(&vec![2.0; LEN])?,
        rig.device.zeros::<f64>(1)?,
    );
    let library = CudaBlas::new(CudaContext::new(0)?.default_stream())?;
    let mut g = Graph::new("norm");
    // SAFETY: the handle is live, and the call reads `x` and writes one element.
    let dot = move |stream: &Stream, (x, sum): (*const [f64], *mut [f64])| unsafe {
        let (handle, x) = (*library.handle(), x.cast());
        blas::cublasSetStream_v2(handle, stream.raw().cast()).result()?;
        blas::cublasSetPointerMode_v2(
            handle,
            blas::cublasPointerMode_t::CUBLAS_POINTER_MODE_DEVICE,
        )
        .result()?;
        blas::cublasDdot_v2(handle, LEN as i32, x, 1, x, 1, sum.cast()).result()
    };
    g.repeat(3, |g| {
        // SAFETY: as above.
        unsafe { g.capture("dot", (read(&x), write(&sum)), dot) };
    });
    let profile = profiled(rig, &g, 2)?.profile()?;
    println!("{profile}");
    assert_eq!(sum.download()?, [4.0 * LEN as f64]);
    assert!(profile.steps().iter().all(|step| step.time().count() == 6));
    let named = |step: &StepProfile| step.path().starts_with("loop 1 / dot / dot_kernel<double");
    assert_eq!(profile.steps().iter().any(named), tells_names(rig));
    Ok(())
}
