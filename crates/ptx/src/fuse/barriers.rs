//! Decides where a fused kernel needs a barrier.
//!
//! A barrier that is asked for is put off until something runs that it must order. So none follows
//! another, none ends the kernel, and none stands between two things that only the first thread does.

/// The threads of a block that do something.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Threads {
    #[default]
    None,
    First,
    Many,
}

/// What a piece of the kernel does, as far as barriers go.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Work {
    pub threads: Threads,
    pub uses_shared: bool,
}

impl Work {
    pub fn by(threads: Threads) -> Self {
        Self {
            threads,
            uses_shared: false,
        }
    }

    pub fn join(self, other: Self) -> Self {
        Self {
            threads: self.threads.max(other.threads),
            uses_shared: self.uses_shared || other.uses_shared,
        }
    }
}

/// What may have happened since the last barrier.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Unordered {
    pub work: Work,
    /// Whether a barrier has been asked for.
    requested: bool,
}

impl Unordered {
    /// Orders all work so far before all later work.
    pub fn request(&mut self) {
        self.requested = self.work.threads != Threads::None;
    }

    /// Whether a barrier must come before `next`. Members' shared memory is overlaid, so two that
    /// use it are always ordered.
    pub fn needs_barrier(&self, next: Work) -> bool {
        (self.requested || self.work.uses_shared && next.uses_shared)
            && next.threads != Threads::None
            && self.work.threads.max(next.threads) == Threads::Many
    }

    /// The state where two paths meet.
    pub fn join(self, other: Self) -> Self {
        Self {
            work: self.work.join(other.work),
            requested: self.requested || other.requested,
        }
    }
}
