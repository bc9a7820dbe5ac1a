//! The same programs and the examples on a GPU, built by the host's own compilers.

use std::path::PathBuf;

use anyhow::Result;

use crate::GPU_IN_USE;
use crate::project::{Project, example, run};

#[test]
#[ignore = "needs a GPU"]
fn the_c_program_passes() -> Result<()> {
    let _shared = GPU_IN_USE.read();
    let project = Project::new()?;
    run(project
        .compiler("cc", "steps")
        .args(["steps.c", "refusals.c", "-lkerngraph"]))?;
    assert!(run(project.program("steps").arg("gpu"))?.ends_with("passed\n"));
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn the_cpp_program_passes() -> Result<()> {
    let _shared = GPU_IN_USE.read();
    let project = Project::new()?;
    run(project.compiler("c++", "graphs").args([
        "-std=c++17",
        "-pthread",
        "graphs.cpp",
        "-lkerngraph",
    ]))?;
    assert_eq!(run(project.program("graphs").arg("gpu"))?, "passed\n");
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn a_program_keeps_its_kernels_memory_streams_and_graphs() -> Result<()> {
    let _shared = GPU_IN_USE.read();
    let project = Project::new()?;
    run(project.nvcc("runtime").args(["runtime.cu", "-lkerngraph"]))?;
    for mode in ["gpu", "fault"] {
        assert_eq!(run(project.program("runtime").arg(mode))?, "passed\n");
    }
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn thrust_that_breaks_a_capture_is_diagnosed() -> Result<()> {
    let _shared = GPU_IN_USE.read();
    let project = Project::new()?;
    run(project.nvcc("thrust").args(["thrust.cu", "-lkerngraph"]))?;
    assert_eq!(run(project.program("thrust").arg("gpu"))?, "passed\n");
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn a_program_embeds_loops_and_is_told_of_frozen_values() -> Result<()> {
    let _shared = GPU_IN_USE.read();
    let project = Project::new()?;
    run(project
        .nvcc("embedded")
        .args(["embedded.cu", "-lkerngraph"]))?;
    assert_eq!(run(project.program("embedded").arg("gpu"))?, "passed\n");
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_alone_eager_thrust_keeps_its_scratch_memory_in_a_loop() -> Result<()> {
    let _alone = GPU_IN_USE.write();
    let project = Project::new()?;
    run(project.nvcc("thrust").args(["thrust.cu", "-lkerngraph"]))?;
    let output = run(project.program("thrust").arg("time"))?;
    println!("{output}");
    assert!(output.ends_with("passed\n"));
    Ok(())
}

/// Each example checks its own result.
#[test]
#[ignore = "needs a GPU"]
fn the_examples_build_with_cmake_and_pass() -> Result<()> {
    let _shared = GPU_IN_USE.read();
    let project = Project::new()?;
    run(project
        .nvcc("decay.ptx")
        .arg("-ptx")
        .arg(example("decay.cu")))?;
    project.cmake(&example(""))?;
    let pass = |name: &str, argument: Option<PathBuf>| {
        let output = run(project.program(&format!("build/{name}")).args(argument))?;
        println!("{name}: {output}");
        anyhow::Ok(())
    };
    let has_clusters = kerngraph::Device::cuda(0)?.driver_version() >= (11, 8);
    // Two at a time, since processes that start CUDA together hold each other up.
    std::thread::scope(|scope| {
        let others = scope.spawn(|| {
            let names = [
                "first",
                "time_kernel",
                "host_choice",
                "relax",
                "random_walk",
            ];
            names.into_iter().try_for_each(|name| pass(name, None))?;
            match pass("cluster_load", None) {
                outcome if has_clusters => outcome,
                Err(error) if error.to_string().contains("clusters need CUDA 11.8") => Ok(()),
                outcome => anyhow::bail!("clusters were not refused: {outcome:?}"),
            }
        });
        pass("nest_solver", None)?;
        pass("tuned_loop", Some(example("decay.cu")))?;
        pass("tuned_loop", Some(project.path("decay.ptx")))?;
        others.join().unwrap()
    })
}
