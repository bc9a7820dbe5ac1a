//! What launches, guards and conditional nodes cost on a device. All times are microseconds.
//!
//! The planner does not know how long a kernel's own work takes, and need not: that is the same in
//! every plan. It compares only what the plans add to it.

use std::ops::{Add, Mul};

use crate::program::Statement;
use crate::step::Step;
use crate::target::Target;

/// A guard adds this share of a launch to a small kernel that runs.
const GUARD_SHARE_OF_LAUNCH: f64 = 0.14;
/// A guard adds this share of the cost of a skipped block to each block of a large grid that runs.
const GUARD_SHARE_OF_BLOCK: f64 = 0.07;
/// A grid is disabled, and not guarded, if skipping its blocks would take as long as so many launches.
const DISABLED_LAUNCHES: f64 = 4.0;
/// No plain graph has been seen to launch its kernels in less than this share of the usual time.
const LEAST_SHARE: f64 = 0.85;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct LaunchCosts {
    /// An empty kernel after an ordinary edge.
    pub launch: f64,
    /// An empty kernel after a programmatic edge.
    pub dependent_launch: f64,
    /// Each block of a kernel that returns at once.
    pub block: f64,
    /// One round of a while node, or one more launch from the host, with the latch.
    pub round: f64,
    /// A conditional node that is not entered, or the host's first wait.
    pub entry: f64,
}

/// What guards cost some kernels.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct GuardCost {
    /// The time that the kernels take when they are skipped.
    pub skip: f64,
    /// The time that the guards add when the kernels run.
    pub run: f64,
}

impl LaunchCosts {
    /// The costs that were measured on an H100. Fewer multiprocessors start blocks more slowly.
    pub fn estimate(target: &Target) -> Self {
        let slowdown = 132.0 / f64::from(target.multiprocessors.clamp(1, 132));
        Self {
            launch: 1.05,
            dependent_launch: 0.7,
            block: 0.0006 * slowdown,
            round: 4.9,
            entry: 4.5,
        }
    }

    /// The cost of a guard on one kernel. `is_large` is as [`Target::is_large_grid`] has it.
    pub fn guard(&self, blocks: u64, is_large: bool, waits: bool) -> GuardCost {
        let blocks = self.block * blocks as f64;
        let launch = if waits {
            self.dependent_launch
        } else {
            self.launch
        };
        GuardCost {
            skip: launch + blocks,
            run: GUARD_SHARE_OF_LAUNCH * self.launch
                + f64::from(is_large) * GUARD_SHARE_OF_BLOCK * blocks,
        }
    }

    /// Whether a guard would take longer to skip so many blocks than a few kernels take to launch.
    pub fn is_cheaper_disabled(&self, blocks: u64) -> bool {
        self.block * blocks as f64 > DISABLED_LAUNCHES * self.launch
    }

    /// The cost of the kernel that stores a flag for a large grid at the start of a region.
    pub fn flag_kernel(&self) -> GuardCost {
        GuardCost {
            skip: self.dependent_launch,
            run: self.dependent_launch,
        }
    }

    /// The least time in which a plain graph could run these statements one after another, if its
    /// kernels were empty. It leaves out the arms of branches, and the loops whose count is not known.
    pub fn least_time(&self, statements: &[Statement]) -> f64 {
        let time = |statement: &Statement| match statement {
            Statement::Step(_, Step::Host(_) | Step::Library(_)) => 0.0,
            Statement::Step(..) => LEAST_SHARE * self.launch,
            Statement::Branch(_) => LEAST_SHARE * self.entry,
            Statement::Loop(l) => l
                .known_trips()
                .map_or(0.0, |trips| trips as f64 * self.least_time(&l.body)),
            Statement::StartTimer(_) | Statement::EndTimer(_) => 0.0,
        };
        statements.iter().map(time).sum()
    }

    /// The same for one trip of a while node, which has no latch in a plain graph.
    pub fn least_trip_time(&self, body: &[Statement]) -> f64 {
        LEAST_SHARE * (self.round - self.launch - self.dependent_launch).max(0.0)
            + self.least_time(body)
    }
}

impl Add for GuardCost {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            skip: self.skip + other.skip,
            run: self.run + other.run,
        }
    }
}

impl Mul<u64> for GuardCost {
    type Output = Self;

    fn mul(self, times: u64) -> Self {
        Self {
            skip: self.skip * times as f64,
            run: self.run * times as f64,
        }
    }
}
