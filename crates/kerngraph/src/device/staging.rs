//! Pinned blocks through which queued transfers pass. They are kept, because allocating pinned
//! memory is slow and freeing it waits for the whole device.

use std::sync::Arc;

use kerngraph_plan::target::Space;
use parking_lot::Mutex;

use super::Device;
use super::memory::Allocation;
use crate::error::Result;

const LEAST_BYTES: u64 = 1 << 12;
/// Idle blocks beyond this many bytes are freed when a new one is needed.
const KEPT_BYTES: u64 = 1 << 26;

/// Oldest first, so that the first block of a size is the likeliest to be idle.
#[derive(Debug, Default)]
pub(super) struct StagingPool(Mutex<Vec<Arc<Allocation>>>);

impl StagingPool {
    /// A block of at least this size that nothing else uses, until the result is dropped.
    pub fn take(&self, device: &Device, bytes: u64) -> Result<Arc<Allocation>> {
        let bytes = bytes.max(LEAST_BYTES).next_power_of_two();
        let mut blocks = self.0.lock();
        let fitting = blocks
            .iter()
            .position(|block| block.facts.bytes == bytes && Arc::strong_count(block) == 1);
        let block = match fitting.filter(|&at| blocks[at].usage.is_idle()) {
            Some(at) => blocks.remove(at),
            None => {
                let mut held: u64 = blocks.iter().map(|block| block.facts.bytes).sum();
                blocks.retain(|block| {
                    let spare =
                        held > KEPT_BYTES && Arc::strong_count(block) == 1 && block.usage.is_idle();
                    held -= if spare { block.facts.bytes } else { 0 };
                    !spare
                });
                Allocation::new(device, Space::Pinned, bytes, 0)?
            }
        };
        blocks.push(block.clone());
        Ok(block)
    }
}
