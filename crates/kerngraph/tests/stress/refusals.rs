//! What the driver refuses is done another way, and the exit waits for what the driver lets go of.

use std::path::PathBuf;
use std::time::Duration;
use std::{env, fs, thread};

use anyhow::Result;
use kerngraph::*;

use crate::process::Child;
use crate::rig::Adder;
use crate::shim::{Behind, Failure, book, shimmed, with_shim};

/// Makes the next call of this name fail as not supported.
fn refuse(call: &'static str) {
    book().arm(Some(Failure {
        call,
        after: 0,
        code: 801,
        lasts: false,
    }));
}

/// Runs it, and checks the plan's reason and, where kernels run, the result.
fn check(behind: Behind, mut compiled: Executable, reason: &str, x: &Buffer<u32>) -> Result<()> {
    let plan = compiled.plan().to_string();
    assert!(book().has_failed && plan.contains(reason), "{plan}");
    compiled.run()?;
    assert!(behind == Behind::Mock || x.download()? == [6]);
    Ok(())
}

fn ways_around(behind: Behind) -> Result<()> {
    let device = Device::cuda(0)?;
    let adder = Adder::load(&device)?;
    let (x, mut g) = (device.zeros::<u32>(1)?, Graph::new("loop"));
    adder.count(&mut g, 3, |g, _| adder.add(g, &x, 2));
    refuse("cuGraphInstantiateWithFlags");
    if device.driver_version() >= (12, 4) {
        let reason = "the driver refused the conditional nodes";
        check(behind, g.compile(&device)?, reason, &x)?;
    } else {
        // The plan has none to give up.
        let error = g.compile(&device).unwrap_err();
        assert!(error.to_string().contains("(801)"), "{error}");
        check(behind, g.compile(&device)?, "need CUDA 12.4", &x)?;
    }

    let (mut inner, mut outer) = (Graph::new("inner"), Graph::new("outer"));
    adder.add(&mut inner, &x, 6);
    let exported = inner.compile(&device)?.export()?;
    refuse("cuGraphClone");
    // SAFETY: the graph is live, and this thread's.
    let imported = unsafe { device.import(exported.raw(), CaptureOptions::default()) }?;
    drop(exported);
    outer.fill(&x, 0);
    // SAFETY: it touches only `x`.
    unsafe { outer.import("inner", &imported) }.uses(update(&x));
    let reason = "a segment of its own: the driver could not copy it";
    check(behind, outer.compile(&device)?, reason, &x)
}

#[test]
fn a_mock_refuses_conditional_nodes_and_a_copy() {
    with_shim("refusals", Behind::Mock, || ways_around(Behind::Mock));
}

#[test]
#[ignore = "needs a GPU"]
fn the_driver_refuses_conditional_nodes_and_a_copy() {
    with_shim("refusals", Behind::Gpu, || ways_around(Behind::Gpu));
}

/// Writes to a file, late in its drop.
struct Slow(PathBuf);

impl Drop for Slow {
    fn drop(&mut self) {
        thread::sleep(Duration::from_millis(300));
        fs::write(&self.0, "dropped").unwrap();
    }
}

#[test]
fn the_exit_waits_for_what_an_exported_graph_held() {
    const FILE: &str = "KERNGRAPH_STRESS_FILE";
    let (mut child, file) = (Child::new("exit"), tempfile::NamedTempFile::new().unwrap());
    child.variables.push((FILE, file.path().into()));
    shimmed(child, Behind::Mock, || {
        let (device, slow) = (Device::cuda(0)?, Slow(env::var(FILE)?.into()));
        let (options, mut g) = (CaptureOptions::default().keep(slow), Graph::new("holds"));
        // SAFETY: it queues nothing.
        unsafe { g.capture_with("nothing", options, (), |_, ()| {}) };
        let exported = g.compile(&device)?.export()?;
        drop(g);
        drop(exported);
        Ok(())
    });
    assert!(Child::is_this_process() || fs::read(file.path()).unwrap() == b"dropped");
}
