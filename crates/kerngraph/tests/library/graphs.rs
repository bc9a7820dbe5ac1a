//! Native graphs that come in and go out.

use std::mem::ManuallyDrop;
use std::ptr::null_mut;
use std::sync::Arc;

use anyhow::Result;
use cudarc::driver::sys;
use kerngraph::*;

use crate::rig::*;

on_gpu!(
    an_import_goes_anywhere_and_outlives_its_original,
    an_imported_graph_that_allocates_is_left_as_it_was,
    an_adopted_graph_that_allocates_goes_anywhere,
    an_import_with_a_conditional_node_runs_in_a_loop,
    a_library_kernel_with_no_context_is_imported,
    an_import_is_checked_like_a_capture,
    an_export_is_a_child_graph_that_holds_what_it_needs,
    an_export_may_hold_host_nodes,
    a_plan_with_control_flow_is_not_exported,
);

/// Runs a graph that doubles `x` twice in a row and in a loop, from two calls deep.
fn everywhere(rig: &Rig, imported: &Imported, x: &Buffer<f64>) -> Result<Executable> {
    let [mut inner, mut middle, mut outer] = ["inner", "middle", "outer"].map(Graph::new);
    // SAFETY: the graph touches only `x`.
    unsafe { inner.import("theirs", imported) }.uses(update(x));
    middle.call(&inner, []);
    outer.fill(x, 1.0);
    outer.call(&middle, []);
    outer.call(&middle, []);
    rig.thrice(&mut outer, |g| {
        g.call(&middle, []);
    });
    let mut executable = rig.run(&outer)?;
    executable.run()?;
    assert_eq!(x.download()?, [32.0]);
    Ok(executable)
}

fn import(rig: &Rig, graph: &Native) -> kerngraph::Result<Imported> {
    // SAFETY: the graph is live, and this thread's.
    unsafe { rig.device.import(graph.0.cast(), plain()) }
}

fn an_import_goes_anywhere_and_outlives_its_original(rig: &'static Rig) -> Result<()> {
    let x = rig.number(0.0)?;
    let child = rig.native(|stream| rig.queue(stream, "twice", &[x.address(), x.address(), 1]))?;
    let imported = import(rig, &Native::around(child.0.cast())?)?;
    drop(child);
    assert_host_drives(&everywhere(rig, &imported, &x)?, !rig.has(12, 4));
    Ok(())
}

fn an_imported_graph_that_allocates_is_left_as_it_was(rig: &'static Rig) -> Result<()> {
    let x = rig.number(0.0)?;
    let graph = rig.native(|stream| rig.queue_doubling(stream, whole(&x)))?;
    assert_says(
        everywhere(rig, &import(rig, &graph)?, &x)?.plan(),
        &["a segment of its own"],
    );
    assert_eq!(nodes_of(graph.0, None)?.len(), 4);
    graph.run()?;
    assert_eq!(x.download()?, [64.0]);

    let imported = import(rig, &graph)?;
    drop(graph);
    everywhere(rig, &imported, &x).map(drop)
}

fn an_adopted_graph_that_allocates_goes_anywhere(rig: &'static Rig) -> Result<()> {
    let x = rig.number(7.0)?;
    let graph = ManuallyDrop::new(rig.native(|stream| rig.queue_doubling(stream, whole(&x)))?);
    // SAFETY: the graph is not used again.
    let adopted = unsafe { rig.device.adopt(graph.0.cast(), plain()) }?;
    assert_eq!(x.download()?, [7.0]);
    assert_host_drives(&everywhere(rig, &adopted, &x)?, !rig.has(12, 4));
    Ok(())
}

/// Adds the node that `fill` describes to a graph, and returns the description as the driver left it.
fn add_node(
    graph: sys::CUgraph,
    kind: sys::CUgraphNodeType,
    fill: impl FnOnce(&mut sys::CUgraphNodeParams),
) -> Result<sys::CUgraphNodeParams> {
    // SAFETY: zeros are a valid description, and each caller completes it.
    unsafe {
        let mut params = sys::CUgraphNodeParams {
            type_: kind,
            ..std::mem::zeroed()
        };
        fill(&mut params);
        sys::cuGraphAddNode_v2(
            &mut null_mut(),
            graph,
            null_mut(),
            null_mut(),
            0,
            &mut params,
        )
        .result()?;
        Ok(params)
    }
}

/// Adds a node that doubles `x`, from a function or from a kernel of a library.
fn add_doubling(
    graph: sys::CUgraph,
    x: &Buffer<f64>,
    func: sys::CUfunction,
    kern: sys::CUkernel,
) -> Result<()> {
    let args = [x.address(), x.address(), 1];
    let mut args = args
        .each_ref()
        .map(|arg| (&raw const *arg).cast_mut().cast());
    let kernel = sys::CUDA_KERNEL_NODE_PARAMS_v3 {
        func,
        gridDimX: 1,
        gridDimY: 1,
        gridDimZ: 1,
        blockDimX: 1,
        blockDimY: 1,
        blockDimZ: 1,
        sharedMemBytes: 0,
        kernelParams: args.as_mut_ptr(),
        extra: null_mut(),
        kern,
        ctx: null_mut(),
    };
    let kind = sys::CUgraphNodeType::CU_GRAPH_NODE_TYPE_KERNEL;
    add_node(graph, kind, |params| {
        params.__bindgen_anon_1.kernel = kernel
    })
    .map(drop)
}

fn an_import_with_a_conditional_node_runs_in_a_loop(rig: &'static Rig) -> Result<()> {
    let (x, graph, mut handle) = (rig.number(0.0)?, rig.native(|_| Ok(()))?, 0);
    // SAFETY: the graph and the context are live. The handle is 1 at each launch.
    unsafe {
        sys::cuGraphConditionalHandleCreate(&mut handle, graph.0, rig.context.cu_ctx(), 1, 1)
    }
    .result()?;
    let node = add_node(
        graph.0,
        sys::CUgraphNodeType::CU_GRAPH_NODE_TYPE_CONDITIONAL,
        |params| {
            params.__bindgen_anon_1.conditional = sys::CUDA_CONDITIONAL_NODE_PARAMS {
                handle,
                type_: sys::CUgraphConditionalNodeType::CU_GRAPH_COND_TYPE_IF,
                size: 1,
                phGraph_out: null_mut(),
                ctx: rig.context.cu_ctx(),
            }
        },
    )?;
    // SAFETY: the driver has pointed it to the node's one body.
    let body = unsafe { *node.__bindgen_anon_1.conditional.phGraph_out };
    add_doubling(body, &x, rig.function("twice")?, null_mut())?;
    let imported = import(rig, &graph)?;
    drop(graph);
    assert_says(
        everywhere(rig, &imported, &x)?.plan(),
        &["a segment of its own: it holds a conditional node"],
    );
    Ok(())
}

fn a_library_kernel_with_no_context_is_imported(rig: &'static Rig) -> Result<()> {
    let (x, graph, ptx) = (
        rig.number(0.0)?,
        rig.native(|_| Ok(()))?,
        ptx_of(include_str!("kernels.cu"), &[])?,
    );
    let (mut library, mut kernel) = (null_mut(), null_mut());
    // SAFETY: it is PTX that ends in a zero, and the library is never unloaded.
    unsafe {
        let code = ptx.as_ptr().cast();
        sys::cuLibraryLoadData(
            &mut library,
            code,
            null_mut(),
            null_mut(),
            0,
            null_mut(),
            null_mut(),
            0,
        )
        .result()?;
        sys::cuLibraryGetKernel(&mut kernel, library, c"twice".as_ptr()).result()?;
    }
    add_doubling(graph.0, &x, null_mut(), kernel)?;
    assert_host_drives(
        &everywhere(rig, &import(rig, &graph)?, &x)?,
        !rig.has(12, 4),
    );
    Ok(())
}

fn an_import_is_checked_like_a_capture(rig: &'static Rig) -> Result<()> {
    let (x, from) = (rig.number(0.0)?, [1.0]);
    let graph = rig.native(|stream| copy(stream, x.address(), at(&from[..]), 8))?;
    assert_fails(
        import(rig, &graph),
        ErrorKind::Capture,
        &["imported graph copies 8 bytes from pageable"],
    );
    // SAFETY: null is allowed.
    assert_fails(
        unsafe { rig.device.import(null_mut(), plain()) },
        ErrorKind::InvalidInput,
        &["null"],
    );
    Ok(())
}

fn an_export_is_a_child_graph_that_holds_what_it_needs(rig: &'static Rig) -> Result<()> {
    let (mut g, x, handle) = (Graph::new("exported"), rig.number(1.0)?, Arc::new(()));
    let y = g.temp("y", 1);
    g.copy(&y, &x);
    rig.double(&mut g, plain().keep(handle.clone()), &y);
    rig.accumulate(&mut g, &x, &y);
    let exported = g.compile(&rig.device)?.export();
    if !rig.has(11, 6) {
        assert_fails(
            exported,
            ErrorKind::InvalidInput,
            &["`piece` needs the host"],
        );
        return Ok(());
    }
    let parent = Native::around(exported?.raw())?;
    drop(g);
    (0..2).try_for_each(|_| parent.run())?;
    assert_eq!((x.download()?[0], Arc::strong_count(&handle)), (9.0, 2));
    drop(parent);
    assert!(is_released(&handle));
    Ok(())
}

fn an_export_may_hold_host_nodes(rig: &'static Rig) -> Result<()> {
    let (mut g, calls) = (Graph::new("exported"), Count::new());
    capture(&mut g, plain(), (), |stream, ()| {
        count_on_host(stream, calls)
    });
    Native::around(g.compile(&rig.device)?.export()?.raw())?.run()?;
    assert_eq!(calls.get(), 1);
    Ok(())
}

fn a_plan_with_control_flow_is_not_exported(rig: &'static Rig) -> Result<()> {
    let mut g = Graph::new("looped");
    rig.thrice(&mut g, |_| {});
    let needs = if rig.has(12, 4) {
        "a conditional node"
    } else {
        "the host"
    };
    // Otherwise the loop would move inside one kernel.
    let unfused = Options::default().optimization(Optimization::Fuse, false);
    assert_fails(
        g.compile_with(&rig.device, &unfused)?.export(),
        ErrorKind::InvalidInput,
        &["cannot be exported", needs],
    );
    Ok(())
}
