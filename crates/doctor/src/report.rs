//! The result of a run. Its JSON form is kept for ever: fields may be added, and no more.

use serde::Serialize;

use crate::finding::{Finding, Severity};
use crate::record::Record;
use crate::rules::Spent;
use crate::stack::Frame;
use crate::timeout::ProcessState;

pub(crate) const NO_DRIVER: &str = "no process started the CUDA driver: the program does not use \
     CUDA, found no driver, or cleared its environment first";

/// What could not be watched, and why.
#[derive(Debug, Default)]
pub(crate) struct Gaps(pub Vec<String>);

impl Gaps {
    pub fn add(&mut self, why: String) {
        if self.0.len() < 16 && !self.0.contains(&why) {
            self.0.push(why);
        }
    }

    /// A line that is no record is a gap.
    pub fn parse(&mut self, line: &str) -> Option<Record> {
        let unreadable = |_: &_| self.add("some of the recorder's lines could not be read".into());
        serde_json::from_str(line).inspect_err(unreadable).ok()
    }
}

#[derive(Debug, Serialize)]
pub struct Report {
    pub schema: u32,
    pub command: Vec<String>,
    pub verdict: Verdict,
    pub ending: Ending,
    /// The errors and warnings.
    pub findings: Vec<Finding>,
    pub notes: Vec<Finding>,
    /// What could not be watched, and why.
    pub unwatched: Vec<String>,
    pub watched: Tally,
    /// The slowest first.
    pub host_functions: Vec<HostTime>,
    /// Empty unless the program timed out.
    pub at_timeout: Vec<ProcessState>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Findings,
    /// The program was watched to its end, and nothing was found.
    Clean,
    /// Nothing was found, but the program was cut short or partly unwatched.
    Incomplete,
    Unwatched,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "how", rename_all = "snake_case")]
pub enum Ending {
    Exited {
        status: u8,
    },
    Killed {
        signal: i32,
    },
    TimedOut,
    /// `status` is what a shell would give.
    NotStarted {
        status: u8,
    },
}

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Tally {
    pub processes: u64,
    pub captures: u64,
    pub executables: u64,
}

/// The time spent in the calls of one host function that returned.
#[derive(Debug, Serialize)]
pub struct HostTime {
    #[serde(flatten)]
    pub function: Frame,
    pub calls: u64,
    pub total_seconds: f64,
    pub longest_seconds: f64,
}

impl HostTime {
    pub(crate) fn add(times: &mut Vec<Self>, function: Frame, spent: Spent) {
        let (total, longest) = (spent.total.as_secs_f64(), spent.longest.as_secs_f64());
        match times.iter_mut().find(|time| time.function == function) {
            Some(time) => {
                time.calls += spent.calls;
                time.total_seconds += total;
                time.longest_seconds = time.longest_seconds.max(longest);
            }
            None => times.push(Self {
                function,
                calls: spent.calls,
                total_seconds: total,
                longest_seconds: longest,
            }),
        }
    }
}

impl Report {
    pub(crate) fn new(
        command: Vec<String>,
        ending: Ending,
        findings: Vec<Finding>,
        mut host_functions: Vec<HostTime>,
        mut unwatched: Vec<String>,
        watched: Tally,
    ) -> Self {
        let is_note = |finding: &Finding| finding.severity == Severity::Note;
        let (notes, findings): (Vec<_>, Vec<_>) = findings.into_iter().partition(is_note);
        let verdict = if !findings.is_empty() {
            Verdict::Findings
        } else if watched.processes == 0 {
            Verdict::Unwatched
        } else if unwatched.is_empty() && matches!(ending, Ending::Exited { .. }) {
            Verdict::Clean
        } else {
            Verdict::Incomplete
        };
        if verdict == Verdict::Unwatched && unwatched.is_empty() {
            unwatched.push(NO_DRIVER.into());
        }
        host_functions.sort_by(|a, b| b.total_seconds.total_cmp(&a.total_seconds));
        Self {
            schema: 1,
            command,
            verdict,
            ending,
            findings,
            notes,
            unwatched,
            watched,
            host_functions,
            at_timeout: Vec::new(),
        }
    }
}
