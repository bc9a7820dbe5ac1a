//! Ties a communicator of NCCL's, or of a library like it, to the executables that use it.

use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use kerngraph_driver::Foreign;
use parking_lot::{Mutex, RwLock, RwLockReadGuard};

use crate::args::view::Token;
use crate::error::{Error, Result};

/// How long an abort waits for a closure that is using the communicator. One that takes longer is
/// most likely waiting for a dead peer, and only the abort can end that.
const WAIT_FOR_CLOSURES: Duration = Duration::from_secs(1);

/// The owner of a communicator, such as an `ncclComm_t`. Give it to each step that uses the
/// communicator, with [`CaptureOptions::communicator`](crate::CaptureOptions::communicator).
///
/// NCCL does not let a communicator end while a graph has its work. So it is destroyed only when the
/// last clone of this, and the last graph, executable and run that has such a step, are gone.
///
/// If a run with such a step is cancelled, passes its time limit or fails, the ranks may be out of
/// step, and so the communicator is [aborted](Self::abort).
#[derive(Clone)]
pub struct Communicator(Arc<Foreign<Owner>>);

/// The runs of an executable that uses a communicator.
pub(crate) trait Cancel: Send + Sync {
    fn cancel(&self);
}

type EndFunction = Box<dyn FnOnce() + Send>;

struct Owner {
    /// Keeps the steps in the order written, which is then the same on every rank.
    order: Token,
    shared: Arc<Shared>,
    destroy: Mutex<Option<EndFunction>>,
    abort_thread: Mutex<Option<JoinHandle<()>>>,
}

/// What the thread that aborts needs. That thread must not keep the owner alive, whose drop joins it.
struct Shared {
    is_aborted: AtomicBool,
    /// Read while a step's closure is called.
    in_use: RwLock<()>,
    users: Mutex<Vec<Weak<dyn Cancel>>>,
    abort: Mutex<Option<EndFunction>>,
}

impl Communicator {
    /// Takes the two ways to end a communicator, such as `ncclCommDestroy` and `ncclCommAbort`.
    /// Exactly one of them is called, on any thread.
    pub fn new(
        destroy: impl FnOnce() + Send + 'static,
        abort: impl FnOnce() + Send + 'static,
    ) -> Self {
        Self(Arc::new(Foreign::new(Owner {
            order: Token::new(),
            shared: Arc::new(Shared {
                is_aborted: AtomicBool::new(false),
                in_use: RwLock::default(),
                users: Mutex::default(),
                abort: Mutex::new(Some(Box::new(abort))),
            }),
            destroy: Mutex::new(Some(Box::new(destroy))),
            abort_thread: Mutex::default(),
        })))
    }

    /// Cancels the runs that use it, and calls its `abort` on a thread of its own, which makes the
    /// collectives that wait for a peer return. No step that uses it can run or be recorded afterwards.
    ///
    /// This returns at once, and does nothing the second time. The last drop waits for that thread.
    pub fn abort(&self) {
        if self.0.shared.is_aborted.swap(true, Ordering::SeqCst) {
            return;
        }
        let shared = self.0.shared.clone();
        let builder = thread::Builder::new().name("kerngraph-abort".into());
        match builder.spawn(move || shared.abort()) {
            Ok(thread) => *self.0.abort_thread.lock() = Some(thread),
            Err(error) => {
                tracing::warn!(%error, "a communicator is aborted only when it is dropped")
            }
        }
    }

    /// Whether it has been aborted.
    pub fn is_aborted(&self) -> bool {
        self.0.shared.is_aborted.load(Ordering::SeqCst)
    }

    pub(crate) fn order(&self) -> Token {
        self.0.order
    }

    pub(crate) fn add_user(&self, user: Weak<dyn Cancel>) {
        let mut users = self.0.shared.users.lock();
        users.retain(|it| it.strong_count() > 0);
        users.push(user);
    }

    /// Holds off an abort while a closure uses the communicator.
    pub(crate) fn enter(&self) -> Result<RwLockReadGuard<'_, ()>> {
        let in_use = self.0.shared.in_use.read_recursive();
        self.refuse_if_aborted().map(|()| in_use)
    }

    pub(crate) fn refuse_if_aborted(&self) -> Result<()> {
        match self.is_aborted() {
            false => Ok(()),
            true => Err(Error::invalid(
                "the communicator has been aborted: make a new one on every rank, and build the graph again",
            )),
        }
    }
}

impl Shared {
    fn abort(&self) {
        let users = std::mem::take(&mut *self.users.lock());
        (users.iter().filter_map(Weak::upgrade)).for_each(|user| user.cancel());
        drop(self.in_use.try_write_for(WAIT_FOR_CLOSURES));
        let abort = self.abort.lock().take();
        abort.into_iter().for_each(|abort| abort());
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        if !self.shared.is_aborted.load(Ordering::SeqCst) {
            return (self.destroy.get_mut().take().into_iter()).for_each(|destroy| destroy());
        }
        match self.abort_thread.get_mut().take() {
            // That thread can be the last to hold an executable's runs, while it cancels them.
            Some(it) if it.thread().id() == thread::current().id() => {}
            Some(it) => drop(it.join()),
            None => self.shared.abort(),
        }
    }
}

impl fmt::Debug for Communicator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Communicator")
            .field("is_aborted", &self.is_aborted())
            .finish_non_exhaustive()
    }
}
