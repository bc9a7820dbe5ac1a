//! The fuse pass makes one kernel of neighbouring launches in which no block waits for another.
//!
//! It collects [runs] of launches of one shape that share no bytes between blocks, [rolls](roll) what
//! repeats in a run into loops, and cuts the run where the code would grow too large:
//!
//! ```text
//! scale<<<64, 256>>>(update x)
//! add<<<64, 256>>>(read x, update y)        fused<<<64, 256>>>: 2 × (scale, add)
//! scale<<<64, 256>>>(update x)         ->   smooth<<<64, 256>>>(read y, write z)
//! add<<<64, 256>>>(read x, update y)
//! smooth<<<64, 256>>>(read y, write z)
//! ```
//!
//! The copies of a counted loop's body are such a repeating run, so the loop moves inside the kernel. A
//! long loop keeps its rounds, between which it can be cancelled. The unroll pass has already put loops
//! and branches of one block into launches, which get their kernels here.
//!
//! A timer's mark is no launch, so nothing is fused across one.

mod roll;
mod runs;

use std::sync::Arc;

use index_vec::IndexSlice;
use rustc_hash::{FxHashMap, FxHashSet};

use self::runs::{FusibleRun, RunEntry};
use crate::fusion::build::{self, ArgKey, Built};
use crate::fusion::prover::Prover;
use crate::fusion::{FusedCode, FusedGroup, FusedStep, Fusion, FusionFacts};
use crate::ids::{CaptureId, OriginId};
use crate::ir::{Item, Op, PlannedCapture};
use crate::pass::Context;
use crate::program::Span;
use crate::reason::{Decisions, NotFused};
use crate::step::{Launch, LaunchSource};

/// The most different fused kernels of a plan. Each takes the driver tens of milliseconds to compile.
const MOST_KERNELS: usize = 48;
/// The most obstacles that a plan lists.
const MOST_OBSTACLES: usize = 64;

/// A group's code, its arguments, what else it touches, and its first step.
type GroupKey = (FusedCode, Vec<ArgKey>, Vec<Span>, OriginId);

struct Fuser<'a> {
    cx: Context<'a>,
    facts: &'a FusionFacts,
    prover: Prover<'a>,
    kernels: FxHashSet<FusedCode>,
    /// The copies of a loop's body share a group, so that it is proved again only once.
    groups: FxHashMap<GroupKey, Arc<FusedGroup>>,
    fusion: Fusion,
}

pub(super) fn fuse(
    cx: Context<'_>,
    decisions: &Decisions,
    captures: &IndexSlice<CaptureId, [PlannedCapture]>,
    tree: &mut Vec<Item>,
) -> Fusion {
    let Some(facts) = cx.fusion() else {
        return Fusion::default();
    };
    let mut fuser = Fuser {
        cx,
        facts,
        prover: Prover::new(cx.layout, &facts.inputs, captures),
        kernels: FxHashSet::default(),
        groups: FxHashMap::default(),
        fusion: Fusion::default(),
    };
    for (region, why) in &decisions.outside_kernels {
        fuser.note_obstacle([*region; 2], why.clone());
    }
    fuser.list(tree);
    fuser.fusion
}

impl Fuser<'_> {
    fn list(&mut self, items: &mut Vec<Item>) {
        let mut rest = std::mem::take(items).into_iter().peekable();
        let mut run = FusibleRun::default();
        while let Some(mut item) = rest.next() {
            match &mut item {
                Item::Guarded(_, scope) => self.list(&mut scope.body),
                Item::Region(_, region) => region.bodies.iter_mut().for_each(|it| self.list(it)),
                Item::Task(..) => {}
            }
            let Err(refused) = self.extend(&mut run, item) else {
                continue;
            };
            let (item, why) = *refused;
            if let (Some(last), Item::Task(origin, _), Some(why)) = (run.last_origin(), &item, why)
            {
                self.note_obstacle([last, *origin], why);
            }
            self.emit(std::mem::take(&mut run), items);
            items.extend(self.begin(&mut run, item, rest.peek()));
        }
        self.emit(run, items);
    }

    fn note_obstacle(&mut self, between: [OriginId; 2], why: NotFused) {
        let obstacles = &mut self.fusion.obstacles;
        if obstacles.len() < MOST_OBSTACLES && obstacles.iter().all(|(it, _)| *it != between) {
            obstacles.push((between, why));
        }
    }

    /// Adds the items of a run to `out`, fused as far as that succeeds.
    fn emit(&mut self, run: FusibleRun, out: &mut Vec<Item>) {
        let groups = roll::groups(self.cx.layout, &run.entries);
        let mut entries = run.entries.into_iter();
        for (steps, count) in groups {
            let entries = Vec::from_iter(entries.by_ref().take(count));
            if count == 1 && !entries[0].is_region() {
                out.extend(entries.into_iter().map(|entry| entry.item));
                continue;
            }
            let origins = [&entries[0], &entries[count - 1]].map(|entry| entry.origin);
            match self.fused(steps, &entries) {
                Ok(Some(launch)) => {
                    out.push(Item::Task(origins[0], Op::Launch(launch.into()).into()));
                    continue;
                }
                Ok(None) => {}
                Err(why) => {
                    for region in entries.iter().filter(|entry| entry.is_region()) {
                        (self.fusion.refused_regions).push((region.origin, why.clone()));
                    }
                    self.note_obstacle(origins, why);
                }
            }
            out.extend(entries.into_iter().map(|entry| entry.item));
        }
    }

    /// The launch that does these steps, or `None` if its kernel has yet to be compiled.
    fn fused(
        &mut self,
        steps: Vec<FusedStep>,
        entries: &[RunEntry],
    ) -> Result<Option<Launch<Span>>, NotFused> {
        let mut others = entries[1..].iter().map(|entry| &entry.geometry);
        let geometry = others.try_fold(entries[0].geometry.clone(), |all, it| all.join(it));
        let all_have_steps = entries.iter().all(|entry| !entry.steps.is_empty());
        let geometry = (geometry.filter(|_| all_have_steps)).ok_or(NotFused::OtherShape)?;
        let Built {
            code,
            args,
            indirect,
            proved_for,
        } = build::build(&mut self.prover, &steps, &geometry)?;

        let is_new = !self.kernels.contains(&code);
        if is_new && self.kernels.len() == MOST_KERNELS {
            return Err(NotFused::TooManyKernels);
        }
        self.kernels.extend(is_new.then(|| code.clone()));
        let Some(compiled) = self.facts.compiled(&code) else {
            self.fusion.wanted.extend(is_new.then_some(code));
            return Ok(None);
        };
        let (kernel, shape) = (compiled.clone()?, geometry.shape());
        let shared = u64::from(kernel.facts().static_shared_bytes)
            + self.cx.layout.max_value(&shape.shared_bytes) as u64;
        if shared > self.cx.layout.target.shared_bytes.into()
            || geometry.threads() > kernel.facts().max_threads
        {
            return Err(NotFused::TooLarge);
        }

        let mut launch = Launch {
            kernel,
            shape,
            args,
            indirect,
            source: LaunchSource::Written,
        };
        // The choose pass may have counted on a guard for what is in it.
        (self.cx.variant(&launch)).map_err(|why| NotFused::NoVariant(entries[0].origin, why))?;
        let arguments = launch.args.iter().map(ArgKey::of).collect();
        let indirect = launch.indirect.iter().map(|it| it.at.clone()).collect();
        let group = (self.groups).entry((code, arguments, indirect, entries[0].origin));
        let group = group.or_insert_with_key(|(code, ..)| {
            let group = Arc::new(FusedGroup {
                steps,
                geometry,
                code: Some(code.clone()),
                proved_for,
            });
            self.fusion.groups.push(group.clone());
            group
        });
        launch.source = LaunchSource::Fused(group.clone());
        Ok(Some(launch))
    }
}
