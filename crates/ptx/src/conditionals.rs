//! Rewrites a kernel that steers a conditional node, so that it stores the value in memory instead.
//!
//! A handle can reach `cudaGraphSetConditional` in any way, so the call stays and the function is
//! defined: it compares the handle with each known one, and stores to the word that goes with it.

use std::fmt::Write;

use crate::generator::{Generator, Request, RequestError};
use crate::module::{Kind, Module};
use crate::prologue::Form;

const SETTER: &str = "cudaGraphSetConditional";

impl Generator {
    /// A module of its own with this kernel, under the same symbol and with no prologue, in which
    /// setting one of these handles stores a `u32` at the address that is paired with it. `None` if the
    /// kernel sets no handle. `address_of` gives the address of a variable in the first module.
    pub fn with_handles_in_memory<E: From<RequestError>>(
        &self,
        entry: usize,
        words: &[(u64, u64)],
        address_of: impl FnMut(&str) -> Result<u64, E>,
    ) -> Result<Option<String>, E> {
        let form = Form::NonWaiting;
        let selection = self.select([Request { entry, form }])?;
        let text = selection.without_prologues().text(address_of)?;
        let module = Module::parse(&text).map_err(|_| RequestError {
            symbol: self.module.entries[entry].name.clone(),
        })?;
        let declared = (module.declarations.iter())
            .find(|it| matches!(it.kind, Kind::Function(None)) && module.text(&it.name) == SETTER)
            .map(|it| &it.span);
        let Some(span) = declared else {
            return Ok(None);
        };
        let name = format!("set{}", self.tag);
        let rest = text[span.end..].trim_start().trim_start_matches(';');
        let [before, rest] = [&text[..span.start], rest].map(|it| it.replace(SETTER, &name));
        Ok(Some([before, definition(&name, words), rest].concat()))
    }
}

fn definition(name: &str, words: &[(u64, u64)]) -> String {
    let mut text = format!(
        ".func {name}(.param .b64 {name}_handle, .param .b32 {name}_value)\n{{\n\
         \t.reg .b64 %handle, %word;\n\t.reg .b32 %value;\n\t.reg .pred %is;\n\
         \tld.param.b64 %handle, [{name}_handle];\n\tld.param.b32 %value, [{name}_value];\n"
    );
    for (handle, word) in words {
        _ = writeln!(
            text,
            "\tsetp.eq.u64 %is, %handle, {handle:#x}U;\n\tmov.u64 %word, {word:#x};\n\
             \t@%is st.global.u32 [%word], %value;"
        );
    }
    text + "\tret;\n}\n"
}
