use crate::{folder, run, run_on_gpu};

#[test]
fn its_own_kernels_pass_the_span_check() {
    let here = folder(&[("dsmem.cu", include_bytes!("../../src/measure/dsmem.cu"))]);
    let sizes = "-DHOPS=1024 -DGROUP=8 -DBARRIERS=256 -DROUNDS=256 -DTRIALS=9";
    let line = format!("check dsmem.cu --arch sm_90 --compiler nvrtc --deny-warnings {sizes}");
    let outcome = run(&here, &line);
    assert!(
        outcome.out.ends_with("\n11 spans, 0 errors, 0 warnings\n"),
        "{}",
        outcome.out
    );
    assert_eq!(outcome.code, 0);
}

#[test]
fn with_no_gpu_it_exits_with_2_and_writes_nothing() {
    let here = folder(&[]);
    let outcome = run(&here, "measure dsmem --svg plot.svg");
    assert!(outcome.code == 2 && outcome.err.contains("no NVIDIA driver"));
    assert!(!here.path().join("plot.svg").exists());
}

#[test]
#[ignore = "needs a GPU"]
fn latencies_are_in_order_and_those_known_for_hopper() {
    let here = folder(&[]);
    let outcome = run_on_gpu(&here, "measure dsmem --json --svg plot.svg");
    if crate::driver_has_clusters() {
        check_figures(&outcome.json());
        let plot = std::fs::read_to_string(here.path().join("plot.svg")).unwrap();
        assert!(plot.contains("Ring bandwidth"));
    } else {
        let error = outcome.json()["error"].to_string();
        assert!(outcome.code == 2 && error.contains("CUDA 11.8"), "{error}");
    }
}

fn check_figures(report: &serde_json::Value) {
    // Another program on the GPU can only lengthen a trial.
    let least = |name: &str| report["latency_cycles"][name]["min"].as_f64().unwrap();
    let latencies = [
        "shared",
        "own_through_cluster",
        "remote",
        "l2",
        "device_memory",
    ]
    .map(least);
    assert!(
        latencies[..4].is_sorted() && latencies[2] < latencies[4],
        "{latencies:?}"
    );
    if report["compute_capability"] == "9.0" {
        for (measured, known) in latencies.into_iter().zip([23.0, 33.0, 190.0]) {
            assert!((measured / known - 1.0).abs() <= 0.1, "{latencies:?}");
        }
    }
    let median = |mark| report["remote_group"][format!("{mark}_cycles")]["median"].as_f64();
    let marks = ["issued", "arrived", "block_finished", "cluster_finished"].map(median);
    assert!(marks[0].is_some() && marks.is_sorted(), "{marks:?}");
    assert!(report["cluster_sizes"].as_array().unwrap().len() >= 7);
}
