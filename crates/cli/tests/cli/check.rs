use serde_json::{Value, json};

use crate::{finish, folder, run, run_on_gpu, without_gpu};

const EXCHANGE: &[u8] = include_bytes!("exchange.cu");
const FIRST_LAUNCH: &str = "--kernel exchange --grid 8 --block 256 --cluster 8 --shared 64KiB";
const BOUNDED: &str = "\
.version 8.0\n.target sm_90a\n.address_size 64\n\n.visible .entry k() .maxntid 128 {\nret;\n}\n";

fn codes(list: &Value) -> Vec<&str> {
    let all = list.as_array().unwrap().iter();
    all.map(|one| one["code"].as_str().unwrap()).collect()
}

#[test]
fn a_first_cluster_kernel_is_explained() {
    let here = folder(&[("exchange.cu", EXCHANGE)]);
    let line = format!("check exchange.cu --arch sm_90 {FIRST_LAUNCH} --no-opt-ins");
    let (text, document) = (run(&here, &line), run(&here, &format!("{line} --json")));
    assert_eq!((text.code, document.code, &*text.err), (1, 1, ""));
    insta::assert_snapshot!("first_text", text.out);
    insta::assert_snapshot!("first_json", document.out);
}

#[test]
fn source_ptx_and_cubin_get_the_same_findings() {
    let here = folder(&[("exchange.cu", EXCHANGE)]);
    let nvcc = format!("{}/bin/nvcc", std::env::var("CUDA_HOME").unwrap());
    for kind in ["-ptx", "-cubin"] {
        let mut nvcc = std::process::Command::new(&nvcc);
        let made = finish(
            nvcc.current_dir(&here)
                .args([kind, "-arch=sm_90", "exchange.cu"]),
        );
        assert_eq!(made.code, 0, "{}", made.err);
    }
    for input in [
        "cu --compiler nvrtc --arch 9.0",
        "ptx --arch sm_90",
        "cubin",
    ] {
        let report = run(
            &here,
            &format!("check exchange.{input} {FIRST_LAUNCH} --json"),
        )
        .json();
        let kernel = &report["kernels"][0];
        assert_eq!(codes(&kernel["launch"]["errors"]), ["compiled-cluster"]);
        assert_eq!(
            codes(&kernel["launch"]["opt_ins"]),
            ["shared-memory-opt-in"]
        );
        let warnings = [
            "load-not-awaited",
            "barrier-in-span",
            "no-barrier-before-exit",
        ];
        assert_eq!(codes(&kernel["warnings"]), warnings);
    }
    assert_eq!(
        run(&here, "check exchange.cubin --grid-of-clusters 3").code,
        0
    );
    assert_eq!(run(&here, "check exchange.cubin --deny-warnings").code, 1);
    let other = run(&here, "check exchange.cubin --arch sm_80");
    assert!(other.code == 2 && other.err.contains("sm_80 cannot run"));
}

#[test]
fn what_needs_a_gpu_is_left_undecided() {
    let here = folder(&[("k.ptx", BOUNDED.as_bytes())]);
    let report = run(
        &here,
        "check k.ptx --arch sm_90 --cluster 4x4 --cooperative --json",
    )
    .json();
    let undecided = json!(["cluster-residency", "cooperative-residency"]);
    assert_eq!(report["kernels"][0]["launch"]["undecided"], undecided);
    assert_eq!(report["passed"], true);
}

#[test]
fn a_file_reads_the_same_however_it_is_saved_or_named() {
    let saved = |text: &str| format!("\u{feff}// Only CR.\r{}", text.replace('\n', "\r\n"));
    let source = "#include \"bound.h\"\n#include <more.h>\n\
                  __global__ void __launch_bounds__(BOUND * MORE * EXTRA) k() {}\n";
    let odd = "my $(touch ran) \"files\"";
    let [ptx, cu, header, more] =
        ["k.PTX", "é `k`.cu", "bound.h", "a,b/more.h"].map(|name| format!("{odd}/{name}"));
    let here = folder(&[
        (&ptx, saved(BOUNDED).as_bytes()),
        (&cu, saved(source).as_bytes()),
        (&header, b"#define BOUND 32"),
        (&more, b"#define MORE 2"),
    ]);
    for (file, compiler) in [(&ptx, "nvcc"), (&cu, "nvcc"), (&cu, "nvrtc")] {
        let mut command = without_gpu(here.path());
        command.args([
            "check",
            file,
            "--compiler",
            compiler,
            "-I",
            &format!("{odd}/a,b"),
        ]);
        command.args([
            "-DEXTRA=(0,2)",
            "--arch",
            "sm_90",
            "--block",
            "16,16",
            "--json",
        ]);
        let report = finish(&mut command).json();
        let error = &report["kernels"][0]["launch"]["errors"][0];
        let got = json!([error["code"], error["value"], error["limit"]]);
        assert_eq!(got, json!(["launch-bounds", 256, 128]), "{report}");
    }
    assert!(!here.path().join("ran").exists());
}

#[test]
fn a_whole_program_and_a_template_can_be_checked() {
    let template = "template <int N> __global__ void __launch_bounds__(N) k() {}\n";
    let program = format!("#include <vector>\n{template}int main() {{ k<64><<<1, 1>>>(); }}");
    let here = folder(&[("t.cu", template.as_bytes()), ("p.cu", program.as_bytes())]);
    for input in ["p.cu", "t.cu --compiler nvrtc"] {
        let report = run(
            &here,
            &format!("check {input} --kernel k<64> --arch sm_80 --json"),
        )
        .json();
        assert_eq!(
            report["kernels"][0]["max_threads_per_block"], 64,
            "{report}"
        );
    }
}

#[test]
fn a_file_that_cannot_be_checked_exits_with_2_and_says_why() {
    let here = folder(&[
        ("k.ptx", BOUNDED.as_bytes()),
        ("bad.cu", b"\n__global__ void k() { oops; }"),
        ("bad.ptx", b".version 8.0\nnonsense"),
        ("empty.cu", b""),
        ("cut.cubin", b"\x7fELF\x02\x01"),
        ("wide.cu", b"\xff\xfei\0n\0t\0"),
    ]);
    let cases = [
        ("missing.cu", "No such file"),
        (".", "not a plain file"),
        ("bad.cu", "bad.cu(2): error"),
        ("bad.cu --compiler nvrtc", "bad.cu(2): error"),
        ("bad.ptx", "bad.ptx, line 2"),
        ("empty.cu", "has no kernel"),
        ("cut.cubin", "cannot disassemble"),
        ("wide.cu", "UTF-8"),
        ("k.ptx --kernel q", "the module has `k`"),
        ("k.ptx --device 0", "--arch sm_90"),
    ];
    for (input, reason) in cases {
        let outcome = run(&here, &format!("check {input} --arch sm_90 --json"));
        assert!(
            outcome.code == 2 && outcome.err.contains(reason),
            "{input}: {}",
            outcome.err
        );
        assert!(outcome.json()["error"].as_str().unwrap().contains(reason));
    }
    for option in [
        "--arch sm_52",
        "--grid 1,2,3,4",
        "--block=-1",
        "--shared 4194304K",
    ] {
        assert_eq!(run(&here, &format!("check k.ptx {option}")).code, 2);
    }
}

#[test]
#[ignore = "needs a GPU"]
fn a_gpu_decides_residency() {
    let plain = b"__global__ void plain(int* x) { *x = 1; }";
    let here = folder(&[("exchange.cu", EXCHANGE), ("plain.cu", plain)]);
    for file in ["plain.cu", "exchange.cu"] {
        let launch = |grid: u64| {
            let line = format!("check {file} --grid {grid} --block 256 --cooperative --json");
            run_on_gpu(&here, &line).json()["kernels"][0]["launch"].take()
        };
        let refused = launch(100_000);
        if file == "exchange.cu" && !crate::driver_has_clusters() {
            assert_eq!(codes(&refused["errors"]), ["no-clusters"]);
            continue;
        }
        assert_eq!(codes(&refused["errors"]), ["cooperative-residency"]);
        let most = refused["nearest"]["grid"][0].as_u64().unwrap();
        let fitting = launch(most);
        assert_eq!(
            (&fitting["errors"], &fitting["resident_blocks"]),
            (&json!([]), &json!(most))
        );
    }
}
