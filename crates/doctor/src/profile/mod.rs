//! `kerngraph profile`: where a program's graphs spend their time, and what would save some.
//!
//! ```text
//! records ──▶ Timeline (graphs, host) ──▶ advice, names ──▶ Profile
//! ```
//!
//! Like the doctor's rules, all of it runs in the command, and gives the same result for the same records.

mod advice;
mod assemble;
mod fusion;
mod graphs;
mod host;
mod names;
mod nodes;
pub(crate) mod record;
mod results;
mod samples;
mod timeline;

use std::collections::BTreeMap;
use std::env;
use std::path::Path;
use std::process::Command;
use std::rc::Rc;

use kerngraph_plan::diagnostic::counted;

use crate::process::Process;
use crate::record::{Record, What};
use crate::report::{Ending, Gaps, NO_DRIVER};
use crate::stack::Frame;
use crate::symbols::Symbols;
use crate::watch::{self, Error, Listener, Options};
pub use results::Profile;
use timeline::Timeline;

const NVTX_INJECTION: &str = "NVTX_INJECTION64_PATH";
/// So many kernels in conditional nodes fill the buffer that `activity.c` asks CUPTI for.
const MOST_IN_BODIES: u64 = 1 << 23;

#[derive(Debug, Default)]
struct Profiled {
    process: Process,
    timeline: Timeline,
    device: String,
    sm: u32,
    has_exited: bool,
}

#[derive(Debug, Default)]
struct Profiler {
    processes: BTreeMap<usize, Profiled>,
    symbols: Symbols,
    gaps: Gaps,
}

impl Listener for Profiler {
    fn configure(&self, command: &mut Command, recorder: &Path) {
        command.env("KERNGRAPH_DOCTOR_PROFILE", "1");
        if env::var_os(NVTX_INJECTION).is_none_or(|other| other.is_empty()) {
            command.env(NVTX_INJECTION, recorder);
        }
    }

    fn read(&mut self, id: usize, line: &str) {
        let Some(record) = self.gaps.parse(line) else {
            return;
        };
        let it = self.processes.entry(id).or_default();
        match it.process.take(record.what) {
            Some(What::Device { name, sm }) => (it.device, it.sm) = (name, sm),
            Some(What::Exited) => it.has_exited = true,
            Some(what) => it.timeline.apply(Record { what, ..record }),
            None => {}
        }
    }

    fn stack(&mut self, id: usize, stack: u64) -> (Rc<[Frame]>, &Process) {
        let process = &mut self.processes.entry(id).or_default().process;
        (process.frames(stack, &mut self.symbols), process)
    }

    fn close(&mut self, id: usize) {
        let Some(mut it) = self.processes.remove(&id) else {
            return;
        };
        it.timeline.finish();
        let (who, timeline) = (it.process.name(), &it.timeline);
        if !it.process.attached {
            return self.gap(it.process.why_unwatched());
        }
        if timeline.lost > 0 {
            let lost = counted(timeline.lost, "kernel");
            self.gap(format!("CUPTI has no times for {lost} or copies of {who}"));
        }
        // The buffer also has a header.
        if timeline.in_bodies > MOST_IN_BODIES - 16 {
            self.gap(format!(
                "CUPTI holds {MOST_IN_BODIES} kernels of conditional nodes, and {who} ran more: later ones \
                 are missing, and CUPTI may have faulted the program, so profile a shorter run"
            ));
        }
        if timeline.graphs.is_full {
            let most = graphs::MOST_NODES;
            self.gap(format!(
                "past the first {most} nodes, the graphs of {who} count as work outside graphs"
            ));
        }
        if !it.has_exited {
            self.gap(format!("{who} was cut short, so its last work is missing"));
        }
        self.processes.insert(id, it);
    }

    fn gap(&mut self, why: String) {
        self.gaps.add(why);
    }
}

impl Profiler {
    fn finish(mut self, command: Vec<String>, ending: Ending) -> Profile {
        let (mut processes, mut gaps) = (Vec::from_iter(self.processes.into_values()), self.gaps.0);
        let why = match processes.is_empty() {
            true => NO_DRIVER,
            false => "the program started CUDA, but no kernel, copy or memset of it ran to its end",
        };
        processes.retain(|it| it.timeline.activities > 0);
        gaps.extend((processes.is_empty() && gaps.is_empty()).then(|| why.into()));
        assemble::assemble(command, ending, processes, gaps, &mut self.symbols)
    }
}

/// Runs the program to its end, and profiles it.
///
/// This takes over the process's signals and children, so it is for the `main` of a command.
pub fn profile(options: &Options) -> Result<Profile, Error> {
    let (profiler, ending) = watch::run(options, Profiler::default())?;
    Ok(profiler.finish(options.words(), ending))
}

/// The profile of one process, from a recording.
pub fn replay_profile(recording: &str) -> Profile {
    let mut profiler = Profiler::default();
    recording.lines().for_each(|line| profiler.read(0, line));
    profiler.close(0);
    profiler.finish(vec!["app".into()], Ending::Exited { status: 0 })
}
