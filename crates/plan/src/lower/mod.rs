//! The second phase: from a layout to a plan. It is repeated when loops are tuned again.

mod choose;
mod cut;
mod guard;
mod hazards;
mod loops;
mod means;
mod order;
mod overlap;
pub(crate) mod pad;
mod reach;
mod split;
mod stamp;
mod unroll;

pub(crate) use means::variant;

use crate::library::Forms;
use crate::plan::Plan;
use crate::program::Layout;

/// Plans a layout. `history` has, by the loop's number, the trip counts of recent runs; it may be
/// short or empty.
pub fn lower(layout: &Layout, history: &[Vec<u64>], forms: &Forms) -> Plan {
    let choices = choose::choose(layout, history, forms);
    let (nodes, mut timers) = guard::flatten(layout, &choices, forms);
    let (actions, mut segments) = split::split(layout, nodes);
    for segment in &mut segments {
        order::order(layout, &mut segment.nodes);
        if layout.has_timers() {
            stamp::fold(layout, &mut segment.nodes, &mut timers.slots);
        }
        pad::pad(&mut segment.nodes);
        if layout.passes.overlap && layout.target.programmatic_edges() {
            overlap::overlap(layout, &mut segment.nodes);
        }
        if layout.has_timers() {
            stamp::note_early(&segment.nodes, &mut timers);
        } else if layout.passes.build_in_parts {
            // A cut would count in the time of the step beside it.
            segment.cuts = cut::cuts(&segment.nodes);
        }
    }
    let plan = Plan {
        actions,
        segments,
        loops: choices.loops,
        reasons: choices.reasons,
        timers,
    };
    debug_assert_eq!(crate::verify(layout, &plan), Vec::<String>::new());
    plan
}

/// Whether planning again with this history would save more time than building the new plan takes.
/// If not, the plan's reasons are brought up to date.
pub fn reconsider(layout: &Layout, plan: &mut Plan, history: &[Vec<u64>], forms: &Forms) -> bool {
    let choices = choose::choose(layout, history, forms);
    let saved: f64 = choices
        .tuned
        .iter()
        .map(|(index, model)| model.gain(plan.loops[*index], choices.loops[*index]))
        .sum();
    let pays =
        saved > 0.0 && saved * unroll::RUNS_TO_PAY > choices.nodes as f64 * unroll::BUILD_NODE;
    for (index, model) in choices.tuned.iter().filter(|_| !pays) {
        let now = choices
            .reasons
            .iter()
            .find(|(origin, _)| *origin == model.origin);
        let before = plan
            .reasons
            .iter_mut()
            .find(|(origin, _)| *origin == model.origin);
        if let Some(((_, now), (_, before))) = now.zip(before)
            && let Some(((_, trips), (how, _))) = now
                .split_once(choose::GUARDED)
                .zip(before.split_once(choose::GUARDED))
        {
            let kept = if plan.loops[*index] == choices.loops[*index] {
                ""
            } else {
                ", and another layout would gain too little"
            };
            *before = format!("{how}{}{trips}{kept}", choose::GUARDED);
        }
    }
    pays
}
