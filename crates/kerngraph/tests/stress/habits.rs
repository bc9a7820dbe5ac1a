//! Each way in which the runtime uses the driver, on its own and over and over. The long form gives
//! each a process on a shared GPU, so that a fault which needs a busy neighbour names its habit.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use cudarc::driver::sys;
use kerngraph::*;

use crate::process::{Child, setting};
use crate::rig::{Adder, relay};

const LEN: usize = 500;
const TRIPS: u32 = 20;
/// Of each executable. Three in four are queued, each on a new stream that is dropped at once.
const RUNS: u32 = 16;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Habit {
    /// Launches chains with programmatic edges again.
    Relaunch,
    /// Updates their nodes behind a launch.
    Update,
    /// Replaces the native graph behind a launch.
    Rebuild,
    WhileNode,
    /// Launches a round ahead of the one that the host waits for.
    HostLoop,
    /// Hoists allocations, and frees them.
    Hoist,
    /// Uploads and updates a graph of many roots, whose nodes the device disables.
    Enable,
}

/// In the order of `KERNGRAPH_STRESS_HABIT`, each with words that its plan must have.
const HABITS: [(Habit, &str); 7] = [
    (Habit::Relaunch, "written out"),
    (Habit::Update, "written out"),
    (Habit::Rebuild, "copies(write"),
    (Habit::WhileNode, "then a while node"),
    (Habit::HostLoop, "one launch ahead"),
    (Habit::Hoist, "relay(write"),
    (Habit::Enable, "enable the nodes"),
];

/// A library step that makes one copy `count` times, so that another count has other nodes.
fn copies(g: &mut Graph, device: &Device, count: Param<u32>, [to, from]: [&View<u32>; 2]) {
    let on_host = device.is_reference();
    let enqueue = move |stream: &Stream, (to, from, count): (*mut [u32], *const [u32], u32)| {
        let (stream, to, from) = (stream.raw().cast(), to.cast::<u32>(), from.cast::<u32>());
        // SAFETY: both ranges have `LEN` elements.
        (0..count).try_for_each(|_| unsafe {
            if on_host {
                to.copy_from(from, LEN);
                return Ok(());
            }
            sys::cuMemcpyAsync(to as u64, from as u64, 4 * LEN, stream).result()
        })
    };
    // SAFETY: it touches the two declared ranges.
    unsafe { g.capture("copies", (write(to), read(from), count), enqueue) };
}

impl Habit {
    /// Steps that add `amount` to `x`, [`TRIPS`] times.
    fn describe(self, g: &mut Graph, rig: &(Device, Adder), x: &View<u32>, amount: Param<u32>) {
        let (device, adder) = rig;
        let chain = |g: &mut Graph, x| _ = g.repeat(TRIPS as usize, |g| adder.add(g, x, amount));
        match self {
            Self::Relaunch | Self::Update => chain(g, x),
            Self::WhileNode | Self::HostLoop => {
                adder.count(g, TRIPS, |g, _| adder.add(g, x, amount));
            }
            Self::Rebuild | Self::Hoist => {
                let staged = g.temp::<u32>("staged", LEN);
                match self {
                    Self::Rebuild => copies(g, device, amount, [&staged, x]),
                    _ => _ = relay(g, device, CaptureOptions::default(), [&staged, x]),
                }
                chain(g, &staged);
                g.copy(x, &staged);
            }
            Self::Enable => {
                let opaque = Adder(adder.0.clone().unmodified());
                let flags = device.upload(&[0_u32, 1]).unwrap();
                let part = |at: usize| x.slice(at * LEN / 5..(at + 1) * LEN / 5);
                (0..5).for_each(|at| adder.add(g, &part(at), amount));
                for taken in [flags.at(0), flags.at(1)] {
                    for parts in [0..3, 3..4, 4..5] {
                        g.if_(&taken, |g| {
                            parts.for_each(|at| opaque.add(g, &part(at), amount))
                        });
                    }
                }
                g.repeat(TRIPS as usize - 2, |g| adder.add(g, x, amount));
            }
        }
    }

    /// Returns the number of runs.
    fn practise(self, form: &str, options: DeviceOptions, time: Duration) -> Result<u32> {
        let device = match self {
            Self::HostLoop => options.driver_cap(11, 4).open()?,
            _ => options.open()?,
        };
        let rig = (device.clone(), Adder::load(&device)?);
        let (x, mut g) = (device.zeros::<u32>(2 * LEN)?, Graph::new("habit"));
        let amount = g.param("amount", 1_u32);
        for half in [x.slice(..LEN), x.slice(LEN..)] {
            self.describe(&mut g, &rig, &half, amount);
        }
        let options = Options::default().optimization(Optimization::Retune, false);
        let options = options.optimization(Optimization::Fuse, false);
        // `KERNGRAPH_DRIVER_CAP` may leave it to the host.
        let lacks_form =
            matches!(self, Self::WhileNode | Self::Enable) && device.driver_version() < (12, 4);
        let (start, mut sum, mut runs) = (Instant::now(), 0_u32, 0);
        while runs == 0 || start.elapsed() < time {
            let mut executable = g.compile_with(&device, &options)?;
            let plan = format!("{:#}", executable.plan());
            ensure!(plan.contains(form) != lacks_form, "{plan}");
            for run in 0..RUNS {
                let changes = matches!(self, Self::Update | Self::Rebuild | Self::Enable);
                let value = 1 + u32::from(changes) * (run % 2);
                executable.set(amount, value)?;
                match run % 4 {
                    3 => executable.run()?,
                    _ => drop(executable.launch(&device.stream()?)?),
                }
                sum = sum.wrapping_add(TRIPS * value);
            }
            runs += RUNS;
            ensure!(x.download()? == [sum; 2 * LEN], "wrong after {runs} runs");
        }
        Ok(runs)
    }
}

/// The threads have a habit each, or all the chosen one.
fn practise_all(options: DeviceOptions) -> Result<()> {
    let time = Duration::from_secs(setting("SECONDS", 1) as u64);
    std::thread::scope(|scope| {
        let threads = Vec::from_iter((0..HABITS.len()).map(|thread| {
            let ((habit, form), options) = (HABITS[setting("HABIT", thread)], options.clone());
            let practice = scope.spawn(move || habit.practise(form, options, time));
            (habit, practice)
        }));
        threads.into_iter().try_for_each(|(habit, practice)| {
            let runs = practice.join().unwrap();
            let runs = runs.with_context(|| format!("{habit:?}"))?;
            println!("{habit:?}: {runs} runs");
            Ok(())
        })
    })
}

#[test]
fn on_the_reference_device() {
    Child::new("habits").run(|| practise_all(DeviceOptions::reference()));
}

#[test]
#[ignore = "needs a GPU"]
fn on_a_gpu() {
    Child::new("habits").run(|| practise_all(DeviceOptions::cuda(0)));
}
