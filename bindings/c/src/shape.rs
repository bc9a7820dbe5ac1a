//! The size of a launch.

use kerngraph::{DeviceSize, Shape, Size};

use crate::buffer::kg_buffer;
use crate::handle::{get, make};
use crate::pointer::{choice, known_flags, null, read_sized};
use crate::size::{kg_size, size};
use crate::status::{Result, invalid, kg_site, kg_status};
use crate::types::{typed, wrong_type};

/// The grid counts blocks.
pub const KG_GRID_BLOCKS: u32 = 0;
/// The grid counts clusters.
pub const KG_GRID_CLUSTERS: u32 = 1;
/// The grid counts threads, and is rounded up to whole blocks.
pub const KG_GRID_THREADS: u32 = 2;

/// All blocks are resident at once, as a grid barrier needs.
pub const KG_SHAPE_COOPERATIVE: u64 = 1;

/// How a kernel is launched. Start from `kg_blocks` or `kg_linear`. The opt-ins for much shared
/// memory and for large clusters are made for you.
#[repr(C)]
#[derive(Debug)]
pub struct kg_shape {
    struct_size: usize,
    grid: [kg_size; 3],
    /// In threads.
    block: [kg_size; 3],
    /// Dynamic shared memory for each block.
    shared_bytes: kg_size,
    /// In blocks. All 0 for no clusters, or for the kernel's `__cluster_dims__`.
    cluster: [u32; 3],
    /// A `KG_GRID_` constant.
    grid_unit: u32,
    /// `KG_SHAPE_` bits.
    flags: u64,
    /// Null, or what takes the place of `grid`: one side, in blocks or in threads. The kernel must have
    /// PTX, and be launched neither in clusters nor cooperatively.
    device_grid: *mut kg_device_size,
}

/// The size of a grid or the trips of a loop, read from one element each time that either begins.
#[derive(Debug)]
pub struct kg_device_size(pub(crate) DeviceSize);

/// One integer element, divided by `divisor` and rounded up. With zero, nothing runs. An element below
/// zero or above `maximum` ends the run with `KG_INVALID_INPUT`.
#[unsafe(no_mangle)]
pub extern "C" fn kg_device_size_new_at(
    at: kg_site,
    element: *mut kg_buffer,
    maximum: kg_size,
    divisor: kg_size,
    out: Option<&mut *mut kg_device_size>,
) -> kg_status {
    make(at, out, || {
        let (element, maximum) = (get(element, "element")?, size(maximum, "maximum")?);
        let whole =
            typed!(integer element.ty, T => DeviceSize::new(&element.view.cast::<T>(), maximum))
                .ok_or_else(|| wrong_type("element", element.ty, "an integer"))?;
        Ok(kg_device_size(whole.div_ceil(size(divisor, "divisor")?)))
    })
}

#[derive(Clone, Copy)]
enum Unit {
    Blocks,
    Clusters,
    Threads,
}

fn sides([x, y, z]: [kg_size; 3], name: &str) -> Result<(Size, Size, Size)> {
    Ok((size(x, name)?, size(y, name)?, size(z, name)?))
}

/// # Safety
/// As for [`read_sized`].
pub(crate) unsafe fn shape(theirs: *const kg_shape) -> Result<Shape> {
    if theirs.is_null() {
        return Err(null("shape", "one from `kg_blocks` or `kg_linear`"));
    }
    // SAFETY: the caller vouches for the struct.
    let theirs = unsafe { read_sized(theirs, "shape") }?;
    known_flags(theirs.flags, KG_SHAPE_COOPERATIVE, "shape->flags")?;
    let (grid, block) = (
        sides(theirs.grid, "shape->grid")?,
        sides(theirs.block, "shape->block")?,
    );
    let cluster = Some(theirs.cluster).filter(|&sides| sides != [0; 3]);
    let units = [
        (KG_GRID_BLOCKS, Unit::Blocks),
        (KG_GRID_CLUSTERS, Unit::Clusters),
        (KG_GRID_THREADS, Unit::Threads),
    ];
    let shape = match (choice(&units, theirs.grid_unit, "KG_GRID_BLOCKS")?, cluster) {
        (unit, _) if !theirs.device_grid.is_null() => {
            let grid = get(theirs.device_grid, "shape->device_grid")?.0.clone();
            match unit {
                Unit::Blocks => Shape::blocks_from(grid, block),
                Unit::Threads => Shape::blocks_from(grid.div_ceil(block.0.clone()), block),
                Unit::Clusters => {
                    return Err(invalid(
                        "`shape->device_grid` cannot count clusters: count blocks or threads",
                    ));
                }
            }
        }
        (Unit::Blocks, _) => Shape::blocks(grid, block),
        (Unit::Clusters, Some(cluster)) => Shape::clusters(grid, cluster, block),
        (Unit::Clusters, None) => {
            return Err(invalid(
                "the grid counts clusters of no size: set `shape->cluster`",
            ));
        }
        (Unit::Threads, _) => {
            let (x, y, z) = block.clone();
            Shape::blocks(
                (grid.0.div_ceil(x), grid.1.div_ceil(y), grid.2.div_ceil(z)),
                block,
            )
        }
    };
    let shape = shape.shared_bytes(size(theirs.shared_bytes, "shape->shared_bytes")?);
    let shape = cluster.into_iter().fold(shape, Shape::in_clusters);
    Ok(match theirs.flags & KG_SHAPE_COOPERATIVE {
        0 => shape,
        _ => shape.cooperative(),
    })
}
