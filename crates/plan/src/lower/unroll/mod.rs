//! The unroll pass writes each region out in the form that the choose pass has decided on.
//!
//! A loop becomes copies of its body, and a branch becomes its arms. What may be skipped is wrapped
//! in a [`GuardScope`], and the guard pass then decides how each kernel in it learns that. With one
//! copy peeled and two in a round:
//!
//! ```text
//! while x > 1:            guarded by x > 1: halve(update x)
//!     halve(update x)     latch, then a while node:
//!                     ->      halve(update x)
//!                             guarded by x > 1 and the trip limit: halve(update x)
//!                             latch
//! ```

mod branches;
mod in_kernel;
mod library;
mod loops;

use std::sync::Arc;

use index_vec::IndexVec;
use rustc_hash::FxHashMap;

use self::loops::BodyCopy;
use super::choose::uses_transfer_node;
use crate::ids::{CaptureId, OriginId, TimerId};
use crate::ir::{
    CaptureKey, Control, GuardScope, Helper, Item, Op, PlannedCapture, Region, RegionKind, Sink,
    Task,
};
use crate::pass::Context;
use crate::program::{Span, Statement};
use crate::reason::Decisions;
use crate::step::Step;
use crate::timer::Mark;

struct Unroller<'a> {
    cx: Context<'a>,
    decisions: &'a Decisions,
    /// The copies of loop bodies around the next item, outermost first.
    copies: Vec<BodyCopy<'a>>,
    captures: IndexVec<CaptureId, PlannedCapture>,
    capture_ids: FxHashMap<CaptureKey, CaptureId>,
    out: Vec<Item>,
}

/// Returns the tree, and the library steps in it.
pub(super) fn unroll(
    cx: Context<'_>,
    decisions: &Decisions,
) -> (Vec<Item>, IndexVec<CaptureId, PlannedCapture>) {
    let (copies, captures, capture_ids, out) = Default::default();
    let mut unroller = Unroller {
        cx,
        decisions,
        copies,
        captures,
        capture_ids,
        out,
    };
    unroller.statements(&cx.layout.body);
    (unroller.out, unroller.captures)
}

impl<'a> Unroller<'a> {
    fn statements(&mut self, statements: &'a [Statement]) {
        for statement in statements {
            match statement {
                Statement::Step(origin, step) => self.step(*origin, step),
                Statement::Branch(branch) => self.branch(branch),
                Statement::Loop(l) => self.repetition(l),
                Statement::StartTimer(timer) => self.mark(*timer, false),
                Statement::EndTimer(timer) => self.mark(*timer, true),
            }
        }
    }

    fn push(&mut self, origin: OriginId, task: impl Into<Task>) {
        self.out.push(Item::Task(origin, task.into()));
    }

    fn mark(&mut self, timer: TimerId, end: bool) {
        let footprint = Arc::default();
        self.push(
            self.cx.layout.timers[timer].origin,
            Helper::Mark(Mark {
                timer,
                end,
                footprint,
            }),
        );
    }

    fn step(&mut self, origin: OriginId, step: &Step<Span>) {
        let task = match self.relocated_step(step) {
            Step::Launch(launch) => Op::Launch(launch).into(),
            Step::Transfer(transfer) if uses_transfer_node(self.cx.layout, &transfer, false) => {
                Op::TransferNode(transfer).into()
            }
            Step::Transfer(transfer) => Op::TransferKernel(transfer).into(),
            Step::Emit(emit) => Op::Emit(emit).into(),
            Step::Host(step) => Task::Host(step),
            Step::Library(step) => return self.library_step(origin, step),
        };
        self.push(origin, task);
    }

    /// The items that `body` adds, as a list of their own.
    fn list(&mut self, body: impl FnOnce(&mut Self)) -> Vec<Item> {
        let outer = std::mem::take(&mut self.out);
        body(self);
        std::mem::replace(&mut self.out, outer)
    }

    fn guarded(&mut self, origin: OriginId, scope: GuardScope) {
        self.out.push(Item::Guarded(origin, Box::new(scope)));
    }

    /// Adds a region that is steered by the helper which `setter` makes. With a `host` word, and
    /// whether it may launch ahead, the host drives it. Otherwise it is a conditional node.
    fn region(
        &mut self,
        origin: OriginId,
        kind: RegionKind,
        host: Option<(Span, bool)>,
        setter: impl FnOnce(Sink) -> Helper,
        bodies: Vec<Vec<Item>>,
    ) {
        let control = match host {
            Some((word, ahead)) => {
                self.push(origin, setter(Sink::Word(word.clone())));
                Control::Host { word, ahead }
            }
            None => Control::Device(setter(Sink::Handle)),
        };
        self.out.push(Item::Region(
            origin,
            Box::new(Region {
                kind,
                control,
                bodies,
            }),
        ));
    }
}
