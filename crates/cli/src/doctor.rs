//! `kerngraph doctor`: runs a CUDA program as it is, and explains its graph failures.

use std::env;
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::ValueHint;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use kerngraph_doctor::{Code, Ending, Finding, News, Options, Verdict};
use kerngraph_plan::diagnostic::Plain;

/// As `timeout` exits.
const TIMED_OUT: u8 = 124;

/// Run a CUDA program unmodified, and explain its graph failures and hangs
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Exit status:
  the program's own, if it failed or a signal ended it; otherwise
  0    it was watched, and nothing was found but notes
  1    something was found (see --exit-code)
  2    nothing was found, but not everything could be watched
  124  --timeout ended it; 126, 127: it could not be run")]
pub struct Args {
    /// Write the report as one JSON document, when the program ends
    #[arg(long)]
    json: bool,
    /// Write the report to FILE, not to standard error
    #[arg(long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// End the program and its children after this long, and report their stacks and graphs
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    timeout: Option<Duration>,
    /// Leave out findings with this code; may be given more than once
    #[arg(long, value_name = "CODE", value_delimiter = ',', value_parser = code())]
    allow: Vec<Code>,
    /// The exit status when the program succeeds but something is found
    #[arg(long, value_name = "STATUS", default_value_t = 1)]
    exit_code: u8,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_hint = ValueHint::CommandWithArguments)]
    command: Vec<OsString>,
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    let time = text.parse().ok().map(Duration::try_from_secs_f64);
    let time = time.and_then(Result::ok).filter(|time| !time.is_zero());
    time.ok_or("give a number of seconds above 0, such as 30 or 2.5")
}

fn code() -> impl TypedValueParser<Value = Code> {
    PossibleValuesParser::new(Code::NAMED.map(|(_, name)| name)).try_map(|given| {
        let named = Code::NAMED.iter().find(|(_, name)| *name == given);
        named.map(|(code, _)| *code).ok_or("no such code")
    })
}

/// Notes the missing barriers in the cluster kernels that may have faulted, and returns the same
/// as text. Disassembling takes time, so this waits until the program has ended.
fn add_what_check_knows(finding: &mut Finding) -> String {
    let mut text = String::new();
    for related in &finding.related {
        // The code that launches a kernel is nearly always in the file that holds it.
        let file = related
            .site
            .stack
            .first()
            .and_then(|frame| frame.module.as_ref());
        let Some((file, symbol)) = file.zip(related.cluster_kernel.as_ref()) else {
            continue;
        };
        let warnings = crate::check::warnings(file, symbol).unwrap_or_default();
        for warning in warnings.iter().filter(|warning| warning.span.is_none()) {
            let (name, code) = (kerngraph_ptx::display_name(symbol), warning.code);
            let note = format!(
                "`kerngraph check` warns of {code} in kernel `{name}`: {}",
                warning.message
            );
            text += &format!("note: {}\n", Plain(&note));
            finding.notes.push(note);
        }
    }
    text
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let cannot_write = || match &args.output {
        Some(path) => format!("cannot write the report to {}", path.display()),
        None => "cannot write the report".to_owned(),
    };
    let mut out: Box<dyn Write> = match &args.output {
        Some(path) => Box::new(File::create(path).with_context(cannot_write)?),
        None => Box::new(io::stderr()),
    };
    let options = options_for(&args.command, args.timeout)?;

    // Whoever waits for a hung program is told why, unless a script is reading JSON there.
    let announces_hangs = args.output.is_some() || args.json && io::stderr().is_terminal();
    let mut written = Ok(());
    let mut report = kerngraph_doctor::watch(&options, &args.allow, &mut |news| {
        // One write keeps a finding whole among the program's own output.
        let text = news.to_string();
        if !args.json && written.is_ok() {
            written = out.write_all(text.as_bytes());
        }
        let (News::Found(finding) | News::Withdrawn(finding)) = news;
        if announces_hangs && finding.code == Code::HostFunctionDeadlock {
            io::stderr().write_all(text.as_bytes()).ok();
        }
    })?;
    let checked: String = report
        .findings
        .iter_mut()
        .map(add_what_check_knows)
        .collect();
    let last = match args.json {
        true => serde_json::to_string_pretty(&report)? + "\n",
        false => checked + &report.to_string(),
    };
    let written = written.and_then(|()| out.write_all(last.as_bytes()));
    if args.output.is_some() && (report.verdict == Verdict::Unwatched || written.is_err()) {
        io::stderr().write_all(report.to_string().as_bytes()).ok();
    }
    if args.output.is_some() {
        written.with_context(cannot_write)?;
    }

    let own = match report.verdict {
        Verdict::Clean => 0,
        Verdict::Findings => args.exit_code,
        _ => crate::FAILED,
    };
    Ok(status_of(report.ending, own))
}

pub fn options_for(command: &[OsString], timeout: Option<Duration>) -> Result<Options> {
    let (program, arguments) = command.split_first().context("name a program")?;
    Ok(Options {
        program: program.clone(),
        arguments: arguments.to_vec(),
        timeout,
        recording: env::var_os("KERNGRAPH_DOCTOR_RECORDING").map(Into::into),
    })
}

/// The program's status, or `own` if it succeeded. If a signal ended it, the same ends this process.
pub fn status_of(ending: Ending, own: u8) -> ExitCode {
    ExitCode::from(match ending {
        Ending::Killed { signal } => {
            kerngraph_doctor::die_by(signal);
            128 + signal as u8
        }
        Ending::TimedOut => TIMED_OUT,
        Ending::Exited { status: 0 } => own,
        Ending::Exited { status } | Ending::NotStarted { status } => status,
    })
}
