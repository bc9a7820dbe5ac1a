//! The times of timed regions and the trips of loops, by label.

use std::collections::HashMap;
use std::fmt;
use std::time::Duration;

use kerngraph_plan::diagnostic::Plain;
use kerngraph_plan::table::Table;
use kerngraph_report::{Item, ItemKind, Outline, Time, TimerRecord};

use super::Measurements;
use super::outline::PlanOutline;
use super::statistics::Statistics;
use crate::error::{Error, Result};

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

impl Timings {
    pub(crate) fn of(measured: Measurements<'_>, resolution: Duration) -> Self {
        Self::new(&PlanOutline::new(measured).outline, resolution)
    }

    pub(super) fn new(outline: &Outline, resolution: Duration) -> Self {
        Self {
            regions: merged(
                outline,
                ItemKind::Timed,
                |item| &item.time,
                Duration::from_nanos,
            ),
            loops: merged(outline, ItemKind::Loop, |item| &item.trips, |trips| trips),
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
    kind: ItemKind,
    record: fn(&Item) -> &TimerRecord,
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
        Statistics::new(label, &TimerRecord::merge(records), unit)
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
                let spread = [it.min(), it.median(), it.max()].map(|value| match it.count() {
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
