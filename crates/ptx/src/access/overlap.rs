//! Whether two accesses can touch one byte, and from which threads.

use super::footprint::{LaunchShape, PlacedAccess};
use super::math::{Bounds, Inequalities, LinearForm, WorkBudget};

/// The work that one comparison of two groups of accesses is allowed: some milliseconds.
const WORK: usize = 400_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum ThreadDistance {
    SameThread,
    SameBlock,
    CrossBlock,
}

/// A way to compute from a byte's address the only thread that touches it. Each coordinate is
/// `(address - origin) / stride % size`, with the size that the launch has in that dimension.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct OwnerLayout {
    origin: i128,
    strides: [i128; 6],
}

impl OwnerLayout {
    /// The layout of the first access, if all of them follow it.
    pub fn of(accesses: &[PlacedAccess], shape: LaunchShape) -> Option<Self> {
        let first = accesses.first()?;
        let layout = Self {
            origin: first.base,
            strides: std::array::from_fn(|axis| first.pattern.offset.coefficient(axis)),
        };
        let follows =
            |access| (0..6).all(|axis| shape[axis] == 1 || layout.gives(access, axis, shape[axis]));
        accesses.iter().all(follows).then_some(layout)
    }

    /// Whether the rest of the offset is a multiple of the period plus less than the stride.
    fn gives(&self, access: &PlacedAccess, axis: usize, size: u32) -> bool {
        let (stride, pattern) = (self.strides[axis], &access.pattern);
        if stride <= 0 || pattern.offset.coefficient(axis) != stride {
            return false;
        }
        let period = stride * i128::from(size);
        let start = Bounds::new(0, pattern.bytes - 1)
            .shifted((access.base - self.origin).rem_euclid(period));
        let others = pattern
            .offset
            .terms
            .iter()
            .filter(|term| term.0 != axis && term.1 % period != 0);
        let rest = others.fold(start, |sum, term| {
            sum.plus(pattern.variables[term.0].times(term.1))
        });
        Bounds::new(0, stride - 1).contains(rest)
    }
}

/// Whether no two threads touch one byte by these accesses.
pub(super) fn is_private(accesses: &[PlacedAccess], shape: LaunchShape) -> bool {
    let (search, own) = (OverlapSearch::new(), Some(ThreadDistance::SameThread));
    accesses.iter().enumerate().all(|(at, a)| {
        let mut overlapping = accesses[..=at]
            .iter()
            .filter(|b| a.range.intersects(b.range));
        overlapping.all(|b| search.distance([a, b], Some(shape), own) <= own)
    })
}

pub(super) struct OverlapSearch {
    budget: WorkBudget,
}

impl OverlapSearch {
    pub fn new() -> Self {
        let budget = WorkBudget::new(WORK);
        Self { budget }
    }

    /// Whether the work ran out, so that later answers are the worst.
    pub fn gave_up(&self) -> bool {
        self.budget.is_spent()
    }

    pub fn may_overlap(&self, pair: [&PlacedAccess; 2]) -> bool {
        pair[0].key() == pair[1].key()
            || self.gave_up()
            || common_byte(pair).may_have_solution(&self.budget)
    }

    /// The greatest distance between threads that touch a common byte. Distances up to `known` are
    /// not looked for. Without a common shape, every distance is between blocks.
    pub fn distance(
        &self,
        pair: [&PlacedAccess; 2],
        shape: Option<LaunchShape>,
        known: Option<ThreadDistance>,
    ) -> Option<ThreadDistance> {
        let Some(shape) = shape else {
            return self.may_overlap(pair).then_some(ThreadDistance::CrossBlock);
        };
        let is_symmetric = pair[0].key() == pair[1].key();
        let system = (!self.gave_up()).then(|| common_byte(pair));
        self.budget.spend(32);
        if !is_symmetric
            && system
                .clone()
                .is_some_and(|it| !it.may_have_solution(&self.budget))
        {
            return None;
        }
        let can_differ = |axis: usize| {
            let difference = of_second(&LinearForm::variable(axis))
                .minus(&of_first(&LinearForm::variable(axis)));
            let sides = [Bounds::at_least(1), Bounds::at_most(-1)];
            sides[..if is_symmetric { 1 } else { 2 }]
                .iter()
                .any(|&side| {
                    system.clone().is_none_or(|mut system| {
                        system.require(&difference, side, &|variable| bounds_in(pair, variable));
                        system.may_have_solution(&self.budget)
                    })
                })
        };
        let differs_in =
            |axes: std::ops::Range<usize>| axes.filter(|&axis| shape[axis] > 1).any(can_differ);
        Some(if differs_in(3..6) {
            ThreadDistance::CrossBlock
        } else if known < Some(ThreadDistance::SameBlock) && differs_in(0..3) {
            ThreadDistance::SameBlock
        } else {
            ThreadDistance::SameThread
        })
    }
}

// In a system of two accesses, the first has the even variables and the second the odd ones.

fn of_first(form: &LinearForm) -> LinearForm {
    renumbered(form, 0)
}

fn of_second(form: &LinearForm) -> LinearForm {
    renumbered(form, 1)
}

fn renumbered(form: &LinearForm, side: usize) -> LinearForm {
    let mut form = form.clone();
    form.terms
        .iter_mut()
        .for_each(|term| term.0 = 2 * term.0 + side);
    form
}

fn bounds_in(pair: [&PlacedAccess; 2], variable: usize) -> Bounds {
    pair[variable % 2].pattern.variables[variable / 2]
}

/// The system whose solutions are two threads that touch a common byte.
fn common_byte(pair @ [a, b]: [&PlacedAccess; 2]) -> Inequalities {
    let (mut system, of_variable) = (Inequalities::new(), |variable| bounds_in(pair, variable));
    let gap = of_first(&a.pattern.offset).minus(&of_second(&b.pattern.offset));
    let overlapping = Bounds::new(1 - a.pattern.bytes, b.pattern.bytes - 1);
    system.require(&gap.shifted(a.base - b.base), overlapping, &of_variable);
    for (side, access) in pair.into_iter().enumerate() {
        for constraint in &access.pattern.constraints {
            system.require(
                &renumbered(&constraint.form, side),
                constraint.bounds,
                &of_variable,
            );
        }
    }
    system
}
