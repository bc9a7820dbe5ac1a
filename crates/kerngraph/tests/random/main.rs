//! Seeded random programs must give the same bits as their steps run one by one.
//!
//! A failure prints its seed, device, options, program and plan. `KERNGRAPH_RANDOM_SEED` and
//! `KERNGRAPH_RANDOM_COUNT` choose other seeds, and `KERNGRAPH_RANDOM_ROUNDS` repeats them.

mod build;
mod check;
mod generate;
mod kernels;
mod library;
mod model;
mod oracle;
mod regressions;
mod watch;

use std::sync::RwLock;

use kerngraph::{Device, DeviceOptions, Optimization};

use crate::check::{Campaign, OPTIMIZATIONS, RETUNED, Seen, Setup};
use crate::watch::Watch;

/// Held for writing by the campaign with the longest runs. They wait for the device thousands of
/// times, and would pass their time limit if the other campaigns' threads kept it busy.
static GPU_IN_USE: RwLock<()> = RwLock::new(());

const CAPS: [Option<(u32, u32)>; 5] = [
    None,
    Some((11, 4)),
    Some((12, 2)),
    Some((12, 4)),
    Some((12, 8)),
];
/// The orders in which the reference executor runs a plan, for each cap.
const ORDERS: usize = 4;

/// Words that the plans of a campaign must have, lest the generator miss a form.
const FORMS: &[&str] = &[
    "guarded kernels",
    "a round, guarded",
    "written out to its limit",
    "written out: it has",
    "with no guards",
    "not unrolled",
    "then an if node",
    "then a switch node",
    "then a while node",
    "an if node for each arm",
    "on the host: choose",
    "on the host: repeat",
    "one launch ahead",
    "a host step decides it",
    "is cooperative, which",
    "; overlaps ",
    "as a node of the driver's",
    ": settle ",
    ": test ",
    ": pad ",
    "; enabled by ",
    "write the results",
    "touch everything",
    ": library(",
    "fused<<<",
    RETUNED,
];

fn capped(options: DeviceOptions, cap: Option<(u32, u32)>) -> DeviceOptions {
    match cap {
        Some((major, minor)) => options.driver_cap(major, minor),
        None => options,
    }
}

/// About a quarter of the optimisations.
fn some_optimizations(rng: &mut fastrand::Rng) -> Vec<Optimization> {
    OPTIMIZATIONS
        .into_iter()
        .filter(|_| rng.u8(..4) == 0)
        .collect()
}

fn assert_reached(seen: &Seen, forms: &[&str]) {
    // A few chosen seeds cannot reach them all.
    if std::env::var_os("KERNGRAPH_RANDOM_COUNT").is_none() {
        let missed: Vec<_> = forms.iter().filter(|&form| seen[form] == 0).collect();
        assert!(missed.is_empty(), "no plan has {missed:?}");
    }
}

#[test]
fn programs_agree_with_the_oracle_on_the_reference_device() {
    let device = |index: usize| {
        capped(
            DeviceOptions::reference().seed(index as u64),
            CAPS[index / ORDERS],
        )
    };
    let seen = Campaign {
        devices: (0..CAPS.len() * ORDERS).map(device).collect(),
        seeds: 0..300,
        threads: std::thread::available_parallelism().map_or(1, |cores| cores.get().min(8)),
        setups: |seed| {
            let mut rng = fastrand::Rng::with_seed(!seed);
            let mut setups: Vec<_> = (0..CAPS.len())
                .map(|cap| (cap, some_optimizations(&mut rng)))
                .collect();
            setups.extend([(0, vec![]), (rng.usize(1..CAPS.len()), vec![])]);
            setups.push((rng.usize(..CAPS.len()), OPTIMIZATIONS.to_vec()));
            let setup = |(cap, off)| Setup {
                device: cap * ORDERS + rng.usize(..ORDERS),
                off,
                watch: Watch::Nothing,
            };
            setups.into_iter().map(setup).collect()
        },
        forms: FORMS,
    }
    .run();
    assert_reached(&seen, FORMS);
}

#[test]
#[ignore = "needs a GPU"]
fn programs_agree_with_the_oracle_on_a_gpu() {
    let _shared = GPU_IN_USE.read();
    let seen = Campaign {
        devices: vec![DeviceOptions::cuda(0)],
        seeds: 0..2000,
        threads: 6,
        setups: |_| {
            [vec![], OPTIMIZATIONS.to_vec()]
                .map(|off| Setup {
                    device: 0,
                    off,
                    watch: Watch::Nothing,
                })
                .into()
        },
        forms: FORMS,
    }
    .run();
    let forms = ["guarded kernels", "a round, guarded", "fused<<<", RETUNED];
    assert_reached(&seen, &forms);
}

/// Watches a program on each of a campaign's devices, one for each cap.
fn watched(seed: u64) -> Vec<Setup> {
    let mut rng = fastrand::Rng::with_seed(!seed);
    let setup = |device| Setup {
        device,
        off: if rng.bool() {
            some_optimizations(&mut rng)
        } else {
            vec![]
        },
        // Checking writes copies megabytes for each step.
        watch: if rng.u8(..100) == 0 {
            Watch::Writes
        } else {
            Watch::random(&mut rng)
        },
    };
    (0..CAPS.len()).map(setup).collect()
}

fn watch_on(device: DeviceOptions, seeds: std::ops::Range<u64>, threads: usize) {
    const TIMED: &[&str] = &[
        "reads the clock",
        "start timing",
        "stop timing",
        "a round, guarded",
        "one launch ahead",
        "one at a time",
        RETUNED,
    ];
    let devices = CAPS.map(|cap| capped(device.clone(), cap)).into();
    let campaign = Campaign {
        devices,
        seeds,
        threads,
        setups: watched,
        forms: TIMED,
    };
    assert_reached(&campaign.run(), TIMED);
}

#[test]
fn timers_count_exactly_and_change_no_result_on_the_reference_device() {
    watch_on(DeviceOptions::reference(), 0..150, 2);
}

#[test]
#[ignore = "needs a GPU"]
fn timers_count_exactly_and_change_no_result_on_a_gpu() {
    let _shared = GPU_IN_USE.read();
    watch_on(DeviceOptions::cuda(0), 0..150, 4);
}

/// Each program once, with its own cap, options and timers. `docs/stress.md` has the long form.
#[test]
#[ignore = "needs a GPU"]
fn every_kind_of_step_on_every_driver() {
    /// Each version at which plans change, and the last before programmatic edges.
    const DRIVERS: [(u32, u32); 8] = [
        (11, 4),
        (11, 6),
        (12, 2),
        (12, 3),
        (12, 4),
        (12, 6),
        (12, 8),
        (13, 0),
    ];
    /// The first two need conditional nodes.
    const KINDS: &[&str] = &[
        "then a while node",
        "a host node",
        ": library(",
        ": imported(",
        "it allocates, and",
        "eager",
        "reads the clock",
        "a round, guarded",
        "one launch ahead",
        "a host step decides it",
        RETUNED,
    ];
    let _alone = GPU_IN_USE.write();
    let campaign = Campaign {
        devices: DRIVERS
            .map(|cap| capped(DeviceOptions::cuda(0), Some(cap)))
            .into(),
        seeds: 1_000_000..1_000_300,
        threads: 6,
        setups: |seed| {
            let mut setup = watched(seed).swap_remove(0);
            setup.device = seed as usize % DRIVERS.len();
            if !(seed / 8).is_multiple_of(3) {
                setup.watch = Watch::Nothing;
            }
            vec![setup]
        },
        forms: KINDS,
    };
    // `KERNGRAPH_DRIVER_CAP` lowers all eight.
    let is_old = Device::cuda(0).unwrap().driver_version() < (12, 4);
    assert_reached(&campaign.run(), &KINDS[if is_old { 2 } else { 0 }..]);
}

fn on_a_capped_gpu(major: u32, minor: u32) -> Seen {
    let _shared = GPU_IN_USE.read();
    let first = u64::from(major * 10 + minor) * 1000;
    Campaign {
        devices: vec![DeviceOptions::cuda(0).driver_cap(major, minor)],
        seeds: first..first + 300,
        threads: 2,
        setups: |seed| {
            let mut rng = fastrand::Rng::with_seed(!seed);
            let off = if rng.bool() {
                some_optimizations(&mut rng)
            } else {
                vec![]
            };
            vec![Setup {
                device: 0,
                off,
                watch: Watch::Nothing,
            }]
        },
        forms: FORMS,
    }
    .run()
}

#[test]
#[ignore = "needs a GPU"]
fn programs_agree_on_a_gpu_capped_at_11_4() {
    assert_reached(&on_a_capped_gpu(11, 4), &["one launch ahead"]);
}

#[test]
#[ignore = "needs a GPU"]
fn programs_agree_on_a_gpu_capped_at_12_2() {
    assert_reached(&on_a_capped_gpu(12, 2), &["one launch ahead"]);
}

#[test]
#[ignore = "needs a GPU"]
fn programs_agree_on_a_gpu_capped_at_12_4() {
    assert_reached(&on_a_capped_gpu(12, 4), &["a round, guarded"]);
}

#[test]
#[ignore = "needs a GPU"]
fn programs_agree_on_a_gpu_capped_at_12_8() {
    assert_reached(&on_a_capped_gpu(12, 8), &["a round, guarded"]);
}
