//! `kerngraph info`.

use std::fmt;
use std::path::Path;
use std::process::{Command, ExitCode};

use anyhow::Result;
use kerngraph_driver::{Driver, Nvrtc, Version};
use kerngraph_plan::diagnostic::Plain;
use kerngraph_plan::features::Feature::{
    Clusters, ConditionalNodes, CooperativeKernelsInBodies, DisabledNodes, ProgrammaticEdges,
    SwitchNodes,
};
use kerngraph_plan::launch::{LARGEST_CLUSTER, PLAIN_SHARED_BYTES, sides};
use kerngraph_plan::table::Table;
use kerngraph_plan::{Target, launch};
use serde::Serialize;

use crate::machine::{Architecture, Gpu, dotted};
use crate::output::Format;
use crate::toolkit;

/// Show the driver, GPUs, limits and tools, and which features are native
///
/// It exits with 0 also where there is no driver or GPU, and then says why there is none.
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:\n  kerngraph info\n  kerngraph info --arch sm_80 --cuda 12.2")]
pub struct Args {
    /// Describe this architecture, such as sm_90, in place of the GPUs here
    #[arg(long, value_name = "SM")]
    arch: Option<Architecture>,
    /// The CUDA version of the driver to assume with --arch [default: 13.0]
    #[arg(long, value_name = "VERSION", requires = "arch")]
    cuda: Option<Version>,
    #[command(flatten)]
    format: Format,
}

/// A name, whether a target has it, and what kerngraph does where it has not.
type Ability = (&'static str, fn(&Target) -> bool, Option<&'static str>);

#[rustfmt::skip]
const ABILITIES: [Ability; 7] = [
    ("loops-and-branches", |target| target.has(ConditionalNodes), Some("guarded kernels, steered by the host")),
    ("else-and-switch", |target| target.has(SwitchNodes), Some("one branch for each arm")),
    ("cooperative-in-loops", |target| target.has(CooperativeKernelsInBodies), Some("the host steers that loop or branch")),
    ("kernel-overlap", |target| target.has(ProgrammaticEdges), Some("ordinary edges")),
    ("hoisted-allocations", |target| target.has(DisabledNodes), Some("library work that allocates is a graph of its own")),
    ("clusters", |target| target.has(Clusters), None),
    ("cooperative-launch", |target| target.cooperative, None),
];

#[derive(Serialize)]
struct Report {
    kerngraph: &'static str,
    /// The CUDA version of the driver.
    driver: Option<String>,
    /// Why there is no driver, or why a GPU cannot be opened.
    problems: Vec<String>,
    devices: Vec<Described>,
    tools: Vec<Tool>,
    features: Vec<Feature>,
}

#[derive(Serialize)]
struct Described {
    ordinal: Option<usize>,
    name: String,
    compute_capability: String,
    /// The driver's version, or the cap on it.
    cuda: String,
    multiprocessors: Option<u32>,
    memory_bytes: Option<usize>,
    limits: Limits,
    native_features: Vec<&'static str>,
}

#[derive(Serialize)]
struct Limits {
    grid: [u32; 3],
    block: [u32; 3],
    threads_per_block: u32,
    threads_per_multiprocessor: u32,
    shared_bytes_per_block: u32,
    cluster_blocks: Option<u32>,
}

#[derive(Serialize)]
struct Tool {
    name: &'static str,
    used_for: &'static str,
    path: Option<String>,
    version: Option<String>,
}

#[derive(Serialize)]
struct Feature {
    name: &'static str,
    needs_cuda: Option<String>,
    needs_compute_capability: Option<String>,
    otherwise: Option<&'static str>,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    args.format.print(survey(args)).map(|_| ExitCode::SUCCESS)
}

fn survey(args: &Args) -> Result<Report> {
    let driver = Driver::load(None);
    let version = driver.as_ref().ok().map(|driver| driver.real_version());
    let (mut devices, mut problems) = (Vec::new(), Vec::new());
    let count = driver.and_then(|driver| driver.device_count());
    let count = count.map_err(|error| problems.push(error.to_string()));
    if let Some(architecture) = &args.arch {
        let mut target = architecture.target.clone();
        if let Some(cuda) = args.cuda {
            let oldest = Version::MINIMUM;
            anyhow::ensure!(
                cuda >= oldest,
                "--cuda {cuda} is too old: choose {oldest} or later"
            );
            target.driver = (cuda.major, cuda.minor);
        }
        devices.push(describe(&target, None));
    } else {
        for ordinal in 0..count.unwrap_or(0) {
            match Gpu::open(ordinal) {
                Ok(gpu) => devices.push(describe(&gpu.target, Some(&gpu))),
                Err(error) => problems.push(format!("GPU {ordinal}: {error}")),
            }
        }
    }
    Ok(Report {
        kerngraph: env!("CARGO_PKG_VERSION"),
        driver: version.map(|version| version.to_string()),
        problems,
        devices,
        tools: tools(version),
        features: ABILITIES.iter().map(feature).collect(),
    })
}

fn describe(target: &Target, gpu: Option<&Gpu>) -> Described {
    let native = ABILITIES.iter().filter(|(_, has, _)| has(target));
    Described {
        ordinal: gpu.map(|gpu| gpu.context.ordinal()),
        name: target.name.clone(),
        compute_capability: dotted(target.compute),
        cuda: dotted(target.driver),
        multiprocessors: gpu.map(|_| target.multiprocessors),
        memory_bytes: gpu.map(|gpu| gpu.context.properties().total_memory),
        limits: Limits {
            grid: target.grid,
            block: target.block,
            threads_per_block: target.threads_per_block,
            threads_per_multiprocessor: target.threads_per_multiprocessor,
            shared_bytes_per_block: target.shared_bytes,
            cluster_blocks: target.has(Clusters).then_some(LARGEST_CLUSTER),
        },
        native_features: native.map(|(name, ..)| *name).collect(),
    }
}

/// Asks the planner's own rule for the oldest driver and GPU that have it.
fn feature(&(name, has, otherwise): &Ability) -> Feature {
    let on = |driver| Target::h100(0, driver);
    let oldest = (Version::MINIMUM.major, Version::MINIMUM.minor);
    let drivers = (110..140).map(|number| (number / 10, number % 10));
    let cuda = drivers
        .filter(|&driver| driver >= oldest)
        .find(|&driver| has(&on(driver)));
    let mut gpus = launch::architectures();
    let compute = gpus.find(|&compute| {
        has(&Target {
            compute,
            ..on((13, 9))
        })
    });
    Feature {
        name,
        needs_cuda: cuda.map(dotted),
        needs_compute_capability: compute.map(dotted),
        otherwise,
    }
}

fn tools(driver: Option<Version>) -> Vec<Tool> {
    let text = |path: &Path| path.display().to_string();
    let nvrtc = Nvrtc::find(driver).ok();
    let library = Tool {
        name: "nvrtc",
        used_for: "compiling CUDA C++ at run time, and `measure`",
        path: nvrtc.as_ref().map(|nvrtc| text(nvrtc.path())),
        version: nvrtc.map(|nvrtc| nvrtc.version().to_string()),
    };
    let program = |(name, used_for)| {
        let path = toolkit::find(name);
        let version = path.as_ref().and_then(|path| {
            let banner = toolkit::run(Command::new(path).arg("--version")).ok()?;
            Some(
                banner
                    .split_once("release ")?
                    .1
                    .split(',')
                    .next()?
                    .to_owned(),
            )
        });
        let path = path.as_deref().map(text);
        Tool {
            name,
            used_for,
            path,
            version,
        }
    };
    let programs = [
        ("nvcc", "`check` of a .cu file that has host code"),
        ("ptxas", "`check` of a .ptx file"),
        ("nvdisasm", "`check`"),
    ];
    let cupti = kerngraph_doctor::find_cupti();
    // Some versions answer no call where there is no driver, so the file's name has to tell.
    let version = cupti.as_ref().and_then(|path| {
        let name = path.file_name()?.to_str()?;
        Some(name.strip_prefix("libcupti.so.")?.to_owned())
    });
    let cupti = Tool {
        name: "cupti",
        used_for: "`doctor`",
        path: cupti.as_deref().map(text),
        version,
    };
    [library]
        .into_iter()
        .chain(programs.map(program))
        .chain([cupti])
        .collect()
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "kerngraph {}", self.kerngraph)?;
        match &self.driver {
            Some(version) => writeln!(f, "driver: CUDA {version}")?,
            None => writeln!(f, "driver: none")?,
        }
        for line in self.problems.iter().flat_map(|problem| problem.lines()) {
            writeln!(f, "  {}", Plain(line))?;
        }
        for device in &self.devices {
            let mut table = device.properties();
            for feature in &self.features {
                let native = device.native_features.contains(&feature.name);
                let support = match (native, feature.otherwise) {
                    (true, _) => "native".into(),
                    (false, Some(how)) => format!("done another way: {how}"),
                    (false, None) => "not available".into(),
                };
                table.row([feature.name, &support]);
            }
            write!(f, "\n{}\n{table}", device.title())?;
        }
        if self.devices.is_empty() {
            let mut table = text_table(&["feature", "native from", "otherwise"]);
            for feature in &self.features {
                let [cuda, compute] = [&feature.needs_cuda, &feature.needs_compute_capability]
                    .map(|version| version.as_deref().unwrap_or("?"));
                let needs = format!("CUDA {cuda}, sm_{}", compute.replace('.', ""));
                let otherwise = feature.otherwise.unwrap_or("not available");
                table.row([feature.name, &needs, otherwise]);
            }
            write!(f, "\n{table}")?;
        }
        let mut table = text_table(&[]);
        for tool in &self.tools {
            let missing = format!("not found; needed for {}", tool.used_for);
            let version = tool.version.as_deref().unwrap_or("");
            table.row([tool.name, version, tool.path.as_ref().unwrap_or(&missing)]);
        }
        write!(f, "\ntools\n{table}")
    }
}

fn text_table(heading: &[&str]) -> Table {
    Table::new(heading).text_columns(usize::MAX).indent(2)
}

impl Described {
    fn title(&self) -> String {
        let name = Plain(&self.name);
        match self.ordinal {
            Some(ordinal) => format!("GPU {ordinal}: {name}, with CUDA {}", self.cuda),
            None => format!("any {name} GPU, with CUDA {}", self.cuda),
        }
    }

    /// A row for each property that is known.
    fn properties(&self) -> Table {
        let limits = &self.limits;
        let (plain, most) = (
            PLAIN_SHARED_BYTES >> 10,
            limits.shared_bytes_per_block >> 10,
        );
        let text = |number: u32| number.to_string();
        let rows = [
            ("compute capability", Some(self.compute_capability.clone())),
            ("multiprocessors", self.multiprocessors.map(text)),
            (
                "memory",
                self.memory_bytes
                    .map(|bytes| format!("{} MiB", bytes >> 20)),
            ),
            ("largest grid", Some(sides(limits.grid))),
            ("largest block", Some(sides(limits.block))),
            ("threads per block", Some(text(limits.threads_per_block))),
            (
                "threads per multiprocessor",
                Some(text(limits.threads_per_multiprocessor)),
            ),
            (
                "shared memory per block",
                Some(format!("{most} KiB; {plain} KiB with no opt-in")),
            ),
            (
                "blocks per cluster",
                limits
                    .cluster_blocks
                    .map(|n| format!("up to {n}; 8 with no opt-in")),
            ),
        ];
        let mut table = text_table(&[]);
        for (what, value) in rows {
            if let Some(value) = value {
                table.row([what, &value]);
            }
        }
        table
    }
}
