//! The kernels of our own, loaded when a plan first needs each.

use std::sync::OnceLock;

use kerngraph_driver::{Context, Function, Module};
use kerngraph_ptx::{Form, Generator, Request};

use super::variants::PtxModule;
use crate::error::{Error, ErrorKind, MapDriverError, Result};

#[derive(Clone, Copy, Debug)]
pub(crate) enum Builtin {
    Enable,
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
const SYMBOLS: [&str; 13] = [
    "kg_enable",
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
    enabler: OnceLock<Functions>,
    sampler: OnceLock<Function>,
}

impl Builtins {
    /// The kernel of `sample.ptx`.
    pub(crate) fn sampler(&self, context: &Context) -> Result<&Function> {
        if let Some(loaded) = self.sampler.get() {
            return Ok(loaded);
        }
        let module = Module::from_ptx(context, include_str!("sample.ptx")).driver_err()?;
        let function = module.function("kg_sample").driver_err()?;
        let function = function.ok_or_else(|| broken("the sampler is missing"))?;
        Ok(self.sampler.get_or_init(|| function))
    }

    /// A builtin, in the form that sets a conditional handle or in the common one.
    pub(crate) fn get(
        &self,
        context: &Context,
        dependent_launch: bool,
        builtin: Builtin,
        sets_handle: bool,
        has_prologue: bool,
    ) -> Result<&Function> {
        let (cell, text) = match sets_handle {
            _ if matches!(builtin, Builtin::Enable) => (&self.enabler, include_str!("enable.ptx")),
            true => (&self.conditional, include_str!("conditional.ptx")),
            false => (&self.common, include_str!("builtin.ptx")),
        };
        let loaded = match cell.get() {
            Some(loaded) => loaded,
            None => {
                let loaded = load(context, dependent_launch, text)?;
                cell.get_or_init(|| loaded)
            }
        };
        let forms = loaded[builtin as usize]
            .as_ref()
            .ok_or_else(|| broken(format!("{builtin:?} is missing")))?;
        Ok(&forms[usize::from(has_prologue)])
    }
}

/// All variants of a module of ours are compiled at once. They are few and small, and one text for
/// all plans is one that the driver's cache already has.
fn load(context: &Context, dependent_launch: bool, text: &str) -> Result<Functions> {
    let generator = Generator::new(text, dependent_launch).map_err(broken)?;
    let module = PtxModule::load(context, generator).driver_err()?;
    let entries = module.generator.module().entries();
    let form = Form::full(dependent_launch);
    module.compile((0..entries.len()).map(|entry| Request { entry, form }))?;
    let forms = |symbol: &str| {
        let Some((native, at)) = module
            .native
            .as_ref()
            .zip(entries.iter().position(|entry| entry.name == symbol))
        else {
            return Ok(None);
        };
        Ok(native
            .function(symbol)
            .driver_err()?
            .zip(module.variant(Request { entry: at, form }).cloned())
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
    use kerngraph_ptx as ptx;

    use super::*;

    #[test]
    fn every_builtin_takes_a_prologue_and_only_its_own_module_sets_handles() {
        let (common, conditional) = (include_str!("builtin.ptx"), include_str!("conditional.ptx"));
        assert!(!common.contains("cudaGraphSetConditional"));
        for (text, symbols) in [
            (include_str!("enable.ptx"), &SYMBOLS[..1]),
            (common, &SYMBOLS[1..]),
            (conditional, &SYMBOLS[Builtin::Decide as usize..]),
        ] {
            let generated = |waits| {
                let generator = Generator::new(text, waits).unwrap();
                let entries = generator.module().entries();
                assert!(
                    symbols
                        .iter()
                        .all(|symbol| entries.iter().any(|entry| entry.name == *symbol))
                );
                let selection = generator.select((0..entries.len()).map(|entry| Request {
                    entry,
                    form: Form::full(waits),
                }));
                selection.unwrap().text(|_| Err(())).unwrap()
            };
            assert!(generated(true).contains("griddepcontrol"));
            // What a driver without programmatic edges gets is no newer than CUDA 11.4.
            for old in [text, &generated(false)] {
                assert!(
                    ptx::Module::parse(old).unwrap().version() <= (7, 4)
                        && !old.contains("griddepcontrol")
                );
            }
        }
    }
}
