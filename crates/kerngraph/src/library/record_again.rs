//! Records the steps whose values have changed in one capture, which costs much less than one for each.
//!
//! That is done only for steps that were a plain chain of nodes the last time. If one turns out to have
//! another structure now, the capture is discarded, and each step is recorded alone.

use std::sync::Arc;

use kerngraph_plan::capture::{CaptureInfo, Placement};
use kerngraph_plan::native::{NativeGraph, NativeWork};
use rustc_hash::FxHashMap;

use super::ResolvedCall;
use super::captured_graph::{CaptureStorage, CapturedGraph, StoredGraph};
use super::record::{Recorder, end_capture};
use crate::error::Result;

/// One capture of several steps.
pub(crate) struct JointRecording {
    /// A chain. Each step has as many of its nodes as was expected.
    pub nodes: NativeGraph,
    pub storage: Arc<CaptureStorage>,
}

/// The nodes of a step's earlier capture, if its next one can be made together with others.
pub(super) fn expected_nodes<'a>(
    request: &ResolvedCall<'_>,
    earlier: &'a CapturedGraph,
) -> Option<&'a NativeGraph> {
    let options = &request.call.options;
    let is_plain = !(options.warm_up || options.allow_default_stream || options.records_itself())
        && options.stream.is_none()
        && earlier.info.placement == Placement::Anywhere
        && !earlier.storage.has_memory();
    (earlier.info.nodes.as_deref()).filter(|it| is_plain && !it.nodes.is_empty() && it.is_chain())
}

impl Recorder<'_> {
    /// `None` if the requests must be recorded alone. The error is the failure of a closure.
    pub fn record_jointly(
        &self,
        requests: &[&ResolvedCall<'_>],
        expected: &[&NativeGraph],
    ) -> Result<Option<JointRecording>> {
        let (_turn, _current) = (self.lane.lock(), self.context.enter());
        let stream = self.lane.stream(self.device);
        stream.accept(self.device)?;
        let (Ok(sentinel), Ok(mut capture)) =
            (self.lane.sentinel(self.context), stream.cuda()?.capture())
        else {
            return Ok(None);
        };
        if capture.close_default_stream_with(sentinel).is_err() {
            return Ok(None);
        }
        let mut ends = Vec::with_capacity(requests.len());
        for request in requests {
            match (request.enqueue(&stream), capture.last_node()) {
                (Ok(()), Ok(Some(last))) => ends.push(last.handle()),
                (enqueued, _) => {
                    return end_capture(request, &stream, capture, enqueued).map(|_| None);
                }
            }
        }
        let nodes = expected.iter().flat_map(|graph| &graph.nodes);
        let known = FxHashMap::from_iter(nodes.filter_map(|node| match &node.work {
            NativeWork::Kernel(kernel) => Some((kernel.function, kernel)),
            _ => None,
        }));
        let Ok(graph) = capture.end() else {
            return Ok(None);
        };
        // SAFETY: the kernels are those of captures that are still in use, so they are still loaded.
        let described = unsafe { graph.describe_knowing(&known) };
        let is_as_expected = |all: &NativeGraph| {
            let mut count = 0;
            let ends_in_place = |(&end, step): (&usize, &&NativeGraph)| {
                count += step.nodes.len();
                (all.nodes.raw.get(count - 1)).is_some_and(|last| last.handle == end)
            };
            ends.iter().zip(expected).all(ends_in_place)
                && count == all.nodes.len()
                && !all.edges_unknown
                && all.is_chain()
        };
        let storage = CaptureStorage::new(StoredGraph::Graph(graph), None, Vec::new());
        let storage = Arc::new(storage);
        let nodes = described.ok().filter(is_as_expected);
        Ok(nodes.map(|nodes| JointRecording { nodes, storage }))
    }
}

impl JointRecording {
    /// A captured graph for each step, if each has the expected structure.
    pub(super) fn split(self, expected: &[&NativeGraph]) -> Option<Vec<CapturedGraph>> {
        let (mut nodes, mut start) = (self.nodes.nodes.into_iter(), 0);
        let of_step = |expected: &&NativeGraph| {
            let mut piece = NativeGraph::default();
            piece.nodes.raw.reserve_exact(expected.nodes.len());
            for mut node in nodes.by_ref().take(expected.nodes.len()) {
                node.after.retain(|(from, _)| *from >= start);
                node.after.iter_mut().for_each(|(from, _)| *from -= start);
                piece.nodes.push(node);
            }
            start += piece.nodes.len();
            let info = CaptureInfo {
                placement: Placement::Anywhere,
                nodes: Some(piece.has_structure_of(expected).then(|| Arc::new(piece))?),
                launches: None,
            };
            Some(CapturedGraph::new(info, false, self.storage.clone()))
        };
        expected.iter().map(of_step).collect()
    }
}
