//! Allocations. Every kind has an address in the one space that host and device share.

use std::alloc::Layout;
use std::any::Any;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use kerngraph_driver::{self as driver, DeviceMemory, PinnedMemory};
use kerngraph_plan::describe::fresh_id;
use kerngraph_plan::limits::ALIGN;
use kerngraph_plan::target::{Memory, MemoryFacts, Space};

use super::Device;
use super::usage::Usage;
use crate::error::{Error, ErrorKind, MapDriverError, Result};

/// The most bytes in one allocation of a reference device.
const REFERENCE_BYTES: u64 = 1 << 32;

#[derive(Debug)]
pub(crate) struct Allocation {
    pub facts: MemoryFacts,
    pub address: u64,
    /// The addresses that steps can reach through it.
    pub extent: Range<u64>,
    /// The host can use the address too.
    pub on_host: bool,
    /// It comes before the owner, so that dropping it waits for the device before the memory goes.
    pub usage: Usage,
    _owner: Box<dyn Any + Send + Sync>,
}

/// Zeroed memory of the host's.
struct HostMemory(usize, Layout);

impl HostMemory {
    fn new(bytes: u64) -> Result<Self> {
        let layout = Layout::from_size_align(bytes.max(1) as usize, ALIGN as usize)
            .ok()
            .filter(|_| bytes <= REFERENCE_BYTES);
        // SAFETY: the layout's size is not zero.
        let start = layout.map(|layout| (unsafe { std::alloc::alloc_zeroed(layout) }, layout));
        start.filter(|(start, _)| !start.is_null()).map(|(start, layout)| Self(start.expose_provenance(), layout)).ok_or_else(|| {
            let message = format!(
                "out of memory: {bytes} bytes were asked for, and the reference device gives at most \
                 {REFERENCE_BYTES} at a time; use smaller buffers"
            );
            Error::new(ErrorKind::OutOfMemory, message)
        })
    }
}

impl Drop for HostMemory {
    fn drop(&mut self) {
        // SAFETY: it was allocated with this layout, and nothing uses it any more.
        unsafe { std::alloc::dealloc(std::ptr::with_exposed_provenance_mut(self.0), self.1) }
    }
}

impl Allocation {
    /// Allocates memory whose first `zeroed` bytes are zero. The rest is garbage on a GPU, so the
    /// host must not read it before it is written.
    pub fn new(device: &Device, space: Space, bytes: u64, zeroed: u64) -> Result<Arc<Self>> {
        let Some(gpu) = device.gpu() else {
            let memory = HostMemory::new(bytes)?;
            return Ok(Self::wrap(
                device,
                space,
                memory.0 as u64,
                bytes,
                Box::new(memory),
            ));
        };
        let zeroed = zeroed.min(bytes) as usize;
        if space == Space::Pinned {
            let memory = PinnedMemory::new(&gpu.context, bytes as usize).driver_err()?;
            // SAFETY: the allocation is new, and has at least this many bytes.
            unsafe { memory.as_ptr().write_bytes(0, zeroed) };
            // With unified addressing, which every 64-bit driver has, the device uses the same address.
            let address = memory.as_ptr().expose_provenance() as u64;
            return Ok(Self::wrap(device, space, address, bytes, Box::new(memory)));
        }
        let memory = DeviceMemory::new(&gpu.context, bytes as usize).driver_err()?;
        if zeroed > 0 {
            // SAFETY: the allocation is new and has at least this many bytes, and the fill is waited for.
            unsafe { gpu.transfers.memset8(memory.address(), 0, zeroed) }
                .and_then(|()| gpu.transfers.synchronize())
                .driver_err()?;
        }
        Ok(Self::wrap(
            device,
            space,
            memory.address(),
            bytes,
            Box::new(memory),
        ))
    }

    /// A variable of a module, which this keeps loaded.
    pub fn variable(
        device: &Device,
        module: &driver::Module,
        address: u64,
        bytes: u64,
    ) -> Arc<Self> {
        Self::wrap(
            device,
            Space::Variable,
            address,
            bytes,
            Box::new(module.clone()),
        )
    }

    pub fn wrap(
        device: &Device,
        space: Space,
        address: u64,
        bytes: u64,
        owner: Box<dyn Any + Send + Sync>,
    ) -> Arc<Self> {
        Arc::new(Self::describing(device, space, address, bytes, owner))
    }

    pub(super) fn describing(
        device: &Device,
        space: Space,
        address: u64,
        bytes: u64,
        owner: Box<dyn Any + Send + Sync>,
    ) -> Self {
        let align = 1 << (address | ALIGN).trailing_zeros();
        let facts = MemoryFacts {
            id: fresh_id(),
            name: OnceLock::new(),
            device: device.id(),
            bytes,
            space,
            align,
        };
        let on_host = space == Space::Pinned || device.is_reference();
        Self {
            facts,
            address,
            extent: address..address + bytes,
            on_host,
            usage: Usage::default(),
            _owner: owner,
        }
    }

    /// The allocation behind memory that the planner holds.
    pub fn of(memory: &Arc<dyn Memory>) -> Arc<Self> {
        let memory: Arc<dyn Any + Send + Sync> = memory.clone();
        memory
            .downcast()
            .expect("views are made only of allocations")
    }

    /// Its name for a message.
    pub fn describe(&self) -> String {
        self.facts.name.get().map_or_else(
            || format!("a buffer of {} bytes", self.facts.bytes),
            |name| format!("`{name}`"),
        )
    }
}

impl Memory for Allocation {
    fn facts(&self) -> &MemoryFacts {
        &self.facts
    }
}

/// The host's pointer for an address in memory that is [on the host](Allocation::on_host).
pub(crate) fn pointer<T>(address: u64) -> *mut T {
    std::ptr::with_exposed_provenance_mut(address as usize)
}
