//! CUDA C++, and compiling it with NVRTC.

use std::fmt::Display;
use std::path::Path;

use kerngraph_driver::{self as driver, Nvrtc, Program};

use super::Device;
use super::module::Module;
use crate::error::{MapDriverError, Result};

/// CUDA C++ and how to compile it. A `&str` converts to one with no options.
///
/// ```
/// # use kerngraph::Source;
/// let source = Source::new("template <class T> __global__ void scale(T* x) { *x *= FACTOR; }")
///     .name("scale.cu")
///     .define("FACTOR", 3)
///     .instantiate("scale<float>");
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Source {
    text: String,
    name: String,
    architecture: Option<String>,
    options: Vec<String>,
    instances: Vec<String>,
}

impl Source {
    /// This text. CUDA's own headers, such as `cuda_fp16.h`, are found if they lie beside NVRTC,
    /// and `<kerngraph/probe.cuh>` always.
    pub fn new(text: &str) -> Self {
        Self {
            text: kerngraph_ptx::plain_text(text),
            name: "source.cu".into(),
            architecture: None,
            options: Vec::new(),
            instances: Vec::new(),
        }
    }

    /// Its file name in the compiler's messages.
    pub fn name(mut self, name: &str) -> Self {
        self.name = name.into();
        self
    }

    /// Defines a macro as a text or a number.
    pub fn define(self, name: &str, value: impl Display) -> Self {
        self.option(&format!("-D{name}={value}"))
    }

    /// Adds a folder in which `#include` looks.
    pub fn include_dir(self, folder: impl AsRef<Path>) -> Self {
        self.option(&format!("-I{}", folder.as_ref().display()))
    }

    /// Instantiates a kernel template, which [`Module::kernel`] then finds by the same words.
    pub fn instantiate(mut self, kernel: &str) -> Self {
        self.instances.push(kernel.into());
        self
    }

    /// Compiles for this architecture, such as `sm_90a`, and not for the device's own.
    pub fn architecture(mut self, architecture: &str) -> Self {
        self.architecture = Some(
            architecture
                .trim_start_matches("sm_")
                .trim_start_matches("compute_")
                .into(),
        );
        self
    }

    /// Passes any other option to NVRTC, such as `--use_fast_math`.
    pub fn option(mut self, option: &str) -> Self {
        self.options.push(option.into());
        self
    }
}

impl<T: AsRef<str>> From<T> for Source {
    fn from(text: T) -> Self {
        Self::new(text.as_ref())
    }
}

impl Device {
    /// Compiles CUDA C++ with NVRTC, and loads it.
    ///
    /// NVRTC is the file that `KERNGRAPH_NVRTC` names, or is looked for in `CUDA_HOME`, a conda
    /// environment, NVIDIA's Python wheels and `/usr/local/cuda`. If its PTX is too new for the
    /// driver, its machine code is loaded, and those kernels get no guards and no overlap.
    ///
    /// # Errors
    /// [`NoCompiler`](crate::ErrorKind::NoCompiler), or [`Compile`](crate::ErrorKind::Compile) with
    /// the compiler's log.
    pub fn compile(&self, source: impl Into<Source>) -> Result<Module> {
        let source = source.into();
        let own = self.0.target.compute.0 * 10 + self.0.target.compute.1;
        let driver = self.gpu().map(|gpu| gpu.context.driver().real_version());
        let nvrtc =
            Nvrtc::find(driver.map(|driver| driver.newest_compiler_for(own))).driver_err()?;
        let nearest = nvrtc
            .supported_archs()
            .iter()
            .copied()
            .rfind(|&arch| arch <= own)
            .unwrap_or(own);
        let architecture = source
            .architecture
            .clone()
            .unwrap_or_else(|| nearest.to_string());
        let compile = |kind: &str| {
            let options = [
                &[format!("-arch={kind}_{architecture}")],
                &source.options[..],
            ]
            .concat();
            let program = Program {
                source: &source.text,
                file_name: &source.name,
                headers: &[("kerngraph/probe.cuh", super::PROBE_HEADER)],
                options: &options,
                name_expressions: &source.instances,
            };
            nvrtc.compile(&program).driver_err()
        };
        let compiled = compile("compute")?;
        if !compiled.log.trim().is_empty() {
            tracing::warn!(file = source.name, "{}", compiled.log);
        }
        let aliases: Vec<_> = source
            .instances
            .iter()
            .cloned()
            .zip(compiled.lowered_names)
            .collect();
        match Module::from_ptx(self, &compiled.ptx, aliases.clone()) {
            Err(error @ driver::Error::PtxTooNew { .. }) => match compile("sm")?.cubin {
                Some(cubin) => {
                    Module::from_cubin_of(self, &cubin, &compiled.ptx, aliases).map_err(|_| error)
                }
                None => Err(error),
            },
            loaded => loaded,
        }
        .driver_err()
    }
}
