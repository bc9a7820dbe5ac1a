//! Whole programs with no GPU, on stand-ins for the driver and the frameworks.
//!
//! These test the recorder and the rules together. They show nothing about NVIDIA's driver.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::{env, fs};

use serde_json::{Value, json};

use crate::programs::Driver;
use crate::{report_of, succeed};

const SOURCES: [(&str, &str); 4] = [
    ("driver.cpp", include_str!("driver.cpp")),
    ("allocator.cpp", include_str!("allocator.cpp")),
    ("nccl.cpp", include_str!("nccl.cpp")),
    ("scenes.py", include_str!("scenes.py")),
];

pub static LIBRARIES: LazyLock<PathBuf> = LazyLock::new(|| {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("stand-in-driver");
    let home = env::var("CUDA_HOME").expect("run the tests with `cargo xtask test`");
    fs::create_dir_all(folder.join("cupy/cuda")).unwrap();
    for (name, text) in SOURCES {
        fs::write(folder.join(name), text).unwrap();
    }
    for flags in [
        "driver.cpp -pthread -ldl -Wl,-soname,libcuda.so.1 -o libcuda.so.1",
        "nccl.cpp -l:libcuda.so.1 -o libnccl.so",
        "allocator.cpp -DPROFILER -o libc10.so",
        "allocator.cpp -lc10 -Wl,-z,lazy -o libc10_cuda.so",
        "allocator.cpp -lc10 -Wl,-z,now,-z,relro -o libc10_cuda_now.so",
        "allocator.cpp -lc10 -fno-plt -o libc10_cuda_no_plt.so",
        "allocator.cpp -DPROFILER -o cupy/cuda/memory.so",
    ] {
        let mut cc = Command::new("c++");
        cc.current_dir(&folder)
            .args(["-isystem", &format!("{home}/include")]);
        succeed(
            cc.args(["-std=c++17", "-shared", "-fPIC", "-L."])
                .args(flags.split(' ')),
        );
    }
    fs::copy(folder.join("libcuda.so.1"), folder.join("libcuda.so")).unwrap();
    folder
});

fn stand_in() -> Driver<'static> {
    Driver::StandIn(&LIBRARIES)
}

fn scene_command(scene: &[&str], flags: &[&str]) -> Command {
    let mut command = stand_in().doctor(
        &LIBRARIES,
        flags,
        &[&["python3", "scenes.py"], scene].concat(),
    );
    command.env("ALLOCATOR", "libc10_cuda.so");
    command
}

fn scene(scene: &[&str]) -> Value {
    let (report, _) = report_of(scene_command(scene, &["--json", "--timeout", "100"]));
    assert_eq!(report["ending"], json!({"how": "exited", "status": 0}));
    report
}

fn says(value: &Value, words: &str) {
    assert!(value.to_string().contains(words), "{words}: {value:#}");
}

#[test]
fn events_sources_and_allocations_that_do_not_last() {
    let reports = stand_in().check_all_of("lifetimes.cu", &["-g"]);
    says(
        &reports["lifetimes-faulty"]["findings"],
        "a function that has returned",
    );
    says(
        &reports["lifetimes-crash_on_a_source_that_is_unmapped"]["findings"],
        "has been freed",
    );
}

#[test]
fn waits_in_host_functions_and_after_faults() {
    let reports = stand_in().check_all_of("waits.cu", &["-g"]);
    says(
        &reports["waits-faulty"]["findings"][0]["help"],
        "conditional node",
    );
    let fault = &reports["waits-fault_seen_only_by_a_wait"]["findings"][0];
    says(&fault["message"], "trapped");
    says(&fault["related"], "kernel `traps`");
    let fault = &reports["waits-fault_of_a_cluster_kernel_in_a_graph"]["findings"][0];
    says(&fault["related"], "kernel `exchange` runs in clusters");
    says(&fault["notes"], "no-barrier-before-remote");
}

#[test]
fn faults_that_give_no_error() {
    let reports = stand_in().check_all_of("silent.cu", &["-g"]);
    let report = &reports["silent-faulty"];
    says(
        &report["notes"],
        "argument 1 of kernel `mask` was 4, 8 and 12 in earlier launches, and is 16",
    );
    says(
        &report["findings"],
        "still runs in clusters of 2, not in clusters of 4",
    );
    says(
        &reports["silent-workspace_for_each_capture"]["notes"],
        "17 MiB",
    );
}

#[test]
fn a_loop_that_updates_is_sampled_with_no_false_alarm_and_its_fault_is_still_found() {
    let report = scene(&["update_with_new_memory"]);
    assert_eq!([&report["findings"], &report["notes"]], [&json!([]); 2]);
    assert_eq!(report["watched"]["captures"], 601);
    let (report, _) = report_of(scene_command(&["update_with_freed_memory"], &["--json"]));
    assert_eq!(report["findings"][0]["code"], "freed-memory");
}

#[test]
fn an_unknown_graph_call_makes_the_verdict_incomplete() {
    let report = scene(&["unknown_call"]);
    assert_eq!(report["verdict"], "incomplete");
    says(&report["unwatched"], "cuGraphOfALaterVersion");
}

#[test]
fn a_host_function_of_the_second_version_is_watched() {
    let report = scene(&["call_in_a_host_function_of_the_second_version"]);
    assert_eq!(report["findings"][0]["code"], "call-in-host-function");
}

#[test]
fn a_block_that_a_framework_takes_back_is_a_fault_only_if_a_graph_borrowed_it() {
    for (name, in_pytorch, in_cupy) in [
        ("input_released", "error", "error"),
        ("input_given_to_another", "note", "note"),
        ("intermediate_given_to_another", "", "note"),
        ("intermediate_released", "", ""),
        ("neighbour_released", "", ""),
        ("output_of_another_graph_released", "", ""),
        ("input_released_by_inductor", "", ""),
    ] {
        for (framework, severity) in [("PyTorch", in_pytorch), ("CuPy", in_cupy)] {
            let report = scene(&[name, framework]);
            let all = ["findings", "notes"]
                .iter()
                .flat_map(|key| report[key].as_array().unwrap());
            let all = all.inspect(|finding| says(&finding["message"], framework));
            let found: String = all.map(|it| it["severity"].as_str().unwrap()).collect();
            assert_eq!(found, severity, "{name} in {framework}");
        }
    }
}

#[test]
fn pytorchs_allocator_is_followed_however_it_is_linked() {
    for library in [
        "libc10_cuda.so",
        "libc10_cuda_now.so",
        "libc10_cuda_no_plt.so",
    ] {
        let examine = |name| {
            let mut command = scene_command(&[name, "PyTorch"], &["--json"]);
            command.env("ALLOCATOR", library);
            report_of(command).0
        };
        let report = examine("input_released");
        let related = report["findings"][0]["related"].as_array().unwrap();
        let functions = Vec::from_iter(related.iter().map(|it| &it["site"]["function"]));
        assert_eq!(functions, ["clear", "take", "release"], "{library}");
        assert_eq!(examine("profiler_still_told")["ending"]["status"], 0);
    }
}

#[test]
fn a_wait_that_keeps_the_gil_from_a_host_function_is_a_certain_hang() {
    let (report, _) = report_of(scene_command(
        &["wait_with_the_gil"],
        &["--json", "--timeout", "7"],
    ));
    let hang = &report["findings"][0];
    says(&hang["message"], "needs Python's GIL");
    assert_eq!(hang["certainty"], "certain");
    assert_eq!(
        report["at_timeout"][0]["threads"][0]["site"]["call"],
        "cuStreamSynchronize"
    );
    assert_eq!(scene(&["wait_without_the_gil"])["verdict"], "clean");
}

#[test]
fn a_timeout_gives_each_threads_stack_and_the_live_graphs() {
    let (report, output) = report_of(scene_command(
        &["close_a_communicator"],
        &["--json", "--timeout", "4"],
    ));
    assert_eq!(output.status.code(), Some(124));
    let process = &report["at_timeout"][0];
    let threads = process["threads"].as_array().unwrap().iter();
    let functions = Vec::from_iter(threads.map(|thread| thread["site"]["function"].as_str()));
    assert_eq!(
        functions,
        [Some("close_a_communicator"), Some("idle"), None]
    );
    assert_eq!(process["executables"][0]["count"], 2);
    assert_eq!(report["notes"][0]["code"], "communicator-in-use");

    let mut command = scene_command(
        &["close_a_communicator_that_no_graph_holds"],
        &["--timeout", "4"],
    );
    let text = String::from_utf8(command.output().unwrap().stderr).unwrap();
    assert!(text.starts_with("process "), "{text}");
    for words in [
        ", in ncclCommDestroy\n",
        "): no stack\n",
        "2 live executable graphs, instantiated at ",
    ] {
        assert!(text.contains(words), "{text}");
    }
}
