//! Compiles the fused kernels that a plan asks for.

use std::sync::Arc;

use kerngraph_driver as driver;
use kerngraph_plan::fusion::{FusedCode, OwnKernels};
use kerngraph_plan::reason::NotFused;
use kerngraph_plan::target;
use kerngraph_ptx::fuse::{CannotFuse, FUSED_SYMBOL};

use super::Device;
use super::kernel::Code;
use super::module::Module;
use crate::error::{MapDriverError, Result};

/// Why the text of a fused kernel cannot be written.
struct NoText(String);

impl From<CannotFuse> for NoText {
    fn from(why: CannotFuse) -> Self {
        Self(why.to_string())
    }
}

impl Device {
    /// The kernels of `fusable.cu`, which are loaded at the first call.
    pub(crate) fn own_kernels(&self) -> Result<Arc<OwnKernels>> {
        if let Some(loaded) = self.0.own_kernels.get() {
            return Ok(loaded.clone());
        }
        let text = include_str!("builtins/fusable.ptx");
        let module = Module::from_ptx(self, text, Vec::new()).driver_err()?;
        let kernel = |name: &str, element_bytes: Option<u8>| {
            let number = element_bytes.map_or(String::new(), |it| it.to_string());
            let mut code = Code::of_ours(module.kernel(&format!("kg_{name}{number}"))?, name);
            code.facts.element_bytes = element_bytes;
            Ok(Arc::new(code) as Arc<dyn target::Kernel>)
        };
        let [c1, c2, c4, c8, c16] = [1, 2, 4, 8, 16].map(|it| kernel("copy", Some(it)));
        let [f1, f2, f4, f8]: [Result<_>; 4] = [1, 2, 4, 8].map(|it| kernel("fill", Some(it)));
        let loaded = OwnKernels {
            copies: [c1?, c2?, c4?, c8?, c16?],
            fills: [f1?, f2?, f4?, f8?],
            add_work: kernel("add_work", None)?,
        };
        Ok(self.0.own_kernels.get_or_init(|| loaded.into()).clone())
    }

    /// The inner error is one that trying again would not mend.
    pub(crate) fn compile_fused(
        &self,
        code: &FusedCode,
    ) -> Result<Result<Arc<dyn target::Kernel>, NotFused>> {
        let ptx = Vec::from_iter(code.members.iter().flat_map(|it| &it.0.facts().ptx));
        let members = Vec::from_iter(ptx.iter().map(|it| it.member()));
        let address_of = |member: usize, symbol: &str| {
            // The reference device runs no code, and so needs no address.
            let address = (ptx[member].variable(symbol)).or(self.is_reference().then_some(0));
            address
                .ok_or_else(|| NoText(format!("the driver does not find the variable `{symbol}`")))
        };
        let refused = |words: String| {
            tracing::warn!(words, "a fused kernel cannot be compiled");
            Ok(Err(NotFused::NotCompiled(words.replace('\n', "; ").into())))
        };
        let text = match code.kernel.text(&members, address_of) {
            Ok(text) => text,
            Err(NoText(words)) => return refused(words),
        };
        tracing::trace!("a fused kernel:\n{text}");
        match Module::from_ptx(self, &text, Vec::new()) {
            Ok(module) => Ok(Ok(module.kernel(FUSED_SYMBOL)?.0)),
            Err(error @ driver::Error::Call { .. }) => Err(error).driver_err(),
            Err(error) => refused(error.to_string()),
        }
    }
}
