//! The rules: the records of one process in, findings out. They read nothing else.
//!
//! Each module keeps the state that its own findings need, and none keeps anything for a launch
//! that is over. A failed call is explained once, by the first rule that knows its cause.

mod capture;
mod executables;
mod fault;
mod free_order;
mod frozen;
mod graph;
mod growth;
mod host;
mod kernel_output;
mod launch;
mod leaks;
mod left_out;
mod memory;
mod order;
mod outputs;
mod pageable;
mod placement;
mod pools;
mod races;
mod ranges;
mod settings;
mod update;

use std::ops::Range;
use std::rc::Rc;

use crate::finding::{Code, Finding, Severity};
use crate::record::{Handle, Record, Thread, What};
use capture::Captures;
use executables::Executables;
use fault::Launches;
use graph::Origins;
use host::Hosts;
pub use host::Spent;
use memory::Memory;

/// A call that was recorded.
#[derive(Clone, Debug)]
pub struct Site {
    call: Option<Rc<str>>,
    pub stack: u64,
    pub thread: Thread,
    /// Counts the process's records.
    time: u64,
    /// How many captures had begun before it.
    captures: u64,
}

impl Site {
    /// The call as it is written in source, with no suffix for its version or default stream.
    pub fn call(&self) -> Option<&str> {
        self.call
            .as_deref()?
            .split('_')
            .find(|part| !part.is_empty())
    }

    /// The same in backticks, if it is known.
    fn name(&self) -> String {
        self.call()
            .map_or("the driver".into(), |call| format!("`{call}`"))
    }

    /// Whether there is a stack to show.
    fn known(&self) -> Option<&Self> {
        (self.stack != 0).then_some(self)
    }
}

type Found = Finding<Site>;

#[derive(Debug)]
pub enum Outcome {
    Found(Found),
    /// It stands unless this run of a host function ends.
    FoundUnlessItEnds(Found, u64),
    Ended(u64),
}

/// A call that failed.
#[derive(Clone, Debug)]
struct Failure {
    site: Site,
    code: u32,
    log: String,
}

impl Failure {
    /// Adds the code, and what the driver had to say.
    fn quote(&self, finding: Found) -> Found {
        let returned = format!("{} failed with error {}", self.site.name(), self.code);
        finding.note(match self.log.lines().collect::<Vec<_>>().join("; ") {
            log if log.is_empty() => returned,
            log => format!("{returned}; the driver says: {log}"),
        })
    }

    /// A call on a graph that no rule explains.
    fn unexplained(&self) -> Found {
        let message = format!("{} failed", self.site.name());
        self.quote(Found::error(Code::GraphCallFailed, &self.site, message))
            .help("check this call's arguments against the driver's reason and its documentation")
    }
}

#[derive(Debug, Default)]
pub struct Rules {
    driver: (u32, u32),
    time: u64,
    origins: Origins,
    captures: Captures,
    memory: Memory,
    executables: Executables,
    hosts: Hosts,
    launches: Launches,
    races: races::Races,
    outputs: outputs::Outputs,
    /// The threads that have told their stacks.
    pub interrupted: Vec<Site>,
    exited: bool,
    /// An error has been found, so a handle that is missing is its echo.
    has_errors: bool,
    device_fault_explained: bool,
}

impl Rules {
    pub fn new(driver: (u32, u32)) -> Self {
        Self {
            driver,
            executables: Executables::new(driver),
            ..Self::default()
        }
    }

    pub fn apply(&mut self, record: Record) -> Vec<Outcome> {
        self.time += 1;
        let site = Site {
            call: record.call,
            stack: record.stack,
            thread: record.thread,
            time: self.time,
            captures: self.captures.begun,
        };
        let (code, log, what) = (record.code, record.log, record.what);
        let mut outcomes = Vec::new();
        let found = if code == 0 {
            self.order(&what, &site, &mut outcomes);
            self.succeeded(what, &site)
        } else {
            self.failed(what, &Failure { site, code, log })
        };
        for finding in found {
            self.has_errors |= finding.severity == Severity::Error;
            self.device_fault_explained |=
                matches!(finding.code, Code::FreedMemory | Code::DeviceFault);
            outcomes.push(Outcome::Found(finding));
        }
        outcomes
    }

    /// Tells the rules on host functions of work that really runs, as captured work does not.
    fn order(&mut self, what: &What, site: &Site, outcomes: &mut Vec<Outcome>) {
        if stream_of(what).is_some_and(|stream| self.captures.holds(stream)) {
            return;
        }
        match *what {
            What::Launched { exec, stream } => {
                self.hosts
                    .queue(stream, site, self.executables.host_calls(exec));
            }
            _ => self.hosts.apply(what, site, outcomes),
        }
    }

    fn succeeded(&mut self, what: What, site: &Site) -> Vec<Found> {
        let captured = stream_of(&what).is_some_and(|stream| self.captures.holds(stream));
        let mut found = self.captures.apply(&what, site);
        self.origins.apply(&what, site);
        self.launches.apply(&what, site);
        if !captured {
            found.extend(self.races.apply(&what, site, &self.executables));
            found.extend(self.outputs.apply(&what, site));
        }
        match what {
            What::Interrupted => self.interrupted.push(site.clone()),
            What::Exited => self.exited = true,
            What::CaptureBegan { .. } => {
                found.extend(growth::check(&self.memory, site, self.executables.replaced))
            }
            What::SourceLost { address, stack } => self.memory.sources.lost(address, stack, site),
            What::BlockTaken {
                address,
                bytes,
                framework,
            } => {
                let in_capture = self.captures.is_any_open();
                self.memory
                    .pools
                    .taken(address, bytes, framework, in_capture, site);
            }
            What::BlockReleased { address } => self.memory.pools.released(address, site),
            What::Allocated { address, bytes, .. } if captured => {
                self.memory.allocations.forget(address, bytes)
            }
            What::Freed { .. } | What::Launched { .. } if captured => {}
            What::Allocated {
                address,
                bytes,
                mapping,
                ..
            } => self.memory.allocated(address, bytes, mapping, site),
            What::Freed { address, bytes, .. } => {
                self.memory.freed(address, bytes, site);
                self.executables.freed(address);
            }
            what => {
                let made = match what {
                    What::Instantiated { exec, .. } => Some(exec),
                    _ => None,
                };
                let (origins, memory) = (&self.origins, &mut self.memory);
                found.extend(self.executables.apply(what, site, origins, memory));
                if let Some((exec, (_, steps))) =
                    made.zip(made.and_then(|it| self.executables.contents(it)))
                {
                    self.outputs.instantiated(exec, &steps, site, &memory.pools);
                }
            }
        }
        found
    }

    fn failed(&mut self, what: What, failure: &Failure) -> Vec<Found> {
        let (site, stream) = (&failure.site, stream_of(&what));
        match what {
            What::LaunchFailed { stream, .. } => self.hosts.unqueue(stream, site),
            What::Queued { stream, .. } => self.hosts.unqueue(stream, site),
            _ => {}
        }
        // It has been reported for being made at all.
        if self.hosts.is_running_on(site.thread) {
            return Vec::new();
        }
        if let Some(how) = fault::in_words(failure.code) {
            let fault = || self.launches.fault(how, failure, &self.executables);
            return Vec::from_iter((!self.device_fault_explained).then(fault));
        }
        if let What::CaptureEnded { stream, .. } = what {
            return Vec::from_iter(self.captures.end_failed(stream, failure));
        }
        let awaited = match what {
            What::EventAwaited { event, .. } => Some(event),
            _ => None,
        };
        let found = self.explain(what, failure);
        let broken = self
            .captures
            .failed(stream, awaited, failure, !found.is_empty());
        found.into_iter().chain(broken).collect()
    }

    fn explain(&mut self, what: What, failure: &Failure) -> Vec<Found> {
        let placement = placement::Judge {
            driver: self.driver,
            origins: &self.origins,
            failure,
        };
        let specific = match &what {
            What::EventsRefused { events } => {
                Vec::from_iter(self.captures.events_refused(events, failure))
            }
            What::EventAwaited { event, .. } => {
                Vec::from_iter(self.captures.events_refused(&[*event], failure))
            }
            _ if capture::is_about_capture(failure.code) => return Vec::new(),
            What::LaunchRefused(launch) => vec![launch::refused(launch, self.driver, failure)],
            What::Queued { stream, kind } => {
                let graph = self.captures.graph_of(*stream);
                Vec::from_iter(graph.and_then(|graph| placement.node(graph, *kind)))
            }
            What::NodeRefused { graph, kind } => Vec::from_iter(placement.node(*graph, *kind)),
            What::ChildRefused {
                parent,
                moved,
                child,
            } => placement.child(*parent, *moved, child),
            What::Instantiated { graph, .. } => placement.whole(graph),
            _ => Vec::new(),
        };
        if !specific.is_empty() {
            return specific;
        }
        let (origins, executables) = (&self.origins, &mut self.executables);
        let lacks_handle = match &what {
            What::Instantiated { graph, .. } | What::ChildRefused { child: graph, .. } => {
                graph.id == 0
            }
            What::Updated { exec, graph, .. } => graph.id == 0 || !executables.has(*exec),
            What::LaunchFailed { exec, .. } | What::NodeSet { exec, .. } => !executables.has(*exec),
            What::NodeRefused { graph, .. } => *graph == 0,
            _ => return Vec::new(),
        };
        if lacks_handle && self.has_errors {
            return Vec::new();
        }
        let explained = executables.failed(what, failure, origins, &mut self.memory);
        vec![explained.unwrap_or_else(|| failure.unexplained())]
    }

    /// What only the end of the process shows.
    pub fn finish(&mut self) -> Vec<Outcome> {
        let mut found = self.executables.finish(self.exited);
        found.extend(self.outputs.finish());
        found.into_iter().map(Outcome::Found).collect()
    }

    pub fn suspect(&self) -> Option<(u64, Range<u64>)> {
        Some((self.hosts.suspect()?, self.hosts.gil.clone()))
    }

    /// For each executable that exists: where it was instantiated, and where its nodes were made.
    pub fn live_executables(&self) -> Vec<(Site, Vec<Site>)> {
        self.executables.sites()
    }

    pub fn captures_begun(&self) -> u64 {
        self.captures.begun
    }

    pub fn executables_made(&self) -> u64 {
        self.executables.made
    }

    /// By the address of each function.
    pub fn host_times(&self) -> Vec<(u64, Spent)> {
        self.hosts.spent.iter().map(|(&f, &t)| (f, t)).collect()
    }
}

fn stream_of(what: &What) -> Option<Handle> {
    match *what {
        What::Queued { stream, .. }
        | What::EventRecorded { stream, .. }
        | What::EventAwaited { stream, .. }
        | What::HostQueued { stream, .. }
        | What::Launched { stream, .. }
        | What::Ran { stream, .. }
        | What::Transferred { stream, .. }
        | What::LaunchFailed { stream, .. } => Some(stream),
        What::Failed { stream } | What::Allocated { stream, .. } | What::Freed { stream, .. } => {
            stream
        }
        What::LaunchRefused(ref launch) => Some(launch.stream),
        _ => None,
    }
}
