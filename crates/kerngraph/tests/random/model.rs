//! A program as plain data, which the oracle interprets and the builder turns into a graph.
//!
//! Memory is 32-bit words. A new kind of step needs a variant of [`Step`], and an arm in each of
//! `generate`, `oracle` and `build`.

use std::fmt::{self, Debug, Display, Formatter};

/// The greatest value of each of a routine's parameters. All are `u32`, from 0.
pub const PARAMS: [usize; 3] = [4, 4, 24];

/// The words in each buffer, and whether it is pinned. Every program has the same buffers.
pub const BUFFERS: [(usize, bool); 12] = [
    (64, false),
    (64, false),
    (160, false),
    (48, true),
    (48, true),
    (32, false),
    (64, false),
    (64, false),
    (LARGE + 8, false),
    (LARGE + 8, true),
    (HUGE + 8, false),
    (HUGE + 8, false),
];
/// The buffer that all routines name directly.
pub const SHARED: usize = 5;
/// The buffers of which the main routine's slots are given parts, one for each.
pub const POOLS: [usize; 2] = [6, 7];
/// Pairs of buffers between which a transfer of this many words is left to the driver's own node.
pub const BULK: [([usize; 2], usize); 2] = [([8, 9], LARGE), ([10, 11], HUGE)];
const LARGE: usize = (1 << 14) + 8;
const HUGE: usize = (1 << 18) + 8;

/// The number of tokens, each of which keeps the notes in one journal in order.
pub const TOKENS: usize = 2;
/// The number of a library's handles.
pub const LANES: usize = 3;

#[derive(Debug)]
pub struct Program {
    /// The buffers that it uses.
    pub buffers: Vec<usize>,
    /// A routine calls only earlier ones. The last is the main one.
    pub routines: Vec<Routine>,
    pub runs: Vec<Run>,
}

#[derive(Debug)]
pub struct Routine {
    /// The words in each slot. Slots are the first locals.
    pub slots: Vec<usize>,
    pub body: Vec<Step>,
}

#[derive(Clone, Debug)]
pub struct Run {
    /// By routine, the values of the parameters where no call binds them.
    pub params: Vec<[u32; 3]>,
    /// Where each slot of the main routine starts in its pool.
    pub offsets: [usize; 2],
    /// It is launched, and the next run is set up without waiting for it.
    pub queued: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Root {
    Buffer(usize),
    /// A slot, temporary or trip index of the routine.
    Local(usize),
}

/// `base + scale * param`.
#[derive(Clone, Copy)]
pub struct Amount {
    pub base: usize,
    pub scale: usize,
    pub param: usize,
}

#[derive(Clone, Copy)]
pub struct Place {
    pub root: Root,
    pub start: Amount,
    pub len: Amount,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Type {
    U8,
    I8,
    U16,
    I16,
    U32,
    I32,
    U64,
    I64,
    F32,
    F64,
}

#[derive(Clone, Copy, Debug)]
pub enum Operand {
    /// The low bytes of these bits.
    Value(Type, u64),
    Param(usize),
}

/// What a [`Mix`] does to each word that it may write.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Op {
    Update,
    /// Updates, but only takes one from the first word, down to zero.
    Countdown,
    Write,
    /// Writes every other word, and leaves the rest.
    Sparse,
    /// Writes numbers below this one.
    Below(u32),
}

/// Hashes two ranges into a third.
#[derive(Clone, Copy, Debug)]
pub struct Mix {
    pub op: Op,
    pub to: Place,
    pub from: [Place; 2],
    pub salt: Amount,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Entry {
    Plain,
    /// Takes its addresses in a built argument.
    Built,
    /// Reads all of its first source before a barrier. As one block, it may overwrite that source.
    Barrier,
}

#[derive(Clone, Copy, Debug)]
pub struct Launch {
    pub entry: Entry,
    pub blocks: Amount,
    pub threads: usize,
    /// It takes the place of `blocks`.
    pub blocks_from: Option<ByteSize>,
    pub unmodified: bool,
    pub cooperative: bool,
}

/// The first byte of a place, divided and rounded up.
#[derive(Clone, Copy, Debug)]
pub struct ByteSize {
    pub at: Place,
    pub divisor: usize,
}

/// How a library does a [`Mix`].
#[derive(Clone, Copy, Debug)]
pub struct Way {
    pub kind: Kind,
    pub staging: Staging,
    pub lane: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Captured,
    WarmedUp,
    /// Captured, with a node that no conditional node can hold.
    WithHostNode,
    Eager,
    /// For these two the ranges and the salt are fixed.
    Imported,
    Adopted,
}

/// Where a library copies the first source before it reads it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Staging {
    None,
    /// Memory of its lane's, so steps of one lane that overlap change bits.
    Workspace,
    /// Memory from `cuMemAllocAsync`.
    Scratch,
}

/// Hashes a number into a journal that no step declares, so only a token can keep notes in order.
#[derive(Clone, Copy, Debug)]
pub struct Note {
    pub journal: usize,
    /// Zero starts the journal afresh.
    pub salt: u32,
    /// Without its token the step declares nothing at all.
    pub token: bool,
    pub copy_to: Option<Place>,
}

#[derive(Clone, Copy, Debug)]
pub enum Comparison {
    Eq,
    Ne,
    Lt,
    Le,
    Gt,
    Ge,
}

/// What decides a region. An element is at the start of its place.
#[derive(Clone, Debug)]
pub enum Choice {
    Element(Place, Type),
    /// Not for a switch.
    Compare(Place, Comparison, Operand),
    /// The first word that a host step writes.
    Host(Mix),
    /// The rest are not for a switch either.
    Elements([Place; 2], Comparison, Type),
    Not(Box<Choice>),
    And(Box<[Choice; 2]>),
    Or(Box<[Choice; 2]>),
}

#[derive(Debug, Default)]
pub struct Loop {
    pub condition: Option<Choice>,
    pub test_last: bool,
    pub limit: Option<Amount>,
    /// For a loop with no condition.
    pub trips_from: Option<ByteSize>,
    pub expected: Option<u64>,
    pub rings: Vec<Vec<Place>>,
    pub count_into: Option<Place>,
    pub hit_limit_into: Option<Place>,
    /// The local that is its trip index.
    pub index: Option<usize>,
}

#[derive(Debug)]
pub enum Step {
    Launch(Mix, Launch),
    Host(Mix),
    Library(Mix, Way),
    Note(Note),
    Copy {
        to: Place,
        from: Place,
    },
    Fill(Place, Operand),
    Emit(Place),
    Temp {
        local: usize,
        len: Amount,
    },
    /// One arm or two.
    If(Choice, Vec<Vec<Step>>),
    Switch(Choice, Vec<Vec<Step>>),
    Loop(Box<Loop>, Vec<Step>),
    Break,
    Call {
        routine: usize,
        slots: Vec<Place>,
        params: [Option<Amount>; 3],
    },
}

impl Amount {
    pub fn value(self, params: &[u32; 3]) -> usize {
        self.base + self.scale * params[self.param] as usize
    }

    pub fn most(self) -> usize {
        self.base + self.scale * PARAMS[self.param]
    }
}

impl From<usize> for Amount {
    fn from(base: usize) -> Self {
        Self {
            base,
            scale: 0,
            param: 0,
        }
    }
}

impl Place {
    pub fn new(root: Root, start: usize, len: usize) -> Self {
        Self {
            root,
            start: start.into(),
            len: len.into(),
        }
    }

    /// Whether the two share a word for any values of the parameters.
    pub fn meets(&self, other: &Self) -> bool {
        self.root == other.root && self.start.base < other.end() && other.start.base < self.end()
    }

    pub fn end(&self) -> usize {
        self.start.most() + self.len.most()
    }
}

impl Type {
    pub fn words(self) -> usize {
        if matches!(self, Self::U64 | Self::I64 | Self::F64) {
            2
        } else {
            1
        }
    }
}

impl Operand {
    pub fn ty(self) -> Type {
        match self {
            Self::Value(ty, _) => ty,
            Self::Param(_) => Type::U32,
        }
    }
}

/// Evaluates `$body` with `$T` as the Rust type of an integer [`Type`], or `$float` for the others.
macro_rules! with_type {
    ($ty:expr, $T:ident => $body:expr) => {
        $crate::model::with_type!($ty, $T => $body, $body)
    };
    ($ty:expr, $T:ident => $body:expr, $float:expr) => {{
        use $crate::model::Type;
        match $ty {
            Type::U8 => { type $T = u8; $body }
            Type::I8 => { type $T = i8; $body }
            Type::U16 => { type $T = u16; $body }
            Type::I16 => { type $T = i16; $body }
            Type::U32 => { type $T = u32; $body }
            Type::I32 => { type $T = i32; $body }
            Type::U64 => { type $T = u64; $body }
            Type::I64 => { type $T = i64; $body }
            Type::F32 => { #[allow(dead_code)] type $T = f32; $float }
            Type::F64 => { #[allow(dead_code)] type $T = f64; $float }
        }
    }};
}
pub(crate) use with_type;

/// The low bytes of some bits, as a number.
pub fn from_bits<T: bytemuck::Pod>(bits: u64) -> T {
    bytemuck::pod_read_unaligned(&bits.to_le_bytes()[..size_of::<T>()])
}

impl Debug for Amount {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match *self {
            Self { base, scale: 0, .. } => write!(f, "{base}"),
            Self { base, scale, param } => write!(f, "{base}+{scale}*p{param}"),
        }
    }
}

impl Debug for Place {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self.root {
            Root::Buffer(index) => write!(f, "b{index}")?,
            Root::Local(index) => write!(f, "l{index}")?,
        }
        write!(f, "[{:?}; {:?}]", self.start, self.len)
    }
}

impl Display for Program {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        for (index, routine) in self.routines.iter().enumerate() {
            writeln!(
                f,
                "routine {index}, with slots of {:?} words",
                routine.slots
            )?;
            print(f, &routine.body, 2)?;
        }
        self.runs.iter().try_for_each(|run| writeln!(f, "{run:?}"))
    }
}

fn print(f: &mut Formatter<'_>, steps: &[Step], indent: usize) -> fmt::Result {
    for step in steps {
        let (head, arms) = match step {
            Step::If(choice, arms) => (format!("If {choice:?}"), &arms[..]),
            Step::Switch(choice, arms) => (format!("Switch {choice:?}"), &arms[..]),
            Step::Loop(how, body) => (format!("{how:?}"), std::slice::from_ref(body)),
            _ => (format!("{step:?}"), &[][..]),
        };
        writeln!(f, "{:indent$}{head}", "")?;
        for (index, arm) in arms.iter().enumerate() {
            if arms.len() > 1 {
                writeln!(f, "{:indent$}arm {index}", "")?;
            }
            print(f, arm, indent + 2)?;
        }
    }
    Ok(())
}
