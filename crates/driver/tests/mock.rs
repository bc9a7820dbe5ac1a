//! The failures that no working GPU host can show, against a libcuda that each test builds.

use std::{path::PathBuf, process::Command, sync::Arc};

use kerngraph_driver::{
    CallErrorKind, Conditional, Context, DeviceMemory, Driver, Error, Graph, GraphMemory, Module,
    Result, Version,
};
use tempfile::TempDir;

/// Each is a file of its own, so that tests do not share its variables.
struct Mock(TempDir);

impl Mock {
    fn build(defines: &[&str]) -> Self {
        let mock = Self(tempfile::tempdir().unwrap());
        let status = Command::new("cc")
            .args(["-shared", "-fPIC", "-o"])
            .arg(mock.path())
            .arg(concat!(
                env!("CARGO_MANIFEST_DIR"),
                "/tests/support/libcuda.c"
            ))
            .args(defines.iter().map(|define| format!("-D{define}")))
            .status()
            .expect("the mock driver needs a C compiler");
        assert!(status.success());
        mock
    }

    fn path(&self) -> PathBuf {
        self.0.path().join("mock.so")
    }

    fn load(&self, cap: Option<Version>) -> Result<Arc<Driver>> {
        // SAFETY: the mock keeps to the driver's signatures for all that these tests call.
        unsafe { Driver::load_from(self.path(), cap) }
    }

    fn context(&self, cap: Option<Version>) -> Context {
        Context::new(&self.load(cap).unwrap(), 0).unwrap()
    }

    fn counter(&self, name: &str) -> i32 {
        // SAFETY: the mock's counters are integers, and no other thread is in it.
        unsafe {
            let library = libloading::Library::new(self.path()).unwrap();
            **library.get::<*const i32>(name.as_bytes()).unwrap()
        }
    }
}

#[track_caller]
fn assert_says(error: &Error, parts: &[&str]) {
    let message = error.to_string();
    for part in parts {
        assert!(message.contains(part), "{part:?} is not in: {message}");
    }
}

#[test]
fn a_missing_driver_says_to_install_one() {
    let error = Mock(tempfile::tempdir().unwrap()).load(None).unwrap_err();
    assert!(matches!(error, Error::NoDriver { .. }));
    assert_says(&error, &["mock.so", "install"]);
}

#[test]
fn a_stub_is_named_whichever_call_shows_it() {
    for define in ["VERSION_CODE=34", "INIT_CODE=34"] {
        let error = Mock::build(&[define]).load(None).unwrap_err();
        assert_eq!(error, Error::StubDriver);
        assert_says(&error, &["stub", "LD_LIBRARY_PATH"]);
    }
}

#[test]
fn no_device_points_to_what_hides_one() {
    let error = Mock::build(&["INIT_CODE=100"]).load(None).unwrap_err();
    assert_eq!(error, Error::NoDevice);
    assert_says(&error, &["CUDA_VISIBLE_DEVICES"]);
}

#[test]
fn an_old_driver_gives_both_versions() {
    let error = Mock::build(&["VERSION=11020"]).load(None).unwrap_err();
    assert!(matches!(error, Error::DriverTooOld { .. }));
    assert_says(&error, &["11.2", "11.4", "update"]);
}

#[test]
fn an_ordinal_out_of_range_gives_the_count() {
    let driver = Mock::build(&[]).load(None).unwrap();
    for ordinal in [2, usize::MAX] {
        let error = Context::new(&driver, ordinal).unwrap_err();
        assert_eq!(error, Error::NoSuchDevice { ordinal, count: 2 });
    }
}

#[test]
fn out_of_memory_gives_the_bytes_asked_for_and_free() {
    let context = Mock::build(&[]).context(None);
    for requested in [1001, usize::MAX] {
        let error = DeviceMemory::new(&context, requested).unwrap_err();
        assert_eq!(
            error,
            Error::OutOfMemory {
                requested,
                free: 1000
            }
        );
        assert_says(&error, &[&requested.to_string(), "1000 are free"]);
    }
    assert!(DeviceMemory::new(&context, 0).unwrap().is_empty());
}

#[test]
fn a_refused_module_says_why() {
    let load = |code| {
        let context = Mock::build(&["VERSION=12020", code]).context(Some(Version::MINIMUM));
        Module::from_ptx(&context, ".version 9.0").unwrap_err()
    };
    let error = load("LOAD_CODE=222");
    assert!(matches!(error, Error::PtxTooNew { .. }));
    assert_says(&error, &["too new", "12.2", "cubin", "mock complaint"]);

    let error = load("LOAD_CODE=218");
    assert!(matches!(error, Error::Jit { .. }));
    assert_says(&error, &["line 1: mock complaint"]);

    let error = load("LOAD_CODE=209");
    assert!(matches!(error, Error::NoBinary { .. }));
    assert_says(&error, &["-arch=sm_90"]);
}

#[test]
fn a_failed_call_carries_the_drivers_reason_if_it_keeps_a_log() {
    let mock = Mock::build(&[]);
    let error = mock.context(None).synchronize().unwrap_err();
    assert_says(
        &error,
        &["cuCtxSynchronize", "CUDA_ERROR_MOCK (700)", "mock failure"],
    );
    assert_says(&error, &["compute-sanitizer", "\nthe mock's reason"]);

    let error = mock
        .context(Some(Version::new(12, 8)))
        .synchronize()
        .unwrap_err();
    assert_eq!(error.call_kind(), Some(CallErrorKind::DeviceFault));
    assert!(matches!(error, Error::Call { code: 700, reason, .. } if reason.is_empty()));
}

#[test]
fn a_failed_launch_is_not_blamed_on_a_kernel_alone() {
    for (code, may_be_the_gpu) in [("FAULT_CODE=718", false), ("FAULT_CODE=719", true)] {
        let mock = Mock::build(&[code]);
        let error = mock.context(None).synchronize().unwrap_err();
        assert_says(&error, &["a kernel has faulted", "compute-sanitizer"]);
        assert_eq!(error.to_string().contains("`dmesg`"), may_be_the_gpu);
    }
}

#[test]
fn a_cap_keeps_later_entry_points_from_being_asked_for() {
    let mock = Mock::build(&[]);
    let context = mock.context(Some(Version::MINIMUM));
    let driver = context.driver();
    assert_eq!(driver.version(), Version::MINIMUM);
    assert_eq!(mock.counter("latest_asked"), 11040);
    let latest = |driver: &Driver| driver.resolved().iter().map(|entry| entry.1).max();
    assert_eq!(latest(driver), Some(Version::MINIMUM));

    let graph = Graph::new(&context).unwrap();
    let error = graph.root().conditional_handle(None).unwrap_err();
    assert!(matches!(error, Error::Unsupported { .. }));
    assert_says(&error, &["cuGraphConditionalHandleCreate", "12.3", "11.4"]);

    let driver = mock.load(Some(Version::new(99, 0))).unwrap();
    assert_eq!(driver.version(), Version::new(13, 0));
    assert_eq!(latest(&driver), Some(Version::new(12, 9)));
    assert!(mock.load(Some(Version::new(11, 3))).is_err());
}

#[test]
fn a_cap_also_holds_for_features_with_no_entry_point_of_their_own() {
    let context = Mock::build(&[]).context(Some(Version::new(12, 4)));
    let graph = Graph::new(&context).unwrap();
    let handle = graph.root().conditional_handle(None).unwrap();
    for kind in [
        Conditional::If { with_else: true },
        Conditional::Switch { arms: 2 },
    ] {
        let error = graph.root().add_conditional(&[], handle, kind).unwrap_err();
        assert!(matches!(error, Error::Unsupported { .. }), "{error}");
    }
}

#[test]
fn a_context_is_pushed_once_restored_and_kept_by_its_handles() {
    let mock = Mock::build(&[]);
    let context = mock.context(None);
    let entered = context.enter().unwrap();
    let memory = DeviceMemory::new(&context, 8).unwrap();
    context.memory_info().unwrap();
    assert_eq!((mock.counter("pushes"), mock.counter("depth")), (1, 1));
    drop((entered, context));
    assert_eq!((mock.counter("retains"), mock.counter("depth")), (1, 0));
    drop(memory);
    assert_eq!((mock.counter("retains"), mock.counter("depth")), (0, 0));
}

#[test]
fn bad_arguments_never_reach_the_driver() {
    let context = Mock::build(&[]).context(None);
    let module = Module::from_ptx(&context, "").unwrap();
    let (graph, other) = (Graph::new(&context).unwrap(), Graph::new(&context).unwrap());
    let foreign = other.root().add_empty(&[]).unwrap();
    let errors = [
        Module::from_ptx(&context, "a\0b").unwrap_err(),
        Module::from_ptx(&context, "\x7fELF").unwrap_err(),
        Module::from_binary(&context, b".version 7.4").unwrap_err(),
        module.function("a\0b").unwrap_err(),
        graph.root().add_empty(&[foreign.into()]).unwrap_err(),
    ];
    for error in errors {
        assert!(matches!(error, Error::InvalidInput(_)), "{error}");
    }
}

#[test]
fn a_real_binary_loads_whole_and_never_truncated() {
    let home = std::env::var_os("CUDA_HOME").expect("run the tests with `cargo xtask test`");
    let mock = Mock::build(&[]);
    let context = mock.context(None);
    let (source, binary) = (mock.0.path().join("k.cu"), mock.0.path().join("k.bin"));
    // Shared and global arrays make sections that are larger than the file.
    let text = "__device__ int big[1 << 20];
        __global__ void k(int i) { __shared__ int s[9000]; s[i] = 1; big[i] = s[big[0]]; }";
    std::fs::write(&source, text).unwrap();
    for options in [
        ["-cubin", "-arch=sm_75"],
        ["-cubin", "-arch=sm_120"],
        ["-fatbin", "-arch=sm_90"],
    ] {
        let mut nvcc = Command::new(PathBuf::from(&home).join("bin/nvcc"));
        nvcc.args(options).arg("-o").args([&binary, &source]);
        assert!(nvcc.status().unwrap().success());
        let bytes = std::fs::read(&binary).unwrap();
        Module::from_binary(&context, &bytes).unwrap();
        for len in 0..bytes.len() {
            let error = Module::from_binary(&context, &bytes[..len]).unwrap_err();
            assert!(matches!(error, Error::InvalidInput(_)), "{len}: {error}");
        }
    }
}

#[test]
fn graph_memory_is_trimmed_only_for_an_allocation_that_needs_it() {
    let mock = Mock::build(&["POOLED=600"]);
    let context = mock.context(None);
    drop(graph_memory(&context));
    DeviceMemory::new(&context, 400).unwrap();
    assert_eq!(mock.counter("trims"), 0);
    DeviceMemory::new(&context, 401).unwrap();
    assert_eq!(mock.counter("trims"), 1);
}

#[test]
fn graph_memory_is_not_trimmed_while_another_thread_frees_some() {
    let mock = Mock::build(&[]);
    let context = mock.context(None);
    let round = |_| {
        drop(graph_memory(&context));
        DeviceMemory::new(&context, 1001).unwrap_err();
    };
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| (0..10).for_each(round));
        }
    });
    assert_eq!(mock.counter("trims"), 40);
    assert_eq!(mock.counter("trims_during_frees"), 0);
}

#[test]
fn an_executable_is_destroyed_only_after_its_allocations_are_freed() {
    let mock = Mock::build(&[]);
    let context = mock.context(None);
    let memory = graph_memory(&context);
    assert_eq!(mock.counter("destroyed"), 0);
    drop(memory);
    assert_eq!(mock.counter("destroyed"), 1);
    assert_eq!(mock.counter("frees_after_destroy"), 0);
}

fn graph_memory(context: &Context) -> GraphMemory {
    let executable = Graph::new(context).unwrap().instantiate().unwrap();
    // SAFETY: the mock only counts the frees.
    unsafe { GraphMemory::new(&executable, vec![1..2, 2..3]) }
}

#[test]
fn a_copy_node_never_calls_managed_memory_unified() {
    let mock = Mock::build(&[]);
    let (plain, managed) = (0x1000, 0x10_0000);
    for [dst, src] in [[managed, plain], [plain, managed], [plain, plain + 8]] {
        let graph = Graph::new(&mock.context(None)).unwrap();
        // SAFETY: the mock runs nothing.
        let node = unsafe { graph.root().add_copy(&[], dst, src, 8) }.unwrap();
        // SAFETY: the mock runs nothing.
        unsafe { graph.instantiate().unwrap().set_copy(node, src, dst, 8) }.unwrap();
    }
}
