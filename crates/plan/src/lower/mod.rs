//! The second phase: from a layout to a plan. It is repeated whenever the facts change.

mod choose;
mod cut;
mod dependent_launch;
mod epilogue;
mod expand;
mod fold;
mod fork;
mod fuse;
mod guard;
mod order;
mod pad;
mod select;
mod split;
mod time;
mod unroll;

pub use choose::choose;
pub(crate) use cut::barriers;
pub(crate) use pad::{is_long_enough, lacks_one_root};

use crate::ir::Plan;
use crate::pass::{Context, Ir, Observer, Pass, finish};

/// A pass that changes a plan in place.
type PlanPass = fn(Context<'_>, &mut Plan);

/// The passes that follow the split, in order.
const PLAN_PASSES: [(Pass, PlanPass); 9] = [
    (Pass::Order, order::order),
    (Pass::Expand, expand::expand),
    (Pass::Fold, fold::fold),
    (Pass::Epilogue, epilogue::epilogue),
    (Pass::Cut, cut::cut),
    (Pass::Pad, pad::pad),
    (Pass::DependentLaunch, dependent_launch::dependent_launch),
    (Pass::Fork, fork::fork),
    (Pass::Select, select::select),
];

/// Plans a layout, for the facts as they are known so far.
pub fn lower(cx: Context<'_>) -> Plan {
    lower_observed(cx, &mut |_, _, _| {})
}

/// [`lower`], which shows `observer` the result of each pass.
pub fn lower_observed(cx: Context<'_>, observer: Observer<'_>) -> Plan {
    let mut done = |pass, ir: Ir<'_>| finish(cx, pass, ir, observer);

    let decisions = choose(cx);
    done(Pass::Choose, Ir::Decisions(&decisions));
    let (mut tree, captures) = unroll::unroll(cx, &decisions);
    done(Pass::Unroll, Ir::Tree(&tree));
    let fusion = fuse::fuse(cx, &decisions, &captures, &mut tree);
    done(Pass::Fuse, Ir::Tree(&tree));
    let mut tasks = guard::guard(cx, tree);
    done(Pass::Guard, Ir::Tasks(&tasks));
    let timers = time::time(cx, &captures, &mut tasks);
    done(Pass::Time, Ir::Tasks(&tasks));
    let (actions, segments) = split::split(cx, tasks);
    let mut plan = Plan {
        actions,
        segments,
        captures,
        decisions,
        fusion,
        timers,
    };
    done(Pass::Split, Ir::Plan(&plan));
    for (pass, run) in PLAN_PASSES {
        run(cx, &mut plan);
        done(pass, Ir::Plan(&plan));
    }
    plan
}
