use serde_json::json;

use crate::{folder, run, run_on_gpu};

#[test]
fn with_no_driver_it_says_why_and_lists_the_rest() {
    let outcome = run(&folder(&[]), "info --json");
    let report = outcome.json();
    assert_eq!(
        (outcome.code, &report["driver"], &report["devices"]),
        (0, &json!(null), &json!([]))
    );
    assert!(
        report["problems"][0]
            .as_str()
            .unwrap()
            .contains("no-libcuda.so")
    );
    assert!(
        report["tools"]
            .as_array()
            .unwrap()
            .iter()
            .all(|tool| tool["version"].is_string())
    );
    let clusters = json!({
        "name": "clusters", "needs_cuda": "11.8", "needs_compute_capability": "9.0", "otherwise": null,
    });
    assert!(report["features"].as_array().unwrap().contains(&clusters));
}

#[test]
fn it_lists_the_cupti_that_the_doctor_would_use() {
    let report = run(&folder(&[]), "info --json").json();
    let mut tools = report["tools"].as_array().unwrap().iter();
    let cupti = tools.find(|tool| tool["name"] == "cupti").unwrap();
    let path = std::path::Path::new(cupti["path"].as_str().unwrap());
    assert!(
        path.is_file() && path.to_str().unwrap().contains("libcupti.so"),
        "{cupti}"
    );
}

#[test]
fn it_describes_a_machine_that_is_not_here() {
    let here = folder(&[]);
    let expected = json!([{
        "ordinal": null, "name": "sm_86", "compute_capability": "8.6", "cuda": "12.4",
        "multiprocessors": null, "memory_bytes": null,
        "limits": {
            "grid": [i32::MAX, 65535, 65535], "block": [1024, 1024, 64], "threads_per_block": 1024,
            "threads_per_multiprocessor": 1536, "shared_bytes_per_block": 101_376, "cluster_blocks": null,
        },
        "native_features": ["loops-and-branches", "hoisted-allocations", "cooperative-launch"],
    }]);
    assert_eq!(
        run(&here, "info --arch sm_86 --cuda 12.4 --json").json()["devices"],
        expected
    );
    assert!(
        run(&here, "info --arch sm_86 --cuda 12.2")
            .out
            .contains("done another way")
    );
    assert_eq!(run(&here, "info --arch sm_86 --cuda 10.2").code, 2);
}

#[test]
#[ignore = "needs a GPU"]
fn the_table_of_architectures_agrees_with_the_gpu() {
    let here = folder(&[]);
    let real = run_on_gpu(&here, "info --json").json()["devices"][0].take();
    let line = format!(
        "info --json --arch {} --cuda {}",
        real["compute_capability"].as_str().unwrap(),
        real["cuda"].as_str().unwrap()
    );
    assert_eq!(
        run(&here, &line).json()["devices"][0]["limits"],
        real["limits"]
    );
}
