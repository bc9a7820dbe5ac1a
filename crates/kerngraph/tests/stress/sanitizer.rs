//! NVIDIA's `compute-sanitizer` on our own kernels and on kernels with a prologue. Planted mistakes
//! show that it is looking.

use kerngraph::{Device, DeviceOptions};

use crate::faults::misbehaving;
use crate::process::{Child, side_by_side};
use crate::scenarios::{SCENARIOS, Trial};
use crate::shim::Behind;

/// Each tool, the way of `misbehave` that it should find, and what it calls that.
const TOOLS: [(&str, u32, &str); 3] = [
    ("memcheck", 1, "Invalid __global__ write"),
    ("racecheck", 2, "Race reported"),
    ("synccheck", 3, "Barrier error"),
];

#[test]
#[ignore = "needs a GPU"]
fn it_finds_nothing_in_the_scenarios() {
    side_by_side(TOOLS, |(tool, ..)| {
        Child::new(tool).under(tool).run(|| {
            let devices = [
                Device::cuda(0)?,
                DeviceOptions::cuda(0).driver_cap(11, 4).open()?,
            ];
            for device in devices {
                for (_, scenario) in SCENARIOS {
                    scenario(&Trial::new(Behind::Gpu), &device)?;
                }
                println!("the scenarios have run at {:?}", device.driver_version());
            }
            Ok(())
        });
    });
}

#[test]
#[ignore = "needs a GPU"]
fn it_finds_planted_mistakes_behind_a_prologue() {
    side_by_side(TOOLS, |(tool, way, finding)| {
        let outcome = Child::new(tool).under(tool).outcome(|| {
            let device = Device::cuda(0)?;
            // By then the loop has left the copies in front of its rounds.
            let (g, _count) = misbehaving(&device, (190, way), |_, _| {})?;
            Ok(g.compile(&device)?.run()?)
        });
        if let Some((passed, report)) = outcome {
            let found = report.contains(finding) && report.contains("misbehave_kg");
            assert!(found && !passed, "{report}");
        }
    });
}
