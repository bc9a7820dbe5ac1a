//! Turns each block of Rust in the manual into a module for the tests.
//!
//! A block with a `main` is a program, which the GPU suite runs. Any other is compiled as the body
//! of a function, whose parameters a comment before the block can give: `<!-- given x: u32 -->`.
//! Doc tests would need hidden lines for that, which a repository's page shows.

use std::{env, fmt::Write, fs, path::Path};

use anyhow::{Context, Result};
use pulldown_cmark::{CodeBlockKind, Event, Parser, Tag, TextMergeWithOffset};

fn main() -> Result<()> {
    println!("cargo::rerun-if-changed=../../README.md");
    println!("cargo::rerun-if-changed=../../docs");
    let mut pages = vec![Path::new("../../README.md").to_owned()];
    for entry in fs::read_dir("../../docs")? {
        pages.push(entry?.path());
    }
    pages.retain(|page| page.extension().is_some_and(|end| end == "md"));
    pages.sort();

    let mut modules = String::new();
    for page in pages {
        let stem = page.file_stem().context("a page has a name")?;
        let stem = stem.to_string_lossy().to_lowercase().replace('-', "_");
        let text = fs::read_to_string(&page)?;
        let mut events = TextMergeWithOffset::new(Parser::new(&text).into_offset_iter());
        while let Some((event, range)) = events.next() {
            if let Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(language))) = event
                && language.starts_with("rust")
                && let Some((Event::Text(code), _)) = events.next()
            {
                let before = &text[..range.start];
                let (line, items) = (before.lines().count() + 1, items(before, &code));
                writeln!(modules, "mod {stem}_line_{line} {{\n{items}}}")?;
            }
        }
    }
    let file = Path::new(&env::var("OUT_DIR")?).join("blocks.rs");
    Ok(fs::write(file, modules)?)
}

fn items(before: &str, code: &str) -> String {
    if code.contains("\nfn main(") {
        let clusters = code.contains("Shape::clusters");
        return format!(
            "{code}#[test]\n#[ignore = \"needs a GPU\"]\nfn runs() {{ crate::run(main, {clusters}) }}\n"
        );
    }
    let comment = before.trim_end().lines().last();
    let given = comment.and_then(|line| line.strip_prefix("<!-- given ")?.strip_suffix("-->"));
    let given = given.unwrap_or_default();
    format!(
        "#![allow(unused, clippy::too_many_arguments)]\nuse crate::prelude::*;\n\
         fn block({given}) -> anyhow::Result<()> {{\n{code}Ok(())\n}}\n"
    )
}
