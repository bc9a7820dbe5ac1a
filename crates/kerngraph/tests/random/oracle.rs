//! What a program means: its steps, run one by one on the CPU. It uses nothing of the library.

use std::collections::HashMap;

use crate::kernels::{self, bits};
use crate::model::{
    BUFFERS, ByteSize, Choice, Comparison, Entry, Loop, Mix, Operand, POOLS, Place, Program, Root,
    Run, Staging, Step, TOKENS, from_bits, with_type,
};
use crate::watch::{Counts, name};

/// What the host can see after a run.
#[derive(Clone)]
pub struct State {
    /// By the buffer's number, and empty where the program does not use it.
    pub buffers: Vec<Vec<u32>>,
    /// What each host step has written and each emit step has handed over, in order.
    pub log: Vec<Vec<u32>>,
    pub counts: Counts,
}

/// The state before the first run, and after each.
pub fn states(program: &Program) -> Vec<State> {
    let contents = |index: usize| {
        let len = BUFFERS[index].0;
        let mut words = vec![0; len.min(251)];
        kernels::mix(Entry::Plain, 0, &mut words, [&[], &[]], index as u32);
        words = words.repeat(len.div_ceil(251));
        words.truncate(len);
        words
    };
    let mut buffers = vec![Vec::new(); BUFFERS.len()];
    for &index in &program.buffers {
        buffers[index] = contents(index);
    }
    let mut states = vec![State {
        buffers,
        log: Vec::new(),
        counts: Counts::default(),
    }];
    for run in &program.runs {
        let State {
            buffers: memory,
            log,
            counts,
        } = states[states.len() - 1].clone();
        let mut oracle = Oracle {
            program,
            run,
            memory,
            log,
            counts,
            journals: [0; TOKENS],
            is_breaking: false,
        };
        let main = program.routines.len() - 1;
        let mut frame = Frame {
            params: run.params[main],
            locals: POOLS.into_iter().zip(run.offsets).enumerate().collect(),
        };
        oracle.steps(&program.routines[main].body, &mut frame);
        oracle.memory.truncate(BUFFERS.len());
        states.push(State {
            buffers: oracle.memory,
            log: oracle.log,
            counts: oracle.counts,
        });
    }
    states
}

struct Oracle<'a> {
    program: &'a Program,
    run: &'a Run,
    /// The buffers, then the temporaries and trip indices that are in scope.
    memory: Vec<Vec<u32>>,
    log: Vec<Vec<u32>>,
    counts: Counts,
    journals: [u32; TOKENS],
    /// A break has run, and its loop has yet to end.
    is_breaking: bool,
}

struct Frame {
    params: [u32; 3],
    /// Which memory each local is in, and from which word.
    locals: HashMap<usize, (usize, usize)>,
}

impl Frame {
    fn locate(&self, place: &Place) -> (usize, usize) {
        let (memory, offset) = match place.root {
            Root::Buffer(index) => (index, 0),
            Root::Local(local) => self.locals[&local],
        };
        (memory, offset + place.start.value(&self.params))
    }

    fn bits(&self, operand: Operand) -> u64 {
        match operand {
            Operand::Value(_, bits) => bits,
            Operand::Param(index) => self.params[index].into(),
        }
    }
}

impl Oracle<'_> {
    fn words(&mut self, place: &Place, frame: &Frame) -> &mut [u32] {
        let (memory, start) = frame.locate(place);
        &mut self.memory[memory][start..start + place.len.value(&frame.params)]
    }

    fn declare(&mut self, local: usize, len: usize, frame: &mut Frame) {
        frame.locals.insert(local, (self.memory.len(), 0));
        self.memory.push(vec![0; len]);
    }

    fn mix(&mut self, mix: &Mix, entry: Entry, frame: &Frame) -> Vec<u32> {
        let [a, b] = mix.from.map(|from| self.words(&from, frame).to_vec());
        let (to, salt) = (self.words(&mix.to, frame), mix.salt.value(&frame.params));
        kernels::mix(entry, mix.op.code(), to, [&a, &b], salt as u32);
        to.to_vec()
    }

    fn host(&mut self, mix: &Mix, frame: &Frame) -> u64 {
        let written = self.mix(mix, Entry::Plain, frame);
        let first = written.first().map_or(0, |&word| word.into());
        self.log.push(written);
        first
    }

    /// The arm that a switch runs. A condition holds if this is not zero.
    fn choose(&mut self, choice: &Choice, frame: &Frame) -> i128 {
        match choice {
            Choice::Host(mix) => self.host(mix, frame).into(),
            Choice::Element(place, ty) => {
                let bits = bits(self.words(place, frame));
                with_type!(ty, T => from_bits::<T>(bits).into(), unreachable!())
            }
            Choice::Compare(place, comparison, bound) => {
                let pair = [bits(self.words(place, frame)), frame.bits(*bound)];
                with_type!(bound.ty(), T => compare(*comparison, pair.map(from_bits::<T>))).into()
            }
            Choice::Elements(places, comparison, ty) => {
                let pair = places.map(|place| bits(self.words(&place, frame)));
                with_type!(ty, T => compare(*comparison, pair.map(from_bits::<T>))).into()
            }
            Choice::Not(inner) => (self.choose(inner, frame) == 0).into(),
            Choice::And(sides) | Choice::Or(sides) => {
                let [a, b] = sides.each_ref().map(|side| self.choose(side, frame) != 0);
                let is_and = matches!(choice, Choice::And(_));
                (if is_and { a && b } else { a || b }).into()
            }
        }
    }

    fn size(&mut self, size: &ByteSize, frame: &Frame) -> u32 {
        (self.words(&size.at, frame)[0] & 255).div_ceil(size.divisor as u32)
    }

    fn steps(&mut self, steps: &[Step], frame: &mut Frame) {
        let outer = self.memory.len();
        for step in steps {
            if !self.is_breaking {
                self.step(step, frame);
            }
        }
        self.memory.truncate(outer);
    }

    fn step(&mut self, step: &Step, frame: &mut Frame) {
        *self.counts.reached.entry(name(step)).or_default() += 1;
        match step {
            Step::Launch(mix, launch) => {
                let counted = launch.blocks_from.map(|it| self.size(&it, frame) as usize);
                if counted.unwrap_or(launch.blocks.value(&frame.params)) > 0 {
                    self.mix(mix, launch.entry, frame);
                }
            }
            Step::Break => self.is_breaking = true,
            Step::Host(mix) => drop(self.host(mix, frame)),
            Step::Note(note) => {
                kernels::note(&mut self.journals[note.journal], note.salt);
                if let Some(place) = &note.copy_to {
                    self.words(place, frame)[0] = self.journals[note.journal];
                }
            }
            Step::Library(mix, way) => {
                self.counts
                    .staged
                    .extend((way.staging != Staging::None).then(|| name(step)));
                self.mix(mix, Entry::Plain, frame);
            }
            Step::Copy { to, from } => {
                let words = self.words(from, frame).to_vec();
                self.words(to, frame).copy_from_slice(&words);
            }
            Step::Fill(to, value) => {
                let element = frame.bits(*value).to_le_bytes();
                let element = &element[..with_type!(value.ty(), T => size_of::<T>())];
                let to: &mut [u8] = bytemuck::cast_slice_mut(self.words(to, frame));
                to.copy_from_slice(&element.repeat(to.len() / element.len()));
            }
            Step::Emit(from) => {
                let words = self.words(from, frame).to_vec();
                self.log.push(words);
            }
            Step::Temp { local, len } => self.declare(*local, len.value(&frame.params), frame),
            Step::If(choice, arms) | Step::Switch(choice, arms) => {
                let arm = match (step, self.choose(choice, frame)) {
                    (Step::If(..), value) => Some((value == 0).into()),
                    (_, value) => usize::try_from(value).ok(),
                };
                if let Some(arm) = arm.and_then(|arm| arms.get(arm)) {
                    self.steps(arm, frame);
                }
            }
            Step::Loop(how, body) => {
                let trips = self.repeat(how, body, frame);
                self.counts
                    .trips
                    .entry(name(step))
                    .or_default()
                    .push(trips.into());
            }
            Step::Call {
                routine,
                slots,
                params,
            } => {
                let mut inner = Frame {
                    params: std::array::from_fn(|index| match params[index] {
                        Some(bound) => bound.value(&frame.params) as u32,
                        None => self.run.params[*routine][index],
                    }),
                    locals: slots
                        .iter()
                        .map(|slot| frame.locate(slot))
                        .enumerate()
                        .collect(),
                };
                self.steps(&self.program.routines[*routine].body, &mut inner);
            }
        }
    }

    /// Returns the trips.
    fn repeat(&mut self, how: &Loop, body: &[Step], frame: &mut Frame) -> u32 {
        let limit = how.limit.map(|limit| limit.value(&frame.params) as u32);
        if let Some(local) = how.index {
            self.declare(local, 2, frame);
        }
        let (mut trips, counted) = (0, how.trips_from.map(|it| self.size(&it, frame)));
        let hit_limit = loop {
            let tested = how
                .condition
                .as_ref()
                .filter(|_| trips > 0 || !how.test_last);
            let holds = tested.is_none_or(|condition| self.choose(condition, frame) != 0);
            let holds = !std::mem::take(&mut self.is_breaking) && holds && Some(trips) != counted;
            if !holds || Some(trips) == limit {
                break holds;
            }
            if let Some(local) = how.index {
                self.memory[frame.locals[&local].0][0] = trips;
            }
            self.steps(body, frame);
            for pair in how.rings.iter().flat_map(|ring| ring.windows(2)) {
                let mut held = self.words(&pair[0], frame).to_vec();
                self.words(&pair[1], frame).swap_with_slice(&mut held);
                self.words(&pair[0], frame).copy_from_slice(&held);
            }
            trips += 1;
        };
        if let Some(place) = &how.count_into {
            self.words(place, frame).copy_from_slice(&[trips, 0]);
        }
        if let Some(place) = &how.hit_limit_into {
            self.words(place, frame)[0] = hit_limit.into();
        }
        trips
    }
}

fn compare<T: PartialOrd>(comparison: Comparison, [left, right]: [T; 2]) -> bool {
    match comparison {
        Comparison::Eq => left == right,
        Comparison::Ne => left != right,
        Comparison::Lt => left < right,
        Comparison::Le => left <= right,
        Comparison::Gt => left > right,
        Comparison::Ge => left >= right,
    }
}
