//! Times kerngraph against the same work written in plain CUDA C++, on one GPU in one process.

mod baseline;
mod cases;
mod measure;
mod report;
mod setup;
mod sources;

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Parser;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use kerngraph::{Device, Optimization, Options};

use baseline::Library;
use cases::{CASES, Case, MissingData};
use setup::{Bench, Ours};

const OPTIMIZATIONS: &[(&str, Optimization)] = &[
    ("share-temporaries", Optimization::ShareTemporaries),
    ("guard-branches", Optimization::GuardBranches),
    ("unroll-loops", Optimization::UnrollLoops),
    ("retune", Optimization::Retune),
    ("transfer-kernels", Optimization::TransferKernels),
    ("parallel", Optimization::Parallel),
    ("overlap", Optimization::Overlap),
    ("early-start", Optimization::EarlyStart),
    ("hoist-allocations", Optimization::HoistAllocations),
    ("build-in-parts", Optimization::BuildInParts),
    ("recover-ptx", Optimization::RecoverPtx),
    ("fuse", Optimization::Fuse),
];

/// Times kerngraph against the same work written in plain CUDA C++.
///
/// The ratio is the baseline's time over ours. It needs a GPU, and nvcc in CUDA_HOME or on the PATH.
/// It exits with an error if a result is wrong or a case cannot run, but not for a missed bar.
#[derive(Parser)]
#[command(name = "bench")]
struct Args {
    /// The cases to run [default: all]
    #[arg(value_name = "CASE", value_parser = one_of(CASES.iter().map(|case| (case.name, case))))]
    cases: Vec<&'static Case>,
    /// Print one line of JSON a case
    #[arg(long)]
    json: bool,
    /// The folder that holds 1138_bus.mtx [default: `data` beside this program]
    #[arg(long, value_name = "DIR", env = "KERNGRAPH_DATA")]
    data: Option<PathBuf>,
    /// Switch an optimisation off; can be given several times
    #[arg(long, value_name = "OPTIMIZATION", value_parser = one_of(OPTIMIZATIONS.iter().copied()))]
    without: Vec<Optimization>,
    /// In `ordinary-worst`, run only the graphs with this text in their names
    #[arg(long, value_name = "TEXT")]
    graphs: Option<String>,
    /// Print kerngraph's plan for each case, after its runs, to standard error
    #[arg(long)]
    plan: bool,
}

/// Parses a name into the value that goes with it.
fn one_of<T: Copy + Send + Sync + 'static>(
    choices: impl Iterator<Item = (&'static str, T)>,
) -> impl TypedValueParser<Value = T> {
    let choices: Vec<_> = choices.collect();
    PossibleValuesParser::new(choices.iter().map(|&(name, _)| name)).try_map(move |given| {
        let choice = choices.iter().find(|&&(name, _)| name == given);
        choice.map(|&(_, value)| value).ok_or("unknown")
    })
}

fn main() -> Result<()> {
    let (args, mut out) = (Args::parse(), std::io::stdout());
    let device = Device::cuda(0)?;
    let switch_off = |options: Options, &which| options.optimization(which, false);
    let options = args.without.iter().fold(Options::default(), switch_off);
    let off = OPTIMIZATIONS
        .iter()
        .filter(|(_, which)| args.without.contains(which));
    let off = off.map(|(name, _)| format!("--without={}", name.replace('-', "_")));
    let bench = Bench {
        python_args: off.chain(args.plan.then(|| "--plan".into())).collect(),
        baselines: Library::compile(device.compute_capability(), &["plain.cu"])?,
        library_baselines: Default::default(),
        ordinary: Default::default(),
        graph_filter: args.graphs.unwrap_or_default(),
        ours: Ours::new(device.clone(), options, args.plan)?,
        data: match args.data {
            Some(folder) => folder,
            None => std::env::current_exe()?.with_file_name("data"),
        },
    };

    let all = args.cases.is_empty();
    let cases = if all {
        CASES.iter().collect()
    } else {
        args.cases
    };
    if !args.json {
        writeln!(out, "{}", report::heading(device.name()))?;
    }
    let mut failed = Vec::new();
    for case in cases {
        match (case.run)(&bench) {
            Ok(outcome) if args.json => {
                writeln!(out, "{}", report::json_line(case, outcome, device.name()))?;
            }
            Ok(outcome) => writeln!(out, "{}", report::table_line(case, outcome))?,
            Err(error) if all && error.is::<MissingData>() => {
                eprintln!("{} is skipped: {error}", case.name);
            }
            Err(error) => {
                eprintln!("{} failed: {error:#}", case.name);
                failed.push(case.name);
            }
        }
    }
    ensure!(failed.is_empty(), "failed: {}", failed.join(", "));
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_checked_before_anything_runs() {
        let args = Args::parse_from(["bench", "--without", "overlap", "set", "loop-11.4"]);
        assert_eq!(args.without, [Optimization::Overlap]);
        assert_eq!((args.cases.len(), args.cases[1].name), (2, "loop-11.4"));
        assert!(Args::try_parse_from(["bench", "loops"]).is_err());
    }
}
