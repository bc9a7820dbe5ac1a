//! Fused kernels, and the reasons against others, in words.

use std::collections::BTreeSet;
use std::fmt::{self, Formatter};

use super::Printer;
use crate::diagnostic::{Plain, counted};
use crate::fusion::{FusedGroup, FusedStep};
use crate::ids::OriginId;
use crate::reason::NotFused;
use crate::step::LaunchSource;

/// A longer list of steps is cut after this many.
const SHOWN_STEPS: usize = 12;

impl Printer<'_> {
    /// What a fused kernel does, as in `fill, 50 × (slope, advance)`.
    pub(super) fn fused_group(&self, group: &FusedGroup) -> String {
        self.fused_steps(&group.steps)
    }

    fn fused_steps(&self, steps: &[FusedStep]) -> String {
        let words = steps.iter().filter_map(|step| {
            Some(match step {
                FusedStep::Launch(origin, launch) => match launch.source {
                    LaunchSource::Bookkeeping => return None,
                    LaunchSource::Captured(..) => self.lifted_name(*origin, launch),
                    _ => self.label(*origin).into(),
                },
                FusedStep::Repeat(trips, body) => format!("{trips} × ({})", self.fused_steps(body)),
                FusedStep::Loop(origin, l) => {
                    let first = l.copies.first().map(|(_, body)| self.fused_steps(body));
                    format!("{} {{{}}}", self.label(*origin), first.unwrap_or_default())
                }
                FusedStep::Branch(origin, branch) => {
                    let arms = Vec::from_iter(branch.arms.iter().map(|arm| self.fused_steps(arm)));
                    format!("{} {{{}}}", self.label(*origin), arms.join(" | "))
                }
            })
        });
        let mut words = Vec::from_iter(words);
        if words.len() > SHOWN_STEPS + 1 {
            let hidden = words.drain(SHOWN_STEPS..).count();
            words.push(format!("and {}", counted(hidden, "more step")));
        }
        words.join(", ")
    }

    pub(super) fn obstacles(
        &self,
        f: &mut Formatter<'_>,
        obstacles: &[([OriginId; 2], NotFused)],
    ) -> fmt::Result {
        let mut printed = BTreeSet::new();
        for ([first, second], why) in obstacles {
            let [a, b] = [first, second].map(|origin| self.label(*origin));
            let line = match first == second {
                true => format!("`{a}`: {}", self.not_fused(why)),
                false => format!("`{a}` and `{b}`: {}", self.not_fused(why)),
            };
            if printed.insert(line.clone()) {
                writeln!(f, "not fused: {}", Plain(&line))?;
            }
        }
        Ok(())
    }

    fn not_fused(&self, why: &NotFused) -> String {
        let label = |origin: &OriginId| self.label(*origin);
        match why {
            NotFused::NoVariant(step, why) => format!("`{}` {why}", label(step)),
            NotFused::Kernel(step, why) => format!("`{}` cannot be pasted: {why}", label(step)),
            NotFused::CooperativeOrCluster(step) => {
                format!("`{}` is cooperative, or runs in clusters", label(step))
            }
            NotFused::VariableBlock(step) => {
                format!(
                    "the block or the shared memory of `{}` depends on a parameter",
                    label(step)
                )
            }
            NotFused::EmptyOrUnknown(step) => format!(
                "`{}` has an empty grid, or an argument that has not been built",
                label(step)
            ),
            NotFused::OtherShape => "the shapes differ".into(),
            NotFused::SharedAcrossBlocks {
                accesses,
                understood,
            } => {
                let [first, second] = (accesses.each_ref())
                    .map(|(step, site)| format!("{site} of `{}`", label(step)));
                match understood {
                    true => {
                        format!("{first} and {second} touch the same bytes from different blocks")
                    }
                    false => format!(
                        "{first} and {second} cannot be proved to keep to their own block's bytes"
                    ),
                }
            }
            NotFused::LosesReadOnlyLoads(step, site) => format!(
                "{site} of `{}` would no longer be a read-only load, which runs ahead of its stores",
                label(step)
            ),
            NotFused::Watchdog => "the driver ends kernels that run for long on this GPU".into(),
            NotFused::TooLarge => "the kernel would be too large".into(),
            NotFused::TooManyKernels => "the plan has enough fused kernels".into(),
            NotFused::NotCompiled(words) => {
                format!("the fused kernel cannot be compiled ({words})")
            }
        }
    }
}
