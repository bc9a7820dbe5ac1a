//! Kernels.

use std::any::Any;
use std::sync::Arc;

use kerngraph_driver::{Function, Parameter};
use kerngraph_fatbin::Unusable;
use kerngraph_plan::occupancy::KernelForm;
use kerngraph_plan::reason::NoVariant;
use kerngraph_plan::target::{self, KernelFacts, KernelParam};
use kerngraph_ptx::Request;

use super::Device;
use super::memory::Allocation;
use super::twin::{Twin, TwinCall};
use super::variants::PtxModule;
use crate::error::{Error, MapDriverError, Result};

/// A kernel, from [`Module::kernel`](crate::Module::kernel). It keeps its module loaded.
#[derive(Clone, Debug)]
pub struct Kernel(pub(crate) Arc<Code>);

#[derive(Clone, Debug)]
pub(crate) struct Code {
    pub facts: KernelFacts,
    /// `None` on the reference device.
    pub plain: Option<Function>,
    /// The module that has its PTX, and its position among that module's kernels.
    pub ptx: Option<(Arc<PtxModule>, usize)>,
    /// Stands for the loaded code in the usage tracker, where direct launches claim it.
    pub module: Option<Arc<Allocation>>,
    pub twin: Option<TwinCall>,
}

impl Kernel {
    /// Its demangled name.
    pub fn name(&self) -> &str {
        &self.0.facts.name
    }

    /// The size of its argument with this number, from 0, if it has one and its code tells.
    pub fn argument_bytes(&self, index: usize) -> Option<usize> {
        Some(self.0.facts.params.as_ref()?.get(index)?.bytes as usize)
    }

    /// Whether it may write through the pointer that is its argument with this number. This is not part
    /// of the API: the Python package infers accesses with it.
    #[doc(hidden)]
    pub fn may_write(&self, index: usize) -> bool {
        self.0.facts.ptx.as_ref().is_none_or(|ptx| {
            let uses = ptx.analysis().uses();
            let mut own = uses.pointers.iter().filter(|it| it.param == index);
            uses.untraced_write.is_some() || own.any(|it| it.written.is_some())
        })
    }

    /// The kernel with a Rust function that does the work of a whole launch in its place on the
    /// [reference device](Device::reference). A GPU ignores it.
    #[must_use]
    pub fn with_twin(
        mut self,
        twin: impl Fn(&Twin<'_>) -> Result<()> + Send + Sync + 'static,
    ) -> Self {
        Arc::make_mut(&mut self.0).twin = Some(TwinCall(Arc::new(twin)));
        self
    }

    /// The kernel, always launched exactly as it was compiled: with no guard and no wait of
    /// ours in it, like one that has no PTX.
    #[must_use]
    pub fn unmodified(mut self) -> Self {
        Arc::make_mut(&mut self.0).facts.variant = Err(NoVariant::Unmodified);
        self
    }
}

impl Device {
    /// A kernel of the reference device that is only a [twin](Kernel::with_twin). It is planned as if
    /// it had PTX, and takes any arguments.
    ///
    /// # Errors
    /// The device is a GPU.
    pub fn twin_kernel(
        &self,
        name: &str,
        twin: impl Fn(&Twin<'_>) -> Result<()> + Send + Sync + 'static,
    ) -> Result<Kernel> {
        if !self.is_reference() {
            return Err(Error::invalid(format!(
                "`{name}` has no device code, so a GPU cannot run it: load a module, and use `with_twin`"
            )));
        }
        let mut code = Code::without_code(self, "");
        (code.facts.name, code.facts.variant) = (name.into(), Ok(()));
        Ok(Kernel(Arc::new(code)).with_twin(twin))
    }
}

impl Code {
    /// A kernel of which only the driver tells. Its signature is asked for unless it `has_ptx` to tell that.
    pub fn of_function(
        device: &Device,
        name: &str,
        function: Function,
        has_ptx: bool,
    ) -> Result<Self> {
        let own = function.attributes().driver_err()?;
        let sized = |param: Parameter| KernelParam {
            bytes: param.size as u32,
            float: None,
        };
        let params = (!has_ptx).then(|| function.parameters());
        let params = params.transpose().driver_err()?.flatten();
        let facts = KernelFacts {
            takes_epilogue: false,
            params: params.map(|params| params.into_iter().map(sized).collect()),
            max_threads: own.max_threads_per_block,
            required_cluster: own.required_cluster,
            registers: Some(own.registers),
            needs_cluster: own.cluster_size_must_be_set,
            grid_counts_clusters: !has_ptx
                && super::residency::grid_counts_clusters((&function, &own)),
            static_shared_bytes: own.static_shared,
            ..KernelFacts::new(kerngraph_ptx::display_name(name), device.id())
        };
        Ok(Self {
            facts,
            plain: Some(function),
            ptx: None,
            twin: None,
            module: None,
        })
    }

    /// A kernel of ours, for its device to keep.
    pub fn of_ours(kernel: Kernel, name: &str) -> Self {
        let mut code = Arc::unwrap_or_clone(kernel.0);
        // Only direct launches need the module, and it would keep the device alive for good.
        (code.module, code.facts.name) = (None, name.into());
        code
    }

    /// A kernel of the reference device.
    pub fn without_code(device: &Device, name: &str) -> Self {
        Self {
            facts: KernelFacts {
                max_threads: device.0.target.threads_per_block,
                ..KernelFacts::new(kerngraph_ptx::display_name(name), device.id())
            },
            plain: None,
            ptx: None,
            module: None,
            twin: None,
        }
    }

    /// Gives a loaded kernel the PTX of its module, if that has a kernel of this symbol and its parameters.
    pub fn attach(&mut self, ptx: &Arc<PtxModule>, symbol: &str) -> Result<Result<(), NoVariant>> {
        let entries = ptx.generator.module().entries();
        let found = entries.iter().position(|entry| entry.name == symbol);
        let sizes = |at: usize| entries[at].params.iter().map(|param| param.bytes);
        let agrees = |&at: &usize| {
            (self.facts.params.as_ref())
                .is_none_or(|own| own.iter().map(|it| it.bytes).eq(sizes(at)))
        };
        let Some(entry) = found.filter(agrees) else {
            return Ok(Err(NoVariant::NotRecovered(Unusable::Unreadable)));
        };
        let sized = |bytes| KernelParam { bytes, float: None };
        self.facts.params = Some(sizes(entry).map(sized).collect());
        self.facts.is_recovered = true;
        ptx.describe(entry, &mut self.facts)?;
        self.ptx = Some((ptx.clone(), entry));
        Ok(Ok(()))
    }

    /// The code behind a kernel that the planner holds.
    pub fn of(kernel: &dyn target::Kernel) -> &Self {
        (kernel as &dyn Any)
            .downcast_ref()
            .expect("launches are made only of our kernels")
    }

    /// The same, shared.
    pub fn shared(kernel: Arc<dyn target::Kernel>) -> Arc<Self> {
        (kernel as Arc<dyn Any + Send + Sync>)
            .downcast()
            .expect("launches are made only of our kernels")
    }

    /// `None` on the reference device, and for a variant that has not been compiled.
    pub fn function(&self, form: KernelForm) -> Option<&Function> {
        match form {
            None => self.plain.as_ref(),
            Some(form) => {
                let &(ref module, entry) = self.ptx.as_ref()?;
                module.variant(Request { entry, form })
            }
        }
    }
}

impl target::Kernel for Code {
    fn facts(&self) -> &KernelFacts {
        &self.facts
    }
}
