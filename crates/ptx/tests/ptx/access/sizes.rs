//! Private kernels must be proved so at real sizes, which are too large for the emulator.

use fastrand::Rng;
use kerngraph_ptx::Module;

use super::oracle::{A, B, SharingLevel, analysis, footprint_with, launch, level};
use super::python::{cupy_launch, numba_launch};
use super::{CORPUS, CUPY, NUMBA};

#[test]
fn private_kernels_are_proved_private_at_random_sizes() {
    let modules = [&CORPUS, CUPY, NUMBA].map(|text| Module::parse(text).unwrap());
    let mut failures = Vec::new();
    for seed in crate::fuzz::rounds(30) {
        let mut random = Rng::with_seed(seed);
        let mut size = || {
            let bits = random.u32(2..12);
            random.u32(2..1 << bits)
        };
        let (rows, columns, blocks, padding) = (size(), size(), size(), size());
        let (n, width) = (
            rows * columns,
            random.choice([32, 96, 128, 256, 1024]).unwrap(),
        );
        let covering = |count: u32| [[count.div_ceil(width), 1, 1], [width, 1, 1]];
        let few = [[blocks, 1, 1], [width, 1, 1]];
        let plane = [[columns.div_ceil(32), rows.div_ceil(8), 1], [32, 8, 1]];
        let mut check = |module: usize, name: &str, launch| {
            let found = footprint_with(&analysis(&modules[module], name), &launch, &|_| None);
            if level(&found, &found) != SharingLevel::Thread {
                failures.push(format!(
                    "{seed}: {name} {module}, {rows} by {columns}, {:?} {width}",
                    launch.grid
                ));
            }
        };

        let sizes = [n as i32, columns as i32];
        let cases = [
            ("divided divided_by_7 four vector warp_sum", covering(n)),
            ("warp_rows", covering(32 * rows)),
            ("transposed", covering(columns * columns)),
            ("rows columns chunks countdown", covering(rows)),
            (
                "stride_signed stride_long divided_twice tiles block_rows",
                [[blocks.min(500), 1, 1], few[1]],
            ),
            ("plane", plane),
            (
                "plane_stride",
                [[1 + blocks % 7, 1 + blocks % 13, 1], plane[1]],
            ),
        ];
        for (names, shape) in cases {
            names
                .split(' ')
                .for_each(|name| check(0, name, launch(shape, [A, B], sizes)));
        }
        let side = 2 + columns % 500;
        let volume = [[side.div_ceil(8), side.div_ceil(8), 9], [8, 8, 4]];
        check(
            0,
            "volume",
            launch(volume, [A, B], [35 * side * side, side].map(|it| it as i32)),
        );

        let [rows, columns, padding] = [rows, columns, padding].map(u64::from);
        for strides in [
            [4 * (columns + padding), 4],
            [4, 4 * rows],
            [8 * columns, 8],
        ] {
            for shape in [few, covering(n)] {
                check(
                    1,
                    "strided",
                    cupy_launch(shape, [A, B], &[rows, columns], &strides),
                );
            }
        }
        check(
            2,
            "strided",
            numba_launch(few, [A, B], &[rows * columns], &[8]),
        );
        check(
            2,
            "rows",
            numba_launch(
                covering(rows as u32),
                [A, B],
                &[rows, columns],
                &[4 * columns, 4],
            ),
        );
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}
