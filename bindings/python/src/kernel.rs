//! Modules, kernels and their launches, and probes.

use kerngraph as kg;
use pyo3::prelude::*;

use crate::calls::Twin;
use crate::device::Buffer;
use crate::interpreter::{Detached, blocking};
use crate::values::{Arg, Count, DeviceSize};

#[pyclass(frozen)]
pub struct Module(pub Detached<kg::Module>);

#[pymethods]
impl Module {
    fn kernel(&self, py: Python<'_>, name: &str) -> PyResult<Kernel> {
        blocking(py, || self.0.kernel(name)).map(|kernel| Kernel(Detached::new(kernel)))
    }

    fn variable(&self, py: Python<'_>, name: &str) -> PyResult<Buffer> {
        blocking(py, || self.0.variable(name)).map(Buffer::new)
    }
}

#[pyclass(frozen)]
pub struct Kernel(pub Detached<kg::Kernel>);

#[pymethods]
impl Kernel {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn argument_bytes(&self, index: usize) -> Option<usize> {
        self.0.argument_bytes(index)
    }

    fn may_write(&self, index: usize) -> bool {
        self.0.may_write(index)
    }

    fn unmodified(&self) -> Self {
        Self(Detached::new(self.0.clone().unmodified()))
    }
}

/// The fields of the package's `Launch`.
#[derive(FromPyObject)]
pub struct Launch {
    kernel: Py<Kernel>,
    args: Vec<Py<Arg>>,
    grid: (Count, Count, Count),
    block: (Count, Count, Count),
    shared_bytes: Count,
    cluster: Option<[u32; 3]>,
    cooperative: bool,
    twin: Option<Twin>,
    device_grid: Option<Py<DeviceSize>>,
}

impl Launch {
    pub fn build(self) -> (kg::Kernel, kg::Shape, Vec<kg::Arg>) {
        let [grid, block] = [self.grid, self.block].map(|(x, y, z)| (x.0, y.0, z.0));
        let shape = match &self.device_grid {
            Some(grid) => kg::Shape::blocks_from(grid.get().size.clone(), block),
            None => kg::Shape::blocks(grid, block),
        };
        let mut shape = shape.shared_bytes(self.shared_bytes.0);
        if let Some(blocks) = self.cluster {
            shape = shape.in_clusters(blocks);
        }
        if self.cooperative {
            shape = shape.cooperative();
        }
        let mut kernel = self.kernel.get().0.clone();
        if let Some(twin) = self.twin {
            kernel = kernel.with_twin(move |launch| twin.run(launch));
        }
        let args = self.args.iter().map(|arg| arg.get().0.clone());
        (kernel, shape, args.collect())
    }
}

#[pyclass(frozen)]
pub struct Probe(pub Detached<kg::probe::Probe>);

#[pymethods]
impl Probe {
    fn take(&self, py: Python<'_>) -> PyResult<Samples> {
        blocking(py, || self.0.take()).map(Samples)
    }
}

#[pyclass(frozen)]
pub struct Samples(kg::probe::Samples);

#[pymethods]
impl Samples {
    /// Ten 64-bit integers for each sample, in the order of the package's `RECORD`.
    fn records(&self) -> Vec<u8> {
        use kg::probe::Mark::{Arrived, BlockFinished, ClusterFinished, Issued};
        let record = |it: &kg::probe::Sample| {
            let cycles = |mark| it.cycles(mark).map_or(u64::MAX, kg::probe::Cycles::get);
            [
                it.span() as u64,
                it.block(),
                it.warp() as u64,
                it.multiprocessor() as u64,
                cycles(Issued),
                cycles(Arrived),
                cycles(BlockFinished),
                cycles(ClusterFinished),
                it.wall_time().start.as_nanos() as u64,
                it.wall_time().end.as_nanos() as u64,
            ]
        };
        let words = self.0.as_slice().iter().flat_map(record);
        words.flat_map(u64::to_ne_bytes).collect()
    }

    fn lost(&self) -> (u64, u64) {
        (self.0.dropped(), self.0.migrated())
    }

    fn table(&self) -> String {
        self.0.to_string()
    }
}
