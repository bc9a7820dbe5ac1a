//! Where the time of a run goes.

mod costs;
mod print;

use std::path::Path;
use std::time::Duration;

use kerngraph_plan::Context;
use kerngraph_plan::diagnostic::Location;
use kerngraph_plan::flow::Flow;
use kerngraph_plan::ids::TimerId;
use kerngraph_report::{ItemKind, Outline, Report, Scope, Time};

pub use self::costs::Costs;
use super::Measurements;
use super::calibration::Launches;
use super::host_times::HostTimes;
use super::outline::PlanOutline;
use super::statistics::Statistics;
use super::timings::Timings;
use crate::error::{Error, Result};

/// The names of [`Profile::parts`].
const PARTS: [&str; 4] = [
    "work on the device",
    "launch gaps, estimated",
    "host steps",
    "between steps",
];

/// The time of every step of a graph that was compiled with [`Options::profile`](crate::Options::profile).
///
/// It prints as a table of the slowest steps, or with `{:#}` of all, with no name cut. Its times cover the runs since
/// compiling or the last [reset](crate::Executable::reset_timings).
#[derive(Clone, Debug)]
pub struct Profile {
    report: Report,
    /// The nanoseconds of all runs: the work of the steps on the critical path, the gaps after those
    /// steps, its host steps, and the rest.
    parts: [f64; 4],
    launches: Launches,
    runs: Statistics,
    steps: Vec<StepProfile>,
    timings: Timings,
    costs: Costs,
    dot: String,
}

/// One step in a [`Profile`], or one node of a library step.
#[derive(Clone, Debug)]
pub struct StepProfile {
    time: Statistics,
    path: String,
    location: Option<Location>,
    share: f64,
    critical: bool,
}

/// Marks the steps on the critical path, and returns [`Profile::parts`].
fn find_critical_path(planned: &mut PlanOutline, flow: &Flow, launches: &Launches) -> [f64; 4] {
    let PlanOutline {
        outline, by_timer, ..
    } = planned;
    let total = |&item: &usize| outline.items[item].time.total as f64;
    let path = flow.critical_path(&Vec::from_iter(by_timer.iter().map(total)));
    let [mut work, mut gaps, mut host] = [0.0; 3];
    for (&item, fraction) in by_timer.iter().zip(path) {
        let item = &mut outline.items[item];
        if item.time.count == 0 || !item.kind.is_step() {
            continue;
        }
        item.critical = fraction;
        let [time, count] = [item.time.total, item.time.count].map(|all| all as f64 * fraction);
        if item.kind == ItemKind::HostStep {
            host += time;
            continue;
        }
        let lost = time.min(count * launches.gap.as_nanos() as f64);
        (work, gaps) = (work + time - lost, gaps + lost);
    }
    let rest = outline.items[0].time.total as f64 - work - gaps - host;
    [work, gaps, host, rest.max(0.0)]
}

fn gap_note(launches: &Launches) -> String {
    let gap = Time(launches.gap);
    format!("a step's time includes one launch gap: an empty kernel reads {gap}")
}

fn steps(outline: &Outline) -> Vec<StepProfile> {
    let whole = outline.items[0].time.total.max(1) as f64;
    let steps = (outline.items.iter().enumerate()).filter(|(_, item)| item.kind.is_step());
    let mut steps: Vec<_> = steps
        .map(|(at, item)| StepProfile {
            time: Statistics::of_times(&item.label, &item.time),
            path: outline.path(at),
            location: item.location.clone(),
            share: item.time.total as f64 / whole,
            critical: item.critical > 0.0,
        })
        .collect();
    steps.sort_by_key(|step| std::cmp::Reverse(step.time.total()));
    steps
}

impl Profile {
    /// `resolution` is the least step of the clock of the `device`, which is given by its name.
    pub(crate) fn new(
        device: &str,
        measured: Measurements<'_>,
        host_times: &HostTimes,
        launches: Launches,
        resolution: Duration,
    ) -> Self {
        let (layout, facts, plan) = (measured.layout, measured.facts, measured.plan);
        let (mut planned, flow) = (PlanOutline::new(measured), Flow::new(plan));
        for &timer in &flow.beside_the_device {
            let origin = plan.timers.timers[timer].origin;
            let time = &mut planned.outline.items[planned.by_timer[timer.index()]].time;
            if let Some(closure) = host_times.runs.closures.get(&origin) {
                *time = time.with_values_of(closure);
            }
        }
        let parts = find_critical_path(&mut planned, &flow, &launches);
        let costs = Costs::new(host_times, &planned, launches.stream);
        let PlanOutline {
            outline, by_timer, ..
        } = planned;
        let edges = flow.edges().into_iter();
        let edges = edges.map(|edge| edge.map(|timer: TimerId| by_timer[timer.index()]));
        let notes = format!(
            "{costs}\n{}\nthe clock steps by {}",
            gap_note(&launches),
            Time(resolution)
        );
        Self {
            parts,
            launches,
            runs: Statistics::of_times(&layout.name, &outline.items[0].time),
            steps: steps(&outline),
            timings: Timings::new(&outline, resolution),
            costs,
            dot: plan.dot(Context { layout, facts }).to_string(),
            report: Report {
                device: device.into(),
                outline,
                edges: edges.collect(),
                scope: Scope::Graph {
                    critical_path: parts[..3].iter().sum(),
                },
                parts: PARTS.into_iter().zip(parts).collect(),
                notes: notes.lines().map(String::from).collect(),
                advice: Vec::new(),
            },
        }
    }

    /// The times of whole runs, by the device's clock.
    pub fn runs(&self) -> &Statistics {
        &self.runs
    }

    /// Every step, the one with the greatest total first.
    pub fn steps(&self) -> &[StepProfile] {
        &self.steps
    }

    /// The timed regions, the trips of loops and the clock's resolution.
    pub fn timings(&self) -> &Timings {
        &self.timings
    }

    /// The longest chain of steps along the plan's edges, by their measured times, in the mean run.
    pub fn critical_path(&self) -> Duration {
        self.per_run(self.parts[..3].iter().sum())
    }

    /// An estimate of the time that the mean run loses to launches: what an empty kernel reads, for
    /// each step on the critical path, and all of the run that is not on that path.
    pub fn lost_to_launches(&self) -> Duration {
        self.per_run(self.parts[1] + self.parts[3])
    }

    /// The time of the host steps on the critical path, in the mean run.
    pub fn lost_to_host_steps(&self) -> Duration {
        self.per_run(self.parts[2])
    }

    /// What the graph costs on the host, and when it pays.
    pub fn costs(&self) -> &Costs {
        &self.costs
    }

    /// One page of HTML with the graph as nested regions coloured by time, the timeline of the latest
    /// run, and the table of steps. It loads nothing from anywhere.
    pub fn html(&self) -> String {
        self.report.html()
    }

    /// A trace for [Perfetto](https://ui.perfetto.dev), as JSON in the Trace Event format.
    ///
    /// It has a slice for each [kept](crate::Statistics::recent) sample of each run, region and step,
    /// and says so in its title if any are missing. Steps that ran side by side are on different tracks.
    pub fn trace(&self) -> String {
        self.report.trace()
    }

    /// Writes `report.html`, `trace.json`, `plan.dot` and `profile.txt` to a folder, which is made if
    /// need be. Files of those names are replaced.
    ///
    /// # Errors
    /// The folder or a file cannot be written.
    pub fn save(&self, folder: impl AsRef<Path>) -> Result<()> {
        let folder = folder.as_ref();
        let failed = |path: &Path, error| {
            let path = path.display();
            let message = format!("cannot write {path}: {error}; choose another folder");
            Error::io(message, error)
        };
        std::fs::create_dir_all(folder).map_err(|error| failed(folder, error))?;
        let write = |name, text: &str| {
            let path = folder.join(name);
            std::fs::write(&path, text).map_err(|error| failed(&path, error))
        };
        write("report.html", &self.html())?;
        write("trace.json", &self.trace())?;
        write("plan.dot", &self.dot)?;
        write("profile.txt", &format!("{self:#}\n"))
    }

    fn per_run(&self, nanoseconds: f64) -> Duration {
        Duration::from_nanos((nanoseconds / self.runs.count().max(1) as f64) as u64)
    }
}

impl StepProfile {
    /// Its label and its times. A node of a library step has its kernel's demangled name.
    ///
    /// A time ends when the next kernel can start, so it includes the gap of one launch. That of a
    /// host step includes its copies and waits, unless the device has other work meanwhile: it is then
    /// the closure's alone, by the host's clock.
    pub fn time(&self) -> &Statistics {
        &self.time
    }

    /// The labels of the calls and regions around it, and then its own: `solve / loop 1 / apply`. A kernel
    /// of PyTorch's has its modules and its operator among them.
    pub fn path(&self) -> &str {
        &self.path
    }

    /// The source file in which it was written.
    pub fn file(&self) -> &str {
        self.location.as_ref().map_or("", |at| at.parts().0)
    }

    /// Its line in that file, from 1.
    pub fn line(&self) -> u32 {
        self.location.as_ref().map_or(0, |at| at.parts().1)
    }

    /// Its total time over that of the runs. Steps that run side by side can sum to more than 1.
    pub fn share(&self) -> f64 {
        self.share
    }

    /// Whether it is on the [critical path](Profile::critical_path).
    pub fn is_critical(&self) -> bool {
        self.critical
    }
}
