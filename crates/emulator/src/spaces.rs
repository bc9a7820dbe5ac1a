//! Loads, stores and atomics in each state space.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::{AtomicU8, AtomicU16, AtomicU32, AtomicU64};

use crate::instruction::{Instruction, Modifier, Op, Space};
use crate::launch::Grid;
use crate::memory::Allocation;
use crate::thread::{Running, unsupported};
use crate::{Access, Error, ErrorKind, Result, arithmetic};

// Generic addresses of what is not in global memory. No host address is this large.
pub(crate) const SHARED: u64 = 0x71 << 56;
pub(crate) const LOCAL: u64 = 0x72 << 56;
pub(crate) const PARAMETERS: u64 = 0x73 << 56;
pub(crate) const FUNCTIONS: u64 = 0x74 << 56 | 0x9e37_79b9_0000;

/// The first address of shared memory that a kernel may use, as on an H100.
pub(crate) const SHARED_START: u64 = 1024;

/// The bit of a mark that says that the byte was written. The others hold a line.
const WRITTEN: u32 = 1 << 31;

/// An allocation that a launch has accessed.
pub(crate) struct Region {
    allocation: Arc<Allocation>,
    /// For each byte, the line that wrote it or that loaded it as read-only. Empty if that is not checked.
    marks: Vec<u32>,
}

/// The generic address of address 0 of `space`.
pub(crate) fn window(space: Space) -> u64 {
    match space {
        Space::Shared => SHARED,
        Space::Local => LOCAL,
        _ => 0,
    }
}

/// The space that a generic address is in, and the offset in it.
pub(crate) fn split(address: u64) -> (Space, u64) {
    match address & !0xffff_ffff {
        SHARED => (Space::Shared, address - SHARED),
        LOCAL => (Space::Local, address - LOCAL),
        PARAMETERS => (Space::Param, address - PARAMETERS),
        _ => (Space::Global, address),
    }
}

/// Bytes that are in bounds, and that stay valid while one instruction executes.
#[derive(Clone, Copy)]
struct Place {
    start: *mut u8,
    /// Whether the host or another launch can access them too. If so, they are aligned.
    global: bool,
}

impl Place {
    /// Reads the element `index`, which must be within the bytes.
    fn get(self, index: usize, bytes: u64) -> u64 {
        let at = self.start.wrapping_add(index * bytes as usize);
        // SAFETY: the element is valid for reads, and is aligned if it is global.
        unsafe {
            match (self.global, bytes) {
                (_, 1) => AtomicU8::from_ptr(at).load(Acquire).into(),
                (true, 2) => AtomicU16::from_ptr(at.cast()).load(Acquire).into(),
                (true, 4) => AtomicU32::from_ptr(at.cast()).load(Acquire).into(),
                (true, _) => AtomicU64::from_ptr(at.cast()).load(Acquire),
                (_, 2) => at.cast::<u16>().read_unaligned().into(),
                (_, 4) => at.cast::<u32>().read_unaligned().into(),
                _ => at.cast::<u64>().read_unaligned(),
            }
        }
    }

    /// Writes the element `index`, which must be within the bytes.
    fn set(self, index: usize, bytes: u64, value: u64) {
        let at = self.start.wrapping_add(index * bytes as usize);
        // SAFETY: the element is valid for writes, and is aligned if it is global.
        unsafe {
            match (self.global, bytes) {
                (true, 1) => AtomicU8::from_ptr(at).store(value as u8, Release),
                (true, 2) => AtomicU16::from_ptr(at.cast()).store(value as u16, Release),
                (true, 4) => AtomicU32::from_ptr(at.cast()).store(value as u32, Release),
                (true, _) => AtomicU64::from_ptr(at.cast()).store(value, Release),
                _ => at.copy_from(value.to_le_bytes().as_ptr(), bytes as usize),
            }
        }
    }
}

impl Grid<'_> {
    /// Arbitrary bytes for an access outside every allocation, if the launch allows one.
    fn unallocated_place(&mut self, access: Access) -> Option<Place> {
        let fits = access.bytes <= size_of_val(&self.unallocated) as u64;
        (self.launch.allows_unallocated && fits).then(|| {
            (self.observer)(access);
            // Half of the numbers are small, so that they can serve as indices and counts.
            let mask = [u64::MAX, 0x3f][self.random.usize(..2)];
            self.unallocated.fill_with(|| self.random.u64(..) & mask);
            Place {
                start: self.unallocated.as_mut_ptr().cast(),
                global: false,
            }
        })
    }
}

impl Running<'_, '_> {
    /// Executes `ld`, `st`, `atom`, `red` or `cp.async`.
    pub fn access(&mut self, instruction: &Instruction) -> Result<()> {
        let (ty, space, bytes) = (instruction.ty, instruction.space, instruction.ty.bytes());
        let address = self
            .input(instruction, 0)
            .wrapping_add(self.input(instruction, 1));
        let values = instruction.inputs.len().saturating_sub(2);
        match instruction.op {
            Op::Ld => {
                let place = self.place(
                    instruction,
                    space,
                    address,
                    bytes * instruction.outputs.len() as u64,
                    false,
                )?;
                for (index, &output) in instruction.outputs.iter().enumerate() {
                    self.thread
                        .write(output, ty.extend(place.get(index, bytes)));
                }
            }
            Op::St => {
                let place = self.place(instruction, space, address, bytes * values as u64, true)?;
                (0..values)
                    .for_each(|index| place.set(index, bytes, self.input(instruction, 2 + index)));
            }
            Op::Cp => {
                let from = self
                    .input(instruction, 2)
                    .wrapping_add(self.input(instruction, 3));
                let size = self.input(instruction, 4);
                let copied = if values > 3 {
                    (self.input(instruction, 5) & 0xffff_ffff).min(size)
                } else {
                    size
                };
                let to = self.place(instruction, Space::Shared, address, size, true)?;
                (0..size as usize).for_each(|index| to.set(index, 1, 0));
                if copied > 0 {
                    let from = self.place(instruction, Space::Global, from, copied, false)?;
                    (0..copied as usize).for_each(|index| to.set(index, 1, from.get(index, 1)));
                }
            }
            _ => {
                // Launches on other threads of the host may update the same bytes.
                static ATOMICS: std::sync::Mutex<()> = std::sync::Mutex::new(());
                let count = if instruction.has(Modifier::Cas) {
                    1
                } else {
                    values
                };
                self.place(instruction, space, address, bytes * count as u64, false)?;
                let place = self.place(instruction, space, address, bytes * count as u64, true)?;
                let _exclusive = ATOMICS.lock();
                for index in 0..count {
                    let old = place.get(index, bytes);
                    let new = arithmetic::reduce(
                        instruction,
                        old,
                        self.input(instruction, 2 + index),
                        self.input(instruction, 3),
                    );
                    place.set(index, bytes, new.ok_or_else(|| unsupported(instruction))?);
                    if let Some(&output) = instruction.outputs.get(index) {
                        self.thread.write(output, ty.extend(old));
                    }
                }
            }
        }
        Ok(())
    }

    fn place(
        &mut self,
        instruction: &Instruction,
        space: Space,
        address: u64,
        bytes: u64,
        write: bool,
    ) -> Result<Place> {
        let (space, offset) = match (space, split(address)) {
            (Space::Generic, found) | (Space::Param, found @ (Space::Param, _)) => found,
            // The parameters of functions are in their frames.
            (Space::Param, _) => (Space::Local, address),
            (Space::Shared | Space::Local, (Space::Global, _)) => (space, address & 0xffff_ffff),
            _ => (space, address),
        };
        let fault = |kind, what: &str| {
            Error::new(
                kind,
                format!(
                    "`{}` of {bytes} bytes at {offset:#x} in {space:?} memory is {what}",
                    instruction.name
                ),
            )
        };
        if offset & (bytes.next_power_of_two() - 1) != 0 {
            return Err(fault(ErrorKind::Misaligned, "misaligned"));
        }
        let within = |memory: &mut [u8], offset: u64| {
            let start = memory
                .get_mut(offset as usize..)?
                .get_mut(..bytes as usize)?
                .as_mut_ptr();
            Some(Place {
                start,
                global: false,
            })
        };
        let place = match space {
            Space::Shared => within(self.shared, offset.wrapping_sub(SHARED_START)),
            Space::Local => within(&mut self.thread.local, offset),
            Space::Param => within(&mut self.grid.parameters, offset).filter(|_| !write),
            _ => self.global(instruction, offset, bytes, write)?,
        };
        place.ok_or_else(|| fault(ErrorKind::OutOfBounds, "out of bounds"))
    }

    fn global(
        &mut self,
        instruction: &Instruction,
        address: u64,
        bytes: u64,
        write: bool,
    ) -> Result<Option<Place>> {
        let (grid, line) = (&mut *self.grid, instruction.line);
        let holds = |region: &Region| {
            region.allocation.start <= address
                && address.saturating_add(bytes) <= region.allocation.end
        };
        let access = Access {
            block: self.block,
            thread: self.thread.id,
            address,
            bytes,
            write,
            line,
        };
        let index = match grid.regions.iter().position(holds) {
            Some(index) => index,
            None => {
                let Some(allocation) = grid.module.memory.find(address, bytes) else {
                    return Ok(grid.unallocated_place(access));
                };
                let checked = grid.entry.has_read_only_loads && grid.launch.checks_read_only;
                let marks = vec![
                    0;
                    if checked {
                        (allocation.end - allocation.start) as usize
                    } else {
                        0
                    }
                ];
                grid.regions.push(Region { allocation, marks });
                grid.regions.len() - 1
            }
        };
        let Region { allocation, marks } = &mut grid.regions[index];
        if !marks.is_empty()
            && (write || instruction.has(Modifier::ReadOnly) || instruction.space == Space::Const)
        {
            for mark in &mut marks[(address - allocation.start) as usize..][..bytes as usize] {
                if *mark != 0 && (*mark & WRITTEN != 0) != write {
                    let (store, load) = if write {
                        (line, *mark)
                    } else {
                        (*mark & !WRITTEN, line)
                    };
                    let message = format!(
                        "line {store} writes {address:#x}, which line {load} loads as read-only"
                    );
                    return Err(Error::new(ErrorKind::ReadOnlyWritten, message));
                }
                *mark = if write { line | WRITTEN } else { line };
            }
        }
        (grid.observer)(access);
        Ok(Some(Place {
            start: address as *mut u8,
            global: true,
        }))
    }
}
