//! Keeps a bundle small. Each of its programs holds the whole library, so the tests go in one
//! archive, in which that is stored once, and the examples are links to one program.

use std::{fs, os::unix::fs::symlink, path::Path, process::Command};

use anyhow::Result;

use crate::shell;

/// The example that holds the others.
pub const ALL: &str = "all";
const UNPACK_SCRIPT: &str = include_str!("bundle-unpack.sh");

/// Gives each example in `bin/all` its own name.
pub fn link_examples(dir: &Path) -> Result<()> {
    let bin = dir.join("bin");
    for name in shell::read(&mut Command::new(bin.join(ALL)))?.lines() {
        symlink(ALL, bin.join(name))?;
    }
    Ok(())
}

/// Moves `tests` and the scripts that run them to an archive, and leaves scripts that unpack it.
pub fn archive_tests(dir: &Path, scripts: &[&str]) -> Result<()> {
    shell::run(
        Command::new("tar")
            .current_dir(dir)
            .env("XZ_OPT", "--threads=1 --lzma2=preset=3,dict=64MiB")
            .args(["-cJf", "tests.tar.xz", "tests"])
            .args(scripts),
    )?;
    fs::remove_dir_all(dir.join("tests"))?;
    for script in scripts {
        fs::write(dir.join(script), UNPACK_SCRIPT)?;
    }
    Ok(())
}

#[cfg(test)]
mod needs_xz {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[test]
    fn a_packed_script_finds_its_tests_and_the_programs() {
        let dir = tempfile::Builder::new().prefix("a b").tempdir().unwrap();
        let script = "#!/bin/sh\ncd \"$(dirname \"$0\")\"; cat tests/one tests/../bin/two; exit $1";
        for (name, text) in [("test", script), ("tests/one", "1"), ("bin/two", "2")] {
            let path = dir.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(&path, text).unwrap();
            fs::set_permissions(path, PermissionsExt::from_mode(0o755)).unwrap();
        }
        archive_tests(dir.path(), &["test"]).unwrap();
        assert!(!dir.path().join("tests").exists());
        let output = Command::new("sh")
            .arg(dir.path().join("test"))
            .arg("7")
            .output()
            .unwrap();
        assert_eq!(
            (output.status.code(), &output.stdout[..]),
            (Some(7), &b"12"[..])
        );
    }
}
