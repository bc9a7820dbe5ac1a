//! Kernels and graphs as nvcc builds them. Without a GPU the programs are only built.

use anyhow::Result;

use crate::GPU_IN_USE;
use crate::project::{Project, run};

/// `built.cu` with five more source files, the first of them in a shared library.
fn with_own_kernels() -> Result<Project> {
    let project = Project::new()?;
    let mut link = project.nvcc("built");
    for amount in [1, 10, 100, 1000, 10_000] {
        let output = if amount == 1 {
            "libother.so".into()
        } else {
            format!("other{amount}.o")
        };
        let mut nvcc = project.compiler(crate::project::nvcc(), &output);
        nvcc.args([
            format!("-DAMOUNT={amount}"),
            format!("-DKERNEL=add_{amount}"),
        ]);
        // Without a second kernel, nothing tells two of them apart.
        nvcc.args((![100, 1000].contains(&amount)).then(|| format!("-DALONE=alone_{amount}")));
        match amount {
            1 => nvcc.args(["-arch=sm_90", "-shared", "-Xcompiler=-fPIC", "-cudart=none"]),
            10 => nvcc.args(["-arch=sm_80", "-c", "-Xfatbin=-compress-all"]),
            10_000 => nvcc.args(["-gencode=arch=compute_90,code=sm_90", "-c"]),
            _ => nvcc.args(["-arch=sm_90", "-c"]),
        };
        run(nvcc.arg("built_other.cu"))?;
        link.arg(project.path(&output));
    }
    let flags = ["--extended-lambda", "built.cu"];
    run(project.nvcc("built.ptx").arg("-ptx").args(flags))?;
    // A shared library's kernels are known to the program only if the two share the runtime.
    for folder in ["../lib", "../lib64"] {
        let folder = crate::project::nvcc().with_file_name(folder);
        link.arg(format!("-Xlinker=-rpath,{}", folder.display()));
    }
    run(link
        .args(flags)
        .args(["-cudart=none", "-l:libcudart.so.13"])
        .args(["-Xlinker=--export-dynamic,--strip-all", "-lkerngraph"]))?;
    Ok(project)
}

fn with_own_graphs() -> Result<Project> {
    let project = Project::new()?;
    run(project
        .nvcc("optimize")
        .args(["optimize.cu", "-lkerngraph"]))?;
    Ok(project)
}

#[test]
fn programs_with_their_own_kernels_and_graphs_build() -> Result<()> {
    assert!(with_own_kernels()?.path("built").exists());
    assert!(with_own_graphs()?.path("optimize").exists());
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn the_kernels_of_a_program_are_recovered_and_give_the_same_bits() -> Result<()> {
    let _shared = GPU_IN_USE.read();
    let project = with_own_kernels()?;
    assert_eq!(run(project.program("built").arg("built.ptx"))?, "passed\n");
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn one_call_optimizes_a_native_graph() -> Result<()> {
    let _shared = GPU_IN_USE.read();
    assert_eq!(
        run(&mut with_own_graphs()?.program("optimize"))?,
        "passed\n"
    );
    Ok(())
}
