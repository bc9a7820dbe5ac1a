//! The PyTorch and CuPy cases, whose two sides are a Python program.

use std::process::{Command, Stdio};
use std::{env, fs};

use anyhow::{Context, Result, bail, ensure};

use super::Outcome;
use crate::measure::Times;
use crate::setup::Bench;

const TORCH_CASES: &str = include_str!("../../python/torch_cases.py");
const CUPY_CHAIN: &str = include_str!("../../python/cupy_chain.py");

/// Runs the case that the PyTorch program knows by this name.
pub fn case(bench: &Bench, name: &str) -> Result<Outcome> {
    run(bench, TORCH_CASES, &[name])
}

pub fn cupy_chain(bench: &Bench) -> Result<Outcome> {
    run(bench, CUPY_CHAIN, &[])
}

fn run(bench: &Bench, program: &str, args: &[&str]) -> Result<Outcome> {
    let mut python = Command::new("python3");
    // In a bundle the wheel lies beside this program. Elsewhere the installed package is timed.
    let site = tempfile::tempdir()?;
    let beside = fs::read_dir(env::current_exe()?.with_file_name("python"));
    let mut files = beside
        .into_iter()
        .flatten()
        .flatten()
        .map(|file| file.path());
    if let Some(wheel) = files.find(|file| file.extension().is_some_and(|it| it == "whl")) {
        let unzip = ["-m", "zipfile", "--extract"];
        output(
            Command::new("python3")
                .args(unzip)
                .args([&wheel, site.path()]),
        )?;
        let inherited = env::var_os("PYTHONPATH");
        let rest = inherited.iter().flat_map(env::split_paths);
        python.env(
            "PYTHONPATH",
            env::join_paths([site.path().into()].into_iter().chain(rest))?,
        );
    }
    // Triton reads a kernel's source from its file.
    let folder = tempfile::tempdir()?;
    let file = folder.path().join("cases.py");
    fs::write(&file, program)?;
    let text = output(python.arg(file).args(args).args(&bench.python_args))?;
    let figures: Vec<f64> = text
        .split_whitespace()
        .map(str::parse)
        .collect::<Result<_, _>>()?;
    let [baseline, ours] = figures[..] else {
        bail!("the program printed {text:?}, and not two times");
    };
    Ok(Outcome::Times(Times { baseline, ours }))
}

fn output(python: &mut Command) -> Result<String> {
    const NEEDS: &str = "it needs python3 with PyTorch, transformers and CuPy, and `pip install .` outside a bundle";
    let output = python.stderr(Stdio::inherit()).output().context(NEEDS)?;
    ensure!(
        output.status.success(),
        "Python ended with {}; {NEEDS}",
        output.status
    );
    Ok(String::from_utf8(output.stdout)?)
}
