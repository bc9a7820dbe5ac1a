//! Fourier-Motzkin elimination over the integers.
//!
//! Each step keeps every integer solution, and may add some. So "no solution" is a proof, and any
//! other answer is an upper bound. Rounding each row to the divisor of its coefficients makes the
//! answer exact for nearly all index arithmetic. A row that is too large to keep is dropped.

use super::{Bounds, LinearForm, WorkBudget, gcd};

const MAX_COLUMNS: usize = 32;
const MAX_ROWS: usize = 64;
/// The most values of one variable that are tried in turn.
const MAX_CASES: i128 = 3;
/// The column whose bounds are wanted. It is never eliminated.
const OBJECTIVE: usize = 0;

#[derive(Clone, Copy, Debug)]
struct InequalityRow {
    coefficients: [i64; MAX_COLUMNS],
    bounds: Bounds,
}

impl InequalityRow {
    fn unit(column: usize, bounds: Bounds) -> Self {
        let mut coefficients = [0; MAX_COLUMNS];
        coefficients[column] = 1;
        Self {
            coefficients,
            bounds,
        }
    }

    /// The combination of two rows in which `column` cancels.
    fn cancel(&self, other: &Self, column: usize, width: usize) -> Option<Self> {
        let (a, b) = (self.coefficients[column], other.coefficients[column]);
        let divisor = gcd(a.into(), b.into()) as i64;
        let (own, others) = (b / divisor, -(a / divisor));
        let mut coefficients = [0; MAX_COLUMNS];
        for (at, sum) in coefficients[..width].iter_mut().enumerate() {
            let exact = i128::from(self.coefficients[at]) * i128::from(own)
                + i128::from(other.coefficients[at]) * i128::from(others);
            *sum = narrow(exact)?;
        }
        let bounds = (self.bounds.times(own.into())).plus(other.bounds.times(others.into()));
        Some(Self {
            coefficients,
            bounds,
        })
    }
}

/// A coefficient, if it and its negation fit.
fn narrow(number: i128) -> Option<i64> {
    i64::try_from(number).ok().filter(|&it| it != i64::MIN)
}

/// A system of linear inequalities.
#[derive(Clone, Debug)]
pub(in crate::access) struct Inequalities {
    /// The caller's number for the variable of each column.
    variables: Vec<usize>,
    /// The bounds of each column.
    columns: Vec<Bounds>,
    /// Each has two columns or more.
    rows: Vec<InequalityRow>,
    is_contradictory: bool,
}

impl Inequalities {
    pub fn new() -> Self {
        Self {
            variables: vec![usize::MAX],
            columns: vec![Bounds::ALL],
            rows: Vec::new(),
            is_contradictory: false,
        }
    }

    fn row(
        &mut self,
        form: &LinearForm,
        of_variable: &impl Fn(usize) -> Bounds,
    ) -> Option<InequalityRow> {
        let mut coefficients = [0; MAX_COLUMNS];
        for &(variable, coefficient) in &form.terms {
            let known = self.variables.iter().position(|&it| it == variable);
            let column = known.unwrap_or(self.variables.len());
            *coefficients.get_mut(column)? = narrow(coefficient)?;
            if known.is_none() {
                self.variables.push(variable);
                self.columns.push(of_variable(variable));
            }
        }
        let bounds = Bounds::exactly(-form.constant);
        Some(InequalityRow {
            coefficients,
            bounds,
        })
    }

    /// Requires a form to lie within bounds.
    pub fn require(
        &mut self,
        form: &LinearForm,
        bounds: Bounds,
        of_variable: &impl Fn(usize) -> Bounds,
    ) {
        if let Some(mut row) = self.row(form, of_variable) {
            row.bounds = row.bounds.plus(bounds);
            self.insert(row);
        }
    }

    pub fn may_have_solution(mut self, budget: &WorkBudget) -> bool {
        self.solve(budget).is_some()
    }

    /// Bounds on a form over all solutions, or `None` if there is no solution.
    pub fn bounds_of(
        mut self,
        form: &LinearForm,
        of_variable: &impl Fn(usize) -> Bounds,
        budget: &WorkBudget,
    ) -> Option<Bounds> {
        let stride = form.stride().max(1);
        let scaled = form.clone().shifted(-form.constant).divided(stride);
        if let Some(mut row) = self.row(&scaled, of_variable) {
            row.coefficients[OBJECTIVE] = -1;
            self.insert(row);
        }
        Some(self.solve(budget)?.times(stride).shifted(form.constant))
    }

    fn insert(&mut self, mut row: InequalityRow) {
        let width = self.columns.len();
        let (mut divisor, mut count, mut first) = (0, 0, 0);
        for (column, &coefficient) in row.coefficients[..width].iter().enumerate().rev() {
            if coefficient != 0 {
                (divisor, count, first) = (gcd(coefficient.into(), divisor), count + 1, column);
            }
        }
        let factor = divisor as i64 * row.coefficients[first].signum();
        if !matches!(factor, 0 | 1) {
            row.coefficients[..width]
                .iter_mut()
                .for_each(|it| *it /= factor);
            row.bounds = row.bounds.preimage(factor.into());
        }
        let terms = self
            .columns
            .iter()
            .zip(row.coefficients)
            .filter(|term| term.1 != 0);
        let possible = terms.fold(Bounds::exactly(0), |sum, (bounds, factor)| {
            sum.plus(bounds.times(factor.into()))
        });
        if !row.bounds.intersects(possible) {
            self.is_contradictory = true;
        } else if count == 1 {
            self.columns[first] = possible.intersection(row.bounds);
        } else if !row.bounds.contains(possible) {
            let is_parallel =
                |it: &&mut InequalityRow| it.coefficients[..width] == row.coefficients[..width];
            if let Some(parallel) = self.rows.iter_mut().find(is_parallel) {
                parallel.bounds = parallel.bounds.intersection(row.bounds);
                self.is_contradictory |= parallel.bounds.is_empty();
            } else if self.rows.len() < MAX_ROWS {
                self.rows.push(row);
            }
        }
    }

    /// Removes the rows that have a column, and its bounds, and returns them all as rows.
    fn take(&mut self, column: usize) -> Vec<InequalityRow> {
        let bounds = std::mem::replace(&mut self.columns[column], Bounds::ALL);
        let mut taken = Vec::with_capacity(8);
        taken.push(InequalityRow::unit(column, bounds));
        taken.extend(
            self.rows
                .extract_if(.., |row| row.coefficients[column] != 0),
        );
        taken
    }

    /// Replaces a column everywhere by what an equation says it is.
    fn substitute(&mut self, column: usize, equation: &InequalityRow) {
        for row in self.take(column) {
            if let Some(row) = row.cancel(equation, column, self.columns.len()) {
                self.insert(row);
            }
        }
    }

    /// Changes variables so that the equation's other coefficients become remainders by that of
    /// `column`, as in Euclid's algorithm. The change is one-to-one on the integers.
    fn shrink(&mut self, column: usize, equation: &InequalityRow) {
        let pivot = equation.coefficients[column];
        for mut row in self.take(column) {
            let own = i128::from(row.coefficients[column]);
            let mut others = (1..self.columns.len()).filter(|&at| at != column);
            let fits = others.all(|at| {
                let quotient = i128::from(equation.coefficients[at] / pivot);
                let changed = narrow(i128::from(row.coefficients[at]) - quotient * own);
                changed.inspect(|&it| row.coefficients[at] = it).is_some()
            });
            if fits {
                self.insert(row);
            }
        }
    }

    fn eliminate(&mut self, column: usize, budget: &WorkBudget) {
        let rows = self.take(column);
        budget.spend(rows.len() * rows.len());
        for (at, first) in rows.iter().enumerate() {
            for second in &rows[..at] {
                if let Some(row) = first.cancel(second, column, self.columns.len()) {
                    self.insert(row);
                }
            }
        }
    }

    /// The bounds of the objective, or `None` if there is no solution.
    fn solve(&mut self, budget: &WorkBudget) -> Option<Bounds> {
        while !self.is_contradictory
            && !self.rows.is_empty()
            && budget.spend(4 + 2 * self.rows.len())
        {
            let equations = self.rows.iter().filter(|row| row.bounds.single().is_some());
            let Some(&equation) = equations.min_by_key(|row| row.coefficients[OBJECTIVE] != 0)
            else {
                match self.choose() {
                    ColumnChoice::Eliminate(column) => self.eliminate(column, budget),
                    ColumnChoice::Enumerate(column) => return self.enumerate(column, budget),
                }
                continue;
            };
            let size = |column: usize| equation.coefficients[column].abs();
            let present = || (1..self.columns.len()).filter(|&column| size(column) != 0);
            let column = present().min_by_key(|&column| size(column)).unwrap_or(1);
            if size(column) > 1 && present().count() > 1 {
                self.shrink(column, &equation);
            } else if size(column) > 1 && size(OBJECTIVE) == 1 {
                // The objective is a multiple of this column plus a constant, so bound the column.
                self.substitute(OBJECTIVE, &equation);
                self.columns.swap(OBJECTIVE, column);
                for mut row in std::mem::take(&mut self.rows) {
                    row.coefficients.swap(OBJECTIVE, column);
                    self.insert(row);
                }
                let factor = -i128::from(equation.coefficients[column]);
                return Some(self.solve(budget)?.times(factor).plus(equation.bounds));
            } else {
                self.substitute(column, &equation);
            }
        }
        (!self.is_contradictory).then_some(self.columns[OBJECTIVE])
    }

    /// Prefers a column whose elimination adds no solutions, and then one that makes few rows.
    fn choose(&self) -> ColumnChoice {
        let (mut best, mut narrowest) = (((true, i64::MAX, usize::MAX), 1), None);
        for (column, bounds) in self.columns.iter().enumerate().skip(1) {
            let (mut count, mut scaled, mut largest, mut has_gaps) = (0, 0, 0, false);
            for row in &self.rows {
                let size = row.coefficients[column].abs();
                count += usize::from(size > 0);
                scaled += usize::from(size > 1);
                largest = largest.max(size);
                has_gaps |= row.bounds.hi - row.bounds.lo + 1 < size.into();
            }
            let cases = bounds.hi - bounds.lo + 1;
            if count > 0 && cases == 1 {
                return ColumnChoice::Enumerate(column);
            } else if count > 0 {
                let is_inexact = scaled > 1 || has_gaps;
                best = best.min((
                    (is_inexact, if is_inexact { largest } else { 0 }, count),
                    column,
                ));
                narrowest = narrowest.or((cases <= MAX_CASES).then_some(column));
            }
        }
        match (best, narrowest) {
            (((true, ..), _), Some(column)) => ColumnChoice::Enumerate(column),
            ((_, column), _) => ColumnChoice::Eliminate(column),
        }
    }

    fn enumerate(&self, column: usize, budget: &WorkBudget) -> Option<Bounds> {
        let mut hull: Option<Bounds> = None;
        for value in self.columns[column].lo..=self.columns[column].hi {
            let mut case = self.clone();
            case.substitute(column, &InequalityRow::unit(column, Bounds::exactly(value)));
            if let Some(bounds) = case.solve(budget) {
                hull = Some(hull.map_or(bounds, |it| it.hull(bounds)));
            }
            if hull == Some(Bounds::ALL) {
                break;
            }
        }
        hull
    }
}

enum ColumnChoice {
    Eliminate(usize),
    /// Solve once for each of its values.
    Enumerate(usize),
}
