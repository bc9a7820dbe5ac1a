//! A profiled plan as one graph without cycles, in which each loop's body and each arm stands once
//! for all the times that it runs. It has the plan's edges, the order of its stream and the host's
//! waits.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::ids::{OriginId, TimerId};
use crate::ir::{Action, Node, NodeList, Plan};
use crate::timer::Subject;

/// The most steps that [`Flow::edges`] gives as those which one step follows.
const FAN_IN: usize = 32;

#[derive(Debug)]
pub struct Flow {
    points: Vec<Point>,
    /// The host steps that are called while the stream still has work. Their end marks wait for it.
    pub beside_the_device: BTreeSet<TimerId>,
}

#[derive(Debug)]
struct Point {
    /// The step that it is a copy of.
    step: Option<TimerId>,
    after: SmallVec<[u32; 2]>,
}

struct Tracer<'a> {
    plan: &'a Plan,
    steps: FxHashMap<OriginId, TimerId>,
    points: Vec<Point>,
    /// The latest points of the host and of the stream, and the end of each segment.
    host: u32,
    stream: u32,
    ends: Vec<u32>,
    /// The point of the stream that the host has last waited for.
    waited: u32,
    beside_the_device: BTreeSet<TimerId>,
}

impl Flow {
    pub fn new(plan: &Plan) -> Self {
        let steps = (plan.timers.timers.iter_enumerated())
            .filter(|(_, timer)| matches!(timer.subject, Subject::Step | Subject::HostStep))
            .map(|(id, timer)| (timer.origin, id));
        let mut tracer = Tracer {
            plan,
            steps: steps.collect(),
            points: Vec::new(),
            host: 0,
            stream: 0,
            ends: vec![0; plan.segments.len()],
            waited: 0,
            beside_the_device: BTreeSet::new(),
        };
        tracer.point(None, []);
        tracer.actions(&plan.actions);
        tracer.point(None, [tracer.host, tracer.stream]);
        Self {
            points: tracer.points,
            beside_the_device: tracer.beside_the_device,
        }
    }

    /// By timer, the fraction of a step's copies that lie on the longest path, when they share its
    /// total time evenly.
    pub fn critical_path(&self, totals: &[f64]) -> Vec<f64> {
        let mut copies = vec![0.0; totals.len()];
        for timer in self.points.iter().filter_map(|point| point.step) {
            copies[timer.index()] += 1.0;
        }
        let mut longest: Vec<(f64, Option<u32>)> = Vec::with_capacity(self.points.len());
        for point in &self.points {
            let length = |at: u32| longest[at as usize].0;
            let before =
                (point.after.iter().copied()).max_by(|&a, &b| length(a).total_cmp(&length(b)));
            let own =
                (point.step).map_or(0.0, |timer| totals[timer.index()] / copies[timer.index()]);
            longest.push((before.map_or(0.0, length) + own, before));
        }
        let mut path = vec![0.0; totals.len()];
        let last = Some(self.points.len() as u32 - 1);
        for at in std::iter::successors(last, |&at| longest[at as usize].1) {
            if let Some(timer) = self.points[at as usize].step {
                path[timer.index()] += 1.0;
            }
        }
        for (step, copies) in path.iter_mut().zip(copies) {
            *step /= f64::max(copies, 1.0);
        }
        path
    }

    /// The pairs of steps of which the second follows the first with no other between them.
    pub fn edges(&self) -> BTreeSet<[TimerId; 2]> {
        let mut edges = BTreeSet::new();
        let mut latest: Vec<SmallVec<[TimerId; 4]>> = Vec::with_capacity(self.points.len());
        for point in &self.points {
            let before = point.after.iter().flat_map(|&at| &latest[at as usize]);
            let mut before: SmallVec<[TimerId; 4]> = before.copied().collect();
            before.sort_unstable_by(|a, b| b.cmp(a));
            before.dedup();
            before.truncate(FAN_IN);
            if let Some(timer) = point.step {
                edges.extend(before.drain(..).map(|from| [from, timer]));
                before.push(timer);
            }
            latest.push(SmallVec::from_slice(&before));
        }
        edges
    }
}

impl Tracer<'_> {
    fn point(&mut self, step: Option<TimerId>, after: impl IntoIterator<Item = u32>) -> u32 {
        let after = after.into_iter().collect();
        self.points.push(Point { step, after });
        self.points.len() as u32 - 1
    }

    fn actions(&mut self, actions: &[Action]) {
        for action in actions {
            let step = |origin| self.steps.get(origin).copied();
            match action {
                &Action::Launch(segment) | &Action::RunAhead { segment, .. } => {
                    let start = self.point(None, [self.host, self.stream]);
                    let parts = self.plan.segments[segment].parts.iter();
                    self.stream = parts.fold(start, |before, part| self.list(part, before));
                    self.ends[segment.index()] = self.stream;
                }
                Action::Wait(segment) => {
                    self.waited = segment.map_or(self.stream, |segment| self.ends[segment.index()]);
                    self.host = self.point(None, [self.host, self.waited]);
                }
                Action::Host(origin, _) => {
                    let step = step(origin);
                    let beside = step.filter(|_| self.waited != self.stream);
                    self.beside_the_device.extend(beside);
                    self.host = self.point(step, [self.host]);
                }
                Action::Library(origin, _) => {
                    self.stream = self.point(step(origin), [self.host, self.stream]);
                }
                // Arms never run together, so their times add up.
                Action::Choose { arms, .. } => arms.iter().for_each(|arm| self.actions(arm)),
                Action::Repeat { body, .. } => self.actions(body),
            }
        }
    }

    /// Returns the point at which all the nodes have ended.
    fn list(&mut self, nodes: &NodeList, start: u32) -> u32 {
        let mut ends: Vec<u32> = Vec::with_capacity(nodes.len());
        let mut is_last = vec![true; nodes.len()];
        for node in nodes {
            node.predecessors()
                .for_each(|from| is_last[from.index()] = false);
            let after = node.predecessors().map(|from| ends[from.index()]);
            let first = node.after.is_empty().then_some(start);
            let own = self.point(self.step(node), after.chain(first));
            ends.push((node.op.bodies().iter()).fold(own, |before, body| self.list(body, before)));
        }
        let last = ends.into_iter().zip(is_last).filter(|(_, last)| *last);
        let empty = nodes.is_empty().then_some(start);
        self.point(None, last.map(|(end, _)| end).chain(empty))
    }

    fn step(&self, node: &Node) -> Option<TimerId> {
        let timer = node.inside?;
        let subject = &self.plan.timers.timers[timer.index()].subject;
        let works = node.op.operands().is_some();
        (works && matches!(subject, Subject::Step | Subject::CapturedNode(..))).then_some(timer)
    }
}
