//! Recording what is queued on a stream as a graph.

use std::{marker::PhantomData, ptr};

use smallvec::SmallVec;

use super::{Graph, Node};
use crate::{
    Error, Result, Stream,
    capture_mode::CaptureMode,
    context::{call_in, insist_in},
    driver::status,
    log,
    release::Pause,
    sys,
};

/// A capture in progress on this thread. Dropping it ends it, and discards the graph.
///
/// Only this thread is kept from the calls that a capture forbids.
#[derive(Debug)]
pub struct Capture<'s> {
    stream: &'s Stream,
    /// The identity that the graph will have.
    id: u64,
    /// Where the driver's log stood at the start.
    log: Option<sys::CUlogIterator>,
    pause: Option<Pause>,
    /// A blocking stream that is being captured too, and is given no work.
    sentinel: Option<Stream>,
    _mode: Option<CaptureMode>,
    on_this_thread: PhantomData<*const ()>,
}

impl Stream {
    /// Begins to record what is queued here, in place of running it.
    pub fn capture(&self) -> Result<Capture<'_>> {
        let thread_mode = CaptureMode::strict_again(self.context())?;
        let (pause, mut log) = (Pause::new(), 0);
        // SAFETY: it writes one iterator.
        let logs = unsafe { status!(self.context().driver(), cuLogsCurrent(&mut log, 0)) };
        let mode = sys::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL;
        // SAFETY: the handle is live.
        unsafe { call_in!(self.context(), cuStreamBeginCapture(self.raw, mode)) }?;
        Ok(Capture {
            stream: self,
            id: Graph::fresh_id(),
            log: (logs == Ok(sys::CUDA_SUCCESS)).then_some(log),
            pause: Some(pause),
            sentinel: None,
            _mode: thread_mode,
            on_this_thread: PhantomData,
        })
    }

    /// The graph that it is being captured into, and the nodes that its next work would follow.
    pub(super) fn capture_info(&self) -> Result<(sys::CUgraph, SmallVec<[sys::CUgraphNode; 2]>)> {
        let (mut status, id, mut graph) = (0, ptr::null_mut(), ptr::null_mut());
        let (mut last, mut count) = (ptr::null(), 0);
        // SAFETY: the handle is live, and an output that is not wanted may be null.
        unsafe {
            call_in!(
                self.context(),
                cuStreamGetCaptureInfo(
                    self.raw,
                    &mut status,
                    id,
                    &mut graph,
                    &mut last,
                    &mut count
                )
            )
        }?;
        if status != sys::CU_STREAM_CAPTURE_STATUS_ACTIVE {
            return Err(Error::InvalidInput(
                "an earlier call has broken the stream's capture: end it, and begin another".into(),
            ));
        }
        // SAFETY: the driver keeps an array of so many nodes until the next call on the stream.
        Ok((
            graph,
            (0..count).map(|at| unsafe { *last.add(at) }).collect(),
        ))
    }
}

impl<'s> Capture<'s> {
    /// Makes any use of the default stream, which a blocking copy is, fail and break the capture.
    /// That holds for all threads: the driver has no such check for one.
    pub fn close_default_stream(&mut self) -> Result<()> {
        self.capture_sentinel(Stream::blocking(self.stream.context())?)
    }

    /// The same with a [blocking](Stream::blocking) stream that nothing else uses, which saves making one.
    pub fn close_default_stream_with(&mut self, sentinel: &'s Stream) -> Result<()> {
        // SAFETY: the stream outlives the capture, which drops this copy.
        self.capture_sentinel(unsafe { Stream::from_raw(sentinel.context(), sentinel.raw()) })
    }

    fn capture_sentinel(&mut self, sentinel: Stream) -> Result<()> {
        let mode = sys::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL;
        // SAFETY: the handle is live.
        unsafe { call_in!(sentinel.context(), cuStreamBeginCapture(sentinel.raw, mode)) }?;
        self.sentinel = Some(sentinel);
        Ok(())
    }

    /// The nodes that have been recorded so far.
    pub fn nodes(&self) -> Result<Vec<Node>> {
        let (context, (raw, _)) = (self.stream.context(), self.stream.capture_info()?);
        // SAFETY: the graph is live until the capture ends, and only this thread can end it.
        let graph = unsafe { Graph::borrow(context, raw.cast()) };
        let ours = |raw| Node {
            raw,
            graph: self.id,
        };
        Ok(graph.handles(raw)?.into_iter().map(ours).collect())
    }

    /// The node that the stream's next work would follow, if there is exactly one.
    pub fn last_node(&self) -> Result<Option<Node>> {
        let graph = self.id;
        Ok(match self.stream.capture_info()?.1[..] {
            [raw] => Some(Node { raw, graph }),
            _ => None,
        })
    }

    /// Ends it. The error gives the first call of this thread that the capture refused, if the
    /// driver keeps a log (12.9).
    pub fn end(mut self) -> Result<Graph> {
        self.finish()
    }

    fn finish(&mut self) -> Result<Graph> {
        let (context, _pause) = (self.stream.context(), self.pause.take());
        let end = |stream: &Stream| {
            let mut raw = ptr::null_mut();
            // SAFETY: the handle is live, and one handle is written.
            unsafe { insist_in!(context, cuStreamEndCapture(stream.raw, &mut raw)) }?;
            // SAFETY: the new graph is ours.
            Ok(unsafe { Graph::adopt(context, raw.cast()) })
        };
        let watched = self.sentinel.take().as_ref().map(end).transpose();
        let mut ended = end(self.stream).and_then(|graph| watched.map(|_| graph));
        if let (Err(Error::Call { reason, .. }), Some(start)) = (&mut ended, &mut self.log)
            && let Some(first) =
                log::first_refusal(&context.driver().log(Some(start)), log::thread())
        {
            *reason = first;
        }
        let mut graph = ended?;
        graph.id = self.id;
        Ok(graph)
    }
}

impl Drop for Capture<'_> {
    fn drop(&mut self) {
        if self.pause.is_some() {
            drop(self.finish());
        }
    }
}
