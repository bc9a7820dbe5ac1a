//! Builds the CUDA graphs of a plan, and updates the nodes that depend on a changed input or capture.
//!
//! Each node and each edge of the plan becomes exactly one of the driver's. A conditional also has
//! the kernel that sets its handle. A helper that is an epilogue is part of the kernel before it.

use std::collections::HashMap;
use std::sync::Arc;

use index_vec::IndexVec;
use kerngraph_driver::{self as driver, ConditionalHandle, Dependency, GraphExec, GraphRef};
use kerngraph_plan::Plan;
use kerngraph_plan::ids::{CaptureId, NativeId, NodeId, SegmentId};
use kerngraph_plan::ir::{Conditional, EdgeKind, Node, NodeList, Op, RegionKind};
use kerngraph_plan::placement::NodeKind;
use kerngraph_plan::step::{Arg, Derived};
use smallvec::SmallVec;

use super::enablers::EnablerTable;
use super::encode::{Encoded, Encoder};
use crate::args::resolve::{Input, Resolver};
use crate::device::{Device, Gpu};
use crate::error::{Error, MapDriverError, Result};
use crate::exec::backend::LoadedPlan;
use crate::library::cache::StepCaptures;
use crate::library::captured_graph::CapturedGraph;
use crate::library::lane::Lane;

/// A segment, and the number of one of its parts.
type Part = (SegmentId, usize);

/// Where a node is in a part: each conditional node around it with the number of the body that
/// holds it, outermost first.
type Nesting = SmallVec<[(NodeId, u32); 2]>;

/// A native node that depends on an input.
#[derive(Debug)]
struct Patch {
    part: Part,
    nesting: Nesting,
    node: NodeId,
    native: driver::Node,
    /// The conditional handle that it may set, or its entry in the table of enablers.
    handle: u64,
    /// The bytes that it was last given of the arguments that it takes from captures.
    recorded: Box<[u8]>,
}

/// A native node that was made from a capture.
#[derive(Debug)]
struct CaptureClone {
    part: Part,
    capture: CaptureId,
    /// `None` if it is the whole capture, as a child graph.
    node: Option<NativeId>,
    native: driver::Node,
}

#[derive(Debug, Default)]
pub(super) struct Graphs {
    pub segments: IndexVec<SegmentId, SegmentGraphs>,
    pub captures: StepCaptures,
    pub has_eager_steps: bool,
    /// The parts that have enablers, or nodes of one.
    updatable: Vec<Part>,
    /// Those have been uploaded since they were last changed.
    is_uploaded: bool,
    clones: Vec<CaptureClone>,
    patches: Vec<Patch>,
    /// For each input, the positions of the patches that depend on it.
    dependents: HashMap<Input, Vec<usize>>,
}

#[derive(Debug, Default)]
pub(super) struct SegmentGraphs {
    pub parts: Vec<GraphExec>,
    /// The lanes of its library steps, sorted.
    pub lanes: Vec<Arc<Lane>>,
}

/// Adds the nodes of a plan to native graphs, and notes in `graphs` which of them may need an update.
struct GraphBuilder<'a> {
    graphs: Graphs,
    plan: &'a Plan,
    encoder: Encoder<'a>,
    enablers: Option<EnablerTable>,
    part: Part,
    nesting: Nesting,
}

impl Graphs {
    pub fn build(
        device: &Device,
        gpu: &Gpu,
        loaded: &LoadedPlan,
        resolver: &Resolver<'_>,
        captures: StepCaptures,
    ) -> Result<Self> {
        let _current = gpu.context.enter().driver_err()?;
        let mut builder = GraphBuilder::new(gpu, loaded, resolver, captures);
        builder.enablers = EnablerTable::new(device, &loaded.plan)?;
        for (id, segment) in loaded.plan.segments.iter_enumerated() {
            for (part, nodes) in segment.parts.iter().enumerate() {
                let graph = driver::Graph::new(&gpu.context).driver_err()?;
                builder.part = (id, part);
                builder.add_list(graph.root(), nodes, None, 0)?;
                if let Some(table) = &builder.enablers
                    && builder.graphs.updatable.last() == Some(&builder.part)
                {
                    graph.hold(Box::new(table.memory.clone())).driver_err()?;
                }
                builder.graphs.segments[id]
                    .parts
                    .push(graph.instantiate().driver_err()?);
            }
        }
        builder.enablers.map_or(Ok(()), EnablerTable::write)?;
        Ok(builder.graphs)
    }

    /// The device can update only the nodes of a graph that has been uploaded since the host last
    /// changed it. An enabler can be in an earlier graph than its nodes, so a run begins with this.
    #[inline]
    pub fn upload_updatable(&mut self, stream: &driver::Stream) -> Result<()> {
        if !self.is_uploaded {
            for &part in &self.updatable {
                self.executable(part).upload(stream).driver_err()?;
            }
            self.is_uploaded = true;
        }
        Ok(())
    }

    /// Adds the nodes of a plan that needs no host to another graph too, behind `after`. Returns the nodes
    /// that later ones must follow.
    pub fn assemble(
        &self,
        gpu: &Gpu,
        loaded: &LoadedPlan,
        resolver: &Resolver<'_>,
        graph: &driver::Graph,
        after: Vec<driver::Node>,
    ) -> Result<Vec<driver::Node>> {
        let mut builder = GraphBuilder::new(gpu, loaded, resolver, self.captures.clone());
        let add = |after: Vec<driver::Node>, nodes: &NodeList| {
            let entry = (!after.is_empty()).then(|| graph.root().join(&after));
            let added =
                builder.add_list(graph.root(), nodes, entry.transpose().driver_err()?, 0)?;
            Ok(sinks(nodes).map(|at| added[at]).collect())
        };
        let mut parts = loaded.plan.parts().filter(|nodes| !nodes.is_empty());
        parts.try_fold(after, add)
    }

    /// Puts other captures of the same structure in place of the present ones. The error says why
    /// the graphs must be built again, and they may then be part old and part new.
    pub fn replace_captures(&mut self, captures: StepCaptures) -> std::result::Result<(), String> {
        self.is_uploaded = false;
        // After a failure none of the old captures is known to be in the graphs any more.
        let old = std::mem::take(&mut self.captures);
        for clone in &self.clones {
            let Some(new) = &captures[clone.capture].captured else {
                continue;
            };
            let old = old.get(clone.capture).and_then(|it| it.captured.as_ref());
            if old.is_some_and(|old| {
                Arc::ptr_eq(old, new) || clone.node.is_some_and(|node| new.has_same_node(old, node))
            }) {
                continue;
            }
            let node = clone
                .node
                .ok_or("a library step that is a child graph has changed")?;
            // SAFETY: as when the node was added.
            unsafe { new.update_clone(self.executable(clone.part), clone.native, node) }
                .map_err(|error| error.to_string())?;
        }
        self.captures = captures;
        Ok(())
    }

    fn executable(&self, (segment, part): Part) -> &GraphExec {
        &self.segments[segment].parts[part]
    }

    /// Updates the nodes that depend on these inputs. The inner error is the driver's refusal, after
    /// which the graphs are part old and part new.
    pub fn patch(
        &mut self,
        gpu: &Gpu,
        loaded: &LoadedPlan,
        resolver: &Resolver<'_>,
        changed: &[Input],
    ) -> Result<driver::Result<()>> {
        self.is_uploaded = false;
        // Each patch, and whether nothing but captures has changed for it.
        let mut stale = SmallVec::<[(usize, bool); 8]>::new();
        for input in changed {
            let dependents = self.dependents.get(input).into_iter().flatten();
            stale.extend(dependents.map(|&index| (index, matches!(input, Input::Capture(_)))));
        }
        stale.sort_unstable();
        stale.dedup_by_key(|(index, _)| *index);
        let mut encoder = Encoder::new(gpu, loaded, resolver);
        for (index, only_captures) in stale {
            let patch = &self.patches[index];
            let (graph, native) = (self.executable(patch.part), patch.native);
            let outermost = &loaded.plan.segments[patch.part.0].parts[patch.part.1];
            let nodes = patch
                .nesting
                .iter()
                .fold(outermost, |nodes, &(node, body)| {
                    &nodes[node].op.bodies()[body as usize]
                });
            let recorded = recorded_arguments(&loaded.plan, &nodes[patch.node].op);
            if only_captures && recorded == patch.recorded {
                continue;
            }
            let encoded = encoder
                .encode(nodes, patch.node, patch.handle)
                .map_err(|error| error.at_step(resolver.layout, nodes[patch.node].origin))?;
            // SAFETY: as when the node was added, for inputs that have been checked again.
            let updated = unsafe {
                match encoded {
                    Encoded::Kernel(launch) => graph.set_kernel(native, &launch),
                    Encoded::Copy { to, from, bytes } => graph.set_copy(native, to, from, bytes),
                    Encoded::Fill {
                        to,
                        value,
                        element,
                        count,
                    } => graph.set_fill(native, to, value, element, count),
                    Encoded::Capture(..) | Encoded::Empty => Ok(()),
                }
            };
            if updated.is_err() {
                return Ok(updated);
            }
            self.patches[index].recorded = recorded;
        }
        Ok(Ok(()))
    }
}

impl<'a> GraphBuilder<'a> {
    fn new(
        gpu: &'a Gpu,
        loaded: &'a LoadedPlan,
        resolver: &'a Resolver<'a>,
        captures: StepCaptures,
    ) -> Self {
        let segments = loaded
            .plan
            .segments
            .iter()
            .map(|_| SegmentGraphs::default())
            .collect();
        Self {
            graphs: Graphs {
                segments,
                has_eager_steps: loaded.plan.captures.iter().any(|it| it.step.eager),
                captures,
                ..Graphs::default()
            },
            plan: &loaded.plan,
            encoder: Encoder::new(gpu, loaded, resolver),
            enablers: None,
            part: (SegmentId::new(0), 0),
            nesting: Nesting::new(),
        }
    }

    /// Adds a list, whose first nodes follow `entry`, and returns the native node of each. `handle` is
    /// that of the conditional node whose body it is.
    fn add_list(
        &mut self,
        graph: GraphRef<'_>,
        nodes: &NodeList,
        entry: Option<driver::Node>,
        handle: u64,
    ) -> Result<IndexVec<NodeId, driver::Node>> {
        let mut added = IndexVec::<NodeId, driver::Node>::with_capacity(nodes.len());
        // The handle of the conditional node that comes next, once a kernel has been made to set it.
        let mut next_handle = None;
        for (at, node) in nodes.iter_enumerated() {
            let mut edges = SmallVec::<[Dependency; 4]>::from_iter(
                entry.filter(|_| node.after.is_empty()).map(Into::into),
            );
            let mut captured_edges = SmallVec::<[_; 2]>::new();
            for edge in &node.after {
                match edge.kind {
                    EdgeKind::Ordinary => edges.push(added[edge.from].into()),
                    EdgeKind::Programmatic => edges.push(Dependency {
                        node: added[edge.from],
                        programmatic: true,
                    }),
                    EdgeKind::Captured(data) => captured_edges.push((added[edge.from], data)),
                }
            }
            let place = (nodes, at);
            let setter = &nodes[at + usize::from(node.has_epilogue)];
            if matches!(setter.op, Op::Conditional(_)) && !node.is_epilogue {
                next_handle = Some(graph.conditional_handle(None).driver_err()?);
            }
            let native = match node.is_epilogue {
                true => Ok(added[at - 1]),
                false => {
                    let handle = match setter.op.enabler() {
                        Some(flag) => self.enablers()?.add_enabler(flag),
                        None => next_handle.map_or(handle, ConditionalHandle::raw),
                    };
                    let native = self.add_node(graph, place, &edges, handle);
                    native.and_then(|native| self.give_to_enabler(graph, node, native))
                }
            };
            let native = native.and_then(|setter| {
                match (&node.op, next_handle.take_if(|_| !node.has_epilogue)) {
                    (Op::Conditional(conditional), Some(handle)) => {
                        self.add_conditional(graph, (at, conditional), setter, handle)
                    }
                    _ => Ok(setter),
                }
            });
            let native = native.and_then(|native| {
                // SAFETY: the two nodes are clones of ones that had this edge.
                let add_edge = |(from, data)| unsafe { graph.add_edge(from, native, data) };
                captured_edges
                    .into_iter()
                    .try_for_each(add_edge)
                    .driver_err()
                    .map(|()| native)
            });
            added.push(
                native.map_err(|error| error.at_step(self.encoder.resolver.layout, node.origin))?,
            );
        }
        Ok(added)
    }

    /// The table, for a node of the present part.
    fn enablers(&mut self) -> Result<&mut EnablerTable> {
        if self.graphs.updatable.last() != Some(&self.part) {
            self.graphs.updatable.push(self.part);
        }
        let table = self.enablers.as_mut();
        table.ok_or_else(|| Error::invalid("the device cannot disable a node of another graph"))
    }

    /// Lets its enabler, if it has one, disable a node that has just been added.
    fn give_to_enabler(
        &mut self,
        graph: GraphRef<'_>,
        node: &Node,
        native: driver::Node,
    ) -> Result<driver::Node> {
        let is_empty = matches!(&node.op, Op::Captured(it) if it.kind == NodeKind::Empty);
        if let (Some(flag), false) = (&node.enabled_by, is_empty) {
            let handle = graph.make_device_updatable(native).driver_err()?;
            self.enablers()?.add_node(flag, handle)?;
        }
        Ok(native)
    }

    fn add_node(
        &mut self,
        graph: GraphRef<'_>,
        (nodes, at): (&NodeList, NodeId),
        edges: &[Dependency],
        handle: u64,
    ) -> Result<driver::Node> {
        // SAFETY: the layout has checked the arguments, shapes and ranges for the inputs as they are,
        // and whoever added a kernel vouched for what it touches. The edges order all that conflicts,
        // and a programmatic one leads only into a kernel with a prologue that waits. The executable
        // keeps the modules and the memory alive, and each run claims the memory.
        let native = unsafe {
            match self.encoder.encode(nodes, at, handle)? {
                Encoded::Kernel(launch) => graph.add_kernel(edges, &launch),
                Encoded::Copy { to, from, bytes } => graph.add_copy(edges, to, from, bytes),
                Encoded::Fill {
                    to,
                    value,
                    element,
                    count,
                } => graph.add_fill(edges, to, value, element, count),
                Encoded::Empty => graph.add_empty(edges),
                Encoded::Capture(capture, node) => {
                    return self.add_clone(graph, edges, capture, node);
                }
            }
        }
        .driver_err()?;
        let inputs = self.encoder.resolver.take_seen();
        for input in &inputs {
            if let &Input::Capture(capture) = input {
                self.join_lane(capture);
            }
        }
        let (patches, dependents) = (&mut self.graphs.patches, &mut self.graphs.dependents);
        if !inputs.is_empty() {
            inputs
                .into_iter()
                .for_each(|input| dependents.entry(input).or_default().push(patches.len()));
            patches.push(Patch {
                part: self.part,
                nesting: self.nesting.clone(),
                node: at,
                native,
                handle,
                recorded: recorded_arguments(self.plan, &nodes[at].op),
            });
        }
        Ok(native)
    }

    fn add_clone(
        &mut self,
        graph: GraphRef<'_>,
        edges: &[Dependency],
        capture: CaptureId,
        node: Option<NativeId>,
    ) -> Result<driver::Node> {
        let (step, part) = (&self.graphs.captures[capture], self.part);
        let captured: &CapturedGraph = step
            .captured
            .as_ref()
            .ok_or_else(|| Error::invalid("it has not been captured"))?;
        // SAFETY: whoever added the step vouched for what it touches, the edges and the lanes order all
        // that conflicts, and the capture cache waits for the lanes before it drops a captured graph.
        let native = unsafe {
            match node {
                Some(node) => captured.clone_node(graph, edges, node),
                None => captured.add_as_child(graph, edges),
            }
        }
        .driver_err()?;
        self.join_lane(capture);
        self.graphs.clones.push(CaptureClone {
            part,
            capture,
            node,
            native,
        });
        Ok(native)
    }

    /// Makes the segment take its turn in the lane of a capture that it has a node of.
    fn join_lane(&mut self, capture: CaptureId) {
        let lane = &self.graphs.captures[capture].lane;
        let lanes = &mut self.graphs.segments[self.part.0].lanes;
        if let Err(at) = lanes.binary_search_by_key(&lane.id, |it| it.id) {
            lanes.insert(at, lane.clone());
        }
    }

    fn add_conditional(
        &mut self,
        graph: GraphRef<'_>,
        (at, conditional): (NodeId, &Conditional),
        setter: driver::Node,
        handle: ConditionalHandle,
    ) -> Result<driver::Node> {
        let kind = match conditional.kind {
            RegionKind::If => driver::Conditional::If { with_else: false },
            RegionKind::Switch => driver::Conditional::Switch {
                arms: conditional.bodies.len() as u32,
            },
            RegionKind::While => driver::Conditional::While,
        };
        let (native, bodies) = graph
            .add_conditional(&[setter.into()], handle, kind)
            .driver_err()?;
        for ((index, nodes), body) in (0..).zip(&conditional.bodies).zip(bodies) {
            self.nesting.push((at, index));
            self.add_list(body, nodes, None, handle.raw())?;
            self.nesting.pop();
        }
        Ok(native)
    }
}

/// The nodes whose end no other waits for. A kernel behind a library's own kind of edge may not wait.
fn sinks(nodes: &NodeList) -> impl Iterator<Item = NodeId> {
    let mut is_sink = vec![true; nodes.len()];
    for edge in nodes.iter().flat_map(|node| &node.after) {
        is_sink[edge.from.index()] &= matches!(edge.kind, EdgeKind::Captured(_));
    }
    nodes.indices().filter(move |at| is_sink[at.index()])
}

/// The arguments that a node takes from captures, one after another.
fn recorded_arguments(plan: &Plan, op: &Op) -> Box<[u8]> {
    let Op::Launch(launch) = op else {
        return Box::default();
    };
    let mut bytes = Vec::with_capacity(8 * launch.args.len());
    for arg in &launch.args {
        if let &Arg::Derived(Derived::Recorded {
            capture,
            node,
            position,
            ..
        }) = arg
        {
            bytes.extend_from_slice(
                plan.captures[capture]
                    .argument(node, position)
                    .unwrap_or_default(),
            );
        }
    }
    bytes.into()
}
