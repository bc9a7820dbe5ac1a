//! Our PTX through the oldest and the newest assembler that NVIDIA publishes as a wheel. A driver
//! has its own assembler, so these stand for old and new drivers.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use kerngraph_ptx::{CannotWait, Generator, Module};

use crate::generated::{all_requests, generate};
use crate::in_place::Rewrite;
use crate::toolkit::{LEGACY, PLAIN, TRITON, VARIABLES};

pub const OLDEST: &str = "KERNGRAPH_OLDEST_PTXAS";
pub const NEWEST: &str = "KERNGRAPH_NEWEST_PTXAS";
const NEWEST_FORMS: &str = include_str!("../corpus/newest.ptx");

pub fn path_in(variable: &str) -> String {
    std::env::var(variable)
        .unwrap_or_else(|_| panic!("set {variable}, or run `cargo xtask test`, which fetches it"))
}

/// Compiled PTX under the last version that the oldest assembler reads.
pub fn for_oldest(ptx: &str) -> String {
    ptx.replace(".version 9.0", ".version 7.7")
}

pub fn assemble(variable: &str, arch: &str, ptx: &str) {
    let ptxas = path_in(variable);
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("in.ptx"), ptx).unwrap();
    let mut command = Command::new(ptxas);
    // Only the driver has the code of the functions that steer a graph.
    command.args(ptx.contains(" cudaGraph").then_some("--compile-only"));
    let output = command
        .current_dir(&folder)
        .args(["-arch", arch, "in.ptx"])
        .output()
        .unwrap();
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{arch}: {errors}\n{ptx}");
}

/// Assembles the first module, and a second one with every variant.
fn assemble_variants(variable: &str, arch: &str, ptx: &str, programmatic_launch: bool) {
    let generator = Generator::new(ptx, programmatic_launch).unwrap();
    let requests = all_requests(&generator);
    assert!(
        requests
            .iter()
            .any(|request| request.form.waits() == programmatic_launch)
    );
    assemble(variable, arch, &generator.text_to_load());
    assemble(variable, arch, &generate(&generator, &requests));
}

fn ptx_files(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder)
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let files = paths.flat_map(|path| {
        if path.is_dir() {
            ptx_files(&path)
        } else {
            vec![path]
        }
    });
    files
        .filter(|path| path.extension() == Some("ptx".as_ref()))
        .collect()
}

/// The kernels that the library itself loads, and two hand-written modules.
fn modules() -> Vec<String> {
    let own = ptx_files(&Path::new(env!("CARGO_MANIFEST_DIR")).join("../kerngraph/src"));
    assert!(own.len() >= 3);
    let own = own.iter().map(|path| fs::read_to_string(path).unwrap());
    own.chain([
        LEGACY.into(),
        VARIABLES.replace(".version 7.8", ".version 7.4"),
    ])
    .collect()
}

#[test]
fn the_oldest_takes_all_that_a_driver_with_no_programmatic_launch_gets() {
    for ptx in modules() {
        let arch = if ptx.contains(".target sm_80") {
            "sm_80"
        } else {
            "sm_70"
        };
        assemble_variants(OLDEST, arch, &ptx, false);
    }
}

#[test]
fn the_newest_takes_waiting_variants() {
    for ptx in modules() {
        assemble_variants(NEWEST, "sm_107", &ptx, true);
    }
    assemble_variants(NEWEST, "sm_90", &PLAIN, true);
    assemble_variants(NEWEST, "sm_121", TRITON, true);
}

#[test]
fn source_in_another_language_is_passed_over_and_a_new_kind_of_load_does_not_wait() {
    let generator = Generator::new(NEWEST_FORMS, true).unwrap();
    let waits = [0, 1].map(|entry| generator.support(entry).unwrap().wait.clone());
    let unknown = CannotWait::Unknown("ld.global.u32.proxy::readonly".into());
    assert_eq!(waits, [Ok(()), Err(unknown)]);
    assert_eq!(generator.text_to_load(), NEWEST_FORMS);
    assemble_variants(NEWEST, "sm_90", NEWEST_FORMS, true);
    assemble(
        NEWEST,
        "sm_90",
        &Module::parse(NEWEST_FORMS).unwrap().rewrite(true).text,
    );
}
