//! Builds the CUDA graphs of a plan, and updates the nodes that depend on a changed input.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use kerngraph_driver::{self as driver, Conditional, Dependency, GraphExec, GraphRef};
use kerngraph_plan::plan::{Library, Node, Op, RegionKind};
use smallvec::SmallVec;

use super::encode::{Encoded, Encoder};
use crate::args::resolve::{Input, Resolver};
use crate::device::Gpu;
use crate::error::{MapDriverError, Result};
use crate::exec::backend::LoadedPlan;
use crate::library::cache::StepCaptures;
use crate::library::captured_graph::CapturedGraph;
use crate::library::lane::Lane;
use kerngraph_plan::program::Span;
use kerngraph_plan::step::Step;

/// A segment, a node in it, and then a body and a node in that for each region on the way.
type NodePath = SmallVec<[u32; 4]>;

/// A native node that depends on an input.
#[derive(Debug)]
struct Patch {
    path: NodePath,
    part: usize,
    native: driver::Node,
    handle: u64,
}

/// The native nodes of one copy of a library step.
#[derive(Debug)]
struct InlinedCapture {
    part: usize,
    step: Arc<Step<Span>>,
    captured: Arc<CapturedGraph>,
    nodes: Vec<(usize, driver::Node)>,
}

#[derive(Debug, Default)]
pub(super) struct Graphs {
    /// The parts of all segments, in order.
    executables: Vec<GraphExec>,
    /// By segment: which of them are its own.
    parts: Vec<Range<usize>>,
    /// By segment: the lanes of its library steps, sorted.
    pub lanes: Vec<Vec<Arc<Lane>>>,
    pub captures: StepCaptures,
    inlined: Vec<InlinedCapture>,
    patches: Vec<Patch>,
    dependents: HashMap<Input, Vec<usize>>,
}

impl Graphs {
    pub fn build(
        gpu: &Gpu,
        loaded: &LoadedPlan,
        resolver: &Resolver<'_>,
        captures: StepCaptures,
    ) -> Result<Self> {
        let _current = gpu.context.enter().driver_err()?;
        let mut graphs = Self {
            captures,
            ..Self::default()
        };
        let mut encoder = Encoder::new(gpu, &loaded.timers, resolver);
        let segments = &loaded.plan.segments;
        let parts = segments.iter().flat_map(|segment| {
            let nodes = &segment.nodes;
            segment.parts().map(move |part| (nodes, part))
        });
        for (nodes, part) in parts {
            let graph = driver::Graph::new(&gpu.context).driver_err()?;
            graphs.add_part(&mut encoder, &graph, nodes, part)?;
            graphs.executables.push(graph.instantiate().driver_err()?);
        }
        Ok(graphs)
    }

    pub fn parts_of(&self, segment: usize) -> &[GraphExec] {
        &self.executables[self.parts[segment].clone()]
    }

    /// Adds the nodes of a plan of at most one segment to another graph too.
    pub fn assemble(
        &self,
        gpu: &Gpu,
        loaded: &LoadedPlan,
        resolver: &Resolver<'_>,
        graph: &driver::Graph,
    ) -> Result<()> {
        let mut copy = Self {
            captures: self.captures.clone(),
            ..Self::default()
        };
        let mut encoder = Encoder::new(gpu, &loaded.timers, resolver);
        loaded.plan.segments.iter().try_for_each(|segment| {
            copy.add_part(&mut encoder, graph, &segment.nodes, 0..segment.nodes.len())
        })
    }

    /// Adds the next part, which begins a segment if it has the first of its nodes.
    fn add_part(
        &mut self,
        encoder: &mut Encoder<'_>,
        graph: &driver::Graph,
        nodes: &[Node],
        part: Range<usize>,
    ) -> Result<()> {
        if part.start == 0 {
            let first = self.parts.last().map_or(0, |parts| parts.end);
            self.parts.push(first..first);
            self.lanes.push(Vec::new());
        }
        let segment = self.parts.len() - 1;
        self.parts[segment].end += 1;
        let (mut path, first) = (NodePath::from_slice(&[segment as u32]), part.start as u32);
        self.add_list(encoder, graph.root(), (first, &nodes[part]), &mut path, 0)
    }

    /// The part that is being added.
    fn part(&self) -> usize {
        self.parts.last().map_or(0, |parts| parts.end - 1)
    }

    /// Adds the nodes of a list from its `first` on. The stream stands for their edges from earlier
    /// ones. `outer` is the handle of the region whose body they are.
    fn add_list(
        &mut self,
        encoder: &mut Encoder<'_>,
        graph: GraphRef<'_>,
        (first, nodes): (u32, &[Node]),
        path: &mut NodePath,
        outer: u64,
    ) -> Result<()> {
        // Each node's last native node, and whether a programmatic edge can leave that.
        let mut added: Vec<(driver::Node, bool)> = Vec::with_capacity(nodes.len());
        for (at, node) in (first..).zip(nodes) {
            let edge = |edge: &u32| {
                let (native, leads) = added[edge.checked_sub(first)? as usize];
                Some(Dependency {
                    node: native,
                    programmatic: node.overlap.follows && leads,
                })
            };
            let edges: SmallVec<[_; 4]> = node.after.iter().filter_map(edge).collect();
            path.push(at);
            let native = match &node.op {
                Op::Library(library) => {
                    self.inline_capture(graph, library, &edges, path[0] as usize)
                }
                _ => self
                    .add_node(encoder, graph, node, &edges, path, outer)
                    .map(|native| (native, true)),
            };
            added
                .push(native.map_err(|error| error.at_step(encoder.resolver.layout, node.origin))?);
            path.pop();
        }
        Ok(())
    }

    fn inline_capture(
        &mut self,
        graph: GraphRef<'_>,
        library: &Library,
        edges: &[Dependency],
        segment: usize,
    ) -> Result<(driver::Node, bool)> {
        let (step, mut nodes) = (library.step.clone(), Vec::new());
        let used = self.captures.get(&step);
        let captured = used
            .captured
            .clone()
            .expect("an eager step is in no segment");
        if let Err(at) = self.lanes[segment].binary_search_by_key(&used.lane.id, |lane| lane.id) {
            self.lanes[segment].insert(at, used.lane.clone());
        }
        // SAFETY: whoever added the step vouched for what it touches, the edges and the lanes order all
        // that conflicts, and the capture cache waits for the lanes before it drops a captured graph.
        let last =
            unsafe { captured.add(graph, edges, library.part.clone(), &mut nodes) }.driver_err()?;
        let leads = nodes
            .last()
            .is_some_and(|&(item, node)| node == last && captured.can_lead(item));
        self.inlined.push(InlinedCapture {
            part: self.part(),
            step,
            captured,
            nodes,
        });
        Ok((last, leads))
    }

    /// Puts other captured graphs in place of the present ones. The error says why the graphs must be
    /// built again, and they may then be part old and part new.
    pub fn replace_captures(&mut self, captures: StepCaptures) -> std::result::Result<(), String> {
        for copy in &mut self.inlined {
            let Some(captured) = captures
                .get(&copy.step)
                .captured
                .as_ref()
                .filter(|captured| !Arc::ptr_eq(captured, &copy.captured))
            else {
                continue;
            };
            if !captured.is_like(&copy.captured) {
                return Err("a library step has other nodes than before".into());
            }
            // SAFETY: as when the nodes were added.
            unsafe { captured.replace(&self.executables[copy.part], &copy.nodes) }
                .map_err(|error| error.to_string())?;
            copy.captured = captured.clone();
        }
        self.captures = captures;
        Ok(())
    }

    fn add_node(
        &mut self,
        encoder: &mut Encoder<'_>,
        graph: GraphRef<'_>,
        node: &Node,
        edges: &[Dependency],
        path: &mut NodePath,
        outer: u64,
    ) -> Result<driver::Node> {
        let region = if let Op::Region(region) = &node.op {
            Some((region, graph.conditional_handle(None).driver_err()?))
        } else {
            None
        };
        let handle = region.map_or(outer, |(_, handle)| handle.raw());
        // SAFETY: the layout has checked the arguments, shapes and ranges for the inputs as they are,
        // and whoever added a kernel vouched for what it touches. The edges order all that conflicts,
        // and a programmatic one leads only into a kernel with a prologue that waits. The executable
        // keeps the modules and the memory alive, and each run claims the memory.
        let native = unsafe {
            match encoder.encode(node, handle)? {
                Encoded::Kernel(launch) => graph.add_kernel(edges, &launch),
                Encoded::Copy { to, from, bytes } => graph.add_copy(edges, to, from, bytes),
                Encoded::Fill {
                    to,
                    value,
                    element,
                    count,
                } => graph.add_fill(edges, to, value, element, count),
                Encoded::Empty => graph.add_empty(edges),
            }
        }
        .driver_err()?;
        let inputs = encoder.resolver.take_seen();
        if !inputs.is_empty() {
            inputs.into_iter().for_each(|input| {
                self.dependents
                    .entry(input)
                    .or_default()
                    .push(self.patches.len())
            });
            self.patches.push(Patch {
                path: path.clone(),
                part: self.part(),
                native,
                handle,
            });
        }

        let Some((region, steered_by)) = region else {
            return Ok(native);
        };
        let kind = match region.kind {
            RegionKind::If => Conditional::If { with_else: false },
            RegionKind::Switch => Conditional::Switch {
                arms: region.bodies.len() as u32,
            },
            RegionKind::While => Conditional::While,
        };
        let (conditional, bodies) = graph
            .add_conditional(&[native.into()], steered_by, kind)
            .driver_err()?;
        for ((index, nodes), body) in (0..).zip(&region.bodies).zip(bodies) {
            path.push(index);
            self.add_list(encoder, body, (0, nodes), path, handle)?;
            path.pop();
        }
        Ok(conditional)
    }

    /// Updates the nodes that depend on these inputs. The inner error is the driver's refusal, after
    /// which the graphs are part old and part new.
    pub fn patch(
        &self,
        gpu: &Gpu,
        loaded: &LoadedPlan,
        resolver: &Resolver<'_>,
        changed: &[Input],
    ) -> Result<driver::Result<()>> {
        let mut stale: SmallVec<[usize; 8]> = changed
            .iter()
            .filter_map(|input| self.dependents.get(input))
            .flatten()
            .copied()
            .collect();
        stale.sort_unstable();
        stale.dedup();
        let (plan, mut encoder) = (&loaded.plan, Encoder::new(gpu, &loaded.timers, resolver));
        for Patch {
            path,
            part,
            native,
            handle,
        } in stale.into_iter().map(|index| &self.patches[index])
        {
            let (graph, outermost) = (
                &self.executables[*part],
                &plan.segments[path[0] as usize].nodes[path[1] as usize],
            );
            let node = path[2..].chunks(2).fold(outermost, |region, step| {
                &region.bodies()[step[0] as usize][step[1] as usize]
            });
            let encoded = encoder
                .encode(node, *handle)
                .map_err(|error| error.at_step(resolver.layout, node.origin))?;
            // SAFETY: as when the node was added, for inputs that have been checked again.
            let updated = unsafe {
                match encoded {
                    Encoded::Kernel(launch) => graph.set_kernel(*native, &launch),
                    Encoded::Copy { to, from, bytes } => graph.set_copy(*native, to, from, bytes),
                    Encoded::Fill {
                        to,
                        value,
                        element,
                        count,
                    } => graph.set_fill(*native, to, value, element, count),
                    Encoded::Empty => Ok(()),
                }
            };
            if updated.is_err() {
                return Ok(updated);
            }
        }
        Ok(Ok(()))
    }
}
