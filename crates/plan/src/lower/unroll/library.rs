//! Writes out a library step: as its capture's nodes if that is [lifted](crate::lift), or else as one node.

use std::sync::Arc;

use super::Unroller;
use crate::capture::Placement;
use crate::ids::OriginId;
use crate::ir::{CaptureKey, CaptureUse, CapturedNode, Op, PlannedCapture, Task};
use crate::program::Span;
use crate::step::LibraryStep;

impl Unroller<'_> {
    pub(super) fn library_step(&mut self, origin: OriginId, step: Arc<LibraryStep<Span>>) {
        let (facts, starts) = (self.cx.facts, step.operands().accesses());
        let key = CaptureKey(
            origin,
            starts
                .map(|access| (access.at.root, access.at.hull.start))
                .collect(),
        );
        let (library, launches) = (facts.library(origin), self.cx.lifted(origin));
        let id = *self.capture_ids.entry(key).or_insert_with_key(|key| {
            self.captures.push(PlannedCapture {
                origin,
                step: step.clone(),
                key: key.clone(),
                library: library.cloned(),
                known: facts.capture(key).cloned(),
                is_lifted: launches.is_some(),
            })
        });
        let capture = CaptureUse { id, step };
        let is_standalone = capture.step.eager
            || library.is_some_and(|it| matches!(it.placement, Placement::Standalone(_)));
        let (Some(launches), Some(graph)) =
            (launches, library.and_then(|it| it.first.nodes.as_ref()))
        else {
            return match is_standalone {
                true => self.push(origin, Task::Standalone(capture)),
                false => self.push(origin, Op::ChildGraph(capture)),
            };
        };
        // A capture that has yet to be recorded is taken to be like the step's first one.
        let known = self.captures[id].known.clone();
        for (node, launch) in launches.iter_enumerated() {
            let op = match launch {
                Ok(launch) => {
                    let unwritten = known
                        .as_ref()
                        .and_then(|it| it.unwritten.as_ref()?.get(node));
                    let unwritten = unwritten.map_or(&[][..], |it| it);
                    Op::Launch(Arc::new(launch.lifted(
                        (id, node),
                        &capture.step,
                        unwritten,
                    )))
                }
                Err(_) => Op::Captured(Box::new(CapturedNode {
                    capture: capture.clone(),
                    node,
                    kind: graph.nodes[node].work.kind(),
                })),
            };
            self.push(origin, op);
        }
    }
}
