//! What a launch declares is checked against its kernel's PTX.

use anyhow::Result;
use kerngraph::*;

use crate::rig::{Rig, fused_at_once, holds, launch};

on_both!(
    a_written_argument_that_is_declared_as_read_is_ordered_as_written,
    dynamic_shared_memory_that_is_not_given_is_warned_of,
);

fn warnings(executable: &Executable) -> Vec<String> {
    Vec::from_iter(executable.warnings().iter().map(ToString::to_string))
}

fn a_written_argument_that_is_declared_as_read_is_ordered_as_written(rig: &Rig) -> Result<()> {
    let (n, shape) = (600_u32, || Shape::linear(600));
    let x = rig.device.zeros::<u32>(600)?.named("input");
    let (y, mut g) = (rig.device.zeros::<u32>(600)?, Graph::new("misdeclared"));
    g.fill(&x, 0);
    g.fill(&y, 0);
    for _ in 0..4 {
        rig.launch(&mut g, "add", shape(), (read(&x), 1_u32, n));
        rig.launch(
            &mut g,
            "add_shifted",
            shape(),
            (update(&y), read(&x), 0_u32, n),
        );
    }
    let separate = Options::default().optimization(Optimization::Fuse, false);
    for options in [separate, fused_at_once()] {
        let mut executable = g.compile_with(&rig.device, &options)?;
        let (all, words) = (
            warnings(&executable),
            "argument 1 of `add`, `input`, is declared as read",
        );
        assert!(
            !all.is_empty() && all.iter().all(|it| it.contains(words)),
            "{all:?}"
        );
        for _ in 0..4 {
            executable.run()?;
            holds(&y, |_| 1 + 2 + 3 + 4, &executable)?;
        }
    }
    Ok(())
}

fn dynamic_shared_memory_that_is_not_given_is_warned_of(rig: &Rig) -> Result<()> {
    let module = rig.device.compile(
        "__global__ void turn(unsigned* x) {
           extern __shared__ unsigned tile[];
           tile[threadIdx.x] = x[threadIdx.x];
           __syncthreads();
           x[threadIdx.x] = tile[31 - threadIdx.x];
         }",
    )?;
    let (turn, x) = (module.kernel("turn")?, rig.device.zeros::<u32>(32)?);
    for (bytes, expected) in [(0, 1), (128, 0)] {
        let mut g = Graph::new("turning");
        launch(
            &mut g,
            &turn,
            Shape::blocks(1, 32).shared_bytes(bytes),
            update(&x),
        );
        let executable = g.compile(&rig.device)?;
        let has_code = |it: &Mistake| it.code() == Some("no-dynamic-shared");
        assert!(executable.warnings().iter().all(has_code));
        let all = warnings(&executable);
        assert_eq!(all.len(), expected, "{all:?}");
        assert!(
            all.iter()
                .all(|it| it.contains("`turn` uses dynamic shared memory"))
        );
    }
    Ok(())
}
