//! The `kerngraph` command: its flags, and the JSON of which the tests keep snapshots.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::{ensure_none, read};
use crate::shell;

/// Between them, these have every subcommand and flag of the release.
const COMMAND_LINES: [&str; 7] = [
    "info --json --arch sm_90 --cuda 12.4",
    "check a.cu --json --kernel k --arch sm_90 --deny-warnings --full --include dir --define N=1 \
     --compiler nvcc --grid 8,4 --block 8x4x2 --cluster 2 --shared 64KiB --cooperative --no-opt-ins",
    "check a.cu -k k --device 0 -I dir -D N --compiler nvrtc --grid-of-clusters 8",
    "measure dsmem --json --device 0 --svg plot.svg",
    "doctor --json --output report --timeout 1.5 --allow capture-empty,pageable-copy --exit-code 3",
    "completions bash",
    "--version",
];

/// The tests hold these equal to what the command prints.
const SNAPSHOTS: [&str; 2] = [
    "crates/cli/tests/cli/snapshots/cli__check__first_json.snap",
    "crates/doctor/tests/doctor/snapshots/doctor__the_json_of_a_finding_keeps_its_form.snap",
];

pub fn check(release: &Path) -> Result<()> {
    for line in COMMAND_LINES {
        let mut command = shell::cargo();
        command.args(["run", "--quiet", "--package=kerngraph-cli", "--"]);
        // The parser refuses an unknown flag before it reaches `--help`, and then nothing runs.
        let output = command.args(line.split(' ')).arg("--help").output()?;
        let error = String::from_utf8_lossy(&output.stderr);
        ensure!(output.status.success(), "`kerngraph {line}`: {error}");
    }
    for file in SNAPSHOTS {
        let [released, current] = [release, shell::root()].map(|root| document(&root.join(file)));
        ensure_none(&breaks(&released?, &current?, "")).context(file)?;
    }
    Ok(())
}

fn document(snapshot: &Path) -> Result<Value> {
    let text = read(snapshot)?;
    let (_, json) = (text.split_once("\n---\n")).context("a snapshot starts with a heading")?;
    Ok(serde_json::from_str(json)?)
}

/// The values under `path` that are gone or have another type. `null` stands for any type.
fn breaks(released: &Value, current: &Value, path: &str) -> Vec<String> {
    let compare = |old, new: Option<&Value>, path: String| match new {
        Some(new) => breaks(old, new, &path),
        None => vec![format!("removed: {path}")],
    };
    match (released, current) {
        (Value::Object(old), Value::Object(new)) => (old.iter())
            .flat_map(|(key, old)| compare(old, new.get(key), format!("{path}.{key}")))
            .collect(),
        (Value::Array(old), Value::Array(new)) => (old.first().into_iter())
            .flat_map(|old| compare(old, new.first(), format!("{path}[0]")))
            .collect(),
        (Value::Null, _)
        | (Value::Bool(_), Value::Bool(_))
        | (Value::Number(_), Value::Number(_))
        | (Value::String(_), Value::String(_)) => Vec::new(),
        _ => vec![format!("another type: {path}")],
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_removed_or_retyped_field_is_a_break_and_a_new_one_is_not() {
        let released = json!({"device": null, "kernels": [{"name": "a", "registers": 16}]});
        let grown = json!({"device": "GPU", "kernels": [{"name": "b", "registers": 8, "new": 1}]});
        assert_eq!(breaks(&released, &grown, ""), [""; 0]);
        let broken = json!({"kernels": [{"name": "a", "registers": "16"}]});
        let expected = ["removed: .device", "another type: .kernels[0].registers"];
        assert_eq!(breaks(&released, &broken, ""), expected);
    }
}
