//! The graph, its declarations and its steps.

use std::marker::PhantomData;
use std::ops::RangeInclusive;
use std::sync::Arc;

use kerngraph_plan::describe::{self, Base, Description, Entry, Item, fresh_id};
use kerngraph_plan::diagnostic::{Diagnostic, Location};
use kerngraph_plan::size;
use kerngraph_plan::size::ParamId;
use kerngraph_plan::step::{self, Emit, Launch, Mode, Transfer, TransferInput};

use super::shape::Shape;
use crate::Kernel;
use crate::args::host::{EmitCall, HostArgs, HostResult, host_step};
use crate::args::kernel::Args;
use crate::args::param::{Operand, Param, Size};
use crate::args::view::{Access, AsView, Slot, Token, View};
use crate::element::{Element, Scalar, from_bytes, type_of, value_of};

/// Steps, to be run in the order written.
///
/// Each step declares what it reads and writes. Edges follow from that, so steps that share nothing
/// may run side by side. A step that declares nothing is ordered against all others. No step is ever
/// dropped.
///
/// A graph is plain description: it can be [called](Self::call) from other graphs and compiled any
/// number of times. Adding to it never fails. [`compile`](Self::compile) reports all mistakes at
/// once, each with its source line.
///
/// Regions and calls nest up to 64 deep, and a graph expands to at most a million steps.
#[derive(Clone, Debug)]
pub struct Graph {
    pub(crate) description: Arc<Description>,
    /// What [`at`](Self::at) gave for the next entry.
    pub(super) location: Option<Location>,
}

/// A step, region or call that has just been added.
#[derive(Debug)]
pub struct Step<'g>(pub(super) Option<&'g mut Entry>);

/// Making.
impl Graph {
    /// An empty graph. Its name is for errors and plans.
    #[track_caller]
    pub fn new(name: &str) -> Self {
        let location = Location::Rust(std::panic::Location::caller());
        Self {
            description: Arc::new(Description::new(name.into(), location)),
            location: None,
        }
    }

    #[track_caller]
    pub(super) fn here(&mut self) -> Location {
        self.location
            .take()
            .unwrap_or(Location::Rust(std::panic::Location::caller()))
    }

    #[track_caller]
    pub(super) fn add(&mut self, item: Item) -> Step<'_> {
        let location = self.here();
        Step(Arc::make_mut(&mut self.description).push(Entry::new(location, item)))
    }

    #[track_caller]
    pub(super) fn step(&mut self, step: step::Step<describe::View>) -> Step<'_> {
        self.add(Item::Step(step))
    }
}

/// Declarations.
impl Graph {
    /// A scalar that can change between runs, or differ between calls. With no initial value it must
    /// be given one before the first run.
    #[track_caller]
    pub fn param<T: Scalar>(&mut self, name: &str, initial: impl Into<Option<T>>) -> Param<T> {
        self.declare_param(name, None, initial.into())
    }

    /// A [parameter](Self::param) that refuses values outside a range. Give one to each parameter
    /// on which it depends what memory a kernel touches.
    #[track_caller]
    pub fn param_in<T: Scalar>(
        &mut self,
        name: &str,
        range: RangeInclusive<T>,
        initial: impl Into<Option<T>>,
    ) -> Param<T> {
        self.declare_param(name, Some(range.into_inner()), initial.into())
    }

    #[track_caller]
    fn declare_param<T: Scalar>(
        &mut self,
        name: &str,
        range: Option<(T, T)>,
        initial: Option<T>,
    ) -> Param<T> {
        let (id, location) = (ParamId(fresh_id()), self.here());
        let (range, initial) = (
            range.map(|(least, most)| (value_of(least), value_of(most))),
            initial.map(value_of),
        );
        let param = describe::Param {
            id,
            name: name.into(),
            location,
            ty: type_of::<T>(),
            range,
            initial,
        };
        Arc::make_mut(&mut self.description).params.push(param);
        Param {
            id,
            element: PhantomData,
        }
    }

    /// A buffer of `len` elements that each call, or the executable's owner, supplies.
    #[track_caller]
    pub fn slot<T: Element>(&mut self, name: &str, len: impl Into<Size>) -> Slot<T> {
        let (id, location, bytes) = (fresh_id(), self.here(), len.into().0.times(size_of::<T>()));
        let slot = describe::Slot {
            id,
            name: name.into(),
            location,
            bytes: bytes.clone(),
        };
        Arc::make_mut(&mut self.description).slots.push(slot);
        Slot(View::whole(Base::Local(id), bytes))
    }

    /// Device memory for `len` elements, which other temporaries use before and after.
    ///
    /// It holds nothing until it is written, and can be used until the end of the region or graph
    /// that declares it. So one declared outside a loop keeps its contents from trip to trip, and
    /// one declared inside does not.
    #[track_caller]
    pub fn temp<T: Element>(&mut self, name: &str, len: impl Into<Size>) -> View<T> {
        let (id, bytes) = (fresh_id(), len.into().0.times(size_of::<T>()));
        self.add(Item::Temp {
            id,
            bytes: bytes.clone(),
        })
        .label(name);
        View::whole(Base::Local(id), bytes)
    }

    /// A temporary that holds a value from here on, for kernels that take a scalar by pointer.
    /// A parameter used only this way costs one update however many steps read it.
    #[track_caller]
    pub fn on_device<T: Scalar>(&mut self, name: &str, value: impl Into<Operand<T>>) -> View<T> {
        let location = self.location.clone();
        let element = self.temp(name, 1);
        self.location = location;
        self.fill(&element, value).label(name);
        element
    }

    /// The index of the current trip of the innermost loop, from 0: one element that the steps of
    /// its body can read. Its address is good only for the step that gets it.
    #[track_caller]
    pub fn trip_index(&mut self) -> View<u64> {
        let id = self.description.trip_index().unwrap_or_else(|| {
            let help = "call `trip_index` inside a loop's body, and pass it to called graphs through a slot";
            self.add(Item::Mistake(Diagnostic::new("there is no loop here to have a trip index", help))).label("trip_index");
            fresh_id()
        });
        View::whole(Base::Local(id), size::Size::Const(8))
    }
}

/// Steps.
impl Graph {
    /// Launches a kernel. The number and sizes of the arguments are checked, and where the PTX
    /// tells, that no integer is passed for a float or the other way round.
    ///
    /// # Safety
    /// The kernel touches only the memory that this step declares, in its arguments or with
    /// [`Step::uses`], and writes only what is declared as written. That must hold for every value
    /// that the parameters admit and every buffer that is bound to a slot.
    #[track_caller]
    pub unsafe fn launch(&mut self, kernel: &Kernel, shape: Shape, args: impl Args) -> Step<'_> {
        let declared = |(index, mut arg): (usize, crate::Arg)| {
            if let (true, step::Arg::Pointer(access)) = (arg.is_inferred, &mut arg.inner)
                && !kernel.may_write(index)
            {
                access.mode = step::Mode::Read;
            }
            arg.inner
        };
        let args = args
            .into_args()
            .into_iter()
            .enumerate()
            .map(declared)
            .collect();
        let launch = step::Step::Launch(Arc::new(Launch {
            source: step::LaunchSource::Written,
            kernel: kernel.0.clone(),
            shape: shape.0,
            args,
            indirect: Vec::new(),
        }));
        let entry = Entry {
            grid: shape.1,
            ..Entry::new(self.here(), Item::Step(launch))
        };
        Step(Arc::make_mut(&mut self.description).push(entry))
    }

    /// Copies `from` to `to`, which have one length and do not overlap.
    #[track_caller]
    pub fn copy<T: Element>(&mut self, to: &impl AsView<T>, from: &impl AsView<T>) -> Step<'_> {
        let (to, from) = (
            step::Access::new(to.as_view().0.clone(), Mode::Write),
            step::Access::new(from.as_view().0.clone(), Mode::Read),
        );
        self.step(step::Step::Transfer(Arc::new(Transfer::new(
            to,
            TransferInput::Copy(from),
        ))))
    }

    /// Sets every element to a value.
    #[track_caller]
    pub fn fill<T: Scalar>(
        &mut self,
        to: &impl AsView<T>,
        value: impl Into<Operand<T>>,
    ) -> Step<'_> {
        let to = step::Access::new(to.as_view().0.clone(), Mode::Write);
        self.step(step::Step::Transfer(Arc::new(Transfer::new(
            to,
            TransferInput::Fill(value.into().0),
        ))))
    }

    /// Calls a closure with the declared memory as slices. Later steps see what it writes.
    ///
    /// It runs on the thread that runs the graph, in the order written with other host steps, and
    /// nothing on the device waits for it. So it may call any CUDA function, or run another
    /// executable. An error or a panic in it ends the run.
    ///
    /// Device memory is copied to the host and back; [pinned](crate::Device::pinned) memory is not. Reaching
    /// for the run's buffers in another way is an error of kind [`Busy`](crate::ErrorKind::Busy).
    ///
    /// ```
    /// # use kerngraph::*;
    /// # let device = Device::reference();
    /// let (x, total) = (device.upload(&[1, 2, 3])?, device.zeros::<i32>(1)?);
    /// let mut g = Graph::new("sum");
    /// g.host("add up", (read(&x), write(&total)), |(x, total)| total[0] = x.iter().sum());
    /// g.compile(&device)?.run()?;
    /// assert_eq!(total.download()?, [6]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn host<A: HostArgs, R: HostResult<()>>(
        &mut self,
        label: &str,
        args: A,
        call: impl for<'a> Fn(A::Slices<'a>) -> R + Send + Sync + 'static,
    ) -> Step<'_> {
        self.add(Item::Step(host_step(args, call, |()| 0)))
            .label(label)
    }

    /// Hands a copy of up to 1 MiB to a closure, without the device waiting for it: a loop around
    /// this step stays on the device.
    ///
    /// The closure is called in order, once for each time the step runs, on the thread that waits
    /// for the run or polls it. If it falls behind, the values queue up in host memory, without
    /// limit, and the run's wait returns only when all are delivered. An error or a panic in it
    /// cancels the run. What is emitted after a run is cancelled is dropped.
    #[track_caller]
    pub fn emit<T: Element, R: HostResult<()>>(
        &mut self,
        label: &str,
        values: &impl AsView<T>,
        receive: impl Fn(&[T]) -> R + Send + Sync + 'static,
    ) -> Step<'_> {
        let call = Arc::new(EmitCall(Box::new(move |bytes| {
            receive(&from_bytes(bytes)?).into_result()
        })));
        let from = step::Access::new(values.as_view().0.clone(), Mode::Read);
        self.step(step::Step::Emit(Arc::new(Emit {
            call,
            from,
            indirect: Vec::new(),
        })))
        .label(label)
    }
}

impl Step<'_> {
    /// Names it in errors and plans. A launch is otherwise named after its kernel.
    pub fn label(mut self, label: &str) -> Self {
        if let Some(entry) = &mut self.0 {
            entry.label = Some(label.into());
        }
        self
    }

    /// Declares memory that the step touches other than through its arguments: by a pointer that it
    /// loads, or as a [module's variable](crate::Module::variable). Not for a region or a call.
    pub fn uses(self, access: impl Into<Access>) -> Self {
        self.declare(access.into().0)
    }

    /// Keeps it in order with the other steps that have this token. Not for a region or a call.
    pub fn token(self, token: Token) -> Self {
        self.declare(token.access())
    }

    fn declare(mut self, access: step::Access<describe::View>) -> Self {
        if let Some(entry) = &mut self.0 {
            entry.declare(access);
        }
        self
    }
}
