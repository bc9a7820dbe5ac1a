//! A CUDA graph that someone else has built, as plain data.
//!
//! The driver layer reads a captured or imported `CUgraph` into a [`NativeGraph`]. From then on the
//! planner decides about it with no call to the driver.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use index_vec::IndexVec;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::diagnostic::Plain;
use crate::ids::NativeId;
use crate::launch::sides;
use crate::placement::NodeKind;
use crate::reason::NotDisabled;
use crate::step::Shape;

/// A node that does no work is left out, unless that would copy more than this many edges.
const FORWARDED_EDGES: usize = 8;

/// The nodes of a graph, each after all that it depends on.
///
/// `W` is what is known of a node's work. In the runtime a child graph has become its nodes, between two
/// empty ones. The doctor sees graphs from another process, and has its own `W`.
#[derive(Clone, Debug)]
pub struct NativeGraph<W = NativeWork> {
    pub nodes: IndexVec<NativeId, NativeNode<W>>,
    /// The graph has edges of a kind that the driver is too old to report. Then no node has any
    /// edges here, and the nodes are in no order.
    pub edges_unknown: bool,
}

#[derive(Clone, Debug)]
pub struct NativeNode<W = NativeWork> {
    /// Its `CUgraphNode`.
    pub handle: usize,
    pub work: W,
    /// The earlier nodes that it depends on.
    pub after: SmallVec<[(NativeId, EdgeData); 2]>,
}

impl<W> Default for NativeGraph<W> {
    fn default() -> Self {
        Self {
            nodes: IndexVec::new(),
            edges_unknown: false,
        }
    }
}

impl<W> NativeNode<W> {
    pub fn predecessors(&self) -> impl Iterator<Item = NativeId> + '_ {
        self.after.iter().map(|&(from, _)| from)
    }
}

impl<W> NativeGraph<W> {
    /// From each node's handle, the handles that it depends on, and its work. Nodes keep their order as
    /// far as the edges allow. An edge that closes a cycle, or comes from no node, is left out.
    pub fn sorted(nodes: impl IntoIterator<Item = (usize, Vec<usize>, W)>) -> Self {
        let mut unplaced = Vec::from_iter(nodes.into_iter().map(Some));
        let handles = unplaced.iter().flatten().map(|(handle, ..)| *handle);
        let positions = FxHashMap::<usize, usize>::from_iter(handles.zip(0..));
        let (mut graph, mut placed) = (Self::default(), FxHashMap::default());
        for first in 0..unplaced.len() {
            // A depth-first walk. Each node is held with the number of its edges that have been followed.
            let mut path = Vec::from_iter(unplaced[first].take().map(|node| (node, 0)));
            while let Some(((handle, after, work), followed)) = path.pop() {
                if let Some(from) = after.get(followed) {
                    let earlier = positions.get(from).and_then(|&at| unplaced[at].take());
                    path.push(((handle, after, work), followed + 1));
                    path.extend(earlier.map(|node| (node, 0)));
                    continue;
                }
                let after = after.iter().filter_map(|from| placed.get(from));
                let after = after.map(|&from| (from, EdgeData::default())).collect();
                let node = NativeNode {
                    handle,
                    work,
                    after,
                };
                placed.insert(handle, graph.nodes.push(node));
            }
        }
        graph
    }
}

/// The two ports and the type of an edge, as in `CUgraphEdgeData`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct EdgeData(pub [u8; 3]);

impl EdgeData {
    /// Whether the later node simply waits for the earlier one to finish.
    pub fn is_ordinary(self) -> bool {
        self == Self::default()
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum NativeWork {
    Empty,
    Kernel(NativeKernel),
    Copy(NativeCopy),
    Fill {
        address: u64,
        bytes: u64,
        /// If it fills one row: its element, repeated to four bytes.
        pattern: Option<u32>,
    },
    Allocation(Range<u64>),
    Free(u64),
    /// A node of which only the kind matters, such as a host or an event node.
    Other(NodeKind),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NativeKernel {
    /// Its `CUfunction`.
    pub function: usize,
    /// Its mangled name. The driver tells that from CUDA 12.3.
    pub symbol: Option<Arc<str>>,
    pub shape: Shape<u32>,
    /// The bytes of each argument. The driver tells their sizes from CUDA 12.4.
    pub arguments: Option<ArgumentBytes>,
    /// `None` if the driver refused to report one of them.
    pub attributes: Option<KernelAttributes>,
    /// It was compiled to run in clusters, which its shape need not show, or the driver would not tell.
    pub may_need_cluster: bool,
}

/// The bytes of each argument of a launch. A copy shares them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ArgumentBytes(Arc<PackedArguments>);

/// A step can be recorded again before each run, so the usual arguments take only one allocation.
#[derive(Debug, Default, PartialEq, Eq)]
struct PackedArguments {
    bytes: SmallVec<[u8; 64]>,
    ends: SmallVec<[u32; 8]>,
}

impl ArgumentBytes {
    pub fn get(&self, at: usize) -> Option<&[u8]> {
        let PackedArguments { bytes, ends } = &*self.0;
        let end = *ends.get(at)?;
        let start = at.checked_sub(1).map_or(0, |before| ends[before]);
        Some(&bytes[start as usize..end as usize])
    }

    pub fn iter(&self) -> impl Iterator<Item = &[u8]> {
        (0..).map_while(|at| self.get(at))
    }
}

impl<B: AsRef<[u8]>> FromIterator<B> for ArgumentBytes {
    fn from_iter<I: IntoIterator<Item = B>>(arguments: I) -> Self {
        let mut packed = PackedArguments::default();
        for argument in arguments {
            packed.bytes.extend_from_slice(argument.as_ref());
            packed.ends.push(packed.bytes.len() as u32);
        }
        Self(Arc::new(packed))
    }
}

/// The attributes of a kernel node that are not part of its shape.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct KernelAttributes {
    pub preferred_cluster: [u32; 3],
    pub priority: i32,
    /// It asks for some memory to persist in the L2 cache.
    pub has_access_policy: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NativeCopy {
    pub bytes: u64,
    /// The pageable host memory that it reads, if any.
    pub from_pageable: Option<Range<u64>>,
    pub to_pageable: bool,
    /// One end is a CUDA array.
    pub array: bool,
    /// Its destination and its source, if it copies one row within the device's memory.
    pub on_device: Option<[u64; 2]>,
}

impl NativeWork {
    pub fn kind(&self) -> NodeKind {
        match self {
            Self::Empty => NodeKind::Empty,
            Self::Kernel(kernel) if kernel.shape.cooperative => NodeKind::CooperativeKernel,
            Self::Kernel(_) => NodeKind::Kernel,
            Self::Copy(copy) if copy.to_pageable || copy.from_pageable.is_some() => {
                NodeKind::PageableCopy
            }
            Self::Copy(_) => NodeKind::Copy,
            Self::Fill { .. } => NodeKind::Memset,
            Self::Allocation(_) => NodeKind::Allocation,
            Self::Free(_) => NodeKind::Free,
            Self::Other(kind) => *kind,
        }
    }

    /// Whether it is a kernel, a copy or a fill. Only those can be cloned one by one, or disabled.
    pub fn is_device_work(&self) -> bool {
        matches!(self, Self::Kernel(_) | Self::Copy(_) | Self::Fill { .. })
    }

    /// What plans and profiles call it.
    pub fn name(&self) -> String {
        match self {
            Self::Kernel(kernel) => kernel
                .symbol
                .as_deref()
                .map_or("kernel".into(), kerngraph_ptx::display_name),
            Self::Copy(_) => "copy".into(),
            Self::Fill { .. } => "fill".into(),
            _ => "join".into(),
        }
    }

    /// Whether the two are known to do the same. Not all that a node does is described here.
    pub fn is_known_to_equal(&self, other: &Self) -> bool {
        let is_complete = match self {
            Self::Kernel(kernel) => kernel.arguments.is_some(),
            Self::Copy(copy) => copy.on_device.is_some(),
            Self::Fill { pattern, .. } => pattern.is_some(),
            _ => false,
        };
        is_complete && self == other
    }

    /// Whether updating the parameters of an instantiated node turns it into `other`. An update
    /// changes a kernel's grid, block and arguments, but none of its attributes.
    fn can_become(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Kernel(a), Self::Kernel(b)) => {
                let fixed = |k: &NativeKernel| {
                    (
                        k.function,
                        k.shape.cluster,
                        k.shape.cooperative,
                        k.attributes,
                    )
                };
                a.attributes.is_some() && fixed(a) == fixed(b)
            }
            (Self::Copy(a), Self::Copy(b)) => {
                (&a.from_pageable, a.to_pageable, a.array)
                    == (&b.from_pageable, b.to_pageable, b.array)
            }
            (Self::Fill { .. }, Self::Fill { .. }) => true,
            _ => self == other,
        }
    }
}

impl NativeGraph {
    /// The memory that its allocation nodes give.
    pub fn allocations(&self) -> impl Iterator<Item = Range<u64>> + '_ {
        self.nodes.iter().filter_map(|node| match &node.work {
            NativeWork::Allocation(range) => Some(range.clone()),
            _ => None,
        })
    }

    pub fn allocates(&self) -> bool {
        self.allocations().next().is_some()
    }

    /// The allocations that no node frees.
    pub fn unfreed(&self) -> Vec<Range<u64>> {
        self.match_frees().0
    }

    /// The addresses that it frees and has not allocated.
    pub fn foreign_frees(&self) -> Vec<u64> {
        self.match_frees().1
    }

    fn match_frees(&self) -> (Vec<Range<u64>>, Vec<u64>) {
        let (mut live, mut foreign) = (self.allocations().collect::<Vec<_>>(), Vec::new());
        for node in &self.nodes {
            // An address is given again only after it was freed, so the earliest is the one meant.
            if let NativeWork::Free(address) = node.work {
                match live.iter().position(|range| range.start == address) {
                    Some(at) => drop(live.remove(at)),
                    None => foreign.push(address),
                }
            }
        }
        (live, foreign)
    }

    /// Whether its edges are known, and each node either can be cloned or does no work.
    pub fn is_expandable(&self) -> bool {
        let is_other = |node: &NativeNode| matches!(node.work, NativeWork::Other(_));
        !self.edges_unknown && !self.nodes.iter().any(is_other)
    }

    pub fn has_clusters(&self) -> bool {
        self.nodes.iter().any(|node| match &node.work {
            NativeWork::Kernel(it) => it.may_need_cluster || it.shape.cluster.is_some(),
            _ => false,
        })
    }

    /// Whether the device can disable all its work.
    pub fn can_be_disabled(&self) -> Result<(), NotDisabled> {
        if self.has_clusters() {
            return Err(NotDisabled::Clusters);
        }
        self.nodes.iter().try_for_each(|node| {
            node.work.kind().can_be_disabled()?;
            let is_ordinary = node.after.iter().all(|(_, edge)| edge.is_ordinary());
            is_ordinary
                .then_some(())
                .ok_or(NotDisabled::ProgrammaticEdges)
        })
    }

    /// The kernels, copies and fills among the `chosen` nodes. An edge that led through a chosen
    /// node which does no work, such as an allocation, now leads past it.
    #[must_use]
    pub fn device_work(&self, chosen: impl Fn(&NativeNode) -> bool) -> Self {
        let mut kept = IndexVec::<NativeId, NativeNode>::new();
        // For each node of this graph, the kept nodes that its dependents must follow instead.
        let mut replacements = IndexVec::<NativeId, Vec<NativeId>>::new();
        for node in &self.nodes {
            if !chosen(node) {
                replacements.push(Vec::new());
                continue;
            }
            let mut after = SmallVec::<[(NativeId, EdgeData); 2]>::new();
            for &(from, edge) in &node.after {
                after.extend(replacements[from].iter().map(|&from| (from, edge)));
            }
            // The driver takes one edge between two nodes, and an ordinary one is the strongest.
            after.sort_by_key(|&(from, edge)| (from, !edge.is_ordinary()));
            after.dedup_by_key(|(from, _)| *from);
            let work = match node.work.is_device_work() {
                true => Some(node.work.clone()),
                false => (after.len() > FORWARDED_EDGES).then_some(NativeWork::Empty),
            };
            replacements.push(match work {
                Some(work) => vec![kept.push(NativeNode {
                    handle: node.handle,
                    work,
                    after,
                })],
                None => after.into_iter().map(|(from, _)| from).collect(),
            });
        }
        Self {
            nodes: kept,
            edges_unknown: self.edges_unknown,
        }
    }

    /// The nodes that no other waits for. A node whose dependents may all start before it has
    /// finished is among them.
    pub fn sinks(&self) -> impl Iterator<Item = NativeId> {
        let mut is_sink = vec![true; self.nodes.len()];
        for &(from, edge) in self.nodes.iter().flat_map(|node| &node.after) {
            is_sink[from.index()] &= !edge.is_ordinary();
        }
        self.nodes
            .indices()
            .filter(move |node| is_sink[node.index()])
    }

    /// Whether each node starts only after the one before it has finished.
    pub fn is_chain(&self) -> bool {
        let follows = |(at, node): (NativeId, &NativeNode)| {
            node.after.iter().all(|(_, edge)| edge.is_ordinary())
                && (at == 0 || node.after.iter().any(|&(from, _)| from + 1 == at))
        };
        self.nodes.iter_enumerated().all(follows)
    }

    /// Whether the two differ only in what an update of each node's parameters can change.
    pub fn has_structure_of(&self, other: &Self) -> bool {
        let same =
            |(a, b): (&NativeNode, &NativeNode)| a.work.can_become(&b.work) && a.after == b.after;
        self.nodes.len() == other.nodes.len() && self.nodes.iter().zip(&other.nodes).all(same)
    }
}

/// A line for each node. The planner's file tests read this form.
impl fmt::Display for NativeGraph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for node in &self.nodes {
            match &node.work {
                NativeWork::Empty => write!(f, "empty")?,
                NativeWork::Kernel(kernel) => write!(f, "{kernel}")?,
                NativeWork::Copy(copy) => {
                    let pageable = node.work.kind() == NodeKind::PageableCopy;
                    write!(f, "copy {}", copy.bytes)?;
                    write!(f, "{}", if pageable { " pageable" } else { "" })?;
                    write!(f, "{}", if copy.array { " array" } else { "" })?;
                }
                NativeWork::Fill { address, bytes, .. } => write!(f, "fill {address:#x} {bytes}")?,
                NativeWork::Allocation(at) => {
                    write!(f, "allocate {:#x} {}", at.start, at.end - at.start)?
                }
                NativeWork::Free(address) => write!(f, "free {address:#x}")?,
                NativeWork::Other(kind) => write!(f, "other {kind:?}")?,
            }
            for (from, edge) in &node.after {
                match edge.0 {
                    [0, 0, 0] => write!(f, " after {from}")?,
                    [out, into, kind] => write!(f, " after {from}:{out}:{into}:{kind}")?,
                }
            }
            writeln!(f)?;
        }
        Ok(())
    }
}

impl fmt::Display for NativeKernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (symbol, shape) = (Plain(self.symbol.as_deref().unwrap_or("?")), &self.shape);
        write!(
            f,
            "kernel {symbol} {} {}",
            sides(shape.grid),
            sides(shape.block)
        )?;
        if shape.shared_bytes > 0 {
            write!(f, " shared {}", shape.shared_bytes)?;
        }
        if let Some(cluster) = shape.cluster {
            write!(f, " cluster {}", sides(cluster))?;
        }
        if shape.cooperative {
            write!(f, " cooperative")?;
        }
        for argument in self.arguments.iter().flat_map(ArgumentBytes::iter) {
            write!(f, " arg ")?;
            argument
                .iter()
                .try_for_each(|byte| write!(f, "{byte:02x}"))?;
        }
        Ok(())
    }
}

#[test]
fn sorting_moves_only_the_nodes_that_an_earlier_one_depends_on() {
    let nodes = [(1, vec![]), (2, vec![4, 9]), (3, vec![1]), (4, vec![1, 2])];
    let graph = NativeGraph::sorted(nodes.map(|(handle, after)| (handle, after, ())));
    let edges = |node: &NativeNode<()>| Vec::from_iter(node.predecessors().map(NativeId::raw));
    assert_eq!(
        Vec::from_iter(graph.nodes.iter().map(|node| (node.handle, edges(node)))),
        [(1, vec![]), (4, vec![0]), (2, vec![1]), (3, vec![0])]
    );
}
