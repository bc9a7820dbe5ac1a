//! A report as one page of HTML. The page's scripts draw it from JSON, and only ever set text.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::{Outline, Report, Scope};

/// The page's text around its style, its data and its scripts.
const PAGE: &str = include_str!("page.html");
const STYLE: &str = include_str!("page.css");
const SCRIPTS: [&str; 5] = [
    include_str!("model.js"),
    include_str!("summary.js"),
    include_str!("timeline.js"),
    include_str!("graph.js"),
    include_str!("table.js"),
];
/// The most slices in the timeline.
const SLICES: usize = 200_000;

impl Report {
    /// It loads nothing from anywhere.
    pub fn html(&self) -> String {
        // In JSON a `<` can only be in a string, where its escape ends no element.
        let data = self.page_data().to_string().replace('<', "\\u003c");
        let page = PAGE.replacen("/* style */", STYLE, 1);
        let page = page.replacen("/* scripts */", &SCRIPTS.concat(), 1);
        page.replacen("/* data */", &data, 1)
    }

    fn page_data(&self) -> Value {
        let outline = &self.outline;
        let items = outline.items.iter().map(|item| {
            let (time, source) = (&item.time, item.location.as_ref().map(ToString::to_string));
            json!([
                item.kind.name(),
                &*item.label,
                source,
                item.parent,
                item.arm,
                item.critical,
                time.count,
                time.total,
                time.min,
                time.median(),
                time.max,
                item.trips.total,
                item.gap,
            ])
        });
        let (latest, scope) = match &self.scope {
            Scope::Graph { critical_path } => {
                let latest = outline.items[0].time.samples.last().map_or(0, |run| run[0]);
                (latest, json!({ "criticalPath": critical_path }))
            }
            Scope::Program { focus } => {
                let from = outline.all_kept_from().min(focus.start);
                let focus = [focus.start - from, focus.end - focus.start];
                (from, json!({ "focus": focus }))
            }
        };
        let slices = outline.slices(latest);
        let cut = (slices.len() > SLICES)
            .then(|| format!("the timeline shows the first {SLICES} slices"));
        let slices = slices.iter().take(SLICES).map(|slice| {
            json!([
                slice.item,
                slice.start - latest,
                slice.time,
                slice.track,
                slice.level,
                slice.trip
            ])
        });
        let notes = self.notes.iter().cloned();
        let advice = (self.advice.iter())
            .map(|it| json!([it.code, it.message, it.saving, it.source, it.help]));
        json!({
            "device": self.device,
            "scope": scope,
            "parts": self.parts,
            "advice": Vec::from_iter(advice),
            "notes": Vec::from_iter(notes.chain(outline.dropped_note()).chain(cut)),
            "items": Vec::from_iter(items),
            "edges": BTreeSet::from_iter(self.edges.iter().filter_map(|&edge| between_siblings(outline, edge))),
            "slices": Vec::from_iter(slices),
        })
    }
}

/// The two items, side by side in one arm, that hold the ends of an edge. An edge into the next trip
/// of a loop has none.
fn between_siblings(outline: &Outline, [mut from, mut to]: [usize; 2]) -> Option<[usize; 2]> {
    let items = &outline.items;
    while items[from].parent != items[to].parent {
        let deeper = if items[from].depth > items[to].depth {
            &mut from
        } else {
            &mut to
        };
        *deeper = items[*deeper].parent;
    }
    (from < to && items[from].arm == items[to].arm).then_some([from, to])
}
