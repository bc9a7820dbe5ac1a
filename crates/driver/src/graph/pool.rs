//! The memory of allocation nodes. What is freed goes to a pool of the driver's, for later graphs.
//!
//! Driver 580 can crash in a free of such memory while another thread trims that pool. Our own calls
//! take turns, but other libraries' cannot be made to, so the pool is trimmed only when memory has
//! run out.
//!
//! It can also give a live allocation's memory to another graph, once the executable that made the
//! allocation is destroyed. So that executable is kept until the allocation has been freed.

use std::{
    ops::Range,
    sync::{Arc, Mutex},
};

use super::{GraphExec, exec::Instance};
use crate::{
    Context,
    context::{insist_in, report},
    driver::status,
    release::release,
};

static POOL: Mutex<()> = Mutex::new(());

/// The allocations that a graph's nodes have made and not freed. Drop it before the graph, whose
/// addresses they have.
#[derive(Debug)]
pub struct GraphMemory {
    pub(super) maker: Arc<Instance>,
    pub(super) ranges: Vec<Range<u64>>,
}

impl GraphMemory {
    /// # Safety
    /// These are allocations that `maker` makes, and nothing uses them once the result is dropped.
    pub unsafe fn new(maker: &GraphExec, ranges: Vec<Range<u64>>) -> Self {
        let maker = maker.instance.clone();
        Self { maker, ranges }
    }

    /// Where they lie.
    pub fn ranges(&self) -> &[Range<u64>] {
        &self.ranges
    }
}

impl Drop for GraphMemory {
    fn drop(&mut self) {
        let (maker, ranges) = (self.maker.clone(), std::mem::take(&mut self.ranges));
        release(move || {
            let context = &maker.context;
            let (_pool, _entered) = (POOL.lock(), context.enter());
            for range in ranges {
                // SAFETY: nothing uses it any more. If the library that made the allocation has freed
                // it, the call fails and does nothing.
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
            let _pool = POOL.lock();
            // SAFETY: it gives back only memory that no graph is using.
            report(unsafe { insist_in!(&context, cuDeviceGraphMemTrim(context.device())) });
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Driver, Graph, Stream};

    /// A graph that allocates a word, frees it and allocates it for good, as a hoisted one does.
    struct AllocatingGraph {
        memory: GraphMemory,
        executable: GraphExec,
        stream: Stream,
    }

    impl AllocatingGraph {
        fn new(context: &Context) -> Self {
            let (graph, mut tips) = (Graph::new(context).unwrap(), Vec::new());
            let freed = graph.add_word(&mut tips);
            graph.add_frees(&mut tips, &[freed]).unwrap();
            let word = graph.add_word(&mut tips);
            let executable = graph.instantiate().unwrap();
            Self {
                // SAFETY: it is the graph's, and is used only through this value.
                memory: unsafe { GraphMemory::new(&executable, vec![word]) },
                executable,
                stream: Stream::new(context).unwrap(),
            }
        }

        /// Uploads the graph, or launches it, and waits.
        fn advance(&self, launch: bool) {
            match launch {
                // SAFETY: it has only memory nodes.
                true => unsafe { self.executable.launch(&self.stream) }.unwrap(),
                false => self.executable.upload(&self.stream).unwrap(),
            }
            self.stream.synchronize().unwrap();
        }
    }

    /// Whether each launched graph's word keeps a mark of its own.
    fn are_apart(graphs: &[AllocatingGraph]) -> bool {
        for (graph, mark) in graphs.iter().zip(1..) {
            let address = graph.memory.ranges[0].start;
            // SAFETY: the launch has made the word.
            unsafe { graph.stream.memset8(address, mark, 1) }.unwrap();
            graph.stream.synchronize().unwrap();
        }
        graphs.iter().zip(1..).all(|(graph, mark)| {
            let (address, mut found) = (graph.memory.ranges[0].start, 0_u8);
            let host = (&raw mut found).expose_provenance() as u64;
            // SAFETY: the word is live, and `found` outlasts the wait.
            unsafe { graph.stream.copy(host, address, 1) }.unwrap();
            graph.stream.synchronize().unwrap();
            found == mark
        })
    }

    /// One thread makes the calls in each order in which two hoisting threads can.
    #[test]
    #[ignore = "needs a GPU"]
    fn live_allocations_stay_apart_in_each_order_of_uploads_and_launches() {
        let context = Context::new(&Driver::load(None).unwrap(), 0).unwrap();
        let _entered = context.enter().unwrap();
        let mut shared = Vec::new();
        // A graph's first turn is its upload, and its second is its launch.
        for order in [[0, 0, 1, 1], [0, 1, 0, 1], [0, 1, 1, 0]] {
            for dropped in [0, 1] {
                let mut graphs = vec![
                    AllocatingGraph::new(&context),
                    AllocatingGraph::new(&context),
                ];
                for (turn, &at) in order.iter().enumerate() {
                    graphs[at].advance(order[..turn].contains(&at));
                }
                let at_first = are_apart(&graphs);
                // A later graph is given what one of the two has freed.
                graphs[dropped] = AllocatingGraph::new(&context);
                graphs[dropped].advance(false);
                graphs[dropped].advance(true);
                let apart = (at_first, are_apart(&graphs));
                shared.extend((apart != (true, true)).then_some((order, dropped, apart)));
            }
        }
        assert_eq!(shared, [], "(order, dropped, apart at first and later)");
    }
}
