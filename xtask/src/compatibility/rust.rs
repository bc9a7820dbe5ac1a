//! The Rust API, checked in two ways.
//!
//! `cargo-semver-checks` knows the most rules, but does not see the types that `kerngraph`
//! re-exports from the inner crates, and does not compare the types of parameters. The
//! [snapshot](crate::api) has both.

use std::{collections::BTreeSet, path::Path};

use anyhow::{Context, Result};

use super::{ensure_none, read};
use crate::{api, shell};

const MANIFEST: &str = "crates/kerngraph/Cargo.toml";
/// A parameter that takes more than it did. `a_bound_of_the_release_is_still_taken`, a test of the
/// API, shows that it still takes all of that.
const WIDENED: [&str; 2] = ["bound: impl Into<Operand<T>>", "bound: impl Comparand<T>"];
/// No program can tell whether the fields of a struct have names, if all are private.
const PRIVATE_FIELDS: [&str; 2] = ["(/* private fields */);", " { /* private fields */ }"];

pub fn check(release: &Path) -> Result<()> {
    let (path, current) = api::snapshot()?;
    let released = read(&release.join(path.strip_prefix(shell::root())?))?;
    ensure_none(&breaks(&released, &current))?;

    // The feature `cudarc` does not build without a choice of CUDA version, which is the user's to
    // make. The snapshot covers it.
    shell::run(
        shell::cargo()
            .arg("semver-checks")
            .args(["--manifest-path", MANIFEST, "--default-features"])
            .args(["--release-type", "minor", "--baseline-root"])
            .arg(release.join(MANIFEST)),
    )
    .context(
        "cargo-semver-checks found a break, or is not installed; .ci/run shows how to install it",
    )
}

/// The differences between two snapshots that can stop a program from compiling.
fn breaks(released: &str, current: &str) -> Vec<String> {
    let [released, current] = [released, current].map(|snapshot| {
        let lines = snapshot.lines().filter(|line| !line.starts_with('#'));
        lines.collect::<BTreeSet<_>>()
    });
    let is_kept = |line: &str| {
        let mut forms = [WIDENED, PRIVATE_FIELDS].into_iter();
        forms.any(|[old, new]| current.contains(&*line.replace(old, new)))
    };
    let gone = released.difference(&current).filter(|line| !is_kept(line));
    gone.map(|line| format!("removed or changed: {line}"))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const SNAPSHOT: &str = include_str!("../../../crates/kerngraph/api.txt");

    #[test]
    fn a_removed_or_changed_item_is_a_break_and_a_new_one_is_not() {
        let grown = format!("{SNAPSHOT}Graph: pub fn brand_new(&self)\n");
        assert_eq!(breaks(SNAPSHOT, &grown), [""; 0]);

        let removed = SNAPSHOT.replace("ErrorKind: Busy\n", "");
        let expected = ["removed or changed: ErrorKind: Busy"];
        assert_eq!(breaks(SNAPSHOT, &removed), expected);

        let changed = SNAPSHOT.replace("pub address: u64", "pub address: usize");
        let found = breaks(SNAPSHOT, &changed);
        assert!(found.len() == 1 && found[0].contains("struct Placed"));
    }
}
