//! A report's samples as slices on tracks, and as a trace in the Trace Event format.

use std::cmp::Reverse;

use serde_json::json;

use crate::{ItemKind, Outline, Report};

/// One sample of one item. Times are nanoseconds.
#[derive(Clone, Copy, Debug)]
pub(crate) struct TraceSlice {
    pub item: usize,
    pub start: u64,
    pub time: u64,
    /// Its trip of the innermost loop, if that is known.
    pub trip: Option<u64>,
    /// On its track it lies inside this many slices, all of regions that are around it.
    pub track: usize,
    pub level: usize,
}

impl Outline {
    /// The samples that start at `from` or later, by their start.
    pub(crate) fn slices(&self, from: u64) -> Vec<TraceSlice> {
        let mut slices = Vec::new();
        for (item, own) in self.items.iter().enumerate() {
            let mut trips = self.trips_of(item).into_iter().flatten();
            let all = own.time.samples.iter().map(|&[start, time]| TraceSlice {
                item,
                start,
                time,
                trip: trips.next(),
                track: 0,
                level: 0,
            });
            slices.extend(all.filter(|slice| slice.start >= from));
        }
        slices.sort_by_key(|slice| {
            (
                slice.start,
                Reverse(slice.time),
                self.items[slice.item].depth,
            )
        });

        // For each track, the item and the end of each slice that is open.
        let mut tracks: Vec<Vec<(usize, u64)>> = Vec::new();
        for slice in &mut slices {
            let end = slice.start + slice.time;
            let fits = |open: &mut Vec<(usize, u64)>| {
                while open.pop_if(|(_, end)| *end <= slice.start).is_some() {}
                open.last().is_none_or(|&(outer, its_end)| {
                    end <= its_end && (outer == 0 || self.around(slice.item).any(|at| at == outer))
                })
            };
            slice.track = tracks.iter_mut().position(fits).unwrap_or(tracks.len());
            tracks.resize_with(tracks.len().max(slice.track + 1), Vec::new);
            slice.level = tracks[slice.track].len();
            tracks[slice.track].push((slice.item, end));
        }
        slices
    }

    /// The trip of each sample of an item that runs once in every trip, and has kept all of them.
    fn trips_of(&self, item: usize) -> Option<impl Iterator<Item = u64>> {
        let around = self.around(item).map(|at| &self.items[at]);
        let mut deciding =
            around.filter(|outer| matches!(outer.kind, ItemKind::Loop | ItemKind::Branch));
        let (time, trips) = (&self.items[item].time, &deciding.next()?.trips);
        let known = time.is_whole() && trips.is_whole() && time.count == trips.total;
        known.then(|| trips.samples.iter().flat_map(|&[_, trips]| 0..trips))
    }

    /// The time from which no sample is missing, or that of the first sample.
    pub(crate) fn all_kept_from(&self) -> u64 {
        let cut = self.items.iter().skip(1).filter(|it| !it.time.is_whole());
        let starts = cut.chain(self.items.first());
        (starts
            .filter_map(|it| Some(it.time.samples.first()?[0]))
            .max())
        .unwrap_or(0)
    }

    /// What to say if the timers have not kept every sample.
    pub(crate) fn dropped_note(&self) -> Option<String> {
        let times = || self.items.iter().map(|item| &item.time);
        let kept = times().filter(|time| !time.is_whole());
        let kept = kept.map(|time| time.samples.len()).min()?;
        let dropped = times().map(|time| time.count - time.samples.len() as u64);
        let dropped: u64 = dropped.sum();
        Some(format!(
            "a timer keeps {kept} samples, so {dropped} slices are missing"
        ))
    }
}

impl Report {
    /// JSON in the Trace Event format, with a slice for each sample that has been kept.
    pub fn trace(&self) -> String {
        let (outline, slices) = (&self.outline, self.outline.slices(0));
        let first = slices.first().map_or(0, |slice| slice.start);
        let tracks = slices.iter().map(|slice| slice.track + 1).max();
        let title = format!("{} on {}", outline.items[0].label, self.device);
        let title =
            (outline.dropped_note().iter()).fold(title, |title, note| format!("{title}: {note}"));

        let name = |what: &str, track: usize, name: String| json!({"ph": "M", "name": what, "pid": 1, "tid": track + 1, "args": {"name": name}});
        let names =
            (0..tracks.unwrap_or(0)).map(|at| name("thread_name", at, format!("track {}", at + 1)));
        let events = slices.iter().map(|slice| {
            let item = &outline.items[slice.item];
            let [start, time] = [slice.start - first, slice.time].map(|nanos| nanos as f64 / 1e3);
            let mut args = json!({"source": item.location.as_ref().map(ToString::to_string)});
            if let Some(trip) = slice.trip {
                args["trip"] = trip.into();
            }
            json!({
                "ph": "X", "name": &*item.label, "cat": item.kind.name(),
                "pid": 1, "tid": slice.track + 1, "ts": start, "dur": time, "args": args,
            })
        });
        // One event at a time, since a tree of them all would take a kilobyte for each.
        let mut text = String::from(r#"{"displayTimeUnit":"ns","traceEvents":["#);
        text += &name("process_name", 0, title).to_string();
        names
            .chain(events)
            .for_each(|event| text += &format!(",\n{event}"));
        text + "]}\n"
    }
}
