//! The size of a launch.

use kerngraph_plan::size::Operator;
use kerngraph_plan::{describe, size, step};

use crate::args::param::Size;
use crate::args::view::AsView;
use crate::element::{Integer, type_of};

/// The size of a [grid](Shape::blocks_from) or the trips of a [loop](crate::Loop), read from one
/// element each time that the launch or the loop begins.
///
/// With zero, nothing runs. A value below zero or above the maximum runs nothing either, and ends the
/// run with an error of kind [`InvalidInput`](crate::ErrorKind::InvalidInput) that names the step.
/// Other runs of the executable that are in flight then report it too, since their loops stop.
///
/// ```
/// # use kerngraph::*;
/// # let queued = Device::reference().zeros::<u32>(1)?;
/// let one_thread_each = Shape::linear_from(DeviceSize::new(&queued, 100_000));
/// let one_trip_each = Loop::from(DeviceSize::new(&queued, 100_000));
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct DeviceSize(pub(crate) describe::DeviceSize);

impl DeviceSize {
    /// The value of this element, which is at most `maximum`.
    pub fn new<T: Integer>(element: &impl AsView<T>, maximum: impl Into<Size>) -> Self {
        Self(describe::DeviceSize {
            element: element.as_view().0.clone(),
            ty: type_of::<T>(),
            most: maximum.into().0,
            divisor: size::Size::ONE,
        })
    }

    /// The quotient, rounded up.
    pub fn div_ceil(mut self, divisor: impl Into<Size>) -> Self {
        self.0.divisor = self.0.divisor.apply(Operator::Mul, &divisor.into().0);
        self
    }
}

/// The sides of a grid or a block: one [`Size`], or a tuple of two or three.
#[derive(Clone, Debug)]
pub struct Extent([size::Size; 3]);

impl<X: Into<Size>> From<X> for Extent {
    fn from(x: X) -> Self {
        (x, 1, 1).into()
    }
}

impl<X: Into<Size>, Y: Into<Size>> From<(X, Y)> for Extent {
    fn from((x, y): (X, Y)) -> Self {
        (x, y, 1).into()
    }
}

impl<X: Into<Size>, Y: Into<Size>, Z: Into<Size>> From<(X, Y, Z)> for Extent {
    fn from((x, y, z): (X, Y, Z)) -> Self {
        Self([x.into().0, y.into().0, z.into().0])
    }
}

/// How a kernel is launched. A grid of no blocks does nothing.
///
/// The opt-ins for more than 48 KiB of shared memory and for clusters of more than 8 are made for you.
#[derive(Clone, Debug)]
#[must_use]
pub struct Shape(
    pub(crate) step::Shape,
    pub(crate) Option<Box<describe::DeviceSize>>,
);

// It holds its element's memory, and never looks inside that.
impl std::panic::UnwindSafe for Shape {}
impl std::panic::RefUnwindSafe for Shape {}

impl Shape {
    /// A grid of this many blocks, each of this many threads.
    ///
    /// A kernel that was compiled for one size of block also takes 1 for that size. The grid counts
    /// blocks even for `__block_size__`, where `<<<...>>>` counts clusters.
    pub fn blocks(grid: impl Into<Extent>, threads: impl Into<Extent>) -> Self {
        let (grid, block) = (grid.into().0, threads.into().0);
        let shape = step::Shape {
            grid,
            block,
            shared_bytes: size::Size::ZERO,
            cluster: None,
            cooperative: false,
        };
        Self(shape, None)
    }

    /// A grid of one dimension, whose blocks are counted on the device.
    ///
    /// The kernel finds that count in `gridDim.x`. It must have PTX, and be launched neither in
    /// clusters nor cooperatively. Each block between the count and the maximum costs about as much as an
    /// empty one.
    pub fn blocks_from(grid: DeviceSize, threads: impl Into<Extent>) -> Self {
        let greatest = Self::blocks(Size(grid.0.greatest()), threads);
        Self(greatest.0, Some(Box::new(grid.0)))
    }

    /// [`linear`](Self::linear) for threads that are counted on the device. See
    /// [`blocks_from`](Self::blocks_from).
    pub fn linear_from(threads: DeviceSize) -> Self {
        Self::blocks_from(threads.div_ceil(256), 256)
    }

    /// A grid of this many clusters, each with these sides in blocks of this many threads.
    ///
    /// ```
    /// # use kerngraph::Shape;
    /// let by_clusters = Shape::clusters(33, [4, 1, 1], 256);
    /// let the_same = Shape::blocks(132, 256).in_clusters([4, 1, 1]);
    /// ```
    pub fn clusters(grid: impl Into<Extent>, blocks: [u32; 3], threads: impl Into<Extent>) -> Self {
        let clusters = grid.into().0;
        let grid = Extent([0, 1, 2].map(|axis| clusters[axis].times(blocks[axis])));
        Self::blocks(grid, threads).in_clusters(blocks)
    }

    /// At least this many threads, in blocks of 256. The kernel must leave the extra ones idle.
    pub fn linear(threads: impl Into<Size>) -> Self {
        Self::blocks(threads.into().div_ceil(256), 256)
    }

    /// One thread.
    pub fn single() -> Self {
        Self::blocks(1, 1)
    }

    /// Gives each block this much dynamic shared memory.
    pub fn shared_bytes(mut self, bytes: impl Into<Size>) -> Self {
        self.0.shared_bytes = bytes.into().0;
        self
    }

    /// Groups the blocks into clusters with these sides, which must divide the grid's. A kernel
    /// compiled with `__cluster_dims__` does not need this.
    pub fn in_clusters(mut self, blocks: [u32; 3]) -> Self {
        self.0.cluster = Some(blocks);
        self
    }

    /// Makes all blocks resident at once, as a grid barrier needs.
    pub fn cooperative(mut self) -> Self {
        self.0.cooperative = true;
        self
    }
}
