//! `cargo xtask bundle`: the GPU suite, the benchmarks and the programs, in one small folder.
//!
//! GPU hosts often have no Rust and no network, so everything is built here and carried there.

use std::{
    fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};
use cargo_metadata::{Artifact, Message};
use walkdir::WalkDir;

use crate::{install, pack, shell};

const MIB: u64 = 1 << 20;
const SIZE_LIMIT: u64 = 52 * MIB;
/// Marks a folder as ours to replace.
const MARKER: &str = ".kerngraph-bundle";
const SCRIPTS: [(&str, &str); 3] = [
    ("test", include_str!("bundle-test.sh")),
    ("caps", include_str!("bundle-caps.sh")),
    ("stress", include_str!("bundle-stress.sh")),
];

#[derive(clap::Args)]
pub struct Args {
    /// The folder to write: new, empty, or an earlier bundle, which is replaced
    dir: PathBuf,
}

pub fn run(args: &Args) -> Result<()> {
    let dir = &args.dir;
    ensure_replaceable(dir)?;
    let mut files = Vec::new();
    for (artifact, path) in build()? {
        if let Some(place) = place(&artifact, &path)? {
            files.push((path, dir.join(place)));
        }
    }

    if dir.exists() {
        for entry in WalkDir::new(dir).min_depth(1).contents_first(true) {
            let entry = entry?;
            if entry.file_type().is_dir() {
                fs::remove_dir(entry.path())?;
            } else {
                fs::remove_file(entry.path())?;
            }
        }
    }
    fs::create_dir_all(dir)?;
    fs::write(dir.join(MARKER), "")?;
    fs::create_dir(dir.join("bin"))?;
    fs::create_dir(dir.join("tests"))?;
    write_scripts(dir)?;
    for (from, to) in files {
        ensure!(!to.exists(), "two programs would be {}", to.display());
        shell::run(Command::new("strip").arg("-o").args([to, from]))?;
    }
    // The static library is several times the size of the shared one, and no GPU test needs it.
    install::into(&dir.join("c"), install::Build::Release, false)?;

    crate::python::bundle(dir)?;
    pack::link_examples(dir)?;
    pack::archive_tests(dir, &SCRIPTS.map(|(name, _)| name))?;

    let mut size = 0;
    for entry in WalkDir::new(dir) {
        size += entry?.metadata()?.len();
    }
    let summary = format!(
        "{} holds {:.1} MiB",
        dir.display(),
        size as f64 / MIB as f64
    );
    ensure!(
        size < SIZE_LIMIT,
        "{summary}, over the limit of {} MiB",
        SIZE_LIMIT / MIB
    );
    eprintln!("{summary}");
    Ok(())
}

fn ensure_replaceable(dir: &Path) -> Result<()> {
    if dir.exists() && !dir.join(MARKER).exists() {
        let mut entries = fs::read_dir(dir).with_context(|| dir.display().to_string())?;
        ensure!(
            entries.next().is_none(),
            "{} is neither empty nor an earlier bundle: name another folder",
            dir.display()
        );
    }
    Ok(())
}

fn write_scripts(dir: &Path) -> Result<()> {
    for (name, text) in SCRIPTS {
        let path = dir.join(name);
        fs::write(&path, text)?;
        fs::set_permissions(path, PermissionsExt::from_mode(0o755))?;
    }
    Ok(())
}

/// Builds the workspace's default members, and lists the executables.
fn build() -> Result<Vec<(Artifact, PathBuf)>> {
    let messages = shell::read(
        shell::cargo()
            .args(["build", "--release", "--bins", "--tests"])
            .args(["--example", "first", "--example", pack::ALL])
            .arg("--message-format=json-render-diagnostics"),
    )?;
    let mut executables = Vec::new();
    for message in Message::parse_stream(messages.as_bytes()) {
        if let Message::CompilerArtifact(artifact) = message?
            && let Some(path) = artifact.executable.clone()
        {
            executables.push((artifact, path.into()));
        }
    }
    Ok(executables)
}

/// Where an executable goes in the bundle, if it does.
fn place(artifact: &Artifact, path: &Path) -> Result<Option<String>> {
    let folder = artifact.manifest_path.parent().and_then(|p| p.file_name());
    let folder = folder.context("a manifest lies in a folder")?;
    let name = &artifact.target.name;
    Ok(if artifact.profile.test {
        let ignored = shell::read(Command::new(path).args(["--list", "--ignored"]))?;
        let kind = artifact
            .target
            .kind
            .first()
            .context("a target has a kind")?;
        ignored
            .lines()
            .any(|line| line.ends_with(": test"))
            .then(|| format!("tests/{folder}-{kind}-{name}"))
    } else if artifact.target.is_example() {
        (folder == "kerngraph").then(|| format!("bin/{name}"))
    } else if folder == "bench" {
        Some("bench".to_owned())
    } else {
        Some(format!("bin/{name}"))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_empty_folder_or_a_bundle_is_replaced() {
        let dir = tempfile::tempdir().unwrap();
        assert!(ensure_replaceable(&dir.path().join("new")).is_ok());
        assert!(ensure_replaceable(dir.path()).is_ok());
        fs::write(dir.path().join("thesis.tex"), "").unwrap();
        assert!(ensure_replaceable(dir.path()).is_err());
        fs::write(dir.path().join(MARKER), "").unwrap();
        assert!(ensure_replaceable(dir.path()).is_ok());
    }

    /// Runs a script of the bundle's over shell scripts that stand in for test binaries. The first is
    /// the stress tests'.
    fn run_script(script: &str, args: &[&str], binaries: &[&str]) -> (bool, String) {
        let dir = tempfile::tempdir().unwrap();
        write_scripts(dir.path()).unwrap();
        fs::create_dir(dir.path().join("tests")).unwrap();
        for (index, body) in binaries.iter().enumerate() {
            let name = format!("tests/kerngraph-test-stress{}", "+".repeat(index));
            let path = dir.path().join(name);
            fs::write(&path, format!("#!/bin/sh\n{body}\n")).unwrap();
            fs::set_permissions(path, PermissionsExt::from_mode(0o755)).unwrap();
        }
        let output = Command::new("sh")
            .arg(dir.path().join(script))
            .args(args)
            .current_dir(&dir)
            .env("KERNGRAPH_TEST_TIMEOUT", "2")
            .output()
            .unwrap();
        let text = String::from_utf8(output.stdout).unwrap();
        (output.status.success(), text)
    }

    #[test]
    fn the_suite_counts_passes_failures_crashes_and_hangs() {
        let passes = r#"[ "$*" = "--ignored filter" ] &&
            echo 'test result: ok. 12 passed; 0 failed; 0 ignored'"#;
        let fails = "echo the reason; echo 'test result: FAILED. 1 passed; 2 failed;'; exit 101";
        let dies_at_exit = "echo 'test result: ok. 1 passed; 0 failed;'; kill -KILL $$";
        let run_suite = |binaries: &[&str]| run_script("test", &["filter"], binaries);

        let (ok, text) = run_suite(&[passes, passes]);
        assert!(ok && text.ends_with("\n24 passed, 0 failed\n"), "{text}");

        let (ok, text) = run_suite(&[passes, fails, dies_at_exit, "exec sleep 60", "exit 0"]);
        assert!(!ok && text.ends_with("\n14 passed, 5 failed\n"), "{text}");
        assert!(text.contains("the reason"), "{text}");
        assert!(text.contains("timed out"), "{text}");
    }

    #[test]
    fn each_cap_counts_the_tests_that_share_the_gpu_and_those_that_do_not() {
        let fails_at = |cap| {
            format!(
                r#"case "$KERNGRAPH_DRIVER_CAP $2" in
                    "{cap} --skip=gpu_alone") echo 'test result: no. 9 passed; 1 failed;' ;;
                    *" --skip=gpu_alone") echo 'test result: ok. 10 passed; 0 failed;' ;;
                    *" gpu_alone") echo 'test result: ok. 2 passed; 0 failed;' ;;
                esac"#
            )
        };
        assert!(run_script("caps", &["the logs"], &[&fails_at("none")]).0);
        let counts = "11.4: 12 passed, 0 failed\n12.2: 11 passed, 1 failed\n\
            12.4: 12 passed, 0 failed\n12.8: 12 passed, 0 failed\n";
        let outcome = run_script("caps", &["the logs"], &[&fails_at("12.2")]);
        assert_eq!(outcome, (false, counts.into()));
    }

    #[test]
    fn parts_of_the_long_form_can_be_chosen() {
        let binary = r#"[ "$KERNGRAPH_STRESS_HABIT" != 4 ] && echo 'test result: ok. 1 passed;'"#;
        let (ok, text) = run_script("stress", &["logs", "60", "habit-[04]"], &[binary]);
        let mut parts = Vec::from_iter(text.lines().filter(|line| line.contains("habit")));
        parts.sort_unstable();
        assert_eq!(
            (ok, parts),
            (false, vec!["FAILED habit-4", "passed habit-0"])
        );
        assert!(!run_script("stress", &["logs", "60", "no such part"], &[binary]).0);
    }
}
