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

use crate::ids::{NodeId, OriginId};
use crate::ir::{Guard, GuardScope, Helper, Item, Node, NodeList, NodeOp, Op, Region, Task};
use crate::pass::Context;
use crate::program::{Layout, Span};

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

struct Guarder<'a> {
    layout: &'a Layout,
    /// Outermost first.
    scopes: Vec<OpenScope>,
    out: NodeList<Task>,
}

pub(super) fn guard(cx: Context<'_>, tree: Vec<Item>) -> NodeList<Task> {
    let (scopes, out) = (Vec::new(), NodeList::with_capacity(tree.len()));
    let mut guarder = Guarder {
        layout: cx.layout,
        scopes,
        out,
    };
    guarder.items(cx, tree);
    guarder.out
}

impl Guarder<'_> {
    fn items(&mut self, cx: Context<'_>, items: Vec<Item>) {
        for item in items {
            match item {
                Item::Task(origin, task) => self.task(Node::new(origin, task)),
                Item::Guarded(origin, scope) => self.scope(cx, origin, *scope),
                Item::Region(origin, region) => {
                    let Region {
                        kind,
                        control,
                        bodies,
                    } = *region;
                    let bodies = bodies.into_iter().map(|body| guard(cx, body)).collect();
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

    fn scope(&mut self, cx: Context<'_>, origin: OriginId, scope: GuardScope) {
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
        self.items(cx, body);
        if flag_is_read {
            self.stored_predicate();
        }
        self.scopes.pop();
    }

    /// Adds a node, with a guard if it is in a scope.
    fn task(&mut self, mut node: Node<Task>) {
        // The end of a timed region needs no guard, and without one it can be folded into any kernel.
        if !node.op.is_timer_end() {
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
        let changes = |scope: &OpenScope| {
            scope
                .guard
                .test
                .as_ref()
                .is_some_and(|test| task.changes(&test.at))
        };
        // A lone thread has read the condition before it writes it. Of many, some may not have.
        let is_one_thread = || task.device().and_then(|op| op.extent(self.layout)) == Some((1, 1));
        let is_large = task.device().is_some_and(|op| op.is_large(self.layout));
        let guard = match is_large || scope.condition_changed || changes(scope) && !is_one_thread()
        {
            true => Guard {
                parent: self.stored_predicate(),
                ..Guard::default()
            },
            false => scope.guard.clone(),
        };
        for scope in &mut self.scopes {
            scope.condition_changed |= changes(scope);
        }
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
        if scope.guard.test.is_none() && !scope.guard.decrement && scope.guard.parent.is_some() {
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
