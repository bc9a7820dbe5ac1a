//! Work that ran once while a graph was being made, and is not in it.

use std::collections::VecDeque;

use rustc_hash::{FxHashMap, FxHashSet};

use super::executables::Step;
use super::memory::Memory;
use super::ranges::Use;
use super::{Found, Site};
use crate::advice::NOT_A_KERNEL;
use crate::finding::{Certainty, Code};
use crate::record::{Kind, Work};

const MOST_LAUNCHES: usize = 256;

/// A thread of the capture that `began` has queued `work` on a stream outside it.
pub fn of_capture(work: &Site, kind: Kind, began: &Site) -> Option<Found> {
    let (what, subject) = match kind {
        Kind::Kernel => ("kernel", ""),
        Kind::Copy => ("copy", NOT_A_KERNEL),
        Kind::Memset => ("memset", NOT_A_KERNEL),
        _ => return None,
    };
    let message = format!(
        "this {what} goes to a stream that is not captured, so it runs now and in no replay"
    );
    let finding = Found::warning(Code::WorkLeftOut, work, message)
        .about(subject)
        .related(began, "the capture began here")
        .hint(Certainty::Likely, "it may be meant to run only once")
        .help(
            "queue it on the stream that is captured: pass that to each launch and library \
             (cublasSetStream); a PyTorch extension gets it from at::cuda::getCurrentCUDAStream()",
        );
    Some(finding)
}

/// The latest kernels that were launched while nodes were being added by hand.
#[derive(Debug, Default)]
pub struct BetweenNodes(VecDeque<(Site, Work)>);

/// The tensors or allocations that work refers to, each known by the time when it was made.
fn buffers(work: &Work, memory: &Memory) -> Vec<u64> {
    let buffer = |used: Use| match memory.pools.blocks.at(used.address) {
        Some(block) => Some(block.made.time),
        None => Some(memory.allocations.at(used.address)?.made.time),
    };
    Use::all_in(work).into_iter().filter_map(buffer).collect()
}

impl BetweenNodes {
    pub fn ran(&mut self, work: Work, site: &Site) {
        if self.0.len() == MOST_LAUNCHES {
            self.0.pop_front();
        }
        self.0.push_back((site.clone(), work));
    }

    /// The kernels that share buffers with both an earlier and a later node. One that only prepares
    /// a buffer for later nodes does not.
    pub fn check(&self, steps: &[&Step], memory: &Memory) -> Vec<Found> {
        if self.0.is_empty() {
            return Vec::new();
        }
        let mut users = FxHashMap::<u64, Vec<&Site>>::default();
        let mut names = FxHashSet::default();
        for step in steps {
            if let Work::Kernel(kernel) = &step.work {
                names.insert(&kernel.name);
            }
            if let Some(made) = step.made_by_hand() {
                for buffer in buffers(&step.work, memory) {
                    users.entry(buffer).or_default().push(made);
                }
            }
        }
        let left_out = |(ran, work): &(Site, Work)| {
            if matches!(work, Work::Kernel(kernel) if names.contains(&kernel.name)) {
                return None;
            }
            let buffers = buffers(work, memory);
            let nodes = || {
                buffers
                    .iter()
                    .filter_map(|buffer| users.get(buffer))
                    .flatten()
            };
            let before = nodes().rfind(|made| made.time < ran.time)?;
            let after = nodes().find(|made| made.time > ran.time)?;
            let message = format!(
                "{} ran while a graph was built on the same buffers, and is not in it",
                work.words()
            );
            let finding = Found::warning(Code::WorkLeftOut, ran, message)
                .related(*before, "this node was added before it")
                .related(*after, "and this one after it")
                .hint(Certainty::Possible, "it may be meant to run only once");
            Some(finding.help("add a node for it between the two, or capture the whole sequence"))
        };
        self.0.iter().filter_map(left_out).collect()
    }
}
