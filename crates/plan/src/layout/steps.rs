//! Inlines the steps that run on the device: launches, copies, fills and library steps.

use std::sync::Arc;

use super::inline::Inliner;
use crate::describe::{Base, View};
use crate::launch;
use crate::program::{EVERYTHING, Span, Statement};
use crate::size::Size;
use crate::step::{Access, Launch, LaunchSource, LibraryStep, Mode, Step, Transfer, TransferInput};

impl Inliner<'_> {
    /// `decision` is where a host step that decides a region puts its result.
    pub fn step(&mut self, step: &Step<View>, decision: Option<Span>, out: &mut Vec<Statement>) {
        let declared = step.operands().indirect.iter();
        let mut indirect: Vec<_> = declared
            .filter_map(|access| self.indirect(access))
            .collect();
        if step.accesses().next().is_none() {
            self.layout.roots[EVERYTHING].written = true;
            indirect.push(Access::new(Span::token(EVERYTHING), Mode::Update));
        }
        let step = match step {
            Step::Host(step) => return self.host_step(step, decision, indirect, out),
            Step::Emit(step) => self.emit_step(step, indirect),
            Step::Launch(step) => Some(self.launch(step, indirect)),
            Step::Transfer(step) => self.transfer(step, indirect),
            Step::Library(step) => Some(self.library_step(step, indirect)),
        };
        out.extend(step.map(|step| Statement::Step(self.at, step)));
    }

    fn launch(&mut self, step: &Launch<View>, indirect: Vec<Access<Span>>) -> Step<Span> {
        let (kernel, facts) = (step.kernel.clone(), step.kernel.facts());
        for diagnostic in launch::argument_diagnostics(facts, &step.args) {
            self.report(diagnostic);
        }
        let corrected = self.corrected_arguments(step);
        let args = self.args(corrected.as_ref().unwrap_or(&step.args));
        let mut sized = true;
        let shape = step.shape.map(|size| {
            self.size(size).unwrap_or_else(|| {
                sized = false;
                Size::ONE
            })
        });
        if facts.device != self.layout.target.device {
            self.other_device(&format!("kernel `{}`", facts.name));
        } else if sized {
            self.check_launch(&kernel, &shape);
        }
        Step::Launch(Arc::new(Launch {
            kernel,
            shape,
            args,
            indirect,
            source: LaunchSource::Written,
        }))
    }

    fn transfer(
        &mut self,
        step: &Transfer<View>,
        indirect: Vec<Access<Span>>,
    ) -> Option<Step<Span>> {
        let to = self.access(&step.to);
        let from = match &step.from {
            TransferInput::Copy(from) => self.access(from).map(TransferInput::Copy),
            TransferInput::Fill(value) => self.operand(value).map(TransferInput::Fill),
        };
        let (to, from) = to.zip(from)?;
        if let TransferInput::Copy(from) = &from {
            self.same_bytes("a copy", [&from.at, &to.at]);
            self.disjoint(
                "the source and the destination of a copy",
                [&from.at, &to.at],
            );
        }
        Some(Step::Transfer(Arc::new(Transfer { to, from, indirect })))
    }

    fn library_step(
        &mut self,
        step: &LibraryStep<View>,
        mut indirect: Vec<Access<Span>>,
    ) -> Step<Span> {
        let LibraryStep {
            eager,
            lane,
            device,
            ..
        } = *step;
        if device.is_some_and(|device| device != self.layout.target.device) {
            self.other_device("the imported graph");
        }
        self.layout.library_calls.push(step.call.clone());
        self.layout.calls_host |= eager;
        let token = View::whole(Base::Token(lane), Size::ONE, 1, 1);
        indirect.extend(self.access(&Access::new(token, Mode::Update)));
        let (call, args) = (step.call.clone(), self.args(&step.args));
        Step::Library(Arc::new(LibraryStep {
            call,
            args,
            eager,
            lane,
            device,
            indirect,
        }))
    }
}

/// What a step is called if it has no label.
pub(super) fn default_label(step: &Step<View>) -> &str {
    match step {
        Step::Launch(launch) => &launch.kernel.facts().name,
        Step::Transfer(transfer) => match transfer.from {
            TransferInput::Copy(_) => "copy",
            TransferInput::Fill(_) => "fill",
        },
        Step::Host(_) => "host",
        Step::Emit(_) => "emit",
        Step::Library(_) => "library",
    }
}
