//! `_kerngraph.native`: the Rust library without static types, for the `kerngraph` package.
//!
//! It is private. The package checks Python's values, and gives this module only what it accepts.

// Nothing here is exported to Rust.
#![allow(missing_debug_implementations)]

mod calls;
mod communicator;
mod device;
mod dlpack;
mod executable;
mod graph;
mod interpreter;
mod kernel;
mod timing;
mod types;
mod values;

#[pyo3::pymodule(gil_used = true)]
mod native {
    use std::ffi::OsString;
    use std::process::ExitCode;

    #[pymodule_export]
    use crate::{
        calls::is_recording,
        communicator::Communicator,
        device::{Buffer, Device, Imported, Stream},
        dlpack::describe_dlpack,
        executable::{Canceller, Executable, Exported, Run},
        graph::Graph,
        interpreter::shut_down,
        kernel::{Kernel, Module, Probe, Samples},
        timing::Profile,
        values::{Arg, Condition, DeviceSize, Param, Size, Token, View},
    };

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    #[pymodule_export]
    const PROBE_HEADER: &str = kerngraph::probe::Probe::HEADER;

    /// Runs the `kerngraph` command, and returns its exit status.
    #[pyo3::pyfunction]
    fn command(args: Vec<OsString>) -> u8 {
        let status = kerngraph_cli::run(args);
        let number = (0..=u8::MAX).find(|&number| ExitCode::from(number) == status);
        number.unwrap_or(1)
    }
}
