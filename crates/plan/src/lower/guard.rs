//! The guard pass removes the [`GuardScope`]s, and gives each kernel in one a guard of its own.
//!
//! Every thread of every kernel in a scope must get the predicate that held when the scope began.
//! Threads that disagree would hang at a barrier. So a kernel tests the condition itself only while
//! nothing can have changed it. From the first kernel that may change it, kernels read a flag
//! instead, which the scope's first kernel stores:
//!
//! ```text
//! guarded by r > 1:
//!     sweep(update x)              sweep(update x); if r > 1, sets #flag
//!     residual(write r)        ->  residual(write r); if #flag
//!     scale(update x)              scale(update x); if #flag
//! ```
//!
//! A kernel with a large grid only ever reads the flag, since each of its blocks pays for its guard.
//! If it comes first, an empty kernel before it stores the flag.
//!
//! A kernel that has no variant, such as a library's, takes no guard, and nor does one of many
//! thousands of blocks if the device can disable it. A scope with such kernels begins with an
//! [enabler](Helper::Enable), which enables or disables their nodes. No run depends on the state in
//! which an earlier one has left them.

use crate::ids::{NodeId, OriginId};
use crate::ir::{Guard, GuardScope, Helper, Item, Node, NodeList, NodeOp, Op, Region, Task};
use crate::pass::Context;
use crate::program::Span;

/// A scope that has begun and has not ended yet.
struct OpenScope {
    origin: OriginId,
    guard: Guard,
    flag: Span,
    flag_is_stored: bool,
    /// The first node that computes the predicate, and so can store it.
    first: Option<NodeId>,
    /// A kernel in the scope may have changed the condition.
    condition_changed: bool,
}

impl OpenScope {
    fn is_changed_by(&self, task: &Task) -> bool {
        (self.guard.test.as_ref()).is_some_and(|test| task.changes(&test.at))
    }

    fn note_changes(&mut self, task: &Task) {
        self.condition_changed |= self.is_changed_by(task);
    }

    /// Whether its predicate is one that is stored already.
    fn only_reads_a_flag(&self) -> bool {
        self.guard.test.is_none() && !self.guard.decrement && self.guard.parent.is_some()
    }
}

struct Guarder<'a> {
    cx: Context<'a>,
    /// Outermost first.
    scopes: Vec<OpenScope>,
    out: NodeList<Task>,
}

pub(super) fn guard(cx: Context<'_>, tree: Vec<Item>) -> NodeList<Task> {
    let (scopes, out) = (Vec::new(), NodeList::with_capacity(tree.len()));
    let mut guarder = Guarder { cx, scopes, out };
    guarder.items(tree);
    guarder.out
}

impl Guarder<'_> {
    fn items(&mut self, items: Vec<Item>) {
        for item in items {
            match item {
                Item::Task(origin, task) => self.task(Node::new(origin, task)),
                Item::Guarded(origin, scope) => self.scope(origin, *scope),
                Item::Region(origin, region) => {
                    let Region {
                        kind,
                        control,
                        bodies,
                    } = *region;
                    let bodies = bodies
                        .into_iter()
                        .map(|body| guard(self.cx, body))
                        .collect();
                    self.task(Node::new(
                        origin,
                        Task::Region(Box::new(Region {
                            kind,
                            control,
                            bodies,
                        })),
                    ));
                }
            }
        }
    }

    fn scope(&mut self, origin: OriginId, scope: GuardScope) {
        let GuardScope {
            mut guard,
            flag,
            flag_is_read,
            body,
        } = scope;
        guard.parent = guard.parent.or_else(|| self.stored_predicate());
        self.scopes.push(OpenScope {
            origin,
            guard,
            flag,
            flag_is_stored: false,
            first: None,
            condition_changed: false,
        });
        if (body.iter()).any(
            |item| matches!(item, Item::Task(origin, task) if self.needs_enabler(*origin, task)),
        ) {
            self.add_enabler();
        }
        self.items(body);
        if flag_is_read {
            self.stored_predicate();
        }
        self.scopes.pop();
    }

    fn needs_enabler(&self, origin: OriginId, task: &Task) -> bool {
        task.device().is_some_and(|op| {
            let takes_guard = matches!(op, Op::TransferNode(_)) || self.cx.variant_of(op).is_some();
            !takes_guard || self.cx.is_cheaper_disabled(origin, op)
        })
    }

    /// Adds the first kernel of the scope that has just begun.
    fn add_enabler(&mut self) {
        let Some(scope) = self.scopes.last_mut() else {
            return;
        };
        let guard = Guard {
            store: (!scope.only_reads_a_flag()).then(|| scope.flag.clone()),
            ..scope.guard.clone()
        };
        scope.first = Some(
            self.out
                .push(Node::new(scope.origin, Helper::Enable(guard))),
        );
        scope.flag_is_stored = true;
    }

    /// Adds a node, with a guard or an enabler if it is in a scope.
    fn task(&mut self, mut node: Node<Task>) {
        if !self.scopes.is_empty() && self.needs_enabler(node.origin, &node.op) {
            node.enabled_by = self.stored_predicate().map(Box::new);
            (self.scopes.iter_mut()).for_each(|scope| scope.note_changes(&node.op));
        } else if !node.op.is_timer_end() {
            // The end of a timed region needs no guard, and without one it can be folded into any kernel.
            node.guard = self.guard_for(&mut node.op).map(Box::new);
        }
        self.out.push(node);
    }

    fn guard_for(&mut self, task: &mut Task) -> Option<Guard> {
        let scope = self.scopes.last()?;
        if let Task::Device(Op::TransferNode(transfer)) = task {
            // The driver's node would be faster at this size, but it cannot be skipped.
            *task = Op::TransferKernel(transfer.clone()).into();
        }
        let layout = self.cx.layout;
        // A lone thread has read the condition before it writes it. Of many, some may not have.
        let is_one_thread = || task.device().and_then(|op| op.extent(layout)) == Some((1, 1));
        let is_large = task.device().is_some_and(|op| op.is_large(layout));
        let guard = match is_large
            || scope.condition_changed
            || scope.is_changed_by(task) && !is_one_thread()
        {
            true => Guard {
                parent: self.stored_predicate(),
                ..Guard::default()
            },
            false => scope.guard.clone(),
        };
        (self.scopes.iter_mut()).for_each(|scope| scope.note_changes(task));
        let first = *self
            .scopes
            .last_mut()?
            .first
            .get_or_insert(self.out.next_idx());
        // The timers that start just before this kernel get its guard, which gives them the same
        // predicate as their own did. That lets the fold pass merge them into the kernel.
        let before = self.out.iter_mut().skip(first.index() + 1).rev();
        for start in before.take_while(|node| node.op.is_timer_start()) {
            start.guard = Some(Box::new(guard.clone()));
        }
        Some(guard)
    }

    /// The word that holds the predicate of the innermost scope. If nothing stores it yet, the
    /// scope's first kernel now does, or an empty kernel if there is none so far.
    fn stored_predicate(&mut self) -> Option<Span> {
        let scope = self.scopes.last_mut()?;
        if scope.only_reads_a_flag() {
            return scope.guard.parent.clone();
        }
        if !std::mem::replace(&mut scope.flag_is_stored, true) {
            let first = *scope.first.get_or_insert_with(|| {
                self.out
                    .push(Node::new(scope.origin, Helper::StorePredicate))
            });
            let store = Some(scope.flag.clone());
            self.out[first].guard = Some(Box::new(Guard {
                store,
                ..scope.guard.clone()
            }));
        }
        Some(scope.flag.clone())
    }
}
