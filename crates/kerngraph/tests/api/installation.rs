//! Machines that lack something, and old drivers, played by a mock of libcuda.
//!
//! The library reads the environment, so each test runs itself again in a process that has its own.

use std::ffi::OsStr;
use std::process::Command;

use anyhow::Result;
use kerngraph::*;

use crate::rig::{add_with, launch_one, refused};

const CHILD: &str = "KERNGRAPH_TEST_CHILD";

/// Runs `inside` in a process with these variables, and a mock that is built with these macros.
/// Returns what that printed to standard error, or `None` in that process.
fn with_mock(
    defines: &[&str],
    variables: &[(&str, &str)],
    inside: impl FnOnce() -> Result<()>,
) -> Option<String> {
    let case = format!("{defines:?} {variables:?}");
    if let Some(wanted) = std::env::var_os(CHILD) {
        if wanted == OsStr::new(&case) {
            inside().unwrap();
            eprintln!("{CHILD} ran");
        }
        return None;
    }
    let folder = tempfile::tempdir().unwrap();
    let (source, mock) = (folder.path().join("mock.c"), folder.path().join("mock.so"));
    let text = include_str!("libcuda.c");
    std::fs::write(&source, text).unwrap();
    let mut cc = Command::new("cc");
    cc.args(["-shared", "-fPIC", "-o"]).args([&mock, &source]);
    cc.args(defines.iter().map(|define| format!("-D{define}")));
    assert!(cc.status().unwrap().success());

    let output = Command::new(std::env::current_exe().unwrap())
        .args(["--exact", "--nocapture"])
        .arg(std::thread::current().name().unwrap())
        .env(CHILD, case)
        .env("KERNGRAPH_LIBCUDA", mock)
        .env_remove("KERNGRAPH_DRIVER_CAP")
        .envs(variables.iter().copied())
        .output()
        .unwrap();
    let printed = String::from_utf8_lossy(&output.stderr).into_owned();
    let ran = printed.contains(&format!("{CHILD} ran"));
    assert!(output.status.success() && ran, "{printed}");
    Some(printed)
}

fn opening_fails(defines: &[&str], variables: &[(&str, &str)], kind: ErrorKind, parts: &[&str]) {
    with_mock(defines, variables, || {
        refused(Device::cuda(0), kind, parts);
        Ok(())
    });
}

#[test]
fn a_missing_stub_or_old_driver_says_what_to_do() {
    let (kind, nowhere) = (ErrorKind::NoDriver, "/nowhere/libcuda.so.1");
    let variables = [("KERNGRAPH_LIBCUDA", nowhere)];
    opening_fails(&[], &variables, kind, &[nowhere, "install"]);
    opening_fails(&["INIT_CODE=34"], &[], kind, &["stub", "LD_LIBRARY_PATH"]);
    opening_fails(&["VERSION=11020"], &[], kind, &["11.2", "11.4", "update"]);
}

#[test]
fn a_missing_device_says_where_to_look() {
    let kind = ErrorKind::NoDevice;
    opening_fails(&["INIT_CODE=100"], &[], kind, &["CUDA_VISIBLE_DEVICES"]);
    with_mock(&[], &[], || {
        refused(Device::cuda(2), kind, &["no GPU 2", "sees 2"]);
        Ok(())
    });
}

#[test]
fn memory_that_kernels_or_the_host_cannot_reach_is_not_borrowed() {
    with_mock(&[], &[], || {
        let device = Device::cuda(0)?;
        // SAFETY: the mock's addresses are never used.
        let borrow = |page: usize| unsafe { device.borrow_buffer((page << 12) as *mut u8, 8, ()) };
        for page in [1, 3, 4] {
            assert_eq!(borrow(page)?.address(), (page << 12) as u64);
        }
        for (page, parts) in [
            (2, ["on GPU 1", "peer access"]),
            (5, ["the host's address", "`pinned`"]),
            (6, ["the host's address", "`pinned`"]),
            (7, ["neither device nor pinned", "`upload`"]),
        ] {
            refused(borrow(page), ErrorKind::InvalidInput, &parts);
        }
        Ok(())
    });
}

#[test]
fn without_nvrtc_ptx_still_loads() {
    with_mock(&[], &[("KERNGRAPH_NVRTC", "/nowhere/nvrtc.so")], || {
        let (device, parts) = (Device::cuda(0)?, ["pip install", "/nowhere/nvrtc.so"]);
        refused(device.compile(""), ErrorKind::NoCompiler, &parts);
        device.load(include_str!("add.ptx"))?.kernel("add")?;
        Ok(())
    });
}

#[test]
fn ptx_too_new_for_the_driver_says_what_to_do() {
    with_mock(&["VERSION=12020", "LOAD_CODE=222"], &[], || {
        let (device, parts) = (Device::cuda(0)?, ["too new", "12.2", "cubin"]);
        let (kind, ptx) = (ErrorKind::Compile, include_str!("add.ptx"));
        refused(device.load(ptx), kind, &parts);
        refused(device.compile("__global__ void k() {}"), kind, &parts);
        // PTX of the future may hold what we cannot read, and that is not the cause.
        refused(device.load(".version 99.0\n.novelty }"), kind, &parts);
        Ok(())
    });
}

#[test]
fn an_nvrtc_newer_than_the_driver_gives_machine_code() {
    with_mock(
        &["VERSION=12020", "LOAD_CODE=222", "TAKES_CUBINS=1"],
        &[],
        || {
            let module = Device::cuda(0)?.compile("namespace n { __global__ void k(int) {} }")?;
            assert_eq!(module.kernel("n::k")?.name(), "n::k");
            Ok(())
        },
    );
}

#[test]
fn a_full_device_gives_the_bytes_asked_for_and_free() {
    with_mock(&[], &[], || {
        let (device, kind) = (Device::cuda(0)?, ErrorKind::OutOfMemory);
        refused(device.zeros::<u32>(500), kind, &["2000", "1000 are free"]);
        refused(device.pinned::<u32>(500), kind, &["pinned", "2000"]);
        device.zeros::<u32>(5)?;
        Ok(())
    });
}

#[test]
fn a_cap_that_is_no_version_is_refused() {
    let kind = ErrorKind::InvalidInput;
    for (cap, says) in [("twelve", "KERNGRAPH_DRIVER_CAP"), ("11.3", "11.4")] {
        opening_fails(&[], &[("KERNGRAPH_DRIVER_CAP", cap)], kind, &[cap, says]);
    }
    let options = DeviceOptions::reference().driver_cap(10, 2);
    refused(options.open(), kind, &["10.2", "11.4"]);
}

/// Compiles a loop and a branch, with a parameter that is changed afterwards.
fn compile_and_change(device: &Device, with_regions: bool) -> Result<()> {
    let add = device.load(include_str!("add.ptx"))?.kernel("add")?;
    let (x, mut g) = (device.zeros::<u32>(1)?, Graph::new("mocked"));
    let amount = g.param("amount", 1_u32);
    add_with(&add, &mut g, &x, amount);
    add_with(&add, &mut g, &x, 1);
    if with_regions {
        g.while_(x.lt(9), |g| add_with(&add, g, &x, 1));
        g.switch(&x, 2, |g, _| add_with(&add.clone().unmodified(), g, &x, 1));
    }
    let mut executable = g.compile(device)?;
    executable.set(amount, 2)?;
    Ok(executable.run()?)
}

#[test]
fn under_a_cap_nothing_later_is_resolved_or_loaded() {
    // The lower of the option and the variable holds. Each driver knows PTX up to a version.
    for (option, variable, cap, ptx) in
        [((11, 4), "12.2", 11040, 7.4), ((12, 8), "12.2", 12020, 8.2)]
    {
        let defines = ["TRACE=1", "MEMORY=100000", &format!("CASE={cap}")];
        let printed = with_mock(&defines, &[("KERNGRAPH_DRIVER_CAP", variable)], || {
            let options = DeviceOptions::cuda(0).driver_cap(option.0, option.1);
            compile_and_change(&options.open()?, true)
        });
        let Some(printed) = printed else { continue };
        let greatest = |prefix: &str| {
            let rests = printed.lines().filter_map(|line| line.strip_prefix(prefix));
            let numbers = rests.map(|rest| rest.split(' ').next().unwrap().parse().unwrap());
            numbers.reduce(f64::max).unwrap()
        };
        assert!(greatest("mock resolves ") <= cap.into());
        assert!(greatest(".version ") <= ptx);
        assert!(printed.contains("kg_latch"));
        assert!(
            !printed.contains("griddepcontrol") && !printed.contains("cudaGraphSetConditional")
        );
    }
}

#[test]
fn a_refused_update_is_a_rebuild_that_is_logged() {
    for (code, builds) in [("UPDATE_CODE=0", 1), ("UPDATE_CODE=910", 2)] {
        let printed = with_mock(&["TRACE=1", "MEMORY=100000", code], &[], || {
            tracing_subscriber::fmt()
                .with_writer(std::io::stderr)
                .init();
            compile_and_change(&Device::cuda(0)?, false)
        });
        let Some(printed) = printed else { continue };
        assert_eq!(printed.matches("mock instantiates").count(), builds);
        let says_why = |line: &&str| line.contains("built again") && line.contains("(910)");
        assert_eq!(printed.lines().filter(says_why).count(), builds - 1);
    }
}

/// Three kernels that do nothing. The mock refuses any module that holds the variant of `refused`.
const THREE_KERNELS: &str = ".version 7.8\n.target sm_90\n.address_size 64
.visible .entry guarded(.param .u64 x) { ret; }
.visible .entry refused(.param .u64 x) { ret; }
.visible .entry unused(.param .u64 x) { ret; }";

/// The plan of a branch for each of these kernels.
fn plan_of_branches(device: &Device, module: &Module, kernels: &[&str]) -> Result<String> {
    let (x, mut g) = (device.zeros::<u32>(1)?, Graph::new("branches"));
    for kernel in kernels {
        let kernel = module.kernel(kernel)?;
        g.if_(x.eq(0), |g| _ = launch_one(g, &kernel, read(&x)));
    }
    Ok(g.compile(device)?.plan().to_string())
}

#[test]
fn only_the_variants_that_plans_ask_for_are_compiled_and_each_only_once() {
    let printed = with_mock(&["TRACE=1", "MEMORY=100000"], &[], || {
        let device = Device::cuda(0)?;
        let module = device.load(THREE_KERNELS)?;
        eprintln!("the module is loaded");
        (0..2).try_for_each(|_| plan_of_branches(&device, &module, &["guarded"]).map(drop))
    });
    let Some(printed) = printed else { return };
    let (at_load, at_compile) = printed.split_once("the module is loaded").unwrap();
    assert!(
        at_load.contains(THREE_KERNELS) && !at_load.contains("_kg"),
        "{at_load}"
    );
    assert_eq!(
        at_compile.matches(".entry guarded_kg").count(),
        1,
        "{at_compile}"
    );
    assert!(
        !at_compile.contains("unused") && !at_compile.contains("refused"),
        "{at_compile}"
    );
}

#[test]
fn a_variant_that_the_driver_refuses_costs_only_its_own_kernel_the_guard() {
    with_mock(
        &["MEMORY=100000", "REFUSED_TEXT=\"refused_kg\""],
        &[],
        || {
            let device = DeviceOptions::cuda(0).driver_cap(12, 2).open()?;
            let plan = plan_of_branches(
                &device,
                &device.load(THREE_KERNELS)?,
                &["guarded", "refused"],
            )?;
            let lines = Vec::from_iter(plan.lines());
            assert!(lines[1].contains("guarded kernels"), "{plan}");
            assert!(
                lines[2].contains(
                    "`refused` cannot be given a prologue: the driver refuses the rewritten PTX"
                ),
                "{plan}"
            );
            Ok(())
        },
    );
}
