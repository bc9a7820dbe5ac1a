//! The time pass makes the marks around timed regions measure them.
//!
//! It gives each mark a timestamp, and ends each list that has marks with one kernel that collects
//! them. It also tells each mark what its region touches. The order pass then puts the start after
//! all that the region waits for, and the end before all that waits for the region.
//!
//! In a profile it also replaces each capture by its nodes, one after another, each with a timer of
//! its own.

use std::sync::Arc;

use index_vec::IndexSlice;
use rustc_hash::FxHashMap;

use crate::ids::{CaptureId, NodeId, OriginId, TimerId};
use crate::ir::{
    CaptureUse, CapturedNode, Guard, Helper, Node, NodeList, NodeOp, Op, PlannedCapture, Task,
};
use crate::pass::Context;
use crate::program::Span;
use crate::step::Access;
use crate::timer::{Interval, Mark, Subject, Timer, Timers};

struct Timekeeper<'a> {
    /// The captures whose nodes are timed one by one. Outside a profile there are none.
    captures: &'a IndexSlice<CaptureId, [PlannedCapture]>,
    timers: Timers,
    node_timers: FxHashMap<Timer, TimerId>,
    /// The regions around the next node, outermost first, each with the position of its start.
    open: Vec<(TimerId, NodeId)>,
}

/// A list that is being rebuilt.
#[derive(Default)]
struct TimedList {
    nodes: NodeList<Task>,
    /// The regions that have ended in it.
    intervals: Vec<Interval>,
}

pub(super) fn time(
    cx: Context<'_>,
    captures: &IndexSlice<CaptureId, [PlannedCapture]>,
    nodes: &mut NodeList<Task>,
) -> Timers {
    let mut keeper = Timekeeper {
        captures: if cx.layout.options.profile {
            captures
        } else {
            IndexSlice::new(&[])
        },
        timers: Timers {
            timers: cx.layout.timers.clone(),
            ..Timers::default()
        },
        node_timers: FxHashMap::default(),
        open: Vec::new(),
    };
    if cx.layout.has_timers() {
        keeper.list(nodes);
    }
    keeper.timers
}

impl Timekeeper<'_> {
    fn list(&mut self, nodes: &mut NodeList<Task>) {
        let mut out = TimedList::default();
        for mut node in std::mem::take(nodes) {
            match &mut node.op {
                Task::Region(region) => region.bodies.iter_mut().for_each(|body| self.list(body)),
                Task::Device(Op::ChildGraph(capture))
                    if self.time_each_node(&mut out, node.origin, capture, &node.enabled_by) =>
                {
                    continue;
                }
                _ => {}
            }
            self.push(&mut out, node);
        }
        let TimedList {
            nodes: mut timed,
            mut intervals,
        } = out;
        intervals.sort_by_key(|interval| interval.timer);
        if let Some(first) = intervals.first() {
            let origin = self.timers.timers[first.timer].origin;
            timed.push(Node::new(origin, Helper::Collect(intervals)));
        }
        *nodes = timed;
    }

    fn push(&mut self, out: &mut TimedList, mut node: Node<Task>) {
        let mark = node
            .op
            .device()
            .and_then(Op::mark)
            .map(|mark| (mark.timer, mark.end));
        let timestamps = &mut self.timers.timestamps;
        node.timestamp = mark.map(|_| timestamps.push(timestamps.next_idx()));
        if let Some((timer, start)) = self.open.pop_if(|_| node.op.is_timer_end()) {
            let footprint = footprint(&out.nodes.raw[start.index() + 1..]);
            let mark = |end| {
                Helper::Mark(Mark {
                    timer,
                    end,
                    footprint: footprint.clone(),
                })
                .into()
            };
            (out.nodes[start].op, node.op) = (mark(false), mark(true));
            let marks = out.nodes[start].timestamp.zip(node.timestamp);
            out.intervals.extend(marks.map(|marks| Interval {
                timer,
                marks: marks.into(),
            }));
        }
        node.inside = self.open.last().map(|(timer, _)| *timer);
        let at = out.nodes.push(node);
        if let Some((timer, false)) = mark {
            self.open.push((timer, at));
        }
    }

    /// Adds the nodes of a capture, each between two marks. Returns false, and adds nothing, if
    /// they are not to be timed or not known.
    fn time_each_node(
        &mut self,
        out: &mut TimedList,
        origin: OriginId,
        capture: &CaptureUse,
        enabled_by: &Option<Box<Span>>,
    ) -> bool {
        let graph = self
            .captures
            .get(capture.id)
            .and_then(PlannedCapture::nodes);
        let nodes = graph.iter().flat_map(|graph| graph.nodes.iter_enumerated());
        let before = out.nodes.len();
        for (position, (node, native)) in
            (0..).zip(nodes.filter(|(_, native)| native.work.is_device_work()))
        {
            let subject = Subject::CapturedNode(position, native.work.name().into());
            let timer = *self
                .node_timers
                .entry(Timer { origin, subject })
                .or_insert_with_key(|timer| self.timers.timers.push(timer.clone()));
            let mark = |end| {
                Helper::Mark(Mark {
                    timer,
                    end,
                    footprint: Arc::default(),
                })
                .into()
            };
            let captured = CapturedNode {
                capture: capture.clone(),
                node,
                kind: native.work.kind(),
            };
            let mut nodes = [mark(false), Op::Captured(Box::new(captured)), mark(true)]
                .map(|op| Node::new(origin, op));
            nodes[0].guard = enabled_by.clone().map(|flag| {
                Box::new(Guard {
                    parent: Some(*flag),
                    ..Guard::default()
                })
            });
            nodes[1].enabled_by = enabled_by.clone();
            nodes.into_iter().for_each(|node| self.push(out, node));
        }
        out.nodes.len() > before
    }
}

/// All that some nodes touch, with each range once.
fn footprint(nodes: &[Node<Task>]) -> Arc<[Access<Span>]> {
    let mut accesses = Vec::new();
    for node in nodes {
        node.each_access(&mut |span, mode| accesses.push(Access::new(span.clone(), mode)));
    }
    let key = |a: &Access<Span>| (a.at.root, a.at.hull.start, a.at.hull.end, a.mode.writes());
    accesses.sort_unstable_by_key(key);
    accesses.dedup_by_key(|access| key(access));
    accesses.into()
}
