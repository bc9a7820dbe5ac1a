//! Plans and errors, word for word.

use anyhow::Result;
use insta::assert_snapshot;
use kerngraph::*;

use crate::rig::{Rig, launch, launch_one};

/// Puts the next step on a line of an imagined source, so that editing this file moves nothing.
fn at(g: &mut Graph, line: u32) -> &mut Graph {
    g.at("src/main.rs", line, 5)
}

fn rig(major: u32, minor: u32) -> Result<Rig> {
    Rig::new(DeviceOptions::reference().driver_cap(major, minor).open()?)
}

fn solver(rig: &Rig, halve: &Kernel) -> Result<String> {
    let residual = rig.device.zeros::<f32>(1)?.named("residual");
    let (steps, mut g) = (rig.word(0)?.named("steps"), Graph::new("solve"));
    let tolerance = g.param("tolerance", 1e-3_f32);
    g.fill(&residual, 1.0);
    let how = Loop::while_(residual.gt(tolerance)).expect_trips(2);
    at(&mut g, 10).repeat(how, |g| {
        launch_one(g, halve, update(&residual));
    });
    at(&mut g, 20).if_(residual.lt(1.0), |g| rig.add(g, &steps, 1));
    g.host("report", read(&steps), |_| {});
    Ok(g.compile(&rig.device)?.plan().to_string())
}

#[test]
fn a_plan_gives_the_reason_for_each_choice() -> Result<()> {
    let (new, old) = (rig(13, 0)?, rig(11, 4)?);
    assert_snapshot!("new_driver", solver(&new, &new.halve.clone().unmodified())?);
    assert_snapshot!("old_driver", solver(&old, &old.halve.clone().unmodified())?);
    Ok(())
}

#[test]
fn a_signal_flushes_whatever_the_host_could_read() -> Result<()> {
    let rig = rig(13, 0)?;
    let (x, pinned) = (rig.word(0)?, rig.device.pinned::<u32>(1)?);
    let flushes = |steps: &dyn Fn(&mut Graph)| -> Result<bool> {
        let mut g = Graph::new("signals");
        rig.add(&mut g, &x, 1);
        steps(&mut g);
        g.host("last", (), |()| {});
        let plan = g.compile(&rig.device)?.plan().to_string();
        assert!(plan.contains("signal the host"), "{plan}");
        Ok(!plan.contains("nothing to read"))
    };
    assert!(!flushes(&|_| {})?);
    assert!(!flushes(&|g| _ = g.copy(&x, &pinned))?);
    assert!(flushes(&|g| _ = g.copy(&pinned, &x))?);
    assert!(flushes(&|g| _ = g.last().token(Token::new()))?);
    assert!(flushes(&|g| _ = g.emit("x", &x, |_| {}))?);
    assert!(flushes(&|g| _ = g.host("x", read(&x), |_| {}))?);
    assert!(flushes(&|g| {
        let slot = g.slot::<u32>("slot", 1);
        g.copy(&slot, &x);
    })?);
    Ok(())
}

#[test]
fn mistakes_read_like_a_compilers() -> Result<()> {
    let rig = rig(13, 0)?;
    let (x, mut g) = (rig.word(0)?.named("x"), Graph::new("relax"));
    let change = g.temp::<u32>("change", 1);
    at(&mut g, 10).repeat(3, |g| {
        launch_one(at(g, 11), &rig.append, (update(&x), 1.0));
        launch_one(at(g, 12), &rig.append, (update(&x), 1_i64));
        let shape = Shape::blocks(6, 1).in_clusters([4, 1, 1]);
        launch(at(g, 13), &rig.append, shape, (update(&x), 1));
        at(g, 14).copy(&x, &change);
    });
    at(&mut g, 20).fill(&x.slice(..2), 0).label("clear\nall");
    at(&mut g, 21).fill(&*Device::reference().zeros::<u8>(1)?, 0);
    at(&mut g, 22).begin(Region::If((&x).into()));
    assert_snapshot!("mistakes", g.compile(&rig.device).unwrap_err());
    Ok(())
}

#[test]
fn failed_runs_name_the_step() -> Result<()> {
    let rig = rig(13, 0)?;
    let (x, mut g) = (rig.word(0)?.named("x"), Graph::new("train"));
    let rate = at(&mut g, 3).param_in("rate", 0.0..=1.0_f32, None);
    let own = x.clone();
    at(&mut g, 9).host("save", update(&x), move |_| own.download().map(drop));
    let mut executable = g.compile(&rig.device)?;
    let mut errors = vec![executable.run(), executable.set(rate, 1.5)];
    executable.set(rate, 0.5)?;
    errors.push(executable.run());
    let texts: Vec<_> = errors
        .into_iter()
        .map(|it| it.unwrap_err().to_string())
        .collect();
    assert_snapshot!("failed_runs", texts.join("\n\n"));
    Ok(())
}
