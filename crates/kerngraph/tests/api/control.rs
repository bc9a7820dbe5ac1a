//! Steps, branches, loops and calls.

use anyhow::Result;
use kerngraph::*;

use crate::rig::{Rig, launch, launch_one, on_and_off};

on_both!(
    steps_run_in_the_order_written,
    copies_and_fills_keep_to_their_ranges,
    an_if_runs_one_arm,
    a_switch_out_of_range_runs_nothing,
    a_condition_is_any_integer_element,
    comparisons_agree_with_rust,
    a_loop_compares_with_a_parameter,
    a_loop_gives_its_count_and_whether_it_hit_its_limit,
    the_trip_index_counts_each_loop_from_zero,
    two_rotating_buffers_leave_the_current_one_first,
    three_rotating_buffers_move_on_in_time,
    regions_and_calls_nest_in_each_other,
    the_untyped_builder_makes_the_same_graph,
    empty_things_just_work,
    temporaries_share_memory_but_not_contents,
    retuning_never_runs_a_step_again,
);

fn steps_run_in_the_order_written(rig: &Rig) -> Result<()> {
    let (log, mut g) = (rig.word(0)?, Graph::new("digits"));
    (1..=4).for_each(|digit| rig.append(&mut g, &log, digit));
    rig.run(&g)?;
    assert_eq!(log.download()?, [1234]);
    rig.run(&g)?;
    assert_eq!(log.download()?, [12_341_234]);
    Ok(())
}

fn copies_and_fills_keep_to_their_ranges(rig: &Rig) -> Result<()> {
    // Odd lengths and offsets, on both sides of the sizes at which the driver's nodes take over.
    for (len, options) in [37, 70_001, (1 << 20) + 9].into_iter().zip([0, 1, 0]) {
        let (x, pinned) = (rig.device.zeros::<u8>(len)?, rig.device.pinned::<u8>(len)?);
        let (wide, mut g) = (rig.device.zeros::<f64>(4)?, Graph::new("transfers"));
        g.fill(&x.slice(3..len - 2), 7);
        g.fill(&x.at(5), 9);
        g.copy(&pinned.slice(1..len - 1), &x.slice(2..));
        g.fill(&wide.slice(1..3), -0.1);
        g.compile_with(&rig.device, &on_and_off()[options])?.run()?;
        let mut expected = vec![0; len];
        expected[2..len - 3].fill(7);
        expected[4] = 9;
        assert!(pinned.download()? == expected, "{len}");
        assert_eq!(wide.download()?, [0.0, -0.1, -0.1, 0.0]);
    }
    Ok(())
}

fn an_if_runs_one_arm(rig: &Rig) -> Result<()> {
    let (flag, log, mut g) = (rig.word(0)?, rig.word(0)?, Graph::new("if"));
    g.fill(&log, 0);
    g.if_(&flag, |g| rig.append(g, &log, 1));
    // Each arm turns the condition round, which must not start the other.
    let arm = |g: &mut Graph, turned: u32, digit: u32| {
        g.fill(&flag, turned);
        rig.append(g, &log, digit);
    };
    g.if_else(&flag, |g| arm(g, 0, 2), |g| arm(g, 1, 3));
    for options in on_and_off() {
        let mut executable = g.compile_with(&rig.device, &options)?;
        for expected in [3, 12] {
            executable.run()?;
            assert_eq!(log.download()?, [expected]);
        }
    }
    Ok(())
}

fn a_switch_out_of_range_runs_nothing(rig: &Rig) -> Result<()> {
    let (selector, log) = (rig.device.zeros::<i64>(1)?, rig.word(0)?);
    let mut g = Graph::new("switch");
    g.fill(&log, 0);
    g.switch(&selector, 3, |g, arm| rig.append(g, &log, arm as u32 + 1));
    for options in on_and_off() {
        let mut executable = g.compile_with(&rig.device, &options)?;
        for (value, expected) in [(0, 1), (2, 3), (3, 0), (-1, 0), (1 << 32, 0)] {
            selector.upload(&[value])?;
            executable.run()?;
            assert_eq!(log.download()?, [expected], "{value}");
        }
    }
    Ok(())
}

fn a_condition_is_any_integer_element(rig: &Rig) -> Result<()> {
    let (bytes, shorts) = (
        rig.device.upload(&[1_u8, 0, 1])?,
        rig.device.upload(&[0_i16, -256])?,
    );
    let (long, pinned) = (rig.device.upload(&[1_u64 << 40])?, rig.device.pinned(1)?);
    pinned.upload(&[-1_i32])?;
    let (log, mut g) = (rig.word(0)?, Graph::new("elements"));
    g.if_(&bytes.at(1), |g| rig.append(g, &log, 1));
    g.if_(&bytes.at(2), |g| rig.append(g, &log, 2));
    g.if_(&shorts.at(0), |g| rig.append(g, &log, 3));
    g.if_(&shorts.at(1), |g| rig.append(g, &log, 4));
    g.if_(&long, |g| rig.append(g, &log, 5));
    g.if_(&pinned, |g| rig.append(g, &log, 6));
    rig.run(&g)?;
    assert_eq!(log.download()?, [2456]);
    Ok(())
}

fn comparisons_agree_with_rust(rig: &Rig) -> Result<()> {
    fn check<T: Scalar + PartialOrd>(rig: &Rig, values: &[T]) -> Result<()> {
        let x = rig.device.upload(values)?;
        let held = rig.device.zeros::<u8>(6 * values.len().pow(2))?;
        let (mut g, mut expected) = (Graph::new("compare"), Vec::new());
        for (at, &a) in values.iter().enumerate() {
            for &b in values {
                let x = x.at(at);
                let conditions = [x.eq(b), x.ne(b), x.lt(b), x.le(b), x.gt(b), x.ge(b)];
                let in_rust = [a == b, a != b, a < b, a <= b, a > b, a >= b];
                for (condition, holds) in conditions.into_iter().zip(in_rust) {
                    g.if_(condition, |g| _ = g.fill(&held.at(expected.len()), 1));
                    expected.push(u8::from(holds));
                }
            }
        }
        rig.run(&g)?;
        assert_eq!(held.download()?, expected);
        Ok(())
    }
    check(rig, &[f32::NEG_INFINITY, -0.0, 0.0, 1.5, f32::NAN])?;
    check(rig, &[-1e-310, 2.0, -f64::NAN])?;
    check(rig, &[i8::MIN, -1, i8::MAX])?;
    check(rig, &[0, u64::MAX])
}

fn a_loop_compares_with_a_parameter(rig: &Rig) -> Result<()> {
    let (x, mut g) = (rig.device.zeros::<f32>(1)?, Graph::new("shrink"));
    let tolerance = g.param("tolerance", 1.0_f32);
    g.fill(&x, 64.0);
    g.while_(x.gt(tolerance), |g| {
        launch_one(g, &rig.halve, update(&x));
    });
    let mut executable = g.compile(&rig.device)?;
    for (value, expected) in [(1.0, 1.0), (100.0, 64.0), (0.3, 0.25), (f32::NAN, 64.0)] {
        executable.set(tolerance, value)?;
        executable.run()?;
        assert_eq!(x.download()?, [expected]);
    }
    Ok(())
}

fn a_loop_gives_its_count_and_whether_it_hit_its_limit(rig: &Rig) -> Result<()> {
    let (x, hit, count) = (rig.word(0)?, rig.word(9)?, rig.device.zeros::<u64>(1)?);
    for (how, trips, was_hit) in [
        (Loop::while_(x.lt(5)), 5, 0),
        (Loop::while_(x.lt(5)).max_trips(5), 5, 0),
        (Loop::while_(x.lt(50)).max_trips(21), 21, 1),
        (Loop::while_(x.lt(0)), 0, 0),
        (Loop::do_while(x.lt(0)), 1, 0),
        (Loop::do_while(x.lt(9)).max_trips(0), 0, 1),
    ] {
        let mut g = Graph::new("limits");
        g.fill(&x, 0);
        g.repeat(how.count_into(&count).hit_limit_into(&hit), |g| {
            rig.add(g, &x, 1)
        });
        for options in on_and_off() {
            g.compile_with(&rig.device, &options)?.run()?;
            let results = (x.download()?[0], count.download()?[0], hit.download()?[0]);
            assert_eq!(results, (trips, trips.into(), was_hit));
        }
    }
    Ok(())
}

fn the_trip_index_counts_each_loop_from_zero(rig: &Rig) -> Result<()> {
    let (outer, inner) = (rig.device.zeros::<u64>(4)?, rig.device.zeros::<u64>(20)?);
    let (x, mut g) = (rig.word(0)?, Graph::new("indices"));
    g.repeat(3, |g| {
        let trip = g.trip_index();
        g.fill(&x, 0);
        g.while_(x.lt(19), |g| {
            let trip = g.trip_index();
            launch_one(g, &rig.note_trip, (update(&inner), read(&trip)));
            rig.add(g, &x, 1);
        });
        launch_one(g, &rig.note_trip, (update(&outer), read(&trip)));
    });
    rig.run(&g)?;
    assert_eq!(outer.download()?, [100, 101, 102, 0]);
    let expected: Vec<u64> = (100..119).map(|seen| 3 * seen).chain([0]).collect();
    assert_eq!(inner.download()?, expected);
    Ok(())
}

fn two_rotating_buffers_leave_the_current_one_first(rig: &Rig) -> Result<()> {
    let (now, next, later) = (rig.word(0)?, rig.word(0)?, rig.word(0)?);
    let mut g = Graph::new("doubling");
    let bound = g.param("bound", 0_u32);
    g.fill(&now, 1);
    g.repeat(Loop::while_(now.lt(bound)).rotate(&[&now, &next]), |g| {
        launch_one(g, &rig.sum, (write(&next), read(&now), read(&now)));
    });
    g.copy(&later, &now);
    let mut executable = g.compile(&rig.device)?;
    for trips in [0, 1, 2, 7, 20] {
        executable.set(bound, 1 << trips)?;
        executable.run()?;
        assert_eq!([now.download()?, later.download()?], [[1 << trips]; 2]);
    }
    Ok(())
}

fn three_rotating_buffers_move_on_in_time(rig: &Rig) -> Result<()> {
    let (before, now, next) = (rig.word(0)?, rig.word(1)?, rig.word(0)?);
    let mut g = Graph::new("fibonacci");
    g.repeat(Loop::times(5).rotate(&[&before, &now, &next]), |g| {
        launch_one(g, &rig.sum, (write(&next), read(&before), read(&now)));
    });
    let mut executable = g.compile(&rig.device)?;
    for expected in [[[5], [8]], [[55], [89]]] {
        executable.run()?;
        assert_eq!([before.download()?, now.download()?], expected);
    }
    Ok(())
}

fn regions_and_calls_nest_in_each_other(rig: &Rig) -> Result<()> {
    let mut count = Graph::new("count");
    let (total, up_to) = (count.slot("total", 1), count.param::<u32>("up to", None));
    let i = count.on_device("i", 0_u32);
    count.do_while(i.lt(up_to), |g| {
        g.switch(&i, 2, |g, arm| rig.add(g, &total, [1, 10][arm]));
        g.if_(i.ge(2), |g| _ = g.repeat(2, |g| rig.add(g, &total, 100)));
        rig.add(g, &i, 1);
    });

    let (totals, round) = (rig.device.zeros::<u32>(2)?, rig.word(0)?);
    let mut g = Graph::new("nest");
    g.fill(&totals, 0);
    g.fill(&round, 0);
    g.while_(round.lt(3), |g| {
        g.if_else(
            round.eq(1),
            |g| _ = g.call(&count, [total.bind(&totals.at(0)), up_to.bind(4)]),
            |g| _ = g.call(&count, [total.bind(&totals.at(1)), up_to.bind(2)]),
        );
        rig.add(g, &round, 1);
    });
    for options in on_and_off() {
        g.compile_with(&rig.device, &options)?.run()?;
        assert_eq!(totals.download()?, [411, 22]);
    }
    Ok(())
}

fn the_untyped_builder_makes_the_same_graph(rig: &Rig) -> Result<()> {
    let (bytes, mut g) = (rig.device.zeros::<u8>(8)?, Graph::new("generated"));
    let (log, i) = (bytes.slice(..4).cast::<u32>(), bytes.slice(4..).cast());
    g.begin(Region::Loop(Loop::while_(i.lt(3))));
    g.begin(Region::Switch((&i).into()));
    for digit in [7_u32, 8, 9] {
        let args: Vec<Arg> = vec![update(&log).into(), Arg::bytes(&digit.to_le_bytes())];
        launch_one(&mut g, &rig.append, args);
        g.next_arm();
    }
    g.end();
    rig.add(&mut g, &i, 1);
    g.end();
    rig.run(&g)?;
    assert_eq!(bytes.download_range(0..4)?, 789_u32.to_le_bytes());
    Ok(())
}

fn empty_things_just_work(rig: &Rig) -> Result<()> {
    let nothing = Graph::new("nothing");
    rig.run(&nothing)?.launch(&rig.device.stream()?)?.wait()?;

    let (none, pinned) = (rig.device.upload::<u32>(&[])?, rig.device.pinned(0)?);
    let (x, zero, count) = (rig.word(1)?, rig.word(0)?, rig.device.zeros::<u64>(1)?);
    let mut g = Graph::new("hollow");
    let temp = g.temp::<u32>("temp", 0);
    g.call(&nothing, []);
    g.if_else(&x, |_| {}, |_| {});
    g.if_else(&x, |_| {}, |g| rig.add(g, &x, 10));
    g.switch(&x, 0, |_, _| {});
    g.while_(&zero, |_| {});
    g.do_while(&zero, |_| {});
    g.repeat(Loop::while_(&x).max_trips(9).count_into(&count), |_| {});
    g.repeat(0, |g| rig.add(g, &x, 10));
    g.fill(&none, 1);
    g.copy(&pinned, &temp);
    g.copy(&x.slice(1..), &none);
    rig.add(&mut g, &none, 10);
    let no_blocks = Shape::blocks((1, 0), 1);
    launch(&mut g, &rig.add, no_blocks, (update(&x), 10_u32, 1_u32));
    g.host("look", update(&none), |none| assert!(none.is_empty()));
    g.emit("tell", &none, |none| assert!(none.is_empty()));
    rig.add(&mut g, &x, 1);
    for (options, expected) in on_and_off().iter().zip([2, 3]) {
        g.compile_with(&rig.device, options)?.run()?;
        assert_eq!((x.download()?[0], count.download()?[0]), (expected, 9));
    }

    let stream = rig.device.stream()?;
    none.queue_upload(&stream, &[])?;
    assert!(none.queue_download(&stream)?.wait()?.is_empty() && none.download()?.is_empty());
    Ok(())
}

fn temporaries_share_memory_but_not_contents(rig: &Rig) -> Result<()> {
    let (total, mut g) = (rig.word(0)?, Graph::new("stages"));
    let kept = g.temp::<u32>("kept", 1 << 14);
    g.fill(&kept, 0);
    g.repeat(3, |g| {
        rig.add(g, &kept, 1000);
        for value in 1..=4 {
            let stage = g.temp::<u32>("stage", 1 << 14);
            g.fill(&stage, value).uses(read(&total));
            launch_one(g, &rig.add_from, (update(&total), read(&stage.at(1023))));
        }
    });
    launch_one(&mut g, &rig.add_from, (update(&total), read(&kept.at(0))));
    let plan = rig.run(&g)?.plan().to_string();
    assert_eq!(total.download()?, [3030]);
    assert!(
        plan.contains("327680 bytes, in an arena of 131072"),
        "{plan}"
    );
    Ok(())
}

fn retuning_never_runs_a_step_again(rig: &Rig) -> Result<()> {
    let (i, total, mut g) = (rig.word(0)?, rig.word(0)?, Graph::new("tuned"));
    g.fill(&i, 0);
    g.repeat(Loop::while_(i.lt(3)).expect_trips(1000), |g| {
        rig.add(g, &i, 1);
        rig.add(g, &total, 1);
    });
    let mut executable = g.compile_with(&rig.device, &crate::rig::unfused())?;
    (0..6).try_for_each(|_| executable.run())?;
    assert_eq!(total.download()?, [18]);
    let plan = executable.plan().to_string();
    assert!(plan.contains("earlier runs took 3 trips"), "{plan}");
    Ok(())
}
