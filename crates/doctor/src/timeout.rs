//! What a process was doing when its time was up.

use std::rc::Rc;

use serde::Serialize;

use crate::finding::{Certainty, Code, Finding};
use crate::record::Thread;
use crate::rules::{Rules, Site};
use crate::stack::{Frame, Place};

#[derive(Debug, Serialize)]
pub struct ProcessState {
    pub pid: u32,
    pub threads: Vec<ThreadState>,
    pub executables: Vec<LiveExecutables>,
}

#[derive(Debug, Serialize)]
pub struct ThreadState {
    pub id: Thread,
    pub name: String,
    /// `None` if the thread did not answer.
    pub site: Option<Place>,
}

/// Those that one call has instantiated.
#[derive(Debug, Serialize)]
pub struct LiveExecutables {
    pub count: u64,
    pub site: Place,
}

/// Whether the frame is of a call of NCCL's whose name begins so.
pub fn is_in_nccl(frame: &Frame, call: &str) -> bool {
    // Each entry point has a second name, for profilers.
    (frame.function.as_deref()).is_some_and(|name| name.trim_start_matches('p').starts_with(call))
}

/// `threads` are the ids and names of all that the process has.
pub fn examine(
    pid: u32,
    threads: Vec<(Thread, String)>,
    rules: &Rules,
    frames: &mut dyn FnMut(&Site) -> Rc<[Frame]>,
) -> (ProcessState, Option<Finding<Site>>) {
    let thread = |(id, name)| {
        let site = rules.interrupted.iter().find(|site| site.thread == id);
        // The first frame is the C library's return from the signal's handler.
        let site =
            site.map(|site| Place::new(site.call(), frames(site).get(1..).unwrap_or_default()));
        ThreadState { id, name, site }
    };
    let threads = threads.into_iter().map(thread).collect();

    let live = rules.live_executables();
    let mut executables: Vec<LiveExecutables> = Vec::new();
    for (made, _) in &live {
        let site = Place::new(made.call(), &frames(made));
        match executables
            .iter_mut()
            .find(|known| known.site.stack == site.stack)
        {
            Some(known) => known.count += 1,
            None => executables.push(LiveExecutables { count: 1, site }),
        }
    }
    let state = ProcessState {
        pid,
        threads,
        executables,
    };
    (
        state,
        communicator_in_use(&rules.interrupted, &live, frames),
    )
}

fn communicator_in_use(
    threads: &[Site],
    executables: &[(Site, Vec<Site>)],
    frames: &mut dyn FnMut(&Site) -> Rc<[Frame]>,
) -> Option<Finding<Site>> {
    let closes = ["ncclCommDestroy", "ncclCommFinalize", "ncclCommAbort"];
    let mut is_in = |site: &Site, calls: &[&str]| {
        let frames = frames(site);
        (frames.iter()).any(|frame| calls.iter().any(|call| is_in_nccl(frame, call)))
    };
    let closing = threads.iter().find(|site| is_in(site, &closes))?;
    let (made, node) = executables.iter().find_map(|(made, nodes)| {
        Some((made, nodes.iter().find(|node| is_in(node, &["nccl"]))?))
    })?;
    let message = "an NCCL communicator is being closed, which waits until no graph holds it";
    let finding = Finding::warning(Code::CommunicatorInUse, closing, message)
        .related(node, "NCCL's work was captured here")
        .related(made, "and its executable, instantiated here, still exists")
        .hint(Certainty::Likely, "the graph may hold another communicator");
    Some(finding.help(
        "destroy the graph and its executable first; in PyTorch, delete the graph before \
         destroy_process_group()",
    ))
}
