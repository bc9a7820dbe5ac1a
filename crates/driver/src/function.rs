//! Kernels, and what the driver knows about them.

use std::{ptr, sync::PoisonError};

use kerngraph_plan::features::Feature;

use crate::{
    Context, Error, KernelLaunch, Module, Result,
    context::call_in,
    driver::{owned_text, status},
    sys,
};

/// A kernel. It keeps its module loaded.
#[derive(Clone, Debug)]
pub struct Function {
    pub(crate) module: Module,
    pub(crate) raw: sys::CUfunction,
}

// SAFETY: a function belongs to a module, not to a thread.
unsafe impl Send for Function {}
// SAFETY: the driver's function calls are thread-safe.
unsafe impl Sync for Function {}

/// What a kernel needs and allows. Sizes are in bytes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FunctionAttributes {
    /// The most threads in a block.
    pub max_threads_per_block: u32,
    /// The registers of a thread.
    pub registers: u32,
    /// The shared memory that it declares.
    pub static_shared: u32,
    /// The dynamic shared memory that a launch may ask for at present.
    pub max_dynamic_shared: u32,
    /// The local memory of a thread.
    pub local_bytes: u32,
    /// The cluster size that it was compiled with. Unknown, and `None`, before driver 11.8.
    pub required_cluster: Option<[u32; 3]>,
    /// Whether it can only run in clusters. Unknown, and false, before driver 11.8.
    pub cluster_size_must_be_set: bool,
}

/// Where a parameter lies among a kernel's arguments, in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Parameter {
    /// Its distance from the first parameter.
    pub offset: usize,
    /// Its size.
    pub size: usize,
}

impl Function {
    /// The context that it is loaded in.
    pub fn context(&self) -> &Context {
        self.module.context()
    }

    fn get(&self, attribute: sys::CUfunction_attribute) -> Result<u32> {
        let mut value = 0;
        // SAFETY: the function is live, and one integer is written.
        unsafe {
            call_in!(
                self.context(),
                cuFuncGetAttribute(&mut value, attribute, self.raw)
            )
        }?;
        Ok(value as u32)
    }

    fn set(&self, attribute: sys::CUfunction_attribute, value: i32) -> Result<()> {
        // SAFETY: the function is live.
        unsafe {
            call_in!(
                self.context(),
                cuFuncSetAttribute(self.raw, attribute, value)
            )
        }
    }

    /// Reads its attributes.
    pub fn attributes(&self) -> Result<FunctionAttributes> {
        let _entered = self.context().enter()?;
        let (mut cluster, mut cluster_size_must_be_set) = ([0; 3], false);
        if self.context().driver().has(Feature::Clusters) {
            cluster = [
                self.get(sys::CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH)?,
                self.get(sys::CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_HEIGHT)?,
                self.get(sys::CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_DEPTH)?,
            ];
            cluster_size_must_be_set =
                self.get(sys::CU_FUNC_ATTRIBUTE_CLUSTER_SIZE_MUST_BE_SET)? != 0;
        }
        Ok(FunctionAttributes {
            max_threads_per_block: self.get(sys::CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK)?,
            registers: self.get(sys::CU_FUNC_ATTRIBUTE_NUM_REGS)?,
            static_shared: self.get(sys::CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES)?,
            max_dynamic_shared: self.get(sys::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES)?,
            local_bytes: self.get(sys::CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES)?,
            required_cluster: (cluster != [0; 3]).then_some(cluster),
            cluster_size_must_be_set,
        })
    }

    /// Its `CUfunction`.
    pub fn handle(&self) -> usize {
        self.raw.expose_provenance()
    }

    /// Its mangled name, or `None` if the driver does not tell (before 12.3).
    pub fn symbol(&self) -> Option<String> {
        let mut name = ptr::null();
        // SAFETY: the function is live, and its module owns the C string.
        unsafe {
            call_in!(self.context(), cuFuncGetName(&mut name, self.raw)).ok()?;
            owned_text(name)
        }
    }

    /// The architecture of the PTX that it was made from: 90 for `compute_90`.
    pub fn ptx_architecture(&self) -> Result<u32> {
        self.get(sys::CU_FUNC_ATTRIBUTE_PTX_VERSION)
    }

    /// Gives it the preference for shared memory over L1 cache that was set for `original`, if any.
    pub fn copy_carveout(&self, original: &Self) -> Result<()> {
        const CARVEOUT: sys::CUfunction_attribute =
            sys::CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT;
        match original.get(CARVEOUT)? as i32 {
            ..0 => Ok(()),
            percent => self.set(CARVEOUT, percent),
        }
    }

    /// Its parameters, or `None` if the driver cannot tell (before 12.4).
    pub fn parameters(&self) -> Result<Option<Vec<Parameter>>> {
        let (driver, _entered) = (self.context().driver(), self.context().enter()?);
        if driver.table.cuFuncGetParamInfo.function.is_none() {
            return Ok(None);
        }
        // No call gives the count: the first index that is refused is the end.
        let mut parameters = Vec::new();
        loop {
            let (index, mut offset, mut size) = (parameters.len(), 0, 0);
            // SAFETY: the function is live, and two sizes are written.
            let code = unsafe {
                status!(
                    driver,
                    cuFuncGetParamInfo(self.raw, index, &mut offset, &mut size)
                )
            }?;
            if !driver.answer("cuFuncGetParamInfo", code, sys::CUDA_ERROR_INVALID_VALUE)? {
                return Ok(Some(parameters));
            }
            parameters.push(Parameter { offset, size });
        }
    }

    /// Lets launches ask for `bytes` of dynamic shared memory. The limit is never lowered, since
    /// other graphs may rely on it.
    pub fn allow_dynamic_shared(&self, bytes: u32) -> Result<()> {
        const LIMIT: sys::CUfunction_attribute =
            sys::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
        let raising = &self.module.0.raising;
        let _raising = raising.lock().unwrap_or_else(PoisonError::into_inner);
        if bytes <= self.get(LIMIT)? {
            return Ok(());
        }
        self.set(LIMIT, signed("bytes of shared memory", bytes)?)
    }

    /// Lets launches use clusters beyond the 8 blocks that every GPU with clusters can hold.
    pub fn allow_large_clusters(&self) -> Result<()> {
        let driver = self.context().driver();
        driver.require("a launch in clusters", Feature::Clusters)?;
        self.set(sys::CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1)
    }

    /// How many blocks of this size fit on one multiprocessor at once.
    pub fn max_active_blocks(&self, block_threads: u32, shared_bytes: u32) -> Result<u32> {
        let threads = signed("threads in a block", block_threads)?;
        let (mut blocks, shared) = (0, shared_bytes as usize);
        // SAFETY: the function is live, and one integer is written.
        unsafe {
            call_in!(
                self.context(),
                cuOccupancyMaxActiveBlocksPerMultiprocessor(&mut blocks, self.raw, threads, shared)
            )
        }?;
        Ok(blocks as u32)
    }

    /// How many clusters of this kernel fit on the GPU at once, in the shape of `launch`.
    pub fn max_active_clusters(&self, launch: &KernelLaunch<'_>) -> Result<u32> {
        let mut attributes = launch.attributes()?;
        let config = launch.config(ptr::null_mut(), &mut attributes);
        let mut clusters = 0;
        // SAFETY: the function is live, `attributes` outlives the call, and one integer is written.
        unsafe {
            call_in!(
                self.context(),
                cuOccupancyMaxActiveClusters(&mut clusters, self.raw, &config)
            )
        }?;
        Ok(clusters as u32)
    }
}

fn signed(what: &str, value: u32) -> Result<i32> {
    i32::try_from(value)
        .map_err(|_| Error::InvalidInput(format!("no GPU allows {value} {what}: ask for fewer")))
}
