//! The select pass chooses the code that each kernel node runs: the plain kernel, or the variant with
//! the cheapest prologue that does all that the node asks of it.

use kerngraph_ptx::Form;

use crate::ir::{Node, Op, Plan, each_list_mut};
use crate::pass::Context;

pub(super) fn select(cx: Context<'_>, plan: &mut Plan) {
    each_list_mut(&mut plan.segments, &mut |nodes| {
        for node in nodes {
            node.form = node.has_prologue().then(|| form(cx, node));
        }
    });
}

/// A kernel that can wait gets the waiting form even where it has nothing to wait for, so that one
/// variant serves all its small launches.
fn form(cx: Context<'_>, node: &Node) -> Form {
    let is_large_launch = matches!(node.op, Op::Launch(_)) && node.op.is_large(cx.layout);
    if is_large_launch && node.only_reads_a_flag() {
        Form::FlagOnly
    } else {
        Form::full(cx.variant_of(&node.op).is_some_and(|variant| variant.waits))
    }
}
