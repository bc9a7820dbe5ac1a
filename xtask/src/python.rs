//! `cargo xtask python`: the Python package's linters and tests, and its part of the bundle.

use std::{
    env, fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result};

use crate::{shell, toolchain, tools};

const TOOLS: [&str; 5] = [
    "griffe==1.15.0",
    "mypy==1.18.2",
    "numpy>=1.23",
    "pytest>=8",
    "ruff==0.14.0",
];
const TEST_SCRIPT: &str = include_str!("bundle-python.sh");

#[derive(clap::Args)]
pub struct Args {
    /// Fail, and do not skip, if there is no GPU, PyTorch or CuPy
    #[arg(long)]
    gpu: bool,
    /// Arguments for pytest, such as `-k NAME`
    #[arg(last = true)]
    pytest_args: Vec<String>,
}

pub fn run(args: &Args) -> Result<()> {
    let environment = Environment::new()?;
    let tool = |name| environment.tool(name);
    let mut list = Command::new("git");
    list.current_dir(shell::root());
    let files = shell::read(list.args(["ls-files", "*.py", "*.pyi"]))?;
    let ruff = |chore: &[&str]| shell::run(tool("ruff").args(chore).args(files.lines()));
    ruff(&["check", "--no-cache"])?;
    ruff(&["format", "--no-cache", "--check"])?;
    shell::run(tool("mypy").args(files.lines().filter(|file| !file.contains("/tests/"))))?;

    environment.install_package()?;
    shell::run(tool("stubtest").arg("_kerngraph.native"))?;
    shell::run(
        (environment.pytest(shell::root())?)
            .args(args.gpu.then_some("--gpu"))
            .args(&args.pytest_args),
    )
}

/// A virtual environment with the linters and pytest.
pub struct Environment {
    bin: PathBuf,
}

impl Environment {
    pub fn new() -> Result<Self> {
        let environment = Self { bin: programs()? };
        shell::run(environment.pip_install().args(TOOLS))?;
        Ok(environment)
    }

    /// One of its programs, in the root of the workspace.
    pub fn tool(&self, name: &str) -> Command {
        let mut command = Command::new(self.bin.join(name));
        command.current_dir(shell::root());
        command.env("PYTHONDONTWRITEBYTECODE", "1");
        command.env("MYPY_CACHE_DIR", "target/mypy");
        command
    }

    fn pip_install(&self) -> Command {
        let mut pip = self.tool("pip");
        pip.args(["install", "--quiet", "--disable-pip-version-check"]);
        pip
    }

    /// Installs a debug build of the working tree's package.
    pub fn install_package(&self) -> Result<()> {
        shell::run(
            self.pip_install()
                .args(["--force-reinstall", "--no-deps", "."])
                .env("MATURIN_PEP517_ARGS", "--profile dev"),
        )
    }

    /// pytest, for the package's tests in a checkout at `root`.
    pub fn pytest(&self, root: &Path) -> Result<Command> {
        let mut command = self.tool("python");
        command
            .current_dir(root)
            .args(["-m", "pytest", "bindings/python/tests", "--quiet"])
            .env("CUDA_HOME", toolchain::cuda_home()?)
            .env("PATH", tools::path_with(&self.bin)?);
        Ok(command)
    }
}

/// The programs of the active virtual environment, which may have PyTorch, or else of one of our own.
fn programs() -> Result<PathBuf> {
    if let Some(active) = env::var_os("VIRTUAL_ENV") {
        return Ok(Path::new(&active).join("bin"));
    }
    let folder = shell::root().join("target/python");
    if !folder.join("bin/pip").exists() {
        shell::run(Command::new("python3").args(["-m", "venv"]).arg(&folder))
            .context("cannot make a virtual environment, which needs python3 with venv")?;
    }
    Ok(folder.join("bin"))
}

/// Adds the wheel with its tests and examples, and a test program that runs those tests.
pub fn bundle(dir: &Path) -> Result<()> {
    let folder = dir.join("python");
    shell::run(
        Command::new("python3")
            .args(["-m", "pip", "wheel", "--quiet", "--no-deps", "--wheel-dir"])
            .args([&folder, shell::root()]),
    )?;
    for part in ["tests", "examples"] {
        fs::create_dir(folder.join(part))?;
        for entry in fs::read_dir(shell::root().join("bindings/python").join(part))? {
            let entry = entry?;
            if entry.file_type()?.is_file() {
                fs::copy(entry.path(), folder.join(part).join(entry.file_name()))?;
            }
        }
    }
    let script = dir.join("tests/python");
    fs::write(&script, TEST_SCRIPT)?;
    Ok(fs::set_permissions(
        script,
        PermissionsExt::from_mode(0o755),
    )?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_bundles_script_chooses_and_skips_tests_by_name() {
        let dir = tempfile::tempdir().unwrap();
        let python = dir.path().join("python3");
        fs::write(&python, "#!/bin/sh\nprintf '<%s>' \"$@\"\n").unwrap();
        fs::set_permissions(python, PermissionsExt::from_mode(0o755)).unwrap();
        let path = format!("{}:{}", dir.path().display(), env::var("PATH").unwrap());
        for (args, expression) in [
            ("--ignored", "(test_)"),
            ("--skip=a --skip=b", "(test_) and not a and not b"),
            ("a --skip=b c", "(a or c) and not b"),
        ] {
            let mut sh = Command::new("sh");
            sh.args(["-c", TEST_SCRIPT, "python"]).args(args.split(' '));
            let text = shell::read(sh.env("PATH", &path)).unwrap();
            assert!(text.contains(&format!("<-k><{expression}>")), "{text}");
        }
    }
}
