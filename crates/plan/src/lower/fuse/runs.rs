//! Collects runs: neighbouring launches of which any can be in one kernel with any other.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::Fuser;
use crate::fusion::build::ArgKey;
use crate::fusion::geometry::Geometry;
use crate::fusion::prover::AnalysedLaunch;
use crate::fusion::transfers::Reshapable;
use crate::fusion::{FusedStep, MOST_CALLS};
use crate::ids::OriginId;
use crate::ir::{Item, Op, Task};
use crate::program::Span;
use crate::reason::{NoVariant, NotFused};
use crate::step::{Launch, LaunchSource, Shape};
use crate::target::KernelId;

/// Two launches with one key do the same.
type LaunchKey = (KernelId, Shape, Vec<ArgKey>, Vec<(Span, bool)>);

#[derive(Default)]
pub(super) struct FusibleRun {
    pub entries: Vec<RunEntry>,
    geometry: Option<Geometry>,
    identities: FxHashMap<LaunchKey, usize>,
    /// In a run of many blocks: each different launch, and whether it has come more than once.
    different: Vec<(AnalysedLaunch, bool)>,
}

pub(super) struct RunEntry {
    /// What it is if it is not fused.
    pub item: Item,
    pub origin: OriginId,
    pub steps: Vec<FusedStep>,
    pub geometry: Geometry,
    /// Entries that do the same have the same number. A region has none.
    pub identity: Option<usize>,
}

impl RunEntry {
    pub fn is_region(&self) -> bool {
        self.identity.is_none()
    }
}

/// An item that does not join a run, and the reason if it is work that might have.
type Refused = (Item, Option<NotFused>);

impl FusibleRun {
    pub fn last_origin(&self) -> Option<OriginId> {
        Some(self.entries.last()?.origin)
    }

    fn joined(&self, geometry: &Geometry) -> Result<Geometry, NotFused> {
        match &self.geometry {
            Some(own) => own.join(geometry).ok_or(NotFused::OtherShape),
            None => Ok(geometry.clone()),
        }
    }
}

fn device_op(item: &Item) -> Option<(OriginId, &Op)> {
    match item {
        Item::Task(origin, Task::Device(op)) => Some((*origin, op)),
        _ => None,
    }
}

impl Fuser<'_> {
    /// The launches that would do a copy or a fill.
    fn reshapable(&self, op: &Op) -> Vec<Reshapable> {
        let layout = self.cx.layout;
        match op {
            Op::TransferKernel(it) | Op::TransferNode(it) => {
                Reshapable::all(layout, &self.facts.own_kernels, it)
            }
            Op::Launch(launch) => Vec::from_iter(Reshapable::of_lifted(layout, launch)),
            _ => Vec::new(),
        }
    }

    /// Adds an item to a run that has begun.
    pub(super) fn extend(&mut self, run: &mut FusibleRun, item: Item) -> Result<(), Box<Refused>> {
        let (Some(geometry), Some((origin, op))) = (&run.geometry, device_op(&item)) else {
            return Err((item, None).into());
        };
        let (ways, shape) = (self.reshapable(op), geometry.shape());
        let launches = match op {
            Op::Launch(launch) if ways.is_empty() => vec![launch.clone()],
            Op::Captured(_) | Op::ChildGraph(_) => {
                let why = NotFused::NoVariant(origin, NoVariant::NoPtx);
                return Err((item, Some(why)).into());
            }
            _ => Vec::from_iter(
                ways.iter()
                    .flat_map(|it| it.beside(self.cx.layout, &shape))
                    .map(Arc::new),
            ),
        };
        self.add_any(run, item, origin, launches)
    }

    /// Begins a run with an item, or gives that back. A copy or a fill takes the shape of what follows
    /// it, if the two can then be fused.
    pub(super) fn begin(
        &mut self,
        run: &mut FusibleRun,
        item: Item,
        next: Option<&Item>,
    ) -> Option<Item> {
        let Some((origin, op)) = device_op(&item) else {
            return Some(item);
        };
        let (layout, ways) = (self.cx.layout, self.reshapable(op));
        let mut launches = Vec::new();
        if let Some((following, Op::Launch(next))) = next.and_then(device_op)
            && Geometry::of(self.cx, following, next).is_ok_and(|it| !it.is_one_block())
            && let Ok(next) = self.prover.analyse(following, next)
        {
            let shaped = ways
                .iter()
                .flat_map(|it| it.beside(layout, &next.launch.shape));
            launches.extend(shaped.map(Arc::new).find(|launch| {
                let own = self.prover.analyse(origin, launch);
                own.and_then(|own| self.prover.check_pair(&own, &next))
                    .is_ok()
            }));
        }
        launches.extend(
            ways.iter()
                .find_map(|it| it.in_one_block(layout))
                .map(Arc::new),
        );
        if let (Op::Launch(launch), true) = (op, ways.is_empty()) {
            launches.push(launch.clone());
        }
        let (item, why) = *self.add_any(run, item, origin, launches).err()?;
        if let (Some((following, Op::Launch(_))), Some(why)) = (next.and_then(device_op), why) {
            self.note_obstacle([origin, following], why);
        }
        Some(item)
    }

    /// Adds an item as the first of these launches that the run can take.
    fn add_any(
        &mut self,
        run: &mut FusibleRun,
        item: Item,
        origin: OriginId,
        launches: Vec<Arc<Launch<Span>>>,
    ) -> Result<(), Box<Refused>> {
        let mut first_obstacle = None;
        for launch in launches {
            let admitted = match &launch.source {
                LaunchSource::Fused(group) => run.joined(&group.geometry).map(|joined| {
                    run.geometry = Some(joined);
                    (group.steps.clone(), group.geometry.clone(), None)
                }),
                _ => self
                    .admit(run, origin, &launch)
                    .map(|(geometry, identity)| {
                        (
                            vec![FusedStep::Launch(origin, launch.clone())],
                            geometry,
                            Some(identity),
                        )
                    }),
            };
            match admitted {
                Ok((steps, geometry, identity)) => {
                    run.entries.push(RunEntry {
                        item,
                        origin,
                        steps,
                        geometry,
                        identity,
                    });
                    return Ok(());
                }
                Err(why) => first_obstacle = first_obstacle.or(Some(why)),
            }
        }
        Err((
            item,
            first_obstacle.filter(|why| *why != NotFused::TooLarge),
        )
            .into())
    }

    /// Checks a launch against all that are in a run, and counts it among them.
    fn admit(
        &mut self,
        run: &mut FusibleRun,
        origin: OriginId,
        launch: &Arc<Launch<Span>>,
    ) -> Result<(Geometry, usize), NotFused> {
        let geometry = Geometry::of(self.cx, origin, launch)?;
        let joined = run.joined(&geometry)?;
        let accesses = launch.operands().accesses();
        let key = (
            KernelId::of(&launch.kernel),
            launch.shape.clone(),
            launch.args.iter().map(ArgKey::of).collect(),
            accesses
                .map(|it| (it.at.clone(), it.mode.writes()))
                .collect(),
        );
        let known = run.identities.get(&key).copied();
        match known {
            Some(_) if joined.is_one_block() => {}
            None if joined.is_one_block() => drop(self.prover.analyse(origin, launch)?),
            Some(identity) => {
                let (own, has_repeated) = &mut run.different[identity];
                if !*has_repeated {
                    self.prover.check_pair(own, own)?;
                    *has_repeated = true;
                }
            }
            None if run.different.len() as u64 == MOST_CALLS => return Err(NotFused::TooLarge),
            None => {
                let own = self.prover.analyse(origin, launch)?;
                let mut latest_first = run.different.iter().rev();
                latest_first.try_for_each(|(other, _)| self.prover.check_pair(other, &own))?;
                run.different.push((own, false));
            }
        }
        let identity = known.unwrap_or(run.identities.len());
        run.identities.insert(key, identity);
        run.geometry = Some(joined);
        Ok((geometry, identity))
    }
}
