//! The CUDA sources. They are embedded, since a GPU host need not have a checkout.

use std::fs;
use std::path::PathBuf;

use anyhow::Result;
use tempfile::TempDir;

macro_rules! embed {
    ($($path:literal),* $(,)?) => {
        [$(($path, include_str!(concat!("../../", $path)))),*]
    };
}

/// Each with its path under `crates/`, so that they include each other as they do there.
const FILES: &[(&str, &str)] = &embed![
    "bench/cuda/baseline.cuh",
    "bench/cuda/kernels.cu",
    "bench/cuda/lambdas.cu",
    "bench/cuda/libraries.cu",
    "bench/cuda/ordinary.cu",
    "bench/cuda/ordinary_kernels.cu",
    "bench/cuda/plain.cu",
    "bench/cuda/timers.cuh",
    "bench/cuda/scalars.cu",
    "kerngraph/examples/cg/kernels.cu",
];

/// The sources in a temporary folder.
pub struct Sources(TempDir);

impl Sources {
    pub fn unpack() -> Result<Self> {
        let root = tempfile::tempdir()?;
        for (name, text) in FILES {
            let path = root.path().join(name);
            path.parent().map_or(Ok(()), fs::create_dir_all)?;
            fs::write(path, text)?;
        }
        Ok(Self(root))
    }

    /// The copy of this crate's `cuda` folder.
    pub fn folder(&self) -> PathBuf {
        self.0.path().join("bench/cuda")
    }
}
