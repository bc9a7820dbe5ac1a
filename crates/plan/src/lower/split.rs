//! The split pass separates the host's work from the device's, which it groups into segments.
//!
//! A host step runs after all that it depends on has finished, and before anything that depends on
//! it is launched. Nothing on the device ever waits for the host, so a host step may call anything.
//! Device work is launched as early as its inputs allow. What the next host step needs goes first,
//! so that the rest runs while the host works:
//!
//! ```text
//! sweep(update x)              launch segment 0: measure(write r), signal the host
//! measure(write r)             launch segment 1: sweep(update x)
//! host step report(read r) ->  wait for segment 0
//!                              on the host: report(read r)
//! ```

use index_vec::{IndexVec, index_vec};

use super::order::order_list;
use crate::ids::{NodeId, OriginId, SegmentId};
use crate::ir::{
    Action, Conditional, Control, Helper, Node, NodeList, Op, Region, RegionKind, Segment, Task,
};
use crate::pass::Context;
use crate::program::{Layout, RootKind, Span};
use crate::target::Space;

struct Splitter<'a> {
    layout: &'a Layout,
    segments: IndexVec<SegmentId, Segment>,
}

/// The actions of one list.
#[derive(Default)]
struct ActionList {
    actions: Vec<Action>,
    /// The work that the actions before this position queue has been waited for.
    finished: usize,
}

/// A node of a list, once it is known who does it.
enum Assigned {
    Device(Node),
    Host(Action),
}

/// The nodes that can be launched once a certain number of host nodes are done.
#[derive(Clone, Default)]
struct Phase {
    /// Each becomes a segment. First come the nodes that `host` depends on, then the other work, and
    /// then the starts of timed regions that only a standalone library step follows.
    groups: [Vec<NodeId>; 3],
    /// The host node that ends the phase. The last phase has none.
    host: Option<NodeId>,
}

pub(super) fn split(
    cx: Context<'_>,
    nodes: NodeList<Task>,
) -> (Vec<Action>, IndexVec<SegmentId, Segment>) {
    let mut splitter = Splitter {
        layout: cx.layout,
        segments: IndexVec::new(),
    };
    (splitter.list(nodes).actions, splitter.segments)
}

impl Splitter<'_> {
    fn list(&mut self, mut nodes: NodeList<Task>) -> ActionList {
        let mut list = ActionList::default();
        if self.layout.options.stepwise {
            return self.stepwise(nodes);
        } else if !nodes.iter().any(|node| node.op.is_on_host()) {
            let nodes = self.device_list(nodes);
            self.launch(&mut list, nodes);
            return list;
        }
        order_list(self.layout, &mut nodes, false);

        // For each node, the position in the actions up to which one must wait for it to be done.
        let mut done_at = index_vec![0; nodes.len()];
        let after_inputs = |done_at: &IndexVec<NodeId, usize>, node: &Node<Task>| {
            node.predecessors()
                .map(|from| done_at[from])
                .max()
                .unwrap_or(0)
        };
        for Phase { groups, host } in phases(&nodes) {
            let mut take = |at: NodeId| {
                let placeholder = Node::new(nodes[at].origin, Op::Join);
                std::mem::replace(&mut nodes[at], placeholder)
            };
            for group in groups {
                let mut segment = NodeList::new();
                for at in group {
                    let node = take(at);
                    if matches!(node.op, Task::Device(Op::Join)) {
                        done_at[at] = after_inputs(&done_at, &node);
                    } else {
                        done_at[at] = list.actions.len() + 1;
                        segment.push(node);
                    }
                }
                let segment = self.device_list(segment);
                self.launch(&mut list, segment);
            }
            let Some((at, node)) = host.map(|at| (at, take(at))) else {
                break;
            };
            // The stream orders a library's work, so the host need not wait before it queues that.
            if !matches!(node.op, Task::Standalone(_)) {
                self.wait(&mut list, after_inputs(&done_at, &node));
            }
            let queues_work = !matches!(node.op, Task::Host(_));
            self.append(&mut list, node);
            if queues_work {
                done_at[at] = list.actions.len();
            }
        }
        list
    }

    /// Gives each node a segment of its own, and waits for it.
    fn stepwise(&mut self, nodes: NodeList<Task>) -> ActionList {
        let mut list = ActionList::default();
        for node in nodes {
            self.append(&mut list, node);
            if !matches!(list.actions.last(), Some(Action::Host(..))) {
                list.actions.push(Action::Wait(None));
            }
        }
        list.finished = list.actions.len();
        list
    }

    /// Adds the action that does one node.
    fn append(&mut self, list: &mut ActionList, node: Node<Task>) {
        match self.assign(node) {
            Assigned::Device(node) => self.launch(list, index_vec![node]),
            Assigned::Host(action) => list.actions.push(action),
        }
    }

    /// The node's edges are dropped. The order pass derives those within a segment again.
    fn assign(&mut self, node: Node<Task>) -> Assigned {
        let Node {
            origin,
            op,
            guard,
            enabled_by,
            inside,
            timestamp,
            ..
        } = node;
        let op = match op {
            Task::Device(op) => op,
            Task::Host(step) => return Assigned::Host(Action::Host(origin, step)),
            Task::Standalone(capture) => return Assigned::Host(Action::Library(origin, capture)),
            Task::Region(region) => match *region {
                Region {
                    kind,
                    control: Control::Device(setter),
                    bodies,
                } => {
                    let bodies = bodies
                        .into_iter()
                        .map(|body| self.device_list(body))
                        .collect();
                    Op::Conditional(Box::new(Conditional {
                        kind,
                        setter,
                        bodies,
                    }))
                }
                Region {
                    kind,
                    control: Control::Host { word, ahead },
                    bodies,
                } => {
                    return Assigned::Host(self.host_region(origin, kind, (word, ahead), bodies));
                }
            },
        };
        Assigned::Device(Node {
            guard,
            enabled_by,
            inside,
            timestamp,
            ..Node::new(origin, op)
        })
    }

    fn device_list(&mut self, nodes: NodeList<Task>) -> NodeList {
        let on_device = |node| match self.assign(node) {
            Assigned::Device(node) => node,
            Assigned::Host(_) => {
                unreachable!("the choose pass keeps the host's work out of conditional nodes")
            }
        };
        nodes.into_iter().map(on_device).collect()
    }

    fn host_region(
        &mut self,
        origin: OriginId,
        kind: RegionKind,
        (word, ahead): (Span, bool),
        bodies: Vec<NodeList<Task>>,
    ) -> Action {
        let mut bodies = Vec::from_iter(bodies.into_iter().map(|body| self.list(body)));
        if kind != RegionKind::While {
            let skipped = (kind == RegionKind::If).then(Vec::new);
            let arms = skipped
                .into_iter()
                .chain(bodies.into_iter().map(|body| body.actions));
            return Action::Choose {
                origin,
                word,
                arms: arms.collect(),
            };
        }
        // The next trip's host steps are ordered only within that trip, so this one must be over.
        let mut body = bodies.pop().unwrap_or_default();
        let end = body.actions.len();
        self.wait(&mut body, end);
        match body.actions[..] {
            [Action::Launch(segment), Action::Wait(_)] if ahead => Action::RunAhead {
                origin,
                word,
                segment,
            },
            _ => Action::Repeat {
                origin,
                word,
                body: body.actions,
            },
        }
    }

    fn launch(&mut self, list: &mut ActionList, nodes: NodeList) {
        if !nodes.is_empty() {
            let segment = self.segments.push(Segment {
                parts: vec![nodes],
                signals: false,
            });
            list.actions.push(Action::Launch(segment));
        }
    }

    /// Waits for the work that the actions before `position` queue. The stream runs it in order, so
    /// it is enough to wait for the last.
    fn wait(&mut self, list: &mut ActionList, position: usize) {
        let pending = list
            .actions
            .get(list.finished..position)
            .unwrap_or_default();
        let mut queued = pending
            .iter()
            .filter(|action| !matches!(action, Action::Wait(_) | Action::Host(..)));
        let flush = !queued.clone().all(
            |action| matches!(action, &Action::Launch(at) if self.writes_only_device_memory(at)),
        );
        let (segment, finished) = match queued.next_back() {
            None => return,
            Some(&Action::Launch(segment)) => (Some(segment), position),
            Some(_) => (None, list.actions.len()),
        };
        if let Some(segment) = segment {
            let Segment { parts, signals } = &mut self.segments[segment];
            let origin = parts[0][parts[0].last_idx()].origin;
            parts[0].push(Node::new(origin, Helper::Signal { flush }));
            *signals = true;
        }
        list.finished = finished;
        list.actions.push(Action::Wait(segment));
    }

    /// A slot may be bound to pinned memory, and a token may stand for any. Libraries and our own
    /// helpers write more than they declare.
    fn writes_only_device_memory(&self, segment: SegmentId) -> bool {
        let on_device = |root| match self.layout.root(root).kind {
            RootKind::Token | RootKind::Slot { .. } => false,
            _ => self.layout.space(root) != Space::Pinned,
        };
        self.segments[segment].parts.iter().flatten().all(|node| {
            let mut only = matches!(
                node.op,
                Op::Launch(_) | Op::TransferKernel(_) | Op::TransferNode(_) | Op::Emit(_)
            );
            node.each_access(&mut |span, mode| only &= !mode.writes() || on_device(span.root));
            only
        })
    }
}

/// Divides an ordered list at its host nodes. Each device node goes into the first phase that
/// follows all the host nodes on which it depends.
fn phases(nodes: &NodeList<Task>) -> Vec<Phase> {
    let mut phases = vec![Phase::default()];
    let mut phase_of = IndexVec::<NodeId, usize>::with_capacity(nodes.len());
    for (at, node) in nodes.iter_enumerated() {
        let after = |from: NodeId| phase_of[from] + usize::from(nodes[from].op.is_on_host());
        let mut phase = node.predecessors().map(after).max().unwrap_or(0);
        if node.op.is_on_host() {
            phase = phases.len() - 1;
            phases[phase].host = Some(at);
            phases.push(Phase::default());
        }
        phase_of.push(phase);
    }
    delay_timer_starts(nodes, &mut phase_of);

    // A node is urgent if the host node that ends its phase depends on it. So is the end of a timed
    // region that has nothing to wait for in its phase.
    let is_urgent = |(at, node): (NodeId, &Node<Task>)| {
        let waits_for_nothing = || {
            node.predecessors()
                .all(|from| phase_of[from] < phase_of[at])
        };
        node.op.is_on_host()
            || node.op.is_timer_end() && phases[phase_of[at]].host.is_some() && waits_for_nothing()
    };
    let mut urgent: IndexVec<NodeId, bool> = nodes.iter_enumerated().map(is_urgent).collect();
    // A start that only a standalone library step follows is queued last, as that step is.
    let may_be_last =
        |node: &Node<Task>| node.op.is_timer_start() || matches!(node.op, Task::Standalone(_));
    let mut last: IndexVec<NodeId, bool> = nodes.iter().map(may_be_last).collect();
    for (at, node) in nodes.iter_enumerated().rev() {
        for from in node
            .predecessors()
            .filter(|&from| phase_of[from] == phase_of[at])
        {
            urgent[from] |= urgent[at];
            last[from] &= last[at];
        }
    }
    for (at, _) in nodes
        .iter_enumerated()
        .filter(|(_, node)| !node.op.is_on_host())
    {
        let group = if last[at] {
            2
        } else {
            usize::from(!urgent[at])
        };
        phases[phase_of[at]].groups[group].push(at);
    }
    phases
}

/// Moves the start of each timed region to the first phase that depends on it. The host does one
/// thing at a time, so its earlier steps would otherwise count in the time of a later one.
fn delay_timer_starts(nodes: &NodeList<Task>, phase_of: &mut IndexVec<NodeId, usize>) {
    let mut first_needed: IndexVec<NodeId, usize> = index_vec![usize::MAX; nodes.len()];
    for (at, node) in nodes.iter_enumerated().rev() {
        if node.op.is_timer_start() && first_needed[at] < usize::MAX {
            phase_of[at] = first_needed[at];
        }
        for from in node.predecessors() {
            first_needed[from] = first_needed[from].min(phase_of[at]);
        }
    }
}
