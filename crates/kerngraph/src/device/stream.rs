//! Queues of work.

use std::any::Any;
use std::ffi::c_void;

use kerngraph_driver as driver;

use super::Device;
use crate::error::{Error, MapDriverError, Result};

/// A queue on a device, whose runs and transfers happen in order.
///
/// kerngraph orders its own work on a buffer whatever the streams, so a stream matters for
/// overlapping that work, and for ordering it with other libraries'.
#[derive(Debug)]
pub struct Stream {
    device: u64,
    /// `None` on the reference device, which does all work at once.
    native: Option<driver::Stream>,
    /// What keeps a borrowed stream alive.
    pub(crate) _owner: Option<driver::Foreign<Box<dyn Any + Send + Sync>>>,
}

impl Device {
    /// A new stream, which does not synchronise with the default stream.
    pub fn stream(&self) -> Result<Stream> {
        let native = self
            .gpu()
            .map(|gpu| driver::Stream::new(&gpu.context))
            .transpose()
            .driver_err()?;
        Ok(Stream {
            device: self.id(),
            native,
            _owner: None,
        })
    }

    /// Borrows a `CUstream` or `cudaStream_t`. Null is the legacy default stream. The reference
    /// device ignores the handle.
    ///
    /// # Safety
    /// `raw` is null or a stream of this GPU's primary context, and outlives the result.
    pub unsafe fn borrow_stream(&self, raw: *mut c_void) -> Stream {
        // SAFETY: the caller vouches for the handle.
        let native = self
            .gpu()
            .map(|gpu| unsafe { driver::Stream::from_raw(&gpu.context, raw) });
        Stream {
            device: self.id(),
            native,
            _owner: None,
        }
    }
}

impl Stream {
    /// The `CUstream`, for other libraries. It is null on the reference device.
    pub fn raw(&self) -> *mut c_void {
        self.native
            .as_ref()
            .map_or(std::ptr::null_mut(), driver::Stream::raw)
    }

    /// Waits for all that is queued.
    pub fn synchronize(&self) -> Result<()> {
        self.native
            .iter()
            .try_for_each(driver::Stream::synchronize)
            .driver_err()
    }

    /// Whether it is being captured, by which a library step can tell its capture from its warm-up.
    pub fn is_capturing(&self) -> Result<bool> {
        self.native
            .as_ref()
            .map_or(Ok(false), driver::Stream::is_capturing)
            .driver_err()
    }

    pub(crate) fn native(&self) -> Option<&driver::Stream> {
        self.native.as_ref()
    }

    /// The driver's stream, for work that only a GPU can do.
    pub(crate) fn cuda(&self) -> Result<&driver::Stream> {
        self.native().ok_or_else(|| {
            Error::invalid("the stream is the reference device's: make it with the GPU")
        })
    }

    pub(crate) fn belongs_to(&self, device: &Device) -> Result<()> {
        if self.device != device.id() {
            return Err(Error::invalid(format!(
                "the stream belongs to another device than {}: make it with that device",
                device.name()
            )));
        }
        Ok(())
    }

    /// Checks that a user's stream can take work of this device now.
    pub(crate) fn accept(&self, device: &Device) -> Result<()> {
        self.belongs_to(device)?;
        if self.is_capturing()? {
            return Err(Error::invalid(
                "the stream is being captured, and this work cannot be: end the capture, or use another stream",
            ));
        }
        Ok(())
    }
}
