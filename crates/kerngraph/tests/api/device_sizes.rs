//! Grids and numbers of trips that are read from device memory.

use anyhow::Result;
use kerngraph::*;

use crate::rig::{Rig, launch, on_and_off, refused};

on_both!(
    a_kernel_sees_the_grid_that_the_device_chose,
    a_loop_reads_its_trips_once,
    a_size_out_of_range_ends_the_run_and_names_its_step,
    a_launched_run_keeps_its_error_when_a_later_one_succeeds,
    what_cannot_be_resized_is_refused,
);

const SOURCE: &str = "
__constant__ unsigned scale = 1;
__global__ void mark(unsigned* x) { if (!threadIdx.x) x[blockIdx.x] = gridDim.x * scale; }
__device__ __noinline__ unsigned blocks() { return gridDim.x; }
__global__ void calls(unsigned* x) { *x = blocks(); }";

fn a_kernel_sees_the_grid_that_the_device_chose(rig: &Rig) -> Result<()> {
    let mark = rig.device.compile(SOURCE)?.kernel("mark")?;
    let mark = mark.with_twin(|k| k.write(0, &vec![k.grid()[0] as u32; k.grid()[0]]));
    let (x, mut g) = (rig.device.zeros::<u32>(5000)?, Graph::new("grid"));
    let (count, wanted) = (g.temp::<i32>("count", 1), g.param("wanted", 0));
    g.fill(&x, 0);
    g.fill(&count, wanted);
    let blocks = DeviceSize::new(&count, 15_000).div_ceil(3);
    launch(&mut g, &mark, Shape::blocks_from(blocks, 64), update(&x));
    for options in on_and_off() {
        let mut executable = g.compile_with(&rig.device, &options)?;
        for (value, blocks) in [(4, 2), (0, 0), (15_000, 5000), (1, 1)] {
            executable.set(wanted, value)?;
            executable.run()?;
            let mut expected = vec![blocks as u32; blocks];
            expected.resize(5000, 0);
            assert!(x.download()? == expected, "{value}");
        }
    }
    Ok(())
}

fn a_loop_reads_its_trips_once(rig: &Rig) -> Result<()> {
    let (count, mut g) = (rig.word(0)?, Graph::new("trips"));
    g.repeat(DeviceSize::new(&count, 500), |g| rig.add(g, &count, 1));
    let mut executable = g.compile(&rig.device)?;
    for trips in [3, 0, 500, 1, 77] {
        count.upload(&[trips])?;
        executable.run()?;
        assert_eq!(count.download()?, [2 * trips]);
    }
    Ok(())
}

/// Adds one to as many elements as `count` says, for ever or once.
fn counted(rig: &Rig, count: &View<i32>, x: &View<u32>, how: Loop) -> Result<Executable> {
    let mut g = Graph::new("counted");
    g.repeat(how, |g| {
        let shape = Shape::linear_from(DeviceSize::new(count, 1000));
        launch(g, &rig.add, shape, (update(x), 1_u32, 1_u32)).label("spread");
    });
    Ok(g.compile(&rig.device)?)
}

fn a_size_out_of_range_ends_the_run_and_names_its_step(rig: &Rig) -> Result<()> {
    let (count, x) = (rig.device.zeros::<i32>(1)?, rig.word(0)?);
    let mut executable = counted(rig, &count, &x, Loop::while_(x.lt(5)))?;
    for value in [1001, -7] {
        count.upload(&[value])?;
        let parts = [
            &format!("is {value}, and"),
            "maximum of 1000",
            "spread",
            "device_sizes.rs",
        ];
        refused(executable.run(), ErrorKind::InvalidInput, &parts);
        assert_eq!(x.download()?, [0]);
    }
    count.upload(&[1000])?;
    executable.run()?;
    assert_eq!(x.download()?, [5]);
    Ok(())
}

fn a_launched_run_keeps_its_error_when_a_later_one_succeeds(rig: &Rig) -> Result<()> {
    let (count, x) = (rig.device.upload(&[2000])?, rig.word(0)?);
    let (mut executable, stream) = (counted(rig, &count, &x, 1.into())?, rig.device.stream()?);
    let failed = executable.launch(&stream);
    count.upload(&[1])?;
    executable.launch(&stream)?.wait()?;
    refused(
        failed.and_then(Run::wait),
        ErrorKind::InvalidInput,
        &["is 2000"],
    );
    assert_eq!(x.download()?, [1]);
    Ok(())
}

fn what_cannot_be_resized_is_refused(rig: &Rig) -> Result<()> {
    let (x, calls) = (rig.word(1)?, rig.device.compile(SOURCE)?.kernel("calls")?);
    let shape = || Shape::blocks_from(DeviceSize::new(&x, 2), 1);
    for (kernel, shape, why) in [
        (
            calls.clone(),
            shape(),
            "it reads `gridDim.x` in a function that is not inlined",
        ),
        (
            calls.clone().unmodified(),
            shape(),
            "it is to be launched unmodified",
        ),
        (
            calls.clone(),
            shape().cooperative(),
            "it is launched cooperatively",
        ),
    ] {
        let mut g = Graph::new("refused");
        launch(&mut g, &kernel, shape, update(&x));
        refused(
            g.compile(&rig.device),
            ErrorKind::Graph,
            &["`calls` cannot take", why],
        );
    }
    // SAFETY: it is refused.
    let direct = unsafe {
        rig.device
            .launch(&rig.device.stream()?, &calls, shape(), update(&x))
    };
    refused(direct, ErrorKind::InvalidInput, &["add it to a graph"]);
    Ok(())
}
