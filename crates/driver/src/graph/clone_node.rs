//! Copying the nodes of one graph into another. No pointer in them is changed.

use kerngraph_plan::native::{EdgeData, NativeNode, NativeWork};

use super::{Dependency, Graph, GraphExec, GraphRef, Node, build::ordinary, describe::raw};
use crate::{Error, Result, context::call_in, driver::call, sys};

impl GraphRef<'_> {
    /// Adds a copy of a kernel, copy or fill of `source`, with all its attributes.
    ///
    /// # Safety
    /// `original` is from the [description](Graph::describe) of `source`. What it names is valid and free of races in every run of this graph.
    pub unsafe fn clone_node(
        self,
        deps: &[Dependency],
        source: &Graph,
        original: &NativeNode,
    ) -> Result<Node> {
        let (driver, context) = (self.owner.context.driver(), self.owner.context.raw());
        self.add(ordinary(deps)?, |node, first, count| match &original.work {
            NativeWork::Kernel(_) => {
                let params = source.kernel_params(raw(original.handle))?;
                self.owner.note_priority(original);
                // SAFETY: there are `count` handles, the source holds the arguments, and the caller
                // vouches for what they name.
                unsafe {
                    call!(
                        driver,
                        cuGraphAddKernelNode(node, self.raw, first, count, &params)
                    )?;
                    call!(
                        driver,
                        cuGraphKernelNodeCopyAttributes(*node, raw(original.handle))
                    )
                }
            }
            NativeWork::Copy(_) => {
                let params = source.copy_params(raw(original.handle))?;
                // SAFETY: there are `count` handles, and the caller vouches for the memory.
                unsafe {
                    call!(
                        driver,
                        cuGraphAddMemcpyNode(node, self.raw, first, count, &params, context)
                    )
                }
            }
            NativeWork::Fill { .. } => {
                let params = source.fill_params(raw(original.handle))?;
                // SAFETY: as for a copy.
                unsafe {
                    call!(
                        driver,
                        cuGraphAddMemsetNode(node, self.raw, first, count, &params, context)
                    )
                }
            }
            other => Err(not_work(other)),
        })
    }

    /// Adds an edge that is not ordinary (12.3).
    ///
    /// # Safety
    /// The two nodes are copies of ones that had this edge.
    pub unsafe fn add_edge(
        self,
        from: Node,
        to: Node,
        EdgeData([from_port, to_port, type_]): EdgeData,
    ) -> Result<()> {
        let (from, to) = (self.owner.handle(from)?, self.owner.handle(to)?);
        let data = sys::CUgraphEdgeData {
            from_port,
            to_port,
            type_,
            ..Default::default()
        };
        // SAFETY: the nodes are live, and each array has one entry.
        unsafe {
            call_in!(
                &self.owner.context,
                cuGraphAddDependencies(self.raw, &from, &to, &data, 1)
            )
        }
    }

    /// Adds a copy of a whole graph as one node.
    ///
    /// # Safety
    /// As for [`clone_node`](Self::clone_node), for each of its nodes.
    pub unsafe fn add_child(self, deps: &[Dependency], child: &Graph) -> Result<Node> {
        let driver = self.owner.context.driver();
        self.owner
            .prioritised
            .update(|so_far| so_far || child.prioritised.get());
        self.add(ordinary(deps)?, |node, first, count| {
            // SAFETY: both graphs are live, and there are `count` handles.
            unsafe {
                call!(
                    driver,
                    cuGraphAddChildGraphNode(node, self.raw, first, count, child.raw)
                )
            }
        })
    }
}

impl GraphExec {
    /// Gives a node that [`clone_node`](GraphRef::clone_node) added the parameters of another node with
    /// the same structure.
    ///
    /// # Safety
    /// As for `clone_node`.
    pub unsafe fn update_node_from(
        &self,
        node: Node,
        source: &Graph,
        original: &NativeNode,
    ) -> Result<()> {
        let (context, node) = (&self.graph.context, self.graph.handle(node)?);
        // SAFETY: the handles are live, and the caller vouches for what the parameters name.
        unsafe {
            match &original.work {
                NativeWork::Kernel(_) => {
                    let params = source.kernel_params(raw(original.handle))?;
                    call_in!(
                        context,
                        cuGraphExecKernelNodeSetParams(self.instance.raw, node, &params)
                    )
                }
                NativeWork::Copy(_) => {
                    let params = source.copy_params(raw(original.handle))?;
                    call_in!(
                        context,
                        cuGraphExecMemcpyNodeSetParams(
                            self.instance.raw,
                            node,
                            &params,
                            context.raw()
                        )
                    )
                }
                NativeWork::Fill { .. } => {
                    let params = source.fill_params(raw(original.handle))?;
                    call_in!(
                        context,
                        cuGraphExecMemsetNodeSetParams(
                            self.instance.raw,
                            node,
                            &params,
                            context.raw()
                        )
                    )
                }
                other => Err(not_work(other)),
            }
        }
    }
}

fn not_work(work: &NativeWork) -> Error {
    Error::InvalidInput(format!(
        "only a kernel, a copy or a fill can be copied, not {work:?}: add its whole graph"
    ))
}
