//! Which calls a thread may make while a stream is being captured.

use std::marker::PhantomData;

use crate::{Context, Result, context::report, driver::call, sys};

/// Sets this thread's capture mode until it is dropped.
#[derive(Debug)]
pub(crate) struct CaptureMode {
    context: Context,
    before: sys::CUstreamCaptureMode,
    on_this_thread: PhantomData<*const ()>,
}

impl CaptureMode {
    /// The thread may allocate and wait for streams, whatever is being captured.
    pub fn relaxed(context: &Context) -> Result<Self> {
        Self::set(context, sys::CU_STREAM_CAPTURE_MODE_RELAXED)
    }

    fn set(context: &Context, mode: sys::CUstreamCaptureMode) -> Result<Self> {
        Ok(Self {
            before: exchange(context, mode)?,
            context: context.clone(),
            on_this_thread: PhantomData,
        })
    }
}

impl Drop for CaptureMode {
    fn drop(&mut self) {
        report(exchange(&self.context, self.before).map(drop));
    }
}

fn exchange(
    context: &Context,
    mut mode: sys::CUstreamCaptureMode,
) -> Result<sys::CUstreamCaptureMode> {
    let driver = context.driver();
    // SAFETY: the pointer is to a valid mode.
    unsafe { call!(driver, cuThreadExchangeStreamCaptureMode(&mut mode)) }?;
    Ok(mode)
}
