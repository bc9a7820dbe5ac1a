//! Global memory. Its addresses are those of the host.

use std::collections::BTreeMap;
use std::sync::{Arc, RwLock};

/// The global memory that kernels can reach. Clones share it.
#[derive(Clone, Debug, Default)]
pub struct Memory(Arc<RwLock<BTreeMap<u64, Arc<Allocation>>>>);

#[derive(Debug)]
pub(crate) struct Allocation {
    pub start: u64,
    pub end: u64,
    /// It is accessed through `start` alone.
    _storage: Vec<u8>,
}

impl Memory {
    /// Allocates zeroed bytes at a multiple of 512, and returns their address.
    pub fn allocate(&self, bytes: usize) -> u64 {
        let mut storage = vec![0u8; bytes + 1024];
        let start = (storage.as_mut_ptr() as u64).next_multiple_of(512);
        let allocation = Allocation {
            start,
            end: start + bytes as u64,
            _storage: storage,
        };
        self.0.write().unwrap().insert(start, Arc::new(allocation));
        start
    }

    /// Frees the allocation that starts at `address`, and says whether there was one.
    pub fn free(&self, address: u64) -> bool {
        self.0.write().unwrap().remove(&address).is_some()
    }

    /// The allocation that holds all the bytes.
    pub(crate) fn find(&self, address: u64, bytes: u64) -> Option<Arc<Allocation>> {
        let allocations = self.0.read().unwrap();
        let (_, allocation) = allocations.range(..=address).next_back()?;
        (address.checked_add(bytes)? <= allocation.end).then(|| allocation.clone())
    }

    /// Allocates a copy of `bytes`, and returns its address.
    pub fn upload(&self, bytes: &[u8]) -> u64 {
        let address = self.allocate(bytes.len());
        self.write(address, bytes);
        address
    }

    /// Overwrites bytes. Panics unless they are in one allocation.
    pub fn write(&self, address: u64, bytes: &[u8]) {
        let _allocation = self
            .find(address, bytes.len() as u64)
            .expect("a write out of bounds");
        // SAFETY: the allocation holds the bytes, and is kept alive.
        unsafe { std::ptr::copy(bytes.as_ptr(), address as *mut u8, bytes.len()) }
    }

    /// Reads bytes. Panics unless they are in one allocation.
    pub fn download(&self, address: u64, bytes: usize) -> Vec<u8> {
        let _allocation = self
            .find(address, bytes as u64)
            .expect("a read out of bounds");
        // SAFETY: the allocation holds the bytes, and is kept alive.
        unsafe { std::slice::from_raw_parts(address as *const u8, bytes) }.to_vec()
    }
}
