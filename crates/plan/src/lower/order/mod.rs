//! The order pass derives edges from what nodes read and write.
//!
//! If two nodes of one list touch the same byte and one of them writes it, the earlier gets a path
//! to the later. Guard flags count as memory, and temporaries count by their place in the arena.
//! Edges that others imply are left out where that is cheap to see.
//!
//! The conditional nodes of a list also stay in the order written, whatever they touch. With driver
//! 580 on an H100, a graph can hang for good if they may run side by side in a loop's body.
//!
//! An enabler runs alone: it follows all earlier nodes of its list, and all later ones follow it. With
//! the same driver, a graph can hang or fault if a node is updated while its predecessors run.

mod hazards;
mod reachability;

use std::ops::Range;

use rangemap::RangeMap;

use self::hazards::Hazards;
use self::reachability::{Need, Reachability};
use crate::ids::{NodeId, RootId};
use crate::ir::{Edge, Helper, Node, NodeList, NodeOp, Op, Plan, each_list_mut};
use crate::pass::Context;
use crate::program::{EVERYTHING, Layout, Span};
use crate::step::Mode;

/// Bytes of a root, and whether they are written.
type Touch = (RootId, Range<u64>, bool);

pub(super) fn order(cx: Context<'_>, plan: &mut Plan) {
    each_list_mut(&mut plan.segments, &mut |nodes| {
        let has_enabler = nodes.iter().any(|node| node.op.enabler().is_some());
        order_list(cx.layout, nodes, has_enabler)
    });
}

/// Orders one list, to which it may add join nodes. The split pass uses this to learn what each
/// host step depends on.
pub(super) fn order_list<O: NodeOp>(layout: &Layout, nodes: &mut NodeList<O>, has_enabler: bool) {
    if !layout.options.parallel {
        for (at, node) in nodes.iter_mut_enumerated().skip(1) {
            node.after.push(Edge::from(at - 1));
        }
        return;
    }
    let (mut hazards, mut reachability) = (Hazards::default(), Reachability::default());
    let (mut touches, mut needs) = (Vec::new(), Vec::new());
    let mut last_conditional = None;
    let is_conditional = |op: &Op| matches!(op, Op::Conditional(_));
    // A library's kernels cannot overlap a latch by dependent launch. So in a body that has such
    // kernels, the latch runs beside those that come after the last write to its condition.
    let has =
        |wanted: &dyn Fn(&Op) -> bool| nodes.iter().filter_map(|node| node.op.device()).any(wanted);
    let latch_may_run_early = has(&|op| op.capture().is_some()) && !has(&is_conditional);

    for mut node in std::mem::replace(nodes, NodeList::with_capacity(nodes.len())) {
        footprint(layout, &node, &mut touches);
        if has_enabler {
            // Every node reads a byte that only enablers write.
            let is_enabler = node.op.device().and_then(Op::enabler).is_some();
            touches.push((EVERYTHING, 2..3, is_enabler));
        }
        let mut join = |needs: &mut [Need]| {
            let edges = reachability.edges(needs);
            if edges.len() < 2 {
                return edges.first().copied();
            }
            let after = reachability
                .add(needs)
                .into_iter()
                .map(Edge::from)
                .collect();
            Some(nodes.push(Node {
                after,
                ..Node::new(node.origin, Op::Join)
            }))
        };
        needs.clear();
        for (root, bytes, writes) in &touches {
            hazards.needs(*root, bytes, *writes, &mut needs, &mut join);
        }
        let at: NodeId = nodes.next_idx();
        if let Some(op) = node.op.device() {
            let is_latch = matches!(op.helper(), Some(Helper::Latch(_)));
            if op.ends_its_list() && !(is_latch && latch_may_run_early && !needs.is_empty()) {
                needs.extend(reachability.sinks().map(Need::from));
            }
            if is_conditional(op) {
                needs.extend(last_conditional.replace(at).map(Need::from));
            }
        }
        node.after = reachability
            .add(&mut needs)
            .into_iter()
            .map(Edge::from)
            .collect();
        for (root, bytes, writes) in &touches {
            hazards.record(*root, bytes, *writes, at);
        }
        nodes.push(node);
    }
}

/// Sets `touches` to what a node touches, as ranges that do not overlap.
fn footprint<O: NodeOp>(layout: &Layout, node: &Node<O>, touches: &mut Vec<Touch>) {
    touches.clear();
    if layout.root(EVERYTHING).written {
        touches.push((EVERYTHING, 0..1, false));
    }
    let mut touch = |span: &Span, mode: Mode| {
        let (root, bytes) = layout.home(span);
        touches.extend((!bytes.is_empty()).then(|| (root, bytes, mode.writes())));
    };
    node.each_access(&mut touch);
    if let Some(mark) = node.op.device().and_then(Op::mark) {
        mark.footprint
            .iter()
            .for_each(|access| touch(&access.at, access.mode));
    }
    touches.sort_unstable_by_key(|(root, bytes, _)| (*root, bytes.start));
    let overlap = |pair: &[Touch]| pair[0].0 == pair[1].0 && pair[1].1.start < pair[0].1.end;
    if touches.windows(2).any(overlap) {
        // Writes go in last, and so win where they meet reads.
        touches.sort_by_key(|(.., writes)| *writes);
        let keyed = touches
            .drain(..)
            .map(|(root, bytes, writes)| ((root, bytes.start)..(root, bytes.end), writes));
        let merged: RangeMap<(RootId, u64), bool> = keyed.collect();
        touches.extend(
            merged
                .into_iter()
                .map(|(keys, writes)| (keys.start.0, keys.start.1..keys.end.1, writes)),
        );
    }
}
