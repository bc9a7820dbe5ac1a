//! Kernels from CUDA C++, PTX, cubins and fatbins, and their variables.

use std::process::Command;
use std::sync::LazyLock;

use anyhow::Result;
use kerngraph::*;

use crate::rig::{Rig, add_twin, add_with, launch_one, refused};

on_both!(
    templates_defines_and_include_paths_reach_the_compiler,
    kernels_are_found_by_their_names_in_the_source,
    sm_90a_has_instructions_of_its_own,
    a_failed_compilation_gives_the_log,
    ptx_is_read_however_it_was_saved,
    machine_code_runs_in_regions,
    what_is_no_code_is_refused,
    variables_are_buffers,
);
on_gpu_alone!(
    code_that_this_gpu_cannot_run_says_what_to_do,
    variants_of_separate_plans_share_the_variables_of_their_module
);

const ADD: &str = include_str!("add.ptx");

/// `add.ptx` through the toolkit's `nvcc`.
fn nvcc(options: [&str; 2]) -> Vec<u8> {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("add.ptx"), ADD).unwrap();
    let mut nvcc = Command::new(kerngraph_driver::toolkit::program("nvcc").expect("it needs nvcc"));
    nvcc.current_dir(&folder).args(options);
    assert!(
        nvcc.args(["-o", "out", "add.ptx"])
            .status()
            .unwrap()
            .success()
    );
    std::fs::read(folder.path().join("out")).unwrap()
}

/// Runs a kernel that is `add` in a loop and a branch, and returns the plan.
fn check_add(rig: &Rig, add: Kernel) -> Result<String> {
    let (add, x, mut g) = (add.with_twin(add_twin), rig.word(0)?, Graph::new("adding"));
    g.while_(x.lt(10), |g| add_with(&add, g, &x, 3));
    g.if_(x.eq(12), |g| add_with(&add, g, &x, 100));
    let plan = rig.run(&g)?.plan().to_string();
    assert_eq!(x.download()?, [112]);
    Ok(plan)
}

fn templates_defines_and_include_paths_reach_the_compiler(rig: &Rig) -> Result<()> {
    let folder = tempfile::Builder::new().prefix("my headers").tempdir()?;
    std::fs::write(folder.path().join("one.h"), "constexpr int ONE = 1;\r\n")?;
    let text = "\u{feff}// A line that ends in a carriage return.\r#include \"one.h\"\r
        static_assert(TWO == ONE + ONE);\r
        template <class T, int BY> __global__ void add(T* x, T amount, unsigned n) {\r
          if (threadIdx.x < n) x[threadIdx.x] += amount * BY / TWO;\r
        }";
    let source = Source::new(text)
        .include_dir(&folder)
        .define("TWO", "(1 + 1)");
    let source = source.option("-std=c++17");
    let module = rig.device.compile(source.instantiate("add<unsigned, 2>"))?;
    check_add(rig, module.kernel("add<unsigned, 2>")?).map(drop)
}

fn kernels_are_found_by_their_names_in_the_source(rig: &Rig) -> Result<()> {
    let module = rig.device.compile(
        "namespace solver {
           template <class T> __global__ void scale(T* x) { *x *= 2; }
           template __global__ void scale<float>(float*);
           __global__ void step(int*) {}
           __global__ void step(double*) {}
         }
         extern \"C\" __global__ void plain() {}",
    )?;
    for name in ["solver::scale<float>", "solver::step(double*)", "plain"] {
        let found = module.kernel(name)?;
        assert!(name.starts_with(found.name()), "{}", found.name());
    }
    module.kernel("_ZN6solver4stepEPi")?;
    let (kind, both) = (ErrorKind::InvalidInput, ["step(int*)", "step(double*)"]);
    refused(module.kernel("solver::step"), kind, &both);
    refused(module.kernel("plane"), kind, &["`plane`", "plain"]);
    Ok(())
}

fn sm_90a_has_instructions_of_its_own(rig: &Rig) -> Result<()> {
    let source = Source::new(
        "#ifndef __CUDA_ARCH_FEAT_SM90_ALL
         #error this needs sm_90a
         #endif
         __global__ void add(unsigned* x, unsigned amount, unsigned n) {
           asm volatile(\"wgmma.fence.sync.aligned;\");
           if (threadIdx.x < n) x[threadIdx.x] += amount;
         }",
    );
    let parts = ["this needs sm_90a"];
    refused(
        rig.device.compile(source.clone()),
        ErrorKind::Compile,
        &parts,
    );
    let module = rig.device.compile(source.architecture("sm_90a"))?;
    check_add(rig, module.kernel("add")?).map(drop)
}

fn a_failed_compilation_gives_the_log(rig: &Rig) -> Result<()> {
    let source = Source::new("__global__ void k() {\n  missing = 1;\n}").name("typo.cu");
    let parts = ["typo.cu(2)", "\"missing\" is undefined"];
    refused(rig.device.compile(source), ErrorKind::Compile, &parts);
    let source = Source::new("").option("--no-such-option");
    refused(
        rig.device.compile(source),
        ErrorKind::Compile,
        &["--no-such"],
    );
    rig.assert_usable()
}

fn ptx_is_read_however_it_was_saved(rig: &Rig) -> Result<()> {
    let from_windows = format!("\u{feff}\r\n{}", ADD.replace('\n', "\r\n"));
    let from_an_old_mac = format!("// A comment.\n{ADD}").replace('\n', "\r");
    for text in [
        ADD.into(),
        from_windows,
        from_an_old_mac,
        format!("{ADD}\0"),
    ] {
        let plan = check_add(rig, rig.device.load(text)?.kernel("add")?)?;
        assert!(plan.contains("guarded kernels"), "{plan}");
    }
    Ok(())
}

fn machine_code_runs_in_regions(rig: &Rig) -> Result<()> {
    static IMAGES: LazyLock<[Vec<u8>; 2]> =
        LazyLock::new(|| ["-cubin", "-fatbin"].map(|kind| nvcc([kind, "-arch=sm_90"])));
    for image in &*IMAGES {
        let plan = check_add(rig, rig.device.load(image)?.kernel("add")?)?;
        assert!(plan.contains("`add` has no PTX"), "{plan}");
        assert_eq!(
            plan.contains("enabled by"),
            rig.has_device_loops(),
            "{plan}"
        );
    }
    Ok(())
}

fn what_is_no_code_is_refused(rig: &Rig) -> Result<()> {
    let (device, source) = (&rig.device, include_str!("kernels.cu"));
    refused(
        device.load(source),
        ErrorKind::Compile,
        &["Device::compile"],
    );
    refused(device.load(""), ErrorKind::Compile, &[".version"]);
    refused(
        device.load([0xff, 0xfe]),
        ErrorKind::InvalidInput,
        &["UTF-8"],
    );
    rig.assert_usable()
}

fn code_that_this_gpu_cannot_run_says_what_to_do(rig: &Rig) -> Result<()> {
    let (device, kind) = (&rig.device, ErrorKind::Compile);
    let newer = ADD.replace(".version 7.0", ".version 99.0");
    refused(device.load(newer), kind, &["too new", "update the driver"]);
    let wrong = ADD.replace("add.u32", "frobnicate.u32");
    refused(device.load(wrong), kind, &["line 23", "frobnicate"]);
    let older = nvcc(["-cubin", "-arch=sm_75"]);
    refused(device.load(&older), kind, &["-arch=sm_90"]);
    refused(device.load(&older[..99]), ErrorKind::InvalidInput, &[]);
    rig.assert_usable()
}

fn variables_are_buffers(rig: &Rig) -> Result<()> {
    let module = rig.device.compile(
        "namespace model { __constant__ unsigned weights[2]; }
         __device__ unsigned total;
         __global__ void weigh() { total += model::weights[0] * model::weights[1]; }",
    )?;
    let weigh = module.kernel("weigh")?.with_twin(|k| {
        let (weights, total) = (k.read_at::<u32>(k.used(0)?.address, 2)?, k.used(1)?.address);
        k.write_at(
            total,
            &[k.read_at::<u32>(total, 1)?[0] + weights[0] * weights[1]],
        )
    });
    let weights = module.variable::<u32>("model::weights")?;
    let (total, i) = (module.variable::<u32>("total")?, rig.word(0)?);
    let invalid = ErrorKind::InvalidInput;
    refused(module.variable::<u64>("total"), invalid, &["`total`", "8"]);
    refused(module.variable::<u32>("totl"), invalid, &["`totl`"]);
    drop(module);

    weights.upload(&[100, 1])?;
    let mut g = Graph::new("weighing");
    // The kernel with a guard and the one without share the variables.
    for weigh in [weigh.clone(), weigh.unmodified()] {
        let step = |g: &mut Graph| {
            launch_one(g, &weigh, ())
                .uses(read(&weights))
                .uses(update(&total));
        };
        g.fill(&i, 0);
        g.if_(i.eq(0), step);
        g.while_(i.lt(3), |g| {
            rig.add(g, &i, 1);
            g.copy(&weights.at(1), &i);
            step(g);
        });
    }
    g.copy(&i, &weights.at(0));
    rig.run(&g)?;
    assert_eq!([total.download()?, i.download()?], [[1600], [100]]);
    Ok(())
}

/// Each plan here has the driver compile one more module, which has no variables of its own.
fn variants_of_separate_plans_share_the_variables_of_their_module(rig: &Rig) -> Result<()> {
    let module = rig.device.compile(
        r#"__device__ unsigned total = 5;
           static __device__ unsigned table[4] = {1, 2, 3, 4};
           __device__ unsigned* second = &table[1];
           __device__ __noinline__ void add(unsigned amount) { atomicAdd(&total, amount); }
           __global__ void grow(const unsigned* at) { table[*at + 1] *= 10; add(table[3]); }
           __global__ void gather(const unsigned* at) {
             static unsigned calls;
             if (*at) printf("never %u\n", *at);
             total += *second + ++calls + (unsigned)(100 * sin(1e10 + *at) * sin(1e10 + *at));
           }"#,
    )?;
    let (total, zero) = (module.variable::<u32>("total")?, rig.word(0)?);
    for (name, guarded, expected) in [
        ("grow", true, 9),
        ("gather", true, 53),
        ("grow", false, 57),
        ("gather", false, 282),
    ] {
        let (kernel, mut g) = (module.kernel(name)?, Graph::new(name));
        let kernel = if guarded { kernel } else { kernel.unmodified() };
        g.if_(zero.eq(0), |g| {
            _ = launch_one(g, &kernel, read(&zero)).uses(update(&total))
        });
        let plan = rig.run(&g)?.plan().to_string();
        assert_eq!(
            (total.download()?[0], plan.contains("; if buffer")),
            (expected, guarded),
            "{plan}"
        );
    }
    Ok(())
}
