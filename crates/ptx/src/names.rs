//! Finds a symbol by the name it has in C++, so that sources need no `extern "C"`.

use std::collections::HashMap;
use std::sync::OnceLock;

use cpp_demangle::{DemangleOptions, Symbol};

/// The most names that a message lists, and the most characters of each.
const SHOWN: usize = 8;
const SHOWN_CHARS: usize = 160;

/// Why a name does not pick out one symbol.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum FindError {
    /// No symbol has the name.
    #[error("nothing has that name; the module has {}", list(known))]
    Missing {
        /// The names there are, nearest first.
        known: Vec<String>,
    },
    /// Several symbols have the name.
    #[error("that name could mean any of {}", list(candidates))]
    Ambiguous {
        /// For each, a name that finds it alone.
        candidates: Vec<String>,
    },
}

fn list(names: &[String]) -> String {
    let quote = |name: &String| match name.char_indices().nth(SHOWN_CHARS) {
        Some((end, _)) => format!("`{}…`", &name[..end]),
        None => format!("`{name}`"),
    };
    let shown: Vec<_> = names.iter().take(SHOWN).map(quote).collect();
    match names.len() {
        0 => "none".to_owned(),
        1..=SHOWN => shown.join(", "),
        all => format!("{} and {} more", shown.join(", "), all - SHOWN),
    }
}

/// The symbols of a module, for finding any number of them by name.
///
/// They are demangled once, when a name is first asked for that is not itself a symbol.
#[derive(Debug, Default)]
pub struct NameIndex {
    symbols: Vec<String>,
    by_symbol: HashMap<String, usize>,
    by_name: OnceLock<Positions>,
    by_signature: OnceLock<Positions>,
}

/// For each [`key`], the positions of the symbols that have it.
type Positions = HashMap<String, Vec<usize>>;

impl NameIndex {
    /// Indexes symbols, which keep their order.
    pub fn new(symbols: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let symbols: Vec<String> = symbols.into_iter().map(Into::into).collect();
        Self {
            by_symbol: symbols
                .iter()
                .cloned()
                .zip(0..symbols.len())
                .rev()
                .collect(),
            symbols,
            ..Self::default()
        }
    }

    /// The symbols, in the order given.
    pub fn symbols(&self) -> &[String] {
        &self.symbols
    }

    /// The position of the symbol that is `wanted`, or has that name in C++.
    ///
    /// A C++ name is written with its namespaces and template arguments, as in `ns::scale<float>`,
    /// and may have its parameter list. White space and anonymous namespaces do not matter.
    pub fn find(&self, wanted: &str) -> Result<usize, FindError> {
        if let Some(&exact) = self.by_symbol.get(wanted) {
            return Ok(exact);
        }
        let wanted = key(wanted);
        let (index, spelling): (_, fn(&str) -> String) = match wanted.ends_with(')') {
            true => (&self.by_signature, signature),
            false => (&self.by_name, display_name),
        };
        let spellings = || self.symbols.iter().map(|symbol| spelling(symbol));
        let index = index.get_or_init(|| {
            let mut index = Positions::new();
            for (position, name) in spellings().enumerate() {
                index.entry(key(&name)).or_default().push(position);
            }
            index
        });
        match index.get(&wanted).map(Vec::as_slice) {
            Some(&[only]) => Ok(only),
            None => {
                let mut known: Vec<_> = spellings().collect();
                known.sort_by_cached_key(|name| (distance(&wanted, &key(name)), name.clone()));
                known.dedup();
                Err(FindError::Missing { known })
            }
            Some(matches) => {
                let matches = matches.iter().map(|&position| &self.symbols[position]);
                let mut candidates: Vec<_> = matches.clone().map(|it| signature(it)).collect();
                candidates.sort();
                if candidates.windows(2).any(|pair| pair[0] == pair[1]) {
                    candidates = matches.cloned().collect();
                }
                Err(FindError::Ambiguous { candidates })
            }
        }
    }
}

/// Finds one symbol as [`NameIndex::find`] does. For several, build the index once.
pub fn find<'n>(
    wanted: &str,
    symbols: impl IntoIterator<Item = &'n str>,
) -> Result<&'n str, FindError> {
    let symbols: Vec<_> = symbols.into_iter().collect();
    Ok(symbols[NameIndex::new(symbols.iter().copied()).find(wanted)?])
}

/// A symbol as a person would name it: demangled, with no return type and no parameters.
pub fn display_name(symbol: &str) -> String {
    demangle(symbol, DemangleOptions::new().no_params())
}

fn signature(symbol: &str) -> String {
    demangle(symbol, DemangleOptions::new())
}

fn demangle(symbol: &str, options: DemangleOptions) -> String {
    let symbol = without_static_prefix(symbol);
    // The demangler also takes bare types, and would turn a kernel named `f` into `float`.
    let parsed = symbol.starts_with("_Z").then(|| Symbol::new(symbol).ok());
    let options = options.no_return_type();
    match parsed
        .flatten()
        .map(|it| it.demangle_with_options(&options))
    {
        Some(Ok(name)) => without_private_scopes(&name),
        _ => symbol.to_owned(),
    }
}

/// Drops the `__nv_static_<length>_<file id>_` that separate compilation puts on static symbols.
fn without_static_prefix(symbol: &str) -> &str {
    let stripped = || {
        let (length, rest) = symbol.strip_prefix("__nv_static_")?.split_once('_')?;
        rest.get(length.parse().ok()?..)?.strip_prefix('_')
    };
    stripped().unwrap_or(symbol)
}

/// Drops anonymous namespaces, and the one that nvcc wraps around names with internal linkage.
fn without_private_scopes(name: &str) -> String {
    let name = name.replace("(anonymous namespace)::", "");
    let parts = name.split_inclusive("::").map(|part| {
        let Some(scope) = part.strip_suffix("::") else {
            return part;
        };
        let before = scope.trim_end_matches(|c: char| c.is_alphanumeric() || c == '_');
        match scope[before.len()..].starts_with("_INTERNAL_") {
            true => before,
            false => part,
        }
    });
    parts.collect()
}

/// What two spellings of one name have in common.
fn key(name: &str) -> String {
    let name: String = without_private_scopes(name).split_whitespace().collect();
    name.trim_start_matches("::").replace("(void)", "()")
}

/// How far apart two names are: first without their scopes and arguments, then with them.
fn distance(a: &str, b: &str) -> [usize; 2] {
    fn stem(name: &str) -> &str {
        let path = name.split(['<', '(']).next().unwrap_or(name);
        path.rsplit("::").next().unwrap_or(path)
    }
    let edits = |a, b| {
        let [a, b]: [String; 2] = [a, b].map(|name: &str| name.chars().take(SHOWN_CHARS).collect());
        strsim::levenshtein(&a, &b)
    };
    [edits(stem(a), stem(b)), edits(a, b)]
}
