//! Which calls a thread may make while a stream is being captured.

use std::{cell::Cell, marker::PhantomData};

use crate::{Context, Result, context::report, driver::call, sys};

thread_local! {
    /// Whether this thread is relaxed by a [`CaptureMode`].
    static IS_RELAXED: Cell<bool> = const { Cell::new(false) };
}

/// Sets this thread's capture mode until it is dropped.
#[derive(Debug)]
pub(crate) struct CaptureMode {
    context: Context,
    before: sys::CUstreamCaptureMode,
    was_relaxed: bool,
    on_this_thread: PhantomData<*const ()>,
}

impl CaptureMode {
    /// The thread may allocate and wait for streams, whatever is being captured.
    pub fn relaxed(context: &Context) -> Result<Self> {
        Self::set(context, sys::CU_STREAM_CAPTURE_MODE_RELAXED)
    }

    /// Undoes [`relaxed`](Self::relaxed), if that is in force, so that a capture of this thread's
    /// refuses what it cannot record.
    pub fn strict_again(context: &Context) -> Result<Option<Self>> {
        let strict = || Self::set(context, sys::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL);
        IS_RELAXED.get().then(strict).transpose()
    }

    fn set(context: &Context, mode: sys::CUstreamCaptureMode) -> Result<Self> {
        Ok(Self {
            before: exchange(context, mode)?,
            was_relaxed: IS_RELAXED.replace(mode == sys::CU_STREAM_CAPTURE_MODE_RELAXED),
            context: context.clone(),
            on_this_thread: PhantomData,
        })
    }
}

impl Drop for CaptureMode {
    fn drop(&mut self) {
        IS_RELAXED.set(self.was_relaxed);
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
