//! The result of profiling a program. Its JSON form is kept for ever: fields may be added, and no more.

use std::fmt;

use kerngraph_plan::diagnostic::{Plain, counted};
use kerngraph_plan::table::Table;
use kerngraph_report::{Report, Time};
use serde::Serialize;

use crate::finding::Finding;
use crate::report::Ending;
use crate::stack::{Frame, file_name};

/// The graphs that are shown without `{:#}`.
const SHOWN: usize = 12;

#[derive(Debug, Serialize)]
pub struct Profile {
    pub schema: u32,
    pub command: Vec<String>,
    pub ending: Ending,
    /// Whether any work on a GPU was timed.
    pub measured: bool,
    /// What could not be measured, and why.
    pub unmeasured: Vec<String>,
    pub device: String,
    /// From the first call to the end of the last work, summed over the processes.
    pub seconds: f64,
    pub parts: PartTimes,
    pub overhead: Overhead,
    pub graphs: Vec<GraphProfile>,
    pub outside_graphs: Vec<StepProfile>,
    /// The greatest saving first.
    pub advice: Vec<Finding>,
    #[serde(skip)]
    pub report: Report,
}

/// The seconds of the run, by what the device did.
#[derive(Debug, Default, Serialize)]
pub struct PartTimes {
    pub in_graphs: f64,
    pub outside_graphs: f64,
    pub host_nodes: f64,
    pub gaps_in_graphs: f64,
    pub building_graphs: f64,
    pub otherwise_idle: f64,
}

#[derive(Debug, Default, Serialize)]
pub struct Overhead {
    /// Measured, on the program's threads.
    pub recorder_seconds: f64,
    /// Estimated, on the device.
    pub tracing_seconds: f64,
}

#[derive(Debug, Serialize)]
pub struct GraphProfile {
    pub name: String,
    pub pid: u32,
    /// Where it was instantiated.
    pub site: Frame,
    /// The NVTX ranges around its latest launch, outermost first.
    pub ranges: Vec<String>,
    pub executables: u64,
    pub launches: u64,
    pub updates: u64,
    pub capture_seconds: f64,
    pub instantiate_seconds: f64,
    pub update_seconds: f64,
    pub launch_seconds: f64,
    pub device_seconds: f64,
    pub critical_path_seconds: f64,
    pub nodes: Vec<StepProfile>,
}

#[derive(Debug, Serialize)]
pub struct StepProfile {
    pub kind: &'static str,
    pub name: String,
    pub scopes: Vec<String>,
    pub operator: Option<String>,
    pub file: Option<String>,
    pub line: Option<u32>,
    pub count: u64,
    pub total_seconds: f64,
    pub min_seconds: f64,
    pub median_seconds: f64,
    pub max_seconds: f64,
    pub gap_seconds: f64,
    pub critical: bool,
}

pub fn seconds(nanoseconds: u64) -> f64 {
    nanoseconds as f64 / 1e9
}

fn time(seconds: f64) -> String {
    Time::of_nanos((seconds * 1e9).round() as u64).to_string()
}

/// With `{:#}` no row is left out and no name is cut.
impl fmt::Display for Profile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.measured {
            self.tables(f)?;
            (self.advice.iter()).try_for_each(|advice| writeln!(f, "{advice}"))?;
            (self.report.notes.iter()).try_for_each(|note| writeln!(f, "{}", Plain(note)))?;
            let advice = match self.advice.len() {
                0 => "no advice".into(),
                count => format!("{} of advice", counted(count, "piece")),
            };
            return writeln!(f, "profile: {advice}{}", self.ending);
        }
        writeln!(f, "profile: nothing was measured{}", self.ending)?;
        (self.unmeasured.iter()).try_for_each(|why| writeln!(f, "   = {}", Plain(why)))
    }
}

impl Profile {
    fn tables(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (report, whole) = (&self.report, f.alternate());
        let (name, device) = (Plain(&report.outline.items[0].label), Plain(&self.device));
        writeln!(
            f,
            "profile of `{name}` on {device}: {}\n",
            time(self.seconds)
        )?;

        let mut table = Table::new(&["the device's time", "total", "share"]);
        for &(name, part) in &report.parts {
            table.row([name.into(), time(part / 1e9), report.share(part)]);
        }
        writeln!(f, "{table}")?;

        let mut table = Table::new(&[
            "graph",
            "source",
            "launches",
            "on the device",
            "critical path",
            "capture",
            "instantiate",
            "update",
            "launch",
        ])
        .text_columns(2);
        let mut graphs = Vec::from_iter(&self.graphs);
        graphs.sort_by(|a, b| b.device_seconds.total_cmp(&a.device_seconds));
        let (shown, rest) =
            graphs.split_at(graphs.len().min(if whole { usize::MAX } else { SHOWN }));
        for it in shown {
            let place = it.site.file.as_deref().map(file_name).zip(it.site.line);
            let source = place.map_or(String::new(), |(file, line)| format!("{file}:{line}"));
            let times = [
                it.device_seconds,
                it.critical_path_seconds,
                it.capture_seconds,
                it.instantiate_seconds,
                it.update_seconds,
                it.launch_seconds,
            ];
            let first = [it.name.clone(), source, it.launches.to_string()];
            table.row(first.into_iter().chain(times.map(time)));
        }
        if !rest.is_empty() {
            table.row([counted(rest.len(), "more graph")]);
        }
        if !table.is_empty() {
            writeln!(f, "{table}")?;
        }
        f.write_str(&report.step_tables(whole))
    }
}
