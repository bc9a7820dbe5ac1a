//! A node that uses a graph's own allocation, and is not ordered before the node that frees it.

use std::ops::Range;

use super::Found;
use super::executables::Step;
use super::ranges::Use;
use crate::finding::{Certainty, Code};
use crate::record::Work;

/// Each allocation costs a walk over the graph. Past this product of the two, none is checked.
const MOST_WORK: usize = 1 << 24;

/// The steps that can be reached from `start` along `edges`.
fn reached<'a>(start: usize, count: usize, edges: impl Fn(usize) -> &'a [usize]) -> Vec<bool> {
    let (mut seen, mut open) = (vec![false; count], vec![start]);
    while let Some(at) = open.pop() {
        open.extend(
            edges(at)
                .iter()
                .filter(|&&next| !std::mem::replace(&mut seen[next], true)),
        );
    }
    seen
}

/// Those of a step and of the graphs inside it. Words in a struct may be left over from before.
fn uses(step: &Step) -> Vec<(Use, &Step)> {
    let own = Use::all_in(&step.work).into_iter();
    let own = own.filter(|used| used.certainty().0 > Certainty::Possible);
    // A child that allocates may mean its own memory.
    let allocates = |step: &Step| matches!(step.work, Work::Allocation { .. });
    let inner = step
        .inner
        .iter()
        .filter(|inner| !inner.iter().any(allocates));
    let inner = inner.flatten().flat_map(uses);
    own.map(|used| (used, step)).chain(inner).collect()
}

pub fn check(steps: &[Step]) -> Option<Found> {
    let allocations: Vec<(usize, Range<u64>)> = (steps.iter().enumerate())
        .filter_map(|(at, step)| match step.work {
            Work::Allocation { address, bytes } => {
                Some((at, address..address.saturating_add(bytes)))
            }
            _ => None,
        })
        .collect();
    let count = steps.len();
    if allocations.is_empty() || allocations.len() * count > MOST_WORK {
        return None;
    }
    let mut dependents = vec![Vec::new(); count];
    for (at, step) in steps.iter().enumerate() {
        step.after
            .iter()
            .for_each(|&before| dependents[before].push(at));
    }
    let all = steps.iter().enumerate();
    let all =
        Vec::from_iter(all.flat_map(|(at, step)| uses(step).into_iter().map(move |it| (at, it))));

    // An address can be allocated again after it is freed. A use is right if it fits any of them.
    let (mut fits, mut misses) = (vec![false; all.len()], vec![None; all.len()]);
    for (allocation, range) in allocations {
        let later = reached(allocation, count, |at| &dependents[at]);
        let frees = |&at: &usize| {
            later[at] && matches!(steps[at].work, Work::Free { address } if address == range.start)
        };
        let free = (0..count).find(frees);
        let earlier = free.map(|free| reached(free, count, |at| &steps[at].after));
        for (index, &(at, (used, _))) in all.iter().enumerate() {
            if later[at] && range.contains(&used.address) {
                fits[index] |= earlier.as_ref().is_none_or(|earlier| earlier[at]);
                misses[index] = free.map(|free| (allocation, free));
            }
        }
    }
    let wrong = (0..all.len()).rev().filter(|&index| !fits[index]);
    let wrong = wrong.filter_map(|index| Some((all[index].1, misses[index]?)));
    let ((used, user), (allocation, free)) =
        wrong.max_by_key(|((used, _), _)| used.certainty().0)?;

    let message = format!(
        "this free does not wait for {}, which refers to the memory",
        used.words(&user.work)
    );
    let finding = Found::error(Code::FreeNotOrdered, steps[free].made.as_ref()?, message)
        .related(&steps[allocation].made, "the memory is allocated here")
        .related(&user.made, "and used here")
        .help(
            "make the free depend on every use: in a capture, record an event after the use, and \
             make the freeing stream wait for it first",
        );
    Some(match used.certainty() {
        (Certainty::Certain, _) => finding,
        (certainty, why) => finding.hint(certainty, why),
    })
}
