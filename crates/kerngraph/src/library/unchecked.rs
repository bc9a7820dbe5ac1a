//! Checks a library's native graph, and finds where it may go.

use std::sync::Arc;

use kerngraph_driver::{self as driver, Content, NativeGraph, NativeNode, PinnedMemory};
use kerngraph_plan::library::Seat;
use kerngraph_plan::placement::{NodeKind, Place};
use kerngraph_plan::problem::Fault;
use parking_lot::Mutex;

use super::captured_graph::{CaptureStorage, CapturedGraph, StoredGraph, contract, is_work};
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
    ) -> Result<Result<Self, Fault>> {
        let mut nodes = graph.describe().driver_err()?;
        if let Some(fault) = refusal(&nodes, options, may_be_empty) {
            return Ok(Err(fault));
        }
        let mut snapshots = Vec::new();
        for item in nodes
            .items
            .iter_mut()
            .filter(|_| options.pageable == Pageable::Snapshot)
        {
            if let Content::Copy {
                from_pageable: Some(from),
                ..
            } = &item.content
            {
                let snapshot =
                    PinnedMemory::new(context, (from.end - from.start) as usize).driver_err()?;
                // SAFETY: whoever chose a snapshot vouched that the range is still valid. The pinned
                // memory is as long, and the captured graph keeps it.
                unsafe {
                    snapshot
                        .as_ptr()
                        .copy_from_nonoverlapping(pointer(from.start), snapshot.len());
                    graph.redirect(item, snapshot.address()).driver_err()?;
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

    pub fn allocates(&self) -> bool {
        self.nodes.allocations().next().is_some()
    }

    /// Whether it allocates, frees all that, and has nothing that keeps it from being hoisted.
    pub fn has_plain_scratch(&self) -> bool {
        self.allocates()
            && self.is_flat()
            && self.snapshots.is_empty()
            && self.nodes.unbalanced().0.is_empty()
    }

    /// Whether each of its nodes can be copied or left out, and switched off.
    fn is_flat(&self) -> bool {
        let plain = |item: &NativeNode| {
            is_work(item)
                || matches!(
                    item.content,
                    Content::Empty | Content::Allocation(_) | Content::Free(_)
                )
        };
        self.nodes.ordered && self.nodes.items.iter().all(plain)
    }

    /// Makes it a captured graph. `hoist` is the stream to hoist its allocations on, or why they
    /// must stay.
    pub fn prepare(
        self,
        context: &driver::Context,
        hoist: Result<&driver::Stream, &str>,
    ) -> Result<CapturedGraph> {
        let version = context.driver().version().into();
        let unfit = |place: Place| {
            let mut kinds = self.nodes.items.iter().map(kind);
            kinds.find(|&kind| {
                !matches!(kind, NodeKind::Allocation | NodeKind::Free)
                    && !place.admits(kind, version)
            })
        };
        let (in_child, in_body) = (unfit(Place::ClonedChild), unfit(Place::ConditionalBody));
        let memory = match (in_child, hoist) {
            (Some(kind), _) => Err(format!("it holds {kind}")),
            _ if !self.allocates() => match self.graph.is_owned() {
                true => Ok(None),
                // Its owner may destroy it, so only an executable can be kept.
                false => Err("the driver could not copy it".into()),
            },
            _ if !self.is_flat() => {
                Err("it allocates, and has nodes that cannot be switched off".into())
            }
            (_, Err(why)) => Err(format!("it allocates, and {why}")),
            (_, Ok(stream)) => self
                .graph
                .hoist(&self.nodes, stream)
                .driver_err()?
                .map(Some)
                .map_err(|error| match error {
                    driver::Error::Unsupported { needs, .. } => {
                        format!("it allocates, and hoisting that needs CUDA {needs}")
                    }
                    error => format!("its allocations cannot be hoisted: {error}"),
                }),
        };
        let (unfreed, flat) = (self.nodes.unbalanced().0, self.is_flat());
        let leaks = !unfreed.is_empty();
        let array = self
            .nodes
            .items
            .iter()
            .any(|item| matches!(item.content, Content::Copy { array: true, .. }));
        let (seat, items, memory, native) = match memory {
            Ok(memory) => {
                let seat = match in_body {
                    Some(kind) if Place::ConditionalBody.exists(version) => {
                        Seat::Outermost(format!("it holds {kind}"))
                    }
                    _ if array => Seat::Outermost("it copies to or from a CUDA array".into()),
                    _ => Seat::Anywhere,
                };
                (
                    seat,
                    flat.then(|| contract(&self.nodes.items, |_| true)),
                    memory,
                    StoredGraph::Graph(self.graph),
                )
            }
            Err(why) => {
                let executable = self.graph.instantiate_freeing().driver_err()?;
                (
                    Seat::Apart(why),
                    None,
                    None,
                    StoredGraph::Apart(executable, unfreed),
                )
            }
        };
        let storage = Arc::new(CaptureStorage::new(native, memory, self.snapshots));
        Ok(CapturedGraph {
            seat,
            items,
            leaks,
            alone: Mutex::default(),
            storage,
        })
    }
}

fn refusal(nodes: &NativeGraph, options: &CaptureOptions, may_be_empty: bool) -> Option<Fault> {
    if nodes.items.is_empty() && !may_be_empty && !options.allow_empty {
        return Some(Fault::new(
            "recorded nothing, so its work has gone to another stream, and has already run",
            "set the library's stream to the one that the closure gets, or use `on_stream`; if no work is right, use `allow_empty`",
        ));
    }
    if let Some(address) = nodes.unbalanced().1.first() {
        return Some(Fault::new(
            format!(
                "frees the memory at {address:#x}, which it did not allocate, and would free it again at each run"
            ),
            "allocate and free in one step, or use a temporary",
        ));
    }
    nodes.items.iter().find_map(|item| match (&item.content, options.pageable) {
        (_, Pageable::Live) => None,
        (Content::Copy { to_pageable: true, .. }, _) => Some(Fault::new(
            "copies to pageable host memory, and would write there at each run",
            "copy to a pinned buffer (with cuBLAS, use the device pointer mode), or vouch for the memory with `Pageable::Live`",
        )),
        (Content::Copy { from_pageable: Some(from), .. }, Pageable::Refuse) => Some(Fault::new(
            format!("copies {} bytes from pageable host memory, and would read them again at each run", from.end - from.start),
            "copy from a pinned buffer, keep today's contents with `Pageable::Snapshot`, or vouch for the memory with `Pageable::Live`",
        )),
        _ => None,
    })
}

fn kind(item: &NativeNode) -> NodeKind {
    match &item.content {
        Content::Empty => NodeKind::Empty,
        Content::Kernel(kernel) if kernel.cooperative => NodeKind::CooperativeKernel,
        Content::Kernel(_) => NodeKind::Kernel,
        Content::Copy {
            from_pageable: None,
            to_pageable: false,
            ..
        } => NodeKind::Copy,
        Content::Copy { .. } => NodeKind::PageableCopy,
        Content::Fill => NodeKind::Memset,
        Content::Allocation(_) => NodeKind::Allocation,
        Content::Free(_) => NodeKind::Free,
        Content::Host => NodeKind::Host,
        Content::EventRecord => NodeKind::EventRecord,
        Content::EventWait => NodeKind::EventWait,
        Content::MemoryOperation => NodeKind::MemoryOperation,
        Content::Semaphore => NodeKind::Semaphore,
        Content::Conditional => NodeKind::Conditional,
    }
}
