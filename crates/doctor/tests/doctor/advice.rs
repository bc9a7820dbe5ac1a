//! The help for a call that broke a capture, by who made it. These stacks are written by hand.

use kerngraph_doctor::replay;
use serde_json::{Value, json};

fn help(call: &str, frames: &[Value]) -> String {
    let lines = [
        json!({"what": {"attached": {"driver": 13000}}}),
        json!({"what": {"stack": {"id": 1, "frames": frames}}}),
        json!({"what": {"capture_began": {"stream": 8, "mode": "global", "into": 0}}}),
        json!({"call": call, "stack": 1, "code": 900, "what": {"failed": {}}}),
    ];
    let report = replay(&lines.map(|line| line.to_string()).join("\n"));
    report.findings[0].help.concat()
}

#[test]
fn only_a_python_program_that_reads_a_value_is_told_about_item() {
    let library = |module, function| json!({"module": module, "function": function});
    let cpp = json!({"module": "app", "file": "fft.cu", "line": 1, "function": "fft"});
    let python = json!({"file": "fft.py", "line": 1});
    let thrust = json!({"module": "app", "file": "/cuda/include/thrust/system/cuda/detail/util.h", "line": 1});
    let cupy_fft = json!({"file": "site-packages/cupy/fft/_fft.py", "line": 1});
    for (frames, words) in [
        (vec![cpp.clone()], "keep the value on the device, and"),
        (vec![python.clone()], ".item()"),
        (
            vec![
                library("libtorch_cuda.so", "thrust::unique"),
                python.clone(),
            ],
            ".item()",
        ),
        (
            vec![
                library("libcufft.so.12", "cufftXtMakePlanMany"),
                python.clone(),
            ],
            "FFT plan",
        ),
        (vec![cupy_fft, python.clone()], "FFT plan"),
        (vec![thrust, cpp.clone()], "par_nosync"),
        (
            vec![library("app", "thrust::cuda_cub::synchronize"), cpp.clone()],
            "par_nosync",
        ),
        (
            vec![library("libcublas.so.13", "cublasDdot_v2"), cpp.clone()],
            "pointer mode",
        ),
        (
            vec![library("libcudnn.so.9", "cudnnBackendExecute"), python],
            "once before the capture",
        ),
    ] {
        let help = help("cudaStreamSynchronize", &frames);
        assert!(help.contains(words), "{frames:?}: {help}");
        assert_eq!(help.contains(".item()"), words == ".item()", "{help}");
    }
    assert!(help("cudaMalloc", &[cpp]).starts_with("allocate before"));
}
