//! Bitwise operations on linear forms.

use super::atoms::AtomTable;
use crate::access::kernel::{IntType, Operation};
use crate::access::math::{Bounds, Constraint, LinearForm, gcd};

/// The most runs of ones in a mask that is applied exactly.
const MAX_RUNS: u32 = 3;

/// A number whose lowest `count` bits are ones.
pub(super) fn ones(count: u32) -> i128 {
    (1 << count) - 1
}

impl AtomTable {
    /// `form & mask`, for a register of this many bits.
    pub fn masked(
        &mut self,
        form: &LinearForm,
        mask: i128,
        bits: u32,
        facts: &[Constraint],
    ) -> Option<LinearForm> {
        let (form, mask) = (form.clone().reduced(bits), mask & ones(bits));
        if let Some(constant) = form.as_constant() {
            return Some((constant & mask).into());
        }
        if Bounds::new(-1, 0).contains(self.interval(&form)) {
            return Some(form.times(-mask));
        }
        // A run of ones from bit a up to bit b keeps `(form >> a << a) - (form >> b << b)`.
        let edges = mask ^ mask << 1;
        if edges.count_ones() > 2 * MAX_RUNS {
            return None;
        }
        let mut kept = LinearForm::default();
        for bit in (0..bits).filter(|bit| edges >> bit & 1 == 1) {
            let sign = if mask >> bit & 1 == 1 { 1 } else { -1 };
            kept = kept.plus_times(&self.quotient(&form, 1 << bit, facts)?, sign << bit);
        }
        Some(kept.reduced(bits))
    }

    /// The bits that can be set in a register.
    fn possible_bits(&self, form: &LinearForm, bits: u32, facts: &[Constraint]) -> i128 {
        let bounds = self.bounds(form, facts, |it| it.lo >= 0);
        let low = gcd(form.stride(), form.constant).trailing_zeros().min(bits);
        let high = if bounds.lo < 0 {
            bits
        } else {
            128 - bounds.hi.leading_zeros()
        };
        ones(high.min(bits)) & !ones(low)
    }

    /// `a & b`, `a | b` or `a ^ b`.
    pub fn bitwise(
        &mut self,
        operation: Operation,
        [a, b]: [&LinearForm; 2],
        bits: u32,
        facts: &[Constraint],
    ) -> LinearForm {
        let common = match (a.as_constant(), b.as_constant()) {
            (_, Some(mask)) => self.masked(a, mask, bits, facts),
            (Some(mask), _) => self.masked(b, mask, bits, facts),
            _ => None,
        };
        let common = match common {
            Some(common) => common,
            None => {
                let [in_a, in_b] = [a, b].map(|form| self.possible_bits(form, bits, facts));
                let zero = Some(LinearForm::default());
                let are_disjoint = in_a & in_b == 0
                    || self.masked(a, in_b, bits, facts) == zero
                    || self.masked(b, in_a, bits, facts) == zero;
                if !are_disjoint {
                    let most = if operation == Operation::And {
                        in_a & in_b
                    } else {
                        in_a | in_b
                    };
                    return self.fresh(Bounds::new(0, most), true);
                }
                LinearForm::default()
            }
        };
        match operation {
            Operation::And => common,
            Operation::Or => a.plus(b).minus(&common),
            _ => a.plus(b).plus_times(&common, -2),
        }
    }

    /// `bfe`: `length` bits from bit `start`, extended as the type says.
    pub fn extract(
        &mut self,
        form: &LinearForm,
        [start, length]: [u32; 2],
        ty: IntType,
        facts: &[Constraint],
    ) -> Option<LinearForm> {
        if length == 0 || start + length > ty.bits {
            return None;
        }
        let shifted = self.quotient(form, 1 << start, facts)?;
        Some(self.read_as(&shifted, IntType { bits: length, ..ty }, facts))
    }

    /// `bfi`: `into`, with `length` bits from bit `start` replaced by the lowest of `field`.
    pub fn insert(
        &mut self,
        [field, into]: [&LinearForm; 2],
        [start, length]: [u32; 2],
        bits: u32,
        facts: &[Constraint],
    ) -> Option<LinearForm> {
        if start + length > bits {
            return None;
        }
        let mask = ones(length) << start;
        let new = self.masked(&field.times(1 << start), mask, bits, facts)?;
        Some(self.masked(into, !mask, bits, facts)?.plus(&new))
    }
}
