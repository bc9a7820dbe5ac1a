//! The forms before the split, in which work for the device and for the host is still mixed.

use std::sync::Arc;

use super::{CaptureUse, Guard, Helper, NodeList, NodeOp, Op, RegionKind};
use crate::ids::OriginId;
use crate::program::Span;
use crate::step::{HostStep, Mode};

/// An element of the tree that the unroll pass makes.
#[derive(Debug)]
pub enum Item {
    Task(OriginId, Task),
    Guarded(OriginId, Box<GuardScope>),
    Region(OriginId, Box<Region<Vec<Item>>>),
}

/// Kernels that all run, or are all skipped: an arm of a branch, or one copy of a loop body.
#[derive(Debug)]
pub struct GuardScope {
    /// It is evaluated when the scope begins. Without a parent of its own, it gets the predicate of
    /// the scope around it.
    pub guard: Guard,
    /// A word in which the predicate can be stored.
    pub flag: Span,
    /// Something after the scope reads the flag, so it must be stored.
    pub flag_is_read: bool,
    pub body: Vec<Item>,
}

/// What a node does before the split.
#[derive(Debug)]
pub enum Task {
    Device(Op),
    Host(Arc<HostStep<Span>>),
    /// A library step that no segment can hold.
    Standalone(CaptureUse),
    Region(Box<Region<NodeList<Task>>>),
}

/// A branch or a loop that is not guarded.
#[derive(Debug)]
pub struct Region<Body> {
    pub kind: RegionKind,
    pub control: Control,
    pub bodies: Vec<Body>,
}

/// Who decides which body of a region runs, and how often.
#[derive(Debug)]
#[expect(
    clippy::large_enum_variant,
    reason = "it is only ever part of a boxed region"
)]
pub enum Control {
    /// A conditional node, whose handle this kernel sets.
    Device(Helper),
    /// The host, by a word of the mailbox. With `ahead`, the body does nothing once its loop has
    /// ended, so the host may launch it before it knows whether the loop goes on.
    Host { word: Span, ahead: bool },
}

impl From<Op> for Task {
    fn from(op: Op) -> Self {
        Self::Device(op)
    }
}

impl From<Helper> for Task {
    fn from(helper: Helper) -> Self {
        Self::Device(helper.into())
    }
}

impl NodeOp for Task {
    fn device(&self) -> Option<&Op> {
        match self {
            Self::Device(op) => Some(op),
            _ => None,
        }
    }

    fn each_access(&self, visit: &mut dyn FnMut(&Span, Mode)) {
        let operands = match self {
            Self::Device(op) => return op.each_access(visit),
            Self::Host(step) => step.operands(),
            Self::Standalone(capture) => capture.step.operands(),
            Self::Region(region) => {
                match &region.control {
                    Control::Device(setter) => setter.each_access(visit),
                    Control::Host { word, .. } => visit(word, Mode::Read),
                }
                return region
                    .bodies
                    .iter()
                    .flatten()
                    .for_each(|node| node.each_access(visit));
            }
        };
        operands
            .accesses()
            .for_each(|access| visit(&access.at, access.mode));
    }
}

impl Task {
    /// Whether the host must do it.
    pub fn is_on_host(&self) -> bool {
        match self {
            Self::Device(_) => false,
            Self::Host(_) | Self::Standalone(_) => true,
            Self::Region(region) => matches!(region.control, Control::Host { .. }),
        }
    }

    /// Whether it starts a timed region.
    pub fn is_timer_start(&self) -> bool {
        self.device()
            .and_then(Op::mark)
            .is_some_and(|mark| !mark.end)
    }

    /// Whether it ends a timed region.
    pub fn is_timer_end(&self) -> bool {
        self.device()
            .and_then(Op::mark)
            .is_some_and(|mark| mark.end)
    }
}
