//! The builder.

use std::any::Any;

use kerngraph as kg;
use pyo3::prelude::*;

use crate::calls::{Declared, copies};
use crate::device::{Device, Imported, Library};
use crate::executable::{Executable, Options};
use crate::interpreter::Detached;
use crate::kernel::Launch;
use crate::types::{Type, typed, unfit};
use crate::values::{Condition, Count, DeviceSize, Param, Token, Use, View, access, operand};

#[pyclass]
pub struct Graph(Detached<kg::Graph>);

/// A step's label, and what it declares besides its arguments.
#[derive(FromPyObject)]
struct Extras(Option<String>, Vec<Use>, Vec<Py<Token>>);

impl Extras {
    fn apply(self, mut step: kg::Step<'_>) -> PyResult<()> {
        if let Some(label) = &self.0 {
            step = step.label(label);
        }
        for token in &self.2 {
            step = step.token(token.get().0);
        }
        for used in &self.1 {
            step = step.uses(access(used)?);
        }
        Ok(())
    }
}

/// The fields of the package's `Loop`.
#[derive(FromPyObject)]
struct Loop {
    condition: Option<Py<Condition>>,
    test_last: bool,
    max_trips: Option<Count>,
    expect_trips: Option<u64>,
    rings: Vec<Vec<Py<View>>>,
    count_into: Option<Py<View>>,
    hit_limit_into: Option<Py<View>>,
    device_trips: Option<Py<DeviceSize>>,
}

impl Loop {
    fn build(self) -> PyResult<kg::Loop> {
        let test = self.condition.map(|it| it.get().test.clone());
        let mut limit = self.max_trips.map(|limit| limit.0);
        let mut how = match (test, &self.device_trips) {
            (Some(test), _) if self.test_last => kg::Loop::do_while(test),
            (Some(test), _) => kg::Loop::while_(test),
            (None, Some(trips)) => trips.get().size.clone().into(),
            (None, None) => {
                kg::Loop::times(limit.take().ok_or_else(|| unfit("a loop with no end"))?)
            }
        };
        if let Some(limit) = limit {
            how = how.max_trips(limit);
        }
        if let Some(trips) = self.expect_trips {
            how = how.expect_trips(trips);
        }
        for ring in &self.rings {
            how = how.rotate(&Vec::from_iter(ring.iter().map(|view| &view.get().bytes)));
        }
        if let Some(count) = &self.count_into {
            how = how.count_into(&count.get().bytes.cast());
        }
        if let Some(hit) = &self.hit_limit_into {
            how = how.hit_limit_into(&hit.get().bytes.cast());
        }
        Ok(how)
    }
}

#[pymethods]
impl Graph {
    #[new]
    fn new(name: &str, file: &str, line: u32) -> Self {
        Self(Detached::new(kg::Graph::new_at(name, file, line, 0)))
    }

    fn at(&mut self, file: &str, line: u32) {
        self.0.at(file, line, 0);
    }

    fn param(
        &mut self,
        name: &str,
        ty: Type,
        initial: &Bound<'_, PyAny>,
        bounds: &Bound<'_, PyAny>,
    ) -> PyResult<Param> {
        let param = typed!(scalar T = ty => {
            let initial = initial.extract::<Option<T>>()?;
            Ok(Box::new(match bounds.extract::<Option<(T, T)>>()? {
                Some((least, most)) => self.0.param_in::<T>(name, least..=most, initial),
                None => self.0.param::<T>(name, initial),
            }) as Box<dyn Any + Send + Sync>)
        })?;
        Ok(Param { ty, param })
    }

    fn slot(&mut self, name: &str, ty: Type, len: Count) -> PyResult<View> {
        typed!(element T = ty => {
            let slot = self.0.slot::<T>(name, len.0);
            let mut view = View::new(&slot, ty, None);
            view.slot = Some(Box::new(slot));
            Ok(view)
        })
    }

    fn temp(&mut self, name: &str, ty: Type, len: Count) -> PyResult<View> {
        typed!(element T = ty => Ok(View::new(&self.0.temp::<T>(name, len.0), ty, None)))
    }

    fn trip_index(&mut self) -> View {
        View::new(&self.0.trip_index(), Type::I64, None)
    }

    fn launch(&mut self, launch: Launch, extras: Extras) -> PyResult<()> {
        let (kernel, shape, args) = launch.build();
        // SAFETY: the package's documentation makes the user vouch for what a kernel touches.
        extras.apply(unsafe { self.0.launch(&kernel, shape, args) })
    }

    fn copy(&mut self, to: &View, source: &View, extras: Extras) -> PyResult<()> {
        typed!(element T = to.ty => {
            extras.apply(self.0.copy::<T>(&to.bytes.cast(), &source.bytes.cast()))
        })
    }

    fn fill(&mut self, to: &View, value: &Bound<'_, PyAny>, extras: Extras) -> PyResult<()> {
        typed!(scalar T = to.ty => {
            extras.apply(self.0.fill(&to.bytes.cast::<T>(), operand::<T>(to.ty, value)?))
        })
    }

    fn host(&mut self, declared: Declared, extras: Extras) -> PyResult<()> {
        let (args, call) = declared.split()?;
        let step = self
            .0
            .host("", args, move |slices| call.with_copies(slices, |_| Ok(())));
        extras.apply(step)
    }

    fn emit(&mut self, values: &View, receive: Py<PyAny>, extras: Extras) -> PyResult<()> {
        extras.apply(self.0.emit("", &values.bytes, move |bytes| {
            Python::attach(|py| receive.call1(py, (copies(py, &[bytes])?, ())).map(drop))
        }))
    }

    fn capture(&mut self, declared: Declared, library: Library, extras: Extras) -> PyResult<()> {
        let (args, call) = declared.split()?;
        let enqueue = move |stream: &kg::Stream, places| call.with_places(stream, places);
        // SAFETY: the package's documentation makes the user vouch for what the work touches.
        extras.apply(unsafe { self.0.capture_with("", library.options(), args, enqueue) })
    }

    fn imported(&mut self, graph: &Imported, extras: Extras) -> PyResult<()> {
        // SAFETY: as for a capture.
        extras.apply(unsafe { self.0.import("", &graph.0) })
    }

    fn call(
        &mut self,
        graph: &Self,
        slots: Vec<(Py<View>, Py<View>)>,
        params: Vec<(Py<Param>, Bound<'_, PyAny>)>,
        extras: Extras,
    ) -> PyResult<()> {
        let mut bindings = Vec::new();
        for (slot, to) in &slots {
            let (slot, to) = (slot.get(), &to.get().bytes);
            bindings
                .push(typed!(element T = slot.ty => Ok(slot.as_slot::<T>()?.bind(&to.cast())))?);
        }
        for (param, to) in &params {
            let param = param.get();
            bindings.push(
                typed!(scalar T = param.ty => Ok(param.get::<T>()?.bind(operand::<T>(param.ty, to)?)))?,
            );
        }
        extras.apply(self.0.call(&graph.0, bindings))
    }

    fn begin_if(&mut self, condition: &Condition, extras: Extras) -> PyResult<()> {
        extras.apply(self.0.begin(kg::Region::If(condition.test.clone())))
    }

    fn begin_switch(&mut self, element: &View, extras: Extras) -> PyResult<()> {
        let selector = typed!(integer T = element.ty => Ok((&element.bytes.cast::<T>()).into()))?;
        extras.apply(self.0.begin(kg::Region::Switch(selector)))
    }

    fn begin_host_switch(
        &mut self,
        label: &str,
        declared: Declared,
        extras: Extras,
    ) -> PyResult<()> {
        let (args, call) = declared.split()?;
        let selector = kg::Selector::host(label, args, move |slices| {
            call.with_copies(slices, |arm| {
                Ok(arm.extract::<i64>()?.try_into().unwrap_or(usize::MAX))
            })
        });
        extras.apply(self.0.begin(kg::Region::Switch(selector)))
    }

    fn begin_loop(&mut self, how: Loop, extras: Extras) -> PyResult<()> {
        extras.apply(self.0.begin(kg::Region::Loop(how.build()?)))
    }

    fn begin_timed(&mut self, extras: Extras) -> PyResult<()> {
        extras.apply(self.0.begin(kg::Region::Timed))
    }

    fn break_(&mut self) {
        self.0.break_();
    }

    fn next_arm(&mut self) {
        self.0.next_arm();
    }

    fn end(&mut self) {
        self.0.end();
    }

    /// The graph as it is now, which later steps do not change.
    fn snapshot(&self) -> Self {
        Self(Detached::new(self.0.clone()))
    }

    /// A copy in which each token that stands for a step's accesses is replaced with them.
    fn with_accesses(&self, found: Vec<(Py<Token>, Vec<Use>)>) -> PyResult<Self> {
        let (mut graph, mut added) = (self.snapshot(), Vec::new());
        for (token, uses) in &found {
            let accesses = uses.iter().map(access).collect::<PyResult<_>>()?;
            added.push((token.get().0, accesses));
        }
        graph.0.declare_by_token(added);
        Ok(graph)
    }

    fn compile(&self, py: Python<'_>, device: &Device, options: Options) -> PyResult<Executable> {
        Executable::compile(py, &self.0, device, options)
    }
}
