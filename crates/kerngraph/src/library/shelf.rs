//! An executable's pieces: those that its plan needs now, and recent ones.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use kerngraph_driver as driver;
use kerngraph_plan::Plan;
use kerngraph_plan::library::{Form, Forms, Seat};
use kerngraph_plan::program::{OriginId, Span};
use kerngraph_plan::step::Step;

use super::lane::Lane;
use super::piece::Piece;
use super::record::Recorder;
use super::{Origin, Request};
use crate::device::ledger::Claim;
use crate::error::{Error, ErrorKind, Result};
use crate::exec::inputs::Inputs;
use crate::exec::resolve::{Input, Resolved};
use crate::{Device, Stream};

/// Besides those in use, the shelf keeps up to this many pieces for each that is, and this much
/// hoisted memory in all.
const SPARE_PIECES: usize = 16;
const SPARE_BYTES: u64 = 256 << 20;

/// A closure, by its address, and what it is given.
type Key = (usize, Resolved);

#[derive(Debug, Default)]
pub(crate) struct Shelf {
    /// With the number of the last gathering that needed each.
    recent: HashMap<Key, (Arc<Piece>, u64)>,
    gatherings: u64,
    lanes: BTreeMap<u64, Arc<Lane>>,
    /// What the planner is told of each step. A seat only ever gets stricter.
    pub forms: Forms,
    /// How often the forms have changed, and how often they had when the plan was made.
    pub edition: u64,
    pub planned: u64,
    /// The inputs on which some piece depends.
    inputs: HashSet<Input>,
}

/// What each library step of one plan runs, by the step's address.
#[derive(Clone, Debug, Default)]
pub(crate) struct Pieces(HashMap<usize, Use>);

#[derive(Clone, Debug)]
pub(crate) struct Use {
    origin: OriginId,
    /// `None` for an eager step.
    pub piece: Option<Arc<Piece>>,
    pub lane: Arc<Lane>,
}

impl Pieces {
    pub fn get(&self, step: &Arc<Step<Span>>) -> &Use {
        &self.0[&Arc::as_ptr(step).addr()]
    }
}

impl Shelf {
    pub fn depends_on(&self, changed: &[Input]) -> bool {
        changed.iter().any(|input| self.inputs.contains(input))
    }

    /// Whether the plan was made for other forms.
    pub fn is_stale(&self) -> bool {
        self.edition != self.planned
    }

    /// Captures what a plan needs and the shelf lacks, which may change the forms.
    pub fn gather(
        &mut self,
        device: &Device,
        context: &driver::Context,
        plan: &Plan,
        inputs: &Inputs,
        behind: Option<&Stream>,
    ) -> Result<Pieces> {
        let resolver = &inputs.resolver();
        let mut requests = BTreeMap::new();
        plan.each_library_step(&mut |origin, step| {
            requests
                .entry((origin, Arc::as_ptr(step).addr()))
                .or_insert_with(|| Request::new(resolver, origin, step));
            self.inputs.extend(resolver.take_seen());
        });
        let (mut missing, mut asked) = (BTreeMap::<u64, Vec<&Request<'_>>>::new(), HashSet::new());
        for request in requests.values() {
            let (options, lane) = (&request.call.options, request.call.options.lane_id());
            if let Entry::Vacant(entry) = self.lanes.entry(lane) {
                entry.insert(Lane::of(device, context, lane)?);
            }
            let captured = matches!(request.call.origin, Origin::Closure(_)) && !options.eager;
            if captured && !self.recent.contains_key(&key(request)) && asked.insert(key(request)) {
                missing.entry(lane).or_default().push(request);
            }
        }
        self.gatherings += 1;
        self.capture(device, context, inputs, &missing, behind)?;

        let (mut pieces, mut changed) = (Pieces::default(), false);
        let mut described = HashSet::new();
        for (&(origin, step), request) in &requests {
            let piece = match &request.call.origin {
                Origin::Imported(piece) => Some(piece.clone()),
                Origin::Closure(_) => self.recent.get_mut(&key(request)).map(|(piece, needed)| {
                    *needed = self.gatherings;
                    piece.clone()
                }),
            };
            if let Some(piece) = &piece {
                let first = described.insert(origin);
                let parts = (first && resolver.layout.passes.profile).then(|| piece.names());
                changed |= self.forms.learn(
                    origin,
                    &piece.seat,
                    piece.items.as_ref().map_or(1, Vec::len),
                    piece.depth(),
                    parts,
                );
            }
            let lane = self.lanes[&request.call.options.lane_id()].clone();
            pieces.0.insert(
                step,
                Use {
                    origin,
                    piece,
                    lane,
                },
            );
        }
        self.edition += u64::from(changed);
        Ok(pieces)
    }

    fn capture(
        &mut self,
        device: &Device,
        context: &driver::Context,
        inputs: &Inputs,
        missing: &BTreeMap<u64, Vec<&Request<'_>>>,
        behind: Option<&Stream>,
    ) -> Result<()> {
        let warms_up = missing
            .values()
            .flatten()
            .any(|request| request.call.options.warm_up);
        let uses = inputs
            .uses
            .iter()
            .map(|(memory, writes)| (&**memory, *writes));
        // Another library may have queued work there on the memory that a warm-up saves and restores.
        behind
            .filter(|_| warms_up)
            .map_or(Ok(()), Stream::synchronize)?;
        let claim = warms_up.then(|| Claim::new(None, true, uses)).transpose()?;
        claim.iter().try_for_each(Claim::wait_on_host)?;
        let mut errors = Vec::new();
        for (lane, requests) in missing {
            let recorder = Recorder {
                device,
                context,
                lane: &self.lanes[lane],
                hoist: requests[0].resolver.layout.passes.hoist_allocations,
            };
            for (request, piece) in requests.iter().zip(recorder.record(requests)) {
                match piece {
                    Ok(piece) => drop(
                        self.recent
                            .insert(key(request), (Arc::new(piece), self.gatherings)),
                    ),
                    Err(error) => errors.push(error),
                }
            }
        }
        errors.into_iter().reduce(Error::and).map_or(Ok(()), Err)
    }

    /// After the driver has refused a plan, learns what the next must do without, or gives the error
    /// back. Only an executable's `first` plan gives up conditional nodes.
    pub fn give_way(
        &mut self,
        error: Error,
        context: &driver::Context,
        pieces: &Pieces,
        first: Option<&Plan>,
    ) -> Result<()> {
        let learnt = self.confine(context, pieces)
            || first.is_some_and(|plan| self.forgo_conditionals(plan, &error));
        if learnt { Ok(()) } else { Err(error) }
    }

    /// Keeps the pieces that the driver does not take in a conditional node out of them. Returns
    /// whether there were any.
    fn confine(&mut self, context: &driver::Context, pieces: &Pieces) -> bool {
        let mut changed = false;
        for Use { origin, piece, .. } in pieces.0.values() {
            let free = |form: &Form| form.seat == Seat::Anywhere;
            if let Some(piece) = piece
                && self.forms.get(*origin).is_some_and(free)
                && let Err(error @ driver::Error::Call { .. }) = piece.try_in_conditional(context)
            {
                let why = error.to_string().replace('\n', "; ");
                let seat = Seat::Outermost(format!("the driver refuses it there ({why})"));
                changed |= self.forms.learn(*origin, &seat, 0, piece.depth(), None);
            }
        }
        self.edition += u64::from(changed);
        changed
    }

    /// Has the host drive what conditional nodes did. Returns whether there were any.
    ///
    /// A body takes no kernel that launches kernels, and no cooperative one under MPS.
    fn forgo_conditionals(&mut self, plan: &Plan, error: &Error) -> bool {
        let mut nodes = plan.segments.iter().flat_map(|segment| &segment.nodes);
        let helps = matches!(error.kind(), ErrorKind::Driver | ErrorKind::Compile)
            && nodes.any(|node| !node.bodies().is_empty());
        if helps {
            tracing::warn!(%error, "the plan cannot be built with conditional nodes");
            self.forms.refusal = Some(error.headline().replace('\n', "; "));
            self.edition += 1;
        }
        helps
    }

    /// Drops the pieces that were needed longest ago, down to the budget. The graphs are up to date.
    pub fn tidy(&mut self) -> Result<()> {
        let spare = |(piece, needed): &(Arc<Piece>, u64)| *needed < self.gatherings && !piece.leaks;
        let in_use = self
            .recent
            .values()
            .filter(|(_, needed)| *needed == self.gatherings)
            .count();
        let mut by_age: Vec<_> = self
            .recent
            .iter()
            .filter(|(_, entry)| spare(entry))
            .collect();
        by_age.sort_by_key(|(_, (_, needed))| std::cmp::Reverse(*needed));
        let (mut bytes, mut counted) = (0, HashSet::new());
        let mut fits = |(at, (_, (piece, _))): &(usize, (_, &(Arc<Piece>, u64)))| {
            bytes += if counted.insert(Arc::as_ptr(&piece.source)) {
                piece.source.bytes
            } else {
                0
            };
            *at < SPARE_PIECES * in_use && bytes <= SPARE_BYTES
        };
        let excess = by_age
            .into_iter()
            .enumerate()
            .skip_while(|entry| fits(entry));
        let excess: Vec<Key> = excess.map(|(_, (key, _))| key.clone()).collect();
        if !excess.is_empty() {
            // A run that is still in flight may use one.
            self.lanes.values().try_for_each(|lane| lane.wait())?;
        }
        excess.iter().for_each(|key| drop(self.recent.remove(key)));
        Ok(())
    }
}

fn key(request: &Request<'_>) -> Key {
    (Arc::as_ptr(&request.call).addr(), request.args.clone())
}
