//! Profiles: which steps they hold, and the critical path.

use anyhow::Result;
use kerngraph::*;

use crate::rig::Rig;
use crate::work::{Spin, busy, library_sets, micros, profiled};

on_both!(
    every_step_is_counted_by_its_path_and_line,
    a_profile_of_nothing_is_whole,
    a_long_table_is_cut_unless_all_is_asked_for,
);
on_gpu_alone!(
    a_chain_of_small_kernels_pays,
    work_queued_beside_a_host_or_eager_step_is_not_its_time,
);

#[test]
fn work_queued_beside_a_step_is_not_its_time_on_the_reference_device() {
    crate::rig::on_reference(work_queued_beside_a_host_or_eager_step_is_not_its_time);
}

fn counts(profile: &Profile) -> Vec<(&str, u64)> {
    let mut counts = Vec::from_iter(
        profile
            .steps()
            .iter()
            .map(|step| (step.path(), step.time().count())),
    );
    counts.sort_unstable();
    counts
}

fn every_step_is_counted_by_its_path_and_line(rig: &Rig) -> Result<()> {
    let (i, x, mut inner) = (rig.word(0)?, rig.word(0)?, Graph::new("inner"));
    rig.add(&mut inner, &x, 1);
    let mut g = Graph::new("all");
    let line = line!() + 1;
    g.fill(&i, 0).label("reset");
    g.while_(i.lt(9), |g| {
        rig.add(g, &i, 1);
        g.if_else(i.le(2), |g| _ = g.call(&inner, []), |g| _ = g.copy(&x, &i));
    });
    g.timed("end", |g| _ = g.host("look", update(&x), |x| x[0] += 1));
    library_sets(&mut g, CaptureOptions::default().eager(), &i, &[0]);
    let profile = profiled(rig, &g, 2)?.profile()?;
    let expected = [
        ("end / look", 2),
        ("library", 2),
        ("loop 1 / add", 18),
        ("loop 1 / if 1 / copy", 14),
        ("loop 1 / if 1 / inner / add", 4),
        ("reset", 2),
    ];
    assert_eq!(
        (counts(&profile), x.download()?),
        (expected.into(), vec![10])
    );
    let reset = profile
        .steps()
        .iter()
        .find(|step| step.path() == "reset")
        .unwrap();
    assert_eq!((reset.file(), reset.line()), (file!(), line));
    assert_eq!(profile.runs().count(), 2);
    assert_eq!(profile.timings().region("end")?.count(), 2);
    let costs = profile.costs();
    assert!(!costs.compile().is_zero() && !costs.instantiate().is_zero());
    assert_eq!(costs.launch().is_zero(), rig.device.is_reference());
    Ok(())
}

fn a_profile_of_nothing_is_whole(rig: &Rig) -> Result<()> {
    for runs in [0, 1] {
        let profile = profiled(rig, &Graph::new("nothing"), runs)?.profile()?;
        assert_eq!(
            (profile.runs().count(), profile.steps().len()),
            (runs as u64, 0)
        );
        assert!(profile.critical_path().is_zero() && profile.costs().pays_after().is_none());
        assert!(!profile.to_string().contains("NaN"));
        serde_json::from_str::<serde_json::Value>(&profile.trace())?;
    }
    Ok(())
}

fn a_long_table_is_cut_unless_all_is_asked_for(rig: &Rig) -> Result<()> {
    let (x, mut g) = (rig.word(0)?, Graph::new("long"));
    (0..40).for_each(|_| rig.add(&mut g, &x, 1));
    let profile = profiled(rig, &g, 1)?.profile()?;
    let rows = |text: String| text.lines().filter(|line| line.starts_with("add")).count();
    assert_eq!(
        [rows(format!("{profile}")), rows(format!("{profile:#}"))],
        [25, 40]
    );
    assert!(profile.to_string().contains("15 more steps"));
    assert!(profile.steps().iter().all(StepProfile::is_critical));
    let shares: f64 = profile.steps().iter().map(StepProfile::share).sum();
    assert!(shares > 0.0 && shares <= 1.001, "{profile}");
    Ok(())
}

fn work_queued_beside_a_host_or_eager_step_is_not_its_time(rig: &Rig) -> Result<()> {
    for eager in [false, true] {
        let (spin, x, mut g) = (
            Spin::new(rig)?,
            rig.device.zeros::<u32>(2)?,
            Graph::new("beside"),
        );
        spin.add(&mut g, &x.at(0), 20_000);
        match eager {
            true => library_sets(&mut g, CaptureOptions::default().eager(), &x.at(1), &[0]),
            false => g.host("log", read(&x.at(1)), |_| {}),
        };
        let profile = profiled(rig, &g, 5)?.profile()?;
        let [long, short] = profile.steps() else {
            panic!("{profile}")
        };
        assert!(long.path() == "spin" && long.is_critical(), "{profile}");
        assert!(
            short.time().least() < micros(10_000) && short.time().recent().len() == 5,
            "{profile}"
        );
    }
    Ok(())
}

#[test]
fn a_profile_adds_no_kernel_to_a_trip_whose_last_step_writes_the_condition() {
    crate::rig::on_reference(|rig| {
        let (x, mut g) = (rig.device.zeros::<u32>(512)?, Graph::new("folded"));
        g.while_(x.at(0).lt(100), |g| {
            rig.add(g, &x.at(1), 1);
            rig.add(g, &x, 1);
        });
        let plan = format!("{:#}", profiled(rig, &g, 0)?.plan());
        assert!(
            plan.contains("reads the clock") && !plan.contains("timing add"),
            "{plan}"
        );
        Ok(())
    });
}

#[test]
fn the_critical_path_takes_the_longer_side_of_a_fork() {
    crate::rig::on_reference(|rig| {
        let (spin, x, mut g) = (
            Spin::new(rig)?,
            rig.device.zeros::<u32>(3)?,
            Graph::new("fork"),
        );
        spin.add(&mut g, &x, 1).label("first");
        spin.add(&mut g, &x.at(0), 1).label("left");
        spin.add(&mut g, &x.at(1), 3000).label("right");
        spin.add(&mut g, &x, 1).label("last");
        let profile = profiled(rig, &g, 5)?.profile()?;
        // The reference device runs one step at a time, so either side may read the longer.
        let step = |label| {
            profile
                .steps()
                .iter()
                .find(|step| step.path() == label)
                .unwrap()
        };
        let mut sides = [step("left"), step("right")];
        sides.sort_by_key(|side| side.time().total());
        assert_eq!(
            sides.map(StepProfile::is_critical),
            [false, true],
            "{profile}"
        );
        let path = [step("first"), sides[1], step("last")].map(|step| step.time().total());
        let mean = path.iter().sum::<std::time::Duration>() / 5;
        assert!(
            profile.critical_path().abs_diff(mean) < micros(1),
            "{profile}"
        );
        Ok(())
    });
}

#[test]
fn a_host_step_does_not_count_the_one_before_it() {
    crate::rig::on_reference(|rig| {
        let (x, mut g) = (rig.device.pinned::<u32>(2)?, Graph::new("hosts"));
        g.host("slow", write(&x.at(0)), |_| busy(micros(20_000)));
        g.host("quick", write(&x.at(1)), |_| {});
        let executable = profiled(rig, &g, 1)?;
        // The reference device may put a segment off, so the plan is what can be checked.
        let plan = executable.plan().to_string();
        let places = [
            "host: slow",
            "stop timing slow",
            "start timing quick",
            "host: quick",
        ];
        let [slow, stop, start, quick] = places.map(|text| plan.find(text).unwrap());
        assert!(slow < stop.min(start) && stop.max(start) < quick, "{plan}");
        Ok(())
    });
}

fn a_chain_of_small_kernels_pays(rig: &Rig) -> Result<()> {
    let (x, mut g) = (rig.word(0)?, Graph::new("chain"));
    (0..500).for_each(|_| rig.add(&mut g, &x, 1));
    let profile = profiled(rig, &g, 20)?.profile()?;
    println!("{profile}");
    assert!(
        profile
            .costs()
            .pays_after()
            .is_some_and(|runs| (1..1000).contains(&runs))
    );
    assert!(profile.lost_to_launches() > profile.critical_path() / 3);
    Ok(())
}
