//! Which nodes the driver accepts inside a child graph or the body of a conditional node.
//!
//! A node must suit every place that encloses it: a child graph inside a conditional body is bound
//! by the rules of both.

use std::fmt;

use crate::features::Feature;
use crate::reason::NotDisabled;

/// A node of a native CUDA graph, told apart as finely as the rules need.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum NodeKind {
    Empty,
    /// With or without clusters and programmatic edges.
    Kernel,
    CooperativeKernel,
    Memset,
    /// Both ends are device or pinned memory.
    Copy,
    /// An end is pageable host memory.
    PageableCopy,
    Host,
    EventRecord,
    EventWait,
    /// A write of a value, or a wait for one.
    MemoryOperation,
    /// A signal of an external semaphore, or a wait for one.
    Semaphore,
    Allocation,
    Free,
    ChildGraph,
    Conditional,
    /// A kind that is newer than this code. It is admitted nowhere.
    Unknown,
}

/// Where one graph lies inside another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Place {
    /// A child graph that the driver copies into its parent.
    ClonedChild,
    /// A child graph that is given to its parent.
    MovedChild,
    ConditionalBody,
}

impl Place {
    /// Whether a driver of this CUDA version has such a place at all.
    pub fn exists(self, driver: (u32, u32)) -> bool {
        match self {
            Self::ClonedChild => true,
            Self::MovedChild => Feature::MovedChildGraphs.is_in(driver),
            Self::ConditionalBody => Feature::ConditionalNodesDeclared.is_in(driver),
        }
    }

    /// Whether a driver of this CUDA version accepts `node` here.
    pub fn admits(self, node: NodeKind, driver: (u32, u32)) -> bool {
        use NodeKind as N;
        self.exists(driver)
            && match node {
                N::Empty | N::Kernel | N::Memset | N::Copy | N::ChildGraph => true,
                N::CooperativeKernel => {
                    self != Self::ConditionalBody
                        || Feature::CooperativeKernelsInBodies.is_in(driver)
                }
                N::PageableCopy
                | N::Host
                | N::EventRecord
                | N::EventWait
                | N::MemoryOperation
                | N::Semaphore => self != Self::ConditionalBody,
                N::Allocation | N::Free => self == Self::MovedChild,
                N::Conditional => self == Self::ConditionalBody,
                N::Unknown => false,
            }
    }
}

/// With its article: "an allocation node".
impl NodeKind {
    /// Whether a kernel can keep a node of this kind from doing anything.
    pub(crate) fn can_be_disabled(self) -> Result<(), NotDisabled> {
        match self {
            Self::Kernel | Self::Empty => Ok(()),
            _ => Err(NotDisabled::Holds(self)),
        }
    }
}

impl fmt::Display for NodeKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Empty => "an empty node",
            Self::Kernel => "a kernel node",
            Self::CooperativeKernel => "a cooperative kernel node",
            Self::Memset => "a memset node",
            Self::Copy => "a copy node",
            Self::PageableCopy => "a copy to or from pageable host memory",
            Self::Host => "a host node",
            Self::EventRecord => "an event record node",
            Self::EventWait => "an event wait node",
            Self::MemoryOperation => "a node that writes or waits for a value",
            Self::Semaphore => "an external semaphore node",
            Self::Allocation => "an allocation node",
            Self::Free => "a free node",
            Self::ChildGraph => "a child graph node",
            Self::Conditional => "a conditional node",
            Self::Unknown => "a kind of node that kerngraph does not know",
        })
    }
}

/// With its article: "a cloned child graph".
impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::ClonedChild => "a cloned child graph",
            Self::MovedChild => "a moved child graph",
            Self::ConditionalBody => "a conditional body",
        })
    }
}

#[cfg(test)]
mod tests {
    use super::{NodeKind as N, Place::*};

    #[test]
    fn the_rules_are_those_measured_on_cuda_13() {
        let measured = [
            (N::Kernel, [true, true, true]),
            (N::CooperativeKernel, [true, true, true]),
            (N::Copy, [true, true, true]),
            (N::Host, [true, true, false]),
            (N::EventRecord, [true, true, false]),
            (N::MemoryOperation, [true, true, false]),
            (N::PageableCopy, [true, true, false]),
            (N::Allocation, [false, true, false]),
            (N::Free, [false, true, false]),
            (N::Conditional, [false, false, true]),
        ];
        for (node, accepted) in measured {
            let places = [ClonedChild, MovedChild, ConditionalBody];
            assert_eq!(
                places.map(|at| at.admits(node, (13, 0))),
                accepted,
                "{node}"
            );
        }
    }

    #[test]
    fn older_drivers_admit_less() {
        assert!(MovedChild.admits(N::Allocation, (12, 9)));
        assert!(!MovedChild.admits(N::Kernel, (12, 8)));
        assert!(ConditionalBody.admits(N::CooperativeKernel, (12, 6)));
        assert!(!ConditionalBody.admits(N::CooperativeKernel, (12, 5)));
        assert!(!ConditionalBody.admits(N::Kernel, (12, 2)));
        assert!(ClonedChild.admits(N::Host, (11, 4)));
    }
}
