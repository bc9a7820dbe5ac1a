//! Threads of our own that call CUDA. No CUDA call may run beside the driver's teardown, so the
//! process's exit waits for those threads, and after that none is started.

use std::{
    mem::ManuallyDrop,
    sync::{Condvar, Mutex, MutexGuard, Once, PoisonError},
    thread::{self, JoinHandle},
    time::Duration,
};

use crate::{Context, capture_mode::CaptureMode, release::wait_for_releases};

/// A thread can wait for a kernel that never ends, or for an interpreter that is gone.
const PATIENCE: Duration = Duration::from_secs(2);

struct ExitState {
    running: usize,
    exiting: bool,
}

static STATE: Mutex<ExitState> = Mutex::new(ExitState {
    running: 0,
    exiting: false,
});
static ENDED: Condvar = Condvar::new();

fn state() -> MutexGuard<'static, ExitState> {
    STATE.lock().unwrap_or_else(PoisonError::into_inner)
}

/// One count of [`ExitState::running`].
struct Running;

impl Drop for Running {
    fn drop(&mut self) {
        state().running -= 1;
        ENDED.notify_all();
    }
}

/// Makes the exit wait. The driver has started by now, so its own handlers run after this one.
pub(crate) fn wait_at_exit() {
    extern "C" fn wait() {
        let mut held = state();
        held.exiting = true;
        drop(ENDED.wait_timeout_while(held, PATIENCE, |state| state.running > 0));
    }
    static REGISTERED: Once = Once::new();
    // SAFETY: the handler does not unwind, and the C library calls it before this code is unloaded.
    REGISTERED.call_once(|| _ = unsafe { libc::atexit(wait) });
}

/// `None` if the process is exiting, or has no thread to spare.
fn spawn<T: Send + 'static>(
    thread: thread::Builder,
    work: impl FnOnce() -> T + Send + 'static,
) -> Option<JoinHandle<T>> {
    let mut held = state();
    if held.exiting {
        return None;
    }
    held.running += 1;
    drop(held);
    let counted = Running;
    let work = move || {
        let _counted = counted;
        work()
    };
    thread.spawn(work).ok()
}

/// It makes no CUDA call itself. With no thread to be had, the value is leaked.
pub(crate) fn drop_elsewhere(context: Context, value: Box<dyn Send>) {
    let both = ManuallyDrop::new((context, value));
    spawn(thread::Builder::new(), move || {
        let (context, value) = ManuallyDrop::into_inner(both);
        // A program that destroys one graph is often about to capture the next.
        let _relaxed = CaptureMode::relaxed(&context);
        // The destruction of the graph that held the value may still be going on.
        wait_for_releases();
        drop(value);
    });
}

impl Context {
    /// Does `work` on a new thread, whose calls do not break a capture that another thread has begun
    /// in the global mode. It is `None` if no thread can be started.
    pub fn spawn<T: Send + 'static>(
        &self,
        name: &str,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Option<JoinHandle<T>> {
        wait_at_exit();
        let context = self.clone();
        spawn(thread::Builder::new().name(name.into()), move || {
            let _relaxed = CaptureMode::relaxed(&context);
            work()
        })
    }
}
