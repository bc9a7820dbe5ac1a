//! Rewrites a kernel so that the first side of its grid is a number in memory.
//!
//! It is launched with a grid that is at least as large. The blocks past the number return at once,
//! and the others find the number in place of `%nctaid.x`, so a grid-stride loop stays right.

use crate::generator::{Generator, Request, RequestError};
use crate::lex::{Lexer, Span};
use crate::module::Module;
use crate::prologue::Form;

/// Why a kernel cannot be given its grid in memory. It prints as a clause that follows "it".
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum CannotResize {
    /// Only the kernel's own body can name the register that has the number.
    #[error("reads `gridDim.x` in a function that is not inlined")]
    InFunction,
    /// It reads the whole vector, or a register that depends on the grid's size.
    #[error("reads `{0}`")]
    Register(String),
    /// The driver does not find the variable with this symbol.
    #[error("uses the variable `{0}`, which the driver does not find")]
    Variable(String),
    /// It can have no copy in a module of its own.
    #[error("cannot be copied: {0}")]
    NotCopied(String),
}

impl From<RequestError> for CannotResize {
    fn from(error: RequestError) -> Self {
        Self::NotCopied(error.to_string())
    }
}

impl Generator {
    /// A module of its own with this kernel, under the same symbol. It takes one more argument, the
    /// address of a `u32`. `address_of` gives the address of a variable in the first module.
    pub fn with_grid_in_memory(
        &self,
        entry: usize,
        address_of: impl Fn(&str) -> Option<u64>,
    ) -> Result<String, CannotResize> {
        let not_copied = |why: &dyn ToString| CannotResize::NotCopied(why.to_string());
        self.support(entry).map_err(|why| not_copied(why))?;
        let form = Form::NonWaiting;
        let selection = self.select([Request { entry, form }])?.without_prologues();
        let text = selection.text(|symbol| {
            address_of(symbol).ok_or_else(|| CannotResize::Variable(symbol.into()))
        })?;
        let module = Module::parse(&text).map_err(|why| not_copied(&why))?;
        let (kernel, name) = (&module.kernels[0], format!("{}_grid", module.fresh_tag()));

        let mut edits = Vec::new();
        for (register, span) in grid_reads(&text).map_err(|why| not_copied(&why))? {
            match register {
                "%nctaid.x" if kernel.body.span.contains(&span.start) => edits.push((span, &*name)),
                "%nctaid.x" => return Err(CannotResize::InFunction),
                other => return Err(CannotResize::Register(other.into())),
            }
        }
        let whole = &module.declarations[kernel.declaration].span;
        let params = module.text(&kernel.params);
        let mut out = format!(
            "{before}{symbol}(\n\t{params}{comma}.param .u64 {name}_at\n){directives}{{\n\
             \t.reg .b32 {name}, {name}_block;\n\t.reg .b64 {name}_address;\n\t.reg .pred {name}_past;\n\
             \tld.param.u64 {name}_address, [{name}_at];\n\
             \tcvta.to.global.u64 {name}_address, {name}_address;\n\
             \tld.global.u32 {name}, [{name}_address];\n\
             \tmov.u32 {name}_block, %ctaid.x;\n\
             \tsetp.ge.u32 {name}_past, {name}_block, {name};\n\
             \t@{name}_past ret;\n",
            before = &text[..whole.start],
            symbol = module.entries[0].name,
            comma = if params.is_empty() { "" } else { "\t, " },
            directives = module.text(&kernel.directives),
        );
        module.splice(&mut out, kernel.body.span.start + 1..text.len(), edits);
        Ok(out)
    }
}

/// The reads of registers that depend on the first side of the grid.
fn grid_reads(text: &str) -> Result<Vec<(&str, Span)>, crate::ParseError> {
    let (mut lexer, mut reads) = (Lexer::new(text)?, Vec::new());
    while !lexer.peek().text.is_empty() {
        let token = lexer.take()?;
        if matches!(token.text, "%nctaid" | "%nclusterid") {
            match lexer.peek().text {
                ".y" | ".z" | ".w" | ".g" | ".b" | ".a" => {}
                ".x" if token.text == "%nctaid" => {
                    reads.push(("%nctaid.x", token.start..lexer.peek().end()))
                }
                _ => reads.push((token.text, token.span())),
            }
        }
    }
    Ok(reads)
}
