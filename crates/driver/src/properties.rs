//! The limits of a GPU, read once.

use kerngraph_plan::features::Feature;

use crate::{Driver, Result, driver::call, sys};

/// What a GPU can do. Sizes are in bytes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Properties {
    /// The major and minor compute capability.
    pub compute_capability: (u32, u32),
    /// The number of multiprocessors.
    pub sm_count: u32,
    /// The most threads in a block.
    pub max_threads_per_block: u32,
    /// The most threads resident on a multiprocessor.
    pub max_threads_per_sm: u32,
    /// The largest block, in threads.
    pub max_block: [u32; 3],
    /// The largest grid, in blocks.
    pub max_grid: [u32; 3],
    /// The shared memory that a block gets without asking.
    pub shared_per_block: u32,
    /// The shared memory that a block can get by asking.
    pub shared_per_block_opt_in: u32,
    /// The shared memory of a multiprocessor.
    pub shared_per_sm: u32,
    /// The most 32-bit registers that a block can use.
    pub registers_per_block: u32,
    /// Whether kernels can be launched cooperatively.
    pub cooperative: bool,
    /// Whether kernels can be launched in clusters, by this GPU and this driver version.
    pub clusters: bool,
    /// Whether the driver ends a kernel that runs for some seconds, as it does on a GPU with a display.
    pub has_watchdog: bool,
    /// The size of the L2 cache.
    pub l2_bytes: u32,
    /// The size of device memory.
    pub total_memory: usize,
}

impl Properties {
    pub(crate) fn read(driver: &Driver, device: sys::CUdevice_v1) -> Result<Self> {
        let get = |attribute| -> Result<u32> {
            let mut value = 0;
            // SAFETY: it writes one integer.
            unsafe { call!(driver, cuDeviceGetAttribute(&mut value, attribute, device)) }?;
            Ok(value as u32)
        };
        let mut total_memory = 0;
        // SAFETY: it writes one size.
        unsafe { call!(driver, cuDeviceTotalMem(&mut total_memory, device)) }?;
        Ok(Self {
            compute_capability: (
                get(sys::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?,
                get(sys::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?,
            ),
            sm_count: get(sys::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?,
            max_threads_per_block: get(sys::CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK)?,
            max_threads_per_sm: get(sys::CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR)?,
            max_block: [
                get(sys::CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X)?,
                get(sys::CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y)?,
                get(sys::CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z)?,
            ],
            max_grid: [
                get(sys::CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X)?,
                get(sys::CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y)?,
                get(sys::CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z)?,
            ],
            shared_per_block: get(sys::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK)?,
            shared_per_block_opt_in: get(
                sys::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN,
            )?,
            shared_per_sm: get(sys::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR)?,
            registers_per_block: get(sys::CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_BLOCK)?,
            cooperative: get(sys::CU_DEVICE_ATTRIBUTE_COOPERATIVE_LAUNCH)? != 0,
            clusters: driver.has(Feature::Clusters)
                && get(sys::CU_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH)? != 0,
            has_watchdog: get(sys::CU_DEVICE_ATTRIBUTE_KERNEL_EXEC_TIMEOUT)? != 0,
            l2_bytes: get(sys::CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE)?,
            total_memory,
        })
    }
}
