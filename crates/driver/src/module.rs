//! Loaded device code.

use std::{
    ffi::c_void,
    ptr,
    sync::{Arc, Mutex},
};

use kerngraph_plan::features::Feature;

use crate::{
    Context, Error, Function, Result,
    context::{call_in, insist_in, report},
    driver::{call, owned_text, status},
    error::{c_string, text_before_nul},
    image,
    release::release,
    sys,
};

const JIT_LOG_BYTES: usize = 16 * 1024;
/// A module of so many kernels is compiled on so many threads, which gives the same machine code.
const SPLIT_KERNELS: usize = 16;
const JIT_THREADS: usize = 8;

/// Kernels and their global variables, loaded for as long as any clone or [`Function`] lives.
#[derive(Clone, Debug)]
pub struct Module(pub(crate) Arc<LoadedModule>);

#[derive(Debug)]
pub(crate) struct LoadedModule {
    context: Context,
    raw: sys::CUmodule,
    /// Held from reading a function's limit until raising it.
    pub raising: Mutex<()>,
    /// A driver that loads lazily may read the image again at a kernel's first use. `None` for a
    /// module that someone else has loaded.
    image: Option<Image>,
}

// SAFETY: a module belongs to a context, not to a thread.
unsafe impl Send for LoadedModule {}
// SAFETY: the driver's module calls are thread-safe.
unsafe impl Sync for LoadedModule {}

/// Bytes at an address that suits any header, followed by a NUL.
struct Image(Vec<u128>);

impl Image {
    fn new(bytes: &[u8]) -> Self {
        let word = |chunk: &[u8]| {
            let mut word = [0; 16];
            word[..chunk.len()].copy_from_slice(chunk);
            u128::from_ne_bytes(word)
        };
        Self(bytes.chunks(16).map(word).chain([0]).collect())
    }
}

impl std::fmt::Debug for Image {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Image").finish_non_exhaustive()
    }
}

impl Module {
    /// Has the driver compile PTX for the context's GPU.
    pub fn from_ptx(context: &Context, ptx: &str) -> Result<Self> {
        // The driver tells an image's kind by its first bytes, and text could pass for a binary.
        if ptx.starts_with(|c: char| c.is_control() && !c.is_whitespace()) {
            return Err(Error::InvalidInput(
                "the PTX is not text: load a cubin or fatbin as a binary".into(),
            ));
        }
        let is_split = context.driver().has(Feature::SplitCompilation)
            && ptx.matches(".entry").nth(SPLIT_KERNELS - 1).is_some();
        let ptx = c_string("the PTX", ptx.trim_end_matches('\0'))?;
        Self::load(context, Image::new(ptx.as_bytes()), is_split)
    }

    /// Loads a cubin or a fatbin.
    pub fn from_binary(context: &Context, bytes: &[u8]) -> Result<Self> {
        image::check(bytes)?;
        Self::load(context, Image::new(bytes), false)
    }

    fn load(context: &Context, image: Image, is_split: bool) -> Result<Self> {
        let (driver, _entered) = (context.driver(), context.enter()?);
        let mut log = vec![0_u8; JIT_LOG_BYTES];
        let mut options = [
            sys::CU_JIT_ERROR_LOG_BUFFER,
            sys::CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES,
            sys::CU_JIT_SPLIT_COMPILE,
        ];
        let mut values: [*mut c_void; 3] = [
            log.as_mut_ptr().cast(),
            ptr::without_provenance_mut(log.len()),
            ptr::without_provenance_mut(JIT_THREADS),
        ];
        let count = 2 + u32::from(is_split);
        let (options, values) = (options.as_mut_ptr(), values.as_mut_ptr());
        let (mut raw, start) = (ptr::null_mut(), image.0.as_ptr().cast());
        // SAFETY: the image is text that ends in a NUL, or a binary as long as its headers say.
        // There are at least `count` options and values, and the log is of the size given.
        let code = unsafe {
            status!(
                driver,
                cuModuleLoadDataEx(&mut raw, start, count, options, values)
            )
        }?;
        let log = text_before_nul(&log);
        match code {
            sys::CUDA_SUCCESS => Ok(Self(Arc::new(LoadedModule {
                context: context.clone(),
                raw,
                raising: Mutex::new(()),
                image: Some(image),
            }))),
            sys::CUDA_ERROR_UNSUPPORTED_PTX_VERSION => Err(Error::PtxTooNew {
                driver: driver.real_version(),
                log,
            }),
            sys::CUDA_ERROR_NO_BINARY_FOR_GPU => Err(Error::NoBinary {
                compute_capability: context.properties().compute_capability,
                log,
            }),
            _ if code == sys::CUDA_ERROR_INVALID_PTX || !log.is_empty() => Err(Error::Jit { log }),
            _ => Err(driver.error("cuModuleLoadDataEx", code)),
        }
    }

    fn borrow(context: &Context, raw: sys::CUmodule) -> Self {
        Self(Arc::new(LoadedModule {
            context: context.clone(),
            raw,
            raising: Mutex::new(()),
            image: None,
        }))
    }

    /// Its `CUmodule`.
    pub fn handle(&self) -> usize {
        self.0.raw.addr()
    }

    /// The context that it is loaded in.
    pub fn context(&self) -> &Context {
        &self.0.context
    }

    /// The kernel with this mangled name, if there is one.
    pub fn function(&self, name: &str) -> Result<Option<Function>> {
        let name = c_string("the kernel's name", name)?;
        let (driver, _entered) = (self.context().driver(), self.context().enter()?);
        let mut raw = ptr::null_mut();
        // SAFETY: the module is live, the name is a C string, and one handle is written.
        let code = unsafe {
            status!(
                driver,
                cuModuleGetFunction(&mut raw, self.0.raw, name.as_ptr())
            )
        }?;
        let found = driver.answer("cuModuleGetFunction", code, sys::CUDA_ERROR_NOT_FOUND)?;
        Ok(found.then(|| Function {
            module: self.clone(),
            raw,
        }))
    }

    /// The address and size of the `__device__` or `__constant__` variable with this mangled name,
    /// if there is one.
    pub fn global(&self, name: &str) -> Result<Option<(u64, usize)>> {
        let name = c_string("the variable's name", name)?;
        let (driver, _entered) = (self.context().driver(), self.context().enter()?);
        let (mut address, mut bytes) = (0, 0);
        // SAFETY: the module is live, the name is a C string, and the two results are written.
        let code = unsafe {
            status!(
                driver,
                cuModuleGetGlobal(&mut address, &mut bytes, self.0.raw, name.as_ptr())
            )
        }?;
        let found = driver.answer("cuModuleGetGlobal", code, sys::CUDA_ERROR_NOT_FOUND)?;
        Ok(found.then_some((address, bytes)))
    }

    /// The mangled names of all kernels, or `None` if the driver cannot list them (before 12.4).
    pub fn function_names(&self) -> Result<Option<Vec<String>>> {
        let (driver, _entered) = (self.context().driver(), self.context().enter()?);
        if driver.table.cuModuleEnumerateFunctions.function.is_none() {
            return Ok(None);
        }
        let (module, mut count) = (self.0.raw, 0);
        // SAFETY: the module is live, and one integer is written.
        unsafe { call!(driver, cuModuleGetFunctionCount(&mut count, module)) }?;
        let mut functions = vec![ptr::null_mut(); count as usize];
        if count > 0 {
            // SAFETY: there is room for `count` handles.
            unsafe {
                call!(
                    driver,
                    cuModuleEnumerateFunctions(functions.as_mut_ptr(), count, module)
                )
            }?;
        }
        let mut names = Vec::new();
        for function in functions {
            let mut name = ptr::null();
            // SAFETY: the function is the live module's, which also owns the C string.
            unsafe {
                call!(driver, cuFuncGetName(&mut name, function))?;
                names.extend(owned_text(name));
            }
        }
        Ok(Some(names))
    }
}

impl Function {
    /// Uses a `CUfunction` of a module that someone else has loaded.
    ///
    /// # Safety
    /// It is a function of `context`, and stays loaded for as long as the result is used.
    pub unsafe fn borrow(context: &Context, raw: *mut c_void) -> Self {
        let (module, raw) = (Module::borrow(context, ptr::null_mut()), raw.cast());
        Self { module, raw }
    }

    /// The module that it is in. That of a borrowed function is borrowed for as long as the function is.
    pub fn owner(&self) -> Result<Module> {
        if !self.module.0.raw.is_null() {
            return Ok(self.module.clone());
        }
        let mut raw = ptr::null_mut();
        // SAFETY: the function is live, and one handle is written.
        unsafe { call_in!(self.context(), cuFuncGetModule(&mut raw, self.raw)) }?;
        Ok(Module::borrow(self.context(), raw))
    }
}

impl Drop for LoadedModule {
    fn drop(&mut self) {
        let (context, raw) = (self.context.clone(), self.raw.expose_provenance());
        let Some(image) = self.image.take() else {
            return;
        };
        release(move || {
            let raw = ptr::with_exposed_provenance_mut(raw);
            // SAFETY: no function of it is left, and whoever launched one vouched that it has ended.
            report(unsafe { insist_in!(&context, cuModuleUnload(raw)) });
            drop(image);
        });
    }
}
