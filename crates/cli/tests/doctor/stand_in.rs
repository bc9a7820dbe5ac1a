//! The programs of the driver API with no GPU, on the stand-in of `driver.cpp`.
//!
//! These test the recorder and the rules together. They show nothing about NVIDIA's driver.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::{env, fs};

use serde_json::Value;

use crate::programs::Driver;
use crate::succeed;

static LIBRARIES: LazyLock<PathBuf> = LazyLock::new(|| {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("stand-in-driver");
    let home = env::var("CUDA_HOME").expect("run the tests with `cargo xtask test`");
    fs::create_dir_all(&folder).unwrap();
    fs::write(folder.join("driver.cpp"), include_str!("driver.cpp")).unwrap();
    let mut cc = Command::new("c++");
    cc.current_dir(&folder)
        .args(["-isystem", &format!("{home}/include")]);
    succeed(cc.args("-std=c++17 -shared -fPIC -pthread driver.cpp -ldl -Wl,-soname,libcuda.so.1 -o libcuda.so.1".split(' ')));
    fs::copy(folder.join("libcuda.so.1"), folder.join("libcuda.so")).unwrap();
    folder
});

fn stand_in() -> Driver<'static> {
    Driver::StandIn(&LIBRARIES)
}

/// The report on a script, in which `cuda` is the started driver and `stream` a stream.
fn python(script: &str, timeout: &str) -> Value {
    let start = "import ctypes; cuda = ctypes.CDLL('libcuda.so.1'); cuda.cuInit(0); \
                 stream = ctypes.c_void_p(); cuda.cuStreamCreate(ctypes.byref(stream), 1)";
    let program = ["python3", "-c", &format!("{start}; {script}")];
    let mut command = stand_in().doctor(&LIBRARIES, &["--json", "--timeout", timeout], &program);
    let text = String::from_utf8(command.output().unwrap().stderr).unwrap();
    serde_json::from_str(&text).unwrap_or_else(|_| panic!("no JSON: {text}"))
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
fn an_unknown_graph_call_makes_the_verdict_incomplete() {
    let report = python("cuda.cuGraphOfALaterVersion()", "100");
    assert_eq!(report["verdict"], "incomplete");
    says(&report["unwatched"], "cuGraphOfALaterVersion");
}

#[test]
fn a_host_function_of_the_second_version_is_watched() {
    let script = "function = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(lambda _: cuda.cuCtxSynchronize()); \
                  cuda.cuLaunchHostFunc_v2(stream, function, None, 0); cuda.cuStreamSynchronize(stream)";
    let report = python(script, "100");
    assert_eq!(report["findings"][0]["code"], "call-in-host-function");
    assert_eq!(
        report["findings"][0]["related"][0]["site"]["call"],
        "cuLaunchHostFunc"
    );
}
