//! Executables and their runs.

use std::sync::{Arc, Mutex, TryLockError};
use std::time::Duration;

use kerngraph as kg;
use pyo3::prelude::*;

use crate::device::Device;
use crate::interpreter::{
    Detached, MistakeFacts, blocking, enlist, is_interrupted, leave_if_exiting, lock,
    mistake_facts, refusal,
};
use crate::timing::{Figures, Profile, Timings, times, timings};
use crate::types::{typed, unfit};
use crate::values::{Param, View};

/// Something that one call at a time can use, until it is used up. A second caller gets an error and
/// does not wait, because the first may be waiting for it.
struct Exclusive<T: Send>(Detached<Mutex<Option<T>>>, &'static str);

impl<T: Send> Exclusive<T> {
    fn new(value: T, noun: &'static str) -> Self {
        Self(Detached::new(Mutex::new(Some(value))), noun)
    }

    /// `call` returns `None` if it finds the value used up.
    fn with<R: Send>(
        &self,
        py: Python<'_>,
        call: impl FnOnce(&mut Option<T>) -> Option<kg::Result<R>> + Send,
    ) -> PyResult<R> {
        let noun = self.1;
        let mut guard = match self.0.try_lock() {
            Ok(guard) => guard,
            Err(TryLockError::Poisoned(poisoned)) => poisoned.into_inner(),
            Err(TryLockError::WouldBlock) => {
                let why = "is in use, by another thread or by the call that this one is inside";
                let message = format!("the {noun} {why}: let that call return first");
                return Err(refusal(py, "Busy", &message));
            }
        };
        let value = &mut *guard;
        let outcome = blocking(py, || call(value).transpose());
        leave_if_exiting()?;
        let closed = format!("the {noun} has been closed or exported: compile the graph again");
        outcome?.ok_or_else(|| refusal(py, "InvalidInput", &closed))
    }
}

#[pyclass(frozen)]
pub struct Executable {
    inner: Exclusive<kg::Executable>,
    canceller: Arc<kg::Canceller>,
}

/// The fields of the package's `Decision`.
type DecisionFacts = (
    &'static str,
    &'static str,
    Option<String>,
    String,
    String,
    String,
    u32,
);

fn optimization(name: &str) -> PyResult<kg::Optimization> {
    use kg::Optimization::*;
    Ok(match name {
        "share_temporaries" => ShareTemporaries,
        "guard_branches" => GuardBranches,
        "unroll_loops" => UnrollLoops,
        "retune" => Retune,
        "transfer_kernels" => TransferKernels,
        "parallel" => Parallel,
        "overlap" => Overlap,
        "early_start" => EarlyStart,
        "hoist_allocations" => HoistAllocations,
        "build_in_parts" => BuildInParts,
        "recover_ptx" => RecoverPtx,
        "fuse" => Fuse,
        other => return Err(unfit(other)),
    })
}

/// The package has refused a negative time. One too long to count is no limit.
fn limit(seconds: Option<f64>) -> Option<Duration> {
    Duration::try_from_secs_f64(seconds?).ok()
}

/// The fields of the package's `Options`.
#[derive(FromPyObject)]
pub struct Options {
    optimize: bool,
    without: Vec<String>,
    profile: bool,
    locate_faults: bool,
    check_writes: bool,
    tune_at_compile: bool,
    forbid_host_regions: bool,
    check_captures: bool,
}

impl Options {
    fn build(self) -> PyResult<kg::Options> {
        let mut options = match self.optimize {
            true => kg::Options::default(),
            false => kg::Options::unoptimized(),
        };
        for name in &self.without {
            options = options.optimization(optimization(name)?, false);
        }
        if self.profile {
            options = options.profile();
        }
        if self.locate_faults {
            options = options.locate_faults();
        }
        if self.check_writes {
            options = options.check_writes();
        }
        if self.tune_at_compile {
            options = options.tune_at_compile();
        }
        if self.forbid_host_regions {
            options = options.forbid_host_regions();
        }
        if self.check_captures {
            options = options.check_captures();
        }
        Ok(options.stop_when(is_interrupted))
    }
}

impl Executable {
    pub fn compile(
        py: Python<'_>,
        graph: &kg::Graph,
        device: &Device,
        options: Options,
    ) -> PyResult<Self> {
        let options = options.build()?;
        let executable = blocking(py, || graph.compile_with(&device.0, &options))?;
        Ok(Self {
            canceller: enlist(&executable),
            inner: Exclusive::new(executable, "executable"),
        })
    }

    fn with<R: Send>(
        &self,
        py: Python<'_>,
        call: impl FnOnce(&mut kg::Executable) -> kg::Result<R> + Send,
    ) -> PyResult<R> {
        leave_if_exiting()?;
        self.inner.with(py, |it| it.as_mut().map(call))
    }
}

#[pymethods]
impl Executable {
    fn set(&self, param: &Param, value: &Bound<'_, PyAny>) -> PyResult<()> {
        let py = value.py();
        typed!(scalar T = param.ty => {
            let (param, value) = (param.get::<T>()?, value.extract()?);
            self.with(py, |it| it.set(param, value))
        })
    }

    fn bind(&self, py: Python<'_>, slot: &View, to: &View) -> PyResult<()> {
        typed!(element T = slot.ty => {
            let slot = slot.as_slot::<T>()?;
            self.with(py, |it| it.bind(slot, &to.bytes.cast()))
        })
    }

    fn run(
        &self,
        py: Python<'_>,
        device: &Device,
        stream: usize,
        timeout: Option<f64>,
    ) -> PyResult<()> {
        self.with(py, |it| {
            it.run_on(&device.borrow_stream(stream), limit(timeout))
        })
    }

    fn launch(&self, py: Python<'_>, device: &Device, stream: usize) -> PyResult<Run> {
        let run = self.with(py, |it| it.launch(&device.borrow_stream(stream)))?;
        Ok(Run(Exclusive::new(run, "run")))
    }

    fn keep_in_next_graph(&self, py: Python<'_>, value: Py<PyAny>) -> PyResult<()> {
        self.with(py, |it| {
            it.keep_in_next_graph(value);
            Ok(())
        })
    }

    fn add_to_graph(&self, py: Python<'_>, graph: usize, after: Vec<usize>) -> PyResult<usize> {
        self.with(py, |it| {
            let pointer = std::ptr::with_exposed_provenance_mut;
            let after = Vec::from_iter(after.into_iter().map(pointer));
            // SAFETY: the package's documentation makes the user vouch for the graph and its launches.
            let last = unsafe { it.add_to_graph(pointer(graph), &after) }?;
            Ok(last.expose_provenance())
        })
    }

    fn canceller(&self) -> Canceller {
        Canceller(self.canceller.clone())
    }

    fn plan(&self, py: Python<'_>, full: bool) -> PyResult<String> {
        self.with(py, |it| match full {
            true => Ok(format!("{:#}", it.plan())),
            false => Ok(it.plan().to_string()),
        })
    }

    fn warnings(&self, py: Python<'_>) -> PyResult<Vec<MistakeFacts>> {
        self.with(py, |it| {
            Ok(it.warnings().iter().map(mistake_facts).collect())
        })
    }

    fn decisions(&self, py: Python<'_>) -> PyResult<Vec<DecisionFacts>> {
        let facts = |it: &kg::Decision| {
            let (cause, message) = (it.cause().map(Into::into), it.message().into());
            let (label, file) = (it.label().into(), it.file().into());
            (
                it.form(),
                it.reason(),
                cause,
                message,
                label,
                file,
                it.line(),
            )
        };
        self.with(py, |it| Ok(it.decisions().iter().map(facts).collect()))
    }

    fn dot(&self, py: Python<'_>) -> PyResult<String> {
        self.with(py, |it| Ok(it.plan().dot()))
    }

    fn timings(&self, py: Python<'_>) -> PyResult<Timings> {
        self.with(py, |it| it.timings()).map(|it| timings(&it))
    }

    fn reset_timings(&self, py: Python<'_>) -> PyResult<()> {
        self.with(py, kg::Executable::reset_timings)
    }

    fn profile(&self, py: Python<'_>) -> PyResult<Profile> {
        self.with(py, |it| it.profile()).map(Profile)
    }

    fn benchmark(
        &self,
        py: Python<'_>,
        flush_cache: bool,
        seconds: f64,
    ) -> PyResult<(Figures<f64>, bool, String)> {
        let mut options = kg::BenchmarkOptions::default();
        options = options.limit(limit(Some(seconds)).unwrap_or(Duration::MAX));
        if flush_cache {
            options = options.flush_cache();
        }
        let result = self.with(py, |it| it.benchmark(&options))?;
        Ok((times(result.runs()), result.is_steady(), result.to_string()))
    }

    fn export(&self, py: Python<'_>) -> PyResult<Exported> {
        let graph = self
            .inner
            .with(py, |it| it.take().map(kg::Executable::export))?;
        Ok(Exported(Detached::new(Mutex::new(graph))))
    }

    fn close(&self, py: Python<'_>) -> PyResult<()> {
        self.inner.with(py, |it| {
            *it = None;
            Some(Ok(()))
        })
    }
}

#[pyclass(frozen)]
pub struct Canceller(Arc<kg::Canceller>);

#[pymethods]
impl Canceller {
    fn cancel(&self, py: Python<'_>) {
        py.detach(|| self.0.cancel());
    }
}

#[pyclass(frozen)]
pub struct Run(Exclusive<kg::Run>);

#[pymethods]
impl Run {
    fn poll(&self, py: Python<'_>) -> PyResult<bool> {
        let poll = |run: &mut Option<kg::Run>| Some(run.as_ref().map_or(Ok(true), kg::Run::poll));
        self.0.with(py, poll)
    }

    fn wait(&self, py: Python<'_>, timeout: Option<f64>) -> PyResult<()> {
        self.0.with(py, |run| {
            Some(match (run.take(), limit(timeout)) {
                (Some(run), Some(limit)) => run.wait_within(limit),
                (Some(run), None) => run.wait(),
                (None, _) => Ok(()),
            })
        })
    }
}

#[pyclass(frozen)]
pub struct Exported(Detached<Mutex<kg::Exported>>);

#[pymethods]
impl Exported {
    fn handle(&self) -> usize {
        lock(&self.0).raw().expose_provenance()
    }
}
