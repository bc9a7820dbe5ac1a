//! The faulty programs and their corrected twins on a GPU, compiled by the host's nvcc.

use crate::programs::{Driver, sources};
use crate::{GPU_IN_USE, doctor, example, read_json, succeed};

fn check_all_of(file: &str, flags: &[&str]) {
    let _shared = GPU_IN_USE.read();
    Driver::Real.check_all_of(file, flags);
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
fn events_sources_and_allocations_that_do_not_last() {
    check_all_of("lifetimes.cu", &["-g"]);
}

#[test]
#[ignore = "needs a GPU"]
fn waits_in_host_functions_and_after_faults() {
    check_all_of("waits.cu", &["-g"]);
}

#[test]
#[ignore = "needs a GPU"]
fn faults_that_give_no_error() {
    check_all_of("silent.cu", &["-g"]);
}

#[test]
#[ignore = "needs a GPU"]
fn races_with_another_stream() {
    check_all_of("order.cu", &["-g"]);
}

#[test]
#[ignore = "needs a GPU"]
fn pytorch_and_cupy() {
    check_all_of("frameworks.py", &[]);
}

#[test]
#[ignore = "needs a GPU"]
fn faults_in_pytorch_and_cupy_that_give_no_error() {
    check_all_of("silent_frameworks.py", &[]);
}

#[test]
#[ignore = "needs a GPU"]
fn hangs_outside_cuda() {
    let _shared = GPU_IN_USE.read();
    let folder = sources();
    for (case, timeout, list, code) in [
        (
            "host_function_needs_the_gil",
            "15",
            "findings",
            "host-function-deadlock",
        ),
        (
            "communicator_closed_first",
            "40",
            "notes",
            "communicator-in-use",
        ),
    ] {
        let flags = ["--json", "--output", "report.json", "--timeout", timeout];
        let run = |twin| doctor(folder.path(), &flags, &["python3", "hangs.py", twin, case]);
        let mut faulty = run("faulty");
        Driver::Real.keep_recording(&mut faulty, &format!("hangs-{case}"));
        assert_eq!(faulty.status().unwrap().code(), Some(124), "{case}");
        let report = read_json(&folder.path().join("report.json"));
        assert_eq!(report[list][0]["code"], code, "{report:#}");
        assert_eq!(report[list][0]["site"]["function"], case, "{report:#}");
        let status = run("fixed").status().unwrap();
        let report = read_json(&folder.path().join("report.json"));
        assert!(status.success(), "{case}: {status}: {report:#}");
    }
}

#[test]
#[ignore = "needs a GPU"]
fn correct_pytorch_programs_get_no_finding_and_no_note() {
    let _shared = GPU_IN_USE.read();
    let folder = sources();
    for case in [
        "reduce_overhead",
        "graphed_callables",
        "mixed_precision",
        "static_cache",
    ] {
        let flags = ["--json", "--output", "report.json", "--timeout", "300"];
        let output = doctor(folder.path(), &flags, &["python3", "correct.py", case])
            .output()
            .unwrap();
        let report = read_json(&folder.path().join("report.json"));
        assert!(output.status.success(), "{case}: {output:?} {report:#}");
        assert_eq!(report["notes"], serde_json::json!([]), "{case}: {report:#}");
        assert_ne!(report["watched"]["executables"], 0, "{case}");
    }
}

#[test]
#[ignore = "needs a GPU"]
fn a_jax_program_gets_no_finding_and_no_note() {
    let _shared = GPU_IN_USE.read();
    let folder = sources();
    let flags = ["--json", "--output", "report.json", "--timeout", "300"];
    succeed(&mut doctor(
        folder.path(),
        &flags,
        &["python3", "models.py", "jitted"],
    ));
    let report = read_json(&folder.path().join("report.json"));
    assert_eq!(report["notes"], serde_json::json!([]), "{report:#}");
    assert_ne!(report["watched"]["executables"], 0);
}

#[test]
#[ignore = "needs a GPU"]
fn a_grid_of_clusters_that_is_multiplied_again() {
    check_all_of("clusters.cu", &["-g"]);
}

#[test]
#[ignore = "needs a GPU"]
fn our_own_examples_are_clean() {
    let _shared = GPU_IN_USE.read();
    let folder = tempfile::tempdir().unwrap();
    for name in ["first", "adaptive", "cg"] {
        succeed(&mut doctor(
            folder.path(),
            &["--timeout", "60"],
            &[&example(name)],
        ));
    }
}
