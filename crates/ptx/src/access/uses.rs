//! What a kernel reads and writes through, whatever its arguments are.

use std::collections::BTreeMap;

use super::kernel::{GlobalAccess, KernelAccesses, PointerRoot};

/// The pointers and variables that a kernel's accesses to global memory derive from.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Uses {
    /// Each 8-byte word of a parameter that an address derives from, in order. PTX does not tell
    /// pointers from integers, so a 64-bit integer that is added to a pointer unscaled is listed too.
    pub pointers: Vec<PointerUse>,
    /// The module's `.global` and `.const` variables that an address derives from, by name.
    pub variables: Vec<VariableUse>,
    /// A read whose address does not come only from the above: through a loaded pointer, by an
    /// unknown instruction, or in an indirect or external call.
    pub untraced_read: Option<Site>,
    /// The same for a write.
    pub untraced_write: Option<Site>,
    /// Whether it names an `.extern .shared` array.
    pub uses_dynamic_shared: bool,
}

/// The accesses through one pointer in a parameter. An atomic is both a read and a write.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PointerUse {
    /// The index of the parameter.
    pub param: usize,
    /// The pointer's offset in the parameter.
    pub offset: u32,
    /// The first instruction that may read through it.
    pub read: Option<Site>,
    /// The first instruction that may write through it.
    pub written: Option<Site>,
}

/// The accesses to one variable of the module.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct VariableUse {
    /// The symbol, mangled if the source was C++.
    pub symbol: String,
    /// The first instruction that may read it.
    pub read: Option<Site>,
    /// The first instruction that may write it.
    pub written: Option<Site>,
}

/// An instruction that accesses memory.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Site {
    /// The opcode with its qualifiers, such as `st.global.f32`.
    pub instruction: String,
    /// The file and line that it was compiled from, if the PTX says.
    pub source: Option<(String, u32)>,
}

impl std::fmt::Display for Site {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "`{}`", self.instruction)?;
        match &self.source {
            Some((file, line)) => write!(f, " at {file}:{line}"),
            None => Ok(()),
        }
    }
}

#[derive(Default)]
struct FirstSites {
    read: Option<Site>,
    written: Option<Site>,
}

impl FirstSites {
    fn note(&mut self, access: &GlobalAccess) {
        let site = || Site::clone(&access.site);
        if access.mode.reads {
            self.read.get_or_insert_with(site);
        }
        if access.mode.writes {
            self.written.get_or_insert_with(site);
        }
    }
}

impl Uses {
    pub(super) fn new(kernel: &KernelAccesses) -> Self {
        let (mut traced, mut untraced) = (BTreeMap::new(), FirstSites::default());
        for access in &kernel.accesses {
            for &root in &access.roots {
                let sites: &mut FirstSites = traced.entry(&kernel.roots[root]).or_default();
                sites.note(access);
            }
            if access.untraced {
                untraced.note(access);
            }
        }
        let mut uses = Self {
            untraced_read: untraced.read,
            untraced_write: untraced.written,
            uses_dynamic_shared: kernel.uses_dynamic_shared,
            ..Self::default()
        };
        for (root, FirstSites { read, written }) in traced {
            match root {
                &PointerRoot::Parameter { param, offset } => uses.pointers.push(PointerUse {
                    param,
                    offset,
                    read,
                    written,
                }),
                PointerRoot::Variable { symbol, .. } => uses.variables.push(VariableUse {
                    symbol: symbol.clone(),
                    read,
                    written,
                }),
            }
        }
        uses
    }
}
