//! How many blocks of a kernel a device holds at once.
//!
//! Only the driver knows that, and the planner never calls the driver. So the planner looks the
//! answer up in a table. What it does not find becomes an open query, which the caller answers
//! before it runs the planner again.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::launch::as_meant;
use crate::step::Shape;
use crate::target::{Kernel, KernelFacts, KernelId};

/// Which code of a kernel is meant: the variant with this prologue, or else the kernel as it was given.
pub type KernelForm = Option<kerngraph_ptx::Form>;

/// The part of a launch's shape on which its occupancy depends.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct BlockShape {
    pub block: [u32; 3],
    pub shared_bytes: u32,
    pub cluster: Option<[u32; 3]>,
}

impl BlockShape {
    /// `None` if a size is negative or does not fit 32 bits.
    pub fn of(kernel: &KernelFacts, shape: &Shape<i64>) -> Option<Self> {
        let shape = as_meant(kernel, shape);
        u32::try_from(shape.threads()).ok()?;
        let [x, y, z] = shape.block.map(|side| u32::try_from(side).ok());
        Some(Self {
            block: [x?, y?, z?],
            shared_bytes: u32::try_from(shape.shared_bytes).ok()?,
            cluster: shape.cluster.or(kernel.required_cluster),
        })
    }

    pub fn threads(&self) -> u32 {
        self.block.into_iter().fold(1, u32::saturating_mul)
    }
}

#[derive(Clone, Debug)]
pub struct OccupancyQuery {
    pub kernel: Arc<dyn Kernel>,
    pub form: KernelForm,
    pub block: BlockShape,
}

/// The answers so far, and the queries that still need one.
#[derive(Clone, Debug, Default)]
pub struct Occupancy {
    /// `None` for an open query, and for one that the driver could not answer.
    answers: FxHashMap<(KernelId, KernelForm, BlockShape), Option<u64>>,
    open: Vec<OccupancyQuery>,
}

impl Occupancy {
    /// The number of resident blocks, if it is known.
    pub fn get(
        &self,
        kernel: &Arc<dyn Kernel>,
        form: KernelForm,
        block: BlockShape,
    ) -> Option<u64> {
        *self.answers.get(&(KernelId::of(kernel), form, block))?
    }

    /// [`get`](Self::get), which opens a query if this is the first time that it is asked.
    pub fn ask(
        &mut self,
        kernel: &Arc<dyn Kernel>,
        form: KernelForm,
        block: BlockShape,
    ) -> Option<u64> {
        let key = (KernelId::of(kernel), form, block);
        *self.answers.entry(key).or_insert_with(|| {
            let kernel = kernel.clone();
            self.open.push(OccupancyQuery {
                kernel,
                form,
                block,
            });
            None
        })
    }

    /// Answers the open queries, and returns whether there were any.
    pub fn answer(
        &mut self,
        mut resident_blocks: impl FnMut(&OccupancyQuery) -> Option<u64>,
    ) -> bool {
        let any = !self.open.is_empty();
        for query in self.open.drain(..) {
            let key = (KernelId::of(&query.kernel), query.form, query.block);
            self.answers.insert(key, resident_blocks(&query));
        }
        any
    }
}
