//! One node in words.

use kerngraph_ptx::Form;

use super::Printer;
use crate::diagnostic::counted;
use crate::ids::OriginId;
use crate::ir::{CaptureUse, CapturedNode, EdgeKind, Helper, Node, NodeOp, Op, RegionKind};
use crate::launch::sides;
use crate::native::NativeWork;
use crate::program::Span;
use crate::step::HostStep;

/// The names of C++ templates can run to pages, so a captured kernel's is cut to this many characters.
const NAME_LENGTH: usize = 100;

pub(super) fn shortened(name: &str) -> String {
    match name.char_indices().nth(NAME_LENGTH) {
        Some((end, _)) => format!("{}…", &name[..end]),
        None => name.into(),
    }
}

impl Printer<'_> {
    pub(super) fn op(&self, origin: OriginId, op: &Op) -> String {
        let label = self.label(origin);
        match op {
            Op::Launch(launch) => self.launch(origin, launch),
            Op::TransferKernel(transfer) => self.transfer(origin, transfer),
            Op::TransferNode(transfer) => {
                self.transfer(origin, transfer) + " as a node of the driver's"
            }
            Op::Emit(emit) => self.call(origin, &emit.operands()),
            Op::Helper(helper) => self.helper(label, helper),
            Op::ChildGraph(capture) => {
                self.call(origin, &capture.step.operands()) + " as a library's nodes"
            }
            Op::Captured(captured) => self.captured(origin, captured),
            Op::Join => "join".into(),
            Op::Conditional(conditional) => {
                self.conditional(origin, conditional.kind, &conditional.setter)
            }
        }
    }

    pub(super) fn conditional(
        &self,
        origin: OriginId,
        kind: RegionKind,
        setter: &Helper,
    ) -> String {
        let kind = match kind {
            RegionKind::If => "an if",
            RegionKind::Switch => "a switch",
            RegionKind::While => "a while",
        };
        format!(
            "{}, then {kind} node",
            self.helper(self.label(origin), setter)
        )
    }

    pub(super) fn host_step(&self, origin: OriginId, step: &HostStep<Span>) -> String {
        format!("on the host: {}", self.call(origin, &step.operands()))
    }

    pub(super) fn standalone(&self, origin: OriginId, capture: &CaptureUse) -> String {
        format!(
            "queue by itself: {}",
            self.call(origin, &capture.step.operands())
        )
    }

    /// The step, then the node. The step's operands are shown with its first node only.
    fn captured(
        &self,
        origin: OriginId,
        CapturedNode { capture, node, .. }: &CapturedNode,
    ) -> String {
        let step = match node.index() {
            0 => self.call(origin, &capture.step.operands()),
            _ => self.label(origin).into(),
        };
        let graph = self.plan.and_then(|plan| plan.captures[capture.id].nodes());
        let Some(work) = graph.map(|graph| &graph.nodes[*node].work) else {
            return format!("{step} / node {node}");
        };
        let name = shortened(&work.name());
        match work {
            NativeWork::Kernel(kernel) => {
                let [grid, block] = [kernel.shape.grid, kernel.shape.block]
                    .map(|size| sides(size).replace('x', "×"));
                format!("{step} / {name}<<<{grid}, {block}>>>")
            }
            _ => format!("{step} / {name}"),
        }
    }

    /// A node's edges and what its prologue does. With `all`, also how it does that.
    pub(super) fn node_details<O: NodeOp>(&self, node: &Node<O>, all: bool) -> String {
        let mut details = String::new();
        if !node.after.is_empty() {
            let edges = Vec::from_iter(node.after.iter().map(|edge| match edge.kind {
                EdgeKind::Captured(_) => format!("{} has begun", edge.from),
                EdgeKind::Ordinary if node.waits() => format!("after {}", edge.from),
                _ => edge.from.to_string(),
            }));
            let verb = match node.waits() {
                true => "overlaps",
                false if node.is_epilogue => "in the epilogue of",
                false => "after",
            };
            details += &format!("; {verb} {}", edges.join(", "));
        }
        if let Some(guard) = &node.guard {
            details += &format!("; {}", self.guard(guard));
        }
        if let Some(flag) = &node.enabled_by {
            details += &format!("; enabled by {}", self.span(flag));
        }
        let is_mark = node.op.device().is_some_and(|op| op.mark().is_some());
        let form = node
            .form
            .filter(|_| all && matches!(node.op.device(), Some(Op::Launch(_))));
        let is_short = matches!(form, Some(Form::ShortWaiting | Form::ShortNonWaiting));
        for (applies, words) in [
            (node.timestamp.is_some() && !is_mark, "; reads the clock"),
            (all && node.reads_guard_early, "; reads its guard early"),
            (all && node.triggers, "; triggers"),
            (is_short, "; has the short prologue"),
            (form.is_some_and(|form| !form.waits()), "; has no wait"),
        ] {
            details += if applies { words } else { "" };
        }
        details
    }

    fn helper(&self, label: &str, helper: &Helper) -> String {
        match helper {
            Helper::Pad => format!("pad {label}"),
            Helper::StorePredicate => format!("test {label}"),
            Helper::Decide(guard, _) => format!("decide {label} ({})", self.guard(guard)),
            Helper::Enable(guard) => format!("enable the nodes of {label} ({})", self.guard(guard)),
            Helper::Select(span, ..) => format!("decide {label} by {}", self.span(span)),
            Helper::Latch(latch) if latch.copies == 0 => format!("start {label}"),
            Helper::Latch(latch) => {
                format!("count up to {} of {label}", counted(latch.copies, "trip"))
            }
            Helper::Rotate { members, .. } => {
                format!(
                    "settle {}",
                    Vec::from_iter(members.iter().map(|span| self.span(span))).join(", ")
                )
            }
            Helper::Finish { .. } => format!("write the results of {label}"),
            Helper::Signal { flush: true } => "signal the host".into(),
            Helper::Signal { flush: false } => "signal the host, which has nothing to read".into(),
            Helper::Mark(mark) => {
                format!("{} timing {label}", if mark.end { "stop" } else { "start" })
            }
            Helper::Collect(intervals) => format!("collect {}", counted(intervals.len(), "timing")),
            Helper::Trip { begins: true } => format!("begin a trip of {label}"),
            Helper::Trip { begins: false } => format!("leave {label}"),
            Helper::Tally(..) => format!("note the trips of {label}"),
        }
    }
}
