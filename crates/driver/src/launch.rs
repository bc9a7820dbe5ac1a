//! One description of a kernel launch, and the forms in which the driver's calls want it.

use std::{ffi::c_void, ptr};

use kerngraph_plan::features::Feature;
use smallvec::SmallVec;

use crate::{Function, Result, sys};

/// A kernel with its shape and arguments, for a stream or a graph.
///
/// # Soundness
/// The calls that take a launch ask for this: `params` holds one pointer for each of the kernel's
/// parameters, to a value of that parameter's size, which is copied during the call; and whenever
/// the kernel runs, its module is loaded and the memory it touches is valid and free of races.
#[derive(Clone, Copy, Debug)]
pub struct KernelLaunch<'a> {
    /// The kernel.
    pub function: &'a Function,
    /// The size of the grid, in blocks.
    pub grid: [u32; 3],
    /// The size of a block, in threads.
    pub block: [u32; 3],
    /// The dynamic shared memory of a block.
    pub shared_bytes: u32,
    /// The size of a cluster, in blocks.
    pub cluster: Option<[u32; 3]>,
    /// Whether all blocks must be resident at once, as a grid barrier needs.
    pub cooperative: bool,
    /// One pointer for each parameter, to its value.
    pub params: &'a [*mut c_void],
}

impl KernelLaunch<'_> {
    /// The driver only reads through this, in spite of its type.
    pub(crate) fn params_ptr(&self) -> *mut *mut c_void {
        match self.params {
            [] => ptr::null_mut(),
            params => params.as_ptr().cast_mut(),
        }
    }

    /// What the driver keeps apart from the parameters.
    #[inline]
    pub(crate) fn attributes(&self) -> Result<SmallVec<[sys::CUlaunchAttribute; 2]>> {
        let blank = |id| sys::CUlaunchAttribute {
            id,
            ..Default::default()
        };
        let mut attributes = SmallVec::new();
        if let Some([x, y, z]) = self.cluster {
            let driver = self.function.context().driver();
            driver.require("a launch in clusters", Feature::Clusters)?;
            let mut attribute = blank(sys::CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION);
            attribute.value.clusterDim.x = x;
            attribute.value.clusterDim.y = y;
            attribute.value.clusterDim.z = z;
            attributes.push(attribute);
        }
        if self.cooperative {
            let mut attribute = blank(sys::CU_LAUNCH_ATTRIBUTE_COOPERATIVE);
            attribute.value.cooperative = 1;
            attributes.push(attribute);
        }
        Ok(attributes)
    }

    /// The result points at `attributes`.
    pub(crate) fn config(
        &self,
        stream: sys::CUstream,
        attributes: &mut [sys::CUlaunchAttribute],
    ) -> sys::CUlaunchConfig {
        sys::CUlaunchConfig {
            gridDimX: self.grid[0],
            gridDimY: self.grid[1],
            gridDimZ: self.grid[2],
            blockDimX: self.block[0],
            blockDimY: self.block[1],
            blockDimZ: self.block[2],
            sharedMemBytes: self.shared_bytes,
            hStream: stream,
            attrs: attributes.as_mut_ptr(),
            numAttrs: attributes.len() as u32,
        }
    }

    /// For the node calls that every driver has.
    pub(crate) fn node_v1(&self) -> sys::CUDA_KERNEL_NODE_PARAMS_v1 {
        sys::CUDA_KERNEL_NODE_PARAMS_v1 {
            func: self.function.raw,
            gridDimX: self.grid[0],
            gridDimY: self.grid[1],
            gridDimZ: self.grid[2],
            blockDimX: self.block[0],
            blockDimY: self.block[1],
            blockDimZ: self.block[2],
            sharedMemBytes: self.shared_bytes,
            kernelParams: self.params_ptr(),
            extra: ptr::null_mut(),
        }
    }

    /// For `cuGraphAddNode`.
    pub(crate) fn node(&self) -> sys::CUgraphNodeParams {
        let mut node = sys::CUgraphNodeParams {
            type_: sys::CU_GRAPH_NODE_TYPE_KERNEL,
            ..Default::default()
        };
        // Field by field, so that the padding stays zero as the driver demands of unused bytes.
        // SAFETY: the union is zeroed, which is a valid value of this member.
        let kernel = unsafe { &mut node.__bindgen_anon_1.kernel };
        kernel.func = self.function.raw;
        [kernel.gridDimX, kernel.gridDimY, kernel.gridDimZ] = self.grid;
        [kernel.blockDimX, kernel.blockDimY, kernel.blockDimZ] = self.block;
        kernel.sharedMemBytes = self.shared_bytes;
        kernel.kernelParams = self.params_ptr();
        node
    }
}
