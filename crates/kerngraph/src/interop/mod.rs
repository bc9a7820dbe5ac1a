//! Slices, streams and cuBLAS handles of [`cudarc`], with the cargo feature of that name.
//!
//! The feature picks no CUDA version and no way of linking: your own dependency on `cudarc` does.
//!
//! ```no_run
//! # fn main() -> anyhow::Result<()> {
//! use std::sync::Arc;
//!
//! use cudarc::cublas::{CudaBlas, Gemv, GemvConfig, sys::cublasOperation_t::CUBLAS_OP_N};
//! use cudarc::driver::CudaContext;
//! use kerngraph::{Device, Graph, interop::Bridge, read, write};
//!
//! let (device, context) = (Device::cuda(0)?, CudaContext::new(0)?);
//! let (bridge, stream) = (Bridge::new(&device, &context)?, context.default_stream());
//! let blas = Arc::new(CudaBlas::new(stream.clone())?);
//! let a = bridge.buffer(stream.clone_htod(&[1.0_f32, 2.0, 3.0, 4.0])?)?;
//! let (x, y) = (device.upload(&[1.0_f32, 1.0])?, device.zeros::<f32>(2)?);
//!
//! let mut g = Graph::new("product");
//! let how = GemvConfig { trans: CUBLAS_OP_N, m: 2, n: 2, alpha: 1.0, lda: 2, incx: 1, beta: 0.0, incy: 1 };
//! let args = (read(&a), read(&x), write(&y));
//! // SAFETY: the sizes are those of the buffers, and no other thread has the handle.
//! unsafe {
//!     bridge.capture_blas(&mut g, "gemv", &blas, args, move |blas, (a, x, mut y)| {
//!         blas.gemv(how, &a, &x, &mut y)
//!     })
//! };
//! g.compile(&device)?.run()?;
//! assert_eq!(bridge.lend(&y, &stream, |y| stream.clone_dtoh(y))??, [4.0, 6.0]);
//! # Ok(()) }
//! ```

mod slice;

use std::ffi::c_void;
use std::sync::Arc;

use cudarc::cublas::{CudaBlas, result as blas, sys as blas_sys};
use cudarc::driver::{CudaContext, CudaSlice, CudaStream, CudaViewMut, DevicePtrMut, DriverError};
use kerngraph_driver::Foreign;

pub use self::slice::{Slice, SliceArgs, SliceMut};
use crate::device::memory::pointer;
use crate::device::usage::Claim;
use crate::error::{Cause, Error, ErrorKind, Result};
use crate::{Buffer, CaptureOptions, Device, Element, Graph, HostResult, Step, Stream};

/// A [`Device`] and the `cudarc` context of the same GPU.
#[derive(Clone, Debug)]
pub struct Bridge {
    device: Device,
    context: Arc<CudaContext>,
    options: CaptureOptions,
}

impl Bridge {
    /// # Errors
    /// The context is not the primary one of the device's GPU, or this is the reference device.
    pub fn new(device: &Device, context: &Arc<CudaContext>) -> Result<Self> {
        let (ours, theirs) = (
            device.context("work with cudarc")?.ordinal(),
            context.ordinal(),
        );
        if ours != theirs || !context.is_primary() {
            return Err(Error::invalid(format!(
                "cudarc's context, on GPU {theirs}, is not the primary one of GPU {ours}: \
                 make it with `CudaContext::new({ours})`"
            )));
        }
        Ok(Self {
            device: device.clone(),
            context: context.clone(),
            options: CaptureOptions::default(),
        })
    }

    /// The same bridge, whose captures have these options.
    #[must_use]
    pub fn with_options(&self, options: CaptureOptions) -> Self {
        Self {
            options,
            ..self.clone()
        }
    }

    /// Makes a slice a buffer with no copy, after waiting for cudarc's work on it.
    /// [`lend`](Self::lend) hands it back to cudarc between runs.
    ///
    /// # Errors
    /// The slice is another context's.
    pub fn buffer<T: Element>(&self, mut slice: CudaSlice<T>) -> Result<Buffer<T>> {
        self.accept("slice", slice.context())?;
        let (stream, len) = (slice.stream().clone(), slice.len());
        let address = slice.device_ptr_mut(&stream).0;
        stream.synchronize().map_err(theirs)?;
        // SAFETY: the slice owns the elements, nothing is queued on them, and from now on only the
        // buffer reaches them.
        unsafe { self.device.borrow_buffer(pointer(address), len, slice) }
    }

    /// A stream of cudarc's, which the result keeps alive: to launch on, or for
    /// [`CaptureOptions::on_stream`].
    ///
    /// # Errors
    /// The stream is another context's.
    pub fn stream(&self, stream: &Arc<CudaStream>) -> Result<Stream> {
        self.accept("stream", stream.context())?;
        // SAFETY: it is a stream of the primary context, and the result holds it.
        let mut ours = unsafe { self.device.borrow_stream(stream.cu_stream().cast()) };
        ours._owner = Some(Foreign::new(Box::new(stream.clone())));
        Ok(ours)
    }

    /// Lets cudarc queue work on any buffer. That work follows the runs launched so far, and later
    /// runs and transfers follow it. Nothing waits on the host.
    ///
    /// # Errors
    /// The buffer or the stream is another device's, or the stream is being captured. Inside the
    /// closure, any other use of this buffer is an error of kind [`Busy`](ErrorKind::Busy).
    pub fn lend<T: Element, R>(
        &self,
        buffer: &Buffer<T>,
        stream: &Arc<CudaStream>,
        queue: impl FnOnce(&mut CudaViewMut<'_, T>) -> R,
    ) -> Result<R> {
        let ours = self.stream(stream)?;
        ours.accept(&self.device)?;
        let on_this_gpu = buffer.memory.facts.device == self.device.id();
        let Some(native) = ours.native().filter(|_| on_this_gpu) else {
            return Err(Error::invalid(format!(
                "{} belongs to another device than {}: use that device's bridge",
                buffer.memory.describe(),
                self.device.name()
            )));
        };
        // cudarc would panic at an error that is waiting in its context.
        self.context.bind_to_thread().map_err(theirs)?;
        let mut claim = Claim::new(None, true, [(&*buffer.memory, true)].into_iter())?;
        claim.order(native)?;
        // SAFETY: these are the buffer's elements, the claim keeps all else off them, and the slice
        // is given up without being freed.
        let slice = unsafe { stream.upgrade_device_ptr(buffer.address(), buffer.len()) };
        let mut lent = Undo(Some(slice), |slice: CudaSlice<T>| {
            // This makes the stream follow the closure's work on other streams.
            slice.leak();
        });
        let slice = lent.0.as_mut().expect("it is there until the drop");
        // This makes the closure's work on other streams follow the stream.
        drop(slice.device_ptr_mut(stream));
        let value = queue(&mut slice.as_view_mut());
        drop(lent);
        claim.queued().map(|()| value)
    }

    /// [`Graph::capture`], where the closure gets a cudarc stream and [slices](SliceArgs).
    ///
    /// An error that cudarc notes in its context meanwhile fails the step, and not a later call of
    /// yours. Using a `CudaSlice` from outside is one: make it a [`buffer`](Self::buffer).
    ///
    /// # Safety
    /// As for [`Graph::capture_with`].
    #[track_caller]
    pub unsafe fn capture<'g, A: SliceArgs, R: HostResult<()>>(
        &self,
        graph: &'g mut Graph,
        label: &str,
        args: A,
        enqueue: impl for<'a> Fn(&'a Arc<CudaStream>, A::OnDevice<'a>) -> R + Send + Sync + 'static,
    ) -> Step<'g> {
        let context = self.context.clone();
        let bridged = move |stream: &Stream, pointers| -> Result<(), Cause> {
            if stream.native().map(|queue| queue.context().ordinal()) != Some(context.ordinal()) {
                return Err("its bridge was made for another device".into());
            }
            // SAFETY: the stream is of this context. It is a lane's, which is never destroyed, or
            // the caller's own.
            let stream = unsafe { context.wrap_borrowed_stream(stream.raw().cast()) };
            let _earlier = Undo(Some(context.check_err()), |earlier| {
                // After a panic the closure's error is still there.
                let _ = context.check_err();
                context.record_err(earlier);
            });
            let enqueued = enqueue(&stream, A::wrap(pointers, &stream)).into_result();
            context.check_err().map_err(|noted| {
                format!("cudarc noted {noted}; only declared slices can be used in a capture")
            })?;
            enqueued
        };
        // SAFETY: the caller vouches for the same.
        unsafe { graph.capture_with(label, self.options.clone(), args, bridged) }
    }

    /// [`capture`](Self::capture) with a cuBLAS handle, which is kept alive, and is on the step's
    /// stream while the closure runs. Afterwards it has its own stream and pointer mode again.
    ///
    /// cuBLAS forgets a workspace that you have set when a handle changes its stream.
    ///
    /// # Safety
    /// As for `capture`. No other thread uses the handle while the closure runs, and your own work
    /// with the handle does not overlap a run.
    #[track_caller]
    pub unsafe fn capture_blas<'g, A: SliceArgs, R: HostResult<()>>(
        &self,
        graph: &'g mut Graph,
        label: &str,
        handle: &Arc<CudaBlas>,
        args: A,
        enqueue: impl for<'a> Fn(&CudaBlas, A::OnDevice<'a>) -> R + Send + Sync + 'static,
    ) -> Step<'g> {
        let handle = handle.clone();
        // SAFETY: the caller vouches for the same, and for the handle.
        unsafe {
            self.capture(graph, label, args, move |stream, slices| {
                let own = (stream_of(&handle)?, handle.get_pointer_mode()?);
                let _restore = Undo(Some(own), |(stream, mode)| {
                    // Both were the handle's a moment ago.
                    let _ = move_to(&handle, stream).and(handle.set_pointer_mode(mode));
                });
                move_to(&handle, stream.cu_stream().cast())?;
                enqueue(&handle, slices).into_result()
            })
        }
    }

    fn accept(&self, what: &str, context: &CudaContext) -> Result<()> {
        if *context == *self.context {
            return Ok(());
        }
        Err(Error::invalid(format!(
            "the {what} belongs to another context than the bridge's, on GPU {}: make it with that one",
            self.context.ordinal()
        )))
    }
}

fn stream_of(handle: &CudaBlas) -> Result<*mut c_void, blas::CublasError> {
    let mut stream = std::ptr::null_mut();
    // SAFETY: the handle is live, and one stream is written.
    unsafe { blas_sys::cublasGetStream_v2(*handle.handle(), &mut stream) }.result()?;
    Ok(stream.cast())
}

/// # Safety
/// The stream is live, and no other thread is using the handle.
unsafe fn move_to(handle: &CudaBlas, stream: *mut c_void) -> Result<(), blas::CublasError> {
    if stream_of(handle)? == stream {
        return Ok(());
    }
    // SAFETY: the caller vouches for both.
    unsafe { blas::set_stream(*handle.handle(), stream.cast()) }
}

fn theirs(error: DriverError) -> Error {
    Error::new(
        ErrorKind::Driver,
        format!("a call of cudarc's failed: {error}"),
    )
}

/// Hands a value to a closure when it is dropped, in a panic too.
struct Undo<T, F: FnMut(T)>(Option<T>, F);

impl<T, F: FnMut(T)> Drop for Undo<T, F> {
    fn drop(&mut self) {
        self.0.take().map(&mut self.1);
    }
}
