//! Compiling, running and stopping.

use std::ffi::c_void;
use std::io::Write;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use kerngraph::{Canceller, ConditionalNode, Device, Executable, Optimization, Options, Plan, Run};

use crate::arg::kg_arg;
use crate::buffer::kg_buffer;
use crate::capture::CUgraph_st;
use crate::device::{CUstream_st, borrowed, kg_device};
use crate::graph::kg_graph;
use crate::handle::{Exclusive, get, give, kg_text, make};
use crate::pointer::{choice, items, known_flags, place, read_sized};
use crate::size::kg_param;
use crate::status::{Result, guard, invalid, kg_site, kg_status};
use crate::types::typed;

/// Temporaries that are not in use at the same time share memory.
pub const KG_OPTIMIZE_SHARE_TEMPORARIES: u64 = 0x1;
/// Small branches run as kernels that skip themselves, not as conditional nodes.
pub const KG_OPTIMIZE_GUARD_BRANCHES: u64 = 0x2;
/// A loop runs several copies of its body in each round.
pub const KG_OPTIMIZE_UNROLL_LOOPS: u64 = 0x4;
/// Loops are unrolled again when runs show other trip counts than were assumed.
pub const KG_OPTIMIZE_RETUNE: u64 = 0x8;
/// Small copies and fills are kernels.
pub const KG_OPTIMIZE_TRANSFER_KERNELS: u64 = 0x10;
/// Steps that share no memory may run side by side.
pub const KG_OPTIMIZE_PARALLEL: u64 = 0x20;
/// A kernel is launched while the one before it ends.
pub const KG_OPTIMIZE_OVERLAP: u64 = 0x40;
/// A small kernel is launched as soon as the one before it has begun.
pub const KG_OPTIMIZE_EARLY_START: u64 = 0x80;
/// What a library step allocates is allocated once.
pub const KG_OPTIMIZE_HOIST_ALLOCATIONS: u64 = 0x100;
/// Thousands of steps become several CUDA graphs, which the driver builds quicker than one.
pub const KG_OPTIMIZE_BUILD_IN_PARTS: u64 = 0x200;
/// Kernels that nvcc has built into the program are compiled again from their PTX, so that they can be
/// guarded, overlapped and fused. Another version of the assembler may round differently.
pub const KG_OPTIMIZE_RECOVER_PTX: u64 = 0x400;
/// Neighbouring kernels in which no block waits for another become one.
pub const KG_OPTIMIZE_FUSE: u64 = 0x800;
/// Those of later versions too.
pub const KG_OPTIMIZE_ALL: u64 = 0xffff_ffff_ffff;

const OPTIMIZATIONS: [(u64, Optimization); 12] = [
    (
        KG_OPTIMIZE_SHARE_TEMPORARIES,
        Optimization::ShareTemporaries,
    ),
    (KG_OPTIMIZE_GUARD_BRANCHES, Optimization::GuardBranches),
    (KG_OPTIMIZE_UNROLL_LOOPS, Optimization::UnrollLoops),
    (KG_OPTIMIZE_RETUNE, Optimization::Retune),
    (KG_OPTIMIZE_TRANSFER_KERNELS, Optimization::TransferKernels),
    (KG_OPTIMIZE_PARALLEL, Optimization::Parallel),
    (KG_OPTIMIZE_OVERLAP, Optimization::Overlap),
    (KG_OPTIMIZE_EARLY_START, Optimization::EarlyStart),
    (
        KG_OPTIMIZE_HOIST_ALLOCATIONS,
        Optimization::HoistAllocations,
    ),
    (KG_OPTIMIZE_BUILD_IN_PARTS, Optimization::BuildInParts),
    (KG_OPTIMIZE_RECOVER_PTX, Optimization::RecoverPtx),
    (KG_OPTIMIZE_FUSE, Optimization::Fuse),
];

/// Times every step, region and run, down to the nodes of library steps.
pub const KG_OPTION_PROFILE: u64 = 1;
/// Runs one step at a time, so that the error for a fault names the step, its line and its trip.
pub const KG_OPTION_LOCATE_FAULTS: u64 = 2;
/// Does that, and fails at the first step that changes memory which it has not declared as written.
pub const KG_OPTION_CHECK_WRITES: u64 = 4;
/// Tunes for the device while compiling, and then keeps the one plan, so that every run is alike.
pub const KG_OPTION_TUNE_AT_COMPILE: u64 = 8;
/// Does not write the graph's warnings to standard error. The text of the plan has them too.
pub const KG_OPTION_QUIET: u64 = 16;
/// Makes each loop or branch that the host would drive a `KG_GRAPH` error, with the reason.
pub const KG_OPTION_FORBID_HOST_REGIONS: u64 = 32;
/// Calls the function of each captured step twice, and warns if the two calls queue different work.
pub const KG_OPTION_CHECK_CAPTURES: u64 = 64;

/// How the plan runs and why, for people. Long lists are shortened.
pub const KG_PLAN_TEXT: u32 = 0;
pub const KG_PLAN_FULL_TEXT: u32 = 1;
/// For Graphviz.
pub const KG_PLAN_DOT: u32 = 2;

/// In place of a time limit in seconds.
pub const KG_NO_LIMIT: f64 = -1.0;
/// In place of the default value of a conditional handle.
pub const KG_NO_DEFAULT: i64 = -1;

#[repr(C)]
#[derive(Debug)]
pub struct kg_options {
    struct_size: usize,
    /// `KG_OPTION_` bits.
    flags: u64,
    /// The `KG_OPTIMIZE_` bits to switch off. None of them changes a result.
    disabled: u64,
}

/// A graph that is ready to run on one device. Each run follows the one before, whatever their
/// streams. While one call uses it, any other but `kg_executable_cancel` fails with `KG_BUSY`.
#[derive(Debug)]
pub struct kg_executable {
    pub(crate) inner: Exclusive<Executable>,
    device: Device,
    canceller: Canceller,
    /// How many warnings have been written, or `None` if none is to be.
    warned: Option<AtomicUsize>,
}

impl kg_executable {
    fn new(executable: Executable, device: Device, options: &kg_options) -> Self {
        let warned = (options.flags & KG_OPTION_QUIET == 0).then(AtomicUsize::default);
        warned.iter().for_each(|it| write_warnings(&executable, it));
        Self {
            canceller: executable.canceller(),
            inner: Exclusive::new(executable),
            device,
            warned,
        }
    }
}

/// Writes the warnings after the first `written` to standard error.
fn write_warnings(executable: &Executable, written: &AtomicUsize) {
    let all = executable.warnings();
    for warning in all.iter().skip(written.swap(all.len(), Ordering::Relaxed)) {
        // A closed standard error is no reason to fail.
        _ = writeln!(std::io::stderr(), "kerngraph: warning: {warning}");
    }
}

/// A run that has been launched. Releasing it neither waits nor cancels.
#[derive(Debug)]
pub struct kg_run(Exclusive<Run>);

/// Lends the executable behind a handle, and then writes the warnings that are new.
pub(crate) fn using<T>(
    executable: *mut kg_executable,
    body: impl FnOnce(&mut Executable, &Device) -> Result<T>,
) -> Result<T> {
    let executable = get(executable, "executable")?;
    let mut inner = executable.inner.borrow("executable")?;
    let outcome = body(&mut inner, &executable.device);
    (executable.warned.iter()).for_each(|it| write_warnings(&inner, it));
    outcome
}

pub(crate) fn limit(seconds: f64) -> Result<Option<Duration>> {
    if seconds >= 0.0 || seconds == KG_NO_LIMIT {
        return Ok(Duration::try_from_secs_f64(seconds).ok());
    }
    Err(invalid(format!(
        "the time limit is {seconds}: pass seconds, or `KG_NO_LIMIT`"
    )))
}

fn options_of(theirs: &kg_options) -> Result<Options> {
    let switches: [(u64, fn(_) -> _); 7] = [
        (KG_OPTION_QUIET, |options| options),
        (KG_OPTION_PROFILE, Options::profile),
        (KG_OPTION_LOCATE_FAULTS, Options::locate_faults),
        (KG_OPTION_CHECK_WRITES, Options::check_writes),
        (KG_OPTION_TUNE_AT_COMPILE, Options::tune_at_compile),
        (KG_OPTION_FORBID_HOST_REGIONS, Options::forbid_host_regions),
        (KG_OPTION_CHECK_CAPTURES, Options::check_captures),
    ];
    known_flags(
        theirs.flags,
        switches.iter().map(|(bit, _)| bit).sum(),
        "options->flags",
    )?;
    let mut options = match theirs.disabled {
        KG_OPTIMIZE_ALL => Options::unoptimized(),
        _ => Options::default(),
    };
    for (bit, which) in OPTIMIZATIONS {
        options = options.optimization(which, theirs.disabled & bit == 0);
    }
    for (_, switch) in switches.iter().filter(|(bit, _)| theirs.flags & bit != 0) {
        options = switch(options);
    }
    Ok(options)
}

/// Checks a graph, and makes it ready to run. All its mistakes are reported at once, each with its line.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kg_graph_compile_at(
    at: kg_site,
    graph: *mut kg_graph,
    device: *mut kg_device,
    options: *const kg_options,
    out: Option<&mut *mut kg_executable>,
) -> kg_status {
    make(at, out, || {
        let (graph, device) = (
            get(graph, "graph")?.0.finished("graph")?,
            get(device, "device")?.0.clone(),
        );
        // SAFETY: the caller vouches for the struct.
        let options = unsafe { read_sized(options, "options") }?;
        let executable = graph.compile_with(&device, &options_of(&options)?)?;
        Ok(kg_executable::new(executable, device, &options))
    })
}

/// What `kg_device_optimize` must be told of a conditional node, since the driver does not tell it.
#[repr(C)]
#[derive(Debug)]
pub struct kg_conditional_node {
    /// The `cudaGraphNode_t`.
    node: *mut c_void,
    /// The `cudaGraphNodeParams` that it was added with, into which the driver has written the bodies.
    params: *const c_void,
    /// That of its handle, or `KG_NO_DEFAULT` if that was created without `cudaGraphCondAssignDefault`.
    default_value: i64,
}

/// Makes an executable that does what a native graph does, with nothing to declare. Its kernels are
/// overlapped and fused, and the conditional nodes that are listed become loops and branches. If some
/// node stands in the way, the graph runs as it is, and the plan says why.
///
/// The graph stays yours, unaltered. You keep the memory that it uses valid, and order other work on
/// that with the runs. A graph with conditional nodes that must run as it is cannot also be instantiated
/// by you.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kg_device_optimize_at(
    at: kg_site,
    device: *mut kg_device,
    native: *mut CUgraph_st,
    conditionals: *const kg_conditional_node,
    count: usize,
    options: *const kg_options,
    out: Option<&mut *mut kg_executable>,
) -> kg_status {
    make(at, out, || {
        let device = get(device, "device")?.0.clone();
        let read = |it: &kg_conditional_node| {
            let default_value = match it.default_value {
                KG_NO_DEFAULT => None,
                value => Some(u32::try_from(value).map_err(|_| {
                    invalid(format!(
                        "a default value is {value}: pass an unsigned 32-bit number, or `KG_NO_DEFAULT`"
                    ))
                })?),
            };
            // SAFETY: the caller vouches for the node and its parameters.
            Ok(unsafe { ConditionalNode::new(it.node, it.params, default_value) }?)
        };
        // SAFETY: the caller vouches for the array, the struct and the graph.
        let (executable, options) = unsafe {
            let nodes = items(conditionals, count, "conditionals")?.iter().map(read);
            let (nodes, options) = (
                nodes.collect::<Result<Vec<_>>>()?,
                read_sized(options, "options")?,
            );
            (
                device.optimize(native.cast(), &nodes, &options_of(&options)?)?,
                options,
            )
        };
        Ok(kg_executable::new(executable, device, &options))
    })
}

/// Gives a parameter a number of its type, for the runs launched from now on.
#[unsafe(no_mangle)]
pub extern "C" fn kg_executable_set_at(
    at: kg_site,
    executable: *mut kg_executable,
    param: *mut kg_param,
    value: kg_arg,
) -> kg_status {
    guard(at, || {
        let param = get(param, "param")?;
        using(executable, |executable, _| {
            typed!(number param.ty, T => executable.set(param.typed::<T>("param")?, value.number("value")?)?);
            Ok(())
        })
    })
}

/// Gives a slot a buffer, or a fixed slice of one, for the runs launched from now on.
#[unsafe(no_mangle)]
pub extern "C" fn kg_executable_bind_at(
    at: kg_site,
    executable: *mut kg_executable,
    slot: *mut kg_buffer,
    to: *mut kg_buffer,
) -> kg_status {
    guard(at, || {
        let (slot, to) = (get(slot, "slot")?, get(to, "to")?);
        using(executable, |executable, _| {
            Ok(executable.bind(slot.slot(&to)?, &to.view)?)
        })
    })
}

/// Runs it after the work that is queued on a stream, and waits until it has finished. It is
/// cancelled if that takes more than `seconds`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kg_executable_run_at(
    at: kg_site,
    executable: *mut kg_executable,
    stream: *mut CUstream_st,
    seconds: f64,
) -> kg_status {
    guard(at, || {
        using(executable, |executable, device| {
            // SAFETY: the caller vouches for the stream.
            Ok(executable.run_on(&unsafe { borrowed(device, stream) }, limit(seconds)?)?)
        })
    })
}

/// Queues a run on a stream. If the host has a part in it, this does that part, and returns when
/// the last segment is queued. `out` may be null.
///
/// If the stream is being captured, nothing runs. Its nodes join the capture, as with
/// `kg_executable_add_to_graph`, and the run cannot be waited for.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kg_executable_launch_at(
    at: kg_site,
    executable: *mut kg_executable,
    stream: *mut CUstream_st,
    out: Option<&mut *mut kg_run>,
) -> kg_status {
    let launch = || {
        using(executable, |executable, device| {
            // SAFETY: the caller vouches for the stream.
            Ok(executable.launch(&unsafe { borrowed(device, stream) })?)
        })
    };
    guard(at, || match out {
        None => launch().map(drop),
        out => give(out, || Ok(kg_run(Exclusive::new(launch()?)))),
    })
}

/// Stops the runs that have started, from any thread, and returns at once. Each loop ends with its
/// trip, the runs end with `KG_CANCELLED`, and the executable can run again.
#[unsafe(no_mangle)]
pub extern "C" fn kg_executable_cancel_at(
    at: kg_site,
    executable: *mut kg_executable,
) -> kg_status {
    guard(at, || {
        get(executable, "executable").map(|it| it.canceller.cancel())
    })
}

/// Its plan at present, in the form of a `KG_PLAN_` constant.
#[unsafe(no_mangle)]
pub extern "C" fn kg_executable_plan_at(
    at: kg_site,
    executable: *mut kg_executable,
    form: u32,
    out: Option<&mut *mut kg_text>,
) -> kg_status {
    make(at, out, || {
        using(executable, |executable, _| {
            let forms: [(_, fn(Plan<'_>) -> _); 3] = [
                (KG_PLAN_TEXT, |plan| plan.to_string()),
                (KG_PLAN_FULL_TEXT, |plan| format!("{plan:#}")),
                (KG_PLAN_DOT, |plan| plan.dot()),
            ];
            Ok(kg_text::of(choice(&forms, form, "KG_PLAN_TEXT")?(
                executable.plan(),
            )))
        })
    })
}

/// Whether it has finished. It also calls the functions for what has been emitted so far.
#[unsafe(no_mangle)]
pub extern "C" fn kg_run_poll_at(
    at: kg_site,
    run: *mut kg_run,
    done: Option<&mut bool>,
) -> kg_status {
    guard(at, || {
        *place(done, "done")? = get(run, "run")?.0.borrow("run")?.poll()?;
        Ok(())
    })
}

/// Waits until it has finished, and cancels it after `seconds`. That uses it up.
#[unsafe(no_mangle)]
pub extern "C" fn kg_run_wait_at(at: kg_site, run: *mut kg_run, seconds: f64) -> kg_status {
    guard(at, || {
        let (limit, run) = (limit(seconds)?, get(run, "run")?.0.take("run")?);
        Ok(match limit {
            Some(limit) => run.wait_within(limit),
            None => run.wait(),
        }?)
    })
}
