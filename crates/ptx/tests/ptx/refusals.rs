//! What is left alone, what may not wait, and what becomes of the header.

use kerngraph_ptx::{CannotWait, Generator, Module};

use crate::in_place::{Rewrite, Rewritten};
use crate::toolkit::{LEGACY, SEPARATE};

const HEADER: &str = ".version 7.0\n.target sm_70\n.address_size 64\n";

fn rewrite(text: &str) -> Rewritten {
    Module::parse(text).unwrap().rewrite(true)
}

/// For each kernel "waits", "guards", or the reason for which it has no variant.
fn outcomes(text: &str) -> Vec<String> {
    let variants = rewrite(text).variants.into_iter();
    variants
        .map(|variant| match variant {
            Ok(variant) if variant.waits => "waits".to_owned(),
            Ok(_) => "guards".to_owned(),
            Err(reason) => reason,
        })
        .collect()
}

#[test]
fn calls_are_followed_through_cycles_aliases_and_pointers() {
    let text = format!(
        "{HEADER}.func b(); .func alias();
        .func a() {{ call b; }} .func b() {{ call a; griddepcontrol.wait; }} .alias alias, b;
        .func quiet() {{ ret; }}
        .entry direct {{ call.uni a, (); }}
        .entry aliased {{ call alias; }}
        .entry indirect {{ proto: .callprototype _ (); call %rd1, (), proto; }}
        .entry clear {{ call quiet; /* griddepcontrol.wait; */ }}"
    );
    let used = "it already uses griddepcontrol";
    assert_eq!(outcomes(&text), [used, used, used, "waits"]);
}

#[test]
fn only_functions_that_a_waiting_variant_reaches_lose_read_only_loads() {
    let text = format!(
        "{HEADER}.func near() {{ ld.global.nc.u8 a, [b]; }} .func far() {{ ld.global.nc.u16 a, [b]; }}
        .entry k {{ call near; }} .entry t {{ call far; suld.b.1d.b32.trap a, [s, b]; }}"
    );
    assert_eq!(outcomes(&text), ["waits", "guards"]);
    let result = rewrite(&text).text;
    assert!(!result.contains("ld.global.nc.u8") && result.contains("ld.global.nc.u16"));
}

#[test]
fn a_kernel_does_not_wait_if_its_read_only_loads_could_run_ahead_of_its_stores() {
    let (load, store) = ("ld.global.nc.u32 a, [b];", "st.global.u32 [c], a;");
    for (body, expected) in [
        (format!("{load} {load} {store}"), "waits"),
        (format!("{load} {store} {load} {store}"), "guards"),
        (format!("L: {load} {store} @p bra L;"), "guards"),
        (format!("L: {load} @p bra L; {store}"), "waits"),
        (format!("{load} L: {store} @p bra.uni L;"), "waits"),
        (format!("@p bra L; {load} L: {store}"), "waits"),
        (
            format!("st.shared::cta.u32 [s], a; {load} {store}"),
            "waits",
        ),
        (format!("@p bra L; {store} ret; L: {load}"), "waits"),
        (format!("{store} @p bra L; ret; L: {load}"), "guards"),
        (format!("{store} @!p ret; {load}"), "guards"),
        (format!("red.add.u32 [c], a; {load}"), "guards"),
        (format!("L: ld.global.u32 a, [b]; {store} bra L;"), "waits"),
    ] {
        let text = format!("{HEADER}.entry k {{ {body} }}");
        assert_eq!(outcomes(&text), [expected], "{body}");
    }
}

#[test]
fn each_hazard_in_a_body_has_its_outcome() {
    for (body, expected) in [
        (".global .u32 count;", "a copy would not share"),
        (
            ".loc 1 2 3, function_name s+1, inlined_at 1 2 3 .const .u32 c;",
            "would not share",
        ),
        (
            "clusterlaunchcontrol.try_cancel.async.b128 [a], [b];",
            "clusterlaunchcontrol",
        ),
        ("cvta.global.u64 a, b; .shared .u32 s;", "waits"),
        ("ld.const.u32 a, [b];", "guards"),
        ("mov.u64 a, table;", "guards"),
    ] {
        let outcome = outcomes(&format!("{HEADER}.const .u32 table; .entry k {{ {body} }}"));
        assert!(outcome[0].ends_with(expected), "{body}: {outcome:?}");
    }
}

#[test]
fn launches_and_calls_that_leave_the_module() {
    let mut outcomes = outcomes(&SEPARATE);
    outcomes.sort();
    let unseen = "it calls `elsewhere`, which is in another module";
    assert_eq!(outcomes, [unseen, "it launches kernels itself", "waits"]);
}

#[test]
fn parameters_stay_within_the_limit_that_they_were_under() {
    for (version, bytes, fits) in [
        (8.1, 4040, true),
        (8.1, 4041, false),
        (8.1, 4096, false),
        (8.1, 4097, true),
        (8.0, 4097, false),
        (8.1, 32704, true),
        (8.1, 32705, false),
    ] {
        let text = format!(
            ".version {version:.1} .target sm_80 .address_size 64 .entry k(.param .b8 p[{bytes}]) {{}}"
        );
        assert_eq!(rewrite(&text).variants[0].is_ok(), fits, "{bytes}");
    }
}

#[test]
fn addresses_must_have_64_bits() {
    for size in ["", ".address_size 32"] {
        let text = format!(".version 7.0 .target sm_70 {size} .entry k {{}}");
        assert_eq!(
            outcomes(&text),
            ["its module does not use 64-bit addresses"]
        );
    }
}

#[test]
fn the_header_is_raised_only_as_far_as_needed() {
    let raised = ".version 7.8\n.target sm_90, texmode_independent\n";
    assert!(
        rewrite(&LEGACY.replace("sm_50", "sm_70"))
            .text
            .contains(raised)
    );
    let plain = Module::parse(LEGACY).unwrap().rewrite(false).text;
    assert!(plain.contains(".version 6.0\n.target sm_50,") && !plain.contains("griddep"));
    for header in [
        ".version 8.0 .target sm_90a",
        ".version 8.8 .target sm_100f",
    ] {
        let text = format!("{header} .address_size 64 .entry k {{}}");
        assert!(rewrite(&text).text.starts_with(&text));
    }
}

#[test]
fn a_second_target_would_undo_the_raising_of_the_first() {
    for rest in [".target sm_70 .entry k {}", ".entry k { .target sm_70 }"] {
        assert_eq!(outcomes(&format!("{HEADER}{rest}")), ["guards"]);
    }
}

/// Whether the first kernel's variant can wait.
fn wait(text: &str) -> Result<(), CannotWait> {
    let generator = Generator::new(text, true).unwrap();
    generator.support(0).unwrap().wait.clone()
}

#[test]
fn code_for_warps_that_run_in_step_keeps_its_target() {
    let module = |sm, body| {
        format!(
            ".version 6.0 .target sm_{sm} .address_size 64 .func f() {{ {body} }} .entry k {{}}"
        )
    };
    assert_eq!(wait(&module(60, "ld.shared.u32 a, [b];")), Ok(()));
    for body in ["shfl.down.b32 a, b, 1, 31;", "vote.any.pred p, q;"] {
        assert_eq!(wait(&module(60, body)), Err(CannotWait::OldTarget(60)));
    }
    for body in [
        "ld.volatile.shared.u32 a, [b];",
        "ld.volatile.global.u32 a, [b];",
        "ld.volatile.u32 a, [b];",
        "st.volatile.u32 [b], a;",
        "membar.cta;",
    ] {
        assert_eq!(wait(&module(60, body)), Err(CannotWait::OldTarget(60)));
        assert_eq!(wait(&module(70, body)), Ok(()));
    }
}

#[test]
fn original_kernels_are_never_raised_from_below_sm_70() {
    for (sm, expected) in [(61, Err(CannotWait::OldTarget(61))), (70, Ok(()))] {
        let header = format!(".version 6.0 .target sm_{sm}");
        let text = format!(
            "{header} .address_size 64 .func f() {{}} .entry k {{ mov.u64 a, f; }} .entry other {{}}"
        );
        assert_eq!(wait(&text), expected);
        let generator = Generator::new(&text, true).unwrap();
        assert_eq!(generator.text_to_load().starts_with(&header), sm < 70);
        assert_eq!(generator.support(1).unwrap().wait, Ok(()));
    }
}

#[test]
fn a_word_that_is_not_known_switches_waiting_off() {
    for (code, word) in [
        (
            "{ ld.global.u32.proxy::readonly a, [b]; }",
            "ld.global.u32.proxy::readonly",
        ),
        ("{ L: @!p gather.global.u32 a, [b]; }", "gather.global.u32"),
        ("{ { mov.u32 a, {b, c}; } .loc 1 2 3 @p yield; }", "yield"),
        (
            "{ cp.async.nc.shared.global [a], [b], 4; }",
            "cp.async.nc.shared.global",
        ),
        ("{ .speculate 1 ret; }", ".speculate"),
        (".minperctamemory 16 {}", ".minperctamemory"),
    ] {
        let expected = Err(CannotWait::Unknown(word.into()));
        assert_eq!(wait(&format!("{HEADER}.entry k() {code}")), expected);
        let called = format!("{HEADER}.func f() {code} .entry k {{ call f; }} .entry other {{}}");
        assert_eq!(wait(&called), expected);
        assert_eq!(outcomes(&called), ["guards", "waits"]);
    }
}
