//! Copies and fills as launches, in the shape of the kernels beside them.
//!
//! Each thread moves the element of its own number, and then those a whole grid further on. So a fill
//! and an element-wise kernel on elements of the same width touch each byte from the same thread.

use std::sync::Arc;

use crate::limits::ALIGN;
use crate::program::{Layout, RootKind, Span};
use crate::size::Size;
use crate::step::{Arg, Launch, LaunchSource, Operand, Shape, Transfer, TransferInput};
use crate::target::{Kernel, Space};
use crate::value::Type;

/// A transfer joins a kernel only if that has a thread for at least one in so many of its elements.
const ELEMENTS_A_THREAD: u64 = 4;
/// The threads of a transfer that runs as one block.
const BLOCK: u64 = 256;

/// Kernels of ours that can be fused with the user's.
#[derive(Debug)]
pub struct OwnKernels {
    /// They take the destination, the source and the bytes. The elements of the first have 1 byte, and
    /// those of each other twice as many as the one before.
    pub copies: [Arc<dyn Kernel>; 5],
    /// The same, with the value of an element in place of the source.
    pub fills: [Arc<dyn Kernel>; 4],
    /// `(count, work, factor)` adds `*count * factor` to `*work`.
    pub add_work: Arc<dyn Kernel>,
}

/// A launch of one of the kernels above, which is right in any shape of one dimension.
#[derive(Clone)]
pub(crate) struct Reshapable {
    launch: Launch<Span>,
    elements: u64,
}

impl Reshapable {
    /// The ways of doing a transfer, the likeliest to suit a neighbour first.
    pub fn all(layout: &Layout, own: &OwnKernels, transfer: &Arc<Transfer<Span>>) -> Vec<Self> {
        let to = &transfer.to;
        let (kernels, input, widths, from) = match &transfer.from {
            TransferInput::Fill(value) => {
                let width = u64::from(value.ty().bytes);
                (&own.fills[..], Arg::Scalar(value.clone()), vec![width], to)
            }
            TransferInput::Copy(from) => {
                let widest = alignment(layout, &to.at).min(alignment(layout, &from.at));
                let widths = [4, 8, 16, 2, 1].into_iter().filter(|&it| it <= widest);
                let input = Arg::Pointer(from.clone());
                (&own.copies[..], input, widths.collect(), from)
            }
        };
        let is_on_device = |span: &Span| layout.space(span.root) == Space::Device;
        if !(layout.options.transfer_kernels && is_on_device(&to.at) && is_on_device(&from.at)) {
            return Vec::new();
        }
        let bytes = Arg::Scalar(Operand::Size(to.at.bytes.clone(), Type::U64));
        let of_width = |width: u64| Self {
            launch: Launch {
                kernel: kernels[width.ilog2() as usize].clone(),
                shape: one_block(1),
                args: vec![Arg::Pointer(to.clone()), input.clone(), bytes.clone()],
                indirect: transfer.indirect.clone(),
                source: LaunchSource::Transfer(transfer.clone()),
            },
            elements: to.at.max_bytes() / width,
        };
        widths.into_iter().map(of_width).collect()
    }

    /// A lifted copy or fill. The runtime has given it a thread for each element if it is small.
    pub fn of_lifted(layout: &Layout, launch: &Launch<Span>) -> Option<Self> {
        launch.kernel.facts().element_bytes?;
        let shape = launch.shape.map(|size| layout.max_value(size));
        Some(Self {
            launch: launch.clone(),
            elements: shape.blocks() * shape.threads(),
        })
    }

    /// The launch in the shape of a neighbour's, or as a block of its own beside one of one block.
    pub fn beside(&self, layout: &Layout, neighbour: &Shape) -> Option<Launch<Span>> {
        let shape = match neighbour.grid == [Size::ONE; 3] {
            true => one_block(self.elements.clamp(1, BLOCK)),
            false => Shape {
                shared_bytes: Size::ZERO,
                ..neighbour.clone()
            },
        };
        let largest = shape.map(|size| layout.max_value(size));
        let threads = largest.blocks().saturating_mul(largest.threads());
        let is_linear = largest.grid[1..] == [1, 1] && largest.block[1..] == [1, 1];
        (is_linear && self.elements.div_ceil(ELEMENTS_A_THREAD) <= threads).then(|| Launch {
            shape,
            ..self.launch.clone()
        })
    }

    /// The launch as one block, if it is small enough for that.
    pub fn in_one_block(&self, layout: &Layout) -> Option<Launch<Span>> {
        self.beside(layout, &one_block(1))
    }
}

pub(crate) fn one_block(threads: u64) -> Shape {
    Shape {
        grid: [Size::ONE; 3],
        block: [Size::of(threads), Size::ONE, Size::ONE],
        shared_bytes: Size::ZERO,
        cluster: None,
        cooperative: false,
    }
}

/// A power of two that divides a span's address and its length, whatever the inputs are.
fn alignment(layout: &Layout, span: &Span) -> u64 {
    let root = layout.root(span.root);
    let of_root = match &root.kind {
        RootKind::Buffer(memory) => memory.facts().align,
        RootKind::Slot { .. } => root.align,
        _ => ALIGN,
    };
    let sizes = span.offset.constant().zip(span.bytes.constant());
    sizes.map_or(1, |(offset, bytes)| {
        1 << (of_root | offset as u64 | bytes as u64 | 16).trailing_zeros()
    })
}
