//! The library under strain: failing drivers, faulting kernels, many threads, odd drop orders, long
//! runs, other compilers' kernels and NVIDIA's sanitizer. `docs/stress.md` has the long form.

mod compiled;
mod drops;
mod embedding;
mod endurance;
mod failures;
mod faults;
mod graph_mock;
mod habits;
mod late_cancel;
mod mock;
mod process;
mod recordings;
mod refusals;
mod rig;
mod sanitizer;
mod scenarios;
mod scratch;
mod shim;
mod short_loops;
mod threads;
