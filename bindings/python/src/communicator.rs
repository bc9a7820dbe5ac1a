//! The part of a communicator that runs can abort. The package destroys it, since only the package can
//! close what uses it.

use std::thread;

use kerngraph as kg;
use pyo3::prelude::*;

#[pyclass(frozen)]
pub struct Communicator(pub kg::Communicator);

#[pymethods]
impl Communicator {
    #[new]
    fn new(abort: Py<PyAny>) -> Self {
        let call = move || {
            Python::try_attach(|py| abort.call0(py).map_err(|it| it.write_unraisable(py, None)));
        };
        // The library's last drop joins its own thread, perhaps with the GIL held, so that must not need it.
        let abort = move || drop(thread::Builder::new().spawn(call));
        Self(kg::Communicator::new(|| (), abort))
    }

    fn abort(&self) {
        self.0.abort();
    }

    fn is_aborted(&self) -> bool {
        self.0.is_aborted()
    }
}
