//! Running a stepwise plan, in which each segment is one node, so that an error can name its step.

mod writes;

use std::collections::HashMap;

use kerngraph_plan::Plan;
use kerngraph_plan::diagnostic::Diagnostic;
use kerngraph_plan::ids::{OriginId, SegmentId};
use kerngraph_plan::ir::CaptureUse;
use kerngraph_plan::ir::{Helper, Op};
use kerngraph_plan::program::{RootKind, Span};
use kerngraph_plan::step::{Mode, Operands};

use self::writes::Snapshot;
use super::backend::SegmentQueue;
use crate::args::resolve::Resolver;
use crate::{Device, Error, ErrorKind, Result};

/// A queue that waits for each step, and can check what it has written.
pub(super) struct StepwiseQueue<'a> {
    queue: &'a mut dyn SegmentQueue,
    plan: &'a Plan,
    resolver: &'a Resolver<'a>,
    /// The device, if writes are checked.
    checked: Option<&'a Device>,
    /// How many trips each loop that is running has begun.
    trips: HashMap<OriginId, u64>,
}

impl<'a> StepwiseQueue<'a> {
    /// It waits for earlier work, whose faults are no step's.
    pub fn new(
        queue: &'a mut dyn SegmentQueue,
        plan: &'a Plan,
        resolver: &'a Resolver<'a>,
        checked: Option<&'a Device>,
    ) -> Result<Self> {
        queue.finish()?;
        let trips = HashMap::new();
        Ok(Self {
            queue,
            plan,
            resolver,
            checked,
            trips,
        })
    }

    fn step(
        &mut self,
        origin: OriginId,
        step: Option<Operands<'_, Span>>,
        is_users_code: bool,
        start: impl FnOnce(&mut dyn SegmentQueue) -> Result<()>,
    ) -> Result<()> {
        // Our own copies and fills have been checked beforehand.
        let step = step.as_ref();
        let checked = self.checked.zip(step).filter(|_| is_users_code);
        let before = checked.map(|(device, step)| Snapshot::take(device, self.resolver, step));
        let before = before.transpose()?;
        let label = self.resolver.layout.label(origin);
        if let Err(error) = start(self.queue).and_then(|()| self.queue.finish()) {
            return Err(match error.kind() {
                ErrorKind::Driver => {
                    // What follows the cause is advice on finding the step.
                    let cause = error
                        .headline()
                        .split([';', '\n'])
                        .next()
                        .unwrap_or_default();
                    let fault = Diagnostic::new(
                        format!("step `{label}` faulted: {cause}"),
                        "check its indices against these ranges; after a fault this process cannot use the GPU again",
                    );
                    self.blame(ErrorKind::Driver, origin, step, fault)
                }
                _ => error.noting(self.trips_around(origin)),
            });
        }
        let Some(change) = before.map_or(Ok(None), Snapshot::first_change)? else {
            return Ok(());
        };
        let fault = Diagnostic::new(
            format!(
                "step `{label}` changed {}, which it does not declare as written",
                change.place
            ),
            "mend its indices, or declare the range as written",
        );
        Err(self.blame(ErrorKind::Graph, origin, step, fault.note(change.details)))
    }

    fn blame(
        &self,
        kind: ErrorKind,
        origin: OriginId,
        step: Option<&Operands<'_, Span>>,
        fault: Diagnostic,
    ) -> Error {
        let layout = self.resolver.layout;
        let accesses = step.into_iter().flat_map(Operands::accesses);
        let buffers = accesses.filter_map(|access| {
            let root = layout.root(access.at.root);
            let verb = match (&root.kind, access.mode) {
                (RootKind::Token | RootKind::Own, _) => return None,
                (_, Mode::Read | Mode::Carry) => "reads",
                (_, Mode::Write) => "writes",
                (_, Mode::Update) => "updates",
            };
            let (start, at) = (
                self.resolver.count(&access.at.offset),
                self.resolver.place(&access.at),
            );
            let (end, name, address) = (start + at.bytes as u64, &root.name, at.address);
            Some(format!(
                "it {verb} bytes {start}..{end} of `{name}`, at {address:#x}"
            ))
        });
        Error::of_step(kind, layout, origin, fault).noting(self.trips_around(origin).chain(buffers))
    }

    /// A note for each loop around a step, innermost first.
    fn trips_around(&self, origin: OriginId) -> impl Iterator<Item = String> {
        let layout = self.resolver.layout;
        let parent = |&at: &OriginId| layout.origins[at].parent;
        std::iter::successors(parent(&origin), parent).filter_map(|at| {
            let trip = self.trips.get(&at)? - 1;
            Some(format!(
                "in trip {trip} of `{}`, counting from 0",
                layout.label(at)
            ))
        })
    }
}

impl SegmentQueue for StepwiseQueue<'_> {
    fn launch(&mut self, segment: SegmentId) -> Result<()> {
        // The segment is one node, or the nodes of one capture.
        let node = &self.plan.segments[segment].parts[0][0];
        match node.op.helper() {
            Some(Helper::Trip { begins: true }) => *self.trips.entry(node.origin).or_default() += 1,
            Some(Helper::Trip { begins: false }) => drop(self.trips.remove(&node.origin)),
            _ => {
                let is_users_code = matches!(node.op, Op::Launch(_)) || node.op.capture().is_some();
                self.step(node.origin, node.op.operands(), is_users_code, |queue| {
                    queue.launch(segment)
                })?;
            }
        }
        Ok(())
    }

    fn library(&mut self, origin: OriginId, capture: &CaptureUse) -> Result<()> {
        self.step(origin, Some(capture.step.operands()), true, |queue| {
            queue.library(origin, capture)
        })
    }

    /// All that was launched has been waited for.
    fn wait(&mut self, _: SegmentId, _: bool) -> Result<()> {
        Ok(())
    }

    fn finish(&mut self) -> Result<()> {
        Ok(())
    }
}
