//! Division by constants, which also expresses wrap-around, shifts and masks.

use super::atoms::{Atom, AtomTable, range_of};
use crate::access::kernel::IntType;
use crate::access::math::{Bounds, Constraint, LinearForm, gcd};

/// The magnitude of the largest dividend and divisor.
const LIMIT: i128 = 1 << 108;

/// A divisor from this size up is taken to be part of a multiplication by a reciprocal.
const RECIPROCAL_SCALE: i128 = 1 << 16;

impl AtomTable {
    /// The integer that a register's bits mean as a type.
    pub fn read_as(&mut self, form: &LinearForm, ty: IntType, facts: &[Constraint]) -> LinearForm {
        let (form, range) = (form.clone().reduced(ty.bits), range_of(ty));
        if range.contains(self.interval(&form)) || self.is_guessing && !form.terms.is_empty() {
            return form;
        }
        match self.quotient(&form.clone().shifted(-range.lo), 1 << ty.bits, facts) {
            Some(wraps) => form.plus_times(&wraps, -1 << ty.bits),
            None => self.unknown(ty),
        }
    }

    /// A form divided by a positive divisor and rounded down, unless the numbers are too large.
    pub fn quotient(
        &mut self,
        form: &LinearForm,
        divisor: i128,
        facts: &[Constraint],
    ) -> Option<LinearForm> {
        let is_small = Bounds::new(-LIMIT, LIMIT).contains(self.interval(form)) && divisor < LIMIT;
        if !is_small || form.checked_times(1).is_none() || !self.budget.spend(8) {
            return None;
        }
        // The multiples of the divisor come out of the division.
        let keeps_quotients = self.subtracts_remainder(form, divisor);
        let is_kept = |atom: usize| keeps_quotients && self.atoms[atom].quotient.is_some();
        let (whole, rest) = form
            .terms
            .iter()
            .partition(|term| term.1 % divisor == 0 && !is_kept(term.0));
        let remainder = form.constant.rem_euclid(divisor);
        let whole = LinearForm {
            terms: whole,
            constant: form.constant - remainder,
        };
        let rest = LinearForm {
            terms: rest,
            constant: remainder,
        };
        let common = gcd(rest.stride(), divisor);
        let fraction = self.fraction(rest.divided(common), divisor / common, facts)?;
        Some(whole.divided(divisor).plus(&fraction))
    }

    /// Whether a form is like `n - x % divisor`, from which compilers count a lane's trips. Its
    /// quotient has two values, which the solver can try in turn, unless `x / divisor` comes out.
    fn subtracts_remainder(&self, form: &LinearForm, divisor: i128) -> bool {
        let bounds = || self.interval_by_remainders(form).quotients(divisor);
        form.terms.first().is_some_and(|term| term.1 < 0) && bounds().hi == bounds().lo + 1
    }

    /// The quotient of a form that has no factor in common with the divisor.
    fn fraction(
        &mut self,
        form: LinearForm,
        divisor: i128,
        facts: &[Constraint],
    ) -> Option<LinearForm> {
        let is_decided = |bounds: Bounds| bounds.quotients(divisor).single().is_some();
        let bounds = self.bounds(&form, facts, is_decided);
        if let Some(constant) = bounds.quotients(divisor).single() {
            return Some(constant.into());
        }
        let simpler = self.unnested(&form, divisor);
        if let Some((dividend, divisor, outside)) =
            simpler.or_else(|| reciprocal(&form, divisor, bounds))
            && let Some(quotient) = self.quotient(&dividend, divisor, facts)
        {
            return Some(quotient.plus(&outside));
        }
        self.budget.spend(self.atoms.len() / 8);
        let (interval, definition) = (self.interval_by_remainders(&form), (form, divisor));
        let known = self
            .atoms
            .iter()
            .position(|it| it.quotient.as_ref() == Some(&definition));
        if known.is_none() {
            self.atoms.push(Atom {
                bounds: interval.quotients(divisor),
                sources: self.sources(&definition.0),
                is_unknown: self.is_unknown(&definition.0),
                quotient: Some(definition),
            });
        }
        Some(self.form(known.unwrap_or(self.atoms.len() - 1)))
    }

    /// Rewrites `(x / a + y) / b` as `(x + a * y) / (a * b)`. Returns the new dividend and divisor,
    /// and a form to add to their quotient.
    fn unnested(&self, form: &LinearForm, divisor: i128) -> Option<(LinearForm, i128, LinearForm)> {
        form.terms.iter().rev().find_map(|&(atom, factor)| {
            let (dividend, inner) = self.atoms[atom].quotient.as_ref()?;
            let is_simpler = *inner >= RECIPROCAL_SCALE || form.terms.len() == 1;
            if !is_simpler || (factor - 1) % divisor != 0 {
                return None;
            }
            let outside = LinearForm::variable(atom).times((factor - 1) / divisor);
            let dividend = form.without(atom).checked_times(*inner)?.plus(dividend);
            Some((dividend, inner.checked_mul(divisor)?, outside))
        })
    }
}

/// Recognises `x * m / divisor` as `x / d`, which is how compilers divide by a constant `d`. With
/// `m * d = divisor + error`, the two are equal for every `x` from 0 with `x * error < divisor`.
fn reciprocal(
    form: &LinearForm,
    divisor: i128,
    bounds: Bounds,
) -> Option<(LinearForm, i128, LinearForm)> {
    let multiplier = gcd(form.stride(), form.constant);
    if divisor < RECIPROCAL_SCALE || multiplier < 2 || bounds.lo < 0 {
        return None;
    }
    let plain = (divisor + multiplier - 1) / multiplier;
    let error = multiplier * plain - divisor;
    let is_equal = (bounds.upper()? / multiplier).checked_mul(error)? < divisor;
    is_equal.then(|| {
        (
            form.clone().divided(multiplier),
            plain,
            LinearForm::default(),
        )
    })
}
