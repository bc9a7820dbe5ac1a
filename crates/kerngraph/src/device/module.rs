//! Loaded device code, and finding its kernels and variables by name.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use kerngraph_driver as driver;
use kerngraph_plan::features::Feature;
use kerngraph_plan::reason::NoVariant;
use kerngraph_plan::target::{KernelFacts, KernelParam, Space};
use kerngraph_ptx::{self as ptx, Generator, NameIndex, ParamKind};
use parking_lot::Mutex;

use super::Device;
use super::buffer::Buffer;
use super::kernel::{Code, Kernel};
use super::memory::Allocation;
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
    /// The templates that were instantiated, with their symbols.
    instances: HashMap<String, String>,
    /// The symbols of its kernels, once one has been asked for. It holds `None` if they are not known.
    kernels: OnceLock<Option<NameIndex>>,
    /// The same for its variables.
    variable_names: OnceLock<Option<NameIndex>>,
    /// By symbol, so that a variable is one allocation however often it is asked for.
    variables: Mutex<HashMap<String, Arc<Allocation>>>,
}

impl Device {
    /// Loads PTX, a cubin or a fatbin. On a GPU this needs only the driver.
    ///
    /// Prefer PTX: only those kernels can be guarded and overlapped, which is what makes loops,
    /// branches and chains fast. The others are put in the driver's conditional nodes.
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
            return Ok(Module::new(self, native, None, Vec::new()));
        }
        let text = std::str::from_utf8(image).map_err(|error| {
            Error::invalid(format!("the code is not a cubin, a fatbin or PTX in UTF-8 ({error}): make one with `nvcc -ptx`"))
        })?;
        Module::from_ptx(self, &ptx::plain_text(text), Vec::new()).driver_err()
    }
}

impl Module {
    fn new(
        device: &Device,
        native: Option<driver::Module>,
        ptx: Option<PtxModule>,
        instances: Vec<(String, String)>,
    ) -> Self {
        Self(Arc::new(ModuleInner {
            device: device.clone(),
            native,
            ptx: ptx.map(Arc::new),
            instances: instances.into_iter().collect(),
            kernels: OnceLock::new(),
            variable_names: OnceLock::new(),
            variables: Mutex::default(),
        }))
    }

    pub(crate) fn from_ptx(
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
        Ok(Self::new(device, native, ptx, instances))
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
        let ptx = ptx.as_ref().zip(position);
        let entry = ptx.map(|(ptx, at)| &ptx.generator.module().entries()[at]);
        let support = ptx.map_or(Err(NoVariant::NoPtx), |(ptx, at)| ptx.support(at));

        let function = |native: &driver::Module| {
            native
                .function(symbol)
                .driver_err()?
                .ok_or_else(|| missing("kernel", name))
        };
        let plain = native.as_ref().map(function).transpose()?;
        let own = plain
            .as_ref()
            .map(driver::Function::attributes)
            .transpose()
            .driver_err()?;
        let declared_threads = entry
            .and_then(|entry| entry.max_threads)
            .unwrap_or(device.0.target.threads_per_block);

        let params = match (entry, &plain) {
            (Some(entry), _) => Some(entry.params.iter().map(param_of).collect()),
            (None, Some(function)) => {
                let sized = |param: driver::Parameter| KernelParam {
                    bytes: param.size as u32,
                    float: None,
                };
                function
                    .parameters()
                    .driver_err()?
                    .map(|params| params.into_iter().map(sized).collect())
            }
            (None, None) => None,
        };
        let facts = KernelFacts {
            name: ptx::display_name(symbol),
            device: device.id(),
            params,
            max_threads: own
                .as_ref()
                .map_or(declared_threads, |own| own.max_threads_per_block),
            required_block: entry.and_then(|entry| entry.required_block),
            required_cluster: entry
                .and_then(|entry| entry.required_cluster)
                .or(own.as_ref().and_then(|own| own.required_cluster)),
            registers: own.as_ref().map(|own| own.registers),
            launch_bound: entry.and_then(|entry| entry.max_threads),
            needs_cluster: entry.is_some_and(|entry| entry.needs_cluster)
                || own.as_ref().is_some_and(|own| own.cluster_size_must_be_set),
            max_cluster: entry.and_then(|entry| entry.max_cluster),
            grid_counts_clusters: match (entry, plain.as_ref().zip(own.as_ref())) {
                (Some(entry), _) => entry.grid_counts_clusters,
                (None, loaded) => loaded.is_some_and(super::residency::grid_counts_clusters),
            },
            static_shared_bytes: own.as_ref().map_or(0, |own| own.static_shared),
            takes_epilogue: support.as_ref().is_ok_and(|it| it.takes_epilogue),
            wait: support
                .as_ref()
                .map_or(Ok(()), |support| support.wait.clone()),
            variant: support.map(drop),
        };
        Ok(Kernel(Arc::new(Code {
            facts,
            plain,
            ptx: ptx.map(|(ptx, at)| (ptx.clone(), at)),
            module: native
                .as_ref()
                .map(|native| Allocation::variable(device, native, 0, 0)),
            twin: None,
        })))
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
