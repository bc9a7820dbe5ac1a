//! Feeds each process's records to the rules, names the places of what they find, and folds repeats.

use std::ops::Range;
use std::rc::Rc;

use kerngraph_plan::diagnostic::counted;
use rustc_hash::FxHashMap;

use crate::advice;
use crate::finding::{Code, Finding, Severity};
use crate::process::Process;
use crate::record::{Record, Thread, What};
use crate::report::{Ending, Gaps, HostTime, Report, Tally};
use crate::rules::{Outcome, Rules, Site};
use crate::stack::{Frame, Place, blamed};
use crate::symbols::Symbols;
use crate::timeout::{self, ProcessState};

/// The most different findings that are kept.
const MOST_FINDINGS: usize = 500;
const MOST_NOTES: usize = 100;

/// What can be said before the program ends.
#[derive(Debug)]
pub enum News {
    Found(Box<Finding>),
    /// A host function that seemed to hang has returned.
    Withdrawn(Box<Finding>),
}

#[derive(Debug, Default)]
struct Examined {
    process: Process,
    /// The signal that makes a thread tell its stack.
    answers: Option<i32>,
    rules: Rules,
}

/// Findings are repeats if they have one code, severity and subject, and the same callers from the
/// user's line outwards.
type Key = (Code, Severity, String, Vec<Frame>);

/// The state of one run of a program and its children.
#[derive(Debug, Default)]
pub struct Examination {
    allowed: Vec<Code>,
    processes: FxHashMap<usize, Examined>,
    symbols: Symbols,
    findings: Vec<Option<Finding>>,
    by_key: FxHashMap<Key, usize>,
    notes: usize,
    /// For each process and run of a host function, the finding that its return would disprove.
    provisional: FxHashMap<(usize, u64), usize>,
    host_times: Vec<HostTime>,
    gaps: Gaps,
    tally: Tally,
    at_timeout: Vec<ProcessState>,
    news: Vec<News>,
}

impl Examination {
    /// Findings with the `allowed` codes are left out.
    pub fn new(allowed: &[Code]) -> Self {
        Self {
            allowed: allowed.to_vec(),
            ..Self::default()
        }
    }

    /// Takes one line from the process that the caller numbers `id`.
    pub(crate) fn read(&mut self, id: usize, line: &str) {
        let Some(record) = self.gaps.parse(line) else {
            return;
        };
        let examined = self.processes.entry(id).or_default();
        let Some(what) = examined.process.take(record.what) else {
            return;
        };
        match what {
            What::Answers { signal } => examined.answers = Some(signal),
            What::Attached { driver } => {
                examined.rules = Rules::new((driver / 1000, driver % 1000 / 10));
            }
            What::TooManyHostFunctions { limit } => self.gap(format!(
                "only the first {limit} different host functions were watched"
            )),
            What::UnknownCall { name } => self.gap(format!(
                "the program calls `{name}`, which this version of the doctor does not know"
            )),
            what => {
                let outcomes = examined.rules.apply(Record { what, ..record });
                self.absorb(id, outcomes);
            }
        }
    }

    /// The frames of a stack that process `id` has described, and that process.
    pub(crate) fn stack(&mut self, id: usize, stack: u64) -> (Rc<[Frame]>, &Process) {
        let process = &mut self.processes.entry(id).or_default().process;
        (process.frames(stack, &mut self.symbols), process)
    }

    /// If a host function of process `id` runs while a thread waits behind it: the process's id,
    /// a number that changes when either ends, and where Python's interpreter lock lies.
    pub(crate) fn suspect(&self, id: usize) -> Option<(u32, u64, Range<u64>)> {
        let Examined { process, rules, .. } = self.processes.get(&id)?;
        let (suspect, gil) = rules.suspect()?;
        Some((process.pid, suspect, gil))
    }

    /// The id of process `id`, and the signal that makes its threads tell their stacks.
    pub(crate) fn how_to_ask(&self, id: usize) -> Option<(u32, Option<i32>)> {
        let examined = self.processes.get(&id)?;
        Some((examined.process.pid, examined.answers))
    }

    pub(crate) fn answers(&self) -> usize {
        let processes = self.processes.values();
        processes
            .map(|process| process.rules.interrupted.len())
            .sum()
    }

    /// The time is up for process `id`, which has these threads.
    pub(crate) fn time_out(&mut self, id: usize, threads: Vec<(Thread, String)>) {
        let Some(Examined { process, rules, .. }) = self.processes.get_mut(&id) else {
            return;
        };
        let pid = process.pid;
        let mut frames = |site: &Site| process.frames(site.stack, &mut self.symbols);
        let (state, finding) = timeout::examine(pid, threads, rules, &mut frames);
        self.at_timeout.push(state);
        self.absorb(id, Vec::from_iter(finding.map(Outcome::Found)));
    }

    /// Process `id` will write no more.
    pub(crate) fn close(&mut self, id: usize) {
        let Some(process) = self.processes.get_mut(&id) else {
            return;
        };
        let outcomes = process.rules.finish();
        self.absorb(id, outcomes);
        let Some(Examined {
            mut process, rules, ..
        }) = self.processes.remove(&id)
        else {
            return;
        };
        if !process.attached {
            return self.gap(process.why_unwatched());
        }
        self.tally.processes += 1;
        self.tally.captures += rules.captures_begun();
        self.tally.executables += rules.executables_made();
        for (function, spent) in rules.host_times() {
            let frames = process.frames(function, &mut self.symbols);
            let function = frames.last().cloned().unwrap_or_default();
            HostTime::add(&mut self.host_times, function, spent);
        }
    }

    /// Notes something that could not be watched.
    pub(crate) fn gap(&mut self, why: String) {
        self.gaps.add(why);
    }

    pub(crate) fn take_news(&mut self) -> Vec<News> {
        std::mem::take(&mut self.news)
    }

    fn absorb(&mut self, id: usize, outcomes: Vec<Outcome>) {
        for outcome in outcomes {
            match outcome {
                Outcome::Found(finding) => drop(self.add(id, finding)),
                Outcome::FoundUnlessItEnds(finding, run) => {
                    if let Some(at) = self.add(id, finding) {
                        self.provisional.insert((id, run), at);
                    }
                }
                Outcome::Ended(run) => self.withdraw(id, run),
            }
        }
    }

    fn add(&mut self, id: usize, finding: Finding<Site>) -> Option<usize> {
        if self.allowed.contains(&finding.code) {
            return None;
        }
        let process = &mut self.processes.get_mut(&id)?.process;
        let frames = process.frames(finding.site.stack, &mut self.symbols);
        if advice::is_intended(finding.code, &finding.subject, &frames) {
            return None;
        }
        let callers = frames[blamed(&frames).unwrap_or(0)..]
            .iter()
            .map(|frame| Frame {
                // An unrolled loop has many addresses for one line.
                offset: frame.offset.filter(|_| frame.line.is_none()),
                ..frame.clone()
            });
        let key = (
            finding.code,
            finding.severity,
            finding.subject.clone(),
            callers.collect(),
        );
        if let Some(&at) = self.by_key.get(&key)
            && let Some(known) = &mut self.findings[at]
        {
            known.count += 1;
            return Some(at);
        }
        if finding.severity == Severity::Note {
            if self.notes == MOST_NOTES {
                return None;
            }
            self.notes += 1;
        } else if self.by_key.len() - self.notes >= MOST_FINDINGS {
            let most = counted(MOST_FINDINGS, "different finding");
            self.gap(format!("only the first {most} are kept"));
            return None;
        }
        let place =
            |site: &Site| Place::new(site.call(), &process.frames(site.stack, &mut self.symbols));
        let mut finding = finding.map(place);
        finding.pid = process.pid;
        advice::fit(&mut finding);
        self.news.push(News::Found(Box::new(finding.clone())));
        self.by_key.insert(key, self.findings.len());
        self.findings.push(Some(finding));
        Some(self.findings.len() - 1)
    }

    fn withdraw(&mut self, id: usize, run: u64) {
        let Some(at) = self.provisional.remove(&(id, run)) else {
            return;
        };
        let last = self.findings[at].take_if(|finding| {
            finding.count -= 1;
            finding.count == 0
        });
        self.news.extend(last.map(Box::new).map(News::Withdrawn));
    }

    pub(crate) fn report(self, command: Vec<String>, ending: Ending) -> Report {
        let findings = self.findings.into_iter().flatten().collect();
        let (host_times, gaps) = (self.host_times, self.gaps.0);
        Report {
            at_timeout: self.at_timeout,
            ..Report::new(command, ending, findings, host_times, gaps, self.tally)
        }
    }
}
