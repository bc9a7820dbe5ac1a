//! What is known of a module: the facts that callers check launches against, and the places in the
//! text that a rewrite needs.

use std::borrow::Cow;
use std::sync::OnceLock;

use crate::access::SymbolIndex;
use crate::body::Body;
use crate::lex::Span;

/// A PTX module, read as far as its declarations.
#[derive(Debug, Default)]
pub struct Module<'a> {
    pub(crate) source: Cow<'a, str>,
    pub(crate) header: Header,
    pub(crate) entries: Vec<Entry>,
    /// One for each of `entries`.
    pub(crate) kernels: Vec<EntryParts>,
    /// Everything outside the header that a kernel may depend on, in the order of the text.
    pub(crate) declarations: Vec<Declaration>,
    pub(crate) variables: Vec<Variable>,
    /// The names that debug sections mention.
    pub(crate) in_sections: Vec<Span>,
    /// Whether it has a construct whose effect on other statements is not known, so that no part
    /// can be taken out of it.
    pub(crate) indivisible: bool,
    /// Made when the first kernel's accesses are analysed.
    pub(crate) symbol_index: OnceLock<SymbolIndex>,
}

impl Module<'_> {
    /// The text that was read, without a byte-order mark or trailing NULs.
    pub fn source(&self) -> &str {
        &self.source
    }

    pub(crate) fn text(&self, span: &Span) -> &str {
        &self.source[span.clone()]
    }

    pub(crate) fn into_owned(self) -> Module<'static> {
        Module {
            source: Cow::Owned(self.source.into_owned()),
            header: self.header,
            entries: self.entries,
            kernels: self.kernels,
            declarations: self.declarations,
            variables: self.variables,
            in_sections: self.in_sections,
            indivisible: self.indivisible,
            symbol_index: self.symbol_index,
        }
    }

    /// The code of a declaration that defines a kernel or a function.
    pub(crate) fn body<'m>(&'m self, declaration: &'m Declaration) -> Option<&'m Body> {
        match &declaration.kind {
            Kind::Kernel(entry) => entry.map(|entry| &self.kernels[entry].body),
            Kind::Function(body) => body.as_deref(),
            _ => None,
        }
    }

    /// The version of the PTX language, major and minor.
    pub fn version(&self) -> (u32, u32) {
        self.header.version
    }

    /// The kernels that the module defines, in order.
    pub fn entries(&self) -> &[Entry] {
        &self.entries
    }

    /// The `.global` and `.const` variables that the module defines outside functions.
    pub fn variables(&self) -> &[Variable] {
        &self.variables
    }
}

/// A kernel's signature, and what it demands of a launch.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Entry {
    /// The symbol, mangled if the source was C++.
    pub name: String,
    /// The parameters, in order.
    pub params: Vec<EntryParam>,
    /// The most threads in a block: the product of `.maxntid`.
    pub max_threads: Option<u32>,
    /// The only block size allowed: `.reqntid`.
    pub required_block: Option<[u32; 3]>,
    /// The only cluster size allowed: `.reqnctapercluster`.
    pub required_cluster: Option<[u32; 3]>,
    /// Whether it runs only in clusters: `.explicitcluster`.
    pub needs_cluster: bool,
    /// The most blocks in a cluster: `.maxclusterrank`.
    pub max_cluster: Option<u32>,
    /// Whether its grid is given in clusters: `.blocksareclusters`.
    pub grid_counts_clusters: bool,
}

/// One parameter of a kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct EntryParam {
    /// Its size.
    pub bytes: u32,
    /// Its own alignment, not that of what it points to.
    pub align: u32,
    /// What the PTX says of its type.
    pub kind: ParamKind,
}

/// As much of a parameter's type as PTX keeps.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ParamKind {
    /// A signed or unsigned integer, which may be an address.
    Integer,
    /// A floating-point number.
    Float,
    /// Plain bits or an array, which could be anything.
    Untyped,
}

/// A variable in global or constant memory.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Variable {
    /// The symbol, mangled if the source was C++.
    pub name: String,
    /// Its size, unless the declaration leaves that open.
    pub bytes: Option<u64>,
    /// Whether it is given a first value.
    pub initialized: bool,
}

#[derive(Debug, Default)]
pub(crate) struct Header {
    pub version: (u32, u32),
    pub version_span: Span,
    /// From `.version` to the end of the first `.target` directive.
    pub span: Span,
    /// The number in the target's name: 90 for `sm_90a`.
    pub sm: u32,
    pub sm_span: Span,
    /// Whether another `.target` follows the first.
    pub retargeted: bool,
    pub debug: bool,
    pub address_size: Option<u32>,
}

/// Where the parts of an entry are.
#[derive(Debug)]
pub(crate) struct EntryParts {
    /// Its index among the module's declarations.
    pub declaration: usize,
    /// The parameters, up to the closing parenthesis. Empty if there are none.
    pub params: Span,
    /// The text between the parameter list and the body.
    pub directives: Span,
    /// Whether a parameter has a type whose size is not known.
    pub opaque_params: bool,
    pub body: Body,
}

/// A statement outside function bodies. One that declares several variables gives one for each.
#[derive(Debug)]
pub(crate) struct Declaration {
    /// Empty if it declares no name.
    pub name: Span,
    /// Its text, without a final semicolon. That of a variable starts at the name.
    pub span: Span,
    pub kind: Kind,
}

#[derive(Debug)]
pub(crate) enum Kind {
    /// A kernel, with its index among the entries if this defines it.
    Kernel(Option<usize>),
    /// A device function, with its body if this defines it.
    Function(Option<Box<Body>>),
    /// Another name for the function that is named here.
    Alias(Span),
    Variable(Storage),
    /// A label in `.debug_str` with the bytes that follow it. `.loc` names inlined functions so.
    DebugString,
    /// A `.file` or a `.pragma`, which applies to the whole module.
    Directive,
}

/// How a variable is declared.
#[derive(Debug)]
pub(crate) struct Storage {
    pub space: Space,
    /// The directives before the first name of its statement.
    pub directives: Span,
    /// Whether it is `.extern`.
    pub external: bool,
    /// Whether it has no linking directive, such as `.visible`.
    pub private: bool,
    /// Whether the driver does more than give it memory: it is managed or has another attribute,
    /// or is a texture, sampler or surface reference.
    pub special: bool,
    /// The names in its initialiser, if it has one.
    pub initializer: Option<Vec<Span>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Space {
    Global,
    Const,
    Shared,
}
