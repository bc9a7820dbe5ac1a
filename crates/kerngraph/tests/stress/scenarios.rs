//! Small programs that between them make every kind of driver call, and use each of our own kernels.
//!
//! Each call goes through [`Trial::twice`], so it must do no harm to repeat it.

use std::cell::Cell;
use std::sync::mpsc;
use std::time::Duration;

use kerngraph::*;

use crate::rig::{Adder, PTX, relay};
use crate::shim::{Behind, book};

pub type Scenario = fn(&Trial, &Device) -> Result<()>;

pub const SCENARIOS: [(&str, Scenario); 9] = [
    ("transfers", transfers),
    ("direct launch", direct_launch),
    ("control flow", control_flow),
    ("changes", changes),
    ("host and emit", host_and_emit),
    ("timers", timers),
    ("library steps", library_steps),
    ("export and import", export_and_import),
    ("add to a graph", add_to_a_graph),
];

pub struct Trial {
    behind: Behind,
    pub has_seen_error: Cell<bool>,
}

impl Trial {
    pub fn new(behind: Behind) -> Self {
        let has_seen_error = Cell::new(false);
        Self {
            behind,
            has_seen_error,
        }
    }

    /// A device that has yet to load our kernels, measure its clock or stage a transfer.
    fn open_another(&self, device: &Device) -> Result<Device> {
        let (major, minor) = device.driver_version();
        self.twice(|| DeviceOptions::cuda(0).driver_cap(major, minor).open())
    }

    /// Makes a call. If the injected failure ends it, checks the error and makes it again.
    fn twice<T>(&self, mut call: impl FnMut() -> Result<T>) -> Result<T> {
        let error = match call() {
            Ok(value) => return Ok(value),
            Err(error) => error,
        };
        let injected = {
            let book = book();
            book.failure.filter(|_| book.has_failed)
        };
        let Some(failure) = injected.filter(|_| !self.has_seen_error.replace(true)) else {
            return Err(error);
        };
        let text = error.to_string();
        let names_the_cause = match failure.code {
            2 => error.kind() == ErrorKind::OutOfMemory,
            code => text.contains(&format!("({code})")),
        };
        assert!(names_the_cause, "{:?}: {text}", error.kind());
        if failure.lasts { Err(error) } else { call() }
    }

    /// Checks what kernels have left, which the mock's cannot.
    #[track_caller]
    fn expect(&self, buffer: &Buffer<u32>, value: u32) -> Result<()> {
        let values = self.twice(|| buffer.download())?;
        let wrong = values.iter().find(|&&found| found != value);
        assert_eq!(
            wrong.filter(|_| self.behind == Behind::Gpu),
            None,
            "{value}"
        );
        Ok(())
    }
}

fn transfers(t: &Trial, device: &Device) -> Result<()> {
    let device = &t.open_another(device)?;
    let (x, stream) = (
        t.twice(|| device.upload(&[1_u32; 9]))?,
        t.twice(|| device.stream())?,
    );
    let pinned = t.twice(|| device.pinned::<u32>(9))?;
    t.expect(&t.twice(|| device.zeros(9))?, 0)?;
    for buffer in [&x, &pinned] {
        t.twice(|| buffer.queue_upload(&stream, &[2; 9]))?;
        assert_eq!(t.twice(|| buffer.queue_download(&stream)?.wait())?, [2; 9]);
        t.twice(|| buffer.upload(&[3; 9]))?;
        assert_eq!(t.twice(|| buffer.download())?, [3; 9]);
    }
    t.twice(|| stream.synchronize())
}

fn direct_launch(t: &Trial, device: &Device) -> Result<()> {
    let module = t.twice(|| device.load(&*PTX))?;
    let (late, stream) = (
        t.twice(|| module.kernel("late"))?,
        t.twice(|| device.stream())?,
    );
    t.twice(|| module.variable("bonus")?.upload(&[2_u32]))?;
    let (to, from) = (
        t.twice(|| device.zeros(1))?,
        t.twice(|| device.upload(&[5_u32]))?,
    );
    for shape in [
        Shape::single().shared_bytes(16),
        Shape::single().cooperative(),
    ] {
        // SAFETY: it touches one element of each, and a variable that nothing else is writing.
        t.twice(|| unsafe {
            device.launch(&stream, &late, shape.clone(), (write(&to), read(&from)))
        })?;
    }
    t.expect(&to, 7)
}

fn control_flow(t: &Trial, device: &Device) -> Result<()> {
    let adder = t.twice(|| Adder::load(device))?;
    let plain = Adder(adder.0.clone().unmodified());
    let (x, mut g) = (t.twice(|| device.zeros::<u32>(300))?, Graph::new("control"));
    let (next, trips) = (g.temp::<u32>("next", 300), g.temp::<u64>("trips", 1));
    g.fill(&x, 0);
    adder.count(&mut g, 40, |g, _| adder.add(g, &x, 1));
    plain.count(&mut g, 3, |g, count| {
        g.switch(count, 2, |g, arm| plain.add(g, &x, 100 << arm));
        g.if_(count.eq(1), |g| plain.add(g, &x, 1000));
    });
    g.repeat(
        Loop::while_(x.at(0).lt(1343))
            .rotate(&[&x, &next])
            .count_into(&trips),
        |g| {
            g.copy(&next, &x);
            adder.add(g, &next, 1);
        },
    );
    let mut executable = t.twice(|| g.compile(device))?;
    // The second run may take the other of the two first plans.
    for _ in 0..2 {
        t.twice(|| executable.run())?;
    }
    t.expect(&x, 1343)
}

fn changes(t: &Trial, device: &Device) -> Result<()> {
    let (adder, stream) = (
        t.twice(|| Adder::load(device))?,
        t.twice(|| device.stream())?,
    );
    let mut g = Graph::new("changes");
    let (slot, amount) = (g.slot::<u32>("slot", 64), g.param("amount", 1_u32));
    let staged = g.temp::<u32>("staged", 64);
    g.fill(&staged, amount);
    adder.add(&mut g, &staged, amount);
    g.copy(&slot, &staged);
    let options = Options::default().optimization(Optimization::TransferKernels, false);
    let mut executable = t.twice(|| g.compile_with(device, &options))?;
    for value in 1..=3 {
        let x = t.twice(|| device.zeros(64))?;
        executable.bind(&slot, &x)?;
        executable.set(amount, value)?;
        t.twice(|| match value {
            1 => executable.launch(&stream).map(drop),
            2 => executable.launch(&stream)?.wait(),
            _ => executable.run_within(Duration::from_secs(100)),
        })?;
        t.expect(&x, 2 * value)?;
    }
    Ok(())
}

fn host_and_emit(t: &Trial, device: &Device) -> Result<()> {
    let (adder, stream) = (
        t.twice(|| Adder::load(device))?,
        t.twice(|| device.stream())?,
    );
    let (x, mut g) = (t.twice(|| device.zeros::<u32>(8))?, Graph::new("host"));
    let (sender, emitted) = mpsc::channel();
    g.fill(&x, 0);
    adder.count(&mut g, 2, |g, _| {
        g.host("double", update(&x), |x| x.iter_mut().for_each(|x| *x *= 2));
        adder.add(g, &x, 3);
        g.emit("first", &x.at(0), move |first| _ = sender.send(first[0]));
    });
    g.host("look", read(&x), |_| ());
    let mut executable = t.twice(|| g.compile(device))?;
    for launches in [false, true] {
        t.twice(|| {
            emitted.try_iter().for_each(drop);
            match launches {
                true => executable.launch(&stream)?.wait(),
                false => executable.run(),
            }
        })?;
        // A run whose wait has failed may deliver late.
        let values = Vec::from_iter(emitted.try_iter());
        assert!(
            t.behind == Behind::Mock || values.ends_with(&[3, 9]),
            "{values:?}"
        );
    }
    t.expect(&x, 9)
}

fn timers(t: &Trial, device: &Device) -> Result<()> {
    let device = &t.open_another(device)?;
    let adder = t.twice(|| Adder::load(device))?;
    let (x, mut g) = (t.twice(|| device.zeros::<u32>(8))?, Graph::new("timers"));
    g.fill(&x, 0);
    adder.count(&mut g, 3, |g, _| {
        g.timed("add", |g| adder.add(g, &x, 1));
    });
    let mut executable = t.twice(|| g.compile(device))?;
    let timings = t.twice(|| {
        executable.reset_timings()?;
        executable.run()?;
        executable.timings()
    })?;
    assert!(t.behind == Behind::Mock || timings.region("add")?.count() == 3);
    t.expect(&x, 3)
}

pub fn library_steps(t: &Trial, device: &Device) -> Result<()> {
    let (adder, plain) = (t.twice(|| Adder::load(device))?, CaptureOptions::default);
    let mut g = Graph::new("library");
    let (slot, staged) = (g.slot::<u32>("slot", 8), g.temp::<u32>("staged", 8));
    g.fill(&staged, 0);
    adder.count(&mut g, 2, |g, _| {
        relay(g, device, plain().warm_up(), [&slot, &staged]);
        adder.add(g, &slot, 4);
        relay(g, device, plain(), [&staged, &slot]);
    });
    adder.add(&mut g, &staged, 1);
    relay(
        &mut g,
        device,
        plain().eager().lane(Token::new()),
        [&slot, &staged],
    );
    let mut executable = t.twice(|| g.compile(device))?;
    for _ in 0..2 {
        let x = t.twice(|| device.zeros(8))?;
        executable.bind(&slot, &x)?;
        t.twice(|| executable.run())?;
        t.expect(&x, 9)?;
    }
    Ok(())
}

fn export_and_import(t: &Trial, device: &Device) -> Result<()> {
    let adder = t.twice(|| Adder::load(device))?;
    let (x, mut inner) = (t.twice(|| device.zeros::<u32>(8))?, Graph::new("inner"));
    adder.add(&mut inner, &x, 1);
    adder.add(&mut inner, &x, 2);
    let exported = t.twice(|| inner.compile(device)?.export())?;
    // SAFETY: the graph is live, and this thread's.
    let imported =
        t.twice(|| unsafe { device.import(exported.raw(), CaptureOptions::default()) })?;
    let mut g = Graph::new("outer");
    g.fill(&x, 0);
    adder.count(&mut g, 2, |g, _| {
        // SAFETY: it touches only `x`.
        unsafe { g.import("inner", &imported) }.uses(update(&x));
    });
    let mut executable = t.twice(|| g.compile(device))?;
    t.twice(|| executable.run())?;
    t.expect(&x, 6)
}

fn add_to_a_graph(t: &Trial, device: &Device) -> Result<()> {
    let adder = t.twice(|| Adder::load(device))?;
    let (x, mut inner) = (t.twice(|| device.zeros::<u32>(8))?, Graph::new("inner"));
    adder.add(&mut inner, &x, 1);
    let mut added = t.twice(|| inner.compile(device))?;
    // A graph that a failed call has added to is discarded.
    let imported = t.twice(|| {
        let native = Graph::new("empty").compile(device)?.export()?;
        // SAFETY: the graph is live and this thread's, and only its import runs.
        unsafe {
            added.add_to_graph(native.raw(), &[])?;
            added.add_to_graph(native.raw(), &[])?;
            device.import(native.raw(), CaptureOptions::default())
        }
    })?;
    drop(added);
    let mut g = Graph::new("outer");
    g.fill(&x, 0);
    // SAFETY: it touches only `x`.
    unsafe { g.import("inner", &imported) }.uses(update(&x));
    let mut executable = t.twice(|| g.compile(device))?;
    t.twice(|| executable.run())?;
    t.expect(&x, 2)
}

/// It has three parts, and too many calls to fail each.
pub fn long_chain(t: &Trial, device: &Device) -> Result<()> {
    let device = &t.open_another(device)?;
    let adder = t.twice(|| Adder::load(device))?;
    let (x, mut g) = (t.twice(|| device.zeros::<u32>(8))?, Graph::new("long"));
    g.fill(&x, 0);
    (0..3000).for_each(|_| adder.add(&mut g, &x, 1));
    let mut executable = t.twice(|| g.compile(device))?;
    t.twice(|| executable.run())?;
    t.expect(&x, 3000)
}
