//! Schedules the threads of a block, and executes its barriers and warp collectives.

use crate::instruction::{Instruction, Modifier, Op};
use crate::launch::{Grid, coordinates, volume};
use crate::thread::{Running, State, Thread, unsupported};
use crate::{Error, ErrorKind, Result, arithmetic};

/// The number of steps for each of its threads after which a block gives way to the others.
const TIME_SLICE: u64 = 4096;

#[derive(Clone, Copy, Default)]
struct Barrier {
    /// The number of warps that have arrived.
    arrived: u64,
    /// The number of threads to wait for, if not all.
    expected: Option<u64>,
}

#[derive(Default)]
pub(crate) struct Block {
    id: [u32; 3],
    threads: Vec<Thread>,
    shared: Vec<u8>,
    barriers: [Barrier; 16],
}

/// The instruction at which `thread` waits.
fn waits_at<'a>(code: &'a [Instruction], thread: &Thread) -> &'a Instruction {
    &code[thread.next - 1]
}

fn lanes(mask: u32) -> impl Iterator<Item = usize> + Clone {
    (0..32).filter(move |lane| mask >> lane & 1 == 1)
}

fn mask_of(warp: &[Thread], holds: impl Fn(&Thread) -> bool) -> u32 {
    warp.iter()
        .rfold(0, |mask, thread| mask << 1 | u32::from(holds(thread)))
}

/// The last input: the member mask of a collective, or the predicate of `bar.red`.
fn last_operand(code: &[Instruction], thread: &Thread) -> u32 {
    thread.operands[waits_at(code, thread).inputs.len().clamp(1, 4) - 1] as u32
}

impl Block {
    /// Starts the block with this linear index, in the storage of one that has finished.
    pub fn new(grid: &mut Grid, index: usize, finished: Option<Self>) -> Self {
        let mut block = finished.unwrap_or_default();
        block.id = coordinates(index, grid.launch.grid);
        block.barriers = Default::default();
        block.shared.resize(
            grid.entry.shared_bytes as usize + grid.launch.shared_bytes as usize,
            0,
        );
        grid.random.fill(&mut block.shared);
        block
            .threads
            .resize_with(volume(grid.launch.block), Thread::default);
        block
            .threads
            .iter_mut()
            .enumerate()
            .for_each(|(index, thread)| thread.start(grid, index));
        block
    }

    /// Runs for one time slice, and says whether the block has finished.
    pub fn run(&mut self, grid: &mut Grid) -> Result<bool> {
        let code = &grid.module.code;
        let end = grid.steps + TIME_SLICE * self.threads.len().min(64) as u64 * 4;
        while grid.steps < end {
            for index in grid.order(self.threads.len()) {
                let thread = &mut self.threads[index];
                if thread.state == State::Ready {
                    Running {
                        grid,
                        block: self.id,
                        shared: &mut self.shared,
                        thread,
                    }
                    .run()?;
                }
            }
            let Some(live) = self
                .threads
                .iter()
                .position(|thread| thread.state != State::Exited)
            else {
                return Ok(true);
            };
            let result = self.release(code).and_then(|()| {
                match self
                    .threads
                    .iter()
                    .any(|thread| thread.state == State::Ready)
                {
                    true => Ok(()),
                    false => Err(self.deadlock(code, live)),
                }
            });
            let place = |error: &Error| {
                format!(
                    "{}, in `{}`, block {:?}",
                    error.message, grid.entry.name, self.id
                )
            };
            result.map_err(|error| Error {
                message: place(&error),
                ..error
            })?;
        }
        Ok(false)
    }

    fn deadlock(&self, code: &[Instruction], first: usize) -> Error {
        let live = self
            .threads
            .iter()
            .filter(|thread| thread.state != State::Exited);
        let lines: std::collections::BTreeSet<u32> =
            live.map(|thread| waits_at(code, thread).line).collect();
        Error::new(
            ErrorKind::Deadlock,
            format!("deadlock: every live thread waits, at lines {lines:?}"),
        )
        .at(waits_at(code, &self.threads[first]).line)
    }

    /// Completes each collective and barrier that has all its threads.
    fn release(&mut self, code: &[Instruction]) -> Result<()> {
        let warps = self.threads.chunks(32);
        let live = warps
            .filter(|warp| warp.iter().any(|thread| thread.state != State::Exited))
            .count() as u64;
        for start in (0..self.threads.len()).step_by(32) {
            let end = self.threads.len().min(start + 32);
            collectives(code, &mut self.threads[start..end])?;
            if let Some(id) = arrive(code, &mut self.threads[start..end], &mut self.barriers)? {
                self.complete(code, id, live);
            }
        }
        (0..16).for_each(|id| self.complete(code, id, live));
        Ok(())
    }

    /// Releases the threads at a barrier, if enough of the `live` warps have arrived.
    fn complete(&mut self, code: &[Instruction], id: u8, live: u64) {
        let Barrier { arrived, expected } = self.barriers[usize::from(id)];
        if arrived
            < expected
                .map_or(live, |threads| threads.div_ceil(32).min(live))
                .max(1)
        {
            return;
        }
        self.barriers[usize::from(id)] = Barrier::default();
        let waiting = || {
            self.threads
                .iter()
                .filter(|thread| thread.state == State::AtBarrier(id))
        };
        let (all, set) = (
            waiting().count(),
            waiting()
                .filter(|thread| last_operand(code, thread) & 1 == 1)
                .count(),
        );
        for thread in self
            .threads
            .iter_mut()
            .filter(|thread| thread.state == State::AtBarrier(id))
        {
            let instruction = waits_at(code, thread);
            let value = match instruction {
                _ if instruction.has(Modifier::Popc) => set as u64,
                _ if instruction.has(Modifier::And) => (set == all).into(),
                _ => (set > 0).into(),
            };
            instruction
                .outputs
                .iter()
                .for_each(|&output| thread.write(output, value));
            thread.state = State::Ready;
        }
    }
}

/// Lets a warp arrive at a barrier, if all its live threads have reached it. Returns the barrier's id.
fn arrive(
    code: &[Instruction],
    warp: &mut [Thread],
    barriers: &mut [Barrier; 16],
) -> Result<Option<u8>> {
    let live = || warp.iter().filter(|thread| thread.state != State::Exited);
    let reached =
        |thread: &Thread| thread.state == State::Converging && waits_at(code, thread).op == Op::Bar;
    let Some(first) = live().next().filter(|_| live().all(reached)) else {
        return Ok(None);
    };
    let (instruction, id) = (waits_at(code, first), first.operands[0] as u32);
    for other in live()
        .filter(|thread| thread.next != first.next)
        .map(|thread| waits_at(code, thread))
    {
        if instruction.has(Modifier::Aligned) || other.has(Modifier::Aligned) {
            let message = format!(
                "threads of one warp wait at this barrier and at that of line {}",
                other.line
            );
            return Err(Error::new(ErrorKind::DivergentBarrier, message).at(instruction.line));
        }
    }
    if live().any(|thread| thread.operands[0] as u32 != id) {
        return Ok(None);
    }
    let counted = instruction.inputs.len() > 1 + usize::from(instruction.has(Modifier::Red));
    let expected = counted.then_some(first.operands[1] & 0xffff_ffff);
    let Some(barrier) = barriers
        .get_mut(id as usize)
        .filter(|_| expected.is_none_or(|count| count % 32 == 0))
    else {
        let message = "a barrier's id must be below 16, and its count a multiple of 32";
        return Err(Error::new(ErrorKind::OutOfBounds, message).at(instruction.line));
    };
    *barrier = Barrier {
        arrived: barrier.arrived + 1,
        expected,
    };
    for thread in warp
        .iter_mut()
        .filter(|thread| thread.state != State::Exited)
    {
        let continues = waits_at(code, thread).has(Modifier::Arrive);
        thread.state = if continues {
            State::Ready
        } else {
            State::AtBarrier(id as u8)
        };
    }
    Ok(Some(id as u8))
}

/// Executes each collective that all its live members have reached.
fn collectives(code: &[Instruction], warp: &mut [Thread]) -> Result<()> {
    let live = mask_of(warp, |thread| thread.state != State::Exited);
    for lane in 0..warp.len() {
        let thread = &warp[lane];
        if thread.state != State::Converging || waits_at(code, thread).op == Op::Bar {
            continue;
        }
        let (instruction, named) = (waits_at(code, thread), last_operand(code, thread));
        let members = mask_of(warp, |other| {
            other.state == State::Converging
                && match instruction.op {
                    Op::Activemask => other.next == thread.next,
                    _ => {
                        waits_at(code, other).name == instruction.name
                            && last_operand(code, other) == named
                    }
                }
        });
        if instruction.op != Op::Activemask && members != named & live {
            continue;
        }
        for member in lanes(members) {
            let results = collective(instruction, warp, members, member)
                .ok_or_else(|| unsupported(instruction))?;
            let thread = &mut warp[member];
            for (&output, value) in waits_at(code, thread).outputs.iter().zip(results) {
                thread.write(output, value);
            }
            thread.state = State::Ready;
        }
    }
    Ok(())
}

/// The results of a collective for one lane.
fn collective(
    instruction: &Instruction,
    warp: &[Thread],
    members: u32,
    lane: usize,
) -> Option<[u64; 2]> {
    let has = |modifier| instruction.has(modifier);
    let [a, b, c, _] = warp[lane].operands;
    Some(match instruction.op {
        Op::Shfl if instruction.inputs.len() == 4 => {
            let (own, offset, segment) = (lane as i64, b as i64 & 31, c as i64 >> 8 & 31);
            let bound = own & segment | c as i64 & 31 & !segment;
            let from = match () {
                _ if has(Modifier::Up) => own - offset,
                _ if has(Modifier::Down) => own + offset,
                _ if has(Modifier::Bfly) => own ^ offset,
                _ => own & segment | offset & !segment,
            };
            let valid = if has(Modifier::Up) {
                from >= bound
            } else {
                from <= bound
            };
            let from = if valid { from as usize } else { lane };
            // What a lane that does not take part sends is undefined.
            [
                if members >> from & 1 == 1 {
                    warp[from].operands[0]
                } else {
                    0
                },
                valid.into(),
            ]
        }
        Op::Vote if instruction.inputs.len() == 2 => {
            let ballot = members & mask_of(warp, |thread| thread.operands[0] & 1 == 1);
            let value = match () {
                _ if has(Modifier::Ballot) => ballot.into(),
                _ if has(Modifier::All) => (ballot == members).into(),
                _ if has(Modifier::Any) => (ballot != 0).into(),
                _ => (ballot == 0 || ballot == members).into(),
            };
            [value, 0]
        }
        Op::Match => {
            let same = members
                & mask_of(warp, |thread| {
                    instruction.ty.extend(thread.operands[0] ^ a) == 0
                });
            [
                if has(Modifier::Any) || same == members {
                    same.into()
                } else {
                    0
                },
                (same == members).into(),
            ]
        }
        Op::Redux => {
            let mut values = lanes(members).map(|lane| warp[lane].operands[0]);
            let first = values.next()?;
            [
                values.try_fold(first, |total, value| {
                    arithmetic::reduce(instruction, total, value, 0)
                })?,
                0,
            ]
        }
        Op::Elect => [
            members.trailing_zeros().into(),
            (members.trailing_zeros() as usize == lane).into(),
        ],
        Op::Activemask | Op::WarpSync => [members.into(), 0],
        _ => return None,
    })
}
