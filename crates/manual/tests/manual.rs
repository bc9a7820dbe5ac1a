//! The manual's code compiles, its programs run, and its links lead somewhere.
//!
//! The C front's tests see to the code in `c.md` and `cpp.md`.

use std::fmt::Debug;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use anyhow::Result;
use pulldown_cmark::{CodeBlockKind, Event, Options, Parser, Tag, TagEnd, TextMergeStream};

include!(concat!(env!("OUT_DIR"), "/blocks.rs"));

/// What a block that is no program may use with no import.
mod prelude {
    pub use cudarc::cublas::{CudaBlas, sys::*};
    pub use kerngraph::probe::*;
    pub use kerngraph::*;
    pub use std::sync::mpsc::Sender;
}

/// Runs one program at a time, since a library's start can break another thread's capture.
/// One that needs clusters must be refused by a driver that has none.
fn run<E: Debug>(program: fn() -> Result<(), E>, needs_clusters: bool) {
    static TURN: Mutex<()> = Mutex::new(());
    let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    if needs_clusters && kerngraph::Device::cuda(0).unwrap().driver_version() < (11, 8) {
        let error = format!("{:?}", program().unwrap_err());
        assert!(error.contains("clusters need CUDA 11.8"), "{error}");
    } else {
        program().unwrap();
    }
}

fn root() -> &'static Path {
    Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../.."))
}

fn pages() -> Result<Vec<PathBuf>> {
    let mut pages = Vec::new();
    for entry in fs::read_dir(root().join("docs"))? {
        pages.push(entry?.path());
    }
    pages.retain(|page| page.extension().is_some_and(|end| end == "md"));
    Ok(pages)
}

fn events(text: &str) -> impl Iterator<Item = Event<'_>> {
    TextMergeStream::new(Parser::new_ext(text, Options::ENABLE_TABLES))
}

/// The blocks of code in a language, from all pages but those of the C front.
fn blocks(language: &str) -> Result<Vec<String>> {
    let fence = Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(language.into())));
    let mut blocks = Vec::new();
    for page in pages()?.into_iter().chain([root().join("README.md")]) {
        let text = fs::read_to_string(&page)?;
        let mut events = events(&text);
        // The tests of the C front compare the C++ of these pages with its examples.
        let names = ["README.md", "c.md", "cpp.md", "ranks.md"];
        let is_of_c_front = language == "cpp" && names.iter().any(|name| page.ends_with(name));
        while !is_of_c_front && events.any(|event| event == fence) {
            if let Some(Event::Text(code)) = events.next() {
                blocks.push(code.to_string());
            }
        }
    }
    assert!(!blocks.is_empty());
    Ok(blocks)
}

/// The names by which a repository's page lets links reach the headings.
fn anchors(text: &str) -> Vec<String> {
    let (mut anchors, mut heading) = (Vec::new(), String::new());
    for event in events(text) {
        match event {
            Event::Start(Tag::Heading { .. }) => heading.clear(),
            Event::Text(words) | Event::Code(words) => heading += &words,
            Event::End(TagEnd::Heading(_)) => {
                heading.retain(|c| c.is_alphanumeric() || " -_".contains(c));
                anchors.push(heading.to_lowercase().replace(' ', "-"));
            }
            _ => {}
        }
    }
    anchors
}

#[test]
fn relative_links_lead_to_a_file_and_a_heading() -> Result<()> {
    let (mut links, mut broken) = (0, Vec::new());
    for page in pages()?.into_iter().chain([root().join("README.md")]) {
        for event in events(&fs::read_to_string(&page)?) {
            if let Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) = event
                && !dest_url.contains("://")
            {
                let (file, anchor) = dest_url.split_once('#').unwrap_or((&dest_url, ""));
                let target = match file {
                    "" => page.clone(),
                    file => page.with_file_name(file),
                };
                let has_anchor = |text: String| anchors(&text).iter().any(|own| own == anchor);
                let found = match anchor {
                    "" => target.exists(),
                    _ => fs::read_to_string(target).is_ok_and(has_anchor),
                };
                links += 1;
                broken.extend((!found).then(|| format!("{}: {dest_url}", page.display())));
            }
        }
    }
    assert!(links > 0 && broken.is_empty(), "{broken:#?}");
    Ok(())
}

#[test]
fn the_readme_links_every_page() -> Result<()> {
    let readme = fs::read_to_string(root().join("README.md"))?;
    for page in pages()? {
        let link = format!("({}", page.strip_prefix(root())?.display());
        assert!(readme.contains(&link), "{link})");
    }
    Ok(())
}

#[test]
fn the_first_program_is_the_example_of_that_name() {
    let example = include_str!("../../kerngraph/examples/first.rs");
    let (_, code) = example.split_once("\n\n").unwrap();
    assert!(include_str!("../../../README.md").contains(code));
}

#[test]
fn the_kernels_compile() -> Result<()> {
    for source in blocks("cpp")? {
        kerngraph::Device::reference().compile(source)?;
    }
    Ok(())
}

#[test]
fn the_python_is_from_examples_that_the_package_s_tests_run() -> Result<()> {
    let mut examples = String::new();
    for entry in fs::read_dir(root().join("bindings/python/examples"))? {
        let path = entry?.path();
        if path.is_file() {
            examples += &fs::read_to_string(path)?;
        }
    }
    for code in blocks("python")? {
        assert!(examples.contains(&code), "no example has\n{code}");
    }
    Ok(())
}
