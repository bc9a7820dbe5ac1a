//! Turns a break into a flag, which the rest of the trip and the loop's test read.
//!
//! ```text
//! while r > 1:                    fill(write going, 1)
//!     a()                         while going and r > 1:
//!     if bad:            ->           a()
//!         break                       if bad: fill(write going, 0)
//!     b()                             if going: b()
//! ```

use std::sync::Arc;

use super::inline::Inliner;
use crate::program::{Choice, Span, Statement};
use crate::step::{Access, Mode, Operand, Step, Test, Transfer, TransferInput};
use crate::value::Type;

/// A loop that has a break.
pub(super) struct Breakable {
    /// It is 1 until a break runs.
    going: Span,
    /// The breaks that have been read so far.
    count: usize,
}

impl Breakable {
    pub fn test(&self) -> Test<Span> {
        Test::nonzero(self.going.clone(), Type::U32)
    }
}

/// Where a list of statements may have been left.
pub(super) struct Breaks {
    seen: usize,
    /// The length of the list after each entry that has a break.
    ends: Vec<usize>,
}

impl Breaks {
    pub fn new(around: Option<&Breakable>) -> Self {
        Self {
            seen: around.map_or(0, |it| it.count),
            ends: Vec::new(),
        }
    }

    /// Takes note of the entry that has just been added to `list`.
    pub fn note(&mut self, around: Option<&Breakable>, list: &[Statement]) {
        let count = around.map_or(0, |it| it.count);
        if std::mem::replace(&mut self.seen, count) != count {
            self.ends.push(list.len());
        }
    }
}

impl Inliner<'_> {
    pub fn begin_breakable(&mut self, out: &mut Vec<Statement>) -> Breakable {
        let going = self.word("going", Type::U32);
        let fill = set(&going, 1);
        self.inside_region("begin", |this| out.push(Statement::Step(this.at, fill)));
        Breakable { going, count: 0 }
    }

    pub fn leave_loop(&mut self, out: &mut Vec<Statement>) {
        if let Some(around) = &mut self.breakable {
            around.count += 1;
            out.push(Statement::Step(self.at, set(&around.going, 0)));
        }
    }

    /// Puts the statements between one possible break and the next in a branch of their own.
    pub fn skip_after(&mut self, breaks: Breaks, mut list: Vec<Statement>) -> Vec<Statement> {
        let (Some(around), Some(region)) = (&self.breakable, self.parent) else {
            return list;
        };
        let (test, at) = (around.test(), self.at);
        let parts = Vec::from_iter(breaks.ends.iter().rev().map(|&end| list.split_off(end)));
        for part in parts.into_iter().rev().filter(|part| !part.is_empty()) {
            let location = self.layout.origins[region].location.clone();
            let (origin, id) = (self.enter("after break", &location), self.next_branch());
            list.push(self.branch(origin, id, Choice::If(test.clone()), vec![part]));
        }
        self.at = at;
        list
    }
}

fn set(flag: &Span, value: i128) -> Step<Span> {
    let value = TransferInput::Fill(Operand::Value(Type::U32.integer(value)));
    let to = Access::new(flag.clone(), Mode::Write);
    Step::Transfer(Arc::new(Transfer::new(to, value)))
}
