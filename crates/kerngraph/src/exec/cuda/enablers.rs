//! The table in device memory that tells each enabler which nodes are its own.
//!
//! It begins with two words for each enabler, the address of its nodes' handles and their number, whose
//! upper half is the enabler's own state. The handles follow. The driver gives one only when its node has
//! been added, which is after the enabler.

use std::collections::HashMap;
use std::sync::Arc;

use kerngraph_plan::Plan;
use kerngraph_plan::ids::RootId;
use kerngraph_plan::program::Span;

use crate::error::{Error, Result};
use crate::{Buffer, Device};

#[derive(Debug)]
pub(super) struct EnablerTable {
    pub memory: Arc<Buffer<u64>>,
    /// For each enabler so far, the handles of its nodes.
    handles: Vec<Vec<u64>>,
    /// For each flag, the latest of its enablers.
    latest: HashMap<(RootId, u64), usize>,
}

impl EnablerTable {
    /// `None` if the plan has no enabler.
    pub fn new(device: &Device, plan: &Plan) -> Result<Option<Self>> {
        let mut words = 0;
        plan.each_node(&mut |node| {
            words += 2 * usize::from(node.op.enabler().is_some())
                + usize::from(node.enabled_by.is_some());
        });
        let table = |memory| Self {
            memory: Arc::new(memory),
            handles: Vec::new(),
            latest: HashMap::new(),
        };
        (words > 0)
            .then(|| device.zeros(words).map(table))
            .transpose()
    }

    /// Returns the address of its entry.
    pub fn add_enabler(&mut self, flag: &Span) -> u64 {
        let at = self.handles.len();
        self.latest.insert((flag.root, flag.hull.start), at);
        self.handles.push(Vec::new());
        self.memory.address() + 16 * at as u64
    }

    pub fn add_node(&mut self, flag: &Span, handle: u64) -> Result<()> {
        let at = self.latest.get(&(flag.root, flag.hull.start));
        let at = *at.ok_or_else(|| Error::invalid("it comes before its enabler"))?;
        self.handles[at].push(handle);
        Ok(())
    }

    /// Fills the memory, once all nodes have been added.
    pub fn write(self) -> Result<()> {
        let (mut words, mut next) = (Vec::new(), 2 * self.handles.len() as u64);
        for handles in &self.handles {
            words.extend([self.memory.address() + 8 * next, handles.len() as u64]);
            next += handles.len() as u64;
        }
        words.extend(self.handles.iter().flatten());
        words.resize(self.memory.len(), 0);
        self.memory.upload(&words)
    }
}
