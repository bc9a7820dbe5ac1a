//! Compiles the faulty programs and their corrected twins, and runs them under the doctor.
//!
//! The driver makes contexts one at a time, so each process runs as many cases as it can.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use serde_json::Value;
use tempfile::TempDir;

use crate::runs::{Run, SOURCES, runs};
use crate::{doctor, read_json, succeed};

pub fn sources() -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    for (name, text) in SOURCES {
        fs::write(folder.path().join(name), text).unwrap();
    }
    folder
}

#[derive(Clone, Copy)]
pub enum Driver<'a> {
    Real,
    /// The folder of a stand-in.
    StandIn(&'a Path),
}

impl Driver<'_> {
    pub fn doctor(self, folder: &Path, flags: &[&str], program: &[&str]) -> Command {
        let mut command = doctor(folder, flags, program);
        self.lend_to(&mut command);
        command
    }

    pub fn lend_to(self, command: &mut Command) {
        if let Self::StandIn(libraries) = self {
            command.env("LD_LIBRARY_PATH", libraries);
            command.env("KERNGRAPH_CUPTI", libraries.join("libcuda.so.1"));
            command.env("KERNGRAPH_LIBCUDA", "no-libcuda.so");
        }
    }

    /// Has the doctor write a recording for the tests that need no GPU, if those are being made again.
    pub fn keep_recording(self, command: &mut Command, name: &str) {
        if let (Self::Real, Some(kept)) = (self, env::var_os("KERNGRAPH_DOCTOR_RECORDINGS")) {
            let path = std::path::absolute(kept).unwrap();
            command.env(
                "KERNGRAPH_DOCTOR_RECORDING",
                path.join(format!("{name}.jsonl")),
            );
        }
    }

    pub fn compile(self, folder: &Path, file: &str, flags: &[&str]) {
        let nvcc = || {
            let program = kerngraph_driver::toolkit::program("nvcc").expect("it needs nvcc");
            let mut nvcc = Command::new(&program);
            // Clusters need compute capability 9.0.
            nvcc.current_dir(folder)
                .args(["-std=c++17", "-arch=sm_90", file]);
            if let Self::StandIn(libraries) = self {
                // The wheels keep the runtime where nvcc does not look.
                nvcc.arg("-L")
                    .arg(libraries)
                    .arg("-L")
                    .arg(program.with_file_name("../lib"));
            }
            nvcc
        };
        succeed(nvcc().args(["-o", "app", "-lcuda"]).args(flags));
        if fs::read_to_string(folder.join(file))
            .unwrap()
            .contains("driver_cases.cuh")
        {
            succeed(nvcc().args(["-ptx", "-o", "app.ptx"]));
        }
    }

    /// Ends the program with SIGINT as soon as a hang is printed, which must be within seconds.
    fn examine(self, folder: &Path, run: Run) -> Value {
        let mut program = match run.file.ends_with(".py") {
            true => vec!["python3", run.file],
            false => vec!["./app"],
        };
        program.push(if run.fixed { "fixed" } else { "faulty" });
        program.extend(run.case);
        let report = format!("{}.json", run.name());
        let flags = ["--json", "--output", &report, "--timeout", "60"];
        let mut command = self.doctor(folder, &flags, &program);
        self.keep_recording(&mut command, &run.name());
        let started = Instant::now();
        let mut child = command.stderr(Stdio::piped()).spawn().unwrap();
        for line in BufReader::new(child.stderr.take().unwrap()).lines() {
            let line = line.unwrap();
            eprintln!("{}: {line}", run.name());
            if line.contains("]: the program hangs") {
                assert!(started.elapsed() < Duration::from_secs(30));
                succeed(Command::new("sh").args(["-c", &format!("kill -INT {}", child.id())]));
            }
        }
        let status = child.wait().unwrap().code();
        let report = read_json(&folder.join(report));
        run.check(&report);
        let ending = match run.case {
            Some(case) if case.starts_with("hang") => r#"{"how":"killed","signal":2}"#,
            Some(case) if case.starts_with("abort") => r#"{"how":"killed","signal":6}"#,
            // It is up to the driver how such a program ends.
            Some(case) if case.starts_with("crash") => return report,
            _ => {
                assert_eq!(
                    status,
                    Some(i32::from(report["verdict"] != "clean")),
                    "{}",
                    run.name()
                );
                r#"{"how":"exited","status":0}"#
            }
        };
        assert_eq!(report["ending"].to_string(), ending, "{}", run.name());
        report
    }

    /// Returns the reports, by the names of their runs.
    pub fn check_all_of(self, file: &str, flags: &[&str]) -> BTreeMap<String, Value> {
        let folder = sources();
        let folder = folder.path();
        if file.ends_with(".cu") {
            self.compile(folder, file, flags);
        }
        thread::scope(|scope| {
            let runs = runs().into_iter().filter(|run| run.file == file);
            let started =
                runs.map(|run| scope.spawn(move || (run.name(), self.examine(folder, run))));
            let started = Vec::from_iter(started);
            assert!(started.len() >= 2, "{file} has no marks");
            started.into_iter().map(|run| run.join().unwrap()).collect()
        })
    }
}
