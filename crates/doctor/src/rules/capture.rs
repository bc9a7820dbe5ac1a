//! Captures that break, are left unjoined or record nothing, and captured events that are read.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashMap;

use super::{Failure, Found, Site, left_out};
use crate::advice::{DO_NOT_WAIT, FORBIDDEN_CALL};
use crate::finding::{Certainty, Code};
use crate::record::{Handle, Kind, Mode, Thread, What};

const UNSUPPORTED: u32 = 900;
const INVALIDATED: u32 = 901;
const MERGE: u32 = 902;
const UNMATCHED: u32 = 903;
const UNJOINED: u32 = 904;
const ISOLATION: u32 = 905;
const IMPLICIT: u32 = 906;
const CAPTURED_EVENT: u32 = 907;
const WRONG_THREAD: u32 = 908;

pub fn is_about_capture(code: u32) -> bool {
    (UNSUPPORTED..=WRONG_THREAD).contains(&code)
}

/// For each stream of a capture, the time of its latest work that is known to come before.
type Clock = BTreeMap<Handle, u64>;

#[derive(Debug)]
struct Member {
    joined: Site,
    last_work: Option<Site>,
    clock: Clock,
}

#[derive(Debug)]
struct Capture {
    origin: Handle,
    mode: Mode,
    into: Handle,
    began: Site,
    members: BTreeMap<Handle, Member>,
    /// The first work that its thread queued on another stream.
    stray: Option<Site>,
    /// Some thread has queued work on a stream that is not captured.
    saw_other_work: bool,
    /// The threads that have queued work in it, such as a framework's for the backward pass.
    threads: BTreeSet<Thread>,
    /// What those have queued outside it, by stack.
    left_out: BTreeMap<u64, Found>,
    /// The first call that failed for some other reason, and so may have broken it.
    suspect: Option<Failure>,
    explained: bool,
}

/// An event whose last record was captured as a mere dependency.
#[derive(Debug)]
struct CapturedEvent {
    recorded: Site,
    /// The time at which its capture began.
    capture: u64,
    clock: Clock,
}

#[derive(Debug, Default)]
pub struct Captures {
    open: Vec<Capture>,
    events: FxHashMap<Handle, CapturedEvent>,
    /// The last record of each other event.
    records: FxHashMap<Handle, Site>,
    pub begun: u64,
}

impl Captures {
    fn index_of(&self, stream: Handle) -> Option<usize> {
        let holds = |capture: &Capture| capture.members.contains_key(&stream);
        self.open.iter().position(holds)
    }

    pub fn holds(&self, stream: Handle) -> bool {
        self.index_of(stream).is_some()
    }

    pub fn is_any_open(&self) -> bool {
        !self.open.is_empty()
    }

    /// The graph that `stream` is captured into, where the program named one.
    pub fn graph_of(&self, stream: Handle) -> Option<Handle> {
        Some(self.open[self.index_of(stream)?].into)
    }

    fn member(&mut self, stream: Handle) -> Option<(u64, &mut Member)> {
        let at = self.index_of(stream)?;
        let capture = &mut self.open[at];
        Some((capture.began.time, capture.members.get_mut(&stream)?))
    }

    pub fn apply(&mut self, what: &What, site: &Site) -> Vec<Found> {
        match *what {
            What::CaptureBegan { stream, mode, into } => {
                self.begun += 1;
                self.open.push(Capture {
                    origin: stream,
                    mode,
                    into,
                    began: site.clone(),
                    members: BTreeMap::from([(stream, Member::new(site))]),
                    stray: None,
                    saw_other_work: false,
                    threads: BTreeSet::from([site.thread]),
                    left_out: BTreeMap::new(),
                    suspect: None,
                    explained: false,
                });
            }
            What::CaptureEnded { stream, empty } => {
                let ended = self.index_of(stream).map(|at| self.open.remove(at));
                return match ended.filter(|capture| !capture.explained) {
                    // `torch.compile` makes an empty capture to create a memory pool.
                    Some(capture) if empty && capture.saw_other_work => vec![capture.empty(site)],
                    Some(capture) => capture.left_out.into_values().collect(),
                    None => Vec::new(),
                };
            }
            What::StreamDestroyed { stream } => self.open.retain(|open| open.origin != stream),
            What::Queued { stream, kind } => self.work(stream, Some(kind), site),
            What::HostQueued { stream, .. } | What::Launched { stream, .. } => {
                self.work(stream, None, site)
            }
            What::EventRecorded {
                event,
                stream,
                external,
            } => self.event_recorded(event, stream, external, site),
            What::EventAwaited {
                external: false,
                event,
                stream,
            } => drop(self.event_awaited(event, stream, site)),
            What::EventDestroyed { event } => {
                self.events.remove(&event);
                self.records.remove(&event);
            }
            _ => {}
        }
        Vec::new()
    }

    fn work(&mut self, stream: Handle, kind: Option<Kind>, site: &Site) {
        if let Some(at) = self.index_of(stream) {
            self.open[at].threads.insert(site.thread);
        }
        if let Some((_, member)) = self.member(stream) {
            member.clock.insert(stream, site.time);
            member.last_work = Some(site.clone());
            return;
        }
        (self.open.iter_mut()).for_each(|capture| capture.saw_other_work = true);
        let own = |capture: &&mut Capture| capture.threads.contains(&site.thread);
        for capture in self.open.iter_mut().filter(own) {
            capture.stray.get_or_insert_with(|| site.clone());
            let found = kind.and_then(|kind| left_out::of_capture(site, kind, &capture.began));
            capture
                .left_out
                .extend(found.map(|found| (site.stack, found)));
        }
    }

    fn event_recorded(&mut self, event: Handle, stream: Handle, external: bool, site: &Site) {
        match self.member(stream).filter(|_| !external) {
            Some((capture, member)) => {
                let captured = CapturedEvent {
                    recorded: site.clone(),
                    capture,
                    clock: member.clock.clone(),
                };
                self.events.insert(event, captured);
                self.records.remove(&event);
            }
            None => {
                self.events.remove(&event);
                self.records.insert(event, site.clone());
            }
        }
    }

    fn event_awaited(&mut self, event: Handle, stream: Handle, site: &Site) -> Option<()> {
        let event = self.events.get(&event)?;
        let mut open = self.open.iter_mut();
        let capture = open.find(|capture| capture.began.time == event.capture)?;
        let member = capture.members.entry(stream);
        let clock = &mut member.or_insert_with(|| Member::new(site)).clock;
        for (&other, &time) in &event.clock {
            let known = clock.entry(other).or_default();
            *known = time.max(*known);
        }
        Some(())
    }

    /// A call that reads or waits for events has been refused.
    pub fn events_refused(&self, events: &[Handle], failure: &Failure) -> Option<Found> {
        let mut captured: Vec<_> = events.iter().filter_map(|e| self.events.get(e)).collect();
        captured.dedup_by_key(|event| event.recorded.time);
        let first = captured.first()?;
        let site = &failure.site;
        let is_open = |capture: &Capture| capture.began.time == first.capture;
        if self.open.iter().any(is_open) {
            return None;
        }
        let message = format!(
            "{} was given an event that was captured without the external flag, so no launch \
             records it",
            site.name()
        );
        let finding = Found::error(Code::CapturedEvent, site, message);
        let finding = captured.iter().fold(finding, |finding, event| {
            let message = "here the capture turns the event into a mere dependency";
            finding.related(&event.recorded, message)
        });
        Some(failure.quote(finding).help(
            "record it with cudaEventRecordWithFlags(event, stream, cudaEventRecordExternal), in \
             PyTorch with torch.cuda.Event(external=True); or record it outside the graph",
        ))
    }

    /// The captures that a call could have broken: that of its stream, or else those that forbid
    /// it on its thread, or else any.
    fn concerned(&self, stream: Option<Handle>, site: &Site) -> Vec<usize> {
        if let Some(at) = stream.and_then(|stream| self.index_of(stream)) {
            return vec![at];
        }
        let mut all: Vec<_> = (0..self.open.len()).collect();
        let own = |at: &usize| self.open[*at].began.thread == site.thread;
        let forbids = |at: &usize| match self.open[*at].mode {
            Mode::Global => true,
            Mode::ThreadLocal => own(at),
            Mode::Relaxed => false,
        };
        if all.iter().any(forbids) {
            all.retain(forbids);
        }
        all.sort_by_key(|at| !own(at));
        all
    }

    /// Any call but the end of a capture has failed. Another rule may have `explained` why.
    pub fn failed(
        &mut self,
        stream: Option<Handle>,
        awaited: Option<Handle>,
        failure: &Failure,
        explained: bool,
    ) -> Option<Found> {
        if !is_about_capture(failure.code) {
            let mut open = self.open.iter();
            let on_thread = || open.position(|open| open.began.thread == failure.site.thread);
            let at = stream.map_or_else(on_thread, |stream| self.index_of(stream))?;
            let capture = &mut self.open[at];
            capture.explained |= explained;
            capture.suspect.get_or_insert_with(|| failure.clone());
            return None;
        }
        let concerned = self.concerned(stream, &failure.site);
        let first = concerned.iter().find(|&&at| !self.open[at].explained);
        let record = awaited.and_then(|event| self.records.get(&event)?.known());
        let finding = first.map(|&at| {
            let message = "the event was recorded here, outside the capture";
            self.open[at].broken(failure).related(record, message)
        });
        for at in concerned {
            self.open[at].explained = true;
        }
        finding.filter(|_| !explained)
    }

    pub fn end_failed(&mut self, stream: Handle, failure: &Failure) -> Option<Found> {
        let Some(at) = self.index_of(stream) else {
            return (self.begun == 0).then(|| failure.unexplained());
        };
        let capture = &mut self.open[at];
        let finding = (!capture.explained).then(|| match failure.code {
            UNJOINED => capture.unjoined(failure),
            _ => capture.broken(failure),
        });
        capture.explained = true;
        if capture.origin == stream {
            self.open.remove(at);
        }
        finding
    }
}

impl Member {
    fn new(joined: &Site) -> Self {
        Self {
            joined: joined.clone(),
            last_work: None,
            clock: Clock::new(),
        }
    }
}

impl Capture {
    fn empty(&self, ended: &Site) -> Found {
        let message = "this capture recorded nothing, so its graph does nothing";
        let stray = "this work went to another stream, and ran at once";
        Found::warning(Code::CaptureEmpty, ended, message)
            .related(&self.began, "the capture began here")
            .related(self.stray.as_ref().and_then(Site::known), stray)
            .help(
                "queue the work on the stream that is captured: pass it to each launch, and to \
                 each library (cublasSetStream)",
            )
    }

    fn unjoined(&self, failure: &Failure) -> Found {
        let message = "the capture ended before all its streams were joined to the first";
        let mut finding = Found::error(Code::CaptureUnjoined, &failure.site, message);
        let joined = self.members.get(&self.origin).map(|origin| &origin.clock);
        let mut members: Vec<_> = self.members.iter().collect();
        members.sort_by_key(|(_, member)| member.joined.time);
        for (stream, member) in members {
            let seen = joined.and_then(|clock| clock.get(stream)).unwrap_or(&0);
            if let Some(work) = member.last_work.as_ref().filter(|work| work.time > *seen) {
                finding = finding
                    .related(&member.joined, "a stream was forked here")
                    .related(work, "nothing waits for its last work, queued here");
            }
        }
        failure.quote(finding).help(
            "after that work, record an event on its stream, and make the first stream wait for it \
             with cudaStreamWaitEvent",
        )
    }

    fn broken(&self, failure: &Failure) -> Found {
        let (cause, echo) = match &self.suspect {
            Some(suspect) if failure.code == INVALIDATED => (suspect, true),
            _ => (failure, false),
        };
        let (site, name) = (&cause.site, cause.site.name());
        let elsewhere = site.thread != self.began.thread;
        let (message, help) = match cause.code {
            INVALIDATED => (
                format!("{name} found the capture broken, by a call that was not seen"),
                "look at what was called between the start of the capture and here",
            ),
            UNSUPPORTED if elsewhere => (
                format!("{name} on one thread broke a capture on another"),
                "begin the capture with cudaStreamCaptureModeThreadLocal, or keep other threads \
                 from this call until it ends; a wait for the whole device breaks it in any mode",
            ),
            UNSUPPORTED | CAPTURED_EVENT => (
                format!("{name} is not allowed during a capture"),
                instead(&name),
            ),
            IMPLICIT => (
                format!(
                    "{name} used the legacy default stream while a blocking stream was captured"
                ),
                "pass the captured stream to this call; if it is not meant for the graph, create \
                 the captured stream with cudaStreamNonBlocking",
            ),
            ISOLATION => (
                format!("{name} made captured work wait for work outside the capture"),
                "wait for that event before the capture begins, or pass cudaEventWaitExternal",
            ),
            MERGE => (
                format!("{name} would merge two captures"),
                "begin one capture, and fork the other stream from it with an event",
            ),
            UNMATCHED => (
                format!("{name} was called on a stream that only joined the capture"),
                "end the capture on the stream that began it",
            ),
            WRONG_THREAD => (
                format!("{name} was called on another thread than began the capture"),
                "end it on the same thread, or begin it with cudaStreamCaptureModeRelaxed",
            ),
            _ => (
                format!("{name} failed during a capture, which broke it"),
                "make this call succeed, or make it before the capture begins",
            ),
        };
        let forbidden = matches!(cause.code, UNSUPPORTED | CAPTURED_EVENT) && !elsewhere;
        let finding = Found::error(Code::CaptureBroken, site, message)
            .about(if forbidden { FORBIDDEN_CALL } else { "" })
            .related(&self.began, "the capture began here");
        let finding = cause.quote(finding).help(help);
        match echo {
            true => finding.unsure(Certainty::Likely, "it is the first call that failed in it"),
            false => finding,
        }
    }
}

fn instead(call: &str) -> &'static str {
    let has = |words: &[&str]| words.iter().any(|word| call.contains(word));
    if has(&["Synchronize", "Query", "Elapsed"]) {
        DO_NOT_WAIT
    } else if has(&["Alloc", "Malloc", "Free"]) {
        "allocate before the capture and free after it, or use cudaMallocAsync and cudaFreeAsync; \
         if a library does it, call the library once before capturing"
    } else if has(&["Memcpy", "Memset"]) {
        "use the Async form of this call, on the captured stream"
    } else {
        "make this call before the capture begins or after it ends"
    }
}
