//! The C and C++ front: the header's declarations, and the release's test programs.
//!
//! Built with the release's headers, the programs stand for binaries that users already have. Built
//! with today's, they stand for users' sources. Both run with today's library.

use std::{
    collections::BTreeSet,
    ffi::OsStr,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Result, ensure};
use regex_lite::Regex;

use super::{ensure_none, read};
use crate::{install, shell, toolchain};

const HEADER: &str = "bindings/c/include/kerngraph.h";
const HEADER_FOLDERS: [&str; 2] = ["bindings/c/include", "crates/kerngraph/include"];

pub fn check(release: &Path) -> Result<()> {
    let [released, current] = [release, shell::root()].map(|root| read(&root.join(HEADER)));
    ensure_none(&breaks(&released?, &current?)?)?;

    let prefix = release.with_file_name("prefix");
    install::into(&prefix, install::Build::Debug, false)?;
    let cuda = toolchain::cuda_home()?;
    let with_headers = |include: &[PathBuf]| Programs {
        folder: release.join("bindings/c/tests/front/programs"),
        include: include.into(),
        lib: prefix.join("lib"),
        cuda: cuda.clone(),
    };
    let old = with_headers(&HEADER_FOLDERS.map(|folder| release.join(folder)));
    let new = with_headers(&[prefix.join("include")]);
    for programs in [&old, &new] {
        programs.build("cc", &["-std=c99", "steps.c", "refusals.c"])?;
        programs.run(&[])?;
        programs.build("c++", &["-std=c++17", "-pthread", "graphs.cpp"])?;
        programs.run(&[])?;
        programs.build_with_nvcc("runtime.cu")?;
        programs.run(&["reference"])?;
    }
    // This example uses the probes' header. It needs a GPU to run.
    new.build_with_nvcc(release.join("bindings/c/examples/cluster_load.cu"))
}

/// The release's test programs, with one set of headers.
struct Programs {
    folder: PathBuf,
    include: Vec<PathBuf>,
    lib: PathBuf,
    cuda: PathBuf,
}

impl Programs {
    fn build(&self, compiler: impl AsRef<OsStr>, args: &[impl AsRef<OsStr>]) -> Result<()> {
        let mut command = Command::new(compiler);
        command.current_dir(&self.folder).args(args);
        for folder in &self.include {
            command.arg("-I").arg(folder);
        }
        command.arg("-L").arg(&self.lib);
        // NVIDIA's wheels keep their libraries where nvcc does not look.
        command.arg("-L").arg(self.cuda.join("lib"));
        // The name by which released binaries ask for the library.
        shell::run(command.args(["-l:libkerngraph.so.1", "-o", "program"]))
    }

    fn build_with_nvcc(&self, source: impl AsRef<OsStr>) -> Result<()> {
        let args = [
            "-std=c++17".as_ref(),
            "-arch=sm_90".as_ref(),
            source.as_ref(),
        ];
        self.build(self.cuda.join("bin/nvcc"), &args)
    }

    /// Runs the program that was built last. It checks its own results.
    fn run(&self, args: &[&str]) -> Result<()> {
        let mut command = Command::new(self.folder.join("program"));
        command.current_dir(&self.folder).args(args);
        let printed = shell::read(command.env("LD_LIBRARY_PATH", &self.lib))?;
        ensure!(printed.ends_with("passed\n"), "{command:?}: {printed}");
        Ok(())
    }
}

/// The constants, types and functions of the released header that the current one lacks or changes.
fn breaks(released: &str, current: &str) -> Result<Vec<String>> {
    let (released, current) = (declarations(released)?, declarations(current)?);
    let gone = released.difference(&current);
    Ok(Vec::from_iter(gone.map(|declaration| {
        format!("removed or changed: {declaration}")
    })))
}

/// Each macro and declaration of a header, on one line and without comments.
///
/// A struct that starts with `struct_size` may grow at its end. So each of its fields is listed
/// with its position, whereas any other struct is listed whole.
fn declarations(header: &str) -> Result<BTreeSet<String>> {
    let one_line = |text: &str| {
        let line = text.split_whitespace().collect::<Vec<_>>().join(" ");
        line.replace("( ", "(")
    };
    let code = Regex::new(r"(?s)/\*.*?\*/|//[^\n]*|\\\n")?.replace_all(header, " ");
    let item = Regex::new(
        r#"#[^\n]*|extern "C" \{|\}|typedef struct \{([^}]*)\} (\w+);|\w[^;{#]*(?:;|\{[^}]*\})"#,
    )?;
    let mut all = BTreeSet::new();
    for found in item.captures_iter(&code) {
        let body = found.get(1).map_or("", |body| body.as_str().trim());
        if body.starts_with("size_t struct_size;") {
            let fields = body.split_terminator(';').map(one_line).enumerate();
            all.extend(fields.map(|(at, field)| format!("field {at} of {}: {field}", &found[2])));
        } else {
            all.insert(one_line(&found[0]));
        }
    }
    Ok(all)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn breaks_after(old: &str, new: &str) -> Vec<String> {
        let header = include_str!("../../../bindings/c/include/kerngraph.h");
        assert!(header.contains(old), "{old}");
        breaks(header, &header.replace(old, new)).unwrap()
    }

    #[test]
    fn a_changed_constant_function_or_layout_is_a_break() {
        for (old, new, named) in [
            ("#define KG_BUSY 8", "#define KG_BUSY 80", "KG_BUSY"),
            ("void kg_error_clear(void);", "", "kg_error_clear"),
            (
                "kg_fail(const char *",
                "kg_fail(int, const char *",
                "kg_fail(",
            ),
            ("uint64_t kg_size;", "uint32_t kg_size;", "kg_size;"),
            ("uint64_t disabled;", "uint64_t a, disabled;", "kg_options"),
            ("} kg_site;", "uint64_t more; } kg_site;", "kg_site"),
        ] {
            let found = breaks_after(old, new);
            assert!(found.len() == 1 && found[0].contains(named), "{found:?}");
        }
    }

    #[test]
    fn additions_and_comments_are_no_break() {
        for (old, new) in [
            ("} kg_options;", "uint64_t more; } kg_options;"),
            (
                "void kg_error_clear(",
                "void kg_new(void);\nvoid kg_error_clear(",
            ),
            (
                "kg_fail(const char *",
                "kg_fail(\n  /* why; */ const char *",
            ),
        ] {
            assert_eq!(breaks_after(old, new), [""; 0]);
        }
    }
}
