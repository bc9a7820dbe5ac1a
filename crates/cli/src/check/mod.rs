//! `kerngraph check`.

mod build;
mod launch;
mod program;
mod repeats;
mod report;
mod speedup;
mod text;

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, anyhow, ensure};
use clap::{Args as _, FromArgMatches};
use kerngraph_plan::Target;
use kerngraph_plan::diagnostic::Plain;
use kerngraph_sass::Listing;

use self::build::{Cubin, Input};
use self::program::Program;
use self::report::{Checked, Report};
use self::speedup::Speedups;
use crate::machine::{Architecture, Gpu, name_of};
use crate::output::{Format, progress};

const AFTER_HELP: &str = "\
Exit codes:
  0  no rule is broken; there may be warnings
  1  a launch rule is broken, or there is a warning and --deny-warnings
  2  the file cannot be read or compiled, or has no such kernel

Examples:
  kerngraph check ./program
  kerngraph check exchange.cu --kernel exchange --arch sm_90
  kerngraph check exchange.cu --kernel exchange --grid 8 --block 256 --cluster 8 --shared 64KiB";

/// Check whether kernels can be sped up, their launches, and what their clock reads really time
///
/// Each kernel is listed with what kerngraph can do for it, and what would let it do more.
///
/// Give any size of a launch to have the launch rules applied. The machine code is always checked:
/// for spans that are empty, end before their loads are used or hold a barrier, and for remote
/// shared memory that no cluster barrier protects. Nothing is run.
#[derive(Debug, clap::Args)]
#[command(after_help = AFTER_HELP)]
pub struct Args {
    /// A .cu, .ptx, .cubin or .fatbin file, or an executable, library or object file built by nvcc
    #[arg(value_hint = clap::ValueHint::FilePath)]
    file: PathBuf,
    /// The kernel, by its name in the source or its symbol [default: every kernel]
    #[arg(short, long, value_name = "NAME")]
    kernel: Option<String>,
    /// Check for this architecture, such as sm_90, with no GPU [default: a cubin's own, or GPU
    /// 0's; for a program with no GPU, the newest that it has]
    #[arg(long, value_name = "SM")]
    arch: Option<Architecture>,
    /// Take limits and residency from this GPU, also with --arch or a cubin
    #[arg(long, value_name = "N")]
    device: Option<usize>,
    /// Exit with 1 on a warning too
    #[arg(long)]
    deny_warnings: bool,
    /// List every instruction of a long span, and every repeat of a span or warning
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

/// The warnings about one kernel of a program or library.
pub fn warnings(file: &str, symbol: &str) -> Result<Vec<report::Warning>> {
    let command = Args::augment_args(clap::Command::new("check"));
    let words = ["check", &format!("--kernel={symbol}"), file];
    let report = check(&Args::from_arg_matches(
        &command.try_get_matches_from(words)?,
    )?)?;
    Ok(report
        .kernels
        .into_iter()
        .flat_map(|kernel| kernel.warnings)
        .collect())
}

fn check(args: &Args) -> Result<Report> {
    let file = args.file.display().to_string();
    let input = Input::read(&args.file).with_context(|| format!("cannot read {}", Plain(&file)))?;
    let gpu = open_gpu(args, &input)?;
    let mut checker = Checker {
        args,
        architecture: args.arch.clone(),
        report: Report {
            passed: true,
            file,
            architecture: String::new(),
            device: gpu.as_ref().map(|gpu| gpu.target.name.clone()),
            kernels: Vec::new(),
            skipped_modules: 0,
            is_program: matches!(input, Input::Program(_)),
            full: args.full,
        },
        gpu,
    };
    match input {
        Input::Program(bytes) => checker.program(&Program::new(&args.file, &bytes)?)?,
        module => checker.module(module)?,
    }
    let mut report = checker.report;
    report.kernels.sort_by(|a, b| a.name.cmp(&b.name));
    let fails =
        |kernel: &Checked| kernel.errors() > 0 || args.deny_warnings && !kernel.warnings.is_empty();
    report.passed = !report.kernels.iter().any(fails);
    Ok(report)
}

/// The GPU that was named, or GPU 0 if it must tell the architecture.
fn open_gpu(args: &Args, input: &Input) -> Result<Option<Gpu>> {
    let ordinal = match (args.device, input) {
        (Some(ordinal), _) => ordinal,
        _ if args.arch.is_some() => return Ok(None),
        (_, Input::Cubin(_)) => return Ok(None),
        (_, Input::Program(_)) => return Ok(Gpu::open(0).ok()),
        _ => 0,
    };
    Gpu::open(ordinal).map(Some).map_err(|error| {
        anyhow!(
            "{error}\nhelp: to check with no GPU, give an architecture alone, such as --arch sm_90"
        )
    })
}

struct Checker<'a> {
    args: &'a Args,
    gpu: Option<Gpu>,
    /// The one that was asked for, or that was chosen for a program.
    architecture: Option<Architecture>,
    report: Report,
}

impl Checker<'_> {
    /// Checks source, PTX or a cubin.
    fn module(&mut self, input: Input) -> Result<()> {
        let Args {
            build,
            file,
            kernel,
            ..
        } = self.args;
        let asked = match (&self.architecture, &self.gpu) {
            (Some(architecture), _) => Some(architecture.to_string()),
            (None, gpu) => gpu.as_ref().map(|gpu| name_of(gpu.target.compute)),
        };
        let bar = progress(2).with_message("compiling");
        let cubin = build.cubin(input, file, asked.as_deref(), kernel.as_deref());
        let cubin =
            cubin.with_context(|| format!("cannot compile {}", Plain(&self.report.file)))?;
        bar.inc(1);
        bar.set_message("disassembling");
        self.cubin(&cubin, cubin.instance.as_deref().or(kernel.as_deref()))
    }

    /// Checks the code that the GPU would run from each fat binary.
    fn program(&mut self, program: &Program<'_>) -> Result<()> {
        let compute = match (&self.architecture, &self.gpu) {
            (Some(architecture), _) => architecture.target.compute,
            (None, Some(gpu)) => gpu.target.compute,
            (None, None) => {
                let newest = program.newest()?;
                self.architecture = name_of(newest).parse().ok();
                newest
            }
        };
        let (mut units, skipped) = program.units(compute)?;
        // Several files can each have an instance of one template.
        let symbols: BTreeSet<_> = units.iter().flat_map(|unit| &unit.symbols).collect();
        let wanted = find(
            self.args.kernel.as_deref(),
            symbols.into_iter().map(String::as_str),
        )?;
        let wanted = wanted.map(String::from);
        units.retain(|unit| wanted.as_ref().is_none_or(|it| unit.symbols.contains(it)));

        let bar = progress(units.len() as u64).with_message("disassembling");
        for unit in units {
            let cubin = unit.cubin(&self.args.build, &self.args.file);
            let cubin =
                cubin.with_context(|| format!("cannot compile {}", Plain(&self.report.file)))?;
            self.cubin(&cubin, wanted.as_deref())?;
            bar.inc(1);
        }
        self.report.architecture = name_of(compute);
        self.report.skipped_modules = skipped;
        Ok(())
    }

    /// Adds the kernel with this name to the report, or all of them.
    fn cubin(&mut self, cubin: &Cubin, name: Option<&str>) -> Result<()> {
        let file = Plain(&self.report.file);
        let text = cubin
            .disassemble()
            .with_context(|| format!("cannot disassemble {file}"))?;
        let listing = Listing::parse(&text);
        let target = target_of(&listing, self.architecture.as_ref(), self.gpu.as_ref())?;
        let loaded = (self.gpu.as_ref().filter(|_| cubin.linked))
            .map(|gpu| kerngraph_driver::Module::from_binary(&gpu.context, &cubin.bytes));
        let loaded = loaded.transpose()?;
        ensure!(
            !listing.kernels.is_empty(),
            "{file} has no kernel: one is declared __global__, and a template must be instantiated, \
             as `--compiler nvrtc --kernel 'name<float>'` does"
        );

        let wanted = find(name, listing.kernels.iter().map(|kernel| kernel.symbol))?;
        let speedups = Speedups::new(cubin.ptx.as_deref(), cubin.is_in_program, target.compute);
        for kernel in (listing.kernels.iter()).filter(|it| wanted.is_none_or(|w| w == it.symbol)) {
            let function = loaded.as_ref().map(|module| module.function(kernel.symbol));
            let function = function.transpose()?.flatten();
            let facts = launch::facts(kernel, function.as_ref(), &target)?;
            self.report.kernels.push(Checked::new(
                kernel.symbol,
                &facts,
                self.args.launch.judge(&facts, &target, function.as_ref()),
                &listing.check(kernel),
                speedups.of(kernel.symbol),
                cubin.member.clone(),
            ));
        }
        self.report.architecture = listing.architecture.unwrap_or_default().to_lowercase();
        Ok(())
    }
}

/// The symbol of the kernel that was named, if one was.
fn find<'s>(name: Option<&str>, symbols: impl Iterator<Item = &'s str>) -> Result<Option<&'s str>> {
    let found = name.map(|name| {
        kerngraph_ptx::find(name, symbols).with_context(|| format!("kernel `{}`", Plain(name)))
    });
    found.transpose()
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
