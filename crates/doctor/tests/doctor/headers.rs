//! The recorder against NVIDIA's headers, of the toolkit in `CUDA_HOME`.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

const RECORDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/recorder");
/// The watched calls of CUDA 13.1 to 13.5.
const NEWER: [&str; 7] = [
    "cuGraphAddNode_v3",
    "cuGraphNodeGetParams",
    "cuGraphNodeSetParams_v2",
    "cuLaunchHostFunc_v2",
    "cuMemcpy3DWithAttributesAsync",
    "cuMemcpyWithAttributesAsync",
    "cuStreamBeginRecaptureToGraph",
];

fn include() -> String {
    env::var("CUDA_HOME").expect("run the tests with `cargo xtask test`") + "/include"
}

fn sources() -> Vec<PathBuf> {
    let paths = fs::read_dir(RECORDER)
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let sources = Vec::from_iter(paths.filter(|path| path.extension().is_some_and(|it| it == "c")));
    assert!(!sources.is_empty());
    sources
}

fn assembly(source: &Path, flags: &[&str]) -> Vec<u8> {
    let output = Command::new("cc")
        .args(["-std=gnu11", "-O1", "-fno-strict-aliasing", "-S", "-o-"])
        .args([
            "-Wall",
            "-Wextra",
            "-Wno-missing-field-initializers",
            "-Werror",
        ])
        .args(flags)
        .arg(source)
        .output()
        .unwrap();
    let complaint = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{complaint}");
    // Labels and local names are numbered by how much has been declared.
    let mut numbered = false;
    let mut assembly = output.stdout;
    assembly.retain(|&byte| {
        numbered = byte == b'.' || numbered && byte.is_ascii_alphanumeric();
        !(numbered && byte.is_ascii_digit())
    });
    assembly
}

/// `recorder/abi.h` stands in for the headers.
#[test]
fn the_recorder_compiles_to_the_same_code_with_the_real_headers() {
    for source in sources() {
        let real = assembly(
            &source,
            &["-DKERNGRAPH_REAL_HEADERS", "-isystem", &include()],
        );
        assert!(assembly(&source, &[]) == real, "{}", source.display());
    }
}

#[test]
fn each_watched_name_is_one_of_cuptis_and_each_graph_call_is_known() {
    let header = fs::read_to_string(include() + "/cupti_driver_cbid.h").unwrap();
    let words = header.split_whitespace();
    let names = words.filter_map(|word| word.strip_prefix("CUPTI_DRIVER_TRACE_CBID_"));
    let names = Vec::from_iter(names.filter(|name| !name.contains("_pt")));
    let folder = tempfile::tempdir().unwrap();
    let program = folder.path().join("names");
    let mut cc = Command::new("cc");
    cc.arg(format!("{RECORDER}/../tests/doctor/names.c"))
        .args(sources());
    cc.args(["-I", RECORDER, "-pthread", "-ldl", "-o"])
        .arg(&program);
    assert!(cc.status().unwrap().success());
    let output = Command::new(program)
        .args(&names)
        .arg("cuGraphLaunch_v9")
        .output();
    let printed = String::from_utf8(output.unwrap().stdout).unwrap();
    let of = |kind| Vec::from_iter(printed.lines().filter_map(|line| line.strip_prefix(kind)));

    let has_newer = names.contains(&"cuGraphAddNode_v3");
    let watched = of("watched ");
    for name in &watched {
        assert!(
            names.contains(name) || !has_newer && NEWER.contains(name),
            "{name}"
        );
    }
    assert!(
        NEWER
            .iter()
            .chain(&["cuMemcpy"])
            .all(|name| watched.contains(name))
    );
    // Captures into a graphics queue are not watched, nor the form of capture that 10.1 replaced.
    let mut unknown = of("unknown ");
    unknown.retain(|name| !name.ends_with("ToCig"));
    assert_eq!(unknown, ["cuStreamBeginCapture", "cuGraphLaunch_v9"]);
}
