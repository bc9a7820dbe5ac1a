//! The code that a variant runs first, and the argument that steers it.
//!
//! The full prologue serves every use, chosen by its argument, so one variant of a kernel serves most
//! launches of it. The code is in `prologue.ptx`. It lies between one kernel's end and the next one's
//! start, so the usual ways through it do all their work before the wait. Read the machine code,
//! and run the benchmarks, after any change to it.

use bytemuck::{Pod, Zeroable};

/// Which prologue a variant has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Form {
    /// The full prologue, which waits for its producer. The kernel's read-only loads become ordinary.
    Waiting,
    /// The full prologue without the wait and the trigger.
    NonWaiting,
    /// Waits, and then returns if there is a [`Prologue::parent_predicate`] and that is 0. It ignores
    /// the other fields. It is for large grids, in which every block pays for a prologue.
    ShortWaiting,
    /// The same without the wait. It must be given a parent predicate.
    ShortNonWaiting,
    /// The waiting form, for a launch of one thread. Wherever that would end, skipped or not, it goes
    /// on to an [epilogue](crate::Selection::with_epilogue), whose arguments follow the prologue's.
    WithEpilogue,
    /// The same with a second epilogue, which needs a later driver.
    WithEnabler,
}

impl Form {
    /// Every form, in the order of their numbers.
    pub const ALL: [Self; 6] = [
        Self::Waiting,
        Self::NonWaiting,
        Self::ShortWaiting,
        Self::ShortNonWaiting,
        Self::WithEpilogue,
        Self::WithEnabler,
    ];

    /// Whether it may follow a programmatic edge.
    pub fn waits(self) -> bool {
        matches!(self, Self::Waiting | Self::ShortWaiting) || self.has_epilogue()
    }

    /// Whether the kernel goes on to an epilogue.
    pub fn has_epilogue(self) -> bool {
        matches!(self, Self::WithEpilogue | Self::WithEnabler)
    }

    /// The full prologue, with or without the wait.
    pub fn full(waits: bool) -> Self {
        if waits {
            Self::Waiting
        } else {
            Self::NonWaiting
        }
    }
}

/// The last argument of a variant. All zeros mean "just run".
///
/// Every thread computes the same *predicate*, and returns at once if it is 0:
///
/// 1. It starts as the `u32` at `parent_predicate`, or `u32::MAX` without one.
/// 2. With a width, the number at `value` is shifted to the top of 64 bits, and the predicate
///    becomes 0 unless that, less `low` and wrapping, is at most `span`.
/// 3. With [`DECREMENT`](Self::DECREMENT), a predicate above 0 goes down by one.
///
/// Nothing may change the parent predicate or the value while the kernel runs, its own `store`
/// included: threads that disagree would hang at a barrier.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct Prologue {
    /// The address of the predicate of the enclosing region or the previous trip, or 0.
    pub parent_predicate: u64,
    /// The address of the number to test. Unused if the width is 0.
    pub value: u64,
    /// Where the grid's first thread stores the predicate as a `u32`, or 0.
    pub store: u64,
    /// The first of the shifted values that pass.
    pub low: u64,
    /// How many more pass after `low`.
    pub span: u64,
    /// The value's width and the constants of this type. All other bits must be 0.
    pub flags: u64,
    /// Where the grid's first thread stores `%globaltimer` after the wait, or 0. The lowest bit is
    /// replaced by whether the predicate is above 0.
    pub timestamp: u64,
}

impl Prologue {
    /// The bits of `flags` that hold the value's width in bytes: 1, 2, 4, 8, or 0 for no test.
    pub const WIDTH: u64 = 15;
    /// If the shifted value's top bit is set, invert the others: floats then order as `i64` does.
    pub const FLOAT: u64 = 16;
    /// Count the predicate down, as a limit on trips does.
    pub const DECREMENT: u64 = 32;
    /// Read the parent predicate and the value before the wait. No kernel that may still be running
    /// may write them.
    pub const EARLY: u64 = 64;
    /// Let dependent kernels start as soon as the guard is passed.
    pub const TRIGGER: u64 = 128;
    /// Store the time at `timestamp`.
    pub const TIMESTAMP: u64 = 256;
    /// Work the predicate out. Without this it is above 0, and is not stored.
    pub const GUARDED: u64 = 512;
}

/// Appends the prologue that reads the parameter `param`. It is a block of its own, so its
/// registers and label cannot collide with the kernel's. `skip` is the instruction that skips the kernel.
pub(crate) fn emit(out: &mut String, param: &str, form: Form, skip: &str) {
    let text = match form {
        Form::ShortWaiting | Form::ShortNonWaiting => include_str!("short_prologue.ptx"),
        _ => include_str!("prologue.ptx"),
    };
    for line in text.lines() {
        let (code, comment) = line.split_once("//").unwrap_or((line, ""));
        if !code.trim().is_empty() && (form.waits() || comment.trim() != "waiting only") {
            out.push('\n');
            out.push_str(
                &code
                    .trim_end()
                    .replace("ret;", &format!("{skip};"))
                    .replace("PROLOGUE", param),
            );
        }
    }
    out.push('\n');
}
