//! Names what the timelines of all processes have measured, and makes one profile of it.

use std::collections::BTreeSet;
use std::sync::Arc;

use kerngraph_plan::diagnostic::Location;
use kerngraph_ptx::display_name;
use kerngraph_report::{Advice, ItemKind, Outline, Provenance, Report, Scope, Time, TimerRecord};

use super::fusion::Fuser;
use super::graphs::GraphTimes;
use super::names::provenance;
use super::nodes::Role;
use super::record::DeviceWork;
use super::results::{GraphProfile, Overhead, PartTimes, Profile, StepProfile, seconds};
use super::{Profiled, advice};
use crate::finding::Finding;
use crate::process::Process;
use crate::report::Ending;
use crate::stack::{Place, file_name};
use crate::symbols::Symbols;

/// What CUPTI 13.0 adds on an H200 to each kernel, and to each in a conditional node's body.
const TRACING_NANOSECONDS: u64 = 330;
const TRACING_IN_BODY_NANOSECONDS: u64 = 2_200;
/// The timeline opens at no more steps than this.
const FOCUSED_STEPS: u64 = 40;

struct Assembler<'a> {
    profile: Profile,
    symbols: &'a mut Symbols,
    /// The greatest total time of a graph so far. The timeline opens at that graph's last launch.
    focused: u64,
}

pub fn assemble(
    command: Vec<String>,
    ending: Ending,
    processes: Vec<Profiled>,
    unmeasured: Vec<String>,
    symbols: &mut Symbols,
) -> Profile {
    let mut outline = Outline::default();
    let words = command.iter().take(3).map(|word| file_name(word));
    outline.add(
        0,
        ItemKind::Run,
        &Vec::from_iter(words).join(" ").into(),
        None,
    );
    let profile = Profile {
        schema: 1,
        command,
        ending,
        measured: !processes.is_empty(),
        unmeasured,
        device: processes
            .first()
            .map_or(String::new(), |it| it.device.clone()),
        seconds: 0.0,
        parts: PartTimes::default(),
        overhead: Overhead::default(),
        graphs: Vec::new(),
        outside_graphs: Vec::new(),
        advice: Vec::new(),
        report: Report {
            device: String::new(),
            outline,
            edges: BTreeSet::new(),
            scope: Scope::Program { focus: 0..0 },
            parts: Vec::new(),
            notes: Vec::new(),
            advice: Vec::new(),
        },
    };
    let mut assembler = Assembler {
        profile,
        symbols,
        focused: 0,
    };
    let are_several = processes.len() > 1;
    (processes.into_iter()).for_each(|process| assembler.process(process, are_several));
    assembler.finish()
}

impl Assembler<'_> {
    fn outline(&mut self) -> &mut Outline {
        &mut self.profile.report.outline
    }

    fn process(&mut self, profiled: Profiled, is_one_of_several: bool) {
        let (mut process, timeline) = (profiled.process, profiled.timeline);
        let (span, profile) = (timeline.span.unwrap_or_default(), &mut self.profile);
        let whole = span.end - span.start;
        profile.report.outline.items[0]
            .time
            .push([span.start, whole], usize::MAX / 2);
        if self.focused == 0 {
            profile.report.scope = Scope::Program { focus: span };
        }
        let (ours, theirs) = (&mut profile.parts, timeline.parts);
        ours.in_graphs += seconds(theirs.in_graphs);
        ours.outside_graphs += seconds(theirs.outside_graphs);
        ours.host_nodes += seconds(theirs.host_nodes);
        ours.gaps_in_graphs += seconds(theirs.gaps);
        ours.building_graphs += seconds(theirs.building);
        profile.overhead.recorder_seconds += seconds(timeline.graphs.overhead);
        profile.overhead.tracing_seconds += seconds(
            (timeline.activities - timeline.in_bodies) * TRACING_NANOSECONDS
                + timeline.in_bodies * TRACING_IN_BODY_NANOSECONDS,
        );

        let parent = match is_one_of_several {
            true => (self.outline()).add(0, ItemKind::Call, &process.name().into(), None),
            false => 0,
        };
        let (mut fuser, mut found) = (Fuser::new(profiled.sm), Vec::new());
        for graph in timeline.graphs.all {
            let runs = fuser.runs(&graph.nodes, &mut |it| process.frames(it, self.symbols));
            found.extend(advice::of_graph(&graph, &runs, whole));
            self.graph(graph, parent, &mut process);
        }
        let mut holder = None;
        for outside in timeline.outside {
            found.extend(advice::of_outside(&outside));
            let (kind, name) = match outside.work {
                DeviceWork::Kernel(id) => (
                    "kernel",
                    timeline.symbols.get(&id).map(|it| display_name(it)),
                ),
                DeviceWork::Copy(..) => ("copy", Some(outside.work.transfer_name().into())),
                DeviceWork::Memset => ("memset", Some("memset".into())),
            };
            let holder = *holder.get_or_insert_with(|| {
                (self.outline()).add(parent, ItemKind::Call, &"outside graphs".into(), None)
            });
            let (from, name) = (
                self.provenance(&mut process, outside.stack),
                name.unwrap_or_default(),
            );
            let times = (outside.time.record, outside.gap, false);
            let (_, step) = self.step(holder, kind, name, from, times);
            self.profile.outside_graphs.push(step);
        }
        for advice in found {
            let place = |stack: &u64| Place::new(None, &process.frames(*stack, self.symbols));
            let advice = advice.map(place);
            self.profile.advice.push(Finding {
                pid: process.pid,
                ..advice
            });
        }
    }

    fn provenance(&mut self, process: &mut Process, stack: u64) -> Provenance {
        provenance(&process.frames(stack, self.symbols), process.ranges(stack))
    }

    fn graph(&mut self, graph: GraphTimes, parent: usize, process: &mut Process) {
        let site = Place::new(None, &process.frames(graph.stack, self.symbols)).frame;
        let location = site.file.clone().zip(site.line);
        let location = location.map(|(file, line)| Location::Given((file, line, 0).into()));
        let ranges = process.ranges(graph.launch_stack).to_vec();
        let name = match (self.profile.graphs.len() + 1, ranges.join(", ")) {
            (number, ranges) if ranges.is_empty() => format!("graph {number}"),
            (number, ranges) => format!("graph {number} ({ranges})"),
        };
        let holder = (self.outline()).add(parent, ItemKind::Graph, &name.as_str().into(), location);
        let (path, critical_path) = graph.nodes.critical_path();
        let (path, time) = (BTreeSet::from_iter(path), graph.time.record);
        if let Some(&[start, length]) = time.samples.last().filter(|_| time.total > self.focused) {
            let steps: u64 = graph.nodes.all.iter().map(|it| it.time.record.count).sum();
            // Three launches, or the first steps of one.
            let shown = (length * FOCUSED_STEPS / (steps / time.count).max(1)).min(length);
            let earlier = time.samples[time.samples.len().saturating_sub(3)][0];
            let from = if shown < length {
                start
            } else {
                earlier.min(start)
            };
            self.profile.report.scope = Scope::Program {
                focus: from..start + shown,
            };
            self.focused = time.total;
        }

        let (mut items, mut nodes) = (Vec::<usize>::new(), Vec::new());
        for (at, node) in graph.nodes.all.into_iter().enumerate() {
            let around = node.container.map_or(holder, |container| items[container]);
            let (kind, name) = match (node.role, &*node.name) {
                (Role::Kernel, symbol) => ("kernel", display_name(symbol)),
                (Role::Transfer, "memset") => ("memset", node.name),
                (Role::Transfer, _) => ("copy", node.name),
                (Role::Host, _) => ("host", node.name),
                (Role::Event, _) => ("event", node.name),
                (Role::Child | Role::Conditional, name) => {
                    items.push(
                        self.outline()
                            .add(around, ItemKind::Call, &name.into(), None),
                    );
                    continue;
                }
                (Role::Other, _) => {
                    items.push(around);
                    continue;
                }
            };
            let from = self.provenance(process, node.stack);
            let times = (node.time.record, node.gap, path.contains(&at));
            let (item, step) = self.step(around, kind, name, from, times);
            let edges = node.before.shown.iter().map(|&from| [items[from], item]);
            self.profile.report.edges.extend(edges);
            items.push(item);
            nodes.push(step);
        }
        self.profile.graphs.push(GraphProfile {
            name,
            pid: process.pid,
            site,
            ranges,
            executables: graph.executables,
            launches: graph.launches,
            updates: graph.updates,
            capture_seconds: seconds(graph.capture),
            instantiate_seconds: seconds(graph.instantiate),
            update_seconds: seconds(graph.update),
            launch_seconds: seconds(graph.launch),
            device_seconds: seconds(time.total),
            critical_path_seconds: seconds(critical_path),
            nodes,
        });
        self.outline().items[holder].time = time;
    }

    /// Adds a step to the outline, and returns its place there and its form for JSON.
    fn step(
        &mut self,
        parent: usize,
        kind: &'static str,
        name: String,
        from: Provenance,
        (time, gap, critical): (TimerRecord, u64, bool),
    ) -> (usize, StepProfile) {
        let item_kind = match kind {
            "host" => ItemKind::HostStep,
            _ => ItemKind::Step,
        };
        let at = (self.outline()).add_step(parent, item_kind, &Arc::from(name.as_str()), &from);
        let place = from.location.as_ref().map(Location::parts);
        let step = StepProfile {
            kind,
            name,
            scopes: from.scopes.iter().map(ToString::to_string).collect(),
            operator: from.operator.as_deref().map(Into::into),
            file: place.map(|(file, ..)| file.into()),
            line: place.map(|(_, line, _)| line),
            count: time.count,
            total_seconds: seconds(time.total),
            min_seconds: seconds(time.min),
            median_seconds: seconds(time.median()),
            max_seconds: seconds(time.max),
            gap_seconds: seconds(gap),
            critical,
        };
        let item = &mut self.outline().items[at];
        (item.time, item.gap, item.critical) = (time, gap, f64::from(critical));
        (at, step)
    }

    fn finish(self) -> Profile {
        let mut profile = self.profile;
        let (report, it) = (&mut profile.report, &mut profile.parts);
        report.outline.items[0].time.samples.sort_unstable();
        profile.seconds = seconds(report.outline.items[0].time.total);
        let known = it.in_graphs
            + it.outside_graphs
            + it.host_nodes
            + it.gaps_in_graphs
            + it.building_graphs;
        it.otherwise_idle = (profile.seconds - known).max(0.0);
        let parts = [
            ("work in graphs", it.in_graphs),
            ("work outside graphs", it.outside_graphs),
            ("idle for host nodes", it.host_nodes),
            ("idle between nodes", it.gaps_in_graphs),
            ("idle while graphs are built", it.building_graphs),
            ("otherwise idle", it.otherwise_idle),
        ];
        report.parts = parts.map(|(name, part)| (name, part * 1e9)).into();
        report.device.clone_from(&profile.device);

        let saving = |advice: &Finding| (advice.saving_seconds.unwrap_or(0.0) * 1e9) as u64;
        profile
            .advice
            .sort_by_key(|it| std::cmp::Reverse(saving(it)));
        report.advice = Vec::from_iter(profile.advice.iter().map(|it| Advice {
            code: it.code.name(),
            message: it.message.clone(),
            saving: saving(it),
            source: it.site.frame.to_string(),
            help: it.help.clone(),
        }));

        let described = |seconds: f64| {
            let (time, share) = (
                Time::of_nanos((seconds * 1e9) as u64),
                report.share(seconds * 1e9),
            );
            format!("{time} ({share})")
        };
        let overhead = format!(
            "profiling took {} of the program's threads, and an estimated {} of the device's time",
            described(profile.overhead.recorder_seconds),
            described(profile.overhead.tracing_seconds)
        );
        let inflated = "tracing also makes a launch call about 1 µs longer for each node; the savings leave that out";
        report.notes = [overhead, inflated.into()].into();
        report.notes.extend(profile.unmeasured.iter().cloned());
        profile
    }
}
