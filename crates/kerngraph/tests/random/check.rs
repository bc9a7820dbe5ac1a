//! Runs programs on a device, several at a time, and compares them with the oracle.

use std::collections::BTreeMap;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use kerngraph::{Device, DeviceOptions, Executable, Optimization};

use crate::build::{Bench, Built, build};
use crate::generate::generate;
use crate::kernels::{JOURNALS, Kernels};
use crate::library::Library;
use crate::model::{BUFFERS, POOLS, Program, Run, TOKENS};
use crate::oracle::{self, State};
use crate::watch::Watch;

/// A run is cancelled after this long. One that cannot be is given up after twice as long.
const LIMIT: Duration = Duration::from_secs(10);

pub const OPTIMIZATIONS: [Optimization; 11] = [
    Optimization::ShareTemporaries,
    Optimization::GuardBranches,
    Optimization::UnrollLoops,
    Optimization::Retune,
    Optimization::TransferKernels,
    Optimization::Parallel,
    Optimization::Overlap,
    Optimization::EarlyStart,
    Optimization::HoistAllocations,
    Optimization::RecoverPtx,
    Optimization::Fuse,
];

/// On a GPU, only one program in so many is fused, since the driver compiles each fused kernel.
const FUSED_ON_A_GPU: u64 = 11;

/// One way to compile and run a program.
#[derive(Clone, Debug)]
pub struct Setup {
    /// Which of the campaign's devices.
    pub device: usize,
    pub off: Vec<Optimization>,
    pub watch: Watch,
}

pub struct Campaign {
    pub devices: Vec<DeviceOptions>,
    pub seeds: Range<u64>,
    pub threads: usize,
    pub setups: fn(u64) -> Vec<Setup>,
    /// Words to look for in the printed plans.
    pub forms: &'static [&'static str],
}

/// In how many programs' plans each form was seen.
pub type Seen = BTreeMap<&'static str, usize>;

/// The form of a plan that has changed between runs.
pub const RETUNED: &str = "earlier runs took";

enum News {
    /// With no setup, on the oracle.
    Started(u64, Option<Setup>),
    Passed(Vec<&'static str>),
    Failed(u64, String),
}

impl Campaign {
    /// Panics with the shortest report if any program fails.
    ///
    /// `KERNGRAPH_RANDOM_SEED` replaces the first seed, and `KERNGRAPH_RANDOM_COUNT` their number.
    /// `KERNGRAPH_RANDOM_ROUNDS` runs each that often.
    pub fn run(self) -> Seen {
        let number = |name| {
            std::env::var(name)
                .ok()
                .map(|text| text.parse::<u64>().expect(name))
        };
        let first = number("KERNGRAPH_RANDOM_SEED").unwrap_or(self.seeds.start);
        let seeds = number("KERNGRAPH_RANDOM_COUNT").unwrap_or(self.seeds.end - self.seeds.start);
        let count = seeds * number("KERNGRAPH_RANDOM_ROUNDS").unwrap_or(1);
        assert!(self.threads * TOKENS <= JOURNALS);
        let open = |options: &DeviceOptions| {
            let device = options.open().unwrap();
            (Kernels::new(&device).unwrap(), device)
        };
        let devices: Vec<_> = self.devices.iter().map(open).collect();
        let (campaign, next) = (Arc::new(self), Arc::new(AtomicU64::new(0)));
        let (sender, news) = mpsc::channel();
        // The threads are not scoped, since one that hangs must not keep the failure from being told.
        for thread in 0..campaign.threads {
            let (campaign, devices, next, sender) = (
                campaign.clone(),
                devices.clone(),
                next.clone(),
                sender.clone(),
            );
            std::thread::spawn(move || {
                let benches = devices
                    .into_iter()
                    .map(|(kernels, device)| (bench(&device, kernels, thread).unwrap(), device));
                let benches: Vec<_> = benches.collect();
                let tell = |news| _ = sender.send((thread, news));
                std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed))
                    .take_while(|&turn| turn < count)
                    .map(|turn| first + turn % seeds)
                    .for_each(|seed| tell(campaign.program(seed, &benches, &tell)));
            });
        }
        drop(sender);

        let mut seen: Seen = campaign.forms.iter().map(|&form| (form, 0)).collect();
        let (mut running, mut failures, mut passed) = (BTreeMap::new(), Vec::new(), 0);
        loop {
            match news.recv_timeout(2 * LIMIT) {
                Ok((thread, News::Started(seed, setup))) => {
                    _ = running.insert(thread, (seed, setup))
                }
                Ok((thread, News::Passed(forms))) => {
                    running.remove(&thread);
                    passed += 1;
                    forms
                        .iter()
                        .for_each(|form| *seen.entry(form).or_default() += 1);
                }
                Ok((thread, News::Failed(seed, report))) => {
                    running.remove(&thread);
                    println!("{}", report.lines().next().unwrap_or_default());
                    assert!(
                        devices[0].1.zeros::<u32>(1).is_ok(),
                        "{report}\nthe device is lost, perhaps through another of {:?}",
                        running.values()
                    );
                    failures.push((report.len(), seed, report));
                }
                Err(mpsc::RecvTimeoutError::Timeout) => panic!(
                    "a run hangs, among the seeds {:?} on {:?}",
                    running.values(),
                    campaign.devices
                ),
                Err(mpsc::RecvTimeoutError::Disconnected) => break,
            }
        }
        if let Some((_, seed, report)) = failures.iter().min() {
            panic!(
                "{report}\n{} of {count} programs fail. For the one above: KERNGRAPH_RANDOM_SEED={seed} KERNGRAPH_RANDOM_COUNT=1",
                failures.len()
            );
        }
        assert_eq!(passed, count, "a thread has died in {running:?}");
        println!("{count} programs agree with the oracle; their plans have {seen:#?}");
        seen
    }

    fn program(&self, seed: u64, benches: &[(Bench, Device)], tell: &impl Fn(News)) -> News {
        tell(News::Started(seed, None));
        let (program, mut forms) = (generate(seed), Vec::new());
        let states = oracle::states(&program);
        for mut setup in (self.setups)(seed) {
            let (bench, device) = &benches[setup.device];
            // A program seldom runs for long enough to get its fused plan from another thread.
            match (seed % FUSED_ON_A_GPU, seed / FUSED_ON_A_GPU % 4) {
                _ if device.is_reference() => {}
                (0, 0) => {}
                (0, _) => setup.off.push(Optimization::Retune),
                _ => setup.off.push(Optimization::Fuse),
            }
            tell(News::Started(seed, Some(setup.clone())));
            let options = setup
                .off
                .iter()
                .fold(setup.watch.options(), |options, &which| {
                    options.optimization(which, false)
                });
            let mut executable = None;
            let outcome = catch_unwind(AssertUnwindSafe(|| {
                let built = build(&program, bench, setup.watch);
                let executable =
                    executable.insert(built.main.graph.compile_with(device, &options)?);
                compare(&program, &states, &built, executable, bench, device)?;
                // The way around a refusal gives the right bits too, and would hide a bad plan.
                let plan = executable.plan().to_string();
                ensure!(!plan.contains("the driver refused"), "it was planned twice");
                setup
                    .watch
                    .check(executable, &states[states.len() - 1].counts)
            }));
            let plan = executable.as_ref().map(Executable::plan);
            if let Err(error) = outcome.unwrap_or_else(|_| Err(anyhow!("it panics"))) {
                let (device, Setup { off, watch, .. }) = (&self.devices[setup.device], &setup);
                let plan = plan.map_or(String::new(), |plan| format!("{plan:#}"));
                let report = format!(
                    "seed {seed}: {error:#}\non {device:?}, without {off:?}, watching {watch:?}\n{program}{plan}"
                );
                return News::Failed(seed, report);
            }
            let plan = plan.map_or(String::new(), |plan| plan.to_string());
            forms.extend(self.forms.iter().filter(|&form| plan.contains(form)));
        }
        forms.sort_unstable();
        forms.dedup();
        News::Passed(forms)
    }
}

fn bench(device: &Device, kernels: Kernels, thread: usize) -> Result<Bench> {
    let buffers = BUFFERS.iter().enumerate().map(|(index, &(len, pinned))| {
        let buffer = if pinned {
            device.pinned(len)
        } else {
            device.zeros(len)
        };
        Ok(buffer?.named(&format!("b{index}")))
    });
    Ok(Bench {
        kernels,
        library: Library::new(device),
        buffers: buffers.collect::<Result<_>>()?,
        journals: thread * TOKENS,
    })
}

fn compare(
    program: &Program,
    states: &[State],
    built: &Built,
    executable: &mut Executable,
    bench: &Bench,
    device: &Device,
) -> Result<()> {
    for &index in &program.buffers {
        bench.buffers[index].upload(&states[0].buffers[index])?;
    }
    let (mut queued, mut before) = (Vec::new(), None::<&Run>);
    for (number, (run, expected)) in program.runs.iter().zip(&states[1..]).enumerate() {
        for (&(routine, index), &param) in &built.params {
            let value = run.params[routine][index];
            if before.is_none_or(|before| before.params[routine][index] != value) {
                executable.set(param, value)?;
            }
        }
        let lens = &program.routines[program.routines.len() - 1].slots;
        for (index, (slot, len)) in built.main.slots.iter().zip(lens).enumerate() {
            let start = run.offsets[index];
            if before.is_none_or(|before| before.offsets[index] != start) {
                executable.bind(slot, &bench.buffers[POOLS[index]].slice(start..start + len))?;
            }
        }
        before = Some(run);
        if run.queued {
            queued.push(
                executable
                    .launch(&device.stream()?)
                    .with_context(|| format!("run {number}"))?,
            );
            continue;
        }
        executable
            .run_within(LIMIT)
            .with_context(|| format!("run {number}"))?;
        queued
            .drain(..)
            .try_for_each(|run| run.wait_within(LIMIT))?;
        for &index in &program.buffers {
            let found = bench.buffers[index].download()?;
            same(&found, &expected.buffers[index])
                .with_context(|| format!("after run {number}, b{index}"))?;
        }
        same(&built.log.lock().unwrap(), &expected.log)
            .with_context(|| format!("after run {number}, the host's log"))?;
    }
    ensure!(queued.is_empty(), "the last run is not checked");
    Ok(())
}

fn same<T: PartialEq + std::fmt::Debug>(found: &[T], expected: &[T]) -> Result<()> {
    if found == expected {
        return Ok(());
    }
    let at = found
        .iter()
        .zip(expected)
        .take_while(|(a, b)| a == b)
        .count();
    bail!(
        "at {at} it has {:?}, not {:?}",
        found.get(at),
        expected.get(at)
    )
}
