//! Reading a kernel node: its function, shape, attributes and arguments.

use std::{ffi::c_void, ptr, slice, sync::Arc};

use kerngraph_plan::{
    features::Feature,
    native::{ArgumentBytes, KernelAttributes, NativeKernel},
    step::Shape,
};
use rustc_hash::FxHashMap;

use super::Graph;
use crate::{CallErrorKind, Function, Parameter, Result, context::call_in, driver::call, sys};

/// What the driver tells of a function. It is asked once for each function of a graph.
struct Signature {
    symbol: Option<Arc<str>>,
    parameters: Option<Vec<Parameter>>,
    may_need_cluster: bool,
}

impl Signature {
    /// It lacks the offsets of the parameters, which only packed arguments need.
    fn of(kernel: &NativeKernel) -> Option<Self> {
        let sizes = kernel.arguments.as_ref()?.iter().map(|bytes| bytes.len());
        Some(Self {
            symbol: kernel.symbol.clone(),
            parameters: Some(sizes.map(|size| Parameter { offset: 0, size }).collect()),
            may_need_cluster: kernel.may_need_cluster,
        })
    }
}

/// The signatures of one graph's functions, and the kernels of earlier descriptions.
pub(super) struct Signatures<'a> {
    /// By function, and by whether the node packs its arguments into one buffer.
    asked: FxHashMap<(sys::CUfunction, bool), Signature>,
    known: &'a FxHashMap<usize, &'a NativeKernel>,
}

impl<'a> Signatures<'a> {
    pub fn new(known: &'a FxHashMap<usize, &'a NativeKernel>) -> Self {
        let asked = FxHashMap::default();
        Self { asked, known }
    }
}

impl Graph {
    pub(super) fn kernel(
        &self,
        node: sys::CUgraphNode,
        signatures: &mut Signatures<'_>,
    ) -> Result<NativeKernel> {
        let (driver, params) = (self.context.driver(), self.kernel_params(node)?);
        let attribute = |id| -> Result<[u32; 3]> {
            let mut value = sys::CUlaunchAttributeValue::default();
            // SAFETY: the node is a kernel's, and one value is written.
            unsafe { call!(driver, cuGraphKernelNodeGetAttribute(node, id, &mut value)) }?;
            // SAFETY: the union began as zeros, and each of these attributes is integers at its start.
            let sides = unsafe { value.clusterDim };
            Ok([sides.x, sides.y, sides.z])
        };
        // A clone gets all attributes, whether or not we can read them. So one that the driver
        // refuses to report only means that the node is never updated in place.
        let optional = |id, exists: bool| match exists.then(|| attribute(id)) {
            None => Ok(Some([0; 3])),
            Some(Err(error))
                if matches!(
                    error.call_kind(),
                    Some(CallErrorKind::InvalidValue | CallErrorKind::NotSupported)
                ) =>
            {
                Ok(None)
            }
            Some(value) => value.map(Some),
        };
        // A library launches clusters whatever our cap on the driver's version is.
        let compute = self.context.properties().compute_capability;
        let cluster = optional(
            sys::CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION,
            compute >= (9, 0),
        )?;
        let preferred = optional(
            sys::CU_LAUNCH_ATTRIBUTE_PREFERRED_CLUSTER_DIMENSION,
            compute >= (10, 0),
        )?;
        let priority = optional(
            sys::CU_LAUNCH_ATTRIBUTE_PRIORITY,
            driver.has(Feature::NodePriority),
        )?;
        // A window begins with its address, which is null if there is none.
        let window = optional(sys::CU_LAUNCH_ATTRIBUTE_ACCESS_POLICY_WINDOW, true)?;
        let attributes =
            cluster
                .and(preferred.zip(priority))
                .map(|(preferred_cluster, [priority, ..])| KernelAttributes {
                    preferred_cluster,
                    priority: priority as i32,
                    has_access_policy: window.is_some_and(|words| words[..2] != [0; 2]),
                });

        let is_packed = params.kernelParams.is_null();
        let known = signatures
            .known
            .get(&params.func.addr())
            .filter(|_| !is_packed);
        let signature = (signatures.asked.entry((params.func, is_packed))).or_insert_with(|| {
            (known.and_then(|it| Signature::of(it))).unwrap_or_else(|| self.signature(&params))
        });
        // SAFETY: the node is unchanged since it gave `params`, and these are its function's parameters.
        let arguments = signature
            .parameters
            .as_ref()
            .and_then(|it| unsafe { arguments(&params, it) });
        Ok(NativeKernel {
            function: params.func.expose_provenance(),
            symbol: signature.symbol.clone(),
            shape: Shape {
                grid: [params.gridDimX, params.gridDimY, params.gridDimZ],
                block: [params.blockDimX, params.blockDimY, params.blockDimZ],
                shared_bytes: params.sharedMemBytes,
                cluster: cluster.filter(|&sides| sides != [0; 3]),
                cooperative: attribute(sys::CU_LAUNCH_ATTRIBUTE_COOPERATIVE)?[0] != 0,
            },
            arguments,
            attributes,
            may_need_cluster: signature.may_need_cluster,
        })
    }

    /// A node can be cloned without any of this, so what the driver does not tell is left out.
    fn signature(&self, params: &sys::CUDA_KERNEL_NODE_PARAMS_v1) -> Signature {
        // SAFETY: the function is live for as long as the node is, and is used only here.
        let function = unsafe { Function::borrow(&self.context, params.func.cast()) };
        let parameters = match params.kernelParams.is_null() && params.extra.is_null() {
            true => Some(Vec::new()),
            false => function.parameters().ok().flatten(),
        };
        Signature {
            symbol: function.symbol().map(Arc::from),
            parameters,
            may_need_cluster: !function
                .attributes()
                .is_ok_and(|it| it.required_cluster.is_none() && !it.cluster_size_must_be_set),
        }
    }

    /// The pointers in the result are good for as long as the node is unchanged.
    pub(super) fn kernel_params(
        &self,
        node: sys::CUgraphNode,
    ) -> Result<sys::CUDA_KERNEL_NODE_PARAMS_v1> {
        let mut params = Default::default();
        // SAFETY: the node is live, the driver checks its kind, and one struct is written.
        unsafe { call_in!(&self.context, cuGraphKernelNodeGetParams(node, &mut params)) }?;
        Ok(params)
    }
}

/// The bytes of each argument of a kernel node. They come as a pointer to each, or else packed into
/// one buffer, which `extra` names in a list of keys and values.
///
/// # Safety
/// The pointers in `node` are as the driver has just given them, and `parameters` are its function's.
unsafe fn arguments(
    node: &sys::CUDA_KERNEL_NODE_PARAMS_v1,
    parameters: &[Parameter],
) -> Option<ArgumentBytes> {
    /// `CU_LAUNCH_PARAM_BUFFER_POINTER` and `CU_LAUNCH_PARAM_BUFFER_SIZE`. A key of 0 ends the list.
    const KEYS: (usize, usize) = (1, 2);
    let bytes_at = |start: *mut c_void, len| {
        // SAFETY: each caller below passes a pointer of the driver's, with the length that goes with it.
        (!start.is_null()).then(|| unsafe { slice::from_raw_parts(start.cast::<u8>(), len) })
    };
    if !node.kernelParams.is_null() || parameters.is_empty() {
        let argument = |(at, parameter): (usize, &Parameter)| {
            // SAFETY: the array has a pointer for each parameter.
            bytes_at(unsafe { *node.kernelParams.add(at) }, parameter.size)
        };
        return parameters.iter().enumerate().map(argument).collect();
    }
    let (mut entry, mut buffer, mut len) = (node.extra, ptr::null_mut(), 0);
    // SAFETY: each key but the last is followed by its value, and the size's value points to a `size_t`.
    unsafe {
        while !entry.is_null() && !(*entry).is_null() {
            match ((*entry).addr(), *entry.add(1)) {
                (key, value) if key == KEYS.0 => buffer = value,
                (key, value) if key == KEYS.1 => len = *value.cast::<usize>().as_ref()?,
                _ => return None,
            }
            entry = entry.add(2);
        }
    }
    let packed = bytes_at(buffer, len)?;
    parameters
        .iter()
        .map(|it| packed.get(it.offset..it.offset + it.size))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn arguments_are_read_from_pointers_or_from_one_buffer() {
        let parameters = [(0, 1), (4, 2)].map(|(offset, size)| Parameter { offset, size });
        let (mut packed, mut len) = ([7_u8, 0, 0, 0, 8, 9], 6_usize);
        let (start, len) = (packed.as_mut_ptr().cast::<c_void>(), &raw mut len);
        let mut pointers = [start, start.wrapping_byte_add(4)];
        let key = ptr::without_provenance_mut;
        let mut extra = [key(2), len.cast(), key(1), start, key(0)];
        let read = |pointers, extra| {
            let node = sys::CUDA_KERNEL_NODE_PARAMS_v1 {
                kernelParams: pointers,
                extra,
                ..Default::default()
            };
            // SAFETY: the pointers lead into the arrays above, which hold these parameters.
            unsafe { arguments(&node, &parameters) }
        };
        let expected = Some([&[7][..], &[8, 9]].into_iter().collect());
        assert_eq!(read(pointers.as_mut_ptr(), ptr::null_mut()), expected);
        assert_eq!(read(ptr::null_mut(), extra.as_mut_ptr()), expected);
        // SAFETY: it points to the length above.
        unsafe { len.write(5) };
        assert_eq!(read(ptr::null_mut(), extra.as_mut_ptr()), None);
    }
}
