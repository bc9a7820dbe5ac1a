//! Hoisting: making a graph's allocations live for good, so that its other nodes can be copied to
//! places that take no allocation nodes. No pointer is touched.
//!
//! An allocation that is ordered after all frees, and never freed, is given the freed addresses
//! again. One launch with all work switched off then leaves it live. The driver does not promise
//! that reuse, so the addresses are checked.
//!
//! The driver joins freed neighbours into one block only if they were freed one after another. So
//! in a graph with parallel branches all blocks are first taken piece by piece, and freed in a row.

use std::{ops::Range, ptr, sync::Arc};

use kerngraph_plan::features::Feature;

use kerngraph_plan::ids::NativeId;
use kerngraph_plan::native::{NativeGraph, NativeNode, NativeWork};

use super::{Dependency, Graph, GraphMemory, Node, describe::raw, exec::Instance};
use crate::{Error, Result, Stream, driver::call, release::Pause};

/// Allocations this close together are kept by one node, so that padding cannot shift the next.
const GAP: u64 = 2 << 20;
/// The driver has been seen to round allocations up to this.
const GRAIN: u64 = 512;
/// How often the addresses that are still missing are asked for.
const ROUNDS: usize = 3;

impl Graph {
    /// Hoists the allocations of a graph that has only kernels, copies, fills and memory nodes, and
    /// waits for that on `stream` (11.6). None of its work runs.
    ///
    /// The result holds the graph's one executable. After the inner error the graph still does what
    /// it did, and can be instantiated. After the outer one it can only be dropped.
    ///
    /// # Safety
    /// `described` is this graph's [description](Self::describe).
    pub unsafe fn hoist(
        &self,
        described: &NativeGraph,
        stream: &Stream,
    ) -> Result<Result<GraphMemory>> {
        self.hoist_in(described, stream, ROUNDS)
    }

    fn hoist_in(
        &self,
        described: &NativeGraph,
        stream: &Stream,
        rounds: usize,
    ) -> Result<Result<GraphMemory>> {
        let driver = self.context.driver();
        if let Err(too_old) = driver.require("hoisting allocations", Feature::DisabledNodes) {
            return Ok(Err(too_old));
        }
        let _entered = self.context.enter()?;
        let mut kept = described.unfreed();
        let (unfreed, used) = (kept.len(), described.allocations().collect::<Vec<_>>());
        let mut tips = self.last_nodes(described);
        let outcome = (|| {
            if used.len() > 1 && has_branches(described) {
                self.join_blocks(described, &mut tips, &used, &kept)?;
            }
            for _ in 0..rounds {
                for range in missing(&used, &kept) {
                    let (node, range) =
                        self.add_live_allocation(described, &tips, range.end - range.start)?;
                    tips = vec![node.into()];
                    kept.push(range);
                }
            }
            if !missing(&used, &kept).is_empty() {
                return Err(Error::InvalidInput(
                    "the driver did not give the same addresses again".into(),
                ));
            }
            // A kernel may run across two allocations, but a copy or a fill may not.
            let whole = |part: &Range<u64>| {
                kept.iter()
                    .any(|by| by.start <= part.start && part.end <= by.end)
            };
            let transfers = |node: &NativeNode| {
                matches!(node.work, NativeWork::Copy(_) | NativeWork::Fill { .. })
            };
            if !used.iter().all(whole) && described.nodes.iter().any(transfers) {
                return Err(Error::InvalidInput(
                    "the driver gave the same addresses again only in parts".into(),
                ));
            }
            self.run_without_work(described, stream)
        })();
        match outcome {
            Ok((maker, waited)) => {
                let (maker, ranges) = (Arc::new(maker), kept);
                let memory = GraphMemory { maker, ranges };
                waited.map(|()| Ok(memory))
            }
            Err(error) => {
                self.add_frees(&mut tips, &kept[unfreed..])?;
                Ok(Err(error))
            }
        }
    }

    /// Allocates all of `used` that is not `live`, and frees it again in a row.
    fn join_blocks(
        &self,
        described: &NativeGraph,
        tips: &mut Vec<Dependency>,
        used: &[Range<u64>],
        live: &[Range<u64>],
    ) -> Result<()> {
        let mut taken = live.to_vec();
        let outcome = (|| {
            // Each piece lies in one free block, so a request of its size needs no new addresses.
            while let Some(bytes) = largest_piece(used, &taken) {
                let (node, got) = self.add_live_allocation(described, tips, bytes)?;
                *tips = vec![node.into()];
                let reused = used.iter().any(|range| range.contains(&got.start));
                taken.push(got);
                if !reused {
                    break;
                }
            }
            Ok(())
        })();
        taken[live.len()..].sort_by_key(|range| range.start);
        self.add_frees(tips, &taken[live.len()..]).and(outcome)
    }

    /// Frees allocations of ours, one after another.
    pub(super) fn add_frees(
        &self,
        tips: &mut Vec<Dependency>,
        ranges: &[Range<u64>],
    ) -> Result<()> {
        for range in ranges {
            let node = self.root().add(tips, |node, first, count| {
                // SAFETY: there are `count` handles, and the address is one that we allocate.
                unsafe {
                    call!(
                        self.context.driver(),
                        cuGraphAddMemFreeNode(node, self.raw, first, count, range.start)
                    )
                }
            })?;
            *tips = vec![node.into()];
        }
        Ok(())
    }

    /// Adds an allocation like the graph's first, and returns where it lies.
    fn add_live_allocation(
        &self,
        described: &NativeGraph,
        after: &[Dependency],
        bytes: u64,
    ) -> Result<(Node, Range<u64>)> {
        let first = described
            .nodes
            .iter()
            .find(|node| matches!(node.work, NativeWork::Allocation(_)));
        let mut params =
            self.allocation_params(first.map_or(ptr::null_mut(), |node| raw(node.handle)))?;
        (params.bytesize, params.dptr) = (bytes as usize, 0);
        let node = self.root().add(after, |node, first, count| {
            // SAFETY: there are `count` handles, and the first node holds what the parameters point to.
            unsafe {
                call!(
                    self.context.driver(),
                    cuGraphAddMemAllocNode(node, self.raw, first, count, &mut params)
                )
            }
        })?;
        Ok((node, params.dptr..params.dptr + bytes))
    }

    /// The inner result is that of the wait: by then the allocations have been made.
    fn run_without_work(
        &self,
        described: &NativeGraph,
        stream: &Stream,
    ) -> Result<(Instance, Result<()>)> {
        let (driver, instance) = (self.context.driver(), Instance::new(self, 0)?);
        for node in &described.nodes {
            if !matches!(
                node.work,
                NativeWork::Empty | NativeWork::Allocation(_) | NativeWork::Free(_)
            ) {
                let node = raw(node.handle);
                // SAFETY: the handles are live. The driver refuses a node that cannot be disabled.
                unsafe { call!(driver, cuGraphNodeSetEnabled(instance.raw, node, 0)) }?;
            }
        }
        // With driver 580 on an H100, launching without this can fault or spoil a later run, if the
        // graph has fills in parallel branches. Another thread's trim would undo it.
        let _no_trim = Pause::new();
        // SAFETY: the handles are live, and no node runs.
        unsafe { call!(driver, cuGraphUpload(instance.raw, stream.raw)) }?;
        stream.synchronize()?;
        // SAFETY: the handles are live, and only memory nodes are left to run.
        unsafe { call!(driver, cuGraphLaunch(instance.raw, stream.raw)) }?;
        // SAFETY: the stream is live.
        let waited = unsafe { call!(driver, cuStreamSynchronize(stream.raw)) };
        Ok((instance, waited))
    }

    /// The nodes that every other ends before. They are all in the graph's outermost level.
    fn last_nodes(&self, described: &NativeGraph) -> Vec<Dependency> {
        let node = |sink: NativeId| Node {
            raw: raw(described.nodes[sink].handle),
            graph: self.id,
        };
        described.sinks().map(|sink| node(sink).into()).collect()
    }
}

/// Whether the nodes are anything but one chain.
fn has_branches(graph: &NativeGraph) -> bool {
    let follows =
        |(at, node): (NativeId, &NativeNode)| node.after.iter().any(|&(from, _)| from + 1 == at);
    !graph.nodes.iter_enumerated().skip(1).all(follows)
}

/// The longest stretch of `used` that is not `taken`, and in which no range begins or ends.
fn largest_piece(used: &[Range<u64>], taken: &[Range<u64>]) -> Option<u64> {
    let mut borders = Vec::new();
    for (kind, ranges) in [used, taken].into_iter().enumerate() {
        for range in ranges {
            borders.extend([
                (range.start, kind, 1),
                (range.end.next_multiple_of(GRAIN), kind, -1),
            ]);
        }
    }
    borders.sort_unstable();
    let mut depth = [0; 2];
    let stretches = borders.windows(2).filter_map(|pair| {
        let ((from, kind, step), to) = (pair[0], pair[1].0);
        depth[kind] += step;
        (depth[0] > 0 && depth[1] == 0 && from < to).then_some(to - from)
    });
    stretches.max()
}

/// The parts of `used` that `kept` does not cover, lowest first, with near neighbours joined.
fn missing(used: &[Range<u64>], kept: &[Range<u64>]) -> Vec<Range<u64>> {
    let mut parts = used.to_vec();
    for hole in kept {
        let sides = |part: Range<u64>| {
            [
                part.start..part.end.min(hole.start),
                part.start.max(hole.end)..part.end,
            ]
        };
        parts = parts
            .into_iter()
            .flat_map(sides)
            .filter(|part| !part.is_empty())
            .collect();
    }
    parts.sort_by_key(|part| part.start);
    let mut joined: Vec<Range<u64>> = Vec::new();
    for part in parts {
        let free = |from: u64| {
            !kept
                .iter()
                .any(|hole| (from..part.start).contains(&hole.start))
        };
        match joined.last_mut() {
            Some(last) if part.start < last.end + GAP && free(last.end) => {
                last.end = last.end.max(part.end)
            }
            _ => joined.push(part),
        }
    }
    joined
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Context, DeviceMemory, Driver, sys};

    impl Graph {
        /// Allocates 4 bytes after `tips`, and returns where they lie.
        pub(crate) fn add_word(&self, tips: &mut Vec<Dependency>) -> Range<u64> {
            let mut params = sys::CUDA_MEM_ALLOC_NODE_PARAMS {
                bytesize: 4,
                ..Default::default()
            };
            params.poolProps.allocType = sys::CU_MEM_ALLOCATION_TYPE_PINNED;
            params.poolProps.location.type_ = sys::CU_MEM_LOCATION_TYPE_DEVICE;
            // SAFETY: there are `count` handles, and the parameters point to nothing.
            let node = self.root().add(tips, |node, first, count| unsafe {
                call!(
                    self.context.driver(),
                    cuGraphAddMemAllocNode(node, self.raw, first, count, &mut params)
                )
            });
            *tips = vec![node.unwrap().into()];
            params.dptr..params.dptr + 4
        }
    }

    #[test]
    fn near_ranges_are_joined_unless_a_live_one_lies_between() {
        let far = 9 * GAP..10 * GAP;
        let used = [
            512..600,
            0..100,
            50..200,
            1024..2048,
            4096..5000,
            far.clone(),
        ];
        assert_eq!(missing(&used, &[]), [0..5000, far.clone()]);
        assert_eq!(
            missing(&used, &[1024..2048, far.clone()]),
            [0..600, 4096..5000]
        );
        assert_eq!(missing(&used, &[0..4500, far]).first(), Some(&(4500..5000)));
    }

    #[test]
    fn pieces_end_at_every_border_and_cover_the_padding() {
        let used = [0..8, 512..4000, 512..1024];
        assert_eq!(largest_piece(&used, &[]), Some(3072));
        assert_eq!(largest_piece(&used, &[0..512, 512..2048]), Some(2048));
        assert_eq!(largest_piece(&used, &[512..1000, 1024..4096]), Some(512));
        assert_eq!(largest_piece(&used, &[0..8, 512..4096]), None);
    }

    /// The driver has always given the addresses again, so this asks for them too seldom.
    #[test]
    #[ignore = "needs a GPU"]
    fn a_graph_whose_addresses_were_not_regained_still_runs() {
        let context = Context::new(&Driver::load(None).unwrap(), 0).unwrap();
        let (stream, graph) = (
            Stream::new(&context).unwrap(),
            Graph::new(&context).unwrap(),
        );
        let result = DeviceMemory::new(&context, 4).unwrap();
        let (root, mut tips, mut got) = (graph.root(), Vec::new(), 0_u32);
        let word = graph.add_word(&mut tips);
        // SAFETY: each node follows the one before, and touches 4 bytes of memory that is live then.
        unsafe {
            let node = root.add_fill(&tips, word.start, 7, 4, 1).unwrap();
            let node = root
                .add_copy(&[node.into()], result.address(), word.start, 4)
                .unwrap();
            graph.add_frees(&mut vec![node.into()], &[word]).unwrap();

            assert!(
                graph
                    .hoist_in(&graph.describe().unwrap(), &stream, 0)
                    .unwrap()
                    .is_err()
            );
            let executable = graph.instantiate().unwrap();
            (0..3).for_each(|_| executable.launch(&stream).unwrap());
            stream
                .copy(
                    (&raw mut got).expose_provenance() as u64,
                    result.address(),
                    4,
                )
                .unwrap();
        }
        stream.synchronize().unwrap();
        assert_eq!(got, 7);
    }
}
