//! The steps that do work. They have one form before and after inlining: `V` is how they name
//! memory, a [`View`](crate::describe::View) first and a [`Span`] later.

use std::any::Any;
use std::sync::Arc;

use crate::fusion::FusedGroup;
use crate::ids::{CaptureId, NativeId, RootId};
use crate::program::Span;
use crate::size::{ParamId, Size};
use crate::target::Kernel;
use crate::value::{Comparison, Type, Value, Window};

/// A closure that only an executor can call.
pub type Callback = Arc<dyn Any + Send + Sync>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Read,
    Write,
    Update,
    /// Reads only to keep what a partial write leaves, so nothing need have been written before.
    Carry,
}

impl Mode {
    pub fn writes(self) -> bool {
        matches!(self, Self::Write | Self::Update)
    }
}

#[derive(Clone, Debug)]
pub struct Access<V> {
    pub at: V,
    pub mode: Mode,
}

impl<V> Access<V> {
    pub fn new(at: V, mode: Mode) -> Self {
        Self { at, mode }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Operand {
    Value(Value),
    Param(ParamId, Type),
    Size(Size, Type),
}

impl Operand {
    pub fn ty(&self) -> Type {
        match *self {
            Self::Value(Value { ty, .. }) | Self::Param(_, ty) | Self::Size(_, ty) => ty,
        }
    }

    pub fn eval(&self, values: &[Value]) -> Value {
        match self {
            Self::Value(value) => *value,
            Self::Param(param, _) => values[param.index()],
            Self::Size(size, ty) => ty.integer(size.eval(values).into()),
        }
    }

    pub fn each_param(&self, visit: &mut impl FnMut(ParamId)) {
        match self {
            Self::Value(_) => {}
            Self::Param(id, _) => visit(*id),
            Self::Size(size, _) => size.each_param(visit),
        }
    }
}

#[derive(Clone, Debug)]
pub enum Arg<V> {
    Scalar(Operand),
    Bytes(Arc<[u8]>),
    Pointer(Access<V>),
    /// Bytes that a closure makes from the addresses of `uses`.
    Built {
        bytes: usize,
        uses: Vec<Access<V>>,
        build: Callback,
    },
    Derived(Derived),
}

/// An argument that the planner has made, and whose bytes are found when its node is encoded.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Derived {
    /// The argument that a node of a capture was recorded with.
    Recorded {
        capture: CaptureId,
        node: NativeId,
        position: u32,
        bytes: u32,
    },
    /// A word of a test that a fused kernel makes.
    Test(Arc<Test<Span>>, TestField),
    /// The bits of an operand, padded with zeros to a word.
    Bits(Operand),
}

/// The element's address, and the two numbers of a [`Window`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum TestField {
    Address,
    Low,
    Span,
}

/// Something that can change between the runs of a plan.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Input {
    Param(ParamId),
    Slot(RootId),
    /// The arguments in a capture, which is recorded again when one of the others changes.
    Capture(CaptureId),
}

impl<V> Arg<V> {
    pub fn bytes(&self) -> usize {
        match self {
            Self::Scalar(operand) => operand.ty().bytes.into(),
            Self::Bytes(bytes) => bytes.len(),
            Self::Pointer(_) => 8,
            Self::Built { bytes, .. } => *bytes,
            Self::Derived(Derived::Recorded { bytes, .. }) => *bytes as usize,
            Self::Derived(Derived::Test(..) | Derived::Bits(_)) => 8,
        }
    }

    pub fn accesses(&self) -> &[Access<V>] {
        match self {
            Self::Pointer(access) => std::slice::from_ref(access),
            Self::Built { uses, .. } => uses,
            Self::Scalar(_) | Self::Bytes(_) | Self::Derived(_) => &[],
        }
    }

    fn accesses_mut(&mut self) -> &mut [Access<V>] {
        match self {
            Self::Pointer(access) => std::slice::from_mut(access),
            Self::Built { uses, .. } => uses,
            Self::Scalar(_) | Self::Bytes(_) | Self::Derived(_) => &mut [],
        }
    }
}

/// The size of a launch. `grid` counts blocks.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Shape<S = Size> {
    pub grid: [S; 3],
    pub block: [S; 3],
    pub shared_bytes: S,
    pub cluster: Option<[u32; 3]>,
    pub cooperative: bool,
}

impl<S> Shape<S> {
    pub fn map<T>(&self, mut convert: impl FnMut(&S) -> T) -> Shape<T> {
        Shape {
            grid: self.grid.each_ref().map(&mut convert),
            block: self.block.each_ref().map(&mut convert),
            shared_bytes: convert(&self.shared_bytes),
            cluster: self.cluster,
            cooperative: self.cooperative,
        }
    }

    pub fn sizes(&self) -> impl Iterator<Item = &S> {
        self.grid
            .iter()
            .chain(&self.block)
            .chain([&self.shared_bytes])
    }
}

impl Shape<i64> {
    pub fn blocks(&self) -> u64 {
        volume(self.grid)
    }

    /// Threads in one block.
    pub fn threads(&self) -> u64 {
        volume(self.block)
    }
}

fn volume(sides: [i64; 3]) -> u64 {
    sides
        .iter()
        .fold(1, |volume, &side| volume.saturating_mul(side.max(0) as u64))
}

/// One step of any kind. The copies of a loop body share the steps that they do not change.
#[derive(Clone, Debug)]
pub enum Step<V> {
    Launch(Arc<Launch<V>>),
    Transfer(Arc<Transfer<V>>),
    Emit(Arc<Emit<V>>),
    Host(Arc<HostStep<V>>),
    Library(Arc<LibraryStep<V>>),
}

#[derive(Clone, Debug)]
pub struct Launch<V> {
    pub kernel: Arc<dyn Kernel>,
    pub shape: Shape,
    pub args: Vec<Arg<V>>,
    /// Tokens, and memory that the step reaches in other ways than through its arguments. Every
    /// kind of step has this field.
    pub indirect: Vec<Access<V>>,
    pub source: LaunchSource,
}

/// What a launch stands for.
#[derive(Clone, Debug)]
pub enum LaunchSource {
    /// A launch of the user's.
    Written,
    /// A node of a capture, which has been [lifted](crate::lift).
    Captured(CaptureId, NativeId),
    Fused(Arc<FusedGroup>),
    /// Inside a fused kernel: a copy or a fill.
    Transfer(Arc<Transfer<Span>>),
    /// Inside a fused kernel: counting a loop's work for the tuner.
    Bookkeeping,
}

/// A copy or a fill.
#[derive(Clone, Debug)]
pub struct Transfer<V> {
    pub to: Access<V>,
    pub from: TransferInput<V>,
    pub indirect: Vec<Access<V>>,
}

#[derive(Clone, Debug)]
pub enum TransferInput<V> {
    Copy(Access<V>),
    Fill(Operand),
}

/// Hands a range to a closure on the host, without making the device wait for it.
#[derive(Clone, Debug)]
pub struct Emit<V> {
    pub call: Callback,
    pub from: Access<V>,
    pub indirect: Vec<Access<V>>,
}

#[derive(Clone, Debug)]
pub struct HostStep<V> {
    pub call: Callback,
    pub args: Vec<Arg<V>>,
    /// The word that receives the closure's result, if the step decides a region.
    pub decision: Option<Access<V>>,
    pub indirect: Vec<Access<V>>,
}

/// Another library's work.
#[derive(Clone, Debug)]
pub struct LibraryStep<V> {
    pub call: Callback,
    pub args: Vec<Arg<V>>,
    /// Its closure is called at each run, and is never captured.
    pub eager: bool,
    /// The identity of the token that keeps it in order with other library steps.
    pub lane: u64,
    /// The device that an imported graph belongs to.
    pub device: Option<u64>,
    pub indirect: Vec<Access<V>>,
}

/// The arguments and the memory of a step, in a form that is the same for all kinds of step.
#[derive(Debug)]
pub struct Operands<'a, V> {
    pub args: &'a [Arg<V>],
    /// The accesses that are fields of the step, such as the two ends of a copy.
    fields: [Option<&'a Access<V>>; 2],
    pub indirect: &'a [Access<V>],
}

impl<'a, V> Operands<'a, V> {
    pub fn accesses(&self) -> impl Iterator<Item = &'a Access<V>> + use<'a, V> {
        let args = self.args.iter().flat_map(Arg::accesses);
        args.chain(self.fields.into_iter().flatten())
            .chain(self.indirect)
    }
}

impl<V> Launch<V> {
    pub fn operands(&self) -> Operands<'_, V> {
        Operands {
            args: &self.args,
            fields: [None, None],
            indirect: &self.indirect,
        }
    }
}

impl Launch<Span> {
    /// Calls `visit` for each capture that it does a node of.
    pub fn each_capture(&self, visit: &mut impl FnMut(CaptureId)) {
        let mut of_source = |source: &LaunchSource| {
            if let LaunchSource::Captured(capture, _) = source {
                visit(*capture);
            }
        };
        match &self.source {
            LaunchSource::Fused(group) => (group.steps.iter())
                .for_each(|step| step.each_launch(&mut |_, launch, _| of_source(&launch.source))),
            source => of_source(source),
        }
    }
}

impl<V> Transfer<V> {
    pub fn new(to: Access<V>, from: TransferInput<V>) -> Self {
        Self {
            to,
            from,
            indirect: Vec::new(),
        }
    }

    pub fn operands(&self) -> Operands<'_, V> {
        let from = match &self.from {
            TransferInput::Copy(from) => Some(from),
            TransferInput::Fill(_) => None,
        };
        Operands {
            args: &[],
            fields: [from, Some(&self.to)],
            indirect: &self.indirect,
        }
    }
}

impl<V> Emit<V> {
    pub fn operands(&self) -> Operands<'_, V> {
        Operands {
            args: &[],
            fields: [Some(&self.from), None],
            indirect: &self.indirect,
        }
    }
}

impl<V> HostStep<V> {
    pub fn operands(&self) -> Operands<'_, V> {
        Operands {
            args: &self.args,
            fields: [self.decision.as_ref(), None],
            indirect: &self.indirect,
        }
    }
}

impl<V> LibraryStep<V> {
    pub fn operands(&self) -> Operands<'_, V> {
        Operands {
            args: &self.args,
            fields: [None, None],
            indirect: &self.indirect,
        }
    }
}

impl<V: Clone> Step<V> {
    pub fn operands(&self) -> Operands<'_, V> {
        match self {
            Self::Launch(step) => step.operands(),
            Self::Transfer(step) => step.operands(),
            Self::Emit(step) => step.operands(),
            Self::Host(step) => step.operands(),
            Self::Library(step) => step.operands(),
        }
    }

    pub fn accesses(&self) -> impl Iterator<Item = &Access<V>> {
        self.operands().accesses()
    }

    /// Calls `change` for each access. A step that is shared is copied first.
    pub fn change_accesses(&mut self, change: impl FnMut(&mut Access<V>)) {
        let (args, fields, indirect) = self.operands_mut();
        let args = args.iter_mut().flat_map(Arg::accesses_mut);
        args.chain(fields.into_iter().flatten())
            .chain(indirect)
            .for_each(change);
    }

    /// Adds an access that is not through an argument.
    pub fn declare(&mut self, access: Access<V>) {
        self.operands_mut().2.push(access);
    }

    fn operands_mut(&mut self) -> OperandsMut<'_, V> {
        match self {
            Self::Launch(step) => {
                let Launch { args, indirect, .. } = Arc::make_mut(step);
                (args, [None, None], indirect)
            }
            Self::Transfer(step) => {
                let Transfer { to, from, indirect } = Arc::make_mut(step);
                let from = match from {
                    TransferInput::Copy(from) => Some(from),
                    TransferInput::Fill(_) => None,
                };
                (&mut [], [from, Some(to)], indirect)
            }
            Self::Emit(step) => {
                let Emit { from, indirect, .. } = Arc::make_mut(step);
                (&mut [], [Some(from), None], indirect)
            }
            Self::Host(step) => {
                let HostStep {
                    args,
                    decision,
                    indirect,
                    ..
                } = Arc::make_mut(step);
                (args, [decision.as_mut(), None], indirect)
            }
            Self::Library(step) => {
                let LibraryStep { args, indirect, .. } = Arc::make_mut(step);
                (args, [None, None], indirect)
            }
        }
    }
}

/// The three fields of [`Operands`], borrowed for writing.
type OperandsMut<'a, V> = (
    &'a mut [Arg<V>],
    [Option<&'a mut Access<V>>; 2],
    &'a mut Vec<Access<V>>,
);

/// Compares one element of memory with an operand of the element's type.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Test<V> {
    pub at: V,
    pub comparison: Comparison,
    pub operand: Operand,
    /// Holds exactly when the comparison does not. For a NaN no other comparison says that.
    pub negated: bool,
}

impl<V> Test<V> {
    pub fn new(at: V, comparison: Comparison, operand: Operand) -> Self {
        Self {
            at,
            comparison,
            operand,
            negated: false,
        }
    }

    pub fn nonzero(at: V, ty: Type) -> Self {
        Self::new(at, Comparison::Ne, Operand::Value(Value { ty, bits: 0 }))
    }

    pub fn window(&self, values: &[Value]) -> Window {
        let window = self.comparison.window(self.operand.eval(values));
        if self.negated {
            window.complement()
        } else {
            window
        }
    }
}
