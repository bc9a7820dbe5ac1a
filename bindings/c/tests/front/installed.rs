//! What needs no GPU.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::sync::LazyLock;

use anyhow::Result;

use crate::project::{PREFIX, Project, example, run};

/// The C and the C++ program, built once for the tests that run them.
static BUILT_BY_CMAKE: LazyLock<Project> = LazyLock::new(|| {
    let project = Project::beside_prefix().unwrap();
    project.cmake(Path::new(".")).unwrap();
    project
});
const CMAKE_PROGRAMS: [&str; 2] = ["build/c_static", "build/cpp_shared"];

#[test]
fn cmake_builds_c_and_cpp_programs_that_pass() -> Result<()> {
    let project = &*BUILT_BY_CMAKE;
    for program in CMAKE_PROGRAMS {
        let output = run(project.program(program).env_remove("LD_LIBRARY_PATH"))?;
        assert!(output.contains("passed"), "{output}");
    }
    assert_eq!(
        run(project.program("build/cpp_shared").arg("nvrtc"))?,
        "passed\n"
    );
    Ok(())
}

mod needs_valgrind {
    use super::*;

    const OPTIONS: [&str; 5] = [
        "--error-exitcode=1",
        "--leak-check=full",
        "--errors-for-leak-kinds=definite,indirect",
        // A thread that spins would otherwise starve the one that is to stop it.
        "--fair-sched=yes",
        "--quiet",
    ];

    #[test]
    fn the_c_and_cpp_programs_leak_nothing_and_make_no_bad_access() -> Result<()> {
        for program in CMAKE_PROGRAMS {
            let mut valgrind = BUILT_BY_CMAKE.command("valgrind");
            valgrind.env_remove("LD_LIBRARY_PATH").args(OPTIONS);
            let output = run(valgrind.arg(program))?;
            assert!(output.contains("passed"), "{output}");
        }
        Ok(())
    }
}

#[test]
fn pkg_config_gives_the_flags_for_either_library() -> Result<()> {
    let project = Project::new()?;
    let flags = |options: &[&str]| {
        let mut command = project.command("pkg-config");
        command.env("PKG_CONFIG_PATH", PREFIX.join("lib/pkgconfig"));
        run(command
            .args(options)
            .args(["--cflags", "--libs", "kerngraph"]))
    };
    let archive = flags(&["--static"])?.replace("-lkerngraph", "-l:libkerngraph.a");
    for line in [
        format!("cc -std=c11 -o shared steps.c refusals.c {}", flags(&[])?),
        format!("cc -o static steps.c refusals.c {archive}"),
    ] {
        // As in a Makefile, the shell undoes pkg-config's escapes.
        run(project.command("sh").args(["-c", &line]))?;
    }
    let passed = concat!("kerngraph ", env!("CARGO_PKG_VERSION"), ": passed\n");
    assert_eq!(run(&mut project.program("shared"))?, passed);
    assert_eq!(
        run(project.program("static").env_remove("LD_LIBRARY_PATH"))?,
        passed
    );
    Ok(())
}

#[test]
fn a_launch_with_the_wrong_arguments_does_not_compile() -> Result<()> {
    let project = Project::new()?;
    let mut compiler = project.compiler("c++", "misuse");
    let compiled =
        run(compiler
            .env("LC_ALL", "C")
            .args(["-std=c++17", "-fsyntax-only", "misuse.cpp"]));
    let log = compiled.unwrap_err().to_string();
    let source = fs::read_to_string(project.path("misuse.cpp"))?;
    let launches = (1..)
        .zip(source.lines())
        .filter(|(_, line)| line.contains("g.launch"));
    for (number, line) in launches {
        let (_, about_it) = log
            .split_once(&format!("misuse.cpp:{number}:"))
            .expect(line);
        let first_error = about_it.lines().find(|line| line.contains("error:"));
        let words = line.split_once("// ").expect(line).1;
        assert!(first_error.expect(line).contains(words), "{line}\n{log}");
    }
    Ok(())
}

#[test]
fn global_functions_run_as_their_twins() -> Result<()> {
    let project = Project::new()?;
    run(project.nvcc("runtime").args(["runtime.cu", "-lkerngraph"]))?;
    assert_eq!(
        run(project.program("runtime").arg("reference"))?,
        "passed\n"
    );
    Ok(())
}

#[test]
fn thrusts_exceptions_keep_their_type() -> Result<()> {
    let project = Project::new()?;
    run(project.nvcc("thrust").args(["thrust.cu", "-lkerngraph"]))?;
    assert_eq!(run(project.program("thrust").arg("reference"))?, "passed\n");
    Ok(())
}

#[test]
fn decisions_and_warnings_have_codes() -> Result<()> {
    let project = Project::new()?;
    run(project
        .nvcc("embedded")
        .args(["embedded.cu", "-lkerngraph"]))?;
    assert_eq!(
        run(project.program("embedded").arg("reference"))?,
        "passed\n"
    );
    Ok(())
}

/// `nest_solver`, `random_walk` and `cg_ranks` need the headers of cuBLAS, cuSOLVER, cuRAND, NCCL and
/// MPI, so only the GPU suite builds them.
#[test]
fn the_examples_build_and_say_when_there_is_no_driver() -> Result<()> {
    let project = Project::new()?;
    for name in [
        "first.c",
        "time_kernel.cu",
        "host_choice.cu",
        "cluster_load.cu",
        "relax.cu",
    ] {
        let is_c = name.ends_with(".c");
        let mut compiler = if is_c {
            project.compiler("cc", "example")
        } else {
            project.nvcc("example")
        };
        compiler.args((name == "relax.cu").then_some("--extended-lambda"));
        run(compiler.arg(example(name)).arg("-lkerngraph"))?;
        let output = project
            .program("example")
            .env("KERNGRAPH_LIBCUDA", project.path("none.so"))
            .output()?;
        let message = String::from_utf8(output.stderr)?;
        assert_eq!(output.status.code(), Some(1), "{message}");
        assert!(
            message.contains("driver") && message.contains(name),
            "{message}"
        );
    }
    Ok(())
}

#[test]
fn the_library_exports_what_the_header_declares_and_needs_no_cuda() -> Result<()> {
    let (project, library) = (Project::new()?, PREFIX.join("lib/libkerngraph.so"));
    let symbols = run(project
        .command("nm")
        .args(["--dynamic", "--defined-only", "--just-symbols"])
        .arg(&library))?;
    let header = fs::read_to_string(PREFIX.join("include/kerngraph.h"))?;
    let declarations = header
        .lines()
        .filter(|line| line.starts_with(['k', 'c', 'v', 'b']));
    let declared =
        declarations.filter_map(|line| line.split_once('(')?.0.rsplit([' ', '*']).next());
    assert_eq!(symbols.lines().collect::<BTreeSet<_>>(), declared.collect());
    let needed = run(project.command("readelf").arg("--dynamic").arg(library))?;
    assert!(
        needed.contains("[libkerngraph.so.1]") && !needed.contains("libcuda"),
        "{needed}"
    );
    Ok(())
}

/// A field that is added later would otherwise be read from an old program's padding.
#[test]
fn no_struct_of_the_header_has_padding() -> Result<()> {
    let mut compiler = Project::new()?.compiler("cc", "none");
    compiler.current_dir(PREFIX.join("include"));
    run(compiler.args(["-fsyntax-only", "-Wpadded", "-Werror", "kerngraph.h"])).map(drop)
}

#[test]
fn the_manuals_code_is_the_examples_code() -> Result<()> {
    let lines = |text: &str| {
        text.lines()
            .map(|line| line.trim().to_owned() + "\n")
            .collect::<String>()
    };
    let mut examples = String::new();
    for file in fs::read_dir(example(""))? {
        examples += &lines(&fs::read_to_string(file?.path())?);
    }
    let pages = concat!(
        include_str!("../../../../README.md"),
        include_str!("../../../../docs/c.md"),
        include_str!("../../../../docs/cpp.md"),
        include_str!("../../../../docs/ranks.md")
    );
    let blocks = pages.split("```").skip(1).step_by(2);
    let code = blocks.filter_map(|block| block.strip_prefix("cpp\n").or(block.strip_prefix("c\n")));
    let code: Vec<_> = code.map(lines).collect();
    assert!(code.len() >= 6);
    for block in code {
        assert!(examples.contains(&block), "no example has\n{block}");
    }
    Ok(())
}
