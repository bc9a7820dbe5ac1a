//! Checks a library's native graph, and finds where it may go.

use std::sync::Arc;

use kerngraph_driver::{self as driver, Content, Item, PinnedMemory, Survey};
use kerngraph_plan::library::Seat;
use kerngraph_plan::placement::{NodeKind, Place};
use kerngraph_plan::problem::Fault;
use parking_lot::Mutex;

use super::piece::{Native, Piece, Source, contract, is_work};
use crate::build::capture::{CaptureOptions, Pageable};
use crate::device::memory::pointer;
use crate::error::{Ours, Result};

/// A graph as it came from a capture or an import, with nothing in it that is refused.
#[derive(Debug)]
pub(super) struct Raw {
    pub graph: driver::Graph,
    pub survey: Survey,
    snapshots: Vec<PinnedMemory>,
}

impl Raw {
    /// The inner error is a mistake of the user's.
    pub fn new(
        context: &driver::Context,
        graph: driver::Graph,
        options: &CaptureOptions,
        may_be_empty: bool,
    ) -> Result<Result<Self, Fault>> {
        let mut survey = graph.survey().ours()?;
        if let Some(fault) = refusal(&survey, options, may_be_empty) {
            return Ok(Err(fault));
        }
        let mut snapshots = Vec::new();
        for item in survey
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
                    PinnedMemory::new(context, (from.end - from.start) as usize).ours()?;
                // SAFETY: whoever chose a snapshot vouched that the range is still valid. The pinned
                // memory is as long, and the piece keeps it.
                unsafe {
                    snapshot
                        .as_ptr()
                        .copy_from_nonoverlapping(pointer(from.start), snapshot.len());
                    graph.redirect(item, snapshot.address()).ours()?;
                }
                snapshots.push(snapshot);
            }
        }
        Ok(Ok(Self {
            graph,
            survey,
            snapshots,
        }))
    }

    pub fn allocates(&self) -> bool {
        self.survey.allocations().next().is_some()
    }

    /// Whether it allocates, frees all that, and has nothing that keeps it from being hoisted.
    pub fn has_plain_scratch(&self) -> bool {
        self.allocates()
            && self.is_flat()
            && self.snapshots.is_empty()
            && self.survey.unbalanced().0.is_empty()
    }

    /// Whether each of its nodes can be copied or left out, and switched off.
    fn is_flat(&self) -> bool {
        let plain = |item: &Item| {
            is_work(item)
                || matches!(
                    item.content,
                    Content::Empty | Content::Allocation(_) | Content::Free(_)
                )
        };
        self.survey.ordered && self.survey.items.iter().all(plain)
    }

    /// Makes it a piece. `hoist` is the stream to hoist its allocations on, or why they must stay.
    pub fn prepare(
        self,
        context: &driver::Context,
        hoist: Result<&driver::Stream, &str>,
    ) -> Result<Piece> {
        let version = context.driver().version();
        let unfit = |place: Place| {
            let mut kinds = self.survey.items.iter().map(kind);
            kinds.find(|&kind| {
                !matches!(kind, NodeKind::Allocation | NodeKind::Free)
                    && !place.admits(kind, (version.major, version.minor))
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
                .hoist(&self.survey, stream)
                .ours()?
                .map(Some)
                .map_err(|error| match error {
                    driver::Error::Unsupported { needs, .. } => {
                        format!("it allocates, and hoisting that needs CUDA {needs}")
                    }
                    error => format!("its allocations cannot be hoisted: {error}"),
                }),
        };
        let (unfreed, flat) = (self.survey.unbalanced().0, self.is_flat());
        let leaks = !unfreed.is_empty();
        let array = self
            .survey
            .items
            .iter()
            .any(|item| matches!(item.content, Content::Copy { array: true, .. }));
        let (seat, items, memory, native) = match memory {
            Ok(memory) => {
                let seat = match in_body {
                    Some(kind) if Place::ConditionalBody.exists((version.major, version.minor)) => {
                        Seat::Outermost(format!("it holds {kind}"))
                    }
                    _ if array => Seat::Outermost("it copies to or from a CUDA array".into()),
                    _ => Seat::Anywhere,
                };
                (
                    seat,
                    flat.then(|| contract(&self.survey.items, |_| true)),
                    memory,
                    Native::Graph(self.graph),
                )
            }
            Err(why) => {
                let executable = self.graph.instantiate_freeing().ours()?;
                (
                    Seat::Apart(why),
                    None,
                    None,
                    Native::Apart(executable, unfreed),
                )
            }
        };
        let source = Arc::new(Source::new(native, memory, self.snapshots));
        Ok(Piece {
            seat,
            items,
            leaks,
            alone: Mutex::default(),
            source,
        })
    }
}

fn refusal(survey: &Survey, options: &CaptureOptions, may_be_empty: bool) -> Option<Fault> {
    if survey.items.is_empty() && !may_be_empty && !options.allow_empty {
        return Some(Fault::new(
            "recorded nothing, so its work has gone to another stream, and has already run",
            "set the library's stream to the one that the closure gets, or use `on_stream`; if no work is right, use `allow_empty`",
        ));
    }
    if let Some(address) = survey.unbalanced().1.first() {
        return Some(Fault::new(
            format!(
                "frees the memory at {address:#x}, which it did not allocate, and would free it again at each run"
            ),
            "allocate and free in one step, or use a temporary",
        ));
    }
    survey.items.iter().find_map(|item| match (&item.content, options.pageable) {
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

fn kind(item: &Item) -> NodeKind {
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
