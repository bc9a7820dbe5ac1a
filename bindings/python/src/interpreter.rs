//! Living with the interpreter: its lock, its signals, its exceptions and its exit.
//!
//! No call that can block is made with the GIL held. Whatever it waits for may need the GIL: a run
//! that calls Python, or a thread that is about to cancel one.

use std::cell::RefCell;
use std::error::Error as _;
use std::ops::{Deref, DerefMut};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError, Weak};
use std::thread::{self, ThreadId};

use kerngraph as kg;
use pyo3::call::PyCallArgs;
use pyo3::exceptions::PySystemExit;
use pyo3::prelude::*;

static CANCELLERS: Mutex<Vec<Weak<kg::Canceller>>> = Mutex::new(Vec::new());
static EXITING: OnceLock<ThreadId> = OnceLock::new();

thread_local! {
    /// What a signal handler has raised while this thread waited for a run.
    static RAISED: RefCell<Option<PyErr>> = const { RefCell::new(None) };
}

/// A value that is dropped with the GIL released, since that may wait for the device. Only the
/// process that made it drops it: a forked child has neither the device nor our threads.
pub struct Detached<T: Send>(Option<T>, u32);

impl<T: Send> Detached<T> {
    pub fn new(value: T) -> Self {
        Self(Some(value), std::process::id())
    }
}

impl<T: Send> Deref for Detached<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.0.as_ref().expect("it is taken only when dropped")
    }
}

impl<T: Send> DerefMut for Detached<T> {
    fn deref_mut(&mut self) -> &mut T {
        self.0.as_mut().expect("it is taken only when dropped")
    }
}

impl<T: Send> Drop for Detached<T> {
    fn drop(&mut self) {
        let value = self.0.take();
        if self.1 != std::process::id() {
            return std::mem::forget(value);
        }
        Python::try_attach(|py| py.detach(|| drop(value)));
    }
}

/// Keeps the collector off while any thread is in here. Garbage may hold device memory, and freeing
/// that breaks a capture. Python code could not do this, since it runs on after switching it back on.
pub fn without_collection<T>(_py: Python<'_>, call: impl FnOnce() -> T) -> T {
    /// How many calls are under way, and whether the collector was on before the first.
    static PAUSES: Mutex<(usize, bool)> = Mutex::new((0, false));
    let mut pauses = lock(&PAUSES);
    // SAFETY: the GIL is held.
    *pauses = (
        pauses.0 + 1,
        pauses.1 | (unsafe { pyo3::ffi::PyGC_Disable() } != 0),
    );
    drop(pauses);
    let result = call();
    let mut pauses = lock(&PAUSES);
    pauses.0 -= 1;
    if pauses.0 == 0 && std::mem::take(&mut pauses.1) {
        // SAFETY: the GIL is held.
        unsafe { pyo3::ffi::PyGC_Enable() };
    }
    result
}

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Calls the library with the GIL released, and makes an exception of its error.
pub fn blocking<T: Send>(
    py: Python<'_>,
    call: impl FnOnce() -> kg::Result<T> + Send,
) -> PyResult<T> {
    // A call from a closure of a run must not take the exception of that run.
    let outer = RAISED.take();
    let outcome = py.detach(call);
    let raised = RAISED.replace(outer);
    raised.map_or(Ok(()), Err)?;
    outcome.map_err(|error| exception(py, error))
}

/// A mistake's message, notes, help, label, file, line and code.
pub type MistakeFacts = (
    String,
    Vec<String>,
    String,
    String,
    String,
    u32,
    Option<&'static str>,
);

pub fn mistake_facts(it: &kg::Mistake) -> MistakeFacts {
    (
        it.message().into(),
        it.notes().map(Into::into).collect(),
        it.help().into(),
        it.label().into(),
        it.file().into(),
        it.line(),
        it.code(),
    )
}

fn exception(py: Python<'_>, error: kg::Error) -> PyErr {
    let error = match ask(py, "caller", ()).and_then(|place| place.extract::<(String, u32)>()) {
        Ok((file, line)) => error.at(&file, line, 0),
        Err(failure) => return failure,
    };
    let mut sources = std::iter::successors(error.source(), |&it| it.source());
    let cause = sources.find_map(|it| it.downcast_ref::<PyErr>());
    let mistakes = error.mistakes().iter().map(mistake_facts);
    let facts = (
        format!("{:?}", error.kind()),
        error.to_string(),
        mistakes.collect::<Vec<_>>(),
        cause.map(|cause| cause.clone_ref(py).into_value(py)),
    );
    translate(py, facts)
}

/// An exception of a kind, as the library names them, that is about no step.
pub fn refusal(py: Python<'_>, kind: &str, message: &str) -> PyErr {
    translate(py, (kind, message, (), py.None()))
}

fn translate<'py>(py: Python<'py>, facts: impl PyCallArgs<'py>) -> PyErr {
    ask(py, "translate", facts).map_or_else(|failure| failure, PyErr::from_value)
}

fn ask<'py>(
    py: Python<'py>,
    function: &str,
    args: impl PyCallArgs<'py>,
) -> PyResult<Bound<'py, PyAny>> {
    py.import("kerngraph._errors")?.call_method1(function, args)
}

/// Runs Python's signal handlers for a thread that waits for a run, and says whether that must stop.
pub fn is_interrupted() -> bool {
    if is_exiting() {
        return true;
    }
    let Some(Err(exception)) = Python::try_attach(|py| py.check_signals()) else {
        return false;
    };
    // A second Ctrl-C: the run must be queued behind another executable's.
    if RAISED.replace(Some(exception)).is_some() {
        cancel_all();
    }
    true
}

/// Whether another thread is ending the interpreter.
fn is_exiting() -> bool {
    EXITING
        .get()
        .is_some_and(|&ender| ender != thread::current().id())
}

/// Quietly ends a daemon thread that would use the device while the libraries are torn down.
pub fn leave_if_exiting() -> PyResult<()> {
    match is_exiting() {
        true => Err(PySystemExit::new_err(())),
        false => Ok(()),
    }
}

/// An executable's canceller, which [`shut_down`] can reach for as long as it lives.
pub fn enlist(executable: &kg::Executable) -> Arc<kg::Canceller> {
    let (canceller, mut all) = (Arc::new(executable.canceller()), lock(&CANCELLERS));
    if all.len() == all.capacity() {
        all.retain(|other| other.strong_count() > 0);
    }
    all.push(Arc::downgrade(&canceller));
    canceller
}

fn cancel_all() {
    let all: Vec<_> = lock(&CANCELLERS).iter().filter_map(Weak::upgrade).collect();
    all.iter().for_each(|canceller| canceller.cancel());
}

/// Cancels every run, so that none keeps the process from ending.
#[pyfunction]
pub fn shut_down(py: Python<'_>) {
    EXITING.get_or_init(|| thread::current().id());
    py.detach(cancel_all);
}
