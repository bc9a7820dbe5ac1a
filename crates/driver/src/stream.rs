//! Queues of work, ours or borrowed from another library.

use std::{ffi::c_void, ptr};

use crate::{
    Context, Driver, Event, KernelLaunch, Result,
    context::{call_in, insist_in, report},
    driver::status,
    sys,
};

/// A queue whose work runs in order.
#[derive(Debug)]
pub struct Stream {
    context: Context,
    pub(crate) raw: sys::CUstream,
    owned: bool,
}

// SAFETY: a stream belongs to a context, not to a thread.
unsafe impl Send for Stream {}
// SAFETY: the driver's stream calls are thread-safe.
unsafe impl Sync for Stream {}

impl Stream {
    /// Creates a stream that does not synchronise with the default stream.
    pub fn new(context: &Context) -> Result<Self> {
        Self::with_flags(context, sys::CU_STREAM_NON_BLOCKING)
    }

    /// Creates a stream that synchronises with the default stream.
    pub fn blocking(context: &Context) -> Result<Self> {
        Self::with_flags(context, sys::CU_STREAM_DEFAULT)
    }

    pub(crate) fn with_flags(context: &Context, flags: u32) -> Result<Self> {
        let mut raw = ptr::null_mut();
        // SAFETY: it writes one handle.
        unsafe { call_in!(context, cuStreamCreate(&mut raw, flags)) }?;
        Ok(Self {
            context: context.clone(),
            raw,
            owned: true,
        })
    }

    /// Borrows a `CUstream` or `cudaStream_t`. Null is the legacy default stream.
    ///
    /// # Safety
    /// `raw` is null, or a stream of `context` that stays alive while the result is used.
    pub unsafe fn from_raw(context: &Context, raw: *mut c_void) -> Self {
        Self {
            context: context.clone(),
            raw: raw.cast(),
            owned: false,
        }
    }

    /// The `CUstream`.
    pub fn raw(&self) -> *mut c_void {
        self.raw.cast()
    }

    /// The context that it belongs to.
    pub fn context(&self) -> &Context {
        &self.context
    }

    /// Waits for all that is queued.
    #[inline]
    pub fn synchronize(&self) -> Result<()> {
        // SAFETY: the handle is live.
        self.call("cuStreamSynchronize", |driver| unsafe {
            status!(driver, cuStreamSynchronize(self.raw))
        })
    }

    /// Makes a call that names this stream. One of ours tells the driver its context, so that is made
    /// current only if the driver asks for it, which spares the two calls of each run a push and a pop.
    #[inline]
    pub(crate) fn call(
        &self,
        name: &'static str,
        call: impl Fn(&Driver) -> Result<sys::CUresult>,
    ) -> Result<()> {
        let driver = self.context.driver();
        match self.owned.then(|| call(driver)).transpose()? {
            None | Some(sys::CUDA_ERROR_INVALID_CONTEXT) => {
                let _entered = self.context.enter()?;
                driver.check(name, call(driver)?)
            }
            Some(code) => driver.check(name, code),
        }
    }

    /// Whether all that was queued has ended.
    pub fn query(&self) -> Result<bool> {
        let (driver, _entered) = (self.context.driver(), self.context.enter()?);
        // SAFETY: the handle is live.
        let code = unsafe { status!(driver, cuStreamQuery(self.raw)) }?;
        driver.answer("cuStreamQuery", code, sys::CUDA_ERROR_NOT_READY)
    }

    /// Holds later work back until `event`, as last recorded, is reached.
    pub fn wait(&self, event: &Event) -> Result<()> {
        // SAFETY: both handles are live.
        unsafe { call_in!(&self.context, cuStreamWaitEvent(self.raw, event.raw, 0)) }
    }

    /// Whether work queued here would go to a capture, even a broken one, and not run.
    pub fn is_capturing(&self) -> Result<bool> {
        let mut status = sys::CU_STREAM_CAPTURE_STATUS_NONE;
        // SAFETY: the handle is live, and one status is written.
        unsafe { call_in!(&self.context, cuStreamIsCapturing(self.raw, &mut status)) }?;
        Ok(status != sys::CU_STREAM_CAPTURE_STATUS_NONE)
    }

    /// Queues a copy. Either address may be the device's or the host's, pageable or pinned.
    ///
    /// # Safety
    /// The two ranges are disjoint, and valid and free of races until the copy has ended.
    pub unsafe fn copy(&self, dst: u64, src: u64, bytes: usize) -> Result<()> {
        if bytes == 0 {
            return Ok(());
        }
        // SAFETY: the handle is live, and the caller vouches for the memory.
        unsafe { call_in!(&self.context, cuMemcpyAsync(dst, src, bytes, self.raw)) }
    }

    /// Queues the setting of each of `bytes` bytes to `value`.
    ///
    /// # Safety
    /// The range is valid and free of races until the fill has ended.
    pub unsafe fn memset8(&self, dst: u64, value: u8, bytes: usize) -> Result<()> {
        if bytes == 0 {
            return Ok(());
        }
        // SAFETY: the handle is live, and the caller vouches for the memory.
        unsafe { call_in!(&self.context, cuMemsetD8Async(dst, value, bytes, self.raw)) }
    }

    /// Queues a kernel.
    ///
    /// # Safety
    /// `launch` is [sound](KernelLaunch#soundness) for this one run.
    pub unsafe fn launch(&self, launch: &KernelLaunch<'_>) -> Result<()> {
        let (context, stream) = (&self.context, self.raw);
        let (function, params) = (launch.function.raw, launch.params_ptr());
        let ([gx, gy, gz], [bx, by, bz]) = (launch.grid, launch.block);
        let (shared, extra) = (launch.shared_bytes, ptr::null_mut());
        if launch.cluster.is_some() {
            let mut attributes = launch.attributes()?;
            let config = launch.config(stream, &mut attributes);
            // SAFETY: `attributes` outlives the call, and the caller vouches for the launch.
            unsafe { call_in!(context, cuLaunchKernelEx(&config, function, params, extra)) }
        } else if launch.cooperative {
            // SAFETY: the handles are live, and the caller vouches for the launch.
            unsafe {
                call_in!(
                    context,
                    cuLaunchCooperativeKernel(
                        function, gx, gy, gz, bx, by, bz, shared, stream, params
                    )
                )
            }
        } else {
            // SAFETY: the handles are live, and the caller vouches for the launch.
            unsafe {
                call_in!(
                    context,
                    cuLaunchKernel(
                        function, gx, gy, gz, bx, by, bz, shared, stream, params, extra
                    )
                )
            }
        }
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        if self.owned {
            // SAFETY: we own the stream, and the driver defers the release while it has work.
            report(unsafe { insist_in!(&self.context, cuStreamDestroy(self.raw)) });
        }
    }
}
