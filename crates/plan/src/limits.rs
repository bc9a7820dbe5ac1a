//! The stated limits. Input past one of them is refused before any work is spent on it.

/// Steps in a graph, with every call and every rotation of buffers expanded.
pub const STEPS: u64 = 1_000_000;
/// Regions and calls inside one another.
pub const DEPTH: u32 = 64;
/// Arms of one switch.
pub const ARMS: usize = 1024;
/// Buffers in one rotation, and rotations of one loop.
pub const ROTATION: usize = 8;
/// Trips after which all rotations of a loop are back where they began.
pub const PERIOD: u32 = 24;
/// Operations in one size expression, or in one condition.
pub const EXPRESSION: u32 = 256;
/// Bytes of one kernel argument.
pub const ARGUMENT: usize = 32_764;
/// Bytes that one emit step hands over.
pub const EMIT: u64 = 1 << 20;
/// The strictest alignment that an element type may have: every buffer starts at a multiple of it.
pub const ALIGN: u64 = 256;
/// The most warnings that are kept for one graph.
pub const WARNINGS: usize = 100;
