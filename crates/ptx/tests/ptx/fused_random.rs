//! Seeded fused kernels. They ask for a barrier only around `reverse`, so all others are the writer's.

use fastrand::Rng;
use kerngraph_ptx::fuse::*;
use kerngraph_ptx::{Form, Generator, Prologue, Request};

use crate::assemblers::{OLDEST, assemble, for_oldest};
use crate::fused_programs::{MEMBERS, Program, counted};
use crate::fuzz::rounds;
use crate::generated::{all_requests, generate};
use crate::toolkit::accept;

const BLOCKS: [[u32; 3]; 7] = [
    [1, 1, 1],
    [5, 1, 1],
    [4, 3, 2],
    [1, 40, 1],
    [64, 1, 1],
    [32, 2, 1],
    [128, 1, 1],
];

struct Builder<'p> {
    program: &'p mut Program,
    random: Rng,
    block: [u32; 3],
    /// The buffers that members write.
    arrays: [usize; 2],
    input: usize,
    /// Numbers that `tick` changes, each with the thread that does so.
    states: [(usize, u32); 2],
    /// Loops' indices and counts.
    words: Vec<usize>,
}

fn volume(block: [u32; 3]) -> u32 {
    block.iter().product()
}

impl Builder<'_> {
    fn call(&mut self) -> Vec<Instruction> {
        let (random, program) = (&mut self.random, &mut *self.program);
        let fitting = BLOCKS
            .into_iter()
            .filter(|&it| volume(it) <= volume(self.block));
        let mut block = random.choice(Vec::from_iter(fitting)).unwrap();
        if program.blocks > 1 || random.bool() {
            block = self.block;
        }
        random.shuffle(&mut self.arrays);
        let ([y, other], x) = (self.arrays, self.input);
        let entries = [0.5_f32, -1.0, 2.0, 0.1, 0.2, -3.0];
        let table = [
            &program.value(y).to_le_bytes(),
            bytemuck::bytes_of(&entries),
        ]
        .concat();
        let (name, args) = match random.u8(..27) {
            0 | 1 | 22.. => (
                "axpy",
                vec![
                    y,
                    x,
                    program.param(0.9_f32.to_le_bytes()),
                    program.param((3 + 40 * random.u32(..2)).to_le_bytes()),
                ],
            ),
            2 => ("product", vec![y, x]),
            3 => ("plus", vec![y, x]),
            4 => ("quotient", vec![y, x]),
            5 => ("indexed", vec![program.param(table)]),
            6 => ("by_address", vec![program.param(table)]),
            7 => ("variables", vec![y]),
            8 => ("waves", vec![y]),
            9 | 10 => ("scratch", vec![y]),
            11 => ("reverse", vec![y, other]),
            12 | 13 if block == self.block => ("rotate", vec![y]),
            14 if block == self.block && block[0] >= 64 => ("block_mean", vec![y]),
            15 | 16 => ("add_word", vec![y, *random.choice(&self.words).unwrap()]),
            17..22 if program.blocks == 1 => {
                let (state, owner) = random.choice(self.states).unwrap();
                block = if owner == 0 { [1; 3] } else { self.block };
                ("tick", vec![state, program.param(owner.to_le_bytes())])
            }
            _ => ("shaped", vec![y]),
        };
        let call = program.call(random.usize(..2), name, &args, block);
        match name {
            "reverse" => vec![Instruction::Barrier, call, Instruction::Barrier],
            _ => vec![call],
        }
    }

    fn condition(&mut self) -> Condition {
        Condition {
            address: self.random.choice(self.states).unwrap().0,
            low: self.program.word(self.random.u64(..)),
            span: self.program.word(u64::MAX / 3 * 2),
            bytes: 1 << self.random.u8(..4),
            is_float: self.random.bool(),
        }
    }

    fn word(&mut self) -> Option<usize> {
        let word = self
            .random
            .bool()
            .then(|| self.program.buffer(&[1, 0, 0, 0, 0, 0, 0, 0]));
        self.words.extend(word);
        word
    }

    fn repeat(&mut self, depth: u32) -> FusedLoop {
        let mut it = counted(self.program.word(self.random.u64(..6)), Vec::new());
        let is_steered = self.program.blocks == 1 && self.random.u8(..4) > 0;
        if is_steered {
            (it.index, it.count, it.first_is_untested) =
                (self.word(), self.word(), self.random.bool());
            it.cancel = (self.random.u8(..3) == 0).then(|| self.program.buffer(&[0; 4]));
        }
        let copy = |_| {
            (
                (is_steered && self.random.bool()).then(|| self.condition()),
                self.body(depth),
            )
        };
        it.copies = (0..1 + depth).map(copy).collect();
        it
    }

    fn branch(&mut self, depth: u32) -> FusedBranch {
        let (address, bytes) = (
            *self.random.choice(&self.words).unwrap(),
            1 << self.random.u8(..4),
        );
        let (selector, arms) = match self.random.bool() {
            true => (Selector::If(self.condition()), self.random.usize(1..3)),
            false => (Selector::Switch { address, bytes }, self.random.usize(..4)),
        };
        FusedBranch {
            selector,
            arms: (0..arms).map(|_| self.body(depth)).collect(),
        }
    }

    fn body(&mut self, depth: u32) -> Vec<Instruction> {
        let mut body = Vec::new();
        for _ in 0..self.random.u32(depth..4 + depth) {
            match self.random.u8(..8) {
                0 | 1 if depth > 0 => body.push(Instruction::Loop(self.repeat(depth - 1))),
                2 if depth > 0 && self.program.blocks == 1 => {
                    body.push(Instruction::Branch(self.branch(depth - 1)))
                }
                _ => body.extend(self.call()),
            }
        }
        body
    }
}

fn random_kernel(program: &mut Program, seed: u64) -> FusedKernel {
    let mut random = Rng::with_seed(seed);
    program.clear();
    program.blocks = if random.u8(..4) == 0 { 2 } else { 1 };
    let block = random.choice(BLOCKS).unwrap();
    let [a, b, input] =
        [(); 3].map(|()| program.buffer(bytemuck::cast_slice(&[(); 256].map(|()| random.f32()))));
    let states =
        [0, volume(block) - 1].map(|owner| (program.buffer(&random.u64(..).to_le_bytes()), owner));
    let words = vec![program.buffer(&[0; 8])];
    let mut builder = Builder {
        program,
        random,
        block,
        arrays: [a, b],
        input,
        states,
        words,
    };
    let body = builder.body(2);
    program.kernel(block, body)
}

#[test]
fn a_fused_kernel_gives_the_bits_of_separate_launches() {
    let mut program = Program::new(&*MEMBERS);
    for seed in rounds(400) {
        let kernel = random_kernel(&mut program, seed);
        let text = program.check(&kernel);
        assert!(text == program.text(&kernel).unwrap(), "seed {seed}");

        let generator = Generator::new(&text, true).unwrap();
        let support = generator.support(0).unwrap();
        assert!(
            !support.in_place && support.wait.is_ok(),
            "seed {seed}: {support:?}"
        );
        assert_eq!(
            generator
                .select(all_requests(&generator))
                .unwrap()
                .variables()
                .len(),
            0
        );
        if seed % 40 == 0 {
            assemble(OLDEST, "sm_80", &for_oldest(&text));
            let request = Request {
                entry: 0,
                form: Form::Waiting,
            };
            let variant = generate(&generator, &[request]);
            accept(&variant).unwrap();
            let variant = kerngraph_emulator::Module::load(&variant, &program.memory).unwrap();
            let launch = program.launch(kernel.block, 0..kernel.params.len());
            let launch = launch.arg(bytemuck::bytes_of(&Prologue::default()));
            let outcome = program
                .outcome(|| _ = variant.launch(&generator.symbol(request), &launch).unwrap());
            assert!(
                outcome == program.outcome(|| program.run_separately(&kernel.body)),
                "seed {seed}"
            );
        }
    }
}
