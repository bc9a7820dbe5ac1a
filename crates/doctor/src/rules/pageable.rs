//! Graphs that copy from pageable host memory, which may be gone by the time of a launch.

use rustc_hash::FxHashMap;

use super::executables::Step;
use super::{Found, Site};
use crate::finding::{Certainty, Code};
use crate::record::{Space, Work};

#[derive(Debug)]
struct Loss {
    time: u64,
    /// For a local variable, the stack of the call that made its node. Otherwise it is 0.
    stack: u64,
}

#[derive(Debug, Default)]
pub struct Sources {
    lost: FxHashMap<u64, Loss>,
    pub changes: u64,
}

impl Sources {
    pub fn lost(&mut self, address: u64, stack: u64, site: &Site) {
        let time = site.time;
        self.changes += 1;
        self.lost.insert(address, Loss { time, stack });
    }

    /// A source that is still there gets a note at the `first` launch only.
    pub fn check(&self, launch: &Site, step: &Step, first: bool) -> Option<Found> {
        let from = match step.work {
            Work::Copy { from, .. } if from.space == Space::Pageable => from.address,
            _ => return None,
        };
        let made = step.made.as_ref();
        let loss = self.lost.get(&from).filter(|loss| {
            made.is_some_and(|made| made.time < loss.time && [0, made.stack].contains(&loss.stack))
        });
        let source = match loss {
            Some(Loss { stack: 0, .. }) => "host memory that has been freed",
            Some(_) => "a local variable of a function that has returned",
            None if first => "pageable host memory",
            None => return None,
        };
        let finding = Found::warning(
            Code::PageableCopy,
            launch,
            format!("this graph copies from {source}"),
        )
        .about(made.map_or(0, |made| made.stack).to_string())
        .related(made, "the copy was added here")
        .note("the graph holds the address, not the data: each launch reads what is there by then")
        .help(
            "copy from memory that is pinned (cudaMallocHost) and outlives the graph, or pass \
                 a small value as a kernel argument",
        );
        Some(match loss {
            Some(_) => finding,
            None => finding.hint(
                Certainty::Possible,
                "it is right if the memory outlives the graph, and most calls of free() are not seen",
            ),
        })
    }
}
