//! What kernels are found to read and write through, whatever their arguments.

use kerngraph_ptx::Module;
use kerngraph_ptx::access::{Analysis, Site};

use super::oracle::{A, B, C, SharingLevel, analysis, footprint, launch, level};
use super::{CORPUS, CUPY, NUMBA, TRITON};

/// The uses as words such as `0+8:rw`. A question mark stands for untraced accesses.
fn summary(analysis: &Analysis) -> String {
    let uses = analysis.uses();
    let word = |name: &str, read: &Option<Site>, written: &Option<Site>| {
        let [r, w] =
            [(read, "r"), (written, "w")].map(|(site, it)| site.as_ref().map_or("", |_| it));
        format!("{name}:{r}{w}")
    };
    let pointers = uses.pointers.iter().map(|it| match it.offset {
        0 => word(&it.param.to_string(), &it.read, &it.written),
        offset => word(&format!("{}+{offset}", it.param), &it.read, &it.written),
    });
    let variables = uses
        .variables
        .iter()
        .map(|it| word(&it.symbol, &it.read, &it.written));
    let untraced =
        Some(word("?", &uses.untraced_read, &uses.untraced_write)).filter(|it| it != "?:");
    let shared = uses.uses_dynamic_shared.then(|| "dynamic".to_owned());
    Vec::from_iter(pointers.chain(variables).chain(untraced).chain(shared)).join(" ")
}

fn expect(text: &str, cases: &[(&str, &str)]) {
    let module = Module::parse(text).unwrap();
    let found = cases
        .iter()
        .map(|&(name, expected)| (name, summary(&analysis(&module, name)), expected));
    assert_eq!(Vec::from_iter(found.filter(|it| it.1 != it.2)), []);
}

#[test]
fn compiled_kernels_use_what_their_source_says() {
    expect(
        &CORPUS,
        &[
            ("plain", "0:w 1:r"),
            ("stride_signed", "0:rw 1:r"),
            ("either", "0:w 1:r"),
            ("block_sum", "0:w 1:r"),
            (
                "sine",
                "0:w 1:r __cudart_i2opi_d:r __cudart_i2opi_f:r __cudart_sin_cos_coeffs:r",
            ),
            ("scattered", "0:w 1:r"),
            ("atomic", "0:rw 1:r"),
            ("in_struct", "0+8:r 0+16:w"),
            ("for_each", "1+8:r 1+16:rw"),
            ("in_table", "0:w 0+8:w 0+16:w 0+24:w"),
            ("called", "0:w 1:r"),
            ("spilled", "0:w 1:w"),
            ("chased", "1:r ?:w"),
            ("printing", "0:w 1:r ?:r"),
            ("dynamic", "0:w 1:r dynamic"),
            ("variables", "totals:rw weights:r"),
        ],
    );
    expect(
        TRITON,
        &[("vectors", "0:w 1:r"), ("row_sum", "0:w 1:r dynamic")],
    );
    expect(
        NUMBA,
        &[
            ("previous", "4:w 11:r"),
            ("strided", "4:w 11:r"),
            ("rows", "4:w 13:r"),
        ],
    );
    expect(
        CUPY,
        &[
            ("flat", "0:w 1:r"),
            ("flat_wide", "0:w 1:r"),
            ("strided", "0:w 1:r"),
        ],
    );
}

#[test]
fn pointers_in_structs_have_footprints_that_ignore_the_other_members() {
    let module = Module::parse(&CORPUS).unwrap();
    let words = |name, param| {
        let analysis = analysis(&module, name);
        Vec::from_iter(
            (0..32)
                .step_by(4)
                .filter(|&offset| analysis.depends_on(param, offset)),
        )
    };
    assert_eq!(words("in_struct", 0), [0, 8, 12, 16, 20]);
    assert_eq!(words("for_each", 1), [8, 12, 16, 20]);
    // `m` is only an exponent, though the code for that has branches.
    assert_eq!([words("sine", 2), words("sine", 3)], [vec![0], vec![]]);

    let of = |name, args: &[&[u64]]| {
        let mut launch = launch([[4, 1, 1], [64, 1, 1]], [0; 2], [0; 2]);
        launch.args = Vec::from_iter(
            args.iter()
                .map(|it| it.iter().flat_map(|it| it.to_le_bytes()).collect()),
        );
        footprint(&analysis(&module, name), &launch)
    };
    let producer = of("in_struct", &[&[200, C, B]]);
    assert_eq!(producer, of("in_struct", &[&[200 + (7 << 32), C, B]]));
    assert_eq!(
        level(&producer, &of("for_each", &[&[999], &[0, B, A]])),
        SharingLevel::Thread
    );
    assert_eq!(
        level(&producer, &of("for_each", &[&[999], &[0, B + 4, A]])),
        SharingLevel::Grid
    );
    // The arguments are missing.
    assert_eq!(level(&producer, &of("for_each", &[])), SharingLevel::Grid);
}

#[test]
fn pointers_that_take_unusual_routes_are_followed_or_untraced() {
    let cases = [
        ("st.u32 [%a], 0;", "0:w"),
        (
            "selp.b64 %c, %a, %b, %p; red.global.add.u32 [%c], 1;",
            "0:rw 1:rw",
        ),
        (
            "mov.b64 %c, %a; @%p mov.b64 %c, %b; st.u32 [%c], 0;",
            "0:w 1:w",
        ),
        ("selp.b64 %c, %a, 4096, %p; st.u32 [%c], 0;", "0:w ?:w"),
        (
            "sub.s64 %c, %b, %a; add.s64 %c, %a, %c; st.u32 [%c], 0;",
            "0:w 1:w",
        ),
        ("and.b64 %c, %b, -16; ld.u32 %r, [%c];", "1:r"),
        (
            "shr.u64 %c, %a, 4; shl.b64 %c, %c, 4; st.u32 [%c], 0;",
            "?:w",
        ),
        (
            "mov.b64 {%r, %s}, %a; mov.b64 %c, {%r, %s}; st.u32 [%c], 0;",
            "?:w",
        ),
        ("st.global.u32 [4096], 0;", "?:w"),
        (
            "st.shared.u64 [tile], %a; ld.shared.u64 %c, [tile]; st.u32 [%c], 0;",
            "?:w",
        ),
        ("cvta.shared.u64 %c, tile; st.u32 [%c], 0;", ""),
        (
            "cvta.shared.u64 %c, tile; @%p mov.b64 %c, %b; st.u32 [%c], 0;",
            "1:w",
        ),
        (
            "cvta.local.u64 %c, stack; st.u64 [%c], %b; ld.local.u64 %c, [stack]; st.u32 [%c], 0;",
            "1:w",
        ),
        (
            "st.local.u64 [stack], %a; st.local.v2.u32 [stack], {%r, %s}; ld.local.u64 %c, [stack]; st.u32 [%c], 0;",
            "0:w ?:w",
        ),
        ("call (%c), second, (%a, %b); st.u32 [%c], 0;", "1:w"),
        ("call descend, (%a, %b);", "0:w 1:w"),
        ("call outside, (%a);", "?:rw"),
        ("kind: .callprototype _ (); call %a, kind;", "?:rw"),
        (
            "cp.async.ca.shared.global [tile], [%b], 4; cp.async.wait_all;",
            "1:r",
        ),
        (
            "cp.async.bulk.global.shared::cta.bulk_group [%a], [tile], 16;",
            "?:rw",
        ),
        (
            "wmma.store.d.sync.aligned.row.m16n16k16.f16 [%a], {%r, %r, %r, %r};",
            "0:w",
        ),
        ("tex.1d.v4.s32.s32 {%r, %s, %r, %s}, [%a, {%r}];", "?:r"),
        ("prefetch.global.L2 [%a];", ""),
        ("frobnicate.u32 %r, %s;", "?:rw"),
        ("ld.global.novel.u32 %r, [%a];", "?:rw"),
        ("bra nowhere;", "?:rw"),
    ];
    let mut text = ".version 8.0 .target sm_90 .address_size 64
        .extern .func outside(.reg .b64 a);
        .func (.reg .b64 c) second(.reg .b64 a, .reg .b64 b) { mov.b64 c, b; }
        .func descend(.reg .b64 a, .reg .b64 b) { st.u32 [a], 0; call descend, (b, a); }"
        .to_owned();
    let names = Vec::from_iter((0..cases.len()).map(|at| format!("k{at}")));
    for (name, (body, _)) in names.iter().zip(cases) {
        text += &format!(
            ".entry {name}(.param .u64 a, .param .u64 b) {{
                .reg .b64 %a, %b, %c; .reg .b32 %r, %s; .reg .pred %p; .shared .b64 tile[4]; .local .b64 stack[4];
                ld.param.u64 %a, [a]; ld.param.u64 %b, [b]; {body}
            }}"
        );
    }
    expect(
        &text,
        &Vec::from_iter(
            names
                .iter()
                .zip(cases)
                .map(|(name, case)| (&name[..], case.1)),
        ),
    );
    assert_eq!(
        summary(&Analysis::new(&Module::parse(&text).unwrap(), 999)),
        "?:rw"
    );
}
