//! Runs in flight: waiting for them, and stopping them.
//!
//! One word of the mailbox tells the device's loops to stop. It is the same for all runs of an
//! executable, so it is cleared only once the runs that it was meant for have ended.
//!
//! A cancel cannot ask the driver whether a launched run has finished. So the outcome of such a run is
//! decided when it has: it counts as cancelled only if the cancel has stopped a loop or dropped an
//! emitted value.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use kerngraph_plan::Layout;
use kerngraph_plan::program::mailbox::{self, CANCEL_OBEYED, CANCEL_REQUESTED};
use parking_lot::{Mutex, MutexGuard};

use super::bad_size::{BadSize, SizeReport};
use super::deadline::Deadline;
use super::emit::Emitter;
use super::mailbox::Mailbox;
use super::options::StopWhen;
use crate::device::usage::Fence;
use crate::error::{Error, ErrorKind, Result};
use crate::library::communicator::{Cancel, Communicator};
use crate::library::communicators;

/// A wait spins for this long, and then sleeps between looks for a small share of what it has taken.
const SPIN: Duration = Duration::from_millis(2);
const LONGEST_SLEEP: Duration = Duration::from_micros(200);
/// How long after a time limit the deadline thread steps in for the waiting thread.
const GRACE: Duration = Duration::from_millis(10);

const CHECK_PERIOD: Duration = Duration::from_millis(20);

/// What an executable shares with its runs and cancellers.
#[derive(Debug)]
pub(super) struct RunRegistry {
    pub layout: Arc<Layout>,
    pub mailbox: Mailbox,
    pub emitter: Option<Arc<Emitter>>,
    pub communicators: Vec<Communicator>,
    stop_when: Option<StopWhen>,
    /// The runs whose outcome someone can still ask for, and the latest of all.
    runs: Mutex<RunList>,
}

#[derive(Debug, Default)]
struct RunList {
    observable: Vec<Weak<RunState>>,
    /// The runs that are [undecided](RunState::undecided), or have been since the word was cleared.
    undecided: Vec<Arc<RunState>>,
    latest: Option<Arc<Fence>>,
    count: u64,
    /// That of the latest run.
    size_report: SizeReport,
}

#[derive(Debug)]
struct RunState {
    number: u64,
    fence: Arc<Fence>,
    cancelled: AtomicBool,
    /// A cancel came when all its work was queued, and may have come too late to affect it.
    undecided: AtomicBool,
    size_report: SizeReport,
}

/// A run that has been [launched](crate::Executable::launch).
///
/// Dropping it neither waits nor cancels. The run's buffers are safe all the same.
#[derive(Debug)]
pub struct Run {
    registry: Arc<RunRegistry>,
    state: Arc<RunState>,
}

/// Stops an executable's runs from any thread. It does not keep the executable alive.
#[derive(Clone, Debug)]
pub struct Canceller(pub(super) Weak<RunRegistry>);

/// Looks after a run while a thread drives it or waits for it.
pub(super) struct RunMonitor<'a> {
    run: &'a Run,
    limit: Option<(Instant, Duration)>,
    _deadline: Option<Deadline>,
    checked: Cell<Option<Instant>>,
}

impl RunList {
    fn forget_finished(&mut self) {
        if self.latest.as_ref().is_some_and(|it| it.is_known_done()) {
            self.observable.clear();
        }
    }
}

impl RunRegistry {
    pub fn new(layout: &Arc<Layout>, mailbox: &Mailbox, stop_when: Option<StopWhen>) -> Arc<Self> {
        let (layout, mailbox, emitter) = (
            layout.clone(),
            mailbox.clone(),
            Emitter::new(layout, mailbox),
        );
        let registry = Arc::new(Self {
            communicators: communicators(&layout),
            layout,
            mailbox,
            emitter,
            stop_when,
            runs: Mutex::default(),
        });
        for communicator in &registry.communicators {
            communicator.add_user(Arc::<Self>::downgrade(&registry));
        }
        registry
    }

    /// Registers the run that ends at `fence`.
    pub fn start(self: &Arc<Self>, fence: &Arc<Fence>) -> Result<Run> {
        let mut runs = self.runs.lock();
        let cancel = self.mailbox.word(mailbox::CANCEL);
        if cancel.load(Ordering::Relaxed) != 0 {
            let latest = runs.latest.clone();
            MutexGuard::unlocked(&mut runs, || latest.iter().try_for_each(|it| it.wait()))?;
            self.withdraw_cancel(&mut runs);
        } else if self.layout.first_device_size.is_some()
            && runs.latest.as_ref().is_some_and(|it| it.is_known_done())
        {
            // The run may have ended since the look at the cancel word.
            self.withdraw_cancel(&mut runs);
        }
        runs.forget_finished();
        runs.count += 1;
        let state = Arc::new(RunState {
            number: runs.count,
            fence: fence.clone(),
            cancelled: AtomicBool::new(false),
            undecided: AtomicBool::new(false),
            size_report: runs.size_report.clone(),
        });
        if runs.observable.len() == runs.observable.capacity() {
            runs.observable.retain(|state| state.strong_count() > 0);
        }
        runs.observable.push(Arc::downgrade(&state));
        runs.latest = Some(fence.clone());
        self.emitter
            .iter()
            .for_each(|emitter| emitter.started(state.number));
        Ok(Run {
            registry: self.clone(),
            state,
        })
    }

    /// It never asks the driver which runs have finished. CUDA allows any call to block, perhaps
    /// behind a thread that waits for the very loop that is to be stopped.
    pub fn cancel(&self) {
        let runs = &mut *self.runs.lock();
        runs.forget_finished();
        let newest_first = runs.observable.iter().rev().filter_map(Weak::upgrade);
        for state in newest_first.take_while(|state| !state.fence.is_known_done()) {
            if state.fence.is_held() {
                state.cancelled.store(true, Ordering::Release);
            } else if !state.undecided.swap(true, Ordering::AcqRel) {
                runs.undecided.push(state);
            }
        }
        self.emitter.iter().for_each(|emitter| emitter.cut_off());
        let cancel = self.mailbox.word(mailbox::CANCEL);
        if cancel.load(Ordering::Relaxed) == 0 {
            cancel.store(CANCEL_REQUESTED, Ordering::Release);
        }
        if runs.latest.as_ref().is_some_and(|it| !it.is_known_done()) {
            self.abort_communicators();
        }
    }

    /// A run that ends early has left out collectives. Its next ones would be paired with the wrong ones
    /// of its peers, and one that waits for a dead peer would never return.
    fn abort_communicators(&self) {
        self.communicators.iter().for_each(Communicator::abort);
    }

    /// Cancels the runs, and this one for certain: the caller has just found it unfinished, or failed.
    fn cancel_with(&self, state: &RunState) {
        state.cancelled.store(true, Ordering::Release);
        self.cancel();
    }

    /// Decides the outcome of a run that has finished, if a cancel has left it open. The caller holds
    /// the lock on the runs, so that the word is not cleared meanwhile.
    ///
    /// The device does not say which run it cut short, so that counts for each that is still undecided.
    fn decide(&self, state: &RunState) {
        let obeyed = || {
            self.mailbox.word(mailbox::CANCEL).load(Ordering::Acquire) == CANCEL_OBEYED
                || self.emitter.as_ref().is_some_and(|it| it.has_dropped())
        };
        if state.undecided.load(Ordering::Acquire) && obeyed() {
            state.cancelled.store(true, Ordering::Release);
        }
        state.undecided.store(false, Ordering::Release);
    }

    /// Takes back the request to stop. The runs that it was meant for have ended.
    fn withdraw_cancel(&self, runs: &mut RunList) {
        runs.undecided
            .drain(..)
            .for_each(|state| self.decide(&state));
        runs.size_report.close(&self.mailbox);
        self.mailbox
            .word(mailbox::CANCEL)
            .store(0, Ordering::Release);
    }

    /// The end of the latest run.
    pub fn latest(&self) -> Option<Arc<Fence>> {
        self.runs.lock().latest.clone()
    }

    /// Waits for the latest run, and takes back any request to stop.
    pub fn clear_cancel(&self) -> Result<()> {
        self.latest().iter().try_for_each(|latest| latest.wait())?;
        self.withdraw_cancel(&mut self.runs.lock());
        Ok(())
    }

    /// Calls the owner's check if that is due.
    fn check(&self, state: &RunState, checked: &Cell<Option<Instant>>) {
        let Some(StopWhen(check)) = &self.stop_when else {
            return;
        };
        match checked.get() {
            Some(last) if last.elapsed() < CHECK_PERIOD => return,
            Some(_) if catch_unwind(AssertUnwindSafe(&**check)).unwrap_or(true) => {
                self.cancel_with(state)
            }
            _ => {}
        }
        checked.set(Some(Instant::now()));
    }

    /// Waits for the latest run, and delivers what it has emitted.
    pub fn settle(&self) -> Result<()> {
        let latest = self.runs.lock().latest.clone();
        latest.iter().try_for_each(|latest| latest.wait())?;
        self.emitter
            .iter()
            .try_for_each(|emitter| emitter.deliver(&self.layout, || false))
    }
}

impl Cancel for RunRegistry {
    fn cancel(&self) {
        Self::cancel(self);
    }
}

impl Canceller {
    /// Cancels the runs that have started and not finished. Later ones are not affected. It returns
    /// at once.
    ///
    /// Each loop stops at the end of a trip, within about 0.1 ms and one round of trips, and no
    /// further host step is called. A kernel that never returns cannot be stopped. The runs end with
    /// an error of kind [`Cancelled`](ErrorKind::Cancelled), and the device stays usable.
    ///
    /// A [launched](crate::Executable::launch) run that the cancel came too late to change succeeds.
    /// Only if it has stopped a later run do the earlier ones that no wait or poll had seen finish
    /// report it too.
    ///
    /// If the graph has a [`Communicator`], that is aborted unless the runs are known to have finished.
    pub fn cancel(&self) {
        if let Some(registry) = self.0.upgrade() {
            registry.cancel();
        }
    }
}

impl Run {
    /// What a launch on a stream that is being captured returns. No run has its number.
    pub(super) fn captured(registry: &Arc<RunRegistry>, fence: Arc<Fence>) -> Self {
        let (number, cancelled, undecided, size_report) = Default::default();
        let state = Arc::new(RunState {
            number,
            fence,
            cancelled,
            undecided,
            size_report,
        });
        Self {
            registry: registry.clone(),
            state,
        }
    }

    fn refuse_if_captured(&self) -> Result<()> {
        match self.state.number {
            0 => Err(Error::invalid(
                "the launch was captured, so nothing has run: launch the captured graph, and wait for its stream",
            )),
            _ => Ok(()),
        }
    }

    /// Whether it has finished. It also calls the closures for what has been emitted so far.
    ///
    /// # Errors
    /// As for [`wait`](Self::wait), once it has finished.
    pub fn poll(&self) -> Result<bool> {
        self.refuse_if_captured()?;
        let (done, monitor) = (self.state.fence.is_done()?, self.monitor(None));
        if done {
            monitor.conclude()
        } else {
            monitor.tick()
        }
        .map(|()| done)
    }

    /// Waits until it has finished, and all that it emitted is delivered.
    ///
    /// # Errors
    /// A kernel faulted, an emit step failed, or the run was cancelled.
    pub fn wait(self) -> Result<()> {
        self.wait_with(None)
    }

    /// [`wait`](Self::wait), but [cancels](Canceller::cancel) the executable's runs if this one has
    /// not finished after `limit`.
    pub fn wait_within(self, limit: Duration) -> Result<()> {
        self.wait_with(Some((Instant::now(), limit)))
    }

    fn wait_with(self, limit: Option<(Instant, Duration)>) -> Result<()> {
        self.refuse_if_captured()?;
        let (monitor, fence) = (self.monitor(limit), &self.state.fence);
        if let Err(error) = monitor.wait(|| fence.is_done(), || fence.wait()) {
            // The runs have been cancelled, so this returns soon.
            return fence.wait().and(Err(error));
        }
        monitor.conclude()
    }

    pub(super) fn fence(&self) -> &Arc<Fence> {
        &self.state.fence
    }

    /// Whether the latest run, whose claim has been renewed, can stand for the next one too.
    #[inline]
    pub(super) fn can_be_reused(&self) -> bool {
        let (registry, _runs) = (&self.registry, self.registry.runs.lock());
        registry.emitter.is_none()
            && registry
                .mailbox
                .word(mailbox::CANCEL)
                .load(Ordering::Relaxed)
                == 0
    }

    #[inline]
    pub(super) fn monitor(&self, limit: Option<(Instant, Duration)>) -> RunMonitor<'_> {
        let due = limit.and_then(|(start, limit)| start.checked_add(limit)?.checked_add(GRACE));
        let deadline = due.map(|due| {
            let (registry, state) = (self.registry.clone(), self.state.clone());
            Deadline::new(due, move || {
                if !state.fence.is_known_done() {
                    registry.cancel_with(&state);
                }
            })
        });
        RunMonitor {
            run: self,
            limit,
            _deadline: deadline,
            checked: Cell::default(),
        }
    }
}

impl RunMonitor<'_> {
    pub fn registry(&self) -> &RunRegistry {
        &self.run.registry
    }

    /// The runs before this one, the latest, have been waited for. No cancel concerns them now.
    pub fn caught_up(&self) {
        let observable = &mut self.registry().runs.lock().observable;
        observable.drain(..observable.len().saturating_sub(1));
    }

    pub fn is_cancelled(&self) -> bool {
        self.run.state.cancelled.load(Ordering::Acquire)
            || self.bad_size().is_some()
            || (self.registry().communicators.iter()).any(Communicator::is_aborted)
    }

    fn bad_size(&self) -> Option<BadSize> {
        let registry = self.registry();
        let _runs = (registry.layout.first_device_size).map(|_| registry.runs.lock())?;
        self.run.state.size_report.read(&registry.mailbox)
    }

    fn is_late(&self) -> bool {
        self.limit
            .is_some_and(|(start, limit)| start.elapsed() >= limit)
    }

    /// Delivers what has been emitted, and enforces the time limit.
    pub fn tick(&self) -> Result<()> {
        self.registry().check(&self.run.state, &self.checked);
        self.deliver(|| !self.is_cancelled() && self.is_late())?;
        if !self.is_cancelled() && self.is_late() {
            self.registry().cancel_with(&self.run.state);
        }
        Ok(())
    }

    fn deliver(&self, stop: impl FnMut() -> bool) -> Result<()> {
        let Some(emitter) = &self.registry().emitter else {
            return Ok(());
        };
        emitter
            .deliver(&self.registry().layout, stop)
            .inspect_err(|error| {
                if error.kind() == ErrorKind::Callback {
                    self.registry().cancel_with(&self.run.state);
                    emitter.discard();
                }
            })
    }

    /// An error if the run has been cancelled, or has met a size that is out of range.
    pub fn proceed(&self) -> Result<()> {
        if !self.is_cancelled() {
            return Ok(());
        }
        self.registry().abort_communicators();
        if let Some(bad) = self.bad_size() {
            return Err(bad.error(&self.registry().layout));
        }
        let why = match self.limit {
            Some((_, limit)) if self.is_late() => format!("passed its time limit of {limit:?}"),
            _ => "was cancelled".into(),
        };
        let next = match self.registry().communicators[..] {
            [] => "it can run again",
            _ => {
                "its communicator has been aborted: make a new one on every rank, and build the graph again"
            }
        };
        let message = format!(
            "the run of `{}` {why}: its outputs are unspecified, and {next}",
            self.registry().layout.name
        );
        Err(Error::new(ErrorKind::Cancelled, message))
    }

    /// Waits by `block` if there is nothing to do meanwhile, or else by asking `is_done`.
    #[inline]
    pub fn wait(
        &self,
        is_done: impl FnMut() -> Result<bool>,
        block: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let registry = self.registry();
        if self.limit.is_none() && registry.emitter.is_none() && registry.stop_when.is_none() {
            block()
        } else {
            self.poll_until(is_done)
        }
    }

    pub fn poll_until(&self, mut is_done: impl FnMut() -> Result<bool>) -> Result<()> {
        let start = Instant::now();
        while !is_done()? {
            self.tick()?;
            match start.elapsed() {
                waited if waited < SPIN => std::hint::spin_loop(),
                waited => std::thread::sleep((waited / 100).min(LONGEST_SLEEP)),
            }
        }
        Ok(())
    }

    /// The outcome of a run whose device work has finished.
    pub fn conclude(&self) -> Result<()> {
        self.registry()
            .emitter
            .iter()
            .for_each(|emitter| emitter.ended(self.run.state.number));
        self.deliver(|| false)?;
        if self.run.state.undecided.load(Ordering::Acquire) {
            let _runs = self.registry().runs.lock();
            self.registry().decide(&self.run.state);
        }
        self.proceed()
    }
}
