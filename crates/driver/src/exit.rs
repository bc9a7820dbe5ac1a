//! Dropping a value on a thread of its own. No CUDA call may run beside the driver's teardown, so
//! the process's exit waits for those threads, and after that values are leaked.

use std::{
    mem::ManuallyDrop,
    sync::{Condvar, Mutex, MutexGuard, Once, PoisonError},
    thread,
    time::Duration,
};

use crate::release::Pause;

/// A drop can wait for a kernel that never ends, or for an interpreter that is gone.
const PATIENCE: Duration = Duration::from_secs(2);

struct ExitState {
    dropping: usize,
    exiting: bool,
}

static STATE: Mutex<ExitState> = Mutex::new(ExitState {
    dropping: 0,
    exiting: false,
});
static DROPPED: Condvar = Condvar::new();

fn state() -> MutexGuard<'static, ExitState> {
    STATE.lock().unwrap_or_else(PoisonError::into_inner)
}

/// One count of [`ExitState::dropping`].
struct Dropping;

impl Drop for Dropping {
    fn drop(&mut self) {
        state().dropping -= 1;
        DROPPED.notify_all();
    }
}

/// Makes the exit wait. The driver has started by now, so its own handlers run after this one.
pub(crate) fn wait_at_exit() {
    extern "C" fn wait() {
        let mut held = state();
        held.exiting = true;
        drop(DROPPED.wait_timeout_while(held, PATIENCE, |state| state.dropping > 0));
    }
    static REGISTERED: Once = Once::new();
    // SAFETY: the handler does not unwind, and the C library calls it before this code is unloaded.
    REGISTERED.call_once(|| _ = unsafe { libc::atexit(wait) });
}

/// It makes no CUDA call itself. With no thread to be had, the value is leaked.
pub(crate) fn drop_elsewhere(value: Box<dyn Send>) {
    let (value, mut held) = (ManuallyDrop::new(value), state());
    if held.exiting {
        return;
    }
    held.dropping += 1;
    drop(held);
    let counted = Dropping;
    drop(thread::Builder::new().spawn(move || {
        let _counted = counted;
        // The destruction of the graph that held the value may still be going on.
        drop(Pause::new());
        drop(ManuallyDrop::into_inner(value));
    }));
}
