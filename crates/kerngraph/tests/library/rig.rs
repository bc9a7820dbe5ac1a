//! A GPU, and the raw calls with which the tests play the part of a library.

use std::ffi::{CString, c_void};
use std::ptr::null_mut;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock, Mutex};
use std::time::{Duration, Instant};

use anyhow::Result;
use cudarc::driver::{CudaContext, result, sys};
use kerngraph::*;

/// Makes a test of each function. They run one at a time, since they count this process's memory.
macro_rules! on_gpu {
    ($($name:ident),* $(,)?) => {
        mod gpu {$(
            #[test]
            #[ignore = "needs a GPU"]
            fn $name() -> anyhow::Result<()> {
                crate::rig::on_gpu(super::$name)
            }
        )*}
    };
}

pub fn on_gpu(body: fn(&'static Rig) -> Result<()>) -> Result<()> {
    static TURN: Mutex<()> = Mutex::new(());
    static RIG: LazyLock<Rig> = LazyLock::new(|| Rig::new().unwrap());
    let _turn = TURN.lock();
    RIG.context.bind_to_thread()?;
    body(&RIG)
}

pub struct Rig {
    pub device: Device,
    pub context: Arc<CudaContext>,
    /// `kernels.cu` as kerngraph has it, and as a library would.
    module: Module,
    native: usize,
}

impl Rig {
    fn new() -> Result<Self> {
        let (device, context) = (Device::cuda(0)?, CudaContext::new(0)?);
        let module = device.compile(include_str!("kernels.cu"))?;
        let ptx = ptx_of(include_str!("kernels.cu"), &[])?;
        // SAFETY: it is PTX that ends in a zero.
        let native = unsafe { result::module::load_data(ptx.as_ptr().cast()) }? as usize;
        Ok(Self {
            device,
            context,
            module,
            native,
        })
    }

    pub fn has(&self, major: u32, minor: u32) -> bool {
        self.device.driver_version() >= (major, minor)
    }

    pub fn number(&self, value: f64) -> Result<Buffer<f64>> {
        Ok(self.device.upload(&[value])?)
    }

    pub fn function(&self, name: &str) -> Result<sys::CUfunction> {
        // SAFETY: the module is never unloaded.
        Ok(unsafe { result::module::get_function(self.native as _, CString::new(name)?) }?)
    }

    /// Queues a kernel of `kernels.cu`, with attributes that are given as their first words.
    pub fn queue_with(
        &self,
        stream: &Stream,
        name: &str,
        args: &[u64],
        attributes: &[(sys::CUlaunchAttributeID, [u32; 3])],
    ) -> Result<()> {
        launch(self.function(name)?, stream, args, attributes)
    }

    pub fn queue(&self, stream: &Stream, name: &str, args: &[u64]) -> Result<()> {
        self.queue_with(stream, name, args, &[])
    }

    pub fn queue_add(&self, stream: &Stream, x: *mut [f64], amount: f64) -> Result<()> {
        self.queue(stream, "add", &[at(x), x.len() as u64, amount.to_bits()])
    }

    /// Doubles `x` by way of scratch memory, and slowly.
    pub fn queue_doubling(&self, stream: &Stream, x: *mut [f64]) -> Result<()> {
        let scratch = allocate(stream, 8)?;
        self.queue(stream, "twice", &[scratch, at(x), 1])?;
        self.queue(stream, "copy_late", &[at(x), scratch])?;
        free(stream, scratch)
    }

    /// A step that is [`queue_doubling`](Self::queue_doubling).
    #[track_caller]
    pub fn double(&'static self, g: &mut Graph, options: CaptureOptions, x: &View<f64>) {
        capture(g, options, update(x), |stream, x| {
            self.queue_doubling(stream, x)
        });
    }

    /// An ordinary step.
    pub fn add(&self, g: &mut Graph, x: &View<f64>, amount: f64) {
        let (kernel, args) = (
            self.module.kernel("add").unwrap(),
            (update(x), x.size().to::<u64>(), amount),
        );
        // SAFETY: it touches the declared elements.
        unsafe { g.launch(&kernel, Shape::linear(256), args) };
    }

    /// An ordinary step.
    pub fn accumulate(&self, g: &mut Graph, sum: &View<f64>, x: &View<f64>) {
        let (kernel, args) = (
            self.module.kernel("accumulate").unwrap(),
            (update(sum), read(x), x.size().to::<u64>()),
        );
        // SAFETY: the two have one length.
        unsafe { g.launch(&kernel, Shape::linear(1 << 15), args) };
    }

    /// A loop whose three trips the device counts.
    pub fn thrice(&self, g: &mut Graph, body: impl FnOnce(&mut Graph)) {
        let count = g.temp::<f64>("count", 1);
        g.fill(&count, 0.0);
        g.while_(count.lt(3.0), |g| {
            body(g);
            self.add(g, &count, 1.0);
        });
    }

    pub fn run(&self, g: &Graph) -> Result<Executable> {
        let mut executable = g.compile(&self.device)?;
        executable.run()?;
        Ok(executable)
    }

    /// A `CUgraph` of what a closure queues, made with no help from kerngraph.
    pub fn native(&self, queue: impl FnOnce(&Stream) -> Result<()>) -> Result<Native> {
        let stream = self.device.stream()?;
        let mode = sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL;
        // SAFETY: the stream is live.
        unsafe {
            result::stream::begin_capture(raw(&stream), mode)?;
            let queued = queue(&stream);
            let graph = Native(result::stream::end_capture(raw(&stream))?);
            queued.map(|()| graph)
        }
    }

    /// The bytes that this process holds for the allocation nodes of its graphs.
    pub fn graph_memory(&self) -> Result<u64> {
        let (which, mut bytes) = (
            sys::CUgraphMem_attribute::CU_GRAPH_MEM_ATTR_RESERVED_MEM_CURRENT,
            0,
        );
        // SAFETY: the attribute has 64 bits.
        unsafe {
            sys::cuDeviceGetGraphMemAttribute(
                self.context.cu_device(),
                which,
                (&raw mut bytes).cast(),
            )
        }
        .result()?;
        Ok(bytes)
    }
}

/// Options are for NVRTC.
pub fn ptx_of(source: &str, options: &[&str]) -> Result<CString> {
    let options = cudarc::nvrtc::CompileOptions {
        arch: Some("compute_90"),
        options: options.iter().map(|&option| option.into()).collect(),
        ..Default::default()
    };
    Ok(CString::new(
        cudarc::nvrtc::compile_ptx_with_opts(source, options)?.to_src(),
    )?)
}

/// Queues 8 blocks of 256 threads.
pub fn launch(
    function: sys::CUfunction,
    stream: &Stream,
    args: &[u64],
    attributes: &[(sys::CUlaunchAttributeID, [u32; 3])],
) -> Result<()> {
    let mut args: Vec<*mut c_void> = args
        .iter()
        .map(|arg| (&raw const *arg).cast_mut().cast())
        .collect();
    let attribute = |&(id, words)| {
        let mut value = sys::CUlaunchAttributeValue { pad: [0; 64] };
        // SAFETY: the union is longer than the words, and aligned for them.
        unsafe { (&raw mut value).cast::<[u32; 3]>().write(words) };
        sys::CUlaunchAttribute {
            id,
            pad: [0; 4],
            value,
        }
    };
    let mut attributes: Vec<_> = attributes.iter().map(attribute).collect();
    let config = sys::CUlaunchConfig {
        gridDimX: 8,
        gridDimY: 1,
        gridDimZ: 1,
        blockDimX: 256,
        blockDimY: 1,
        blockDimZ: 1,
        sharedMemBytes: 0,
        hStream: raw(stream),
        attrs: attributes.as_mut_ptr(),
        numAttrs: attributes.len() as u32,
    };
    // SAFETY: each test gives its kernels their arguments, and memory that is live.
    Ok(
        unsafe { sys::cuLaunchKernelEx(&config, function, args.as_mut_ptr(), null_mut()) }
            .result()?,
    )
}

pub fn raw(stream: &Stream) -> sys::CUstream {
    stream.raw().cast()
}

pub fn at<T>(range: *const [T]) -> u64 {
    range.cast::<T>() as u64
}

pub fn whole<T: Element>(buffer: &Buffer<T>) -> *mut [T] {
    std::ptr::slice_from_raw_parts_mut(buffer.address() as *mut T, buffer.len())
}

pub fn allocate(stream: &Stream, bytes: usize) -> Result<u64> {
    // SAFETY: the stream is live.
    Ok(unsafe { result::malloc_async(raw(stream), bytes) }?)
}

pub fn free(stream: &Stream, address: u64) -> Result<()> {
    // SAFETY: the tests free what they have allocated.
    Ok(unsafe { result::free_async(address, raw(stream)) }?)
}

pub fn copy(stream: &Stream, to: u64, from: u64, bytes: usize) -> Result<()> {
    // SAFETY: the tests keep both ranges alive.
    Ok(unsafe { sys::cuMemcpyAsync(to, from, bytes, raw(stream)) }.result()?)
}

/// Queues a host function that counts its calls.
pub fn count_on_host(stream: &Stream, count: &'static Count) -> Result<()> {
    unsafe extern "C" fn bump(count: *mut c_void) {
        // SAFETY: it is the static reference below.
        unsafe { &*count.cast::<Count>() }.bump();
    }
    let count = (&raw const *count).cast_mut().cast();
    // SAFETY: the count is never freed.
    Ok(unsafe { sys::cuLaunchHostFunc(raw(stream), Some(bump), count) }.result()?)
}

/// A step named `piece`.
#[track_caller]
pub fn capture<A: HostArgs>(
    g: &mut Graph,
    options: CaptureOptions,
    args: A,
    enqueue: impl Fn(&Stream, A::Pointers) -> Result<()> + Send + Sync + 'static,
) -> Step<'_> {
    // SAFETY: each test declares all that its closure touches, or has it refused.
    unsafe { g.capture_with("piece", options, args, enqueue) }
}

pub fn plain() -> CaptureOptions {
    CaptureOptions::default()
}

pub fn own_lane() -> CaptureOptions {
    plain().lane(Token::new())
}

/// A second stream, as a library has for its parallel work.
pub struct Side(Stream, cudarc::driver::CudaEvent);

impl Side {
    pub fn new(rig: &Rig) -> Result<Self> {
        Ok(Self(rig.device.stream()?, rig.context.new_event(None)?))
    }

    pub fn follow(&self, later: &Stream, earlier: &Stream) -> Result<()> {
        // SAFETY: the event and both streams are live.
        unsafe {
            sys::cuEventRecord(self.1.cu_event(), raw(earlier)).result()?;
            Ok(sys::cuStreamWaitEvent(raw(later), self.1.cu_event(), 0).result()?)
        }
    }

    /// Forks from a stream, queues work on both, and joins it again.
    pub fn beside(
        &self,
        stream: &Stream,
        main: impl FnOnce() -> Result<()>,
        side: impl FnOnce(&Stream) -> Result<()>,
    ) -> Result<()> {
        self.follow(&self.0, stream)?;
        main().and(side(&self.0))?;
        self.follow(stream, &self.0)
    }
}

/// A `CUgraph` of the test's own.
pub struct Native(pub sys::CUgraph);

impl Native {
    /// The graph as the driver layer reads it, with no cap on the driver's version.
    pub fn describe(&self) -> Result<kerngraph_plan::native::NativeGraph> {
        let context = kerngraph_driver::Context::new(&kerngraph_driver::Driver::load(None)?, 0)?;
        // SAFETY: the graph is live, and this thread's.
        Ok(unsafe { kerngraph_driver::Graph::borrow(&context, self.0.cast()) }.describe()?)
    }

    /// A graph whose one node is a copy of another.
    pub fn around(child: *mut c_void) -> Result<Self> {
        let (mut graph, mut node) = (null_mut(), null_mut());
        // SAFETY: the tests pass a live graph.
        unsafe {
            sys::cuGraphCreate(&mut graph, 0).result()?;
            sys::cuGraphAddChildGraphNode(&mut node, graph, null_mut(), 0, child.cast())
                .result()?;
        }
        Ok(Self(graph))
    }

    pub fn run(&self) -> Result<()> {
        let mut executable = null_mut();
        // SAFETY: the graph is live, and so is what it touches.
        unsafe {
            sys::cuGraphInstantiateWithFlags(&mut executable, self.0, 0).result()?;
            sys::cuGraphLaunch(executable, null_mut()).result()?;
            sys::cuStreamSynchronize(null_mut()).result()?;
            Ok(sys::cuGraphExecDestroy(executable).result()?)
        }
    }
}

impl Drop for Native {
    fn drop(&mut self) {
        // SAFETY: it is ours.
        unsafe { sys::cuGraphDestroy(self.0) };
    }
}

/// The nodes of a live graph that are of a type, or all of them.
pub fn nodes_of(
    graph: sys::CUgraph,
    wanted: Option<sys::CUgraphNodeType>,
) -> Result<Vec<sys::CUgraphNode>> {
    let (mut nodes, mut count) = (vec![null_mut(); 1 << 14], 1 << 14);
    // SAFETY: there is room for `count` nodes.
    unsafe { sys::cuGraphGetNodes(graph, nodes.as_mut_ptr(), &mut count) }.result()?;
    nodes.truncate(count);
    nodes.retain(|&node| {
        let mut kind = sys::CUgraphNodeType::CU_GRAPH_NODE_TYPE_EMPTY;
        // SAFETY: the node is live.
        unsafe { sys::cuGraphNodeGetType(node, &mut kind) };
        wanted.is_none_or(|wanted| kind == wanted)
    });
    Ok(nodes)
}

#[derive(Default)]
pub struct Count(AtomicUsize);

impl Count {
    pub fn new() -> &'static Self {
        Box::leak(Box::default())
    }

    pub fn bump(&self) -> usize {
        self.0.fetch_add(1, Ordering::SeqCst)
    }

    pub fn get(&self) -> usize {
        self.0.load(Ordering::SeqCst)
    }
}

/// Whether all other holders let go within five seconds.
pub fn is_released<T>(held: &Arc<T>) -> bool {
    let start = Instant::now();
    while Arc::strong_count(held) > 1 && start.elapsed() < Duration::from_secs(5) {
        std::thread::sleep(Duration::from_millis(1));
    }
    Arc::strong_count(held) == 1
}

#[track_caller]
pub fn assert_says(text: impl ToString, parts: &[&str]) {
    let text = text.to_string();
    assert!(
        parts.iter().all(|part| text.contains(part)),
        "not all of {parts:?} in: {text}"
    );
}

#[track_caller]
pub fn assert_fails<T>(result: kerngraph::Result<T>, kind: ErrorKind, parts: &[&str]) -> Error {
    let error = result
        .err()
        .unwrap_or_else(|| panic!("it should have said {parts:?}"));
    println!("{error}");
    assert_eq!(error.kind(), kind);
    assert_says(&error, parts);
    error
}

/// Asserts that the host drives a loop or branch of the plan, or that it drives none.
#[track_caller]
pub fn assert_host_drives(executable: &Executable, drives: bool) {
    let plan = executable.plan().to_string();
    assert_eq!(plan.contains("on the host"), drives, "{plan}");
}
