//! Who is using which allocation.
//!
//! Every run and every transfer first makes a [`Claim`] on its allocations, which leaves its
//! [`Fence`] on them and tells it which earlier fences it must follow. So no safe code can touch or
//! free memory under work in flight, and that depends on no handle being dropped: the record is in
//! the allocation. Borrowed allocations can overlap, so a claim also follows the fences on each
//! allocation that shares memory with one of its own.
//!
//! A claim whose holder is still queueing work has no event yet. Others wait for it to get one,
//! unless that holder calls user code, which may be waiting for them: then they get an error.

use std::sync::atomic::{AtomicU8, Ordering};
use std::sync::{Arc, OnceLock, Weak};
use std::thread::{self, ThreadId};

use kerngraph_driver::{Event, Stream};
use parking_lot::{Condvar, Mutex};
use smallvec::SmallVec;

use super::memory::Allocation;
use super::overlap::{ExtentKey, Extents};
use crate::error::{Error, ErrorKind, MapDriverError, Result};

/// Held while a claim is made, so that it takes all its allocations or none. It counts them.
static CLAIMING: Mutex<u64> = Mutex::new(0);
static RELEASED: Condvar = Condvar::new();
/// The allocations that have ever been claimed.
static CLAIMED: Mutex<Extents<Weak<Mutex<Users>>>> = Mutex::new(Extents::new());

/// An allocation asks the device which of its readers are done once it has this many.
const MANY_READERS: usize = 16;

const HELD: u8 = 0;
const QUEUED: u8 = 1;
const DONE: u8 = 2;

/// The end of one run or transfer.
#[derive(Debug)]
pub(crate) struct Fence {
    /// The executable whose run it is. Its later runs follow this one.
    owner: Option<u64>,
    calls_host: bool,
    /// The thread that made the claim.
    thread: ThreadId,
    /// How many claims there had been with it.
    number: u64,
    state: AtomicU8,
    event: OnceLock<Event>,
}

impl Fence {
    fn state(&self) -> u8 {
        self.state.load(Ordering::Acquire)
    }

    /// The event of work that may still be running.
    fn pending(&self) -> Option<&Event> {
        self.event.get().filter(|_| self.state() == QUEUED)
    }

    /// Whether its end has been seen. This does not call the driver.
    pub fn is_known_done(&self) -> bool {
        self.state() == DONE
    }

    /// Whether its claim has not ended, so that more of its work may yet be queued.
    pub fn is_held(&self) -> bool {
        self.state() == HELD
    }

    pub fn is_done(&self) -> Result<bool> {
        if let Some(event) = self.pending()
            && event.query().driver_err()?
        {
            self.state.store(DONE, Ordering::Release);
        }
        Ok(self.is_known_done())
    }

    /// Waits for queued work. The fence's claim must have ended.
    pub fn wait(&self) -> Result<()> {
        if let Some(event) = self.pending() {
            event.synchronize().driver_err()?;
            self.state.store(DONE, Ordering::Release);
        }
        Ok(())
    }
}

/// The latest writer of an allocation, and its readers since.
#[derive(Debug, Default)]
pub(crate) struct Usage(Arc<Mutex<Users>>);

#[derive(Debug, Default)]
struct Users {
    writer: Option<Arc<Fence>>,
    readers: Vec<Arc<Fence>>,
    /// Its place in [`CLAIMED`], and those there that overlap it.
    listed: Option<ExtentKey>,
    aliases: Vec<Weak<Mutex<Users>>>,
}

impl Users {
    fn conflicts(&self, writes: bool) -> impl Iterator<Item = &Arc<Fence>> {
        self.writer
            .iter()
            .chain(self.readers.iter().filter(move |_| writes))
    }
}

impl Usage {
    pub fn is_idle(&self) -> bool {
        self.0
            .lock()
            .conflicts(true)
            .all(|fence| fence.is_done().unwrap_or(false))
    }
}

impl Drop for Usage {
    fn drop(&mut self) {
        let (fences, listed) = {
            let users = self.0.lock();
            let fences: SmallVec<[_; 2]> = users.conflicts(true).cloned().collect();
            (fences, users.listed)
        };
        // A wait fails only after a fault, when the device runs nothing any more.
        fences.iter().for_each(|fence| drop(fence.wait()));
        if let Some(key) = listed {
            CLAIMED.lock().remove(key);
        }
    }
}

/// Visits the fences that a use of an allocation must follow. The caller holds [`CLAIMING`], so no
/// other thread takes two of these locks.
fn conflicts(allocation: &Allocation, writes: bool, mut visit: impl FnMut(&Arc<Fence>)) {
    let mut users = allocation.usage.0.lock();
    if users.listed.is_none() && !allocation.extent.is_empty() {
        let (mut claimed, own) = (CLAIMED.lock(), Arc::downgrade(&allocation.usage.0));
        users.aliases = claimed.overlapping(&allocation.extent).cloned().collect();
        for alias in users.aliases.iter().filter_map(Weak::upgrade) {
            let others = &mut alias.lock().aliases;
            others.retain(|other| other.strong_count() > 0);
            others.push(own.clone());
        }
        users.listed = claimed.insert(allocation.facts.id, &allocation.extent, own);
    }
    users.conflicts(writes).for_each(&mut visit);
    for alias in users.aliases.iter().filter_map(Weak::upgrade) {
        alias.lock().conflicts(writes).for_each(&mut visit);
    }
}

/// The right to queue work on some allocations.
///
/// If it is dropped without having been [queued](Self::queued) or [finished](Self::finished), it
/// waits for all that it follows and all that is on its stream, so a failure loses no order.
pub(crate) struct Claim<'a> {
    fence: Arc<Fence>,
    before: SmallVec<[Arc<Fence>; 2]>,
    stream: Option<&'a Stream>,
}

impl<'a> Claim<'a> {
    /// Claims allocations, each for reading or for writing too. None may be there twice.
    pub fn new<'u>(
        owner: Option<u64>,
        calls_host: bool,
        uses: impl Iterator<Item = (&'u Allocation, bool)> + Clone,
    ) -> Result<Self> {
        let (thread, mut claiming) = (thread::current().id(), CLAIMING.lock());
        while let Some((allocation, holder)) = uses.clone().find_map(|(allocation, writes)| {
            let mut holder = None;
            conflicts(allocation, writes, |fence| {
                if holder.is_none() && fence.state() == HELD {
                    holder = Some((allocation, fence.clone()));
                }
            });
            holder
        }) {
            if holder.calls_host || holder.thread == thread {
                let message = format!(
                    "{} is in use by a run that calls closures of yours: in one of those, declare the \
                     buffer and use the slice that it gets; elsewhere, let that run return first",
                    allocation.describe()
                );
                return Err(Error::new(ErrorKind::Busy, message));
            }
            RELEASED.wait(&mut claiming);
        }
        *claiming += 1;
        let fence = Arc::new(Fence {
            number: *claiming,
            owner,
            calls_host,
            thread,
            state: AtomicU8::new(HELD),
            event: OnceLock::new(),
        });
        let mut before = SmallVec::<[Arc<Fence>; 2]>::new();
        for (allocation, writes) in uses {
            conflicts(allocation, writes, |earlier| {
                let mut recent = before.iter().rev().take(MANY_READERS);
                if earlier.state() == QUEUED && !recent.any(|known| Arc::ptr_eq(known, earlier)) {
                    before.push(earlier.clone());
                }
            });
            let mut users = allocation.usage.0.lock();
            if writes {
                users.readers.clear();
                users.writer = Some(fence.clone());
            } else {
                users.readers.retain(|reader| {
                    reader.state() != DONE && (owner.is_none() || reader.owner != owner)
                });
                users.readers.push(fence.clone());
            }
        }
        Ok(Self {
            fence,
            before,
            stream: None,
        })
    }

    /// Makes a finished claim of this thread's again, if there has been no other since: its fence is
    /// then still where a new one would be put. Nobody but its holder may be watching that fence.
    pub fn renew(fence: &Arc<Fence>) -> Option<Self> {
        thread_local!(static THREAD: ThreadId = std::thread::current().id());
        let claiming = CLAIMING.lock();
        let ours = THREAD.try_with(|thread| *thread == fence.thread) == Ok(true);
        (*claiming == fence.number && ours && fence.is_known_done()).then(|| {
            fence.state.store(HELD, Ordering::Release);
            Self {
                fence: fence.clone(),
                before: SmallVec::new(),
                stream: None,
            }
        })
    }

    /// Lets go of the readers of an allocation that have finished, if it has many.
    pub fn prune(allocation: &Allocation) {
        // The driver is not called under a lock: it can block for as long as a run takes.
        let oldest: Vec<_> = {
            let users = allocation.usage.0.lock();
            users
                .readers
                .iter()
                .take(if users.readers.len() > MANY_READERS {
                    2
                } else {
                    0
                })
                .cloned()
                .collect()
        };
        oldest.iter().for_each(|reader| drop(reader.is_done()));
    }

    pub fn fence(&self) -> &Arc<Fence> {
        &self.fence
    }

    /// The earlier work that it must follow.
    pub fn before(&self) -> &[Arc<Fence>] {
        &self.before
    }

    /// Waits here for the earlier work, after which the host may touch the allocations.
    pub fn wait_on_host(&self) -> Result<()> {
        self.before.iter().try_for_each(|fence| fence.wait())
    }

    /// Makes a stream wait for the earlier work, after which work may be queued on it.
    #[inline]
    pub fn order(&mut self, stream: &'a Stream) -> Result<()> {
        self.stream = Some(stream);
        self.before
            .iter()
            .filter_map(|fence| fence.pending())
            .try_for_each(|event| stream.wait(event))
            .driver_err()
    }

    /// Ends the claim, with its work still on the stream.
    pub fn queued(self) -> Result<()> {
        if let Some(stream) = self.stream {
            let event = Event::new(stream.context()).driver_err()?;
            event.record(stream).driver_err()?;
            self.fence.event.get_or_init(|| event);
            self.release(QUEUED);
        }
        Ok(())
    }

    /// Ends the claim, whose work has been waited for.
    pub fn finished(self) {
        self.before
            .iter()
            .for_each(|fence| fence.state.store(DONE, Ordering::Release));
        self.release(DONE);
    }

    fn release(&self, state: u8) {
        let _claiming = CLAIMING.lock();
        self.fence.state.store(state, Ordering::Release);
        RELEASED.notify_all();
    }
}

impl Drop for Claim<'_> {
    #[inline]
    fn drop(&mut self) {
        if self.fence.state() == HELD {
            // A wait fails only after a fault, when the device runs nothing any more.
            drop(self.wait_on_host());
            drop(self.stream.map(Stream::synchronize));
            self.release(DONE);
        }
    }
}
