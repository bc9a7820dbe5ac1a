//! `cargo xtask compatibility`: checks that programs written against the release still work.
//!
//! The release's headers, snapshots and test programs are taken from git history, so no later change
//! to the tests can weaken the check.

mod c;
mod command;
mod python;
mod rust;

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};

use crate::shell;

/// The commit that was released.
const RELEASE: &str = "5e9fb08a4443b8e7d7fb15dc6904acba1e89ddc1";

/// Where the release's tests rely on something that was never promised, such as a private name or
/// the wording of a message: the file, the text, and what replaces it.
const NOT_PROMISED: [(&str, &str, &str); 1] = [(
    "bindings/python/tests/test_regions.py",
    "without=kg._graph.OPTIMIZATIONS",
    "optimize=False",
)];

#[derive(clap::Args)]
pub struct Args {
    /// Check only this interface
    only: Option<Interface>,
}

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
enum Interface {
    /// The API of the crate `kerngraph`
    Rust,
    /// The C and C++ headers and the library's ABI
    C,
    /// The command's flags and JSON
    Command,
    /// The Python package
    Python,
}

pub fn run(args: &Args) -> Result<()> {
    let release = extract_release()?;
    for &interface in <Interface as clap::ValueEnum>::value_variants() {
        if args.only.is_some_and(|only| only != interface) {
            continue;
        }
        let check = match interface {
            Interface::Rust => rust::check,
            Interface::C => c::check,
            Interface::Command => command::check,
            Interface::Python => python::check,
        };
        check(&release).with_context(|| {
            format!("the {interface:?} interface failed its check against release {RELEASE:.7}")
        })?;
        eprintln!("The {interface:?} interface is compatible with release {RELEASE:.7}");
    }
    Ok(())
}

/// Writes the release's files to a fresh folder under `target`, and returns that folder.
fn extract_release() -> Result<PathBuf> {
    let folder = shell::root().join("target/compatibility/release");
    if folder.exists() {
        fs::remove_dir_all(&folder)?;
    }
    fs::create_dir_all(&folder)?;
    let archive = folder.with_extension("tar");
    let mut git = Command::new("git");
    git.current_dir(shell::root()).args(["archive", RELEASE]);
    shell::run(git.arg("--output").arg(&archive)).context(
        "cannot read the release from git history; in a shallow clone, run `git fetch --unshallow`",
    )?;
    let mut tar = Command::new("tar");
    shell::run(tar.current_dir(&folder).arg("-xf").arg(archive))?;

    for (file, old, new) in NOT_PROMISED {
        let text = read(&folder.join(file))?;
        ensure!(text.contains(old), "the release's {file} has no `{old}`");
        fs::write(folder.join(file), text.replace(old, new))?;
    }
    Ok(folder)
}

fn read(path: &Path) -> Result<String> {
    fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))
}

/// Fails with the list of `breaks`, unless it is empty.
fn ensure_none(breaks: &[String]) -> Result<()> {
    ensure!(
        breaks.is_empty(),
        "these changes break released programs; add to an interface, and deprecate what is old:\n{}",
        breaks.join("\n")
    );
    Ok(())
}
