//! The records that only a profile has. Times are nanoseconds of the monotonic clock.

use serde::Deserialize;

use crate::record::{Graph, Handle};

/// A call of the driver that has succeeded.
#[derive(Debug, Deserialize)]
pub struct TimedCall {
    pub began: u64,
    pub ended: u64,
    /// The recorder's own time on this thread so far.
    pub overhead: u64,
    /// The activities that the call causes have this number too.
    pub correlation: u32,
    pub act: Act,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Act {
    BeginCapture,
    EndCapture,
    AddNode,
    /// `id` is the executable's number in activities, or 0.
    Instantiate {
        exec: Handle,
        id: u32,
        graph: Graph,
    },
    Update(Handle),
    SetNode(Handle),
    Destroy(Handle),
    Launch(Handle),
    /// A kernel, a copy or a memset outside any graph.
    Queue,
    Wait,
}

/// One execution of a kernel, a copy or a memset.
#[derive(Clone, Copy, Debug, Deserialize)]
pub struct Activity {
    pub start: u64,
    pub time: u64,
    /// It is 0 in the body of a conditional node.
    pub correlation: u32,
    /// The executable's number, or 0 outside graphs.
    pub exec: u32,
    pub node: u32,
    pub work: DeviceWork,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum DeviceWork {
    /// The number of its symbol.
    Kernel(u64),
    /// Its bytes, and CUPTI's kinds of memory for its source and its destination.
    Copy(u64, u8, u8),
    Memset,
}

const PAGEABLE: u8 = 1;
const PINNED: u8 = 2;
/// A copy of this size takes less time than its call does.
const SMALL_COPY: u64 = 64 << 10;
const FLAG: u64 = 64;

impl Activity {
    pub fn end(&self) -> u64 {
        self.start.saturating_add(self.time)
    }
}

impl DeviceWork {
    pub fn is_small_pageable_copy(self) -> bool {
        matches!(
            self,
            Self::Copy(..=SMALL_COPY, PAGEABLE, _) | Self::Copy(..=SMALL_COPY, _, PAGEABLE)
        )
    }

    /// Whether it copies no more than a few numbers to the host.
    pub fn fetches_a_flag(self) -> bool {
        matches!(self, Self::Copy(..=FLAG, _, PAGEABLE | PINNED))
    }

    /// The same work with no size, so that copies of many sizes are one kind.
    pub fn kind(self) -> Self {
        match self {
            Self::Copy(_, from, to) => Self::Copy(0, from, to),
            work => work,
        }
    }

    /// What a copy or a memset is called.
    pub fn transfer_name(self) -> &'static str {
        match self {
            Self::Copy(_, PAGEABLE, _) => "copy from pageable memory",
            Self::Copy(_, _, PAGEABLE) => "copy to pageable memory",
            Self::Copy(_, PINNED, _) => "copy from pinned memory",
            Self::Copy(_, _, PINNED) => "copy to pinned memory",
            Self::Copy(..) => "copy",
            _ => "memset",
        }
    }
}
