//! The device memory in which timers keep their samples. It does not grow with the number of trips
//! or runs, and outlasts retuning.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use kerngraph_plan::Plan;
use kerngraph_plan::ids::TimestampId;
use kerngraph_plan::ir::Helper;
use kerngraph_plan::timer::{Interval, Timer};
use kerngraph_report::{MAX_SAMPLES, TimerRecord};

use crate::error::Result;
use crate::{Buffer, Device};

/// A timer keeps up to this many of its latest samples, and fewer if there are so many timers that
/// all would take more than `SAMPLE_BYTES`. The collector needs room for a warp's.
const SAMPLES: (u64, u64) = (32, MAX_SAMPLES);
const SAMPLE_BYTES: u64 = 32 << 20;
/// A block is the count, the total, the complement of the minimum, and the maximum; then a ring of samples,
/// each a start and a value. So zeros mean that there has been none.
pub(crate) const HEADER: u64 = 4;
/// In a collector's table, added to a start's timestamp if that is one of the plan's early ones.
const EARLY: u64 = 1 << 31;

#[derive(Debug, Default)]
pub(crate) struct TimerStorage {
    /// What is taken off a region that starts at an early timestamp.
    pub mark_cost: Duration,
    pages: Vec<Buffer<u64>>,
    /// Each timer's page, the word at which its block starts there, and the samples it has room for.
    blocks: BTreeMap<Timer, (usize, u64, u64)>,
}

/// The addresses through which one plan reaches its timers.
#[derive(Debug, Default)]
pub(crate) struct TimerBuffers {
    /// The timestamps, then a table for each collector.
    pub memory: Option<Buffer<u64>>,
    /// By the plan's number of a timer: the address of its block, and its samples less one.
    pub blocks: Vec<(u64, u64)>,
    /// By the address of a collector's intervals, the word at which its table starts.
    tables: HashMap<usize, u64>,
    /// [`TimerStorage::mark_cost`], in nanoseconds. It is even, since a reading's lowest bit is a flag.
    pub mark_cost: u32,
}

impl TimerStorage {
    /// Makes room for a plan's timers, and the tables for its collectors.
    pub fn allocate(&mut self, device: &Device, plan: &Plan) -> Result<TimerBuffers> {
        let timers = &plan.timers.timers;
        let new: Vec<_> = timers
            .iter()
            .filter(|timer| !self.blocks.contains_key(timer))
            .collect();
        if !new.is_empty() {
            let samples = 1
                << (SAMPLE_BYTES / 16 / timers.len() as u64)
                    .clamp(SAMPLES.0, SAMPLES.1)
                    .ilog2();
            let words = HEADER + 2 * samples;
            self.pages.push(device.zeros(new.len() * words as usize)?);
            let places = (0..).map(|at| (self.pages.len() - 1, at * words, samples));
            self.blocks.extend(new.into_iter().cloned().zip(places));
        }
        let block = |timer| {
            let (page, word, samples) = self.blocks[timer];
            (self.pages[page].address() + 8 * word, samples - 1)
        };
        let mut buffers = TimerBuffers {
            blocks: timers.iter().map(block).collect(),
            mark_cost: self.mark_cost.as_nanos() as u32 & !1,
            ..TimerBuffers::default()
        };
        if !timers.is_empty() {
            let mut words = vec![0; plan.timers.timestamps.len()];
            buffers.tabulate(plan, &mut words);
            buffers.memory = Some(device.upload(&words)?);
        }
        Ok(buffers)
    }

    /// What each timer has measured. No run is in flight.
    pub fn read(&self) -> Result<BTreeMap<Timer, TimerRecord>> {
        let pages = self
            .pages
            .iter()
            .map(Buffer::download)
            .collect::<Result<Vec<_>>>()?;
        let record = |&(page, word, room): &(usize, u64, u64)| {
            let block = &pages[page][word as usize..][..(HEADER + 2 * room) as usize];
            let (count, ring) = (block[0], block[HEADER as usize..].as_chunks().0);
            let mut samples = ring[..count.min(room) as usize].to_vec();
            samples.rotate_left(if count > room {
                (count % room) as usize
            } else {
                0
            });
            samples.sort_by_key(|&[start, _]| start);
            TimerRecord {
                count,
                total: block[1],
                min: if count == 0 { 0 } else { !block[2] },
                max: block[3],
                samples,
            }
        };
        Ok(self
            .blocks
            .iter()
            .map(|(timer, block)| (timer.clone(), record(block)))
            .collect())
    }

    /// Forgets all samples. No run is in flight.
    pub fn clear(&self) -> Result<()> {
        self.pages
            .iter()
            .try_for_each(|page| page.upload(&vec![0; page.len()]))
    }
}

impl TimerBuffers {
    /// Appends each collector's table, as `timing.cuh` reads it: a `Job` for each timer, and then the
    /// two timestamps of each interval.
    fn tabulate(&mut self, plan: &Plan, words: &mut Vec<u64>) {
        let early = plan.early_timestamps();
        plan.each_node(&mut |node| {
            let Some(Helper::Collect(intervals)) = node.op.helper() else {
                return;
            };
            self.tables
                .insert(intervals.as_ptr().addr(), words.len() as u64);
            let mut first = 0;
            for copies in intervals.chunk_by(|a, b| a.timer == b.timer) {
                let (block, mask) = self.blocks[copies[0].timer.index()];
                words.extend([block, mask, first | (copies.len() as u64) << 32]);
                first += copies.len() as u64;
            }
            words.extend(intervals.iter().map(|interval| {
                let [start, end] = interval.marks.map(|mark| plan.timers.timestamps[mark]);
                let early = EARLY * u64::from(early.contains(&start));
                u64::from(start.raw()) | early | u64::from(end.raw()) << 32
            }));
        });
    }

    fn word(&self, at: u64) -> u64 {
        self.memory.as_ref().map_or(0, Buffer::address) + 8 * at
    }

    pub fn timestamp(&self, id: TimestampId) -> u64 {
        self.word(id.raw().into())
    }

    pub fn table(&self, intervals: &[Interval]) -> u64 {
        self.word(self.tables[&intervals.as_ptr().addr()])
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{DeviceOptions, Graph, Kernel, Shape, View, update};

    fn timed(g: &mut Graph, kernel: &Kernel, x: &View<u32>) {
        g.timed("step", |g| {
            // SAFETY: the kernel touches nothing.
            unsafe { g.launch(kernel, Shape::single(), update(x)) };
        });
    }

    /// For the last intervals in the collectors' tables, whether the start is marked as early.
    fn early<const N: usize>(device: &Device, describe: impl FnOnce(&mut Graph)) -> [bool; N] {
        let mut g = Graph::new("timed");
        describe(&mut g);
        let compiled = g.compile(device).unwrap();
        let memory = compiled
            .compiler
            .active
            .loaded
            .timers
            .memory
            .as_ref()
            .unwrap();
        let words = memory.download().unwrap();
        words.last_chunk().unwrap().map(|word| word & EARLY != 0)
    }

    #[test]
    fn only_a_start_that_is_a_kernel_of_its_own_is_early() {
        for (major, minor) in [(11, 4), (13, 0)] {
            let options = DeviceOptions::reference().driver_cap(major, minor);
            let device = options.open().unwrap();
            let empty = || device.twin_kernel("empty", |_| Ok(())).unwrap();
            let (ptx, plain) = (&empty(), &empty().unmodified());
            let x = device.zeros::<u32>(2).unwrap();
            let chain = early(&device, |g| {
                for kernel in [ptx, plain, plain, ptx] {
                    timed(g, kernel, &x);
                }
            });
            assert_eq!(chain, [false, true, true, false]);
            let in_a_loop = early(&device, |g| {
                _ = g.while_(x.at(0).lt(9), |g| timed(g, plain, &x))
            });
            assert_eq!(in_a_loop, [true]);
            let fork = early(&device, |g| {
                g.timed("both", |g| (0..2).for_each(|at| timed(g, plain, &x.at(at))));
            });
            assert_eq!(fork, [false, true, true]);
        }
    }
}
