//! An addition to the [mock](crate::mock) that keeps the nodes of graphs, captures streams, and
//! enforces the capture modes. A launch runs each `add` kernel of the outermost level, on one element.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ffi::{CStr, c_void};

use cudarc::driver::sys::{CUDA_KERNEL_NODE_PARAMS, CUgraphNodeParams};
use kerngraph::Stream;
use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};

use crate::mock::fresh;
use crate::shim::Arguments;

pub const KERNEL: u32 = 0;
pub const HOST: u32 = 3;
pub const EMPTY: u32 = 5;
pub const CONDITIONAL: u32 = 13;
const RELAXED: u32 = 2;
/// The function that a library launches. It is `add` of `kernels.cu`.
const LIBRARY_ADD: u64 = 1 << 40;
const ADD_SIZES: [usize; 3] = [8, 4, 4];

static STATE: Mutex<Option<State>> = Mutex::new(None);
thread_local!(static MODE: Cell<u32> = const { Cell::new(0) });

#[derive(Clone, Debug, Default)]
pub struct Node {
    pub graph: u64,
    pub kind: u32,
    pub after: Vec<u64>,
    pub bodies: Vec<u64>,
    pub function: u64,
    /// Those of `add`, each in a word.
    pub arguments: Option<[u64; 3]>,
    /// The address of the word that a latch asks whether to stop.
    pub cancel_word: Option<u64>,
}

#[derive(Default)]
pub struct State {
    pub nodes: BTreeMap<u64, Node>,
    /// By stream: the graph, and the nodes that the next one follows.
    captures: BTreeMap<u64, (u64, Vec<u64>)>,
    executables: BTreeMap<u64, BTreeMap<u64, Node>>,
    names: BTreeMap<u64, String>,
    /// The calls that would have broken a capture.
    pub violations: Vec<String>,
    pub release_threshold: u64,
}

/// The first call switches it on.
pub fn state() -> MappedMutexGuard<'static, State> {
    MutexGuard::map(STATE.lock(), Option::get_or_insert_default)
}

impl State {
    pub fn nodes_of(&self, graph: u64) -> BTreeMap<u64, Node> {
        let nodes = self.nodes.iter().filter(|(_, node)| node.graph == graph);
        nodes.map(|(id, node)| (*id, node.clone())).collect()
    }

    pub fn follows(&self, later: u64, earlier: u64) -> bool {
        let after = &self.nodes[&later].after;
        after
            .iter()
            .any(|&it| it == earlier || self.follows(it, earlier))
    }

    pub fn begin_capture(&mut self, stream: *mut c_void) {
        self.captures.insert(stream as u64, (fresh(), Vec::new()));
    }

    pub fn end_capture(&mut self, stream: *mut c_void) -> u64 {
        self.captures.remove(&(stream as u64)).unwrap().0
    }

    /// Records a node on a stream that is being captured.
    pub fn queue(&mut self, stream: &Stream, node: Node) -> u64 {
        let (id, (graph, last)) = (
            fresh(),
            self.captures.get_mut(&(stream.raw() as u64)).unwrap(),
        );
        let (graph, after) = (*graph, std::mem::replace(last, vec![id]));
        self.nodes.insert(
            id,
            Node {
                graph,
                after,
                ..node
            },
        );
        id
    }

    pub fn queue_add(&mut self, stream: &Stream, address: u64, amount: u32) -> u64 {
        let node = Node {
            function: LIBRARY_ADD,
            arguments: Some([address, 1, amount.into()]),
            ..Node::default()
        };
        self.queue(stream, node)
    }

    /// A launch for 64 elements, which two blocks share.
    pub fn queue_wide_add(&mut self, stream: &Stream, address: u64, amount: u32) {
        let node = self.queue_add(stream, address, amount);
        let arguments = Some([address, 64, amount.into()]);
        self.nodes
            .entry(node)
            .and_modify(|it| it.arguments = arguments);
    }

    /// # Safety
    /// The pointers are those of a launch.
    unsafe fn kernel(&self, params: *const CUDA_KERNEL_NODE_PARAMS) -> Node {
        // SAFETY: every form of the parameters begins alike, and a kernel's name tells its arguments.
        unsafe {
            let (function, pointers) = ((*params).func as u64, (*params).kernelParams);
            let name = self.names.get(&function).map_or("", String::as_str);
            let argument = |at: usize| match ADD_SIZES[at] {
                8 => (*pointers.add(at)).cast::<u64>().read_unaligned(),
                _ => (*pointers.add(at)).cast::<u32>().read_unaligned().into(),
            };
            let cancel_word = || (*pointers).cast::<u64>().add(6).read_unaligned();
            Node {
                function,
                arguments: (function == LIBRARY_ADD || name.starts_with("add"))
                    .then(|| [0, 1, 2].map(argument)),
                cancel_word: name.starts_with("kg_latch").then(cancel_word),
                ..Node::default()
            }
        }
    }

    fn breaks_a_capture(&self, name: &str, a: &Arguments) -> bool {
        let is_captured = |at: usize| self.captures.contains_key(&a[at]);
        let is_unsafe =
            name.contains("Alloc") && name.starts_with("cuMem") || crate::shim::is_wait(name);
        !self.captures.is_empty()
            && match name {
                "cuMemFree" | "cuMemFreeHost" | "cuModuleUnload" | "cuCtxSynchronize" => true,
                "cuGraphLaunch" | "cuEventRecord" if is_captured(1) => true,
                "cuStreamSynchronize" | "cuStreamWaitEvent" if is_captured(0) => true,
                _ => is_unsafe && MODE.get() != RELAXED,
            }
    }
}

/// # Safety
/// The memory of the nodes is live.
pub unsafe fn run(nodes: &BTreeMap<u64, Node>) {
    for [address, _, amount] in nodes.values().filter_map(|node| node.arguments) {
        // SAFETY: the mock's memory is the host's, and the caller vouches for it.
        unsafe { *(address as *mut u32) += amount as u32 };
    }
}

/// Corrects what the mock has answered, and returns the call's code.
///
/// # Safety
/// They are the arguments of a call of that name, which the mock has just answered.
pub unsafe fn amend(name: &str, a: &Arguments) -> u32 {
    let Some(state) = &mut *STATE.lock() else {
        return 0;
    };
    if state.breaks_a_capture(name, a) {
        state.violations.push(name.into());
    }
    // SAFETY: each arm reads and writes only what the driver's call of that name does.
    unsafe {
        let word = |at: usize, value| *(a[at] as *mut u64) = value;
        let int = |at: usize, value| *(a[at] as *mut u32) = value;
        let read = |at: usize, count: u64| {
            Vec::from_iter((0..count as usize).map(|i| *(a[at] as *const u64).add(i)))
        };
        let list = |at: usize, values: &[u64]| {
            if a[at] != 0 {
                (a[at] as *mut u64).copy_from(values.as_ptr(), values.len());
            }
        };
        let of_kind = |kind| Node {
            kind,
            ..Node::default()
        };
        let mut added = None;
        match name {
            "cuThreadExchangeStreamCaptureMode" => int(0, MODE.replace(*(a[0] as *const u32))),
            "cuStreamBeginCapture" => state.begin_capture(a[0] as _),
            "cuStreamEndCapture" => word(1, state.end_capture(a[0] as _)),
            "cuStreamIsCapturing" => int(1, state.captures.contains_key(&a[0]).into()),
            "cuStreamGetCaptureInfo" => {
                let (graph, last) = &state.captures[&a[0]];
                int(1, 1);
                word(3, *graph);
                word(4, last.as_ptr() as u64);
                word(5, last.len() as u64);
            }
            "cuStreamUpdateCaptureDependencies" => {
                let last = &mut state.captures.get_mut(&a[0]).unwrap().1;
                last.retain(|_| a[3] as u32 == 0);
                last.extend(read(1, a[2]));
            }
            "cuDeviceGetMemPool" => word(0, 1),
            "cuMemPoolGetAttribute" => word(2, state.release_threshold),
            "cuMemPoolSetAttribute" => state.release_threshold = read(2, 1)[0],
            "cuModuleGetFunction" => {
                let name = CStr::from_ptr(a[2] as _).to_string_lossy();
                if !name.starts_with("kg_signal") {
                    word(0, fresh());
                    state.names.insert(read(0, 1)[0], name.into());
                }
            }
            "cuFuncGetName" => word(0, c"add".as_ptr() as u64),
            "cuFuncGetParamInfo" => match ADD_SIZES.get(a[1] as usize) {
                Some(&size) => {
                    word(2, ADD_SIZES[..a[1] as usize].iter().sum::<usize>() as u64);
                    word(3, size as u64);
                }
                None => return 1,
            },
            "cuGraphGetNodes" => {
                let nodes = Vec::from_iter(state.nodes_of(a[0]).into_keys());
                list(1, &nodes);
                word(2, nodes.len() as u64);
            }
            // Only the form with edge data is asked for.
            "cuGraphGetEdges" => {
                let edges =
                    |(id, node): (u64, Node)| node.after.into_iter().map(move |from| (from, id));
                let (from, to): (Vec<_>, Vec<_>) =
                    state.nodes_of(a[0]).into_iter().flat_map(edges).unzip();
                list(1, &from);
                list(2, &to);
                word(4, from.len() as u64);
            }
            "cuGraphNodeGetType" => int(1, state.nodes[&a[0]].kind),
            "cuGraphKernelNodeGetParams" => {
                let (node, params) = (&state.nodes[&a[0]], a[1] as *mut CUDA_KERNEL_NODE_PARAMS);
                let words = Box::leak(Box::new(node.arguments.unwrap()));
                let pointers =
                    Box::leak(Box::new(words.each_mut().map(|it| (&raw mut *it).cast())));
                ((*params).func, (*params).kernelParams) =
                    (node.function as _, pointers.as_mut_ptr());
                (&raw mut (*params).gridDimX)
                    .cast::<[u32; 6]>()
                    .write([2, 1, 1, 32, 1, 1]);
            }
            "cuGraphAddKernelNode" => added = Some((state.kernel(a[4] as _), a[3])),
            "cuGraphAddNode" => {
                let params = &*(a[5] as *const CUgraphNodeParams);
                let mut node = of_kind(params.type_ as u32);
                if node.kind == KERNEL {
                    node = state.kernel((&raw const params.__bindgen_anon_1.kernel).cast());
                } else {
                    let it = &params.__bindgen_anon_1.conditional;
                    node.bodies = (0..it.size as usize)
                        .map(|at| *it.phGraph_out.add(at) as u64)
                        .collect();
                }
                added = Some((node, a[4]));
            }
            _ if name.starts_with("cuGraphAdd") && name.ends_with("Node") => {
                added = Some((of_kind(EMPTY), a[3]))
            }
            "cuGraphInstantiateWithFlags" => {
                let nodes = state.nodes_of(a[1]);
                state.executables.insert(read(0, 1)[0], nodes);
            }
            "cuGraphExecKernelNodeSetParams" => {
                let node = state.kernel(a[2] as _);
                let nodes = state.executables.get_mut(&a[0]).unwrap();
                nodes.entry(a[1]).and_modify(|old| *old = node);
            }
            "cuGraphLaunch" => run(&state.executables[&a[0]]),
            _ => {}
        }
        if let Some((node, count)) = added {
            let (graph, after) = (a[1], read(2, count));
            let is_here = |it: &u64| state.nodes[it].graph == graph;
            assert!(after.iter().all(is_here), "an edge leaves its graph");
            state.nodes.insert(
                read(0, 1)[0],
                Node {
                    graph,
                    after,
                    ..node
                },
            );
        }
    }
    0
}
