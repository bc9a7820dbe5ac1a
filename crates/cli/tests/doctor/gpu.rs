//! The faulty programs and their corrected twins, compiled by the host's nvcc.
//!
//! The driver makes contexts one at a time, so each process runs as many cases as it can.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use serde_json::Value;
use tempfile::TempDir;

use crate::runs::{Run, SOURCES, runs};
use crate::{doctor, kerngraph, read_json, succeed};

fn sources() -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    for (name, text) in SOURCES {
        fs::write(folder.path().join(name), text).unwrap();
    }
    folder
}

fn compile(folder: &Path, file: &str, flags: &[&str]) {
    let mut nvcc = Command::new(kerngraph_driver::toolkit::program("nvcc").expect("it needs nvcc"));
    // Clusters need compute capability 9.0.
    nvcc.current_dir(folder)
        .args(["-std=c++17", "-arch=sm_90", file, "-o", "app", "-lcuda"]);
    succeed(nvcc.args(flags));
}

/// Ends the program with SIGINT as soon as a hang is printed, which must be within seconds.
fn examine(folder: &Path, run: Run) -> Value {
    let mut program = match run.file.ends_with(".py") {
        true => vec!["python3", run.file],
        false => vec!["./app"],
    };
    program.push(if run.fixed { "fixed" } else { "faulty" });
    program.extend(run.case);
    let report = format!("{}.json", run.name());
    let flags = ["--json", "--output", &report, "--timeout", "60"];
    let mut command = doctor(folder, &flags, &program);
    if let Some(kept) = env::var_os("KERNGRAPH_DOCTOR_RECORDINGS") {
        let path = std::path::absolute(kept)
            .unwrap()
            .join(run.name() + ".jsonl");
        command.env("KERNGRAPH_DOCTOR_RECORDING", path);
    }
    let started = Instant::now();
    let mut child = command.stderr(Stdio::piped()).spawn().unwrap();
    for line in BufReader::new(child.stderr.take().unwrap()).lines() {
        let line = line.unwrap();
        eprintln!("{}: {line}", run.name());
        if line.contains("the program hangs") {
            assert!(started.elapsed() < Duration::from_secs(30));
            succeed(Command::new("sh").args(["-c", &format!("kill -INT {}", child.id())]));
        }
    }
    child.wait().unwrap();
    read_json(&folder.join(report))
}

fn check_all_of(file: &str, flags: &[&str]) {
    let folder = sources();
    let folder = folder.path();
    if file.ends_with(".cu") {
        compile(folder, file, flags);
    }
    thread::scope(|scope| {
        for run in runs().into_iter().filter(|run| run.file == file) {
            scope.spawn(move || {
                let report = examine(folder, run);
                run.check(&report);
                let ending = match run.case {
                    Some(case) if case.starts_with("hang") => r#"{"how":"killed","signal":2}"#,
                    Some(case) if case.starts_with("abort") => r#"{"how":"killed","signal":6}"#,
                    _ => r#"{"how":"exited","status":0}"#,
                };
                assert_eq!(report["ending"].to_string(), ending, "{}", run.name());
            });
        }
    });
}

#[test]
#[ignore = "needs a GPU"]
fn broken_captures_and_captured_events() {
    check_all_of("capture.cu", &["-g"]);
}

#[test]
#[ignore = "needs a GPU"]
fn nodes_out_of_place_and_faults_inside_cublas() {
    check_all_of("nesting.cu", &["-g", "-lcublas", "-cudart=shared"]);
}

#[test]
#[ignore = "needs a GPU"]
fn refused_launches_in_an_optimised_build() {
    check_all_of("launch.cu", &["-g", "-O2"]);
}

#[test]
#[ignore = "needs a GPU"]
fn freed_memory_updates_and_leaks() {
    check_all_of("memory.cu", &["-g"]);
}

#[test]
#[ignore = "needs a GPU"]
fn host_functions_and_hangs() {
    check_all_of("host.cu", &["-g"]);
}

#[test]
#[ignore = "needs a GPU"]
fn faults_through_the_driver_api() {
    check_all_of("driver.cu", &["-g"]);
}

#[test]
#[ignore = "needs a GPU"]
fn pytorch_and_cupy() {
    check_all_of("frameworks.py", &[]);
}

#[test]
#[ignore = "needs a GPU"]
fn our_own_examples_are_clean() {
    let folder = tempfile::tempdir().unwrap();
    for example in ["first", "adaptive", "cg"] {
        let places =
            [example, &format!("examples/{example}")].map(|at| kerngraph().with_file_name(at));
        let path = places.iter().find(|path| path.exists());
        let path = path.expect("build the examples first").to_str().unwrap();
        succeed(&mut doctor(folder.path(), &["--timeout", "60"], &[path]));
    }
}
