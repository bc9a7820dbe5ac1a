//! Copying the nodes of one graph into another. No pointer in them is changed.

use super::{
    Content, Dependency, Edge, Graph, GraphExec, GraphRef, NativeNode, Node, build::ordinary,
};
use crate::{Error, Result, context::call_in, driver::call, sys};

impl GraphRef<'_> {
    /// Adds a copy of a kernel, copy or fill of `source`, with all its attributes.
    ///
    /// # Safety
    /// What the node names is valid and free of races in every run of this graph.
    pub unsafe fn clone_node(
        self,
        deps: &[Dependency],
        source: &Graph,
        item: &NativeNode,
    ) -> Result<Node> {
        let (driver, context) = (self.owner.context.driver(), self.owner.context.raw());
        let original = source.handle(item.node)?;
        self.add(ordinary(deps)?, |node, first, count| match &item.content {
            Content::Kernel(kernel) => {
                let params = source.kernel_params(original)?;
                self.owner
                    .prioritised
                    .update(|so_far| so_far || kernel.priority != 0);
                // SAFETY: there are `count` handles, the source holds the arguments, and the caller
                // vouches for what they name.
                unsafe {
                    call!(
                        driver,
                        cuGraphAddKernelNode(node, self.raw, first, count, &params)
                    )?;
                    call!(driver, cuGraphKernelNodeCopyAttributes(*node, original))
                }
            }
            Content::Copy { .. } => {
                let params = source.copy_params(item.node)?;
                // SAFETY: there are `count` handles, and the caller vouches for the memory.
                unsafe {
                    call!(
                        driver,
                        cuGraphAddMemcpyNode(node, self.raw, first, count, &params, context)
                    )
                }
            }
            Content::Fill => {
                let params = source.fill_params(item.node)?;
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
        Edge([from_port, to_port, type_]): Edge,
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
    /// Gives a node that [`clone_node`](GraphRef::clone_node) added the parameters of another item with
    /// equal [`Content`].
    ///
    /// # Safety
    /// As for `clone_node`.
    pub unsafe fn update_node_from(
        &self,
        node: Node,
        source: &Graph,
        item: &NativeNode,
    ) -> Result<()> {
        let (context, node) = (&self.graph.context, self.graph.handle(node)?);
        // SAFETY: the handles are live, and the caller vouches for what the parameters name.
        unsafe {
            match &item.content {
                Content::Kernel(_) => {
                    let params = source.kernel_params(source.handle(item.node)?)?;
                    call_in!(
                        context,
                        cuGraphExecKernelNodeSetParams(self.instance.raw, node, &params)
                    )
                }
                Content::Copy { .. } => {
                    let params = source.copy_params(item.node)?;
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
                Content::Fill => {
                    let params = source.fill_params(item.node)?;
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

fn not_work(content: &Content) -> Error {
    Error::InvalidInput(format!(
        "only a kernel, a copy or a fill can be copied, not {content:?}: add its whole graph"
    ))
}
