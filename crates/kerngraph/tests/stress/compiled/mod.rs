//! The prologue on what real compilers write. Each job runs guarded and overlapped, in a chain, in
//! branches and in loops, and must leave the bits that it does unmodified.

mod nvcc;
mod triton;

use anyhow::Result;
use kerngraph::*;

use crate::rig::Adder;

/// The words of a job's input, and of its output. Scratch memory follows them.
const N: usize = 1 << 14;

/// Makes the next input from the output, so that a stale, lost or extra launch changes the result.
/// Each word stays an ordinary number as one float and as two halves.
const STIR: &str = r#"extern "C" __global__ void stir(unsigned *a) {
    unsigned i = blockIdx.x * 256 + threadIdx.x, x = (a[i] ^ a[16384 + i] * 9 ^ a[16384]) * 2654435761u + i;
    a[i] = (x ^ x >> 13) & 0x03ff03ff | 0x3c003c00;
}"#;

enum Work {
    Launch(Kernel, Shape, Vec<Arg>),
    Clear(View<u8>),
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Treatment {
    Overlapped,
    /// It gets a guard but no programmatic edge in front of it.
    Guarded,
    /// One of its kernels has no prologue, with these words in the reason.
    LeftAlone(&'static str),
}

struct Bench {
    device: Device,
    arena: Buffer<u32>,
    stir: Kernel,
    adder: Adder,
}

impl Bench {
    fn new() -> Result<Self> {
        let device = Device::cuda(0)?;
        Ok(Self {
            arena: device.zeros(2 * N + (1 << 18))?,
            stir: device.compile(STIR)?.kernel("stir")?,
            adder: Adder::load(&device)?,
            device,
        })
    }

    fn reset(&self) -> Result<()> {
        let mut rng = fastrand::Rng::with_seed(1);
        let input = (0..N).map(|_| rng.u32(..) & 0x03ff_03ff | 0x3c00_3c00);
        Ok(self
            .arena
            .upload_at(0, &Vec::from_iter(input.chain([0; N])))?)
    }

    fn contents(&self) -> Result<Vec<u32>> {
        Ok(self.arena.download_range(0..2 * N)?)
    }

    fn add(&self, g: &mut Graph, job: &[Work], modified: bool) {
        let stir = Work::Launch(
            self.stir.clone(),
            Shape::linear(N),
            vec![self.arena.address().into()],
        );
        for work in job.iter().chain([&stir]) {
            match work {
                Work::Clear(bytes) => g.fill(bytes, 0),
                Work::Launch(kernel, shape, args) => {
                    let kernel = if modified {
                        kernel.clone()
                    } else {
                        kernel.clone().unmodified()
                    };
                    // SAFETY: every job keeps to the arena.
                    unsafe { g.launch(&kernel, shape.clone(), args.clone()) }
                        .uses(update(&self.arena))
                }
            };
        }
    }

    /// Returns the output of its first time, unmodified.
    fn check(&self, name: &str, job: &[Work], expected: Treatment) -> Result<Vec<u32>> {
        let mut g = Graph::new("unmodified");
        self.add(&mut g, job, false);
        let mut once = g.compile_with(&self.device, &Options::unoptimized())?;
        self.reset()?;
        once.run()?;
        let first = self.contents()?.split_off(N);
        assert!(first.iter().any(|&word| word != 0), "{name} does nothing");
        // Two in a chain, one in a branch, and five and three in the loops.
        const TIMES: usize = 11;
        (1..2 * TIMES).try_for_each(|_| once.run())?;
        let wanted = self.contents()?;

        let (mut g, flags) = (Graph::new(name), self.device.upload(&[0_u32, 1, 8])?);
        let add = |g: &mut Graph| self.add(g, job, true);
        add(&mut g);
        g.timed("stamped", add);
        g.if_(&flags.at(0), add);
        g.if_(&flags.at(1), add);
        let count = g.temp::<u32>("count", 1);
        g.fill(&count, 0);
        // Copies that are skipped, and then a loop that goes round more than once.
        for (end, expected_trips) in [(5, 8), (8, 2)] {
            g.repeat(
                Loop::while_(count.lt(end)).expect_trips(expected_trips),
                |g| {
                    add(g);
                    self.adder.add(g, &count, 1);
                    g.last().uses(read(&self.arena));
                },
            );
        }
        let mut executable = g.compile(&self.device)?;
        let plan = format!("{:#}", executable.plan());
        self.reset()?;
        (0..2).try_for_each(|_| executable.run())?;
        assert!(
            self.contents()? == wanted,
            "{name} gives other bits:\n{plan}"
        );
        let at_once =
            kerngraph::Options::default().optimization(kerngraph::Optimization::Retune, false);
        let mut fused = g.compile_with(&self.device, &at_once)?;
        self.reset()?;
        (0..2).try_for_each(|_| fused.run())?;
        assert!(
            self.contents()? == wanted,
            "{name} gives other bits if it is fused:\n{}",
            fused.plan()
        );

        let theirs = |line: &&str| {
            line.contains("<<<") && !line.contains(": stir<") && !line.contains(": add<")
        };
        let count = |word: &str| {
            plan.lines()
                .filter(theirs)
                .filter(|line| line.contains(word))
                .count()
        };
        let (all, guarded, overlapped) = (count(""), count("; if "), count("overlaps"));
        println!(
            "{name}: the same bits; of {all} launches {guarded} guarded, {overlapped} overlapped; {expected:?}"
        );
        let has_overlap = self.device.driver_version() >= (12, 3);
        let as_expected = match expected {
            Treatment::Overlapped if has_overlap => guarded > 0 && overlapped > 0,
            Treatment::Overlapped | Treatment::Guarded => guarded > 0 && overlapped == 0,
            // The job's other kernels may have guards, if the device can disable this one.
            Treatment::LeftAlone(why) => plan.contains(why) && guarded <= count("enabled by"),
        };
        if !as_expected {
            let reasons = plan.lines().take(14).map(|line| format!("{line:.200}"));
            anyhow::bail!("{name}: {}", Vec::from_iter(reasons).join("\n"));
        }
        Ok(first)
    }
}
