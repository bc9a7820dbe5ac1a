//! Whether two accesses can touch one byte, and from which threads.

use super::footprint::{AccessPattern, LaunchShape, PlacedAccess};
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
        let mut system = if self.budget.spend(32) {
            common_byte(pair)
        } else {
            Inequalities::new()
        };
        if !is_symmetric && !system.clone().may_have_solution(&self.budget) {
            return None;
        }
        let of_variable = |variable| bounds_in(pair, variable);
        let sides = &[Bounds::at_least(1), Bounds::at_most(-1)][..if is_symmetric { 1 } else { 2 }];
        let prove_equal = |system: &mut Inequalities, axis: usize| {
            let terms = vec![(2 * axis, 1), (2 * axis + 1, -1)];
            let difference = LinearForm { terms, constant: 0 };
            let can_differ = sides.iter().any(|&side| {
                let mut system = system.clone();
                system.require(&difference, side, &of_variable);
                system.may_have_solution(&self.budget)
            });
            if !can_differ {
                system.require(&difference, Bounds::exactly(0), &of_variable);
            }
            !can_differ
        };
        // Each coordinate that is proved equal helps with the rest, so those are tried again.
        let mut open = Vec::from_iter(
            [5, 2, 4, 1, 3, 0]
                .into_iter()
                .filter(|&axis| shape[axis] > 1),
        );
        let is_settled = |open: &[usize]| {
            open.iter()
                .all(|&axis| axis < 3 && known >= Some(ThreadDistance::SameBlock))
        };
        let mut is_split = false;
        while !is_settled(&open) {
            let count = open.len();
            open.retain(|&axis| !prove_equal(&mut system, axis));
            if open.len() == count
                && (std::mem::replace(&mut is_split, true)
                    || !self.split_by_strides(pair, &mut system))
            {
                break;
            }
        }
        Some(match open.iter().max() {
            Some(3..) => ThreadDistance::CrossBlock,
            Some(_) => ThreadDistance::SameBlock,
            None => ThreadDistance::SameThread,
        })
    }

    /// Reads both offsets as `row * stride + column` for each of their strides. If the columns are
    /// too close to make up for a row, the rows are a fixed distance apart, and that is added to the
    /// system. Returns whether anything was added.
    fn split_by_strides(
        &self,
        pair @ [a, b]: [&PlacedAccess; 2],
        system: &mut Inequalities,
    ) -> bool {
        let terms = pair.iter().flat_map(|access| &access.pattern.offset.terms);
        let mut strides = Vec::from_iter(terms.map(|term| term.1.abs()));
        strides.sort_unstable();
        strides.dedup();
        let mut has_added = false;
        let divides_all = |stride: i128| strides.iter().all(|it| it % stride == 0);
        for &stride in strides.iter().filter(|&&it| !divides_all(it)) {
            if !self.budget.spend(32) {
                break;
            }
            let [(row_a, column_a), (row_b, column_b)] =
                pair.map(|it| self.split(&it.pattern, stride));
            let gap = overlapping(pair).shifted(b.base - a.base);
            let rows = gap.plus(column_b).plus(column_a.times(-1)).preimage(stride);
            if rows.hi <= rows.lo {
                let difference = renumbered(&row_a, 0).minus(&renumbered(&row_b, 1));
                system.require(&difference, rows, &|variable| bounds_in(pair, variable));
                has_added = true;
            }
        }
        has_added
    }

    /// An offset's row, and the bounds of its column.
    fn split(&self, pattern: &AccessPattern, stride: i128) -> (LinearForm, Bounds) {
        let large = pattern
            .offset
            .terms
            .iter()
            .filter(|term| term.1.abs() >= stride);
        let nearest = large.map(|term| (term.0, (term.1 + stride / 2).div_euclid(stride)));
        let row = LinearForm {
            terms: nearest.collect(),
            constant: 0,
        };
        let (mut system, of_variable) = (Inequalities::new(), |it: usize| pattern.variables[it]);
        for constraint in &pattern.constraints {
            system.require(&constraint.form, constraint.bounds, &of_variable);
        }
        let column = pattern.offset.plus_times(&row, -stride);
        let bounds = system.bounds_of(&column, &of_variable, &self.budget);
        (row, bounds.unwrap_or(Bounds::ALL))
    }
}

/// In a system of two accesses, the first has the even variables and the second the odd ones.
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

/// How far the first access can start after the second if they have a byte in common.
fn overlapping([a, b]: [&PlacedAccess; 2]) -> Bounds {
    Bounds::new(1 - a.pattern.bytes, b.pattern.bytes - 1)
}

/// The system whose solutions are two threads that touch a common byte.
fn common_byte(pair @ [a, b]: [&PlacedAccess; 2]) -> Inequalities {
    let (mut system, of_variable) = (Inequalities::new(), |variable| bounds_in(pair, variable));
    let gap = renumbered(&a.pattern.offset, 0).minus(&renumbered(&b.pattern.offset, 1));
    system.require(
        &gap.shifted(a.base - b.base),
        overlapping(pair),
        &of_variable,
    );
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
