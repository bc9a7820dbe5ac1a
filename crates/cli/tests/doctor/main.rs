//! `kerngraph doctor` and `kerngraph profile` as their users run them: over a stand-in for CUDA, and on a GPU.

mod gpu;
mod process;
mod profile;
mod programs;
#[path = "../../../doctor/tests/doctor/runs.rs"]
mod runs;
mod stand_in;

use std::env;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::sync::RwLock;

/// A test that measures time holds it for writing, and every other test on the GPU for reading.
static GPU_IN_USE: RwLock<()> = RwLock::new(());

/// Under cargo, or else in a bundle, where `bin` lies beside `tests`.
fn kerngraph() -> PathBuf {
    let bundled = env::current_exe()
        .unwrap()
        .with_file_name("../bin/kerngraph");
    match bundled.exists() {
        true => bundled.canonicalize().unwrap(),
        false => env!("CARGO_BIN_EXE_kerngraph").into(),
    }
}

fn example(name: &str) -> String {
    let places = [name, &format!("examples/{name}")].map(|at| kerngraph().with_file_name(at));
    let path = places.iter().find(|path| path.exists());
    path.expect("build the examples first")
        .display()
        .to_string()
}

fn doctor(folder: &Path, flags: &[&str], program: &[&str]) -> Command {
    let mut command = Command::new(kerngraph());
    command.current_dir(folder).arg("doctor");
    command.args(flags).arg("--").args(program);
    command
}

fn succeed(command: &mut Command) -> String {
    let output = command.output().unwrap();
    let complaint = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{command:?}: {complaint}");
    String::from_utf8(output.stdout).unwrap()
}

fn read_json(path: &Path) -> serde_json::Value {
    serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap()
}

fn report_of(mut command: Command) -> (serde_json::Value, Output) {
    let output = command.output().unwrap();
    let text = String::from_utf8_lossy(&output.stderr);
    let report = serde_json::from_str(&text).unwrap_or_else(|_| panic!("no JSON: {text}"));
    (report, output)
}
