//! Devices with the kernels of these tests, and the running of one test body on each.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, LazyLock, RwLock};
use std::time::Duration;

use anyhow::{Result, ensure};
use kerngraph::*;
use kerngraph_driver::{Nvrtc, Program};
use kerngraph_emulator as emulator;

use crate::kernels::{Pattern, patterns};

/// No directed test may take longer, so that a deadlock is a failure.
const WATCHDOG: Duration = Duration::from_secs(60);
/// How a fused launch starts in a printed plan.
pub const FUSED: &str = "fused<<<";

/// Held for writing by a test that no other may keep waiting, or that keeps others waiting.
pub static GPU_IN_USE: RwLock<()> = RwLock::new(());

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
        mod gpu_alone {$(
            #[test]
            #[ignore = "needs a GPU"]
            fn $name() {
                crate::rig::on_gpu(super::$name);
            }
        )*}
    };
}

/// The newest driver, and the oldest.
pub static REFERENCES: LazyLock<[Rig; 2]> = LazyLock::new(|| Rig::both(DeviceOptions::reference()));
pub static GPUS: LazyLock<[Rig; 2]> = LazyLock::new(|| Rig::both(DeviceOptions::cuda(0)));

pub fn on_reference(body: Body) {
    REFERENCES.iter().for_each(|rig| watched(rig, body));
}

pub fn on_gpu(body: Body) {
    let _alone = GPU_IN_USE.write();
    GPUS.iter().for_each(|rig| watched(rig, body));
}

fn watched(rig: &'static Rig, body: Body) {
    let (sender, receiver) = mpsc::channel();
    let thread = std::thread::Builder::new();
    thread.spawn(move || sender.send(body(rig))).unwrap();
    let driver = rig.device.driver_version();
    match receiver.recv_timeout(WATCHDOG) {
        Ok(Ok(())) => {}
        Ok(Err(error)) => panic!("with CUDA {driver:?}: {error:?}"),
        Err(RecvTimeoutError::Disconnected) => panic!("it panicked with CUDA {driver:?}"),
        Err(RecvTimeoutError::Timeout) => panic!("it hangs with CUDA {driver:?}"),
    }
}

pub struct Rig {
    pub device: Device,
    pub generated: Vec<(Pattern, Kernel)>,
    written: HashMap<&'static str, Kernel>,
}

impl Rig {
    fn both(options: DeviceOptions) -> [Self; 2] {
        [options.clone(), options.driver_cap(11, 4)]
            .map(|it| Self::new(it.open().unwrap()).unwrap())
    }

    fn new(device: Device) -> Result<Self> {
        let (patterns, mut source) = (patterns(), include_str!("kernels.cu").to_owned());
        source.extend((patterns.iter().enumerate()).map(|(number, it)| it.source(number)));
        let kernel = compile(&device, &source)?;
        let generated = (patterns.iter().enumerate())
            .map(|(number, pattern)| Ok((*pattern, kernel(&pattern.name(number))?)));
        let names = [
            "decide",
            "count_down",
            "note_trip",
            "add",
            "add_shifted",
            "halve",
        ];
        let written = names.map(|name| Ok((name, kernel(name)?)));
        Ok(Self {
            generated: generated.collect::<Result<_>>()?,
            written: written.into_iter().collect::<Result<_>>()?,
            device: device.clone(),
        })
    }

    /// Launches a kernel of `kernels.cu`.
    #[track_caller]
    pub fn launch(&self, g: &mut Graph, name: &str, shape: Shape, args: impl Args) {
        launch(g, &self.written[name], shape, args);
    }

    /// Adds to each element.
    #[track_caller]
    pub fn add(&self, g: &mut Graph, x: &View<u32>, amount: u32) {
        let args = (update(x), amount, x.size().to::<u32>());
        self.launch(g, "add", Shape::linear(x.size()), args);
    }

    /// Compiles a graph so that it is fused before its first run, and checks that something is.
    pub fn fused(&self, g: &Graph) -> Result<Executable> {
        let executable = g.compile_with(&self.device, &fused_at_once())?;
        says(&executable, FUSED)?;
        Ok(executable)
    }
}

pub fn fused_at_once() -> Options {
    Options::default().optimization(Optimization::Retune, false)
}

pub fn says(executable: &Executable, words: &str) -> Result<()> {
    let plan = format!("{:#}", executable.plan());
    ensure!(plan.contains(words), "no {words:?} in:\n{plan}");
    Ok(())
}

pub fn is_fused(executable: &Executable) -> bool {
    format!("{:#}", executable.plan()).contains(FUSED)
}

/// Checks that each element is as expected, and shows the plan if one is not.
pub fn holds(x: &Buffer<u32>, expected: impl Fn(u32) -> u32, by: &Executable) -> Result<()> {
    for (i, found) in (0..).zip(x.download()?) {
        let (expected, plan) = (expected(i), by.plan());
        ensure!(
            found == expected,
            "element {i} is {found}, not {expected}, with:\n{plan:#}"
        );
    }
    Ok(())
}

#[track_caller]
pub fn launch<'g>(g: &'g mut Graph, kernel: &Kernel, shape: Shape, args: impl Args) -> Step<'g> {
    // SAFETY: each test declares all that its kernels touch.
    unsafe { g.launch(kernel, shape, args) }
}

/// Compiles a module, and returns what finds its kernels. Their twins run on the emulator.
fn compile(device: &Device, source: &str) -> Result<impl Fn(&str) -> Result<Kernel> + use<>> {
    let (module, mut emulated) = (device.compile(source)?, None);
    if device.is_reference() {
        let program = Program {
            source,
            file_name: "kernels.cu",
            headers: &[],
            options: &["-arch=compute_90".into()],
            name_expressions: &[],
        };
        let ptx = Nvrtc::find(None)?.compile(&program)?.ptx;
        let memory = emulator::Memory::default();
        emulated = Some(Arc::new((emulator::Module::load(&ptx, &memory)?, memory)));
    }
    Ok(move |name: &str| {
        let (kernel, name) = (module.kernel(name)?, name.to_owned());
        Ok(match emulated.clone() {
            Some(it) => kernel.with_twin(move |k| emulate(&it.0, &it.1, &name, k)),
            None => kernel,
        })
    })
}

/// Each different range gets an allocation of its own, so an access outside it is an error.
fn emulate(
    module: &emulator::Module,
    memory: &emulator::Memory,
    name: &str,
    k: &Twin<'_>,
) -> kerngraph::Result<()> {
    static SEED: AtomicU64 = AtomicU64::new(0);
    let [grid, block] = [k.grid(), k.block()].map(|sides| sides.map(|side| side as u32));
    let mut launch = emulator::Launch::new(grid, block).seed(SEED.fetch_add(1, Ordering::Relaxed));
    let mut copies = HashMap::new();
    for (index, bytes) in (0..).map_while(|index| Some((index, k.bytes(index)?))) {
        launch = match k.read::<u8>(index) {
            Ok(contents) => {
                let copy = copies.entry((k.value::<u64>(index)?, contents.len()));
                let (address, _) = copy.or_insert_with(|| (memory.upload(&contents), contents));
                launch.arg(address.to_le_bytes())
            }
            Err(_) => launch.arg(bytes),
        };
    }
    if let Err(error) = module.launch(name, &launch) {
        panic!("`{name}` fails on the emulator: {error}");
    }
    for ((address, bytes), (copy, before)) in copies {
        let after = memory.download(copy, bytes);
        memory.free(copy);
        if after != before {
            k.write_at(address, &after)?;
        }
    }
    Ok(())
}
