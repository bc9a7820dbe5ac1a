//! Owned allocations. Both kinds are addressed in the one space that host and device share.

use std::ptr;

use crate::{
    Context, Error, Result,
    context::{call_in, insist_in, report},
    driver::{call, status},
    release::release,
    sys,
};

/// The size to ask the driver for. It refuses zero, and an empty allocation is simplest to use if
/// it has a real, aligned address. A size that no allocation can have gives `None`.
fn allocation_size(len: usize) -> Option<usize> {
    isize::try_from(len).is_ok().then_some(len.max(1))
}

/// Uninitialised device memory, aligned to 256 bytes.
#[derive(Debug)]
pub struct DeviceMemory {
    context: Context,
    address: u64,
    len: usize,
}

impl DeviceMemory {
    /// Allocates `len` bytes, which may be none.
    pub fn new(context: &Context, len: usize) -> Result<Self> {
        let (driver, _entered) = (context.driver(), context.enter()?);
        let mut address = 0;
        let mut allocate = || match allocation_size(len) {
            // SAFETY: it writes one address.
            Some(size) => unsafe { status!(driver, cuMemAlloc(&mut address, size)) },
            None => Ok(sys::CUDA_ERROR_OUT_OF_MEMORY),
        };
        let mut code = allocate()?;
        if code == sys::CUDA_ERROR_OUT_OF_MEMORY {
            context.trim_graph_memory();
            code = allocate()?;
        }
        if !driver.answer("cuMemAlloc", code, sys::CUDA_ERROR_OUT_OF_MEMORY)? {
            return Err(Error::OutOfMemory {
                requested: len,
                free: context.memory_info()?.free,
            });
        }
        Ok(Self {
            context: context.clone(),
            address,
            len,
        })
    }

    /// The address of the first byte.
    pub fn address(&self) -> u64 {
        self.address
    }

    /// The size in bytes.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether the size is zero.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }
}

impl Drop for DeviceMemory {
    fn drop(&mut self) {
        let (context, address) = (self.context.clone(), self.address);
        // SAFETY: we own the allocation, and whoever queued work on it vouched that it has ended.
        release(move || report(unsafe { insist_in!(&context, cuMemFree(address)) }));
    }
}

/// Uninitialised page-locked host memory that kernels can address, in every context.
#[derive(Debug)]
pub struct PinnedMemory {
    context: Context,
    host: *mut u8,
    address: u64,
    len: usize,
}

// SAFETY: the allocation may be freed from any thread.
unsafe impl Send for PinnedMemory {}
// SAFETY: only raw addresses are handed out; the contents are never touched here.
unsafe impl Sync for PinnedMemory {}

impl PinnedMemory {
    /// Allocates `len` bytes, which may be none.
    pub fn new(context: &Context, len: usize) -> Result<Self> {
        let (driver, _entered) = (context.driver(), context.enter()?);
        let mut host = ptr::null_mut();
        let flags = sys::CU_MEMHOSTALLOC_PORTABLE | sys::CU_MEMHOSTALLOC_DEVICEMAP;
        let code = match allocation_size(len) {
            // SAFETY: it writes one pointer.
            Some(size) => unsafe { status!(driver, cuMemHostAlloc(&mut host, size, flags)) }?,
            None => sys::CUDA_ERROR_OUT_OF_MEMORY,
        };
        if !driver.answer("cuMemHostAlloc", code, sys::CUDA_ERROR_OUT_OF_MEMORY)? {
            return Err(Error::OutOfPinnedMemory { requested: len });
        }
        let mut memory = Self {
            context: context.clone(),
            host: host.cast(),
            address: 0,
            len,
        };
        // SAFETY: `host` is a mapped allocation, and one address is written.
        unsafe {
            call!(
                driver,
                cuMemHostGetDevicePointer(&mut memory.address, host, 0)
            )
        }?;
        Ok(memory)
    }

    /// The first byte, for the host. Never null.
    pub fn as_ptr(&self) -> *mut u8 {
        self.host
    }

    /// The address of the first byte, for the device.
    pub fn address(&self) -> u64 {
        self.address
    }

    /// The size in bytes.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether the size is zero.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }
}

impl Drop for PinnedMemory {
    fn drop(&mut self) {
        let (context, host) = (self.context.clone(), self.host.expose_provenance());
        release(move || {
            let host = ptr::with_exposed_provenance_mut(host);
            // SAFETY: we own the allocation, and whoever queued work on it vouched that it has ended.
            report(unsafe { insist_in!(&context, cuMemFreeHost(host)) });
        });
    }
}

/// What lies at an address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MemoryKind {
    /// Device or managed memory.
    Device,
    /// The memory of the GPU of this number, which this one's kernels cannot reach.
    OtherGpu(usize),
    /// Host memory that the driver has allocated or registered.
    Pinned,
    /// Such memory, for which the device has another address than the host, or none.
    Disjoint,
    /// Anything that the driver does not know.
    Pageable,
}

impl Context {
    /// What lies at an address.
    pub fn memory_kind(&self, address: u64) -> Result<MemoryKind> {
        let (mut kind, mut ordinal, mut on_device, mut on_host) = (0_u32, 0_u32, 0_u64, 0_u64);
        let mut attributes = [
            sys::CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
            sys::CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
            sys::CU_POINTER_ATTRIBUTE_DEVICE_POINTER,
            sys::CU_POINTER_ATTRIBUTE_HOST_POINTER,
        ];
        let mut places = [
            (&raw mut kind).cast(),
            (&raw mut ordinal).cast(),
            (&raw mut on_device).cast(),
            (&raw mut on_host).cast(),
        ];
        let (attributes, places) = (attributes.as_mut_ptr(), places.as_mut_ptr());
        // SAFETY: four attributes are asked for, and each place has the size of its attribute's type.
        unsafe { call_in!(self, cuPointerGetAttributes(4, attributes, places, address)) }?;
        let ordinal = ordinal as usize;
        Ok(match kind {
            0 => MemoryKind::Pageable,
            sys::CU_MEMORYTYPE_HOST if on_device == on_host => MemoryKind::Pinned,
            sys::CU_MEMORYTYPE_HOST => MemoryKind::Disjoint,
            _ if on_device == 0 && ordinal != self.ordinal() => MemoryKind::OtherGpu(ordinal),
            _ => MemoryKind::Device,
        })
    }
}
