//! Chooses which loops and branches go inside a kernel: those whose steps are all launches of one block.
//!
//! A block needs only a barrier between two steps, whatever they touch, and can test a condition itself.

use super::{Chooser, Summary};
use crate::fusion::MOST_CALLS;
use crate::fusion::geometry::Geometry;
use crate::fusion::transfers::Reshapable;
use crate::ids::OriginId;
use crate::program::Span;
use crate::reason::NotFused;
use crate::step::{Access, Launch, Mode, Step};
use crate::target::Space;

/// Statements that one block can do.
#[derive(Clone)]
pub(super) struct OneBlock {
    pub calls: u64,
    geometry: Geometry,
}

/// The error is `None` where the reason is plain to see, as for a host step or a large grid.
pub(super) type InOneBlock = Result<OneBlock, Option<NotFused>>;

impl OneBlock {
    pub const EMPTY: Self = Self {
        calls: 0,
        geometry: Geometry::ONE_THREAD,
    };

    pub fn then(first: InOneBlock, next: InOneBlock) -> InOneBlock {
        match (first, next) {
            (Ok(first), Ok(next)) => Ok(Self {
                calls: first.calls + next.calls,
                geometry: (first.geometry.join(&next.geometry)).ok_or(NotFused::OtherShape)?,
            }),
            (Err(None), _) | (_, Err(None)) => Err(None),
            (Err(why), _) | (_, Err(why)) => Err(why),
        }
    }
}

impl Chooser<'_> {
    pub(super) fn launch_in_one_block(
        &self,
        origin: OriginId,
        launch: &Launch<Span>,
    ) -> InOneBlock {
        if self.cx.fusion().is_none() || launch.shape.grid != Geometry::ONE_THREAD.grid {
            return Err(None);
        }
        // Each launch sees what the host has since put in pinned memory. Each trip of one kernel may not.
        let reads_pinned = |access: &Access<Span>| {
            access.mode != Mode::Write && self.cx.layout.space(access.at.root) == Space::Pinned
        };
        if launch.operands().accesses().any(reads_pinned) {
            return Err(None);
        }
        let geometry = Geometry::of(self.cx, origin, launch)?;
        Ok(OneBlock { calls: 1, geometry })
    }

    pub(super) fn step_in_one_block(&self, origin: OriginId, step: &Step<Span>) -> InOneBlock {
        match (step, self.cx.fusion()) {
            (Step::Launch(launch), _) => self.launch_in_one_block(origin, launch),
            (Step::Transfer(transfer), Some(fusion)) => {
                let layout = self.cx.layout;
                let ways = Reshapable::all(layout, &fusion.own_kernels, transfer);
                let launch = ways.iter().find_map(|it| it.in_one_block(layout));
                self.launch_in_one_block(origin, &launch.ok_or(None)?)
            }
            _ => Err(None),
        }
    }

    /// The summary of a region as one kernel, if it can be that. It has `copies` of its body, and
    /// `more` calls of ours.
    pub(super) fn region_in_kernel(
        &mut self,
        origin: OriginId,
        condition: Option<&Span>,
        body: &InOneBlock,
        (copies, more): (u32, u64),
    ) -> Option<Summary> {
        let inside = body.clone().and_then(|body| {
            let refusal = self.cx.fusion().ok_or(None)?.refusal(origin);
            let is_on_host = |span: &Span| self.cx.layout.space(span.root) == Space::Pinned;
            let calls = body.calls * u64::from(copies) + more;
            match refusal {
                _ if body.calls == 0 || condition.is_some_and(is_on_host) => Err(None),
                Some(why) => Err(Some(why.clone())),
                None if calls > MOST_CALLS => Err(Some(NotFused::TooLarge)),
                None => Ok(OneBlock { calls, ..body }),
            }
        });
        if let Err(why) = inside {
            self.outside_kernels.extend(why.map(|why| (origin, why)));
            return None;
        }
        let waits = self.cx.layout.uses_dependent_launch();
        Some(Summary {
            nodes: 1,
            guard: Ok(self.cx.costs().guard(1, false, waits)),
            needs_enabler: false,
            needs_host: None,
            one_block: inside,
        })
    }
}
