//! An executable changes its plan between runs, and its results stay the same.

use std::thread;

use anyhow::Result;
use kerngraph::*;

use crate::rig::{Log, Rig, add_with, launch, launch_one, pair_of, soon, unfused};

on_both!(
    the_plan_follows_falling_trip_counts_within_two_runs,
    builders_are_called_only_on_the_thread_that_runs,
    a_plan_tuned_at_compile_time_is_kept,
    guards_on_large_grids_read_a_flag,
    a_kernel_of_one_thread_sets_the_handle_even_if_it_is_skipped,
    a_loop_of_huge_grids_has_no_guards,
);
on_gpu_alone!(
    a_plan_that_was_not_in_use_catches_up_with_the_inputs,
    runs_are_timed_and_the_plan_says_what_was_chosen,
    a_loop_that_beats_plain_launches_needs_no_trial,
);

/// On a GPU it runs alone, since other work would change which plan is measured to be fastest.
#[test]
fn a_plan_that_was_not_in_use_catches_up_on_the_reference() {
    crate::rig::on_reference(a_plan_that_was_not_in_use_catches_up_with_the_inputs);
}

/// A loop that takes `trips` trips, and adds `amount` to `total` in each.
struct Counter {
    graph: Graph,
    trips: Param<u32>,
    amount: Param<u32>,
    total: Slot<u32>,
}

impl Counter {
    fn new(rig: &Rig, len: usize, more: impl FnOnce(&mut Graph)) -> Self {
        let mut g = Graph::new("counter");
        let (trips, amount) = (g.param("trips", 30_u32), g.param("amount", 1_u32));
        let (total, i) = (g.slot("total", len), g.temp::<u32>("i", 1));
        g.fill(&i, 0);
        g.while_(i.lt(trips), |g| {
            rig.add(g, &total, amount);
            more(g);
            rig.add(g, &i, 1);
        });
        Self {
            graph: g,
            trips,
            amount,
            total,
        }
    }
}

/// The loop's form in the printed plan, without its reason.
fn form(executable: &Executable) -> String {
    let plan = executable.plan().to_string();
    let (_, form) = plan.split_once("): ").unwrap();
    form.split(", guarded").next().unwrap().to_owned()
}

/// Runs it until its printed plan has some text, and returns the number of runs.
fn run_until(executable: &mut Executable, text: &str) -> u32 {
    let mut runs = 0;
    let found = soon(|| {
        executable.run().unwrap();
        runs += 1;
        executable.plan().to_string().contains(text)
    });
    assert!(found, "no {text:?} in {}", executable.plan());
    runs
}

fn a_plan_that_was_not_in_use_catches_up_with_the_inputs(rig: &Rig) -> Result<()> {
    let counter = Counter::new(rig, 1, |_| {});
    let mut executable = counter.graph.compile_with(&rig.device, &unfused())?;
    let (stream, mut forms) = (rig.device.stream()?, Vec::new());
    for (trips, amount) in [(200, 1), (3, 2), (1, 3), (21, 4), (3, 5), (200, 6)] {
        let total = rig.word(0)?;
        executable.bind(&counter.total, &total)?;
        executable.set(counter.trips, trips)?;
        executable.set(counter.amount, amount)?;
        for _ in 0..10 {
            drop(executable.launch(&stream)?);
            executable.run()?;
        }
        assert_eq!(total.download()?, [20 * trips * amount]);
        forms.push(form(&executable));
    }
    forms.dedup();
    assert!(forms.len() >= 4, "{forms:?}");
    Ok(())
}

fn the_plan_follows_falling_trip_counts_within_two_runs(rig: &Rig) -> Result<()> {
    let (counter, total) = (Counter::new(rig, 1, |_| {}), rig.word(0)?);
    let mut executable = counter.graph.compile_with(&rig.device, &unfused())?;
    executable.bind(&counter.total, &total)?;
    let runs = run_until(&mut executable, "30 trips first");
    executable.set(counter.trips, 1)?;
    (0..3).try_for_each(|_| executable.run())?;
    assert!(!form(&executable).contains("30 trips first"));
    assert_eq!(total.download()?, [30 * runs + 3]);
    Ok(())
}

fn builders_are_called_only_on_the_thread_that_runs(rig: &Rig) -> Result<()> {
    let (from, to, threads) = (rig.word(21)?, rig.word(0)?, Log::new());
    let (log, uses) = (threads.clone(), [read(&from).into(), write(&to).into()]);
    let pair = Arg::built(16, uses, move |at, bytes| {
        log.push(thread::current().id());
        pair_of(at, bytes);
    });
    let counter = Counter::new(rig, 1, |g| _ = launch_one(g, &rig.twice, pair));
    let mut executable = counter.graph.compile_with(&rig.device, &unfused())?;
    executable.bind(&counter.total, &rig.word(0)?)?;
    run_until(&mut executable, "30 trips first");
    to.upload(&[0])?;
    executable.run()?;
    assert_eq!(to.download()?, [42]);
    let mut threads = threads.take();
    threads.dedup();
    assert_eq!(threads, [thread::current().id()]);
    Ok(())
}

fn a_plan_tuned_at_compile_time_is_kept(rig: &Rig) -> Result<()> {
    let (counter, total) = (Counter::new(rig, 1, |_| {}), rig.word(0)?);
    let options = unfused().tune_at_compile();
    let mut executable = counter.graph.compile_with(&rig.device, &options)?;
    executable.bind(&counter.total, &total)?;
    let plan = format!("{:#}", executable.plan());
    let is_measured = plan.contains("measured: a launch takes");
    assert_eq!(is_measured, !rig.device.is_reference(), "{plan}");
    for _ in 0..40 {
        executable.run()?;
        assert_eq!(format!("{:#}", executable.plan()), plan);
    }
    assert_eq!(total.download()?, [1200]);
    Ok(())
}

fn guards_on_large_grids_read_a_flag(rig: &Rig) -> Result<()> {
    const LEN: usize = 300_000;
    let (x, mut g) = (rig.device.zeros::<u32>(LEN)?, Graph::new("large"));
    // The first kernel of each region changes the condition that it is guarded by.
    for _ in 0..3 {
        g.if_(x.at(0).lt(2), |g| rig.add(g, &x, 1));
    }
    g.while_(x.at(LEN - 1).lt(9), |g| rig.add(g, &x, 1));
    let plan = format!("{:#}", rig.run(&g)?.plan());
    assert!(plan.contains("has the short prologue"), "{plan}");
    assert!(x.download()?.iter().all(|&it| it == 9));
    Ok(())
}

fn runs_are_timed_and_the_plan_says_what_was_chosen(rig: &Rig) -> Result<()> {
    // The large kernel takes longer than any launch, so only a trial can tell which plan is faster.
    let (large, total) = (rig.device.zeros::<u32>(1 << 23)?, rig.word(0)?);
    let counter = Counter::new(rig, 1, |g| add_with(&rig.add, g, &large, 1));
    for waits in [true, false] {
        large.upload(&vec![0; large.len()])?;
        let (mut executable, stream) = (counter.graph.compile(&rig.device)?, rig.device.stream()?);
        executable.bind(&counter.total, &total)?;
        let mut runs = 0;
        let has_chosen = soon(|| {
            runs += 1;
            let run = executable.launch(&stream).unwrap();
            // Without the wait, runs are queued behind each other.
            waits.then(|| run.wait().unwrap());
            executable.plan().to_string().contains("times as long as")
        });
        assert!(has_chosen, "{}", executable.plan());
        (0..40).try_for_each(|_| executable.run())?;
        assert!(large.download()?.iter().all(|&it| it == 30 * (runs + 40)));
    }
    Ok(())
}

fn a_loop_that_beats_plain_launches_needs_no_trial(rig: &Rig) -> Result<()> {
    let (x, mut g) = (rig.word(0)?, Graph::new("quick"));
    g.fill(&x, 0);
    g.while_(x.lt(500), |g| rig.add(g, &x, 1));
    let mut executable = g.compile_with(&rig.device, &unfused())?;
    // Elsewhere the cost of a launch is not known, so there is a trial.
    let is_known = rig.device.compute_capability() == (9, 0) && rig.has_device_loops();
    let text = if is_known {
        "for its launches alone"
    } else {
        "measured: "
    };
    run_until(&mut executable, text);
    assert!(executable.plan().to_string().contains("a round, guarded"));
    Ok(())
}

fn a_loop_of_huge_grids_has_no_guards(rig: &Rig) -> Result<()> {
    let (x, next, count) = (rig.word(0)?, rig.word(0)?, rig.device.zeros::<u64>(1)?);
    for rotates in [false, true] {
        let mut g = Graph::new("huge");
        let (trips, huge) = (g.param::<u32>("trips", None), Shape::blocks(400_000, 32));
        let how = Loop::do_while(x.lt(trips)).max_trips(4).count_into(&count);
        let (how, to) = match rotates {
            true => (how.rotate(&[&x, &next]), &next),
            false => (how, &x),
        };
        g.fill(&x, 0);
        g.repeat(how, |g| {
            rotates.then(|| g.copy(&next, &x));
            launch(g, &rig.add, huge, (update(to), 1_u32, 1_u32));
        });
        let mut executable = g.compile(&rig.device)?;
        let plan = executable.plan().to_string();
        let is_peeled = plan.contains("1 trip first, and otherwise not unrolled");
        let is_disabled = plan.contains("enabled by");
        assert_eq!(is_peeled || is_disabled, rig.has_device_loops(), "{plan}");
        let has_guard = |line: &str| line.contains("<<<400000") && line.contains("; if ");
        // A round that the host launches ahead needs one.
        assert!(
            !rig.has_device_loops() || !plan.lines().any(has_guard),
            "{plan}"
        );
        for wanted in 0..6 {
            executable.set(trips, wanted)?;
            executable.run()?;
            let ran = wanted.clamp(1, 4);
            assert_eq!(
                (x.download()?, count.download()?),
                (vec![ran], vec![ran.into()])
            );
        }
    }
    Ok(())
}

fn a_kernel_of_one_thread_sets_the_handle_even_if_it_is_skipped(rig: &Rig) -> Result<()> {
    let (x, one, log) = (rig.word(0)?, rig.word(1)?, rig.word(0)?);
    let (mut g, plain) = (Graph::new("epilogues"), rig.append.clone().unmodified());
    let (skipped_from, bound) = (
        g.param::<u32>("skipped from", None),
        g.param::<u32>("bound", None),
    );
    let count = |g: &mut Graph| {
        _ = launch_one(g, &rig.add_from, (update(&x), read(&one))).uses(update(&log))
    };
    // The device cannot disable a cooperative kernel, so its regions are conditional nodes.
    let note = |g: &mut Graph, digit: u32| {
        _ = launch(
            g,
            &plain,
            Shape::single().cooperative(),
            (update(&log), digit),
        )
        .uses(read(&x))
    };
    g.fill(&x, 0);
    g.fill(&log, 0);
    g.while_(x.lt(bound), |g| {
        note(g, 1);
        count(g);
    });
    g.if_(one.lt(skipped_from), count);
    g.if_(x.gt(bound), |g| note(g, 2));
    let mut executable = g.compile(&rig.device)?;
    let plan = executable.plan().to_string();
    let epilogues = if rig.device.driver_version() >= (12, 6) {
        2
    } else {
        0
    };
    assert_eq!(
        plan.matches("in the epilogue of").count(),
        epilogues,
        "{plan}"
    );
    for (skips, trips, expected) in [(false, 3, 1112), (true, 2, 11), (false, 0, 2), (true, 0, 0)] {
        executable.set(skipped_from, if skips { 1 } else { 2 })?;
        executable.set(bound, trips)?;
        executable.run()?;
        assert_eq!(log.download()?, [expected]);
    }
    Ok(())
}
