//! Lanes. Inside a plan a lane is a token like any other. Between executables it is an event, which
//! each launch of library work waits for and then moves on.

use std::sync::{Arc, OnceLock, Weak};

use kerngraph_driver::{self as driver, Event};
use parking_lot::{Mutex, ReentrantMutex, ReentrantMutexGuard};
use smallvec::SmallVec;

use crate::error::{MapDriverError, Result};
use crate::{Device, Stream};

static LANES: Mutex<Vec<Weak<Lane>>> = Mutex::new(Vec::new());
/// A library's handle may still point to a stream that a closure was given, so those streams are
/// used again and never destroyed.
static SPARE_STREAMS: Mutex<Vec<(u64, driver::Stream)>> = Mutex::new(Vec::new());

#[derive(Debug)]
pub(crate) struct Lane {
    /// The device and the token. Lanes are locked in this order.
    pub id: (u64, u64),
    /// Held while work is queued or captured. An eager step may run another executable.
    turn: ReentrantMutex<()>,
    /// The end of the work that was queued last.
    event: Event,
    stream: Option<driver::Stream>,
    sentinel: OnceLock<driver::Stream>,
}

impl Lane {
    pub fn of(device: &Device, context: &driver::Context, token: u64) -> Result<Arc<Self>> {
        let (mut lanes, id) = (LANES.lock(), (device.id(), token));
        lanes.retain(|lane| lane.strong_count() > 0);
        if let Some(lane) = lanes
            .iter()
            .filter_map(Weak::upgrade)
            .find(|lane| lane.id == id)
        {
            return Ok(lane);
        }
        let event = Event::new(context).driver_err()?;
        let mut spare = SPARE_STREAMS.lock();
        let stream = match spare.iter().position(|(of, _)| *of == id.0) {
            Some(at) => spare.swap_remove(at).1,
            None => driver::Stream::new(context).driver_err()?,
        };
        let lane = Arc::new(Self {
            id,
            turn: ReentrantMutex::new(()),
            event,
            stream: Some(stream),
            sentinel: OnceLock::new(),
        });
        lanes.push(Arc::downgrade(&lane));
        Ok(lane)
    }

    /// The stream for closures that bring none of their own. Use it only while holding the lock.
    pub fn stream(&self, device: &Device) -> Stream {
        // SAFETY: it is a stream of this GPU, and is never destroyed.
        unsafe {
            device.borrow_stream(
                self.stream
                    .as_ref()
                    .map_or(std::ptr::null_mut(), driver::Stream::raw),
            )
        }
    }

    /// What closes the default stream while the lane's own stream is captured. Use it only while holding
    /// the lock.
    pub fn sentinel(&self, context: &driver::Context) -> driver::Result<&driver::Stream> {
        if let Some(made) = self.sentinel.get() {
            return Ok(made);
        }
        let made = driver::Stream::blocking(context)?;
        Ok(self.sentinel.get_or_init(|| made))
    }

    /// Whoever needs a claim on memory too must make that first.
    pub fn lock(&self) -> ReentrantMutexGuard<'_, ()> {
        self.turn.lock()
    }

    /// Waits for the work that has been queued so far.
    pub fn wait(&self) -> Result<()> {
        self.event.synchronize().driver_err()
    }

    /// Makes what `queue` puts on a stream follow all earlier work of these lanes, which are sorted,
    /// and come before all later.
    #[inline]
    pub fn in_turn(
        lanes: &[Arc<Self>],
        stream: &driver::Stream,
        queue: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        if lanes.is_empty() {
            return queue();
        }
        let _turns: SmallVec<[_; 2]> = lanes.iter().map(|lane| lane.lock()).collect();
        lanes
            .iter()
            .try_for_each(|lane| stream.wait(&lane.event))
            .driver_err()?;
        let queued = queue();
        queued.and(
            lanes
                .iter()
                .try_for_each(|lane| lane.event.record(stream))
                .driver_err(),
        )
    }

    /// As [`in_turn`](Self::in_turn), where `queue` uses another stream than the run's.
    pub fn detour(
        self: &Arc<Self>,
        run: &driver::Stream,
        other: &driver::Stream,
        queue: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        Self::in_turn(std::slice::from_ref(self), run, || {
            self.event.record(run).driver_err()?;
            let queued = Self::in_turn(std::slice::from_ref(self), other, queue);
            queued.and(run.wait(&self.event).driver_err())
        })
    }
}

impl Drop for Lane {
    fn drop(&mut self) {
        SPARE_STREAMS
            .lock()
            .extend(self.stream.take().map(|stream| (self.id.0, stream)));
    }
}
