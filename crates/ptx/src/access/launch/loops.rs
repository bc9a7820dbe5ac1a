//! Loops, by induction on the number of the trip.
//!
//! A first run of the body guesses how much each register grows in a trip, and what bounds the
//! trips. The body is then run for an arbitrary trip with the guesses assumed, and each is checked
//! where the loop repeats. Those that fail are dropped and the body is run again, so a wrong guess
//! costs only time.

use std::rc::Rc;

use super::facts::add_fact;
use super::paths::{AbstractValue, Departures, Evaluator, PathState};
use crate::access::kernel::IntType;
use crate::access::math::{Bounds, Constraint, LinearForm};

/// No loop runs for longer: it would take days.
const MAX_TRIPS: i128 = 1 << 48;

/// The number of checks that may fail before all guesses are dropped.
const MAX_ROUNDS: usize = 3;

/// What the first run of a body notes besides its facts.
#[derive(Debug, Default)]
pub(super) struct LoopHints {
    /// The forms that branches compare with zero.
    pub equations: Vec<LinearForm>,
    /// That addresses are inside their allocations.
    pub extents: Vec<Constraint>,
}

/// The guess that a register holds `start + step * trip`.
struct Induction {
    slot: usize,
    bits: u32,
    start: Rc<LinearForm>,
    step: i128,
}

/// The guess that `start + step * trip <= limit` in every trip. The step is positive.
struct TripBound {
    start: LinearForm,
    step: i128,
    limit: i128,
    /// The last trip that it allows any thread.
    last_trip: i128,
    is_unknown: bool,
}

impl TripBound {
    fn at(&self, trip: &LinearForm) -> LinearForm {
        self.start.plus_times(trip, self.step)
    }
}

impl Evaluator<'_, '_> {
    /// Runs all trips of a loop, and returns the states that leave it.
    pub fn run_loop(&mut self, index: usize, mut entry: PathState) -> Departures {
        let header = self.program.loops[index].header;
        let (mut inductions, mut bounds) = match self.atoms.is_guessing {
            true => Default::default(),
            false => self.guess(index, &mut entry),
        };
        let (atoms, accesses) = (self.atoms.atoms.len(), self.recorder.accesses.len());
        let mut failures = 0;
        loop {
            let last = bounds
                .iter()
                .map(|it| it.last_trip)
                .fold(MAX_TRIPS, i128::min);
            let is_unknown = bounds.iter().all(|it| it.is_unknown);
            let trip = self.atoms.fresh(Bounds::new(0, last), is_unknown);
            let mut start = self.forget_carried(index, &entry);
            for it in &inductions {
                let form = it.start.plus_times(&trip, it.step).reduced(it.bits);
                start.registers[it.slot] = AbstractValue::Integer(Rc::new(form));
            }
            for bound in &bounds {
                add_fact(
                    &mut start.facts,
                    Constraint::new(&bound.at(&trip), Bounds::at_most(bound.limit)),
                );
            }

            self.loop_depth += 1;
            let mut departures = self.run_trip(index, start);
            self.loop_depth -= 1;
            let (guesses, next) = (inductions.len() + bounds.len(), trip.shifted(1));
            for (_, path) in departures.extract_if(.., |it| it.0 == header) {
                let holds =
                    |form: LinearForm, range| self.atoms.is_within(&form, &path.facts, range);
                bounds.retain(|it| holds(it.at(&next), Bounds::at_most(it.limit)));
                inductions.retain(|it| match &path.registers[it.slot] {
                    AbstractValue::Integer(form) => {
                        let error = form.minus(&it.start).plus_times(&next, -it.step);
                        holds(error.reduced(it.bits), Bounds::exactly(0))
                    }
                    _ => false,
                });
            }
            if inductions.len() + bounds.len() == guesses {
                return departures;
            }
            self.atoms.atoms.truncate(atoms);
            self.recorder.accesses.truncate(accesses);
            failures += 1;
            if failures == MAX_ROUNDS {
                (inductions, bounds) = Default::default();
            }
        }
    }

    fn forget_carried(&self, index: usize, entry: &PathState) -> PathState {
        let mut path = self.fork(entry);
        for &(slot, _) in &self.program.loops[index].carried {
            path.registers[slot] = AbstractValue::Unknown;
        }
        path
    }

    fn guess(&mut self, index: usize, entry: &mut PathState) -> (Vec<Induction>, Vec<TripBound>) {
        let natural = &self.program.loops[index];
        let integers = natural.carried.iter().filter(|it| (2..=64).contains(&it.1));
        let starts = Vec::from_iter(
            integers.map(|&(slot, bits)| (slot, bits, self.register(entry, slot, bits))),
        );

        // The atom `first + i` stands for the value of the register `starts[i]` at the header.
        let first = self.atoms.atoms.len();
        let mut start = self.forget_carried(index, entry);
        for &(slot, bits, _) in &starts {
            start.registers[slot] =
                AbstractValue::Integer(Rc::new(self.atoms.unknown(IntType::signed(bits))));
        }
        self.atoms.is_guessing = true;
        let departures = self.run_trip(index, start);
        self.atoms.is_guessing = false;
        self.atoms.atoms.truncate(first);
        let hints = std::mem::take(&mut self.hints);
        let Some((_, end)) = departures.into_iter().find(|it| it.0 == natural.header) else {
            // The loop seems not to repeat. If it does, these guesses fail.
            let fixed = |(slot, bits, start)| Induction {
                slot,
                bits,
                start,
                step: 0,
            };
            return (starts.into_iter().map(fixed).collect(), Vec::new());
        };

        let ends = starts.iter().map(|it| match &end.registers[it.0] {
            AbstractValue::Integer(form) => Some(&**form),
            _ => None,
        });
        let steps = guess_steps(first, &Vec::from_iter(ends));
        // A form's value in the trip before the first, and its growth in a trip.
        let extrapolate = |form: &LinearForm| {
            let (mut value, mut growth) = (LinearForm::from(form.constant), 0_i128);
            for &(atom, factor) in &form.terms {
                let Some(at) = atom.checked_sub(first) else {
                    value = value.plus_times(&LinearForm::variable(atom), factor);
                    continue;
                };
                growth = growth.checked_add((*steps.get(at)?)?.checked_mul(factor)?)?;
                value = value.plus(&starts[at].2.checked_times(factor)?);
            }
            let is_usable = growth != 0 && growth.unsigned_abs() < 1 << 60;
            is_usable.then(|| (value.shifted(-growth), growth))
        };
        let bound = |form: &LinearForm, range: Option<Bounds>| {
            let (before, growth) = extrapolate(form)?;
            // A form that must not be zero is guessed to approach it.
            let limit = range.map_or(Some(-1), |it| it.times(growth.signum()).upper())?;
            self.trip_bound(
                before.checked_times(growth.signum())?,
                growth.abs(),
                limit,
                &entry.facts,
            )
        };
        let from_facts = end
            .facts
            .iter()
            .filter_map(|it| bound(&it.form, Some(it.bounds)));
        let mut bounds = Vec::from_iter(
            from_facts.chain(hints.equations.iter().filter_map(|it| bound(it, None))),
        );
        if bounds.iter().all(|it| it.is_unknown) {
            let from_extents = hints
                .extents
                .iter()
                .filter_map(|it| bound(&it.form, Some(it.bounds)));
            bounds.extend(from_extents.take(4).map(|it| TripBound {
                is_unknown: true,
                ..it
            }));
        }
        let induction = |((slot, bits, start), step): (_, Option<i128>)| {
            Some(Induction {
                slot,
                bits,
                start,
                step: step?,
            })
        };
        (
            starts
                .into_iter()
                .zip(steps)
                .filter_map(induction)
                .collect(),
            bounds,
        )
    }

    /// A bound whose limit is raised as far as is needed for it to hold in the first trip.
    fn trip_bound(
        &self,
        start: LinearForm,
        step: i128,
        limit: i128,
        facts: &[Constraint],
    ) -> Option<TripBound> {
        let first = self.atoms.bounds(&start, facts, |it| it.hi <= limit);
        let limit = limit.max(first.upper()?);
        Some(TripBound {
            last_trip: (limit - first.lower()?) / step,
            is_unknown: self.atoms.is_unknown(&start),
            start,
            step,
            limit,
        })
    }
}

/// How much each register grows in a trip. `ends[i]` is the value at the end of a trip of the
/// register that held the atom `first + i` at its start.
fn guess_steps(first: usize, ends: &[Option<&LinearForm>]) -> Vec<Option<i128>> {
    let own_step = |(at, end): (usize, &Option<&LinearForm>)| {
        end.filter(|end| end.terms == [(first + at, 1)])
            .map(|end| end.constant)
    };
    let own = Vec::from_iter(ends.iter().enumerate().map(own_step));
    // A register that is computed from others grows as they do.
    let derived = |end: &LinearForm| {
        let mut carried = end.terms.iter().filter(|term| term.0 >= first);
        let sum = carried.try_fold(0_i128, |sum, term| {
            sum.checked_add((*own.get(term.0 - first)?)?.checked_mul(term.1)?)
        });
        sum.filter(|&it| i64::try_from(it).is_ok())
    };
    own.iter()
        .zip(ends)
        .map(|(step, end)| step.or_else(|| derived((*end)?)))
        .collect()
}
