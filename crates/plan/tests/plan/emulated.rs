//! Runs each fused kernel of random plans on the emulator, against its steps launched one by one.
//!
//! The emulator runs a thread until it waits, so a missing barrier changes the result. It also reports
//! a read-only load of bytes that the same launch writes.

use std::collections::HashMap;
use std::sync::Arc;

use fastrand::Rng;
use kerngraph_emulator as emulator;
use kerngraph_plan::Context;
use kerngraph_plan::fusion::{FusedStep, InputValues, KernelLoop};
use kerngraph_plan::ir::Op;
use kerngraph_plan::program::{Choice, RootKind, Span};
use kerngraph_plan::step::{Arg, Derived, Launch, LaunchSource, Test, TestField};
use kerngraph_plan::target::KernelId;
use kerngraph_plan::value::{Type, Window};

use crate::case::Case;
use crate::ptx;

const PROGRAMS: u64 = 150;

struct Machine {
    memory: emulator::Memory,
    inputs: InputValues,
    rng: Rng,
    modules: HashMap<KernelId, emulator::Module>,
}

impl Machine {
    fn address(&self, span: &Span) -> u64 {
        ptx::addresses(&self.inputs, span).start
    }

    fn word(&self, span: &Span) -> u32 {
        let bytes = self.memory.download(self.address(span), 4);
        u32::from_le_bytes(bytes.try_into().unwrap())
    }

    fn holds(&self, test: &Test<Span>) -> bool {
        (test.window(&[])).holds(Type::U32.integer(self.word(&test.at).into()))
    }

    fn bits(&self, arg: &Arg<Span>) -> u64 {
        match arg {
            Arg::Scalar(operand) => operand.eval(&[]).bits,
            Arg::Pointer(access) => self.address(&access.at),
            Arg::Derived(Derived::Test(test, field)) => match (field, test.window(&[])) {
                (TestField::Low, Window::Keys { low, .. }) => low,
                (TestField::Span, Window::Keys { span, .. }) => span,
                _ => panic!("the conditions here can hold and can fail"),
            },
            _ => panic!("the programs have no such argument"),
        }
    }

    fn launch(&mut self, launch: &Launch<Span>) -> Result<(), emulator::Error> {
        let ptx = launch.kernel.facts().ptx.as_ref().unwrap();
        let shape = launch.shape.map(|size| size.count(&[]) as u32);
        let mut how = emulator::Launch::new(shape.grid, shape.block)
            .shared_bytes(shape.shared_bytes)
            .seed(self.rng.u64(..));
        how.checks_read_only = true;
        let bytes = |arg: &Arg<Span>| self.bits(arg).to_le_bytes()[..arg.bytes()].to_vec();
        how.args = launch.args.iter().map(bytes).collect();
        let text = ptx.member().generator.module().source();
        let module = (self.modules.entry(KernelId::of(&launch.kernel)))
            .or_insert_with(|| emulator::Module::load(text, &self.memory).unwrap());
        module.launch(&ptx.signature().name, &how).map(drop)
    }

    fn steps(&mut self, steps: &[FusedStep]) {
        for step in steps {
            match step {
                FusedStep::Launch(_, launch) => self.launch(launch).unwrap(),
                FusedStep::Repeat(trips, body) => (0..*trips).for_each(|_| self.steps(body)),
                FusedStep::Loop(_, l) => self.kernel_loop(l),
                FusedStep::Branch(_, branch) => {
                    let arm = match &branch.choice {
                        Choice::If(test) => usize::from(!self.holds(test)),
                        Choice::Switch(span, _) => self.word(span) as usize,
                    };
                    self.steps(branch.arms.get(arm).map_or(&[], Vec::as_slice));
                }
            }
        }
    }

    fn kernel_loop(&mut self, l: &KernelLoop) {
        let limit = l.limit.as_ref().map_or(u64::MAX, |limit| limit.count(&[]));
        let mut trips = 0_u64;
        for (test, body) in l.copies.iter().cycle() {
            let holds = l.test_last && trips == 0 || test.iter().all(|it| self.holds(it));
            if trips == limit || !holds {
                break;
            }
            if let Some(index) = &l.index {
                self.memory.write(self.address(index), &trips.to_le_bytes());
            }
            self.steps(body);
            trips += 1;
        }
        (self.memory).write(self.address(&l.count), &trips.to_le_bytes());
    }
}

/// Adds the lines of some steps, in grids of so many blocks.
fn add_steps(text: &mut String, rng: &mut Rng, blocks: u32, depth: usize, has_trip: bool) {
    for _ in 0..rng.usize(2..=[7, 3, 2][depth]) {
        let threads = [8, 8, 8, 4, 1][rng.usize(..if blocks == 1 { 5 } else { 1 })];
        let (shape, first, word) = (
            format!("{blocks} {threads}"),
            rng.usize(..3),
            rng.usize(..3),
        );
        let [from, to] = [first, (first + rng.usize(1..3)) % 3].map(|array| {
            let start = usize::from(rng.u8(..8) == 0);
            let end = start + 8 * blocks as usize + 1;
            format!("{}[{start}..{end}]", ["x", "y", "z"][array])
        });
        let own = format!("words[{}]", 3 + depth);
        let kind = rng.u8(..if depth < 2 { 17 } else { 12 });
        let mut inner = |has_trip| {
            let mut text = String::new();
            add_steps(&mut text, &mut rng.fork(), blocks, depth + 1, has_trip);
            text
        };
        *text += &match kind {
            0 | 1 => format!("launch scale {shape} update {to}"),
            2 | 3 => format!("launch add {shape} read {from} update {to}"),
            4 => format!(
                "launch stencil {shape} read {from} write {to} value {}",
                word % 2
            ),
            5 | 6 => format!("launch reverse {shape} read {from} write {to}"),
            7 => format!("launch exchange {shape} shared 32 update {to}"),
            8 => format!("copy {to} {from}"),
            9 if word == 0 => format!("fill {to} 7"),
            9 => format!("launch count 1 1 update words[{word}]"),
            10 | 11 if has_trip => format!("launch spread {shape} read trip update {to}"),
            10 | 11 => format!("launch spread {shape} read words[{word}] update {to}"),
            12 => format!("loop limit {}\n{}end", 2 + word, inner(word == 0)),
            13 if depth == 0 => format!("loop limit 5 rotate x y\n{}end", inner(word == 0)),
            13 | 14 => format!(
                "fill {own} {word}\nloop {}while {own} < 3 limit 9\n{}launch count 1 1 update {own}\nend",
                if first == 0 { "do " } else { "" },
                inner(word == 0)
            ),
            15 => format!(
                "if words[{word}] < 2\nlaunch count 1 1 update words[{word}]\n{}else\n{}end",
                inner(has_trip),
                inner(has_trip)
            ),
            _ => format!(
                "switch words[{word}]\n{}next\nfill words[{word}] 0\nend\nfill words[{word}] {first}",
                inner(has_trip)
            ),
        };
        *text += "\n";
    }
}

/// Returns how many fused kernels it has run.
fn check(steps: &str, seed: u64) -> usize {
    let text = format!(
        "option fuse\nptx scale add stencil reverse exchange spread count
        buffer x 32\nbuffer y 32\nbuffer z 32\nbuffer words 8\n{steps}\n"
    );
    let (mut case, memory) = (Case::read(&text), emulator::Memory::default());
    let layout = case.layout(&mut |_, _, _| {}).expect(&text);
    let bytes = ptx::inputs(&layout, 0).1 as usize;
    case.first_address = memory.allocate(bytes);
    let (plan, _) = case.plan(&layout, &mut |_, _, _| {});
    let (layout, facts, start) = (&layout, &case.facts, case.first_address);
    let report = format!(
        "seed {seed}:\n{text}{:#}",
        plan.display(Context { layout, facts })
    );
    assert!(!report.contains("cannot be compiled"), "{report}");

    let mut machine = Machine {
        memory: memory.clone(),
        inputs: case.inputs(layout),
        rng: Rng::with_seed(seed),
        modules: HashMap::new(),
    };
    let mut checked = Vec::new();
    plan.each_node(&mut |node| {
        let Op::Launch(launch) = &node.op else { return };
        let LaunchSource::Fused(group) = &launch.source else {
            return;
        };
        if checked.contains(&Arc::as_ptr(group)) {
            return;
        }
        checked.push(Arc::as_ptr(group));
        // Small numbers take every arm of the branches.
        let roots = layout.roots.iter_enumerated();
        for (id, root) in roots.filter(|(_, it)| matches!(it.kind, RootKind::Buffer(_))) {
            let most = if &*root.name == "words" { 3 } else { u32::MAX };
            let words = (0..root.bytes / 4).flat_map(|_| machine.rng.u32(..most).to_le_bytes());
            let contents = Vec::from_iter(words);
            memory.write(machine.inputs.addresses[id.index()], &contents);
        }
        let before = memory.download(start, bytes);
        machine.steps(&group.steps);
        let expected = memory.download(start, bytes);
        for _ in 0..3 {
            memory.write(start, &before);
            if let Err(error) = machine.launch(launch) {
                panic!("{error}, with {report}");
            }
            assert!(memory.download(start, bytes) == expected, "{report}");
        }
    });
    checked.len()
}

#[test]
fn fused_kernels_give_the_bits_of_their_steps() {
    let check_random = |seed| {
        let (mut steps, mut rng) = (String::new(), Rng::with_seed(seed));
        let blocks = [1, 3][rng.usize(..2)];
        add_steps(&mut steps, &mut rng, blocks, 0, false);
        check(&steps, seed)
    };
    let kernels: usize = (0..PROGRAMS).map(check_random).sum();
    assert!(kernels as u64 > PROGRAMS, "only {kernels} are fused");
}

#[test]
fn a_rolled_loop_has_the_barriers_that_its_edges_need() {
    let (there, back) = (
        "launch reverse 3 8 read x write y",
        "launch reverse 3 8 read y write x",
    );
    let (scale, add) = (
        "launch scale 3 8 update x",
        "launch add 3 8 read y update z",
    );
    for steps in [
        // Between one trip and the next.
        format!("loop limit 3\n{scale}\n{there}\n{add}\nend"),
        // Before the first trip, and after the last.
        format!("{back}\n3 * {scale}"),
        format!("3 * {scale}\n{there}"),
        format!("3 * {there}\n3 * {back}"),
        // The kernel's own shared memory, from one trip to the next.
        "3 * launch exchange 3 8 shared 32 update x".into(),
    ] {
        assert_eq!(check(&steps, 0), 1, "{steps}");
    }
}
