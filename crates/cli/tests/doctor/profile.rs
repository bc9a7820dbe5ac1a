//! `kerngraph profile` as its users run it: over the stand-in for the driver, and on a GPU.

use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Command, Output};
use std::{env, fs};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::programs::{Driver, sources};
use crate::runs::{SOURCES, advised_cases};
use crate::stand_in::LIBRARIES;
use crate::{GPU_IN_USE, example, kerngraph, report_of, succeed};

fn profile(folder: &Path, flags: &[&str], program: &[&str]) -> Command {
    let mut command = Command::new(kerngraph());
    command.current_dir(folder).arg("profile");
    command.args(flags).arg("--").args(program);
    command
}

/// The most KiB that any of the `VmHWM` lines gives.
fn peak_of(output: &Output) -> u64 {
    let text = String::from_utf8_lossy(&output.stdout);
    let peak = |line: &str| {
        line.split_whitespace()
            .rev()
            .nth(1)
            .unwrap()
            .parse()
            .unwrap()
    };
    text.lines().map(peak).max().unwrap()
}

mod on_the_stand_in {
    use super::*;

    fn scene(scene: &str, flags: &[&str]) -> (TempDir, Command) {
        let (folder, script) = (tempfile::tempdir().unwrap(), LIBRARIES.join("scenes.py"));
        let mut command = profile(
            folder.path(),
            flags,
            &["python3", script.to_str().unwrap(), scene],
        );
        Driver::StandIn(&LIBRARIES).lend_to(&mut command);
        (folder, command)
    }

    #[test]
    fn it_prints_a_table_and_writes_four_files() {
        let (folder, mut command) = scene("replay_in_a_range", &[]);
        let output = command.output().unwrap();
        let text = String::from_utf8(output.stderr).unwrap();
        assert!(output.status.success(), "{text}");
        assert!(
            text.contains("graph 1 (a <range>) / a <range> / memset  scenes.py:"),
            "{text}"
        );
        let read =
            |name| fs::read_to_string(folder.path().join("kerngraph-profile").join(name)).unwrap();
        let report: Value = serde_json::from_str(&read("profile.json")).unwrap();
        let (graph, node) = (&report["graphs"][0], &report["graphs"][0]["nodes"][0]);
        assert_eq!([&graph["launches"], &node["count"]], [100, 100]);
        assert_eq!(node["median_seconds"], 1e-6);
        assert_eq!(
            read("trace.json").matches(r#""name":"memset""#).count(),
            100
        );
        assert!(read("profile.txt").contains("work in graphs"));
        assert!(!read("report.html").contains("<range>"));
    }

    #[test]
    fn a_crash_and_an_interrupt_give_the_report_so_far() {
        for (name, signal) in [("replay_and_abort", 6), ("replay_and_interrupt", 2)] {
            let (_folder, command) = scene(name, &["--json"]);
            let (report, output) = report_of(command);
            assert_eq!(output.status.signal(), Some(signal));
            assert_eq!(report["graphs"][0]["nodes"][0]["count"], 100);
            assert!(report["unmeasured"].to_string().contains("cut short"));
        }
    }

    #[test]
    fn a_million_launches_take_little_memory() {
        let (_folder, command) = scene("replay_a_million_times", &["--json"]);
        let (report, output) = report_of(command);
        assert_eq!(report["graphs"][0]["nodes"][0]["count"], 1_000_000);
        assert!(peak_of(&output) < 64 << 10, "{output:?}");
    }

    #[test]
    fn with_nothing_measured_it_says_why_and_fails() {
        let (folder, command) = scene("unknown_call", &["--json"]);
        let script = r#"printf '%s|' "$@"; exit 7"#;
        let other = |program| profile(folder.path(), &["--json"], program);
        for (command, status, why, printed) in [
            (command, 2, "no kernel, copy or memset", ""),
            (
                other(&["true"]),
                2,
                "no process started the CUDA driver",
                "",
            ),
            (other(&["./nowhere"]), 127, "cannot run `./nowhere`", ""),
            (
                other(&["sh", "-c", script, "sh", "a b", "--json"]),
                7,
                "no process",
                "a b|--json|",
            ),
        ] {
            let (report, output) = report_of(command);
            assert_eq!(
                (output.status.code(), &*output.stdout),
                (Some(status), printed.as_bytes())
            );
            assert_eq!(report["measured"], false);
            assert!(report["unmeasured"].to_string().contains(why), "{report:#}");
            assert_eq!(fs::read_dir(&folder).unwrap().count(), 0);
        }
    }

    #[test]
    fn a_folder_that_cannot_be_made_is_refused_before_the_run() {
        let folder = sources();
        let output = profile(folder.path(), &["--output", "slow.cu/x"], &["echo", "ran"]).output();
        let Output { stdout, stderr, .. } = output.unwrap();
        assert!(stdout.is_empty() && String::from_utf8_lossy(&stderr).contains("--output"));
    }
}

fn built() -> TempDir {
    let folder = sources();
    Driver::Real.compile(folder.path(), "slow.cu", &["-g", "-O1", "-ldl"]);
    folder
}

fn measure(folder: &TempDir, program: &[&str]) -> (Value, Output) {
    let (name, kept) = (
        program[program.len() - 1],
        env::var_os("KERNGRAPH_PROFILE_RECORDINGS"),
    );
    let mut command = profile(folder.path(), &["--output", name], program);
    if let Some(kept) = kept.filter(|_| !["long_while_loop", "a_million_launches"].contains(&name))
    {
        let path = std::path::absolute(kept)
            .unwrap()
            .join(format!("{name}.jsonl"));
        command.env("KERNGRAPH_DOCTOR_RECORDING", path);
    }
    let output = command.output().unwrap();
    eprintln!("{}", String::from_utf8_lossy(&output.stderr));
    (
        crate::read_json(&folder.path().join(name).join("profile.json")),
        output,
    )
}

/// The median time of five runs of a case, in one process and with no profiler.
fn seconds(folder: &TempDir, twin: &str, case: &str) -> f64 {
    let mut app = Command::new(folder.path().join("app"));
    let printed = succeed(app.arg(twin).args([case; 5]));
    let mut times = Vec::from_iter(printed.lines().map(|it| it.parse::<f64>().unwrap()));
    times.sort_by(f64::total_cmp);
    times[2]
}

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap()
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_alone_each_advice_saves_what_it_says_within_a_factor_of_two() {
    let _alone = GPU_IN_USE.write();
    let (folder, mut wrong) = (built(), Vec::new());
    for (case, code, line) in advised_cases() {
        // A host node, or building a graph, can take twice as long in one process as in the next,
        // with or without the profiler. So each of their figures is the least of five processes.
        let processes = match code {
            "host-node-stalls" | "graph-never-pays" => 5,
            _ => 1,
        };
        let least = |figure: &dyn Fn() -> f64| {
            let figures = Vec::from_iter((0..processes).map(|_| figure()));
            println!("{case}: {figures:?}");
            figures.into_iter().fold(f64::INFINITY, f64::min)
        };
        let estimate = least(&|| {
            let (report, _) = measure(&folder, &["./app", "faulty", case]);
            let first = &report["advice"][0];
            assert_eq!(first["code"], code, "{case}");
            assert_eq!(first["site"]["line"], line, "{case}");
            number(&first["saving_seconds"])
        });
        let [slow, quick] = ["faulty", "fixed"].map(|twin| least(&|| seconds(&folder, twin, case)));
        let ratio = estimate / (slow - quick);
        println!("{case}: {code} is {ratio:.2} of {slow} s less {quick} s");
        if !(0.5..=2.0).contains(&ratio) {
            wrong.push(case);
        }
    }
    assert_eq!(wrong, [""; 0]);
    let (report, output) = measure(&folder, &["./app", "fixed", "nothing_to_gain"]);
    assert_eq!(
        (&report["advice"], output.status.code()),
        (&json!([]), Some(0))
    );
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_alone_known_times_are_read_in_a_graph_and_in_each_trip_of_a_while_node() {
    let _alone = GPU_IN_USE.write();
    let (report, _) = measure(&built(), &["./app", "fixed", "known_times"]);
    for (graph, count, spins) in [(0, 20, 6), (1, 1000, 3)] {
        let nodes = report["graphs"][graph]["nodes"].as_array().unwrap();
        assert_eq!(nodes.len(), spins + graph);
        for (node, spun) in nodes[..spins].iter().zip([5e-6, 50e-6, 500e-6].repeat(2)) {
            for read in ["min_seconds", "max_seconds"].map(|key| number(&node[key])) {
                assert!((read - spun).abs() <= 1.5e-6 + 0.02 * spun, "{node:#}");
            }
            assert_eq!(
                [&node["count"], &node["critical"]],
                [&json!(count), &json!(true)]
            );
            assert_eq!(
                node["scopes"] == json!(["short <b>"]),
                spun == 5e-6,
                "{node:#}"
            );
            let source = SOURCES
                .iter()
                .find(|(name, _)| *name == "slow.cu")
                .unwrap()
                .1;
            let line = source
                .lines()
                .nth(number(&node["line"]) as usize - 1)
                .unwrap();
            assert!(
                line.ends_with(&format!(">>>({:.0});", spun * 1e9)),
                "{line}"
            );
        }
    }
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_alone_long_runs_lose_nothing_and_a_crash_keeps_its_report() {
    let _alone = GPU_IN_USE.write();
    let folder = built();
    let (report, output) = measure(&folder, &["./app", "fixed", "aborts"]);
    assert_eq!(output.status.signal(), Some(6));
    assert_eq!(report["graphs"][0]["nodes"][0]["count"], 1);
    let (report, output) = measure(&folder, &["./app", "fixed", "a_million_launches"]);
    assert_eq!(report["graphs"][0]["nodes"][0]["count"], 1_000_000);
    println!("{}", String::from_utf8_lossy(&output.stdout));
    assert!(peak_of(&output) < 512 << 10);
    let (report, output) = measure(&folder, &["./app", "fixed", "long_while_loop"]);
    assert!(output.status.success());
    assert_eq!(report["graphs"][0]["nodes"][0]["count"], 500_000);
}

#[test]
#[ignore = "needs a GPU"]
fn pytorchs_kernels_are_named_by_module_operator_and_line() {
    let _shared = GPU_IN_USE.read();
    let (report, _) = measure(&sources(), &["python3", "models.py", "llama"]);
    let nodes = report["graphs"][0]["nodes"].as_array().unwrap();
    assert!(nodes.len() > 100 && nodes.iter().all(|node| node["count"] == 200));
    assert!(nodes.iter().all(|node| node["operator"].is_string()));
    let scopes = json!([
        "decode",
        "LlamaForCausalLM",
        "LlamaModel",
        "LlamaDecoderLayer",
        "LlamaMLP",
        "Linear"
    ]);
    let linear = nodes.iter().find(|node| node["scopes"] == scopes).unwrap();
    assert_eq!(linear["operator"], "linear");
    assert!(
        linear["file"]
            .as_str()
            .unwrap()
            .ends_with("modeling_llama.py")
    );
}

#[test]
#[ignore = "needs a GPU"]
fn cupy_and_jax_are_profiled() {
    let _shared = GPU_IN_USE.read();
    for case in ["arrays", "jitted"] {
        let (report, output) = measure(&sources(), &["python3", "models.py", case]);
        assert!(output.status.success(), "{case}");
        let graphs = report["graphs"].as_array().unwrap();
        let is_replayed = |graph: &Value| number(&graph["nodes"][0]["count"]) >= 40.0;
        assert!(graphs.iter().any(is_replayed), "{case}");
    }
}

#[test]
#[ignore = "needs a GPU"]
fn the_librarys_runs_and_segments_are_nvtx_ranges() {
    let _shared = GPU_IN_USE.read();
    let folder = tempfile::tempdir().unwrap();
    let (report, _) = report_of(profile(folder.path(), &["--json"], &[&example("adaptive")]));
    let ranges = report["graphs"][0]["ranges"].as_array().unwrap();
    assert!(
        ranges[0].as_str().unwrap().starts_with("run "),
        "{ranges:?}"
    );
    assert_eq!(ranges[1], "segment 0");
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_alone_ncu_sees_a_loops_kernels_by_their_own_names_in_a_stepwise_run() {
    let _alone = GPU_IN_USE.write();
    let mut ncu = Command::new(kerngraph_driver::toolkit::program("ncu").expect("it needs ncu"));
    ncu.args([
        "--clock-control=none",
        "--metrics=launch__grid_size",
        "--launch-count=40",
    ]);
    let printed = succeed(ncu.arg(example("cg")).env("KERNGRAPH_STEPWISE", "1"));
    assert!(
        printed.matches("Profiling \"descend\"").count() > 1,
        "{printed}"
    );
    assert!(!printed.contains("_kg0"), "{printed}");
}
