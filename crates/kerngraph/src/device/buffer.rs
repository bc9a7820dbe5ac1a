//! Typed memory, and transfers to and from it.

use std::marker::PhantomData;
use std::ops::{Deref, Range};
use std::sync::Arc;

use kerngraph_plan::describe::Base;
use kerngraph_plan::size::Size;
use kerngraph_plan::target::Space;

use super::Device;
use super::memory::{Allocation, pointer};
use super::stream::Stream;
use super::usage::{Claim, Fence};
use crate::args::kernel::Arg;
use crate::args::view::View;
use crate::element::{Element, bytes_of, bytes_of_mut, zeroed};
use crate::error::{Error, ErrorKind, MapDriverError, Result};
use crate::sealed::Sealed;

/// Elements in device or pinned memory. It dereferences to the [`View`] of all of them.
///
/// Clones are the same memory. That lives as long as any clone, graph or executable that uses it,
/// and any run in flight. A transfer follows all runs launched before it that it conflicts with, on
/// whatever stream, and later runs follow it.
#[derive(Clone, Debug)]
pub struct Buffer<T> {
    view: View<T>,
    device: Device,
    pub(crate) memory: Arc<Allocation>,
}

/// A download that has been [queued](Buffer::queue_download).
#[derive(Debug)]
#[must_use = "the elements are had by waiting for it"]
pub struct Download<T> {
    block: Arc<Allocation>,
    fence: Arc<Fence>,
    len: usize,
    element: PhantomData<T>,
}

/// Memory.
impl Device {
    /// A buffer in device memory with these elements.
    pub fn upload<T: Element>(&self, elements: &[T]) -> Result<Buffer<T>> {
        let buffer = self.allocate(Space::Device, elements.len(), 0)?;
        buffer.upload(elements)?;
        Ok(buffer)
    }

    /// A buffer in device memory with `len` elements whose bytes are all zero.
    pub fn zeros<T: Element>(&self, len: usize) -> Result<Buffer<T>> {
        self.allocate(Space::Device, len, u64::MAX)
    }

    /// A zeroed buffer in page-locked host memory, which kernels and copies can reach too, and which
    /// host steps use with no copy.
    pub fn pinned<T: Element>(&self, len: usize) -> Result<Buffer<T>> {
        self.allocate(Space::Pinned, len, u64::MAX)
    }

    fn allocate<T: Element>(&self, space: Space, len: usize, zeroed: u64) -> Result<Buffer<T>> {
        let bytes = len.checked_mul(size_of::<T>()).ok_or_else(|| {
            let message = format!(
                "{len} elements of {} bytes are more than any memory holds: use fewer",
                size_of::<T>()
            );
            Error::new(ErrorKind::OutOfMemory, message)
        })?;
        Buffer::over(self, Allocation::new(self, space, bytes as u64, zeroed)?)
    }
}

impl<T: Element> Buffer<T> {
    pub(crate) fn over(device: &Device, memory: Arc<Allocation>) -> Result<Self> {
        let (bytes, element) = (memory.facts.bytes, size_of::<T>() as u64);
        if bytes.checked_rem(element) != Some(0) {
            return Err(Error::invalid(format!(
                "{} is not made of {element}-byte elements: use a type whose size divides {bytes}",
                memory.describe()
            )));
        }
        Ok(Self {
            view: View::whole(Base::Buffer(memory.clone()), Size::of(bytes)),
            device: device.clone(),
            memory,
        })
    }

    /// Names it in errors and plans, unless it has a name already.
    #[must_use]
    pub fn named(self, name: &str) -> Self {
        self.memory.facts.name.get_or_init(|| name.into());
        self
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.memory.facts.bytes as usize / size_of::<T>()
    }

    /// Whether it has no elements.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The device address of its first element, for other libraries. It is up to you to order their
    /// work on it with kerngraph's.
    pub fn address(&self) -> u64 {
        self.memory.address
    }

    /// Replaces all its elements, and waits for that.
    pub fn upload(&self, elements: &[T]) -> Result<()> {
        self.same_len(elements)?;
        self.upload_at(0, elements)
    }

    /// Replaces the elements from `start` on, and waits for that.
    pub fn upload_at(&self, start: usize, elements: &[T]) -> Result<()> {
        let to = self.address_of(start..start.saturating_add(elements.len()))?;
        let from = bytes_of(elements);
        // SAFETY: the range is the buffer's, and the slice outlives the copy, which is waited for.
        unsafe {
            self.transfer(
                to,
                from.as_ptr().expose_provenance() as u64,
                from.len(),
                true,
            )
        }
    }

    /// Waits for the runs that write it, and returns its elements.
    pub fn download(&self) -> Result<Vec<T>> {
        self.download_range(0..self.len())
    }

    /// [`download`](Self::download) for some of its elements.
    pub fn download_range(&self, range: Range<usize>) -> Result<Vec<T>> {
        self.address_of(range.clone())?;
        let mut elements = zeroed(range.len())?;
        self.download_into(range.start, &mut elements)?;
        Ok(elements)
    }

    /// [`download`](Self::download) into a slice, of the elements from `start` on.
    pub fn download_into(&self, start: usize, elements: &mut [T]) -> Result<()> {
        let from = self.address_of(start..start.saturating_add(elements.len()))?;
        let to = bytes_of_mut(elements);
        // SAFETY: the range is the buffer's, and the slice outlives the copy, which is waited for.
        unsafe {
            self.transfer(
                to.as_mut_ptr().expose_provenance() as u64,
                from,
                to.len(),
                false,
            )
        }
    }

    /// Queues the replacement of all its elements, and returns without waiting for the device.
    pub fn queue_upload(&self, stream: &Stream, elements: &[T]) -> Result<()> {
        self.same_len(elements)?;
        let (block, from) = (self.staging_block(stream)?, bytes_of(elements));
        // SAFETY: the block is on the host, is at least this long, and nothing else uses it.
        unsafe {
            from.as_ptr()
                .copy_to_nonoverlapping(pointer(block.address), from.len())
        };
        self.queue(stream, &self.memory, &block).map(drop)
    }

    /// Queues a download of what the runs launched so far leave in it. Later runs do not change that.
    pub fn queue_download(&self, stream: &Stream) -> Result<Download<T>> {
        let block = self.staging_block(stream)?;
        let fence = self.queue(stream, &block, &self.memory)?;
        Ok(Download {
            block,
            fence,
            len: self.len(),
            element: PhantomData,
        })
    }

    /// The stream is checked first, since allocating would break a capture on it.
    fn staging_block(&self, stream: &Stream) -> Result<Arc<Allocation>> {
        stream.accept(&self.device)?;
        self.device
            .0
            .staging
            .take(&self.device, self.memory.facts.bytes)
    }

    fn same_len(&self, elements: &[T]) -> Result<()> {
        if elements.len() == self.len() {
            return Ok(());
        }
        let (given, name, len) = (elements.len(), self.memory.describe(), self.len());
        Err(Error::invalid(format!(
            "{given} elements cannot replace the {len} of {name}: pass {len}, or use `upload_at`"
        )))
    }

    fn address_of(&self, range: Range<usize>) -> Result<u64> {
        if range.start <= range.end && range.end <= self.len() {
            return Ok(self.memory.address + (range.start * size_of::<T>()) as u64);
        }
        let (name, len) = (self.memory.describe(), self.len());
        Err(Error::invalid(format!(
            "the range {range:?} is out of bounds for {name}: take one within 0..{len}"
        )))
    }

    /// Copies between the buffer and the host, after the work that conflicts with that.
    ///
    /// # Safety
    /// One range is in the buffer, `to` if `writes`; the other is the caller's own host memory.
    unsafe fn transfer(&self, to: u64, from: u64, bytes: usize, writes: bool) -> Result<()> {
        let claim = Claim::new(None, false, [(&*self.memory, writes)].into_iter())?;
        claim.wait_on_host()?;
        match self.device.gpu().filter(|_| !self.memory.on_host) {
            // SAFETY: the claim keeps all else off the buffer until the copy has been waited for.
            Some(gpu) => unsafe { gpu.transfers.copy(to, from, bytes) }
                .and_then(|()| gpu.transfers.synchronize())
                .driver_err()?,
            // SAFETY: both ranges are on the host, and the claim keeps all else off the buffer.
            None => unsafe { pointer::<u8>(from).copy_to_nonoverlapping(pointer(to), bytes) },
        }
        claim.finished();
        Ok(())
    }

    /// Queues a copy of the buffer's length between it and a staging block.
    fn queue(&self, stream: &Stream, to: &Allocation, from: &Allocation) -> Result<Arc<Fence>> {
        Claim::prune(from);
        let mut claim = Claim::new(None, false, [(to, true), (from, false)].into_iter())?;
        let (fence, bytes) = (claim.fence().clone(), self.memory.facts.bytes as usize);
        match stream.native() {
            Some(queue) => {
                claim.order(queue)?;
                // SAFETY: both allocations are this long, and the claim's fence keeps them alive and
                // all else off them until the copy has ended.
                unsafe { queue.copy(to.address, from.address, bytes) }.driver_err()?;
            }
            // SAFETY: the reference device's memory is on the host, and nothing is queued on it.
            None => unsafe {
                pointer::<u8>(from.address).copy_to_nonoverlapping(pointer(to.address), bytes)
            },
        }
        claim.queued().map(|()| fence)
    }
}

impl<T> Deref for Buffer<T> {
    type Target = View<T>;

    fn deref(&self) -> &View<T> {
        &self.view
    }
}

impl<T> From<&Buffer<T>> for Arg {
    fn from(buffer: &Buffer<T>) -> Self {
        Self::from(&buffer.view)
    }
}

impl<T> Sealed for &Buffer<T> {}

impl<T: Element> Download<T> {
    /// Whether [`wait`](Self::wait) would return at once.
    pub fn poll(&self) -> Result<bool> {
        self.fence.is_done()
    }

    /// Waits for the download, and returns the elements.
    pub fn wait(self) -> Result<Vec<T>> {
        self.fence.wait()?;
        let mut elements = zeroed(self.len)?;
        let to = bytes_of_mut(&mut elements);
        // SAFETY: the finished copy has written this many bytes to the block, which is on the host
        // and is ours alone.
        unsafe {
            pointer::<u8>(self.block.address).copy_to_nonoverlapping(to.as_mut_ptr(), to.len())
        };
        Ok(elements)
    }
}
