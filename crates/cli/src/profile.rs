//! `kerngraph profile`: runs a CUDA program as it is, and reports where its graphs spend their time.

use std::ffi::OsString;
use std::fs;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::ValueHint;

use crate::doctor::{options_for, status_of};

/// Run a CUDA program unmodified, time its graphs node by node, and say what would be faster
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Exit status:
  the program's own, if it failed or a signal ended it; otherwise
  0    it was profiled, with or without advice
  2    nothing could be measured
  126, 127  it could not be run")]
pub struct Args {
    /// Write one JSON document to standard error, in place of the table
    #[arg(long)]
    json: bool,
    /// The folder for report.html, trace.json, profile.txt and profile.json
    #[arg(long, value_name = "FOLDER", default_value = "kerngraph-profile")]
    output: PathBuf,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_hint = ValueHint::CommandWithArguments)]
    command: Vec<OsString>,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let folder = &args.output;
    let cannot_write = || {
        let folder = folder.display();
        format!("cannot write to the folder {folder}: choose another with --output")
    };
    // A long run should not end in finding that it cannot be saved.
    let was_there = folder.exists();
    let writable = fs::create_dir_all(folder).and_then(|()| tempfile::tempfile_in(folder));
    writable.with_context(cannot_write)?;

    let profile = kerngraph_doctor::profile(&options_for(&args.command, None)?)?;
    let json = serde_json::to_string_pretty(&profile)? + "\n";
    let shown = match (args.json, profile.measured) {
        (true, _) => json.clone(),
        (_, true) => format!(
            "{profile}   = the report is {}\n",
            folder.join("report.html").display()
        ),
        (_, false) => profile.to_string(),
    };
    io::stderr().write_all(shown.as_bytes()).ok();
    if profile.measured {
        for (name, text) in [
            ("profile.json", json),
            ("profile.txt", format!("{profile:#}")),
            ("report.html", profile.report.html()),
            ("trace.json", profile.report.trace()),
        ] {
            fs::write(folder.join(name), text).with_context(cannot_write)?;
        }
    } else if !was_there {
        fs::remove_dir(folder).ok();
    }
    let own = if profile.measured { 0 } else { crate::FAILED };
    Ok(status_of(profile.ending, own))
}
