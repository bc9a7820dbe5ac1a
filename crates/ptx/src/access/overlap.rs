//! Whether two accesses can touch one byte, and from which threads.

use super::footprint::{AccessPattern, LaunchShape, PlacedAccess};
use super::math::{Bounds, Constraint, Inequalities, LinearForm, WorkBudget};

/// The work that one comparison of two groups of accesses is allowed: under 0.1 seconds.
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
    fn split_by_strides(&self, pair: [&PlacedAccess; 2], system: &mut Inequalities) -> bool {
        let gap = overlapping(pair).shifted(pair[1].base - pair[0].base);
        let mut views = vec![
            pair.map(|it| it.pattern.offset.clone()),
            pair.map(|it| without_remainders(&it.pattern)),
        ];
        views.dedup();
        let mut has_added = false;
        for view in &views {
            let terms = view.iter().flat_map(|form| &form.terms);
            let mut strides = Vec::from_iter(terms.map(|term| term.1.abs()));
            strides.sort_unstable();
            strides.dedup();
            for stride in strides {
                let rows = view.each_ref().map(|form| multiples(form, stride));
                let columns =
                    [0, 1].map(|at| pair[at].pattern.offset.plus_times(&rows[at], -stride));
                if columns.iter().all(|it| it.terms.is_empty()) || !self.budget.spend(32) {
                    continue;
                }
                let [first, second] =
                    [0, 1].map(|at| self.bounds_of(&columns[at], &pair[at].pattern));
                let mut apart = gap.plus(second).plus(first.times(-1)).preimage(stride);
                let difference = renumbered(&rows[0], 0).minus(&renumbered(&rows[1], 1));
                let of_variable = |variable| bounds_in(pair, variable);
                let is_possible = |system: &Inequalities, distance: i128| {
                    let mut system = system.clone();
                    system.require(&difference, Bounds::exactly(distance), &of_variable);
                    system.may_have_solution(&self.budget)
                };
                // The bounds of a column can be a little too wide, so the next rows are tried too.
                if (1..=2).contains(&(apart.hi - apart.lo)) {
                    apart.lo += i128::from(!is_possible(system, apart.lo));
                    apart.hi -= i128::from(!is_possible(system, apart.hi));
                }
                if apart.hi <= apart.lo {
                    system.require(&difference, apart, &of_variable);
                    has_added = true;
                }
            }
        }
        has_added
    }

    fn bounds_of(&self, form: &LinearForm, pattern: &AccessPattern) -> Bounds {
        let (mut system, of_variable) = (Inequalities::new(), |it: usize| pattern.variables[it]);
        for constraint in &pattern.constraints {
            system.require(&constraint.form, constraint.bounds, &of_variable);
        }
        let bounds = system.bounds_of(form, &of_variable, &self.budget);
        bounds.unwrap_or(Bounds::ALL)
    }
}

/// The terms that are at least as large as a stride, in whole strides.
fn multiples(form: &LinearForm, stride: i128) -> LinearForm {
    let large = form.terms.iter().filter(|term| term.1.abs() >= stride);
    let nearest = large.map(|term| (term.0, (term.1 + stride / 2).div_euclid(stride)));
    LinearForm {
        terms: nearest.collect(),
        constant: 0,
    }
}

/// An offset less its multiples of remainders, which hide the strides of their quotients.
fn without_remainders(pattern: &AccessPattern) -> LinearForm {
    let is_remainder = |it: &&Constraint| it.bounds.lower().and(it.bounds.upper()).is_some();
    let subtract = |rest: LinearForm, remainder: &Constraint| {
        let count = remainder
            .form
            .terms
            .first()
            .map_or(0, |&(variable, own)| rest.coefficient(variable) / own);
        remainder
            .form
            .checked_times(count)
            .map_or(rest.clone(), |it| rest.minus(&it))
    };
    pattern
        .constraints
        .iter()
        .filter(is_remainder)
        .fold(pattern.offset.clone(), subtract)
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
