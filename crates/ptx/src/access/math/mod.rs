//! Linear forms over the integers, and a solver for systems of inequalities between them.

mod bounds;
mod linear;
mod solver;
#[cfg(test)]
mod tests;

pub(super) use bounds::Bounds;
pub(super) use linear::{Constraint, LinearForm};
pub(super) use solver::Inequalities;

/// The work that may still be done, in units of about 100 nanoseconds.
#[derive(Debug)]
pub(super) struct WorkBudget(std::cell::Cell<usize>);

impl WorkBudget {
    pub fn new(units: usize) -> Self {
        Self(units.into())
    }

    /// Takes some units, and says whether any are left.
    pub fn spend(&self, units: usize) -> bool {
        self.0.set(self.0.get().saturating_sub(units));
        !self.is_spent()
    }

    pub fn is_spent(&self) -> bool {
        self.0.get() == 0
    }
}

/// The greatest common divisor, which is 0 only if both are.
pub(super) fn gcd(a: i128, b: i128) -> i128 {
    let (mut a, mut b) = (a.unsigned_abs(), b.unsigned_abs());
    while b > 1 {
        (a, b) = match (u64::try_from(a), u64::try_from(b)) {
            (Ok(x), Ok(y)) => (b, (x % y).into()),
            _ => (b, a % b),
        };
    }
    if b == 1 { 1 } else { a as i128 }
}
