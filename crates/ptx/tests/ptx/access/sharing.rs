//! Kernels as people write them, with the sharing that they must be found to have.

use kerngraph_emulator::Launch;
use kerngraph_ptx::Module;
use kerngraph_ptx::access::Sharing;

use super::CORPUS;
use super::oracle::SharingLevel::{self, Block, Disjoint, Grid, Thread};
use super::oracle::{
    A, B, C, CheckedModule, analysis, footprint, footprint_with, launch, level, one_byte,
};

pub type GridAndBlock = [[u32; 3]; 2];

pub const LINE: GridAndBlock = [[5, 1, 1], [64, 1, 1]];
pub const PLANE: GridAndBlock = [[3, 4, 1], [8, 4, 1]];
const VOLUME: GridAndBlock = [[3, 3, 2], [4, 4, 2]];

/// Checks pairs of launches against the emulator, and reports every answer that is not as expected.
pub struct ExpectedSharing<'a> {
    module: CheckedModule<'a>,
    failures: Vec<String>,
}

impl<'a> ExpectedSharing<'a> {
    pub fn new(text: &'a str) -> Self {
        let (module, failures) = (CheckedModule::new(text), Vec::new());
        Self { module, failures }
    }

    pub fn pair(&mut self, kernels: [(&str, &Launch); 2], expected: SharingLevel) {
        let [a, b] = kernels.map(|(name, launch)| self.module.observe(name, launch));
        assert!(a.is_complete && b.is_complete, "{kernels:?}");
        let found = a.compare(&b);
        if found != [expected; 2] {
            let names = kernels.map(|it| (it.0, it.1.args.get(2)));
            self.failures.push(format!(
                "{names:?}: claimed and observed {found:?}, expected {expected:?}"
            ));
        }
    }

    pub fn repeated(&mut self, name: &str, launch: &Launch, expected: SharingLevel) {
        self.pair([(name, launch); 2], expected);
    }

    pub fn finish(self) {
        assert!(self.failures.is_empty(), "{}", self.failures.join("\n"));
    }
}

const STRIDED: [&str; 6] = [
    "stride",
    "stride_unsigned",
    "stride_wide",
    "stride_long",
    "stride_signed",
    "stride_unrolled",
];

#[test]
fn private_kernels_are_proved_private() {
    let mut check = ExpectedSharing::new(&CORPUS);
    let simple = "plain unchecked wide branches either four vector divided divided_by_7 first_thread \
        block_sum warp_sum stride_groups loaded_limit";
    for name in simple.split_whitespace() {
        check.repeated(name, &launch(LINE, [A, B], [300, 10]), Thread);
    }
    for (n, m) in [(300, 1), (1000, 3), (2000, 8), (2900, 11)] {
        let several = [
            "rows",
            "columns",
            "chunks",
            "tiles",
            "block_rows",
            "warp_rows",
            "countdown",
            "transposed",
        ];
        for name in several.into_iter().chain(STRIDED) {
            check.repeated(name, &launch(LINE, [A, B], [n, m]), Thread);
        }
    }
    check.repeated("block_rows", &launch(LINE, [A, B], [0, 200]), Thread);
    check.repeated("plane", &launch(PLANE, [A, A], [21 * 14, 21]), Thread);
    check.repeated(
        "plane_stride",
        &launch(PLANE, [A, A], [53 * 37, 53]),
        Thread,
    );
    check.repeated("unchecked_plane", &launch(PLANE, [A, A], [0, 24]), Thread);
    check.repeated("volume", &launch(VOLUME, [A, A], [300, 10]), Thread);
    check.finish();
}

#[test]
fn kernels_that_only_look_private_are_not() {
    let mut check = ExpectedSharing::new(&CORPUS);
    let shared = "wrapped truncated overflowing overlapping block_step scattered atomic";
    for name in shared.split_whitespace() {
        check.repeated(name, &launch(LINE, [A, B], [300, 10]), Grid);
    }
    check.repeated("overflowing", &launch(LINE, [A, B], [0, 1 << 24]), Grid);
    check.repeated("halved", &launch(LINE, [A, B], [0, 0]), Block);
    check.repeated("unchecked_plane", &launch(PLANE, [A, B], [0, 23]), Grid);
    check.repeated("plain", &launch(PLANE, [A, B], [300, 0]), Grid);
    check.repeated(
        "plain",
        &launch([[5, 1, 1], [32, 2, 1]], [A, B], [300, 0]),
        Block,
    );
    // The arguments overlap.
    check.repeated("plain", &launch(LINE, [A, A], [300, 0]), Thread);
    check.repeated("plain", &launch(LINE, [A, A + 4], [300, 0]), Grid);
    check.repeated("plain", &launch(LINE, [A, A + 4 * 299], [300, 0]), Grid);
    check.repeated("plain", &launch(LINE, [A, A + 4 * 300], [300, 0]), Thread);
    check.finish();
}

#[test]
fn a_consumer_shares_with_its_producer_as_its_indices_say() {
    let mut check = ExpectedSharing::new(&CORPUS);
    let (producer, consumer) = (
        launch(LINE, [B, C], [300, 10]),
        launch(LINE, [A, B], [300, 10]),
    );
    let cases = [
        ("plain wide unchecked cached", Thread),
        ("block_reversed neighbour", Block),
        (
            "shifted reversed gathered rotated clamped narrow broadcast four vector",
            Grid,
        ),
    ];
    for (names, expected) in cases {
        for name in names.split(' ') {
            check.pair([("plain", &producer), (name, &consumer)], expected);
        }
    }
    check.pair(
        [
            ("plain", &launch(LINE, [C, B], [300, 0])),
            ("gathered", &consumer),
        ],
        Disjoint,
    );
    check.pair([("four", &producer), ("vector", &consumer)], Thread);
    let (producer, consumer) = (
        launch(LINE, [B, C], [2900, 10]),
        launch(LINE, [A, B], [2900, 10]),
    );
    for name in STRIDED {
        check.pair([("plain", &producer), (name, &consumer)], Thread);
        check.pair([("stride_signed", &producer), (name, &consumer)], Thread);
        check.pair([("rows", &producer), (name, &consumer)], Grid);
    }
    check.pair([("rows", &producer), ("chunks", &consumer)], Thread);
    check.pair([("rows", &producer), ("countdown", &consumer)], Grid);
    check.finish();
}

#[test]
fn large_launches_are_private_and_end_where_their_arrays_do() {
    let module = Module::parse(&CORPUS).unwrap();
    let (n, mut failures) = (100_000_100, Vec::new());
    let strided = STRIDED.map(|name| (name, [[1056, 1, 1], [256, 1, 1]]));
    let others = [
        "plain",
        "wide",
        "sine",
        "four",
        "rows",
        "columns",
        "countdown",
    ];
    let others = others.map(|name| (name, [[400_000, 1, 1], [256, 1, 1]]));
    let shaped = [
        ("chunks", [[4000, 1, 1], [256, 1, 1]]),
        ("tiles", [[4000, 1, 1], [256, 1, 1]]),
        ("plane", [[4, 62_501, 1], [32, 16, 1]]),
        ("plane_stride", [[2, 70, 1], [16, 16, 1]]),
    ];
    for (name, shape) in strided.into_iter().chain(others).chain(shaped) {
        let launch = launch(shape, [A, B], [n, 100]);
        let found = footprint_with(&analysis(&module, name), &launch, &|_| None);
        let touches = |address| found.conflicts(&one_byte(&launch, [[0; 3]; 2], address, true));
        let end = A + 4 * n as u64;
        let answers = (level(&found, &found), [A - 1, A, end - 1, end].map(touches));
        if answers != (Thread, [false, true, true, false]) {
            failures.push((name, answers));
        }
    }
    assert_eq!(failures, []);
}

#[test]
fn an_index_that_wraps_at_32_bits_is_shared() {
    let module = Module::parse(&CORPUS).unwrap();
    let sharing = |name, blocks, n| {
        let launch = launch([[blocks, 1, 1], [1024, 1, 1]], [A, B], [n, 0]);
        let found = footprint_with(&analysis(&module, name), &launch, &|_| None);
        level(&found, &found)
    };
    assert_eq!(sharing("unchecked", 1 << 22, 0), Thread);
    assert_eq!(sharing("unchecked", (1 << 22) + 1, 0), Grid);
    assert_eq!(sharing("plain", (1 << 22) + 1, 1000), Grid);
    assert_eq!(sharing("wide", (1 << 22) + 1, 1000), Thread);
    // The last step passes the limit of the type, and lands on another thread's elements.
    assert_eq!(sharing("stride_unsigned", 3, -2), Grid);
    assert_eq!(sharing("stride_unsigned", 3, i32::MAX), Thread);
    assert_eq!(sharing("stride", 3, i32::MAX), Grid);
}

#[test]
fn a_refusal_names_both_accesses() {
    let module = Module::parse(&CORPUS).unwrap();
    let of =
        |name, pointers| footprint(&analysis(&module, name), &launch(LINE, pointers, [300, 10]));
    let producer = of("plain", [B, C]);
    for (name, is_understood) in [("shifted", true), ("gathered", false)] {
        let consumer = of(name, [A, B]);
        for is_swapped in [false, true] {
            let sharing = if is_swapped {
                consumer.sharing(&producer)
            } else {
                producer.sharing(&consumer)
            };
            let Sharing::CrossBlock {
                first,
                second,
                understood,
            } = sharing
            else {
                panic!("{name}: {sharing:?}");
            };
            let [write, read] = if is_swapped {
                [second, first]
            } else {
                [first, second]
            };
            assert_eq!(
                [&write.instruction, &read.instruction],
                ["st.global.f32", "ld.global.f32"]
            );
            assert_eq!(understood, is_understood);
            let source = include_str!("../../corpus/access.cu");
            let line = 1 + source
                .lines()
                .position(|it| it.starts_with(&format!("KERNEL({name})")))
                .unwrap();
            assert!(
                read.to_string().ends_with(&format!("access.cu:{line}")),
                "{read}"
            );
        }
    }
}

#[test]
fn cached_reads_of_written_bytes_are_found_for_any_shapes() {
    let module = Module::parse(&CORPUS).unwrap();
    let of = |name, shape, pointers| {
        footprint(&analysis(&module, name), &launch(shape, pointers, [300, 1]))
    };
    let (producer, other_shape) = (of("plain", LINE, [B, C]), [[2, 1, 1], [256, 1, 1]]);
    let cached = of("cached", other_shape, [A, B]);
    assert_eq!(
        cached.cached_read_of(&producer).unwrap().instruction,
        "ld.global.nc.f32"
    );
    assert_eq!(producer.cached_read_of(&cached), None);
    assert_eq!(of("plain", LINE, [A, B]).cached_read_of(&producer), None);
    assert_eq!(of("cached", LINE, [A, C]).cached_read_of(&producer), None);
    assert_eq!(
        of("cached", LINE, [A, B + 1200]).cached_read_of(&producer),
        None
    );
    assert!(cached.conflicts(&producer) && !of("cached", other_shape, [A, C]).conflicts(&producer));
    assert_eq!(level(&cached, &producer), Grid);
    // No address is given for `weights`, so it may be anywhere.
    let constant = of("variables", LINE, [A, A]).cached_read_of(&producer);
    assert_eq!(constant.unwrap().instruction, "ld.const.f32");
}

#[test]
fn what_is_not_understood_covers_its_allocation_or_everything() {
    let module = Module::parse(&CORPUS).unwrap();
    let of = |name, shape, pointers| {
        footprint(&analysis(&module, name), &launch(shape, pointers, [300, 1]))
    };
    let elsewhere = of("plain", LINE, [C, C]);
    for (name, beside) in [
        ("called", Disjoint),
        ("spilled", Disjoint),
        ("scattered", Disjoint),
        ("chased", Grid),
    ] {
        let found = of(name, LINE, [A, B]);
        assert_eq!(
            [level(&found, &found), level(&found, &elsewhere)],
            [Grid, beside],
            "{name}"
        );
        let unbounded = footprint_with(
            &analysis(&module, name),
            &launch(LINE, [A, B], [300, 1]),
            &|_| None,
        );
        assert!(
            unbounded.conflicts(&of("plain", LINE, [A + (1 << 31), C])),
            "{name}"
        );
        for (block, expected) in [(64, Block), (1, Thread)] {
            let found = of(name, [[1, 1, 1], [block, 1, 1]], [A, B]);
            assert_eq!(level(&found, &found), expected, "{name}");
        }
    }
}

#[test]
fn a_variable_is_at_its_address() {
    let module = Module::parse(&CORPUS).unwrap();
    let of =
        |name, pointers| footprint(&analysis(&module, name), &launch(LINE, pointers, [300, 1]));
    // `totals` is at C.
    let found = of("global_only", [A, B]);
    let readers = [B, C, C + 4].map(|input| level(&found, &of("plain", [A, input])));
    assert_eq!(readers, [Disjoint, Thread, Grid]);
}
