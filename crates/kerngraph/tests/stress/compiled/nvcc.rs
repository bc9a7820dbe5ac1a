//! Jobs in CUDA C++. nvcc makes a library and PTX of each file, and the library's own launches are
//! the standard for ours.

use std::ffi::{CStr, c_char, c_void};
use std::path::PathBuf;
use std::process::Command;
use std::{fs, slice};

use anyhow::{Result, ensure};
use kerngraph::*;
use libloading::Library;
use tempfile::TempDir;

use super::Treatment::{self, Guarded, LeftAlone, Overlapped};
use super::{Bench, N, Work};
use crate::process::{Child, output_of, setting, side_by_side, tool};

const FOLDER: &str = "KERNGRAPH_STRESS_BUILT";

/// As in `jobs.cuh`.
#[repr(C)]
struct Launch {
    symbol: *const c_char,
    grid: [u32; 3],
    block: [u32; 3],
    shared: u32,
    cooperative: u32,
    arguments: *const *const u8,
    sizes: *const usize,
    count: usize,
}

struct Reports<'a> {
    module: &'a Module,
    arena: &'a Buffer<u32>,
    job: Vec<Work>,
}

type Report = unsafe extern "C" fn(&mut Reports<'_>, &Launch);
type Replay = unsafe extern "C" fn(*const c_void, u64, Report, &mut Reports<'_>) -> i32;

unsafe extern "C" fn report(to: &mut Reports<'_>, launch: &Launch) {
    if launch.symbol.is_null() {
        let start = launch.arguments.addr() - to.arena.address() as usize;
        let bytes = to.arena.cast::<u8>().slice(start..start + launch.count);
        return to.job.push(Work::Clear(bytes));
    }
    // SAFETY: the symbol is a C string, and there are `count` arguments of those sizes.
    let (symbol, args) = unsafe {
        let bytes = |at| slice::from_raw_parts(*launch.arguments.add(at), *launch.sizes.add(at));
        let args = (0..launch.count).map(|at| Arg::bytes(bytes(at)));
        (
            CStr::from_ptr(launch.symbol).to_string_lossy(),
            args.collect(),
        )
    };
    let sides = |sides: [u32; 3]| <(_, _, _)>::from(sides.map(|side| side as usize));
    let shape =
        Shape::blocks(sides(launch.grid), sides(launch.block)).shared_bytes(launch.shared as usize);
    let shape = if launch.cooperative == 0 {
        shape
    } else {
        shape.cooperative()
    };
    to.job.push(Work::Launch(
        to.module.kernel(&symbol).unwrap(),
        shape,
        args,
    ));
}

fn build(source: &str, option: &str) -> Result<TempDir> {
    let folder = tempfile::tempdir()?;
    let path = |name| folder.path().join(name);
    fs::write(path("jobs.cuh"), include_str!("jobs.cuh"))?;
    fs::write(path("jobs.cu"), source)?;
    let options =
        "-gencode arch=compute_90a,code=sm_90a -shared -Xcompiler -fPIC --keep jobs.cu -o jobs.so";
    output_of(
        Command::new(tool("nvcc"))
            .current_dir(&folder)
            .args(options.split(' '))
            .arg(option),
    );
    Ok(folder)
}

fn check(option: &str, jobs: &[(&str, Treatment)]) -> Result<()> {
    let folder = PathBuf::from(std::env::var(FOLDER)?);
    let (bench, path) = (Bench::new()?, |name| folder.join(name));
    let module = bench.device.load(fs::read(path("jobs.ptx"))?)?;
    // SAFETY: it is the library built above, and is never closed.
    let library = Box::leak(Box::new(unsafe { Library::new(path("jobs.so")) }?));
    for &(name, expected) in jobs {
        let mut reports = Reports {
            module: &module,
            arena: &bench.arena,
            job: Vec::new(),
        };
        bench.reset()?;
        // SAFETY: the types are those of `jobs.cuh`, and the arena is idle and as large as it says.
        let code = unsafe {
            let (replay, job) = (
                library.get::<Replay>(b"replay")?,
                library.get(name.as_bytes())?,
            );
            replay(*job, bench.arena.address(), report, &mut reports)
        };
        ensure!(code == 0, "{name}: the CUDA runtime gives error {code}");
        let standard = bench.contents()?.split_off(N);
        let expected = if option == "-G" {
            LeftAlone("cannot be given a prologue")
        } else {
            expected
        };
        let first = bench.check(name, &reports.job, expected);
        if name == "clusters" && bench.device.driver_version() < (11, 8) {
            ensure!(first.is_err_and(|it| it.to_string().contains("clusters need CUDA 11.8")));
        } else {
            ensure!(first? == standard, "{name} differs from its own launch");
        }
    }
    Ok(())
}

fn with_options(source: &str, jobs: &[(&str, Treatment)]) {
    let options = ["-O3", "-lineinfo", "-G"];
    side_by_side(options.into_iter().take(setting("BUILDS", 1)), |option| {
        let mut child = Child::new(option);
        let built = (!Child::is_this_process()).then(|| build(source, option).unwrap());
        child
            .variables
            .extend(built.as_ref().map(|folder| (FOLDER, folder.path().into())));
        match option {
            "-O3" => child.run_and_sanitize(|| check(option, jobs)),
            _ => child.run(|| check(option, jobs)),
        }
    });
}

#[test]
#[ignore = "needs a GPU"]
fn cub_and_thrust() {
    let jobs = [
        ("cub_reduce", Overlapped),
        ("cub_scan", Overlapped),
        ("cub_sort", Overlapped),
        ("thrust_transform", Overlapped),
        ("thrust_reverse", Overlapped),
    ];
    with_options(include_str!("cub.cu"), &jobs);
}

#[test]
#[ignore = "needs a GPU"]
fn groups_barriers_calls_and_launch_control() {
    let jobs = [
        ("tiles", Overlapped),
        ("whole_grid", Guarded),
        ("clusters", Overlapped),
        ("named_barriers", Overlapped),
        ("early_exits", Overlapped),
        ("odd_block", Overlapped),
        ("moved_registers", Overlapped),
        ("calls", Overlapped),
        ("constants", Guarded),
        ("dependent", LeftAlone("already uses griddepcontrol")),
    ];
    with_options(include_str!("features.cu"), &jobs);
}
