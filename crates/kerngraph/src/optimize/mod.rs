//! One call that turns a native graph into an executable.
//!
//! A graph that is one chain is imported as a library step, whose kernels the planner lifts. A graph
//! with forks or conditional nodes is [rewritten](rewrite) as steps and regions of ours. If that cannot
//! be done it runs as it is.

mod rewrite;

use std::ffi::c_void;

use kerngraph_driver::{self as driver, ConditionalParts};

use self::rewrite::NotRewritten;
use crate::error::{Error, ErrorKind, MapDriverError, Result};
use crate::{CaptureOptions, Device, Executable, Graph, Options, Pageable};

/// What [`Device::optimize`] must be told of a conditional node, since the driver does not tell it.
#[derive(Clone, Debug)]
pub struct ConditionalNode {
    node: usize,
    parts: ConditionalParts,
    default_value: Option<u32>,
}

impl ConditionalNode {
    /// `params` is the `CUgraphNodeParams` or `cudaGraphNodeParams` that `node` was added with, into
    /// which the driver has written the bodies. `default_value` is that of the node's handle, if that
    /// was created with `cudaGraphCondAssignDefault`.
    ///
    /// # Errors
    /// A pointer is null, or the parameters are not those of a conditional node that has been added.
    ///
    /// # Safety
    /// `params` is null or points to such a struct, and the node is live.
    pub unsafe fn new(
        node: *mut c_void,
        params: *const c_void,
        default_value: Option<u32>,
    ) -> Result<Self> {
        // SAFETY: the caller vouches for it.
        let parts = unsafe { ConditionalParts::read(params) }.filter(|_| !node.is_null());
        let parts = parts.ok_or_else(|| {
            Error::invalid(
                "that is not a conditional node: pass the node that `cudaGraphAddNode` gave, and the parameters as that call left them",
            )
        })?;
        Ok(Self {
            node: node.addr(),
            parts,
            default_value,
        })
    }
}

/// Graphs that exist already.
impl Device {
    /// An executable that does what a `CUgraph` or `cudaGraph_t` does, with nothing to declare.
    ///
    /// Kernels whose PTX is in the running program are overlapped and fused. A while, if or switch node
    /// that is listed in `conditionals`, with all those inside it, becomes a loop or a branch of ours.
    /// If some node stands in the way, the graph runs as it is, and the plan says why.
    ///
    /// The graph stays yours, unaltered, and you may destroy it. The driver allows a graph with
    /// conditional or allocation nodes only one executable. So if such a graph is to run as it is, you
    /// cannot have instantiated it, and cannot while the result lives.
    ///
    /// # Errors
    /// As for [`import`](Self::import).
    ///
    /// # Safety
    /// As for `import`, and `conditionals` are nodes of this graph. The memory and the kernels that the
    /// graph uses stay valid while the result lives, and you order other work on that memory with its runs.
    #[track_caller]
    pub unsafe fn optimize(
        &self,
        graph: *mut c_void,
        conditionals: &[ConditionalNode],
        options: &Options,
    ) -> Result<Executable> {
        // SAFETY: the caller vouches for it during this call.
        let theirs = unsafe { driver::Graph::borrow(self.context_for(graph)?, graph) };
        let nodes = theirs.describe().driver_err()?;
        let mut label = String::from("the graph");
        if options.passes().recover_ptx && !(nodes.is_expandable() && nodes.is_chain()) {
            // SAFETY: the caller vouches for the bodies, and for what the nodes touch.
            let rewritten = unsafe { rewrite::rewrite(self, nodes, conditionals) }?;
            let compiled = rewritten.map(|graph| graph.compile_with(self, options));
            let why = match compiled {
                Ok(Err(error)) if error.kind() == ErrorKind::Graph => {
                    NotRewritten::Refused(error.headline().into())
                }
                Ok(compiled) => {
                    // What the graph's user objects own lives as long as a clone does.
                    return compiled.map(|it| it.keeping(theirs.try_clone().ok()));
                }
                Err(why) => why,
            };
            label = format!("the graph as it is, since {why}");
        }
        let how = CaptureOptions::default()
            .pageable(Pageable::Live)
            .allow_empty();
        let mut ours = Graph::new("optimized");
        // SAFETY: the caller vouches for the graph and its memory. A step that declares nothing is
        // taken to touch everything.
        unsafe { ours.import(&label, &self.import(graph, how)?) };
        ours.compile_with(self, options)
    }
}
