//! Which launches can share one grid and one block.

use kerngraph_ptx::fuse::Fusable;

use crate::ids::OriginId;
use crate::pass::Context;
use crate::program::Span;
use crate::reason::NotFused;
use crate::size::Size;
use crate::step::{Launch, Shape};

/// The shape that some launches have together. Launches of one block can differ in their blocks: the
/// smaller ones then run on the first threads.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Geometry {
    pub grid: [Size; 3],
    pub block: [u32; 3],
    /// Some member cannot run on a part of a block.
    is_block_fixed: bool,
    /// With more threads than this, some member would have too few registers.
    most_threads: u32,
    shared_bytes: u32,
}

impl Geometry {
    /// That of nothing, which any launches of one block can join.
    pub const ONE_THREAD: Self = Self {
        grid: [Size::ONE; 3],
        block: [1; 3],
        is_block_fixed: false,
        most_threads: u32::MAX,
        shared_bytes: 0,
    };

    /// That of a launch, if it can be part of a fused kernel.
    pub fn of(cx: Context<'_>, origin: OriginId, launch: &Launch<Span>) -> Result<Self, NotFused> {
        let (facts, shape) = (launch.kernel.facts(), &launch.shape);
        cx.variant(launch)
            .map_err(|why| NotFused::NoVariant(origin, why))?;
        let fusable = fusable(origin, launch)?;
        let constant = |size: &Size| {
            (size.constant().and_then(|it| u32::try_from(it).ok()))
                .ok_or(NotFused::VariableBlock(origin))
        };
        if shape.cooperative || shape.cluster.or(facts.required_cluster).is_some() {
            return Err(NotFused::CooperativeOrCluster(origin));
        }
        let [x, y, z] = shape.block.each_ref().map(constant);
        // Launch bounds promise a small block, and do not show that a larger one would hurt.
        let is_light = facts.registers.is_none_or(|registers| registers <= 64);
        let geometry = Self {
            grid: shape.grid.clone(),
            block: [x?, y?, z?],
            is_block_fixed: fusable.needs_whole_block,
            most_threads: if is_light {
                u32::MAX
            } else {
                facts.max_threads
            },
            shared_bytes: constant(&shape.shared_bytes)?,
        };
        (fusable.fits(geometry.block, geometry.block))
            .map_err(|why| NotFused::Kernel(origin, why))?;
        match &fusable.one_block_only {
            Some(why) if !geometry.is_one_block() => Err(NotFused::Kernel(origin, why.clone())),
            _ => Ok(geometry),
        }
    }

    pub fn is_one_block(&self) -> bool {
        self.grid == [Size::ONE; 3]
    }

    pub fn threads(&self) -> u32 {
        self.block.iter().product()
    }

    /// That of both, if they have one.
    pub fn join(&self, other: &Self) -> Option<Self> {
        let order = |it: &Self| (it.threads(), it.is_block_fixed);
        let (larger, smaller) = match order(other) > order(self) {
            true => (other, self),
            false => (self, other),
        };
        let most_threads = self.most_threads.min(other.most_threads);
        let fits = self.block == other.block
            || self.is_one_block() && !smaller.is_block_fixed && larger.threads() <= most_threads;
        (self.grid == other.grid && fits).then(|| Self {
            is_block_fixed: self.is_block_fixed || other.is_block_fixed,
            most_threads,
            shared_bytes: self.shared_bytes.max(other.shared_bytes),
            ..larger.clone()
        })
    }

    pub fn shape(&self) -> Shape {
        Shape {
            grid: self.grid.clone(),
            block: self.block.map(Size::of),
            shared_bytes: Size::of(self.shared_bytes),
            cluster: None,
            cooperative: false,
        }
    }
}

pub(crate) fn fusable(origin: OriginId, launch: &Launch<Span>) -> Result<&Fusable, NotFused> {
    let no_ptx = || NotFused::NoVariant(origin, crate::reason::NoVariant::NoPtx);
    let ptx = launch.kernel.facts().ptx.as_ref().ok_or_else(no_ptx)?;
    (ptx.fusable()).map_err(|why| NotFused::Kernel(origin, why.clone()))
}
