//! Runs random programs with and without optimisations, and compares the bits.
//!
//! `KERNGRAPH_FUSION_SEED` is the first seed, and `KERNGRAPH_FUSION_COUNT` the number of programs. Every
//! eighth runs with the driver capped at 11.4.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use fastrand::Rng;
use kerngraph::{Executable, Optimization, Options};

use crate::generate::Program;
use crate::kernels::patterns;
use crate::rig::{FUSED, GPU_IN_USE, GPUS, REFERENCES, Rig, fused_at_once};

/// A run is cancelled after this long. One that cannot be is given up after twice as long.
const LIMIT: Duration = Duration::from_secs(40);
/// The most failures that are reported in full.
const REPORTS: usize = 4;

const ANY_FUSED: &str = "something fused";
const MANY_BLOCKS: &str = "a fused grid of many blocks";
const ROLLED: &str = "a chain rolled into a loop";
const REGION: &str = "a loop or a branch inside a kernel";
const OBSTACLE: &str = "bytes shared across blocks";
const GIVEN_UP: &str = "a proof that failed later";

/// What a program's plans had, or a report of how it failed.
type Outcome = Result<Vec<&'static str>, String>;

#[test]
fn programs_agree_with_separate_launches_on_the_reference_device() {
    campaign(&REFERENCES, 80, 2);
}

#[test]
#[ignore = "needs a GPU"]
fn programs_agree_with_separate_launches_on_a_gpu() {
    let _shared = GPU_IN_USE.read();
    let cores = std::thread::available_parallelism().map_or(1, |cores| cores.get());
    campaign(&GPUS, 300, cores.min(16));
}

fn campaign(rigs: &'static [Rig; 2], usual_count: u64, threads: usize) {
    let number = |name| Some(std::env::var(name).ok()?.parse::<u64>().expect(name));
    let first = number("KERNGRAPH_FUSION_SEED").unwrap_or(0);
    let count = number("KERNGRAPH_FUSION_COUNT").unwrap_or(usual_count);
    let (next, (sender, news)) = (Arc::new(AtomicU64::new(first)), mpsc::channel());
    let started = Instant::now();
    // The threads are not scoped, since one that hangs must not keep the failure from being told.
    for thread in 0..threads {
        let (next, sender) = (next.clone(), sender.clone());
        std::thread::spawn(move || {
            let seeds = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
            seeds
                .take_while(|&it| it < first + count)
                .try_for_each(|seed| {
                    sender.send((thread, seed, None))?;
                    let outcome = check(&rigs[usize::from(seed % 8 == 7)], seed);
                    sender.send((thread, seed, Some(outcome)))
                })
        });
    }
    drop(sender);

    let (mut seen, mut running) = (BTreeMap::<_, u64>::new(), BTreeMap::new());
    let (mut failures, mut passed) = (Vec::new(), 0);
    loop {
        match news.recv_timeout(2 * LIMIT) {
            Ok((thread, seed, None)) => _ = running.insert(thread, seed),
            Ok((thread, _, Some(Ok(forms)))) => {
                running.remove(&thread);
                passed += 1;
                (forms.iter()).for_each(|form| *seen.entry(*form).or_default() += 1);
            }
            Ok((thread, _, Some(Err(report)))) => {
                running.remove(&thread);
                println!("{}", report.lines().next().unwrap_or_default());
                assert!(
                    rigs[0].device.zeros::<u32>(1).is_ok(),
                    "{report}\nthe device is lost, perhaps through another of {:?}",
                    running.values()
                );
                failures.push(report);
            }
            Err(mpsc::RecvTimeoutError::Timeout) => {
                panic!("a run hangs, among the seeds {:?}", running.values())
            }
            Err(mpsc::RecvTimeoutError::Disconnected) => break,
        }
    }
    let took = started.elapsed();
    println!("{passed} of {count} programs agree, in {took:.1?}; their plans have {seen:#?}");
    failures.sort_by_key(String::len);
    assert!(
        failures.is_empty(),
        "{}\n{} programs fail. For one alone: KERNGRAPH_FUSION_SEED=N KERNGRAPH_FUSION_COUNT=1",
        failures[..failures.len().min(REPORTS)].join("\n\n"),
        failures.len()
    );
    assert_eq!(passed, count, "a thread has died in {running:?}");
    // The least share of each form, in percent. A few chosen seeds cannot reach them.
    let shares = [
        (ANY_FUSED, 60),
        (MANY_BLOCKS, 25),
        (REGION, 10),
        (OBSTACLE, 10),
        (ROLLED, 2),
        (GIVEN_UP, 1),
    ];
    for (form, percent) in shares.into_iter().filter(|_| count >= usual_count) {
        let found = seen.get(form).copied().unwrap_or(0);
        assert!(100 * found >= percent * count, "only {found} have {form}");
    }
}

/// How a program is compiled, and whether it is then fused on another thread.
fn options(seed: u64) -> (Options, bool) {
    let mut rng = Rng::with_seed(!seed);
    let without = |which| fused_at_once().optimization(which, false);
    match rng.u8(..12) {
        0 => (Options::default(), true),
        1 => (without(Optimization::UnrollLoops), false),
        2 => (without(Optimization::GuardBranches), false),
        3 => (without(Optimization::Overlap), false),
        _ => (fused_at_once(), false),
    }
}

/// What the runs of one executable have done.
#[derive(Default)]
struct Record {
    changes: Vec<String>,
    /// The plan and all memory after each run.
    plans: Vec<String>,
    memory: Vec<Vec<Vec<u32>>>,
}

fn check(rig: &Rig, seed: u64) -> Outcome {
    let (options, in_background) = options(seed);
    let [mut plain, mut fused] = [Record::default(), Record::default()];
    let outcome = catch_unwind(AssertUnwindSafe(|| {
        let program = Program::new(rig, seed)?;
        let runs = if in_background { 10 } else { 4 };
        let mut executable = (program.graph).compile_with(&rig.device, &Options::unoptimized())?;
        run(
            &program,
            seed,
            runs,
            &mut executable,
            &mut plain,
            |_| Ok(()),
        )
        .context("with no optimisations")?;
        let mut executable = program.graph.compile_with(&rig.device, &options)?;
        run(
            &program,
            seed,
            runs,
            &mut executable,
            &mut fused,
            |so_far| {
                let number = so_far.memory.len() - 1;
                // This gives the other thread time to compile.
                if in_background
                    && !rig.device.is_reference()
                    && !so_far.plans[number].contains(FUSED)
                {
                    std::thread::sleep(Duration::from_millis(40));
                }
                same(&so_far.memory[number], &plain.memory[number])?;
                // The way around a refusal gives the right bits too, and would hide bad code.
                for words in ["cannot be compiled", "the driver refused"] {
                    ensure!(
                        !so_far.plans[number].contains(words),
                        "its plan says {words:?}"
                    );
                }
                Ok(())
            },
        )
    }));
    match outcome.unwrap_or_else(|_| Err(anyhow!("it panics"))) {
        Ok(()) => Ok(forms(&fused.plans)),
        Err(error) => {
            let last = |it: &Record| it.plans.last().cloned().unwrap_or_default();
            let (separate, plan) = (last(&plain), last(&fused));
            let all = patterns().into_iter().enumerate();
            let used = all.filter(|(number, it)| separate.contains(&it.name(*number)));
            let sources = String::from_iter(used.map(|(number, it)| it.source(number)));
            Err(format!(
                "seed {seed}: {error:#}\nwith CUDA {:?} and {options:?}\nbefore each run: {:?}\n{sources}\nseparate: {separate}\nfused: {plan}",
                rig.device.driver_version(),
                fused.changes
            ))
        }
    }
}

fn run(
    program: &Program,
    seed: u64,
    runs: usize,
    executable: &mut Executable,
    record: &mut Record,
    check: impl Fn(&Record) -> Result<()>,
) -> Result<()> {
    let mut rng = Rng::with_seed(seed.rotate_left(32) ^ 1);
    program.reset(seed)?;
    for number in 0..runs {
        let mut changes = Vec::new();
        if number == 0 {
            changes.push(program.bind(executable, &mut rng)?);
        }
        // Most programs are first proved for the plainest values.
        for _ in 0..rng
            .usize(..if number == 0 { 5 } else { 8 })
            .saturating_sub(3)
        {
            changes.push(program.change(executable, &mut rng)?);
        }
        record.changes.push(changes.join(", "));
        let outcome = executable.run_within(LIMIT);
        record.plans.push(format!("{:#}", executable.plan()));
        outcome.with_context(|| format!("run {number}"))?;
        let buffers = program.buffers.iter().map(|it| it.download());
        let mut memory: Vec<_> = buffers.collect::<Result<_, _>>()?;
        memory.push(bytemuck::cast_slice(&program.counts.download()?).to_vec());
        record.memory.push(memory);
        check(record).with_context(|| format!("after run {number}"))?;
    }
    Ok(())
}

fn same(found: &[Vec<u32>], expected: &[Vec<u32>]) -> Result<()> {
    let names = ["b0", "b1", "b2", "b3", "pool", "words", "counts"];
    let mut differences = Vec::new();
    for ((found, expected), name) in found.iter().zip(expected).zip(names) {
        if found != expected {
            let wrong = Vec::from_iter((0..found.len()).filter(|&at| found[at] != expected[at]));
            let (first, count) = (wrong[0], wrong.len());
            differences.push(format!(
                "{name}[{first}] is {:#x}, not {:#x} ({count} of {} differ, from {:?})",
                found[first],
                expected[first],
                found.len(),
                &wrong[..count.min(6)]
            ));
        }
    }
    if !differences.is_empty() {
        bail!("{}", differences.join("; "));
    }
    Ok(())
}

fn forms(plans: &[String]) -> Vec<&'static str> {
    let lines = || plans.iter().flat_map(|plan| plan.lines());
    let fused = || lines().filter_map(|line| Some(line.split_once(FUSED)?.1));
    let is_given_up = |pair: &[String]| pair[0].contains(FUSED) && !pair[1].contains(FUSED);
    let all = [
        (ANY_FUSED, fused().next().is_some()),
        (MANY_BLOCKS, fused().any(|it| !it.starts_with("1, "))),
        (ROLLED, fused().any(|it| it.contains(" × ("))),
        (REGION, fused().any(|it| it.contains('{'))),
        (OBSTACLE, lines().any(|it| it.contains("different blocks"))),
        (GIVEN_UP, plans.windows(2).any(is_given_up)),
    ];
    Vec::from_iter(all.into_iter().filter(|it| it.1).map(|it| it.0))
}
