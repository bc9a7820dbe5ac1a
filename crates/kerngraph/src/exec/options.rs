//! How a graph is compiled.

use std::fmt;
use std::sync::Arc;

use kerngraph_plan::PassOptions;

/// Options for [`Graph::compile_with`](crate::Graph::compile_with). By default every
/// [`Optimization`] is on.
#[derive(Clone, Debug)]
#[must_use]
pub struct Options {
    passes: PassOptions,
    pub(crate) retune: bool,
    pub(crate) tune_at_compile: bool,
    pub(crate) check_writes: bool,
    pub(crate) check_captures: bool,
    forbid_host_regions: bool,
    pub(crate) stop_when: Option<StopWhen>,
    /// Nothing is taken off the timers' readings. It is for measuring what should be.
    pub(crate) raw_timers: bool,
}

#[derive(Clone)]
pub(crate) struct StopWhen(pub Arc<dyn Fn() -> bool + Send + Sync>);

impl fmt::Debug for StopWhen {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("StopWhen")
    }
}

/// Something that makes a plan faster or smaller, and never changes a result.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Optimization {
    /// Temporaries that are not in use at the same time share memory.
    ShareTemporaries,
    /// Small branches run as kernels that skip themselves, not as conditional nodes.
    GuardBranches,
    /// A loop runs several copies of its body in each round.
    UnrollLoops,
    /// Further plans are built on another thread, for the trip counts that runs show, and some runs
    /// are timed to check that guards and overlap gain. Each run takes the best plan so far.
    Retune,
    /// Small copies and fills are kernels.
    TransferKernels,
    /// Steps that share no memory may run side by side.
    Parallel,
    /// A kernel is launched while the one before it ends.
    Overlap,
    /// A small kernel is launched as soon as the one before it has begun.
    EarlyStart,
    /// What a library step allocates is allocated once, so that a loop around it stays on the device.
    HoistAllocations,
    /// Thousands of steps become several CUDA graphs, which the driver builds quicker than one.
    BuildInParts,
    /// Kernels that nvcc, Triton, CuPy or numba has compiled are compiled again from their PTX, so that
    /// they can be guarded, overlapped and fused. A driver whose assembler differs from the one that
    /// built them may contract other products into fused multiply-adds, and so round differently.
    RecoverPtx,
    /// Neighbouring kernels in which no block waits for another become one, and loops and branches of
    /// one block move inside a kernel. That is done on another thread from the second run on, and
    /// dropped if it measures slower. Without [`Retune`](Self::Retune) it is done before the first run.
    Fuse,
}

impl Options {
    /// With every optimisation off.
    pub fn unoptimized() -> Self {
        Self {
            passes: PassOptions::all(false),
            retune: false,
            ..Self::default()
        }
    }

    /// Does all tuning in `compile`, and then keeps the one plan, so that every run takes the same
    /// way. No thread is started and no run is timed. It is for loops with a deadline.
    ///
    /// The plan is made for the costs of launches, guards and while nodes on this device. The first such
    /// `compile` measures them with empty kernels, which takes some milliseconds and needs the device
    /// to be otherwise idle. No step of the graph runs, so say what trip counts to
    /// [expect](crate::Loop::expect_trips). Other loops are planned for few trips.
    pub fn tune_at_compile(mut self) -> Self {
        self.tune_at_compile = true;
        self
    }

    /// Times every step, region and run, down to the nodes of library steps, which then run one after
    /// another. [`Executable::profile`](crate::Executable::profile) has the results.
    pub fn profile(mut self) -> Self {
        self.passes.profile = true;
        self
    }

    /// Runs one step at a time and waits for each, so that the error for a fault names the step, its
    /// source line, the trips of the loops around it and its buffers. The host drives every loop
    /// and branch, so a launch returns only when the run is over.
    ///
    /// Each kernel then runs as it is, outside any conditional node, so `ncu` and `compute-sanitizer`
    /// see it by its own name. `KERNGRAPH_STEPWISE=1` in the environment sets this for every graph.
    pub fn locate_faults(mut self) -> Self {
        self.passes.stepwise = true;
        self
    }

    /// [`locate_faults`](Self::locate_faults), and also ends the run with an error of kind
    /// [`Graph`](crate::ErrorKind::Graph) at the first kernel or library step that changes memory
    /// of the graph's which it has not declared as written.
    ///
    /// All of that memory is copied to the host before and after each such step, and temporaries
    /// share none. A write that changes nothing, or lands outside the graph's memory, is not seen.
    pub fn check_writes(mut self) -> Self {
        self.check_writes = true;
        self.locate_faults()
    }

    /// Calls the closure of each captured step twice, and [warns](crate::Executable::warnings) if the
    /// two calls queue different work. Such a closure has state on the host, such as the offset of a
    /// quasi-random generator, which stands still in the graph. The first recording is the one that runs.
    pub fn check_captures(mut self) -> Self {
        self.check_captures = true;
        self
    }

    /// Makes each loop or branch that the host would drive an error of kind
    /// [`Graph`](crate::ErrorKind::Graph), with the reason. Host steps outside regions are allowed.
    ///
    /// The error comes from `compile`, or from the run that first records a library step which is the
    /// cause. With [`locate_faults`](Self::locate_faults) this option does nothing.
    pub fn forbid_host_regions(mut self) -> Self {
        self.forbid_host_regions = true;
        self
    }

    pub(crate) fn with_environment(&self) -> Self {
        let mut options = self.clone();
        options.passes.stepwise |=
            std::env::var_os("KERNGRAPH_STEPWISE").is_some_and(|it| it == "1");
        options
    }

    pub(crate) fn forbids_host_regions(&self) -> bool {
        self.forbid_host_regions && !self.passes.stepwise
    }

    /// The passes, without those that the debugging options rule out.
    pub(crate) fn passes(&self) -> PassOptions {
        let mut passes = self.passes;
        passes.share_temporaries &= !self.check_writes;
        if passes.stepwise {
            passes.stepwise()
        } else {
            passes
        }
    }

    /// Has the thread that drives a run, or waits for one, call `check` about every 20 ms, and
    /// [cancel](crate::Canceller::cancel) the runs if that returns true or panics. It is for
    /// interpreters, whose signal handlers run only on that thread.
    pub fn stop_when(mut self, check: impl Fn() -> bool + Send + Sync + 'static) -> Self {
        self.stop_when = Some(StopWhen(Arc::new(check)));
        self
    }

    /// Switches one optimisation on or off.
    pub fn optimization(mut self, which: Optimization, on: bool) -> Self {
        *match which {
            Optimization::ShareTemporaries => &mut self.passes.share_temporaries,
            Optimization::GuardBranches => &mut self.passes.guard_branches,
            Optimization::UnrollLoops => &mut self.passes.unroll_loops,
            Optimization::Retune => &mut self.retune,
            Optimization::TransferKernels => &mut self.passes.transfer_kernels,
            Optimization::Parallel => &mut self.passes.parallel,
            Optimization::Overlap => &mut self.passes.dependent_launch,
            Optimization::EarlyStart => &mut self.passes.early_start,
            Optimization::HoistAllocations => &mut self.passes.hoist_allocations,
            Optimization::BuildInParts => &mut self.passes.build_in_parts,
            Optimization::RecoverPtx => &mut self.passes.recover_ptx,
            Optimization::Fuse => &mut self.passes.fuse,
        } = on;
        self
    }
}

impl Default for Options {
    fn default() -> Self {
        Self {
            passes: PassOptions::all(true),
            retune: true,
            tune_at_compile: false,
            check_writes: false,
            check_captures: false,
            forbid_host_regions: false,
            stop_when: None,
            raw_timers: false,
        }
    }
}
