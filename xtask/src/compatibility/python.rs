//! The Python package: its public signatures, and the release's tests run against today's package.

use std::path::Path;

use anyhow::Result;

use crate::python::Environment;
use crate::shell;

const PACKAGE: &str = "bindings/python/package";

pub fn check(release: &Path) -> Result<()> {
    let environment = Environment::new()?;
    let mut python = environment.tool("python");
    python.arg("xtask/src/compatibility/signatures.py");
    shell::run(python.args([release, shell::root()].map(|root| root.join(PACKAGE))))?;

    environment.install_package()?;
    shell::run(&mut environment.pytest(release)?)
}
