//! Graph allocations that are never freed, and executables that pile up.

use std::collections::BTreeMap;

use kerngraph_plan::diagnostic::counted;
use rustc_hash::FxHashMap;

use super::executables::Step;
use super::{Failure, Found, Site};
use crate::finding::{Certainty, Code};
use crate::record::{Handle, Work};

/// So many abandoned executables from one call are a pile.
const PILE: usize = 32;

#[derive(Debug)]
struct Live {
    exec: Handle,
    bytes: u64,
    made: Option<Site>,
    launch: Site,
    /// Its graph has been launched again since.
    in_the_way: bool,
    reported: bool,
}

/// What launches have allocated, by address.
#[derive(Debug, Default)]
pub struct Allocations(BTreeMap<u64, Live>);

impl Allocations {
    pub fn freed(&mut self, address: u64) {
        self.0.remove(&address);
    }

    pub fn launched(&mut self, exec: Handle, steps: &[&Step], frees_on_launch: bool, site: &Site) {
        for step in steps {
            match step.work {
                Work::Free { address } => self.freed(address),
                Work::Allocation { address, bytes } if !frees_on_launch => {
                    let live = self
                        .0
                        .entry(address)
                        .and_modify(|live| live.in_the_way = true);
                    live.or_insert_with(|| Live {
                        exec,
                        bytes,
                        made: step.made.clone(),
                        launch: site.clone(),
                        in_the_way: false,
                        reported: false,
                    });
                }
                _ => {}
            }
        }
    }

    pub fn launch_failed(&mut self, exec: Handle, failure: &Failure) -> Option<Found> {
        let mut cause = None;
        for live in self.0.values_mut().filter(|live| live.exec == exec) {
            // What this launch was to allocate, it has not.
            live.reported = true;
            cause = cause.or(live.in_the_way.then_some(&*live));
        }
        let live = cause?;
        let size = counted(live.bytes, "byte");
        let message = format!(
            "the graph cannot be launched again, because its allocation of {size} is not freed"
        );
        let site = live.made.as_ref().unwrap_or(&failure.site);
        let finding = Found::error(Code::AllocationNotFreed, site, message)
            .related(&live.launch, "this launch allocated it")
            .related(&failure.site, "and this one was refused");
        Some(failure.quote(finding).help(
            "free it inside the graph, or between launches with cudaFreeAsync; or instantiate with \
             cudaGraphInstantiateFlagAutoFreeOnLaunch",
        ))
    }

    /// An executable is destroyed. Its handle may now be given to another.
    pub fn outlive(
        &mut self,
        exec: Handle,
        instantiated: &Site,
        destroyed: &Site,
    ) -> Option<Found> {
        let mut first = None;
        for live in self.0.values_mut().filter(|live| live.exec == exec) {
            live.exec = 0;
            first = first.or((!live.reported).then_some(&*live));
        }
        let live = first?;
        let size = counted(live.bytes, "byte");
        let message =
            format!("an executable is destroyed before its allocation of {size} is freed");
        let site = destroyed.known().unwrap_or(instantiated);
        let finding = Found::warning(Code::AllocationOutlivesExecutable, site, message)
            .related(live.made.as_ref(), "the allocation was added here")
            .related(&live.launch, "this launch allocated it")
            .hint(
                Certainty::Possible,
                "CUDA allows it, but driver 580 has then given the same memory to a later graph",
            );
        Some(finding.help("free the allocation first, and then destroy the executable"))
    }

    pub fn never_freed(&self) -> impl Iterator<Item = Found> {
        let mut leaked: Vec<_> = self.0.values().filter(|live| !live.reported).collect();
        leaked.sort_by_key(|live| live.launch.time);
        leaked.into_iter().map(|live| {
            let size = counted(live.bytes, "byte");
            let message = format!("a graph's allocation of {size} is never freed");
            let site = live.made.as_ref().unwrap_or(&live.launch);
            Found::warning(Code::AllocationNotFreed, site, message)
                .related(&live.launch, "this launch allocated it")
                .note("destroying the graph or its executable does not free it")
                .help("free it with cudaFreeAsync, inside the capture or after the launch")
        })
    }
}

#[derive(Debug)]
pub struct Usage {
    pub made: Site,
    launched: bool,
    /// It was launched after its call had made a later one, as those in a cache are.
    kept_in_use: bool,
}

/// For each stack that instantiates, the time when it last did.
#[derive(Debug, Default)]
pub struct Pile(FxHashMap<u64, u64>);

impl Pile {
    pub fn made(&mut self, site: &Site) -> Usage {
        self.0.insert(site.stack, site.time);
        Usage {
            made: site.clone(),
            launched: false,
            kept_in_use: false,
        }
    }

    pub fn launched(&self, usage: &mut Usage) {
        usage.launched = true;
        usage.kept_in_use |= self.0.get(&usage.made.stack) != Some(&usage.made.time);
    }

    /// Of the executables that were never destroyed.
    pub fn findings<'a>(live: impl Iterator<Item = &'a Usage>) -> Vec<Found> {
        let mut by_stack = BTreeMap::<_, Vec<_>>::new();
        for usage in live {
            by_stack.entry(usage.made.stack).or_default().push(usage);
        }
        let piles = by_stack.values().filter(|all| {
            let used_once = all.iter().filter(|usage| usage.launched).count();
            used_once >= PILE && !all.iter().any(|usage| usage.kept_in_use)
        });
        piles
            .map(|all| {
                let message = format!(
                    "{} executable graphs were made here, and none was destroyed or used after \
                     the next was made",
                    all.len()
                );
                Found::warning(Code::ExecutablesPileUp, &all[0].made, message)
                    .unsure(
                        Certainty::Likely,
                        "they may be a cache that this run never hit",
                    )
                    .help(
                        "each holds host and device memory: call cudaGraphExecDestroy, or keep \
                         one and change it with cudaGraphExecUpdate",
                    )
            })
            .collect()
    }
}
