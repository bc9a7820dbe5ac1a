//! The limits that follow from a compute capability alone, for checks with no GPU.

use crate::target::Target;

/// Compute capability, KiB of shared memory for a block once opted in, and threads resident on a
/// multiprocessor. They agree with `cuda::arch_traits` in NVIDIA's CCCL.
const LIMITS: [((u32, u32), u32, u32); 14] = [
    ((7, 0), 96, 2048),
    ((7, 5), 64, 1024),
    ((8, 0), 163, 2048),
    ((8, 6), 99, 1536),
    ((8, 7), 163, 1536),
    ((8, 8), 99, 1536),
    ((8, 9), 99, 1536),
    ((9, 0), 227, 2048),
    ((10, 0), 227, 2048),
    ((10, 3), 227, 2048),
    ((10, 7), 227, 1024),
    ((11, 0), 227, 1536),
    ((12, 0), 99, 1536),
    ((12, 1), 99, 1536),
];

/// Any GPU of this compute capability, under a recent driver. Its number of multiprocessors is
/// not known, and is 0.
pub fn architecture(compute: (u32, u32)) -> Option<Target> {
    let &(_, shared_kib, threads) = LIMITS.iter().find(|(known, ..)| *known == compute)?;
    Some(Target {
        name: format!("sm_{}{}", compute.0, compute.1),
        compute,
        multiprocessors: 0,
        threads_per_multiprocessor: threads,
        shared_bytes: shared_kib << 10,
        ..Target::h100(0, (13, 0))
    })
}

/// The compute capabilities that [`architecture`] knows.
pub fn architectures() -> impl Iterator<Item = (u32, u32)> {
    LIMITS.iter().map(|(compute, ..)| *compute)
}

/// The most threads in a block whose threads have this many registers each.
///
/// A multiprocessor has four banks of 16,384 registers. A warp lives in one bank, and takes its
/// registers in units of 256.
pub fn threads_by_registers(registers: u32) -> u32 {
    let of_warp = (u64::from(registers.max(1)) * 32).next_multiple_of(256);
    (16_384 / of_warp) as u32 * 4 * 32
}
