//! Settings from the environment, and a process of its own for each test: a fault ends the use of the
//! GPU, memory is counted by process, and a hang must end as a failure.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use anyhow::Result;
use kerngraph_driver::Version;
use parking_lot::{Condvar, Mutex};

const CHILD: &str = "KERNGRAPH_STRESS_CHILD";

/// The number in `KERNGRAPH_STRESS_<name>`.
pub fn setting(name: &str, default: usize) -> usize {
    let name = format!("KERNGRAPH_STRESS_{name}");
    env::var(&name).map_or(default, |text| text.parse().expect(&name))
}

/// Every `STRIDE`th case from the `FIRST`, so that processes can share them out.
pub fn share<T>(cases: impl Iterator<Item = T>, stride: usize) -> impl Iterator<Item = T> {
    cases
        .skip(setting("FIRST", 0))
        .step_by(setting("STRIDE", stride))
}

/// A program of the CUDA toolkit.
pub fn tool(name: &str) -> PathBuf {
    kerngraph_driver::toolkit::program(name).unwrap_or_else(|| panic!("{name} is not installed"))
}

/// What a command prints, if it succeeds.
pub fn output_of(command: &mut Command) -> String {
    let output = command.output();
    let output = output.unwrap_or_else(|error| panic!("{command:?} cannot be run: {error}"));
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{command:?} failed:\n{errors}");
    String::from_utf8_lossy(&output.stdout).into_owned()
}

/// The right to have a child. The driver starts processes one at a time and then gives the GPU to
/// each in turn, so many at once are slower than a few.
struct Turn;

static CHILDREN: Mutex<usize> = Mutex::new(0);
static ENDED: Condvar = Condvar::new();

impl Turn {
    fn take() -> Self {
        let (mut children, most) = (CHILDREN.lock(), setting("PROCESSES", 3));
        ENDED.wait_while(&mut children, |children| *children >= most);
        *children += 1;
        Self
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        *CHILDREN.lock() -= 1;
        ENDED.notify_one();
    }
}

/// One case of the running test, to be run in another process.
#[derive(Clone)]
pub struct Child {
    pub case: String,
    pub variables: Vec<(&'static str, OsString)>,
    /// A tool of `compute-sanitizer`.
    sanitizer: Option<&'static str>,
}

impl Child {
    pub fn new(case: &str) -> Self {
        Self {
            case: case.into(),
            variables: Vec::new(),
            sanitizer: None,
        }
    }

    /// Runs it under a tool. The tools do not look inside conditional nodes, so it gets none.
    pub fn under(mut self, tool: &'static str) -> Self {
        const CAP: &str = "KERNGRAPH_DRIVER_CAP";
        self.sanitizer = Some(tool);
        let most = Version::new(12, 3);
        let given = env::var(CAP).ok().and_then(|cap| cap.parse().ok());
        let cap = most.min(given.unwrap_or(most));
        self.variables.push((CAP, cap.to_string().into()));
        self
    }

    /// Runs it, and in the long form again under each tool.
    pub fn run_and_sanitize(&self, body: impl Fn() -> Result<()>) {
        self.run(&body);
        if !Self::is_this_process() && setting("SANITIZE", 0) > 0 {
            let tools = ["memcheck", "racecheck", "synccheck"];
            side_by_side(tools, |tool| self.clone().under(tool).run(|| Ok(())));
        }
    }

    pub fn is_this_process() -> bool {
        env::var_os(CHILD).is_some()
    }

    /// Returns whether it passed and what it printed, or `None` in any child.
    pub fn outcome(&self, body: impl FnOnce() -> Result<()>) -> Option<(bool, String)> {
        if let Ok(wanted) = env::var(CHILD) {
            if wanted == self.case {
                body().unwrap();
                println!("{CHILD} ran");
            }
            return None;
        }
        let program = env::current_exe().unwrap();
        let mut command = Command::new(&program);
        if let Some(sanitizer) = &self.sanitizer {
            // Some driver calls are questions, to which a failure is an answer.
            command = Command::new(tool("compute-sanitizer"));
            command.args(["--tool", sanitizer, "--report-api-errors", "no"]);
            command.args(["--target-processes", "application-only"]);
            command.args(["--error-exitcode", "1", "--print-limit", "5"]);
            command.arg(program);
        }
        let log = tempfile::NamedTempFile::new().unwrap();
        command.args(["--exact", "--include-ignored", "--nocapture", "--quiet"]);
        command.arg(thread::current().name().unwrap());
        command.env(CHILD, &self.case).envs(self.variables.clone());
        command.env("RUST_LIB_BACKTRACE", "0");
        command.stdout(log.as_file().try_clone().unwrap());
        command.stderr(log.as_file().try_clone().unwrap());

        let _turn = Turn::take();
        let patience = Duration::from_secs(setting("PATIENCE", 240) as u64);
        let (start, mut child) = (Instant::now(), command.spawn().unwrap());
        while child.try_wait().unwrap().is_none() && start.elapsed() < patience {
            thread::sleep(Duration::from_millis(20));
        }
        child.kill().unwrap();
        let (status, took) = (child.wait().unwrap(), start.elapsed());
        let printed = String::from_utf8_lossy(&fs::read(&log).unwrap()).into_owned();
        let passed = status.success() && printed.contains(&format!("{CHILD} ran"));
        let harness = ["running 1 test", "test result", CHILD];
        let ours = |line: &&str| line.len() > 1 && !harness.iter().any(|it| line.starts_with(it));
        let printed = printed.lines().filter(ours).collect::<Vec<_>>().join("\n");
        let (case, tool) = (&self.case, self.sanitizer.unwrap_or("no tool"));
        let report = format!("{case}, under {tool}: {status} after {took:.1?}\n{printed}");
        Some((passed, report))
    }

    pub fn run(&self, body: impl FnOnce() -> Result<()>) {
        if let Some((passed, report)) = self.outcome(body) {
            assert!(passed, "{report}");
            println!("{report}");
        }
    }
}

/// Runs `each` for all cases side by side. The threads have the test's name, as [`Child`] needs.
pub fn side_by_side<T: Send, R: Send>(
    cases: impl IntoIterator<Item = T>,
    each: impl Fn(T) -> R + Sync,
) -> Vec<R> {
    let (test, each) = (thread::current(), &each);
    thread::scope(|scope| {
        let threads = Vec::from_iter(cases.into_iter().map(|case| {
            let named = thread::Builder::new().name(test.name().unwrap().into());
            named.spawn_scoped(scope, move || each(case)).unwrap()
        }));
        Vec::from_iter(threads.into_iter().map(|thread| thread.join().unwrap()))
    })
}
