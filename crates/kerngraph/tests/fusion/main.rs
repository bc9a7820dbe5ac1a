//! Fused kernels must give the same bits as separate launches.
//!
//! On the reference device each launch runs its kernel's PTX on the emulator, in a new order of threads
//! each time. That shows the kernels to be free of races and within their ranges. Only a GPU runs the
//! fused text.

#[macro_use]
mod rig;

mod campaign;
mod chains;
mod declarations;
mod generate;
mod kernels;
mod loops;
