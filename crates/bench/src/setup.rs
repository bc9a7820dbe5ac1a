//! What the cases are given.

use std::cell::OnceCell;
use std::path::PathBuf;

use anyhow::Result;
use kerngraph::{Device, Executable, Graph, Module, Optimization, Options, Source};

use crate::baseline::Library;
use crate::cases::ordinary;
use crate::sources::Sources;

/// The size of a block, as in the kernels.
pub const THREADS: usize = 256;

pub struct Bench {
    pub ours: Ours,
    /// The baselines of `cuda/plain.cu`.
    pub baselines: Library,
    /// Those of `cuda/libraries.cu`, once a case has needed them.
    pub library_baselines: OnceCell<Library>,
    /// The code of the ordinary graphs, once a case has needed it.
    pub ordinary: OnceCell<ordinary::Compiled>,
    /// Only the ordinary graphs with this in their names are run.
    pub graph_filter: String,
    /// The folder of the matrices.
    pub data: PathBuf,
    /// The options, for a case that is a Python program.
    pub python_args: Vec<String>,
}

/// kerngraph's side: a device with the kernels of `cuda/kernels.cu`.
pub struct Ours {
    pub device: Device,
    pub module: Module,
    pub options: Options,
    show_plans: bool,
}

impl Ours {
    pub fn new(device: Device, options: Options, show_plans: bool) -> Result<Self> {
        Ok(Self {
            module: load(&device, "kernels.cu")?,
            device,
            options,
            show_plans,
        })
    }

    /// The same on another device.
    pub fn on(&self, device: Device) -> Result<Self> {
        Self::new(device, self.options.clone(), self.show_plans)
    }

    /// The same with one more optimisation switched off.
    pub fn without(&self, optimization: Optimization) -> Self {
        Self {
            device: self.device.clone(),
            module: self.module.clone(),
            options: self.options.clone().optimization(optimization, false),
            show_plans: self.show_plans,
        }
    }

    /// The kernels of another file in `cuda/`.
    pub fn load(&self, file: &str) -> Result<Module> {
        load(&self.device, file)
    }

    pub fn compile(&self, graph: &Graph) -> Result<Executable> {
        Ok(graph.compile_with(&self.device, &self.options)?)
    }

    /// Prints a plan, if that was asked for. Call it last, since runs can change the plan.
    pub fn show(&self, executable: &Executable) {
        if self.show_plans {
            eprintln!("{}", executable.plan());
        }
    }
}

fn load(device: &Device, file: &str) -> Result<Module> {
    let sources = Sources::unpack()?;
    let source = Source::new(&format!("#include <{file}>")).include_dir(sources.folder());
    Ok(device.compile(source)?)
}
