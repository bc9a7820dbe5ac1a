//! Reads a library's native graph, refuses what can never be right, and does with its allocations
//! what the planner decides.

use std::sync::Arc;

use kerngraph_driver::{self as driver, PinnedMemory};
use kerngraph_plan::Target;
use kerngraph_plan::capture::{CaptureInfo, MemoryPlan, Ownership, memory_plan};
use kerngraph_plan::diagnostic::Diagnostic;
use kerngraph_plan::native::{NativeCopy, NativeGraph, NativeWork};
use kerngraph_plan::reason::{KeptAllocations, Standalone};

use super::captured_graph::{CaptureStorage, CapturedGraph, StoredGraph};
use super::options::{CaptureOptions, Pageable};
use crate::device::memory::pointer;
use crate::error::{MapDriverError, Result};

/// A graph as it came from a capture or an import. It holds nothing that is refused outright, but
/// where it may go has not been checked yet.
#[derive(Debug)]
pub(super) struct UncheckedCapture {
    pub graph: driver::Graph,
    pub nodes: NativeGraph,
    snapshots: Vec<PinnedMemory>,
}

impl UncheckedCapture {
    /// The inner error is a mistake of the user's.
    pub fn new(
        context: &driver::Context,
        graph: driver::Graph,
        options: &CaptureOptions,
        may_be_empty: bool,
    ) -> Result<Result<Self, Diagnostic>> {
        let mut nodes = graph.describe().driver_err()?;
        tracing::trace!("a library's graph:\n{nodes}");
        if let Some(diagnostic) = refusal(&nodes, options, may_be_empty) {
            return Ok(Err(diagnostic));
        }
        let mut snapshots = Vec::new();
        for node in nodes
            .nodes
            .iter_mut()
            .filter(|_| options.pageable == Pageable::Snapshot)
        {
            if let NativeWork::Copy(NativeCopy {
                from_pageable: Some(from),
                ..
            }) = &node.work
            {
                let snapshot =
                    PinnedMemory::new(context, (from.end - from.start) as usize).driver_err()?;
                // SAFETY: whoever chose a snapshot vouched that the range is still valid. The pinned
                // memory is as long, and the captured graph keeps it. The node is this graph's.
                unsafe {
                    snapshot
                        .as_ptr()
                        .copy_from_nonoverlapping(pointer(from.start), snapshot.len());
                    graph.redirect(node, snapshot.address()).driver_err()?;
                }
                snapshots.push(snapshot);
            }
        }
        Ok(Ok(Self {
            graph,
            nodes,
            snapshots,
        }))
    }

    fn memory_plan(&self, may_hoist: bool, target: &Target) -> Result<MemoryPlan, Standalone> {
        let ownership = if self.graph.is_owned() {
            Ownership::Owned
        } else {
            Ownership::Borrowed
        };
        memory_plan(&self.nodes, ownership, may_hoist, target)
    }

    /// Whether its allocations are to be hoisted, and are only scratch memory that it frees again.
    pub fn has_plain_scratch(&self, may_hoist: bool, target: &Target) -> bool {
        self.memory_plan(may_hoist, target) == Ok(MemoryPlan::Hoist)
            && self.snapshots.is_empty()
            && self.nodes.unfreed().is_empty()
    }

    /// Makes it a captured graph. If its allocations are hoisted, that is waited for on `stream`.
    pub fn prepare(
        self,
        may_hoist: bool,
        target: &Target,
        stream: &driver::Stream,
    ) -> Result<CapturedGraph> {
        let (mut memory, mut hoisted) = (self.memory_plan(may_hoist, target), None);
        if memory == Ok(MemoryPlan::Hoist) {
            // SAFETY: the nodes are this graph's description.
            match unsafe { self.graph.hoist(&self.nodes, stream) }.driver_err()? {
                Ok(allocations) => hoisted = Some(allocations),
                Err(error) => {
                    memory = Err(Standalone::Allocates(KeptAllocations::Failed(
                        error.to_string().into(),
                    )))
                }
            }
        }
        let unfreed = self.nodes.unfreed();
        let leaks = !unfreed.is_empty();
        let stored = match memory {
            Ok(_) => StoredGraph::Graph(self.graph),
            Err(_) => {
                StoredGraph::Standalone(self.graph.instantiate_freeing().driver_err()?, unfreed)
            }
        };
        let storage = Arc::new(CaptureStorage::new(stored, hoisted, self.snapshots));
        Ok(CapturedGraph::new(
            CaptureInfo::new(&self.nodes, memory, target),
            leaks,
            storage,
        ))
    }
}

fn refusal(
    described: &NativeGraph,
    options: &CaptureOptions,
    may_be_empty: bool,
) -> Option<Diagnostic> {
    if described.nodes.is_empty() && !may_be_empty && !options.allow_empty {
        return Some(Diagnostic::new(
            "recorded nothing, so its work has gone to another stream, and has already run",
            "set the library's stream to the one that the closure gets, or use `on_stream`; if no work is right, use `allow_empty`",
        ));
    }
    if let Some(address) = described.foreign_frees().first() {
        return Some(Diagnostic::new(
            format!(
                "frees the memory at {address:#x}, which it did not allocate, and would free it again at each run"
            ),
            "allocate and free in one step, or use a temporary",
        ));
    }
    described.nodes.iter().find_map(|node| match (&node.work, options.pageable) {
        (_, Pageable::Live) => None,
        (NativeWork::Copy(NativeCopy { to_pageable: true, .. }), _) => Some(Diagnostic::new(
            "copies to pageable host memory, and would write there at each run",
            "copy to a pinned buffer (with cuBLAS, use the device pointer mode), or vouch for the memory with `Pageable::Live`",
        )),
        (NativeWork::Copy(NativeCopy { from_pageable: Some(from), .. }), Pageable::Refuse) => Some(Diagnostic::new(
            format!("copies {} bytes from pageable host memory, and would read them again at each run", from.end - from.start),
            "copy from a pinned buffer, keep today's contents with `Pageable::Snapshot`, or vouch for the memory with `Pageable::Live`",
        )),
        _ => None,
    })
}
