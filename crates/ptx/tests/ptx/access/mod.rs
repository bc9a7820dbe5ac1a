//! The analysis of memory accesses.

mod generated;
mod oracle;
mod python;
mod random_cuda;
mod random_ptx;
mod robustness;
mod sharing;
mod sizes;
mod uses;

use std::sync::LazyLock;

use crate::toolkit::compile;

static CORPUS: LazyLock<String> = LazyLock::new(|| compile("access.cu", "-lineinfo"));
const TRITON: &str = include_str!("../../corpus/python/triton.ptx");
const NUMBA: &str = include_str!("../../corpus/python/numba.ptx");
const CUPY: &str = include_str!("../../corpus/python/cupy.ptx");
