//! An ordinary graph as kerngraph runs it and as the baseline does, and the check of their results.

use anyhow::{Result, ensure};
use bytemuck::cast_slice;
use kerngraph::{Arg, Buffer, Executable, Graph, Kernel, Loop, Module, Shape, read, update, write};

use super::corpus::{Ordinary, Structure};
use super::kernels::Launch;
use crate::baseline::{Baseline, Library};
use crate::setup::{Ours, THREADS};

/// The most work kernels between a reset and a check. Rounding errors grow with the field's values,
/// and up to here they stay well within the quarter that the check allows.
pub const MAX_KERNELS: u32 = 1000;

/// What `summarize_field` makes of a field.
pub type Summary = [u64; 3];

/// One way to run a graph.
pub trait Side {
    /// Gives the field its first values. A loop keeps its place in its schedule.
    fn reset(&mut self) -> Result<()>;

    /// Runs the graph once, and waits for it.
    fn run(&mut self) -> Result<()>;

    /// Call it once after each reset.
    fn summary(&mut self) -> Result<Summary>;

    /// Whether its plan neither has fused kernels nor says why not.
    fn may_yet_fuse(&self) -> bool {
        false
    }
}

/// Checks results that should all be the same.
#[derive(Default)]
pub struct Checker {
    first: Option<Summary>,
}

impl Checker {
    /// Checks that exactly this many kernels have reached every element since the reset, and that the
    /// field has the same bits as at the first check, whichever side that was of.
    pub fn check(&mut self, summary: Summary, kernels: u32) -> Result<()> {
        let [min, max] = [!summary[0], summary[1]].map(|bits| f32::from_bits(bits as u32));
        let expected = kernels as f32..kernels as f32 + 1.0;
        ensure!(
            expected.contains(&min) && expected.contains(&max),
            "wrong result: the elements are from {min} to {max}, not in {expected:?}"
        );
        let first = *self.first.get_or_insert(summary);
        ensure!(
            summary == first,
            "wrong result: the field's summary is {summary:x?}, and the baseline's first was {first:x?}"
        );
        Ok(())
    }
}

/// The grid of the kernels that reset and summarize.
fn check_blocks(launch: &Launch) -> u32 {
    launch.elements.div_ceil(THREADS as u32).min(1024)
}

/// The class `Ordinary` of `cuda/ordinary.cu`.
pub struct PlainSide<'a>(Baseline<'a>);

impl<'a> PlainSide<'a> {
    pub fn new(library: &'a Library, graph: Ordinary, launch: &Launch) -> Result<Self> {
        let structure = match graph.structure {
            Structure::Chain { kernels } => [0, kernels],
            Structure::Branches { decisions } => [1, decisions],
            Structure::Loop { kernels, .. } => [2, kernels],
            Structure::RotatingLoop { .. } => [3, 1],
        };
        let counts = [
            launch.elements,
            launch.tables.len() as u32,
            check_blocks(launch),
        ];
        let settings = [&structure[..], &counts, &launch.grid, &launch.block].concat();
        let mut inputs = vec![
            cast_slice(&settings),
            graph.kernel.name.as_bytes(),
            cast_slice(&launch.sizes),
            cast_slice(graph.structure.schedule()),
        ];
        inputs.extend(launch.tables.iter().map(|table| cast_slice(table)));
        // SAFETY: these are the class's inputs, and the settings say how many tables follow.
        Ok(Self(unsafe { library.open("Ordinary", &inputs) }?))
    }
}

impl Side for PlainSide<'_> {
    fn reset(&mut self) -> Result<()> {
        self.0.run(1)
    }

    fn run(&mut self) -> Result<()> {
        self.0.run(0)
    }

    fn summary(&mut self) -> Result<Summary> {
        Ok(self.0.read(0, 3)?[..].try_into()?)
    }
}

/// The kernels of one graph.
pub struct Kernels {
    pub work: Kernel,
    pub another_trip: Kernel,
    pub takes_branch: Kernel,
    pub reset: Kernel,
    pub summarize: Kernel,
}

impl Kernels {
    pub fn new(module: &Module, graph: Ordinary) -> Result<Self> {
        Ok(Self {
            work: module.kernel(graph.kernel.name)?,
            another_trip: module.kernel("store_another_trip")?,
            takes_branch: module.kernel("store_takes_branch")?,
            reset: module.kernel("reset_field")?,
            summarize: module.kernel("summarize_field")?,
        })
    }
}

pub struct KerngraphSide {
    pub executable: Executable,
    reset: Executable,
    summarize: Executable,
    summary: Buffer<u64>,
}

impl KerngraphSide {
    pub fn new(ours: &Ours, kernels: &Kernels, graph: Ordinary, launch: &Launch) -> Result<Self> {
        let x = ours.device.zeros(launch.elements as usize)?.named("x");
        let summary = ours.device.zeros::<u64>(3)?;
        let shape = || Shape::blocks(check_blocks(launch) as usize, THREADS);
        let (mut reset, mut summarize) = (Graph::new("reset"), Graph::new("summarize"));
        let n = launch.elements as i32;
        // SAFETY: each touches the `n` elements of the field, and the three of the summary.
        unsafe {
            reset.launch(&kernels.reset, shape(), (write(&x), n, write(&summary)));
            summarize.launch(&kernels.summarize, shape(), (read(&x), n, update(&summary)));
        }
        Ok(Self {
            executable: ours.compile(&describe(ours, kernels, graph, launch, &x)?)?,
            reset: ours.compile(&reset)?,
            summarize: ours.compile(&summarize)?,
            summary,
        })
    }
}

/// The graph, which begins and ends with the field in `x`.
fn describe(
    Ours { device, .. }: &Ours,
    kernels: &Kernels,
    graph: Ordinary,
    launch: &Launch,
    x: &Buffer<f32>,
) -> Result<Graph> {
    let y = &device.zeros::<f32>(x.len())?.named("y");
    let mut constants: Vec<Arg> = Vec::new();
    for table in &launch.tables {
        constants.push(read(&device.upload(table)?).into());
    }
    constants.extend(launch.sizes.iter().map(|&size| Arg::from(size)));
    let sides = |[x, y, z]: [u32; 3]| (x as usize, y as usize, z as usize);
    let work = |g: &mut Graph, from: &Buffer<f32>, to: &Buffer<f32>| {
        let shape = Shape::blocks(sides(launch.grid), sides(launch.block));
        let args = [&[read(from).into(), write(to).into()], &constants[..]].concat();
        // SAFETY: the fields and the tables are as long as the kernel needs on this grid.
        unsafe { g.launch(&kernels.work, shape, args) };
    };
    let chain = |g: &mut Graph, kernels: u32| {
        for _ in 0..kernels / 2 {
            work(g, x, y);
            work(g, y, x);
        }
    };

    let mut g = Graph::new(&graph.to_string());
    let flag = g.temp::<u32>("flag", 1);
    let state = device.zeros::<u32>(2)?.named("state");
    let schedule = device.upload(graph.structure.schedule())?.named("schedule");
    let end_trip = |g: &mut Graph, field: &Buffer<f32>| {
        let runs = schedule.len() as u32;
        let args = (
            read(field),
            update(&state),
            read(&schedule),
            runs,
            write(&flag),
        );
        // SAFETY: it touches the pair in `state`, the schedule, and one element of the others.
        unsafe { g.launch(&kernels.another_trip, Shape::single(), args) };
    };
    match graph.structure {
        Structure::Chain { kernels } => chain(&mut g, kernels),
        Structure::Branches { decisions } => {
            for decision in 0..decisions {
                let args = (read(x), decision, write(&flag));
                // SAFETY: it touches one element of each buffer.
                unsafe { g.launch(&kernels.takes_branch, Shape::single(), args) };
                g.if_(&flag, |g| chain(g, 2));
            }
        }
        Structure::Loop { kernels, .. } => {
            g.do_while(&flag, |g| {
                chain(g, kernels);
                end_trip(g, x);
            });
        }
        Structure::RotatingLoop { .. } => {
            g.repeat(Loop::do_while(&flag).rotate(&[x, y]), |g| {
                work(g, x, y);
                end_trip(g, y);
            });
        }
    }
    Ok(g)
}

impl Side for KerngraphSide {
    fn may_yet_fuse(&self) -> bool {
        !self.executable.plan().to_string().contains("fused")
    }

    fn reset(&mut self) -> Result<()> {
        Ok(self.reset.run()?)
    }

    fn run(&mut self) -> Result<()> {
        Ok(self.executable.run()?)
    }

    fn summary(&mut self) -> Result<Summary> {
        self.summarize.run()?;
        Ok(self.summary.download()?[..].try_into()?)
    }
}
