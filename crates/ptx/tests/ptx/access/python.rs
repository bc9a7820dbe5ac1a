//! What Triton, numba and CuPy emit.

use kerngraph_emulator::Launch;

use super::oracle::SharingLevel::{Block, Grid, Thread};
use super::oracle::{A, B, C, launch};
use super::sharing::{ExpectedSharing, GridAndBlock, LINE, PLANE};
use super::{CUPY, NUMBA, TRITON};

#[test]
fn triton_kernels_are_understood() {
    let mut check = ExpectedSharing::new(TRITON);
    let line = |pointers, sizes| {
        launch([[5, 1, 1], [128, 1, 1]], pointers, sizes)
            .arg([0; 8])
            .arg([0; 8])
            .shared_bytes(16)
    };
    for (name, n) in [
        ("scale", 1200),
        ("vectors", 4800),
        ("small", 150),
        ("persistent", 9000),
        ("row_sum", 0),
    ] {
        check.repeated(name, &line([A, B], [n, 300]), Thread);
    }
    let (producer, consumer) = (line([B, C], [1200, 0]), line([A, B], [1200, 0]));
    check.pair([("scale", &producer), ("persistent", &consumer)], Thread);
    check.pair([("scale", &producer), ("vectors", &consumer)], Grid);
    // Four warps read the 32 elements that one writes.
    check.pair([("small", &producer), ("small", &consumer)], Block);
    let mut plane = line([A, A], [70 * 21, 70]);
    plane.grid = [3, 3, 1];
    check.repeated("tile", &plane, Thread);
    check.finish();
}

/// A launch with two arrays of floats and two integers, as numba passes them.
pub fn numba_launch(
    [grid, block]: GridAndBlock,
    addresses: [u64; 2],
    shape: &[u64],
    strides: &[u64],
) -> Launch {
    let array = |address| [&[0, 0, shape.iter().product(), 4, address], shape, strides].concat();
    let words = addresses
        .map(array)
        .concat()
        .into_iter()
        .map(u64::to_le_bytes);
    words
        .fold(Launch::new(grid, block), Launch::arg)
        .arg([0; 4])
        .arg([0; 4])
}

#[test]
fn numba_kernels_are_understood() {
    let (mut check, of) = (ExpectedSharing::new(NUMBA), numba_launch);
    let (producer, consumer) = (
        of(LINE, [B, C], &[300], &[4]),
        of(LINE, [A, B], &[300], &[4]),
    );
    check.pair([("each", &producer), ("each", &consumer)], Thread);
    check.pair([("each", &producer), ("strided", &consumer)], Thread);
    check.pair([("each", &producer), ("previous", &consumer)], Grid);
    for size in [1000, 2900, 20_000] {
        check.repeated("strided", &of(LINE, [A, A], &[size], &[8]), Thread);
    }
    check.repeated("strided", &of(LINE, [A, B], &[1000], &[0]), Grid);
    check.repeated("plane", &of(PLANE, [A, A], &[14, 21], &[84, 4]), Thread);
    for columns in [3, 8, 11] {
        check.repeated(
            "rows",
            &of(LINE, [A, A], &[300, columns], &[4 * columns, 4]),
            Thread,
        );
    }
    check.finish();
}

/// A launch with two `CArray`s and a `CIndexer`.
pub fn cupy_launch(
    [grid, block]: GridAndBlock,
    addresses: [u64; 2],
    shape: &[u64],
    strides: &[u64],
) -> Launch {
    let bytes =
        |parts: &[&[u64]]| Vec::from_iter(parts.concat().into_iter().flat_map(u64::to_le_bytes));
    let size = shape.iter().product();
    let arrays = addresses.map(|address| bytes(&[&[address, size], shape, strides]));
    arrays
        .iter()
        .fold(Launch::new(grid, block), Launch::arg)
        .arg(bytes(&[&[size], shape, shape]))
}

#[test]
fn cupy_kernels_are_understood() {
    let mut check = ExpectedSharing::new(CUPY);
    let of =
        |addresses, shape: &[u64], strides: &[u64]| cupy_launch(LINE, addresses, shape, strides);
    for size in [300, 2900] {
        let (producer, consumer) = (of([B, C], &[size], &[4]), of([A, B], &[size], &[4]));
        check.pair([("flat", &producer), ("flat", &consumer)], Thread);
        check.pair([("flat", &producer), ("flat_wide", &consumer)], Thread);
        for columns in [16, 21] {
            let shape = [size / columns, columns];
            check.pair(
                [
                    ("flat", &producer),
                    ("strided", &of([A, B], &shape, &[4 * columns, 4])),
                ],
                Thread,
            );
            check.repeated("strided", &of([A, A], &shape, &[200, 8]), Thread);
            check.repeated("strided", &of([A, A], &shape, &[4, 4 * shape[0]]), Thread);
            check.repeated("strided", &of([A, B], &shape, &[0, 4]), Grid);
        }
    }
    check.finish();
}
