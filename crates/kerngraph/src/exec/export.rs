//! Handing a plan out as a native graph.

use std::ffi::c_void;

use kerngraph_driver as driver;
use kerngraph_plan::diagnostic::Diagnostic;
use kerngraph_plan::ids::OriginId;
use kerngraph_plan::ir::{Action, Op};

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
        compiler.device.context("export a native graph")?;
        compiler.prepare_export(&runner.registry)?;
        let (layout, plan) = (&compiler.layout, &compiler.active.loaded.plan);
        let for_host = plan.actions.iter().find_map(|action| match action {
            Action::Launch(_) | Action::Wait(_) => None,
            Action::Host(origin, _) | Action::Library(origin, _) => Some(*origin),
            Action::Choose { origin, .. }
            | Action::Repeat { origin, .. }
            | Action::RunAhead { origin, .. } => Some(*origin),
        });
        let first = |wanted: fn(&Op) -> bool| {
            plan.parts()
                .flatten()
                .find(|node| wanted(&node.op))
                .map(|node| node.origin)
        };
        let emits = first(|op| matches!(op, Op::Emit(_)));
        let conditional = first(|op| matches!(op, Op::Conditional(_)));
        let refuse = |origin: OriginId, needs: &str| {
            let message = format!(
                "`{}` cannot be exported: `{}` needs {needs}",
                layout.name,
                layout.label(origin)
            );
            let help = "export the part without it, or launch the executable on your stream; its printed plan gives the reason";
            Err(Error::of_step(
                ErrorKind::InvalidInput,
                layout,
                origin,
                Diagnostic::new(message, help),
            ))
        };
        if let Some(origin) = for_host.or(emits) {
            return refuse(origin, "the host");
        } else if let Some(origin) = conditional {
            return refuse(origin, "a conditional node");
        }
        let uses = compiler
            .inputs
            .uses
            .iter()
            .map(|(memory, writes)| (&**memory, *writes));
        Claim::new(None, false, uses)?.wait_on_host()?;
        runner.registry.clear_cancel()?;
        let graph = compiler
            .active
            .backend
            .export(&compiler.active.loaded, &compiler.inputs.resolver())?;
        graph.hold(Box::new(owned)).driver_err()?;
        Ok(Exported(graph))
    }
}
