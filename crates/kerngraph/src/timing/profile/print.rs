//! A profile as text.

use std::fmt;

use kerngraph_plan::diagnostic::{Plain, counted};
use kerngraph_plan::table::{Table, WIDEST};

use super::Profile;
use crate::timing::time::Time;

/// The steps that are shown without `{:#}`.
const SHOWN: usize = 25;

impl fmt::Display for Profile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (runs, percent) = (self.runs.count(), |share: f64| {
            format!("{:.1}%", 100.0 * share)
        });
        let whole = self.runs.total().as_nanos() as f64;
        writeln!(
            f,
            "profile of `{}` on {}: {}, {} a run\n",
            Plain(self.runs.label()),
            self.device,
            counted(runs, "run"),
            Time(self.per_run(whole))
        )?;

        let heading = [
            "step", "share", "count", "total", "least", "median", "most", "critical",
        ];
        let mut table = Table::new(&heading);
        let shown = if f.alternate() { usize::MAX } else { SHOWN };
        let (shown, rest) = self.steps.split_at(shown.min(self.steps.len()));
        for step in shown {
            let time = &step.time;
            // The regions around a step give way before its own label is cut.
            let fits = f.alternate() || Plain(&step.path).to_string().chars().count() <= WIDEST;
            let name = match fits || step.path == time.label() {
                true => step.path.clone(),
                false => format!("… / {}", time.label()),
            };
            let times = [time.total(), time.min(), time.median(), time.max()];
            let times = times.iter().filter(|_| time.count() > 0);
            let first = [name, percent(step.share), time.count().to_string()];
            let cells = first
                .into_iter()
                .chain(times.map(|&time| Time(time).to_string()));
            table.row(cells.chain(step.critical.then(|| "*".into())));
        }
        if !rest.is_empty() {
            let share = rest.iter().map(|step| step.share).sum();
            table.row([counted(rest.len(), "more step"), percent(share)]);
        }
        table.fmt(f)?;
        if !table.is_empty() {
            writeln!(f)?;
        }

        let mut table = Table::new(&["in the mean run", "time", "share"]);
        let [work, gaps, host, rest] = self.parts;
        for (name, time) in [
            ("critical path", work + gaps + host),
            ("  work on the device", work),
            ("  launch gaps, estimated", gaps),
            ("  host steps", host),
            ("between steps: loops, branches, timers", rest),
        ] {
            let share = percent(time / whole.max(1.0));
            table.row([name.into(), Time(self.per_run(time)).to_string(), share]);
        }
        writeln!(f, "{table}")?;
        self.timings.fmt(f)?;
        write!(f, "\n{}\n{}", self.gap_note(), self.costs)
    }
}

impl Profile {
    pub(in crate::timing) fn gap_note(&self) -> String {
        let gap = Time(self.launches.gap);
        format!("a step's time includes one launch gap: an empty kernel reads {gap}")
    }
}
