//! What steps are made of: sizes, parameters, views, conditions and arguments.

use std::any::Any;
use std::sync::Arc;

use kerngraph as kg;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;

use crate::calls::Declared;
use crate::device::Memory;
use crate::kernel::Probe;
use crate::types::{Type, typed, unfit};

#[pyclass(frozen)]
pub struct Size(pub kg::Size);

/// An `int` or a [`Size`].
pub struct Count(pub kg::Size);

impl FromPyObject<'_, '_> for Count {
    type Error = PyErr;

    fn extract(value: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        Ok(Self(match value.cast::<Size>() {
            Ok(size) => size.get().0.clone(),
            Err(_) => value.extract::<usize>()?.into(),
        }))
    }
}

#[pymethods]
impl Size {
    #[staticmethod]
    fn apply(operator: &str, left: Count, right: Count) -> PyResult<Self> {
        let (Count(left), Count(right)) = (left, right);
        Ok(Self(match operator {
            "+" => left + right,
            "-" => left - right,
            "*" => left * right,
            "div_ceil" => left.div_ceil(right),
            "min" => left.min(right),
            other => return Err(unfit(other)),
        }))
    }
}

#[pyclass(frozen)]
pub struct Param {
    pub ty: Type,
    pub param: Box<dyn Any + Send + Sync>,
}

impl Param {
    pub fn get<T: kg::Scalar>(&self) -> PyResult<kg::Param<T>> {
        let param = self.param.downcast_ref().copied();
        param.ok_or_else(|| unfit(self.ty))
    }
}

#[pymethods]
impl Param {
    fn size(&self) -> PyResult<Size> {
        typed!(integer T = self.ty => Ok(Size(self.get::<T>()?.into())))
    }
}

/// A number, a [`Param`] or a [`Size`].
pub fn operand<T>(ty: Type, value: &Bound<'_, PyAny>) -> PyResult<kg::Operand<T>>
where
    T: kg::Scalar + for<'a, 'py> FromPyObject<'a, 'py, Error = PyErr>,
{
    if let Ok(param) = value.cast::<Param>() {
        return Ok(param.get().get()?.into());
    }
    let Ok(size) = value.cast::<Size>() else {
        return Ok(value.extract::<T>()?.into());
    };
    let sized =
        typed!(integer U = ty => Ok(Box::new(size.get().0.clone().to::<U>()) as Box<dyn Any>));
    sized?.downcast().map(|it| *it).map_err(|_| unfit(ty))
}

#[pyclass(frozen)]
pub struct View {
    pub bytes: kg::View<u8>,
    pub ty: Type,
    /// The `Slot` that it is all of.
    pub slot: Option<Box<dyn Any + Send + Sync>>,
    /// Outlives `bytes`, so that the memory is never freed with the GIL held.
    memory: Option<Arc<Memory>>,
}

/// A view, and "read", "write" or "update".
pub type Use = (Py<View>, String);

impl View {
    pub fn new<T: kg::Element>(view: &kg::View<T>, ty: Type, memory: Option<Arc<Memory>>) -> Self {
        Self {
            bytes: view.cast(),
            ty,
            slot: None,
            memory,
        }
    }

    pub fn as_slot<T: kg::Element>(&self) -> PyResult<&kg::Slot<T>> {
        let slot = self.slot.as_ref().and_then(|slot| slot.downcast_ref());
        slot.ok_or_else(|| unfit("a view that is no slot"))
    }
}

pub fn access((view, mode): &Use) -> PyResult<kg::Access> {
    typed!(element T = view.get().ty => {
        let view = view.get().bytes.cast::<T>();
        Ok(match mode.as_str() {
            "read" => kg::read(&view).into(),
            "write" => kg::write(&view).into(),
            _ => kg::update(&view).into(),
        })
    })
}

#[pymethods]
impl View {
    fn size(&self) -> PyResult<Size> {
        typed!(element T = self.ty => Ok(Size(self.bytes.cast::<T>().size())))
    }

    fn slice(&self, start: Count, end: Count) -> PyResult<Self> {
        typed!(element T = self.ty => {
            let part = self.bytes.cast::<T>().slice(start.0..end.0);
            Ok(Self::new(&part, self.ty, self.memory.clone()))
        })
    }

    fn cast(&self, ty: Type) -> Self {
        Self::new(&self.bytes, ty, self.memory.clone())
    }

    /// `bound` is an [`operand`], or a view of this type.
    fn compare(&self, operator: &str, bound: &Bound<'_, PyAny>) -> PyResult<Condition> {
        typed!(scalar T = self.ty => self.compare_as(operator, bound, || operand::<T>(self.ty, bound)))
    }

    /// The same for 16-bit floats. A number is given as its bits.
    fn compare_half(
        &self,
        operator: &str,
        bound: &Bound<'_, PyAny>,
        is_bfloat: bool,
    ) -> PyResult<Condition> {
        match is_bfloat {
            true => self.compare_as(operator, bound, || {
                Ok(kg::bf16::from_bits(bound.extract()?).into())
            }),
            false => self.compare_as(operator, bound, || {
                Ok(kg::f16::from_bits(bound.extract()?).into())
            }),
        }
    }

    fn device_size(&self, maximum: Count, divisor: Count) -> PyResult<DeviceSize> {
        let size = typed!(integer T = self.ty => Ok(kg::DeviceSize::new(&self.bytes.cast::<T>(), maximum.0)))?;
        Ok(DeviceSize {
            size: size.div_ceil(divisor.0),
            _memory: self.memory.clone(),
        })
    }
}

impl View {
    fn compare_as<T: kg::Scalar>(
        &self,
        operator: &str,
        bound: &Bound<'_, PyAny>,
        operand: impl FnOnce() -> PyResult<kg::Operand<T>>,
    ) -> PyResult<Condition> {
        let (view, other) = (
            self.bytes.cast::<T>(),
            bound.cast::<Self>().ok().map(Bound::get),
        );
        let test = match other {
            Some(other) => compare(&view, operator, &other.bytes.cast::<T>()),
            None => compare(&view, operator, operand()?),
        };
        let views = [Some(self), other].into_iter().flatten();
        Ok(Condition {
            test: test?,
            memory: views.filter_map(|view| view.memory.clone()).collect(),
        })
    }
}

fn compare<T: kg::Scalar>(
    view: &kg::View<T>,
    operator: &str,
    bound: impl kg::Comparand<T>,
) -> PyResult<kg::Condition> {
    match operator {
        "==" => Ok(view.eq(bound)),
        "!=" => Ok(view.ne(bound)),
        "<" => Ok(view.lt(bound)),
        "<=" => Ok(view.le(bound)),
        ">" => Ok(view.gt(bound)),
        ">=" => Ok(view.ge(bound)),
        other => Err(unfit(other)),
    }
}

#[pyclass(frozen)]
pub struct DeviceSize {
    pub size: kg::DeviceSize,
    _memory: Option<Arc<Memory>>,
}

#[pyclass(frozen)]
pub struct Condition {
    pub test: kg::Condition,
    /// As in a [`View`].
    memory: Vec<Arc<Memory>>,
}

#[pymethods]
impl Condition {
    #[staticmethod]
    fn host(label: &str, declared: Declared) -> PyResult<Self> {
        let (args, call) = declared.split()?;
        Ok(Self {
            test: kg::Condition::host(label, args, move |slices| {
                call.with_copies(slices, |verdict| verdict.is_truthy())
            }),
            memory: Vec::new(),
        })
    }

    fn join(&self, other: &Self, is_or: bool) -> Self {
        let (first, second) = (self.test.clone(), other.test.clone());
        Self {
            test: if is_or {
                first | second
            } else {
                first & second
            },
            memory: [&self.memory[..], &other.memory].concat(),
        }
    }

    fn negated(&self) -> Self {
        Self {
            test: !self.test.clone(),
            memory: self.memory.clone(),
        }
    }
}

#[pyclass(frozen)]
pub struct Token(pub kg::Token);

#[pymethods]
impl Token {
    #[new]
    fn new() -> Self {
        Self(kg::Token::new())
    }
}

/// It lives only while its step is added, when the package holds its views too.
#[pyclass(frozen)]
pub struct Arg(pub kg::Arg);

#[pymethods]
impl Arg {
    #[staticmethod]
    fn pointer(to: Use) -> PyResult<Self> {
        Ok(Self(access(&to)?.into()))
    }

    #[staticmethod]
    fn scalar(ty: Type, value: &Bound<'_, PyAny>) -> PyResult<Self> {
        typed!(scalar T = ty => Ok(Self(operand::<T>(ty, value)?.into())))
    }

    #[staticmethod]
    fn raw(value: &[u8]) -> Self {
        Self(kg::Arg::bytes(value))
    }

    #[staticmethod]
    fn probe(probe: &Probe) -> Self {
        Self((&*probe.0).into())
    }

    #[staticmethod]
    fn built(nbytes: usize, uses: Vec<Use>, build: Py<PyAny>) -> PyResult<Self> {
        let uses = uses.iter().map(access).collect::<PyResult<Vec<_>>>()?;
        Ok(Self(kg::Arg::built(nbytes, uses, move |places, bytes| {
            let places: Vec<_> = places.iter().map(|at| (at.address, at.bytes)).collect();
            Python::attach(|py| {
                let built: PyBackedBytes = build.bind(py).call1((places,))?.extract()?;
                if built.len() != bytes.len() {
                    return Err(unfit("bytes of another length"));
                }
                bytes.copy_from_slice(&built);
                Ok(())
            })
        })))
    }
}
