//! Calls a function at a given time, on a thread that calls neither CUDA nor user code.
//!
//! The thread that waits for a run enforces its time limit, but can itself be held up by that run:
//! in a host step that frees memory, say, which waits for the whole device.

use std::collections::BTreeMap;
use std::time::Instant;

use kerngraph_plan::describe::fresh_id;
use parking_lot::{Condvar, Mutex};

type OnExpiry = Box<dyn FnOnce() + Send>;

struct Pending {
    deadlines: BTreeMap<(Instant, u64), OnExpiry>,
    started: bool,
    /// When the thread looks next without being woken.
    wakes: Option<Instant>,
}

static PENDING: Mutex<Pending> = Mutex::new(Pending {
    deadlines: BTreeMap::new(),
    started: false,
    wakes: None,
});
static ADDED: Condvar = Condvar::new();

/// Once it has been dropped, its function has returned or will never be called.
pub(super) struct Deadline((Instant, u64));

impl Deadline {
    /// `on_expiry` must not block.
    pub fn new(at: Instant, on_expiry: impl FnOnce() + Send + 'static) -> Self {
        let (key, mut pending) = ((at, fresh_id()), PENDING.lock());
        pending.deadlines.insert(key, Box::new(on_expiry));
        if !pending.started {
            let thread = std::thread::Builder::new().name("kerngraph-limit".into());
            match thread.spawn(run_expired) {
                Ok(_) => pending.started = true,
                Err(error) => tracing::warn!(%error, "only the waiting thread keeps a time limit"),
            }
        }
        if pending.wakes.is_none_or(|wakes| at < wakes) {
            ADDED.notify_one();
        }
        Self(key)
    }
}

impl Drop for Deadline {
    fn drop(&mut self) {
        PENDING.lock().deadlines.remove(&self.0);
    }
}

fn run_expired() {
    let mut pending = PENDING.lock();
    loop {
        pending.wakes = pending.deadlines.keys().next().map(|(at, _)| *at);
        match pending.wakes {
            None => ADDED.wait(&mut pending),
            Some(at) if Instant::now() < at => drop(ADDED.wait_until(&mut pending, at)),
            Some(_) => pending
                .deadlines
                .pop_first()
                .into_iter()
                .for_each(|(_, on_expiry)| on_expiry()),
        }
    }
}
