//! Reading a graph that was made elsewhere.

use std::{collections::HashMap, ops::Range, ptr};

use kerngraph_plan::features::Feature;

use super::{Graph, Node};
use crate::{
    Error, MemoryKind, Result,
    context::call_in,
    driver::{call, owned_text, status},
    sys,
};

/// The most child graphs inside one another.
const DEPTH: usize = 64;

/// The nodes of a graph and of its child graphs, each after all that it depends on.
#[derive(Debug)]
pub struct NativeGraph {
    /// A child graph has become its nodes, between two empty ones.
    pub items: Vec<NativeNode>,
    /// False if the graph has edges of a kind that the capped driver cannot report. Then no item
    /// has any, and the items are in no order.
    pub ordered: bool,
}

/// One node of a [`NativeGraph`].
#[derive(Clone, Debug)]
pub struct NativeNode {
    /// Its handle.
    pub node: Node,
    /// What it does.
    pub content: Content,
    /// The earlier items that it depends on.
    pub after: Vec<(usize, Edge)>,
}

/// The ports and the type of an edge.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Edge(pub(super) [u8; 3]);

impl Edge {
    /// Whether the later node simply waits for the earlier to finish.
    pub fn is_ordinary(self) -> bool {
        self == Self::default()
    }
}

/// What a node does.
#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Content {
    Empty,
    Kernel(KernelNode),
    Copy {
        /// The pageable host memory that it reads, if any.
        from_pageable: Option<Range<u64>>,
        to_pageable: bool,
        /// An end is a CUDA array.
        array: bool,
    },
    Fill,
    Allocation(Range<u64>),
    Free(u64),
    Host,
    EventRecord,
    EventWait,
    MemoryOperation,
    Semaphore,
    /// A conditional node, or a kind that is newer than this code.
    Conditional,
}

/// What an update of a kernel node must leave as it is.
#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct KernelNode {
    pub(super) function: usize,
    /// Zeros if it has none.
    pub cluster: [u32; 3],
    pub preferred_cluster: [u32; 3],
    pub cooperative: bool,
    pub priority: i32,
}

impl Graph {
    /// Lists its nodes.
    pub fn describe(&self) -> Result<NativeGraph> {
        let _entered = self.context.enter()?;
        let mut nodes = NativeGraph {
            items: Vec::new(),
            ordered: true,
        };
        self.describe_level(self.raw, None, 0, &mut nodes)?;
        // The driver knows nothing of a graph's own allocations until it has run.
        let own: Vec<_> = nodes.allocations().collect();
        let is_pageable = |address| -> Result<bool> {
            Ok(!own.iter().any(|range| range.contains(&address))
                && self.context.memory_kind(address)? == MemoryKind::Pageable)
        };
        for item in &mut nodes.items {
            if matches!(&item.content, Content::Kernel(kernel) if kernel.priority != 0) {
                self.prioritised.set(true);
            }
            if let Content::Copy { .. } = item.content {
                let copy = self.copy_params(item.node)?;
                let [from, to] = [source(&copy), destination(&copy)];
                item.content = Content::Copy {
                    array: [copy.srcMemoryType, copy.dstMemoryType]
                        .contains(&sys::CU_MEMORYTYPE_ARRAY),
                    to_pageable: to.map_or(Ok(false), |to| is_pageable(to.start))?,
                    from_pageable: match from {
                        Some(from) if is_pageable(from.start)? => Some(from),
                        _ => None,
                    },
                };
            }
        }
        Ok(nodes)
    }

    /// Adds the nodes of one graph, whose first nodes follow the item `entry`. Returns its last.
    fn describe_level(
        &self,
        graph: sys::CUgraph,
        entry: Option<usize>,
        depth: usize,
        nodes: &mut NativeGraph,
    ) -> Result<Vec<usize>> {
        if depth > DEPTH {
            return Err(Error::InvalidInput(format!(
                "its child graphs are nested more than {DEPTH} deep: flatten them"
            )));
        }
        let handles = self.handles(graph)?;
        let index: HashMap<_, _> = handles
            .iter()
            .zip(0..)
            .map(|(&raw, at)| (raw, at))
            .collect();
        let mut before = vec![Vec::new(); handles.len()];
        let mut dependents = vec![Vec::new(); handles.len()];
        let edges = self.edges(graph)?;
        nodes.ordered &= edges.is_some();
        for (from, to, edge) in edges.into_iter().flatten() {
            if let Some((&from, &to)) = index.get(&from).zip(index.get(&to)) {
                let (from, to): (usize, usize) = (from, to);
                before[to].push((from, edge));
                dependents[from].push(to);
            }
        }
        let mut waiting: Vec<_> = before.iter().map(Vec::len).collect();
        let mut ready: Vec<_> = (0..handles.len())
            .rev()
            .filter(|&at| waiting[at] == 0)
            .collect();
        let (mut placed, mut last, mut done) = (vec![0; handles.len()], Vec::new(), 0);
        while let Some(at) = ready.pop() {
            let node = Node {
                raw: handles[at],
                graph: self.id,
            };
            let mut after: Vec<_> = before[at]
                .iter()
                .map(|&(from, edge)| (placed[from], edge))
                .collect();
            after.extend(
                entry
                    .filter(|_| after.is_empty())
                    .map(|entry| (entry, Edge::default())),
            );
            let (content, child) = self.content(node.raw)?;
            nodes.items.push(NativeNode {
                node,
                content,
                after,
            });
            if let Some(child) = child {
                let entry = nodes.items.len() - 1;
                let ends = self.describe_level(child, Some(entry), depth + 1, nodes)?;
                if !ends.is_empty() {
                    let after = ends.into_iter().map(|end| (end, Edge::default())).collect();
                    nodes.items.push(NativeNode {
                        node,
                        content: Content::Empty,
                        after,
                    });
                }
            }
            placed[at] = nodes.items.len() - 1;
            // A node whose dependents may start before it has finished is among the last too.
            let ends = |&next: &usize| before[next].contains(&(at, Edge::default()));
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
    ) -> Result<Option<Vec<(sys::CUgraphNode, sys::CUgraphNode, Edge)>>> {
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
            .map(|data| Edge([data.from_port, data.to_port, data.type_]));
        Ok(Some(
            from.into_iter()
                .zip(to)
                .zip(edges)
                .map(|((from, to), edge)| (from, to, edge))
                .collect(),
        ))
    }

    /// What a node does, and the graph in it if it is a child graph node.
    fn content(&self, node: sys::CUgraphNode) -> Result<(Content, Option<sys::CUgraph>)> {
        let (driver, mut kind) = (self.context.driver(), 0);
        // SAFETY: the node is live, and one type is written.
        unsafe { call!(driver, cuGraphNodeGetType(node, &mut kind)) }?;
        let content = match kind {
            sys::CU_GRAPH_NODE_TYPE_GRAPH => {
                let mut child = ptr::null_mut();
                // SAFETY: the node is of this kind, and one handle is written.
                unsafe { call!(driver, cuGraphChildGraphNodeGetGraph(node, &mut child)) }?;
                return Ok((Content::Empty, Some(child)));
            }
            sys::CU_GRAPH_NODE_TYPE_EMPTY => Content::Empty,
            sys::CU_GRAPH_NODE_TYPE_KERNEL => Content::Kernel(self.kernel(node)?),
            sys::CU_GRAPH_NODE_TYPE_MEMCPY => Content::Copy {
                from_pageable: None,
                to_pageable: false,
                array: false,
            },
            sys::CU_GRAPH_NODE_TYPE_MEMSET => Content::Fill,
            sys::CU_GRAPH_NODE_TYPE_MEM_ALLOC => {
                let params = self.allocation_params(node)?;
                Content::Allocation(params.dptr..params.dptr + params.bytesize as u64)
            }
            sys::CU_GRAPH_NODE_TYPE_MEM_FREE => {
                let mut address = 0;
                // SAFETY: the node is of this kind, and one address is written.
                unsafe { call!(driver, cuGraphMemFreeNodeGetParams(node, &mut address)) }?;
                Content::Free(address)
            }
            sys::CU_GRAPH_NODE_TYPE_HOST => Content::Host,
            sys::CU_GRAPH_NODE_TYPE_EVENT_RECORD => Content::EventRecord,
            sys::CU_GRAPH_NODE_TYPE_WAIT_EVENT => Content::EventWait,
            sys::CU_GRAPH_NODE_TYPE_BATCH_MEM_OP => Content::MemoryOperation,
            sys::CU_GRAPH_NODE_TYPE_EXT_SEMAS_SIGNAL | sys::CU_GRAPH_NODE_TYPE_EXT_SEMAS_WAIT => {
                Content::Semaphore
            }
            _ => Content::Conditional,
        };
        Ok((content, None))
    }

    fn kernel(&self, node: sys::CUgraphNode) -> Result<KernelNode> {
        let driver = self.context.driver();
        let attribute = |id, known: bool| -> Result<[u32; 3]> {
            let mut value = sys::CUlaunchAttributeValue::default();
            if known {
                // SAFETY: the node is a kernel's, and one value is written.
                unsafe { call!(driver, cuGraphKernelNodeGetAttribute(node, id, &mut value)) }?;
            }
            // SAFETY: the union began as zeros, and each of these attributes is integers at its start.
            let sides = unsafe { value.clusterDim };
            Ok([sides.x, sides.y, sides.z])
        };
        Ok(KernelNode {
            function: self.kernel_params(node)?.func.expose_provenance(),
            cluster: attribute(
                sys::CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION,
                // A library launches clusters whatever our cap.
                self.context.properties().compute_capability >= (9, 0),
            )?,
            preferred_cluster: attribute(
                sys::CU_LAUNCH_ATTRIBUTE_PREFERRED_CLUSTER_DIMENSION,
                self.context.properties().compute_capability >= (10, 0),
            )?,
            cooperative: attribute(sys::CU_LAUNCH_ATTRIBUTE_COOPERATIVE, true)?[0] != 0,
            priority: attribute(
                sys::CU_LAUNCH_ATTRIBUTE_PRIORITY,
                driver.has(Feature::NodePriority),
            )?[0] as i32,
        })
    }

    /// The symbol of an item's kernel, if it is one and the driver can tell (12.3).
    pub fn symbol(&self, item: &NativeNode) -> Option<String> {
        let function = self.kernel_params(self.handle(item.node).ok()?).ok()?.func;
        let mut name = ptr::null();
        // SAFETY: the node's function is live, and its module owns the C string.
        unsafe {
            call_in!(&self.context, cuFuncGetName(&mut name, function)).ok()?;
            owned_text(name)
        }
    }

    /// Makes a copy read from memory that starts at `address`, in place of its pageable range.
    ///
    /// # Safety
    /// That is pinned memory of the range's length, and stays valid for every run.
    pub unsafe fn redirect(&self, item: &mut NativeNode, address: u64) -> Result<()> {
        let (node, mut copy) = (self.handle(item.node)?, self.copy_params(item.node)?);
        if let Content::Copy { from_pageable, .. } = &mut item.content {
            (copy.srcHost, copy.srcDevice) =
                (ptr::with_exposed_provenance(address as usize), address);
            (copy.srcXInBytes, copy.srcY, copy.srcZ) = (0, 0, 0);
            // SAFETY: the node is a copy's, and the caller vouches for the memory.
            unsafe { call_in!(&self.context, cuGraphMemcpyNodeSetParams(node, &copy)) }?;
            *from_pageable = None;
        }
        Ok(())
    }

    /// The pointers in the result are good for as long as the node is unchanged.
    pub(super) fn kernel_params(
        &self,
        node: sys::CUgraphNode,
    ) -> Result<sys::CUDA_KERNEL_NODE_PARAMS_v1> {
        let mut params = Default::default();
        // SAFETY: the node is live, the driver checks its kind, and one struct is written.
        unsafe { call_in!(&self.context, cuGraphKernelNodeGetParams(node, &mut params)) }?;
        Ok(params)
    }

    pub(super) fn copy_params(&self, node: Node) -> Result<sys::CUDA_MEMCPY3D_v2> {
        let (node, mut params) = (self.handle(node)?, Default::default());
        // SAFETY: as for a kernel.
        unsafe { call_in!(&self.context, cuGraphMemcpyNodeGetParams(node, &mut params)) }?;
        Ok(params)
    }

    pub(super) fn fill_params(&self, node: Node) -> Result<sys::CUDA_MEMSET_NODE_PARAMS_v1> {
        let (node, mut params) = (self.handle(node)?, Default::default());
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

impl NativeGraph {
    /// The memory that its allocation nodes give.
    pub fn allocations(&self) -> impl Iterator<Item = Range<u64>> + '_ {
        self.items.iter().filter_map(|item| match &item.content {
            Content::Allocation(range) => Some(range.clone()),
            _ => None,
        })
    }

    /// The allocations that no node frees, and the addresses that are freed but not allocated here.
    pub fn unbalanced(&self) -> (Vec<Range<u64>>, Vec<u64>) {
        let (mut live, mut foreign) = (self.allocations().collect::<Vec<_>>(), Vec::new());
        for item in &self.items {
            // An address is given again only after it was freed, so the earliest is the one meant.
            if let Content::Free(address) = item.content {
                match live.iter().position(|range| range.start == address) {
                    Some(at) => drop(live.remove(at)),
                    None => foreign.push(address),
                }
            }
        }
        (live, foreign)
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
