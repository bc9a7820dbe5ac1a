//! The times of timed regions and the trips of loops, by label.

use std::collections::HashMap;
use std::fmt;
use std::time::Duration;

use kerngraph_plan::problem::Plain;
use kerngraph_plan::table::Table;

use super::book::Record;
use super::calibrate;
use super::outline::{Item, Kind, Outline};
use super::statistics::Statistics;
use super::time::Time;
use crate::{Error, Executable, Result};

/// The most labels that an error lists.
const LISTED: usize = 12;

/// What the [timed regions](crate::Graph::timed) of an executable have measured. It prints as a table.
///
/// Regions that share a label are merged, as are the calls of a graph. So are loops.
#[derive(Clone, Debug)]
pub struct Timings {
    regions: Vec<Statistics>,
    loops: Vec<Statistics<u64>>,
    resolution: Duration,
}

/// Timing.
impl Executable {
    /// Waits for its runs, and returns what has been measured since compiling or the last
    /// [reset](Self::reset_timings).
    ///
    /// ```
    /// # use kerngraph::*;
    /// # let device = Device::reference();
    /// let x = device.zeros::<f32>(1024)?;
    /// let mut g = Graph::new("paint");
    /// g.repeat(10, |g| {
    ///     g.timed("fill", |g| {
    ///         g.fill(&x, 1.0);
    ///     });
    /// })
    /// .label("coats");
    /// let mut paint = g.compile(&device)?;
    /// paint.run()?;
    /// let timings = paint.timings()?;
    /// assert_eq!(timings.region("fill")?.count(), 10);
    /// assert_eq!(timings.trips("coats")?.recent(), [10]);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    /// The graph has no timed region and is not [profiled](crate::Options::profile), or a run faulted.
    pub fn timings(&self) -> Result<Timings> {
        if !self.machine.layout.has_timers() {
            return Err(Error::invalid(format!(
                "nothing in `{}` is timed: put steps in a timed region, or compile it with the profile option",
                Plain(&self.machine.layout.name)
            )));
        }
        let resolution = calibrate::clock(&self.machine.device)?.resolution;
        Ok(Timings::new(&Outline::read(&self.machine)?, resolution))
    }

    /// Waits for its runs, and forgets what has been measured. Do so before a run to time it alone.
    pub fn reset_timings(&mut self) -> Result<()> {
        self.machine.wait()?;
        self.machine.spent.runs = Default::default();
        self.machine.book.clear()
    }
}

impl Timings {
    pub(super) fn new(outline: &Outline, resolution: Duration) -> Self {
        Self {
            regions: merged(
                outline,
                Kind::Timed,
                |item| &item.time,
                Duration::from_nanos,
            ),
            loops: merged(outline, Kind::Loop, |item| &item.trips, |trips| trips),
            resolution,
        }
    }

    /// The times of the region with this label. One that never ran has a count of 0.
    ///
    /// # Errors
    /// There is no such region.
    pub fn region(&self, label: &str) -> Result<&Statistics> {
        find(&self.regions, "timed region", label)
    }

    /// The times of all regions, in the order written.
    pub fn regions(&self) -> &[Statistics] {
        &self.regions
    }

    /// The trips of the loop with this [label](crate::Step::label), with a sample for each time that
    /// it was entered. With no label the loops are `loop 1`, `loop 2` and so on.
    ///
    /// # Errors
    /// There is no such loop.
    pub fn trips(&self, label: &str) -> Result<&Statistics<u64>> {
        find(&self.loops, "loop", label)
    }

    /// The trips of all loops, in the order written.
    pub fn loops(&self) -> &[Statistics<u64>] {
        &self.loops
    }

    /// The least step of the device's clock, as measured. A sample can be off by that much.
    pub fn resolution(&self) -> Duration {
        self.resolution
    }
}

fn merged<T: Copy>(
    outline: &Outline,
    kind: Kind,
    record: fn(&Item) -> &Record,
    unit: fn(u64) -> T,
) -> Vec<Statistics<T>> {
    let (mut places, mut groups) = (HashMap::new(), Vec::new());
    for item in outline.items.iter().filter(|item| item.kind == kind) {
        let place = *places.entry(&item.label).or_insert_with(|| {
            groups.push((&item.label, Vec::new()));
            groups.len() - 1
        });
        groups[place].1.push(record(item));
    }
    let merge = |(label, records): (&std::sync::Arc<str>, _)| {
        Statistics::new(label, &Record::merge(records), unit)
    };
    groups.into_iter().map(merge).collect()
}

fn find<'a, T: Copy>(
    all: &'a [Statistics<T>],
    what: &str,
    label: &str,
) -> Result<&'a Statistics<T>> {
    all.iter().find(|it| it.label() == label).ok_or_else(|| {
        let known = all.iter().map(|it| format!("`{}`", Plain(it.label())));
        let more = (all.len() > LISTED).then(|| format!("and {} more", all.len() - LISTED));
        let known = Vec::from_iter(known.take(LISTED).chain(more)).join(", ");
        let known = if all.is_empty() { "none" } else { &known };
        Error::invalid(format!(
            "no {what} has the label `{}`: the graph has {known}",
            Plain(label)
        ))
    })
}

impl fmt::Display for Timings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fn rows<T: Copy>(
            heading: [&str; 6],
            all: &[Statistics<T>],
            show: fn(T) -> String,
        ) -> Table {
            let mut table = Table::new(&heading);
            for it in all {
                let spread = [it.least(), it.median(), it.most()].map(|value| match it.count() {
                    0 => "-".into(),
                    _ => show(value),
                });
                let first = [it.label().into(), it.count().to_string(), show(it.total())];
                table.row(first.into_iter().chain(spread));
            }
            table
        }
        let heading = ["region", "count", "total", "least", "median", "most"];
        let regions = rows(heading, &self.regions, |time| Time(time).to_string());
        let heading = ["loop", "entered", "trips", "least", "median", "most"];
        let loops = rows(heading, &self.loops, |trips| trips.to_string());
        for table in [regions, loops].iter().filter(|table| !table.is_empty()) {
            table.fmt(f)?;
            writeln!(f)?;
        }
        write!(f, "the clock steps by {}", Time(self.resolution))
    }
}
