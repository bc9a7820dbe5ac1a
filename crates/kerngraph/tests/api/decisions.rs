//! The plan's decisions as data, and the option that forbids regions on the host.

use anyhow::Result;
use kerngraph::*;

use crate::rig::*;

on_both!(
    each_region_has_a_form_and_a_reason,
    a_region_on_the_host_can_be_forbidden,
);

fn each_region_has_a_form_and_a_reason(rig: &Rig) -> Result<()> {
    let (mut g, x) = (Graph::new("forms"), rig.word(0)?);
    let line = line!() + 1;
    g.if_(x.lt(9), |g| rig.add(g, &x, 1));
    g.while_(x.lt(5), |g| rig.add(g, &x, 1));
    g.while_(x.lt(7), |g| {
        g.if_(Condition::host("ask", read(&x), |x| x[0] > 0), |g| {
            rig.add(g, &x, 1)
        });
    });
    let executable = g.compile_with(&rig.device, &unfused())?;
    let decisions = executable.decisions();
    let codes = Vec::from_iter(decisions.iter().map(|it| (it.form(), it.reason())));
    let plain_loop = match rig.has_device_loops() {
        true => ("while-node", "cost"),
        false => ("host-driven", "old-driver"),
    };
    let on_host = ["host-step", "host-condition"].map(|reason| ("host-driven", reason));
    assert_eq!(
        codes,
        [("guarded", "cost"), plain_loop, on_host[0], on_host[1]]
    );
    assert_eq!((decisions[0].file(), decisions[0].line()), (file!(), line));
    assert_eq!(decisions[2].cause(), Some("ask"));
    let plan = executable.plan().to_string();
    assert!(
        decisions.iter().all(|it| plan.contains(&it.to_string())),
        "{plan}"
    );
    assert!(executable.warnings().is_empty());
    Ok(())
}

fn a_region_on_the_host_can_be_forbidden(rig: &Rig) -> Result<()> {
    let (strict, x) = (Options::default().forbid_host_regions(), rig.word(0)?);
    let mut g = Graph::new("nested");
    g.while_(x.lt(2), |g| {
        g.while_(x.lt(2), |g| _ = g.host("bump", update(&x), |x| x[0] += 1));
    });
    let parts = ["the host drives", "`bump` is a host step"];
    let error = refused(
        g.compile_with(&rig.device, &strict),
        ErrorKind::Graph,
        &parts,
    );
    let codes = Vec::from_iter(error.mistakes().iter().map(Mistake::code));
    assert_eq!(codes, [Some("host-driven")]);
    g.compile_with(&rig.device, &strict.clone().locate_faults())?
        .run()?;
    assert_eq!(x.download()?, [2]);

    let mut g = Graph::new("outside");
    g.host("bump", update(&x), |x| x[0] += 1);
    g.while_(x.lt(9), |g| rig.add(g, &x, 1));
    let compiled = g.compile_with(&rig.device, &strict);
    if rig.has_device_loops() {
        compiled?.run()?;
        assert_eq!(x.download()?, [9]);
    } else {
        refused(
            compiled,
            ErrorKind::Graph,
            &["need CUDA 12.4", "update the driver"],
        );
    }
    Ok(())
}
