//! The plot of `measure dsmem`: two panels of bars, over two of lines by cluster size.

use svg::Document;
use svg::node::element::{Circle, Group, Line, Polyline, Rectangle, Text};

use super::report::{ClusterSize, Report, Times};

const INK: &str = "#1f2328";
const FAINT: &str = "#59636e";
const GRID: &str = "#dfe3e8";
const COLOURS: [&str; 2] = ["#0b6bcb", "#c4560c"];
/// The part of a panel that a line chart's data fill.
const CHART: (f64, f64) = (380.0, 190.0);

type Series = (&'static str, fn(&ClusterSize) -> f64);

pub fn draw(report: &Report) -> Document {
    let at = |x: u32, y: u32, panel: Group| panel.set("transform", format!("translate({x} {y})"));
    let [latencies, group] = report.times().map(bars);
    let barriers: [Series; 2] = [
        ("cluster.sync()", |size| size.barrier_cycles.median),
        ("relaxed: orders no memory", |size| {
            size.relaxed_barrier_cycles.median
        }),
    ];
    let ring: Series = ("measured", |size| size.ring_bytes_per_second.median / 1e12);
    let sizes = &report.cluster_sizes;
    Document::new()
        .set("viewBox", (0, 0, 980, 600))
        .set("width", 980)
        .set("font-family", "system-ui, sans-serif")
        .set("font-size", 13)
        .add(
            Rectangle::new()
                .set("width", 980)
                .set("height", 600)
                .set("fill", "white"),
        )
        .add(title("Distributed shared memory", 24.0, 34.0).set("font-size", 19))
        .add(label(
            format!("{}; medians", report.heading()),
            24.0,
            55.0,
            "start",
        ))
        .add(at(24, 96, latencies))
        .add(at(514, 96, group))
        .add(at(
            24,
            300,
            lines("One cluster barrier, in cycles", sizes, &barriers),
        ))
        .add(at(
            514,
            300,
            lines("Ring bandwidth of the GPU, in TB/s", sizes, &[ring]),
        ))
}

fn label(text: impl Into<String>, x: f64, y: f64, anchor: &str) -> Text {
    let placed = Text::new(text).set("x", x.round()).set("y", y.round());
    placed.set("text-anchor", anchor).set("fill", FAINT)
}

fn title(text: &str, x: f64, y: f64) -> Text {
    label(text, x, y, "start")
        .set("fill", INK)
        .set("font-weight", "bold")
}

fn dot((x, y): (f64, f64), colour: &str) -> Circle {
    Circle::new()
        .set("cx", x)
        .set("cy", y)
        .set("r", 3.5)
        .set("fill", colour)
}

fn bars((heading, rows): Times) -> Group {
    let longest = rows
        .iter()
        .map(|(_, times)| times.median)
        .fold(1.0, f64::max);
    let mut panel = Group::new().add(title(&format!("{heading}, in cycles"), 0.0, 0.0));
    for (row, (name, times)) in (0..).zip(rows) {
        let (y, width) = (
            16.0 + 29.0 * f64::from(row),
            (230.0 * times.median / longest).round(),
        );
        let bar = Rectangle::new()
            .set("x", 175)
            .set("y", y)
            .set("width", width);
        let value = label(
            format!("{:.0}", times.median),
            181.0 + width,
            y + 15.0,
            "start",
        );
        panel = panel
            .add(label(name, 167.0, y + 15.0, "end"))
            .add(bar.set("height", 20).set("fill", COLOURS[0]))
            .add(value.set("fill", INK));
    }
    panel
}

fn lines(heading: &str, sizes: &[ClusterSize], series: &[Series]) -> Group {
    let values = series.iter().flat_map(|(_, value)| sizes.iter().map(value));
    let highest = values.fold(1.0, f64::max);
    let decade = 10_f64.powf((highest / 5.0).log10().floor());
    let mut steps = [1.0, 2.0, 5.0].into_iter().map(|step| step * decade);
    let step = steps
        .find(|step| step * 5.0 >= highest)
        .unwrap_or(10.0 * decade);
    let ticks = (highest / step).ceil().min(5.0);
    let place = |blocks: f64, value: f64| {
        let (x, y) = ((blocks - 1.5) / 15.0, 1.0 - value / (ticks * step));
        ((44.0 + CHART.0 * x).round(), (42.0 + CHART.1 * y).round())
    };

    let mut panel = Group::new().add(title(heading, 0.0, 0.0));
    for value in (0..=ticks as u32).map(|tick| f64::from(tick) * step) {
        let ((left, y), (right, _)) = (place(1.5, value), place(16.5, value));
        let rule = Line::new()
            .set("x1", left)
            .set("x2", right)
            .set("y1", y)
            .set("y2", y);
        let text = format!("{value:.*}", usize::from(step < 1.0));
        panel = panel
            .add(rule.set("stroke", GRID))
            .add(label(text, left - 8.0, y + 4.0, "end"));
    }
    for blocks in (2..=16).step_by(2) {
        let (x, y) = place(blocks.into(), 0.0);
        panel = panel.add(label(blocks.to_string(), x, y + 19.0, "middle"));
    }
    let (x, y) = place(9.0, 0.0);
    panel = panel.add(label("blocks in a cluster", x, y + 40.0, "middle"));

    let points = |value: fn(&ClusterSize) -> f64| -> Vec<_> {
        sizes
            .iter()
            .map(|size| place(size.blocks as f64, value(size)))
            .collect()
    };
    let drawn = series.iter().map(|&(name, value)| (name, points(value)));
    for (((name, points), colour), x) in drawn.zip(COLOURS).zip([48.0, 190.0]) {
        panel = panel
            .add(dot((x, 18.0), colour))
            .add(label(name, x + 10.0, 22.0, "start"));
        let path: Vec<f64> = points.iter().flat_map(|&(x, y)| [x, y]).collect();
        let line = Polyline::new().set("points", path).set("fill", "none");
        panel = panel.add(line.set("stroke", colour).set("stroke-width", 2));
        panel = points
            .into_iter()
            .fold(panel, |panel, at| panel.add(dot(at, colour)));
    }
    panel
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::measure::report::Spread;

    #[test]
    fn a_name_stays_text_and_every_size_is_drawn() {
        let size = |blocks| ClusterSize {
            blocks,
            barrier_cycles: Spread::of(vec![900.0]),
            ..ClusterSize::default()
        };
        let report = Report {
            device: "<script>&".into(),
            cluster_sizes: (2..=16).map(size).collect(),
            ..Report::default()
        };
        let text = draw(&report).to_string();
        assert!(text.contains("&lt;script&gt;&amp;") && !text.contains("NaN"));
        let legends = 3;
        assert_eq!(text.matches("<circle").count(), 3 * 15 + legends);
    }
}
