//! Checks what a launch declares against what its kernel's PTX does.

use super::inline::Inliner;
use crate::describe::View;
use crate::diagnostic::Diagnostic;
use crate::program::CONTROL;
use crate::size::Size;
use crate::step::{Arg, Launch, Mode};

impl Inliner<'_> {
    /// The arguments of a launch, with each that is declared as read and may be written declared as updated.
    /// `None` if there is no such argument.
    pub fn corrected_arguments(&mut self, launch: &Launch<View>) -> Option<Vec<Arg<View>>> {
        let facts = launch.kernel.facts();
        if let [first, ..] = &facts.duplicate_variables[..] {
            self.warn(Diagnostic::new(
                format!(
                    "kernel `{}` is from loaded PTX, which has a `{first}` of its own: it does not see what the program puts in its `{first}`",
                    facts.name
                ),
                "pass the program's own `__global__` function instead, which is as fast; or set the module's `variable`",
            ).code("duplicate-variable"));
        }
        let (name, uses) = (&facts.name, facts.ptx.as_ref()?.analysis().uses());
        if uses.uses_dynamic_shared && launch.shape.shared_bytes == Size::ZERO {
            self.warn(
                Diagnostic::new(
                    format!(
                        "kernel `{name}` uses dynamic shared memory, and its launch gives it none"
                    ),
                    "give the shape the bytes that its `extern __shared__` array needs",
                )
                .code("no-dynamic-shared"),
            );
        }
        let mut corrected = None;
        for pointer in uses.pointers.iter().filter(|it| it.offset == 0) {
            let (Some(site), Some(Arg::Pointer(access))) =
                (&pointer.written, launch.args.get(pointer.param))
            else {
                continue;
            };
            let span = (access.mode == Mode::Read).then(|| self.touch(&access.at, Mode::Read));
            let Some(span) = span.flatten() else { continue };
            let message = format!(
                "argument {} of `{name}`, `{}`, is declared as read, but the kernel may write it by {site}",
                pointer.param + 1,
                self.layout.root(span.root).name,
            );
            let warning = |help| Diagnostic::new(message, help).code("undeclared-write");
            // A trip index cannot be written, and a stepwise run looks for such writes itself.
            if span.root == CONTROL || self.layout.options.stepwise {
                self.warn(warning("pass memory that it may write"));
                continue;
            }
            self.warn(warning(
                "it is ordered as if it were written; declare it with `write` or `update`",
            ));
            let args: &mut Vec<_> = corrected.get_or_insert_with(|| launch.args.clone());
            if let Arg::Pointer(access) = &mut args[pointer.param] {
                access.mode = Mode::Update;
            }
        }
        corrected
    }
}
