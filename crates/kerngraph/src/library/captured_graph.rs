//! One native graph of a library's, ready to go into ours.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use index_vec::IndexVec;
use kerngraph_driver::{
    self as driver, Conditional, Dependency, GraphMemory, GraphRef, PinnedMemory,
};
use kerngraph_plan::capture::CaptureInfo;
use kerngraph_plan::ids::NativeId;
use kerngraph_plan::lift::{RecordedLaunches, have_equal_footprints};
use kerngraph_plan::native::{NativeGraph, NativeNode, NativeWork};
use parking_lot::Mutex;

use super::launches::{launches_like, recorded_launches};
use crate::device::recover::{PtxFinder, Recovery};
use crate::{Device, Result};

/// What the driver holds for each graph whose allocations are live, at least.
const GRAPH_MEMORY: u64 = 32 << 20;

#[derive(Debug)]
pub(crate) struct CapturedGraph {
    /// What the planner is told of it. Its nodes are from the description of the stored graph.
    pub info: CaptureInfo,
    /// It has left allocations unfreed, to which its library may hold pointers.
    pub leaks: bool,
    /// Its nodes as launches of ours, once a plan has asked for those.
    launches: OnceLock<RecordedLaunches>,
    /// An executable with only its nodes, made when it is first launched by itself.
    alone: Mutex<Option<driver::GraphExec>>,
    /// Steps that were captured together share this.
    pub storage: Arc<CaptureStorage>,
}

#[derive(Debug)]
pub(crate) struct CaptureStorage {
    /// The device memory that it holds.
    pub bytes: u64,
    memory: OnceLock<GraphMemory>,
    native: Mutex<StoredGraph>,
    snapshots: Vec<PinnedMemory>,
}

#[derive(Debug)]
pub(super) enum StoredGraph {
    Graph(driver::Graph),
    /// A graph that must be launched by itself, with the allocations that a launch leaves unfreed.
    /// Until the first launch, those may be live for an imported graph's owner.
    Standalone(driver::GraphExec, Vec<Range<u64>>),
}

impl CaptureStorage {
    pub(super) fn new(
        native: StoredGraph,
        hoisted: Option<GraphMemory>,
        snapshots: Vec<PinnedMemory>,
    ) -> Self {
        let held = match &native {
            StoredGraph::Graph(_) => hoisted.as_ref().map_or(&[][..], GraphMemory::ranges),
            StoredGraph::Standalone(_, unfreed) => unfreed,
        };
        let bytes: u64 = held.iter().map(|range| range.end - range.start).sum();
        Self {
            bytes: bytes.next_multiple_of(GRAPH_MEMORY),
            memory: hoisted.map_or_else(OnceLock::new, OnceLock::from),
            native: Mutex::new(native),
            snapshots,
        }
    }

    pub(super) fn has_memory(&self) -> bool {
        self.bytes > 0 || self.memory.get().is_some() || !self.snapshots.is_empty()
    }
}

impl CapturedGraph {
    pub(super) fn new(info: CaptureInfo, leaks: bool, storage: Arc<CaptureStorage>) -> Self {
        Self {
            info,
            leaks,
            launches: OnceLock::new(),
            alone: Mutex::default(),
            storage,
        }
    }

    /// The same storage with only some of its nodes, for one of the steps that were captured together.
    pub(super) fn with_nodes(&self, nodes: NativeGraph) -> Self {
        let info = CaptureInfo {
            nodes: Some(Arc::new(nodes)),
            ..self.info.clone()
        };
        Self::new(info, self.leaks, self.storage.clone())
    }

    /// [`info`](Self::info), with a launch for each node whose PTX can be found. If an `earlier`
    /// capture of the step has the same kernels, they are not looked for again.
    pub(super) fn info_with_launches(
        &self,
        device: &Device,
        recovery: &mut Recovery<'_>,
        finder: Option<&PtxFinder>,
        earlier: Option<&Self>,
        may_be_skipped: bool,
    ) -> Result<CaptureInfo> {
        if let (None, Some(nodes)) = (self.launches.get(), &self.info.nodes) {
            let alike = earlier.filter(|it| {
                (it.info.nodes.as_ref()).is_some_and(|earlier| nodes.has_structure_of(earlier))
            });
            drop(
                self.launches
                    .set(match alike.and_then(|it| it.launches.get()) {
                        Some(earlier) => launches_like(device, nodes, earlier)?,
                        None => recorded_launches(device, recovery, nodes, finder, may_be_skipped)?,
                    }),
            );
        }
        Ok(CaptureInfo {
            launches: self.launches.get().cloned(),
            ..self.info.clone()
        })
    }

    fn with_graph<T>(
        &self,
        call: impl FnOnce(&driver::Graph) -> driver::Result<T>,
    ) -> driver::Result<T> {
        match &*self.storage.native.lock() {
            StoredGraph::Graph(graph) => call(graph),
            StoredGraph::Standalone(..) => Err(not_planned("it can only be launched by itself")),
        }
    }

    fn node(&self, id: NativeId) -> driver::Result<&NativeNode> {
        let node = self
            .info
            .nodes
            .as_ref()
            .and_then(|graph| graph.nodes.get(id));
        node.ok_or_else(|| not_planned("it has no such node"))
    }

    /// Whether a proof that kernels can be fused holds for both captures if it does for one.
    pub fn has_footprints_of(&self, other: &Self) -> bool {
        let both = self.launches.get().zip(other.launches.get());
        both.is_some_and(|(ours, theirs)| have_equal_footprints(ours, theirs))
    }

    /// Whether this node is known to do the same in both captures.
    pub fn has_same_node(&self, other: &Self, id: NativeId) -> bool {
        let pair = self.node(id).ok().zip(other.node(id).ok());
        pair.is_some_and(|(ours, theirs)| ours.work.is_known_to_equal(&theirs.work))
    }

    /// Adds a clone of one of its nodes.
    ///
    /// # Safety
    /// The edges and lanes order the node against all that conflicts, and `self` outlives the graph's runs.
    pub unsafe fn clone_node(
        &self,
        to: GraphRef<'_>,
        deps: &[Dependency],
        id: NativeId,
    ) -> driver::Result<driver::Node> {
        let node = self.node(id)?;
        match node.work {
            NativeWork::Empty => to.add_empty(deps),
            // SAFETY: the node is from the stored graph, and the caller vouches for its place.
            _ => self.with_graph(|source| unsafe { to.clone_node(deps, source, node) }),
        }
    }

    /// Gives the clone of a node of another capture, which had the same structure, the parameters
    /// of this one's node.
    ///
    /// # Safety
    /// As for [`clone_node`](Self::clone_node).
    pub unsafe fn update_clone(
        &self,
        executable: &driver::GraphExec,
        clone: driver::Node,
        id: NativeId,
    ) -> driver::Result<()> {
        let node = self.node(id)?;
        match node.work {
            NativeWork::Empty => Ok(()),
            // SAFETY: the node is from the stored graph, and the caller vouches for its place.
            _ => self
                .with_graph(|source| unsafe { executable.update_node_from(clone, source, node) }),
        }
    }

    /// Adds all of it as one child graph node.
    ///
    /// # Safety
    /// As for [`clone_node`](Self::clone_node).
    pub unsafe fn add_as_child(
        &self,
        to: GraphRef<'_>,
        deps: &[Dependency],
    ) -> driver::Result<driver::Node> {
        // SAFETY: the caller vouches for its place.
        self.with_graph(|source| unsafe { to.add_child(deps, source) })
    }

    /// Adds all of it to a graph that holds nothing else.
    ///
    /// # Safety
    /// As for [`clone_node`](Self::clone_node).
    unsafe fn fill(&self, to: GraphRef<'_>) -> driver::Result<()> {
        let Some(graph) = self.info.nodes.as_ref() else {
            // SAFETY: the caller vouches for its place.
            return unsafe { self.add_as_child(to, &[]) }.map(drop);
        };
        if graph.nodes.is_empty() {
            return to.add_empty(&[]).map(drop);
        }
        let mut clones = IndexVec::<NativeId, driver::Node>::new();
        for (id, node) in graph.nodes.iter_enumerated() {
            let (ordinary, special): (Vec<_>, Vec<_>) = node
                .after
                .iter()
                .copied()
                .partition(|(_, data)| data.is_ordinary());
            let deps = Vec::from_iter(ordinary.into_iter().map(|(from, _)| clones[from].into()));
            // SAFETY: the caller vouches for its place, and the originals had these edges.
            unsafe {
                clones.push(self.clone_node(to, &deps, id)?);
                special
                    .into_iter()
                    .try_for_each(|(from, data)| to.add_edge(clones[from], clones[id], data))?;
            }
        }
        Ok(())
    }

    /// Asks the driver whether it takes the graph in a conditional node. That is the only way to
    /// learn of a kernel that launches kernels.
    pub fn try_in_conditional(&self, context: &driver::Context) -> driver::Result<()> {
        let graph = driver::Graph::new(context)?;
        let handle = graph.root().conditional_handle(Some(0))?;
        for body in graph
            .root()
            .add_conditional(&[], handle, Conditional::While)?
            .1
        {
            // SAFETY: the graph never runs.
            unsafe { self.fill(body) }?;
        }
        graph.instantiate().map(drop)
    }

    /// Queues it as a graph of its own.
    ///
    /// # Safety
    /// The stream orders it against all that conflicts, and it outlives the launch.
    pub unsafe fn launch(&self, stream: &driver::Stream) -> driver::Result<()> {
        if let StoredGraph::Standalone(executable, unfreed) = &*self.storage.native.lock() {
            // SAFETY: the caller vouches for its place.
            unsafe { executable.launch(stream) }?;
            if !unfreed.is_empty() {
                // SAFETY: the launch makes them, and the storage outlives all launches.
                let made = || unsafe { GraphMemory::new(executable, unfreed.clone()) };
                self.storage.memory.get_or_init(made);
            }
            return Ok(());
        }
        // Another capture of the same step had to be launched by itself, so the plan says that all are.
        let mut alone = self.alone.lock();
        let executable = match &mut *alone {
            Some(executable) => executable,
            None => {
                let graph = driver::Graph::new(stream.context())?;
                // SAFETY: it is alone in the graph, which it outlives.
                unsafe { self.fill(graph.root()) }?;
                alone.insert(graph.instantiate()?)
            }
        };
        // SAFETY: the caller vouches for its place.
        unsafe { executable.launch(stream) }
    }
}

fn not_planned(why: &str) -> driver::Error {
    driver::Error::InvalidInput(format!(
        "a capture does not match its plan, since {why}: compile the graph again"
    ))
}
