//! What a node of a segment does.

use std::sync::Arc;

use super::{Helper, NodeList, NodeOp, Sink};
use crate::ids::{CaptureId, NativeId};
use crate::placement::NodeKind;
use crate::program::{Layout, Span};
use crate::step::{Emit, Launch, LibraryStep, Mode, Operands, Transfer};
use crate::timer::Mark;

#[derive(Debug)]
pub enum Op {
    Launch(Arc<Launch<Span>>),
    /// A copy or a fill by a kernel of ours.
    TransferKernel(Arc<Transfer<Span>>),
    /// A copy or a fill by the driver's own kind of node.
    TransferNode(Arc<Transfer<Span>>),
    /// A kernel of ours that appends a record to the emit ring.
    Emit(Arc<Emit<Span>>),
    Helper(Box<Helper>),
    /// All the work of a library step, as one node. The expand pass replaces it by
    /// [`Captured`](Self::Captured) nodes where it can.
    ChildGraph(CaptureUse),
    Captured(Box<CapturedNode>),
    /// An empty node, which stands for many edges.
    Join,
    Conditional(Box<Conditional>),
}

/// One place where a library step's work runs.
#[derive(Clone, Debug)]
pub struct CaptureUse {
    pub id: CaptureId,
    pub step: Arc<LibraryStep<Span>>,
}

/// A clone of one node of a capture. It is taken to touch all that its step declares.
#[derive(Debug)]
pub struct CapturedNode {
    pub capture: CaptureUse,
    pub node: NativeId,
    pub kind: NodeKind,
}

/// A kernel that sets a conditional handle, and then the conditional node. They are one node here
/// because they must be in one graph. The node's edges and prologue are the kernel's.
#[derive(Debug)]
pub struct Conditional {
    pub kind: RegionKind,
    pub setter: Helper,
    pub bodies: Vec<NodeList>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RegionKind {
    /// Runs its one body if the value is not zero.
    If,
    /// Runs the body that the value selects, if there is one.
    Switch,
    While,
}

/// The blocks and threads of a kernel of ours that moves up to this many bytes, 16 at a time.
pub fn transfer_extent(bytes: u64, layout: &Layout) -> (u64, u64) {
    let chunks = bytes.div_ceil(16).max(1);
    let max_blocks = 4 * u64::from(layout.target.multiprocessors);
    (chunks.div_ceil(256).min(max_blocks), chunks.min(256))
}

impl From<Helper> for Op {
    fn from(helper: Helper) -> Self {
        Self::Helper(Box::new(helper))
    }
}

impl NodeOp for Op {
    fn device(&self) -> Option<&Op> {
        Some(self)
    }

    fn each_access(&self, visit: &mut dyn FnMut(&Span, Mode)) {
        match self {
            Self::Helper(helper) => helper.each_access(visit),
            Self::Conditional(conditional) => {
                conditional.setter.each_access(visit);
                let nodes = conditional.bodies.iter().flatten();
                nodes.for_each(|node| node.each_access(visit));
            }
            _ => self.operands().iter().for_each(|operands| {
                operands
                    .accesses()
                    .for_each(|access| visit(&access.at, access.mode))
            }),
        }
    }
}

impl Op {
    /// The operands of the user's step that it does, or does a part of.
    pub fn operands(&self) -> Option<Operands<'_, Span>> {
        match self {
            Self::Launch(launch) => Some(launch.operands()),
            Self::TransferKernel(transfer) | Self::TransferNode(transfer) => {
                Some(transfer.operands())
            }
            Self::Emit(emit) => Some(emit.operands()),
            _ => self.capture().map(|capture| capture.step.operands()),
        }
    }

    /// The capture that it runs, or runs a node of.
    pub fn capture(&self) -> Option<&CaptureUse> {
        match self {
            Self::ChildGraph(capture) => Some(capture),
            Self::Captured(captured) => Some(&captured.capture),
            _ => None,
        }
    }

    pub fn helper(&self) -> Option<&Helper> {
        match self {
            Self::Helper(helper) => Some(helper),
            _ => None,
        }
    }

    /// The helper that sets a conditional handle, if it is one or starts with one.
    pub fn setter(&self) -> Option<&Helper> {
        match self {
            Self::Conditional(conditional) => Some(&conditional.setter),
            _ => self.helper().filter(|it| matches!(it.sink(), Sink::Handle)),
        }
    }

    /// If it is an [enabler](Helper::Enable), the flag that its nodes name.
    pub fn enabler(&self) -> Option<&Span> {
        self.helper()?.enabled_flag()
    }

    pub fn mark(&self) -> Option<&Mark> {
        match self.helper()? {
            Helper::Mark(mark) => Some(mark),
            _ => None,
        }
    }

    pub fn bodies(&self) -> &[NodeList] {
        match self {
            Self::Conditional(conditional) => &conditional.bodies,
            _ => &[],
        }
    }

    pub fn bodies_mut(&mut self) -> &mut [NodeList] {
        match self {
            Self::Conditional(conditional) => &mut conditional.bodies,
            _ => &mut [],
        }
    }

    /// The most blocks, and threads in each, of the kernel that it starts with. It is `None` if that
    /// is no kernel of the user's or of ours.
    pub fn extent(&self, layout: &Layout) -> Option<(u64, u64)> {
        Some(match self {
            Self::Launch(launch) => {
                let shape = launch.shape.map(|size| layout.max_value(size));
                (shape.blocks().max(1), shape.threads())
            }
            Self::TransferKernel(transfer) => transfer_extent(transfer.to.at.max_bytes(), layout),
            Self::Emit(emit) => (1, emit.from.at.max_bytes().div_ceil(8).clamp(1, 256)),
            Self::Helper(helper) => helper.extent(layout),
            Self::Conditional(conditional) => conditional.setter.extent(layout),
            Self::TransferNode(_) | Self::ChildGraph(_) | Self::Captured(_) | Self::Join => {
                return None;
            }
        })
    }

    /// Whether it starts with a kernel that may have a [large grid](crate::Target::is_large_grid).
    pub fn is_large(&self, layout: &Layout) -> bool {
        (self.extent(layout)).is_some_and(|extent| layout.target.is_large_grid(extent))
    }

    /// Whether it is a kernel that a programmatic edge can leave. A kernel with no prologue lets its
    /// dependent start when its last block ends.
    pub fn can_lead(&self) -> bool {
        match self {
            Self::Launch(launch) => !launch.shape.cooperative,
            Self::Captured(captured) => captured.kind == NodeKind::Kernel,
            // The driver must not launch a node before its enabler has ended.
            Self::Helper(_) => self.enabler().is_none(),
            Self::TransferKernel(_) | Self::Emit(_) => true,
            Self::TransferNode(_) | Self::ChildGraph(_) | Self::Join | Self::Conditional(_) => {
                false
            }
        }
    }

    /// Whether it comes after everything else in its list, whatever it touches.
    pub fn ends_its_list(&self) -> bool {
        self.helper().is_some_and(|helper| {
            matches!(helper, Helper::Signal { .. } | Helper::Collect(_))
                || matches!(helper.sink(), Sink::Handle)
        })
    }
}
