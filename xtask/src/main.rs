//! The project's chores: tests, generated files and the bundle for GPU hosts.

mod api;
mod bundle;
mod compatibility;
mod generate;
mod install;
mod outside;
mod pack;
mod python;
mod shell;
mod test;
mod toolchain;
mod tools;

use clap::Parser;

/// The project's chores.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Chore {
    /// Run the tests, fetching a CUDA toolchain and build tools first if need be
    Test(test::Args),
    /// Lint the Python files, install the package in a virtual environment, and run its tests
    Python(python::Args),
    /// Check that programs written against the release still build and run
    Compatibility(compatibility::Args),
    /// Install the last commit outside the checkout in each way that the README gives, and run jobs
    Outside(outside::Args),
    /// Write the generated files: declarations of NVIDIA's libraries, our kernels' PTX, the C header and the API's snapshot
    Generate(generate::Args),
    /// Write a folder of tests, benchmarks and programs that runs on a GPU host with no Rust
    Bundle(bundle::Args),
    /// Install the C and C++ headers, the libraries, and their CMake and pkg-config files
    Install(install::Args),
}

fn main() -> anyhow::Result<()> {
    match Chore::parse() {
        Chore::Test(args) => test::run(&args),
        Chore::Python(args) => python::run(&args),
        Chore::Compatibility(args) => compatibility::run(&args),
        Chore::Outside(args) => outside::run(&args),
        Chore::Generate(args) => generate::run(&args),
        Chore::Bundle(args) => bundle::run(&args),
        Chore::Install(args) => install::run(&args),
    }
}
