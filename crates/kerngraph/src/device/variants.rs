//! Code generation: the variants of a module's kernels, which begin with our prologue.
//!
//! A module keeps its PTX. When a plan asks for variants, those that do not exist yet are generated
//! and compiled together as one more module, which uses the first one's variables by their addresses.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, LazyLock, OnceLock};

use kerngraph_driver::{self as driver, Context, Function};
use kerngraph_plan::Facts;
use kerngraph_plan::facts::KernelRequest;
use kerngraph_plan::kernel_ptx::{KernelPtx, VariableAddresses};
use kerngraph_plan::reason::NoVariant;
use kerngraph_plan::target::KernelFacts;
use kerngraph_ptx::{self as ptx, Form, Generator, Request};

use super::kernel::Code;
use super::residency::resident_blocks;
use crate::error::{MapDriverError, Result};

/// Those of [`Form::WithEpilogue`] and [`Form::WithEnabler`].
static EPILOGUES: LazyLock<[ptx::Module<'static>; 2]> = LazyLock::new(|| {
    let texts = [
        include_str!("builtins/epilogue.ptx"),
        include_str!("builtins/enabling_epilogue.ptx"),
    ];
    texts.map(|text| ptx::Module::parse(text).expect("a test reads this text too"))
});

/// A module whose PTX we hold, and the variants that have been compiled for it.
#[derive(Debug)]
pub(crate) struct PtxModule {
    pub generator: Arc<Generator>,
    /// The module with the original kernels and the variables. The reference device has none.
    pub native: Option<driver::Module>,
    /// Why none of its kernels can have a variant.
    disabled: Option<NoVariant>,
    /// By kernel and form: the variant if a plan has asked for it, or `None` if the driver refused it.
    variants: Vec<[OnceLock<Option<CompiledVariant>>; Form::ALL.len()]>,
    analysed: Vec<OnceLock<Arc<KernelPtx>>>,
    addresses: OnceLock<Arc<VariableAddresses>>,
}

#[derive(Debug)]
struct CompiledVariant {
    function: Function,
    max_threads: u32,
}

/// Why a module of variants could not be loaded.
enum Failure {
    /// Trying again would not help.
    Refused(String),
    Driver(driver::Error),
}

impl From<driver::Error> for Failure {
    fn from(error: driver::Error) -> Self {
        match error {
            driver::Error::Call { .. } => Self::Driver(error),
            _ => Self::Refused(error.to_string()),
        }
    }
}

impl PtxModule {
    pub fn new(
        generator: Generator,
        native: Option<driver::Module>,
        disabled: Option<NoVariant>,
    ) -> Self {
        let entries = || generator.module().entries().iter();
        Self {
            variants: entries().map(|_| Default::default()).collect(),
            analysed: entries().map(|_| OnceLock::new()).collect(),
            addresses: OnceLock::new(),
            generator: Arc::new(generator),
            native,
            disabled,
        }
    }

    /// Tells the planner what a kernel's PTX allows.
    pub fn describe(&self, entry: usize, facts: &mut KernelFacts) -> Result<()> {
        let support = self.support(entry);
        facts.takes_epilogue = support.as_ref().is_ok_and(|it| it.takes_epilogue);
        facts.wait = support.as_ref().map_or(Ok(()), |it| it.wait.clone());
        facts.variant = support.map(drop);
        let addresses = self.variable_addresses().driver_err()?;
        let analyse = || Arc::new(KernelPtx::new(self.generator.clone(), entry, addresses));
        facts.ptx = Some(self.analysed[entry].get_or_init(analyse).clone());
        Ok(())
    }

    fn variable_addresses(&self) -> driver::Result<Arc<VariableAddresses>> {
        if let Some(known) = self.addresses.get() {
            return Ok(known.clone());
        }
        let mut addresses = VariableAddresses::new();
        // The others are string literals, of which a module can have thousands.
        let named =
            (self.generator.module().variables().iter()).filter(|it| !it.name.starts_with('$'));
        for (variable, native) in named.zip(self.native.iter().cycle()) {
            let address = native.global(&variable.name)?;
            addresses.extend(address.map(|(address, _)| (variable.name.clone(), address)));
        }
        Ok(self.addresses.get_or_init(|| addresses.into()).clone())
    }

    /// Has the driver compile the original kernels.
    pub fn load(context: &Context, generator: Generator) -> driver::Result<Self> {
        let (text, source) = (generator.text_to_load(), generator.module().source());
        let (native, disabled) = match driver::Module::from_ptx(context, &text) {
            // Some variants are in this text. If the fault is the user's, loading the source alone
            // reports it at its own line.
            Err(error) if text != source => {
                let native = driver::Module::from_ptx(context, source)?;
                tracing::warn!(%error, "the driver refuses the rewritten PTX, so it is loaded as it is");
                (native, Some(NoVariant::DriverRefused))
            }
            native => (native?, None),
        };
        Ok(Self::new(generator, Some(native), disabled))
    }

    /// What a kernel's variant could do, or why it can have none.
    pub fn support(&self, entry: usize) -> Result<&ptx::Support, NoVariant> {
        match &self.disabled {
            Some(why) => Err(why.clone()),
            None => self
                .generator
                .support(entry)
                .map_err(|why| NoVariant::Unsuitable(why.clone())),
        }
    }

    fn slot(&self, request: Request) -> &OnceLock<Option<CompiledVariant>> {
        &self.variants[request.entry][request.form as usize]
    }

    /// A variant, if it has been compiled.
    pub fn variant(&self, request: Request) -> Option<&Function> {
        Some(&self.slot(request).get()?.as_ref()?.function)
    }

    /// Compiles these variants, unless that has been tried before. Two threads that
    /// do so at once may both compile one, and then the first to finish keeps its own.
    pub fn compile(&self, requests: impl IntoIterator<Item = Request>) -> Result<()> {
        let Some(first) = &self.native else {
            return Ok(());
        };
        let (mut in_place, mut separate) = (Vec::new(), Vec::new());
        for request in requests {
            if let (Ok(support), None) = (self.support(request.entry), self.slot(request).get()) {
                let list = if support.in_place {
                    &mut in_place
                } else {
                    &mut separate
                };
                list.push(request);
            }
        }
        self.find_variants(first, &in_place).driver_err()?;
        self.compile_separately(first, &separate).driver_err()
    }

    fn compile_separately(
        &self,
        first: &driver::Module,
        requests: &[Request],
    ) -> driver::Result<()> {
        if requests.is_empty() {
            return Ok(());
        }
        match (self.generate(first, requests), requests) {
            (Ok(module), _) => self.find_variants(&module, requests),
            (Err(Failure::Driver(error)), _) => Err(error),
            (Err(Failure::Refused(why)), [request]) => {
                tracing::warn!(
                    why,
                    kernel = self.generator.symbol(*request),
                    "the driver refuses a variant"
                );
                self.slot(*request).get_or_init(|| None);
                Ok(())
            }
            // One kernel may be the cause, and the others should not lose their variants for it.
            (Err(Failure::Refused(_)), _) => requests
                .chunks(1)
                .try_for_each(|one| self.compile_separately(first, one)),
        }
    }

    fn generate(
        &self,
        first: &driver::Module,
        requests: &[Request],
    ) -> Result<driver::Module, Failure> {
        let selection = self.generator.select(requests.iter().copied());
        let text = selection
            .map_err(|error| Failure::Refused(error.to_string()))?
            .with_epilogue(Form::WithEpilogue, &EPILOGUES[0])
            .with_epilogue(Form::WithEnabler, &EPILOGUES[1])
            .text(|symbol| {
                let found = first.global(symbol)?.map(|(address, _)| address);
                found.ok_or_else(|| {
                    Failure::Refused(format!("the driver does not find the variable `{symbol}`"))
                })
            })?;
        Ok(driver::Module::from_ptx(first.context(), &text)?)
    }

    fn find_variants(&self, module: &driver::Module, requests: &[Request]) -> driver::Result<()> {
        for &request in requests {
            let compiled = module
                .function(&self.generator.symbol(request))?
                .map(|function| {
                    let max_threads = function.attributes()?.max_threads_per_block;
                    Ok::<_, driver::Error>(CompiledVariant {
                        function,
                        max_threads,
                    })
                });
            drop(self.slot(request).set(compiled.transpose()?));
        }
        Ok(())
    }
}

/// Compiles the variants that a plan asks for, and records their limits and occupancy in `facts`.
pub(crate) fn provide(requests: &[KernelRequest], facts: &mut Facts) -> Result<()> {
    fn variant_of(request: &KernelRequest) -> Option<(&Arc<PtxModule>, Request)> {
        let (&(ref module, entry), form) = (Code::of(&*request.kernel).ptx.as_ref()?, request.form);
        Some((module, Request { entry, form }))
    }
    let mut by_module = BTreeMap::<_, (&PtxModule, BTreeSet<Request>)>::new();
    for (module, variant) in requests.iter().filter_map(variant_of) {
        let entry = by_module.entry(Arc::as_ptr(module));
        entry.or_insert((module, BTreeSet::new())).1.insert(variant);
    }
    for (module, variants) in by_module.into_values() {
        module.compile(variants)?;
    }
    for request in requests {
        let code = Code::of(&*request.kernel);
        let max_threads = match variant_of(request).and_then(|(module, it)| module.slot(it).get()) {
            Some(Some(compiled)) => {
                if let (true, Some(original)) = (code.facts.is_recovered, &code.plain) {
                    compiled.function.copy_carveout(original).driver_err()?;
                }
                Ok(compiled.max_threads)
            }
            Some(None) => Err(NoVariant::DriverRefused),
            // The reference device compiles nothing, and a prologue costs it no registers.
            None => Ok(code.facts.max_threads),
        };
        facts.record_variant(request, max_threads);
    }
    facts.occupancy.answer(resident_blocks);
    Ok(())
}
