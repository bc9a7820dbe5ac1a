//! Copies and fills in the driver's terms, the same for adding a node and for updating it.

use crate::{Context, Error, Result, context::call_in, sys};

/// One row. The pitches stay zero: one row needs none, and a pitch has a lower limit than a row's
/// length.
pub(super) fn copy(
    context: &Context,
    dst: u64,
    src: u64,
    bytes: usize,
) -> Result<sys::CUDA_MEMCPY3D_v2> {
    Ok(sys::CUDA_MEMCPY3D_v2 {
        srcMemoryType: memory_type(context, src)?,
        srcDevice: src,
        dstMemoryType: memory_type(context, dst)?,
        dstDevice: dst,
        WidthInBytes: bytes,
        Height: 1,
        Depth: 1,
        ..Default::default()
    })
}

/// The type of one end of a copy node. "Unified" lets the driver work it out, but is not allowed for
/// managed memory if any GPU of the system lacks concurrent managed access, as under WSL2 and on
/// Jetson. Calling such memory the device's is allowed everywhere.
fn memory_type(context: &Context, address: u64) -> Result<sys::CUmemorytype> {
    let mut is_managed = 0_u32;
    let (mut attribute, mut place) = (
        sys::CU_POINTER_ATTRIBUTE_IS_MANAGED,
        (&raw mut is_managed).cast(),
    );
    // SAFETY: one attribute is asked for, and it has at most 32 bits. Any address may be asked about.
    unsafe {
        call_in!(
            context,
            cuPointerGetAttributes(1, &mut attribute, &mut place, address)
        )
    }?;
    Ok(match is_managed {
        0 => sys::CU_MEMORYTYPE_UNIFIED,
        _ => sys::CU_MEMORYTYPE_DEVICE,
    })
}

pub(super) fn fill(
    dst: u64,
    value: u32,
    element_size: u32,
    count: usize,
) -> Result<sys::CUDA_MEMSET_NODE_PARAMS_v1> {
    let mask = match element_size {
        1 => 0xff,
        2 => 0xffff,
        4 => u32::MAX,
        _ => {
            return Err(Error::InvalidInput(format!(
                "the driver cannot fill elements of {element_size} bytes: use 1, 2 or 4"
            )));
        }
    };
    Ok(sys::CUDA_MEMSET_NODE_PARAMS_v1 {
        dst,
        pitch: 0,
        value: value & mask,
        elementSize: element_size,
        width: count,
        height: 1,
    })
}
