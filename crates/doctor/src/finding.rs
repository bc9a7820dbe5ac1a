//! A fault, where it is, and the way out.

use std::fmt;

use serde::{Serialize, Serializer};

use crate::stack::Place;

/// The kinds of fault, and then those of advice. Their names are matched by scripts, and never change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Code {
    CapturedEvent,
    NodeNotAllowed,
    HostFunctionDeadlock,
    CallInHostFunction,
    LaunchRefused,
    CaptureBroken,
    CaptureUnjoined,
    CaptureEmpty,
    FreedMemory,
    PageableCopy,
    UpdateRefused,
    AllocationNotFreed,
    ExecutablesPileUp,
    GraphCallFailed,
    DeviceFault,
    HostFunctionWaits,
    AllocationOutlivesExecutable,
    ReleasedMemory,
    WorkLeftOut,
    ValueFrozen,
    LaunchSettingLost,
    FreeNotOrdered,
    MemoryGrows,
    CommunicatorInUse,
    LaunchNotOrdered,
    OutputOverwritten,
    HostNodeStalls,
    GraphRebuilt,
    HostLoop,
    GraphNeverPays,
    EventNodes,
    SmallPageableCopies,
    IdleBetweenLaunches,
    FusableKernels,
}

impl Code {
    /// The doctor's codes.
    pub const NAMED: [(Self, &str); 26] = [
        (Self::CapturedEvent, "captured-event"),
        (Self::NodeNotAllowed, "node-not-allowed"),
        (Self::HostFunctionDeadlock, "host-function-deadlock"),
        (Self::CallInHostFunction, "call-in-host-function"),
        (Self::LaunchRefused, "launch-refused"),
        (Self::CaptureBroken, "capture-broken"),
        (Self::CaptureUnjoined, "capture-unjoined"),
        (Self::CaptureEmpty, "capture-empty"),
        (Self::FreedMemory, "freed-memory"),
        (Self::PageableCopy, "pageable-copy"),
        (Self::UpdateRefused, "update-refused"),
        (Self::AllocationNotFreed, "allocation-not-freed"),
        (Self::ExecutablesPileUp, "executables-pile-up"),
        (Self::GraphCallFailed, "graph-call-failed"),
        (Self::DeviceFault, "device-fault"),
        (Self::HostFunctionWaits, "host-function-waits"),
        (
            Self::AllocationOutlivesExecutable,
            "allocation-outlives-executable",
        ),
        (Self::ReleasedMemory, "released-memory"),
        (Self::WorkLeftOut, "work-left-out"),
        (Self::ValueFrozen, "value-frozen"),
        (Self::LaunchSettingLost, "launch-setting-lost"),
        (Self::FreeNotOrdered, "free-not-ordered"),
        (Self::MemoryGrows, "memory-grows"),
        (Self::CommunicatorInUse, "communicator-in-use"),
        (Self::LaunchNotOrdered, "launch-not-ordered"),
        (Self::OutputOverwritten, "output-overwritten"),
    ];

    /// The profiler's codes.
    pub const ADVICE: [(Self, &str); 8] = [
        (Self::HostNodeStalls, "host-node-stalls"),
        (Self::GraphRebuilt, "graph-rebuilt"),
        (Self::HostLoop, "host-loop"),
        (Self::GraphNeverPays, "graph-never-pays"),
        (Self::EventNodes, "event-nodes"),
        (Self::SmallPageableCopies, "small-pageable-copies"),
        (Self::IdleBetweenLaunches, "idle-between-launches"),
        (Self::FusableKernels, "fusable-kernels"),
    ];

    pub fn name(self) -> &'static str {
        match (self as usize).checked_sub(Self::NAMED.len()) {
            None => Self::NAMED[self as usize].1,
            Some(at) => Self::ADVICE[at].1,
        }
    }
}

impl Serialize for Code {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Severity {
    /// A call failed, or the program does what CUDA forbids.
    Error,
    /// It is allowed, or not proven, and seldom meant.
    Warning,
    /// A correct program may do it too. It changes neither the verdict nor the exit status.
    Note,
    /// The program is right, and could be faster.
    Advice,
}

impl fmt::Display for Severity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Error => "error",
            Self::Warning => "warning",
            Self::Note => "note",
            Self::Advice => "advice",
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Certainty {
    Possible,
    Likely,
    Certain,
}

/// The rules name calls by their stacks' numbers. Those become places when a finding is reported.
#[derive(Clone, Debug, Serialize)]
pub struct Finding<At = Place> {
    pub code: Code,
    pub severity: Severity,
    pub certainty: Certainty,
    pub message: String,
    pub site: At,
    pub related: Vec<Related<At>>,
    /// The names of the launch rules that are broken.
    pub rules: Vec<&'static str>,
    pub notes: Vec<String>,
    pub help: Vec<String>,
    /// How often it was seen.
    pub count: u64,
    /// The process in which it was first seen.
    pub pid: u32,
    /// An estimate of what the advice would save.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub saving_seconds: Option<f64>,
    /// Tells apart findings of one code at one site, such as two kernels.
    #[serde(skip)]
    pub subject: String,
}

/// Another call that is involved.
#[derive(Clone, Debug, Serialize)]
pub struct Related<At = Place> {
    pub message: String,
    pub site: At,
    /// The symbol of the kernel that it launches, if that runs in clusters and may have faulted.
    #[serde(skip)]
    pub cluster_kernel: Option<String>,
}

impl<At: Clone> Finding<At> {
    pub(crate) fn error(code: Code, site: &At, message: impl Into<String>) -> Self {
        Self {
            code,
            severity: Severity::Error,
            certainty: Certainty::Certain,
            message: message.into(),
            site: site.clone(),
            related: Vec::new(),
            rules: Vec::new(),
            notes: Vec::new(),
            help: Vec::new(),
            count: 1,
            pid: 0,
            saving_seconds: None,
            subject: String::new(),
        }
    }

    pub(crate) fn warning(code: Code, site: &At, message: impl Into<String>) -> Self {
        Self {
            severity: Severity::Warning,
            ..Self::error(code, site, message)
        }
    }

    /// `saving` is in nanoseconds.
    pub(crate) fn advice(code: Code, site: &At, message: String, saving: u64) -> Self {
        Self {
            severity: Severity::Advice,
            saving_seconds: Some(saving as f64 / 1e9),
            ..Self::error(code, site, message)
        }
    }

    /// Says how sure the finding is, and why no surer. What is only possible is a warning.
    pub(crate) fn unsure(mut self, certainty: Certainty, why: &str) -> Self {
        self.certainty = certainty;
        if certainty == Certainty::Possible {
            self.severity = Severity::Warning;
            return self.note(format!("this is possible, not certain: {why}"));
        }
        self.note(format!("this is likely, not certain: {why}"))
    }

    /// The same, for a finding that is only a note.
    pub(crate) fn hint(self, certainty: Certainty, why: &str) -> Self {
        Self {
            severity: Severity::Note,
            ..self.unsure(certainty, why)
        }
    }

    pub(crate) fn related<'a>(
        mut self,
        site: impl Into<Option<&'a At>>,
        message: impl Into<String>,
    ) -> Self
    where
        At: 'a,
    {
        self.related.extend(site.into().map(|site| Related {
            message: message.into(),
            site: site.clone(),
            cluster_kernel: None,
        }));
        self
    }

    pub(crate) fn note(mut self, note: impl Into<String>) -> Self {
        self.notes.push(note.into());
        self
    }

    pub(crate) fn help(mut self, help: impl Into<String>) -> Self {
        self.help.push(help.into());
        self
    }

    pub(crate) fn about(mut self, subject: impl Into<String>) -> Self {
        self.subject = subject.into();
        self
    }

    pub(crate) fn map<To>(self, mut convert: impl FnMut(&At) -> To) -> Finding<To> {
        let site = convert(&self.site);
        let related = self.related.into_iter().map(|related| Related {
            site: convert(&related.site),
            message: related.message,
            cluster_kernel: related.cluster_kernel,
        });
        Finding {
            code: self.code,
            severity: self.severity,
            certainty: self.certainty,
            message: self.message,
            site,
            related: related.collect(),
            rules: self.rules,
            notes: self.notes,
            help: self.help,
            count: self.count,
            pid: self.pid,
            saving_seconds: self.saving_seconds,
            subject: self.subject,
        }
    }
}

#[test]
fn each_code_finds_its_own_name() {
    for (code, name) in Code::NAMED.into_iter().chain(Code::ADVICE) {
        assert_eq!(code.name(), name);
    }
}
