//! Reading a graph that was made elsewhere.

use std::{ops::Range, ptr};

use kerngraph_plan::{
    ids::NativeId,
    native::{EdgeData, NativeCopy, NativeGraph, NativeKernel, NativeNode, NativeWork},
    placement::NodeKind,
};

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::{Graph, kernel_node::Signatures};
use crate::{
    Error, MemoryKind, Result,
    context::call_in,
    driver::{call, status},
    sys,
};

/// The most child graphs inside one another.
const DEPTH: usize = 64;

struct Reading<'a> {
    graph: NativeGraph,
    signatures: Signatures<'a>,
}

impl Graph {
    /// Its nodes and edges as plain data.
    pub fn describe(&self) -> Result<NativeGraph> {
        // SAFETY: no kernel is given.
        unsafe { self.describe_knowing(&FxHashMap::default()) }
    }

    /// As [`describe`](Self::describe), without asking for the names and parameters of the `known`
    /// functions again.
    ///
    /// # Safety
    /// Each kernel is from a description, is listed under its function, and has stayed loaded since.
    pub unsafe fn describe_knowing(
        &self,
        known: &FxHashMap<usize, &NativeKernel>,
    ) -> Result<NativeGraph> {
        let _entered = self.context.enter()?;
        let mut reading = Reading {
            graph: NativeGraph::default(),
            signatures: Signatures::new(known),
        };
        self.describe_level(self.raw, None, 0, &mut reading)?;
        let mut graph = reading.graph;
        // The driver knows nothing of a graph's own allocations until it has run.
        let own: Vec<_> = graph.allocations().collect();
        let kind = |address| match own.iter().any(|range| range.contains(&address)) {
            true => Ok(MemoryKind::Device),
            false => self.context.memory_kind(address),
        };
        let is_pageable = |address| kind(address).map(|kind| kind == MemoryKind::Pageable);
        let is_on_device = |address| kind(address).map(|kind| kind == MemoryKind::Device);
        for node in &mut graph.nodes {
            if let NativeWork::Copy(copy) = &mut node.work {
                let params = self.copy_params(raw(node.handle))?;
                *copy = NativeCopy {
                    bytes: (params.WidthInBytes * params.Height.max(1) * params.Depth.max(1))
                        as u64,
                    array: [params.srcMemoryType, params.dstMemoryType]
                        .contains(&sys::CU_MEMORYTYPE_ARRAY),
                    to_pageable: destination(&params)
                        .map_or(Ok(false), |to| is_pageable(to.start))?,
                    from_pageable: match source(&params) {
                        Some(from) if is_pageable(from.start)? => Some(from),
                        _ => None,
                    },
                    on_device: match linear_ends(&params) {
                        Some(ends) if is_on_device(ends[0])? && is_on_device(ends[1])? => {
                            Some(ends)
                        }
                        _ => None,
                    },
                };
            }
            self.note_priority(node);
        }
        Ok(graph)
    }

    /// A graph must be instantiated with a flag if a kernel in it has a priority of its own.
    pub(super) fn note_priority(&self, node: &NativeNode) {
        if let NativeWork::Kernel(kernel) = &node.work
            && kernel
                .attributes
                .is_some_and(|attributes| attributes.priority != 0)
        {
            self.prioritised.set(true);
        }
    }

    /// Adds the nodes of one graph, whose first nodes follow `entry`. Returns its last.
    fn describe_level(
        &self,
        graph: sys::CUgraph,
        entry: Option<NativeId>,
        depth: usize,
        reading: &mut Reading<'_>,
    ) -> Result<Vec<NativeId>> {
        if depth > DEPTH {
            return Err(Error::InvalidInput(format!(
                "its child graphs are nested more than {DEPTH} deep: flatten them"
            )));
        }
        let handles = self.handles(graph)?;
        reading.graph.nodes.raw.reserve(handles.len());
        let index: FxHashMap<_, _> = handles
            .iter()
            .zip(0..)
            .map(|(&raw, at)| (raw, at))
            .collect();
        let mut before = vec![SmallVec::<[_; 2]>::new(); handles.len()];
        let mut dependents = vec![SmallVec::<[_; 2]>::new(); handles.len()];
        let edges = self.edges(graph)?;
        reading.graph.edges_unknown |= edges.is_none();
        for (from, to, edge) in edges.into_iter().flatten() {
            if let Some((&from, &to)) = index.get(&from).zip(index.get(&to)) {
                let (from, to): (usize, usize) = (from, to);
                before[to].push((from, edge));
                dependents[from].push(to);
            }
        }
        let mut waiting: Vec<_> = before.iter().map(SmallVec::len).collect();
        let mut ready: Vec<_> = (0..handles.len())
            .rev()
            .filter(|&at| waiting[at] == 0)
            .collect();
        let (mut placed, mut last, mut done) =
            (vec![NativeId::new(0); handles.len()], Vec::new(), 0);
        while let Some(at) = ready.pop() {
            let handle = handles[at].expose_provenance();
            let mut after: SmallVec<_> = before[at]
                .iter()
                .map(|&(from, edge)| (placed[from], edge))
                .collect();
            after.extend(
                entry
                    .filter(|_| after.is_empty())
                    .map(|entry| (entry, EdgeData::default())),
            );
            let (work, child) = self.work(handles[at], reading)?;
            placed[at] = reading.graph.nodes.push(NativeNode {
                handle,
                work,
                after,
            });
            if let Some(child) = child {
                let ends = self.describe_level(child, Some(placed[at]), depth + 1, reading)?;
                if !ends.is_empty() {
                    let after = ends
                        .into_iter()
                        .map(|end| (end, EdgeData::default()))
                        .collect();
                    let work = NativeWork::Empty;
                    placed[at] = reading.graph.nodes.push(NativeNode {
                        handle,
                        work,
                        after,
                    });
                }
            }
            // A node whose dependents may start before it has finished is among the last too.
            let ends = |&next: &usize| before[next].contains(&(at, EdgeData::default()));
            last.extend((!dependents[at].iter().any(ends)).then_some(placed[at]));
            for &next in dependents[at].iter().rev() {
                waiting[next] -= 1;
                ready.extend((waiting[next] == 0).then_some(next));
            }
            done += 1;
        }
        if done < handles.len() {
            return Err(Error::InvalidInput(
                "its edges form a cycle: remove one".into(),
            ));
        }
        Ok(last)
    }

    pub(super) fn handles(&self, graph: sys::CUgraph) -> Result<Vec<sys::CUgraphNode>> {
        let mut count = 0;
        // SAFETY: the graph is live, and with no array only the count is written.
        unsafe {
            call_in!(
                &self.context,
                cuGraphGetNodes(graph, ptr::null_mut(), &mut count)
            )
        }?;
        let mut handles = vec![ptr::null_mut(); count];
        if count > 0 {
            // SAFETY: there is room for `count` handles.
            unsafe {
                call_in!(
                    &self.context,
                    cuGraphGetNodes(graph, handles.as_mut_ptr(), &mut count)
                )
            }?;
        }
        Ok(handles)
    }

    /// `None` if some edges have data, which the driver is too old to give.
    fn edges(
        &self,
        graph: sys::CUgraph,
    ) -> Result<Option<Vec<(sys::CUgraphNode, sys::CUgraphNode, EdgeData)>>> {
        let driver = self.context.driver();
        let query = |from, to, data, count: &mut usize| {
            // SAFETY: the graph is live, and each array is null or has room for `count` entries.
            let code = unsafe {
                status!(driver, cuGraphGetEdges_v2(graph, from, to, data, count))
                    .or_else(|_| status!(driver, cuGraphGetEdges(graph, from, to, count)))
            }?;
            driver.answer("cuGraphGetEdges", code, sys::CUDA_ERROR_LOSSY_QUERY)
        };
        let mut count = 0;
        if !query(
            ptr::null_mut(),
            ptr::null_mut(),
            ptr::null_mut(),
            &mut count,
        )? {
            return Ok(None);
        }
        let (mut from, mut to) = (vec![ptr::null_mut(); count], vec![ptr::null_mut(); count]);
        let mut data = vec![sys::CUgraphEdgeData::default(); count];
        if count > 0
            && !query(
                from.as_mut_ptr(),
                to.as_mut_ptr(),
                data.as_mut_ptr(),
                &mut count,
            )?
        {
            return Ok(None);
        }
        let edges = data
            .iter()
            .map(|data| EdgeData([data.from_port, data.to_port, data.type_]));
        Ok(Some(
            from.into_iter()
                .zip(to)
                .zip(edges)
                .map(|((from, to), edge)| (from, to, edge))
                .collect(),
        ))
    }

    /// What a node does, and the graph in it if it is a child graph node.
    fn work(
        &self,
        node: sys::CUgraphNode,
        reading: &mut Reading<'_>,
    ) -> Result<(NativeWork, Option<sys::CUgraph>)> {
        let (driver, mut kind) = (self.context.driver(), 0);
        // SAFETY: the node is live, and one type is written.
        unsafe { call!(driver, cuGraphNodeGetType(node, &mut kind)) }?;
        let work = match kind {
            sys::CU_GRAPH_NODE_TYPE_GRAPH => {
                let mut child = ptr::null_mut();
                // SAFETY: the node is of this kind, and one handle is written.
                unsafe { call!(driver, cuGraphChildGraphNodeGetGraph(node, &mut child)) }?;
                return Ok((NativeWork::Empty, Some(child)));
            }
            sys::CU_GRAPH_NODE_TYPE_EMPTY => NativeWork::Empty,
            sys::CU_GRAPH_NODE_TYPE_KERNEL => {
                NativeWork::Kernel(self.kernel(node, &mut reading.signatures)?)
            }
            // What kind of memory it copies is asked once all allocations are known.
            sys::CU_GRAPH_NODE_TYPE_MEMCPY => NativeWork::Copy(NativeCopy::default()),
            sys::CU_GRAPH_NODE_TYPE_MEMSET => {
                let params = self.fill_params(node)?;
                let elements = (params.width * params.height.max(1)) as u64;
                NativeWork::Fill {
                    address: params.dst,
                    bytes: elements * u64::from(params.elementSize),
                    pattern: (params.height <= 1).then(|| match params.elementSize {
                        1 => (params.value & 0xff) * 0x0101_0101,
                        2 => (params.value & 0xffff) * 0x0001_0001,
                        _ => params.value,
                    }),
                }
            }
            sys::CU_GRAPH_NODE_TYPE_MEM_ALLOC => {
                let params = self.allocation_params(node)?;
                NativeWork::Allocation(params.dptr..params.dptr + params.bytesize as u64)
            }
            sys::CU_GRAPH_NODE_TYPE_MEM_FREE => {
                let mut address = 0;
                // SAFETY: the node is of this kind, and one address is written.
                unsafe { call!(driver, cuGraphMemFreeNodeGetParams(node, &mut address)) }?;
                NativeWork::Free(address)
            }
            other => NativeWork::Other(other_kind(other)),
        };
        Ok((work, None))
    }

    /// Makes a copy read from memory that starts at `address`, in place of its pageable range.
    ///
    /// # Safety
    /// The node is from this graph's [description](Self::describe). `address` is pinned memory of the
    /// range's length, and stays valid for every run.
    pub unsafe fn redirect(&self, node: &mut NativeNode, address: u64) -> Result<()> {
        if let NativeWork::Copy(copy) = &mut node.work {
            let mut params = self.copy_params(raw(node.handle))?;
            (params.srcHost, params.srcDevice) =
                (ptr::with_exposed_provenance(address as usize), address);
            (params.srcXInBytes, params.srcY, params.srcZ) = (0, 0, 0);
            // SAFETY: the node is a copy's, and the caller vouches for the memory.
            unsafe {
                call_in!(
                    &self.context,
                    cuGraphMemcpyNodeSetParams(raw(node.handle), &params)
                )
            }?;
            copy.from_pageable = None;
        }
        Ok(())
    }

    pub(super) fn copy_params(&self, node: sys::CUgraphNode) -> Result<sys::CUDA_MEMCPY3D_v2> {
        let mut params = Default::default();
        // SAFETY: as for a kernel.
        unsafe { call_in!(&self.context, cuGraphMemcpyNodeGetParams(node, &mut params)) }?;
        Ok(params)
    }

    pub(super) fn fill_params(
        &self,
        node: sys::CUgraphNode,
    ) -> Result<sys::CUDA_MEMSET_NODE_PARAMS_v1> {
        let mut params = Default::default();
        // SAFETY: as for a kernel.
        unsafe { call_in!(&self.context, cuGraphMemsetNodeGetParams(node, &mut params)) }?;
        Ok(params)
    }

    pub(super) fn allocation_params(
        &self,
        node: sys::CUgraphNode,
    ) -> Result<sys::CUDA_MEM_ALLOC_NODE_PARAMS> {
        let mut params = Default::default();
        // SAFETY: as for a kernel.
        unsafe {
            call_in!(
                &self.context,
                cuGraphMemAllocNodeGetParams(node, &mut params)
            )
        }?;
        Ok(params)
    }
}

/// The `CUgraphNode` that a [`NativeNode::handle`] stands for.
pub(super) fn raw(handle: usize) -> sys::CUgraphNode {
    ptr::with_exposed_provenance_mut(handle)
}

/// The kind of a node of which nothing else is read.
fn other_kind(kind: sys::CUgraphNodeType) -> NodeKind {
    match kind {
        sys::CU_GRAPH_NODE_TYPE_HOST => NodeKind::Host,
        sys::CU_GRAPH_NODE_TYPE_EVENT_RECORD => NodeKind::EventRecord,
        sys::CU_GRAPH_NODE_TYPE_WAIT_EVENT => NodeKind::EventWait,
        sys::CU_GRAPH_NODE_TYPE_BATCH_MEM_OP => NodeKind::MemoryOperation,
        sys::CU_GRAPH_NODE_TYPE_EXT_SEMAS_SIGNAL | sys::CU_GRAPH_NODE_TYPE_EXT_SEMAS_WAIT => {
            NodeKind::Semaphore
        }
        sys::CU_GRAPH_NODE_TYPE_CONDITIONAL => NodeKind::Conditional,
        _ => NodeKind::Unknown,
    }
}

/// The memory that a copy reads, from its first byte to its last, if that can be the host's.
fn source(copy: &sys::CUDA_MEMCPY3D_v2) -> Option<Range<u64>> {
    let base = host_side(copy.srcMemoryType, copy.srcHost.addr(), copy.srcDevice)?;
    Some(extent(
        copy,
        base,
        [copy.srcXInBytes, copy.srcY, copy.srcZ],
        [copy.srcPitch, copy.srcHeight],
    ))
}

fn destination(copy: &sys::CUDA_MEMCPY3D_v2) -> Option<Range<u64>> {
    let base = host_side(copy.dstMemoryType, copy.dstHost.addr(), copy.dstDevice)?;
    Some(extent(
        copy,
        base,
        [copy.dstXInBytes, copy.dstY, copy.dstZ],
        [copy.dstPitch, copy.dstHeight],
    ))
}

/// The destination and the source of a copy of one row between two addresses.
fn linear_ends(copy: &sys::CUDA_MEMCPY3D_v2) -> Option<[u64; 2]> {
    let has_address = |kind| matches!(kind, sys::CU_MEMORYTYPE_DEVICE | sys::CU_MEMORYTYPE_UNIFIED);
    (has_address(copy.dstMemoryType)
        && has_address(copy.srcMemoryType)
        && copy.Height.max(copy.Depth) <= 1
        && [copy.srcY, copy.srcZ, copy.dstY, copy.dstZ] == [0; 4])
        .then(|| {
            [
                copy.dstDevice + copy.dstXInBytes as u64,
                copy.srcDevice + copy.srcXInBytes as u64,
            ]
        })
}

fn host_side(kind: sys::CUmemorytype, host: usize, unified: u64) -> Option<u64> {
    match kind {
        sys::CU_MEMORYTYPE_HOST => Some(host as u64),
        sys::CU_MEMORYTYPE_UNIFIED => Some(unified),
        _ => None,
    }
}

fn extent(
    copy: &sys::CUDA_MEMCPY3D_v2,
    base: u64,
    [x, y, z]: [usize; 3],
    [pitch, height]: [usize; 2],
) -> Range<u64> {
    let offset = |x: usize, y: usize, z: usize| (x + pitch * (y + height * z)) as u64;
    let start = base + offset(x, y, z);
    start
        ..start
            + offset(
                copy.WidthInBytes,
                copy.Height.saturating_sub(1),
                copy.Depth.saturating_sub(1),
            )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kind_of_node_that_is_newer_than_this_code_is_not_taken_for_another() {
        assert_eq!(
            other_kind(sys::CU_GRAPH_NODE_TYPE_CONDITIONAL),
            NodeKind::Conditional
        );
        for newer in 1..4 {
            assert_eq!(
                other_kind(sys::CU_GRAPH_NODE_TYPE_CONDITIONAL + newer),
                NodeKind::Unknown
            );
        }
    }
}
