//! Evaluates a kernel's address program with the values of one launch.
//!
//! A register holds a linear form, which equals its value modulo 2 to the power of its size. The
//! form's variables are *atoms*: the thread's coordinates, trip counters, quotients and unknown
//! values. Branches add linear facts. A few paths are followed apart, and more are joined.

mod atoms;
mod bits;
mod facts;
mod integers;
mod loops;
mod paths;
mod quotients;
mod recording;

use super::LaunchValues;
use super::footprint::{LaunchShape, PlacedAccess};
use super::kernel::{AddressProgram, KernelAccesses};
use paths::Evaluator;
use recording::AccessRecorder;

pub(super) fn evaluate(
    kernel: &KernelAccesses,
    program: Option<&AddressProgram>,
    launch: &LaunchValues<'_>,
    shape: LaunchShape,
) -> Vec<PlacedAccess> {
    let mut recorder = AccessRecorder::new(kernel, launch, shape);
    let is_complete =
        program.is_some_and(|it| Evaluator::new(it, launch, shape, &mut recorder).run());
    if !is_complete {
        recorder.accesses.clear();
    }
    for access in &kernel.accesses {
        if !(is_complete && access.inst.is_some() || kernel.reads_only_constants(access)) {
            recorder.record_unknown(access);
        }
    }
    recorder.accesses
}
