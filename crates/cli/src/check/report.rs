//! What `check` found. These types are its JSON, so fields are only ever added.

use kerngraph_plan::diagnostic::counted;
use kerngraph_plan::step::Shape;
use kerngraph_plan::target::KernelFacts;
use kerngraph_sass::{self as sass, Mark, Problem};
use serde::{Serialize, Serializer};

use super::speedup::Speedup;

#[derive(Serialize)]
pub struct Report {
    /// Whether the exit code is 0.
    pub passed: bool,
    pub file: String,
    pub architecture: String,
    /// The GPU that was asked, if any.
    pub device: Option<String>,
    pub kernels: Vec<Checked>,
    /// The fat binaries that have no readable code for the architecture.
    pub skipped_modules: usize,
    /// Whether the file holds fat binaries.
    #[serde(skip)]
    pub is_program: bool,
    #[serde(skip)]
    pub full: bool,
}

#[derive(Serialize)]
pub struct Checked {
    pub name: String,
    symbol: String,
    pub registers: Option<u32>,
    pub static_shared_bytes: u32,
    pub max_threads_per_block: u32,
    required_block: Option<[u32; 3]>,
    pub required_cluster: Option<[u32; 3]>,
    pub launch: Option<Launch>,
    pub spans: Vec<Span>,
    pub warnings: Vec<Warning>,
    /// Calls and jumps to code that is not in the file.
    pub unfollowed: Vec<Instruction>,
    /// The member of an archive that it is in.
    pub member: Option<String>,
    pub speedup: Speedup,
}

#[derive(Serialize)]
pub struct Launch {
    pub requested: Sizes,
    pub errors: Vec<BrokenRule>,
    pub nearest: Option<Sizes>,
    /// What kerngraph does for this launch, and another program must do itself.
    pub opt_ins: Vec<OptIn>,
    /// The rules that only a GPU can decide.
    pub undecided: Vec<&'static str>,
    pub resident_blocks: Option<u64>,
}

pub struct Sizes(pub Shape<i64>);

impl Serialize for Sizes {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        struct Fields {
            grid: [i64; 3],
            block: [i64; 3],
            cluster: Option<[u32; 3]>,
            dynamic_shared_bytes: i64,
            cooperative: bool,
        }
        let sizes = Fields {
            grid: self.0.grid,
            block: self.0.block,
            cluster: self.0.cluster,
            dynamic_shared_bytes: self.0.shared_bytes,
            cooperative: self.0.cooperative,
        };
        sizes.serialize(serializer)
    }
}

#[derive(Serialize)]
pub struct BrokenRule {
    pub code: &'static str,
    pub value: i64,
    pub limit: i64,
    pub message: String,
    pub reason: String,
    pub help: String,
}

#[derive(Serialize)]
pub struct OptIn {
    pub code: &'static str,
    pub reason: String,
    pub help: String,
}

#[derive(Serialize)]
pub struct Span {
    pub start: Instruction,
    pub end: Instruction,
    pub mark: Option<&'static str>,
    pub subtracted: bool,
    pub branches: bool,
    pub instructions: Vec<Instruction>,
}

#[derive(PartialEq, Serialize)]
pub struct Instruction {
    pub offset: u32,
    pub text: String,
    pub file: Option<String>,
    pub line: Option<u32>,
}

#[derive(Serialize)]
pub struct Warning {
    pub code: &'static str,
    /// An index into the kernel's spans.
    pub span: Option<usize>,
    pub certain: bool,
    pub message: String,
    pub reason: &'static str,
    pub help: &'static str,
    pub instructions: Vec<Instruction>,
}

impl Checked {
    pub fn new(
        symbol: &str,
        facts: &KernelFacts,
        launch: Option<Launch>,
        found: &sass::Report<'_>,
        speedup: Speedup,
        member: Option<String>,
    ) -> Self {
        Self {
            name: facts.name.clone(),
            symbol: symbol.into(),
            registers: facts.registers,
            static_shared_bytes: facts.static_shared_bytes,
            max_threads_per_block: facts.max_threads,
            required_block: facts.required_block,
            required_cluster: facts.required_cluster,
            launch,
            spans: found.spans.iter().map(span).collect(),
            warnings: found.findings.iter().map(warning).collect(),
            unfollowed: instructions(&found.unfollowed),
            member,
            speedup,
        }
    }

    pub fn errors(&self) -> usize {
        self.launch.as_ref().map_or(0, |launch| launch.errors.len())
    }
}

fn instruction(one: &sass::Instruction<'_>) -> Instruction {
    Instruction {
        offset: one.offset,
        text: one.text.into(),
        file: one.source.map(|source| source.file.into()),
        line: one.source.map(|source| source.line),
    }
}

fn instructions(all: &[&sass::Instruction<'_>]) -> Vec<Instruction> {
    all.iter().copied().map(instruction).collect()
}

fn span(span: &sass::Span<'_>) -> Span {
    Span {
        start: instruction(span.start),
        end: instruction(span.end),
        mark: span.mark.map(|mark| match mark {
            Mark::Issued => "issued",
            Mark::Arrived => "arrived",
            Mark::BlockFinished => "block_finished",
            Mark::ClusterFinished => "cluster_finished",
        }),
        subtracted: span.subtracted,
        branches: span.branches,
        instructions: instructions(&span.instructions),
    }
}

fn warning(finding: &sass::Finding<'_>) -> Warning {
    let span = finding.span.map_or(0, |index| index + 1);
    let (code, message, reason, help) = match finding.problem {
        Problem::EmptySpan => (
            "empty-span",
            format!("span {span} holds no work"),
            "the compiler has moved the work out of it, or dropped it because nothing uses its result",
            "store the result, and make the work depend on something that is read inside the span",
        ),
        Problem::LoadNotAwaited => (
            "load-not-awaited",
            format!(
                "span {span} ends before it uses the result of {}",
                counted(finding.instructions.len(), "load")
            ),
            "a warp waits for a value only where it is used, so this times the issue and not the latency",
            "use each value before the second clock read, or pass it to `span.arrived(...)`",
        ),
        Problem::BarrierInSpan => (
            "barrier-in-span",
            format!("span {span} holds a barrier or a fence"),
            "its time includes waiting for other threads, and for memory to be visible to them",
            "move the barrier out of the span; to time it on purpose, end with `span.block_finished()` or `span.cluster_finished()`",
        ),
        Problem::NoBarrierBeforeRemote => (
            "no-barrier-before-remote",
            "another block's shared memory is touched with no cluster barrier before".into(),
            "that block may not have started, or not have written its data",
            "call `cluster.sync()` first",
        ),
        Problem::NoBarrierBeforeExit => (
            "no-barrier-before-exit",
            "another block's shared memory is touched with no cluster barrier before the exit"
                .into(),
            "a block that exits takes its shared memory with it, while others may still be using it",
            "call `cluster.sync()` after the last access, in every block",
        ),
    };
    Warning {
        code,
        span: finding.span,
        certain: finding.certain,
        message,
        reason,
        help,
        instructions: instructions(&finding.instructions),
    }
}
