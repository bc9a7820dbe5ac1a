//! Runs PTX on the CPU, for tests. It shares no code with `kerngraph-ptx`, so it can check that crate.
//!
//! ```
//! use kerngraph_emulator::{Access, Launch, Memory, Module};
//!
//! let memory = Memory::default();
//! let text = ".version 7.4 .target sm_70 .address_size 64
//!     .entry number(.param .u64 out) {
//!         .reg .b32 %i;
//!         .reg .b64 %at;
//!         ld.param.u64 %at, [out];
//!         mov.u32 %i, %tid.x;
//!         mad.wide.u32 %at, %i, 1, %at;
//!         st.global.u8 [%at], %i;
//!     }";
//! let module = Module::load(text, &memory)?;
//! let out = memory.upload(&[0; 4]);
//! let launch = Launch::new([1, 1, 1], [3, 1, 1]).arg(out.to_le_bytes()).seed(7);
//! let mut accesses = Vec::new();
//! module.launch_observed("number", &launch, &mut |access: Access| accesses.push(access))?;
//! assert_eq!(memory.download(out, 4), [0, 1, 2, 0]);
//! assert_eq!(accesses.len(), 3);
//! # Ok::<(), kerngraph_emulator::Error>(())
//! ```
//!
//! One thread runs at a time, until it reaches a barrier or a warp collective. The seed chooses the order
//! of blocks and threads, and what uninitialised memory holds. A thread or block that spins gives way to
//! the others. Approximate instructions give the correctly rounded result, or one close to it.

mod arithmetic;
mod block;
mod decode;
mod float;
mod instruction;
mod launch;
mod lex;
mod memory;
mod module;
mod parse;
mod spaces;
mod thread;

pub use launch::{Access, Launch};
pub use memory::Memory;
pub use module::{Entry, Module, Parameter};

/// Why a module did not load, or a launch did not finish.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    /// The kind of fault.
    pub kind: ErrorKind,
    /// The line of the PTX text, from 1. It is 0 if no line is at fault.
    pub line: u32,
    /// The details.
    pub message: String,
}

/// The kinds of [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// The text is not PTX, or uses a name that it does not declare.
    Syntax,
    /// The entry does not exist, or the shape or the arguments do not suit it.
    InvalidLaunch,
    /// A thread reached an instruction that the emulator lacks.
    Unsupported,
    /// An access left its allocation, or the shared, local or parameter memory.
    OutOfBounds,
    /// An address is not a multiple of the size of the access.
    Misaligned,
    /// Every live thread of a block waits.
    Deadlock,
    /// The live threads of a warp reached an aligned barrier at different instructions.
    DivergentBarrier,
    /// The launch writes a byte that it also loads with `.nc`, `ldu` or `.const`.
    ReadOnlyWritten,
    /// The launch executed more instructions than [`Launch::step_limit`].
    StepLimit,
    /// A thread executed `trap`, or failed an assertion.
    Trap,
}

impl Error {
    fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self {
            kind,
            line: 0,
            message: message.into(),
        }
    }

    fn at(self, line: u32) -> Self {
        Self { line, ..self }
    }
}

impl std::fmt::Display for Error {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.line {
            0 => f.write_str(&self.message),
            line => write!(f, "line {line}: {}", self.message),
        }
    }
}

impl std::error::Error for Error {}

type Result<T> = std::result::Result<T, Error>;
