//! What the doctor and the profiler both know of a watched process: who it is, and its stacks.

use std::rc::Rc;

use rustc_hash::FxHashMap;

use crate::record::{RawStack, What};
use crate::stack::{Frame, file_name};
use crate::symbols::Symbols;

#[derive(Debug, Default)]
pub struct Process {
    pub pid: u32,
    program: String,
    pub attached: bool,
    taken: bool,
    unusable: Vec<String>,
    stacks: FxHashMap<u64, RawStack>,
    resolved: FxHashMap<u64, Rc<[Frame]>>,
    ranges: FxHashMap<u64, Vec<String>>,
}

impl Process {
    /// Takes a record that is about the process itself, and gives any other back.
    pub fn take(&mut self, what: What) -> Option<What> {
        match what {
            What::Started { pid, program } => (self.pid, self.program) = (pid, program),
            What::CuptiTaken => self.taken = true,
            What::CuptiUnusable { why } => self.unusable.push(why),
            What::Stack(mut stack) => {
                if !stack.ranges.is_empty() {
                    self.ranges
                        .insert(stack.id, std::mem::take(&mut stack.ranges));
                }
                self.stacks.insert(stack.id, stack);
            }
            what => {
                self.attached |= matches!(what, What::Attached { .. });
                return Some(what);
            }
        }
        None
    }

    pub fn frames(&mut self, stack: u64, symbols: &mut Symbols) -> Rc<[Frame]> {
        if let Some(raw) = self.stacks.remove(&stack) {
            let resolve = || symbols.frames(&raw, &self.program).into();
            self.resolved.entry(stack).or_insert_with(resolve);
        }
        self.resolved.get(&stack).cloned().unwrap_or_default()
    }

    /// The NVTX ranges that were open at a stack, outermost first.
    pub fn ranges(&self, stack: u64) -> &[String] {
        self.ranges.get(&stack).map_or(&[], Vec::as_slice)
    }

    pub fn name(&self) -> String {
        format!("process {} ({})", self.pid, file_name(&self.program))
    }

    pub fn why_unwatched(&self) -> String {
        let who = self.name();
        if self.taken {
            return format!(
                "another tool holds CUPTI in {who}, and there is room for only one: run without \
                 the profiler or debugger"
            );
        }
        let tried = match self.unusable.as_slice() {
            [] => String::new(),
            reasons => format!(" ({})", reasons.join("; ")),
        };
        format!(
            "{who} found no CUPTI that works with this driver{tried}: install the CUDA toolkit or \
             NVIDIA's CUPTI wheel, or set KERNGRAPH_CUPTI to libcupti.so"
        )
    }
}
