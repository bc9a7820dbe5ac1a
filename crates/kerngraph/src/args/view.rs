//! How steps name memory, and say what they do to it.

use std::marker::PhantomData;
use std::ops::{Bound, Deref, RangeBounds};

use kerngraph_plan::describe::{self, Base, fresh_id};
use kerngraph_plan::size;
use kerngraph_plan::step::{self, Mode};

use super::param::{Binding, Size};
use crate::element::Element;

/// A range of elements that steps can use: of a [`Buffer`](crate::Buffer), a
/// [temporary](crate::Graph::temp) or a [`Slot`].
///
/// Making one never fails. A range out of bounds is reported when the graph is compiled, with the
/// step that uses it.
#[derive(Clone, Debug)]
pub struct View<T>(pub(crate) describe::View, PhantomData<T>);

/// A [`View`], or anything that dereferences to one, as a [`Buffer`](crate::Buffer) and a [`Slot`] do.
///
/// ```
/// # use kerngraph::*;
/// # let device = Device::reference();
/// let x = device.zeros::<u8>(2)?;
/// let mut g = Graph::new("load");
/// g.copy(&x, &device.upload(&[1, 2])?);
/// g.host("check", read(&device.upload(&[3])?), |three| assert_eq!(three, [3]));
/// g.compile(&device)?.run()?;
/// assert_eq!(x.download()?, [1, 2]);
/// # Ok::<(), Error>(())
/// ```
// With a plain `&View<T>` parameter, the compiler does not dereference the result of a `?`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is no buffer, temporary or slot with elements of type `{T}`",
    note = "`device.upload` makes a buffer of host data, and `cast` gives a view another type"
)]
pub trait AsView<T> {
    /// The view.
    fn as_view(&self) -> &View<T>;
}

impl<T> AsView<T> for View<T> {
    fn as_view(&self) -> &Self {
        self
    }
}

impl<T, D: Deref<Target: AsView<T>>> AsView<T> for D {
    fn as_view(&self) -> &View<T> {
        (**self).as_view()
    }
}

impl<T: Element> View<T> {
    pub(crate) fn whole(base: Base, bytes: size::Size) -> Self {
        let (element, align) = Self::element();
        Self(
            describe::View::whole(base, bytes, element, align),
            PhantomData,
        )
    }

    fn element() -> (u32, u32) {
        (
            size_of::<T>().try_into().unwrap_or(0),
            align_of::<T>() as u32,
        )
    }

    /// The number of elements.
    pub fn size(&self) -> Size {
        Size(self.0.elements())
    }

    /// A part of it. Steps on parts that do not overlap can run side by side.
    #[must_use]
    pub fn slice<S: Into<Size> + Clone>(&self, range: impl RangeBounds<S>) -> Self {
        let start = match range.start_bound().map(|at| at.clone().into()) {
            Bound::Included(at) => at,
            Bound::Excluded(at) => at + 1,
            Bound::Unbounded => 0.into(),
        };
        let end = match range.end_bound().map(|at| at.clone().into()) {
            Bound::Included(at) => at + 1,
            Bound::Excluded(at) => at,
            Bound::Unbounded => self.size(),
        };
        Self(self.0.slice(start.0, end.0), PhantomData)
    }

    /// One element of it.
    #[must_use]
    pub fn at(&self, index: impl Into<Size>) -> Self {
        let index = index.into();
        self.slice(index.clone()..=index)
    }

    /// The same bytes as another type. They must be whole, aligned elements of it.
    pub fn cast<U: Element>(&self) -> View<U> {
        let (element, align) = View::<U>::element();
        View(
            describe::View {
                element,
                align,
                ..self.0.clone()
            },
            PhantomData,
        )
    }
}

impl View<u8> {
    /// The same bytes as records of a size and an alignment that are known only at run time. Its
    /// size and its slices count records, and closures get their bytes.
    #[must_use]
    pub fn records(&self, bytes: u32, align: u32) -> Self {
        let mut records = self.clone();
        (records.0.element, records.0.align) = (bytes, align.max(1));
        records
    }
}

/// A buffer that a graph takes as a parameter, made by [`Graph::slot`](crate::Graph::slot).
///
/// Each call of the graph [binds](Self::bind) it. If the graph is compiled itself,
/// [`Executable::bind`](crate::Executable::bind) does, and can do so again between runs.
#[derive(Clone, Debug)]
pub struct Slot<T>(pub(crate) View<T>);

impl<T: Element> Slot<T> {
    /// Gives it memory of its length for one [call](crate::Graph::call) of its graph.
    pub fn bind(&self, to: &impl AsView<T>) -> Binding {
        Binding(describe::Binding::Slot {
            slot: self.0.0.clone(),
            to: to.as_view().0.clone(),
        })
    }
}

impl<T> Deref for Slot<T> {
    type Target = View<T>;

    fn deref(&self) -> &View<T> {
        &self.0
    }
}

/// Keeps steps in the order written though they share no memory. See [`Step::token`](crate::Step::token).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Token(u64);

impl Token {
    /// A token that no step has yet. It can be used in any graph.
    pub fn new() -> Self {
        Self(fresh_id())
    }

    pub(crate) fn id(self) -> u64 {
        self.0
    }

    pub(crate) fn access(self) -> step::Access<describe::View> {
        step::Access::new(
            View::<u8>::whole(Base::Token(self.0), size::Size::ONE).0,
            Mode::Update,
        )
    }
}

impl Default for Token {
    fn default() -> Self {
        Self::new()
    }
}

/// Memory that a step only reads, made by [`read`].
#[derive(Clone, Debug)]
pub struct Read<T>(Access, PhantomData<T>);

/// Memory that a step may change, made by [`write()`] or [`update`].
#[derive(Clone, Debug)]
pub struct Write<T>(Access, PhantomData<T>);

/// A [`Read`] or a [`Write`] of any element type.
#[derive(Clone, Debug)]
pub struct Access(pub(crate) step::Access<describe::View>);

/// The step reads this memory, and does not change it.
pub fn read<T>(view: &impl AsView<T>) -> Read<T> {
    Read(
        Access(step::Access::new(view.as_view().0.clone(), Mode::Read)),
        PhantomData,
    )
}

/// The step writes this memory, or a part of it; the rest keeps its contents.
pub fn write<T>(view: &impl AsView<T>) -> Write<T> {
    Write(
        Access(step::Access::new(view.as_view().0.clone(), Mode::Write)),
        PhantomData,
    )
}

/// The step reads this memory and writes it.
pub fn update<T>(view: &impl AsView<T>) -> Write<T> {
    Write(
        Access(step::Access::new(view.as_view().0.clone(), Mode::Update)),
        PhantomData,
    )
}

impl<T> From<Read<T>> for Access {
    fn from(read: Read<T>) -> Self {
        read.0
    }
}

impl<T> From<Write<T>> for Access {
    fn from(write: Write<T>) -> Self {
        write.0
    }
}
