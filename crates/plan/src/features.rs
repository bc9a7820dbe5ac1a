//! The CUDA version from which the driver has each feature that kerngraph uses.
//!
//! Code that depends on the driver's version asks here by name. A feature that is only an entry
//! point needs no name: the driver crate's table has the version of each entry point.

/// The oldest driver that is supported, as major and minor CUDA version.
pub const OLDEST_DRIVER: (u32, u32) = (11, 4);

/// Something that only some of the supported drivers can do. The GPU may have to support it too.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Feature {
    /// Nodes of an instantiated graph can be disabled, which hoisting a capture's allocations needs.
    DisabledNodes,
    /// A kernel node reports its priority.
    NodePriority,
    /// Thread block clusters.
    Clusters,
    /// Edges for programmatic dependent launch.
    ProgrammaticEdges,
    /// The driver declares if and while nodes, so a program's own graph may hold them.
    ConditionalNodesDeclared,
    /// If and while nodes work well enough for a plan to use them.
    ConditionalNodes,
    /// A kernel can disable and enable kernel nodes of a running graph.
    DeviceUpdatableNodes,
    /// The driver lists the kernels of a module and the parameters of a kernel.
    ModuleContents,
    /// The body of a conditional node may hold a cooperative kernel.
    CooperativeKernelsInBodies,
    /// Switch nodes, and if nodes with an else body.
    SwitchNodes,
    /// A child graph can be moved into its parent, with its allocation nodes.
    MovedChildGraphs,
    /// The driver compiles the kernels of one module on several threads.
    SplitCompilation,
}

impl Feature {
    /// The first CUDA version that has it: major and minor.
    pub const fn since(self) -> (u32, u32) {
        match self {
            Self::DisabledNodes => (11, 6),
            Self::NodePriority => (11, 7),
            Self::Clusters => (11, 8),
            Self::ProgrammaticEdges | Self::ConditionalNodesDeclared => (12, 3),
            Self::ConditionalNodes | Self::DeviceUpdatableNodes | Self::ModuleContents => (12, 4),
            Self::CooperativeKernelsInBodies => (12, 6),
            Self::SwitchNodes => (12, 8),
            Self::MovedChildGraphs => (12, 9),
            Self::SplitCompilation => (13, 0),
        }
    }

    /// Whether a driver of this CUDA version has it.
    pub fn is_in(self, driver: (u32, u32)) -> bool {
        driver >= self.since()
    }
}
