//! No text or launch makes the analysis panic, and its time is linear in the kernel's size.

use std::time::{Duration, Instant};

use fastrand::Rng;
use kerngraph_emulator::Launch;
use kerngraph_ptx::Module;
use kerngraph_ptx::access::Analysis;

use super::oracle::{A, B, SharingLevel, footprint, launch, level};
use super::{CUPY, NUMBA, TRITON, random_ptx};
use crate::fuzz::{mutate, rounds};
use crate::toolkit::{HOPPER, LEGACY, PLAIN, VARIABLES};

const HEADER: &str = ".version 8.0 .target sm_90 .address_size 64\n";

/// A launch whose sizes and arguments are often at the limits of their types.
fn extreme_launch(random: &mut Rng, params: usize) -> Launch {
    let sizes = [0, 1, 1, 1, 7, 128, 1024, 65535, i32::MAX as u32, u32::MAX];
    let [grid, block] = [(); 2].map(|()| [(); 3].map(|()| random.choice(sizes).unwrap()));
    let values = [
        0,
        1,
        4,
        100,
        1 << 20,
        1 << 31,
        (1 << 31) - 1,
        1 << 62,
        1 << 63,
        u64::MAX,
        A,
        B,
    ];
    let mut argument =
        |_| Vec::from_iter((0..6).flat_map(|_| random.choice(values).unwrap().to_le_bytes()));
    let mut launch = Launch::new(grid, block);
    launch.args = (0..params).map(&mut argument).collect();
    launch
}

#[test]
fn mutated_text_and_extreme_launches_get_consistent_answers() {
    let (corpus, mut analysed) = ([TRITON, NUMBA, CUPY, LEGACY, VARIABLES, &PLAIN, &HOPPER], 0);
    for seed in rounds(1500) {
        let mut random = Rng::with_seed(seed);
        let original = match random.bool() {
            true => random.choice(corpus).unwrap().to_owned(),
            false => HEADER.to_owned() + &random_ptx::kernel(&mut random, "k"),
        };
        let text = (0..random.u8(..8)).fold(original, |text, _| mutate(&text, &mut random));
        let Ok(module) = Module::parse(&text) else {
            continue;
        };
        for (entry, signature) in module.entries().iter().enumerate() {
            let analysis = Analysis::new(&module, entry);
            let mut launch = extreme_launch(&mut random, signature.params.len());
            let found = footprint(&analysis, &launch);
            let is_written = level(&found, &found) != SharingLevel::Disjoint;
            assert_eq!(found.conflicts(&found), is_written, "{seed}\n{text}");
            assert!(is_written || found.cached_read_of(&found).is_none());

            for (param, bytes) in launch.args.iter_mut().enumerate() {
                let unused = bytes
                    .iter_mut()
                    .zip(0..)
                    .filter(|it| !analysis.depends_on(param, it.1));
                unused.for_each(|(byte, _)| *byte = random.u8(..));
            }
            assert_eq!(footprint(&analysis, &launch), found, "{seed}\n{text}");
            analysed += 1;
        }
    }
    assert!(analysed > 1500, "{analysed}");
}

/// The least time of a few runs.
fn time<T>(runs: usize, mut work: impl FnMut() -> T) -> Duration {
    let run = |_| {
        let start = Instant::now();
        std::hint::black_box(work());
        start.elapsed()
    };
    (0..runs).map(run).min().unwrap()
}

#[test]
fn time_is_linear_in_the_size_of_the_kernel() {
    // Each is a part to repeat, and a part to repeat after those in the opposite order.
    let shapes = [
        ("add.s64 %a, %a, 4; st.global.u32 [%a], 0;", ""),
        (
            "setp.eq.u32 %p, %r, #; @%p bra end; st.global.u32 [%a+#], 0;",
            "",
        ),
        (
            "setp.lt.u32 %p, %r, #; @%p bra L#; add.s64 %a, %a, #; L#: st.global.u8 [%a], 0;",
            "",
        ),
        (
            "L#: add.s64 %a, %a, 4; st.global.u32 [%a], 0; @%p bra L#;",
            "",
        ),
        (
            "L#: add.s64 %a, %a, 4; st.global.u32 [%a], 0;",
            "@%p bra L#;",
        ),
        (
            "@%p bra L#; st.global.u32 [%a], 0;",
            "L#: add.s64 %a, %a, 4;",
        ),
        ("{ .reg .b64 %a; st.global.u32 [%a], 0;", "}"),
        (
            "shr.u32 %r, %r, 1; mad.lo.u32 %r, %r, 3, #; mad.wide.u32 %a, %r, 4, %a; st.u32 [%a], 0;",
            "",
        ),
        (
            "setp.lt.xor.u32 %q, %r, #, %p; xor.pred %p, %p, %q; @%p st.global.u32 [%a], 0;",
            "",
        ),
        (
            "call f, (%a); st.local.u64 [s], %a; ld.local.u64 %a, [s];",
            "",
        ),
    ];
    for (first, second) in shapes {
        let [small, large] = [1000, 8000].map(|count| {
            let numbered = |part: &str, at: usize| part.replace('#', &at.to_string());
            let firsts = (0..count).map(|at| numbered(first, at));
            let body = String::from_iter(firsts.chain((0..count).rev().map(|at| numbered(second, at))));
            let text = format!(
                "{HEADER}.func f(.reg .b64 a) {{ st.u32 [a], 0; }} .entry k(.param .u64 a) {{
                    .reg .b64 %a; .reg .b32 %r; .reg .pred %p, %q; .local .b64 s;
                    ld.param.u64 %a, [a]; mov.u32 %r, %tid.x; setp.lt.u32 %p, %r, 9; {body} end: ret;
                }}"
            );
            let module = Module::parse(&text).unwrap();
            time(2, || {
                let launch = launch([[9, 1, 1], [1024, 1, 1]], [A, B], [0; 2]);
                let found = footprint(&Analysis::new(&module, 0), &launch);
                assert!(level(&found, &found) > SharingLevel::Disjoint);
            })
        });
        assert!(
            large < 24 * small + Duration::from_millis(100),
            "{first} {small:?} {large:?}"
        );
    }
}
