//! Timestamps and collectors on the CPU, by the host's clock. The device's forms are the prologue and
//! `device/builtins/timing.cuh`.

use std::sync::LazyLock;
use std::time::Instant;

use kerngraph_plan::ids::{TimerId, TimestampId};
use kerngraph_plan::timer::Interval;

use super::NodeInterpreter;
use crate::args::kernel::Placed;
use crate::exec::timer_storage::HEADER;

static EPOCH: LazyLock<Instant> = LazyLock::new(Instant::now);

fn clock() -> u64 {
    EPOCH.elapsed().as_nanos() as u64
}

impl NodeInterpreter<'_> {
    fn word(&self, address: u64) -> u64 {
        bytemuck::pod_read_unaligned(&self.load(Placed { address, bytes: 8 }))
    }

    pub(super) fn store_timestamp(&self, id: TimestampId, passed: bool) {
        let reading = clock() & !1 | u64::from(passed);
        self.store(self.loaded.timers.timestamp(id), &reading.to_le_bytes());
    }

    pub(super) fn collect(&self, intervals: &[Interval]) {
        for interval in intervals {
            let address = |mark: TimestampId| {
                self.loaded
                    .timers
                    .timestamp(self.loaded.plan.timers.timestamps[mark])
            };
            let [start, end] = interval.marks.map(|mark| self.word(address(mark)));
            if start & 1 == 1 {
                self.sample(interval.timer, start - 1, (end | 1).saturating_sub(start));
            }
        }
    }

    pub(super) fn tally(&self, timer: TimerId, trips: u64) {
        self.sample(timer, clock(), trips);
    }

    fn sample(&self, timer: TimerId, start: u64, value: u64) {
        let (block, mask) = self.loaded.timers.blocks[timer.index()];
        let [count, total, min, max] = [0, 8, 16, 24].map(|offset| self.word(block + offset));
        let header = [
            count + 1,
            total.wrapping_add(value),
            min.max(!value),
            max.max(value),
        ];
        self.store(block, bytemuck::bytes_of(&header));
        self.store(
            block + 8 * (HEADER + 2 * (count & mask)),
            bytemuck::bytes_of(&[start, value]),
        );
    }
}
