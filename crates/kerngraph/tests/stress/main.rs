//! The library under strain: failing drivers, faulting kernels, many threads, odd drop orders, long
//! runs, other compilers' kernels and NVIDIA's sanitizer. `docs/stress.md` has the long form.

mod compiled;
mod drops;
mod endurance;
mod failures;
mod faults;
mod habits;
mod late_cancel;
mod mock;
mod process;
mod refusals;
mod rig;
mod sanitizer;
mod scenarios;
mod scratch;
mod shim;
mod short_loops;
mod threads;
