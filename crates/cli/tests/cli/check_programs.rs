//! `check` on what nvcc builds, and what it says can be sped up.

use std::path::Path;
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

use crate::{finish, folder, run};

const MAIN: &[u8] = b"__constant__ int step;
__global__ void plain(int* x) { *x = 1; }
__global__ void stepped(int* x) { *x += step; }
#ifndef __CUDACC_RTC__
int main() {}
#endif";
const OTHER: &[u8] = b"__global__ void other(int* x) { *x = 2; }";
const UNROLLED: &[u8] =
    b"__global__ void unrolled(const volatile int* in, int* out, long long* cycles) {
#pragma unroll
  for (int i = 0; i < 16; ++i) {
    long long start = clock64();
    int value = in[i];
    long long end = clock64();
    out[i] = value;
    cycles[i] = end - start;
  }
}";

fn nvcc(here: &TempDir, line: &str) {
    let home = std::env::var("CUDA_HOME").unwrap();
    let mut nvcc = Command::new(Path::new(&home).join("bin/nvcc"));
    // NVIDIA's wheels have `lib` where nvcc expects `lib64`.
    nvcc.env("LIBRARY_PATH", Path::new(&home).join("lib"));
    let made = finish(nvcc.current_dir(here).args(line.split(' ')));
    assert_eq!(made.code, 0, "{}", made.err);
}

/// For each kernel its name, whether it can have a guard, and the code of its obstacle.
fn speedups(here: &TempDir, arguments: &str) -> Vec<String> {
    let outcome = run(here, &format!("check {arguments} --json"));
    assert_eq!(outcome.code, 0, "{arguments}: {}", outcome.err);
    let describe = |kernel: &Value| {
        let speedup = &kernel["speedup"];
        assert_eq!(speedup["dependent_launch"], speedup["obstacle"].is_null());
        let code = speedup["obstacle"]["code"].as_str().unwrap_or("-");
        format!(
            "{} {} {code}",
            kernel["name"].as_str().unwrap(),
            speedup["guard"]
        )
    };
    outcome.json()["kernels"]
        .as_array()
        .unwrap()
        .iter()
        .map(describe)
        .collect()
}

#[test]
fn programs_libraries_and_objects_list_their_kernels() {
    let here = folder(&[("main.cu", MAIN), ("other.cu", OTHER)]);
    nvcc(&here, "-c -Xcompiler=-fPIC -arch=sm_90 main.cu");
    nvcc(
        &here,
        "-c -Xcompiler=-fPIC -gencode=arch=compute_90,code=sm_90 other.cu",
    );
    nvcc(&here, "-arch=sm_90 -Xlinker=-s main.o other.o -o program");
    nvcc(
        &here,
        "-arch=sm_90 -shared -cudart=none main.o other.o -o shared.so",
    );
    nvcc(&here, "-lib main.o other.o -o static.a");
    let all = ["other false no-ptx", "plain true -", "stepped true -"];
    for file in ["program", "shared.so", "static.a"] {
        assert_eq!(speedups(&here, file), all, "{file}");
    }
    assert_eq!(speedups(&here, "main.o"), all[1..]);
    // Only the copy of a program's own kernel reads constants by their global addresses.
    let from_source = ["plain true -", "stepped true cached-reads"];
    assert_eq!(speedups(&here, "main.cu --arch sm_90"), from_source);
    assert_eq!(
        speedups(&here, "main.cu --arch sm_90 --compiler nvrtc"),
        from_source
    );
    assert_eq!(speedups(&here, "program --kernel other"), all[..1]);
    insta::assert_snapshot!("archive", run(&here, "check static.a").out);

    // A later GPU runs only the file that has PTX.
    let later = run(&here, "check static.a --arch sm_120 --json").json();
    assert_eq!(later["skipped_modules"], 1);
    assert_eq!(later["kernels"].as_array().unwrap().len(), 2);
    assert_eq!(
        run(&here, "check program --kernel plain --block 2048").code,
        1
    );
    for (arguments, reason) in [
        (
            "program --arch sm_80",
            "no kernel that sm_80 can run; its code is for sm_90",
        ),
        ("program --kernel plan", "the module has `plain`"),
        ("/bin/sh", "has no CUDA code"),
    ] {
        let outcome = run(&here, &format!("check {arguments}"));
        assert!(
            outcome.code == 2 && outcome.err.contains(reason),
            "{}",
            outcome.err
        );
    }
}

#[test]
fn each_kind_of_build_gets_its_reason() {
    let here = folder(&[("other.cu", OTHER), ("main.cpp", b"int main() {}")]);
    for (build, expected) in [
        ("-fatbin -arch=sm_90a", "true -"),
        ("-fatbin -arch=sm_80", "true gpu-too-old"),
        ("-fatbin -gencode=arch=compute_90,code=compute_90", "true -"),
        ("-fatbin -arch=sm_90 -G", "false debug-build"),
        (
            "-fatbin -rdc=true -gencode=arch=compute_90,code=compute_90",
            "false separate-compilation",
        ),
        (
            "-arch=sm_90 -rdc=true main.cpp",
            "false separate-compilation",
        ),
        ("-cubin -arch=sm_90", "false no-ptx"),
    ] {
        nvcc(&here, &format!("{build} other.cu -o built"));
        assert_eq!(
            speedups(&here, "built --kernel other"),
            [format!("other {expected}")],
            "{build}"
        );
    }
    let both = "-gencode=arch=compute_90,code=sm_90 -gencode=arch=compute_120,code=compute_120";
    nvcc(&here, &format!("-fatbin {both} other.cu -o built"));
    let text = run(&here, "check built --arch sm_90").out;
    assert!(
        text.contains("its PTX is for sm_120, which sm_90 cannot run"),
        "{text}"
    );
}

#[test]
fn the_repeats_of_an_unrolled_loop_are_folded_and_errors_come_first() {
    let here = folder(&[("loop.cu", UNROLLED)]);
    nvcc(&here, "-cubin -arch=sm_90 loop.cu");
    for file in ["loop.cu", "loop.cubin"] {
        let line = format!("check {file} --arch sm_90 --block 2048");
        let text = run(&here, &line).out;
        assert!(text.starts_with("error["), "{text}");
        assert_eq!(text.matches("warning[").count(), 1, "{text}");
        assert!(text.contains("the same holds for spans 2 to 16"), "{text}");
        assert!(text.lines().count() < 50, "{text}");
        assert!(
            text.ends_with("16 spans, 2 errors, 16 warnings\n"),
            "{text}"
        );
        assert_eq!(
            run(&here, &format!("{line} --full"))
                .out
                .matches("warning[")
                .count(),
            16
        );
        let report = run(&here, &format!("{line} --json")).json();
        assert_eq!(
            report["kernels"][0]["warnings"].as_array().unwrap().len(),
            16
        );
    }
}

#[test]
fn sm_107_has_limits() {
    let here = folder(&[("other.cu", OTHER)]);
    nvcc(&here, "-cubin -arch=sm_100 other.cu");
    let report = run(
        &here,
        "check other.cubin --arch sm_107 --shared 228KiB --json",
    )
    .json();
    assert_eq!(
        report["kernels"][0]["launch"]["errors"][0]["limit"],
        227 << 10,
        "{report}"
    );
}
