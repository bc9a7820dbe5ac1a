//! The size of a launch.

use kerngraph_plan::{size, step};

use crate::args::param::Size;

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
pub struct Shape(pub(crate) step::Shape);

impl Shape {
    /// A grid of this many blocks, each of this many threads.
    ///
    /// A kernel that was compiled for one size of block also takes 1 for that size. The grid counts
    /// blocks even for `__block_size__`, where `<<<...>>>` counts clusters.
    pub fn blocks(grid: impl Into<Extent>, threads: impl Into<Extent>) -> Self {
        let (grid, block) = (grid.into().0, threads.into().0);
        Self(step::Shape {
            grid,
            block,
            shared_bytes: size::Size::ZERO,
            cluster: None,
            cooperative: false,
        })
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
