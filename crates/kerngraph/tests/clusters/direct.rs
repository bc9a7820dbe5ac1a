//! Direct launches and residency.

use anyhow::Result;
use kerngraph::*;

const KERNELS: &str = include_str!("kernels.cu");

#[test]
fn a_refused_launch_gives_every_reason_and_the_nearest_fit() -> Result<()> {
    let device = Device::reference();
    let exchange = device.compile(KERNELS)?.kernel("exchange")?;
    let (stream, out) = (device.stream()?, device.zeros::<u32>(1)?);
    let shape = Shape::clusters(2, [8, 1, 1], 128).shared_bytes(256 << 10);
    // SAFETY: the kernel touches one word.
    let error = unsafe { device.launch(&stream, &exchange, shape, update(&out)) }.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidInput);
    assert_eq!(error.mistakes()[0].line(), line!() - 2);
    let place = format!("{}:{}:33", file!(), error.mistakes()[0].line());
    insta::assert_snapshot!(error.to_string().replace(&place, "main.rs"), @r"
    2 mistakes

    error: kernel `exchange` cannot be launched with 262144 bytes of dynamic shared memory
      --> main.rs, in a direct launch / exchange
       = a block gets 232448 bytes in all, and the kernel has 0 of static
       = the nearest launch that fits: 16 blocks of 128 threads, in clusters of 4, with 232448 bytes of dynamic shared memory
       = help: ask for 0 to 232448 bytes

    error: kernel `exchange` cannot be launched in clusters of 8 blocks
      --> main.rs, in a direct launch / exchange
       = it was compiled with __cluster_dims__(4, 1, 1)
       = the nearest launch that fits: 16 blocks of 128 threads, in clusters of 4, with 232448 bytes of dynamic shared memory
       = help: leave the cluster size out, or remove the attribute
    ");
    Ok(())
}

#[test]
fn what_belongs_to_a_graph_or_another_device_is_refused() -> Result<()> {
    let (device, other) = (Device::reference(), Device::reference());
    let kernel = device.twin_kernel("nothing", |_| Ok(()))?;
    let (stream, x) = (device.stream()?, device.zeros::<u32>(4)?);
    let (foreign, mut g) = (other.zeros::<u32>(1)?, Graph::new("elsewhere"));
    let strays: [Arg; 5] = [
        g.param("n", 1_u32).into(),
        write(&g.temp::<u32>("t", 1)).into(),
        read(&g.slot::<u32>("s", 1)).into(),
        read(&foreign).into(),
        read(&x.slice(2..5)).into(),
    ];
    for stray in strays {
        // SAFETY: the kernel touches nothing.
        let error = unsafe { device.launch(&stream, &kernel, Shape::single(), stray) };
        assert_eq!(error.unwrap_err().mistakes().len(), 1);
    }
    // SAFETY: as above.
    assert!(unsafe { device.launch(&other.stream()?, &kernel, Shape::single(), ()) }.is_err());
    assert!(other.residency(&kernel, 32, 0).is_err());
    Ok(())
}

#[test]
fn a_grid_of_clusters_counts_clusters() -> Result<()> {
    let device = Device::reference();
    let kernel = device.twin_kernel("grid", |k| k.write(0, &k.grid()))?;
    let (grid, shape) = (
        device.zeros::<usize>(3)?,
        Shape::clusters((3, 5), [2, 4, 2], 1),
    );
    // SAFETY: the twin writes three sizes.
    unsafe { device.launch(&device.stream()?, &kernel, shape, write(&grid)) }?;
    assert_eq!(grid.download()?, [6, 20, 2]);
    Ok(())
}

#[test]
fn residency_covers_the_sizes_that_a_kernel_allows() -> Result<()> {
    let device = Device::reference();
    let module = device.compile(KERNELS)?;
    let (fixed, free) = (module.kernel("exchange")?, module.kernel("whereabouts")?);
    let row = |r: &Residency| (r.cluster_blocks, r.clusters, r.idle_multiprocessors);
    let of_fixed = device.residency(&fixed, 128, 200 << 10)?;
    assert_eq!(of_fixed.iter().map(row).collect::<Vec<_>>(), [(4, 33, 0)]);
    assert_eq!(
        row(&device.residency(&free, 128, 200 << 10)?[15]),
        (16, 8, 4)
    );
    for (threads, shared_bytes) in [(0, 0), (usize::MAX, 0), (32, usize::MAX)] {
        let error = device.residency(&free, threads, shared_bytes).unwrap_err();
        assert!(!error.mistakes().is_empty());
    }
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn direct_launches_keep_their_order_and_what_they_use() -> Result<()> {
    let device = Device::cuda(0)?;
    let add = device.compile(KERNELS)?.kernel("add_slowly")?;
    let streams = [device.stream()?, device.stream()?];
    let [x, y] = [device.upload(&[1_u32])?, device.upload(&[1_u32])?];
    for (turn, (from, to)) in [(&x, &y), (&y, &x)].repeat(4).into_iter().enumerate() {
        let args = (read(from), update(to), 2_000_000_i64 >> turn);
        // SAFETY: the kernel touches one word of each.
        unsafe { device.launch(&streams[turn % 2], &add, Shape::single(), args) }?;
    }
    assert_eq!([x.download()?, y.download()?], [[55], [34]]);

    let args = (read(&x), update(&y), 20_000_000_i64);
    // SAFETY: as above.
    unsafe { device.launch(&streams[0], &add, Shape::single(), args) }?;
    drop((x, add, streams));
    let _in_its_place = device.upload(&[1000_u32])?;
    assert_eq!(y.download()?, [89]);
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn idle_multiprocessors_are_those_that_get_no_block() -> Result<()> {
    crate::given_clusters(count_idle_multiprocessors)
}

fn count_idle_multiprocessors(device: &Device) -> Result<()> {
    let kernel = device.compile(KERNELS)?.kernel("whereabouts")?;
    let stream = device.stream()?;
    for (threads, shared_bytes) in [(32, 0), (1024, 0), (128, 200 << 10)] {
        for fit in device.residency(&kernel, threads, shared_bytes)? {
            let blocks_on = device.zeros::<u32>(1024)?;
            let shape = Shape::clusters(fit.clusters, [fit.cluster_blocks as u32, 1, 1], threads);
            let shape = shape.shared_bytes(shared_bytes).cooperative();
            // SAFETY: the kernel touches one word for each multiprocessor.
            unsafe { device.launch(&stream, &kernel, shape, update(&blocks_on)) }?;
            let blocks_on = blocks_on.download()?;
            let idle = device.multiprocessors() - blocks_on.iter().filter(|&&n| n > 0).count();
            let most = blocks_on.iter().max();
            println!("{threads} threads, {shared_bytes} bytes: {fit:?}; {idle} idle, {most:?}");
            assert!(idle <= fit.idle_multiprocessors);
            assert!(idle == fit.idle_multiprocessors || shared_bytes == 0);
        }
    }
    Ok(())
}

/// The driver gives a kernel in clusters too many blocks if the device has enabled its node.
#[test]
#[ignore = "needs a GPU"]
fn a_captured_kernel_in_clusters_keeps_its_grid_in_a_loop() -> Result<()> {
    crate::given_clusters(|device| {
        let exchange = device.compile(KERNELS)?.kernel("exchange")?.unmodified();
        let (count, stream) = (device.zeros::<u32>(1)?, device.stream()?);
        let mut inner = Graph::new("inner");
        // SAFETY: the kernel adds to one word.
        unsafe { inner.launch(&exchange, Shape::blocks(8, 1), update(&count)) };
        let inner = std::sync::Mutex::new(inner.compile(device)?);
        let mut g = Graph::new("outer");
        g.repeat(Loop::while_(count.lt(37 * 8 - 1)).expect_trips(37), |g| {
            let queue = move |stream: &Stream, _| inner.lock().unwrap().launch(stream).map(drop);
            // SAFETY: as above.
            unsafe { g.capture("exchange", update(&count), queue) };
        });
        g.compile(device)?.launch(&stream)?.wait()?;
        assert_eq!(count.download()?, [37 * 8]);
        Ok(())
    })
}
