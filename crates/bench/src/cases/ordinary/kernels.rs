//! How each kernel of `cuda/ordinary_kernels.cu` is launched on a grid of a given size.

/// A launch of a work kernel. Its arguments are the two fields, then the tables, then the sizes.
pub struct Launch {
    pub grid: [u32; 3],
    pub block: [u32; 3],
    /// The length of each field.
    pub elements: u32,
    /// Arrays that it only reads, as the bits of their elements.
    pub tables: Vec<Vec<u32>>,
    pub sizes: Vec<i32>,
}

pub struct WorkKernel {
    pub name: &'static str,
    /// The blocks of a small, a medium and a large grid. Each is a power of two.
    pub grids: [u32; 3],
    pub launch: fn(blocks: u32) -> Launch,
}

macro_rules! kernels {
    ($($name:ident $grids:expr,)*) => {
        [$(WorkKernel { name: stringify!($name), grids: $grids, launch: $name }),*]
    };
}

pub static KERNELS: [WorkKernel; 10] = kernels! {
    elementwise    [1, 1024, 262_144],
    bias_add       [1, 64, 4096],
    rms_mix        [8, 128, 4096],
    grid_stride    [1, 512, 4096],
    stencil_2d     [16, 4096, 262_144],
    stencil_3d     [8, 512, 32_768],
    block_mean     [1, 256, 32_768],
    tiled_product  [4, 256, 16_384],
    sparse_sweep   [4, 256, 4096],
    many_registers [1, 128, 2048],
};

fn linear(blocks: u32, threads: u32, elements_a_thread: u32) -> Launch {
    Launch {
        grid: [blocks, 1, 1],
        block: [threads, 1, 1],
        elements: blocks * threads * elements_a_thread,
        tables: Vec::new(),
        sizes: Vec::new(),
    }
}

/// The same, for a kernel that is told the length.
fn with_length(mut launch: Launch) -> Launch {
    launch.sizes.push(launch.elements as i32);
    launch
}

/// A thread for each point of a box with this many dimensions, whose sides the kernel is told.
fn points(blocks: u32, block: [u32; 3], dimensions: usize) -> Launch {
    let mut grid = [1; 3];
    (0..blocks.ilog2() as usize).for_each(|doubling| grid[doubling % dimensions] *= 2);
    let side = |axis: usize| (grid[axis] * block[axis]) as i32;
    Launch {
        grid,
        block,
        sizes: (0..dimensions).map(side).collect(),
        ..linear(blocks, block.iter().product(), 1)
    }
}

fn elementwise(blocks: u32) -> Launch {
    with_length(linear(blocks, 256, 1))
}

fn bias_add(blocks: u32) -> Launch {
    Launch {
        tables: vec![vec![1_f32.to_bits(); 4096]],
        ..linear(blocks, 128, 32)
    }
}

fn rms_mix(blocks: u32) -> Launch {
    linear(blocks, 256, 16)
}

fn grid_stride(blocks: u32) -> Launch {
    with_length(linear(blocks, 256, 8))
}

fn stencil_2d(blocks: u32) -> Launch {
    points(blocks, [32, 8, 1], 2)
}

fn stencil_3d(blocks: u32) -> Launch {
    points(blocks, [32, 4, 2], 3)
}

fn block_mean(blocks: u32) -> Launch {
    linear(blocks, 256, 1)
}

fn tiled_product(blocks: u32) -> Launch {
    const SIDE: u32 = 64;
    // A half on the diagonal, and the other half spread over each column.
    let weight = |at: u32| f32::from(at / SIDE == at % SIDE) / 2.0 + 0.5 / SIDE as f32;
    Launch {
        grid: [blocks / (SIDE / 16), SIDE / 16, 1],
        block: [16, 16, 1],
        tables: vec![(0..SIDE * SIDE).map(|at| weight(at).to_bits()).collect()],
        sizes: vec![SIDE as i32],
        ..linear(blocks, 256, 1)
    }
}

/// Rows have 2, 4 or 8 entries, at random places in a band.
fn sparse_sweep(blocks: u32) -> Launch {
    let (rows, mut rng) = (blocks * 256, fastrand::Rng::with_seed(1));
    let (mut starts, mut columns, mut values) = (vec![0], Vec::new(), Vec::new());
    for row in 0..rows {
        let entries: u32 = 2 << rng.u32(..3);
        columns.extend((0..entries).map(|_| (row + rng.u32(..2048)) % rows));
        values.resize(columns.len(), (1.0 / entries as f32).to_bits());
        starts.push(columns.len() as u32);
    }
    Launch {
        tables: vec![starts, columns, values],
        ..elementwise(blocks)
    }
}

fn many_registers(blocks: u32) -> Launch {
    linear(blocks, 128, 96)
}
