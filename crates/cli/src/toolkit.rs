//! Runs the programs of the CUDA toolkit.

use std::process::Command;

use anyhow::{Context, Result, ensure};
pub use kerngraph_driver::toolkit::program as find;

pub fn command(name: &str) -> Result<Command> {
    let wheel = if name == "ptxas" { "nvcc" } else { name };
    find(name).map(Command::new).with_context(|| {
        format!(
            "{name} is not in CUDA_HOME, on PATH or in /usr/local/cuda: install the CUDA toolkit, \
             or `pip install nvidia-cuda-{wheel}`"
        )
    })
}

/// Its standard output. If it fails, the error is what it printed.
pub fn run(command: &mut Command) -> Result<String> {
    let program = command.get_program().display().to_string();
    let output = command
        .output()
        .with_context(|| format!("cannot run {program}"))?;
    let [out, log] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    let status = output.status;
    ensure!(
        status.success(),
        "{program} ended with {status}\n{}",
        log.trim_end()
    );
    Ok(out.into_owned())
}
