//! The memory of allocation nodes. What is freed goes to a pool of the driver's, for later graphs.
//!
//! Driver 580 can crash in a free of such memory while another thread trims that pool. Our own calls
//! take turns, but other libraries' cannot be made to, so the pool is trimmed only when memory has
//! run out.

use std::{ops::Range, sync::Mutex};

use crate::{
    Context,
    context::{insist_in, report},
    driver::status,
    release::release,
};

static TURN: Mutex<()> = Mutex::new(());

/// The allocations that a graph's nodes have made and not freed. Drop it before the graph, whose
/// addresses they have.
#[derive(Debug)]
pub struct GraphMemory {
    context: Context,
    ranges: Vec<Range<u64>>,
}

impl GraphMemory {
    /// # Safety
    /// These are allocations of a graph, which nothing uses once the result is dropped.
    pub unsafe fn new(context: &Context, ranges: Vec<Range<u64>>) -> Self {
        let context = context.clone();
        Self { context, ranges }
    }

    /// The sum of their sizes.
    pub fn bytes(&self) -> u64 {
        self.ranges
            .iter()
            .map(|range| range.end - range.start)
            .sum()
    }
}

impl Drop for GraphMemory {
    fn drop(&mut self) {
        let (context, ranges) = (self.context.clone(), std::mem::take(&mut self.ranges));
        release(move || {
            let (_turn, _entered) = (TURN.lock(), context.enter());
            for range in ranges {
                // SAFETY: nothing uses it any more. If the graph never ran, or the library that made
                // the allocation has freed it, the call fails and does nothing.
                let _ = unsafe { status!(context.driver(), cuMemFree(range.start)) };
            }
        });
    }
}

impl Context {
    /// Makes what the pool holds unused available to other allocations, once no capture is in progress.
    pub(crate) fn trim_graph_memory(&self) {
        let context = self.clone();
        release(move || {
            let _turn = TURN.lock();
            // SAFETY: it gives back only memory that no graph is using.
            report(unsafe { insist_in!(&context, cuDeviceGraphMemTrim(context.device())) });
        });
    }
}
