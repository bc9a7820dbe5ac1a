//! How a loop runs.

use kerngraph_plan::describe;

use super::condition::Condition;
use super::shape::DeviceSize;
use crate::args::param::Size;
use crate::args::view::{AsView, View};

/// A loop's condition and options, for [`Graph::repeat`](crate::Graph::repeat).
///
/// A count or a [`DeviceSize`] converts to a loop of that many trips.
///
/// ```
/// # use kerngraph::*;
/// # let device = Device::reference();
/// # let (field, next) = (device.zeros::<f64>(64)?, device.zeros::<f64>(64)?);
/// # let (change, sweeps) = (device.zeros::<f64>(1)?, device.zeros::<u64>(1)?);
/// let jacobi = Loop::do_while(change.gt(1e-9))
///     .max_trips(10_000)
///     .rotate(&[&field, &next])
///     .count_into(&sweeps);
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Loop(pub(crate) Box<describe::Loop>);

impl Loop {
    /// Runs this many trips.
    pub fn times(count: impl Into<Size>) -> Self {
        Self(Box::default()).max_trips(count)
    }

    /// Tests the condition before each trip.
    pub fn while_(condition: impl Into<Condition>) -> Self {
        Self(Box::new(describe::Loop {
            condition: Some(condition.into().0),
            ..describe::Loop::default()
        }))
    }

    /// Runs a first trip, and tests the condition before each further one.
    pub fn do_while(condition: impl Into<Condition>) -> Self {
        let mut this = Self::while_(condition);
        this.0.test_last = true;
        this
    }

    /// Ends it after this many trips at the latest, which is no error. With 0, even a do-while runs
    /// none. If it has several limits, the least holds.
    pub fn max_trips(mut self, limit: impl Into<Size>) -> Self {
        let limit = limit.into();
        self.0.limit = Some(
            self.0
                .limit
                .map_or(limit.clone(), |earlier| limit.min(Size(earlier)))
                .0,
        );
        self
    }

    /// Tunes it for about this many trips, until runs have shown how many it takes.
    pub fn expect_trips(mut self, trips: u64) -> Self {
        self.0.expected = Some(trips);
        self
    }

    /// After each trip, each of these buffers holds what the next one held, and the last what the
    /// first held. Two swap, and `[previous, current, next]` move on by one step in time.
    ///
    /// No trip copies anything: the steps are given other addresses. If the loop ends with the
    /// buffers out of place, one pass over them puts that right, so later steps, later runs and the
    /// host find the current contents under the first name.
    ///
    /// The buffers have one length and do not overlap. A loop can have up to 8 rotations of up to 8.
    pub fn rotate<T>(mut self, buffers: &[&View<T>]) -> Self {
        self.0
            .rotations
            .push(buffers.iter().map(|buffer| buffer.0.clone()).collect());
        self
    }

    /// When it ends, writes the number of trips that it ran to this element.
    pub fn count_into(mut self, count: &impl AsView<u64>) -> Self {
        self.0.count_into = Some(count.as_view().0.clone());
        self
    }

    /// When it ends, writes 1 to this element if it would have gone on but for its limit, or else 0.
    pub fn hit_limit_into(mut self, hit: &impl AsView<u32>) -> Self {
        self.0.hit_limit_into = Some(hit.as_view().0.clone());
        self
    }
}

impl<S: Into<Size>> From<S> for Loop {
    fn from(count: S) -> Self {
        Self::times(count)
    }
}

impl From<DeviceSize> for Loop {
    fn from(trips: DeviceSize) -> Self {
        let mut this = Self::times(Size(trips.0.greatest()));
        this.0.trips = Some(trips.0);
        this
    }
}
