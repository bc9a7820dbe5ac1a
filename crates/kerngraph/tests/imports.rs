//! The top modules of the crate must not import each other in a cycle.
//!
//! A path counts wherever it is written: in a `use`, inline, or in a macro. A name that `lib.rs`
//! re-exports counts for the module that defines it. Doc links and unit tests do not count.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use proc_macro2::{Delimiter, TokenStream, TokenTree};

/// For each top module, the others that it uses.
type Imports = BTreeMap<String, BTreeSet<String>>;

fn tokens(stream: TokenStream) -> Vec<TokenTree> {
    stream.into_iter().collect()
}

fn read(file: &Path) -> Vec<TokenTree> {
    tokens(std::fs::read_to_string(file).unwrap().parse().unwrap())
}

fn is(token: &TokenTree, text: &str) -> bool {
    !matches!(token, TokenTree::Group(_)) && token.to_string() == text
}

/// What follows `word::`, if the tokens start with that.
fn after<'t>(word: &str, tokens: &'t [TokenTree]) -> Option<&'t [TokenTree]> {
    match tokens {
        [first, a, b, rest @ ..] if is(first, word) && is(a, ":") && is(b, ":") => Some(rest),
        _ => None,
    }
}

/// The first segment of each path in a `use` tree.
fn first_segments(tree: &[TokenTree]) -> Vec<String> {
    match tree.first() {
        Some(TokenTree::Group(group)) => tokens(group.stream())
            .split(|token| is(token, ","))
            .flat_map(first_segments)
            .collect(),
        first => first.iter().map(ToString::to_string).collect(),
    }
}

/// Every identifier in a `use` tree.
fn identifiers(tree: &[TokenTree]) -> Vec<String> {
    let of = |token: &TokenTree| match token {
        TokenTree::Group(group) => identifiers(&tokens(group.stream())),
        TokenTree::Ident(name) => vec![name.to_string()],
        _ => Vec::new(),
    };
    tree.iter().flat_map(of).collect()
}

/// The modules that these tokens declare, other than tests: each one's name and its tokens. `folder`
/// has the files of those that are not inline.
fn modules(code: &[TokenTree], folder: &Path) -> Vec<(String, Vec<TokenTree>)> {
    let declared = code.windows(3).enumerate();
    let declared = declared.filter(|(at, item)| is(&item[0], "mod") && !is_test(&code[..*at]));
    let load = |(_, item): (usize, &[TokenTree])| {
        let name = item[1].to_string();
        let files = [format!("{name}.rs"), format!("{name}/mod.rs")].map(|file| folder.join(file));
        let body = match &item[2] {
            TokenTree::Group(inline) => tokens(inline.stream()),
            _ => read(files.iter().find(|file| file.exists()).unwrap()),
        };
        (name, body)
    };
    declared.map(load).collect()
}

/// Whether the tokens before a `mod` end with `#[cfg(test)]`.
fn is_test(before: &[TokenTree]) -> bool {
    matches!(before.last(), Some(TokenTree::Group(attribute))
        if attribute.delimiter() == Delimiter::Bracket
            && identifiers(&tokens(attribute.stream())) == ["cfg", "test"])
}

/// Adds the names that a module `depth` levels below the root takes from the root, leaving out its
/// inline modules.
fn root_names(code: &[TokenTree], depth: usize, names: &mut BTreeSet<String>) {
    for (at, token) in code.iter().enumerate() {
        let from_root = after("crate", &code[at..])
            .or_else(|| (0..depth).try_fold(&code[at..], |rest, _| after("super", rest)));
        names.extend(from_root.into_iter().flat_map(first_segments));
        if let TokenTree::Group(group) = token
            && !(at >= 2 && is(&code[at - 2], "mod"))
        {
            root_names(&tokens(group.stream()), depth, names);
        }
    }
}

fn visit(code: &[TokenTree], folder: PathBuf, depth: usize, names: &mut BTreeSet<String>) {
    root_names(code, depth, names);
    for (name, body) in modules(code, &folder) {
        visit(&body, folder.join(name), depth + 1, names);
    }
}

fn imports(root: &[TokenTree], folder: &Path) -> Imports {
    let top = modules(root, folder);
    let mut owners = BTreeMap::new();
    for statement in root.split(|token| is(token, ";")) {
        if let Some(at) = statement.iter().position(|token| is(token, "use")) {
            let mut path = identifiers(&statement[at + 1..]);
            path.retain(|segment| segment != "crate" && segment != "self");
            owners.extend(path.iter().map(|name| (name.clone(), path[0].clone())));
        }
    }
    owners.extend(top.iter().map(|(name, _)| (name.clone(), name.clone())));
    let uses = |(module, code): (String, Vec<TokenTree>)| {
        let mut names = BTreeSet::new();
        visit(&code, folder.join(&module), 1, &mut names);
        let owner = |name: String| match owners.get(&name) {
            Some(owner) => owner.clone(),
            None => panic!("`{module}` uses `crate::{name}`, which is not a module or a re-export"),
        };
        let others = names.into_iter().map(owner).filter(|it| *it != module);
        (module.clone(), others.collect())
    };
    top.into_iter().map(uses).collect()
}

/// What is left when the modules that cannot be part of a cycle are taken away, again and again.
fn cycles(mut imports: Imports) -> Imports {
    loop {
        let before = imports.clone();
        imports.retain(|module, used| {
            used.retain(|other| before.contains_key(other));
            !used.is_empty() && before.values().any(|used| used.contains(module))
        });
        if imports == before {
            return imports;
        }
    }
}

#[test]
fn the_top_modules_have_no_import_cycle() {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let imports = imports(&read(&source.join("lib.rs")), &source);
    assert!(imports["exec"].contains("device"), "{imports:#?}");
    let cycles = cycles(imports);
    assert!(cycles.is_empty(), "these import each other: {cycles:#?}");
}

#[test]
fn a_cycle_is_found_however_its_path_is_written() {
    let in_cycle = |back: &str| {
        let code = format!(
            "mod a {{ use crate::b::B; }} mod b {{ use crate::c; }} mod c {{ {back} }} mod d {{ use crate::a; }}
             pub use a::inner::{{A, Other as Renamed}}; pub use b::B;"
        );
        let found = cycles(imports(&tokens(code.parse().unwrap()), Path::new("")));
        Vec::from_iter(found.into_keys())
    };
    for back in [
        "use crate::a::inner::A;",
        "use crate::A;",
        "use crate::{c::C, Renamed};",
        "fn f() { let _ = crate::A::new(); }",
        "use super::a;",
        "mod deep { fn f(_: super::super::A) {} }",
        "macro_rules! m { () => { $crate::a::f() } }",
    ] {
        assert_eq!(in_cycle(back), ["a", "b", "c"], "{back}");
    }
    for harmless in [
        "/** [`A`](crate::A) */ pub(crate) fn f() {}",
        "#[cfg(test)] mod tests { use crate::A; }",
        "mod deep { use super::A; }",
    ] {
        assert_eq!(in_cycle(harmless), [""; 0], "{harmless}");
    }
}
