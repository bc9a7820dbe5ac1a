//! The verifier checks the result of a pass against the [rules](Rule) that must hold from then on.
//!
//! It runs after every pass in a debug build. It shares as little code with the passes as it can, so
//! that one mistake does not hide another.

mod captures;
mod fusion;
mod plan;
mod races;

use rustc_hash::FxHashSet;

use crate::diagnostic::Plain;
use crate::ids::{OriginId, RootId, TimerId};
use crate::ir::{Control, Item, Node, NodeList, NodeOp, Op, Task};
use crate::pass::{Context, Ir, Pass};
use crate::program::{Span, Statement, control};
use crate::reason::{Decisions, UnrollReason};

/// What the verifier checks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rule {
    /// Every span lies inside its memory, and every temporary inside the arena.
    InBounds,
    /// Timed regions end in the list in which they start, innermost first.
    TimersNest,
    /// A round has a copy for each turn of its rotations, and there is a flag or index for each copy.
    CopyCount,
    /// A fused launch has the grid of each of its steps, and room for their threads and shared memory.
    FusedShape,
    /// A fused launch declares all that its steps and their conditions touch.
    FusedAccesses,
    /// Only a kernel that has a variant has a guard or a timestamp.
    NeedsPrologue,
    /// A node that has an enabler can be disabled and has no prologue, and that enabler comes before it.
    Enabler,
    /// No kernel of many threads changes what its own guard reads.
    StableGuard,
    /// A conditional node holds no work of the host's.
    NoHostWorkInConditional,
    /// Each edge points to an earlier node.
    EdgeDirection,
    /// There is a path between any two nodes that touch the same byte, one of them writing it.
    NoRace,
    /// There is a path between any two conditional nodes of a list.
    ConditionalOrder,
    /// There is a path between an enabler and all the work of its list.
    EnablerRunsAlone,
    /// A graph with an enabler, or with a node of one, has one root.
    OneRoot,
    /// A capture whose nodes are known has been replaced by all of them, with their edges.
    CaptureExpanded,
    /// A programmatic edge is the only edge out of one kernel and into another, which waits.
    ProgrammaticEdge,
    /// What a guard reads before its wait is not written by the kernel that it waits for.
    EarlyGuard,
    /// An epilogue is a setter or an enabler with no prologue, and comes right after a kernel of one thread. Nothing
    /// else follows that kernel, and the epilogue follows nothing else.
    Epilogue,
    /// A node launches a variant exactly if it needs a prologue, and that prologue does all it needs.
    VariantForm,
    /// The driver has each kind of node, and admits it where it is.
    DriverSupport,
    /// An if or a while node has one body, which is not empty.
    ConditionalBody,
    /// The body of a while node is not too short for the driver.
    WhileBodyLength,
    /// The host waits only for segments that end in a signal.
    WaitNeedsSignal,
}

#[derive(Clone, Debug)]
pub struct Violation {
    pub rule: Rule,
    /// The label of the step or region that breaks it, and any details.
    pub at: String,
}

struct Verifier<'a> {
    cx: Context<'a>,
    /// The last pass that has run.
    pass: Pass,
    violations: Vec<Violation>,
    /// The flags of the enablers so far.
    enablers: FxHashSet<(RootId, u64)>,
}

/// Every rule that `ir` breaks, given that it is the result of `pass`.
pub fn verify(cx: Context<'_>, pass: Pass, ir: Ir<'_>) -> Vec<Violation> {
    let mut verifier = Verifier {
        cx,
        pass,
        violations: Vec::new(),
        enablers: FxHashSet::default(),
    };
    match ir {
        Ir::Layout => verifier.statements(&cx.layout.body, None),
        Ir::Decisions(decisions) => verifier.statements(&cx.layout.body, Some(decisions)),
        Ir::Tree(items) => verifier.items(items, false),
        Ir::Tasks(nodes) => verifier.tasks(nodes, false),
        Ir::Plan(plan) => verifier.plan(plan),
    }
    verifier.violations
}

impl Verifier<'_> {
    fn require(&mut self, holds: bool, rule: Rule, origin: OriginId) {
        if !holds {
            let at = Plain(self.cx.layout.label(origin)).to_string();
            self.violations.push(Violation { rule, at });
        }
    }

    fn in_bounds(&mut self, span: &Span, origin: OriginId) {
        let layout = self.cx.layout;
        let (root, bytes) = match self.pass >= Pass::Place {
            true => layout.home(span),
            false => (span.root, span.hull.clone()),
        };
        self.require(
            bytes.is_empty() || bytes.end <= layout.root(root).bytes,
            Rule::InBounds,
            origin,
        );
    }

    /// `marks` are the starts (false) and the ends (true) of timed regions in one list.
    fn timers_nest(&mut self, marks: impl Iterator<Item = (TimerId, bool, OriginId)>) {
        let mut open = Vec::new();
        for (timer, end, origin) in marks {
            match end {
                true => self.require(
                    open.pop() == Some((timer, origin)),
                    Rule::TimersNest,
                    origin,
                ),
                false => open.push((timer, origin)),
            }
        }
        for (_, origin) in open {
            self.require(false, Rule::TimersNest, origin);
        }
    }

    fn statements(&mut self, statements: &[Statement], decisions: Option<&Decisions>) {
        let timers = &self.cx.layout.timers;
        self.timers_nest(statements.iter().filter_map(|statement| match *statement {
            Statement::StartTimer(timer) => Some((timer, false, timers[timer].origin)),
            Statement::EndTimer(timer) => Some((timer, true, timers[timer].origin)),
            _ => None,
        }));
        for statement in statements {
            match statement {
                Statement::Step(origin, step) => step
                    .accesses()
                    .for_each(|access| self.in_bounds(&access.at, *origin)),
                Statement::Branch(branch) => branch
                    .arms
                    .iter()
                    .for_each(|arm| self.statements(arm, decisions)),
                Statement::Loop(l) => {
                    if let Some(decision) = decisions.map(|decisions| &decisions.loops[l.id]) {
                        let (peeled, copies) =
                            (decision.unrolling.peeled, decision.unrolling.copies);
                        let limit = match decision.reason {
                            UnrollReason::Counted(_) => control::COPIES,
                            _ => control::FLAGS,
                        };
                        let holds = copies % l.period == 0 && peeled.max(copies) <= limit;
                        self.require(holds, Rule::CopyCount, l.origin);
                    }
                    self.statements(&l.body, decisions);
                    self.statements(&l.decide, decisions);
                }
                Statement::StartTimer(_) | Statement::EndTimer(_) => {}
            }
        }
    }

    fn items(&mut self, items: &[Item], guarded: bool) {
        for item in items {
            match item {
                Item::Task(origin, task) => {
                    task.each_access(&mut |span, _| self.in_bounds(span, *origin));
                    (task.device().iter()).for_each(|op| self.fused_launch(op, *origin));
                    // The guard pass turns the driver's copies and fills into kernels.
                    let can_skip = |op: &Op| {
                        matches!(op, Op::TransferNode(_))
                            || self.cx.variant_of(op).is_some()
                            || self.cx.can_disable_op(*origin, op).is_ok()
                    };
                    self.require(
                        !guarded || task.device().is_some_and(can_skip),
                        Rule::NeedsPrologue,
                        *origin,
                    );
                }
                Item::Guarded(_, scope) => self.items(&scope.body, true),
                Item::Region(origin, region) => {
                    self.require(!guarded, Rule::NeedsPrologue, *origin);
                    region
                        .bodies
                        .iter()
                        .for_each(|body| self.items(body, false));
                }
            }
        }
    }

    fn tasks(&mut self, nodes: &NodeList<Task>, in_conditional: bool) {
        self.timers_nest(nodes.iter().filter_map(|node| {
            let mark = node.op.device()?.mark()?;
            Some((mark.timer, mark.end, node.origin))
        }));
        for node in nodes {
            self.node(node);
            self.require(
                !(in_conditional && node.op.is_on_host()),
                Rule::NoHostWorkInConditional,
                node.origin,
            );
            if let Task::Region(region) = &node.op {
                let in_conditional = matches!(region.control, Control::Device(_));
                region
                    .bodies
                    .iter()
                    .for_each(|body| self.tasks(body, in_conditional));
            }
        }
    }

    /// The rules for one node that hold before the split and after it.
    fn node<O: NodeOp>(&mut self, node: &Node<O>) {
        let (origin, op) = (node.origin, node.op.device());
        node.each_access(&mut |span, _| self.in_bounds(span, origin));
        if node.guard.is_some() || node.timestamp.is_some() {
            // A guard would skip only the kernel that sets a conditional node's handle.
            let fits = |op: &Op| {
                self.cx.variant_of(op).is_some() && (node.guard.is_none() || op.bodies().is_empty())
            };
            self.require(op.is_some_and(fits), Rule::NeedsPrologue, origin);
        }
        let key = |flag: &Span| (flag.root, flag.hull.start);
        self.enablers.extend(op.and_then(Op::enabler).map(key));
        if let Some(flag) = &node.enabled_by {
            let can_be_disabled = op.is_some_and(|op| self.cx.can_disable_op(origin, op).is_ok());
            let holds =
                can_be_disabled && !node.has_prologue() && self.enablers.contains(&key(flag));
            self.require(holds, Rule::Enabler, origin);
        }
        if let Some(guard) = &node.guard {
            let is_one_thread = op.and_then(|op| op.extent(self.cx.layout)) == Some((1, 1));
            let holds = is_one_thread || !guard.inputs().any(|input| node.op.changes(input));
            self.require(holds, Rule::StableGuard, origin);
        }
    }
}
