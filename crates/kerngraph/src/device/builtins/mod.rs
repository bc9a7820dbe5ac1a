//! The kernels of our own, loaded when a plan first needs each.

use std::sync::OnceLock;

use kerngraph_driver::{self as driver, Context, Function};
use kerngraph_ptx as ptx;

use crate::error::{Error, ErrorKind, MapDriverError, Result};

#[derive(Clone, Copy, Debug)]
pub(crate) enum Builtin {
    Nothing,
    Copy,
    Fill,
    Rotate,
    Finish,
    Signal,
    Emit,
    Collect,
    Tally,
    Decide,
    Select,
    Latch,
}

/// In the order of [`Builtin`].
const SYMBOLS: [&str; 12] = [
    "kg_nothing",
    "kg_copy",
    "kg_fill",
    "kg_rotate",
    "kg_finish",
    "kg_signal",
    "kg_emit",
    "kg_collect",
    "kg_tally",
    "kg_decide",
    "kg_select",
    "kg_latch",
];

/// For each builtin that a module has, the plain kernel and its variant.
type Functions = Vec<Option<[Function; 2]>>;

#[derive(Debug, Default)]
pub(crate) struct Builtins {
    common: OnceLock<Functions>,
    conditional: OnceLock<Functions>,
}

impl Builtins {
    /// A builtin, in the form that sets a conditional handle or in the common one.
    pub(crate) fn get(
        &self,
        context: &Context,
        overlap: bool,
        builtin: Builtin,
        sets_handle: bool,
        prologue: bool,
    ) -> Result<&Function> {
        let (cell, text) = match sets_handle {
            true => (&self.conditional, include_str!("conditional.ptx")),
            false => (&self.common, include_str!("builtin.ptx")),
        };
        let loaded = match cell.get() {
            Some(loaded) => loaded,
            None => {
                let loaded = load(context, overlap, text)?;
                cell.get_or_init(|| loaded)
            }
        };
        let forms = loaded[builtin as usize]
            .as_ref()
            .ok_or_else(|| broken(format!("{builtin:?} is missing")))?;
        Ok(&forms[usize::from(prologue)])
    }
}

fn load(context: &Context, overlap: bool, text: &str) -> Result<Functions> {
    let parsed = ptx::Module::parse(text).map_err(broken)?;
    let rewritten = parsed.rewrite(overlap);
    let module = driver::Module::from_ptx(context, &rewritten.text).driver_err()?;
    let forms = |symbol: &str| {
        let known = parsed
            .entries()
            .iter()
            .zip(&rewritten.variants)
            .find(|(entry, _)| entry.name == symbol);
        let Some((_, Ok(variant))) = known else {
            return Ok(None);
        };
        Ok(module
            .function(symbol)
            .driver_err()?
            .zip(module.function(&variant.name).driver_err()?)
            .map(Into::into))
    };
    SYMBOLS.into_iter().map(forms).collect()
}

fn broken(cause: impl std::fmt::Display) -> Error {
    Error::new(
        ErrorKind::Compile,
        format!("kerngraph's own kernels cannot be loaded: {cause}"),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_builtin_takes_a_prologue_and_only_its_own_module_sets_handles() {
        let (common, conditional) = (include_str!("builtin.ptx"), include_str!("conditional.ptx"));
        assert!(!common.contains("cudaGraphSetConditional"));
        for (text, symbols) in [
            (common, &SYMBOLS[..]),
            (conditional, &SYMBOLS[Builtin::Decide as usize..]),
        ] {
            let module = ptx::Module::parse(text).unwrap();
            assert!(
                symbols
                    .iter()
                    .all(|symbol| module.entries().iter().any(|entry| entry.name == *symbol))
            );
            assert!(
                module
                    .rewrite(true)
                    .variants
                    .iter()
                    .all(|variant| variant.as_ref().unwrap().waits)
            );
            // What a driver without programmatic edges gets is no newer than CUDA 11.4.
            let old = module.rewrite(false).text;
            assert!(
                ptx::Module::parse(&old).unwrap().version() <= (7, 4)
                    && !old.contains("griddepcontrol")
            );
        }
    }
}
