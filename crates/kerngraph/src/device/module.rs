//! Loaded device code, and finding its kernels and variables by name.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use kerngraph_driver as driver;
use kerngraph_plan::features::Feature;
use kerngraph_plan::reason::NoVariant;
use kerngraph_plan::target::{KernelParam, Space};
use kerngraph_ptx::{self as ptx, Generator, NameIndex, ParamKind};
use parking_lot::Mutex;

use super::Device;
use super::buffer::Buffer;
use super::kernel::{Code, Kernel};
use super::memory::Allocation;
use super::recover::Recovery;
use super::variants::PtxModule;
use crate::element::Element;
use crate::error::{Error, MapDriverError, Result};

/// How a cubin and a fatbin begin.
const BINARY_MAGIC: [&[u8]; 2] = [b"\x7fELF", b"\x50\xed\x55\xba"];

/// Kernels and their variables, loaded for as long as anything uses them.
#[derive(Clone, Debug)]
pub struct Module(Arc<ModuleInner>);

#[derive(Debug)]
struct ModuleInner {
    device: Device,
    /// `None` on the reference device.
    native: Option<driver::Module>,
    /// `None` if there is no PTX to read.
    ptx: Option<Arc<PtxModule>>,
    /// The fat binary that it was loaded from, and the PTX in that once a kernel has been asked for.
    fat_binary: Option<(Vec<u8>, OnceLock<RecoveredPtx>)>,
    /// Its variables that the running program has too.
    duplicates: Arc<[String]>,
    /// The templates that were instantiated, with their symbols.
    instances: HashMap<String, String>,
    /// The symbols of its kernels, once one has been asked for. It holds `None` if they are not known.
    kernels: OnceLock<Option<NameIndex>>,
    /// The same for its variables.
    variable_names: OnceLock<Option<NameIndex>>,
    /// By symbol, so that a variable is one allocation however often it is asked for.
    variables: Mutex<HashMap<String, Arc<Allocation>>>,
}

type RecoveredPtx = Result<Arc<PtxModule>, NoVariant>;

impl Device {
    /// Loads PTX, a cubin or a fatbin. On a GPU this needs only the driver.
    ///
    /// Prefer PTX, or a fatbin that has PTX for this GPU. Only those kernels can be guarded, overlapped
    /// and fused, which is what makes loops, branches and chains fast. The others are put in the
    /// driver's conditional nodes.
    ///
    /// A module has its own `__device__` and `__constant__` variables. For a kernel that shares the
    /// program's, use [`borrow_kernel`](Self::borrow_kernel).
    ///
    /// # Errors
    /// The bytes are none of those, or hold no code that this GPU and driver can run.
    pub fn load(&self, image: impl AsRef<[u8]>) -> Result<Module> {
        let image = image.as_ref();
        if BINARY_MAGIC.iter().any(|magic| image.starts_with(magic)) {
            let native = self
                .gpu()
                .map(|gpu| driver::Module::from_binary(&gpu.context, image))
                .transpose()
                .driver_err()?;
            let is_fat = native.is_some() && image.starts_with(BINARY_MAGIC[1]);
            return Ok(Module(Arc::new(ModuleInner {
                fat_binary: is_fat.then(|| (image.into(), OnceLock::new())),
                ..ModuleInner::new(self, native, None, Vec::new())
            })));
        }
        let text = std::str::from_utf8(image).map_err(|error| {
            Error::invalid(format!("the code is not a cubin, a fatbin or PTX in UTF-8 ({error}): make one with `nvcc -ptx`"))
        })?;
        let mut module =
            ModuleInner::from_ptx(self, &ptx::plain_text(text), Vec::new()).driver_err()?;
        if let Some(ptx) = &module.ptx {
            module.duplicates = Recovery::new(self)
                .duplicates(ptx.generator.module())
                .into();
        }
        Ok(Module(Arc::new(module)))
    }
}

impl ModuleInner {
    fn new(
        device: &Device,
        native: Option<driver::Module>,
        ptx: Option<PtxModule>,
        instances: Vec<(String, String)>,
    ) -> Self {
        Self {
            fat_binary: None,
            duplicates: Arc::default(),
            device: device.clone(),
            native,
            ptx: ptx.map(Arc::new),
            instances: instances.into_iter().collect(),
            kernels: OnceLock::new(),
            variable_names: OnceLock::new(),
            variables: Mutex::default(),
        }
    }

    fn from_ptx(
        device: &Device,
        text: &str,
        instances: Vec<(String, String)>,
    ) -> driver::Result<Self> {
        let context = device.gpu().map(|gpu| &gpu.context);
        let ptx = match (
            Generator::new(text, device.0.target.has(Feature::ProgrammaticEdges)),
            context,
        ) {
            (Ok(generator), Some(context)) => PtxModule::load(context, generator)?,
            (Ok(generator), None) => PtxModule::new(generator, None, None),
            // The driver may know PTX that we do not.
            (Err(error), _) => {
                return match context.map(|context| driver::Module::from_ptx(context, text)) {
                    Some(Ok(native)) => {
                        tracing::warn!(%error, "the PTX cannot be read, so it is loaded as it is");
                        Ok(Self::new(device, Some(native), None, instances))
                    }
                    Some(Err(too_new @ driver::Error::PtxTooNew { .. })) => Err(too_new),
                    _ => {
                        let hint =
                            "CUDA C++ goes to `Device::compile`, and PTX starts with .version";
                        Err(driver::Error::Jit {
                            log: format!("{error}; {hint}"),
                        })
                    }
                };
            }
        };
        Ok(Self::new(device, ptx.native.clone(), Some(ptx), instances))
    }
}

impl Module {
    pub(crate) fn from_ptx(
        device: &Device,
        text: &str,
        instances: Vec<(String, String)>,
    ) -> driver::Result<Self> {
        ModuleInner::from_ptx(device, text, instances).map(|it| Self(Arc::new(it)))
    }

    /// Loads machine code, with names and signatures from the PTX that it was made of.
    pub(crate) fn from_cubin_of(
        device: &Device,
        cubin: &[u8],
        text: &str,
        instances: Vec<(String, String)>,
    ) -> driver::Result<Self> {
        let native = device
            .gpu()
            .map(|gpu| driver::Module::from_binary(&gpu.context, cubin))
            .transpose()?;
        let generator = Generator::new(text, false).ok();
        let ptx =
            generator.map(|it| PtxModule::new(it, native.clone(), Some(NoVariant::PtxTooNew)));
        Ok(Self(Arc::new(ModuleInner::new(
            device, native, ptx, instances,
        ))))
    }

    fn kernel_names(&self) -> Result<Option<&NameIndex>> {
        let ModuleInner {
            native,
            ptx,
            kernels,
            ..
        } = &*self.0;
        if let Some(known) = kernels.get() {
            return Ok(known.as_ref());
        }
        let index = match (ptx, native) {
            (Some(ptx), _) => Some(NameIndex::new(
                ptx.generator
                    .module()
                    .entries()
                    .iter()
                    .map(|entry| &entry.name),
            )),
            (None, Some(native)) => native.function_names().driver_err()?.map(NameIndex::new),
            (None, None) => None,
        };
        Ok(kernels.get_or_init(|| index).as_ref())
    }

    /// The kernel with this name: as in the source (`solver::scale<float>`, with its parameter list if
    /// it is overloaded), or its symbol. A cubin or fatbin on a driver before 12.4 needs the symbol.
    pub fn kernel(&self, name: &str) -> Result<Kernel> {
        let ModuleInner {
            device,
            native,
            ptx,
            instances,
            ..
        } = &*self.0;
        let wanted = instances.get(name).map_or(name, String::as_str);
        let (symbol, position) = find("kernel", wanted, self.kernel_names()?)?;
        let mut code = match native {
            Some(native) => {
                let function = native.function(symbol).driver_err()?;
                let function = function.ok_or_else(|| missing("kernel", name))?;
                let mut code = Code::of_function(device, symbol, function.clone(), ptx.is_some())?;
                code.module = Some(Allocation::variable(device, native, 0, 0));
                match self.ptx_of_fat_binary(native, &function)? {
                    Ok(ptx) => drop(code.attach(&ptx, symbol)?),
                    Err(why) => code.facts.variant = Err(why),
                }
                code
            }
            None => Code::without_code(device, symbol),
        };
        if let Some((ptx, at)) = ptx.as_ref().zip(position) {
            let (entry, facts) = (&ptx.generator.module().entries()[at], &mut code.facts);
            facts.params = Some(entry.params.iter().map(param_of).collect());
            facts.max_threads = match native {
                Some(_) => facts.max_threads,
                None => entry.max_threads.unwrap_or(facts.max_threads),
            };
            facts.required_block = entry.required_block;
            facts.required_cluster = entry.required_cluster.or(facts.required_cluster);
            facts.launch_bound = entry.max_threads;
            facts.needs_cluster |= entry.needs_cluster;
            facts.max_cluster = entry.max_cluster;
            facts.grid_counts_clusters = entry.grid_counts_clusters;
            facts.duplicate_variables = self.0.duplicates.clone();
            ptx.describe(at, facts)?;
            code.ptx = Some((ptx.clone(), at));
        }
        Ok(Kernel(Arc::new(code)))
    }

    /// `function` is one of its kernels.
    fn ptx_of_fat_binary(
        &self,
        native: &driver::Module,
        function: &driver::Function,
    ) -> Result<RecoveredPtx> {
        let Some((bytes, ptx)) = &self.0.fat_binary else {
            return Ok(Err(NoVariant::NoPtx));
        };
        if let Some(known) = ptx.get() {
            return Ok(known.clone());
        }
        let found = Recovery::new(&self.0.device).of_fat_binary(bytes, native, function)?;
        Ok(ptx.get_or_init(|| found).clone())
    }

    /// A `__device__` or `__constant__` variable, as a buffer. A cubin or fatbin needs its symbol.
    ///
    /// A step whose kernel touches it declares that with [`Step::uses`](crate::Step::uses). On the
    /// reference device it starts as zeros, whatever its initialiser.
    pub fn variable<T: Element>(&self, name: &str) -> Result<Buffer<T>> {
        let ModuleInner {
            device,
            native,
            ptx,
            variable_names,
            variables,
            ..
        } = &*self.0;
        let declared = ptx.as_ref().map(|ptx| ptx.generator.module().variables());
        let names = variable_names
            .get_or_init(|| declared.map(|all| NameIndex::new(all.iter().map(|it| &it.name))));
        let (symbol, position) = find("variable", name, names.as_ref())?;
        let mut variables = variables.lock();
        let memory = match (variables.get(symbol), native) {
            (Some(known), _) => known.clone(),
            (None, Some(native)) => {
                let (address, bytes) = native
                    .global(symbol)
                    .driver_err()?
                    .ok_or_else(|| missing("variable", name))?;
                Allocation::variable(device, native, address, bytes as u64)
            }
            (None, None) => {
                let bytes = declared.zip(position).and_then(|(all, at)| all[at].bytes);
                Allocation::new(
                    device,
                    Space::Variable,
                    bytes.ok_or_else(|| missing("variable", name))?,
                    0,
                )?
            }
        };
        memory.facts.name.get_or_init(|| ptx::display_name(symbol));
        variables.insert(symbol.into(), memory.clone());
        Buffer::over(device, memory)
    }
}

/// The symbol that a name means, and its position. With no list of symbols, the name is taken to be one.
fn find<'a>(
    what: &str,
    name: &'a str,
    names: Option<&'a NameIndex>,
) -> Result<(&'a str, Option<usize>)> {
    let Some(names) = names else {
        return Ok((name, None));
    };
    let at = names
        .find(name)
        .map_err(|error| Error::invalid(format!("{what} `{name}`: {error}")))?;
    Ok((&names.symbols()[at], Some(at)))
}

fn missing(what: &str, name: &str) -> Error {
    Error::invalid(format!(
        "the module has no {what} with the symbol `{name}`: give its mangled name, or load the module as PTX"
    ))
}

fn param_of(param: &ptx::EntryParam) -> KernelParam {
    KernelParam {
        bytes: param.bytes,
        float: (param.kind != ParamKind::Untyped).then_some(param.kind == ParamKind::Float),
    }
}
