//! `cargo xtask test`: every test of the workspace, with a CUDA toolchain at hand.

use anyhow::Result;

use crate::{shell, toolchain};

#[derive(clap::Args)]
pub struct Args {
    /// Also run the tests that need a GPU
    #[arg(long)]
    gpu: bool,
    /// Arguments for `cargo test`, such as a filter
    #[arg(last = true)]
    cargo_args: Vec<String>,
}

pub fn run(args: &Args) -> Result<()> {
    let mut command = shell::cargo();
    command
        .env("CUDA_HOME", toolchain::cuda_home()?)
        .envs(toolchain::assemblers()?)
        .args(["test", "--workspace"])
        .args(&args.cargo_args);
    if args.gpu {
        if !args.cargo_args.iter().any(|arg| arg == "--") {
            command.arg("--");
        }
        command.arg("--include-ignored");
    }
    shell::run(&mut command)
}
