//! Runs one thread until it has to wait.

use std::sync::LazyLock;
use std::time::Instant;

use crate::instruction::{Instruction, Modifier, Op, Operand, Space, Special, Type};
use crate::launch::Grid;
use crate::spaces::{split, window};
use crate::{Error, ErrorKind, Result, arithmetic};

/// The number of instructions after which a thread gives way to the others.
const TIME_SLICE: u64 = 4096;

const MAX_CALL_DEPTH: usize = 1024;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum State {
    #[default]
    Ready,
    /// It waits for other threads of its warp, at a collective or a barrier.
    Converging,
    /// Its warp has arrived at this barrier.
    AtBarrier(u8),
    Exited,
}

/// Where a function's registers and local variables start.
#[derive(Clone, Copy, Default)]
struct Frame {
    function: usize,
    registers: usize,
    local: usize,
}

#[derive(Default)]
pub(crate) struct Thread {
    pub id: [u32; 3],
    /// The linear index in the block.
    pub index: usize,
    pub state: State,
    /// The next instruction. A thread that waits does so at the one before.
    pub next: usize,
    /// The inputs of the instruction at which it waits.
    pub operands: [u64; 4],
    pub local: Vec<u8>,
    registers: Vec<u64>,
    carry: bool,
    frame: Frame,
    /// The frame of each caller, and where it continues.
    callers: Vec<(Frame, usize)>,
}

impl Thread {
    pub fn start(&mut self, grid: &mut Grid, index: usize) {
        self.id = crate::launch::coordinates(index, grid.launch.block);
        (self.index, self.state) = (index, State::Ready);
        self.registers.clear();
        self.local.clear();
        self.callers.clear();
        self.enter(grid, grid.entry.function);
    }

    /// Adds a frame of garbage for a function, and goes to its first instruction.
    fn enter(&mut self, grid: &mut Grid, index: usize) {
        let function = &grid.module.functions[index];
        let local = self.local.len().next_multiple_of(128);
        self.frame = Frame {
            function: index,
            registers: self.registers.len(),
            local,
        };
        self.registers.resize(
            self.frame.registers + function.registers,
            grid.random.u64(..),
        );
        self.local.resize(local + function.frame_bytes, 0);
        grid.random.fill(&mut self.local[local..]);
        self.next = function.code.start;
    }

    pub fn write(&mut self, output: Operand, value: u64) {
        if let Operand::Register(register) = output {
            self.registers[self.frame.registers + register as usize] = value;
        }
    }
}

/// A thread with everything that it can reach.
pub(crate) struct Running<'a, 'g> {
    pub grid: &'a mut Grid<'g>,
    pub block: [u32; 3],
    pub shared: &'a mut [u8],
    pub thread: &'a mut Thread,
}

pub(crate) fn unsupported(instruction: &Instruction) -> Error {
    Error::new(
        ErrorKind::Unsupported,
        format!("the emulator lacks this form of `{}`", instruction.name),
    )
    .at(instruction.line)
}

/// The value of `%globaltimer`.
fn nanoseconds() -> u64 {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    (1 << 60) + START.elapsed().as_nanos() as u64
}

impl Running<'_, '_> {
    /// Runs until the thread waits, exits or has used its time slice.
    pub fn run(&mut self) -> Result<()> {
        let (code, limit) = (&self.grid.module.code, self.grid.launch.step_limit);
        let end = self.grid.steps + TIME_SLICE;
        while self.thread.state == State::Ready && self.grid.steps < end {
            let instruction = &code[self.thread.next];
            self.thread.next += 1;
            self.grid.steps += 1;
            let result = match instruction.guard {
                _ if self.grid.steps > limit => Err(Error::new(
                    ErrorKind::StepLimit,
                    format!("over {limit} steps"),
                )),
                Some(guard) if self.read(guard) & 1 == 0 => continue,
                _ => self.execute(instruction),
            };
            if let Err(error) = result {
                let (name, block, thread) = (&self.grid.entry.name, self.block, self.thread.id);
                let message = format!(
                    "{}, in `{name}`, block {block:?}, thread {thread:?}",
                    error.message
                );
                return Err(Error::new(error.kind, message).at(instruction.line));
            }
        }
        Ok(())
    }

    #[inline]
    fn read(&self, operand: Operand) -> u64 {
        let Thread {
            registers, frame, ..
        } = &*self.thread;
        match operand {
            Operand::Register(register) => registers[frame.registers + register as usize],
            Operand::Immediate(value) => value,
            Operand::Negated(register) => !registers[frame.registers + register as usize],
            Operand::Frame(offset) => offset.wrapping_add(frame.local as u64),
            Operand::Shared(variable, offset) => {
                offset.wrapping_add(self.grid.entry.shared_addresses[variable as usize])
            }
            Operand::Special(special, component) => self.special(special, component.into()),
            Operand::Sink => 0,
        }
    }

    /// The input `index`, or 0 if there are fewer.
    #[inline]
    pub fn input(&self, instruction: &Instruction, index: usize) -> u64 {
        instruction
            .inputs
            .get(index)
            .map_or(0, |&operand| self.read(operand))
    }

    #[inline(never)]
    fn special(&self, special: Special, component: usize) -> u64 {
        let (launch, lane) = (self.grid.launch, self.thread.index as u64 % 32);
        let workspace = || {
            *self
                .grid
                .workspace
                .get_or_init(|| self.grid.module.memory.allocate(8))
        };
        match special {
            Special::Tid => self.thread.id[component].into(),
            Special::Ntid => launch.block[component].into(),
            Special::Ctaid => self.block[component].into(),
            Special::Nctaid => launch.grid[component].into(),
            Special::Lane => lane,
            Special::Warp => self.thread.index as u64 / 32,
            Special::LanesEq => 1 << lane,
            Special::LanesLt => (1 << lane) - 1,
            Special::LanesLe => (2 << lane) - 1,
            Special::LanesGt => u64::MAX << (lane + 1),
            Special::LanesGe => u64::MAX << lane,
            Special::Timer | Special::Clock => nanoseconds(),
            Special::TimerHigh => nanoseconds() >> 32,
            Special::DynamicShared => launch.shared_bytes.into(),
            Special::WorkspaceHigh => workspace() >> 32,
            Special::WorkspaceLow => workspace(),
            Special::Zero => 0,
            Special::One => 1,
        }
    }

    fn operands(&self, instruction: &Instruction) -> [u64; 4] {
        let mut values = [0; 4];
        for (value, &operand) in values.iter_mut().zip(&instruction.inputs) {
            *value = self.read(operand);
        }
        values
    }

    fn execute(&mut self, instruction: &Instruction) -> Result<()> {
        let (outputs, inputs) = (&instruction.outputs, &instruction.inputs);
        match instruction.op {
            Op::Nop | Op::Nanosleep => {}
            Op::Ld | Op::St | Op::Atom | Op::Red | Op::Cp => self.access(instruction)?,
            Op::Bra => self.thread.next = self.input(instruction, 0) as usize,
            Op::Brx => {
                let target = inputs.get(1 + self.input(instruction, 0) as u32 as usize);
                let target = target.ok_or_else(|| {
                    Error::new(ErrorKind::OutOfBounds, "`brx` has no such target")
                })?;
                self.thread.next = self.read(*target) as usize;
            }
            Op::Call => self.call(instruction)?,
            Op::Ret => self.leave(),
            Op::Exit => self.thread.state = State::Exited,
            Op::Trap => return Err(Error::new(ErrorKind::Trap, "the kernel trapped")),
            Op::Unsupported => return Err(unsupported(instruction)),
            Op::Bar
            | Op::WarpSync
            | Op::Shfl
            | Op::Vote
            | Op::Match
            | Op::Redux
            | Op::Elect
            | Op::Activemask => {
                self.thread.operands = self.operands(instruction);
                self.thread.state = State::Converging;
            }
            Op::Mov if outputs.len() == 1 && inputs.len() == 1 => {
                self.thread.write(outputs[0], self.read(inputs[0]))
            }
            Op::Mov => {
                let part = |count: usize| {
                    Type::Unsigned((instruction.ty.bits() / count.max(1) as u32) as u8)
                };
                if instruction.name.contains(".v") {
                    return Err(unsupported(instruction));
                }
                let (from, to) = (part(inputs.len()), part(outputs.len()));
                let parts = inputs
                    .iter()
                    .zip(0..)
                    .map(|(&input, at)| from.extend(self.read(input)) << (at * from.bits()));
                let whole = parts.fold(0, |whole, part| whole | part);
                outputs
                    .iter()
                    .zip(0..)
                    .for_each(|(&output, at)| self.thread.write(output, whole >> (at * to.bits())));
            }
            Op::Setp => {
                let results = arithmetic::set_predicates(instruction, self.operands(instruction));
                for (&output, holds) in outputs
                    .iter()
                    .zip(results.ok_or_else(|| unsupported(instruction))?)
                {
                    self.thread.write(output, holds.into());
                }
            }
            op => {
                let operands = self.operands(instruction);
                let (address, space) = (operands[0], instruction.space);
                let value = match op {
                    Op::Cvta if instruction.has(Modifier::To) => {
                        Some(address.wrapping_sub(window(space)))
                    }
                    Op::Cvta => Some(address.wrapping_add(window(space))),
                    Op::Isspacep if space == Space::Const => None,
                    Op::Isspacep => Some((split(address).0 == space).into()),
                    _ => arithmetic::compute(instruction, operands, &mut self.thread.carry),
                };
                let (value, &output) = value
                    .zip(outputs.first())
                    .ok_or_else(|| unsupported(instruction))?;
                self.thread.write(output, value);
            }
        }
        Ok(())
    }

    /// The bytes of an argument or result, which is in a register or in the frame.
    fn take(&self, operand: Operand, bytes: usize) -> Vec<u8> {
        let value = self.read(operand);
        let mut taken = match operand {
            Operand::Frame(_) => self
                .thread
                .local
                .iter()
                .skip(value as usize)
                .take(bytes)
                .copied()
                .collect(),
            _ => value.to_le_bytes().to_vec(),
        };
        taken.resize(bytes, 0);
        taken
    }

    fn put(&mut self, operand: Operand, bytes: &[u8]) {
        if let Operand::Frame(_) = operand {
            let start = self.read(operand) as usize;
            self.thread
                .local
                .iter_mut()
                .skip(start)
                .zip(bytes)
                .for_each(|(to, from)| *to = *from);
        }
        self.thread.write(operand, little_endian(bytes));
    }

    fn call(&mut self, instruction: &Instruction) -> Result<()> {
        let module = self.grid.module;
        let index = module.function_at(self.input(instruction, 0));
        let index = index.ok_or_else(|| {
            Error::new(
                ErrorKind::OutOfBounds,
                "the call's target is not a function",
            )
        })?;
        let function = &module.functions[index];
        if (function.parameters.len() + 1, function.results.len())
            != (instruction.inputs.len(), instruction.outputs.len())
        {
            return Err(Error::new(
                ErrorKind::Syntax,
                format!("the call does not match `{}`", function.name),
            ));
        }
        let args = instruction.inputs[1..].iter().zip(&function.parameters);
        let args: Vec<Vec<u8>> = args
            .map(|(&arg, &(_, bytes))| self.take(arg, bytes))
            .collect();
        if function.code.is_empty() {
            let result: u64 = match &*function.name {
                "vprintf" => 0,
                "__assertfail" => return Err(Error::new(ErrorKind::Trap, "an assertion failed")),
                name => {
                    let message = format!("`{name}` is not defined");
                    return Err(Error::new(ErrorKind::Unsupported, message));
                }
            };
            for (&output, &(_, bytes)) in instruction.outputs.iter().zip(&function.results) {
                self.put(output, &result.to_le_bytes()[..bytes.min(8)]);
            }
        } else if self.thread.callers.len() == MAX_CALL_DEPTH {
            return Err(Error::new(ErrorKind::OutOfBounds, "the stack overflowed"));
        } else {
            self.thread
                .callers
                .push((self.thread.frame, self.thread.next));
            self.thread.enter(self.grid, index);
            function
                .parameters
                .iter()
                .zip(&args)
                .for_each(|(&(parameter, _), bytes)| self.put(parameter, bytes));
        }
        Ok(())
    }

    fn leave(&mut self) {
        let Some((caller, next)) = self.thread.callers.pop() else {
            self.thread.state = State::Exited;
            return;
        };
        let (module, frame) = (self.grid.module, self.thread.frame);
        let results = module.functions[frame.function].results.iter();
        let results: Vec<Vec<u8>> = results
            .map(|&(result, bytes)| self.take(result, bytes))
            .collect();
        self.thread.registers.truncate(frame.registers);
        self.thread.local.truncate(frame.local);
        (self.thread.frame, self.thread.next) = (caller, next);
        module.code[next - 1]
            .outputs
            .iter()
            .zip(&results)
            .for_each(|(&output, bytes)| self.put(output, bytes));
    }
}

fn little_endian(bytes: &[u8]) -> u64 {
    bytes
        .iter()
        .take(8)
        .rfold(0, |value, &byte| value << 8 | u64::from(byte))
}
