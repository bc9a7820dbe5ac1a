//! Freeing memory or unloading a module, on any thread, breaks a capture that is in progress. So
//! while there is one, those calls are put off until the last capture has ended. They stay in
//! order, since a graph must outlast its allocations, and a module the graphs that use it.

use std::{
    collections::VecDeque,
    ops::Deref,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{Condvar, Mutex, MutexGuard, PoisonError},
};

struct ReleaseState {
    captures: usize,
    releasing: usize,
    postponed: VecDeque<Box<dyn FnOnce() + Send>>,
    /// A thread is working through those.
    catching_up: bool,
}

static STATE: Mutex<ReleaseState> = Mutex::new(ReleaseState {
    captures: 0,
    releasing: 0,
    postponed: VecDeque::new(),
    catching_up: false,
});
static RELEASED: Condvar = Condvar::new();

fn state() -> MutexGuard<'static, ReleaseState> {
    STATE.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Runs `free` now, or when no capture is in progress. It must not panic.
pub(crate) fn release(free: impl FnOnce() + Send + 'static) {
    let mut held = state();
    if held.captures > 0 || held.catching_up || !held.postponed.is_empty() {
        held.postponed.push_back(Box::new(free));
        return catch_up(held);
    }
    drop(run(held, free));
}

/// Waits until no release is going on. Unlike a [`Pause`] it puts none off, so a thread that is
/// dropping an executable still frees all of its memory before the drop returns.
pub(crate) fn wait_for_releases() {
    let held = RELEASED.wait_while(state(), |state| state.releasing > 0);
    catch_up(held.unwrap_or_else(PoisonError::into_inner));
}

/// Runs what has been put off, unless a capture is in progress or another thread is doing so.
fn catch_up(mut held: MutexGuard<'static, ReleaseState>) {
    if std::mem::replace(&mut held.catching_up, true) {
        return;
    }
    while held.captures == 0
        && let Some(free) = held.postponed.pop_front()
    {
        held = run(held, free);
    }
    held.catching_up = false;
}

fn run(
    mut held: MutexGuard<'static, ReleaseState>,
    free: impl FnOnce(),
) -> MutexGuard<'static, ReleaseState> {
    held.releasing += 1;
    drop(held);
    free();
    let mut held = state();
    held.releasing -= 1;
    RELEASED.notify_all();
    held
}

/// Another library's value, whose drop may free memory or wait for the device, and so is put off
/// while a capture is in progress.
#[derive(Debug)]
pub struct Foreign<T: Send + 'static>(Option<T>);

impl<T: Send + 'static> Foreign<T> {
    /// Takes the value.
    pub fn new(value: T) -> Self {
        Self(Some(value))
    }
}

impl<T: Send + 'static> Deref for Foreign<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.0.as_ref().expect("only the drop takes the value")
    }
}

impl<T: Send + 'static> Drop for Foreign<T> {
    fn drop(&mut self) {
        let value = self.0.take();
        release(move || drop(catch_unwind(AssertUnwindSafe(|| drop(value)))));
    }
}

/// Puts releases off for as long as it lives.
#[derive(Debug)]
pub(crate) struct Pause(());

impl Pause {
    /// Waits for the releases that have begun.
    pub fn new() -> Self {
        let mut held = state();
        held.captures += 1;
        drop(RELEASED.wait_while(held, |state| state.releasing > 0));
        Self(())
    }

    /// Leaves what has been put off to the next release, or the end of the next pause.
    pub fn end_without_releasing(self) {
        std::mem::forget(self);
        state().captures -= 1;
    }
}

impl Drop for Pause {
    fn drop(&mut self) {
        let mut held = state();
        held.captures -= 1;
        catch_up(held);
    }
}

#[cfg(test)]
mod tests {
    use std::{sync::mpsc::channel, thread, time::Duration};

    use super::*;

    /// The state is the whole process's, so the tests take turns.
    static TURN: Mutex<()> = Mutex::new(());

    #[test]
    fn waiting_for_a_release_puts_no_other_off() {
        let (_turn, (sender, events)) = (TURN.lock(), channel());
        release(move || {
            let waited = sender.clone();
            thread::spawn(move || {
                wait_for_releases();
                waited.send("the wait has ended").unwrap();
            });
            thread::sleep(Duration::from_millis(50));
            let next = sender.clone();
            release(move || next.send("the next release").unwrap());
            sender.send("the first release").unwrap();
        });
        assert_eq!(
            Vec::from_iter(events.iter()),
            [
                "the next release",
                "the first release",
                "the wait has ended"
            ]
        );
    }

    #[test]
    fn releases_wait_for_the_last_capture_and_keep_their_order() {
        let _turn = TURN.lock();
        let (sender, released) = channel();
        let (first, second, later) = (Pause::new(), Pause::new(), sender.clone());
        release(move || release(move || later.send("asked for later").unwrap()));
        release(move || sender.send("asked for earlier").unwrap());
        drop(first);
        assert!(released.try_recv().is_err());
        drop(second);
        let order: Vec<_> = released.try_iter().collect();
        assert_eq!(order, ["asked for earlier", "asked for later"]);

        let ((sender, released), pause) = (channel(), Pause::new());
        let next = sender.clone();
        release(move || sender.send("left").unwrap());
        pause.end_without_releasing();
        assert!(released.try_recv().is_err());
        release(move || next.send("next").unwrap());
        assert_eq!(Vec::from_iter(released.iter()), ["left", "next"]);
    }
}
