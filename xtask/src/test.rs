//! `cargo xtask test`: the tests of the workspace, with a CUDA toolchain and build tools at hand.

use std::process::Command;

use anyhow::{Result, ensure};

use crate::tools::{self, SystemTool};
use crate::{shell, toolchain};

/// The quick tier leaves out the doc tests, and each test whose name contains one of these.
const SLOW: &[&str] = &[
    // Thousands of cases.
    "programs_agree_with_the_oracle_on_the_reference_device",
    "timers_count_exactly_and_change_no_result_on_the_reference_device",
    "programs_agree_with_separate_launches",
    "fused_kernels_give_the_bits_of_their_steps",
    "failures::",
    "every_order_on_a_mock",
    "memory_stays_flat_on_a_mock",
    "fuzz::",
    "a_damaged_listing",
    // Very large graphs.
    "parts::",
    "many_steps::",
    "a_wide_fan",
    "a_range_that_grows_with_each_step",
    "many_overlapping_ranges_of_one_buffer",
    "many_readers_of_many_pieces",
    // These run nvcc, rustc or a C++ compiler, or compile CUDA's larger headers.
    "installed::",
    "compiled::",
    "executed::",
    "assemblers::",
    "built::",
    "check_programs::",
    "check::a_",
    "check::source_ptx",
    "launches::reference::",
    "headers::",
    "each_misuse_gives_its_own_error",
    "the_baselines_compile_and_load",
    "ordinary::tests::",
    "cudas_own_headers_are_found",
    "a_real_binary_loads_whole",
    "a_kernel_tells_what_it_demands_of_a_launch",
    "probes_that_are_switched_off_leave_no_instruction",
    "remote_shared_memory_needs_a_barrier_on_each_side",
    "spans_get_the_findings_that_they_deserve",
    // These wait for timeouts, or start a browser.
    "process::",
    "stand_in::",
    "needs_chromium::",
];

#[derive(clap::Args)]
pub struct Args {
    /// Also run the tests that need a GPU
    #[arg(long)]
    gpu: bool,
    /// Leave out the slow tests, so that it takes under a minute once everything is built
    #[arg(long, conflicts_with = "gpu")]
    quick: bool,
    /// Fail, and do not skip its tests, if a program such as Chromium is not installed
    #[arg(long)]
    no_skip: bool,
    /// Arguments for `cargo test`, such as a filter
    #[arg(last = true)]
    cargo_args: Vec<String>,
}

/// The tests that cannot run, for each program that is missing.
type Skipped = Vec<(SystemTool, Vec<String>)>;

pub fn run(args: &Args) -> Result<()> {
    let missing = Vec::from_iter(SystemTool::ALL.into_iter().filter(SystemTool::is_missing));
    let mut skipped = Skipped::new();
    if !missing.is_empty() {
        let listing = shell::read(cargo_test(args)?.arg("--list"))?;
        skipped = tests_that_need(&missing, &listing);
    }
    let report = report(&skipped);
    ensure!(
        !args.no_skip || skipped.is_empty(),
        "--no-skip is given, and tests would be skipped\n{report}"
    );

    let mut command = cargo_test(args)?;
    for test in skipped.iter().flat_map(|(_, tests)| tests) {
        command.args(["--skip", test]);
    }
    let outcome = shell::run(&mut command);
    eprint!("{report}");
    outcome
}

/// `cargo test`, ready to take further arguments for the test programs.
fn cargo_test(args: &Args) -> Result<Command> {
    let mut command = shell::cargo();
    tools::provide_build_tools(&mut command)?;
    command.env("CUDA_HOME", toolchain::cuda_home()?);
    command.envs(toolchain::assemblers()?);
    command.args(["test", "--workspace"]);
    command.args(args.quick.then_some("--tests"));
    command.args(&args.cargo_args);
    if !args.cargo_args.iter().any(|arg| arg == "--") {
        command.arg("--");
    }
    command.args(args.gpu.then_some("--include-ignored"));
    if args.quick {
        command.args(SLOW.iter().flat_map(|part| ["--skip", part]));
    }
    Ok(command)
}

/// `listing` is what `cargo test -- --list` prints.
fn tests_that_need(missing: &[SystemTool], listing: &str) -> Skipped {
    let of_tool = |tool: &SystemTool| {
        let tests = listing.lines().filter_map(|it| it.strip_suffix(": test"));
        let tests = tests.filter(|test| tool.is_needed_by(test));
        (*tool, Vec::from_iter(tests.map(str::to_owned)))
    };
    let all = missing.iter().map(of_tool);
    all.filter(|(_, tests)| !tests.is_empty()).collect()
}

fn report(skipped: &Skipped) -> String {
    let mut text = String::new();
    for (tool, tests) in skipped {
        let (program, package) = (tool.program, tool.debian_package);
        text += &format!("Skipped, because `{program}` is missing (on Debian, in {package}):\n");
        text.extend(tests.iter().map(|test| format!("    {test}\n")));
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tests_of_a_missing_program_are_listed_by_name() {
        let listing = "a::needs_dot::draws: test\na::needs_dots: test\nneeds_xz::packs: test\n\n\
                       3 tests, 0 benchmarks\n";
        let [chromium, dot, ..] = SystemTool::ALL;
        assert_eq!(
            report(&tests_that_need(&[chromium, dot], listing)),
            "Skipped, because `dot` is missing (on Debian, in graphviz):\n    a::needs_dot::draws\n"
        );
    }

    #[test]
    fn ci_installs_every_program_and_allows_no_skip() {
        let script = include_str!("../../.ci/run");
        let words = Vec::from_iter(script.split([' ', '(', ')']));
        for tool in SystemTool::ALL {
            assert!(words.contains(&tool.debian_package), "{tool:?}");
        }
        assert!(script.contains("\ncargo xtask test --no-skip\n"));
    }
}
