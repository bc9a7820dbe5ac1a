//! The `kerngraph` command. Each subcommand is a module with an `Args` and a `run`.
//!
//! It is a library so that the Python package can carry it. That is not a public API.

mod check;
mod completions;
mod doctor;
mod info;
mod machine;
mod measure;
mod output;
mod profile;
mod toolkit;

use std::ffi::OsString;
use std::io;
use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// The exit code of a command that could not do its work. `clap` uses it for bad arguments too.
const FAILED: u8 = 2;

/// Checks and measures CUDA kernels, launches and graphs.
#[derive(Debug, Parser)]
#[command(name = "kerngraph", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, Subcommand)]
enum Command {
    Info(info::Args),
    Check(Box<check::Args>),
    Measure(measure::Args),
    Doctor(doctor::Args),
    Profile(profile::Args),
    Completions(completions::Args),
}

/// Does all that a `main` would. The first argument is the program's name.
pub fn run(args: impl IntoIterator<Item = OsString>) -> ExitCode {
    let outcome = match Cli::parse_from(args).command {
        Command::Info(args) => info::run(&args),
        Command::Check(args) => check::run(&args),
        Command::Measure(args) => measure::run(&args),
        Command::Doctor(args) => doctor::run(&args),
        Command::Profile(args) => profile::run(&args),
        Command::Completions(args) => completions::run(&args),
    };
    outcome.unwrap_or_else(|error| {
        // A reader such as `head` that has seen enough needs no message.
        let cause = error.downcast_ref::<io::Error>().map(io::Error::kind);
        if cause != Some(io::ErrorKind::BrokenPipe) {
            eprintln!("error: {error:#}");
        }
        ExitCode::from(FAILED)
    })
}
