//! Graphs so long that they are built in parts.

use anyhow::Result;
use kerngraph::*;

use crate::rig::{Log, Rig, launch_one, pair_of, refused};

on_both!(
    parts_run_in_order_and_follow_their_parameters,
    a_late_mistake_is_reported_and_the_next_build_works,
);

const STEPS: u32 = 3500;

/// Each step depends on the one before, and no two can change places unnoticed.
fn parts_run_in_order_and_follow_their_parameters(rig: &Rig) -> Result<()> {
    let (mut g, seen) = (Graph::new("long"), Log::new());
    let (x, amount) = (g.slot::<u32>("x", 1), g.param("amount", 1_u32));
    let (old, count) = (g.temp::<u32>("old", 1), g.temp::<u32>("count", 1));
    g.fill(&old, 1);
    for segment in 0..2 {
        for step in 0..STEPS {
            let [to, from] = [[&x, &old], [&old, &x]][step as usize % 2];
            launch_one(&mut g, &rig.sum, (write(to), read(to), read(from)));
            if step % 700 == 0 {
                rig.add(&mut g, to, amount);
            }
        }
        if segment == 0 {
            let seen = seen.clone();
            g.host("look", read(&old), move |old| seen.push(old[0]));
            g.last().uses(update(&x));
        }
    }
    g.fill(&count, 0);
    g.while_(count.lt(3), |g| {
        rig.add(g, &x, amount);
        rig.add(g, &count, 1);
    });

    let expected = |amount: u32| {
        let (mut pair, mut halfway) = ([5_u32, 1], 0);
        for step in 0..2 * STEPS {
            let extra = if step % 700 == 0 { amount } else { 0 };
            pair[step as usize % 2] = pair[0].wrapping_add(pair[1]).wrapping_add(extra);
            halfway = if step < STEPS { pair[1] } else { halfway };
        }
        (vec![halfway], vec![pair[0].wrapping_add(3 * amount)])
    };
    for in_parts in [true, false] {
        let options = Options::default().optimization(Optimization::BuildInParts, in_parts);
        let mut executable = g.compile_with(&rig.device, &options)?;
        let plan = executable.plan().to_string();
        assert_eq!(plan.contains("segment 0, in 3 parts"), in_parts, "{plan}");
        for value in [1, 7, 9] {
            let buffer = rig.word(5)?;
            executable.bind(&x, &buffer)?;
            executable.set(amount, value)?;
            executable.run()?;
            assert_eq!((seen.take(), buffer.download()?), expected(value));
        }
    }
    Ok(())
}

fn a_late_mistake_is_reported_and_the_next_build_works(rig: &Rig) -> Result<()> {
    let (x, y, mut g) = (rig.word(0)?, rig.word(0)?, Graph::new("long"));
    (0..STEPS).for_each(|_| rig.add(&mut g, &x, 1));
    let (calls, uses) = (crate::rig::counter(), [read(&x).into(), write(&y).into()]);
    let pair = Arg::built(16, uses, move |at, bytes| {
        pair_of(at, bytes);
        anyhow::ensure!(calls() > 0, "not yet");
        Ok(())
    });
    launch_one(&mut g, &rig.twice, pair);
    let first = g.compile(&rig.device).and_then(|mut long| long.run());
    refused(first, ErrorKind::Callback, &["not yet"]);
    x.upload(&[0])?;
    rig.run(&g)?;
    assert_eq!(y.download()?, [2 * STEPS]);
    Ok(())
}
