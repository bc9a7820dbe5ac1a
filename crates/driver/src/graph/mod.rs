//! Native CUDA graphs.
//!
//! The driver's graph objects are not thread-safe, so these types can move between threads but not
//! be shared by them. A graph does not keep alive the modules and memory that its nodes name.

mod build;
mod capture;
mod clone_node;
mod describe;
mod exec;
mod foreign;
mod hoist;
mod kernel_node;
mod pool;
mod transfer;

use std::{
    cell::Cell,
    ffi::c_void,
    ptr,
    sync::atomic::{AtomicU64, Ordering},
};

pub use build::{Conditional, ConditionalHandle, ConditionalParts, GraphRef};
pub use capture::Capture;
pub use exec::GraphExec;
pub use foreign::ForeignCapture;
pub use pool::GraphMemory;

use crate::{
    Context, Error, Result,
    context::{call_in, insist_in, report},
    exit::{drop_elsewhere, wait_at_exit},
    release::release,
    sys,
};

/// A graph under construction. Nodes are added through [`Graph::root`].
#[derive(Debug)]
pub struct Graph {
    context: Context,
    raw: sys::CUgraph,
    /// Never reused, unlike the handle, so that a node of a dropped graph is told from ours.
    id: u64,
    owned: bool,
    /// A kernel in it has a priority of its own.
    prioritised: Cell<bool>,
}

// SAFETY: a graph may be used from any thread, one at a time, and the type is not `Sync`.
unsafe impl Send for Graph {}

/// A node of a [`Graph`] or of one of its conditional bodies.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Node {
    raw: sys::CUgraphNode,
    graph: u64,
}

impl Node {
    /// What a graph's [description](Graph::describe) calls it.
    pub fn handle(self) -> usize {
        self.raw.addr()
    }
}

// SAFETY: a node is only a name, which is of no use without its graph.
unsafe impl Send for Node {}
// SAFETY: as above.
unsafe impl Sync for Node {}

/// An edge from an earlier node of the same graph or body.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Dependency {
    /// The node that comes first.
    pub node: Node,
    /// Whether the later kernel may start early and wait for the earlier one by itself (12.3).
    /// Only for an edge between two kernels.
    pub programmatic: bool,
}

impl From<Node> for Dependency {
    /// An ordinary edge.
    fn from(node: Node) -> Self {
        Self {
            node,
            programmatic: false,
        }
    }
}

impl Graph {
    /// Creates an empty graph.
    pub fn new(context: &Context) -> Result<Self> {
        let mut raw = ptr::null_mut();
        // SAFETY: it writes one handle.
        unsafe { call_in!(context, cuGraphCreate(&mut raw, 0)) }?;
        // SAFETY: the new graph is ours.
        Ok(unsafe { Self::adopt(context, raw.cast()) })
    }

    fn fresh_id() -> u64 {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        NEXT.fetch_add(1, Ordering::Relaxed)
    }

    /// Takes over a `CUgraph`.
    ///
    /// # Safety
    /// It is live, and nothing else uses or destroys it from now on.
    pub unsafe fn adopt(context: &Context, raw: *mut c_void) -> Self {
        Self {
            context: context.clone(),
            raw: raw.cast(),
            id: Self::fresh_id(),
            owned: true,
            prioritised: Cell::new(false),
        }
    }

    /// Uses a `CUgraph` that someone else will destroy.
    ///
    /// # Safety
    /// It is live, and nothing else uses it, whenever the result is used.
    pub unsafe fn borrow(context: &Context, raw: *mut c_void) -> Self {
        // SAFETY: the caller vouches for the handle, and it is marked as not ours to destroy.
        let mut graph = unsafe { Self::adopt(context, raw) };
        graph.owned = false;
        graph
    }

    /// Whether it is ours to alter and destroy.
    pub fn is_owned(&self) -> bool {
        self.owned
    }

    /// The `CUgraph`.
    pub fn raw(&self) -> *mut c_void {
        self.raw.cast()
    }

    /// A copy. The driver refuses a graph with memory or conditional nodes.
    pub fn try_clone(&self) -> Result<Self> {
        let mut raw = ptr::null_mut();
        // SAFETY: the graph is live, and one handle is written.
        unsafe { call_in!(&self.context, cuGraphClone(&mut raw, self.raw)) }?;
        // SAFETY: the new graph is ours.
        Ok(unsafe { Self::adopt(&self.context, raw.cast()) })
    }

    /// Keeps a value until this graph, its copies, and all executables made of them are gone.
    pub fn hold(&self, value: Box<dyn Send>) -> Result<()> {
        /// The driver calls this on a thread of its own, which must not call CUDA.
        unsafe extern "C" fn destroy(boxed: *mut c_void) {
            // SAFETY: it is the box made below, and the driver calls this once.
            let (context, value) =
                *unsafe { Box::<(Context, Box<dyn Send>)>::from_raw(boxed.cast()) };
            drop_elsewhere(context, value);
        }
        wait_at_exit();
        let boxed = Box::into_raw(Box::new((self.context.clone(), value)));
        let mut object = ptr::null_mut();
        let (unordered, moved) = (
            sys::CU_USER_OBJECT_NO_DESTRUCTOR_SYNC,
            sys::CU_GRAPH_USER_OBJECT_MOVE,
        );
        let context = &self.context;
        // SAFETY: the object owns the box, and its one reference moves to the live graph. If either
        // call fails, what it would have taken is still ours.
        unsafe {
            call_in!(
                context,
                cuUserObjectCreate(&mut object, boxed.cast(), Some(destroy), 1, unordered)
            )
            .inspect_err(|_| drop(Box::from_raw(boxed)))?;
            call_in!(context, cuGraphRetainUserObject(self.raw, object, 1, moved))
                .inspect_err(|_| report(insist_in!(context, cuUserObjectRelease(object, 1))))
        }
    }

    /// The outermost level, to add nodes to.
    pub fn root(&self) -> GraphRef<'_> {
        GraphRef {
            owner: self,
            raw: self.raw,
        }
    }

    /// Makes the graph ready to launch. The result keeps the graph, which its updates need.
    pub fn instantiate(self) -> Result<GraphExec> {
        GraphExec::new(self, 0)
    }

    /// As [`instantiate`](Self::instantiate), where each launch first frees what the one before it
    /// left allocated.
    pub fn instantiate_freeing(self) -> Result<GraphExec> {
        GraphExec::new(self, sys::CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH)
    }

    /// The handle of `node`, which is live if the node is ours, as nodes are never removed.
    #[inline]
    fn handle(&self, node: Node) -> Result<sys::CUgraphNode> {
        self.owns("node", node.graph).map(|()| node.raw)
    }

    #[inline]
    fn owns(&self, what: &str, id: u64) -> Result<()> {
        if id != self.id {
            return Err(Error::InvalidInput(format!(
                "the {what} belongs to another graph: use it with the graph that made it"
            )));
        }
        Ok(())
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        if self.owned {
            let (context, raw) = (self.context.clone(), self.raw.expose_provenance());
            // It waits its turn, since its allocations must be freed before their addresses go.
            release(move || {
                let raw = ptr::with_exposed_provenance_mut(raw);
                // SAFETY: we own the graph, and nothing borrows it or its bodies any more.
                report(unsafe { insist_in!(&context, cuGraphDestroy(raw)) });
            });
        }
    }
}
