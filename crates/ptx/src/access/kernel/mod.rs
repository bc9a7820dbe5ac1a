//! The part of the analysis that is done once for a kernel.

mod decode;
mod effects;
mod functions;
mod program;
mod provenance;
mod slice;
mod tracing;

use std::sync::Arc;

pub(super) use decode::{IntType, OpInput, Operation, Relation, ScalarOp};
pub(super) use effects::AccessMode;
pub(crate) use functions::SymbolIndex;
pub(super) use program::{AddressProgram, ProgramStep};

use super::Site;
use crate::Module;
use functions::KernelFunctions;

/// A value that addresses derive from.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum PointerRoot {
    Parameter {
        param: usize,
        offset: u32,
    },
    Variable {
        symbol: String,
        bytes: Option<u64>,
        /// Whether it is one of the compiler's own constants.
        immutable: bool,
    },
}

/// An instruction that may access global or constant memory.
#[derive(Debug)]
pub(super) struct GlobalAccess {
    pub site: Arc<Site>,
    pub mode: AccessMode,
    /// What its address may derive from, as indices into [`KernelAccesses::roots`].
    pub roots: Vec<usize>,
    /// Whether the address may also come from elsewhere.
    pub untraced: bool,
    /// Its index among the kernel's own instructions, if its address can be computed from them.
    pub inst: Option<usize>,
}

#[derive(Debug, Default)]
pub(super) struct KernelAccesses {
    pub accesses: Vec<GlobalAccess>,
    pub roots: Vec<PointerRoot>,
    pub uses_dynamic_shared: bool,
}

impl KernelAccesses {
    /// Whether an access only reads what no program writes, so that no footprint needs it.
    pub fn reads_only_constants(&self, access: &GlobalAccess) -> bool {
        let is_constant = |&root: &usize| matches!(self.roots[root], PointerRoot::Variable { immutable, .. } if immutable);
        !access.untraced && !access.mode.writes && access.roots.iter().all(is_constant)
    }

    /// Adds an access that may read and write anything.
    fn add_unknown(&mut self, instruction: String) {
        self.accesses.push(GlobalAccess {
            site: Arc::new(Site {
                instruction,
                source: None,
            }),
            mode: AccessMode::ANY,
            roots: Vec::new(),
            untraced: true,
            inst: None,
        });
    }
}

pub(super) fn analyse(
    module: &Module<'_>,
    entry: usize,
) -> (KernelAccesses, Option<AddressProgram>) {
    if entry >= module.entries().len() || module.header.address_size != Some(64) {
        let mut kernel = KernelAccesses::default();
        kernel.add_unknown(".entry".to_owned());
        return (kernel, None);
    }
    let functions = KernelFunctions::new(module, entry);
    let mut kernel = tracing::trace(&functions);
    let irregular = functions.code.iter().find_map(|it| it.irregular.as_ref());
    if let Some(span) = irregular {
        let words = module.text(span).split_whitespace();
        kernel.add_unknown(words.take(1).flat_map(str::chars).take(40).collect());
        return (kernel, None);
    }
    let program = slice::extract(&functions, &kernel);
    (kernel, program)
}
