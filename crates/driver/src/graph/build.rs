//! Adding nodes, in the same way to a graph and to the body of a conditional.
//!
//! Each kind of node is added by the oldest call that can, so that old and new drivers take the
//! same path wherever they have the same features.

use std::{ptr, slice};

use kerngraph_plan::features::Feature;
use smallvec::SmallVec;

use super::{Dependency, Graph, Node, transfer};
use crate::{Error, KernelLaunch, Result, context::call_in, driver::call, sys};

/// How many dependencies a node can have before adding it allocates.
const INLINE_EDGES: usize = 16;

/// A place to add nodes: the outermost level of a [`Graph`], or a conditional's body.
///
/// A failed call may leave part of a node behind, so drop the graph after one.
#[derive(Clone, Copy, Debug)]
pub struct GraphRef<'g> {
    pub(super) owner: &'g Graph,
    pub(super) raw: sys::CUgraph,
}

/// The variable that steers one conditional node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ConditionalHandle {
    raw: sys::CUgraphConditionalHandle,
    graph: u64,
}

impl ConditionalHandle {
    /// What a kernel passes to `cudaGraphSetConditional`.
    pub fn raw(self) -> u64 {
        self.raw
    }
}

/// The kinds of conditional node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Conditional {
    /// Runs its first body if the variable is not zero.
    If {
        /// Whether there is a second body, for zero (12.8).
        with_else: bool,
    },
    /// Runs its body for as long as the variable is not zero.
    While,
    /// Runs the body that the variable numbers, or none (12.8).
    Switch {
        /// The number of bodies.
        arms: u32,
    },
}

/// What a conditional node of someone else's was added with.
#[derive(Clone, Debug)]
pub struct ConditionalParts {
    /// Its `CUgraphConditionalHandle`.
    pub handle: u64,
    /// What kind of node it is.
    pub kind: Conditional,
    /// The `CUgraph` of each body.
    pub bodies: Vec<usize>,
}

impl ConditionalParts {
    /// `None` unless these are the parameters of a conditional node that has been added.
    ///
    /// # Safety
    /// `params` is null or points to a `CUgraphNodeParams`. If a node was added with it, that is live.
    pub unsafe fn read(params: *const std::ffi::c_void) -> Option<Self> {
        // SAFETY: the caller vouches for the pointer.
        let params = unsafe { params.cast::<sys::CUgraphNodeParams_st>().as_ref() }
            .filter(|it| it.type_ == sys::CU_GRAPH_NODE_TYPE_CONDITIONAL)?;
        // SAFETY: the type says that this member is the one in use.
        let node = unsafe { params.__bindgen_anon_1.conditional };
        let kind = match (node.type_, node.size) {
            _ if node.phGraph_out.is_null() => return None,
            (sys::CU_GRAPH_COND_TYPE_IF, size @ 1..=2) => Conditional::If {
                with_else: size == 2,
            },
            (sys::CU_GRAPH_COND_TYPE_WHILE, 1) => Conditional::While,
            (sys::CU_GRAPH_COND_TYPE_SWITCH, arms @ 1..) => Conditional::Switch { arms },
            _ => return None,
        };
        // SAFETY: the driver keeps an array of so many graphs for as long as the node lives.
        let bodies = unsafe { std::slice::from_raw_parts(node.phGraph_out, node.size as usize) };
        Some(Self {
            handle: node.handle,
            kind,
            bodies: bodies.iter().map(|body| body.expose_provenance()).collect(),
        })
    }
}

impl<'g> GraphRef<'g> {
    /// Runs `add` in the context, with a place for the new handle and the live dependencies.
    #[inline]
    pub(super) fn add(
        self,
        deps: &[Dependency],
        add: impl FnOnce(*mut sys::CUgraphNode, *const sys::CUgraphNode, usize) -> Result<()>,
    ) -> Result<Node> {
        let mut handles = SmallVec::<[_; INLINE_EDGES]>::with_capacity(deps.len());
        for dependency in deps {
            handles.push(self.owner.handle(dependency.node)?);
        }
        let first = handles.first().map_or(ptr::null(), |_| handles.as_ptr());
        let mut raw = ptr::null_mut();
        let _entered = self.owner.context.enter()?;
        add(&mut raw, first, handles.len())?;
        let graph = self.owner.id;
        Ok(Node { raw, graph })
    }

    /// Adds a kernel.
    ///
    /// # Safety
    /// `launch` is [sound](KernelLaunch#soundness) for every run of the graph. A kernel behind a
    /// programmatic edge waits before it touches what the earlier one does.
    pub unsafe fn add_kernel(self, deps: &[Dependency], launch: &KernelLaunch<'_>) -> Result<Node> {
        let driver = self.owner.context.driver();
        let attributes = launch.attributes()?;
        self.add(deps, |node, first, count| {
            if deps.iter().any(|dependency| dependency.programmatic) {
                let edges: SmallVec<[_; INLINE_EDGES]> = deps.iter().map(edge_data).collect();
                let (edges, mut params) = (edges.as_ptr(), launch.node());
                // SAFETY: there are `count` handles and edges; the caller vouches for the launch.
                unsafe {
                    call!(
                        driver,
                        cuGraphAddNode(node, self.raw, first, edges, count, &mut params)
                    )
                }?;
            } else {
                let params = launch.node_v1();
                // SAFETY: there are `count` handles, and the caller vouches for the launch.
                unsafe {
                    call!(
                        driver,
                        cuGraphAddKernelNode(node, self.raw, first, count, &params)
                    )
                }?;
            }
            for sys::CUlaunchAttribute { id, value, .. } in &attributes {
                // SAFETY: the node was just written, and the value is the one that `id` names.
                unsafe { call!(driver, cuGraphKernelNodeSetAttribute(*node, *id, value)) }?;
            }
            Ok(())
        })
    }

    /// Lets kernels update a kernel node (12.4), and returns its `CUgraphDeviceNode`.
    ///
    /// The graph can then be instantiated only once. It must be uploaded before it is launched, and
    /// again after each change.
    pub fn make_device_updatable(self, node: Node) -> Result<u64> {
        let (context, node) = (&self.owner.context, self.owner.handle(node)?);
        let id = sys::CU_LAUNCH_ATTRIBUTE_DEVICE_UPDATABLE_KERNEL_NODE;
        let mut value = sys::CUlaunchAttributeValue::default();
        value.deviceUpdatableKernelNode.deviceUpdatable = 1;
        // SAFETY: the node is live, and both calls use the field that `id` names.
        unsafe {
            call_in!(context, cuGraphKernelNodeSetAttribute(node, id, &value))?;
            call_in!(context, cuGraphKernelNodeGetAttribute(node, id, &mut value))?;
            Ok(value.deviceUpdatableKernelNode.devNode.addr() as u64)
        }
    }

    /// Adds a copy between any two addresses. A copy of nothing becomes an empty node.
    ///
    /// # Safety
    /// The two ranges are disjoint, and valid and free of races in every run of the graph.
    pub unsafe fn add_copy(
        self,
        deps: &[Dependency],
        dst: u64,
        src: u64,
        bytes: usize,
    ) -> Result<Node> {
        if bytes == 0 {
            return self.add_empty(deps);
        }
        let (driver, context) = (self.owner.context.driver(), self.owner.context.raw());
        let params = transfer::copy(&self.owner.context, dst, src, bytes)?;
        self.add(ordinary(deps)?, |node, first, count| {
            // SAFETY: there are `count` handles, and the caller vouches for the memory.
            unsafe {
                call!(
                    driver,
                    cuGraphAddMemcpyNode(node, self.raw, first, count, &params, context)
                )
            }
        })
    }

    /// Adds a fill of `count` elements of 1, 2 or 4 bytes with the low bytes of `value`. A fill of
    /// nothing becomes an empty node.
    ///
    /// # Safety
    /// The range is valid and free of races in every run of the graph.
    pub unsafe fn add_fill(
        self,
        deps: &[Dependency],
        dst: u64,
        value: u32,
        element_size: u32,
        count: usize,
    ) -> Result<Node> {
        let params = transfer::fill(dst, value, element_size, count)?;
        if count == 0 {
            return self.add_empty(deps);
        }
        let (driver, context) = (self.owner.context.driver(), self.owner.context.raw());
        self.add(ordinary(deps)?, |node, first, count| {
            // SAFETY: there are `count` handles, and the caller vouches for the memory.
            unsafe {
                call!(
                    driver,
                    cuGraphAddMemsetNode(node, self.raw, first, count, &params, context)
                )
            }
        })
    }

    /// Adds a node that only joins its dependencies.
    pub fn add_empty(self, deps: &[Dependency]) -> Result<Node> {
        let driver = self.owner.context.driver();
        self.add(ordinary(deps)?, |node, first, count| {
            // SAFETY: the graph is live, and there are `count` handles.
            unsafe { call!(driver, cuGraphAddEmptyNode(node, self.raw, first, count)) }
        })
    }

    /// A node that ends when all of these have: the only one, or else a new empty node.
    pub fn join(self, nodes: &[Node]) -> Result<Node> {
        match *nodes {
            [only] => Ok(only),
            _ => self.add_empty(&Vec::from_iter(nodes.iter().map(|&node| node.into()))),
        }
    }

    /// Creates the variable for a conditional node that will be added here (12.3).
    ///
    /// A `default` is assigned once per launch of the whole graph, not each time a body is entered.
    pub fn conditional_handle(self, default: Option<u32>) -> Result<ConditionalHandle> {
        let context = &self.owner.context;
        let flags = default.map_or(0, |_| sys::CU_GRAPH_COND_ASSIGN_DEFAULT);
        let (mut raw, value) = (0, default.unwrap_or(0));
        let _entered = context.enter()?;
        // SAFETY: the graph and the context are live, and one handle is written.
        unsafe {
            call!(
                context.driver(),
                cuGraphConditionalHandleCreate(&mut raw, self.raw, context.raw(), value, flags)
            )
        }?;
        let graph = self.owner.id;
        Ok(ConditionalHandle { raw, graph })
    }

    /// Adds a conditional node, and returns it with its empty bodies (12.3).
    pub fn add_conditional(
        self,
        deps: &[Dependency],
        handle: ConditionalHandle,
        kind: Conditional,
    ) -> Result<(Node, Vec<GraphRef<'g>>)> {
        let (owner, driver) = (self.owner, self.owner.context.driver());
        owner.owns("conditional handle", handle.graph)?;
        if matches!(
            kind,
            Conditional::If { with_else: true } | Conditional::Switch { .. }
        ) {
            driver.require("an else or a switch node", Feature::SwitchNodes)?;
        }
        let (type_, size) = match kind {
            Conditional::If { with_else } => (sys::CU_GRAPH_COND_TYPE_IF, 1 + u32::from(with_else)),
            Conditional::While => (sys::CU_GRAPH_COND_TYPE_WHILE, 1),
            Conditional::Switch { arms: 0 } => {
                return Err(Error::InvalidInput(
                    "a switch node needs an arm: add one".into(),
                ));
            }
            Conditional::Switch { arms } => (sys::CU_GRAPH_COND_TYPE_SWITCH, arms),
        };
        let mut params = sys::CUgraphNodeParams {
            type_: sys::CU_GRAPH_NODE_TYPE_CONDITIONAL,
            ..Default::default()
        };
        params.__bindgen_anon_1.conditional = sys::CUDA_CONDITIONAL_NODE_PARAMS {
            handle: handle.raw,
            type_,
            size,
            phGraph_out: ptr::null_mut(),
            ctx: owner.context.raw(),
        };
        let node = self.add(ordinary(deps)?, |node, first, count| {
            // SAFETY: the graph and the handle are live, and there are `count` dependencies.
            unsafe {
                call!(
                    driver,
                    cuGraphAddNode(node, self.raw, first, ptr::null(), count, &mut params)
                )
            }
        })?;
        // SAFETY: the driver has pointed this member at `size` graphs, which last as the node does.
        let bodies = unsafe {
            slice::from_raw_parts(
                params.__bindgen_anon_1.conditional.phGraph_out,
                size as usize,
            )
        };
        Ok((
            node,
            bodies.iter().map(|&raw| GraphRef { owner, raw }).collect(),
        ))
    }
}

fn edge_data(dependency: &Dependency) -> sys::CUgraphEdgeData {
    let mut edge = sys::CUgraphEdgeData::default();
    if dependency.programmatic {
        edge.from_port = sys::CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC as u8;
        edge.type_ = sys::CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC as u8;
    }
    edge
}

pub(super) fn ordinary(deps: &[Dependency]) -> Result<&[Dependency]> {
    if deps.iter().any(|dependency| dependency.programmatic) {
        return Err(Error::InvalidInput(
            "only a kernel can follow a programmatic edge: use an ordinary one".into(),
        ));
    }
    Ok(deps)
}
