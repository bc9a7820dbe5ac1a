//! Rolls the launches that repeat in a run into loops, and cuts the run into groups that each fit one kernel.

use super::runs::RunEntry;
use crate::fusion::build::CodeSize;
use crate::fusion::{FusedStep, MOST_CALLS};
use crate::program::Layout;

/// Where the driver ends kernels that run for long, a fused one does the work of at most this many.
const MOST_LAUNCHES_WITH_WATCHDOG: usize = 16;

/// The steps of each group, and how many entries they stand for.
pub(super) fn groups(layout: &Layout, entries: &[RunEntry]) -> Vec<(Vec<FusedStep>, usize)> {
    let most = match layout.target.has_watchdog {
        true => MOST_LAUNCHES_WITH_WATCHDOG,
        false => usize::MAX,
    };
    let mut groups = Vec::<(Vec<FusedStep>, usize)>::new();
    let (mut rest, mut size) = (entries, CodeSize::default());
    while !rest.is_empty() {
        let (steps, count) = repetition(&rest[..rest.len().min(most)]).map_or_else(
            || (rest[0].steps.clone(), 1),
            |(step, count)| (vec![step], count),
        );
        rest = &rest[count..];
        let add_to = |size: &mut CodeSize| steps.iter().all(|step| size.add(step));
        match groups.last_mut() {
            Some(last) if last.1 + count <= most && add_to(&mut size) => {
                last.0.extend(steps);
                last.1 += count;
            }
            _ => {
                size = CodeSize::default();
                add_to(&mut size);
                groups.push((steps, count));
            }
        }
    }
    groups
}

/// The loop that fits a kernel and covers the most entries from the first on, and how many that is.
fn repetition(entries: &[RunEntry]) -> Option<(FusedStep, usize)> {
    let (mut period, mut best) = (0, None::<(FusedStep, usize)>);
    for candidate in 1..=(MOST_CALLS as usize).min(entries.len() / 2) {
        let covered = best.as_ref().map_or(0, |(_, covered)| *covered);
        // A multiple of a period that has been found covers no more, unless it reaches past that.
        if period > 0 && candidate % period == 0 && candidate <= covered {
            continue;
        }
        let pairs = entries.iter().zip(&entries[candidate..]);
        let mut alike = pairs.take_while(|(a, b)| a.identity.is_some() && a.identity == b.identity);
        if alike.nth(candidate - 1).is_none() {
            continue;
        }
        // The size comes before the count, or a long run that cannot be rolled would be counted
        // again from each of its entries.
        let body = || Vec::from_iter(entries[..candidate].iter().flat_map(|it| it.steps.clone()));
        if !CodeSize::default().add(&FusedStep::Repeat(2, body())) {
            break;
        }
        let trips = 2 + alike.count() / candidate;
        if trips * candidate > covered {
            period = candidate;
            best = Some((FusedStep::Repeat(trips as u64, body()), trips * candidate));
        }
    }
    best
}
