//! Signatures, variables, and text that is not as it should be.

use kerngraph_ptx::ParamKind::{Float, Integer, Untyped};
use kerngraph_ptx::{Entry, Module, ParamKind, find};

use crate::in_place::Rewrite;
use crate::toolkit::{HOPPER, LEGACY, PLAIN, TRITON};

fn entry(ptx: &str, name: &str) -> Entry {
    let module = Module::parse(ptx).unwrap();
    let mut entries = module.entries().iter();
    let symbol = find(name, entries.clone().map(|entry| &*entry.name)).unwrap();
    entries.find(|entry| entry.name == symbol).unwrap().clone()
}

fn params(ptx: &str, name: &str) -> Vec<(u32, u32, ParamKind)> {
    let params = entry(ptx, name).params.into_iter();
    params.map(|p| (p.bytes, p.align, p.kind)).collect()
}

#[test]
fn parameters_have_their_own_size_and_alignment() {
    let address = (8, 8, Integer);
    assert_eq!(
        params(&PLAIN, "configured"),
        [address, address, (48, 16, Untyped), (1, 1, Integer)]
    );
    assert_eq!(
        params(&PLAIN, "ns::scale<double>"),
        [address, address, (8, 8, Float), (4, 4, Integer)]
    );
    assert_eq!(
        params(TRITON, "copy_kernel"),
        [address, address, (4, 4, Untyped)]
    );
    assert_eq!(params(LEGACY, "no_list"), []);
}

#[test]
fn launch_demands() {
    assert_eq!(entry(&PLAIN, "tiled").max_threads, Some(128));
    assert_eq!(entry(&PLAIN, "bare").max_threads, None);
    assert_eq!(entry(LEGACY, "later").max_threads, Some(32));
    assert_eq!(
        entry(TRITON, "copy_kernel").required_block,
        Some([128, 1, 1])
    );
    assert_eq!(entry(&HOPPER, "exchange").required_cluster, Some([2, 1, 1]));
}

#[test]
fn variables() {
    let text = format!(
        "{LEGACY} .extern .global .u32 elsewhere; .shared .u32 tile; .const .f32;
        .global .attribute(.managed) .align 4 .u32 managed[2][3];"
    );
    let module = Module::parse(&text).unwrap();
    let variables = module.variables().iter();
    let found: Vec<_> = variables
        .map(|v| (&*v.name, v.bytes, v.initialized))
        .collect();
    let expected = [
        ("first", Some(4), true),
        ("second", Some(8), true),
        ("third", Some(4), false),
        ("pairs", Some(128), false),
        ("open", None, true),
        ("managed", Some(24), false),
    ];
    assert_eq!(found, expected);
}

#[test]
fn marks_line_ends_comments_and_strings_do_not_matter() {
    let noise = "/* .entry a { */ .file 1 \"} \\\" // .entry b {\" // .entry c {\n";
    let text = format!("\u{feff}{LEGACY}{noise}\0").replace('\n', "\r\n");
    let (module, plain) = (
        Module::parse(&text).unwrap(),
        Module::parse(LEGACY).unwrap(),
    );
    assert_eq!(module.version(), (6, 0));
    assert_eq!(module.entries(), plain.entries());
    assert!(!module.rewrite(true).text.contains(['\u{feff}', '\0']));
}

#[test]
fn errors_give_the_line_and_the_cause() {
    let error = |text: &str| Module::parse(text).unwrap_err().to_string();
    assert_eq!(
        error(""),
        "line 1: expected `.version`, found the end of the text"
    );
    for (rest, expected) in [
        (".entry k {\n{ }\n", "line 3: this `{` is never closed"),
        ("\n/* ", "line 4: this comment is never closed"),
        (
            ".entry k(\n.reg .u32 a) {}",
            "line 4: expected `.param`, found `.reg`",
        ),
        (
            ".entry k(.param .b8 a[]) {}",
            "line 3: this parameter has no usable size",
        ),
        ("}", "line 3: expected a directive, found `}`"),
    ] {
        assert_eq!(
            error(&format!(".version 7.0\n.target sm_70\n{rest}")),
            expected
        );
    }
}

#[test]
fn deep_nesting_and_long_call_chains_need_no_stack() {
    let mut text = String::from(".version 7.0 .target sm_70 .address_size 64\n");
    text += ".func f0() { griddepcontrol.wait; }";
    for i in 0..20_000 {
        text += &format!(
            ".func f{0}() {{ call f{i}; }} .entry k{i} {{ call f{0}; }}",
            i + 1
        );
    }
    text += &format!(".entry deep {}{}", "{".repeat(100_000), "}".repeat(100_000));
    let variants = Module::parse(&text).unwrap().rewrite(true).variants;
    assert_eq!(variants.iter().position(Result::is_ok), Some(20_000));
}
