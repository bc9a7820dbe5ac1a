//! Memory, ranges of it, and transfers.

use std::ffi::c_void;

use kerngraph::{Buffer, Device, Download, Element, Slot, View};

use crate::callback::{Owned, kg_destructor};
use crate::device::{CUstream_st, borrowed, kg_device};
use crate::handle::{Exclusive, get, make};
use crate::pointer::{Text, items, place, room};
use crate::size::{kg_formula, kg_size, size};
use crate::status::{Failure, KG_OUT_OF_MEMORY, Result, guard, invalid, kg_site, kg_status};
use crate::types::{Number, kg_type, layout, same_type};

/// Elements of one type that steps can use: memory of a device, a temporary or a slot of a graph,
/// or a slice of one of those.
#[derive(Debug)]
pub struct kg_buffer {
    pub(crate) view: View<u8>,
    pub(crate) ty: kg_type,
    pub(crate) whole: Whole,
}

/// What a buffer is all of.
#[derive(Clone, Debug)]
pub(crate) enum Whole {
    Memory(Device, Buffer<u8>),
    Slot(Slot<u8>),
    Other,
}

/// A download that has been queued.
#[derive(Debug)]
pub struct kg_download(Exclusive<Download<u8>>, usize);

impl kg_buffer {
    pub(crate) fn new<T: Element>(view: &View<T>, ty: kg_type, whole: Whole) -> Result<Self> {
        let ((bytes, align), view) = (layout(ty)?, view.cast::<u8>());
        Ok(Self {
            view: view.records(bytes, align),
            ty,
            whole,
        })
    }

    pub(crate) fn over(
        device: &Device,
        memory: Buffer<u8>,
        ty: kg_type,
        name: Text,
    ) -> Result<Self> {
        let ((element, align), bytes) = (layout(ty)?, memory.len());
        if !bytes.is_multiple_of(element as usize) || !memory.address().is_multiple_of(align.into())
        {
            return Err(invalid(format!(
                "{bytes} bytes at {:#x} are not whole elements of {element} bytes, aligned to {align}: check the type and the pointer",
                memory.address()
            )));
        }
        let memory = name
            .optional()
            .iter()
            .fold(memory, |memory, name| memory.named(name));
        Self::new(&memory, ty, Whole::Memory(device.clone(), memory.clone()))
    }

    pub(crate) fn typed<T: Number>(&self, name: &str) -> Result<View<T>> {
        same_type(name, self.ty, T::TYPE).map(|()| self.view.cast())
    }

    pub(crate) fn slot(&self, to: &Self) -> Result<&Slot<u8>> {
        let Whole::Slot(slot) = &self.whole else {
            return Err(invalid(
                "`slot` is not a whole slot: pass what `kg_graph_slot` made",
            ));
        };
        same_type("to", to.ty, self.ty).map(|()| slot)
    }

    fn memory(&self) -> Result<(&Device, &Buffer<u8>)> {
        match &self.whole {
            Whole::Memory(device, memory) => Ok((device, memory)),
            _ => Err(invalid(
                "`buffer` is a slice, a temporary or a slot, which only steps can use: pass a whole buffer of a device",
            )),
        }
    }

    fn len(&self) -> Result<usize> {
        Ok(self.memory()?.1.len() / layout(self.ty)?.0 as usize)
    }

    /// The offset and the length in bytes of some elements, for a transfer to or from the array `name`.
    fn locate(
        &self,
        first: usize,
        count: usize,
        (array, name): (*const c_void, &str),
    ) -> Result<(usize, usize)> {
        let len = self.len()?;
        if first > len || count > len - first {
            return Err(invalid(format!(
                "{count} elements from {first} on are out of bounds for a buffer of {len}: take fewer"
            )));
        }
        let (offset, bytes) = (bytes_of(self.ty, first)?, bytes_of(self.ty, count)?);
        let own = self.memory()?.1.address() as usize + offset;
        if array.addr().abs_diff(own) < bytes {
            return Err(invalid(format!(
                "`{name}` overlaps the {count} elements of the buffer itself: pass an array of your own"
            )));
        }
        Ok((offset, bytes))
    }
}

fn bytes_of(ty: kg_type, count: usize) -> Result<usize> {
    count.checked_mul(layout(ty)?.0 as usize).ok_or_else(|| {
        Failure::Front(
            KG_OUT_OF_MEMORY,
            format!("{count} elements are more than any memory holds: use fewer"),
        )
    })
}

/// Allocates `count` zeroed elements in device memory. `name` is for errors and plans, or null.
#[unsafe(no_mangle)]
pub extern "C" fn kg_buffer_zeros_at(
    at: kg_site,
    device: *mut kg_device,
    name: Text,
    ty: kg_type,
    count: usize,
    out: Option<&mut *mut kg_buffer>,
) -> kg_status {
    make(at, out, || {
        let device = &get(device, "device")?.0;
        kg_buffer::over(device, device.zeros(bytes_of(ty, count)?)?, ty, name)
    })
}

/// As `kg_buffer_zeros`, in page-locked host memory, which host steps use with no copy.
#[unsafe(no_mangle)]
pub extern "C" fn kg_buffer_pinned_at(
    at: kg_site,
    device: *mut kg_device,
    name: Text,
    ty: kg_type,
    count: usize,
    out: Option<&mut *mut kg_buffer>,
) -> kg_status {
    make(at, out, || {
        let device = &get(device, "device")?.0;
        kg_buffer::over(device, device.pinned(bytes_of(ty, count)?)?, ty, name)
    })
}

/// Uses memory from `cudaMalloc` or `cudaMallocHost`; on the reference device, any host memory.
///
/// It must stay valid until `destroy(owner)`, which comes after the last handle, graph, executable
/// and run that uses it. It may overlap other buffers. You order your own work on it with
/// kerngraph's, for instance by running on the same stream.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kg_buffer_borrow_at(
    at: kg_site,
    device: *mut kg_device,
    name: Text,
    ty: kg_type,
    elements: *mut c_void,
    count: usize,
    owner: *mut c_void,
    destroy: kg_destructor,
    out: Option<&mut *mut kg_buffer>,
) -> kg_status {
    let owner = Owned::new(owner, destroy);
    make(at, out, || {
        let device = &get(device, "device")?.0;
        // SAFETY: the caller vouches for the same.
        let memory = unsafe { device.borrow_buffer(elements.cast(), bytes_of(ty, count)?, owner) }?;
        kg_buffer::over(device, memory, ty, name)
    })
}

/// The elements from `start` up to `end`. Steps on slices that do not overlap can run side by side.
/// One that is out of bounds is reported with the step that uses it.
#[unsafe(no_mangle)]
pub extern "C" fn kg_buffer_slice_at(
    at: kg_site,
    buffer: *mut kg_buffer,
    start: kg_size,
    end: kg_size,
    out: Option<&mut *mut kg_buffer>,
) -> kg_status {
    make(at, out, || {
        let buffer = get(buffer, "buffer")?;
        let part = buffer.view.slice(size(start, "start")?..size(end, "end")?);
        kg_buffer::new(&part, buffer.ty, Whole::Other)
    })
}

/// The same bytes as another type. They must be whole, aligned elements of it.
#[unsafe(no_mangle)]
pub extern "C" fn kg_buffer_cast_at(
    at: kg_site,
    buffer: *mut kg_buffer,
    ty: kg_type,
    out: Option<&mut *mut kg_buffer>,
) -> kg_status {
    make(at, out, || {
        let buffer = get(buffer, "buffer")?;
        match &buffer.whole {
            Whole::Memory(device, memory) => {
                kg_buffer::over(device, memory.clone(), ty, Text::NULL)
            }
            whole => kg_buffer::new(&buffer.view, ty, whole.clone()),
        }
    })
}

/// Its number of elements, which may depend on parameters.
#[unsafe(no_mangle)]
pub extern "C" fn kg_buffer_size_at(
    at: kg_site,
    buffer: *mut kg_buffer,
    out: Option<&mut *mut kg_formula>,
) -> kg_status {
    make(at, out, || {
        Ok(kg_formula(get(buffer, "buffer")?.view.size()))
    })
}

/// The device address and the number of elements of a whole buffer of a device.
#[unsafe(no_mangle)]
pub extern "C" fn kg_buffer_memory_at(
    at: kg_site,
    buffer: *mut kg_buffer,
    elements: Option<&mut *mut c_void>,
    count: Option<&mut usize>,
) -> kg_status {
    guard(at, || {
        let buffer = get(buffer, "buffer")?;
        let address = buffer.memory()?.1.address() as usize;
        *place(elements, "elements")? = std::ptr::with_exposed_provenance_mut(address);
        *place(count, "count")? = buffer.len()?;
        Ok(())
    })
}

/// Replaces `count` elements from `first` on, after the runs that use them, and waits for that.
///
/// In every transfer, an array that overlaps the elements themselves is refused.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kg_buffer_upload_at(
    at: kg_site,
    buffer: *mut kg_buffer,
    first: usize,
    from: *const c_void,
    count: usize,
) -> kg_status {
    guard(at, || {
        let buffer = get(buffer, "buffer")?;
        let (offset, bytes) = buffer.locate(first, count, (from, "from"))?;
        // SAFETY: the caller vouches for the array, which the transfer does not write.
        let from = unsafe { items(from.cast(), bytes, "from") }?;
        Ok(buffer.memory()?.1.upload_at(offset, from)?)
    })
}

/// Waits for the runs that write it, and copies `count` elements from `first` on to the host.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kg_buffer_download_at(
    at: kg_site,
    buffer: *mut kg_buffer,
    first: usize,
    to: *mut c_void,
    count: usize,
) -> kg_status {
    guard(at, || {
        let buffer = get(buffer, "buffer")?;
        let (offset, bytes) = buffer.locate(first, count, (to, "to"))?;
        // SAFETY: the caller vouches for the array, which the transfer does not read.
        let to = unsafe { room(to.cast(), bytes, "to") }?;
        Ok(buffer.memory()?.1.download_into(offset, to)?)
    })
}

/// Queues the replacement of all its `count` elements. `from` is free again on return.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kg_buffer_queue_upload_at(
    at: kg_site,
    buffer: *mut kg_buffer,
    stream: *mut CUstream_st,
    from: *const c_void,
    count: usize,
) -> kg_status {
    guard(at, || {
        let buffer = get(buffer, "buffer")?;
        let ((device, memory), len) = (buffer.memory()?, buffer.len()?);
        if count != len {
            return Err(invalid(format!(
                "{count} elements cannot replace {len}: pass all of them"
            )));
        }
        let (_, bytes) = buffer.locate(0, count, (from, "from"))?;
        // SAFETY: the caller vouches for the stream and the array, which the transfer does not write.
        let (stream, from) =
            unsafe { (borrowed(device, stream), items(from.cast(), bytes, "from")?) };
        Ok(memory.queue_upload(&stream, from)?)
    })
}

/// Queues a download of what the runs launched so far leave in it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kg_buffer_queue_download_at(
    at: kg_site,
    buffer: *mut kg_buffer,
    stream: *mut CUstream_st,
    out: Option<&mut *mut kg_download>,
) -> kg_status {
    make(at, out, || {
        let buffer = get(buffer, "buffer")?;
        let (device, memory) = buffer.memory()?;
        // SAFETY: the caller vouches for the stream.
        let download = memory.queue_download(&unsafe { borrowed(device, stream) })?;
        Ok(kg_download(Exclusive::new(download), buffer.len()?))
    })
}

/// Whether `kg_download_wait` would return at once.
#[unsafe(no_mangle)]
pub extern "C" fn kg_download_poll_at(
    at: kg_site,
    download: *mut kg_download,
    done: Option<&mut bool>,
) -> kg_status {
    guard(at, || {
        *place(done, "done")? = get(download, "download")?.0.borrow("download")?.poll()?;
        Ok(())
    })
}

/// Waits for it, and copies all its `count` elements. That uses it up.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kg_download_wait_at(
    at: kg_site,
    download: *mut kg_download,
    to: *mut c_void,
    count: usize,
) -> kg_status {
    guard(at, || {
        let kg_download(download, len) = &*get(download, "download")?;
        if count != *len || (to.is_null() && count > 0) {
            return Err(invalid(format!(
                "`to` must have room for exactly the download's {len} elements"
            )));
        }
        let bytes = download.take("download")?.wait()?;
        // SAFETY: the caller vouches for the array.
        unsafe { room(to.cast(), bytes.len(), "to") }?.copy_from_slice(&bytes);
        Ok(())
    })
}
