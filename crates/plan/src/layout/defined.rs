//! Finds reads of a temporary that no write can come before.
//!
//! A write in one arm of a branch cannot come before a read in another. A write anywhere in a loop
//! can come before any read in it, unless the temporary is declared inside the loop.

use rangemap::RangeSet;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::diagnostic::{Diagnostic, StepDiagnostic};
use crate::ids::{OriginId, RootId};
use crate::program::{Layout, Loop, RootKind, Span, Statement};
use crate::step::Mode;

type Written = FxHashMap<RootId, RangeSet<u64>>;

struct Walk<'a> {
    layout: &'a Layout,
    /// What has been written, with one more layer for each arm that the walk is in.
    layers: Vec<Written>,
    blamed: FxHashSet<RootId>,
    mistakes: Vec<StepDiagnostic>,
}

pub(super) fn undefined_reads(layout: &Layout) -> Vec<StepDiagnostic> {
    let mut walk = Walk {
        layout,
        layers: vec![Written::default()],
        blamed: FxHashSet::default(),
        mistakes: Vec::new(),
    };
    walk.statements(&layout.body, true, layout.roots.next_idx());
    walk.mistakes
}

impl Walk<'_> {
    fn tracked(&self, span: &Span) -> bool {
        !span.hull.is_empty() && matches!(self.layout.root(span.root).kind, RootKind::Temp { .. })
    }

    fn is_written(&self, span: &Span) -> bool {
        self.layers
            .iter()
            .filter_map(|layer| layer.get(&span.root))
            .any(|written| written.overlaps(&span.hull))
    }

    fn write(&mut self, span: &Span, below: RootId) {
        if self.tracked(span)
            && span.root < below
            && let Some(layer) = self.layers.last_mut()
        {
            layer
                .entry(span.root)
                .or_default()
                .insert(span.hull.clone());
        }
    }

    fn read(&mut self, span: &Span, origin: OriginId) {
        if self.tracked(span) && !self.is_written(span) && self.blamed.insert(span.root) {
            let (name, bytes) = (&self.layout.root(span.root).name, &span.hull);
            let diagnostic = Diagnostic::new(
                format!(
                    "bytes {bytes:?} of temporary `{name}` are read before anything writes them"
                ),
                "a temporary holds nothing at first: fill it, or pass it with `write` to an earlier step",
            );
            self.mistakes
                .push(self.layout.diagnostic_at(origin, diagnostic));
        }
    }

    /// Notes the writes to the roots under `below`, and checks the reads if `checking`.
    fn statements(&mut self, statements: &[Statement], checking: bool, below: RootId) {
        for statement in statements {
            match statement {
                Statement::Step(origin, step) => {
                    let reads = step
                        .accesses()
                        .filter(|a| checking && matches!(a.mode, Mode::Read | Mode::Update));
                    reads.for_each(|access| self.read(&access.at, *origin));
                    step.accesses()
                        .filter(|a| a.mode.writes())
                        .for_each(|access| self.write(&access.at, below));
                }
                Statement::Branch(branch) => {
                    if checking {
                        self.read(branch.choice.span(), branch.origin);
                    }
                    let mut arms = Vec::new();
                    for arm in &branch.arms {
                        self.layers.push(Written::default());
                        self.statements(arm, checking, below);
                        arms.extend(self.layers.pop());
                    }
                    for (root, ranges) in arms.into_iter().flatten() {
                        ranges.into_iter().for_each(|at| {
                            self.write(&Span::fixed(root, at.start, at.end - at.start), below)
                        });
                    }
                }
                Statement::Loop(l) => self.repetition(l, checking, below),
                Statement::StartTimer(_) | Statement::EndTimer(_) => {}
            }
        }
    }

    fn repetition(&mut self, l: &Loop, checking: bool, below: RootId) {
        let test = |walk: &mut Self| {
            walk.statements(&l.decide, checking, below);
            l.test
                .iter()
                .filter(|_| checking)
                .for_each(|test| walk.read(&test.at, l.origin));
        };
        if !l.test_last {
            test(self);
        }
        for statements in [&l.body, &l.decide] {
            self.statements(statements, false, below.min(l.first_root));
        }
        for rotation in &l.rotations {
            // A walk that only notes writes has not seen those to the roots from `below` on.
            if rotation.iter().any(|member| {
                !self.tracked(member) || member.root >= below || self.is_written(member)
            }) {
                rotation.iter().for_each(|member| self.write(member, below));
            }
        }
        if checking {
            self.statements(&l.body, true, below);
            test(self);
        }
        l.results().for_each(|result| self.write(result, below));
    }
}
