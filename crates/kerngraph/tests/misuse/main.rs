//! What the types are meant to stop. Each line of `cases.rs` that ends in an error code must give that
//! error, and no other line may give any.
//!
//! `trybuild` compiles the file and records the compiler's messages. Only their lines and codes are
//! compared, because the wording changes with every version of Rust.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::Command;
use std::{env, fs};

use anyhow::Result;

const CASES: &str = include_str!("cases.rs");

#[test]
fn each_misuse_gives_its_own_error() -> Result<()> {
    let file = Path::new(env!("CARGO_TARGET_TMPDIR")).join("misuse.rs");
    if env::var_os("TRYBUILD").is_some_and(|mode| mode == "overwrite") {
        trybuild::TestCases::new().compile_fail(file);
        return Ok(());
    }
    // It records in a process of its own, since it prints every message past the test's capture.
    fs::write(&file, format!("{CASES}fn main() {{}}\n"))?;
    fs::write(file.with_extension("stderr"), "")?;
    let mut recorder = Command::new(env::current_exe()?);
    let output = recorder.env("TRYBUILD", "overwrite").output()?;
    let log = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{log}");

    let messages = fs::read_to_string(file.with_extension("stderr"))?;
    let found = BTreeSet::from_iter(messages.split("\n\n").filter_map(line_and_code));
    let wanted = (1..).zip(CASES.lines());
    let wanted = wanted.filter_map(|(at, line)| Some((at, line.split_once("//~ ")?.1)));
    let wanted = BTreeSet::from_iter(wanted);
    let differences = Vec::from_iter(found.symmetric_difference(&wanted));
    assert!(
        differences.is_empty() && !found.is_empty(),
        "{differences:?}\n{log}"
    );
    Ok(())
}

/// Reads `error[E0133]: …\n --> misuse.rs:10:5`. An error without a code gives an empty one.
fn line_and_code(message: &str) -> Option<(usize, &str)> {
    let (code, rest) = message.strip_prefix("error")?.split_once(':')?;
    let (line, _) = rest.split_once("misuse.rs:")?.1.split_once(':')?;
    Some((line.parse().ok()?, code.trim_matches(['[', ']'])))
}
