//! Runs the blocks of a grid.

use std::collections::VecDeque;

use crate::block::Block;
use crate::spaces::Region;
use crate::{Entry, Error, ErrorKind, Module, Result};

/// The most threads that are started and unfinished. Blocks overlap only when one runs for long.
const RESIDENT_THREADS: usize = 1 << 16;

/// The shape, arguments and schedule of one launch.
#[derive(Clone, Debug)]
pub struct Launch {
    /// The number of blocks in each dimension.
    pub grid: [u32; 3],
    /// The number of threads of a block in each dimension.
    pub block: [u32; 3],
    /// The size of dynamic shared memory.
    pub shared_bytes: u32,
    /// The bytes of each argument.
    pub args: Vec<Vec<u8>>,
    /// Chooses the order of blocks and threads, and what uninitialised memory holds. With 0 they run in
    /// ascending order, and with 1 in descending order.
    pub seed: u64,
    /// The most instructions that all threads together may execute.
    pub step_limit: u64,
    /// Whether [`ErrorKind::ReadOnlyWritten`] is reported.
    pub checks_read_only: bool,
    /// Whether a global access outside every allocation is allowed. It is observed like any other. A
    /// load then gives arbitrary bytes, and a store is dropped.
    pub allows_unallocated: bool,
}

impl Launch {
    /// A launch with no arguments, seed 0 and a limit of 2^28 steps.
    pub fn new(grid: [u32; 3], block: [u32; 3]) -> Self {
        Self {
            grid,
            block,
            shared_bytes: 0,
            args: Vec::new(),
            seed: 0,
            step_limit: 1 << 28,
            checks_read_only: true,
            allows_unallocated: false,
        }
    }

    /// Adds an argument.
    pub fn arg(mut self, bytes: impl AsRef<[u8]>) -> Self {
        self.args.push(bytes.as_ref().to_vec());
        self
    }

    /// Sets the size of dynamic shared memory.
    pub fn shared_bytes(self, shared_bytes: u32) -> Self {
        Self {
            shared_bytes,
            ..self
        }
    }

    /// Sets the seed.
    pub fn seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }
}

/// One access to global or constant memory. A vector is one access, and an atomic is a read and a write.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Access {
    /// `%ctaid`.
    pub block: [u32; 3],
    /// `%tid`.
    pub thread: [u32; 3],
    /// The first byte.
    pub address: u64,
    /// The number of bytes.
    pub bytes: u64,
    /// Whether it is a write.
    pub write: bool,
    /// The line of the instruction in the PTX text.
    pub line: u32,
}

/// What the blocks of a launch share.
pub(crate) struct Grid<'a> {
    pub module: &'a Module,
    pub entry: &'a Entry,
    pub launch: &'a Launch,
    pub observer: &'a mut dyn FnMut(Access),
    pub parameters: Vec<u8>,
    /// The allocations that have been accessed.
    pub regions: Vec<Region>,
    /// The memory in which cooperative groups keep the barrier of the grid.
    pub workspace: std::cell::OnceCell<u64>,
    /// What an access outside every allocation reads or writes.
    pub unallocated: [u64; 8],
    pub steps: u64,
    pub random: fastrand::Rng,
}

impl Grid<'_> {
    /// The numbers below `count`, in the order that the seed chooses.
    pub fn order(&mut self, count: usize) -> Vec<usize> {
        let mut order: Vec<usize> = (0..count).collect();
        match self.launch.seed {
            0 => {}
            1 => order.reverse(),
            _ => self.random.shuffle(&mut order),
        }
        order
    }

    fn run(&mut self) -> Result<()> {
        let mut pending = self.order(volume(self.launch.grid)).into_iter();
        let (mut resident, mut finished) = (VecDeque::new(), None);
        loop {
            let has_room = resident.len() * volume(self.launch.block) < RESIDENT_THREADS;
            let started = has_room.then(|| pending.next()).flatten();
            let started = started.map(|index| Block::new(self, index, finished.take()));
            let Some(mut block) = started.or_else(|| resident.pop_front()) else {
                return Ok(());
            };
            if block.run(self)? {
                finished = Some(block);
            } else {
                resident.push_back(block);
            }
        }
    }
}

impl Drop for Grid<'_> {
    fn drop(&mut self) {
        if let Some(&address) = self.workspace.get() {
            self.module.memory.free(address);
        }
    }
}

pub(crate) fn volume(shape: [u32; 3]) -> usize {
    shape.iter().map(|&size| size as usize).product()
}

/// The coordinates of the element of `shape` that has this linear index.
pub(crate) fn coordinates(index: usize, shape: [u32; 3]) -> [u32; 3] {
    let [x, y, _] = shape.map(|size| size as usize);
    [index % x, index / x % y, index / x / y].map(|coordinate| coordinate as u32)
}

impl Entry {
    /// The most threads that a block may have.
    pub fn max_threads(&self) -> u32 {
        let bound = self
            .directives
            .get(".reqntid")
            .or(self.directives.get(".maxntid"));
        bound.map_or(1024, |sizes| sizes.iter().product::<u32>().min(1024))
    }

    /// Checks the shape and the sizes of the arguments.
    pub fn check(&self, launch: &Launch) -> Result<()> {
        let refuse = |why: String| {
            Err(Error::new(
                ErrorKind::InvalidLaunch,
                format!("`{}` {why}", self.name),
            ))
        };
        let (grid, block) = (launch.grid, launch.block);
        let required = self
            .directives
            .get(".reqntid")
            .map(|sizes| [0, 1, 2].map(|at| *sizes.get(at).unwrap_or(&1)));
        let within = |shape: [u32; 3], limits: [u32; 3]| {
            (0..3).all(|at| (1..=limits[at]).contains(&shape[at]))
        };
        if !within(grid, [i32::MAX as u32, 65535, 65535]) {
            return refuse(format!("cannot have a grid of {grid:?}"));
        }
        if !within(block, [1024, 1024, 64])
            || volume(block) > self.max_threads() as usize
            || required.is_some_and(|required| required != block)
        {
            return refuse(format!("cannot have blocks of {block:?}"));
        }
        let sizes: Vec<usize> = self
            .parameters
            .iter()
            .map(|parameter| parameter.bytes)
            .collect();
        let given: Vec<usize> = launch.args.iter().map(Vec::len).collect();
        if sizes != given {
            return refuse(format!(
                "takes arguments of {sizes:?} bytes, and was given {given:?}"
            ));
        }
        Ok(())
    }
}

impl Module {
    /// Runs the kernel `name` to its end, and returns the number of instructions that it executed.
    pub fn launch(&self, name: &str, launch: &Launch) -> Result<u64> {
        self.launch_observed(name, launch, &mut |_: Access| {})
    }

    /// As [`launch`](Self::launch), and calls `observer` for each access to global memory.
    pub fn launch_observed(
        &self,
        name: &str,
        launch: &Launch,
        observer: &mut dyn FnMut(Access),
    ) -> Result<u64> {
        let missing = || {
            Error::new(
                ErrorKind::InvalidLaunch,
                format!("there is no entry `{name}`"),
            )
        };
        let entry = self.entry(name).ok_or_else(missing)?;
        entry.check(launch)?;
        let mut parameters = vec![0; entry.parameter_bytes()];
        for (parameter, bytes) in entry.parameters.iter().zip(&launch.args) {
            parameters[parameter.offset..][..bytes.len()].copy_from_slice(bytes);
        }
        let mut grid = Grid {
            module: self,
            entry,
            launch,
            observer,
            parameters,
            regions: Vec::new(),
            workspace: Default::default(),
            unallocated: [0; 8],
            steps: 0,
            random: fastrand::Rng::with_seed(launch.seed),
        };
        grid.run()?;
        Ok(grid.steps)
    }
}
