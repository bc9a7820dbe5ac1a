//! What has been measured of a device's clock and of its launches.

use std::sync::OnceLock;
use std::time::Duration;

use kerngraph_plan::cost::LaunchCosts;

/// Each part is measured when it is first needed.
#[derive(Debug, Default)]
pub(crate) struct Calibration {
    pub clock: OnceLock<Clock>,
    pub launches: OnceLock<Launches>,
    pub costs: OnceLock<LaunchCosts>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Clock {
    /// The least step of the clock that timers read.
    pub resolution: Duration,
    /// How much later a region begins for having a mark that is a kernel of its own.
    pub mark_cost: Duration,
    /// What an empty kernel reads in a timed chain.
    pub gap: Duration,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Launches {
    /// What an empty kernel reads in a timed chain.
    pub gap: Duration,
    /// `None` on the reference device.
    pub stream: Option<OnStream>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct OnStream {
    /// For each of a chain of empty kernels.
    pub launch: Duration,
    /// To launch one and wait for it.
    pub round_trip: Duration,
}
