//! Building the nodes of a plan into a graph of the user's.
//!
//! That graph holds a reference to each thing that the nodes use, so they do not depend on what becomes
//! of the executable. They share its temporaries and loop counters, because captured kernels have those
//! addresses in their arguments. They have a mailbox of their own, so that a cancel which is meant for
//! a run cannot cut their loops short with nobody to report it.

use std::any::Any;
use std::collections::HashMap;
use std::ffi::c_void;
use std::sync::{Arc, Weak};

use kerngraph_driver::{self as driver, ForeignCapture};
use kerngraph_plan::ir::Op;
use kerngraph_plan::program::MAILBOX;
use kerngraph_plan::target::{KernelId, Space};

use super::compiler::Compiler;
use super::executable::Executable;
use super::export::refuse_host_work;
use super::run::Run;
use crate::Stream;
use crate::device::memory::Allocation;
use crate::device::usage::{Claim, Fence};
use crate::error::{Error, MapDriverError, Result};

/// What an executable knows of the graphs that it has been added to.
#[derive(Debug, Default)]
pub(super) struct Embeddings {
    mailbox: Option<Arc<Allocation>>,
    /// By `CUgraph`: the last node that was added, and a reference that is dead once that graph is gone.
    ends: HashMap<usize, (usize, Weak<()>)>,
    /// What the next graph is to hold as well.
    extra: Option<Box<dyn Any + Send>>,
}

/// Inside another graph.
impl Executable {
    /// Adds the nodes of its [plan](Self::plan) to a `CUgraph` or `cudaGraph_t`, after the nodes in
    /// `dependencies`. Returns a node that ends when all of them have.
    ///
    /// Loops and branches become conditional nodes of that graph where the plan has those. The nodes
    /// keep the parameters and bindings of now. What they use lives until the graph, its copies and the
    /// executables made of them are gone, whatever becomes of this one. If it is added to one graph
    /// twice, the second follows the first. This call waits for the work on its buffers.
    ///
    /// # Errors
    /// The plan needs the host, a parameter or slot has nothing, a dependency is not a node of the
    /// graph, or this is the reference device. After an error of the driver's the graph may hold some of
    /// the nodes, so discard it.
    ///
    /// # Safety
    /// `graph` is null or a live graph that no other thread is using. kerngraph does not see it run, so
    /// you keep its launches from overlapping the runs of this executable, other graphs that this has
    /// been added to, other work on its buffers, and other work of its libraries' handles.
    pub unsafe fn add_to_graph(
        &mut self,
        graph: *mut c_void,
        dependencies: &[*mut c_void],
    ) -> Result<*mut c_void> {
        self.compiler.device.context("add to a native graph")?;
        let context = self.compiler.device.context_for(graph)?.clone();
        // The graph may be that of a capture.
        let _capture = ForeignCapture::enter(&context).driver_err()?;
        // SAFETY: the caller vouches for it during this call.
        let graph = unsafe { driver::Graph::borrow(&context, graph) };
        let nodes = graph.nodes().driver_err()?;
        let find = |(at, &raw): (usize, &*mut c_void)| {
            let node = nodes.iter().find(|node| node.raw() == raw);
            node.copied().ok_or_else(|| {
                Error::invalid(format!(
                    "dependency {at}, {raw:?}, is not a node of the graph: pass nodes of its outermost level"
                ))
            })
        };
        let after = dependencies.iter().enumerate().map(find);
        let after = after.collect::<Result<_>>()?;
        self.prepare_to_embed()?;
        Ok(self.embed(&graph, after)?.raw())
    }

    /// Makes the next graph that it is added to hold `value` too. This is not part of the API: the Python
    /// package has objects of its own that the nodes need.
    #[doc(hidden)]
    pub fn keep_in_next_graph(&mut self, value: impl Any + Send) {
        self.embeddings.extra = Some(Box::new(value));
    }

    /// What [`launch`](Self::launch) does on a stream that is being captured.
    pub(super) fn add_to_capture(&mut self, stream: &Stream) -> Result<Run> {
        let stream = stream.cuda()?;
        let _capture = ForeignCapture::enter(stream.context()).driver_err()?;
        let fence = self.prepare_to_embed()?;
        // SAFETY: whoever began the capture has vouched for how its stream is used, and it has been
        // given to this call.
        let (graph, after) = unsafe { stream.captured_graph() }.driver_err()?;
        let last = self.embed(&graph, after)?;
        stream.continue_capture_after(&graph, last).driver_err()?;
        Ok(Run::captured(&self.runner.registry, fence))
    }

    /// Brings the plan up to date, and waits for the work on its memory. Returns the end of that wait.
    fn prepare_to_embed(&mut self) -> Result<Arc<Fence>> {
        self.compiler.prepare_without_run(&self.runner.registry)?;
        refuse_host_work(&self.compiler, "added to another graph")?;
        let uses = self.compiler.inputs.uses.iter();
        let claim = Claim::new(
            None,
            false,
            uses.map(|(memory, writes)| (&**memory, *writes)),
        )?;
        claim.wait_on_host()?;
        Ok(claim.fence().clone())
    }

    fn embed(
        &mut self,
        graph: &driver::Graph,
        mut after: Vec<driver::Node>,
    ) -> Result<driver::Node> {
        let (compiler, embeddings) = (&self.compiler, &mut self.embeddings);
        embeddings
            .ends
            .retain(|_, (_, alive)| alive.strong_count() > 0);
        if let Some((end, _)) = embeddings.ends.get(&graph.raw().addr()) {
            // The handle may be a new graph's by now, and the user may have removed the node.
            let nodes = graph.nodes().driver_err()?;
            after.extend(nodes.into_iter().find(|node| node.handle() == *end));
        }
        after.sort_by_key(|node| node.handle());
        after.dedup();
        let mailbox = match &mut embeddings.mailbox {
            Some(mailbox) => mailbox,
            none => {
                let bytes = compiler.layout.root(MAILBOX).bytes;
                none.insert(Allocation::new(
                    &compiler.device,
                    Space::Pinned,
                    bytes,
                    bytes,
                )?)
            }
        };
        // This comes first, so that no node is ever in the graph without what it uses.
        let alive = Arc::new(());
        let held = (
            used_by_nodes(compiler),
            mailbox.clone(),
            embeddings.extra.take(),
            alive.clone(),
        );
        graph.hold(Box::new(held)).driver_err()?;

        let _current = compiler
            .device
            .context("add to a graph")?
            .enter()
            .driver_err()?;
        let active = &compiler.active;
        let sinks = compiler.inputs.with_mailbox(mailbox, |resolver| {
            active
                .backend
                .assemble(&active.loaded, resolver, graph, after)
        })?;
        let last = graph.root().join(&sinks).driver_err()?;
        let end = (last.handle(), Arc::downgrade(&alive));
        embeddings.ends.insert(graph.raw().addr(), end);
        Ok(last)
    }
}

/// All that the nodes of the plan in use need, in the order in which it must be dropped.
fn used_by_nodes(compiler: &Compiler) -> impl Send + use<> {
    let loaded = &compiler.active.loaded;
    // A fused or a recovered kernel belongs to no step of the layout.
    let mut kernels = HashMap::new();
    loaded.plan.each_node(&mut |node| {
        if let Op::Launch(launch) = &node.op {
            kernels.insert(KernelId::of(&launch.kernel), launch.kernel.clone());
        }
    });
    (
        compiler.captures_in_use(),
        Vec::from_iter(kernels.into_values()),
        (loaded.timers.memory.clone(), compiler.timer_storage.clone()),
        compiler.inputs.uses.clone(),
        compiler.layout.clone(),
        compiler.kept.clone(),
        compiler.device.clone(),
    )
}
