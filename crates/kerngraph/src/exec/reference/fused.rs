//! Fused kernels on the CPU: their steps, one after another.

use kerngraph_plan::fusion::{FusedStep, KernelLoop};
use kerngraph_plan::program::Choice;

use super::NodeInterpreter;
use crate::error::Result;

/// The trips between two looks at the cancel word. The device looks every so many microseconds.
const CANCEL_PERIOD: u64 = 16;

impl NodeInterpreter<'_> {
    pub(super) fn fused_steps(&mut self, steps: &[FusedStep]) -> Result<()> {
        for step in steps {
            match step {
                FusedStep::Launch(origin, launch) => self.run_launch(*origin, launch)?,
                FusedStep::Repeat(trips, body) => {
                    (0..*trips).try_for_each(|_| self.fused_steps(body))?
                }
                FusedStep::Loop(_, l) => self.kernel_loop(l)?,
                FusedStep::Branch(_, branch) => {
                    let arm = match &branch.choice {
                        Choice::If(test) => (!self.holds(Some(test))).into(),
                        Choice::Switch(span, _) => self.number(span),
                    };
                    let arm = usize::try_from(arm).ok().and_then(|it| branch.arms.get(it));
                    self.fused_steps(arm.map_or(&[], Vec::as_slice))?;
                }
            }
        }
        Ok(())
    }

    fn kernel_loop(&mut self, l: &KernelLoop) -> Result<()> {
        let limit = (l.limit.as_ref()).map_or(u64::MAX, |limit| self.resolver.count(limit));
        let mut trips = 0;
        for (test, body) in l.copies.iter().cycle() {
            self.monitor.tick()?;
            let holds = l.test_last && trips == 0 || self.holds(test.as_ref());
            let looks = (trips + 1) % CANCEL_PERIOD == 0;
            if trips == limit || !holds || looks && self.monitor.is_cancelled() {
                break;
            }
            l.index.iter().for_each(|at| self.set_number(at, trips));
            self.fused_steps(body)?;
            trips += 1;
        }
        self.set_number(&l.count, trips);
        Ok(())
    }
}
