//! Builds fused kernels, and runs them on the emulator beside separate launches of their members.

use std::sync::LazyLock;

use kerngraph_emulator::{Launch, Memory, Module};
use kerngraph_ptx::Generator;
use kerngraph_ptx::fuse::*;

use crate::generated::request;
use crate::toolkit::compile;

pub static MEMBERS: LazyLock<[String; 2]> =
    LazyLock::new(|| ["-lineinfo", "-DFACTOR=0.6f"].map(|option| compile("members.cu", option)));
const DYNAMIC_SHARED_BYTES: u32 = 512;

/// Loaded modules, memory, and the members and arguments of one fused kernel.
pub struct Program {
    pub memory: Memory,
    pub modules: Vec<(Generator, Module)>,
    pub blocks: u32,
    members: Vec<(usize, usize)>,
    args: Vec<Vec<u8>>,
    buffers: Vec<(u64, usize)>,
}

impl Program {
    pub fn new(sources: &[impl AsRef<str>]) -> Self {
        let memory = Memory::default();
        let load = |text: &str| {
            (
                Generator::new(text, true).unwrap(),
                Module::load(text, &memory).unwrap(),
            )
        };
        Self {
            modules: sources.iter().map(|text| load(text.as_ref())).collect(),
            memory,
            blocks: 1,
            members: Vec::new(),
            args: Vec::new(),
            buffers: Vec::new(),
        }
    }

    /// Forgets all but the modules.
    pub fn clear(&mut self) {
        (self.members, self.args, self.buffers) = Default::default();
    }

    /// The parameter with this value.
    pub fn param(&mut self, bytes: impl AsRef<[u8]>) -> usize {
        index_of(&mut self.args, bytes.as_ref().to_vec())
    }

    pub fn word(&mut self, value: u64) -> usize {
        self.param(value.to_le_bytes())
    }

    pub fn value(&self, param: usize) -> u64 {
        bytemuck::pod_read_unaligned(&self.args[param])
    }

    /// The parameter with the address of a new buffer.
    pub fn buffer(&mut self, bytes: &[u8]) -> usize {
        let address = self.memory.upload(bytes);
        self.buffers.push((address, bytes.len()));
        self.word(address)
    }

    /// The unsigned number at the address in a parameter.
    pub fn number(&self, param: usize, bytes: u8) -> u64 {
        let bytes = self.memory.download(self.value(param), bytes.into());
        bytes
            .iter()
            .rfold(0, |number, &byte| number << 8 | u64::from(byte))
    }

    pub fn call(
        &mut self,
        module: usize,
        name: &str,
        args: &[usize],
        block: [u32; 3],
    ) -> Instruction {
        let entry = request(&self.modules[module].0, name, false).entry;
        Instruction::Call(Call {
            member: index_of(&mut self.members, (module, entry)),
            args: args.to_vec(),
            block,
            // The others read through `.nc` only what nothing writes.
            keeps_read_only_loads: !matches!(name, "add_word" | "reverse"),
        })
    }

    pub fn kernel(&self, block: [u32; 3], body: Vec<Instruction>) -> FusedKernel {
        let param = |arg: &Vec<u8>| FusedParam {
            bytes: arg.len() as u32,
            align: arg.len().min(8) as u32,
        };
        FusedKernel {
            block,
            params: self.args.iter().map(param).collect(),
            body,
        }
    }

    pub fn text(&self, kernel: &FusedKernel) -> Result<String, CannotFuse> {
        let member = |&(module, entry): &(usize, usize)| Member {
            generator: &self.modules[module].0,
            entry,
        };
        let members = Vec::from_iter(self.members.iter().map(member));
        kernel.text(&members, |member, symbol| {
            Ok(self.modules[self.members[member].0]
                .1
                .global(symbol)
                .unwrap()
                .0)
        })
    }

    pub fn launch(&self, block: [u32; 3], args: impl IntoIterator<Item = usize>) -> Launch {
        let launch = Launch::new([self.blocks, 1, 1], block).shared_bytes(DYNAMIC_SHARED_BYTES);
        args.into_iter()
            .fold(launch, |launch, at| launch.arg(&self.args[at]))
    }

    pub fn run_fused(&self, kernel: &FusedKernel, text: &str, seed: u64) {
        let module = Module::load(text, &self.memory).unwrap_or_else(|e| panic!("{e}\n{text}"));
        let launch = self.launch(kernel.block, 0..kernel.params.len()).seed(seed);
        module
            .launch(FUSED_SYMBOL, &launch)
            .unwrap_or_else(|e| panic!("{e}\n{kernel:?}"));
    }

    /// What the buffers hold after `run`. They are then put back as they were.
    pub fn outcome(&self, run: impl FnOnce()) -> Vec<Vec<u8>> {
        let contents = || {
            Vec::from_iter(
                self.buffers
                    .iter()
                    .map(|&(at, bytes)| self.memory.download(at, bytes)),
            )
        };
        let before = contents();
        run();
        let after = contents();
        (self.buffers.iter().zip(before))
            .for_each(|(buffer, bytes)| self.memory.write(buffer.0, &bytes));
        after
    }

    /// Checks that the fused kernel leaves the bytes that separate launches do, and returns its text.
    pub fn check(&self, kernel: &FusedKernel) -> String {
        let text = self.text(kernel).unwrap();
        let expected = self.outcome(|| self.run_separately(&kernel.body));
        for seed in 0..2 {
            assert!(
                self.outcome(|| self.run_fused(kernel, &text, seed)) == expected,
                "{kernel:?}"
            );
        }
        text
    }

    fn holds(&self, condition: Condition) -> bool {
        let mut key = self.number(condition.address, condition.bytes) << (64 - 8 * condition.bytes);
        if condition.is_float && key >> 63 == 1 {
            key ^= u64::MAX >> 1;
        }
        key.wrapping_sub(self.value(condition.low)) <= self.value(condition.span)
    }

    pub fn run_separately(&self, body: &[Instruction]) {
        let store = |param: Option<usize>, value: u64| {
            param.inspect(|&at| self.memory.write(self.value(at), &value.to_le_bytes()));
        };
        for instruction in body {
            match instruction {
                Instruction::Call(call) => {
                    let (module, entry) = self.members[call.member];
                    let (generator, module) = &self.modules[module];
                    let launch = self.launch(call.block, call.args.iter().copied());
                    module
                        .launch(&generator.module().entries()[entry].name, &launch)
                        .unwrap();
                }
                Instruction::Barrier => {}
                Instruction::Loop(it) => {
                    let mut trips = 0;
                    for (condition, copy) in it.copies.iter().cycle() {
                        let condition = condition.filter(|_| trips > 0 || !it.first_is_untested);
                        if trips == self.value(it.limit)
                            || condition.is_some_and(|it| !self.holds(it))
                        {
                            break;
                        }
                        store(it.index, trips);
                        self.run_separately(copy);
                        trips += 1;
                    }
                    store(it.count, trips);
                }
                Instruction::Branch(it) => {
                    let arm = match it.selector {
                        Selector::If(condition) => usize::from(!self.holds(condition)),
                        Selector::Switch { address, bytes } => self.number(address, bytes) as usize,
                    };
                    it.arms.get(arm).inspect(|arm| self.run_separately(arm));
                }
            }
        }
    }
}

fn index_of<T: PartialEq>(all: &mut Vec<T>, item: T) -> usize {
    all.iter().position(|it| *it == item).unwrap_or_else(|| {
        all.push(item);
        all.len() - 1
    })
}

/// A loop of one copy with nothing but a limit.
pub fn counted(limit: usize, body: Vec<Instruction>) -> FusedLoop {
    FusedLoop {
        limit,
        copies: vec![(None, body)],
        first_is_untested: false,
        index: None,
        count: None,
        cancel: None,
    }
}
