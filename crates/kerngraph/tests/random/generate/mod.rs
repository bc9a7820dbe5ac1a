//! Makes a program from a seed.
//!
//! Every program is valid and ends: no kernel races with itself, a temporary is read only where it
//! has surely been written, and each loop has a limit or a counter that only it can change.

mod library;
mod regions;
mod scope;
mod steering;

use fastrand::Rng;

use self::regions::Signature;
use self::scope::{Area, Blank, Kind, Scope, vary};
use crate::model::{
    Amount, BUFFERS, BULK, Entry, Launch, Mix, Note, Op, Operand, PARAMS, POOLS, Place, Program,
    Root, Routine, Run, SHARED, Step, TOKENS, Type,
};

/// The words in each slot of the main routine.
const SLOT: usize = 32;
/// The least words for which a temporary shares its bytes with others.
const SHARING: usize = (1 << 12) + 64;

/// What a program may use. One host step or unguardable kernel changes the form of all regions
/// around it, so each is left out of most programs.
struct Features {
    host: bool,
    emit: bool,
    /// Whether it has library steps, and whether some of those need the host.
    library: Option<bool>,
    notes: bool,
    unmodified: bool,
    cooperative: bool,
    /// Compound conditions, breaks and sizes from the device.
    steering: bool,
    bulk: Option<([usize; 2], usize)>,
}

struct Generator {
    rng: Rng,
    features: Features,
    routines: Vec<Routine>,
    signatures: Vec<Signature>,
    shared: Vec<Area>,
    locals: usize,
    /// How many more steps may be added.
    budget: usize,
}

pub fn generate(seed: u64) -> Program {
    let mut rng = Rng::with_seed(seed);
    let features = Features {
        host: rng.u8(..3) == 0,
        emit: rng.u8(..3) == 0,
        library: (rng.u8(..3) == 0).then(|| rng.u8(..3) == 0),
        notes: rng.u8(..4) == 0,
        unmodified: rng.u8(..3) == 0,
        cooperative: rng.u8(..10) == 0,
        bulk: match rng.u8(..40) {
            0 => Some(BULK[1]),
            1..4 => Some(BULK[0]),
            _ => None,
        },
        steering: rng.u8(..3) == 0,
    };
    let mut buffers: Vec<_> = (0..rng.usize(1..=3)).collect();
    buffers.extend(if rng.u8(..3) == 0 { 3..5 } else { 0..0 });
    let mut areas = Vec::from_iter(buffers.iter().map(|&index| {
        let (len, pinned) = BUFFERS[index];
        Area::new(
            Root::Buffer(index),
            len,
            if pinned { Kind::Pinned } else { Kind::Device },
        )
    }));
    let slots = vec![SLOT; rng.usize(..=POOLS.len())];
    areas.extend((0..slots.len()).map(|local| Area::new(Root::Local(local), SLOT, Kind::Device)));
    buffers.extend(&POOLS[..slots.len()]);
    let shared = Vec::from_iter(features.bulk.iter().flat_map(|bulk| bulk.0).chain([SHARED]));
    buffers.extend(&shared);
    let shared = shared
        .into_iter()
        .map(|index| Area::new(Root::Buffer(index), 32, Kind::Shared));

    let mut generator = Generator {
        budget: rng.usize(3..32),
        rng,
        features,
        routines: Vec::new(),
        signatures: Vec::new(),
        shared: shared.collect(),
        locals: 8,
    };
    areas.extend(&generator.shared);
    let body = generator.main(Scope {
        areas,
        times: 1,
        ..Scope::default()
    });
    let Generator {
        mut rng,
        mut routines,
        ..
    } = generator;
    routines.push(Routine { slots, body });
    let runs = runs(&mut rng, routines.len());
    Program {
        buffers,
        routines,
        runs,
    }
}

/// Loops are tuned again before the second, third and fifth run.
fn runs(rng: &mut Rng, routines: usize) -> Vec<Run> {
    let mut run = Run {
        params: vec![[1; 3]; routines],
        offsets: [0; 2],
        queued: false,
    };
    let count = rng.choice([1, 2, 3, 3, 5]).unwrap();
    (1..=count)
        .map(|number| {
            for (param, most) in run.params.iter_mut().flatten().zip(PARAMS.iter().cycle()) {
                if rng.bool() {
                    *param = rng.u32(..=*most as u32);
                }
            }
            if rng.bool() {
                run.offsets[rng.usize(..2)] = 2 * rng.usize(..=SLOT / 2);
            }
            run.queued = number < count && rng.u8(..3) == 0;
            run.clone()
        })
        .collect()
}

impl Generator {
    fn one_in(&mut self, chances: u8) -> bool {
        self.rng.u8(..chances) == 0
    }

    fn pick<T: Copy>(&mut self, among: &[T]) -> T {
        among[self.rng.usize(..among.len())]
    }

    fn local(&mut self) -> usize {
        self.locals += 1;
        self.locals
    }

    fn main(&mut self, mut scope: Scope) -> Vec<Step> {
        let journals = 0..if self.features.notes { TOKENS } else { 0 };
        let note = |journal, salt, copy_to| {
            Step::Note(Note {
                journal,
                salt,
                token: true,
                copy_to,
            })
        };
        let mut steps: Vec<_> = journals
            .clone()
            .map(|journal| note(journal, 0, None))
            .collect();
        while self.budget > 0 {
            self.statement(&mut scope, &mut steps);
        }
        let results =
            journals.map(|journal| (journal, Place::new(Root::Buffer(SHARED), journal, 1)));
        steps.extend(results.map(|(journal, place)| note(journal, 1, Some(place))));
        steps
    }

    /// The statements of a body, which may be none. No step may be put inside one of them.
    fn block(&mut self, mut scope: Scope) -> Vec<Vec<Step>> {
        scope.depth += 1;
        let count = self.pick(&[0, 1, 1, 1, 2, 2, 2, 3, 3, 4, 6]);
        let statement = |_| {
            let mut steps = Vec::new();
            self.statement(&mut scope, &mut steps);
            steps
        };
        (0..count).map(statement).collect()
    }

    fn statement(&mut self, scope: &mut Scope, out: &mut Vec<Step>) {
        self.budget = self.budget.saturating_sub(1);
        let nests = self.budget > 0 && scope.depth < 4;
        match self.rng.u8(..100) {
            0..12 if nests => self.branch(scope, out),
            12..18 if nests => self.switch(scope, out),
            18..36 if nests => self.repetition(scope, out),
            36..42 if nests => out.extend(self.call(scope)),
            42..52 => self.temp(scope, out),
            52..58 if !scope.blanks.is_empty() => {
                let blank = scope
                    .blanks
                    .swap_remove(self.rng.usize(..scope.blanks.len()));
                out.push(self.define(scope, blank));
            }
            58..66 if self.features.emit => {
                let from = scope.range(&mut self.rng, false, &[]);
                out.push(Step::Emit(vary(&mut self.rng, [from])[0]));
            }
            66..76 if self.features.notes => out.push(self.note(scope)),
            76..84 if self.features.bulk.is_some() && scope.times < 8 => out.extend(self.bulk()),
            _ => {
                let to = scope.range(&mut self.rng, true, &[]);
                out.push(self.change(scope, to, true));
            }
        }
    }

    /// Any step that writes to a fixed place. Unless it is `free`, it surely runs and writes it all.
    fn change(&mut self, scope: &Scope, to: Place, free: bool) -> Step {
        let source = scope.find(&mut self.rng, (to.len.base, 1), |_| true, &[to]);
        match (self.rng.u8(..8), source) {
            (0, Some(from)) => {
                let places = [to, from.place()];
                let [to, from] = if free {
                    vary(&mut self.rng, places)
                } else {
                    places
                };
                Step::Copy { to, from }
            }
            (1, _) => {
                let [to] = if free {
                    vary(&mut self.rng, [to])
                } else {
                    [to]
                };
                self.fill(to)
            }
            _ if !free => self.compute(scope, to, Op::Write),
            _ => {
                let op = self.pick(&[Op::Update, Op::Update, Op::Update, Op::Write, Op::Sparse]);
                let [to] = vary(&mut self.rng, [to]);
                let mut step = self.compute(scope, to, op);
                if let Step::Launch(mix, launch) = &mut step {
                    let param = self.rng.usize(..2);
                    match self.rng.u8(..32) {
                        0 => launch.blocks = 0.into(),
                        1..5 => {
                            launch.blocks = Amount {
                                base: 0,
                                scale: 1,
                                param,
                            }
                        }
                        5..10 if launch.entry == Entry::Barrier => {
                            (launch.blocks, mix.from[0]) =
                                (1.into(), scope.range(&mut self.rng, false, &[]));
                        }
                        10..22 if !(launch.unmodified || launch.cooperative) => {
                            let most = self.pick(&[1, 2, 40, 255]);
                            launch.blocks_from = self.byte_size(scope, most);
                        }
                        _ => {}
                    }
                }
                step
            }
        }
    }

    fn operand(&mut self, types: &[Type]) -> Operand {
        if self.one_in(6) {
            return Operand::Param(self.rng.usize(..PARAMS.len()));
        }
        // As floats these are zeros of both signs, the least above zero, and a NaN.
        let any = self.rng.u64(..);
        let bits = self.pick(&[0, 0, 1, 2, 1 << 31, u64::MAX, any, any, any, any]);
        Operand::Value(self.pick(types), bits)
    }

    fn fill(&mut self, to: Place) -> Step {
        let even = [to.start, to.len]
            .iter()
            .all(|n| n.base % 2 == 0 && n.scale % 2 == 0);
        let types = [Type::U8, Type::I16, Type::U32, Type::F32, Type::U64];
        Step::Fill(to, self.operand(&types[..4 + usize::from(even)]))
    }

    fn mix(&mut self, scope: &Scope, to: Place, op: Op) -> Mix {
        let from = [(); 2].map(|()| {
            let from = scope.range(&mut self.rng, false, &[to]);
            vary(&mut self.rng, [from])[0]
        });
        let salt = Amount {
            base: self.rng.usize(..1000),
            scale: self.one_in(5).into(),
            param: self.rng.usize(..PARAMS.len()),
        };
        Mix { op, to, from, salt }
    }

    /// A kernel, host step or library step that surely runs.
    fn compute(&mut self, scope: &Scope, to: Place, op: Op) -> Step {
        let mix = self.mix(scope, to, op);
        if self.features.host && self.one_in(5) {
            return Step::Host(mix);
        }
        if self.features.library.is_some() && self.one_in(4) {
            return self.library(mix);
        }
        let (blocks, threads) = match self.rng.u8(..40) {
            0..10 => (1, 1),
            10..20 => (1, 96),
            20..36 => (self.rng.usize(2..40), 32),
            // So many that the node is disabled, and not guarded.
            36 => (10_000, 32),
            37..39 => (900, 64),
            // More than an H100 holds at once, so the last start after the first have ended.
            _ => (5000, 32),
        };
        let launch = Launch {
            entry: self.pick(&[Entry::Plain, Entry::Plain, Entry::Built, Entry::Barrier]),
            blocks: blocks.into(),
            threads,
            blocks_from: None,
            unmodified: self.features.unmodified && self.one_in(4),
            cooperative: self.features.cooperative && blocks < 40 && self.one_in(4),
        };
        Step::Launch(mix, launch)
    }

    fn note(&mut self, scope: &Scope) -> Step {
        let token = !self.one_in(4);
        let copy_to = scope.find(&mut self.rng, (1, 1), |area| area.writable, &[]);
        Step::Note(Note {
            journal: self.rng.usize(..TOKENS),
            salt: self.rng.u32(1..1000),
            token,
            copy_to: copy_to
                .filter(|_| token && self.one_in(3))
                .map(|area| area.place()),
        })
    }

    fn bulk(&mut self) -> Option<Step> {
        let (mut buffers, len) = self.features.bulk?;
        self.rng.shuffle(&mut buffers);
        let [to, from] =
            buffers.map(|index| Place::new(Root::Buffer(index), self.rng.usize(..8), len));
        Some(if self.one_in(3) {
            self.fill(to)
        } else {
            Step::Copy { to, from }
        })
    }

    fn temp(&mut self, scope: &mut Scope, out: &mut Vec<Step>) {
        let (local, used) = (self.local(), self.pick(&[2, 8, 16, 32]));
        let len = match self.rng.u8(..6) {
            0 => Amount {
                base: used,
                scale: 3,
                param: self.rng.usize(..2),
            },
            1..4 if scope.times < 32 => (SHARING * self.rng.usize(1..3)).into(),
            _ => used.into(),
        };
        out.push(Step::Temp { local, len });
        let blank = Blank {
            whole: Place {
                root: Root::Local(local),
                start: 0.into(),
                len,
            },
            used,
        };
        if self.one_in(3) {
            return scope.blanks.push(blank);
        }
        out.push(self.define(scope, blank));
        // What is used once more and then never again leaves its bytes to later temporaries.
        if self.one_in(3) {
            let temp = scope.areas.pop().expect("it has just been defined").place();
            let to = scope.range(&mut self.rng, true, &[]);
            let mut step = self.compute(scope, to, Op::Update);
            if let Step::Launch(mix, _) | Step::Host(mix) = &mut step {
                mix.from[1] = temp;
            }
            out.push(step);
        }
    }

    /// The step that writes a temporary, which is in scope from then on.
    fn define(&mut self, scope: &mut Scope, Blank { whole, used }: Blank) -> Step {
        let area = Area::new(whole.root, used, Kind::Device);
        let step = if whole.len.most() > used && self.rng.bool() {
            self.fill(whole)
        } else {
            self.change(scope, area.place(), false)
        };
        scope.areas.push(area);
        step
    }
}
