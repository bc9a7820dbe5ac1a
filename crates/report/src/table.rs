//! The steps of a report as a table, the slowest first.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::path::Path;

use kerngraph_plan::diagnostic::{Plain, counted};
use kerngraph_plan::table::{Table, WIDEST};

use crate::{Item, ItemKind, Report, Scope, Time, TimerRecord};

/// The rows of a table that is not whole.
const SHOWN: usize = 25;

/// A step, or the steps of all operators that have one path and one line.
struct Row<'a> {
    labels: Vec<&'a str>,
    source: String,
    steps: Vec<&'a Item>,
}

impl Row<'_> {
    fn total(&self) -> u64 {
        self.steps.iter().map(|step| step.time.total).sum()
    }

    /// The outer labels give way before the last one is cut.
    fn name(&self, whole: bool) -> String {
        let from = |first: usize| {
            let dots = if first > 0 { "… / " } else { "" };
            format!("{dots}{}", self.labels[first..].join(" / "))
        };
        let fits = |name: &String| whole || Plain(name).to_string().chars().count() <= WIDEST;
        let last = self.labels.len() - 1;
        (0..last).map(from).find(fits).unwrap_or_else(|| from(last))
    }
}

impl Report {
    fn has_operators(&self) -> bool {
        (self.outline.items.iter()).any(|item| item.kind == ItemKind::Operator)
    }

    fn rows(&self, by_operator: bool) -> Vec<Row<'_>> {
        let (items, mut rows) = (&self.outline.items, Vec::<Row<'_>>::new());
        let mut operators = HashMap::new();
        for (at, step) in items.iter().enumerate().filter(|(_, it)| it.kind.is_step()) {
            let is_merged = by_operator && items[step.parent].kind == ItemKind::Operator;
            let labels = self
                .outline
                .labels(if is_merged { step.parent } else { at });
            let source = step.location.as_ref().map_or(String::new(), |location| {
                let (file, line, _) = location.parts();
                let name = Path::new(file).file_name().unwrap_or_default();
                format!("{}:{line}", name.display())
            });
            let row = match is_merged {
                true => *(operators.entry((labels.clone(), source.clone()))).or_insert(rows.len()),
                false => rows.len(),
            };
            if row == rows.len() {
                let steps = Vec::new();
                rows.push(Row {
                    labels,
                    source,
                    steps,
                });
            }
            rows[row].steps.push(step);
        }
        rows.sort_by_cached_key(|row| Reverse(row.total()));
        rows
    }

    /// The slowest steps, with those of a framework's operators merged. With `whole` it has all rows
    /// and no name is cut, and a second table has the operators' steps one by one.
    pub fn step_tables(&self, whole: bool) -> String {
        let merged = self.table(self.rows(true), whole);
        match whole && self.has_operators() {
            true => merged + &self.table(self.rows(false), whole),
            false => merged,
        }
    }

    /// It ends with an empty line, unless it is empty.
    fn table(&self, rows: Vec<Row<'_>>, whole: bool) -> String {
        let has_gaps = matches!(self.scope, Scope::Program { .. });
        let has_sources = has_gaps || self.has_operators();
        let mut heading = vec!["step"];
        heading.extend(has_sources.then_some("source"));
        let text_columns = heading.len();
        heading.extend(["share", "count", "total", "least", "median", "most"]);
        heading.extend(has_gaps.then_some("mean gap"));
        heading.push("critical");
        let mut table = Table::new(&heading).text_columns(text_columns);

        let (shown, rest) = rows.split_at(rows.len().min(if whole { usize::MAX } else { SHOWN }));
        for row in shown {
            let time = TimerRecord::merge(row.steps.iter().map(|step| &step.time).collect());
            let mut cells = vec![row.name(whole)];
            cells.extend(has_sources.then(|| row.source.clone()));
            cells.extend([self.share(time.total as f64), time.count.to_string()]);
            let gaps: u64 = row.steps.iter().map(|step| step.gap).sum();
            if let Some(gap) = gaps.checked_div(time.count) {
                let times = [time.total, time.min, time.median(), time.max].into_iter();
                let times = times.chain(has_gaps.then_some(gap));
                cells.extend(times.map(|time| Time::of_nanos(time).to_string()));
            }
            let is_critical = row.steps.iter().any(|step| step.critical > 0.0);
            cells.extend(is_critical.then(|| "*".into()));
            table.row(cells);
        }
        if !rest.is_empty() {
            let mut cells = vec![counted(rest.len(), "more step")];
            cells.resize(text_columns, String::new());
            cells.push(self.share(rest.iter().map(Row::total).sum::<u64>() as f64));
            table.row(cells);
        }
        match (table.is_empty(), whole) {
            (true, _) => String::new(),
            (_, true) => format!("{table:#}\n"),
            (_, false) => format!("{table}\n"),
        }
    }

    /// So many nanoseconds as a percentage of all runs.
    pub fn share(&self, time: f64) -> String {
        let whole = self.outline.items[0].time.total.max(1) as f64;
        format!("{:.1}%", 100.0 * time / whole)
    }
}
