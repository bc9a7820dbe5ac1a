//! The public API as a user meets it. Most tests run on the reference device, planned for each
//! driver version, and again on a GPU, where `KERNGRAPH_DRIVER_CAP` picks the version.

#[macro_use]
mod rig;

mod arguments;
mod bad_input;
mod communicators;
mod conditions;
mod control;
mod decisions;
mod device_sizes;
mod disabled_nodes;
mod emit;
mod host;
mod installation;
mod launches;
mod modules;
mod overlaps;
mod parameters;
mod parts;
mod printed;
mod stopping;
mod streams;
mod tuning;
