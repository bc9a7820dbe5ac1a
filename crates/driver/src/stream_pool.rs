//! The pool from which `cudaMallocAsync` takes memory.
//!
//! At each wait for a stream, an event or the context, the pool gives the system all unused memory
//! beyond its release threshold, which is 0 by default. Mapping it again takes about 100 µs.

use std::ptr;

use crate::{
    Context, Result,
    capture_mode::CaptureMode,
    context::{call_in, report},
    sys,
};

const THRESHOLD: sys::CUmemPool_attribute = sys::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD;
/// More than any device has, and not a value that a program would set.
const RAISED: u64 = 0x6b67 << 40;

/// Keeps the pool from releasing memory. Dropping it puts the threshold back to 0, unless the program
/// has set another meanwhile, and the next wait then releases the memory.
#[derive(Debug)]
pub struct RaisedThreshold<'c> {
    context: &'c Context,
    pool: sys::CUmemoryPool,
}

impl Context {
    /// `None` if the threshold is not 0, or the device has no pool.
    pub fn raise_release_threshold(&self) -> Option<RaisedThreshold<'_>> {
        let (_relaxed, mut pool) = (CaptureMode::relaxed(self).ok()?, ptr::null_mut());
        // SAFETY: it writes one handle.
        unsafe { call_in!(self, cuDeviceGetMemPool(&mut pool, self.device())) }.ok()?;
        let is_raised = replace_threshold(self, pool, 0, RAISED).ok()?;
        is_raised.then(|| RaisedThreshold {
            context: self,
            pool,
        })
    }
}

impl Drop for RaisedThreshold<'_> {
    fn drop(&mut self) {
        let (context, mut current) = (self.context, ptr::null_mut());
        let (_relaxed, device) = (CaptureMode::relaxed(context), context.device());
        // SAFETY: it writes one handle.
        let asked = unsafe { call_in!(context, cuDeviceGetMemPool(&mut current, device)) };
        // A pool that is no longer the device's may have been destroyed.
        report(asked.and_then(|()| match current == self.pool {
            true => replace_threshold(context, current, RAISED, 0).map(drop),
            false => Ok(()),
        }));
    }
}

/// Sets the threshold of the device's current pool to `new` if it is `old`, and returns whether it was.
fn replace_threshold(
    context: &Context,
    pool: sys::CUmemoryPool,
    old: u64,
    mut new: u64,
) -> Result<bool> {
    let mut found = 0_u64;
    let (found_at, new_at) = ((&raw mut found).cast(), (&raw mut new).cast());
    // SAFETY: the driver has just given the pool, and the attribute has 64 bits.
    unsafe {
        call_in!(context, cuMemPoolGetAttribute(pool, THRESHOLD, found_at))?;
        if found == old {
            call_in!(context, cuMemPoolSetAttribute(pool, THRESHOLD, new_at))?;
        }
    }
    Ok(found == old)
}
