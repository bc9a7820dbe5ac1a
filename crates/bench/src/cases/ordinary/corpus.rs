//! The ordinary graphs: each is a kernel, a grid and a structure.

use std::fmt;

use super::kernels::{KERNELS, WorkKernel};

/// The trips of the runs of a loop whose count varies.
const VARYING: &[u32] = &[3, 17, 1, 9, 30, 2, 12, 6];

/// What is built from the work kernel. Every number of kernels is even, so that the result ends in
/// the field where it began. A loop's runs take the numbers of `trips` in turn.
#[derive(Clone, Copy)]
pub enum Structure {
    Chain {
        kernels: u32,
    },
    /// Each decision is over two kernels, and half of them are false. Their number is a multiple of 4.
    Branches {
        decisions: u32,
    },
    /// A body is the work kernels, and then a kernel that tests.
    Loop {
        kernels: u32,
        trips: &'static [u32],
    },
    /// A body is one work kernel and the test, and the two fields swap after each trip. Each number of
    /// trips is even.
    RotatingLoop {
        trips: &'static [u32],
    },
}

#[derive(Clone, Copy)]
pub struct Ordinary {
    pub kernel: &'static WorkKernel,
    pub blocks: u32,
    pub structure: Structure,
    /// kerngraph gets the baseline's own `__global__` functions, and not their source.
    pub is_from_nvcc: bool,
}

impl Structure {
    /// The trips of the runs of one cycle, after which they repeat. With no loop, a cycle is one run.
    pub fn schedule(self) -> &'static [u32] {
        match self {
            Self::Chain { .. } | Self::Branches { .. } => &[1],
            Self::Loop { trips, .. } | Self::RotatingLoop { trips } => trips,
        }
    }

    /// How many work kernels run in a cycle.
    pub fn kernels_a_cycle(self) -> u32 {
        let each = match self {
            Self::Chain { kernels } | Self::Loop { kernels, .. } => kernels,
            Self::Branches { decisions } => decisions,
            Self::RotatingLoop { .. } => 1,
        };
        each * self.schedule().iter().sum::<u32>()
    }
}

impl Ordinary {
    /// `kernel` is the name of one of [`KERNELS`].
    pub fn new(kernel: &str, blocks: u32, structure: Structure) -> Self {
        let known = KERNELS.iter().find(|known| known.name == kernel);
        Self {
            kernel: known.expect("the corpus names only its own kernels"),
            blocks,
            structure,
            is_from_nvcc: false,
        }
    }
}

pub fn corpus() -> Vec<Ordinary> {
    let chain = |kernels| Structure::Chain { kernels };
    let branches = |decisions| Structure::Branches { decisions };
    let looped = |kernels, trips| Structure::Loop { kernels, trips };
    let rotating = |trips| Structure::RotatingLoop { trips };
    let crossed = KERNELS.iter().flat_map(|kernel| {
        let [small, medium, large] = kernel.grids;
        [
            (small, chain(100)),
            (medium, chain(100)),
            (large, chain(10)),
            (medium, branches(20)),
            (large, branches(8)),
            (small, looped(2, &[50])),
            (large, looped(2, &[8])),
            (medium, looped(2, VARYING)),
        ]
        .map(|(blocks, structure)| (kernel.name, blocks, structure))
    });
    let others = [
        ("elementwise", 128, looped(100, &[8])),
        ("stencil_2d", 512, looped(250, &[3])),
        ("bias_add", 64, looped(150, &[1, 3, 2])),
        ("block_mean", 1, looped(200, &[1, 4])),
        ("stencil_3d", 512, looped(20, &[4, 1, 15, 7])),
        ("sparse_sweep", 4096, looped(2, VARYING)),
        // Between small and large, guards and conditional nodes cost about the same.
        ("elementwise", 8192, looped(2, VARYING)),
        ("elementwise", 16_384, looped(2, VARYING)),
        ("elementwise", 32_768, looped(2, VARYING)),
        ("elementwise", 8192, looped(2, &[1, 3, 2])),
        ("elementwise", 8192, branches(20)),
        ("elementwise", 16_384, branches(20)),
        ("stencil_2d", 16_384, rotating(&[2, 20, 6, 12])),
        ("stencil_2d", 65_536, rotating(&[2, 20, 6, 12])),
        ("stencil_2d", 64, rotating(&[200])),
        ("stencil_2d", 4096, rotating(&[100])),
        ("stencil_2d", 32_768, rotating(&[2, 20, 6, 12])),
        ("stencil_2d", 262_144, rotating(&[16])),
    ];
    let from_nvcc = KERNELS
        .iter()
        .zip([looped(2, VARYING), chain(100)].into_iter().cycle());
    let from_nvcc = from_nvcc.map(|(kernel, structure)| Ordinary {
        is_from_nvcc: true,
        ..Ordinary::new(kernel.name, kernel.grids[1], structure)
    });
    crossed
        .chain(others)
        .map(|(kernel, blocks, structure)| Ordinary::new(kernel, blocks, structure))
        .chain(from_nvcc)
        .collect()
}

/// Its name, such as `stencil_2d/4096/loop-2x30`: kernel, blocks, and structure.
impl fmt::Display for Ordinary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let trips = match self.structure.schedule() {
            [steady] => steady.to_string(),
            counts if counts.iter().all(|&trips| trips <= 4) => "few".into(),
            _ => "varying".into(),
        };
        let structure = match self.structure {
            Structure::Chain { kernels } => format!("chain-{kernels}"),
            Structure::Branches { decisions } => format!("branches-{decisions}"),
            Structure::Loop { kernels, .. } => format!("loop-{kernels}x{trips}"),
            Structure::RotatingLoop { .. } => format!("rotating-1x{trips}"),
        };
        let origin = if self.is_from_nvcc { "/nvcc" } else { "" };
        write!(
            f,
            "{}/{}/{structure}{origin}",
            self.kernel.name, self.blocks
        )
    }
}
