//! What the recorder writes: one line of JSON for each call that matters.
//!
//! The format is private, since the command always carries its own recorder. Handles and addresses
//! are the program's. A default stream is a number made from its context or its thread.

use std::ops::Range;
use std::rc::Rc;

use kerngraph_plan::native::NativeGraph;
use serde::{Deserialize, Serialize};

use crate::profile::record::{self as profile, TimedCall};
use crate::stack::Frame;

pub type Handle = u64;
pub type Thread = u64;

#[derive(Debug, Deserialize)]
pub struct Record {
    #[serde(default)]
    pub thread: Thread,
    /// The runtime's call if there is one, or else the driver's.
    pub call: Option<Rc<str>>,
    #[serde(default)]
    pub stack: u64,
    /// The driver's result.
    #[serde(default)]
    pub code: u32,
    /// What the driver logged during a call that failed.
    #[serde(default)]
    pub log: String,
    pub what: What,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "snake_case")]
#[rustfmt::skip]
pub enum What {
    Started { pid: u32, program: String },
    Attached { driver: u32 },
    CuptiUnusable { why: String },
    CuptiTaken,
    TooManyHostFunctions { limit: u32 },
    /// A call on graphs that is newer than the recorder.
    UnknownCall { name: String },
    Stack(RawStack),
    /// Each thread that is sent this signal writes `Interrupted`.
    Answers { signal: i32 },
    Interrupted,
    /// The process ran its exit handlers.
    Exited,
    /// A call failed that has no record of its own.
    Failed { stream: Option<Handle> },

    StreamMade { stream: Handle, context: Handle, blocking: bool },
    StreamDestroyed { stream: Handle },
    Queued { stream: Handle, kind: Kind },
    LaunchRefused(Box<RefusedLaunch>),
    /// The first launch of a kernel outside a capture.
    KernelNamed { kernel: Handle, name: String },
    /// A launch by a thread that has been adding nodes to a graph.
    RanBetweenNodes(Work),
    /// These four are written only during the trace that follows an instantiation. So is every launch
    /// of a graph, and every wait for an event.
    Ran { stream: Handle, work: Work },
    /// A copy of one row, or a memset, whose `from` is 0.
    Transferred { stream: Handle, to: u64, from: u64, bytes: u64 },
    /// The host has seen the end of this work, or may have.
    Finished(Awaited),
    TraceEnded,
    /// Comes before a call that reports a fault.
    LastLaunch(LastLaunch),
    EventRecorded { event: Handle, stream: Handle, external: bool },
    EventAwaited { event: Handle, stream: Handle, external: bool },
    EventsRefused { events: Vec<Handle> },
    EventDestroyed { event: Handle },
    CaptureBegan { stream: Handle, mode: Mode, into: Handle },
    CaptureEnded { stream: Handle, empty: bool },

    /// A mapping gives memory to addresses that the program chose.
    Allocated { address: u64, bytes: u64, #[serde(default)] mapping: bool, stream: Option<Handle> },
    Freed { address: u64, bytes: Option<u64>, stream: Option<Handle> },
    /// A framework's pool gives out a part of an allocation.
    BlockTaken { address: u64, bytes: u64, framework: Framework },
    BlockReleased { address: u64 },
    /// Pageable memory that a node copies from is gone. If it was a local variable, `stack` is that
    /// of the call that made the node.
    SourceLost { address: u64, stack: u64 },

    NodeMade { node: Handle },
    NodeCloned { node: Handle, original: Handle },
    NodeDestroyed { node: Handle },
    BodyMade { node: Handle, body: Handle },
    NodeRefused { graph: Handle, kind: Kind },
    /// With no parent, it was a clone of the graph that was refused.
    ChildRefused { parent: Handle, moved: bool, child: Graph },

    Instantiated { exec: Handle, frees_on_launch: bool, graph: Graph },
    Updated { exec: Handle, result: u32, node: Handle, graph: Graph },
    /// One of many updates from one place, whose graph is not described.
    UpdatedUnseen { exec: Handle },
    NodeSet { exec: Handle, node: Handle, work: Work },
    NodeEnabled { exec: Handle, node: Handle, on: bool },
    /// Written before the call. A launch that could tell nothing new is left out.
    Launched { exec: Handle, stream: Handle },
    LaunchFailed { exec: Handle, stream: Handle },
    ExecDestroyed { exec: Handle },

    /// `first` is the function's first argument.
    HostQueued { stream: Handle, function: u64, first: u64, watched: bool },
    /// Times are in nanoseconds.
    HostBegan { function: u64, first: u64, time: u64 },
    HostEnded { time: u64 },
    CalledInHostFunction,
    WaitBegan(Awaited),
    /// The wait that has just begun keeps Python's interpreter lock, which lies at these addresses.
    HoldsGil(Range<u64>),
    /// `host` is what a host function was doing at that moment.
    WaitEnded { done: bool, host: Option<Activity> },
    /// Written by the command, from outside: a host function and a wait have both lasted.
    Stalled(Stall),

    /// These are written only in a profile. `sm` is 90 for compute capability 9.0.
    Device { name: String, sm: u32 },
    Timed(Box<TimedCall>),
    Symbol { id: u64, symbol: String },
    /// `lost` counts those that have no times.
    Activities { list: Vec<profile::Activity>, lost: u64 },
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct RawStack {
    pub id: u64,
    /// Files, lines and functions, innermost first. Names are lists of code points.
    pub python: Vec<(Vec<u32>, u32, Vec<u32>)>,
    /// Modules and offsets, innermost first. The program itself has an empty name.
    pub addresses: Vec<(String, u64)>,
    /// Stands in for both in a recording.
    pub frames: Option<Vec<Frame>>,
    /// In a profile, the open NVTX ranges, outermost first.
    pub ranges: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Mode {
    Global,
    ThreadLocal,
    Relaxed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Framework {
    PyTorch,
    CuPy,
}

/// The node that a call would make.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Kernel,
    Copy,
    Memset,
    Host,
    EventRecord,
    EventWait,
    MemoryOperation,
    Semaphore,
    Allocation,
    Free,
    Conditional,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Awaited {
    Stream(Handle),
    Event(Handle),
    Context(Handle),
    /// Any other call, made while a host function runs.
    Unknown,
}

#[derive(Debug, Default, Deserialize)]
#[serde(from = "ListedGraph")]
pub struct Graph {
    pub id: Handle,
    pub native: NativeGraph<Work>,
    /// The handles of its nodes, in the driver's order.
    pub listed: Vec<usize>,
}

/// A graph as the driver lists it.
#[derive(Deserialize)]
struct ListedGraph {
    id: Handle,
    nodes: Vec<ListedNode>,
}

#[derive(Deserialize)]
struct ListedNode {
    id: usize,
    after: Vec<usize>,
    work: Work,
}

impl From<ListedGraph> for Graph {
    fn from(ListedGraph { id, nodes }: ListedGraph) -> Self {
        Self {
            id,
            listed: nodes.iter().map(|node| node.id).collect(),
            native: NativeGraph::sorted(nodes.into_iter().map(|it| (it.id, it.after, it.work))),
        }
    }
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "snake_case")]
#[rustfmt::skip]
pub enum Work {
    Kernel(Kernel),
    Copy { extent: [u64; 3], from: End, to: End },
    Memset { address: u64, extent: [u64; 2] },
    Host { function: u64, first: u64 },
    Child(Graph),
    Conditional(Vec<Graph>),
    Allocation { address: u64, bytes: u64 },
    Free { address: u64 },
    EventRecord,
    EventWait,
    MemoryOperation,
    Semaphore,
    Empty,
    Unknown,
}

#[derive(Debug, Deserialize)]
pub struct Kernel {
    pub name: String,
    pub cooperative: bool,
    /// The node's attribute.
    pub cluster: Option<[u32; 3]>,
    #[serde(default)]
    pub compiled_cluster: bool,
    #[serde(default)]
    pub shared_bytes: u32,
    pub eager: Option<Eager>,
    pub addresses: Vec<Word>,
    /// Only a profile has it.
    pub launch: Option<KernelLaunch>,
}

#[derive(Debug, Deserialize)]
pub struct KernelLaunch {
    /// The grid and the block.
    pub shape: [[u32; 3]; 2],
    /// One that is large has no bytes.
    pub arguments: Vec<Vec<u8>>,
}

/// What a node's kernel has been given in its launches outside captures.
#[derive(Debug, Deserialize)]
pub struct Eager {
    pub least_shared_bytes: u32,
    pub series: Vec<Series>,
    /// If it was compiled with a cluster size, and all its launches had one grid.
    pub grid: Option<ClusterGrid>,
}

/// Each is the product of three sides.
#[derive(Debug, Deserialize)]
pub struct ClusterGrid {
    pub launched: u64,
    pub node: u64,
    pub cluster: u64,
}

/// The bits of a small argument that changed from launch to launch.
#[derive(Debug, Deserialize)]
pub struct Series {
    /// Counted from 1. 0 is the number of blocks.
    pub argument: usize,
    pub bytes: u8,
    /// The last three values, and then the node's.
    pub values: [u64; 4],
    /// The least and the greatest that any launch had.
    pub bounds: [u64; 2],
}

/// Of a kernel or of an executable. The other is 0.
#[derive(Clone, Copy, Debug, Deserialize)]
pub struct LastLaunch {
    pub kernel: Handle,
    pub clustered: bool,
    pub exec: Handle,
    /// If not, graphs may have been launched since.
    pub graphs_watched: bool,
}

/// Eight bytes of a kernel's argument that could be an address.
#[derive(Debug, Deserialize)]
pub struct Word {
    pub argument: usize,
    /// They are all of the argument.
    pub whole: bool,
    pub address: u64,
    /// The driver was asked, and has no memory there.
    pub unmapped: bool,
}

#[derive(Clone, Copy, Debug, Deserialize)]
pub struct End {
    pub address: u64,
    pub space: Space,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Space {
    Device,
    Pinned,
    Pageable,
}

/// What the driver would not tell is 0.
#[derive(Debug, Deserialize)]
pub struct RefusedLaunch {
    pub stream: Handle,
    pub name: String,
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub shared_bytes: u32,
    pub cluster: [u32; 3],
    pub cooperative: bool,
    pub kernel: KernelLimits,
    pub device: DeviceLimits,
}

#[derive(Debug, Deserialize)]
pub struct KernelLimits {
    pub max_threads: u32,
    pub registers: u32,
    pub static_shared_bytes: u32,
    pub max_dynamic_shared_bytes: u32,
    pub cluster: [u32; 3],
    pub needs_cluster: bool,
    pub large_clusters: bool,
    pub blocks_per_multiprocessor: u32,
}

#[derive(Debug, Deserialize)]
pub struct DeviceLimits {
    pub compute: (u32, u32),
    pub multiprocessors: u32,
    pub threads_per_multiprocessor: u32,
    pub threads_per_block: u32,
    pub block: [u32; 3],
    pub grid: [u32; 3],
    pub shared_bytes: u32,
    pub cooperative: bool,
}

#[derive(Debug, Deserialize, Serialize)]
pub struct Stall {
    pub seconds: u64,
    /// The threads of the process, without the driver's own pollers.
    pub threads: Vec<(Thread, Activity)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Activity {
    /// It runs, or will wake by itself, or could not be seen.
    Awake,
    /// Only another thread can wake it.
    Blocked,
    /// It joins that thread, or wants a mutex that it holds.
    BlockedBy(Thread),
    /// It waits for Python's interpreter lock.
    WantsGil,
}
