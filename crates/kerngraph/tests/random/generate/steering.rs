//! Compound conditions, breaks and sizes from the device, for the programs that have them.

use super::Generator;
use super::regions::TYPES;
use super::scope::Scope;
use crate::model::{ByteSize, Choice, Comparison, Place, Step, Type};

impl Generator {
    /// A condition, and one of its elements if steps may write that.
    pub(super) fn condition(&mut self, scope: &Scope) -> (Choice, Option<Place>) {
        let (first, element) = self.simple_condition(scope);
        let mut choice = first;
        while self.features.steering && self.rng.bool() {
            // A host step writes memory, and when the other side reads that is not specified.
            let joins = !calls_host(&choice);
            choice = match self.rng.u8(..4) {
                0 if joins => Choice::And([self.second_term(scope), choice].into()),
                1 if joins => Choice::Or([choice, self.second_term(scope)].into()),
                2 => self.second_term(scope),
                _ => Choice::Not(choice.into()),
            };
        }
        (choice, element)
    }

    fn second_term(&mut self, scope: &Scope) -> Choice {
        use Comparison::*;
        let (other, _) = self.condition(scope);
        if self.rng.bool() && !calls_host(&other) {
            return other;
        }
        let ty = self.pick(&TYPES);
        let places = [(); 2].map(|()| self.element(scope, ty).place());
        Choice::Elements(places, self.pick(&[Eq, Ne, Lt, Le, Gt, Ge]), ty)
    }

    /// A size that is at most `most`.
    pub(super) fn byte_size(&mut self, scope: &Scope, most: usize) -> Option<ByteSize> {
        self.features.steering.then(|| ByteSize {
            at: self.element(scope, Type::U8).place(),
            divisor: 255_usize.div_ceil(most),
        })
    }

    /// Puts breaks among the statements of a loop's body, most of them inside branches.
    pub(super) fn add_breaks(&mut self, scope: &Scope, body: &mut Vec<Vec<Step>>) {
        while self.features.steering && self.rng.bool() {
            let mut step = Step::Break;
            for _ in 0..self.pick(&[0, 1, 1, 1, 1, 1, 2, 2]) {
                let mut arms =
                    Vec::from_iter((0..self.rng.usize(1..=2)).map(|_| self.block(scope.clone())));
                let arm = self.rng.usize(..arms.len());
                self.insert(&mut arms[arm], step);
                let arms = arms
                    .into_iter()
                    .map(|arm| arm.into_iter().flatten().collect());
                step = Step::If(self.condition(scope).0, arms.collect());
            }
            self.insert(body, step);
        }
    }
}

fn calls_host(choice: &Choice) -> bool {
    match choice {
        Choice::Host(_) => true,
        Choice::Not(inner) => calls_host(inner),
        _ => false,
    }
}
