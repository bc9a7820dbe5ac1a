//! Other libraries' work: captured, imported and exported.

use std::ffi::c_void;

use kerngraph::{CaptureOptions, Exported, Imported, Pageable};

use crate::arg::kg_arg;
use crate::callback::{Callback, Owned, kg_destructor, kg_function, sort};
use crate::communicator::kg_communicator;
use crate::device::{CUstream_st, borrowed, kg_device};
use crate::executable::{kg_executable, using};
use crate::graph::{add, kg_graph, kg_token};
use crate::handle::{get, make, optional};
use crate::pointer::{Text, choice, items, known_flags, place, read_sized};
use crate::status::{Result, guard, kg_site, kg_status};

/// Calls the function for real before each capture, so that the library can allocate and load what
/// it needs. What that call writes to declared memory is undone.
pub const KG_CAPTURE_WARM_UP: u32 = 1;
/// Does not capture, but calls the function each time the step runs: for work that waits.
pub const KG_CAPTURE_EAGER: u32 = 2;
/// Accepts a capture that recorded nothing.
pub const KG_CAPTURE_ALLOW_EMPTY: u32 = 4;
/// Leaves the default stream open while the function runs. What the function gives to it runs at
/// once, and is no part of the step.
pub const KG_CAPTURE_ALLOW_DEFAULT_STREAM: u32 = 8;

/// A copy to or from pageable host memory is an error.
pub const KG_PAGEABLE_REFUSE: u32 = 0;
/// What it reads is copied once, right after the function has returned.
pub const KG_PAGEABLE_SNAPSHOT: u32 = 1;
/// You vouch that the memory is valid, and that nothing else touches it, during every run.
pub const KG_PAGEABLE_LIVE: u32 = 2;

/// What a `cudaGraph_t` or a `CUgraph` points to.
#[derive(Debug)]
pub enum CUgraph_st {}

/// What a `cudaGraphNode_t` or a `CUgraphNode` points to.
#[derive(Debug)]
pub enum CUgraphNode_st {}

/// A native graph that is ready to be a step of any number of graphs.
#[derive(Debug)]
pub struct kg_imported(Imported);

/// A native graph that kerngraph has made. Releasing this destroys it.
#[derive(Debug)]
pub struct kg_exported(
    #[expect(dead_code, reason = "it is only kept")] parking_lot::Mutex<Exported>,
);

#[repr(C)]
#[derive(Debug)]
pub struct kg_capture_options {
    struct_size: usize,
    /// `KG_CAPTURE_` bits.
    flags: u32,
    /// A `KG_PAGEABLE_` constant.
    pageable: u32,
    /// Library steps never overlap, since they share workspaces. With a lane, the step is kept in
    /// order only with those of that lane: give each cuBLAS handle its own.
    lane: *mut kg_token,
    /// Gives the function this stream of `stream_device`, for a handle that is tied to its own. It
    /// must outlive the step.
    stream: *mut CUstream_st,
    stream_device: *mut kg_device,
    /// For a step that communicates with other ranks. The steps of one communicator run in the order
    /// written, and are warmed up only before their first recording.
    communicator: *mut kg_communicator,
}

/// # Safety
/// As for [`read_sized`]; and the stream in the struct outlives the result.
unsafe fn options_of(theirs: *const kg_capture_options) -> Result<CaptureOptions> {
    // SAFETY: the caller vouches for the struct.
    let theirs = unsafe { read_sized(theirs, "options") }?;
    let switches: [(u32, fn(_) -> _); 4] = [
        (KG_CAPTURE_WARM_UP, CaptureOptions::warm_up),
        (KG_CAPTURE_EAGER, CaptureOptions::eager),
        (KG_CAPTURE_ALLOW_EMPTY, CaptureOptions::allow_empty),
        (
            KG_CAPTURE_ALLOW_DEFAULT_STREAM,
            CaptureOptions::allow_default_stream,
        ),
    ];
    let known = switches.iter().map(|(bit, _)| u64::from(*bit)).sum();
    known_flags(theirs.flags.into(), known, "options->flags")?;
    let policies = [
        (KG_PAGEABLE_REFUSE, Pageable::Refuse),
        (KG_PAGEABLE_SNAPSHOT, Pageable::Snapshot),
        (KG_PAGEABLE_LIVE, Pageable::Live),
    ];
    let mut options =
        CaptureOptions::default().pageable(choice(&policies, theirs.pageable, "KG_PAGEABLE_LIVE")?);
    for (_, switch) in switches.iter().filter(|(bit, _)| theirs.flags & bit != 0) {
        options = switch(options);
    }
    if let Some(lane) = optional(theirs.lane, "options->lane")? {
        options = options.lane(lane.0);
    }
    if let Some(communicator) = optional(theirs.communicator, "options->communicator")? {
        options = options.communicator(&communicator.0);
    }
    if !theirs.stream.is_null() {
        let device = get(theirs.stream_device, "options->stream_device")?;
        // SAFETY: the caller vouches for the stream.
        options = options.on_stream(unsafe { borrowed(&device.0, theirs.stream) });
    }
    Ok(options)
}

/// Records what a function queues on `call->stream`: `<<<...>>>` launches, or calls to cuBLAS or
/// any other library. It must not wait, copy synchronously or `cudaMalloc`.
///
/// The function is called when the graph is compiled, once for each set of pointers and values that
/// the step meets, and again if a parameter or a binding gives it a new set. On the reference device
/// it is called each time the step runs, with host pointers. You vouch as for `kg_graph_launch`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kg_graph_capture_at(
    at: kg_site,
    graph: *mut kg_graph,
    label: Text,
    options: *const kg_capture_options,
    args: *const kg_arg,
    count: usize,
    function: kg_function,
    data: *mut c_void,
    destroy: kg_destructor,
) -> kg_status {
    let function = Callback::new(function, data, destroy);
    add(at, graph, |g| {
        let (function, label) = (function?, label.get("label")?);
        // SAFETY: the caller vouches for the pointers, and for what the work touches.
        unsafe {
            let (lists, order) = sort(args, count)?;
            g.capture_with(
                &label,
                options_of(options)?,
                lists,
                move |stream, pointers| {
                    order
                        .call(&function, pointers, stream.raw().cast())
                        .map(drop)
                },
            );
        }
        Ok(())
    })
}

/// Takes the work of a native graph as it is now. The graph stays yours, and you may destroy it.
/// `destroy(kept)` comes when the last executable that has the work is gone.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kg_device_import_at(
    at: kg_site,
    device: *mut kg_device,
    native: *mut CUgraph_st,
    options: *const kg_capture_options,
    kept: *mut c_void,
    destroy: kg_destructor,
    out: Option<&mut *mut kg_imported>,
) -> kg_status {
    let kept = Owned::new(kept, destroy);
    make(at, out, || {
        let device = &get(device, "device")?.0;
        // SAFETY: the caller vouches for the struct and the graph.
        Ok(kg_imported(unsafe {
            device.import(native.cast(), options_of(options)?.keep(kept))
        }?))
    })
}

/// As `kg_device_import`, but the graph is given away, even if what it holds is refused. Its
/// allocations are hoisted, so it can be part of a loop on the device.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kg_device_adopt_at(
    at: kg_site,
    device: *mut kg_device,
    native: *mut CUgraph_st,
    options: *const kg_capture_options,
    kept: *mut c_void,
    destroy: kg_destructor,
    out: Option<&mut *mut kg_imported>,
) -> kg_status {
    let kept = Owned::new(kept, destroy);
    make(at, out, || {
        let device = &get(device, "device")?.0;
        // SAFETY: the caller vouches for the struct, and has given the graph away.
        Ok(kg_imported(unsafe {
            device.adopt(native.cast(), options_of(options)?.keep(kept))
        }?))
    })
}

/// Runs an imported graph. Declare what it touches with `kg_graph_uses`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kg_graph_import_at(
    at: kg_site,
    graph: *mut kg_graph,
    label: Text,
    imported: *mut kg_imported,
) -> kg_status {
    add(at, graph, |g| {
        let (label, imported) = (label.get("label")?, get(imported, "imported")?);
        // SAFETY: the caller vouches for what the work touches.
        unsafe { g.import(&label, &imported.0) };
        Ok(())
    })
}

/// Uses an executable up to make a native graph, which can be cloned, instantiated or nested. What
/// that needs lives until its last copy is gone. The plan must need no host and no conditional node.
#[unsafe(no_mangle)]
pub extern "C" fn kg_executable_export_at(
    at: kg_site,
    executable: *mut kg_executable,
    native: Option<&mut *mut CUgraph_st>,
    out: Option<&mut *mut kg_exported>,
) -> kg_status {
    make(at, out, || {
        let native = place(native, "native")?;
        let exported = get(executable, "executable")?
            .inner
            .take("executable")?
            .export()?;
        *native = exported.raw().cast();
        Ok(kg_exported(exported.into()))
    })
}

/// Adds its nodes to a native graph, after `count` nodes of that. `last`, which may be null, gets a node
/// that ends when all of them have. The plan may have loops and branches, but must need no host.
///
/// The nodes keep the parameters and bindings of now. What they use lives until the graph and all that
/// is made of it are gone, even if the executable is released. You keep the graph's launches from
/// overlapping the executable's runs, and other work on its buffers or its libraries' handles.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kg_executable_add_to_graph_at(
    at: kg_site,
    executable: *mut kg_executable,
    native: *mut CUgraph_st,
    dependencies: *const *mut CUgraphNode_st,
    count: usize,
    last: Option<&mut *mut CUgraphNode_st>,
) -> kg_status {
    guard(at, || {
        using(executable, |executable, _| {
            // SAFETY: the caller vouches for the array, the graph and its launches.
            let node = unsafe {
                let after = items(dependencies.cast::<*mut c_void>(), count, "dependencies")?;
                executable.add_to_graph(native.cast(), after)
            }?;
            last.into_iter().for_each(|last| *last = node.cast());
            Ok(())
        })
    })
}
