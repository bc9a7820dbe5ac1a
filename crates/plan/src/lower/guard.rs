//! The guard pass: turns the tree of statements into lists of nodes, in which small branches and
//! the copies of unrolled loops are runs of guarded kernels.
//!
//! It keeps this true: every thread of every kernel in such a run sees the verdict that held when
//! the run began. A kernel tests the condition itself for as long as nothing can have changed it.
//! From the first step that may, kernels read a flag instead, which an earlier one has stored.

use std::sync::Arc;

use super::choose::{Choices, Route};
use super::loops::Trip;
use super::means::is_native;
use super::stamp::{Stamps, guard_starts};
use crate::library::{Forms, Seat};
use crate::plan::{Driver, Guard, Helper, Library, Node, Op, Region, RegionKind, Sink};
use crate::program::{
    Branch, CONTROL, Choice, Layout, MAILBOX, OriginId, Span, Statement, each_access,
};
use crate::step::{Access, Mode, Operand, Step, Test, Work};
use crate::timer::{Subject, Timers};
use crate::value::Comparison;

/// A run of guarded kernels that has not ended yet.
struct Run {
    origin: OriginId,
    guard: Guard,
    flag: Span,
    stored: bool,
    /// The first node that works out the verdict, and so can store it.
    first: Option<usize>,
    /// The condition may no longer be what it was.
    stale: bool,
}

pub(super) struct Flattener<'a> {
    pub layout: &'a Layout,
    pub choices: &'a Choices,
    forms: &'a Forms,
    pub trips: Vec<Trip<'a>>,
    pub stamps: Stamps,
    runs: Vec<Run>,
    pub out: Vec<Node>,
}

pub(super) fn flatten(layout: &Layout, choices: &Choices, forms: &Forms) -> (Vec<Node>, Timers) {
    let out = Vec::with_capacity(choices.nodes as usize);
    let mut flattener = Flattener {
        layout,
        choices,
        forms,
        trips: Vec::new(),
        stamps: Stamps::default(),
        runs: Vec::new(),
        out,
    };
    flattener.profiled(layout.whole.unwrap_or(0), Subject::Run, |this| {
        this.statements(&layout.body)
    });
    flattener.collect();
    (flattener.out, flattener.stamps.timers)
}

impl<'a> Flattener<'a> {
    pub fn statements(&mut self, statements: &'a [Statement]) {
        // A host step and its copies have one origin, and are timed as one.
        let one_step = |a: &Statement, b: &Statement| matches!((a, b), (Statement::Step(a, _), Statement::Step(b, _)) if a == b);
        for group in statements.chunk_by(one_step) {
            let steps = group.iter().filter_map(|statement| match statement {
                Statement::Step(_, step) => Some(step),
                _ => None,
            });
            match &group[0] {
                &Statement::Step(origin, _) => {
                    let on_host = steps
                        .clone()
                        .any(|step| matches!(step.work, Work::Host { .. }));
                    let subject = if on_host {
                        Subject::HostStep
                    } else {
                        Subject::Step
                    };
                    self.profiled(origin, subject, |this| {
                        steps.for_each(|step| this.step(origin, step))
                    });
                }
                Statement::Branch(branch) => {
                    self.profiled(branch.origin, Subject::Branch, |this| this.branch(branch))
                }
                Statement::Loop(l) => {
                    self.profiled(l.origin, Subject::Loop, |this| this.repetition(l))
                }
                &Statement::StartTimer(origin) => self.start_timer(origin, Subject::Region),
                Statement::EndTimer => self.end_timer(),
            }
        }
    }

    fn step(&mut self, origin: OriginId, step: &Arc<Step<Span>>) {
        let step = self.moved_step(step);
        let Work::Library { eager, .. } = step.work else {
            let native = is_native(self.layout, &step, !self.runs.is_empty());
            return self.push(
                origin,
                if native {
                    Op::Native(step)
                } else {
                    Op::Step(step)
                },
            );
        };
        let form = self.forms.get(origin);
        let apart = eager || form.is_some_and(|form| matches!(form.seat, Seat::Apart(_)));
        let depth = form.map_or(1, |form| form.depth);
        let library = |part: Option<_>| {
            Op::Library(Box::new(Library {
                step: step.clone(),
                apart,
                depth: part.as_ref().map_or(depth, |_| depth.min(1)),
                part,
            }))
        };
        let parts = form.filter(|_| !apart).map_or(&[][..], |form| &form.parts);
        if parts.is_empty() {
            self.push(origin, library(None));
        }
        for (at, name) in parts.iter().enumerate() {
            // Another capture of the step may have more nodes.
            let end = if at + 1 < parts.len() {
                at + 1
            } else {
                usize::MAX
            };
            self.profiled(origin, Subject::Part(at as u32, name.clone()), |this| {
                this.push(origin, library(Some(at..end)))
            });
        }
    }

    /// Adds a node, with the guard of the run that it is in.
    pub fn push(&mut self, origin: OriginId, op: Op) {
        let mut node = Node {
            inside: self.stamps.innermost(),
            ..Node::new(origin, op)
        };
        let changes = |run: &Run| {
            run.guard
                .test
                .as_ref()
                .is_some_and(|test| node.op.changes(&test.at))
        };
        if let Some(run) = self.runs.last() {
            // A lone thread has read the condition before it writes it; of many, some may not have.
            let races = changes(run) && node.op.extent(self.layout) != Some((1, 1));
            let guard = if run.stale || races {
                Guard {
                    gate: self.flag(),
                    ..Guard::default()
                }
            } else {
                run.guard.clone()
            };
            self.runs
                .iter_mut()
                .for_each(|run| run.stale |= changes(run));
            if let Some(run) = self.runs.last_mut() {
                let first = *run.first.get_or_insert(self.out.len());
                guard_starts(self.out.get_mut(first + 1..).unwrap_or_default(), &guard);
            }
            node.guard = Some(Box::new(guard));
        }
        self.out.push(node);
    }

    /// The word that holds the verdict of the innermost run, which is stored there if it is not yet.
    pub fn flag(&mut self) -> Option<Span> {
        let run = self.runs.last_mut()?;
        if run.guard.test.is_none() && !run.guard.decrement && run.guard.gate.is_some() {
            return run.guard.gate.clone();
        }
        if !std::mem::replace(&mut run.stored, true) {
            let first = *run.first.get_or_insert_with(|| {
                self.out
                    .push(Node::new(run.origin, Op::helper(Helper::Nothing)));
                self.out.len() - 1
            });
            self.out[first].guard = Some(Box::new(Guard {
                store: Some(run.flag.clone()),
                ..run.guard.clone()
            }));
        }
        Some(run.flag.clone())
    }

    /// Makes what `body` adds a run of guarded kernels, whose verdict can be kept in `flag`.
    pub fn guarded(
        &mut self,
        origin: OriginId,
        guard: Guard,
        flag: Span,
        body: impl FnOnce(&mut Self),
    ) {
        self.runs.push(Run {
            origin,
            guard,
            flag,
            stored: false,
            first: None,
            stale: false,
        });
        body(self);
        self.runs.pop();
    }

    /// The nodes that `body` adds, as a list of their own.
    pub fn list(&mut self, body: impl FnOnce(&mut Self)) -> Vec<Node> {
        let outer = std::mem::take(&mut self.out);
        let ended = std::mem::take(&mut self.stamps.ended);
        body(self);
        self.collect();
        self.stamps.ended = ended;
        std::mem::replace(&mut self.out, outer)
    }

    /// Adds a region, steered by the helper that `setter` makes: through `word` by the host, or
    /// else through a conditional handle.
    pub fn region(
        &mut self,
        origin: OriginId,
        kind: RegionKind,
        word: Option<(Span, bool)>,
        setter: impl FnOnce(Sink) -> Helper,
        bodies: Vec<Vec<Node>>,
    ) {
        let driver = match word {
            Some((word, ahead)) => {
                self.push(origin, Op::helper(setter(Sink::Word(word.clone()))));
                Driver::Host { word, ahead }
            }
            None => Driver::Device(Box::new(setter(Sink::Handle))),
        };
        self.push(
            origin,
            Op::Region(Box::new(Region {
                kind,
                driver,
                bodies,
            })),
        );
    }

    fn branch(&mut self, branch: &'a Branch) {
        let (route, live) = &self.choices.branches[branch.index];
        let (origin, condition) = (branch.origin, self.moved(branch.choice.span()));
        if matches!(route, Route::Guarded | Route::IfNodes) {
            return self.arms_in_turn(branch, condition, *route, live);
        }
        let mut bodies: Vec<_> = branch
            .arms
            .iter()
            .map(|arm| self.list(|this| this.statements(arm)))
            .collect();
        if let Choice::If(_) = branch.choice {
            // The test gives 1 for then and 0 for else.
            bodies.resize_with(2, Vec::new);
            bodies.reverse();
        }
        if condition.root == MAILBOX {
            let driver = Driver::Host {
                word: condition,
                ahead: false,
            };
            return self.push(
                origin,
                Op::Region(Box::new(Region {
                    kind: RegionKind::Switch,
                    driver,
                    bodies,
                })),
            );
        }
        let word = (*route == Route::Host).then(|| (Span::fixed(MAILBOX, branch.word, 4), false));
        let setter = |sink| match branch.choice {
            Choice::If(_) => Helper::Decide(
                Guard {
                    test: Some(arm_test(branch, 0, condition)),
                    ..Guard::default()
                },
                sink,
            ),
            Choice::Switch(_, ty) => Helper::Select(condition, ty, sink),
        };
        self.region(origin, RegionKind::Switch, word, setter, bodies);
    }

    /// Adds the arms one after another, each under a test of its own.
    fn arms_in_turn(
        &mut self,
        branch: &'a Branch,
        mut condition: Span,
        route: Route,
        live: &[bool],
    ) {
        let origin = branch.origin;
        let arms: Vec<_> = branch
            .arms
            .iter()
            .enumerate()
            .filter(|(index, _)| live[*index])
            .collect();
        let mut overwritten = false;
        for (_, arm) in arms.iter().rev().skip(1) {
            each_access(arm, &mut |span, mode| {
                overwritten |= span.changes(mode, branch.choice.span())
            });
        }
        if overwritten {
            // The later arms must be tested by what the condition was.
            let kept = Span::fixed(CONTROL, branch.state, branch.choice.ty().bytes.into());
            let (to, from) = (
                Access::new(kept.clone(), Mode::Write),
                Access::new(condition, Mode::Read),
            );
            self.push(
                origin,
                Op::Step(Arc::new(Step::new(Work::Copy { to, from }))),
            );
            condition = kept;
        }
        for (index, arm) in arms {
            let guard = Guard {
                gate: self.flag(),
                test: Some(arm_test(branch, index, condition.clone())),
                ..Guard::default()
            };
            if route == Route::Guarded {
                let flag = Span::fixed(CONTROL, branch.state + 8 + 4 * index as u64, 4);
                self.guarded(origin, guard, flag, |this| this.statements(arm));
            } else {
                let body = self.list(|this| this.statements(arm));
                self.region(
                    origin,
                    RegionKind::If,
                    None,
                    |sink| Helper::Decide(guard, sink),
                    vec![body],
                );
            }
        }
    }
}

/// The test, of the element `at`, under which an arm runs.
fn arm_test(branch: &Branch, arm: usize, at: Span) -> Test<Span> {
    match &branch.choice {
        Choice::If(test) => Test {
            at,
            negated: test.negated != (arm == 1),
            ..test.clone()
        },
        Choice::Switch(_, ty) => {
            Test::new(at, Comparison::Eq, Operand::Value(ty.integer(arm as i128)))
        }
    }
}
