//! Another block's shared memory exists only while that block runs. So a cluster barrier must come
//! before the first touch, and another between the last touch and the exit.

use crate::flow::{Flow, FlowNode, FlowNodes, Way};
use crate::origins::Origins;
use crate::{Finding, Problem, Report};

pub(crate) fn check<'a>(flow: &Flow<'a>, origins: &Origins, report: &mut Report<'a>) {
    if origins.remote.is_empty() {
        return;
    }
    let arrivals = flow.all(|any| any.opcode == "UCGABAR_ARV");
    let waits = flow.all(|any| any.opcode == "UCGABAR_WAIT");
    let exits = flow.all(|any| any.opcode == "EXIT");
    let mut find = |problem, exposed: FlowNodes, covered: FlowNodes| {
        let at_fault: Vec<FlowNode> = origins.remote.intersection(&exposed).copied().collect();
        if !at_fault.is_empty() {
            report.findings.push(Finding {
                problem,
                span: None,
                certain: at_fault.iter().any(|node| !covered.contains(node)),
                instructions: flow.instructions(at_fault),
            });
        }
    };

    let unsynchronized = flow.reach([0], Way::Forward, |node| waits.contains(&node));
    let after_a_wait = flow.reach(waits.iter().copied(), Way::Forward, |_| false);
    find(Problem::NoBarrierBeforeRemote, unsynchronized, after_a_wait);

    // Both halves must follow the touch: the arrival tells the others that it is over, and the
    // wait keeps this block's own memory there for them.
    let no_wait = flow.reach(exits.iter().copied(), Way::Back, |node| {
        waits.contains(&node)
    });
    let bare_ends = exits.iter().chain(arrivals.intersection(&no_wait)).copied();
    let unprotected = flow.reach(bare_ends, Way::Back, |node| arrivals.contains(&node));
    let before_a_wait = flow.reach(waits.iter().copied(), Way::Back, |_| false);
    let whole = arrivals.intersection(&before_a_wait).copied();
    let before_a_barrier = flow.reach(whole, Way::Back, |_| false);
    find(Problem::NoBarrierBeforeExit, unprotected, before_a_barrier);
}
