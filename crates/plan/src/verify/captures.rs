//! Checks that captures were expanded faithfully, and gathers each one's nodes into one unit again.
//!
//! All nodes of a capture are taken to touch the same memory, and only the library knows which of
//! them may run side by side. So races are looked for between whole captures, and not within one.

use smallvec::SmallVec;

use super::{Rule, Verifier};
use crate::ids::{NativeId, NodeId};
use crate::ir::{EdgeKind, Node, NodeList, Op, Plan};
use crate::native::NativeGraph;
use crate::pass::Pass;

/// A list in which each expanded capture is one unit, and each other node is a unit by itself.
#[derive(Default)]
pub(super) struct Units {
    pub first_nodes: Vec<NodeId>,
    /// For each unit, the units that have finished before any node of it starts.
    pub predecessors: Vec<SmallVec<[u32; 4]>>,
}

impl Verifier<'_> {
    /// Every edge of `nodes` points to an earlier node.
    pub(super) fn units(&mut self, plan: &Plan, nodes: &NodeList) -> Units {
        let mut units = Units::default();
        // For each node, its unit and whether it ends that. For each unit, how many nodes end it.
        let (mut unit_of, mut sink_counts) =
            (Vec::<(u32, bool)>::with_capacity(nodes.len()), Vec::new());
        while let Some(node) = nodes.raw.get(unit_of.len()) {
            let (first, unit) = (NodeId::new(unit_of.len()), sink_counts.len() as u32);
            let graph = self.expanded_at(plan, nodes, first);
            let mut finished = SmallVec::<[u32; 4]>::from_iter(
                (node.after.iter())
                    .filter(|edge| !matches!(edge.kind, EdgeKind::Captured(_)))
                    .map(|edge| unit_of[edge.from.index()])
                    .filter_map(|(unit, is_sink)| is_sink.then_some(unit)),
            );
            finished.sort_unstable();
            let whole = finished
                .chunk_by(u32::eq)
                .filter(|sinks| sinks.len() >= sink_counts[sinks[0] as usize]);
            units
                .predecessors
                .push(whole.map(|sinks| sinks[0]).collect());
            units.first_nodes.push(first);

            unit_of.extend(std::iter::repeat_n(
                (unit, graph.is_none()),
                graph.map_or(1, |graph| graph.nodes.len()),
            ));
            for sink in graph.iter().flat_map(|graph| graph.sinks()) {
                unit_of[first.index() + sink.index()].1 = true;
            }
            sink_counts.push(graph.map_or(1, |graph| graph.sinks().count()));
        }
        units
    }

    /// The graph whose nodes begin at `first`, if there is one and they are all as they should be.
    fn expanded_at<'p>(
        &mut self,
        plan: &'p Plan,
        nodes: &NodeList,
        first: NodeId,
    ) -> Option<&'p NativeGraph> {
        let id = nodes[first].op.capture()?.id;
        let graph = plan.captures[id].nodes()?;
        // A profile runs the nodes one after another, and so does a lifted capture.
        if self.pass < Pass::Expand || self.cx.layout.options.profile || plan.captures[id].is_lifted
        {
            return None;
        }
        let is_clone = |node: &Node, native: NativeId| {
            let expected = &graph.nodes[native];
            let captured_edges = expected.after.iter().map(|&(from, data)| {
                let kind = if data.is_ordinary() {
                    EdgeKind::Ordinary
                } else {
                    EdgeKind::Captured(data)
                };
                (first + from.index(), kind)
            });
            let has_its_edges = match expected.after.is_empty() {
                true => node.after == nodes[first].after,
                false => node
                    .after
                    .iter()
                    .map(|edge| (edge.from, edge.kind))
                    .eq(captured_edges),
            };
            has_its_edges
                && matches!(&node.op, Op::Captured(it) if (it.capture.id, it.node) == (id, native))
        };
        let clone_of = |native: NativeId| {
            nodes
                .get(first + native.index())
                .is_some_and(|node| is_clone(node, native))
        };
        let holds = !graph.nodes.is_empty() && graph.nodes.indices().all(clone_of);
        self.require(holds, Rule::CaptureExpanded, nodes[first].origin);
        holds.then_some(graph)
    }
}
