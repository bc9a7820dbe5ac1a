//! Variants, run on the emulator beside the kernels that they were made from.

use std::convert::Infallible;

use kerngraph_emulator::{Launch, Memory, Module};
use kerngraph_ptx::{Form, Generator, Prologue, Request};

use crate::generated::request;
use crate::toolkit::PLAIN;

/// An epilogue needs the runtime's arguments, so those forms are left to the GPU suite.
const FORMS: [Form; 4] = [
    Form::Waiting,
    Form::NonWaiting,
    Form::ShortWaiting,
    Form::ShortNonWaiting,
];
const BUFFER_BYTES: usize = 32 << 10;

/// A module that is loaded as the runtime loads it.
struct Loaded {
    memory: Memory,
    generator: Generator,
    first: Module,
}

impl Loaded {
    fn new(ptx: &str) -> Self {
        let (memory, generator) = (Memory::default(), Generator::new(ptx, true).unwrap());
        let first = Module::load(&generator.text_to_load(), &memory).unwrap();
        Self {
            memory,
            generator,
            first,
        }
    }

    fn run_original(&self, entry: usize, launch: &Launch) {
        let symbol = &self.generator.module().entries()[entry].name;
        self.first.launch(symbol, launch).unwrap();
    }

    fn run_variant(&self, request: Request, launch: &Launch, prologue: Prologue) {
        let selection = self.generator.select([request]).unwrap();
        let address_of = |symbol: &str| Ok::<_, Infallible>(self.first.global(symbol).unwrap().0);
        let Ok(text) = selection.text(address_of);
        let second = Module::load(&text, &self.memory).unwrap();
        let launch = launch.clone().arg(bytemuck::bytes_of(&prologue));
        (second.launch(&self.generator.symbol(request), &launch)).unwrap();
    }

    fn word(&self, address: u64) -> u32 {
        bytemuck::pod_read_unaligned(&self.memory.download(address, 4))
    }
}

#[test]
fn a_variant_writes_its_kernels_bytes_or_nothing() {
    let loaded = Loaded::new(&PLAIN);
    let memory = &loaded.memory;
    let numbers = Vec::from_iter((0..BUFFER_BYTES / 4).map(|at| at as f32 / 7.0 + 1.0));
    let input = memory.upload(bytemuck::cast_slice(&numbers));
    let (output, zeros) = (memory.allocate(BUFFER_BYTES), vec![0; BUFFER_BYTES]);
    let take_output = || {
        let bytes = memory.download(output, BUFFER_BYTES);
        memory.write(output, &zeros);
        bytes
    };
    let launch = |blocks, threads| {
        let launch = Launch::new([blocks, 1, 1], [threads, 1, 1]);
        launch.arg(output.to_le_bytes()).arg(input.to_le_bytes())
    };
    let config = [bytemuck::bytes_of(&1.5_f64), &[4, 0, 0, 0].repeat(10)].concat();
    let scale = launch(3, 64).arg(0.3_f32.to_le_bytes());
    let cases = [
        ("ns::scale<float>", scale.arg(150_i32.to_le_bytes())),
        ("tiled", launch(1, 128)),
        ("configured", launch(1, 40).arg(config).arg([1])),
        ("braces", launch(1, 1)),
    ];
    for (name, launch) in cases {
        let entry = request(&loaded.generator, name, true).entry;
        loaded.run_original(entry, &launch);
        let expected = take_output();
        assert!(expected != zeros, "{name}");
        for (seed, form) in (0..).zip(FORMS) {
            for (predicate, expected) in [(1_u32, &expected), (0, &zeros)] {
                let prologue = Prologue {
                    parent_predicate: memory.upload(&predicate.to_le_bytes()),
                    flags: Prologue::GUARDED,
                    ..Prologue::default()
                };
                loaded.run_variant(
                    Request { entry, form },
                    &launch.clone().seed(seed),
                    prologue,
                );
                assert!(take_output() == *expected, "{name}, {form:?}, {predicate}");
            }
        }
    }
}

/// The predicate as the documentation of [`Prologue`] defines it.
fn documented_predicate(prologue: &Prologue, parent: Option<u32>, value: u64) -> u32 {
    let mut predicate = parent.unwrap_or(u32::MAX);
    let width = prologue.flags & Prologue::WIDTH;
    if width > 0 {
        let mut shifted = value << (64 - 8 * width);
        if prologue.flags & Prologue::FLOAT != 0 && shifted >> 63 == 1 {
            shifted ^= u64::MAX >> 1;
        }
        if shifted.wrapping_sub(prologue.low) > prologue.span {
            predicate = 0;
        }
    }
    predicate.saturating_sub((prologue.flags & Prologue::DECREMENT != 0).into())
}

#[test]
fn every_thread_follows_the_documented_predicate() {
    const THREADS: u32 = 2 * 2 * 20 * 2;
    let loaded = Loaded::new(&PLAIN);
    let memory = &loaded.memory;
    // Each thread that runs adds one to this variable of the first module.
    let (counter, _) = loaded.first.global("launches").unwrap();
    let (mut random, mut passed) = (fastrand::Rng::with_seed(1), 0);
    for seed in 0..300 {
        let (parent, value) = (random.bool().then(|| random.u32(..4)), random.u64(..));
        let options = Prologue::FLOAT | Prologue::DECREMENT | Prologue::EARLY | Prologue::TRIGGER;
        let width = [0, 1, 2, 4, 8][random.usize(..5)];
        let prologue = Prologue {
            parent_predicate: parent.map_or(0, |parent| memory.upload(&parent.to_le_bytes())),
            value: memory.upload(&value.to_le_bytes()[..width]),
            store: memory.upload(&[0xa5; 4]),
            low: random.u64(..),
            span: random.u64(..),
            flags: Prologue::GUARDED | width as u64 | random.u64(..) & options,
            timestamp: 0,
        };
        let variant = request(&loaded.generator, "bare", random.bool());
        let launch = Launch::new([2, 1, 2], [20, 2, 1]).seed(seed);
        memory.write(counter, &[0; 4]);
        loaded.run_variant(variant, &launch, prologue);

        let predicate = documented_predicate(&prologue, parent, value);
        let threads = if predicate > 0 { THREADS } else { 0 };
        assert_eq!(
            (loaded.word(prologue.store), loaded.word(counter)),
            (predicate, threads),
            "seed {seed}: {variant:?}, {prologue:?}"
        );
        passed += u32::from(predicate > 0);
    }
    assert!((75..225).contains(&passed), "{passed} of 300 guards passed");
}
