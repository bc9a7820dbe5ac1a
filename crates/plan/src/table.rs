//! Tables as text, for every report that kerngraph prints.

use std::fmt;

use crate::diagnostic::Plain;

/// No column is padded to more characters than this, so one long label does not widen every row.
/// A longer cell in the first column is cut, unless the table is printed with `{:#}`.
pub const WIDEST: usize = 64;

/// Rows of cells in aligned columns. Text is aligned left and figures right.
///
/// Each line ends with a newline. A table with no rows prints as nothing, without its heading.
#[derive(Debug)]
pub struct Table {
    heading: Vec<String>,
    rows: Vec<Vec<String>>,
    text_columns: usize,
    indent: usize,
}

impl Table {
    /// A table whose first column is text and whose others are figures. `heading` may be empty.
    pub fn new(heading: &[&str]) -> Self {
        Self {
            heading: heading.iter().map(|cell| Plain(cell).to_string()).collect(),
            rows: Vec::new(),
            text_columns: 1,
            indent: 0,
        }
    }

    /// Makes the first `count` columns text.
    #[must_use]
    pub fn text_columns(mut self, count: usize) -> Self {
        self.text_columns = count;
        self
    }

    /// Starts each line with `spaces` spaces.
    #[must_use]
    pub fn indent(mut self, spaces: usize) -> Self {
        self.indent = spaces;
        self
    }

    /// Adds a row, which may have fewer cells than others. Control characters are escaped.
    pub fn row(&mut self, cells: impl IntoIterator<Item = impl AsRef<str>>) {
        let cells = cells.into_iter();
        self.rows
            .push(cells.map(|cell| Plain(cell.as_ref()).to_string()).collect());
    }

    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    fn lines(&self) -> impl Iterator<Item = &Vec<String>> {
        let has_heading = !self.heading.is_empty() && !self.is_empty();
        let heading = has_heading.then_some(&self.heading);
        heading.into_iter().chain(&self.rows)
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut widths = Vec::new();
        for cells in self.lines() {
            widths.resize(widths.len().max(cells.len()), 0);
            for (width, cell) in widths.iter_mut().zip(cells) {
                *width = cell.chars().count().min(WIDEST).max(*width);
            }
        }
        for cells in self.lines() {
            let mut cells: Vec<&str> = cells.iter().map(String::as_str).collect();
            let shortened;
            if !f.alternate() && cells.first().is_some_and(|c| c.chars().count() > WIDEST) {
                shortened = format!("{:.1$}…", cells[0], WIDEST - 1);
                cells[0] = &shortened;
            }
            let line = line(&cells, &widths, self.text_columns);
            writeln!(f, "{:1$}{line}", "", self.indent)?;
        }
        Ok(())
    }
}

/// One line of a table, for a caller that prints rows as they arrive and so chooses the widths.
pub fn line(cells: &[&str], widths: &[usize], text_columns: usize) -> String {
    let columns = cells.iter().zip(widths).enumerate();
    let padded = columns.map(|(column, (cell, &width))| match column < text_columns {
        true => format!("{cell:<width$}"),
        false => format!("{cell:>width$}"),
    });
    padded.collect::<Vec<_>>().join("  ").trim_end().into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_is_aligned_left_and_figures_right() {
        let mut table = Table::new(&["step", "kind", "n"]).text_columns(2).indent(1);
        assert_eq!(table.to_string(), "");
        table.row(["a\nb", "kernel", "100"]);
        table.row(["µ"]);
        let expected = " step  kind      n\n a\\nb  kernel  100\n µ\n";
        assert_eq!(table.to_string(), expected);
    }

    #[test]
    fn a_long_label_is_cut_unless_all_is_asked_for() {
        let (mut table, label) = (Table::new(&["step", "count"]), "µ".repeat(100));
        table.row([&label, "1"]);
        let text = table.to_string();
        assert!(text.lines().all(|line| line.chars().count() == 71));
        assert!(format!("{table:#}").contains(&label));
    }
}
