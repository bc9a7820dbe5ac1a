//! The examples as one program, which keeps the GPU bundle small. It runs the one by whose name it
//! is called, or else lists them.

use std::path::PathBuf;
use std::process::{ExitCode, Termination};

macro_rules! examples {
    ($($name:ident $path:literal),*) => {
        $(#[path = $path] mod $name;)*

        fn main() -> ExitCode {
            let program = PathBuf::from(std::env::args_os().next().unwrap_or_default());
            $(if program.ends_with(stringify!($name)) {
                return $name::main().report();
            })*
            $(println!(stringify!($name));)*
            ExitCode::SUCCESS
        }
    };
}

examples!(
    adaptive "adaptive.rs",
    bfs "bfs.rs",
    cg "cg/main.rs",
    ensemble "ensemble.rs",
    histogram "histogram/main.rs",
    multigrid "multigrid/main.rs",
    nccl "nccl.rs",
    newton "newton.rs",
    train "train.rs"
);
