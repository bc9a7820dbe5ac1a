//! Predicates, and the linear facts that follow from their values.

use std::rc::Rc;

use super::atoms::AtomTable;
use crate::access::math::{Bounds, Constraint, LinearForm};

/// The most facts that a path keeps, and the most parts of a predicate.
const MAX_FACTS: usize = 24;
const MAX_PARTS: usize = 48;

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Predicate {
    Unknown,
    Constant(bool),
    Within(Constraint),
    Not(Rc<Predicate>),
    /// With the number of its parts.
    Both(Rc<Predicate>, Rc<Predicate>, usize),
}

impl Predicate {
    fn parts(&self) -> usize {
        match self {
            Self::Not(inner) => inner.parts(),
            Self::Both(_, _, parts) => *parts,
            _ => 1,
        }
    }

    pub fn not(this: Rc<Self>) -> Rc<Self> {
        match &*this {
            Self::Unknown => this,
            Self::Constant(value) => Rc::new(Self::Constant(!value)),
            Self::Not(inner) => inner.clone(),
            _ => Rc::new(Self::Not(this)),
        }
    }

    pub fn and(a: Rc<Self>, b: Rc<Self>) -> Rc<Self> {
        match (&*a, &*b, a.parts() + b.parts()) {
            (Self::Constant(false), _, _) | (_, Self::Constant(true), _) => a,
            (_, Self::Constant(false), _) | (Self::Constant(true), _, _) => b,
            (_, _, MAX_PARTS..) => Rc::new(Self::Unknown),
            (_, _, parts) => Rc::new(Self::Both(a, b, parts)),
        }
    }

    pub fn or(a: Rc<Self>, b: Rc<Self>) -> Rc<Self> {
        Self::not(Self::and(Self::not(a), Self::not(b)))
    }

    pub fn xor(a: Rc<Self>, b: Rc<Self>) -> Rc<Self> {
        let only_a = Self::and(a.clone(), Self::not(b.clone()));
        Self::or(only_a, Self::and(Self::not(a), b))
    }

    /// Calls `visit` for each form that is compared for equality, less the value it is compared to.
    pub fn for_each_equation(&self, visit: &mut impl FnMut(LinearForm)) {
        match self {
            Self::Within(it) if it.bounds.single().is_some() => {
                visit(it.form.clone().shifted(-it.bounds.lo))
            }
            Self::Not(inner) => inner.for_each_equation(visit),
            Self::Both(a, b, _) => [a, b].iter().for_each(|it| it.for_each_equation(visit)),
            _ => {}
        }
    }
}

/// Adds a fact, or narrows the one that has its form.
pub(super) fn add_fact(facts: &mut Vec<Constraint>, fact: Constraint) {
    let has_room = facts.len() < MAX_FACTS;
    match facts.iter_mut().find(|it| it.form == fact.form) {
        Some(known) => known.bounds = known.bounds.intersection(fact.bounds),
        None if has_room && !fact.form.terms.is_empty() => facts.push(fact),
        None => {}
    }
}

/// Keeps what also holds on another path.
pub(super) fn join_facts(facts: &mut Vec<Constraint>, others: &[Constraint]) {
    facts.retain_mut(|fact| {
        let other = others.iter().find(|it| it.form == fact.form);
        fact.bounds = other.map_or(Bounds::ALL, |it| it.bounds.hull(fact.bounds));
        fact.bounds != Bounds::ALL
    });
}

impl AtomTable {
    /// The predicate that a form lies within bounds.
    pub fn within(&self, form: &LinearForm, range: Bounds) -> Rc<Predicate> {
        let possible = self.interval(form);
        Rc::new(
            match range.contains(possible) || !range.intersects(possible) {
                true => Predicate::Constant(range.contains(possible)),
                false => Predicate::Within(Constraint::new(form, range)),
            },
        )
    }

    /// Adds what follows from a predicate having this value. Returns false if it cannot have it.
    pub fn assume(&self, facts: &mut Vec<Constraint>, predicate: &Predicate, value: bool) -> bool {
        match predicate {
            Predicate::Unknown => true,
            Predicate::Constant(constant) => *constant == value,
            Predicate::Not(inner) => self.assume(facts, inner, !value),
            Predicate::Both(a, b, _) if value => {
                self.assume(facts, a, true) && self.assume(facts, b, true)
            }
            Predicate::Both(a, b, _) => {
                assume_either(facts, [a, b], |facts, it| self.assume(facts, it, false))
            }
            Predicate::Within(it) if value => self.assume_within(facts, &it.form, it.bounds),
            Predicate::Within(it) => {
                let below = it.bounds.lower().map(|lo| Bounds::at_most(lo - 1));
                let above = it.bounds.upper().map(|hi| Bounds::at_least(hi + 1));
                assume_either(facts, [below, above], |facts, side| {
                    side.is_some_and(|side| self.assume_within(facts, &it.form, side))
                })
            }
        }
    }

    fn assume_within(&self, facts: &mut Vec<Constraint>, form: &LinearForm, range: Bounds) -> bool {
        let is_decided = |it: Bounds| range.contains(it) || !range.intersects(it);
        let possible = self.try_bounds(form, facts, is_decided);
        let is_possible = possible.is_some_and(|it| range.intersects(it));
        if is_possible && possible.is_some_and(|it| !range.contains(it)) {
            let (form, bounds) = (form.clone(), range);
            add_fact(facts, Constraint { form, bounds });
        }
        is_possible
    }
}

fn assume_either<T>(
    facts: &mut Vec<Constraint>,
    [a, b]: [T; 2],
    assume: impl Fn(&mut Vec<Constraint>, T) -> bool,
) -> bool {
    let mut others = facts.clone();
    match (assume(facts, a), assume(&mut others, b)) {
        (true, true) => join_facts(facts, &others),
        (false, true) => *facts = others,
        (is_possible, false) => return is_possible,
    }
    true
}
