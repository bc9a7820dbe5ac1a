//! The CUDA executor.

pub mod builtins;
mod encode;
mod graph;
mod instantiate;

use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use kerngraph_driver::{self as driver, Stream};
use kerngraph_plan::program::{OriginId, Span, mailbox};
use kerngraph_plan::step::Step;
use std::sync::Arc;

use self::graph::Graphs;
use super::machine::Setup;
use super::resolve::{Input, Resolver};
use super::run::Watch;
use super::script::Queue;
use crate::device::{Device, Gpu};
use crate::error::{Ours, Result};
use crate::library::Request;
use crate::library::lane::Lane;
use crate::library::shelf::{Pieces, Use};

/// A signal never comes from a run that has faulted, so a wait asks the driver this often.
const FAULT_PERIOD: Duration = Duration::from_micros(500);

#[derive(Debug, Default)]
pub(super) struct Engine {
    /// `None` until every parameter and slot has been given something.
    graphs: Option<Graphs>,
    /// How many launches of signalling segments there have been.
    issued: u64,
    /// By segment: if it signals, the ticket of its latest launch.
    tickets: Vec<Option<u64>>,
}

/// An engine during one run.
pub(super) struct Launcher<'a> {
    pub engine: &'a mut Engine,
    pub device: &'a Device,
    pub resolver: &'a Resolver<'a>,
    /// A claim on the run's memory has ordered it.
    pub stream: &'a Stream,
    pub watch: &'a Watch<'a>,
}

impl Engine {
    pub fn is_built(&self) -> bool {
        self.graphs.is_some()
    }

    /// Builds the graphs anew. If that fails, the old ones stay.
    pub fn rebuild(
        &mut self,
        gpu: &Gpu,
        setup: &Setup,
        resolver: &Resolver<'_>,
        pieces: Pieces,
    ) -> Result<()> {
        self.graphs = Some(Graphs::build(gpu, setup, resolver, pieces)?);
        self.tickets = setup
            .plan
            .segments
            .iter()
            .map(|segment| segment.signals.then_some(0))
            .collect();
        Ok(())
    }

    /// Makes built graphs agree with inputs of which these have changed, and with new pieces if there
    /// are any.
    pub fn update(
        &mut self,
        gpu: &Gpu,
        setup: &Setup,
        resolver: &Resolver<'_>,
        changed: &[Input],
        pieces: Option<Pieces>,
    ) -> Result<()> {
        let Some(graphs) = &mut self.graphs else {
            return Ok(());
        };
        let patched = graphs
            .patch(gpu, setup, resolver, changed)?
            .map_err(|error| error.to_string());
        let Err(why) = patched.and_then(|()| {
            pieces
                .clone()
                .map_or(Ok(()), |pieces| graphs.regraft(pieces))
        }) else {
            return Ok(());
        };
        tracing::info!(
            why,
            graph = &*resolver.layout.name,
            "the driver refuses an update, so the graph is built again"
        );
        let pieces = pieces.unwrap_or_else(|| graphs.pieces.clone());
        self.rebuild(gpu, setup, resolver, pieces)
    }

    /// Adds the nodes of a built plan of at most one segment to a graph.
    pub fn assemble(
        &self,
        gpu: &Gpu,
        setup: &Setup,
        resolver: &Resolver<'_>,
        graph: &driver::Graph,
    ) -> Result<()> {
        self.graphs
            .iter()
            .try_for_each(|graphs| graphs.assemble(gpu, setup, resolver, graph))
    }
}

impl Queue for Launcher<'_> {
    fn library(&mut self, origin: OriginId, step: &Arc<Step<Span>>) -> Result<()> {
        let graphs = self
            .engine
            .graphs
            .as_ref()
            .expect("the graphs are built before a run");
        let Use { piece, lane, .. } = graphs.pieces.get(step);
        if let Some(piece) = piece {
            // SAFETY: as for a segment; and the shelf waits for the lane before it drops a piece.
            let launch = || unsafe { piece.launch(self.stream) }.ours();
            return Lane::in_turn(std::slice::from_ref(lane), self.stream, launch)
                .map_err(|error| error.at_step(self.resolver.layout, origin));
        }
        let (request, own) = (
            Request::new(self.resolver, origin, step),
            lane.stream(self.device),
        );
        let stream = request.call.options.stream.as_deref().unwrap_or(&own);
        let _turn = lane.lock();
        stream.accept(self.device)?;
        lane.detour(self.stream, stream.queue().unwrap_or(self.stream), || {
            request.enqueue(stream)
        })
    }

    fn launch(&mut self, segment: usize) -> Result<()> {
        let Engine {
            graphs,
            issued,
            tickets,
        } = &mut *self.engine;
        let graphs = graphs.as_ref().expect("the graphs are built before a run");
        Lane::in_turn(&graphs.lanes[segment], self.stream, || {
            for part in graphs.parts_of(segment) {
                // SAFETY: the run's claim keeps its memory alive and all other work off it, and the
                // executable, which holds the modules, waits for its runs before it goes.
                unsafe { part.launch(self.stream) }.ours()?;
            }
            // The device counts this launch whatever fails next. If the host fell behind, each
            // later wait would end one launch early.
            if let Some(ticket) = &mut tickets[segment] {
                *issued += 1;
                *ticket = *issued;
            }
            Ok(())
        })
    }

    /// Polling a word that the segment's last kernel writes is quicker than any wait of the driver's.
    fn wait(&mut self, segment: usize, behind: bool) -> Result<()> {
        let wanted = self.engine.tickets[segment]
            .unwrap_or(0)
            .saturating_sub(behind.into());
        let ticket = self.watch.tower().mailbox.counter(mailbox::TICKET);
        let mut asked = Instant::now();
        self.watch.poll_until(|| {
            if ticket.load(Ordering::Acquire) >= wanted {
                return Ok(true);
            }
            if asked.elapsed() < FAULT_PERIOD {
                return Ok(false);
            }
            asked = Instant::now();
            self.stream.query().ours()
        })
    }

    fn finish(&mut self) -> Result<()> {
        self.watch.wait(
            || self.stream.query().ours(),
            || self.stream.synchronize().ours(),
        )
    }
}
