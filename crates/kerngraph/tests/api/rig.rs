//! Devices with the shared kernels, and the running of one test body on each.

use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, LazyLock, Mutex, RwLock};
use std::time::{Duration, Instant};

use anyhow::Result;
use kerngraph::*;

/// No test may take longer, so that a deadlock is a failure.
const WATCHDOG: Duration = Duration::from_secs(20);
const CAPS: [(u32, u32); 5] = [(11, 4), (12, 2), (12, 4), (12, 8), (13, 0)];

/// Held for writing by a test that no other may keep waiting: freeing memory or loading code on any
/// thread waits for the whole GPU.
static GPU_IN_USE: RwLock<()> = RwLock::new(());

pub type Body = fn(&Rig) -> Result<()>;

/// Makes two tests of each function: one on the reference device, and one on a GPU.
macro_rules! on_both {
    ($($name:ident),* $(,)?) => {
        mod reference {$(
            #[test]
            fn $name() {
                crate::rig::on_reference(super::$name);
            }
        )*}
        mod gpu {$(
            #[test]
            #[ignore = "needs a GPU"]
            fn $name() {
                crate::rig::on_gpu(super::$name);
            }
        )*}
    };
}

/// Makes a test of each function that has the GPU to itself.
macro_rules! on_gpu_alone {
    ($($name:ident),* $(,)?) => {
        mod gpu_alone {$(
            #[test]
            #[ignore = "needs a GPU"]
            fn $name() {
                crate::rig::on_gpu_alone(super::$name);
            }
        )*}
    };
}

static REFERENCES: LazyLock<Vec<Rig>> = LazyLock::new(|| {
    let open = |(seed, (major, minor))| {
        let options = DeviceOptions::reference().driver_cap(major, minor);
        Rig::new(options.seed(seed).open().unwrap()).unwrap()
    };
    (0..).zip(CAPS).map(open).collect()
});
static GPU: LazyLock<Rig> = LazyLock::new(|| Rig::new(Device::cuda(0).unwrap()).unwrap());

pub fn on_reference(body: Body) {
    REFERENCES.iter().for_each(|rig| watched(rig, body));
}

pub fn on_gpu(body: Body) {
    let _shared = GPU_IN_USE.read();
    watched(&GPU, body);
}

pub fn on_gpu_alone(body: Body) {
    let _alone = GPU_IN_USE.write();
    watched(&GPU, body);
}

fn watched(rig: &'static Rig, body: Body) {
    let (sender, receiver) = mpsc::channel();
    std::thread::spawn(move || sender.send(body(rig)));
    let driver = rig.device.driver_version();
    match receiver.recv_timeout(WATCHDOG) {
        Ok(Ok(())) => {}
        Ok(Err(error)) => panic!("with CUDA {driver:?}: {error:?}"),
        Err(RecvTimeoutError::Disconnected) => panic!("it panicked with CUDA {driver:?}"),
        Err(RecvTimeoutError::Timeout) => panic!("it hangs with CUDA {driver:?}"),
    }
}

/// A device, and the kernels of `kernels.cu`.
pub struct Rig {
    pub device: Device,
    pub add: Kernel,
    pub add_from: Kernel,
    pub append: Kernel,
    pub halve: Kernel,
    pub note_trip: Kernel,
    pub sum: Kernel,
    pub twice: Kernel,
    pub bump_through: Kernel,
    hold: Kernel,
}

impl Rig {
    pub fn new(device: Device) -> Result<Self> {
        let module = device.compile(include_str!("kernels.cu"))?;
        let kernel = |name, twin: fn(&Twin<'_>) -> kerngraph::Result<()>| {
            module.kernel(name).map(|kernel| kernel.with_twin(twin))
        };
        fn word(k: &Twin<'_>, index: usize) -> kerngraph::Result<u32> {
            Ok(k.read(index)?[0])
        }
        Ok(Self {
            add: kernel("add", add_twin)?,
            add_from: kernel("add_from", |k| k.write(0, &[word(k, 0)? + word(k, 1)?]))?,
            append: kernel("append", |k| {
                k.write(0, &[word(k, 0)? * 10 + k.value::<u32>(1)?])
            })?,
            halve: kernel("halve", |k| k.write(0, &[k.read::<f32>(0)?[0] / 2.0]))?,
            note_trip: kernel("note_trip", |k| {
                let (mut seen, trip) = (k.read::<u64>(0)?, k.read::<u64>(1)?[0]);
                seen[trip as usize] += trip + 100;
                k.write(0, &seen)
            })?,
            sum: kernel("sum", |k| {
                k.write(0, &[word(k, 1)?.wrapping_add(word(k, 2)?)])
            })?,
            twice: kernel("twice", |k| {
                let [from, to] = k.value::<[u64; 2]>(0)?;
                k.write_at(to, &[2 * k.read_at::<u32>(from, 1)?[0]])
            })?,
            bump_through: kernel("bump_through", |k| {
                let at = k.read::<u64>(0)?[0];
                k.write_at(at, &[k.read_at::<u32>(at, 1)?[0] + 1])
            })?,
            hold: module.kernel("hold")?,
            device,
        })
    }

    /// A buffer of one element.
    pub fn word(&self, value: u32) -> Result<Buffer<u32>> {
        Ok(self.device.upload(&[value])?)
    }

    /// Adds to each element.
    #[track_caller]
    pub fn add(&self, g: &mut Graph, x: &View<u32>, amount: impl Into<Operand<u32>>) {
        add_with(&self.add, g, x, amount);
    }

    /// Appends a decimal digit to the one element of `log`.
    #[track_caller]
    pub fn append(&self, g: &mut Graph, log: &View<u32>, digit: impl Into<Operand<u32>>) {
        launch_one(g, &self.append, (update(log), digit.into()));
    }

    /// Compiles a graph, and runs it once.
    pub fn run(&self, g: &Graph) -> Result<Executable> {
        let mut executable = g.compile(&self.device)?;
        executable.run()?;
        Ok(executable)
    }

    /// Whether a loop can run with no help from the host.
    pub fn has_device_loops(&self) -> bool {
        self.device.driver_version() >= (12, 4)
    }

    pub fn assert_usable(&self) -> Result<()> {
        let (x, mut g) = (self.word(0)?, Graph::new("afterwards"));
        g.while_(x.lt(3), |g| self.add(g, &x, 1));
        self.run(&g)?;
        assert_eq!(x.download()?, [3]);
        Ok(())
    }

    /// The address of a range, which a built argument is told.
    pub fn address_of(&self, view: &View<u32>) -> Result<u64> {
        let (seen, scratch, mut g) = (Log::new(), self.word(0)?, Graph::new("address"));
        let tell = seen.clone();
        let uses = [read(view).into(), write(&scratch).into()];
        let pair = Arg::built(16, uses, move |at, bytes| {
            tell.push(at[0].address);
            pair_of(at, bytes);
        });
        launch_one(&mut g, &self.twice, pair);
        self.run(&g)?;
        Ok(seen.take()[0])
    }

    /// A word of pinned memory that the host can use while kernels do.
    pub fn shared_word(&self) -> Result<SharedWord> {
        let buffer = self.device.pinned(1)?;
        let address = self.address_of(&buffer)? as usize;
        Ok(SharedWord { buffer, address })
    }

    /// Adds a kernel that holds back what uses `x` until `flag` is set. For a GPU only.
    pub fn hold(&self, g: &mut Graph, flag: &SharedWord, x: &View<u32>) {
        launch_one(g, &self.hold, read(&flag.buffer)).uses(update(x));
    }
}

#[derive(Clone)]
pub struct SharedWord {
    pub buffer: Buffer<u32>,
    address: usize,
}

impl SharedWord {
    pub fn atomic(&self) -> &AtomicU32 {
        // SAFETY: the word is aligned host memory that the buffer keeps alive, and kernels read and
        // write it whole.
        unsafe { AtomicU32::from_ptr(std::ptr::with_exposed_provenance_mut(self.address)) }
    }

    pub fn set(&self) {
        self.atomic().store(1, Ordering::Release);
    }

    /// Whether the device makes it at least `value` within five seconds.
    pub fn reaches(&self, value: u32) -> bool {
        soon(|| self.atomic().load(Ordering::Acquire) >= value)
    }
}

/// Whether something comes true within five seconds.
pub fn soon(mut holds: impl FnMut() -> bool) -> bool {
    let start = Instant::now();
    while start.elapsed() < Duration::from_secs(5) {
        if holds() {
            return true;
        }
        std::thread::sleep(Duration::from_micros(100));
    }
    false
}

pub fn add_twin(k: &Twin<'_>) -> kerngraph::Result<()> {
    let (mut x, amount, n) = (k.read::<u32>(0)?, k.value::<u32>(1)?, k.value::<u32>(2)?);
    let threads = k.grid()[0] * k.block()[0];
    for x in x.iter_mut().take(threads.min(n as usize)) {
        *x = x.wrapping_add(amount);
    }
    k.write(0, &x)
}

/// Launches a kernel that has the signature and the meaning of `add`.
#[track_caller]
pub fn add_with(kernel: &Kernel, g: &mut Graph, x: &View<u32>, amount: impl Into<Operand<u32>>) {
    let args = (update(x), amount.into(), x.size().to::<u32>());
    launch(g, kernel, Shape::linear(x.size()), args);
}

#[track_caller]
pub fn launch<'g>(g: &'g mut Graph, kernel: &Kernel, shape: Shape, args: impl Args) -> Step<'g> {
    // SAFETY: each test declares all that its kernels touch, or has a graph that is refused.
    unsafe { g.launch(kernel, shape, args) }
}

#[track_caller]
pub fn launch_one<'g>(g: &'g mut Graph, kernel: &Kernel, args: impl Args) -> Step<'g> {
    launch(g, kernel, Shape::single(), args)
}

/// Builds the `Pair` of `kernels.cu`.
pub fn pair_of(at: &[Placed], bytes: &mut [u8]) {
    bytes.copy_from_slice(&[at[0].address.to_le_bytes(), at[1].address.to_le_bytes()].concat());
}

/// Every optimisation on, and every one off.
pub fn on_and_off() -> [Options; 2] {
    [Options::default(), Options::unoptimized()]
}

/// Asserts that a call fails in this way, and that its text has these parts.
#[track_caller]
pub fn refused<T>(result: kerngraph::Result<T>, kind: ErrorKind, parts: &[&str]) -> Error {
    let Err(error) = result else {
        panic!("it succeeded, and should have said {parts:?}");
    };
    assert_eq!(error.kind(), kind, "{error}");
    for part in parts {
        assert!(error.to_string().contains(part), "no {part:?} in: {error}");
    }
    error
}

/// What closures have seen.
pub struct Log<T>(Arc<Mutex<Vec<T>>>);

impl<T> Clone for Log<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> Log<T> {
    pub fn new() -> Self {
        Self(Arc::default())
    }

    pub fn push(&self, value: T) {
        self.0.lock().unwrap().push(value);
    }

    pub fn take(&self) -> Vec<T> {
        std::mem::take(&mut self.0.lock().unwrap())
    }
}

/// A closure that returns 0, 1, 2 and so on.
pub fn counter() -> impl Fn() -> usize + Send + Sync + 'static {
    let count = AtomicUsize::new(0);
    move || count.fetch_add(1, Ordering::Relaxed)
}

/// For tests of guards and unrolling, whose small loops would otherwise move inside a kernel.
pub fn unfused() -> Options {
    Options::default().optimization(Optimization::Fuse, false)
}
