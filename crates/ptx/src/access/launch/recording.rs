//! Turns an address and the facts of its path into the set of bytes that each thread touches.

use std::borrow::Cow;
use std::sync::Arc;

use super::atoms::{AtomTable, COORDINATES};
use super::facts::add_fact;
use super::paths::{Evaluator, PathState};
use crate::access::LaunchValues;
use crate::access::footprint::{AccessPattern, LaunchShape, PlacedAccess};
use crate::access::kernel::{GlobalAccess, KernelAccesses, PointerRoot};
use crate::access::math::{Bounds, Constraint, LinearForm};

const ALL_MEMORY: Bounds = Bounds {
    lo: 0,
    hi: u64::MAX as i128,
};

impl LaunchValues<'_> {
    /// Up to 8 bytes of an argument.
    pub(super) fn parameter(&self, param: usize, offset: u32, bytes: u32) -> Option<u64> {
        let bytes = self
            .args
            .get(param)?
            .get(offset as usize..)?
            .get(..bytes as usize)?;
        Some(
            bytes
                .iter()
                .rfold(0, |value, &byte| value << 8 | u64::from(byte)),
        )
    }
}

pub(super) struct AccessRecorder<'a> {
    kernel: &'a KernelAccesses,
    launch: &'a LaunchValues<'a>,
    shape: LaunchShape,
    pub accesses: Vec<PlacedAccess>,
    /// The patterns so far, each with the bounds of its offsets if any thread follows it.
    patterns: Vec<(Arc<AccessPattern>, Option<Bounds>)>,
}

impl<'a> AccessRecorder<'a> {
    pub fn new(
        kernel: &'a KernelAccesses,
        launch: &'a LaunchValues<'a>,
        shape: LaunchShape,
    ) -> Self {
        Self {
            kernel,
            launch,
            shape,
            accesses: Vec::new(),
            patterns: Vec::new(),
        }
    }

    /// The allocations that an access stays inside, if they are all known.
    fn extents(&self, access: &GlobalAccess) -> Option<Vec<Bounds>> {
        let mut extents = Vec::new();
        for &root in &access.roots {
            let (address, bytes) = match self.kernel.roots[root] {
                PointerRoot::Parameter { param, offset } => {
                    (self.launch.parameter(param, offset, 8)?, None)
                }
                PointerRoot::Variable {
                    ref symbol, bytes, ..
                } => ((self.launch.variable)(symbol)?, bytes),
            };
            let declared = bytes.map(|bytes| address..address.saturating_add(bytes));
            match declared
                .or_else(|| (self.launch.extent)(address))
                .filter(|it| !it.is_empty())
            {
                Some(it) => extents.push(Bounds::new(it.start.into(), i128::from(it.end) - 1)),
                // A number this small is an offset or a null pointer.
                None if (address as i64).unsigned_abs() < 1 << 24 => {}
                None => return None,
            }
        }
        (!access.untraced && !extents.is_empty()).then_some(extents)
    }

    /// Records that any thread may touch any byte of the access's allocations.
    pub fn record_unknown(&mut self, access: &GlobalAccess) {
        for range in self.extents(access).unwrap_or_else(|| vec![ALL_MEMORY]) {
            self.record_range(access, range);
        }
    }

    fn record_range(&mut self, access: &GlobalAccess, range: Bounds) {
        let pattern = AccessPattern::anywhere_in(range, self.shape);
        self.accesses.push(PlacedAccess::new(
            access,
            range.lo,
            Arc::new(pattern),
            range,
        ));
    }

    fn record(
        &mut self,
        atoms: &AtomTable,
        access: &GlobalAccess,
        address: &LinearForm,
        pattern: AccessPattern,
        facts: &[Constraint],
    ) {
        atoms.budget.spend(16 + self.patterns.len() / 4);
        let known = self.patterns.iter().position(|it| *it.0 == pattern);
        let at = known.unwrap_or_else(|| {
            let bounds = atoms.try_bounds(address, facts, |_| false);
            let offsets = bounds.map(|it| it.shifted(-address.constant));
            self.patterns.push((Arc::new(pattern), offsets));
            self.patterns.len() - 1
        });
        if let (pattern, Some(offsets)) = &self.patterns[at] {
            let range = offsets
                .plus(Bounds::new(0, pattern.bytes - 1))
                .shifted(address.constant);
            self.accesses.push(PlacedAccess::new(
                access,
                address.constant,
                pattern.clone(),
                range,
            ));
        }
    }
}

impl Evaluator<'_, '_> {
    pub fn access(
        &mut self,
        path: &mut PathState,
        index: usize,
        address: LinearForm,
        bytes: u32,
        guard: Option<(usize, bool)>,
    ) {
        let (atoms, recorder) = (&self.atoms, &mut *self.recorder);
        let access = &recorder.kernel.accesses[index];
        let starts_in = |extent: Bounds| Bounds::new(extent.lo, extent.hi + 1 - i128::from(bytes));
        if atoms.is_guessing {
            if let (None, Some([extent])) = (guard, recorder.extents(access).as_deref()) {
                self.hints
                    .extents
                    .push(Constraint::new(&address, starts_in(*extent)));
            }
            return;
        }
        let mut facts = Cow::Borrowed(&path.facts);
        if let Some((slot, value)) = guard
            && !atoms.assume(facts.to_mut(), &path.predicate(slot), value)
        {
            return;
        }
        let is_understood = !atoms.is_unknown(&address);
        if !atoms.is_within(&address, &facts, starts_in(ALL_MEMORY)) {
            // The form is equal to the address only modulo 2^64.
            return match is_understood {
                true => recorder.record_range(access, ALL_MEMORY),
                false => recorder.record_unknown(access),
            };
        }

        let limits = atoms.connected(atoms.sources(&address), &facts);
        let is_exact = is_understood && !limits.iter().any(|fact| atoms.is_unknown(&fact.form));
        let mut extents = if is_exact {
            None
        } else {
            recorder.extents(access)
        }
        .unwrap_or_default();
        // An access that cannot be inside an allocation is through a pointer to the end of another.
        let possible = || atoms.quick_bounds(&address, &facts);
        if !extents
            .iter()
            .all(|&extent| starts_in(extent).intersects(possible()))
        {
            extents.clear();
        }
        if extents.is_empty() {
            let pattern = atoms.pattern(&address, bytes, &facts);
            return recorder.record(atoms, access, &address, pattern, &facts);
        }
        let facts = facts.into_owned();
        for &extent in &extents {
            let mut facts = facts.clone();
            add_fact(&mut facts, Constraint::new(&address, starts_in(extent)));
            let pattern = atoms.pattern(&address, bytes, &facts);
            recorder.record(atoms, access, &address, pattern, &facts);
            // This keeps the index of a loop with an unknown limit from wrapping around.
            if extents.len() == 1 && guard.is_none() && self.loop_depth > 0 {
                path.facts = facts;
            }
        }
    }
}

impl AtomTable {
    /// The part of the table and of the facts that bears on an address, renumbered.
    fn pattern(&self, address: &LinearForm, bytes: u32, facts: &[Constraint]) -> AccessPattern {
        let facts = self.connected(self.sources(address) | ((1 << COORDINATES) - 1), facts);
        let used = self.closure(address, &facts);
        let others = used.iter().copied().filter(|&atom| atom >= COORDINATES);
        let atoms = Vec::from_iter((0..COORDINATES).chain(others));
        let renumber = |form: &LinearForm| {
            let place = |atom| atoms.partition_point(|&it| it < atom);
            let terms = form.terms.iter().map(|term| (place(term.0), term.1));
            LinearForm {
                terms: terms.collect(),
                constant: 0,
            }
        };
        let definitions = Vec::from_iter(used.iter().filter_map(|&atom| self.definition(atom)));
        let constraint = |it: &Constraint| Constraint {
            form: renumber(&it.form),
            bounds: it.bounds,
        };
        let mut constraints = Vec::from_iter(facts.into_iter().chain(&definitions).map(constraint));
        constraints.sort_unstable();
        AccessPattern {
            variables: atoms.iter().map(|&atom| self.atoms[atom].bounds).collect(),
            constraints,
            offset: renumber(address),
            bytes: bytes.into(),
            is_understood: !self.is_unknown(address),
        }
    }
}
