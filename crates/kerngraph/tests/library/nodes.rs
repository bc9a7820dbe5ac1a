//! Copied nodes keep their attributes and edges.

use std::ptr::null_mut;

use anyhow::Result;
use cudarc::driver::sys::{self, CUlaunchAttributeID::*};
use kerngraph::*;
use kerngraph_plan::native::NativeWork;

use crate::rig::*;

on_gpu!(
    a_cluster_size_survives_a_loop_and_an_update,
    attributes_and_programmatic_edges_are_copied,
    cooperative_and_programmatic_launches_run_in_a_loop,
    forked_streams_are_joined_again,
    a_capture_is_read_as_data_and_printed_kernel_by_kernel,
);

fn a_cluster_size_survives_a_loop_and_an_update(rig: &'static Rig) -> Result<()> {
    let (mut g, size) = (Graph::new("clusters"), rig.number(0.0)?);
    let (blocks, offset) = (g.param("blocks", 4_u32), g.param("offset", 0.0_f64));
    rig.thrice(&mut g, |g| {
        capture(
            g,
            plain(),
            (write(&size), blocks, offset),
            |stream, (size, blocks, offset)| {
                let cluster = (CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION, [blocks, 1, 1]);
                rig.queue_with(
                    stream,
                    "note_cluster",
                    &[at(size), offset.to_bits()],
                    &[cluster],
                )
            },
        );
    });
    let mut executable = g.compile(&rig.device)?;
    for (count, added) in [(4, 0.0), (4, 0.5), (2, 0.5), (8, 0.0)] {
        executable.set(blocks, count)?;
        executable.set(offset, added)?;
        executable.run()?;
        assert_eq!(size.download()?, [f64::from(count) + added]);
    }
    Ok(())
}

/// Adds 1 four times: cooperatively, with a priority, in clusters, and behind a programmatic edge.
fn varied(rig: &'static Rig, g: &mut Graph, x: &View<f64>) {
    capture(g, plain(), update(x), |stream, x| {
        [
            (CU_LAUNCH_ATTRIBUTE_COOPERATIVE, [1, 0, 0]),
            (CU_LAUNCH_ATTRIBUTE_PRIORITY, [-2_i32 as u32, 0, 0]),
            (CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION, [4, 1, 1]),
            (
                CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
                [1, 0, 0],
            ),
        ]
        .into_iter()
        .try_for_each(|attribute| {
            rig.queue_with(stream, "add_after_waiting", &[at(x)], &[attribute])
        })
    });
}

fn attributes_and_programmatic_edges_are_copied(rig: &'static Rig) -> Result<()> {
    use sys::CUgraphNodeType::*;
    let (mut g, x) = (Graph::new("varied"), rig.number(0.0)?);
    varied(rig, &mut g, &x);
    let exported = g.compile(&rig.device)?.export()?;
    let mut graph = exported.raw().cast();
    // With no call that reads an edge's type, the piece is a child graph.
    for child in nodes_of(graph, Some(CU_GRAPH_NODE_TYPE_GRAPH))? {
        assert!(!rig.has(12, 3));
        // SAFETY: the node is a child graph's.
        unsafe { sys::cuGraphChildGraphNodeGetGraph(child, &mut graph) }.result()?;
    }
    let kernels = nodes_of(graph, Some(CU_GRAPH_NODE_TYPE_KERNEL))?;
    for (id, wanted) in [
        (CU_LAUNCH_ATTRIBUTE_COOPERATIVE, 1),
        (CU_LAUNCH_ATTRIBUTE_PRIORITY, -2),
        (CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION, 4),
    ] {
        // SAFETY: the nodes are kernels', and each of these attributes begins with an integer.
        let value = |&node| unsafe {
            let mut value = sys::CUlaunchAttributeValue { pad: [0; 64] };
            sys::cuGraphKernelNodeGetAttribute(node, id, &mut value)
                .result()
                .unwrap();
            value.priority
        };
        assert_eq!(
            kernels
                .iter()
                .map(value)
                .filter(|&value| value == wanted)
                .count(),
            1,
            "{id:?}"
        );
    }
    let ([mut from, mut to], mut data, mut count) = ([[null_mut(); 8]; 2], [[0_u8; 8]; 8], 8);
    // SAFETY: each array has room for `count` entries. An edge's data is 8 bytes.
    unsafe {
        sys::cuGraphGetEdges_v2(
            graph,
            from.as_mut_ptr(),
            to.as_mut_ptr(),
            data.as_mut_ptr().cast(),
            &mut count,
        )
    }
    .result()?;
    let programmatic = data.iter().filter(|&&[_, _, kind, ..]| kind == 1).count();
    assert_eq!((kernels.len(), programmatic), (4, 1));
    Native::around(exported.raw())?.run()?;
    assert_eq!(x.download()?, [4.0]);
    Ok(())
}

fn cooperative_and_programmatic_launches_run_in_a_loop(rig: &'static Rig) -> Result<()> {
    let (mut g, x) = (Graph::new("varied"), rig.number(0.0)?);
    rig.thrice(&mut g, |g| {
        varied(rig, g, &x);
        rig.add(g, &x, 10.0);
    });
    assert_host_drives(&rig.run(&g)?, !rig.has(12, 6));
    assert_eq!(x.download()?, [42.0]);
    Ok(())
}

fn forked_streams_are_joined_again(rig: &'static Rig) -> Result<()> {
    let (mut g, x, sum) = (
        Graph::new("forked"),
        rig.device.upload(&[1.0, 3.0])?,
        rig.device.zeros(2)?,
    );
    let side = Side::new(rig)?;
    rig.thrice(&mut g, |g| {
        capture(
            g,
            plain(),
            (update(&x.at(0)), update(&x.at(1))),
            move |stream, (a, b)| {
                side.beside(
                    stream,
                    || rig.queue_doubling(stream, a),
                    |side| (0..2).try_for_each(|_| rig.queue_doubling(side, b)),
                )
            },
        );
        rig.accumulate(g, &sum, &x);
    });
    assert_host_drives(&rig.run(&g)?, !rig.has(12, 4));
    assert_eq!(sum.download()?, [14.0, 252.0]);
    Ok(())
}

fn a_capture_is_read_as_data_and_printed_kernel_by_kernel(rig: &'static Rig) -> Result<()> {
    let x = rig.number(1.0)?;
    let queue = |stream: &Stream, x| {
        rig.queue_add(stream, x, 2.5)
            .and_then(|()| rig.queue_doubling(stream, x))
    };
    let described = rig.native(|stream| queue(stream, whole(&x)))?.describe()?;
    let NativeWork::Kernel(first) = &described.nodes[0].work else {
        panic!("{described}")
    };
    let arguments = first.arguments.as_ref().unwrap();
    assert_eq!(
        arguments.get(0).unwrap(),
        x.address().to_le_bytes(),
        "{described}"
    );
    assert_eq!(
        arguments.get(2).unwrap(),
        2.5_f64.to_le_bytes(),
        "{described}"
    );

    let mut g = Graph::new("printed");
    // SAFETY: the kernels touch only `x`.
    unsafe { g.capture("step", update(&x), queue) };
    let plan = rig.run(&g)?.plan().to_string();
    assert_eq!(x.download()?, [7.0]);
    // The driver tells a kernel's name from CUDA 12.3. Before 11.6 the allocation cannot be hoisted.
    let name = if rig.has(12, 3) {
        first.symbol.as_deref().unwrap()
    } else {
        "kernel"
    };
    assert_eq!(
        plan.contains(&format!("update library state) / {name}<<<")),
        rig.has(11, 6),
        "{plan}"
    );
    Ok(())
}
