//! The place pass: packs the temporaries into one arena.
//!
//! It keeps this true: two temporaries share bytes only if, in the order written, one is never used
//! again after the other is first used. A temporary is in use all through each loop that uses it and
//! does not declare it, and a condition all through its branch, whose guarded kernels read it again.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};

use crate::ids::RootId;
use crate::limits::ALIGN;
use crate::program::{ARENA, Layout, RootKind, Span, Statement, each_access};

/// Sharing bytes orders steps that could run side by side, so it is not worth it for temporaries up
/// to the first size, until they add up to the second.
const SMALL: (u64, u64) = (1 << 14, 1 << 20);
/// More than any device has, and small enough that the sum over all temporaries is a `u64`.
const HUGE: u64 = 1 << 42;

#[derive(Clone, Copy, Debug)]
struct LiveRange {
    first: u32,
    last: u32,
    bytes: u64,
}

pub(super) fn place(layout: &mut Layout) {
    let mut times = vec![None; layout.roots.len()];
    time(&layout.body, &mut 0, &mut times);
    let (mut shared, mut ranges, mut end) = (Vec::new(), Vec::new(), 0_u64);
    for (root, used) in layout.roots.iter_mut().zip(times) {
        let (RootKind::Temp { offset }, Some((first, last))) = (&mut root.kind, used) else {
            continue;
        };
        let bytes = root.bytes.next_multiple_of(ALIGN);
        let small = bytes <= SMALL.0 && end + bytes <= SMALL.1;
        if layout.options.share_temporaries && !small && (1..HUGE).contains(&bytes) {
            shared.push(offset);
            ranges.push(LiveRange { first, last, bytes });
        } else {
            *offset = end;
            end = end.saturating_add(bytes).min(u64::MAX >> 2);
        }
    }
    let (offsets, bytes) = pack(&ranges);
    shared
        .into_iter()
        .zip(offsets)
        .for_each(|(offset, packed)| *offset = end + packed);
    layout.roots[ARENA].bytes = end + bytes;
}

/// Finds for each root the first and the last statement at which it is in use.
fn time(statements: &[Statement], clock: &mut u32, times: &mut [Option<(u32, u32)>]) {
    fn hold(times: &mut [Option<(u32, u32)>], root: RootId, from: u32, to: u32) {
        let (first, last) = times[root.index()].get_or_insert((from, to));
        (*first, *last) = (from.min(*first), to.max(*last));
    }
    for statement in statements {
        *clock += 1;
        let start = *clock;
        match statement {
            Statement::Step(_, step) => step
                .accesses()
                .for_each(|access| hold(times, access.at.root, start, start)),
            Statement::Branch(branch) => {
                branch.arms.iter().for_each(|arm| time(arm, clock, times));
                hold(times, branch.choice.span().root, start, *clock);
            }
            Statement::StartTimer(_) | Statement::EndTimer(_) => {}
            Statement::Loop(l) => {
                time(&l.body, clock, times);
                each_access(std::slice::from_ref(statement), &mut |span: &Span, _| {
                    if span.root < l.first_root {
                        hold(times, span.root, start, *clock);
                    }
                });
            }
        }
    }
}

/// The offset of each range, and the bytes that all need.
///
/// It first tries an arena of exactly the peak, which is enough for any chain, and grows it until
/// everything fits.
fn pack(ranges: &[LiveRange]) -> (Vec<u64>, u64) {
    let mut changes: Vec<(u32, i64)> = ranges
        .iter()
        .flat_map(|range| {
            [
                (range.first, range.bytes as i64),
                (range.last + 1, -(range.bytes as i64)),
            ]
        })
        .collect();
    changes.sort_unstable();
    let levels = changes.iter().scan(0, |level, (_, change)| {
        *level += change;
        Some(*level)
    });
    let mut bytes = levels.max().unwrap_or(0) as u64;
    let mut order: Vec<usize> = (0..ranges.len()).collect();
    order.sort_by_key(|&at| (ranges[at].first, Reverse(ranges[at].last)));
    loop {
        match fit(ranges, &order, bytes) {
            Some(offsets) => return (offsets, bytes),
            None => bytes = (bytes + bytes / 16 + 1).next_multiple_of(ALIGN),
        }
    }
}

/// Puts each range in the smallest gap that holds it, against the neighbour that stays longer. So a
/// chain takes the two ends of the arena in turn, and what is free stays in one piece.
fn fit(ranges: &[LiveRange], order: &[usize], bytes: u64) -> Option<Vec<u64>> {
    let mut offsets = vec![0; ranges.len()];
    // Live blocks by start, with their end and last use; gaps by length, then start.
    let mut live: BTreeMap<u64, (u64, u32)> = BTreeMap::new();
    let mut gaps = BTreeSet::from([(bytes, 0)]);
    let mut ending: BinaryHeap<Reverse<(u32, u64)>> = BinaryHeap::new();
    let neighbours = |live: &BTreeMap<u64, (u64, u32)>, at: u64| {
        let below = live
            .range(..at)
            .next_back()
            .map_or((0, u32::MAX), |(_, &block)| block);
        let above = live
            .range(at..)
            .next()
            .map_or((bytes, u32::MAX), |(&start, &(_, last))| (start, last));
        (below, above)
    };
    for &at in order {
        let range = ranges[at];
        while let Some(&Reverse((last, start))) = ending.peek()
            && last < range.first
        {
            ending.pop();
            let (end, _) = live.remove(&start)?;
            let ((low, _), (high, _)) = neighbours(&live, start);
            gaps.remove(&(start - low, low));
            gaps.remove(&(high - end, end));
            gaps.insert((high - low, low));
        }
        let (length, low) = *gaps.range((range.bytes, 0)..).next()?;
        gaps.remove(&(length, low));
        let ((_, below), (_, above)) = neighbours(&live, low);
        let rest = length - range.bytes;
        let (start, gap) = if below >= above {
            (low, low + range.bytes)
        } else {
            (low + rest, low)
        };
        gaps.extend((rest > 0).then_some((rest, gap)));
        live.insert(start, (start + range.bytes, range.last));
        ending.push(Reverse((range.last, start)));
        offsets[at] = start;
    }
    Some(offsets)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_chain_of_any_sizes_takes_exactly_its_peak() {
        let mut rng = fastrand::Rng::with_seed(2);
        let ranges: Vec<_> = (0..500)
            .map(|at| LiveRange {
                first: at,
                last: at + 1,
                bytes: ALIGN * rng.u64(1..9999),
            })
            .collect();
        let peak = ranges
            .windows(2)
            .map(|pair| pair[0].bytes + pair[1].bytes)
            .max();
        assert_eq!(Some(pack(&ranges).1), peak);
    }

    #[test]
    fn live_ranges_that_meet_never_share_a_byte() {
        for seed in 0..200 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let ranges: Vec<_> = (0..40)
                .map(|_| (rng.u32(..60), rng.u32(..20), ALIGN * rng.u64(1..50)))
                .map(|(first, length, bytes)| LiveRange {
                    first,
                    last: first + length,
                    bytes,
                })
                .collect();
            let (offsets, bytes) = pack(&ranges);
            for (i, a) in ranges.iter().enumerate() {
                assert!(offsets[i] + a.bytes <= bytes);
                for (j, b) in ranges[..i]
                    .iter()
                    .enumerate()
                    .filter(|(_, b)| a.first <= b.last && b.first <= a.last)
                {
                    assert!(
                        offsets[i] + a.bytes <= offsets[j] || offsets[j] + b.bytes <= offsets[i],
                        "seed {seed}"
                    );
                }
            }
        }
    }
}
