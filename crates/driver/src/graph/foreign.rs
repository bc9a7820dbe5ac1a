//! Adding nodes to a graph that someone else is building or capturing.

use std::{ffi::c_void, ptr};

use super::{Graph, Node};
use crate::{Context, Result, Stream, capture_mode::CaptureMode, context::call_in, release::Pause};

/// While it lives, this thread's calls do not break a capture that someone else has begun, in any mode.
///
/// What is released meanwhile is put off until the first release or capture after it, since the end of
/// that capture cannot be seen.
#[derive(Debug)]
pub struct ForeignCapture {
    pause: Option<Pause>,
    _relaxed: CaptureMode,
}

impl ForeignCapture {
    /// Begins to take that care.
    pub fn enter(context: &Context) -> Result<Self> {
        Ok(Self {
            _relaxed: CaptureMode::relaxed(context)?,
            pause: Some(Pause::new()),
        })
    }
}

impl Drop for ForeignCapture {
    fn drop(&mut self) {
        self.pause
            .take()
            .into_iter()
            .for_each(Pause::end_without_releasing);
    }
}

impl Node {
    /// The `CUgraphNode`.
    pub fn raw(self) -> *mut c_void {
        self.raw.cast()
    }
}

impl Graph {
    /// The nodes of its outermost level.
    pub fn nodes(&self) -> Result<Vec<Node>> {
        let (handles, graph) = (self.handles(self.raw)?, self.id);
        Ok(handles.into_iter().map(|raw| Node { raw, graph }).collect())
    }
}

impl Stream {
    /// The graph that it is being captured into, and the nodes that its next work would follow.
    ///
    /// # Safety
    /// The capture goes on, and nothing else adds to it, whenever the result is used.
    pub unsafe fn captured_graph(&self) -> Result<(Graph, Vec<Node>)> {
        let (raw, last) = self.capture_info()?;
        // SAFETY: the graph is live while the capture goes on, for which the caller vouches.
        let theirs = unsafe { Graph::borrow(self.context(), raw.cast()) };
        let graph = theirs.id;
        let last = last.into_iter().map(|raw| Node { raw, graph }).collect();
        Ok((theirs, last))
    }

    /// Makes the next work that is captured here follow this node of the captured graph, and no other.
    pub fn continue_capture_after(&self, graph: &Graph, node: Node) -> Result<()> {
        /// `CU_STREAM_SET_CAPTURE_DEPENDENCIES`.
        const REPLACE: u32 = 1;
        let mut node = graph.handle(node)?;
        let nodes = ptr::from_mut(&mut node);
        // SAFETY: the stream and the one node are live.
        unsafe {
            call_in!(
                self.context(),
                cuStreamUpdateCaptureDependencies(self.raw, nodes, 1, REPLACE)
            )
        }
    }
}
