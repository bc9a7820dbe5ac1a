//! Runs the blocks of an address program in order, with a few states for each.

use std::rc::Rc;

use super::atoms::AtomTable;
use super::facts::{Predicate, join_facts};
use super::integers::OpResult;
use super::loops::LoopHints;
use super::recording::AccessRecorder;
use crate::access::LaunchValues;
use crate::access::footprint::LaunchShape;
use crate::access::kernel::{AddressProgram, OpInput, ProgramStep, ScalarOp};
use crate::access::math::{Constraint, LinearForm};

/// The most states that are kept apart at one place.
const MAX_PATHS: usize = 8;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum AbstractValue {
    Unknown,
    Integer(Rc<LinearForm>),
    Predicate(Rc<Predicate>),
}

/// What is known of the threads that have come along one path, or along several that were joined.
#[derive(Clone, Debug)]
pub(super) struct PathState {
    pub registers: Vec<AbstractValue>,
    pub facts: Vec<Constraint>,
}

impl PathState {
    pub fn predicate(&self, slot: usize) -> Rc<Predicate> {
        match &self.registers[slot] {
            AbstractValue::Predicate(predicate) => predicate.clone(),
            _ => Rc::new(Predicate::Unknown),
        }
    }

    pub fn predicate_input(&self, input: &OpInput) -> Rc<Predicate> {
        match *input {
            OpInput::Register(slot, _) => self.predicate(slot),
            OpInput::Negated(slot) => Predicate::not(self.predicate(slot)),
            OpInput::Constant(0) => Rc::new(Predicate::Constant(false)),
            OpInput::Constant(1 | -1) => Rc::new(Predicate::Constant(true)),
            _ => Rc::new(Predicate::Unknown),
        }
    }
}

/// The states that leave a block or a loop, each with the block that it goes to.
pub(super) type Departures = Vec<(usize, PathState)>;

pub(super) struct Evaluator<'e, 'a> {
    pub program: &'a AddressProgram,
    pub launch: &'a LaunchValues<'a>,
    pub shape: LaunchShape,
    pub atoms: AtomTable,
    pub recorder: &'e mut AccessRecorder<'a>,
    pub hints: LoopHints,
    /// The number of loops around the block that is running.
    pub loop_depth: usize,
    /// The states that have reached each block and not yet run it.
    arrivals: Vec<Vec<PathState>>,
}

impl<'e, 'a> Evaluator<'e, 'a> {
    pub fn new(
        program: &'a AddressProgram,
        launch: &'a LaunchValues<'a>,
        shape: LaunchShape,
        recorder: &'e mut AccessRecorder<'a>,
    ) -> Self {
        Self {
            program,
            launch,
            shape,
            atoms: AtomTable::new(shape),
            recorder,
            hints: LoopHints::default(),
            loop_depth: 0,
            arrivals: vec![Vec::new(); program.blocks.len()],
        }
    }

    /// Records every access. Returns false if the budget ran out first.
    pub fn run(mut self) -> bool {
        let start = PathState {
            registers: vec![AbstractValue::Unknown; self.program.registers],
            facts: Vec::new(),
        };
        self.run_trip(0, start);
        !self.atoms.budget.is_spent()
    }

    /// Runs a loop's body once. Returns the states that leave it or go back to its header.
    pub fn run_trip(&mut self, index: usize, start: PathState) -> Departures {
        let (program, mut leaving) = (self.program, Departures::new());
        let mut departures = self.run_block(program.loops[index].header, vec![start]);
        let mut members = program.loops[index].members.iter();
        self.atoms.budget.spend(members.len());
        loop {
            for (target, path) in departures {
                match program.blocks[target].member_of == index {
                    true => self.arrive(target, path),
                    false => leaving.push((target, path)),
                }
            }
            let Some(&block) = members.next() else {
                return leaving;
            };
            let paths = std::mem::take(&mut self.arrivals[block]);
            departures = match program.blocks[block].heads {
                Some(inner) => paths
                    .into_iter()
                    .flat_map(|path| self.run_loop(inner, path))
                    .collect(),
                None => self.run_block(block, paths),
            };
        }
    }

    /// Joins a state with one whose live registers are equal, or with the last if there are too many.
    fn arrive(&mut self, block: usize, path: PathState) {
        let (live, waiting) = (&self.program.blocks[block].live, &mut self.arrivals[block]);
        self.atoms.budget.spend(1 + waiting.len() * live.len() / 8);
        let is_equal = |other: &PathState| {
            live.iter()
                .all(|&it| other.registers[it] == path.registers[it])
        };
        let last = (waiting.len() >= MAX_PATHS).then_some(MAX_PATHS - 1);
        let Some(at) = waiting.iter().position(is_equal).or(last) else {
            return waiting.push(path);
        };
        let joined = &mut waiting[at];
        join_facts(&mut joined.facts, &path.facts);
        for &slot in live {
            joined.registers[slot] = join(
                &mut self.atoms,
                &joined.registers[slot],
                &path.registers[slot],
            );
        }
    }

    pub fn fork(&self, path: &PathState) -> PathState {
        self.atoms
            .budget
            .spend(2 + path.registers.len() / 8 + path.facts.len());
        path.clone()
    }

    fn run_block(&mut self, block: usize, mut paths: Vec<PathState>) -> Departures {
        let block = &self.program.blocks[block];
        let mut departures = Departures::new();
        for step in &block.steps {
            if paths.is_empty() || !self.atoms.budget.spend(4 * paths.len()) {
                return departures;
            }
            for at in 0..paths.len() {
                let may_fork = paths.len() < MAX_PATHS;
                match step {
                    ProgramStep::Compute(op) => {
                        let other = self.execute(&mut paths[at], op, may_fork);
                        paths.extend(other);
                    }
                    ProgramStep::Access {
                        index,
                        base,
                        offset,
                        bytes,
                        guard,
                    } => {
                        let address = self
                            .integer(&mut paths[at], base, 64)
                            .shifted((*offset).into());
                        self.access(&mut paths[at], *index, address.reduced(64), *bytes, *guard);
                    }
                }
            }
        }
        for path in paths {
            for edge in &block.edges {
                if self.atoms.budget.is_spent() {
                    return departures;
                }
                let mut path = self.fork(&path);
                if let Some((slot, value)) = edge.condition {
                    let predicate = path.predicate(slot);
                    if self.atoms.is_guessing {
                        predicate.for_each_equation(&mut |form| self.hints.equations.push(form));
                    }
                    if !self.atoms.assume(&mut path.facts, &predicate, value) {
                        continue;
                    }
                }
                departures.push((edge.target, path));
            }
        }
        departures
    }

    /// Executes an operation. Returns a second state if its result differs between threads by case.
    fn execute(
        &mut self,
        path: &mut PathState,
        op: &ScalarOp,
        may_fork: bool,
    ) -> Option<PathState> {
        let (predicate, [first, second]) = match (self.compute(path, op), op.guard) {
            (OpResult::Value(value), None) => {
                path.registers[op.result] = value;
                return None;
            }
            (OpResult::Choice(predicate, values), None) => (predicate, values),
            (result, Some((slot, runs_if))) => {
                let new = match result {
                    OpResult::Value(value) => value,
                    OpResult::Choice(_, [a, b]) => join(&mut self.atoms, &a, &b),
                };
                let guard = path.predicate(slot);
                let runs = if runs_if {
                    guard
                } else {
                    Predicate::not(guard)
                };
                (runs, [new, path.registers[op.result].clone()])
            }
        };
        let mut facts = [path.facts.clone(), path.facts.clone()];
        let can_hold = self.atoms.assume(&mut facts[0], &predicate, true);
        let can_fail = self.atoms.assume(&mut facts[1], &predicate, false);
        let mut other = None;
        path.registers[op.result] = if !can_hold {
            second
        } else if !can_fail || first == second || self.atoms.is_guessing {
            first
        } else if may_fork {
            let other = other.insert(self.fork(path));
            other.registers[op.result] = second;
            [path.facts, other.facts] = facts;
            first
        } else {
            join(&mut self.atoms, &first, &second)
        };
        other
    }
}

/// A value that covers two.
fn join(atoms: &mut AtomTable, a: &AbstractValue, b: &AbstractValue) -> AbstractValue {
    match (a, b) {
        _ if a == b => a.clone(),
        (AbstractValue::Integer(a), AbstractValue::Integer(b)) => {
            atoms.budget.spend(4);
            AbstractValue::Integer(Rc::new(atoms.either(a, b)))
        }
        _ => AbstractValue::Unknown,
    }
}
