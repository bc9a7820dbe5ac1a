//! The host's end of emit steps.
//!
//! Kernels append records to a ring in the mailbox, and wait while it is full. A thread of ours
//! moves them to a queue without limit. It calls neither CUDA nor user code, so nothing that the
//! reader does, a wait for the whole device included, can keep the ring full. The thread that waits
//! for the run takes records from the queue and calls the closures.

use std::cell::Cell;
use std::collections::{HashMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::thread::JoinHandle;
use std::time::Duration;

use kerngraph_plan::Layout;
use kerngraph_plan::ids::OriginId;
use kerngraph_plan::program::{Statement, mailbox};
use kerngraph_plan::step::{Callback, Step};
use parking_lot::{Condvar, Mutex, MutexGuard, ReentrantMutex};

use super::mailbox::Mailbox;
use crate::args::host::EmitCall;
use crate::error::{Error, ErrorKind, Result, call_user};

/// How often the ring is looked at while a run may be in flight.
const DRAIN_PERIOD: Duration = Duration::from_micros(500);

#[derive(Debug)]
pub(super) struct Emitter {
    mailbox: Mailbox,
    ring: Range<u64>,
    receivers: HashMap<OriginId, Callback>,
    state: Mutex<EmitState>,
    woken: Condvar,
    /// Held while closures are called, which keeps them in order. True inside one.
    delivering: ReentrantMutex<Cell<bool>>,
}

#[derive(Debug, Default)]
struct EmitState {
    queue: VecDeque<(OriginId, Vec<u8>)>,
    /// The run has been cancelled, so what it emits is unspecified.
    dropping: bool,
    /// A record has been dropped since the latest run started.
    dropped: bool,
    /// The number of the latest run that may be in flight.
    in_flight: Option<u64>,
    closed: bool,
}

impl Emitter {
    pub fn new(layout: &Layout, mailbox: &Mailbox) -> Option<Arc<Self>> {
        let (ring, mut receivers) = (layout.emit_ring.clone()?, HashMap::new());
        collect(&layout.body, &mut receivers);
        let (state, woken, delivering) = Default::default();
        Some(Arc::new(Self {
            mailbox: mailbox.clone(),
            ring,
            receivers,
            state,
            woken,
            delivering,
        }))
    }

    /// Starts the thread that keeps the ring empty, until [`close`](Self::close).
    pub fn spawn_drain_thread(self: &Arc<Self>) -> Result<JoinHandle<()>> {
        let this = self.clone();
        let keep_draining = move || {
            let mut state = this.state.lock();
            while !state.closed {
                if this.drain(&mut state) {
                    MutexGuard::bump(&mut state);
                } else if state.in_flight.is_some() {
                    this.woken.wait_for(&mut state, DRAIN_PERIOD);
                } else {
                    this.woken.wait(&mut state);
                }
            }
        };
        std::thread::Builder::new().name("kerngraph-emit".into()).spawn(keep_draining).map_err(|error| {
            Error::new(ErrorKind::Driver, format!("the thread for emit steps cannot be started ({error}): raise the limit on threads"))
        })
    }

    pub fn close(&self) {
        self.state.lock().closed = true;
        self.woken.notify_one();
    }

    /// Moves the ring's records to the queue, and returns whether there were any.
    ///
    /// A record is its step in the low half of a word and its length in the high half, then its
    /// bytes in whole words.
    fn drain(&self, state: &mut EmitState) -> bool {
        let (put, taken) = (
            self.mailbox.counter(mailbox::PUT).load(Ordering::Acquire),
            self.mailbox.counter(mailbox::TAKEN),
        );
        let word = |at: u64| {
            self.mailbox
                .counter(self.ring.start + at % (self.ring.end - self.ring.start))
                .load(Ordering::Relaxed)
        };
        let first = taken.load(Ordering::Relaxed);
        let mut at = first;
        while at < put {
            let (origin, len) = (OriginId::from_raw(word(at) as u32), word(at) >> 32);
            state.dropped |= state.dropping;
            if !state.dropping {
                let mut bytes = Vec::with_capacity(len as usize + 8);
                (1..=len.div_ceil(8))
                    .for_each(|index| bytes.extend(word(at + 8 * index).to_le_bytes()));
                bytes.truncate(len as usize);
                state.queue.push_back((origin, bytes));
            }
            at += 8 + len.next_multiple_of(8);
            taken.store(at, Ordering::Release);
        }
        at != first
    }

    /// Adds a record from the reference executor, which needs no ring.
    pub fn put(&self, origin: OriginId, bytes: Vec<u8>) {
        let mut state = self.state.lock();
        if !state.dropping {
            state.queue.push_back((origin, bytes));
        }
    }

    /// A run is about to start. Any cancelled one has ended.
    pub fn started(&self, run: u64) {
        let mut state = self.state.lock();
        self.drain(&mut state);
        (state.dropping, state.dropped, state.in_flight) = (false, false, Some(run));
        self.woken.notify_one();
    }

    pub fn ended(&self, run: u64) {
        self.state.lock().in_flight.take_if(|latest| *latest == run);
    }

    /// Keeps what has been emitted so far, and drops the rest of the runs in flight.
    pub fn cut_off(&self) {
        let mut state = self.state.lock();
        self.drain(&mut state);
        state.dropping = true;
    }

    /// Whether [`cut_off`](Self::cut_off) has cost any record so far.
    pub fn has_dropped(&self) -> bool {
        let mut state = self.state.lock();
        self.drain(&mut state);
        state.dropped
    }

    /// Drops what has not been delivered yet.
    pub fn discard(&self) {
        self.state.lock().queue.clear();
    }

    /// Calls the closures for what has been emitted so far, or until `stop` says so.
    pub fn deliver(&self, layout: &Layout, mut stop: impl FnMut() -> bool) -> Result<()> {
        let inside = self.delivering.lock();
        if inside.replace(true) {
            let message = "an emit step waits for a run of its own executable, which waits for it: return from the step first";
            return Err(Error::new(ErrorKind::Busy, message));
        }
        let waiting = {
            let mut state = self.state.lock();
            self.drain(&mut state);
            state.queue.len()
        };
        let records = (0..waiting).map_while(|_| {
            if stop() {
                None
            } else {
                self.state.lock().queue.pop_front()
            }
        });
        let delivered = { records }.try_for_each(|(origin, bytes)| {
            let receiver = self
                .receivers
                .get(&origin)
                .and_then(|call| call.downcast_ref());
            receiver.map_or(Ok(()), |EmitCall(receive)| {
                call_user(layout, origin, "emit step", || receive(&bytes))
            })
        });
        inside.set(false);
        delivered
    }
}

fn collect(statements: &[Statement], receivers: &mut HashMap<OriginId, Callback>) {
    for statement in statements {
        match statement {
            Statement::Step(origin, Step::Emit(emit)) => {
                drop(receivers.insert(*origin, emit.call.clone()))
            }
            Statement::Step(..) | Statement::StartTimer(_) | Statement::EndTimer(_) => {}
            Statement::Branch(branch) => branch.arms.iter().for_each(|arm| collect(arm, receivers)),
            Statement::Loop(l) => collect(&l.body, receivers),
        }
    }
}
