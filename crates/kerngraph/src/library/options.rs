//! The options of a library step.

use std::any::Any;
use std::fmt;
use std::sync::Arc;

use kerngraph_driver::Foreign;

use super::communicator::Communicator;
use crate::args::view::Token;
use crate::device::recover::PtxFinder;
use crate::device::stream::Stream;

/// A node's symbol, or `copy` or `fill`; the modules around it and then its operator, if it has one; and
/// that operator's file and line.
pub(crate) type NodeSource = (String, Vec<String>, String, u32);

/// How a library's work becomes a step: for [`Graph::capture_with`](crate::Graph::capture_with) and
/// [`Device::import`](crate::Device::import).
#[derive(Clone, Default)]
#[must_use]
pub struct CaptureOptions {
    pub(crate) lane: Option<Token>,
    pub(crate) stream: Option<Arc<Stream>>,
    pub(crate) warm_up: bool,
    pub(crate) undoes_itself: bool,
    pub(crate) eager: bool,
    pub(crate) allow_empty: bool,
    pub(crate) allow_default_stream: bool,
    pub(crate) pageable: Pageable,
    pub(crate) ptx_finder: Option<Arc<PtxFinder>>,
    pub(crate) node_sources: Option<Arc<dyn Fn() -> Vec<NodeSource> + Send + Sync>>,
    kept: Vec<Arc<dyn Any + Send + Sync>>,
    pub(crate) communicator: Option<Communicator>,
}

/// What to do about a copy to or from pageable host memory, which a graph repeats at each run, often
/// after that memory has been freed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Pageable {
    /// It is an error.
    #[default]
    Refuse,
    /// What it reads is copied to pinned memory once, right after the closure has returned, so it
    /// must still be valid then: the closure's locals are not. A copy to pageable memory is an error.
    Snapshot,
    /// You vouch that the memory is valid, and that nothing else touches it, during every run. A
    /// loop or branch around the step is then driven by the host.
    Live,
}

impl CaptureOptions {
    /// Keeps the step in order with the library steps that have this token, and only with those.
    ///
    /// Library steps share memory that nobody declares, such as a handle's workspace. So by default
    /// they are all in one lane, and never overlap, even those of different executables. Give each
    /// handle a lane of its own to let their work run side by side.
    pub fn lane(mut self, lane: Token) -> Self {
        self.lane = Some(lane);
        self
    }

    /// Gives the closure this stream, for a framework or a handle that is tied to its own. The
    /// default stream cannot be captured.
    pub fn on_stream(mut self, stream: Stream) -> Self {
        self.stream = Some(Arc::new(stream));
        self
    }

    /// Calls the closure for real before each capture, so that the library can allocate and load
    /// what it needs. That call sees the buffers as they are and temporaries as zeros, and what it
    /// writes to declared memory is undone.
    pub fn warm_up(mut self) -> Self {
        self.warm_up = true;
        self
    }

    /// Saves nothing before a warm-up, because the closure undoes its own writes. This is not part
    /// of the API: the Python package saves only the bytes that PyTorch is about to write.
    #[doc(hidden)]
    pub fn undoes_itself(mut self) -> Self {
        self.undoes_itself = true;
        self
    }

    /// Asks `find` for the PTX of each captured kernel, by its `CUfunction` and its symbol. This is not
    /// part of the API: the Python package knows what Triton, CuPy and numba have compiled.
    #[doc(hidden)]
    pub fn find_ptx(
        mut self,
        find: impl Fn(usize, &str) -> Option<Arc<str>> + Send + Sync + 'static,
    ) -> Self {
        self.ptx_finder = Some(Arc::new(find));
        self
    }

    /// Has a profile ask `list` what made each node of the capture. This is not part of the API: the
    /// Python package knows PyTorch's modules and operators.
    #[doc(hidden)]
    pub fn node_sources(
        mut self,
        list: impl Fn() -> Vec<NodeSource> + Send + Sync + 'static,
    ) -> Self {
        self.node_sources = Some(Arc::new(list));
        self
    }

    /// Does not capture: calls the closure each time the step runs, between two segments. This is
    /// for work that waits or allocates, such as `syevd`.
    ///
    /// The closure runs on the thread that runs the graph. Its stream is ordered after the earlier
    /// steps and before the later ones. It must not wait for another thread's library steps.
    pub fn eager(mut self) -> Self {
        self.eager = true;
        self
    }

    /// Accepts a capture that recorded nothing. Otherwise that is an error, since the work has most
    /// likely gone to another stream, unless a declared range is empty.
    pub fn allow_empty(mut self) -> Self {
        self.allow_empty = true;
        self
    }

    /// Leaves the default stream open during the capture, for a program whose other threads use it.
    ///
    /// Otherwise it is closed to all threads while the closure runs, which is the driver's only way
    /// to refuse a blocking copy. With this option, what the closure gives to the default stream
    /// runs at once, and is no part of the step.
    pub fn allow_default_stream(mut self) -> Self {
        self.allow_default_stream = true;
        self
    }

    /// Says what to do about copies to and from pageable host memory.
    pub fn pageable(mut self, policy: Pageable) -> Self {
        self.pageable = policy;
        self
    }

    /// Says that the step communicates with other ranks, and keeps the communicator alive.
    ///
    /// The steps of one communicator run in the order written, whatever their lanes. Each is
    /// [warmed up](Self::warm_up) only before its first recording for an executable, so that no rank
    /// runs a collective more often than the others.
    pub fn communicator(mut self, communicator: &Communicator) -> Self {
        self.communicator = Some(communicator.clone());
        self
    }

    /// Keeps a handle or host data until the last graph, executable and run that has the step is
    /// gone. What the closure owns is kept as long.
    pub fn keep(mut self, value: impl Any + Send + Sync) -> Self {
        self.kept.push(Arc::new(Foreign::new(value)));
        self
    }

    /// Whether it is a PyTorch step of the Python package. That traces and compares its own calls, and
    /// takes its latest recording for the one that runs.
    pub(crate) fn records_itself(&self) -> bool {
        self.undoes_itself
    }

    pub(crate) fn lane_id(&self) -> u64 {
        self.lane.map_or(0, Token::id)
    }
}

impl fmt::Debug for CaptureOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CaptureOptions")
            .field("lane", &self.lane)
            .field("warm_up", &self.warm_up)
            .field("eager", &self.eager)
            .field("pageable", &self.pageable)
            .finish_non_exhaustive()
    }
}
