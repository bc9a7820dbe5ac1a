//! A cancel that comes after a launched run has finished on the device, before anyone has seen that.

use kerngraph::*;

use crate::rig::Adder;
use crate::shim::{Behind, with_shim};

#[test]
fn a_finished_run_is_not_reported_as_cancelled_on_a_mock() {
    with_shim("late cancel", Behind::Mock, || {
        let device = Device::cuda(0)?;
        let (adder, stream) = (Adder::load(&device)?, device.stream()?);
        let (x, mut g) = (device.zeros::<u32>(1)?, Graph::new("loop"));
        adder.count(&mut g, 3, |g, _| adder.add(g, &x, 2));
        let mut executable = g.compile(&device)?;
        for runs_again_first in [false, true] {
            let run = executable.launch(&stream)?;
            stream.synchronize()?;
            executable.canceller().cancel();
            if runs_again_first {
                executable.run()?;
            }
            assert_eq!(run.wait().map_err(|error| error.kind()), Ok(()));
        }
        Ok(())
    });
}
