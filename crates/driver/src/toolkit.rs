//! The one search for the CUDA toolkit's programs and libraries, the user's own choices first.

use std::{
    env, iter,
    path::{Path, PathBuf},
    process::Command,
};

use crate::Nvrtc;

const DEFAULT_ROOT: &str = "/usr/local/cuda";
/// From CUDA 13 NVIDIA's wheels share one folder. Before that each has its own.
const WHEELS: [&str; 3] = ["nvidia/cu13", "nvidia/cuda_nvrtc", "nvidia/cuda_cupti"];

/// A program such as `nvcc` or `ptxas`.
///
/// It is looked for in `CUDA_HOME`, `CUDA_PATH`, `PATH` and `/usr/local/cuda`, then beside the NVRTC
/// in use, and then wherever [libraries](library_folders) are.
pub fn program(name: &str) -> Option<PathBuf> {
    let of_nvrtc = || Some(Nvrtc::find(None).ok()?.path().ancestors().nth(2)?.into());
    let others = iter::once(DEFAULT_ROOT.into())
        .chain(iter::once_with(of_nvrtc).flatten())
        .chain(roots());
    (named_roots().map(|root| root.join("bin")))
        .chain(listed("PATH"))
        .chain(others.map(|root| root.join("bin")))
        .map(|folder| folder.join(name))
        .find(|program| program.is_file())
}

/// The folders in which a library such as NVRTC or CUPTI may be, in order. They need not exist.
///
/// They are those of `CUDA_HOME`, `CUDA_PATH`, `CONDA_PREFIX`, NVIDIA's wheels (under `VIRTUAL_ENV`,
/// `PYTHONPATH` and the packages of `python3`), `/usr/local/cuda*`, and the toolkit of the `nvcc`
/// on `PATH`.
pub fn library_folders() -> impl Iterator<Item = PathBuf> {
    roots().flat_map(|root| {
        let folders: &[&str] = match WHEELS.iter().any(|wheel| root.ends_with(wheel)) {
            true => &["lib"],
            false => &["lib64", "lib", "extras/CUPTI/lib64"],
        };
        folders.iter().map(move |folder| root.join(folder))
    })
}

/// The folders that may hold a toolkit, or a part of one.
///
/// The sequence is lazy, so that Python is not started when an earlier folder will do.
fn roots() -> impl Iterator<Item = PathBuf> {
    let wheels = own_environment()
        .into_iter()
        .chain(variable("VIRTUAL_ENV"))
        .flat_map(|root| matching(&root, "lib/python*/site-packages"))
        .chain(listed("PYTHONPATH"))
        .chain(iter::once_with(python_sites).flatten())
        .flat_map(|site| WHEELS.map(|wheel| site.join(wheel)));
    let versions = matching(Path::new("/usr/local"), "cuda-*");
    named_roots()
        .chain(variable("CONDA_PREFIX"))
        .chain(wheels)
        .chain([DEFAULT_ROOT.into()])
        .chain(versions.into_iter().rev())
        .chain(toolkit_of_nvcc())
}

fn named_roots() -> impl Iterator<Item = PathBuf> {
    let roots = ["CUDA_HOME", "CUDA_PATH"].into_iter().filter_map(variable);
    // A program may be run in another working directory.
    roots.filter_map(|root| std::path::absolute(root).ok())
}

/// The virtual environment of this process, if it is Python, even one that has not been activated.
/// The path by which it was started tells that, whereas its executable is a link's target.
fn own_environment() -> Option<PathBuf> {
    let program = PathBuf::from(env::args_os().next()?);
    let root = std::path::absolute(program.parent()?.parent()?).ok()?;
    root.join("pyvenv.cfg").exists().then_some(root)
}

/// The folders of CUDA's headers that belong with `library`.
pub(crate) fn include_dirs(library: &Path) -> Vec<PathBuf> {
    let Some(root) = library.ancestors().nth(2) else {
        return Vec::new();
    };
    let mut dirs = Vec::new();
    if root.ends_with("nvidia/cuda_nvrtc") {
        // Before CUDA 13 each wheel has a folder of its own.
        let wheels = ["cuda_runtime", "cuda_cccl", "cuda_nvcc"];
        dirs.extend(wheels.map(|wheel| root.with_file_name(wheel).join("include")));
    } else if root.join("include/cuda_fp16.h").exists() {
        dirs.extend([root.join("include"), root.join("include/cccl")]);
    }
    dirs.retain(|dir| dir.is_dir());
    dirs
}

pub(crate) fn variable(name: &str) -> Option<PathBuf> {
    let value = env::var_os(name).filter(|value| !value.is_empty());
    value.map(PathBuf::from)
}

/// The entries of a variable like `PATH`. Relative ones would load code from wherever we run.
fn listed(name: &str) -> Vec<PathBuf> {
    env::split_paths(&env::var_os(name).unwrap_or_default())
        .filter(|path| path.is_absolute())
        .collect()
}

fn matching(root: &Path, pattern: &str) -> Vec<PathBuf> {
    let root = glob::Pattern::escape(&root.to_string_lossy());
    let paths = glob::glob(&format!("{root}/{pattern}"));
    paths.into_iter().flatten().flatten().collect()
}

fn python_sites() -> Vec<PathBuf> {
    let script =
        r"import site; print(*site.getsitepackages(), site.getusersitepackages(), sep='\n')";
    let output = Command::new("python3").args(["-I", "-c", script]).output();
    let printed = output.map(|output| output.stdout).unwrap_or_default();
    String::from_utf8_lossy(&printed)
        .lines()
        .map(PathBuf::from)
        .collect()
}

fn toolkit_of_nvcc() -> Option<PathBuf> {
    let nvcc = listed("PATH")
        .into_iter()
        .find_map(|folder| folder.join("nvcc").canonicalize().ok())?;
    nvcc.ancestors().nth(2).map(Path::to_owned)
}
