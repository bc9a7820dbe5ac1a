//! Host functions that call CUDA, or wait for work that cannot run until they return.
//!
//! A hang is a cycle of two links. That a thread's CUDA wait is behind the host function follows
//! from the order of streams. That the host function waits for this thread is seen from outside,
//! and the finding is as sure as that link is.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use super::order::{Behind, HostCall, Order, Ticket, Via};
use super::{Found, Outcome, Site};
use crate::finding::{Certainty, Code};
use crate::record::{Activity, Awaited, Handle, Stall, Thread, What};

/// How long a stall must last when some thread might still end it.
const PATIENCE_SECONDS: u64 = 5;

const DO_NOT_WAIT: &str = "a host function must not wait for CUDA work at all: end the graph at \
     this point, do the host's part on your own thread, and then launch the rest; to choose work \
     at run time, use a conditional node (if, switch or while)";

#[derive(Clone, Copy, Debug, Default)]
pub struct Spent {
    pub calls: u64,
    pub total: Duration,
    pub longest: Duration,
}

/// One run of a host function. It is known by the time of its record.
#[derive(Debug)]
struct Run {
    id: u64,
    function: u64,
    began_nanos: u64,
    /// Its stream, and the call that queued it or launched its graph.
    queued: Option<(Handle, Site)>,
    added: Option<Site>,
    /// The latest work that each thread has queued since it began, and its stream.
    work: BTreeMap<Thread, (Handle, Site)>,
    reported: bool,
}

#[derive(Debug)]
struct Wait {
    site: Site,
    awaited: Awaited,
    behind: Behind,
    holds_gil: bool,
}

/// Why a wait cannot end while a host function runs.
enum Obstacle<'a> {
    After(Via),
    SecondFunction(&'a Ticket),
}

#[derive(Debug, Default)]
pub struct Hosts {
    order: Order,
    running: BTreeMap<Thread, Run>,
    waits: BTreeMap<Thread, Wait>,
    /// Where Python's interpreter lock lies, once a wait has kept it.
    pub gil: Range<u64>,
    pub spent: BTreeMap<u64, Spent>,
}

impl Run {
    fn name_it(&self, finding: Found) -> Found {
        let queued = self.queued.as_ref().map(|(_, site)| site);
        match &self.added {
            Some(added) => finding
                .related(added, "the host function was added to a graph here")
                .related(queued, "that graph was launched here"),
            None => finding.related(queued, "the host function was queued here"),
        }
    }

    /// Whether `thread` acts as one that the function has asked for help: it is not the one that
    /// queued the function, and it has queued work since the function began.
    fn seems_to_employ(&self, thread: Thread) -> bool {
        let queued_by = self.queued.as_ref().map(|(_, site)| site.thread);
        queued_by != Some(thread) && self.work.contains_key(&thread)
    }
}

impl Hosts {
    pub fn is_running_on(&self, thread: Thread) -> bool {
        self.running.contains_key(&thread)
    }

    pub fn queue(&mut self, stream: Handle, site: &Site, calls: Vec<HostCall>) {
        self.order.queue(stream, site, calls);
        for run in self.running.values_mut() {
            run.work.insert(site.thread, (stream, site.clone()));
        }
    }

    pub fn unqueue(&mut self, stream: Handle, site: &Site) {
        self.order.unqueue(stream, site);
    }

    pub fn apply(&mut self, what: &What, site: &Site, outcomes: &mut Vec<Outcome>) {
        match *what {
            What::StreamMade {
                stream,
                context,
                blocking,
            } => self.order.stream_made(stream, context, blocking),
            What::StreamDestroyed { stream } => self.order.stream_destroyed(stream),
            What::Queued { stream, .. } => self.queue(stream, site, Vec::new()),
            What::HostQueued {
                stream,
                function,
                first,
                watched,
            } => {
                let added = None;
                let call = watched.then_some(HostCall {
                    function,
                    first,
                    added,
                });
                self.queue(stream, site, Vec::from_iter(call));
            }
            What::EventRecorded { event, stream, .. } => {
                self.order.event_recorded(event, stream, site);
            }
            What::EventAwaited { event, stream, .. } => self.order.event_awaited(event, stream),
            What::EventDestroyed { event } => self.order.event_destroyed(event),
            What::HostBegan {
                function,
                first,
                time,
            } => self.began(function, first, time, site),
            What::HostEnded { time } => outcomes.extend(self.ended(time, site.thread)),
            What::CalledInHostFunction => outcomes.push(Outcome::Found(self.called(site))),
            What::WaitBegan(awaited) => {
                let wait = Wait {
                    site: site.clone(),
                    awaited,
                    behind: self.order.awaited(awaited),
                    holds_gil: false,
                };
                self.waits.insert(site.thread, wait);
            }
            What::HoldsGil(ref addresses) => {
                self.gil = addresses.clone();
                self.waits
                    .entry(site.thread)
                    .and_modify(|wait| wait.holds_gil = true);
            }
            What::WaitEnded { done, host } => {
                let wait = self.waits.remove(&site.thread).filter(|_| done);
                let found = |wait| self.escaped(&wait).or_else(|| self.waited(&wait, host?));
                outcomes.extend(wait.and_then(found).map(Outcome::Found));
            }
            What::Stalled(ref stall) => self.stalled(stall, outcomes),
            _ => {}
        }
    }

    fn began(&mut self, function: u64, first: u64, began_nanos: u64, site: &Site) {
        let (queued, added) = match self.order.begin(function, first) {
            Some((stream, queued, call)) => (Some((stream, queued)), call.added),
            None => (None, None),
        };
        let run = Run {
            id: site.time,
            function,
            began_nanos,
            queued,
            added,
            work: BTreeMap::new(),
            reported: false,
        };
        self.running.insert(site.thread, run);
    }

    fn ended(&mut self, nanos: u64, thread: Thread) -> Option<Outcome> {
        let run = self.running.remove(&thread)?;
        if let Some((stream, _)) = run.queued {
            self.order.end(stream);
        }
        let took = Duration::from_nanos(nanos.saturating_sub(run.began_nanos));
        let spent = self.spent.entry(run.function).or_default();
        spent.calls += 1;
        spent.total += took;
        spent.longest = spent.longest.max(took);
        run.reported.then_some(Outcome::Ended(run.id))
    }

    fn called(&self, site: &Site) -> Found {
        let message = format!("{} was called inside a host function", site.name());
        let finding = Found::error(Code::CallInHostFunction, site, message)
            .note("CUDA allows no call there: it may fail, hang, or happen to work")
            .help(
                "make the call after waiting for the stream, or hand it to another thread and \
                 return without waiting for that",
            );
        match self.running.get(&site.thread) {
            Some(run) => run.name_it(finding),
            None => finding,
        }
    }

    fn obstacle(&self, run: &Run, wait: &Wait) -> Option<Obstacle<'_>> {
        let own = run.queued.as_ref().and_then(|(stream, queued)| {
            let &(time, via) = wait.behind.get(stream)?;
            (queued.time <= time).then_some(Obstacle::After(via))
        });
        own.or_else(|| {
            let behind = wait.behind.iter();
            let mut tickets = behind.filter_map(|(&s, &(time, _))| self.order.first_of(s, time));
            let second = tickets.find(|ticket| !ticket.to_begin.is_empty());
            second.map(Obstacle::SecondFunction)
        })
    }

    /// A number that stays the same for as long as the same host function holds up the same waits.
    pub fn suspect(&self) -> Option<u64> {
        let pairs = self
            .running
            .values()
            .filter(|run| !run.reported)
            .flat_map(|run| {
                let held = self
                    .waits
                    .values()
                    .filter(|wait| self.obstacle(run, wait).is_some());
                held.map(|wait| (run.id, wait.site.time))
            });
        // Later waits come and go without resetting the clock of the oldest.
        pairs.min().map(|(run, wait)| run.rotate_left(32) ^ wait)
    }

    /// A wait has ended that was ordered after a host function that still runs. The driver skipped
    /// work that was empty; with real work the program would hang.
    fn escaped(&self, wait: &Wait) -> Option<Found> {
        let mut runs = self.running.values();
        let run = runs.find(|run| run.seems_to_employ(wait.site.thread))?;
        let obstacle = self.obstacle(run, wait)?;
        matches!(obstacle, Obstacle::After(Via::LegacyStream)).then(|| {
            let message = "a thread waited, during a host function, for work that is ordered \
                           after that function";
            cycle(run, wait, &obstacle, message).unsure(
                Certainty::Likely,
                "this time the work was empty and the wait ended; with real work the program \
                 hangs if the function waits for this thread",
            )
        })
    }

    /// A wait has ended, while the latest host function was doing `host`.
    fn waited(&self, wait: &Wait, host: Activity) -> Option<Found> {
        let thread = wait.site.thread;
        let run = self.running.values().max_by_key(|run| run.id)?;
        let (stream, work) = run.work.get(&thread)?;
        let message = "a host function waits, through this thread, for CUDA work that was queued after it began";
        let finding = run
            .name_it(Found::error(Code::HostFunctionWaits, &wait.site, message))
            .related(work.known(), "the work was queued here")
            .note("CUDA forbids that: it did not hang this time, but the driver may order the two")
            .help(DO_NOT_WAIT);
        let awaits_it = wait.awaited == Awaited::Stream(*stream);
        match host {
            Activity::BlockedBy(_) if awaits_it && self.running.len() == 1 => Some(finding),
            Activity::BlockedBy(_) => {
                Some(finding.hint(Certainty::Likely, "the wait may be for earlier work"))
            }
            Activity::Blocked if run.seems_to_employ(thread) => Some(finding.hint(
                Certainty::Possible,
                "the function sleeps until another thread wakes it, but it does not show which",
            )),
            _ => None,
        }
    }

    fn stalled(&mut self, stall: &Stall, outcomes: &mut Vec<Outcome>) {
        let runs = self.running.iter().filter(|(_, run)| !run.reported);
        let hung = runs.filter_map(|(&thread, run)| Some((thread, self.hang(thread, run, stall)?)));
        for (thread, finding) in hung.collect::<Vec<_>>() {
            if let Some(run) = self.running.get_mut(&thread) {
                run.reported = true;
                outcomes.push(Outcome::FoundUnlessItEnds(finding, run.id));
            }
        }
    }

    fn hang(&self, host: Thread, run: &Run, stall: &Stall) -> Option<Found> {
        let message = "the program hangs: a host function waits for CUDA work that cannot run \
                       until it returns";
        let activities: BTreeMap<_, _> = stall.threads.iter().copied().collect();
        let held = |thread: &Thread| {
            let wait = self.waits.get(thread)?;
            Some((wait, self.obstacle(run, wait)?))
        };

        let mut last = host;
        for _ in 0..=activities.len() {
            if let Some((wait, obstacle)) = held(&last) {
                let finding = cycle(run, wait, &obstacle, message);
                // The first look cannot tell a thread that is stuck from one that is slow.
                return (stall.seconds > 1).then(|| as_sure_as(wait, finding));
            }
            match activities.get(&last) {
                Some(&Activity::BlockedBy(next)) => last = next,
                _ => break,
            }
        }

        if activities.get(&last) == Some(&Activity::WantsGil)
            && let Some((wait, _)) = self
                .waits
                .keys()
                .filter_map(held)
                .find(|(wait, _)| wait.holds_gil)
        {
            return (stall.seconds > 1).then(|| as_sure_as(wait, needs_gil(run, wait)));
        }

        let asleep = |thread| {
            matches!(
                activities.get(thread),
                Some(Activity::Blocked | Activity::BlockedBy(_))
            )
        };
        let all_stuck = asleep(&last) && activities.keys().all(|t| asleep(t) || held(t).is_some());
        let waiters = self.waits.keys().filter_map(held);
        let (wait, obstacle) = waiters
            .max_by_key(|(wait, _)| (run.seems_to_employ(wait.site.thread), wait.site.time))?;
        if all_stuck {
            let finding = cycle(run, wait, &obstacle, message);
            let why = "no thread is left to wake the function, but it does not show which one it \
                       waits for";
            return Some(finding.unsure(Certainty::Likely, why));
        }
        let message = "the program may hang: a host function has not returned, and a thread waits \
                       for work that cannot run until it does";
        let finding = cycle(run, wait, &obstacle, message);
        let why = "the function may only be slow; if it returns, this is withdrawn";
        (stall.seconds >= PATIENCE_SECONDS && run.seems_to_employ(wait.site.thread))
            .then(|| finding.unsure(Certainty::Possible, why))
    }
}

fn as_sure_as(wait: &Wait, finding: Found) -> Found {
    match wait.awaited {
        Awaited::Unknown => finding.unsure(Certainty::Likely, "not every call waits"),
        _ => finding,
    }
}

fn needs_gil(run: &Run, wait: &Wait) -> Found {
    let message = format!(
        "the program hangs: a host function needs Python's GIL, and {} keeps the GIL while it waits for that function",
        wait.site.name()
    );
    run.name_it(Found::error(
        Code::HostFunctionDeadlock,
        &wait.site,
        message,
    ))
    .help(
        "release the GIL around this call (py::gil_scoped_release, `with nogil`, ctypes.CDLL in \
         place of PyDLL), or run no Python in the host function",
    )
}

fn cycle(run: &Run, wait: &Wait, obstacle: &Obstacle<'_>, message: &str) -> Found {
    let (site, thread) = (&wait.site, wait.site.thread);
    let mut finding = run.name_it(Found::error(Code::HostFunctionDeadlock, site, message));
    let (link, help) = match obstacle {
        Obstacle::After(Via::LegacyStream) => (
            "that work is ordered after the host function, because the legacy default stream and \
             blocking streams take turns",
            "give both launches streams of their own, made with cudaStreamNonBlocking",
        ),
        Obstacle::After(Via::SameStream) => (
            "that stream has the host function in it",
            "use another stream, made with cudaStreamNonBlocking",
        ),
        Obstacle::After(Via::Event) => (
            "that work waits for an event that is recorded after the host function",
            "record the event before the host function is queued",
        ),
        Obstacle::After(Via::Device) => (
            "that is all work on the device, and so the host function too",
            "wait only for a stream of its own, and allocate, free and load kernels beforehand",
        ),
        Obstacle::SecondFunction(_) => (
            "that work holds a second host function, and the driver runs them one at a time",
            "take the host function out of the inner work, and call it after the wait",
        ),
    };
    if let Obstacle::SecondFunction(ticket) = obstacle {
        let added = ticket.to_begin.first().and_then(|call| call.added.as_ref());
        finding = finding
            .related(added, "the second host function was added to a graph here")
            .related(&ticket.queued, "the second host function was queued here");
    } else {
        let work = run.work.get(&thread).and_then(|(_, work)| work.known());
        finding = finding.related(work, "the awaited work was queued here");
    }
    finding
        .note(format!(
            "cycle 1/3: the host function waits for thread {thread}"
        ))
        .note(format!(
            "cycle 2/3: thread {thread} waits for work, in {}",
            site.name()
        ))
        .note(format!("cycle 3/3: {link}"))
        .help(help)
        .help(format!("that ends the hang, but {DO_NOT_WAIT}"))
}
