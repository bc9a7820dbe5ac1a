//! Recovers the PTX of kernels that someone else has loaded, so that they can have variants and be fused.
//!
//! The original module stays as it is. Code that is generated from its PTX uses its variables by their
//! addresses, so both see the same values.

mod process;

use std::cell::OnceCell;
use std::collections::HashMap;
use std::sync::{Arc, Weak};

use kerngraph_driver::{self as driver, Function};
use kerngraph_fatbin::{self as fatbin, RunningCode, Unusable};
use kerngraph_plan::features::Feature;
use kerngraph_plan::reason::NoVariant;
use kerngraph_ptx::{self as ptx, Generator};
use parking_lot::Mutex;

use self::process::Process;
use super::Device;
use super::kernel::Code;
use super::variants::PtxModule;
use crate::error::{MapDriverError, Result};

/// Gives the PTX of a `CUfunction`, by its handle and its symbol, from a compiler in another language.
pub(crate) type PtxFinder = dyn Fn(usize, &str) -> Option<Arc<str>> + Send + Sync;

/// What has been recovered on a GPU. An entry lasts only while a kernel or a capture holds it, since
/// only then is its handle known not to have been given to another module.
#[derive(Debug, Default)]
pub(crate) struct Recovered {
    /// By `CUmodule`.
    modules: Mutex<HashMap<usize, Weak<PtxModule>>>,
    /// By `CUfunction`, so that all captures of a kernel share its variants and its analysis.
    kernels: Mutex<HashMap<usize, Weak<Code>>>,
}

/// One search, for any number of kernels.
pub(crate) struct Recovery<'a> {
    device: &'a Device,
    process: OnceCell<Process>,
    /// The outcome for each `CUmodule` that the program's own code has been searched for.
    searched: HashMap<usize, Result<Arc<PtxModule>, NoVariant>>,
}

impl<'a> Recovery<'a> {
    pub fn new(device: &'a Device) -> Self {
        Self {
            device,
            process: OnceCell::new(),
            searched: HashMap::new(),
        }
    }

    fn sm(&self) -> u32 {
        let (major, minor) = self.device.0.target.compute;
        10 * major + minor
    }

    fn process(&self) -> &Process {
        self.process.get_or_init(|| Process::new(self.sm()))
    }

    /// The kernel that a function is, with its PTX, or why that is not known. `given` is its PTX if
    /// its compiler has told that; otherwise the running program is searched.
    pub fn kernel(
        &mut self,
        function: &Function,
        symbol: Option<&str>,
        given: Option<&str>,
    ) -> Result<Result<Arc<Code>, NoVariant>> {
        let (Some(gpu), Some(symbol)) = (self.device.gpu(), symbol) else {
            return Ok(Err(NoVariant::CannotIdentify));
        };
        let module = function.owner().driver_err()?;
        let is_current = |ptx: &PtxModule| {
            let source = ptx.generator.module().source();
            given.is_none_or(|given| given.trim_end_matches('\0') == source)
        };
        let known = upgrade(&gpu.recovered.modules, module.handle());
        let found = match (known.filter(|it| is_current(it)), given) {
            (Some(known), _) => Ok(known),
            (None, Some(text)) => self.read(&module, text),
            (None, None) => self.search(function, &module, symbol)?,
        };
        let ptx = match found {
            Ok(ptx) => ptx,
            Err(why) => return Ok(Err(why)),
        };
        remember(&gpu.recovered.modules, module.handle(), &ptx);

        let is_of_module =
            |code: &Arc<Code>| (code.ptx.as_ref()).is_some_and(|(own, _)| Arc::ptr_eq(own, &ptx));
        if let Some(code) = upgrade(&gpu.recovered.kernels, function.handle()).filter(is_of_module)
        {
            return Ok(Ok(code));
        }
        let mut code = Code::of_function(self.device, symbol, function.clone(), false)?;
        if let Err(why) = code.attach(&ptx, symbol)? {
            return Ok(Err(why));
        }
        let code = Arc::new(code);
        remember(&gpu.recovered.kernels, function.handle(), &code);
        Ok(Ok(code))
    }

    fn search(
        &mut self,
        function: &Function,
        module: &driver::Module,
        symbol: &str,
    ) -> Result<Result<Arc<PtxModule>, NoVariant>> {
        if let Some(outcome) = self.searched.get(&module.handle()) {
            return Ok(outcome.clone());
        }
        if !self.device.0.target.has(Feature::ModuleContents) {
            return Ok(Err(NoVariant::CannotIdentify));
        }
        let kernels = || module.function_names().ok().flatten().unwrap_or_default();
        let found = (self.process()).find(symbol, kernels, self.running(function)?);
        let outcome = match found {
            None => Err(NoVariant::NoPtx),
            Some(text) => {
                (text.map_err(NoVariant::NotRecovered)).and_then(|it| self.read(module, &it))
            }
        };
        self.searched.insert(module.handle(), outcome.clone());
        Ok(outcome)
    }

    fn running(&self, function: &Function) -> Result<RunningCode> {
        Ok(RunningCode {
            sm: self.sm(),
            ptx_sm: function.ptx_architecture().driver_err()?,
        })
    }

    /// The PTX of a module that was loaded from this fat binary, and has this function.
    pub fn of_fat_binary(
        &self,
        bytes: &[u8],
        module: &driver::Module,
        function: &Function,
    ) -> Result<Result<Arc<PtxModule>, NoVariant>> {
        let [binary] = &fatbin::find(bytes)[..] else {
            return Ok(Err(NoVariant::NoPtx));
        };
        let text = binary.ptx_of(self.running(function)?);
        Ok((text.map_err(NoVariant::NotRecovered)).and_then(|text| self.read(module, &text)))
    }

    fn read(&self, module: &driver::Module, text: &str) -> Result<Arc<PtxModule>, NoVariant> {
        let waits = self.device.0.target.has(Feature::ProgrammaticEdges);
        let generator = Generator::for_loaded(text, waits).map_err(|error| {
            tracing::info!(%error, "a kernel's PTX cannot be read");
            NoVariant::NotRecovered(Unusable::Unreadable)
        })?;
        let ptx = PtxModule::new(generator, Some(module.clone()), None);
        Ok(Arc::new(ptx))
    }

    /// The variables of some PTX that the running program has too, together with one of its kernels.
    /// That shows that the two come from one source file.
    pub fn duplicates(&self, module: &ptx::Module<'_>) -> Vec<String> {
        let Some(kernel) = module.entries().first() else {
            return Vec::new();
        };
        let names = module.variables().iter().map(|it| &it.name);
        let names = names.filter(|name| !name.starts_with('$') && !name.starts_with("__"));
        let names = Vec::from_iter(names.cloned());
        match names.is_empty() {
            true => names,
            false => self.process().variables_beside(&kernel.name, names),
        }
    }
}

fn upgrade<T>(map: &Mutex<HashMap<usize, Weak<T>>>, handle: usize) -> Option<Arc<T>> {
    map.lock().get(&handle)?.upgrade()
}

fn remember<T>(map: &Mutex<HashMap<usize, Weak<T>>>, handle: usize, value: &Arc<T>) {
    let mut map = map.lock();
    if map.len() == map.capacity() {
        map.retain(|_, it| it.strong_count() > 0);
    }
    map.insert(handle, Arc::downgrade(value));
}
