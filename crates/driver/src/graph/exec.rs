//! Launching a graph, and changing its nodes between launches.

use std::{ptr, sync::Arc};

use super::{Graph, Node, transfer};
use crate::{
    Context, KernelLaunch, Result, Stream,
    context::{call_in, insist_in, report},
    driver::status,
    sys,
};

/// A graph that is ready to launch. A change affects only later launches.
#[derive(Debug)]
pub struct GraphExec {
    /// The [`GraphMemory`](super::GraphMemory) that it has allocated keeps it too.
    pub(super) instance: Arc<Instance>,
    pub(super) graph: Graph,
}

#[derive(Debug)]
pub(super) struct Instance {
    pub context: Context,
    pub raw: sys::CUgraphExec,
}

// SAFETY: an executable may be used from any thread, one at a time.
unsafe impl Send for Instance {}
// SAFETY: a shared one is used only by its one `GraphExec`, which is not `Sync`, and by the last drop.
unsafe impl Sync for Instance {}

impl Instance {
    pub fn new(graph: &Graph, flags: u32) -> Result<Self> {
        let (context, mut raw) = (graph.context.clone(), ptr::null_mut());
        // SAFETY: the graph is live, its nodes were vouched for, and one handle is written.
        unsafe {
            call_in!(
                &context,
                cuGraphInstantiateWithFlags(&mut raw, graph.raw, flags.into())
            )
        }?;
        Ok(Self { context, raw })
    }
}

impl GraphExec {
    pub(super) fn new(graph: Graph, flags: u32) -> Result<Self> {
        let priorities = match graph.prioritised.get() {
            true => sys::CUDA_GRAPH_INSTANTIATE_FLAG_USE_NODE_PRIORITY,
            false => 0,
        };
        let instance = Arc::new(Instance::new(&graph, flags | priorities)?);
        Ok(Self { instance, graph })
    }

    /// Queues the set-up that the first launch would otherwise do.
    pub fn upload(&self, stream: &Stream) -> Result<()> {
        // SAFETY: both handles are live, and no node runs.
        unsafe {
            call_in!(
                stream.context(),
                cuGraphUpload(self.instance.raw, stream.raw)
            )
        }
    }

    /// Queues a run, behind the stream's work and any earlier run.
    ///
    /// # Safety
    /// The modules and memory that the nodes name stay alive and free of races until it has ended.
    #[inline]
    pub unsafe fn launch(&self, stream: &Stream) -> Result<()> {
        // SAFETY: both handles are live, and the caller vouches for what the nodes name.
        stream.call("cuGraphLaunch", |driver| unsafe {
            status!(driver, cuGraphLaunch(self.instance.raw, stream.raw))
        })
    }

    /// Replaces a kernel node's function, shape and arguments.
    ///
    /// `cluster` and `cooperative` are attributes, which this call cannot change.
    ///
    /// # Safety
    /// As for [`add_kernel`](super::GraphRef::add_kernel), with the attributes that the node has.
    pub unsafe fn set_kernel(&self, node: Node, launch: &KernelLaunch<'_>) -> Result<()> {
        let (context, node) = (&self.graph.context, self.graph.handle(node)?);
        let params = launch.node_v1();
        // SAFETY: the handles are live, and the caller vouches for the launch.
        unsafe {
            call_in!(
                context,
                cuGraphExecKernelNodeSetParams(self.instance.raw, node, &params)
            )
        }
    }

    /// Replaces a copy node's ranges, with others that are not empty and of the same kinds of
    /// memory.
    ///
    /// # Safety
    /// As for [`add_copy`](super::GraphRef::add_copy).
    pub unsafe fn set_copy(&self, node: Node, dst: u64, src: u64, bytes: usize) -> Result<()> {
        let (context, node) = (&self.graph.context, self.graph.handle(node)?);
        let params = transfer::copy(context, dst, src, bytes)?;
        // SAFETY: the handles are live, and the caller vouches for the memory.
        unsafe {
            call_in!(
                context,
                cuGraphExecMemcpyNodeSetParams(self.instance.raw, node, &params, context.raw())
            )
        }
    }

    /// Replaces a fill node's address and value. The driver may refuse another size.
    ///
    /// # Safety
    /// As for [`add_fill`](super::GraphRef::add_fill).
    pub unsafe fn set_fill(
        &self,
        node: Node,
        dst: u64,
        value: u32,
        element_size: u32,
        count: usize,
    ) -> Result<()> {
        let (context, node) = (&self.graph.context, self.graph.handle(node)?);
        let params = transfer::fill(dst, value, element_size, count)?;
        // SAFETY: the handles are live, and the caller vouches for the memory.
        unsafe {
            call_in!(
                context,
                cuGraphExecMemsetNodeSetParams(self.instance.raw, node, &params, context.raw())
            )
        }
    }

    /// Switches a kernel, copy or fill on or off (11.6). One that is off acts as an empty node.
    pub fn set_enabled(&self, node: Node, enabled: bool) -> Result<()> {
        let (context, node) = (&self.graph.context, self.graph.handle(node)?);
        // SAFETY: the handles are live.
        unsafe {
            call_in!(
                context,
                cuGraphNodeSetEnabled(self.instance.raw, node, enabled.into())
            )
        }
    }
}

impl Drop for Instance {
    fn drop(&mut self) {
        // SAFETY: we own the executable, and the driver defers the release while it runs.
        report(unsafe { insist_in!(&self.context, cuGraphExecDestroy(self.raw)) });
    }
}
