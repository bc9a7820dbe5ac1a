//! Loaded device code. PTX is rewritten here, once, so that each kernel has a variant with a prologue.

use std::collections::HashMap;
use std::sync::Arc;

use kerngraph_driver as driver;
use kerngraph_plan::target::{KernelFacts, KernelParam, Space, Variant};
use kerngraph_ptx::{self as ptx, ParamKind};
use parking_lot::Mutex;

use super::Device;
use super::buffer::Buffer;
use super::kernel::{Code, Kernel};
use super::memory::Allocation;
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
    contents: Option<PtxContents>,
    /// The templates that were instantiated, with their symbols.
    aliases: Vec<(String, String)>,
    /// By symbol, so that a variable is one allocation however often it is asked for.
    variables: Mutex<HashMap<String, Arc<Allocation>>>,
}

#[derive(Debug)]
struct PtxContents {
    /// Each kernel with its variant, or why it has none.
    kernels: Vec<(ptx::Entry, Result<ptx::Variant, String>)>,
    variables: Vec<ptx::Variable>,
}

impl PtxContents {
    fn new(
        module: &ptx::Module<'_>,
        variants: impl IntoIterator<Item = Result<ptx::Variant, String>>,
    ) -> Self {
        Self {
            kernels: module.entries().iter().cloned().zip(variants).collect(),
            variables: module.variables().to_vec(),
        }
    }

    fn unmodified(module: &ptx::Module<'_>, reason: &str) -> Self {
        Self::new(module, std::iter::repeat(Err(reason.into())))
    }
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
        contents: Option<PtxContents>,
        aliases: Vec<(String, String)>,
    ) -> Self {
        Self(Arc::new(ModuleInner {
            device: device.clone(),
            native,
            contents,
            aliases,
            variables: Mutex::default(),
        }))
    }

    pub(crate) fn from_ptx(
        device: &Device,
        text: &str,
        aliases: Vec<(String, String)>,
    ) -> driver::Result<Self> {
        let load = |text: &str| {
            device
                .gpu()
                .map(|gpu| driver::Module::from_ptx(&gpu.context, text))
                .transpose()
        };
        let (native, contents) = match ptx::Module::parse(text) {
            Ok(parsed) => {
                let rewritten = parsed.rewrite(device.0.target.programmatic_edges());
                match load(&rewritten.text) {
                    Ok(native) => (native, Some(PtxContents::new(&parsed, rewritten.variants))),
                    // If the fault is the user's, loading the original reports it at its own line.
                    Err(error) => {
                        let native = load(text)?;
                        tracing::warn!(%error, "the driver refuses the rewritten PTX, so it is loaded as it is");
                        (
                            native,
                            Some(PtxContents::unmodified(
                                &parsed,
                                "the driver refuses the rewritten PTX",
                            )),
                        )
                    }
                }
            }
            // The driver may know PTX that we do not.
            Err(error) => match load(text) {
                Ok(Some(native)) => {
                    tracing::warn!(%error, "the PTX cannot be read, so it is loaded as it is");
                    (Some(native), None)
                }
                Err(too_new @ driver::Error::PtxTooNew { .. }) => return Err(too_new),
                _ => {
                    let hint = "CUDA C++ goes to `Device::compile`, and PTX starts with .version";
                    return Err(driver::Error::Jit {
                        log: format!("{error}; {hint}"),
                    });
                }
            },
        };
        Ok(Self::new(device, native, contents, aliases))
    }

    /// Loads machine code, with names and signatures from the PTX that it was made of.
    pub(crate) fn from_cubin_of(
        device: &Device,
        cubin: &[u8],
        text: &str,
        aliases: Vec<(String, String)>,
    ) -> driver::Result<Self> {
        let native = device
            .gpu()
            .map(|gpu| driver::Module::from_binary(&gpu.context, cubin))
            .transpose()?;
        let contents = ptx::Module::parse(text)
            .ok()
            .map(|parsed| PtxContents::unmodified(&parsed, "its PTX is too new for this driver"));
        Ok(Self::new(device, native, contents, aliases))
    }

    /// The kernel with this name: as in the source (`solver::scale<float>`, with its parameter list if
    /// it is overloaded), or its symbol. A cubin or fatbin on a driver before 12.4 needs the symbol.
    pub fn kernel(&self, name: &str) -> Result<Kernel> {
        let ModuleInner {
            device,
            native,
            contents,
            aliases,
            ..
        } = &*self.0;
        let wanted = aliases
            .iter()
            .find(|(alias, _)| alias == name)
            .map_or(name, |(_, symbol)| symbol);
        let symbols = match (contents, native) {
            (Some(contents), _) => Some(
                contents
                    .kernels
                    .iter()
                    .map(|(entry, _)| entry.name.clone())
                    .collect(),
            ),
            (None, Some(native)) => native.function_names().driver_err()?,
            (None, None) => None,
        };
        let symbol = find("kernel", wanted, symbols.as_deref())?;
        let known = contents
            .iter()
            .flat_map(|contents| &contents.kernels)
            .find(|(entry, _)| entry.name == symbol);
        let (entry, variant) = (
            known.map(|(entry, _)| entry),
            known.and_then(|(_, variant)| variant.as_ref().ok()),
        );

        let function = |symbol: &str| match native {
            Some(native) => native
                .function(symbol)
                .driver_err()?
                .ok_or_else(|| missing("kernel", name))
                .map(Some),
            None => Ok(None),
        };
        let (plain, with_prologue) = (
            function(symbol)?,
            variant.map_or(Ok(None), |variant| function(&variant.name))?,
        );
        let attributes = |function: &Option<driver::Function>| {
            function
                .as_ref()
                .map(driver::Function::attributes)
                .transpose()
                .driver_err()
        };
        let (own, others) = (attributes(&plain)?, attributes(&with_prologue)?);
        let declared_threads = entry
            .and_then(|entry| entry.max_threads)
            .unwrap_or(device.0.target.threads_per_block);
        let max_threads = |attributes: &Option<driver::FunctionAttributes>| {
            attributes
                .as_ref()
                .map_or(declared_threads, |a| a.max_threads_per_block)
        };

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
            max_threads: max_threads(&own),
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
            variant: match known {
                Some((_, Ok(variant))) => Ok(Variant {
                    max_threads: max_threads(&others),
                    waits: variant.waits,
                }),
                Some((_, Err(reason))) => Err(format!("cannot be given a prologue: {reason}")),
                None => Err("has no PTX".into()),
            },
        };
        Ok(Kernel(Arc::new(Code {
            facts,
            plain,
            with_prologue,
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
            contents,
            variables,
            ..
        } = &*self.0;
        let symbols: Option<Vec<_>> = contents
            .as_ref()
            .map(|contents| contents.variables.iter().map(|v| v.name.clone()).collect());
        let symbol = find("variable", name, symbols.as_deref())?;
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
                let declared = contents
                    .iter()
                    .flat_map(|contents| &contents.variables)
                    .find(|v| v.name == symbol);
                Allocation::new(
                    device,
                    Space::Variable,
                    declared
                        .and_then(|v| v.bytes)
                        .ok_or_else(|| missing("variable", name))?,
                    0,
                )?
            }
        };
        memory.facts.name.get_or_init(|| ptx::display_name(symbol));
        variables.insert(symbol.into(), memory.clone());
        Buffer::over(device, memory)
    }
}

/// The symbol that a name means. With no list of symbols, it is taken to be one.
fn find<'a>(what: &str, name: &'a str, symbols: Option<&'a [String]>) -> Result<&'a str> {
    let Some(symbols) = symbols else {
        return Ok(name);
    };
    ptx::find(name, symbols.iter().map(String::as_str))
        .map_err(|error| Error::invalid(format!("{what} `{name}`: {error}")))
}

fn missing(what: &str, name: &str) -> Error {
    Error::invalid(format!(
        "the module has no {what} with the symbol `{name}`: give its mangled name, or load the module as PTX"
    ))
}

fn param_of(param: &ptx::Param) -> KernelParam {
    KernelParam {
        bytes: param.bytes,
        float: (param.kind != ParamKind::Untyped).then_some(param.kind == ParamKind::Float),
    }
}
