//! Proves a fused plan again when an input that it depends on has changed.

use std::time::{Duration, Instant};

use kerngraph_plan::Plan;
use kerngraph_plan::step::Input;

use crate::args::resolve::Resolver;
use crate::error::Result;

/// After so many proofs, fusion is given up if they have taken more than this share of the time.
const FREE_PROOFS: u32 = 32;
const MOST_SHARE: f64 = 0.03;

/// What proving has cost an executable.
#[derive(Debug, Default)]
pub(super) struct Proofs {
    first: Option<Instant>,
    count: u32,
    spent: Duration,
}

impl Proofs {
    /// Whether a plan's fused kernels are right for the inputs as they are now.
    pub fn hold(
        &mut self,
        plan: &Plan,
        resolver: &Resolver<'_>,
        changed: &[Input],
    ) -> Result<bool> {
        if plan.groups_to_prove(changed).next().is_none() {
            return Ok(true);
        }
        let (started, mut launches) = (Instant::now(), Vec::new());
        for step in plan.groups_to_prove(changed).flat_map(|group| &group.steps) {
            step.each_launch(&mut |origin, launch, _| launches.push((origin, &**launch)));
        }
        let inputs = resolver.snapshot(launches)?;
        let holds = plan.fusion_holds(resolver.layout, changed, &inputs);
        self.first.get_or_insert(started);
        self.count = self.count.saturating_add(1);
        self.spent += started.elapsed();
        Ok(holds)
    }

    /// Whether the inputs change so often that the proofs are likely to cost more than fusion gains.
    pub fn are_too_costly(&self) -> bool {
        let since = self.first.map_or(Duration::ZERO, |first| first.elapsed());
        self.count > FREE_PROOFS && self.spent > since.mul_f64(MOST_SHARE)
    }
}
