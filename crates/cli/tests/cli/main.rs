//! The command, run as a user runs it.

mod check;
mod check_programs;
mod info;
mod measure;

use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;

struct Outcome {
    code: i32,
    out: String,
    err: String,
}

impl Outcome {
    fn json(&self) -> Value {
        serde_json::from_str(&self.out).unwrap_or_else(|error| panic!("{error}: {}", self.err))
    }
}

/// A bundle has the command beside its tests, and not where it was built.
fn command() -> Command {
    let bundled = std::env::current_exe()
        .unwrap()
        .with_file_name("../bin/kerngraph");
    let built = PathBuf::from(env!("CARGO_BIN_EXE_kerngraph"));
    Command::new(if bundled.exists() { bundled } else { built })
}

fn finish(command: &mut Command) -> Outcome {
    let output = command.output().unwrap();
    let [out, err] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    let code = output.status.code().unwrap();
    Outcome { code, out, err }
}

/// The command in a folder, on a machine that has no driver whatever this one has.
fn without_gpu(folder: &Path) -> Command {
    let mut command = command();
    command
        .current_dir(folder)
        .env("KERNGRAPH_LIBCUDA", folder.join("no-libcuda.so"));
    command
}

/// A folder with these files.
fn folder(files: &[(&str, &[u8])]) -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    for (name, content) in files {
        let path = folder.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, content).unwrap();
    }
    folder
}

fn run(folder: &tempfile::TempDir, line: &str) -> Outcome {
    finish(without_gpu(folder.path()).args(line.split(' ')))
}

fn run_on_gpu(folder: &tempfile::TempDir, line: &str) -> Outcome {
    finish(command().current_dir(folder).args(line.split(' ')))
}

fn driver_has_clusters() -> bool {
    kerngraph::Device::cuda(0).unwrap().driver_version() >= (11, 8)
}

#[test]
fn completions_know_every_subcommand_and_option() {
    let script = run(&folder(&[]), "completions bash");
    assert_eq!(script.code, 0);
    for word in ["info", "dsmem", "--cluster", "--json"] {
        assert!(script.out.contains(word), "{word}");
    }
}
