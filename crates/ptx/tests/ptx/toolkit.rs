//! NVIDIA's compiler, assembler and disassembler, and the corpus as the compiler leaves it.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;
use std::sync::LazyLock;

pub static PLAIN: LazyLock<String> = LazyLock::new(|| compile("plain.cu", "-lineinfo"));
pub static HOPPER: LazyLock<String> = LazyLock::new(|| compile("hopper.cu", "-arch=sm_90a"));
pub static LIBRARY: LazyLock<String> = LazyLock::new(|| compile("library.cu", "-arch=sm_80"));
pub static SEPARATE: LazyLock<String> = LazyLock::new(|| compile("separate.cu", "-rdc=true"));
pub const TRITON: &str = include_str!("../corpus/triton.ptx");
pub const VARIABLES: &str = include_str!("../corpus/variables.ptx");
pub const LEGACY: &str = include_str!("../corpus/legacy.ptx");

fn attempt(tool: &str, dir: &Path, args: &[&str]) -> Result<String, String> {
    let home = std::env::var_os("CUDA_HOME")
        .expect("set CUDA_HOME to a CUDA 13 toolkit, or run `cargo xtask test`, which fetches one");
    let path = Path::new(&home).join("bin").join(tool);
    let output = Command::new(&path).current_dir(dir).args(args).output();
    let output = output.unwrap_or_else(|e| panic!("cannot run {}: {e}", path.display()));
    let errors = String::from_utf8_lossy(&output.stderr);
    match output.status.success() {
        true => Ok(String::from_utf8(output.stdout).unwrap()),
        false => Err(format!("{tool} {args:?} failed:\n{errors}")),
    }
}

fn run(tool: &str, dir: &Path, args: &[&str]) -> String {
    attempt(tool, dir, args).unwrap_or_else(|error| panic!("{error}"))
}

/// Whether the assembler takes it for an H100, or why not.
pub fn accept(ptx: &str) -> Result<String, String> {
    let dir = tempfile::tempdir().unwrap();
    std::fs::write(dir.path().join("in.ptx"), ptx).unwrap();
    attempt("ptxas", dir.path(), &["-O0", "-arch=sm_90a", "in.ptx"])
}

pub fn compile(file: &str, option: &str) -> String {
    let dir = tempfile::tempdir().unwrap();
    let source = format!("{}/tests/corpus/{file}", env!("CARGO_MANIFEST_DIR"));
    run("nvcc", dir.path(), &["-ptx", option, &source, "-o", "out"]);
    std::fs::read_to_string(dir.path().join("out")).unwrap()
}

pub fn compile_source(source: &str) -> String {
    let dir = tempfile::tempdir().unwrap();
    std::fs::write(dir.path().join("in.cu"), source).unwrap();
    run("nvcc", dir.path(), &["-ptx", "in.cu", "-o", "out"]);
    std::fs::read_to_string(dir.path().join("out")).unwrap()
}

/// Assembles PTX, and gives the machine instructions and labels of each function.
pub fn assemble(ptx: &str, arch: &str) -> BTreeMap<String, Vec<String>> {
    assemble_with("ptxas", ptx, arch)
}

/// The same with one of the toolkit's programs, or with that at an absolute path.
pub fn assemble_with(ptxas: &str, ptx: &str, arch: &str) -> BTreeMap<String, Vec<String>> {
    let dir = tempfile::tempdir().unwrap();
    std::fs::write(dir.path().join("in.ptx"), ptx).unwrap();
    run(ptxas, dir.path(), &["-arch", arch, "in.ptx", "-o", "out"]);
    let listing = run("nvdisasm", dir.path(), &["-c", "out"]);
    let function = |text: &str| {
        let (name, code) = text.split_once(':').unwrap();
        let instructions = code.lines().filter_map(|line| match line.split_once("*/") {
            Some((_, instruction)) => Some(instruction.trim().to_owned()),
            None => line.starts_with(".L_").then(|| line.to_owned()),
        });
        (name.to_owned(), instructions.collect())
    };
    listing.split("\n.text.").skip(1).map(function).collect()
}
