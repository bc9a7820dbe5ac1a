//! The cases whose work is captured from NVIDIA's libraries.

mod blas;
mod cg;
mod potrf;
mod small_loop;

use anyhow::Result;

pub use self::cg::library_loop;
pub use self::potrf::nest_potrf;
pub use self::small_loop::small_loop;
use crate::baseline::Library;
use crate::setup::Bench;

/// The baselines of `cuda/libraries.cu`, which only these cases wait for.
fn baselines(bench: &Bench) -> Result<&Library> {
    if let Some(compiled) = bench.library_baselines.get() {
        return Ok(compiled);
    }
    let arguments = ["libraries.cu", "-lcublas", "-lcusolver", "-lcusparse"];
    let compiled = Library::compile(bench.ours.device.compute_capability(), &arguments)?;
    Ok(bench.library_baselines.get_or_init(|| compiled))
}
