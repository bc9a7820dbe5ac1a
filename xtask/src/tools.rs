//! The programs that tests and checks need beyond Rust, Python, a C++ compiler and CUDA's toolchain.

use std::{
    env,
    ffi::OsString,
    fs,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result};

use crate::shell;

/// What PyPI has: the program, its wheel, and its place in that wheel.
const FETCHED: [(&str, &str, &str); 3] = [
    ("cmake", "cmake==4.1.2", "cmake/data/bin/cmake"),
    ("ninja", "ninja==1.13.0", "bin/ninja"),
    ("pkg-config", "pkgconf==2.4.3.post2", "pkgconf/.bin/pkgconf"),
];

/// A program that only the system's package manager has.
///
/// A test that runs it is in a module named `needs_PROGRAM`, which is how it is found and skipped.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct SystemTool {
    pub program: &'static str,
    pub debian_package: &'static str,
}

impl SystemTool {
    const fn new(program: &'static str, debian_package: &'static str) -> Self {
        Self {
            program,
            debian_package,
        }
    }

    pub const ALL: [Self; 4] = [
        Self::new("chromium", "chromium"),
        Self::new("dot", "graphviz"),
        Self::new("valgrind", "valgrind"),
        Self::new("xz", "xz-utils"),
    ];

    pub fn is_missing(&self) -> bool {
        !is_installed(self.program)
    }

    pub fn is_needed_by(&self, test: &str) -> bool {
        let module = format!("needs_{}", self.program);
        test.split("::").any(|part| part == module)
    }
}

fn folder() -> PathBuf {
    shell::root().join("target/tools")
}

fn is_installed(program: &str) -> bool {
    let path = env::var_os("PATH").unwrap_or_default();
    env::split_paths(&path).any(|folder| folder.join(program).is_file())
}

/// `PATH`, with `folder` first.
pub fn path_with(folder: &Path) -> Result<OsString> {
    let path = env::var_os("PATH").unwrap_or_default();
    let folders = [folder.to_owned()].into_iter();
    Ok(env::join_paths(folders.chain(env::split_paths(&path)))?)
}

/// Installs wheels, without their dependencies, in `folder`.
pub fn install_wheels(folder: &Path, wheels: &[&str]) -> Result<()> {
    shell::run(
        Command::new("python3")
            .args(["-m", "pip", "install", "--quiet", "--no-deps", "--upgrade"])
            .args(["--disable-pip-version-check", "--target"])
            .arg(folder)
            .args(wheels),
    )
    .with_context(|| format!("cannot install {wheels:?}, which needs python3 with pip"))
}

/// Fetches the build tools that are not installed, and lets `command` and its children find them.
pub fn provide_build_tools(command: &mut Command) -> Result<()> {
    let bin = folder().join("bin");
    let has_make = is_installed("make");
    if !has_make {
        // CMake's default needs Make, which PyPI does not have.
        command.env("CMAKE_GENERATOR", "Ninja");
    }
    for (program, wheel, place) in FETCHED {
        if is_installed(program) || (program == "ninja" && has_make) {
            continue;
        }
        // The link is made last, so that an interrupted install is done again.
        let link = bin.join(program);
        if !link.is_symlink() {
            eprintln!("Installing {wheel} in {}", folder().display());
            install_wheels(&folder().join(program), &[wheel])?;
            fs::create_dir_all(&bin)?;
            symlink(Path::new("..").join(program).join(place), link)?;
        }
        command.env("PATH", path_with(&bin)?);
    }
    Ok(())
}
