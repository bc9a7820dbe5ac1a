//! The real recorder and command, around a program whose CUDA is the stand-in of `cuda.c`.

use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};
use std::sync::LazyLock;
use std::{env, fs};

use serde_json::{Value, json};

use crate::{read_json, report_of, succeed};

const SOURCE: &str = include_str!("cuda.c");

/// `app` finds CUPTI already loaded, and `bare` has to look for one.
static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("doctor's stand-in");
    let recorder = concat!(env!("CARGO_MANIFEST_DIR"), "/../doctor/recorder");
    fs::create_dir_all(&folder).unwrap();
    fs::write(folder.join("cuda.c"), SOURCE).unwrap();
    for flags in [
        "-DCUPTI -shared -o libcupti.so",
        "-DCUPTI -shared -o libother.so",
        "-o app -lcupti",
        "-o bare -lother",
        "-shared -o scenes.so -lcupti",
    ] {
        let mut cc = Command::new("cc");
        cc.current_dir(&folder)
            .args(["cuda.c", "-g", "-fPIC", "-pthread", "-I", recorder]);
        succeed(
            cc.args(flags.split(' '))
                .args(["-L.", "-Wl,-rpath,$ORIGIN", "-ldl"]),
        );
    }
    folder
});

fn doctor(flags: &[&str], program: &[&str]) -> Command {
    let mut command = crate::doctor(&FOLDER, flags, program);
    command.env("KERNGRAPH_CUPTI", "missing/libcupti.so");
    command
}

fn examine(program: &[&str]) -> (Value, Output) {
    report_of(doctor(&["--json", "--timeout", "100"], program))
}

fn fault_line() -> usize {
    1 + SOURCE
        .lines()
        .position(|line| line.ends_with("// the fault"))
        .unwrap()
}

/// Waits for the first line of a finding, and only then sends `signal`.
fn interrupted(scene: &str, signal: i32) -> String {
    let mut command = doctor(&["--timeout", "100"], &["./app", scene]);
    let mut child = command.stderr(Stdio::piped()).spawn().unwrap();
    let (mut text, mut stderr) = (String::new(), BufReader::new(child.stderr.take().unwrap()));
    stderr.read_line(&mut text).unwrap();
    succeed(Command::new("sh").args(["-c", &format!("kill -{signal} {}", child.id())]));
    stderr.read_to_string(&mut text).unwrap();
    assert_eq!(child.wait().unwrap().signal(), Some(signal), "{text}");
    text
}

#[test]
fn input_output_arguments_and_status_pass_through() {
    let script = r#"cat; printf '%s|' "$@"; echo oops >&2; exit 7"#;
    let mut command = doctor(&[], &["sh", "-c", script, "sh", "a b", "--json", ""]);
    let piped = command.stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut child = piped.stderr(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(b"\xffin\n").unwrap();
    let output = child.wait_with_output().unwrap();
    assert_eq!(output.stdout, b"\xffin\na b|--json||");
    assert!(
        output
            .stderr
            .starts_with(b"oops\ndoctor: nothing was watched")
    );
    assert_eq!(output.status.code(), Some(7));
}

#[test]
fn the_program_has_the_signal_mask_that_it_would_have_had() {
    let grep = ["grep", "SigBlk", "/proc/self/status"];
    let alone = succeed(Command::new(grep[0]).args(&grep[1..]));
    assert_eq!(examine(&grep).1.stdout, alone.as_bytes());
}

#[test]
fn a_clean_replay_loop_ends_up_launching_with_no_callbacks() {
    let (report, output) = examine(&["./app", "clean"]);
    assert_eq!(output.stdout, b"unwatched\n");
    assert_eq!(output.status.code(), Some(0));
    let whole = json!({
        "schema": 1,
        "command": ["./app", "clean"],
        "verdict": "clean",
        "ending": {"how": "exited", "status": 0},
        "findings": [],
        "notes": [],
        "unwatched": [],
        "watched": {"processes": 1, "captures": 0, "executables": 1},
        "host_functions": [],
        "at_timeout": [],
    });
    assert_eq!(report, whole);
}

#[test]
fn a_finding_sets_the_exit_status_unless_told_otherwise() {
    for (flags, status) in [
        (&[][..], 1),
        (&["--exit-code", "0"], 0),
        (&["--exit-code", "42"], 42),
        (&["--allow", "capture-empty,capture-broken"], 0),
        (&["--allow", "nonsense"], 2),
        (&["--timeout", "0"], 2),
        (&["--timeout", "1e18"], 1),
        (&["--output", "no/such/folder"], 2),
    ] {
        let output = doctor(flags, &["./app", "fault"]).output().unwrap();
        assert_eq!(output.status.code(), Some(status), "{flags:?}");
    }
}

#[test]
fn a_finding_survives_a_crash() {
    let flags = ["--json", "--output", "crash.json"];
    let output = doctor(&flags, &["./app", "crash"]).output().unwrap();
    assert_eq!(
        (output.status.signal(), &*output.stderr),
        (Some(6), &[][..])
    );
    let report = read_json(&FOLDER.join("crash.json"));
    assert_eq!(report["ending"], json!({"how": "killed", "signal": 6}));
    let site = &report["findings"][0]["site"];
    assert_eq!(site["line"], fault_line());
    assert_eq!(site["call"], "cuStreamSynchronize");
    assert_eq!(site["function"], "break_capture");
}

#[test]
fn signals_are_passed_on_and_findings_survive_them() {
    let text = interrupted("stay", 15);
    assert!(text.starts_with("error[capture-broken]: "), "{text}");
    assert!(text.contains(&format!("cuda.c:{}", fault_line())), "{text}");
    assert!(text.contains("doctor: 1 error and 0 warnings"), "{text}");
}

#[test]
fn a_timeout_ends_even_children_that_ignore_it() {
    let script = "trap '' TERM; (./app stay &); sleep 100";
    // The pipes close only when every process has gone.
    let (report, output) = report_of(doctor(&["--json", "--timeout", "1"], &["sh", "-c", script]));
    assert_eq!(output.status.code(), Some(124));
    assert_eq!(report["ending"], json!({"how": "timed_out"}));
    assert_eq!(report["findings"][0]["code"], "capture-broken");
}

#[test]
fn children_are_watched_and_their_repeats_folded() {
    let (report, _) = examine(&["sh", "-c", "./app fault & ./app fault; ./app fork; wait"]);
    assert_eq!(report["watched"]["processes"], 3);
    assert_eq!(report["findings"].as_array().unwrap().len(), 1);
    assert_eq!(report["findings"][0]["count"], 2);
}

#[test]
fn what_could_not_be_watched_is_never_clean() {
    for (program, variable, status, reason) in [
        ("true", "NOTHING", 2, "no process started the CUDA driver"),
        ("./nowhere", "NOTHING", 127, "cannot run `./nowhere`"),
        ("./cuda.c", "NOTHING", 126, "cannot run `./cuda.c`"),
        ("./bare", "NOTHING", 2, "found no CUPTI"),
        ("./app", "PROFILER", 2, "another tool holds CUPTI"),
        (
            "./app",
            "CUDA_INJECTION64_PATH",
            2,
            "another tool is attached",
        ),
    ] {
        let mut command = doctor(&["--json"], &[program, "fault"]);
        command.env(variable, "other.so");
        let (report, output) = report_of(command);
        assert_eq!(report["verdict"], "unwatched", "{reason}");
        assert!(
            report["unwatched"][0].as_str().unwrap().contains(reason),
            "{report:#}"
        );
        assert_eq!(output.status.code(), Some(status), "{reason}");
    }
    let (report, output) = examine(&["sh", "-c", "./app clean; ./bare clean"]);
    assert_eq!(report["verdict"], "incomplete");
    assert_eq!(output.status.code(), Some(2));
    succeed(doctor(&[], &["./bare", "clean"]).env("KERNGRAPH_CUPTI", "libother.so"));
}

#[test]
fn cupti_is_found_in_a_toolkit_and_in_wheels() {
    for (variable, place) in [
        ("CUDA_HOME", "extras/CUPTI/lib64"),
        ("CONDA_PREFIX", "lib"),
        (
            "VIRTUAL_ENV",
            "lib/python3.9/site-packages/nvidia/cuda_cupti/lib",
        ),
    ] {
        let root = tempfile::tempdir().unwrap();
        let folder = root.path().join(place);
        fs::create_dir_all(&folder).unwrap();
        fs::write(folder.join("libcupti.so.12"), "").unwrap();
        let mut list = crate::doctor(&FOLDER, &[], &["printenv", "KERNGRAPH_DOCTOR_CUPTI"]);
        let listed = list.env(variable, root.path()).output().unwrap().stdout;
        let wanted = format!("{place}/libcupti.so.12\n");
        assert!(
            String::from_utf8(listed).unwrap().contains(&wanted),
            "{variable}"
        );
    }
}

#[test]
fn a_hang_is_printed_while_it_lasts_and_as_surely_as_it_is_seen() {
    std::thread::scope(|scope| {
        for (scene, doubt) in [("join", false), ("mutex", false), ("semaphore", true)] {
            scope.spawn(move || {
                let text = interrupted(scene, 15);
                assert!(
                    text.starts_with("error[host-function-deadlock]: "),
                    "{text}"
                );
                assert!(text.contains("the legacy default stream"), "{text}");
                assert!(text.contains(", in work\n"), "{text}");
                assert_eq!(text.contains("not certain"), doubt, "{text}");
            });
        }
    });
}

#[test]
fn a_slow_host_function_is_only_timed() {
    let output = doctor(&[], &["./app", "slow"]).output().unwrap();
    let text = String::from_utf8(output.stderr).unwrap();
    assert!(text.starts_with("time in host functions:\n  3."), "{text}");
    assert!(
        text.contains(", in host_function\ndoctor: no findings"),
        "{text}"
    );
}

#[test]
fn a_possible_hang_is_withdrawn_when_the_function_returns() {
    let output = doctor(&[], &["./app", "long"]).output().unwrap();
    let text = String::from_utf8(output.stderr).unwrap();
    assert!(
        text.starts_with("warning[host-function-deadlock]"),
        "{text}"
    );
    assert!(
        text.contains("is withdrawn\n") && output.status.success(),
        "{text}"
    );
}

#[test]
fn a_million_recorded_launches_take_little_memory_and_lose_nothing() {
    let (report, output) = examine(&["./app", "million"]);
    assert_eq!(report["findings"][0]["site"]["line"], fault_line());
    assert_eq!(report["unwatched"], json!([]));
    let peak = String::from_utf8(output.stdout).unwrap();
    let kib: u64 = peak.split_whitespace().nth(1).unwrap().parse().unwrap();
    assert!(kib < 32 << 10, "{peak}");
}

/// `KERNGRAPH_TEST_PYTHONS` lists other interpreters to try, like `PATH`.
#[test]
fn the_python_line_is_named_while_the_interpreter_lock_is_released() {
    let script = "import ctypes\ncuda = ctypes.CDLL('./scenes.so')\ncuda.start()\n\
                  def étape(_):\n    cuda.break_capture()\nlist(map(étape, [1]))\n";
    fs::write(FOLDER.join("中 \"x\".py"), script).unwrap();
    let pythons = env::var("KERNGRAPH_TEST_PYTHONS").unwrap_or("python3".into());
    for python in pythons.split(':') {
        let (report, _) = examine(&[python, "中 \"x\".py"]);
        let site = &report["findings"][0]["site"];
        assert!(
            site["file"].as_str().unwrap().ends_with("中 \"x\".py"),
            "{python}"
        );
        assert_eq!(
            (&site["line"], &site["function"]),
            (&json!(5), &json!("étape"))
        );
        let frames = site["stack"].as_array().unwrap().iter();
        let lines = frames.filter(|f| f["module"].is_null()).map(|f| &f["line"]);
        assert_eq!(Vec::from_iter(lines), [5, 6], "{python}");
    }
}
