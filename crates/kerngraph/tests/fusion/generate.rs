//! Makes a random program of the generated kernels, and the inputs of its runs.

use anyhow::Result;
use fastrand::Rng;
use kerngraph::*;

use crate::kernels::{Index, Operation, Pattern, Walk};
use crate::rig::{Rig, launch};

/// The arrays that are buffers. Two slots follow them.
const BUFFERS: usize = 4;
const ARRAYS: usize = BUFFERS + 2;
/// How far into its array a range may start.
const SLACK: usize = 2;
const MOST_DEPTH: usize = 2;

pub struct Program {
    pub graph: Graph,
    /// All memory that outlives a run, except `counts`.
    pub buffers: Vec<Buffer<u32>>,
    pub counts: Buffer<u64>,
    params: Params,
    slots: [Slot<u32>; 2],
    len: usize,
    blocks: usize,
}

#[derive(Clone, Copy)]
struct Params {
    shift: Param<u32>,
    start: Param<u32>,
    n: Param<u32>,
    blocks: Param<u32>,
    trips: Param<u32>,
}

/// The shape that most launches of a part of a program have.
#[derive(Clone, Copy)]
enum Grid {
    Line,
    /// The same, with a number of blocks that is a parameter.
    VariableLine,
    Plane,
    /// Each launch picks its own number of threads.
    OneBlock,
}

struct Generator<'a> {
    rig: &'a Rig,
    rng: Rng,
    program: &'a Program,
    threads: usize,
    arrays: Vec<View<u32>>,
    /// Out of 16 launches, how many have indices or ranges that are not the plainest.
    irregular: u8,
    /// The trip indices of the loops around the next step.
    trips: Vec<View<u64>>,
    is_rotating: bool,
    depth: usize,
    /// The array that was written last.
    latest: usize,
}

impl Program {
    pub fn new(rig: &Rig, seed: u64) -> Result<Self> {
        let mut rng = Rng::with_seed(seed);
        let grid = match rng.u8(..10) {
            0..4 => Grid::Line,
            4 => Grid::VariableLine,
            5 => Grid::Plane,
            _ => Grid::OneBlock,
        };
        // The emulator is slow. On a GPU, the largest grids take more than one wave.
        let (blocks, threads) = match (rig.device.is_reference(), rng.usize(..4), rng.usize(..4)) {
            (true, blocks, threads) => ([2, 2, 4, 6][blocks], [8, 16, 32, 48][threads]),
            (false, blocks, threads) => ([2, 14, 150, 1200][blocks], [32, 64, 96, 256][threads]),
        };
        let covered = match grid {
            Grid::OneBlock => threads,
            _ => blocks * threads,
        };
        let len = [covered, covered, covered - 3, covered * 5 / 8, 2 * covered][rng.usize(..5)];

        let mut graph = Graph::new(&format!("seed {seed}"));
        let params = Params {
            shift: graph.param_in("shift", 0..=300, 0),
            start: graph.param_in("start", 0..=SLACK as u32, 0),
            n: graph.param_in("n", 0..=len as u32, len as u32),
            blocks: graph.param_in("blocks", 0..=blocks as u32, blocks as u32),
            trips: graph.param_in("trips", 0..=5, 3),
        };
        let slots = ["s0", "s1"].map(|name| graph.slot(name, len + SLACK));
        let mut lens = vec![len + SLACK; BUFFERS];
        lens.extend([2 * (len + 4 * SLACK), MOST_DEPTH + 1]);
        let buffers = (lens.iter().zip(["b0", "b1", "b2", "b3", "pool", "words"]))
            .map(|(&len, name)| Ok(rig.device.zeros(len)?.named(name)));
        let mut program = Self {
            graph: Graph::new("unused"),
            buffers: buffers.collect::<Result<_>>()?,
            counts: rig.device.zeros(MOST_DEPTH + 1)?.named("counts"),
            params,
            slots,
            len,
            blocks,
        };
        let whole = program.buffers[..BUFFERS].iter().map(|it| View::clone(it));
        let mut generator = Generator {
            rig,
            program: &program,
            threads,
            arrays: (whole.chain(program.slots.iter().map(|it| View::clone(it)))).collect(),
            irregular: [1, 3, 6, 12][rng.usize(..4)],
            rng,
            trips: Vec::new(),
            is_rotating: false,
            depth: 0,
            latest: 0,
        };
        let count = generator.rng.usize(2..=6);
        (0..count).for_each(|_| generator.step(&mut graph, grid));
        program.graph = graph;
        Ok(program)
    }

    /// Gives all memory its first contents.
    pub fn reset(&self, seed: u64) -> Result<()> {
        let mut rng = Rng::with_seed(seed);
        for buffer in &self.buffers {
            let floats = (0..buffer.len()).map(|_| (1.0 + rng.f32()).to_bits());
            buffer.upload(&Vec::from_iter(floats))?;
        }
        Ok(self.counts.upload(&[0; MOST_DEPTH + 1])?)
    }

    /// Binds the slots to the two halves of their pool, in either order and at any offset.
    pub fn bind(&self, executable: &mut Executable, rng: &mut Rng) -> Result<String> {
        let (pool, first) = (&self.buffers[BUFFERS], rng.usize(..2));
        let starts = [first, 1 - first].map(|half| half * pool.len() / 2 + rng.usize(..=SLACK));
        for (slot, start) in self.slots.iter().zip(starts) {
            executable.bind(slot, &pool.slice(start..start + self.len + SLACK))?;
        }
        Ok(format!("slots at {starts:?}"))
    }

    /// Changes one input, and says how.
    pub fn change(&self, executable: &mut Executable, rng: &mut Rng) -> Result<String> {
        let params = self.params;
        let (name, param, value) = match rng.u8(..7) {
            0 | 1 => ("shift", params.shift, [0, 1, 32, 257][rng.usize(..4)]),
            2 => ("start", params.start, rng.u32(..=SLACK as u32)),
            3 => ("n", params.n, rng.u32(..=self.len as u32)),
            4 => ("blocks", params.blocks, rng.u32(..=self.blocks as u32)),
            5 => ("trips", params.trips, rng.u32(..=5)),
            _ => return self.bind(executable, rng),
        };
        executable.set(param, value)?;
        Ok(format!("{name} = {value}"))
    }
}

impl Generator<'_> {
    fn is_irregular(&mut self) -> bool {
        self.rng.u8(..16) < self.irregular
    }

    fn shape(&mut self, grid: Grid) -> Shape {
        let (blocks, threads) = (self.program.blocks, self.threads);
        match grid {
            Grid::Line => Shape::blocks(blocks, threads),
            Grid::VariableLine => Shape::blocks(self.program.params.blocks, threads),
            Grid::Plane => Shape::blocks((2, blocks / 2), (threads / 4, 4)),
            Grid::OneBlock => {
                let sizes = [threads, threads, threads, threads / 2, 1, 33];
                Shape::blocks(1, sizes[self.rng.usize(..sizes.len())])
            }
        }
    }

    fn range(&mut self, array: usize) -> View<u32> {
        let start: Size = match (self.is_irregular(), self.rng.u8(..4)) {
            (true, 0) => self.rng.usize(1..=SLACK).into(),
            (true, 1) => self.program.params.start.into(),
            _ => 0.into(),
        };
        self.arrays[array].slice(start.clone()..start + self.program.len)
    }

    fn other_array(&mut self, than: usize) -> usize {
        (than + self.rng.usize(1..ARRAYS)) % ARRAYS
    }

    fn kernel(&mut self, grid: Grid, wanted: impl Fn(&Pattern) -> bool) -> (Pattern, Kernel) {
        let is_irregular = self.is_irregular();
        let is_plain = |it: &Pattern| {
            let is_own = !matches!(
                it.walk,
                Walk::Adjacent | Walk::BlockStride | Walk::ThreadReturns
            );
            is_own && it.reads == Index::Same && it.writes == Index::Same
        };
        let suits = |(it, _): &&(Pattern, Kernel)| {
            (it.walk == Walk::Plane || !matches!(grid, Grid::Plane))
                && (is_irregular || is_plain(it))
                && wanted(it)
        };
        let all = Vec::from_iter(self.rig.generated.iter().filter(suits));
        all[self.rng.usize(..all.len())].clone()
    }

    fn call(&mut self, g: &mut Graph, grid: Grid, kernel: &Kernel, [out, a, b]: [&View<u32>; 3]) {
        let params = self.program.params;
        let n: Operand<u32> = match self.rng.u8(..6) {
            0 => params.n.into(),
            _ => (self.program.len as u32).into(),
        };
        let shift: Operand<u32> = match self.rng.u8(..4) {
            0 => self.rng.u32(..3).into(),
            _ => params.shift.into(),
        };
        let args = (update(out), read(a), read(b), n, shift, self.rng.u32(..4));
        launch(g, kernel, self.shape(grid), args);
    }

    /// A launch that mostly reads what the step before it has written.
    fn launch(&mut self, g: &mut Graph, grid: Grid, wanted: impl Fn(&Pattern) -> bool) {
        let (pattern, kernel) = self.kernel(grid, wanted);
        let from = match self.rng.u8(..4) {
            0 => self.rng.usize(..ARRAYS),
            _ => self.latest,
        };
        let in_place = pattern.works_in_place() && self.rng.u8(..3) == 0;
        let to = if in_place {
            from
        } else {
            self.other_array(from)
        };
        let (out, second) = (self.range(to), self.other_array(to));
        let a = if in_place {
            out.clone()
        } else {
            self.range(from)
        };
        let b = self.range(second);
        self.call(g, grid, &kernel, [&out, &a, &b]);
        self.latest = to;
    }

    fn transfer(&mut self, g: &mut Graph) {
        let to = self.other_array(self.latest);
        let (out, from) = (self.range(to), self.range(self.latest));
        let (len, value) = (self.program.len, (1.0 + self.rng.f32()).to_bits());
        match self.rng.u8(..8) {
            0 | 1 => g.fill(&out, value),
            2 => g.fill(&out.cast::<u16>(), 0x3f80 | value as u16 & 0x7f),
            3 => g.fill(&out.cast::<u8>().slice(1..len), 0x3f),
            4 => g.copy(
                &out.cast::<u8>().slice(1..len),
                &from.cast::<u8>().slice(2..len + 1),
            ),
            _ => g.copy(&out, &from),
        };
        self.latest = to;
    }

    fn through_a_temporary(&mut self, g: &mut Graph, grid: Grid) {
        let (temporary, to) = (g.temp("t", self.program.len), self.other_array(self.latest));
        let (from, out) = (self.range(self.latest), self.range(to));
        g.fill(&temporary, 1.5_f32.to_bits());
        for ranges in [[&temporary, &from, &from], [&out, &temporary, &from]] {
            let (_, kernel) = self.kernel(grid, |_| true);
            self.call(g, grid, &kernel, ranges);
        }
        self.latest = to;
    }

    fn note(&mut self, g: &mut Graph, grid: Grid, number: &View<u64>) {
        let args = (
            update(&self.range(self.latest)),
            read(number),
            self.program.len as u32,
        );
        self.rig.launch(g, "note_trip", self.shape(grid), args);
    }

    fn step(&mut self, g: &mut Graph, grid: Grid) {
        let is_one_block = matches!(grid, Grid::OneBlock);
        let regions = match self.depth {
            MOST_DEPTH => 0,
            depth if is_one_block => 10 / (1 + depth as u8),
            _ => 5,
        };
        match self.rng.u8(..18 + regions) {
            0..10 => self.launch(g, grid, |_| true),
            10 | 11 => {
                self.launch(g, grid, |it| it.operation == Operation::Product);
                self.launch(g, grid, |it| it.operation == Operation::Sum);
            }
            12..15 => self.transfer(g),
            15 => self.through_a_temporary(g, grid),
            16 | 17 if !self.trips.is_empty() => {
                let trip = self.trips[self.rng.usize(..self.trips.len())].clone();
                self.note(g, grid, &trip);
            }
            16 | 17 => self.launch(g, Grid::OneBlock, |_| true),
            _ => {
                let stays = self.rng.u8(..5) > 0;
                let grid = if stays { grid } else { Grid::OneBlock };
                self.depth += 1;
                match self.rng.u8(..if is_one_block { 4 } else { 7 }) {
                    0 => self.branch(g, grid),
                    kind => self.repeat(g, grid, kind < 3),
                }
                self.depth -= 1;
            }
        }
    }

    fn body(&mut self, g: &mut Graph, grid: Grid) {
        (0..self.rng.usize(1..=3)).for_each(|_| self.step(g, grid));
    }

    fn scalar_shape(&mut self) -> Shape {
        Shape::blocks(1, [1, 1, self.threads][self.rng.usize(..3)])
    }

    /// The condition of a region at this depth, which gets a value below `modulus`.
    fn decide(&mut self, g: &mut Graph, modulus: u32) -> View<u32> {
        let word = self.program.buffers[BUFFERS + 1].at(self.depth);
        let from = self.arrays[self.latest].at(self.rng.usize(..self.program.len));
        let args = (write(&word), read(&from), modulus);
        self.rig.launch(g, "decide", self.scalar_shape(), args);
        word
    }

    fn branch(&mut self, g: &mut Graph, grid: Grid) {
        let word = self.decide(g, 4);
        let (region, arms) = match self.rng.u8(..3) {
            0 => (Region::If(word.gt(0)), 1),
            1 => (Region::If(word.lt(2)), 2),
            _ => (Region::Switch((&word).into()), 3),
        };
        g.begin(region);
        for arm in 0..arms {
            if arm > 0 {
                g.next_arm();
            }
            // An arm that changes the condition must not start another.
            if self.rng.u8(..3) == 0 {
                g.fill(&word, self.rng.u32(..4));
            }
            self.body(g, grid);
        }
        g.end();
    }

    fn repeat(&mut self, g: &mut Graph, grid: Grid, is_tested: bool) {
        let limit: Size = match self.rng.u8(..4) {
            0 => self.program.params.trips.into(),
            _ => self.rng.usize(1..=[12, 4][self.depth - 1]).into(),
        };
        let word = is_tested.then(|| self.decide(g, 6));
        let mut how = match (&word, self.rng.u8(..4)) {
            (None, _) => Loop::times(limit),
            (Some(word), 0) => Loop::do_while(word),
            (Some(word), 1) => Loop::while_(word.gt(0)).max_trips(limit),
            (Some(word), _) => Loop::while_(word),
        };
        let was_rotating = self.is_rotating;
        if !was_rotating && self.rng.u8(..3) == 0 {
            let members = Vec::from_iter(&self.arrays[..self.rng.usize(2..=3)]);
            (how, self.is_rotating) = (how.rotate(&members), true);
        }
        let count = (self.rng.u8(..3) == 0).then(|| self.program.counts.at(self.depth));
        if let Some(count) = &count {
            how = how.count_into(count);
        }
        g.repeat(how, |g| {
            let (outer, counts_first) = (self.trips.len(), self.rng.bool());
            (self.trips).extend(self.rng.bool().then(|| g.trip_index()));
            for is_first in [true, false] {
                if let Some(word) = word.as_ref().filter(|_| is_first == counts_first) {
                    (self.rig).launch(g, "count_down", self.scalar_shape(), update(word));
                }
                if is_first {
                    self.body(g, grid);
                }
            }
            self.trips.truncate(outer);
        });
        self.is_rotating = was_rotating;
        count.iter().for_each(|count| self.note(g, grid, count));
    }
}
