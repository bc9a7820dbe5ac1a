//! Inlines host and emit steps.
//!
//! A closure can only be given pinned memory. So each device range of a host step gets a place in
//! the mailbox, a copy there before the step and, if it is written, a copy back after it. Later
//! passes order those copies like any others.

use std::sync::Arc;

use super::inline::Inliner;
use crate::describe::View;
use crate::limits;
use crate::program::{EMITTED, MAILBOX, Span, Statement};
use crate::size::Size;
use crate::step::{Access, Arg, Emit, HostStep, Mode, Step, Transfer, TransferInput};
use crate::target::Space;

/// The least size of the emit ring.
const RING_BYTES: u64 = 1 << 18;

impl Inliner<'_> {
    pub fn host_step(
        &mut self,
        step: &HostStep<View>,
        decision: Option<Span>,
        mut indirect: Vec<Access<Span>>,
        out: &mut Vec<Statement>,
    ) {
        self.layout.calls_host = true;
        let mut args = self.args(&step.args);
        let mut slices: Vec<_> = args.iter().flat_map(Arg::accesses).collect();
        slices.sort_by_key(|slice| (slice.at.root, slice.at.hull.start));
        for (at, a) in slices.iter().enumerate() {
            let near =
                |b: &&&Access<Span>| b.at.root == a.at.root && b.at.hull.start < a.at.hull.end;
            for b in slices[at + 1..]
                .iter()
                .take_while(near)
                .filter(|b| a.mode.writes() || b.mode.writes())
            {
                self.disjoint(
                    "a slice that a host step writes and another of its slices",
                    [&a.at, &b.at],
                );
            }
        }
        let origin = self.at;
        let mut afterwards = Vec::new();
        for arg in &mut args {
            let Arg::Pointer(Access { at, mode }) = arg else {
                continue;
            };
            if self.layout.space(at.root) == Space::Pinned {
                continue;
            }
            let staged = self.stage(at);
            let device = std::mem::replace(at, staged.clone());
            let copy = |to: &Span, from: &Span, mode| {
                let (to, from) = (
                    Access::new(to.clone(), Mode::Write),
                    Access::new(from.clone(), mode),
                );
                let copy = Transfer::new(to, TransferInput::Copy(from));
                Statement::Step(origin, Step::Transfer(Arc::new(copy)))
            };
            out.push(copy(
                &staged,
                &device,
                if *mode == Mode::Write {
                    Mode::Carry
                } else {
                    Mode::Read
                },
            ));
            afterwards.extend(mode.writes().then(|| copy(&device, &staged, Mode::Read)));
        }
        indirect.push(Access::new(Span::token(EMITTED), Mode::Read));
        let decision = decision.map(|at| Access::new(at, Mode::Write));
        let step = HostStep {
            call: step.call.clone(),
            args,
            decision,
            indirect,
        };
        out.push(Statement::Step(origin, Step::Host(Arc::new(step))));
        out.append(&mut afterwards);
    }

    /// A place in the mailbox for a span. Steps that take the same fixed span share one.
    fn stage(&mut self, span: &Span) -> Span {
        let key = (span.root, span.hull.start, span.hull.end);
        let most = span
            .bytes
            .constant()
            .map_or(span.max_bytes(), |bytes| bytes as u64);
        let shared = self.staging.get(&key).copied().filter(|_| span.is_fixed());
        let offset = shared.unwrap_or_else(|| self.reserve(MAILBOX, most, limits::ALIGN));
        if span.is_fixed() {
            self.staging.insert(key, offset);
        }
        Span {
            root: MAILBOX,
            offset: Size::of(offset),
            bytes: span.bytes.clone(),
            hull: offset..offset.saturating_add(most),
        }
    }

    pub fn emit_step(
        &mut self,
        step: &Emit<View>,
        mut indirect: Vec<Access<Span>>,
    ) -> Option<Step<Span>> {
        self.layout.calls_host = true;
        let from = self.access(&step.from)?;
        let bytes = from
            .at
            .max_bytes()
            .min(self.layout.max_value(&from.at.bytes).max(0) as u64);
        if bytes > limits::EMIT {
            self.refuse(
                format!(
                    "an emit step hands over up to {bytes} bytes; the limit is {}",
                    limits::EMIT
                ),
                "emit a smaller range, or use a host step",
            );
            return None;
        }
        self.largest_emit = self.largest_emit.max(Some(bytes));
        indirect.push(Access::new(Span::token(EMITTED), Mode::Update));
        Some(Step::Emit(Arc::new(Emit {
            call: step.call.clone(),
            from,
            indirect,
        })))
    }

    /// Gives the emit ring room for several of the largest records.
    pub fn reserve_ring(&mut self) {
        if let Some(largest) = self.largest_emit {
            let bytes = (4 * largest).next_power_of_two().max(RING_BYTES);
            let start = self.reserve(MAILBOX, bytes, limits::ALIGN);
            self.layout.emit_ring = Some(start..start.saturating_add(bytes));
        }
    }
}
