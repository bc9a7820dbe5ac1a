//! What the planner makes of each seat. Only a GPU gives a step another than `Anywhere`.

use kerngraph_plan::library::{Forms, Seat};
use kerngraph_plan::{Passes, layout, lower};

use crate::{DeviceOptions, Graph, update};

/// The plan of a library step in a branch in a loop, after captures with these seats.
fn plan(driver: (u32, u32), seats: &[Seat]) -> String {
    let options = DeviceOptions::reference().driver_cap(driver.0, driver.1);
    let (device, mut g) = (options.open().unwrap(), Graph::new("seats"));
    let x = device.zeros::<u32>(1).unwrap();
    g.while_(x.lt(9), |g| {
        g.if_(x.lt(5), |g| {
            // SAFETY: it does nothing.
            unsafe { g.capture("piece", update(&x), |_, _| ()) };
        });
    });
    let layout = layout(&g.description, &device.0.target, Passes::all(true)).unwrap();
    let mut forms = Forms::default();
    lower(&layout, &[], &Forms::default()).each_library_step(&mut |origin, _| {
        for seat in seats {
            forms.learn(origin, seat, 1, 1, None);
        }
    });
    lower(&layout, &[], &forms).display(&layout).to_string()
}

/// How many regions the host drives, and whether the step is a segment of its own.
fn shape(plan: &str) -> (usize, bool) {
    (
        plan.matches("on the host: repeat").count() + plan.matches("on the host: choose").count(),
        plan.contains("queue by itself"),
    )
}

#[test]
fn a_seat_decides_who_drives_the_regions_around_its_step() {
    let why = || "it holds a marker".to_owned();
    for (driver, seat, expected) in [
        ((13, 0), Seat::Anywhere, (0, false)),
        ((12, 4), Seat::Anywhere, (0, false)),
        ((11, 4), Seat::Anywhere, (2, false)),
        ((13, 0), Seat::Outermost(why()), (2, false)),
        ((13, 0), Seat::Apart(why()), (2, true)),
        ((11, 4), Seat::Apart(why()), (2, true)),
    ] {
        let plan = plan(driver, std::slice::from_ref(&seat));
        assert_eq!(shape(&plan), expected, "{plan}");
        assert_eq!(plan.contains(&why()), seat != Seat::Anywhere, "{plan}");
    }
}

#[test]
fn the_strictest_seat_of_a_step_stands() {
    let seats = [
        Seat::Outermost("first".into()),
        Seat::Apart("second".into()),
        Seat::Anywhere,
    ];
    assert_eq!(plan((13, 0), &seats), plan((13, 0), &seats[1..2]));
}

#[test]
fn a_loop_is_padded_for_the_shallowest_capture_of_its_step() {
    let (device, mut g) = (
        DeviceOptions::reference().open().unwrap(),
        Graph::new("pads"),
    );
    let x = device.zeros::<u32>(1).unwrap();
    g.while_(x.lt(9), |g| {
        // SAFETY: it does nothing.
        unsafe { g.capture("piece", update(&x), |_, _| ()) };
    });
    let layout = layout(&g.description, &device.0.target, Passes::all(true)).unwrap();
    let (first, mut forms) = (lower(&layout, &[], &Forms::default()), Forms::default());
    for (depth, replans, pads) in [
        (9, true, 0),
        (5, false, 0),
        (2, true, 1),
        (9, false, 1),
        (0, true, 3),
    ] {
        first.each_library_step(&mut |origin, _| {
            assert_eq!(
                forms.learn(origin, &Seat::Anywhere, 9, depth, None),
                replans
            );
        });
        let plan = lower(&layout, &[], &forms).display(&layout).to_string();
        assert_eq!(plan.matches(": pad ").count(), pads, "{plan}");
    }
}
