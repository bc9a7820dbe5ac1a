//! Our verdict on thousands of launches against the driver's own, once it has had every opt-in.

use std::collections::BTreeMap;

use anyhow::Result;
use fastrand::Rng;
use kerngraph::*;
use kerngraph_driver::{self as driver, Context, Function, KernelLaunch, Nvrtc, Program};
use kerngraph_ptx::Entry;

const CASES_PER_KERNEL: usize = 400;
/// Names another seed, for a wider search.
const SEED: &str = "KERNGRAPH_SWEEP_SEED";

#[derive(Clone, Copy, Debug)]
struct Case {
    grid: [u32; 3],
    block: [u32; 3],
    shared_bytes: u32,
    cluster: Option<[u32; 3]>,
    cooperative: bool,
}

impl Case {
    fn shape(&self) -> Shape {
        let extent = |[x, y, z]: [u32; 3]| (x as usize, y as usize, z as usize);
        let mut shape = Shape::blocks(extent(self.grid), extent(self.block))
            .shared_bytes(self.shared_bytes as usize);
        if let Some(cluster) = self.cluster {
            shape = shape.in_clusters(cluster);
        }
        if self.cooperative {
            shape = shape.cooperative();
        }
        shape
    }

    fn raw<'a>(&self, function: &'a Function) -> KernelLaunch<'a> {
        KernelLaunch {
            function,
            grid: self.grid,
            block: self.block,
            shared_bytes: self.shared_bytes,
            cluster: self.cluster,
            cooperative: self.cooperative,
            params: &[],
        }
    }

    /// Each size is mostly a harmless one, and else at or just past a limit.
    fn draw(random: &mut Rng, entry: &Entry, function: &Function) -> Result<Self> {
        fn pick<T: Copy>(random: &mut Rng, usual: T, edges: &[T]) -> T {
            let edge = edges[random.usize(..edges.len())];
            if random.u8(..5) < 2 { edge } else { usual }
        }
        let (facts, device) = (function.attributes()?, function.context().properties());
        let most = facts.max_threads_per_block;
        let room = device.shared_per_block_opt_in - facts.static_shared;
        let plain = device.shared_per_block - facts.static_shared;
        #[rustfmt::skip]
        let blocks = [
            [1, 1, 1], [0, 1, 1], [most, 1, 1], [most + 1, 1, 1], [most / 4, 2, 2], [128, 1, 1],
            [1, most, 1], [1, 1, 64], [1, 1, 65], [1024, 1, 1], [32, 33, 1], [33, 3, 1],
        ];
        #[rustfmt::skip]
        let clusters = [
            [1, 1, 1], [2, 1, 1], [3, 1, 1], [4, 1, 1], [2, 2, 1], [5, 1, 1], [2, 3, 1], [8, 1, 1],
            [9, 1, 1], [13, 1, 1], [16, 1, 1], [1, 16, 1], [1, 1, 16], [4, 2, 2], [17, 1, 1],
            [3, 3, 2], [32, 1, 1], [2, 0, 1], [0, 0, 0],
        ];
        let shared = [1, plain, plain + 1, 100 << 10, room, room + 1, 1 << 31];
        let usual = entry.required_cluster.filter(|_| random.bool());
        let mut case = Self {
            grid: [1; 3],
            block: pick(random, entry.required_block.unwrap_or([64, 1, 1]), &blocks),
            shared_bytes: pick(random, 0, &shared),
            cluster: pick(random, usual, &clusters.map(Some)),
            cooperative: random.u8(..4) == 0,
        };
        let given = case.cluster.filter(|&sides| sides != [0; 3]);
        let cluster = given.or(entry.required_cluster);
        let [x, y, z] = cluster.unwrap_or([1; 3]).map(|side| side.max(1));
        #[rustfmt::skip]
        let grids = [
            [x + 1, y, z], [x, y + 1, z], [x, y, z + 1], [1, 1, 1], [2 * x, 3 * y, 2 * z],
            [x, 65_535 / y * y, z], [x, (65_535 / y + 1) * y, z], [x, y, 65_535 / z * z],
            [x, y, (65_535 / z + 1) * z], [1 << 31, y, z],
            [x, 32_767 / y * y, z], [x, (32_767 / y + 1) * y, z],
        ];
        case.grid = pick(random, [3 * x, y, z], &grids);
        opt_in(function, &case);
        if case.cooperative && random.u8(..4) > 0 {
            let threads = case.block.iter().product();
            let by_blocks = function.max_active_blocks(threads, case.shared_bytes);
            let by_blocks = by_blocks.unwrap_or(0) * device.sm_count / (x * y * z);
            let one = Self {
                grid: [x, y, z],
                cluster: Some([x, y, z]),
                cooperative: false,
                ..case
            };
            let by_clusters = function.max_active_clusters(&one.raw(function));
            let fit = pick(random, by_clusters.unwrap_or(0), &[by_blocks]);
            case.grid = [(fit + random.u32(..2)).max(1) * x, y, z];
        }
        Ok(case)
    }
}

/// A refused opt-in shows as a refused launch.
fn opt_in(function: &Function, case: &Case) {
    drop(function.allow_dynamic_shared(case.shared_bytes));
    drop(function.allow_large_clusters());
}

/// The number of blocks that ran, or why none did.
type Outcome = std::result::Result<u32, String>;

struct Bench {
    device: Device,
    stream: Stream,
    queue: driver::Stream,
    out: Buffer<u32>,
    address: u64,
    yes: Buffer<u32>,
}

impl Bench {
    fn count(&self) -> Result<u32> {
        let blocks = self.out.download()?[0];
        self.out.upload(&[0, 0])?;
        Ok(blocks)
    }

    fn by_driver(&self, entry: &Entry, function: &Function, case: &Case) -> Result<Outcome> {
        let unit = entry
            .required_cluster
            .filter(|_| entry.grid_counts_clusters);
        let unit = unit.unwrap_or([1; 3]);
        let grid = [0, 1, 2].map(|axis| case.grid[axis] / unit[axis]);
        if [0, 1, 2].map(|axis| grid[axis] * unit[axis]) != case.grid {
            return Ok(Err("no number of clusters makes this grid".into()));
        }
        let launch = KernelLaunch {
            grid,
            params: &[(&raw const self.address).cast_mut().cast()],
            ..case.raw(function)
        };
        // SAFETY: the kernel touches the two words of `out`, and is waited for.
        if let Err(error) = unsafe { self.queue.launch(&launch) } {
            return Ok(Err(error.to_string()));
        }
        self.queue.synchronize()?;
        self.count().map(Ok)
    }

    /// A refusal counts only if it comes from the rules, and not from the driver behind them.
    fn outcome(&self, result: kerngraph::Result<()>) -> Result<Option<Outcome>> {
        match result {
            Ok(()) => Ok(Some(Ok(self.count()?))),
            Err(error) if error.kind() == ErrorKind::Driver => {
                println!(
                    "the driver refuses: {}",
                    error.to_string().replace('\n', " ")
                );
                Ok(None)
            }
            Err(error) => Ok(Some(Err(error.to_string()))),
        }
    }

    fn directly(&self, kernel: &Kernel, case: &Case) -> Result<Option<Outcome>> {
        let (device, out) = (&self.device, update(&self.out));
        // SAFETY: the kernel touches the two words of `out`.
        self.outcome(unsafe { device.launch(&self.stream, kernel, case.shape(), out) })
    }

    /// In a branch, where the kernel runs as its guarded variant if that fits.
    fn in_graph(&self, kernel: &Kernel, case: &Case) -> Result<Option<Outcome>> {
        let mut g = Graph::new("sweep");
        g.if_(&self.yes, |g| {
            // SAFETY: the kernel touches the two words of `out`.
            unsafe { g.launch(kernel, case.shape(), update(&self.out)) };
        });
        self.outcome(g.compile(&self.device).and_then(|mut sweep| sweep.run()))
    }
}

#[test]
#[ignore = "needs a GPU"]
fn we_accept_exactly_what_the_driver_accepts() -> Result<()> {
    let device = Device::cuda(0)?;
    let context = Context::new(&driver::Driver::load(None)?, 0)?;
    let compiled = Nvrtc::find(None)?.compile(&Program {
        source: include_str!("sweep.cu"),
        file_name: "sweep.cu",
        options: &["-arch=sm_90".into()],
        ..Program::default()
    })?;
    // CUDA C++ has no attribute that gives `.reqntid` alone, as Triton's kernels have it.
    let ptx = compiled.ptx.replace(".maxntid 128", ".reqntid 128");
    let ptx = ptx.replace(
        ".explicitcluster\n.reqnctapercluster 3",
        ".reqnctapercluster 3",
    );
    let machine_code = device.load(compiled.cubin.expect("it is for a real architecture"))?;
    let (ours, theirs) = (
        device.load(&ptx)?,
        driver::Module::from_ptx(&context, &ptx)?,
    );
    let out = device.zeros::<u32>(2)?;
    let bench = Bench {
        stream: device.stream()?,
        queue: driver::Stream::new(&context)?,
        address: address_of(&device, &ours, &out)?,
        yes: device.upload(&[1])?,
        device,
        out,
    };

    let has_clusters = bench.device.driver_version() >= (11, 8);
    let seed = std::env::var(SEED).map_or(Ok(90), |text| text.parse())?;
    let (mut random, mut tally) = (Rng::with_seed(seed), BTreeMap::<_, usize>::new());
    for entry in kerngraph_ptx::Module::parse(&ptx)?.entries() {
        let (kernel, function) = (ours.kernel(&entry.name)?, theirs.function(&entry.name)?);
        let function = function.expect("the PTX has it");
        let attributes = function.attributes()?;
        println!("{}: {attributes:?}", entry.name);
        // A cap hides a cubin's demand for clusters, but a driver without them loads no such cubin.
        let unfit = !has_clusters
            && (entry.required_cluster.is_some() || attributes.cluster_size_must_be_set);
        let from_cubin = !unfit && !["exact_block", "implicit_clusters"].contains(&&*entry.name);
        for index in 0..CASES_PER_KERNEL {
            let case = Case::draw(&mut random, entry, &function)?;
            let clustered = case.cluster.is_some_and(|sides| sides != [0; 3]);
            let expected = match unfit || clustered && !has_clusters {
                true => Err("a driver this old has no clusters".into()),
                false => bench.by_driver(entry, &function, &case)?,
            };
            let mut outcomes = vec![("directly", bench.directly(&kernel, &case)?)];
            if index % 4 == 0 {
                outcomes.push(("in a graph", bench.in_graph(&kernel, &case)?));
            }
            if index % 4 == 1 && from_cubin {
                // The driver tells nobody a cubin's required block, so there it may be the one to refuse.
                let outcome = bench.directly(&machine_code.kernel(&entry.name)?, &case)?;
                let refused = || entry.required_block.map(|_| Err("by the driver".into()));
                outcomes.push(("from a cubin", outcome.or_else(refused)));
            }
            for (how, outcome) in outcomes {
                let blocks = case
                    .grid
                    .iter()
                    .fold(1_u32, |n, &side| n.wrapping_mul(side));
                let verdict = match (&expected, &outcome) {
                    (Ok(a), Some(Ok(b))) if [*a, *b] == [blocks; 2] => "accepted",
                    (Err(_), Some(Err(_))) => "refused",
                    _ => {
                        let name = &entry.name;
                        println!(
                            "{name} {how} {case:?}\n  driver: {expected:?}\n  ours: {outcome:?}"
                        );
                        "disagreed"
                    }
                };
                *tally.entry((verdict, how)).or_default() += 1;
            }
        }
    }
    println!("{tally:?}");
    assert!(tally.keys().all(|(verdict, _)| *verdict != "disagreed"));
    let least = if has_clusters { 2000 } else { 1500 };
    assert!(tally[&("accepted", "directly")] >= least && tally[&("refused", "directly")] >= 2000);
    Ok(())
}

/// Learns a buffer's address from a built argument.
fn address_of(device: &Device, module: &Module, out: &Buffer<u32>) -> Result<u64> {
    let (sender, receiver) = std::sync::mpsc::channel();
    let pointer = Arg::built(8, [update(out).into()], move |at, bytes| {
        bytes.copy_from_slice(&at[0].address.to_le_bytes());
        sender.send(at[0].address)
    });
    let (stream, plain) = (device.stream()?, module.kernel("plain")?);
    // SAFETY: the kernel touches the two words of `out`.
    unsafe { device.launch(&stream, &plain, Shape::single(), pointer) }?;
    out.upload(&[0, 0])?;
    Ok(receiver.recv()?)
}
