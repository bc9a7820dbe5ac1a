//! The split pass: cuts segments around what the host must do.
//!
//! It keeps this true: a host step runs after all that it depends on has finished, and before
//! anything that depends on it is launched. Nothing on the device ever waits for the host, so a
//! host step may call anything. Device work is launched as early as its inputs allow, and what the
//! next host step needs goes first, so the rest runs while the host works.

use super::order::order_list;
use crate::plan::{Action, Driver, Helper, Node, Op, Region, RegionKind, Segment};
use crate::program::{Layout, RootKind};
use crate::target::Space;

struct Splitter<'a> {
    layout: &'a Layout,
    segments: Vec<Segment>,
}

/// The actions of one list.
#[derive(Default)]
struct Script {
    actions: Vec<Action>,
    /// The work queued by the actions before this place has been waited for.
    finished: usize,
}

pub(super) fn split(layout: &Layout, nodes: Vec<Node>) -> (Vec<Action>, Vec<Segment>) {
    let mut splitter = Splitter {
        layout,
        segments: Vec::new(),
    };
    (splitter.list(nodes).actions, splitter.segments)
}

impl Splitter<'_> {
    /// Queues a segment, and returns the place after its launch.
    fn launch(&mut self, script: &mut Script, nodes: Vec<Node>) -> usize {
        if !nodes.is_empty() {
            script.actions.push(Action::Launch(self.segments.len()));
            self.segments.push(Segment {
                nodes,
                signals: false,
                cuts: Vec::new(),
            });
        }
        script.actions.len()
    }

    /// Waits for the work queued before a place. The stream runs it in order.
    fn wait(&mut self, script: &mut Script, place: usize) {
        let queues = |action: &Action| !matches!(action, Action::Wait(_) | Action::Host(..));
        let pending = script
            .actions
            .get(script.finished..place)
            .unwrap_or_default();
        let (segment, finished) = match pending.iter().rfind(|action| queues(action)) {
            None => return,
            Some(&Action::Launch(segment)) => (Some(segment), place),
            Some(_) => (None, script.actions.len()),
        };
        if let Some(segment) = segment {
            let flush = pending.iter().filter(|action| queues(action)).any(|action| {
                !matches!(action, &Action::Launch(at) if self.writes_only_device_memory(at))
            });
            let Segment { nodes, signals, .. } = &mut self.segments[segment];
            let origin = nodes[nodes.len() - 1].origin;
            nodes.push(Node::new(origin, Op::helper(Helper::Signal { flush })));
            *signals = true;
        }
        script.finished = finished;
        script.actions.push(Action::Wait(segment));
    }

    /// A slot may be bound to pinned memory, and a token may stand for any. Libraries and our own
    /// helpers write more than they declare.
    fn writes_only_device_memory(&self, segment: usize) -> bool {
        let on_device = |root| match self.layout.root(root).kind {
            RootKind::Token | RootKind::Slot { .. } => false,
            _ => self.layout.space(root) != Space::Pinned,
        };
        self.segments[segment].nodes.iter().all(|node| {
            let mut only = matches!(node.op, Op::Step(_) | Op::Native(_));
            node.each_access(&mut |span, mode| only &= !mode.writes() || on_device(span.root));
            only
        })
    }

    /// Gives each node a segment of its own, and waits for it.
    fn stepwise(&mut self, nodes: Vec<Node>) -> Script {
        let mut script = Script::default();
        for node in nodes {
            if node.op.is_on_host() {
                script.actions.extend(self.action(node));
            } else {
                self.launch(&mut script, vec![node]);
            }
            if !matches!(script.actions.last(), Some(Action::Host(..))) {
                script.actions.push(Action::Wait(None));
            }
        }
        script.finished = script.actions.len();
        script
    }

    /// What the host does for a node that is its own.
    fn action(&mut self, node: Node) -> Option<Action> {
        match node.op {
            Op::Library(library) => Some(Action::Library(node.origin, library.step)),
            Op::Step(step) => Some(Action::Host(node.origin, step)),
            Op::Region(region) => self.region(node.origin, *region),
            _ => None,
        }
    }

    fn list(&mut self, mut nodes: Vec<Node>) -> Script {
        if self.layout.passes.stepwise {
            return self.stepwise(nodes);
        }
        let mut script = Script::default();
        if !nodes.iter().any(|node| node.op.is_on_host()) {
            self.launch(&mut script, nodes);
            return script;
        }
        order_list(self.layout, &mut nodes, false);

        // Phase `p` is what can be launched once `p` host nodes are done. A node is urgent if the
        // host node that ends its phase depends on it.
        let (mut phase, mut hosts) = (Vec::with_capacity(nodes.len()), Vec::new());
        for (at, node) in nodes.iter().enumerate() {
            let after = node.after.iter().map(|&edge| {
                phase[edge as usize] + usize::from(nodes[edge as usize].op.is_on_host())
            });
            phase.push(if node.op.is_on_host() {
                hosts.len()
            } else {
                after.max().unwrap_or(0)
            });
            hosts.extend(node.op.is_on_host().then_some(at));
        }
        delay_starts(&nodes, &mut phase);
        // So is the end of a timed region that has nothing to wait for in its phase.
        let is_due = |at: usize, node: &Node| {
            node.op.mark().is_some_and(|mark| mark.end)
                && phase[at] < hosts.len()
                && (node.after.iter()).all(|&edge| phase[edge as usize] < phase[at])
        };
        let mut urgent: Vec<bool> = (nodes.iter().enumerate())
            .map(|(at, node)| node.op.is_on_host() || is_due(at, node))
            .collect();
        // A start that only a library's work follows is queued last, as that work is. So the groups of
        // a phase are the urgent nodes, the others, and such starts.
        let mut last: Vec<bool> = (nodes.iter())
            .map(|node| is_start(node) || node.op.is_on_host() && matches!(node.op, Op::Library(_)))
            .collect();
        let mut groups = vec![Vec::new(); 3 * hosts.len() + 3];
        for (at, node) in nodes.iter().enumerate().rev() {
            for edge in node.after.iter().map(|&edge| edge as usize) {
                urgent[edge] |= urgent[at] && phase[edge] == phase[at];
                last[edge] &= last[at] || phase[edge] != phase[at];
            }
            if !node.op.is_on_host() {
                let group = if last[at] {
                    2
                } else {
                    usize::from(!urgent[at])
                };
                groups[3 * phase[at] + group].push(at);
            }
        }

        // For each node, the place in the script up to which one must wait for it to be done.
        let mut done_at = vec![0; nodes.len()];
        let mut take = |at: usize| std::mem::replace(&mut nodes[at], Node::new(0, Op::Join));
        let latest = |done_at: &[usize], node: &Node| {
            node.after
                .iter()
                .map(|&edge| done_at[edge as usize])
                .max()
                .unwrap_or(0)
        };
        for (phase, groups) in groups.chunks(3).enumerate() {
            for group in groups {
                let mut segment = Vec::new();
                for &at in group.iter().rev() {
                    let node = take(at);
                    done_at[at] = if let Op::Join = node.op {
                        latest(&done_at, &node)
                    } else {
                        script.actions.len() + 1
                    };
                    segment.extend((!matches!(node.op, Op::Join)).then_some(node));
                }
                self.launch(&mut script, segment);
            }
            let Some(&at) = hosts.get(phase) else { break };
            let node = take(at);
            // The stream orders a library's work, so the host need not wait for it.
            if !matches!(node.op, Op::Library(_)) {
                self.wait(&mut script, latest(&done_at, &node));
            }
            let queues = !matches!(node.op, Op::Step(_));
            script.actions.extend(self.action(node));
            if queues {
                done_at[at] = script.actions.len();
            }
        }
        script
    }

    fn region(
        &mut self,
        origin: u32,
        Region {
            kind,
            driver,
            bodies,
        }: Region,
    ) -> Option<Action> {
        let Driver::Host { word, ahead } = driver else {
            return None;
        };
        let mut scripts: Vec<Script> = bodies.into_iter().map(|body| self.list(body)).collect();
        if kind != RegionKind::While {
            let skipped = (kind == RegionKind::If).then(Vec::new);
            let arms = skipped
                .into_iter()
                .chain(scripts.into_iter().map(|script| script.actions))
                .collect();
            return Some(Action::Choose { origin, word, arms });
        }
        // The next trip's host steps are ordered only within that trip, so this one must be over.
        let mut body = scripts.pop()?;
        let end = body.actions.len();
        self.wait(&mut body, end);
        Some(match body.actions[..] {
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
        })
    }
}

fn is_start(node: &Node) -> bool {
    node.op.mark().is_some_and(|mark| !mark.end)
}

/// Moves the start of each timed region to the first phase that depends on it. The host does one
/// thing at a time, so its earlier steps would otherwise count in the time of a later one.
fn delay_starts(nodes: &[Node], phase: &mut [usize]) {
    let mut needed = vec![usize::MAX; nodes.len()];
    for (at, node) in nodes.iter().enumerate().rev() {
        if is_start(node) && needed[at] < usize::MAX {
            phase[at] = needed[at];
        }
        for &edge in &node.after {
            needed[edge as usize] = needed[edge as usize].min(phase[at]);
        }
    }
}
