//! A user's folder of sources, and the prefix that they are built against.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use kerngraph_driver::toolkit;
use tempfile::TempDir;

macro_rules! programs {
    ($($name:literal),*) => {
        [$(($name, include_str!(concat!("programs/", $name)))),*]
    };
}

const PROGRAMS: [(&str, &str); 14] = programs!(
    "CMakeLists.txt",
    "built.cu",
    "built.cuh",
    "built_other.cu",
    "embedded.cu",
    "expect.h",
    "expect.hpp",
    "graphs.cpp",
    "misuse.cpp",
    "optimize.cu",
    "refusals.c",
    "runtime.cu",
    "steps.c",
    "thrust.cu"
);

/// The bundle's prefix, or else a new one. That is moved after installing, to a path with a space.
pub static PREFIX: LazyLock<PathBuf> = LazyLock::new(|| {
    let bundled = env::current_exe().unwrap().with_file_name("../c");
    bundled.canonicalize().or_else(|_| install()).unwrap()
});

fn install() -> Result<PathBuf> {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("c front");
    if folder.exists() {
        fs::remove_dir_all(&folder)?;
    }
    let (first, prefix) = (folder.join("first"), folder.join("the prefix"));
    let mut xtask = Command::new(env!("CARGO"));
    run(xtask.args(["xtask", "install", "--debug"]).arg(&first))?;
    fs::rename(first, &prefix)?;
    Ok(prefix)
}

/// Its output, or an error that has all of that.
pub fn run(command: &mut Command) -> Result<String> {
    let output = command
        .output()
        .with_context(|| format!("cannot start {command:?}"))?;
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    ensure!(
        output.status.success(),
        "{command:?}: {}\n{text}",
        output.status
    );
    Ok(text)
}

pub fn example(name: &str) -> PathBuf {
    PREFIX.join("share/kerngraph/examples").join(name)
}

pub fn nvcc() -> PathBuf {
    toolkit::program("nvcc").expect("run the tests with `cargo xtask test`, which fetches nvcc")
}

/// A new folder with the test programs.
pub struct Project(TempDir);

impl Project {
    pub fn new() -> Result<Self> {
        Self::within(&env::temp_dir())
    }

    /// For a project that is never dropped: the next run removes it with the prefix.
    pub fn beside_prefix() -> Result<Self> {
        Self::within(PREFIX.parent().context("the prefix lies in a folder")?)
    }

    fn within(parent: &Path) -> Result<Self> {
        let folder = tempfile::Builder::new()
            .prefix("my project")
            .tempdir_in(parent)?;
        for (name, text) in PROGRAMS {
            fs::write(folder.path().join(name), text)?;
        }
        Ok(Self(folder))
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.0.path());
        command
    }

    /// A program that has been built here, with the shared library on its path.
    pub fn program(&self, name: &str) -> Command {
        self.with_library(self.path(name))
    }

    /// Any program, with the shared library on its path.
    pub fn with_library(&self, program: impl AsRef<OsStr>) -> Command {
        let inherited = env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
        let folders = [PREFIX.join("lib")]
            .into_iter()
            .chain(env::split_paths(&inherited));
        let mut command = self.command(program);
        command.env("LD_LIBRARY_PATH", env::join_paths(folders).unwrap());
        command
    }

    /// A compiler that writes `output`, with the prefix on its paths.
    pub fn compiler(&self, compiler: impl AsRef<OsStr>, output: &str) -> Command {
        let mut command = self.command(compiler);
        command
            .args(["-o", output])
            .arg("-I")
            .arg(PREFIX.join("include"));
        command.arg("-L").arg(PREFIX.join("lib"));
        command
    }

    pub fn nvcc(&self, output: &str) -> Command {
        let mut command = self.compiler(nvcc(), output);
        command.args(["-std=c++17", "-arch=sm_90", "-Werror=all-warnings", "-L"]);
        command.arg(nvcc().with_file_name("../lib"));
        command
    }

    /// Configures and builds a CMake project in `build`.
    pub fn cmake(&self, source: &Path) -> Result<()> {
        let mut configure = self.command("cmake");
        configure
            .env("CMAKE_PREFIX_PATH", &*PREFIX)
            .env("CUDACXX", nvcc());
        run(configure.args(["-B", "build", "-S"]).arg(source))?;
        run(self
            .command("cmake")
            .args(["--build", "build", "--parallel"]))
        .map(drop)
    }
}
