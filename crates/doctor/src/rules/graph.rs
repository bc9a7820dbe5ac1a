//! Which call made each node, and a graph's nodes in words.

use kerngraph_plan::placement::NodeKind;
use rustc_hash::FxHashMap;

use super::Site;
use crate::record::{Graph, Handle, Kernel, Space, What, Work};
use crate::symbols::readable;

/// Of the nodes that exist.
#[derive(Debug, Default)]
pub struct Origins {
    made: FxHashMap<Handle, Site>,
    bodies: FxHashMap<Handle, Vec<Handle>>,
    conditional_of: FxHashMap<Handle, Handle>,
}

impl Origins {
    pub fn apply(&mut self, what: &What, site: &Site) {
        match *what {
            What::NodeMade { node } => drop(self.made.insert(node, site.clone())),
            What::NodeCloned { node, original } => {
                if let Some(made) = self.made.get(&original).cloned() {
                    self.made.insert(node, made);
                }
            }
            What::BodyMade { node, body } => {
                self.bodies.entry(node).or_default().push(body);
                self.conditional_of.insert(body, node);
            }
            What::NodeDestroyed { node } => {
                self.made.remove(&node);
                for body in self.bodies.remove(&node).unwrap_or_default() {
                    self.conditional_of.remove(&body);
                }
            }
            _ => {}
        }
    }

    pub fn of(&self, node: Handle) -> Option<&Site> {
        self.made.get(&node)
    }

    /// The node whose body `graph` is, if it is one.
    pub fn conditional_of(&self, graph: Handle) -> Option<Handle> {
        self.conditional_of.get(&graph).copied()
    }
}

impl Kernel {
    /// A cluster of one block is none.
    pub fn cluster_size(&self) -> Option<[u32; 3]> {
        self.cluster
            .filter(|sides| sides.iter().any(|&side| side > 1))
    }
}

impl Work {
    pub fn inner(&self) -> &[Graph] {
        match self {
            Self::Child(graph) => std::slice::from_ref(graph),
            Self::Conditional(bodies) => bodies,
            _ => &[],
        }
    }

    pub fn kind(&self) -> Option<NodeKind> {
        Some(match self {
            Self::Kernel(kernel) if kernel.cooperative => NodeKind::CooperativeKernel,
            Self::Kernel(_) => NodeKind::Kernel,
            Self::Copy { from, to, .. } if [from.space, to.space].contains(&Space::Pageable) => {
                NodeKind::PageableCopy
            }
            Self::Copy { .. } => NodeKind::Copy,
            Self::Memset { .. } => NodeKind::Memset,
            Self::Host { .. } => NodeKind::Host,
            Self::Child(_) => NodeKind::ChildGraph,
            Self::Conditional(_) => NodeKind::Conditional,
            Self::Allocation { .. } => NodeKind::Allocation,
            Self::Free { .. } => NodeKind::Free,
            Self::EventRecord => NodeKind::EventRecord,
            Self::EventWait => NodeKind::EventWait,
            Self::MemoryOperation => NodeKind::MemoryOperation,
            Self::Semaphore => NodeKind::Semaphore,
            Self::Empty => NodeKind::Empty,
            Self::Unknown => return None,
        })
    }

    /// "kernel `scale`", "a memset node".
    pub fn words(&self) -> String {
        let space = |space| match space {
            Space::Device => "device",
            Space::Pinned => "pinned host",
            Space::Pageable => "pageable host",
        };
        match self {
            Self::Kernel(kernel) if !kernel.name.is_empty() => kernel_words(&kernel.name),
            Self::Copy { from, to, .. } => {
                let (from, to) = (space(from.space), space(to.space));
                format!("a copy from {from} to {to} memory")
            }
            _ => self.kind().map_or("a node".into(), |kind| kind.to_string()),
        }
    }
}

/// The names of templates can run to pages.
pub fn kernel_words(symbol: &str) -> String {
    let name = readable(symbol);
    match name.char_indices().nth(100) {
        Some((cut, _)) => format!("kernel `{}...`", &name[..cut]),
        None if name.is_empty() => "a kernel".into(),
        None => format!("kernel `{name}`"),
    }
}
