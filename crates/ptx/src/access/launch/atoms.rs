//! The variables of linear forms, and the bounds that follow for a form.

use crate::access::footprint::LaunchShape;
use crate::access::kernel::IntType;
use crate::access::math::{Bounds, Constraint, Inequalities, LinearForm, WorkBudget};

/// The work that one launch is allowed: some tens of milliseconds.
const WORK: usize = 300_000;

/// The first atoms are `%tid` and `%ctaid`.
pub(super) const COORDINATES: usize = 6;

#[derive(Debug)]
pub(super) struct Atom {
    /// They are never empty.
    pub bounds: Bounds,
    /// The dividend and the divisor, if it is a quotient that is rounded down.
    pub quotient: Option<(LinearForm, i128)>,
    /// A bit for each atom other than a quotient that it depends on. Atoms can share a bit.
    pub sources: u64,
    /// Whether it depends on a value that is not understood.
    pub is_unknown: bool,
}

#[derive(Debug)]
pub(super) struct AtomTable {
    pub atoms: Vec<Atom>,
    pub budget: WorkBudget,
    /// Whether a loop is being run only to guess its invariants. Nothing wraps around then, and the
    /// solver is not used.
    pub is_guessing: bool,
}

pub(super) fn range_of(ty: IntType) -> Bounds {
    let lo = if ty.signed { -1 << (ty.bits - 1) } else { 0 };
    Bounds::new(lo, lo + (1 << ty.bits) - 1)
}

impl AtomTable {
    pub fn new(shape: LaunchShape) -> Self {
        let coordinate = |(at, size): (usize, u32)| Atom {
            bounds: Bounds::new(0, i128::from(size) - 1),
            quotient: None,
            sources: 1 << at,
            is_unknown: false,
        };
        Self {
            atoms: shape.into_iter().enumerate().map(coordinate).collect(),
            budget: WorkBudget::new(WORK),
            is_guessing: false,
        }
    }

    /// The atom as a form, which is a constant if it has one value.
    pub fn form(&self, atom: usize) -> LinearForm {
        let single = self.atoms[atom].bounds.single();
        single.map_or_else(|| LinearForm::variable(atom), LinearForm::from)
    }

    /// A new atom that depends on no other.
    pub fn fresh(&mut self, bounds: Bounds, is_unknown: bool) -> LinearForm {
        let index = self.atoms.len();
        self.atoms.push(Atom {
            bounds,
            quotient: None,
            sources: 1 << (COORDINATES + index % (64 - COORDINATES)),
            is_unknown,
        });
        self.form(index)
    }

    pub fn unknown(&mut self, ty: IntType) -> LinearForm {
        self.fresh(range_of(ty), true)
    }

    /// A register's value of which only these bounds on an equal integer are known.
    pub fn unknown_within(&mut self, bounds: Bounds, bits: u32) -> LinearForm {
        match Bounds::new(-1 << bits, 1 << bits).contains(bounds) && !bounds.is_empty() {
            true => self.fresh(bounds, true),
            false => self.unknown(IntType::signed(bits)),
        }
    }

    pub fn sources(&self, form: &LinearForm) -> u64 {
        let atoms = form.terms.iter().map(|term| &self.atoms[term.0]);
        atoms.fold(0, |all, atom| all | atom.sources)
    }

    pub fn is_unknown(&self, form: &LinearForm) -> bool {
        form.terms.iter().any(|term| self.atoms[term.0].is_unknown)
    }

    /// The bounds that follow from those of each atom alone.
    pub fn interval(&self, form: &LinearForm) -> Bounds {
        form.bounds(|atom| self.atoms[atom].bounds)
    }

    /// The same, with each multiple of a quotient's divisor read as the dividend less a remainder.
    pub fn interval_by_remainders(&self, form: &LinearForm) -> Bounds {
        let expand = |&(atom, factor): &(usize, i128)| {
            let (dividend, divisor) = self.atoms[atom].quotient.as_ref()?;
            let count = (factor % divisor == 0).then_some(factor / divisor)?;
            let remainders = Bounds::new(0, divisor - 1).times(-count);
            Some((atom, dividend.checked_times(count)?, remainders))
        };
        let (mut rest, mut sum) = (std::borrow::Cow::Borrowed(form), Bounds::exactly(0));
        let mut best = self.interval(form);
        while let Some((atom, dividends, remainders)) = rest.terms.iter().rev().find_map(expand) {
            if !self.budget.spend(4) {
                break;
            }
            rest = std::borrow::Cow::Owned(rest.without(atom).plus(&dividends));
            sum = sum.plus(remainders);
            best = best.intersection(sum.plus(self.interval(&rest)));
            if rest.checked_times(1).is_none() {
                break;
            }
        }
        best
    }

    /// Bounds from one fact at a time.
    pub fn quick_bounds(&self, form: &LinearForm, facts: &[Constraint]) -> Bounds {
        let mut best = self.interval_by_remainders(form);
        self.budget.spend(1 + facts.len());
        for fact in facts {
            if let Some(&(atom, own)) = fact.form.terms.first()
                && let count @ (..=-1 | 1..) = form.coefficient(atom) / own
                && let Some(multiple) = fact.form.checked_times(count)
            {
                let rest = self.interval(&form.minus(&multiple));
                best = best.intersection(fact.bounds.times(count).plus(rest));
            }
        }
        best
    }

    /// The facts that are connected to these sources, directly or through others.
    pub fn connected<'c>(&self, mut sources: u64, facts: &'c [Constraint]) -> Vec<&'c Constraint> {
        let touches = |fact: &Constraint, sources: u64| self.sources(&fact.form) & sources != 0;
        loop {
            let reached = facts.iter().filter(|fact| touches(fact, sources));
            let grown = reached.fold(sources, |all, fact| all | self.sources(&fact.form));
            if std::mem::replace(&mut sources, grown) == grown {
                return facts.iter().filter(|fact| touches(fact, sources)).collect();
            }
        }
    }

    /// The atoms of a form and of some facts, and those that their quotients divide, in order.
    pub fn closure(&self, form: &LinearForm, facts: &[&Constraint]) -> Vec<usize> {
        let forms = facts.iter().map(|fact| &fact.form).chain([form]);
        let mut stack = Vec::from_iter(forms.flat_map(|form| &form.terms).map(|term| term.0));
        let mut atoms = Vec::new();
        while let Some(atom) = stack.pop() {
            if let Err(at) = atoms.binary_search(&atom) {
                atoms.insert(at, atom);
                let dividend = self.atoms[atom].quotient.iter().flat_map(|it| &it.0.terms);
                stack.extend(dividend.map(|term| term.0));
            }
        }
        self.budget.spend(atoms.len());
        atoms
    }

    /// What makes an atom a quotient: its remainder is less than the divisor.
    pub fn definition(&self, atom: usize) -> Option<Constraint> {
        let (dividend, divisor) = self.atoms[atom].quotient.as_ref()?;
        let remainder = dividend.plus_times(&LinearForm::variable(atom), -divisor);
        Some(Constraint::new(&remainder, Bounds::new(0, divisor - 1)))
    }

    /// Bounds on a form, or `None` if the facts contradict each other. They are refined only until
    /// they are `enough`.
    pub fn try_bounds(
        &self,
        form: &LinearForm,
        facts: &[Constraint],
        enough: impl Fn(Bounds) -> bool,
    ) -> Option<Bounds> {
        let interval = self.interval(form);
        if form.terms.is_empty() || enough(interval) {
            return Some(interval);
        }
        let mut best = self.quick_bounds(form, facts);
        if !(best.is_empty() || enough(best) || self.is_guessing) {
            let facts = self.connected(self.sources(form), facts);
            let atoms = self.closure(form, &facts);
            let definitions =
                Vec::from_iter(atoms.iter().filter_map(|&atom| self.definition(atom)));
            let is_exact = match (&facts[..], &definitions[..]) {
                ([], []) => true,
                ([fact], []) => fact.form == Constraint::new(form, best).form,
                _ => false,
            };
            if !is_exact {
                let of_atom = |atom: usize| self.atoms[atom].bounds;
                let mut system = Inequalities::new();
                for row in facts.into_iter().chain(&definitions) {
                    system.require(&row.form, row.bounds, &of_atom);
                }
                best = best.intersection(system.bounds_of(form, &of_atom, &self.budget)?);
            }
        }
        (!best.is_empty()).then_some(best)
    }

    /// The same. On a path that no thread takes, any bounds are right.
    pub fn bounds(
        &self,
        form: &LinearForm,
        facts: &[Constraint],
        enough: impl Fn(Bounds) -> bool,
    ) -> Bounds {
        let bounds = self.try_bounds(form, facts, enough);
        bounds.unwrap_or_else(|| Bounds::exactly(self.interval(form).lo.clamp(-1 << 64, 1 << 64)))
    }

    pub fn is_within(&self, form: &LinearForm, facts: &[Constraint], range: Bounds) -> bool {
        let bounds = self.try_bounds(form, facts, |it| range.contains(it));
        bounds.is_none_or(|it| range.contains(it))
    }

    /// A form that can equal either of two values of a register.
    pub fn either(&mut self, a: &LinearForm, b: &LinearForm) -> LinearForm {
        let difference = b.minus(a).reduced(64);
        let stride = crate::access::math::gcd(difference.stride(), difference.constant).max(1);
        let steps = self
            .interval(&difference.divided(stride))
            .hull(Bounds::exactly(0));
        match a.terms.len() < 12 {
            true => a
                .plus_times(&self.unknown_within(steps, 64), stride)
                .reduced(64),
            false => self.unknown(IntType::signed(64)),
        }
    }
}
