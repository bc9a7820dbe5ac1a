//! Handing a plan out as a native graph.

use std::ffi::c_void;

use kerngraph_driver as driver;
use kerngraph_plan::diagnostic::Diagnostic;
use kerngraph_plan::ids::OriginId;
use kerngraph_plan::ir::{Action, Op};

use super::compiler::Compiler;
use super::executable::Executable;
use crate::device::usage::Claim;
use crate::error::{Error, ErrorKind, MapDriverError, Result};

/// A plain `CUgraph`, made by [`Executable::export`]. Dropping this destroys it.
///
/// It has no allocation or conditional node, so it can be cloned, instantiated or added as a child
/// graph. The buffers, temporaries, modules and closures that it needs live until it, its copies and
/// the executables made of them are all gone.
///
/// kerngraph does not see it run. Its copies share their temporaries, so you must keep them from
/// overlapping each other, other work on its buffers, and other work of its libraries' handles.
#[derive(Debug)]
pub struct Exported(driver::Graph);

impl Exported {
    /// The `CUgraph`, which is also a `cudaGraph_t`.
    pub fn raw(&self) -> *mut c_void {
        self.0.raw()
    }
}

impl Executable {
    /// Turns it into a native graph, with its parameters and bindings as they are now. It first
    /// waits for the work on its buffers.
    ///
    /// # Errors
    /// The plan needs the host or a conditional node, a parameter or slot has nothing, or this is the
    /// reference device.
    pub fn export(self) -> Result<Exported> {
        // In this order, so that the runs are waited for before what they use is dropped.
        let mut owned = (self.runner, self.compiler);
        let (runner, compiler) = &mut owned;
        let context = compiler.device.context("export a native graph")?.clone();
        compiler.prepare_export(&runner.registry)?;
        refuse_host_work(compiler, "exported")?;
        if let Some(origin) = first_node(compiler, |op| matches!(op, Op::Conditional(_))) {
            let help =
                "add the executable to your graph, or launch it on a stream that you capture";
            return Err(refusal(
                compiler,
                "exported",
                (origin, "a conditional node"),
                help,
            ));
        }
        let uses = compiler
            .inputs
            .uses
            .iter()
            .map(|(memory, writes)| (&**memory, *writes));
        Claim::new(None, false, uses)?.wait_on_host()?;
        runner.registry.clear_cancel()?;
        let graph = driver::Graph::new(&context).driver_err()?;
        let (active, resolver) = (&compiler.active, compiler.inputs.resolver());
        (active.backend).assemble(&active.loaded, &resolver, &graph, Vec::new())?;
        drop(resolver);
        graph.hold(Box::new(owned)).driver_err()?;
        Ok(Exported(graph))
    }
}

/// Fails if the plan in use has work for the host, and so cannot be `done`.
pub(super) fn refuse_host_work(compiler: &Compiler, done: &str) -> Result<()> {
    let plan = &compiler.active.loaded.plan;
    let action = plan.actions.iter().find_map(|action| match action {
        Action::Launch(_) | Action::Wait(_) => None,
        Action::Host(origin, _) | Action::Library(origin, _) => Some(*origin),
        Action::Choose { origin, .. }
        | Action::Repeat { origin, .. }
        | Action::RunAhead { origin, .. } => Some(*origin),
    });
    let help = "compile the part without it, or launch the executable on a stream that is not being captured";
    if let Some(origin) = action.or_else(|| first_node(compiler, |op| matches!(op, Op::Emit(_)))) {
        return Err(refusal(compiler, done, (origin, "the host"), help));
    }
    let needs = "the host to report a size on the device that is out of range";
    match compiler.layout.first_device_size {
        Some(origin) => Err(refusal(compiler, done, (origin, needs), help)),
        None => Ok(()),
    }
}

fn first_node(compiler: &Compiler, wanted: fn(&Op) -> bool) -> Option<OriginId> {
    let mut first = None;
    compiler.active.loaded.plan.each_node(&mut |node| {
        first = first.or(wanted(&node.op).then_some(node.origin));
    });
    first
}

/// It has the plan's decisions about the step or region, and about what causes those, as notes.
fn refusal(
    compiler: &Compiler,
    done: &str,
    (origin, needs): (OriginId, &str),
    help: &str,
) -> Error {
    let layout = &compiler.layout;
    let (graph, label) = (&layout.name, layout.label(origin));
    let message = format!("`{graph}` cannot be {done}: `{label}` needs {needs}");
    let decisions = (compiler.active.loaded.plan.decisions).coded(compiler.context());
    let about = |origin| decisions.iter().find(|it| it.origin == origin);
    let chain = std::iter::successors(about(origin), |it| {
        about(it.cause.filter(|&cause| cause != it.origin)?)
    });
    let notes = chain.map(|it| format!("`{}`: {}", layout.label(it.origin), it.text));
    let diagnostic = Diagnostic::new(message, help);
    Error::of_step(ErrorKind::InvalidInput, layout, origin, diagnostic).noting(notes)
}
