//! Sums of variables with integer coefficients.

use super::{Bounds, gcd};

/// The magnitude that a form's numbers stay below, so that a few forms can be added exactly.
const LIMIT: u128 = 1 << 110;

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(in crate::access) struct LinearForm {
    /// Variables in ascending order, each with a coefficient that is not 0.
    pub terms: Vec<(usize, i128)>,
    pub constant: i128,
}

impl From<i128> for LinearForm {
    fn from(constant: i128) -> Self {
        let terms = Vec::new();
        Self { terms, constant }
    }
}

impl LinearForm {
    pub fn variable(variable: usize) -> Self {
        Self {
            terms: vec![(variable, 1)],
            constant: 0,
        }
    }

    pub fn as_constant(&self) -> Option<i128> {
        self.terms.is_empty().then_some(self.constant)
    }

    pub fn coefficient(&self, variable: usize) -> i128 {
        let term = self.terms.iter().find(|term| term.0 == variable);
        term.map_or(0, |term| term.1)
    }

    pub fn without(&self, variable: usize) -> Self {
        let mut rest = self.clone();
        rest.terms.retain(|term| term.0 != variable);
        rest
    }

    /// The greatest common divisor of the coefficients.
    pub fn stride(&self) -> i128 {
        self.terms.iter().fold(0, |all, term| gcd(term.1, all))
    }

    /// `self + factor * other`, modulo 2^128.
    pub fn plus_times(&self, other: &Self, factor: i128) -> Self {
        let mut terms = Vec::with_capacity(self.terms.len() + other.terms.len());
        let mut own = self.terms.iter().copied().peekable();
        for &(variable, coefficient) in &other.terms {
            terms.extend(std::iter::from_fn(|| own.next_if(|term| term.0 < variable)));
            let present = own
                .next_if(|term| term.0 == variable)
                .map_or(0, |term| term.1);
            match present.wrapping_add(coefficient.wrapping_mul(factor)) {
                0 => {}
                sum => terms.push((variable, sum)),
            }
        }
        terms.extend(own);
        let constant = (self.constant).wrapping_add(other.constant.wrapping_mul(factor));
        Self { terms, constant }
    }

    pub fn plus(&self, other: &Self) -> Self {
        self.plus_times(other, 1)
    }

    pub fn minus(&self, other: &Self) -> Self {
        self.plus_times(other, -1)
    }

    /// The product, modulo 2^128.
    pub fn times(&self, factor: i128) -> Self {
        Self::default().plus_times(self, factor)
    }

    pub fn shifted(mut self, by: i128) -> Self {
        self.constant = self.constant.wrapping_add(by);
        self
    }

    /// The exact product, unless its numbers would be too large.
    pub fn checked_times(&self, factor: i128) -> Option<Self> {
        let numbers = self.terms.iter().map(|term| term.1).chain([self.constant]);
        let largest = numbers.map(i128::unsigned_abs).max().unwrap_or(0);
        (largest.checked_mul(factor.unsigned_abs())? < LIMIT).then(|| self.times(factor))
    }

    /// Divides every number by a positive divisor, rounding down.
    pub fn divided(mut self, divisor: i128) -> Self {
        if divisor != 1 {
            self.terms
                .iter_mut()
                .for_each(|term| term.1 = term.1.div_euclid(divisor));
            self.constant = self.constant.div_euclid(divisor);
        }
        self
    }

    /// The form that is equal modulo 2^bits and whose numbers are nearest to 0.
    pub fn reduced(mut self, bits: u32) -> Self {
        let reduce = |number: i128| number << (128 - bits) >> (128 - bits);
        self.terms.retain_mut(|term| {
            term.1 = reduce(term.1);
            term.1 != 0
        });
        self.constant = reduce(self.constant);
        self
    }

    pub fn bounds(&self, of_variable: impl Fn(usize) -> Bounds) -> Bounds {
        let terms = self
            .terms
            .iter()
            .map(|&(it, factor)| of_variable(it).times(factor));
        terms.fold(Bounds::exactly(self.constant), Bounds::plus)
    }
}

/// The statement that a form lies within bounds. The form has no constant and no common divisor, and
/// its first coefficient is positive, so that constraints on parallel forms have equal ones.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(in crate::access) struct Constraint {
    pub form: LinearForm,
    pub bounds: Bounds,
}

impl Constraint {
    pub fn new(form: &LinearForm, bounds: Bounds) -> Self {
        let factor = form
            .terms
            .first()
            .map_or(1, |term| term.1.signum() * form.stride());
        let terms = form.terms.iter().map(|term| (term.0, term.1 / factor));
        Self {
            form: LinearForm {
                terms: terms.collect(),
                constant: 0,
            },
            bounds: bounds.shifted(-form.constant).preimage(factor),
        }
    }
}
