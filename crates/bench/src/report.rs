//! A case's line in the table, or in JSON.

use kerngraph_plan::table;
use serde_json::json;

use crate::cases::{Case, Outcome};

const MIB: f64 = (1 << 20) as f64;

pub fn heading(device: &str) -> String {
    let columns = row([
        "case", "baseline", "ours", "unit", "ratio", "bar", "goal", "met",
    ]);
    format!("{device}\n{columns}")
}

/// The widths are fixed, because each row is printed as soon as its case has been measured.
fn row(cells: [&str; 8]) -> String {
    table::line(&cells, &[14, 10, 10, 13, 5, 5, 4, 3], 1)
}

pub fn table_line(case: &Case, outcome: Outcome) -> String {
    let (figures, ratio, bar, goal, met) = match outcome {
        Outcome::Times(times) => (
            [times.baseline, times.ours],
            format!("{:.2}", times.ratio()),
            case.bar.to_string(),
            case.goal.to_string(),
            times.ratio() >= case.bar,
        ),
        Outcome::Memory { peak, taken } => {
            let [peak, taken] = [peak, taken].map(|bytes| bytes as f64 / MIB);
            let (bar, goal) = (format!("+{}", case.bar), format!("+{}", case.goal));
            let met = taken <= peak + case.bar;
            ([peak, taken], String::new(), bar, goal, met)
        }
    };
    let [baseline, ours] = figures.map(|figure| format!("{figure:.2}"));
    let met = if met { "yes" } else { "NO" };
    row([
        case.name, &baseline, &ours, case.unit, &ratio, &bar, &goal, met,
    ])
}

pub fn json_line(case: &Case, outcome: Outcome, device: &str) -> String {
    let figures = match outcome {
        Outcome::Times(times) => format!(
            r#""baseline_us": {:.3}, "ours_us": {:.3}, "ratio": {:.3}"#,
            times.baseline,
            times.ours,
            times.ratio()
        ),
        Outcome::Memory { peak, taken } => {
            format!(r#""peak_bytes": {peak}, "ours_bytes": {taken}"#)
        }
    };
    let (name, device) = (json!(case.name), json!(device));
    format!(r#"{{"case": {name}, {figures}, "device": {device}}}"#)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cases::named;
    use crate::measure::Times;

    #[test]
    fn a_line_has_the_ratio_and_says_whether_the_bar_is_met() {
        let case = named("loop").unwrap();
        let outcome = |ours| {
            Outcome::Times(Times {
                baseline: 5.0,
                ours,
            })
        };
        assert_eq!(
            json_line(case, outcome(2.0), "a \"GPU\""),
            r#"{"case": "loop", "baseline_us": 5.000, "ours_us": 2.000, "ratio": 2.500, "device": "a \"GPU\""}"#
        );
        assert!(table_line(case, outcome(2.0)).ends_with("2.50    2.4     4  yes"));
        assert!(table_line(case, outcome(2.1)).ends_with("NO"));

        let (case, peak) = (named("memory").unwrap(), 128 << 20);
        let line = |taken| table_line(case, Outcome::Memory { peak, taken });
        assert!(line(132 << 20).ends_with("yes") && line(134 << 20).ends_with("NO"));
    }
}
