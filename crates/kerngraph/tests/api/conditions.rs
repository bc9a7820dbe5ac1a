//! Comparisons of two elements, compound conditions, 16-bit floats and breaks.

use anyhow::Result;
use kerngraph::*;

use crate::rig::{Log, Rig, on_and_off, refused};

on_both!(
    elements_of_every_type_compare_as_in_rust,
    joined_conditions_follow_their_truth_tables,
    a_joined_condition_follows_its_parameter,
    a_closure_joins_a_test_on_the_device,
    a_break_skips_the_rest_and_counts_its_trip,
    a_break_leaves_only_the_innermost_loop,
    a_loop_on_a_half_ends,
);

/// Checks each comparison of each pair: against an element, against a constant, and negated in a join.
fn compares<T: Scalar + PartialOrd + std::fmt::Debug>(rig: &Rig, values: &[T]) -> Result<()> {
    let (all, yes) = (rig.device.upload(values)?, rig.word(1)?);
    let found = rig.device.zeros::<u8>(18 * values.len().pow(2))?;
    let (mut g, mut expected) = (Graph::new("comparisons"), Vec::new());
    for (i, j) in (0..values.len()).flat_map(|i| (0..values.len()).map(move |j| (i, j))) {
        let ((x, a), (y, b)) = ((all.at(i), values[i]), (all.at(j), values[j]));
        for (element, constant, holds) in [
            (x.eq(&y), x.eq(b), a == b),
            (x.ne(&y), x.ne(b), a != b),
            (x.lt(&y), x.lt(b), a < b),
            (x.le(&y), x.le(b), a <= b),
            (x.gt(&y), x.gt(b), a > b),
            (x.ge(&y), x.ge(b), a >= b),
        ] {
            let forms = [element, constant.clone(), !constant & &yes];
            for (condition, holds) in forms.into_iter().zip([holds, holds, !holds]) {
                g.if_(condition, |g| _ = g.fill(&found.at(expected.len()), 1));
                expected.push(u8::from(holds));
            }
        }
    }
    rig.run(&g)?;
    assert_eq!(found.download()?, expected, "{values:?}");
    Ok(())
}

fn elements_of_every_type_compare_as_in_rust(rig: &Rig) -> Result<()> {
    let floats = [-1.5, -0.0, 0.0, f32::INFINITY, f32::NAN];
    compares(rig, &floats.map(f16::from_f32))?;
    compares(rig, &floats.map(bf16::from_f32))?;
    compares(rig, &[f64::NAN, -2.0, 1e-310])?;
    compares(rig, &[i8::MIN, -1, 1])?;
    compares(rig, &[0, 1 << 63, u64::MAX])
}

fn joined_conditions_follow_their_truth_tables(rig: &Rig) -> Result<()> {
    let (bits, log, mut g) = (
        rig.device.zeros::<u8>(3)?,
        rig.word(0)?,
        Graph::new("logic"),
    );
    let [a, b, c] = [0, 1, 2].map(|at| move |bits: &View<u8>| Condition::from(&bits.at(at)));
    g.fill(&log, 0);
    for condition in [
        (a(&bits) & b(&bits)) | c(&bits),
        !(a(&bits) | !b(&bits)) & !!c(&bits),
    ] {
        g.if_else(
            condition,
            |g| rig.append(g, &log, 1),
            |g| rig.append(g, &log, 2),
        );
    }
    for options in on_and_off() {
        let mut executable = g.compile_with(&rig.device, &options)?;
        for case in 0..8 {
            let [a, b, c] = [1, 2, 4].map(|bit| case & bit != 0);
            bits.upload(&[a, b, c].map(u8::from))?;
            executable.run()?;
            let digit = |holds| if holds { 1 } else { 2 };
            assert_eq!(
                log.download()?,
                [10 * digit(a && b || c) + digit(!a && b && c)]
            );
        }
    }
    Ok(())
}

fn a_joined_condition_follows_its_parameter(rig: &Rig) -> Result<()> {
    let (x, most, mut g) = (rig.word(0)?, rig.word(40)?, Graph::new("bounds"));
    let bound = g.param("bound", 0_u32);
    g.fill(&x, 0);
    g.while_(x.lt(bound) & x.lt(&most), |g| rig.add(g, &x, 1));
    for options in [Options::default(), Options::default().tune_at_compile()] {
        let mut executable = g.compile_with(&rig.device, &options)?;
        for value in [7, 0, 1000, 39] {
            executable.set(bound, value)?;
            executable.run()?;
            assert_eq!(x.download()?, [value.min(40)]);
        }
    }
    Ok(())
}

fn a_closure_joins_a_test_on_the_device(rig: &Rig) -> Result<()> {
    let (x, seen, mut g) = (rig.word(0)?, Log::new(), Graph::new("both"));
    let tell = seen.clone();
    let odd = Condition::host("odd", read(&x), move |x| {
        tell.push(x[0]);
        x[0] % 2 == 1
    });
    g.while_(x.lt(3) | odd, |g| rig.add(g, &x, 1));
    rig.run(&g)?;
    assert_eq!((x.download()?, seen.take()), (vec![4], vec![0, 1, 2, 3, 4]));
    Ok(())
}

fn a_break_skips_the_rest_and_counts_its_trip(rig: &Rig) -> Result<()> {
    let (x, log, hit) = (rig.word(0)?, rig.word(0)?, rig.word(9)?);
    let (trips, mut g) = (rig.device.zeros::<u64>(1)?, Graph::new("break"));
    g.fill(&x, 0);
    g.fill(&log, 0);
    g.repeat(
        Loop::times(3).count_into(&trips).hit_limit_into(&hit),
        |g| {
            rig.add(g, &x, 1);
            rig.append(g, &log, 1);
            g.timed("inner", |g| {
                g.if_(x.eq(3), |g| {
                    g.break_();
                    rig.append(g, &log, 9);
                });
                rig.append(g, &log, 2);
            });
            rig.append(g, &log, 3);
        },
    );
    for options in on_and_off()
        .into_iter()
        .chain([Options::default().profile()])
    {
        let mut executable = g.compile_with(&rig.device, &options)?;
        for _ in 0..3 {
            executable.run()?;
            assert_eq!(log.download()?, [1_231_231]);
            assert_eq!((trips.download()?, hit.download()?), (vec![3], vec![0]));
        }
    }
    Ok(())
}

fn a_break_leaves_only_the_innermost_loop(rig: &Rig) -> Result<()> {
    let (log, mut g) = (rig.word(0)?, Graph::new("nested"));
    g.repeat(2, |g| {
        g.repeat(1000, |g| {
            rig.append(g, &log, 1);
            g.break_();
        });
        rig.append(g, &log, 2);
    });
    rig.run(&g)?;
    assert_eq!(log.download()?, [1212]);
    Ok(())
}

fn a_loop_on_a_half_ends(rig: &Rig) -> Result<()> {
    let (x, mut g) = (rig.device.zeros::<f16>(1)?, Graph::new("half"));
    let (count, bound) = (rig.word(0)?, g.param("bound", f16::ONE));
    g.fill(&x, f16::from_f32(-2.5));
    g.while_(x.lt(bound), |g| {
        rig.add(g, &count, 1);
        g.if_(count.eq(5), |g| _ = g.fill(&x, f16::NAN));
    });
    rig.run(&g)?;
    assert_eq!(count.download()?, [5]);
    Ok(())
}

#[test]
fn a_break_needs_a_loop_of_its_own_graph_and_a_condition_has_a_limit() -> Result<()> {
    let device = Device::reference();
    let (mut inner, mut g) = (Graph::new("inner"), Graph::new("outer"));
    inner.break_();
    g.repeat(2, |g| _ = g.call(&inner, []));
    refused(
        g.compile(&device),
        ErrorKind::Graph,
        &["in no loop of its own graph"],
    );

    let (x, mut g) = (device.zeros::<u32>(1)?, Graph::new("long"));
    g.if_(
        (0..100_000).fold(x.eq(0), |all, value| !all | x.eq(value)),
        |_| {},
    );
    refused(
        g.compile(&device),
        ErrorKind::Graph,
        &["more than 256 operations"],
    );
    Ok(())
}

#[test]
fn a_bound_of_the_release_is_still_taken() -> Result<()> {
    fn below<T: Scalar>(x: &View<T>, bound: impl Into<Operand<T>>) -> Condition {
        x.lt(bound)
    }
    let (device, mut g) = (Device::reference(), Graph::new("generic"));
    let x = device.zeros::<f32>(1)?;
    g.if_(below(&x, 0.5), |g| _ = g.fill(&x, 2.0));
    g.compile(&device)?.run()?;
    assert_eq!(x.download()?, [2.0]);
    Ok(())
}
