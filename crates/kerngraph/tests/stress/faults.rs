//! Kernels that fault, and streams that are being captured.

use std::time::Duration;

use anyhow::Result;
use cudarc::driver::{CudaContext, result, sys};
use kerngraph::*;

use crate::process::Child;
use crate::rig::{Adder, PTX};

/// A loop of 200 trips whose kernel misbehaves from a trip on, and that then does `more`.
pub fn misbehaving(
    device: &Device,
    (from, way): (u32, u32),
    more: impl FnOnce(&mut Graph, &View<u32>),
) -> Result<(Graph, Buffer<u32>)> {
    let (adder, kernel) = (
        Adder::load(device)?,
        device.load(&*PTX)?.kernel("misbehave")?,
    );
    let (count, mut g) = (device.zeros::<u32>(1)?, Graph::new("misbehaving"));
    g.while_(count.lt(200), |g| {
        // SAFETY: it is not. The process is there only to see that fail.
        unsafe { g.launch(&kernel, Shape::blocks(1, 64), (update(&count), from, way)) };
        adder.add(g, &count, 1);
        more(g, &count);
    });
    Ok((g, count))
}

fn fault(case: &str) -> Result<()> {
    let (major, minor) = if case == "old driver" {
        (11, 4)
    } else {
        (13, 0)
    };
    let device = DeviceOptions::cuda(0).driver_cap(major, minor).open()?;
    let (g, count) = misbehaving(&device, (2, 0), |g, count| match case {
        "host step" => _ = g.host("look", read(count), |count| assert!(count[0] <= 2)),
        "emit step" => _ = g.emit("look", count, |count| assert!(count[0] <= 2)),
        _ => {}
    })?;
    let (mut executable, stream) = (g.compile(&device)?, device.stream()?);
    let outcome = match case {
        "emit step" => executable.run_within(Duration::from_secs(200)),
        "not waited for" => executable
            .launch(&stream)
            .and_then(|_| count.download().map(drop)),
        _ => executable.run(),
    };
    let later = [
        executable.run(),
        count.upload(&[0]),
        g.compile(&device).map(drop),
    ];
    for outcome in [outcome].into_iter().chain(later) {
        let error = outcome.expect_err("a fault is an error, and so is all that follows");
        assert_eq!(error.kind(), ErrorKind::Driver, "{error}");
        assert!(
            error.to_string().contains("a kernel has faulted"),
            "{error}"
        );
    }
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn a_fault_is_an_error_and_nothing_hangs() {
    let cases = [
        "run",
        "not waited for",
        "host step",
        "emit step",
        "old driver",
    ];
    for case in cases {
        Child::new(case).run(|| fault(case));
    }
}

#[test]
#[ignore = "needs a GPU"]
fn a_capturing_stream_is_refused_and_its_capture_survives() {
    Child::new("capturing").run(|| {
        let (device, _current) = (Device::cuda(0)?, CudaContext::new(0)?);
        let (adder, stream) = (Adder::load(&device)?, device.stream()?);
        let (x, mut g) = (device.zeros::<u32>(1)?, Graph::new("add"));
        adder.add(&mut g, &x, 1);
        let (mut executable, raw) = (g.compile(&device)?, stream.raw().cast());
        for mode in [
            sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL,
            sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED,
        ] {
            // SAFETY: the stream is live.
            unsafe { result::stream::begin_capture(raw, mode) }?;
            let refusals = [
                executable.run_on(&stream, None),
                // SAFETY: it touches the one element.
                unsafe {
                    device.launch(
                        &stream,
                        &adder.0,
                        Shape::single(),
                        (update(&x), 1_u32, 1_u32),
                    )
                },
                x.queue_upload(&stream, &[9]),
                x.queue_download(&stream).map(drop),
            ];
            for refusal in refusals {
                let error = refusal.expect_err("the work would not have run");
                assert!(error.to_string().contains("is being captured"), "{error}");
            }
            let mut nodes = 1;
            // SAFETY: the stream is live, and the graph is ours.
            unsafe {
                let graph = result::stream::end_capture(raw)?;
                sys::cuGraphGetNodes(graph, std::ptr::null_mut(), &mut nodes).result()?;
                sys::cuGraphDestroy(graph).result()?;
            }
            assert_eq!(nodes, 0);
            executable.launch(&stream)?.wait()?;
        }
        assert_eq!(x.download()?, [2]);
        Ok(())
    });
}

/// The tuner's thread compiles, allocates and instantiates, and the user cannot know when.
#[test]
#[ignore = "needs a GPU"]
fn a_global_capture_survives_the_tuner() {
    Child::new("tuner").run(|| {
        let (device, _current) = (Device::cuda(0)?, CudaContext::new(0)?);
        let (adder, stream) = (Adder::load(&device)?, device.stream()?);
        let (x, mut g) = (device.zeros::<u32>(1 << 21)?, Graph::new("tuned"));
        adder.count(&mut g, 21, |g, _| {
            _ = g.timed("add", |g| adder.add(g, &x, 1))
        });
        let (mut executable, raw) = (g.compile(&device)?, stream.raw().cast());
        let (runs, own) = (90, device.stream()?);
        // Any run may start a job, which then goes on during the capture.
        for _ in 0..runs {
            executable.launch(&own)?;
            let mode = sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL;
            // SAFETY: the stream is live, and the graph is ours.
            unsafe {
                result::stream::begin_capture(raw, mode)?;
                std::thread::sleep(Duration::from_millis(5));
                sys::cuGraphDestroy(result::stream::end_capture(raw)?).result()?;
            }
        }
        let plan = executable.plan().to_string();
        assert!(plan.contains("measured: "), "{plan}");
        assert!(x.download()?.iter().all(|&it| it == 21 * runs));
        Ok(())
    });
}
