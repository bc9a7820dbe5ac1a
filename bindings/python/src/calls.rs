//! Calling Python from a step.
//!
//! Python can keep whatever it is given, so it never gets a reference to a run's host memory. It
//! gets copies, and those that the step writes are copied back.

use std::cell::Cell;
use std::num::NonZeroUsize;

use kerngraph as kg;
use kerngraph::HostArgs;
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::PyByteArray;

use crate::interpreter::without_collection;
use crate::types::{Type, typed, unfit};
use crate::values::{Param, Use};

thread_local! {
    static IS_RECORDING: Cell<bool> = const { Cell::new(false) };
}

/// Whether this thread is inside the function of a step that is being captured.
#[pyfunction]
pub fn is_recording() -> bool {
    IS_RECORDING.get()
}

/// A step's arguments, and the function that gets two lists: its memory, and its parameters' values.
#[derive(FromPyObject)]
pub struct Declared(Vec<Use>, Vec<Py<Param>>, Py<PyAny>);

/// The library takes lists of one type each. This puts what it gives back in the order declared.
pub struct Call {
    function: Py<PyAny>,
    written: Vec<bool>,
    types: Vec<Type>,
}

macro_rules! parameter_lists {
    ($($at:tt $name:ident $rust:ty),*) => {
        type Params = ($(Vec<kg::Param<$rust>>,)*);
        type Values = ($(Vec<$rust>,)*);

        fn push(params: &mut Params, param: &Param) -> PyResult<()> {
            match param.ty {
                $(Type::$name => params.$at.push(param.get()?),)*
                other => return Err(unfit(other)),
            }
            Ok(())
        }

        fn next_value(py: Python<'_>, values: &mut Values, ty: Type) -> PyResult<Py<PyAny>> {
            match ty {
                $(Type::$name => values.$at.remove(0).into_py_any(py),)*
                other => Err(unfit(other)),
            }
        }
    };
}
parameter_lists!(
    0 U8 u8, 1 U16 u16, 2 U32 u32, 3 U64 u64, 4 I8 i8, 5 I16 i16, 6 I32 i32, 7 I64 i64, 8 F32 f32, 9 F64 f64
);

type Args = (Vec<kg::Read<u8>>, Vec<kg::Write<u8>>, Params);

impl Declared {
    pub fn split(self) -> PyResult<(Args, Call)> {
        let (Self(uses, params, function), mut args) = (self, Args::default());
        for (view, mode) in &uses {
            let view = &view.get().bytes;
            match mode.as_str() {
                "read" => args.0.push(kg::read(view)),
                "write" => args.1.push(kg::write(view)),
                _ => args.1.push(kg::update(view)),
            }
        }
        for param in &params {
            push(&mut args.2, param.get())?;
        }
        let call = Call {
            function,
            written: uses.iter().map(|(_, mode)| mode != "read").collect(),
            types: params.iter().map(|param| param.get().ty).collect(),
        };
        Ok((args, call))
    }
}

impl Call {
    fn in_order<T>(&self, read: Vec<T>, written: Vec<T>) -> Vec<T> {
        let mut lists = [read.into_iter(), written.into_iter()];
        let next = |&written: &bool| lists[usize::from(written)].next();
        self.written.iter().filter_map(next).collect()
    }

    fn values(&self, py: Python<'_>, mut values: Values) -> PyResult<Vec<Py<PyAny>>> {
        let next = |&ty| next_value(py, &mut values, ty);
        self.types.iter().map(next).collect()
    }

    /// Calls it with a `bytearray` for each range.
    pub fn with_copies<R>(
        &self,
        (read, mut written, values): <Args as HostArgs>::Slices<'_>,
        verdict: impl FnOnce(Bound<'_, PyAny>) -> PyResult<R>,
    ) -> PyResult<R> {
        Python::attach(|py| {
            let (inputs, outputs) = (copies(py, &read)?, copies(py, &written)?);
            let args = (
                self.in_order(inputs, outputs.clone()),
                self.values(py, values)?,
            );
            let result = self.function.bind(py).call1(args)?;
            for (to, from) in written.iter_mut().zip(&outputs) {
                copy_back(to, from)?;
            }
            verdict(result)
        })
    }

    /// Calls it with the address and the length of each range, the stream, and whether that is
    /// being captured.
    pub fn with_places(
        &self,
        stream: &kg::Stream,
        (read, written, values): <Args as HostArgs>::Pointers,
    ) -> PyResult<()> {
        let read = read.iter().map(|at| (at.addr(), at.len())).collect();
        let written = written.iter().map(|at| (at.addr(), at.len())).collect();
        let capturing = stream.is_capturing().unwrap_or(true);
        let (places, stream) = (self.in_order(read, written), stream.raw().addr());
        Python::attach(|py| {
            let call = || {
                let args = (places, self.values(py, values)?, stream, capturing);
                self.function.call1(py, args).map(drop)
            };
            let outer = IS_RECORDING.replace(capturing);
            let outcome = match capturing {
                true => without_collection(py, call),
                false => call(),
            };
            IS_RECORDING.set(outer);
            outcome
        })
    }
}

fn copy<'py>(py: Python<'py>, from: &[u8]) -> PyResult<Bound<'py, PyByteArray>> {
    PyByteArray::new_with(py, from.len(), |to| {
        to.copy_from_slice(from);
        Ok(())
    })
}

pub fn copies<'py>(
    py: Python<'py>,
    slices: &[impl AsRef<[u8]>],
) -> PyResult<Vec<Bound<'py, PyByteArray>>> {
    slices.iter().map(|from| copy(py, from.as_ref())).collect()
}

fn copy_back(to: &mut [u8], from: &Bound<'_, PyByteArray>) -> PyResult<()> {
    if from.len() != to.len() {
        return Err(unfit("a resized array"));
    }
    // SAFETY: no Python code runs, and the GIL is held, for as long as the slice lives.
    to.copy_from_slice(unsafe { from.as_bytes() });
    Ok(())
}

/// What a twin is shown of one launch: the numbers of the arguments that are pointers, and of those
/// that are scalars; the size of an element for each pointer, and then for each range that the step
/// uses besides; and the function that gets all that.
#[derive(FromPyObject)]
pub struct Twin(Vec<usize>, Vec<(usize, Type)>, Vec<NonZeroUsize>, Py<PyAny>);

impl Twin {
    pub fn run(&self, launch: &kg::Twin<'_>) -> kg::Result<()> {
        let Self(pointers, _, sizes, _) = self;
        let (mut addresses, mut before) = (Vec::new(), Vec::new());
        for &index in pointers {
            addresses.push(launch.value::<u64>(index)?);
            before.push(launch.read::<u8>(index)?);
        }
        for index in 0..sizes.len().saturating_sub(pointers.len()) {
            let at = launch.used(index)?;
            addresses.push(at.address);
            before.push(launch.read_at::<u8>(at.address, at.bytes)?);
        }
        let after = Python::attach(|py| self.call(py, launch, &before));
        let after = after.map_err(kg::Error::custom)?;
        let ranges = addresses
            .into_iter()
            .zip(sizes)
            .zip(before.iter().zip(&after));
        for ((address, size), (before, after)) in ranges.filter(|(_, (old, new))| old != new) {
            // Ranges may overlap, so an element that this copy left alone keeps what another wrote.
            let mut now = launch.read_at::<u8>(address, before.len())?;
            let elements = before.chunks(size.get()).zip(after.chunks(size.get()));
            for (now, (before, after)) in now.chunks_mut(size.get()).zip(elements) {
                if before != after {
                    now.iter_mut().zip(after).for_each(|(to, from)| *to = *from);
                }
            }
            launch.write_at(address, &now)?;
        }
        Ok(())
    }

    fn call(
        &self,
        py: Python<'_>,
        launch: &kg::Twin<'_>,
        memory: &[Vec<u8>],
    ) -> PyResult<Vec<Vec<u8>>> {
        let value = |&(index, ty): &(usize, Type)| typed!(scalar T = ty => launch.value::<T>(index).map_err(unfit)?.into_py_any(py));
        let values = self.1.iter().map(value).collect::<PyResult<Vec<_>>>()?;
        let memory = copies(py, memory)?;
        self.3
            .call1(py, (&memory, values, launch.grid(), launch.block()))?;
        Ok(memory.iter().map(|copy| copy.to_vec()).collect())
    }
}
