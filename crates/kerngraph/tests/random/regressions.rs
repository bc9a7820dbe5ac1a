//! The smallest graphs that show the faults which random programs have found.

use kerngraph::{DeviceOptions, Graph, Loop, Optimization, Options, Result};

use crate::{CAPS, capped};

#[test]
fn an_empty_loop_that_rotates_and_is_not_unrolled_has_no_empty_if_node() -> Result<()> {
    for cap in CAPS {
        let device = capped(DeviceOptions::reference(), cap).open()?;
        let (a, b) = (device.upload(&[1_u32])?, device.upload(&[0_u32])?);
        let trips = device.zeros::<u64>(1)?;
        let mut g = Graph::new("swap");
        g.repeat(
            Loop::while_(&a).rotate(&[&a, &b]).count_into(&trips),
            |_| {},
        );
        let mut swap = g.compile_with(&device, &Options::unoptimized())?;
        swap.run()?;
        assert!(!swap.plan().to_string().contains("an if node"));
        assert_eq!([a.download()?, b.download()?], [[0], [1]]);
        assert_eq!(trips.download()?, [1]);
    }
    Ok(())
}

#[test]
fn conditional_nodes_that_share_nothing_do_not_run_side_by_side() -> Result<()> {
    let device = DeviceOptions::reference().open()?;
    let flags = device.zeros::<u32>(2)?;
    let mut g = Graph::new("siblings");
    for flag in [flags.at(0), flags.at(1)] {
        g.if_(&flag, |g| _ = g.fill(&flag, 0));
    }
    let options = Options::default().optimization(Optimization::GuardBranches, false);
    let plan = g.compile_with(&device, &options)?.plan().to_string();
    assert!(plan.contains("then an if node; after 0"), "{plan}");
    Ok(())
}

#[test]
fn a_while_node_holds_four_kernels_in_a_row() -> Result<()> {
    let device = DeviceOptions::reference().open()?;
    let mut g = Graph::new("idle");
    g.repeat(65, |_| {}).label("idle");
    let compiled = g.compile_with(&device, &Options::unoptimized())?;
    let plan = compiled.plan().to_string();
    assert!(plan.contains("3: pad idle; after 2"), "{plan}");
    Ok(())
}
