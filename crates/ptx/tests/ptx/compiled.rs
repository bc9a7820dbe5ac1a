//! Rewritten modules, through the real assembler.

use std::collections::BTreeSet;

use kerngraph_ptx::{EntryParam, Module, ParamKind, Prologue, display_name};

use crate::in_place::Rewrite;
use crate::toolkit::{HOPPER, LEGACY, LIBRARY, PLAIN, TRITON, assemble, compile};

fn is_global_access(instruction: &str) -> bool {
    let opcode = instruction.split(' ').find(|word| !word.starts_with('@'));
    let opcode = opcode.and_then(|word| word.split('.').next()).unwrap();
    [
        "LDG", "STG", "LD", "ST", "ATOM", "ATOMG", "RED", "REDG", "LDGSTS", "CALL",
    ]
    .contains(&opcode)
}

pub fn has_read_only_load(code: &[String]) -> bool {
    (code.iter()).any(|line| line.contains("LDG") && line.contains(".CONSTANT"))
}

/// Follows every way from the kernel's start up to a wait.
pub fn check_waiting_code(name: &str, code: &[String], is_short: bool) {
    assert!(!has_read_only_load(code), "{name}");
    let triggers = code.iter().any(|line| line.contains("PREEXIT"));
    assert_eq!(triggers, !is_short, "{name}");
    let (mut starts, mut before_wait) = (vec![0], BTreeSet::new());
    while let Some(start) = starts.pop() {
        for (at, line) in code.iter().enumerate().skip(start) {
            let is_sure = !line.starts_with('@');
            if is_sure && line.contains("ACQBULK") || !before_wait.insert(at) {
                break;
            }
            if let Some((_, target)) = line.split_once("BRA ") {
                let label = target.split(['(', ')']).nth(1).unwrap();
                starts.extend(
                    code.iter()
                        .position(|line| line.strip_suffix(':') == Some(label)),
                );
                if is_sure && target.starts_with('`') {
                    break;
                }
            }
        }
    }
    // Only the parent predicate, and the value in each of four widths, are read there, past the L1 cache.
    let lines = || before_wait.iter().map(|&at| &code[at]);
    let early: Vec<_> = lines().filter(|line| is_global_access(line)).collect();
    assert_eq!(
        early.len(),
        if is_short { 0 } else { 5 },
        "{name}: {early:?}"
    );
    assert!(
        early
            .iter()
            .all(|line| line.contains("LDG") && line.contains("STRONG")),
        "{name}: {early:?}"
    );
    assert!(
        !lines().any(|line| line.contains("EXIT") || line.contains("GLOBALTIMER")),
        "{name}"
    );
}

/// Rewrites with and without programmatic dependent launch, checks all that holds for any module, and
/// gives the kernels that did not get a waiting variant.
fn check(ptx: &str, arch: &str) -> Vec<String> {
    let module = Module::parse(ptx).unwrap();
    let mut exceptions = Vec::new();
    for programmatic in [false, true] {
        let rewritten = module.rewrite(programmatic);
        let result = Module::parse(&rewritten.text).unwrap();
        assert_eq!(result.variables(), module.variables());
        assert_eq!(rewritten.variants.len(), module.entries().len());
        let code = assemble(&rewritten.text, if programmatic { "sm_90a" } else { arch });

        for (entry, variant) in module.entries().iter().zip(&rewritten.variants) {
            assert!(result.entries().contains(entry));
            let name = display_name(&entry.name);
            let variant = match variant {
                Ok(variant) => variant,
                Err(reason) => {
                    exceptions.extend(programmatic.then(|| format!("{name}: {reason}")));
                    continue;
                }
            };
            let mut expected = entry.clone();
            expected.name.clone_from(&variant.name);
            expected.params.push(EntryParam {
                bytes: size_of::<Prologue>() as u32,
                align: align_of::<Prologue>() as u32,
                kind: ParamKind::Untyped,
            });
            assert!(result.entries().contains(&expected), "{name}");

            let code = &code[&variant.name];
            if variant.waits {
                assert!(programmatic);
                check_waiting_code(&name, code, false);
            } else {
                assert!(!code.iter().any(|line| line.contains("ACQBULK")), "{name}");
                exceptions.extend(programmatic.then(|| format!("{name} does not wait")));
            }
        }
    }
    exceptions
}

#[test]
fn everyday_kernels_wait_unless_they_read_through_a_stale_cache() {
    let expected = ["weighted does not wait", "sampled does not wait"];
    assert_eq!(check(&PLAIN, "sm_75"), expected);
}

#[test]
fn clusters_and_cooperative_groups() {
    let expected = ["dependent: it already uses griddepcontrol"];
    assert_eq!(check(&HOPPER, "sm_90a"), expected);
}

#[test]
fn cub_and_thrust() {
    assert!(Module::parse(&LIBRARY).unwrap().entries().len() >= 4);
    assert_eq!(check(&LIBRARY, "sm_80"), [""; 0]);
}

#[test]
fn triton_style_with_labels_in_debug_sections() {
    assert_eq!(check(TRITON, "sm_80"), [""; 0]);
}

#[test]
fn old_and_unusual_forms() {
    let unraised = ["no_list", "later", "later_kg0"].map(|name| format!("{name} does not wait"));
    assert_eq!(check(LEGACY, "sm_75"), unraised);
    assert_eq!(check(&LEGACY.replace("sm_50", "sm_70"), "sm_75"), [""; 0]);
}

#[test]
fn originals_keep_their_read_only_loads() {
    let rewritten = Module::parse(&PLAIN).unwrap().rewrite(true);
    let code = assemble(&rewritten.text, "sm_90");
    for name in ["tiled", "braces", "_ZN2ns5scaleIfEEvPT_PKS1_S1_i"] {
        assert!(has_read_only_load(&code[name]), "{name}");
    }
}

#[test]
fn a_debug_build_is_left_alone() {
    let ptx = compile("plain.cu", "-G");
    let rewritten = Module::parse(&ptx).unwrap().rewrite(true);
    assert!(rewritten.text == ptx);
    assert!(rewritten.variants.len() > 8);
    for variant in rewritten.variants {
        assert!(variant.unwrap_err().contains("debugging"));
    }
}
