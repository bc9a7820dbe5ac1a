//! The one table through which every driver call goes.
//!
//! Each entry is asked for at the version in its type's name, not at the driver's own, so a later
//! driver hands out the signature and struct layout that we declared. The type names here are also
//! the allow-list of `cargo xtask generate`: to add a call, add its line and run that. A call that is
//! used in two versions has `_v2` on the name of the later.

use std::{
    ffi::{CStr, CString, c_void},
    mem, ptr,
};

use crate::{Version, sys};

/// Taken from the library's symbols, as it tells which entries may be asked for.
pub(crate) type DriverGetVersion = sys::PFN_cuDriverGetVersion_v2020;
/// Taken from the library's symbols, where the unversioned name is the form with four arguments.
pub(crate) type GetProcAddress = sys::PFN_cuGetProcAddress_v11030;

/// An entry point, which this driver or the cap on it may lack.
#[derive(Clone, Copy)]
pub(crate) struct EntryPoint<F> {
    pub name: &'static str,
    pub since: Version,
    pub function: F,
}

/// The version that ends the name of a function pointer type, as `_v12030` does.
const fn declared_version(type_name: &str) -> Version {
    let mut name = type_name.as_bytes();
    let (mut number, mut scale) = (0, 1);
    while let [rest @ .., digit @ b'0'..=b'9'] = name {
        number += (*digit - b'0') as u32 * scale;
        scale *= 10;
        name = rest;
    }
    Version::from_number(number)
}

macro_rules! table {
    ($($name:ident: $type:ident,)*) => {
        #[allow(non_snake_case)]
        pub(crate) struct EntryPoints {
            $(pub $name: EntryPoint<sys::$type>,)*
        }

        impl EntryPoints {
            /// Asks `lookup` for every entry point up to `limit`, and for no other.
            ///
            /// # Safety
            /// `lookup` returns null, or a function with the ABI of that name and version.
            pub unsafe fn resolve(
                limit: Version,
                lookup: impl Fn(&CStr, Version) -> *mut c_void,
            ) -> Self {
                Self {$($name: {
                    let since = const { declared_version(stringify!($type)) };
                    let address = match CString::new(stringify!($name).trim_end_matches("_v2")) {
                        Ok(symbol) if since <= limit => lookup(&symbol, since),
                        _ => ptr::null_mut(),
                    };
                    // SAFETY: the type is an optional function pointer, for which null is `None`,
                    // and the caller vouches for the ABI of any other address.
                    let function = unsafe { mem::transmute::<*mut c_void, sys::$type>(address) };
                    EntryPoint { name: stringify!($name), since, function }
                },)*}
            }

            /// The names and versions of the entry points that were found.
            pub fn resolved(&self) -> Vec<(&'static str, Version)> {
                [$(self.$name.function.map(|_| (self.$name.name, self.$name.since)),)*]
                    .into_iter()
                    .flatten()
                    .collect()
            }
        }
    };
}

table! {
    cuInit: PFN_cuInit_v2000,
    cuGetErrorName: PFN_cuGetErrorName_v6000,
    cuGetErrorString: PFN_cuGetErrorString_v6000,
    cuLogsCurrent: PFN_cuLogsCurrent_v12090,
    cuLogsDumpToMemory: PFN_cuLogsDumpToMemory_v12090,

    cuDeviceGet: PFN_cuDeviceGet_v2000,
    cuDeviceGetAttribute: PFN_cuDeviceGetAttribute_v2000,
    cuDeviceGetCount: PFN_cuDeviceGetCount_v2000,
    cuDeviceGetName: PFN_cuDeviceGetName_v2000,
    cuDeviceTotalMem: PFN_cuDeviceTotalMem_v3020,
    cuDevicePrimaryCtxRetain: PFN_cuDevicePrimaryCtxRetain_v7000,
    cuDevicePrimaryCtxRelease: PFN_cuDevicePrimaryCtxRelease_v11000,
    cuCtxGetCurrent: PFN_cuCtxGetCurrent_v4000,
    cuCtxPushCurrent: PFN_cuCtxPushCurrent_v4000,
    cuCtxPopCurrent: PFN_cuCtxPopCurrent_v4000,
    cuCtxSynchronize: PFN_cuCtxSynchronize_v2000,

    cuMemGetInfo: PFN_cuMemGetInfo_v3020,
    cuMemAlloc: PFN_cuMemAlloc_v3020,
    cuMemFree: PFN_cuMemFree_v3020,
    cuMemHostAlloc: PFN_cuMemHostAlloc_v2020,
    cuMemHostGetDevicePointer: PFN_cuMemHostGetDevicePointer_v3020,
    cuMemFreeHost: PFN_cuMemFreeHost_v2000,
    cuDeviceGetMemPool: PFN_cuDeviceGetMemPool_v11020,
    cuMemPoolGetAttribute: PFN_cuMemPoolGetAttribute_v11020,
    cuMemPoolSetAttribute: PFN_cuMemPoolSetAttribute_v11020,
    cuMemcpyAsync: PFN_cuMemcpyAsync_v4000,
    cuMemsetD8Async: PFN_cuMemsetD8Async_v3020,

    cuStreamCreate: PFN_cuStreamCreate_v2000,
    cuStreamDestroy: PFN_cuStreamDestroy_v4000,
    cuStreamIsCapturing: PFN_cuStreamIsCapturing_v10000,
    cuStreamQuery: PFN_cuStreamQuery_v2000,
    cuStreamSynchronize: PFN_cuStreamSynchronize_v2000,
    cuStreamWaitEvent: PFN_cuStreamWaitEvent_v3020,
    cuEventCreate: PFN_cuEventCreate_v2000,
    cuEventDestroy: PFN_cuEventDestroy_v4000,
    cuEventQuery: PFN_cuEventQuery_v2000,
    cuEventRecord: PFN_cuEventRecord_v2000,
    cuEventSynchronize: PFN_cuEventSynchronize_v2000,

    cuModuleLoadDataEx: PFN_cuModuleLoadDataEx_v2010,
    cuModuleUnload: PFN_cuModuleUnload_v2000,
    cuModuleGetFunction: PFN_cuModuleGetFunction_v2000,
    cuModuleGetGlobal: PFN_cuModuleGetGlobal_v3020,
    cuModuleGetFunctionCount: PFN_cuModuleGetFunctionCount_v12040,
    cuModuleEnumerateFunctions: PFN_cuModuleEnumerateFunctions_v12040,
    cuFuncGetAttribute: PFN_cuFuncGetAttribute_v2020,
    cuFuncSetAttribute: PFN_cuFuncSetAttribute_v9000,
    cuFuncGetModule: PFN_cuFuncGetModule_v11000,
    cuFuncGetName: PFN_cuFuncGetName_v12030,
    cuFuncGetParamInfo: PFN_cuFuncGetParamInfo_v12040,
    cuOccupancyMaxActiveBlocksPerMultiprocessor: PFN_cuOccupancyMaxActiveBlocksPerMultiprocessor_v6050,
    cuOccupancyMaxActiveClusters: PFN_cuOccupancyMaxActiveClusters_v11070,
    cuLaunchKernel: PFN_cuLaunchKernel_v4000,
    cuLaunchCooperativeKernel: PFN_cuLaunchCooperativeKernel_v9000,
    cuLaunchKernelEx: PFN_cuLaunchKernelEx_v11060,

    cuGraphCreate: PFN_cuGraphCreate_v10000,
    cuGraphDestroy: PFN_cuGraphDestroy_v10000,
    cuGraphAddEmptyNode: PFN_cuGraphAddEmptyNode_v10000,
    cuGraphAddKernelNode: PFN_cuGraphAddKernelNode_v10000,
    cuGraphAddMemcpyNode: PFN_cuGraphAddMemcpyNode_v10000,
    cuGraphAddMemsetNode: PFN_cuGraphAddMemsetNode_v10000,
    cuGraphAddNode: PFN_cuGraphAddNode_v12030,
    cuGraphKernelNodeSetAttribute: PFN_cuGraphKernelNodeSetAttribute_v11000,
    cuGraphConditionalHandleCreate: PFN_cuGraphConditionalHandleCreate_v12030,
    cuGraphInstantiateWithFlags: PFN_cuGraphInstantiateWithFlags_v11040,
    cuGraphUpload: PFN_cuGraphUpload_v11010,
    cuGraphLaunch: PFN_cuGraphLaunch_v10000,
    cuGraphExecDestroy: PFN_cuGraphExecDestroy_v10000,
    cuGraphExecKernelNodeSetParams: PFN_cuGraphExecKernelNodeSetParams_v10010,
    cuGraphExecMemcpyNodeSetParams: PFN_cuGraphExecMemcpyNodeSetParams_v10020,
    cuGraphExecMemsetNodeSetParams: PFN_cuGraphExecMemsetNodeSetParams_v10020,
    cuGraphNodeSetEnabled: PFN_cuGraphNodeSetEnabled_v11060,

    cuStreamBeginCapture: PFN_cuStreamBeginCapture_v10010,
    cuStreamEndCapture: PFN_cuStreamEndCapture_v10000,
    cuThreadExchangeStreamCaptureMode: PFN_cuThreadExchangeStreamCaptureMode_v10010,
    cuStreamGetCaptureInfo: PFN_cuStreamGetCaptureInfo_v11030,
    cuStreamUpdateCaptureDependencies: PFN_cuStreamUpdateCaptureDependencies_v11030,
    cuPointerGetAttributes: PFN_cuPointerGetAttributes_v7000,
    cuGraphClone: PFN_cuGraphClone_v10000,
    cuGraphGetNodes: PFN_cuGraphGetNodes_v10000,
    cuGraphGetEdges: PFN_cuGraphGetEdges_v10000,
    cuGraphGetEdges_v2: PFN_cuGraphGetEdges_v12030,
    cuGraphAddDependencies: PFN_cuGraphAddDependencies_v12030,
    cuGraphNodeGetType: PFN_cuGraphNodeGetType_v10000,
    cuGraphKernelNodeGetParams: PFN_cuGraphKernelNodeGetParams_v10000,
    cuGraphKernelNodeGetAttribute: PFN_cuGraphKernelNodeGetAttribute_v11000,
    cuGraphKernelNodeCopyAttributes: PFN_cuGraphKernelNodeCopyAttributes_v11000,
    cuGraphMemcpyNodeGetParams: PFN_cuGraphMemcpyNodeGetParams_v10000,
    cuGraphMemcpyNodeSetParams: PFN_cuGraphMemcpyNodeSetParams_v10000,
    cuGraphMemsetNodeGetParams: PFN_cuGraphMemsetNodeGetParams_v10000,
    cuGraphMemAllocNodeGetParams: PFN_cuGraphMemAllocNodeGetParams_v11040,
    cuGraphMemFreeNodeGetParams: PFN_cuGraphMemFreeNodeGetParams_v11040,
    cuGraphChildGraphNodeGetGraph: PFN_cuGraphChildGraphNodeGetGraph_v10000,
    cuGraphAddChildGraphNode: PFN_cuGraphAddChildGraphNode_v10000,
    cuGraphAddMemAllocNode: PFN_cuGraphAddMemAllocNode_v11040,
    cuGraphAddMemFreeNode: PFN_cuGraphAddMemFreeNode_v11040,
    cuDeviceGraphMemTrim: PFN_cuDeviceGraphMemTrim_v11040,
    cuUserObjectCreate: PFN_cuUserObjectCreate_v11030,
    cuUserObjectRelease: PFN_cuUserObjectRelease_v11030,
    cuGraphRetainUserObject: PFN_cuGraphRetainUserObject_v11030,
}
