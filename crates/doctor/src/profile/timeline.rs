//! Goes through a process's activities in the order of their starts. It gives each to its node, and
//! puts each time that the device stood idle down to a cause.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::graphs::Graphs;
use super::host::{Call, Causes, Doing, Host};
use super::nodes::{Node, Role};
use super::record::{Activity, DeviceWork};
use super::samples::{Samples, Savings};
use crate::record::{Record, Thread, What};

/// CUPTI gives activities in no order. So many are held back and sorted.
const WINDOW: usize = 1 << 16;
/// Past so many kinds of work outside graphs, new ones are not told apart by their places.
const MOST_OUTSIDE: usize = 1 << 14;
/// From a call to the start of its work on an idle device, with no tracing. The rest is the tracing's.
const LATENCY: u64 = 4_000;
/// A trip of a while node takes this much longer than its kernels do.
const WHILE_TRIP: u64 = 3_000;
/// Fetching a flag and launching again takes at least this long. Tracing can hide a part of it, since
/// the copy is then queued before the device has begun.
const LEAST_PER_TRIP: u64 = 12_000;
/// A host that takes longer between two trips, or over one copy, is doing work of its own.
const MOST_PER_TRIP: u64 = 100_000;
const MOST_PER_COPY: u64 = 30_000;
/// A flag may take so many kernels and copies to work out and fetch.
const FLAG_WORK: u32 = 5;

/// The nanoseconds of a run, by what the device did.
#[derive(Clone, Copy, Debug, Default)]
pub struct Parts {
    pub in_graphs: u64,
    pub outside_graphs: u64,
    pub host_nodes: u64,
    pub gaps: u64,
    pub building: u64,
}

/// Work outside graphs, of one kind and from one place.
#[derive(Debug)]
pub struct Outside {
    pub work: DeviceWork,
    pub stack: u64,
    pub time: Samples,
    pub gap: u64,
    pub first_start: u64,
    pub small_copies: Savings,
    /// How often it fetched the flag of a loop that the host drives.
    pub in_host_loops: u64,
}

/// What has happened since the latest work of a graph.
#[derive(Debug, Default)]
struct SinceGraph {
    graph: Option<usize>,
    others: u32,
    /// The time that the device would not have spent in a loop of its own.
    lost: u64,
    waited: bool,
    built: bool,
    has_flag: bool,
    /// The latest small copy to or from pageable memory.
    pageable: Option<usize>,
}

#[derive(Debug, Default)]
pub struct Timeline {
    pub graphs: Graphs,
    pub outside: Vec<Outside>,
    pub symbols: FxHashMap<u64, String>,
    /// From the first call or activity to the last.
    pub span: Option<Range<u64>>,
    pub parts: Parts,
    pub activities: u64,
    /// Those in the bodies of conditional nodes, and those that CUPTI has no times for.
    pub in_bodies: u64,
    pub lost: u64,
    host: Host,
    host_functions: FxHashMap<Thread, u64>,
    window: Vec<Activity>,
    busy_until: u64,
    outside_places: FxHashMap<(DeviceWork, u64), usize>,
    /// By graph and work, the nodes that were added because no described one fits.
    unplaced: FxHashMap<(usize, DeviceWork), usize>,
    since: SinceGraph,
}

impl Timeline {
    pub fn apply(&mut self, record: Record) {
        let stacks = &mut self.graphs.node_stacks;
        match record.what {
            What::NodeMade { node } => drop(stacks.insert(node, record.stack)),
            What::NodeCloned { node, original } => {
                stacks.extend(stacks.get(&original).map(|&stack| (node, stack)));
            }
            What::NodeDestroyed { node } => drop(stacks.remove(&node)),
            What::HostBegan { time, .. } => drop(self.host_functions.insert(record.thread, time)),
            What::HostEnded { time } => {
                let began = self.host_functions.remove(&record.thread).unwrap_or(time);
                self.host.did(began..time, Doing::HostFunction);
            }
            What::Symbol { id, symbol } => drop(self.symbols.insert(id, symbol)),
            What::Timed(call) => {
                self.cover(call.began..call.ended);
                (self.graphs).apply(*call, record.thread, record.stack, &mut self.host);
            }
            What::Activities { list, lost } => {
                self.lost += lost;
                self.window.extend(list);
                if self.window.len() > WINDOW {
                    self.advance(WINDOW / 2);
                }
            }
            _ => {}
        }
    }

    pub fn finish(&mut self) {
        self.advance(0);
        let end = self.span.as_ref().map_or(0, |span| span.end);
        let idle = self.busy_until.min(end)..end;
        let causes = self.causes(&idle);
        self.end_graph(&idle, &causes);
        let steps = self.steps();
        (self.graphs.all.iter_mut()).for_each(|graph| graph.end_launch(steps));
    }

    fn cover(&mut self, during: Range<u64>) {
        let span = self.span.get_or_insert(during.clone());
        *span = span.start.min(during.start)..span.end.max(during.end).max(during.start);
    }

    fn steps(&self) -> usize {
        self.graphs.node_count + self.outside.len()
    }

    /// Takes all but so many of the latest activities.
    fn advance(&mut self, left: usize) {
        let mut window = std::mem::take(&mut self.window);
        window.sort_by_key(|activity| activity.start);
        (window.drain(..window.len() - left)).for_each(|activity| self.take(activity));
        self.window = window;
    }

    fn causes(&mut self, idle: &Range<u64>) -> Causes {
        let causes = self.host.during(idle);
        self.parts.building += causes.building.min(idle.end - idle.start);
        for &(graph, time) in &causes.rebuilt {
            self.graphs.all[graph].rebuild_idle += time;
        }
        self.since.waited |= causes.waited.is_some();
        self.since.built |= causes.building > 0;
        causes
    }

    fn take(&mut self, activity: Activity) {
        self.cover(activity.start..activity.end());
        self.activities += 1;
        self.in_bodies += u64::from(activity.correlation == 0);
        let first = self.span.as_ref().map_or(0, |span| span.start);
        let idle = self.busy_until.max(first).min(activity.start)..activity.start;
        let causes = self.causes(&idle);
        let busy = (activity.end()).saturating_sub(self.busy_until.max(activity.start));
        let call = self.host.call(activity.correlation);
        let graph =
            (call.and_then(|call| call.graph)).or_else(|| self.graphs.with_id(activity.exec));
        match graph {
            Some(graph) => {
                self.parts.in_graphs += busy;
                self.take_in_graph(activity, graph, &idle, &causes);
            }
            None => {
                self.parts.outside_graphs += busy;
                self.take_outside(activity, call, &idle, &causes);
            }
        }
        self.busy_until = self.busy_until.max(activity.end());
    }

    fn take_in_graph(&mut self, activity: Activity, at: usize, idle: &Range<u64>, causes: &Causes) {
        let (steps, graph) = (self.steps(), &mut self.graphs.all[at]);
        let correlation = match activity.correlation {
            0 => graph.launch_of_body(activity.start),
            known => known,
        };
        let is_new = (graph.running.as_ref()).is_none_or(|(running, _)| correlation > *running);
        let call = self.host.call(correlation);
        if is_new {
            graph.end_launch(steps);
            let stalled = self.end_graph(idle, causes);
            self.begin_launch(at, call, &(idle.start + stalled..idle.end), causes);
        }
        let node = self.node_of(at, activity);
        let graph = &mut self.graphs.all[at];
        let (_, during) =
            (graph.running).get_or_insert((correlation, activity.start..activity.start));
        let (nodes, began) = (&mut graph.nodes.all, during.start);
        during.end = during.end.max(activity.end());

        let before = &nodes[node].before;
        let ends = before.timed.iter().map(|&it| nodes[it].last_end);
        let ready = ends.filter(|&end| end >= began).max();
        let gap = ready.map_or(0, |ready| activity.start.saturating_sub(ready));
        // With no work before them, host and event nodes can begin as soon as the launch is made.
        let waits_from = ready.or(call.map(|call| call.began + LATENCY));
        let stall = match before.untimed.is_empty() {
            true => 0,
            false => idle
                .end
                .saturating_sub(waits_from.unwrap_or(idle.end).max(idle.start)),
        };
        let untimed = before.untimed.clone();
        let for_host = share_stall(nodes, &untimed, idle.end - stall..idle.end, steps);
        self.parts.host_nodes += for_host;
        if !is_new {
            self.parts.gaps += (idle.end - idle.start).saturating_sub(for_host + causes.building);
        }
        let node = &mut nodes[node];
        node.time.add(activity.start, activity.time, steps);
        (node.gap, node.last_end) = (node.gap + gap.saturating_sub(stall), activity.end());
        self.since = SinceGraph {
            graph: Some(at),
            has_flag: !is_new && self.since.has_flag || activity.work.fetches_a_flag(),
            ..SinceGraph::default()
        };
    }

    /// The node with the activity's number. If that is other work, it is a node that has no edges.
    fn node_of(&mut self, at: usize, activity: Activity) -> usize {
        let graph = &mut self.graphs.all[at];
        let symbol = match activity.work {
            DeviceWork::Kernel(id) => Some(self.symbols.get(&id).map_or("", String::as_str)),
            _ => None,
        };
        let fits = |&node: &usize| {
            let Node { role, name, .. } = &graph.nodes.all[node];
            match (role, symbol) {
                (Role::Kernel, Some(symbol)) => {
                    name == symbol || name.is_empty() || graph.updates > 0
                }
                // In a conditional node's body the driver makes kernels of these.
                (Role::Transfer, Some(symbol)) => symbol.starts_with("mem"),
                (role, _) => *role == Role::Transfer,
            }
        };
        let node = graph
            .nodes
            .numbered(activity.node)
            .filter(fits)
            .unwrap_or_else(|| {
                *(self.unplaced.entry((at, activity.work.kind()))).or_insert_with(|| {
                    graph.nodes.all.push(match symbol {
                        Some(_) => Node::new(Role::Kernel, String::new()),
                        None => Node::new(Role::Transfer, activity.work.transfer_name().into()),
                    });
                    graph.nodes.all.len() - 1
                })
            });
        // Before CUDA 12.3 only an activity tells a kernel's name.
        if let (Some(symbol), true) = (symbol, graph.nodes.all[node].name.is_empty()) {
            graph.nodes.all[node].name = symbol.into();
        }
        node
    }

    /// If the latest work was a graph's, it charges the host nodes at that graph's end, and returns
    /// their time. That lasts until a wait for them ends. With no wait, the device takes about as long to
    /// go on after one as it took to start it.
    fn end_graph(&mut self, idle: &Range<u64>, causes: &Causes) -> u64 {
        let graph = self.since.graph.filter(|_| self.since.others == 0);
        let (Some(graph), Some(called)) = (graph, &causes.host_functions) else {
            return 0;
        };
        let resumed = called.end + called.start.saturating_sub(idle.start);
        let end =
            (causes.waited.map_or(resumed, |end| end.max(called.end))).clamp(idle.start, idle.end);
        let (steps, nodes) = (self.steps(), &mut self.graphs.all[graph].nodes);
        let mut hosts = nodes.end.untimed.clone();
        hosts.retain(|&at| nodes.all[at].role == Role::Host);
        let time = share_stall(&mut nodes.all, &hosts, idle.start..end, steps);
        self.parts.host_nodes += time;
        time
    }

    fn begin_launch(&mut self, at: usize, call: Option<Call>, idle: &Range<u64>, causes: &Causes) {
        let (since, graph) = (&self.since, &mut self.graphs.all[at]);
        let (late, avoidable) = avoidable(call, idle, causes);
        if since.graph.is_none() || since.built {
            return;
        }
        let has_waited = since.waited || since.pageable.is_some();
        if since.graph == Some(at) && since.has_flag && has_waited && since.others <= FLAG_WORK {
            let lost = (since.lost + avoidable).clamp(LEAST_PER_TRIP, MOST_PER_TRIP);
            graph.host_loop.add(lost - WHILE_TRIP);
            (since.pageable.iter()).for_each(|&copy| self.outside[copy].in_host_loops += 1);
        } else if since.pageable.is_none() && late > if since.waited { 0 } else { LATENCY } {
            graph.late_launches.add(avoidable);
        }
    }

    fn take_outside(
        &mut self,
        activity: Activity,
        call: Option<Call>,
        idle: &Range<u64>,
        causes: &Causes,
    ) {
        let stalled = self.end_graph(idle, causes);
        let idle = idle.start + stalled..idle.end;
        let (work, steps) = (activity.work.kind(), self.steps());
        let mut stack = call.map_or(0, |call| call.stack);
        if self.outside.len() >= MOST_OUTSIDE && !self.outside_places.contains_key(&(work, stack)) {
            stack = 0;
        }
        let at = *self.outside_places.entry((work, stack)).or_insert_with(|| {
            self.outside.push(Outside {
                work,
                stack,
                time: Samples::default(),
                gap: 0,
                first_start: activity.start,
                small_copies: Savings::default(),
                in_host_loops: 0,
            });
            self.outside.len() - 1
        });
        let (outside, (_, avoidable)) = (&mut self.outside[at], avoidable(call, &idle, causes));
        outside.time.add(activity.start, activity.time, steps);
        outside.gap += idle.end - idle.start;

        let since = &mut self.since;
        since.others = since.others.saturating_add(1);
        since.lost += avoidable;
        if activity.work.fetches_a_flag() {
            (since.has_flag, since.lost) = (true, since.lost + activity.time);
        }
        if activity.work.is_small_pageable_copy() {
            since.pageable = Some(at);
            (outside.small_copies).add((avoidable + activity.time).min(MOST_PER_COPY));
        }
    }
}

/// For how much of the idle time before some work its call had not been made, and how much of all that
/// time the device would also have lost with no profiler.
fn avoidable(call: Option<Call>, idle: &Range<u64>, causes: &Causes) -> (u64, u64) {
    let began = call.map_or(idle.start, |call| call.began.clamp(idle.start, idle.end));
    let late = (began - idle.start).saturating_sub(causes.recording + causes.building);
    (late, late + (idle.end - began).min(LATENCY))
}

/// Divides a stall among the host nodes of `untimed`, or if there are none among its event nodes.
/// Returns the host nodes' part.
fn share_stall(nodes: &mut [Node], untimed: &[usize], stall: Range<u64>, steps: usize) -> u64 {
    let hosts = (untimed.iter().filter(|&&at| nodes[at].role == Role::Host)).count();
    let sharing = if hosts > 0 { hosts } else { untimed.len() };
    let (mut start, each) = (
        stall.start,
        (stall.end - stall.start) / sharing.max(1) as u64,
    );
    for &at in untimed {
        let time = if hosts == 0 || nodes[at].role == Role::Host {
            each
        } else {
            0
        };
        // A node with several dependents is charged before the first.
        if time > 0 {
            nodes[at].time.add(start, time, steps);
        }
        start += time;
    }
    each * hosts as u64
}
