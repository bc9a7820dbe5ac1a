//! One native graph of a library's, ready to go into ours.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use kerngraph_driver::{
    self as driver, Conditional, Content, Dependency, Edge, GraphMemory, GraphRef, NativeNode,
    PinnedMemory,
};
use kerngraph_plan::library::{Seat, ends};
use parking_lot::Mutex;
use smallvec::SmallVec;

/// What the driver holds for each graph whose allocations are live, at least.
const GRAPH_MEMORY: u64 = 32 << 20;
/// A node that does no work is left out, unless that would copy more than this many edges.
const FORWARDED_EDGES: usize = 8;

#[derive(Debug)]
pub(crate) struct CapturedGraph {
    pub seat: Seat,
    /// Its nodes, if they are copied one by one. Otherwise it is a child graph, or runs apart.
    pub items: Option<Vec<NativeNode>>,
    /// It has left allocations unfreed, to which its library may hold pointers.
    pub leaks: bool,
    pub(super) alone: Mutex<Option<driver::GraphExec>>,
    /// Graphs that were captured together have one.
    pub storage: Arc<CaptureStorage>,
}

#[derive(Debug)]
pub(crate) struct CaptureStorage {
    /// The device memory that it holds.
    pub bytes: u64,
    memory: OnceLock<GraphMemory>,
    native: Mutex<StoredGraph>,
    _snapshots: Vec<PinnedMemory>,
}

#[derive(Debug)]
pub(super) enum StoredGraph {
    Graph(driver::Graph),
    /// With what a launch leaves unfreed. Until the first, those may be live for an imported
    /// graph's owner.
    Apart(driver::GraphExec, Vec<Range<u64>>),
}

pub(super) fn is_work(item: &NativeNode) -> bool {
    matches!(
        item.content,
        Content::Kernel(_) | Content::Copy { .. } | Content::Fill
    )
}

/// The chosen items that do work, with the edges that led through the others.
pub(super) fn contract(
    items: &[NativeNode],
    chosen: impl Fn(&NativeNode) -> bool,
) -> Vec<NativeNode> {
    let mut kept: Vec<NativeNode> = Vec::new();
    // For each item, the kept ones that stand for it.
    let mut stand_ins: Vec<Vec<usize>> = Vec::with_capacity(items.len());
    for item in items {
        if !chosen(item) {
            stand_ins.push(Vec::new());
            continue;
        }
        let mut after: Vec<(usize, Edge)> = Vec::new();
        for &(from, edge) in &item.after {
            after.extend(stand_ins[from].iter().map(|&from| (from, edge)));
        }
        // The driver takes one edge between two nodes, and an ordinary one is the strongest.
        after.sort_by_key(|&(from, edge)| (from, !edge.is_ordinary()));
        after.dedup_by_key(|(from, _)| *from);
        if is_work(item) || after.len() > FORWARDED_EDGES {
            let content = if is_work(item) {
                item.content.clone()
            } else {
                Content::Empty
            };
            stand_ins.push(vec![kept.len()]);
            kept.push(NativeNode {
                node: item.node,
                content,
                after,
            });
        } else {
            stand_ins.push(after.into_iter().map(|(from, _)| from).collect());
        }
    }
    kept
}

impl CaptureStorage {
    pub(super) fn new(
        native: StoredGraph,
        hoisted: Option<GraphMemory>,
        snapshots: Vec<PinnedMemory>,
    ) -> Self {
        let held = match &native {
            StoredGraph::Graph(_) => hoisted.as_ref().map_or(&[][..], GraphMemory::ranges),
            StoredGraph::Apart(_, unfreed) => unfreed,
        };
        let bytes: u64 = held.iter().map(|range| range.end - range.start).sum();
        Self {
            bytes: bytes.next_multiple_of(GRAPH_MEMORY),
            memory: hoisted.map_or_else(OnceLock::new, OnceLock::from),
            native: Mutex::new(native),
            _snapshots: snapshots,
        }
    }
}

impl CapturedGraph {
    /// The names of its nodes, for a profile. It is empty if they are not copied one by one.
    pub fn names(&self) -> Vec<Arc<str>> {
        let StoredGraph::Graph(graph) = &*self.storage.native.lock() else {
            return Vec::new();
        };
        let name = |item: &NativeNode| match item.content {
            Content::Kernel(_) => graph.symbol(item).map_or("kernel".into(), |symbol| {
                kerngraph_ptx::display_name(&symbol).into()
            }),
            Content::Copy { .. } => "copy".into(),
            Content::Fill => "fill".into(),
            _ => "join".into(),
        };
        self.items.iter().flatten().map(name).collect()
    }

    /// How many nodes run one after another up to any that ends it.
    pub fn depth(&self) -> u32 {
        let Some(items) = &self.items else { return 1 };
        let ends = ends(items.iter().map(|item| {
            let after = item.after.iter().map(|&(from, _)| from);
            (is_work(item).into(), after)
        }));
        ends.into_iter().map(|(_, depth)| depth).min().unwrap_or(0)
    }

    /// Adds it after `deps`, and returns the node that ends it. `added` gets the copy of each item.
    /// With `part`, it adds only that range of its items, one after another.
    ///
    /// # Safety
    /// The edges and lanes order it against all that conflicts, and it outlives the graph's runs.
    pub unsafe fn add(
        &self,
        to: GraphRef<'_>,
        deps: &[Dependency],
        part: Option<Range<usize>>,
        added: &mut Vec<(usize, driver::Node)>,
    ) -> driver::Result<driver::Node> {
        let StoredGraph::Graph(source) = &*self.storage.native.lock() else {
            unreachable!("the plan puts no captured graph in a segment that must run apart")
        };
        let Some(items) = &self.items else {
            return match part {
                Some(part) if part.start > 0 => to.add_empty(deps),
                // SAFETY: the caller vouches for its place.
                _ => unsafe { to.add_child(deps, source) },
            };
        };
        let range = part.clone().unwrap_or(0..items.len());
        let (mut nodes, mut is_last) = (Vec::<driver::Node>::new(), Vec::new());
        for (at, item) in items.iter().enumerate().take(range.end).skip(range.start) {
            let previous =
                Vec::from_iter(nodes.len().checked_sub(1).map(|at| (at, Edge::default())));
            let after = if part.is_some() {
                &previous
            } else {
                &item.after
            };
            let (ordinary, special): (SmallVec<[_; 4]>, SmallVec<[_; 4]>) = after
                .iter()
                .copied()
                .partition(|(_, edge)| edge.is_ordinary());
            let mut edges: SmallVec<[Dependency; 4]> = ordinary
                .iter()
                .map(|&(from, _)| nodes[from].into())
                .collect();
            edges.extend(deps.iter().copied().filter(|_| after.is_empty()));
            let node = match item.content {
                Content::Empty => to.add_empty(&edges)?,
                // SAFETY: the caller vouches for its place.
                _ => unsafe { to.clone_node(&edges, source, item) }?,
            };
            for &(from, edge) in &special {
                // SAFETY: the two originals had this edge.
                unsafe { to.add_edge(nodes[from], node, edge) }?;
            }
            ordinary.iter().for_each(|&(from, _)| is_last[from] = false);
            added.extend(is_work(item).then_some((at, node)));
            nodes.push(node);
            is_last.push(true);
        }
        let last: Vec<Dependency> = nodes
            .iter()
            .zip(is_last)
            .filter(|(_, last)| *last)
            .map(|(&node, _)| node.into())
            .collect();
        match last[..] {
            [only] => Ok(only.node),
            [] => to.add_empty(deps),
            _ => to.add_empty(&last),
        }
    }

    /// Asks the driver whether it takes the captured graph in a conditional node. That is the only
    /// way to learn of a kernel that launches kernels.
    pub fn try_in_conditional(&self, context: &driver::Context) -> driver::Result<()> {
        let graph = driver::Graph::new(context)?;
        let (handle, kind) = (
            graph.root().conditional_handle(Some(0))?,
            Conditional::While,
        );
        for body in graph.root().add_conditional(&[], handle, kind)?.1 {
            // SAFETY: the graph never runs.
            unsafe { self.add(body, &[], None, &mut Vec::new()) }?;
        }
        graph.instantiate().map(drop)
    }

    /// Whether a programmatic edge can leave the copy of an item.
    pub fn can_lead(&self, item: usize) -> bool {
        self.items.as_ref().is_some_and(
            |items| matches!(&items[item].content, Content::Kernel(kernel) if !kernel.cooperative),
        )
    }

    /// Whether it differs from another only in what an update of each node can change.
    pub fn is_like(&self, other: &Self) -> bool {
        let alike = |a: &NativeNode, b: &NativeNode| a.content == b.content && a.after == b.after;
        self.items
            .as_ref()
            .zip(other.items.as_ref())
            .is_some_and(|(a, b)| a.len() == b.len() && a.iter().zip(b).all(|(a, b)| alike(a, b)))
    }

    /// Gives the nodes that [`add`](Self::add) made of a captured graph [like](Self::is_like) it
    /// its parameters.
    ///
    /// # Safety
    /// As for `add`.
    pub unsafe fn replace(
        &self,
        executable: &driver::GraphExec,
        nodes: &[(usize, driver::Node)],
    ) -> driver::Result<()> {
        let (StoredGraph::Graph(source), Some(items)) = (&*self.storage.native.lock(), &self.items)
        else {
            unreachable!("only captured graphs whose nodes are copied are alike")
        };
        // SAFETY: the caller vouches for its place.
        nodes.iter().try_for_each(|&(at, node)| unsafe {
            executable.update_node_from(node, source, &items[at])
        })
    }

    /// Queues it as a graph of its own.
    ///
    /// # Safety
    /// The stream orders it against all that conflicts, and it outlives the launch.
    pub unsafe fn launch(&self, stream: &driver::Stream) -> driver::Result<()> {
        if let StoredGraph::Apart(executable, unfreed) = &*self.storage.native.lock() {
            // SAFETY: the caller vouches for its place.
            unsafe { executable.launch(stream) }?;
            if !unfreed.is_empty() {
                // SAFETY: the launch makes them, and the source outlives all launches.
                let made = || unsafe { GraphMemory::new(executable, unfreed.clone()) };
                self.storage.memory.get_or_init(made);
            }
            return Ok(());
        }
        // Another capture of the same step had to run apart, so the plan says that all do.
        let mut alone = self.alone.lock();
        let executable = match &mut *alone {
            Some(executable) => executable,
            None => {
                let graph = driver::Graph::new(stream.context())?;
                // SAFETY: it is alone in the graph, which it outlives.
                unsafe { self.add(graph.root(), &[], None, &mut Vec::new()) }?;
                alone.insert(graph.instantiate()?)
            }
        };
        // SAFETY: the caller vouches for its place.
        unsafe { executable.launch(stream) }
    }

    /// The chosen nodes of a captured graph whose nodes are copied, from the description of its graph.
    pub(super) fn part(&self, items: &[NativeNode], chosen: impl Fn(&NativeNode) -> bool) -> Self {
        Self {
            seat: self.seat.clone(),
            items: Some(contract(items, chosen)),
            leaks: self.leaks,
            alone: Mutex::default(),
            storage: self.storage.clone(),
        }
    }
}
