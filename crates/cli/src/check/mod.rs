//! `kerngraph check`.

mod build;
mod launch;
mod report;
mod text;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, anyhow, ensure};
use kerngraph_plan::Target;
use kerngraph_plan::diagnostic::Plain;
use kerngraph_sass::Listing;

use self::build::Input;
use self::report::{Checked, Report};
use crate::machine::{Architecture, Gpu, name_of};
use crate::output::{Format, progress};

const AFTER_HELP: &str = "\
Exit codes:
  0  no rule is broken; there may be warnings
  1  a launch rule is broken, or there is a warning and --deny-warnings
  2  the file cannot be read or compiled, or has no such kernel

Examples:
  kerngraph check exchange.cu --kernel exchange --arch sm_90
  kerngraph check exchange.cu --kernel exchange --grid 8 --block 256 --cluster 8 --shared 64KiB";

/// Check a kernel's launch, and what its clock reads really time
///
/// Give any size of a launch to have the launch rules applied. The machine code is always checked:
/// for spans that are empty, end before their loads are used or hold a barrier, and for remote
/// shared memory that no cluster barrier protects. Nothing is run.
#[derive(Debug, clap::Args)]
#[command(after_help = AFTER_HELP)]
pub struct Args {
    /// A .cu, .ptx or .cubin file
    #[arg(value_hint = clap::ValueHint::FilePath)]
    file: PathBuf,
    /// The kernel, by its name in the source or its symbol [default: every kernel]
    #[arg(short, long, value_name = "NAME")]
    kernel: Option<String>,
    /// Check for this architecture, such as sm_90, with no GPU [default: a cubin's own, or GPU 0's]
    #[arg(long, value_name = "SM")]
    arch: Option<Architecture>,
    /// Take limits and residency from this GPU, also with --arch or a cubin
    #[arg(long, value_name = "N")]
    device: Option<usize>,
    /// Exit with 1 on a warning too
    #[arg(long)]
    deny_warnings: bool,
    /// List every instruction of a long span
    #[arg(long)]
    full: bool,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    launch: launch::Args,
    #[command(flatten)]
    build: build::Args,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let report = args.format.print(check(args))?;
    Ok(ExitCode::from(u8::from(!report.passed)))
}

fn check(args: &Args) -> Result<Report> {
    let file = args.file.display().to_string();
    let input = Input::read(&args.file).with_context(|| format!("cannot read {}", Plain(&file)))?;
    let needs_gpu = args.arch.is_none() && !matches!(input, Input::Cubin(_));
    let gpu = args
        .device
        .or(needs_gpu.then_some(0))
        .map(Gpu::open)
        .transpose();
    let gpu = gpu.map_err(|error| {
        anyhow!(
            "{error}\nhelp: to check with no GPU, give an architecture alone, such as --arch sm_90"
        )
    })?;
    let asked = match (&args.arch, &gpu) {
        (Some(architecture), _) => Some(architecture.to_string()),
        (None, gpu) => gpu.as_ref().map(|gpu| name_of(gpu.target.compute)),
    };

    let bar = progress(2).with_message("compiling");
    let cubin = args
        .build
        .cubin(input, &args.file, asked.as_deref(), args.kernel.as_deref());
    let cubin = cubin.with_context(|| format!("cannot compile {}", Plain(&file)))?;
    bar.inc(1);
    bar.set_message("disassembling");
    let text = cubin.disassemble();
    let text = text.with_context(|| format!("cannot disassemble {}", Plain(&file)))?;
    let listing = Listing::parse(&text);
    let target = target_of(&listing, args.arch.as_ref(), gpu.as_ref())?;
    let loaded = gpu
        .as_ref()
        .map(|gpu| kerngraph_driver::Module::from_binary(&gpu.context, &cubin.bytes));
    let loaded = loaded.transpose()?;

    ensure!(
        !listing.kernels.is_empty(),
        "{} has no kernel: one is declared __global__, and a template must be instantiated, as \
         `--compiler nvrtc --kernel 'name<float>'` does",
        Plain(&file)
    );
    let symbols = listing.kernels.iter().map(|kernel| kernel.symbol);
    let wanted = cubin
        .instance
        .as_deref()
        .or(args.kernel.as_deref())
        .map(|name| {
            kerngraph_ptx::find(name, symbols).with_context(|| format!("kernel `{}`", Plain(name)))
        });
    let wanted = wanted.transpose()?;
    let mut kernels = Vec::new();
    for kernel in
        (listing.kernels.iter()).filter(|kernel| wanted.is_none_or(|w| w == kernel.symbol))
    {
        let function = loaded.as_ref().map(|module| module.function(kernel.symbol));
        let function = function.transpose()?.flatten();
        let facts = launch::facts(kernel, function.as_ref(), &target)?;
        let launch = args.launch.judge(&facts, &target, function.as_ref());
        kernels.push(Checked::new(
            kernel.symbol,
            &facts,
            launch,
            &listing.check(kernel),
        ));
    }
    kernels.sort_by(|a, b| a.name.cmp(&b.name));
    let fails =
        |kernel: &Checked| kernel.errors() > 0 || args.deny_warnings && !kernel.warnings.is_empty();
    Ok(Report {
        passed: !kernels.iter().any(fails),
        file,
        architecture: listing.architecture.unwrap_or_default().to_lowercase(),
        device: gpu.map(|_| target.name),
        kernels,
        full: args.full,
    })
}

/// The limits to check against, which must be of a GPU that can run the code.
fn target_of(
    listing: &Listing<'_>,
    asked: Option<&Architecture>,
    gpu: Option<&Gpu>,
) -> Result<Target> {
    let own = listing
        .compute_capability()
        .context("the code names no architecture")?;
    ensure!(
        own >= (7, 0),
        "the code is for {}, and only sm_70 and later can be read",
        name_of(own)
    );
    let target = match (gpu, asked) {
        (Some(gpu), _) => gpu.target.clone(),
        (None, Some(asked)) => asked.target.clone(),
        (None, None) => {
            name_of(own)
                .parse::<Architecture>()
                .map_err(|why| anyhow!(why))?
                .target
        }
    };
    let (code, machine) = (name_of(own), name_of(target.compute));
    ensure!(
        own.0 == target.compute.0 && own.1 <= target.compute.1,
        "the code is for {code}, which {machine} cannot run: compile it for {machine}, or check it with --arch {code} alone"
    );
    Ok(target)
}
