//! The executable graphs of a process, and the host's time for each.
//!
//! Executables that follow each other, with one structure and from one place, are one [`GraphTimes`].

use std::collections::VecDeque;
use std::ops::Range;

use rustc_hash::FxHashMap;

use super::host::{Call, Doing, Host};
use super::nodes::{Nodes, Role};
use super::record::{Act, TimedCall};
use super::samples::{Samples, Savings};
use crate::record::{Graph, Handle, Thread};

/// Past so many live executables of one structure and place, they share their times.
const ALIKE: usize = 64;
/// Past so many nodes, new graphs are not followed.
pub const MOST_NODES: usize = 1 << 18;
const MOST_PENDING: usize = 1 << 16;

#[derive(Debug, Default)]
pub struct GraphTimes {
    pub nodes: Nodes,
    /// Where it was instantiated, and where it was last launched and built again.
    pub stack: u64,
    pub launch_stack: u64,
    pub rebuild_stack: u64,
    pub executables: u64,
    live: u64,
    pub launches: u64,
    pub updates: u64,
    /// The host's nanoseconds. Adding nodes by hand counts as capturing.
    pub capture: u64,
    pub instantiate: u64,
    pub update: u64,
    pub launch: u64,
    /// From the first start to the last end of each launch.
    pub time: Samples,
    /// The launch that is running: its correlation, and its times so far.
    pub running: Option<(u32, Range<u64>)>,
    /// If it has conditional nodes, the launches that have not been seen to begin.
    pub pending: Option<VecDeque<(u32, u64)>>,
    pub rebuilds: u64,
    /// The device's idle time during those.
    pub rebuild_idle: u64,
    pub host_loop: Savings,
    pub late_launches: Savings,
}

/// A thread's state.
#[derive(Debug, Default)]
struct Caller {
    last_ended: u64,
    overhead: u64,
    open_captures: u32,
    /// Since its last instantiation or update: when it began to build, and the time that this took.
    building: Option<(u64, u64)>,
}

#[derive(Debug, Default)]
pub struct Graphs {
    pub all: Vec<GraphTimes>,
    pub node_count: usize,
    pub node_stacks: FxHashMap<Handle, u64>,
    /// The recorder's time on all threads.
    pub overhead: u64,
    /// Some graphs were left out.
    pub is_full: bool,
    by_handle: FxHashMap<Handle, usize>,
    /// Of the executables that have conditional nodes.
    by_id: FxHashMap<u32, usize>,
    alike: FxHashMap<(u64, u64), Vec<usize>>,
    callers: FxHashMap<Thread, Caller>,
}

impl Graphs {
    pub fn with_id(&self, id: u32) -> Option<usize> {
        self.by_id.get(&id).copied()
    }

    pub fn apply(&mut self, call: TimedCall, thread: Thread, stack: u64, host: &mut Host) {
        let (began, ended) = (call.began, call.ended);
        let (time, caller) = (
            ended.saturating_sub(began),
            self.callers.entry(thread).or_default(),
        );
        // The recorder works just after a call.
        let overhead = call.overhead.saturating_sub(caller.overhead);
        let since = std::mem::replace(&mut caller.last_ended, ended);
        (caller.overhead, self.overhead) = (call.overhead, self.overhead + overhead);
        host.did(
            since..began.min(since.saturating_add(overhead)),
            Doing::Recording,
        );

        let built = match call.act {
            _ if caller.open_captures > 0 => {
                Some(ended.saturating_sub(since).saturating_sub(overhead))
            }
            Act::BeginCapture | Act::AddNode => Some(time),
            _ => None,
        };
        if let Some(built) = built {
            caller.building.get_or_insert((began, 0)).1 += built;
        }
        let mut queued = |graph| {
            host.queued(
                call.correlation,
                Call {
                    began,
                    stack,
                    graph,
                },
            )
        };
        let (graph, is_update) = match call.act {
            Act::BeginCapture => return caller.open_captures += 1,
            Act::EndCapture => {
                return caller.open_captures = caller.open_captures.saturating_sub(1);
            }
            Act::AddNode => return,
            Act::Queue => return queued(None),
            Act::Wait => return host.did(began..ended, Doing::Waiting),
            Act::Launch(exec) => {
                let at = self.by_handle.get(&exec).copied();
                if let Some(graph) = at.map(|at| &mut self.all[at]) {
                    graph.launched(call.correlation, began..ended, stack);
                }
                return queued(at);
            }
            Act::SetNode(exec) => {
                if let Some(&at) = self.by_handle.get(&exec) {
                    self.all[at].updates += 1;
                    self.all[at].update += time;
                }
                return;
            }
            Act::Destroy(exec) => {
                if let Some(at) = self.by_handle.remove(&exec) {
                    self.all[at].live -= 1;
                }
                return;
            }
            Act::Update(exec) => (self.by_handle.get(&exec).copied(), true),
            Act::Instantiate { exec, id, graph } => (self.add(exec, id, graph, stack), false),
        };

        let building = self.callers.entry(thread).or_default().building.take();
        let Some(at) = graph else { return };
        let (graph, (start, captured)) = (&mut self.all[at], building.unwrap_or((began, 0)));
        graph.capture += captured;
        graph.updates += u64::from(is_update);
        *(if is_update {
            &mut graph.update
        } else {
            &mut graph.instantiate
        }) += time;
        let is_repeat = if is_update {
            building.is_some()
        } else {
            graph.executables > 1
        };
        if is_repeat {
            (graph.rebuilds, graph.rebuild_stack) = (graph.rebuilds + 1, stack);
        }
        let doing = Doing::Building {
            graph: at,
            net: captured + time,
            is_repeat,
        };
        host.did(start..ended, doing);
    }

    fn add(&mut self, exec: Handle, id: u32, graph: Graph, stack: u64) -> Option<usize> {
        let nodes = Nodes::new(graph, &self.node_stacks);
        let key = (nodes.structure(), stack);
        let alike = self.alike.get(&key).map_or(&[][..], Vec::as_slice);
        let gone = alike.iter().find(|&&at| self.all[at].live == 0);
        let at = match gone.or(alike.get(ALIKE - 1)) {
            Some(&at) => at,
            None if self.node_count + nodes.all.len() > MOST_NODES => {
                self.is_full = true;
                return None;
            }
            None => {
                self.node_count += nodes.all.len().max(1);
                self.alike.entry(key).or_default().push(self.all.len());
                self.all.push(GraphTimes {
                    pending: nodes.has(Role::Conditional).then(VecDeque::new),
                    nodes,
                    stack,
                    ..GraphTimes::default()
                });
                self.all.len() - 1
            }
        };
        self.all[at].executables += 1;
        self.all[at].live += 1;
        self.by_handle.insert(exec, at);
        if self.all[at].pending.is_some() {
            self.by_id.insert(id, at);
        }
        Some(at)
    }
}

impl GraphTimes {
    fn launched(&mut self, correlation: u32, during: Range<u64>, stack: u64) {
        (self.launches, self.launch_stack) = (self.launches + 1, stack);
        self.launch += during.end.saturating_sub(during.start);
        if let Some(pending) = self.pending.as_mut().filter(|it| it.len() < MOST_PENDING) {
            pending.push_back((correlation, during.start));
        }
    }

    /// The launch to which work in a conditional node's body belongs. CUPTI does not say, so it is the
    /// running one, unless a later one was made while the graph was idle.
    pub fn launch_of_body(&mut self, start: u64) -> u32 {
        let (running, end) =
            (self.running.as_ref()).map_or((0, 0), |(it, during)| (*it, during.end));
        let Some(pending) = &mut self.pending else {
            return running;
        };
        while pending.front().is_some_and(|&(it, _)| it <= running) {
            pending.pop_front();
        }
        let next = pending
            .front()
            .filter(|(_, began)| (end..=start).contains(began));
        next.map_or(running, |&(correlation, _)| correlation)
    }

    pub fn end_launch(&mut self, steps: usize) {
        if let Some((_, during)) = self.running.take() {
            self.time
                .add(during.start, during.end - during.start, steps);
        }
    }
}
