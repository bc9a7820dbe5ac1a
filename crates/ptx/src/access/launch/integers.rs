//! The result of one operation.

use std::rc::Rc;

use super::atoms::range_of;
use super::bits::ones;
use super::facts::Predicate;
use super::paths::{AbstractValue, Evaluator, PathState};
use crate::access::kernel::{IntType, OpInput, Operation, Relation, ScalarOp};
use crate::access::math::{Bounds, Constraint, LinearForm};

/// A form with more terms counts as unknown.
const MAX_TERMS: usize = 16;

pub(super) enum OpResult {
    Value(AbstractValue),
    /// The first value where the predicate holds, and the second elsewhere.
    Choice(Rc<Predicate>, [AbstractValue; 2]),
}

/// The integer result of an operation, which may depend on a predicate.
enum IntResult {
    Form(LinearForm),
    Choice(Rc<Predicate>, [LinearForm; 2]),
}

impl Evaluator<'_, '_> {
    /// An input's value, modulo 2^bits.
    pub fn integer(&mut self, path: &mut PathState, input: &OpInput, bits: u32) -> LinearForm {
        let form = match *input {
            OpInput::Register(slot, size) if size > 1 => {
                let form = self.register(path, slot, size);
                match size < bits {
                    true => Some(
                        self.atoms
                            .read_as(&form, IntType::unsigned(size), &path.facts),
                    ),
                    false => Some(LinearForm::clone(&form)),
                }
            }
            OpInput::Constant(value) => Some(i128::from(value).into()),
            OpInput::Coordinate(axis) => Some(self.atoms.form(axis)),
            OpInput::Dimension(axis) => Some(i128::from(self.shape[axis]).into()),
            OpInput::Lane => {
                let inner = |sum: LinearForm, axis: usize| {
                    self.atoms
                        .form(axis)
                        .plus_times(&sum, self.shape[axis].into())
                };
                let thread = (0..3).rev().fold(LinearForm::default(), inner);
                self.atoms.masked(&thread, 31, 32, &path.facts)
            }
            OpInput::Variable(ref symbol, offset) if bits == 64 => {
                let address = (self.launch.variable)(symbol);
                address.map(|it| (i128::from(it) + i128::from(offset)).into())
            }
            _ => None,
        };
        let form = form.unwrap_or_else(|| self.atoms.unknown(IntType::signed(bits)));
        form.reduced(bits)
    }

    /// The form in a register. One that holds nothing known gets an atom, so that its uses agree.
    pub fn register(&mut self, path: &mut PathState, slot: usize, bits: u32) -> Rc<LinearForm> {
        if let AbstractValue::Integer(form) = &path.registers[slot] {
            return form.clone();
        }
        let form = Rc::new(self.atoms.unknown(IntType::signed(bits)));
        path.registers[slot] = AbstractValue::Integer(form.clone());
        form
    }

    pub fn compute(&mut self, path: &mut PathState, op: &ScalarOp) -> OpResult {
        if op.result_bits <= 1 || op.result_bits > 64 {
            let predicate = self.compute_predicate(path, op);
            return OpResult::Value(
                predicate.map_or(AbstractValue::Unknown, AbstractValue::Predicate),
            );
        }
        let value = |form: LinearForm| match form.terms.len() > MAX_TERMS {
            true => AbstractValue::Unknown,
            false => AbstractValue::Integer(Rc::new(form.reduced(op.result_bits))),
        };
        match self.compute_integer(path, op) {
            Some(IntResult::Form(form)) => OpResult::Value(value(form)),
            Some(IntResult::Choice(predicate, forms)) => {
                OpResult::Choice(predicate, forms.map(value))
            }
            None => OpResult::Value(AbstractValue::Unknown),
        }
    }

    fn compute_predicate(&mut self, path: &mut PathState, op: &ScalarOp) -> Option<Rc<Predicate>> {
        let input = |path: &PathState, at: usize| Some(path.predicate_input(op.inputs.get(at)?));
        Some(match op.operation {
            Operation::Move => input(path, 0)?,
            Operation::Not => Predicate::not(input(path, 0)?),
            Operation::And => Predicate::and(input(path, 0)?, input(path, 1)?),
            Operation::Or => Predicate::or(input(path, 0)?, input(path, 1)?),
            Operation::Xor => Predicate::xor(input(path, 0)?, input(path, 1)?),
            Operation::Compare(relation) => {
                let [a, b] = [0, 1].map(|at| self.integer(path, &op.inputs[at], op.ty.bits));
                let holds = self.compare(relation, [&a, &b], op.ty, &path.facts);
                input(path, 2).into_iter().fold(holds, Predicate::and)
            }
            _ => return None,
        })
    }

    fn compare(
        &mut self,
        relation: Relation,
        [a, b]: [&LinearForm; 2],
        ty: IntType,
        facts: &[Constraint],
    ) -> Rc<Predicate> {
        let range = match relation {
            Relation::Equal => Bounds::exactly(0),
            Relation::NotEqual => {
                return Predicate::not(self.compare(Relation::Equal, [a, b], ty, facts));
            }
            Relation::Less => Bounds::at_most(-1),
            Relation::AtMost => Bounds::at_most(0),
            Relation::Greater => Bounds::at_least(1),
            Relation::AtLeast => Bounds::at_least(0),
        };
        let difference = if relation == Relation::Equal {
            let difference = a.minus(b).reduced(ty.bits);
            match Bounds::new(-ones(ty.bits), ones(ty.bits))
                .contains(self.atoms.interval(&difference))
            {
                true => difference,
                false => self
                    .atoms
                    .read_as(&difference, IntType::signed(ty.bits), facts),
            }
        } else {
            let [a, b] = [a, b].map(|form| self.atoms.read_as(form, ty, facts));
            a.minus(&b)
        };
        self.atoms.within(&difference, range)
    }

    /// Returns `None` if the result is not known.
    fn compute_integer(&mut self, path: &mut PathState, op: &ScalarOp) -> Option<IntResult> {
        use Operation::*;
        let (ty, bits) = (op.ty, op.ty.bits);
        let mut input = |at: usize| {
            let size = match (op.operation, at) {
                (Convert(from), _) => from.bits,
                (MultiplyWide, 2) => 2 * bits,
                (ShiftLeft | ShiftRight | Extract, 1..) | (Insert, 2..) => 32,
                (Select, 2) => return LinearForm::default(),
                _ => bits,
            };
            let input = op.inputs.get(at);
            input.map_or_else(LinearForm::default, |it| self.integer(path, it, size))
        };
        let (a, b, c, d) = (input(0), input(1), input(2), input(3));
        let (atoms, facts) = (&mut self.atoms, &path.facts[..]);
        let byte = |form: &LinearForm| Some(u32::from(form.as_constant()? as u8));
        let distance = || Some((b.as_constant()? as u32).min(bits));
        Some(IntResult::Form(match op.operation {
            Unknown if bits == op.result_bits => return None,
            Unknown => atoms.unknown(ty),
            Parameter { param, offset } => {
                let value = self.launch.parameter(param, offset, bits / 8)?;
                atoms.read_as(&i128::from(value).into(), ty, facts)
            }
            Move => a,
            Convert(from) => {
                let wide = if from.bits < bits {
                    atoms.read_as(&a, from, facts)
                } else {
                    a
                };
                if bits < op.result_bits {
                    atoms.read_as(&wide, ty, facts)
                } else {
                    wide
                }
            }
            Add => a.plus(&b),
            Subtract => a.minus(&b),
            Negate => a.times(-1),
            Not => a.times(-1).shifted(-1),
            MultiplyLow => self.product([&a, &b], bits, facts).plus(&c),
            MultiplyWide => {
                let [a, b] = [&a, &b].map(|form| atoms.read_as(form, ty, facts));
                self.product([&a, &b], 2 * bits, facts).plus(&c)
            }
            MultiplyHigh => {
                let [a, b] = [&a, &b].map(|form| atoms.read_as(form, ty, facts));
                let product = match a.as_constant() {
                    Some(factor) => b.checked_times(factor),
                    None => a.checked_times(b.as_constant()?),
                };
                atoms.quotient(&product?, 1 << bits, facts)?.plus(&c)
            }
            Divide | Remainder => return self.divide(op.operation, [&a, &b], ty, facts),
            Absolute => {
                let a = atoms.read_as(&a, ty, facts);
                let (is_positive, negated) = (atoms.within(&a, Bounds::at_least(0)), a.times(-1));
                return Some(IntResult::Choice(is_positive, [a, negated]));
            }
            Minimum | Maximum => {
                let relation = if op.operation == Minimum {
                    Relation::AtMost
                } else {
                    Relation::AtLeast
                };
                let is_first = self.compare(relation, [&a, &b], ty, facts);
                return Some(IntResult::Choice(is_first, [a, b]));
            }
            Select => {
                return Some(IntResult::Choice(
                    path.predicate_input(&op.inputs[2]),
                    [a, b],
                ));
            }
            And | Or | Xor => atoms.bitwise(op.operation, [&a, &b], bits, facts),
            ShiftLeft => a.times(1 << distance()?),
            ShiftRight => {
                let a = atoms.read_as(&a, ty, facts);
                atoms.quotient(&a, 1 << distance()?, facts)?
            }
            CountOnes | LeadingZeros => match a.as_constant().map(|it| it & ones(bits)) {
                Some(it) if op.operation == CountOnes => i128::from(it.count_ones()).into(),
                Some(it) => i128::from(it.leading_zeros() - (128 - bits)).into(),
                None => atoms.fresh(Bounds::new(0, bits.into()), true),
            },
            Extract => atoms.extract(&a, [byte(&b)?, byte(&c)?], ty, facts)?,
            Insert => atoms.insert([&a, &b], [byte(&c)?, byte(&d)?], bits, facts)?,
            Compare(_) => return None,
        }))
    }

    fn product(&mut self, [a, b]: [&LinearForm; 2], bits: u32, facts: &[Constraint]) -> LinearForm {
        match (a.as_constant(), b.as_constant()) {
            (Some(factor), _) => b.times(factor),
            (_, Some(factor)) => a.times(factor),
            _ => {
                let [a, b] = [a, b].map(|form| self.atoms.quick_bounds(form, facts));
                let ends = b.lower().zip(b.upper());
                let bounds = ends.map_or(Bounds::ALL, |(lo, hi)| a.times(lo).hull(a.times(hi)));
                self.atoms.unknown_within(bounds, bits)
            }
        }
    }

    /// Division rounds toward zero, so its form depends on the sign of the dividend.
    fn divide(
        &mut self,
        operation: Operation,
        [a, b]: [&LinearForm; 2],
        ty: IntType,
        facts: &[Constraint],
    ) -> Option<IntResult> {
        let atoms = &mut self.atoms;
        let [a, b] = [a, b].map(|form| atoms.read_as(form, ty, facts));
        let divisor = b.as_constant().filter(|&it| it != 0)?;
        let is_natural = !ty.signed || atoms.is_within(&a, facts, Bounds::new(0, range_of(ty).hi));
        let mut result = |sign: i128| {
            let magnitude = atoms.quotient(&a.times(sign), divisor.abs(), facts)?;
            let quotient = magnitude.times(sign * divisor.signum());
            Some(match operation {
                Operation::Divide => quotient,
                _ => a.plus_times(&quotient, -divisor),
            })
        };
        if is_natural {
            return result(1).map(IntResult::Form);
        }
        let results = [result(1)?, result(-1)?];
        Some(IntResult::Choice(
            atoms.within(&a, Bounds::at_least(0)),
            results,
        ))
    }
}
