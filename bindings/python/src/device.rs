//! Devices, streams and memory. Handles and addresses are integers, for which the user vouches.

use std::ptr::with_exposed_provenance_mut as pointer;
use std::sync::Arc;

use kerngraph as kg;
use pyo3::exceptions::PyKeyboardInterrupt;
use pyo3::prelude::*;
use pyo3::types::PyByteArray;

use crate::communicator::Communicator;
use crate::interpreter::{Detached, blocking};
use crate::kernel::{Kernel, Launch, Module, Probe};
use crate::types::Type;
use crate::values::{Token, View};

#[pyclass(frozen)]
pub struct Device(pub Detached<kg::Device>);

impl Device {
    pub fn borrow_stream(&self, handle: usize) -> kg::Stream {
        // SAFETY: the handle is a framework's current stream, or one that the user vouches for.
        unsafe { self.0.borrow_stream(pointer(handle)) }
    }
}

/// The fields of the package's `Library`.
#[derive(FromPyObject)]
pub struct Library {
    lane: Option<Py<Token>>,
    communicator: Option<Py<Communicator>>,
    stream: Option<(Py<Device>, usize)>,
    warm_up: bool,
    undoes_itself: bool,
    eager: bool,
    allow_empty: bool,
    allow_default_stream: bool,
    pageable: String,
    /// A list that each recording of the step fills.
    node_sources: Py<PyAny>,
}

impl Library {
    pub fn options(self) -> kg::CaptureOptions {
        let mut options = kg::CaptureOptions::default().pageable(match self.pageable.as_str() {
            "snapshot" => kg::Pageable::Snapshot,
            "live" => kg::Pageable::Live,
            _ => kg::Pageable::Refuse,
        });
        let sources = move || Python::try_attach(|py| self.node_sources.extract(py).ok())?;
        options = (options.find_ptx(find_ptx)).node_sources(move || sources().unwrap_or_default());
        if let Some(lane) = self.lane {
            options = options.lane(lane.get().0);
        }
        if let Some(communicator) = self.communicator {
            options = options.communicator(&communicator.get().0);
        }
        if let Some((device, handle)) = self.stream {
            options = options.on_stream(device.get().borrow_stream(handle));
        }
        if self.warm_up {
            options = options.warm_up();
        }
        if self.undoes_itself {
            options = options.undoes_itself();
        }
        if self.eager {
            options = options.eager();
        }
        if self.allow_empty {
            options = options.allow_empty();
        }
        if self.allow_default_stream {
            options = options.allow_default_stream();
        }
        options
    }
}

/// Asks the package for the PTX of a kernel that Triton, CuPy or numba has compiled.
fn find_ptx(function: usize, symbol: &str) -> Option<Arc<str>> {
    Python::try_attach(|py| {
        let found = (py.import("kerngraph._compilers"))
            .and_then(|it| it.call_method1("find_ptx", (function, symbol)))
            .and_then(|it| it.extract::<Option<String>>());
        if (found.as_ref()).is_err_and(|it| it.is_instance_of::<PyKeyboardInterrupt>(py)) {
            // SAFETY: any thread may call this at any time. Python raises the interrupt again later.
            unsafe { pyo3::ffi::PyErr_SetInterrupt() };
        }
        found.ok()?.map(Arc::from)
    })?
}

#[pymethods]
impl Device {
    #[new]
    fn new(
        py: Python<'_>,
        ordinal: Option<usize>,
        driver_cap: Option<(u32, u32)>,
        seed: u64,
    ) -> PyResult<Self> {
        let mut options = ordinal.map_or(kg::DeviceOptions::reference(), kg::DeviceOptions::cuda);
        if let Some((major, minor)) = driver_cap {
            options = options.driver_cap(major, minor);
        }
        blocking(py, || options.seed(seed).open()).map(|device| Self(Detached::new(device)))
    }

    fn facts(&self) -> (&str, (u32, u32), (u32, u32), usize) {
        let it = &self.0;
        let (driver, compute) = (it.driver_version(), it.compute_capability());
        (it.name(), driver, compute, it.multiprocessors())
    }

    fn allocate(&self, py: Python<'_>, nbytes: usize, pinned: bool) -> PyResult<Buffer> {
        let allocate = || match pinned {
            true => self.0.pinned(nbytes),
            false => self.0.zeros(nbytes),
        };
        blocking(py, allocate).map(Buffer::new)
    }

    fn borrow(
        &self,
        py: Python<'_>,
        address: usize,
        nbytes: usize,
        owner: Py<PyAny>,
    ) -> PyResult<Buffer> {
        // SAFETY: the range is that of an array which `owner` keeps alive, and the package orders
        // each run with its framework's stream.
        let borrow = || unsafe { self.0.borrow_buffer(pointer(address), nbytes, owner) };
        blocking(py, borrow).map(Buffer::new)
    }

    fn stream(&self, py: Python<'_>) -> PyResult<Stream> {
        blocking(py, || self.0.stream()).map(|stream| Stream(Detached::new(stream)))
    }

    fn synchronize(&self, py: Python<'_>, stream: usize) -> PyResult<()> {
        blocking(py, || self.borrow_stream(stream).synchronize())
    }

    fn is_capturing(&self, py: Python<'_>, stream: usize) -> PyResult<bool> {
        blocking(py, || self.borrow_stream(stream).is_capturing())
    }

    fn load(&self, py: Python<'_>, image: &[u8]) -> PyResult<Module> {
        blocking(py, || self.0.load(image)).map(|module| Module(Detached::new(module)))
    }

    fn compile(
        &self,
        py: Python<'_>,
        text: &str,
        name: &str,
        options: Vec<String>,
        instances: Vec<String>,
        architecture: Option<&str>,
    ) -> PyResult<Module> {
        let mut source = kg::Source::new(text).name(name);
        source = options.iter().fold(source, |it, word| it.option(word));
        source = instances
            .iter()
            .fold(source, |it, name| it.instantiate(name));
        source = architecture
            .into_iter()
            .fold(source, kg::Source::architecture);
        blocking(py, || self.0.compile(source)).map(|module| Module(Detached::new(module)))
    }

    /// Each launch of it brings the twin, which must know the types of that launch's arguments.
    fn twin_kernel(&self, py: Python<'_>, name: &str) -> PyResult<Kernel> {
        let kernel = blocking(py, || self.0.twin_kernel(name, |_| Ok(())))?;
        Ok(Kernel(Detached::new(kernel)))
    }

    fn borrow_kernel(
        &self,
        py: Python<'_>,
        name: &str,
        function: usize,
        ptx: Option<&str>,
    ) -> PyResult<Kernel> {
        // SAFETY: the user vouches for the handle, and the package keeps its owner. It passes only
        // the PTX that this function's compiler has made it from.
        let kernel = blocking(py, || unsafe {
            match ptx {
                Some(ptx) => self.0.borrow_kernel_with_ptx(name, pointer(function), ptx),
                None => self.0.borrow_kernel(name, pointer(function)),
            }
        })?;
        Ok(Kernel(Detached::new(kernel)))
    }

    fn import_graph(
        &self,
        py: Python<'_>,
        graph: usize,
        adopt: bool,
        library: Library,
    ) -> PyResult<Imported> {
        let options = library.options();
        // SAFETY: the user vouches for the handle.
        let take = || unsafe {
            match adopt {
                true => self.0.adopt(pointer(graph), options),
                false => self.0.import(pointer(graph), options),
            }
        };
        blocking(py, take).map(|graph| Imported(Detached::new(graph)))
    }

    fn launch(&self, py: Python<'_>, launch: Launch, stream: usize) -> PyResult<()> {
        let ((kernel, shape, args), stream) = (launch.build(), self.borrow_stream(stream));
        // SAFETY: the package's documentation makes the user vouch for what a kernel touches.
        blocking(py, || unsafe {
            self.0.launch(&stream, &kernel, shape, args)
        })
    }

    fn residency(
        &self,
        py: Python<'_>,
        kernel: &Kernel,
        threads: usize,
        shared_bytes: usize,
    ) -> PyResult<Vec<(usize, usize, usize)>> {
        let rows = blocking(py, || self.0.residency(&kernel.0, threads, shared_bytes))?;
        let row = |it: kg::Residency| (it.cluster_blocks, it.clusters, it.idle_multiprocessors);
        Ok(rows.into_iter().map(row).collect())
    }

    fn probe(&self, py: Python<'_>, spans: Vec<String>, capacity: usize) -> PyResult<Probe> {
        let spans: Vec<_> = spans.iter().map(String::as_str).collect();
        blocking(py, || self.0.probe(&spans, capacity)).map(|probe| Probe(Detached::new(probe)))
    }
}

#[pyclass(frozen)]
pub struct Stream(Detached<kg::Stream>);

#[pymethods]
impl Stream {
    fn handle(&self) -> usize {
        self.0.raw().expose_provenance()
    }
}

#[pyclass(frozen)]
pub struct Imported(pub Detached<kg::Imported>);

pub type Memory = Detached<kg::Buffer<u8>>;

#[pyclass(frozen)]
pub struct Buffer(Arc<Memory>);

impl Buffer {
    pub fn new(buffer: kg::Buffer<u8>) -> Self {
        Self(Arc::new(Detached::new(buffer)))
    }
}

#[pymethods]
impl Buffer {
    fn view(&self, ty: Type) -> View {
        View::new(&self.0, ty, Some(self.0.clone()))
    }

    fn extent(&self) -> (u64, usize) {
        (self.0.address(), self.0.len())
    }

    fn set_name(&self, name: &str) {
        drop(kg::Buffer::clone(&self.0).named(name));
    }

    fn upload(&self, py: Python<'_>, start: usize, address: usize, nbytes: usize) -> PyResult<()> {
        // SAFETY: the range is that of a NumPy array which the caller holds, and is apart from the
        // bytes that are replaced. Even an empty one has an address.
        let source = unsafe { std::slice::from_raw_parts(pointer(address), nbytes) };
        blocking(py, || self.0.upload_at(start, source))
    }

    fn download(&self, py: Python<'_>, start: usize, nbytes: usize) -> PyResult<Py<PyByteArray>> {
        let fill = |bytes: &mut [u8]| blocking(py, || self.0.download_into(start, bytes));
        Ok(PyByteArray::new_with(py, nbytes, fill)?.unbind())
    }
}
