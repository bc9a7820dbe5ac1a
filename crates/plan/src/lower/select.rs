//! The select pass chooses the code that each kernel node runs: the plain kernel, or the variant with
//! the cheapest prologue that does all that the node asks of it.

use kerngraph_ptx::Form;

use crate::ir::{Node, Op, Plan, each_list_mut};
use crate::pass::Context;

pub(super) fn select(cx: Context<'_>, plan: &mut Plan) {
    each_list_mut(&mut plan.segments, &mut |nodes| {
        for at in nodes.indices() {
            let (node, next) = (&nodes[at], nodes.get(at + 1));
            nodes[at].form = node.has_prologue().then(|| form(cx, node, next));
        }
    });
}

/// A kernel that can wait gets a waiting form even where it has nothing to wait for, and a small grid
/// gets the full prologue even where it needs less. So most kernels need only one variant.
fn form(cx: Context<'_>, node: &Node, next: Option<&Node>) -> Form {
    let (layout, target) = (cx.layout, &cx.layout.target);
    let has_many_blocks = (node.op.extent(layout)).is_some_and(|it| target.has_many_blocks(it));
    let is_short =
        matches!(node.op, Op::Launch(_)) && has_many_blocks && node.fits_short_prologue();
    match cx.variant_of(&node.op).is_some_and(|variant| variant.waits) {
        true if node.has_epilogue => match next.and_then(|it| it.op.enabler()) {
            Some(_) => Form::WithEnabler,
            None => Form::WithEpilogue,
        },
        true if is_short => Form::ShortWaiting,
        false if is_short => Form::ShortNonWaiting,
        waits => Form::full(waits),
    }
}
