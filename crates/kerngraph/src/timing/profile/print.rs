//! A profile as text.

use std::fmt;

use kerngraph_plan::diagnostic::{Plain, counted};
use kerngraph_plan::table::Table;
use kerngraph_report::Time;

use super::{Profile, gap_note};

impl fmt::Display for Profile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let runs = self.runs.count();
        let whole = self.runs.total().as_nanos() as f64;
        writeln!(
            f,
            "profile of `{}` on {}: {}, {} a run\n",
            Plain(self.runs.label()),
            self.report.device,
            counted(runs, "run"),
            Time(self.per_run(whole))
        )?;
        f.write_str(&self.report.step_tables(f.alternate()))?;

        let mut table = Table::new(&["in the mean run", "time", "share"]);
        let [work, gaps, host, rest] = self.parts;
        for (name, time) in [
            ("critical path", work + gaps + host),
            ("  work on the device", work),
            ("  launch gaps, estimated", gaps),
            ("  host steps", host),
            ("between steps: loops, branches, timers", rest),
        ] {
            let share = self.report.share(time);
            table.row([name.into(), Time(self.per_run(time)).to_string(), share]);
        }
        writeln!(f, "{table}")?;
        self.timings.fmt(f)?;
        write!(f, "\n{}\n{}", gap_note(&self.launches), self.costs)
    }
}
