//! Findings and the summary as text, in the manner of a compiler.

use std::fmt::{self, Display, Formatter};
use std::fs;
use std::path::Path;
use std::time::Duration;

use kerngraph_plan::diagnostic::{Plain, counted};
use kerngraph_report::Time;

use crate::examination::News;
use crate::finding::{Finding, Severity};
use crate::report::{Ending, Report, Verdict};
use crate::stack::{Frame, Place, file_name};
use crate::timeout::{ProcessState, ThreadState};

/// The callers that are shown of a finding's own site.
const CALLERS: usize = 3;

/// `app.cu:12, in main`, or `app+0x1a2b` where there is no debug information.
impl Display for Frame {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match (&self.file, self.line, &self.module, self.offset) {
            (Some(file), Some(line), ..) => write!(f, "{}:{line}", Plain(file))?,
            (.., Some(module), Some(offset)) => write!(f, "{}+{offset:#x}", Plain(module))?,
            _ => f.write_str("an unknown place")?,
        }
        match &self.function {
            Some(function) => write!(f, ", in {}", Plain(function)),
            None => Ok(()),
        }
    }
}

fn source_line(frame: &Frame) -> Option<String> {
    let path = Path::new(frame.file.as_ref()?);
    let bytes = fs::read(Some(path).filter(|path| path.is_file())?).ok()?;
    let text = String::from_utf8_lossy(&bytes);
    let line = text.lines().nth(frame.line?.checked_sub(1)? as usize)?;
    let line = line.trim_start_matches('\u{feff}').trim();
    Some(line.replace('\t', " ").chars().take(160).collect())
}

impl Display for Place {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(f, "  --> {}", self.frame)?;
        if let Some(source) = source_line(&self.frame) {
            writeln!(f, "   |  {}", Plain(&source))?;
        }
        if let Some((library, call)) = self.library.as_ref().zip(self.call.as_ref()) {
            let module = Plain(library.module.as_deref().map_or("", file_name));
            write!(f, "   = `{}` was called inside ", Plain(call))?;
            match &library.function {
                Some(function) => writeln!(f, "`{}`, of {module}", Plain(function))?,
                None => writeln!(f, "{module}")?,
            }
        }
        Ok(())
    }
}

impl Display for Finding {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let (severity, code, site) = (self.severity, self.code.name(), &self.site);
        write!(f, "{severity}[{code}]: {}\n{site}", Plain(&self.message))?;
        for caller in site.callers().take(CALLERS) {
            writeln!(f, "   = called from {caller}")?;
        }
        for related in &self.related {
            write!(f, "note: {}\n{}", Plain(&related.message), related.site)?;
            // A helper's line says little without its caller's.
            let is_new = |caller: &&Frame| !site.callers().any(|shown| shown == *caller);
            if let Some(caller) = related.site.callers().next().filter(is_new) {
                writeln!(f, "   = called from {caller}")?;
            }
        }
        if let Some(saving) = self.saving_seconds.map(Duration::from_secs_f64) {
            writeln!(f, "note: the fix would save an estimated {}", Time(saving))?;
        }
        for note in &self.notes {
            writeln!(f, "note: {}", Plain(note))?;
        }
        if site.frame.line.is_none() && !site.stack.is_empty() {
            writeln!(f, "note: build with -g to get files and lines")?;
        }
        self.help
            .iter()
            .try_for_each(|help| writeln!(f, "help: {}", Plain(help)))
    }
}

impl Display for News {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Found(finding) => writeln!(f, "{finding}"),
            Self::Withdrawn(finding) => writeln!(
                f,
                "note: the host function has returned, so {} at {} is withdrawn\n",
                finding.code.name(),
                finding.site.frame
            ),
        }
    }
}

impl Display for ProcessState {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(f, "process {} at the timeout:", self.pid)?;
        // The threads of a pool all wait in one place.
        let same = |a: &ThreadState, b: &ThreadState| {
            let [a, b] = [a, b].map(|it| it.site.as_ref().map(|site| (&site.call, &site.stack)));
            a == b
        };
        for alike in self.threads.chunk_by(same) {
            let names = alike
                .iter()
                .map(|it| format!("{} ({})", it.id, Plain(&it.name)));
            write!(f, "  thread {}", Vec::from_iter(names).join(", "))?;
            let Some(site) = &alike[0].site else {
                writeln!(f, ": no stack")?;
                continue;
            };
            match &site.call {
                Some(call) => writeln!(f, ", in `{}`:", Plain(call))?,
                None => writeln!(f, ":")?,
            }
            site.stack
                .iter()
                .try_for_each(|frame| writeln!(f, "    {frame}"))?;
        }
        for live in &self.executables {
            let executables = counted(live.count, "live executable graph");
            writeln!(f, "  {executables}, instantiated at {}", live.site.frame)?;
        }
        Ok(())
    }
}

/// The summary alone: the findings were news before.
impl Display for Report {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        for finding in self
            .findings
            .iter()
            .chain(&self.notes)
            .filter(|finding| finding.count > 1)
        {
            let (code, at) = (finding.code.name(), &finding.site.frame);
            writeln!(f, "note: {code} was seen {} times at {at}", finding.count)?;
        }
        self.at_timeout
            .iter()
            .try_for_each(|process| write!(f, "{process}"))?;
        if !self.host_functions.is_empty() {
            writeln!(f, "time in host functions:")?;
        }
        for time in &self.host_functions {
            writeln!(
                f,
                "  {:.1?} in {} (longest {:.1?}): {}",
                Duration::from_secs_f64(time.total_seconds),
                counted(time.calls, "call"),
                Duration::from_secs_f64(time.longest_seconds),
                time.function
            )?;
        }
        if self.verdict == Verdict::Unwatched {
            writeln!(f, "doctor: nothing was watched{}", self.ending)?;
        } else {
            let of = |severity| {
                let findings = self.findings.iter();
                findings.filter(|one| one.severity == severity).count()
            };
            let found = match self.verdict {
                Verdict::Clean => "no findings".to_owned(),
                Verdict::Incomplete => "incomplete, with no findings so far".to_owned(),
                _ => format!(
                    "{} and {}",
                    counted(of(Severity::Error), "error"),
                    counted(of(Severity::Warning), "warning")
                ),
            };
            let notes = match self.notes.len() {
                0 => String::new(),
                notes => format!(", with {}", counted(notes, "note")),
            };
            let processes = self.watched.processes;
            writeln!(
                f,
                "doctor: {found}{notes} ({processes} process{}, {}, {}){}",
                if processes == 1 { "" } else { "es" },
                counted(self.watched.captures, "capture"),
                counted(self.watched.executables, "executable graph"),
                self.ending
            )?;
        }
        self.unwatched
            .iter()
            .try_for_each(|why| writeln!(f, "   = {}", Plain(why)))
    }
}

/// Continues a sentence, unless all went well.
impl Display for Ending {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exited { status: 0 } | Self::NotStarted { .. } => Ok(()),
            Self::Exited { status } => write!(f, "; the program exited with status {status}"),
            Self::Killed { signal } => write!(f, "; the program was ended by signal {signal}"),
            Self::TimedOut => f.write_str("; the program was ended by --timeout"),
        }
    }
}
