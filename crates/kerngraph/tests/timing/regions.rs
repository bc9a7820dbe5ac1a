//! Timed regions: what is counted, and how it is reported.

use std::time::Duration;

use anyhow::Result;
use kerngraph::*;

use crate::rig::{Rig, on_and_off, refused};
use crate::work::{Spin, busy, library_sets, micros};

on_both!(
    regions_count_what_ran_in_loops_branches_and_calls,
    a_reset_gives_the_next_run_alone,
    samples_are_bounded_and_the_totals_are_not,
    a_region_holds_its_host_and_library_steps,
    retuning_keeps_the_samples,
    a_cancelled_run_leaves_the_timers_usable,
    mistakes_say_what_to_do,
    a_benchmark_says_how_it_ran,
);

fn counts(timings: &Timings) -> Vec<(&str, u64)> {
    Vec::from_iter(timings.regions().iter().map(|it| (it.label(), it.count())))
}

fn regions_count_what_ran_in_loops_branches_and_calls(rig: &Rig) -> Result<()> {
    let (i, x) = (rig.word(0)?, rig.word(0)?);
    let mut inner = Graph::new("inner");
    inner.timed("called", |g| rig.add(g, &x, 1));
    let mut g = Graph::new("counts");
    g.fill(&i, 0);
    g.timed("all", |g| {
        g.while_(i.lt(37), |g| {
            g.timed("trip", |g| rig.add(g, &i, 1));
            g.if_(i.le(5), |g| _ = g.timed("early", |g| rig.add(g, &x, 1)));
            g.if_(i.gt(99), |g| _ = g.timed("never", |g| rig.add(g, &x, 1)));
        })
        .label("main");
        g.repeat(0, |g| _ = g.timed("left out", |g| rig.add(g, &x, 1)));
        g.call(&inner, []);
        g.call(&inner, []);
        g.timed("empty", |_| {});
    });
    for options in on_and_off() {
        x.upload(&[0])?;
        let mut executable = g.compile_with(&rig.device, &options)?;
        assert!(
            executable
                .timings()?
                .regions()
                .iter()
                .all(|it| it.count() == 0)
        );
        (0..2).try_for_each(|_| executable.run())?;
        let timings = executable.timings()?;
        let labels = [
            "all", "trip", "early", "never", "left out", "called", "empty",
        ];
        let expected = Vec::from_iter(labels.into_iter().zip([2, 74, 10, 0, 0, 4, 2]));
        assert_eq!(counts(&timings), expected, "{:#}", executable.plan());
        assert_eq!(timings.trips("main")?.recent(), [37, 37]);
        assert_eq!(timings.trips("loop 2")?.recent(), [0, 0]);
        assert_eq!(x.download()?, [14]);
        assert!(timings.region("all")?.total() >= timings.region("trip")?.total());
        for region in timings.regions() {
            let recent = region.recent().iter().copied();
            assert_eq!(region.total(), recent.clone().sum());
            assert_eq!(region.least(), recent.clone().min().unwrap_or_default());
            assert_eq!(region.most(), recent.max().unwrap_or_default());
            assert_eq!(
                [region.min(), region.max()],
                [region.least(), region.most()]
            );
            assert!((region.least()..=region.most()).contains(&region.median()));
        }
        let table = timings.to_string();
        let words = |label| {
            Vec::from_iter(
                table
                    .lines()
                    .find(|line| line.starts_with(label))
                    .unwrap()
                    .split_whitespace(),
            )
        };
        assert_eq!(words("never"), ["never", "0", "0", "ns", "-", "-", "-"]);
        assert_eq!(words("main"), ["main", "2", "74", "37", "37", "37"]);
        assert!((Duration::from_nanos(2)..micros(2)).contains(&timings.resolution()));
    }
    Ok(())
}

/// A loop, named `loop`, whose trips are a parameter and whose body is timed as `trip`.
fn counting(rig: &Rig) -> Result<(Executable, Param<u32>)> {
    let (i, mut g) = (rig.word(0)?, Graph::new("counting"));
    let trips = g.param("trips", 3);
    g.fill(&i, 0);
    g.while_(i.lt(trips), |g| _ = g.timed("trip", |g| rig.add(g, &i, 1)))
        .label("loop");
    Ok((g.compile(&rig.device)?, trips))
}

fn a_reset_gives_the_next_run_alone(rig: &Rig) -> Result<()> {
    let (mut executable, trips) = counting(rig)?;
    executable.launch(&rig.device.stream()?)?;
    executable.reset_timings()?;
    executable.set(trips, 8)?;
    executable.launch(&rig.device.stream()?)?;
    let timings = executable.timings()?;
    assert_eq!(counts(&timings), [("trip", 8)]);
    assert_eq!(timings.trips("loop")?.recent(), [8]);
    Ok(())
}

fn samples_are_bounded_and_the_totals_are_not(rig: &Rig) -> Result<()> {
    let (mut executable, trips) = counting(rig)?;
    executable.set(trips, 5000)?;
    executable.run()?;
    let timings = executable.timings()?;
    let trip = timings.region("trip")?;
    assert_eq!((trip.count(), trip.recent().len()), (5000, 4096));
    assert!(trip.total() > trip.recent().iter().sum());
    Ok(())
}

fn a_region_holds_its_host_and_library_steps(rig: &Rig) -> Result<()> {
    let (spin, x, y) = (Spin::new(rig)?, rig.word(0)?, rig.device.zeros::<u32>(2)?);
    let mut g = Graph::new("mixed");
    g.repeat(3, |g| {
        g.timed("outer", |g| {
            g.timed("kernel", |g| _ = spin.add(g, &x, 300));
            g.timed("host", |g| {
                _ = g.host("nap", read(&x), |_| busy(micros(500)))
            });
        });
        for (label, options) in [
            ("captured", CaptureOptions::default()),
            ("eager", CaptureOptions::default().eager()),
        ] {
            g.timed(label, |g| _ = library_sets(g, options, &y, &[0, 1]));
        }
    });
    let timings = rig.run(&g)?.timings()?;
    assert!(
        counts(&timings).iter().all(|&(_, count)| count == 3),
        "{timings}"
    );
    for (label, least) in [("kernel", 299), ("host", 499), ("outer", 799)] {
        assert!(timings.region(label)?.least() >= micros(least), "{timings}");
    }
    assert!(!timings.region("captured")?.least().is_zero(), "{timings}");
    assert_eq!(y.download()?, [0x0101_0101; 2]);
    Ok(())
}

fn retuning_keeps_the_samples(rig: &Rig) -> Result<()> {
    let (mut executable, trips) = counting(rig)?;
    let before = executable.plan().to_string();
    executable.set(trips, 7)?;
    let stream = rig.device.stream()?;
    executable.run()?;
    (0..9).try_for_each(|_| executable.launch(&stream).map(drop))?;
    assert_eq!(counts(&executable.timings()?), [("trip", 70)]);
    let first = |plan: &str| plan.split(" first, then").next().map(String::from);
    assert_ne!(first(&before), first(&executable.plan().to_string()));
    Ok(())
}

fn a_cancelled_run_leaves_the_timers_usable(rig: &Rig) -> Result<()> {
    let (mut executable, trips) = counting(rig)?;
    executable.set(trips, u32::MAX)?;
    refused(
        executable.run_within(micros(3000)),
        ErrorKind::Cancelled,
        &[],
    );
    executable.reset_timings()?;
    executable.set(trips, 2)?;
    executable.run()?;
    assert_eq!(counts(&executable.timings()?), [("trip", 2)]);
    Ok(())
}

fn mistakes_say_what_to_do(rig: &Rig) -> Result<()> {
    let (kind, plain) = (ErrorKind::InvalidInput, rig.run(&Graph::new("plain"))?);
    refused(plain.timings(), kind, &["`plain`", "timed region"]);
    let (timed, _) = counting(rig)?;
    refused(timed.profile(), kind, &["`counting`", "profile option"]);
    refused(
        timed.timings()?.region("trap"),
        kind,
        &["`trap`", "has `trip`"],
    );
    refused(
        timed.timings()?.trips("trip"),
        kind,
        &["no loop", "has `loop`"],
    );
    Ok(())
}

fn a_benchmark_says_how_it_ran(rig: &Rig) -> Result<()> {
    let (spin, launches, mut g) = (Spin::new(rig)?, rig.word(0)?, Graph::new("spin"));
    spin.add(&mut g, &launches, 200);
    let mut executable = g.compile(&rig.device)?;
    let brief = executable.benchmark(
        &BenchmarkOptions::default()
            .flush_cache()
            .limit(Duration::ZERO),
    )?;
    assert_eq!((brief.runs().count(), launches.download()?[0]), (1, 2));
    assert!(brief.is_flushed() && !brief.is_steady());
    assert!(
        brief
            .to_string()
            .ends_with("flushed L2, not steady at the time limit"),
        "{brief}"
    );
    let warm = executable.benchmark(&BenchmarkOptions::default().limit(micros(300_000)))?;
    assert!(
        warm.runs().least() >= micros(199) && warm.to_string().contains("warm L2"),
        "{warm}"
    );
    assert!(!warm.is_steady() || warm.runs().count() >= 20, "{warm}");
    Ok(())
}
