//! A child graph or a conditional body that holds a node it may not.
//!
//! The rules are asked only when the driver has refused something, so a later driver that admits
//! more gets no false findings.

use kerngraph_plan::placement::{NodeKind, Place};

use super::graph::Origins;
use super::{Failure, Found, Site};
use crate::finding::{Certainty, Code};
use crate::record::{Graph, Handle, Kind, Work};

/// A place, and the node that makes it one.
type Enclosure = (Place, Option<Handle>);

pub struct Judge<'a> {
    pub driver: (u32, u32),
    pub origins: &'a Origins,
    pub failure: &'a Failure,
}

impl Judge<'_> {
    fn around(&self, graph: Handle) -> Vec<Enclosure> {
        let conditional = self.origins.conditional_of(graph);
        Vec::from_iter(conditional.map(|node| (Place::ConditionalBody, Some(node))))
    }

    /// A node was refused as it was added to `graph`, or captured into it.
    pub fn node(&self, graph: Handle, kind: Kind) -> Option<Found> {
        let kind = match kind {
            Kind::Kernel | Kind::Memset => return None,
            Kind::Copy => NodeKind::PageableCopy,
            Kind::Host => NodeKind::Host,
            Kind::EventRecord => NodeKind::EventRecord,
            Kind::EventWait => NodeKind::EventWait,
            Kind::MemoryOperation => NodeKind::MemoryOperation,
            Kind::Semaphore => NodeKind::Semaphore,
            Kind::Allocation => NodeKind::Allocation,
            Kind::Free => NodeKind::Free,
            Kind::Conditional => NodeKind::Conditional,
        };
        let enclosure = self.refusing(&self.around(graph), kind)?;
        let finding = self.finding(kind, None, enclosure);
        Some(match kind {
            NodeKind::PageableCopy => {
                finding.unsure(Certainty::Likely, "a copy can fail for other reasons")
            }
            _ => finding,
        })
    }

    /// `child` was refused as a child of `parent`, or could not be cloned.
    pub fn child(&self, parent: Handle, moved: bool, child: &Graph) -> Vec<Found> {
        let mut around = self.around(parent);
        let place = match moved {
            true => Place::MovedChild,
            false => Place::ClonedChild,
        };
        around.push((place, None));
        let mut found = Vec::new();
        self.search(child, &mut around, &mut found);
        if parent == 0 {
            for finding in &mut found {
                finding.message = finding.message.replace("cloned child", "cloned");
                finding.help = vec!["build or capture the graph again, and do not clone it".into()];
            }
        }
        found
    }

    /// `graph` could not be instantiated.
    pub fn whole(&self, graph: &Graph) -> Vec<Found> {
        let mut found = Vec::new();
        self.search(graph, &mut Vec::new(), &mut found);
        found
    }

    fn refusing(&self, around: &[Enclosure], kind: NodeKind) -> Option<Enclosure> {
        let refuses = |(place, _): &&Enclosure| !place.admits(kind, self.driver);
        around.iter().find(refuses).copied()
    }

    fn search(&self, graph: &Graph, around: &mut Vec<Enclosure>, found: &mut Vec<Found>) {
        let nodes = &graph.native.nodes;
        let has_allocation =
            (nodes.iter()).any(|node| matches!(node.work, Work::Allocation { .. }));
        for node in nodes {
            let id = node.handle as Handle;
            let Some(kind) = node.work.kind() else {
                continue;
            };
            // The free goes wherever its allocation does.
            if kind == NodeKind::Free && has_allocation {
                continue;
            }
            if let Some(enclosure) = self.refusing(around, kind) {
                found.push(self.finding(kind, self.origins.of(id), enclosure));
            }
            // A child that is already in place has passed its own rules.
            let body = matches!(node.work, Work::Conditional(_));
            let depth = around.len();
            around.extend(body.then_some((Place::ConditionalBody, Some(id))));
            for inner in node.work.inner() {
                self.search(inner, around, found);
            }
            around.truncate(depth);
        }
    }

    fn finding(&self, kind: NodeKind, made: Option<&Site>, (place, owner): Enclosure) -> Found {
        let refused = &self.failure.site;
        let site = made.unwrap_or(refused);
        let message = format!("{place} may not hold {kind}, and {} makes one", site.name());
        let message = match made.is_some() || owner.is_some() {
            true => message,
            false => format!("{place} may not hold {kind}"),
        };
        let finding = Found::error(Code::NodeNotAllowed, site, message)
            .about(kind.to_string())
            .related(
                owner.and_then(|node| self.origins.of(node)),
                "the conditional node was added here",
            )
            .related(made.and(Some(refused)), "the driver refused it here");
        self.failure.quote(finding).help(self.way_out(kind, place))
    }

    fn way_out(&self, kind: NodeKind, place: Place) -> &'static str {
        match kind {
            NodeKind::Allocation | NodeKind::Free
                if place == Place::ClonedChild && Place::MovedChild.exists(self.driver) =>
            {
                "add the child with cudaGraphAddNode and cudaGraphChildGraphOwnershipMove; or \
                 allocate before the capture, giving a library its workspace \
                 (cublasSetWorkspace, after cublasSetStream)"
            }
            NodeKind::Allocation | NodeKind::Free => {
                "allocate before the capture and free after the last launch; give a library its \
                 workspace first (cublasSetWorkspace, after cublasSetStream)"
            }
            NodeKind::Conditional => {
                "add the conditional node to the parent itself, or capture this work straight into \
                 the parent with cudaStreamBeginCaptureToGraph"
            }
            NodeKind::PageableCopy => "pin the host memory with cudaMallocHost or cudaHostRegister",
            NodeKind::Host => {
                "move the host function out of the conditional node, or take the decision on the \
                 host between launches"
            }
            NodeKind::CooperativeKernel => {
                "use a driver for CUDA 12.6 or later, or launch the kernel outside the body"
            }
            NodeKind::MemoryOperation => "write or wait for the value in a kernel",
            _ => "put this node before or after the conditional node",
        }
    }
}
