//! Pairs clock reads into spans, and checks what each holds.

use std::collections::{BTreeMap, BTreeSet};

use crate::flow::{Flow, FlowNode, FlowNodes, Way};
use crate::origins::Origins;
use crate::{Finding, Mark, Problem, Report, Span};

/// What a clock read is for, by the event that `probe.cuh` triggers before it.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    Plain,
    Begin,
    Mark(Mark),
    Calibration,
}

fn role(flow: &Flow<'_>, read: FlowNode) -> Role {
    let before = flow.run_before(read).map(|node| flow.get(node));
    let mut since_last_read = before.take_while(|any| !any.reads_clock());
    let event = since_last_read.find(|any| any.opcode == "PMTRIG");
    match event.map_or("", |event| event.operands) {
        "0x6b00" => Role::Mark(Mark::Issued),
        "0x6b01" => Role::Mark(Mark::Arrived),
        "0x6b02" => Role::Mark(Mark::BlockFinished),
        "0x6b03" => Role::Mark(Mark::ClusterFinished),
        "0x6b04" => Role::Begin,
        "0x6b05" => Role::Calibration,
        _ => Role::Plain,
    }
}

/// The pairs of reads, and whether the code subtracts each.
fn pairs(
    flow: &Flow<'_>,
    origins: &Origins,
    roles: &BTreeMap<FlowNode, Role>,
) -> Vec<(FlowNode, FlowNode, bool)> {
    let fit = |start: FlowNode, end: FlowNode| {
        matches!(
            (roles[&start], roles[&end]),
            (Role::Plain, Role::Plain) | (Role::Begin, Role::Mark(_))
        )
    };
    let subtracted = origins.differences.iter().filter(|&&(start, end)| {
        fit(start, end)
            && flow
                .reach([start], Way::Forward, |node| node == end)
                .contains(&end)
    });
    let mut pairs: Vec<_> = subtracted.map(|&(start, end)| (start, end, true)).collect();
    let paired: FlowNodes = pairs
        .iter()
        .flat_map(|&(start, end, _)| [start, end])
        .collect();
    for &end in roles.keys().filter(|end| !paired.contains(end)) {
        let opens = |node: FlowNode| roles.contains_key(&node) && fit(node, end);
        let before = flow.reach([end], Way::Back, opens).into_iter();
        let starts = before.filter(|&start| opens(start) && start < end);
        let free = starts.filter(|start| roles[start] == Role::Begin || !paired.contains(start));
        pairs.extend(free.map(|start| (start, end, false)));
    }
    pairs.sort_by_key(|&(start, end, _)| [flow.position(start), flow.position(end)]);
    pairs
}

pub(crate) fn check<'a>(flow: &Flow<'a>, origins: &Origins, report: &mut Report<'a>) {
    let reads = flow.all(|any| any.reads_clock()).into_iter();
    let roles: BTreeMap<_, _> = reads.map(|read| (read, role(flow, read))).collect();
    // The spans of a probe share their beginning, and each fault is told of the shortest only.
    let mut told = BTreeSet::new();
    for (start, end, subtracted) in pairs(flow, origins, &roles) {
        let mark = match roles[&end] {
            Role::Mark(mark) => Some(mark),
            _ => None,
        };
        let body = Body::between(flow, start, end);
        let mut find =
            |problem, mut nodes: Vec<FlowNode>, certain: &dyn Fn(&[FlowNode]) -> bool| {
                nodes.retain(|&node| told.insert((start, node)));
                if !nodes.is_empty() {
                    report.findings.push(Finding {
                        problem,
                        span: Some(report.spans.len()),
                        certain: subtracted && certain(&nodes),
                        instructions: flow.instructions(nodes),
                    });
                }
            };
        if body.is_empty(origins, mark) {
            find(Problem::EmptySpan, vec![start], &|_| true);
        }
        if mark != Some(Mark::Issued) {
            let loads = body.nodes.iter().filter(|&&node| flow.get(node).is_load());
            let fates: BTreeMap<_, _> = loads.map(|&load| (load, body.fate(load))).collect();
            let pending = fates.keys().filter(|load| fates[load].pending).copied();
            find(Problem::LoadNotAwaited, pending.collect(), &|loads| {
                let never_used = loads.iter().filter(|load| !fates[load].used);
                body.always_meets(never_used.copied())
            });
        }
        if !matches!(mark, Some(Mark::BlockFinished | Mark::ClusterFinished)) {
            let barriers = body
                .nodes
                .iter()
                .filter(|&&node| flow.get(node).is_barrier());
            find(
                Problem::BarrierInSpan,
                barriers.copied().collect(),
                &|all| body.always_meets(all.iter().copied()),
            );
        }
        report.spans.push(Span {
            start: flow.get(start),
            end: flow.get(end),
            mark,
            subtracted,
            branches: body.branches(),
            instructions: flow.instructions(body.nodes),
        });
    }
}

/// The nodes on the paths from one read to another. A path may pass the second and come back to
/// it, as in a loop that waits for a time.
struct Body<'f, 'a> {
    flow: &'f Flow<'a>,
    start: FlowNode,
    end: FlowNode,
    nodes: FlowNodes,
}

/// What becomes of a loaded value within a span, on one path or another.
struct Fate {
    used: bool,
    pending: bool,
}

impl<'f, 'a> Body<'f, 'a> {
    fn between(flow: &'f Flow<'a>, start: FlowNode, end: FlowNode) -> Self {
        let before_end = flow.reach([end], Way::Back, |node| node == start);
        let outside = |node| node == start || !before_end.contains(&node);
        let mut nodes = flow.reach([start], Way::Forward, |node| node != end && outside(node));
        nodes.retain(|&node| node != end && !outside(node));
        Self {
            flow,
            start,
            end,
            nodes,
        }
    }

    fn branches(&self) -> bool {
        let inside = |node: &&FlowNode| **node == self.end || self.nodes.contains(node);
        let ways = |&node: &FlowNode| {
            self.flow
                .next(node, Way::Forward)
                .iter()
                .filter(inside)
                .count()
        };
        self.nodes.iter().any(|node| ways(node) > 1)
            || self.start != self.end && ways(&self.end) > 0
    }

    fn is_empty(&self, origins: &Origins, mark: Option<Mark>) -> bool {
        // `arrived` folds its values with exclusive ors, and compares the result.
        let of_mark = |&node: &FlowNode| {
            let this = self.flow.get(node);
            let is_xor = || this.operand_list().any(|op| matches!(op, "0x3c" | "0x96"));
            this.is_setup()
                || this.opcode.ends_with("ISETP")
                || this.opcode.ends_with("LOP3") && is_xor()
        };
        let before = self.flow.run_before(self.end);
        let own: FlowNodes = before
            .take_while(|node| mark == Some(Mark::Arrived) && of_mark(node))
            .collect();
        self.nodes.iter().all(|node| {
            self.flow.get(*node).is_setup()
                || origins.clock_users.contains(node)
                || own.contains(node)
        })
    }

    fn fate(&self, load: FlowNode) -> Fate {
        let loaded = self.flow.get(load).writes();
        let uses =
            |node: FlowNode| self.nodes.contains(&node) && self.flow.get(node).touches(&loaded);
        let stops = |node| !self.nodes.contains(&node) || uses(node);
        let reached = self.flow.reach([load], Way::Forward, stops);
        Fate {
            pending: reached.contains(&self.end),
            used: reached.into_iter().any(uses),
        }
    }

    /// Whether every path through the span runs one of these.
    fn always_meets(&self, nodes: impl Iterator<Item = FlowNode>) -> bool {
        let sure: FlowNodes = nodes
            .filter(|&node| !self.flow.get(node).predicated)
            .collect();
        let stops = |node| sure.contains(&node) || !self.nodes.contains(&node);
        !self
            .flow
            .reach([self.start], Way::Forward, stops)
            .contains(&self.end)
    }
}
