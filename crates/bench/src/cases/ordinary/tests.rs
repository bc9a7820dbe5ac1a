//! What can be checked of the corpus with no GPU.

use std::collections::BTreeSet;

use anyhow::bail;
use kerngraph::{Device, Options, Twin};

use super::kernels::Launch;
use super::*;
use crate::setup::Ours;

fn on_reference() -> (Ours, Module) {
    let ours = Ours::new(Device::reference(), Options::default(), false).unwrap();
    let module = ours.load("ordinary_kernels.cu").unwrap();
    (ours, module)
}

/// The graph on its kernel's smallest grid, with twins that keep only the first element of a field.
fn with_twins(ours: &Ours, module: &Module, graph: Ordinary) -> (KerngraphSide, Launch) {
    fn first(k: &Twin<'_>) -> kerngraph::Result<f32> {
        Ok(k.read_at(k.value(0)?, 1)?[0])
    }
    let launch = (graph.kernel.launch)(graph.kernel.grids[0]);
    let real = Kernels::new(module, graph).unwrap();
    let kernels = Kernels {
        work: real.work.with_twin(|k| k.write(1, &[first(k)? + 1.0])),
        another_trip: real.another_trip.with_twin(|k| {
            let (state, schedule) = (k.read::<u32>(1)?, k.read::<u32>(2)?);
            let more = state[1] + 1 < schedule[(state[0] % k.value::<u32>(3)?) as usize];
            k.write(
                1,
                &if more {
                    [state[0], state[1] + 1]
                } else {
                    [state[0] + 1, 0]
                },
            )?;
            k.write(4, &[u32::from(more)])
        }),
        takes_branch: real.takes_branch.with_twin(|k| {
            let taken = first(k)? as u32 / 2 % 2 == k.value::<u32>(1)? / 2 % 2;
            k.write(2, &[u32::from(taken)])
        }),
        reset: real.reset.with_twin(|k| k.write(0, &[0.5_f32])),
        summarize: real
            .summarize
            .with_twin(|k| k.write(2, &summary_of([first(k)?; 2], 0))),
    };
    (
        KerngraphSide::new(ours, &kernels, graph, &launch).unwrap(),
        launch,
    )
}

fn summary_of([min, max]: [f32; 2], checksum: u64) -> [u64; 3] {
    [(!min.to_bits()).into(), max.to_bits().into(), checksum]
}

#[test]
fn each_graph_runs_as_many_kernels_as_its_check_expects() {
    let (ours, module) = on_reference();
    let names = BTreeSet::from_iter(corpus().iter().map(Ordinary::to_string));
    assert!(names.len() >= 60 && names.len() == corpus().len());
    for graph in corpus() {
        let (mut side, _) = with_twins(&ours, &module, graph);
        let kernels = graph.structure.kernels_a_cycle();
        assert!(kernels <= MAX_KERNELS, "{graph}");
        side.reset().unwrap();
        run_times(&mut side, 2 * graph.structure.schedule().len()).unwrap();
        let checked = Checker::default().check(side.summary().unwrap(), 2 * kernels);
        assert!(checked.is_ok(), "{graph}: {checked:?}");

        let Launch { grid, .. } = (graph.kernel.launch)(graph.blocks);
        assert_eq!(grid.iter().product::<u32>(), graph.blocks, "{graph}");
        assert!(grid[1].max(grid[2]) < 1 << 16, "{graph}");
    }
}

#[test]
fn sampling_keeps_a_loop_in_step_with_its_schedule() {
    let (ours, module) = on_reference();
    let (kernels, trips) = (2, &[3, 1, 7][..]);
    let graph = Ordinary::new("elementwise", 1, Structure::Loop { kernels, trips });
    let [(mut one, launch), (mut other, _)] = [(); 2].map(|()| with_twins(&ours, &module, graph));
    let times = steady_times(graph.structure, launch.elements, &mut one, &mut other);
    assert!(times.unwrap().ratio() > 0.0);

    let (mut falling, _) = with_twins(&ours, &module, falling_graph());
    assert!(time_short_runs(&mut falling, &mut Default::default()).unwrap() > 0.0);
}

#[test]
fn a_missed_kernel_a_nan_and_other_bits_are_all_wrong() {
    let mut checker = Checker::default();
    checker.check(summary_of([10.3, 10.7], 5), 10).unwrap();
    assert!(checker.check(summary_of([10.3, 10.7], 6), 10).is_err());
    for range in [[9.7, 10.7], [10.3, 11.3], [10.3, f32::NAN]] {
        assert!(Checker::default().check(summary_of(range, 5), 10).is_err());
    }
}

#[test]
fn the_worst_graph_is_the_result_and_a_failure_lets_the_others_run() {
    let graphs = &corpus()[..3];
    let times = |ours| Times {
        baseline: 6.0,
        ours,
    };
    let mut outcomes = [2.0, 12.0, 3.0].into_iter();
    let worst = worst_of(graphs, |_| Ok(times(outcomes.next().unwrap())));
    assert_eq!(worst.unwrap(), times(12.0));

    let mut calls = 0;
    let failed = worst_of(graphs, |_| {
        calls += 1;
        if calls == 1 {
            bail!("wrong result");
        }
        Ok(times(1.0))
    });
    let expected = "these graphs failed: elementwise/1/chain-100";
    assert_eq!((calls, &*failed.unwrap_err().to_string()), (3, expected));
}

#[test]
fn the_baseline_compiles_and_knows_each_kernel() {
    Library::compile((9, 0), &["ordinary.cu"]).unwrap();
    for kernel in &kernels::KERNELS {
        let named = format!("NAMED({})", kernel.name);
        assert!(include_str!("../../../cuda/ordinary.cu").contains(&named));
    }
}
