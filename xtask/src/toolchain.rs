//! A CUDA toolchain that needs no GPU, from NVIDIA's wheels.
//!
//! The versions are pinned because the generated files must come out the same everywhere.

use std::{fs, path::PathBuf};

use anyhow::Result;

use crate::{shell, tools};

const WHEELS: [&str; 8] = [
    "nvidia-cuda-cccl==13.0.85",
    "nvidia-cuda-crt==13.0.88",
    "nvidia-cuda-cupti==13.0.85",
    "nvidia-cuda-nvcc==13.0.88",
    "nvidia-cuda-nvdisasm==13.2.86",
    "nvidia-cuda-nvrtc==13.0.88",
    "nvidia-cuda-runtime==13.0.96",
    "nvidia-nvvm==13.0.88",
];

/// Installs the toolchain unless it is there, and returns the folder that serves as `CUDA_HOME`.
pub fn cuda_home() -> Result<PathBuf> {
    Ok(install("toolchain", &WHEELS)?.join("nvidia/cu13"))
}

/// Installs the oldest and the newest `ptxas`, and returns the variables by which tests find them.
pub fn assemblers() -> Result<[(&'static str, PathBuf); 2]> {
    let wheels = [
        "nvidia-cuda-nvcc-cu11==11.7.99",
        "nvidia-cuda-nvcc==13.5.37",
    ];
    let folder = install("assemblers", &wheels)?.join("nvidia");
    Ok([
        ("KERNGRAPH_OLDEST_PTXAS", folder.join("cuda_nvcc/bin/ptxas")),
        ("KERNGRAPH_NEWEST_PTXAS", folder.join("cu13/bin/ptxas")),
    ])
}

/// Installs wheels in a folder of `target` unless they are there, and returns that folder.
fn install(name: &str, wheels: &[&str]) -> Result<PathBuf> {
    let folder = shell::root().join("target").join(name);
    // Written last, so that an interrupted install is done again.
    let receipt = folder.join("wheels.txt");
    let wanted = wheels.join("\n");
    if !fs::read_to_string(&receipt).is_ok_and(|installed| installed == wanted) {
        eprintln!("Installing NVIDIA's wheels in {}", folder.display());
        tools::install_wheels(&folder, wheels)?;
        fs::write(receipt, wanted)?;
    }
    Ok(folder)
}
