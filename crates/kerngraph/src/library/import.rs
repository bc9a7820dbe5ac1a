//! Graphs that were built elsewhere.

use std::ffi::c_void;
use std::sync::Arc;

use kerngraph_driver as driver;

use super::lane::Lane;
use super::options::{CaptureOptions, Pageable};
use super::unchecked::UncheckedCapture;
use super::{LibraryCall, LibraryWork};
use crate::Device;
use crate::error::{Error, ErrorKind, Result};

/// A `CUgraph` that is ready to be a [step](crate::Graph::import) of any number of graphs.
///
/// Its addresses are fixed, so it cannot use temporaries, slots or rotating buffers.
#[derive(Clone, Debug)]
pub struct Imported {
    pub(crate) call: Arc<LibraryCall>,
    pub(crate) device: u64,
}

/// Graphs from elsewhere. Of the options, the lane, the pageable policy and what is kept apply.
impl Device {
    /// Takes the work of a `CUgraph` or `cudaGraph_t` as it is now. The graph stays yours, unaltered,
    /// and you may destroy it.
    ///
    /// The driver cannot copy a graph with allocation or conditional nodes. Such a one runs as a
    /// segment of its own, and you cannot instantiate it while the result lives;
    /// [`adopt`](Self::adopt) does better with allocations. What its runs leave unfreed lives as long
    /// as the result and the graphs and executables that use it.
    ///
    /// # Errors
    /// The graph has a copy that the [`Pageable`] policy refuses, or frees memory that it did not
    /// allocate; or this is the reference device.
    ///
    /// # Safety
    /// `graph` is null or a live graph of this GPU's primary context, which no other thread is using.
    pub unsafe fn import(&self, graph: *mut c_void, options: CaptureOptions) -> Result<Imported> {
        // SAFETY: the caller vouches for it during this call, after which only an executable is used.
        let theirs = unsafe { driver::Graph::borrow(self.context_for(graph)?, graph) };
        match theirs.try_clone() {
            Ok(copy) => self.take(copy, options),
            Err(_) if options.pageable == Pageable::Snapshot => Err(Error::invalid(
                "a snapshot would alter the graph, which the driver cannot copy: give it away with `adopt`",
            )),
            Err(_) => self.take(theirs, options),
        }
    }

    /// As [`import`](Self::import), but the graph is given away, even if this fails. Its allocations
    /// are hoisted, so it can be part of a loop on the device.
    ///
    /// # Safety
    /// As for `import`. The graph has no executable, and is not used or destroyed from now on.
    pub unsafe fn adopt(&self, graph: *mut c_void, options: CaptureOptions) -> Result<Imported> {
        // SAFETY: the caller has given it to us.
        self.take(
            unsafe { driver::Graph::adopt(self.context_for(graph)?, graph) },
            options,
        )
    }

    pub(crate) fn context_for(&self, graph: *mut c_void) -> Result<&driver::Context> {
        if graph.is_null() {
            return Err(Error::invalid(
                "the graph is null: pass the one that a capture or `cudaGraphCreate` gave",
            ));
        }
        self.context("import a native graph")
    }

    fn take(&self, graph: driver::Graph, options: CaptureOptions) -> Result<Imported> {
        let context = self.context("import a native graph")?;
        let unchecked =
            UncheckedCapture::new(context, graph, &options, true)?.map_err(|diagnostic| {
                Error::new(
                    ErrorKind::Capture,
                    format!(
                        "the imported graph {}: {}",
                        diagnostic.message, diagnostic.help
                    ),
                )
            })?;
        let lane = Lane::of(self, context, options.lane_id())?;
        let (_turn, stream) = (lane.lock(), lane.stream(self));
        let captured = unchecked.prepare(true, &self.0.target, stream.cuda()?)?;
        Ok(Imported {
            call: Arc::new(LibraryCall {
                work: LibraryWork::Imported(Arc::new(captured)),
                options,
            }),
            device: self.id(),
        })
    }
}
