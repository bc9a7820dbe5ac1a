//! Finds the memory of a graph that a step has changed, and has not declared as written.

use std::ops::Range;

use kerngraph_plan::diagnostic::counted;
use kerngraph_plan::ids::RootId;
use kerngraph_plan::program::{ARENA, CONTROL, EVERYTHING, RootKind, Span};
use kerngraph_plan::step::Operands;

use crate::args::resolve::Resolver;
use crate::device::memory::{Allocation, pointer};
use crate::element::zeroed;
use crate::error::MapDriverError;
use crate::{Device, Result};

/// What the graph's memory held before a step.
pub(super) struct Snapshot<'a> {
    device: &'a Device,
    resolver: &'a Resolver<'a>,
    /// The addresses that the step may write.
    declared: Vec<Range<u64>>,
    /// Each root, the address from which it was read, and its bytes.
    contents: Vec<(RootId, u64, Vec<u8>)>,
}

pub(super) struct Change {
    pub place: String,
    pub details: String,
}

impl<'a> Snapshot<'a> {
    /// The device is idle, and the resolver's addresses are under this run's claim.
    pub fn take(
        device: &'a Device,
        resolver: &'a Resolver<'a>,
        step: &Operands<'_, Span>,
    ) -> Result<Self> {
        let (layout, written) = (resolver.layout, || {
            step.accesses().filter(|access| access.mode.writes())
        });
        let declared = written()
            .filter(|access| !matches!(layout.root(access.at.root).kind, RootKind::Token))
            .map(|access| resolver.place(&access.at))
            .map(|at| at.address..at.address + at.bytes as u64);
        let mut snapshot = Self {
            device,
            resolver,
            declared: declared.collect(),
            contents: Vec::new(),
        };
        // A step that declares nothing may write anything.
        if written().any(|access| access.at.root == EVERYTHING) {
            return Ok(snapshot);
        }
        for (id, root) in layout.roots.iter_enumerated() {
            let first = |bytes| resolver.fixed(id, 0)..resolver.fixed(id, bytes);
            let Range { start, end } = match &root.kind {
                // Buffers that overlap make one root, which can begin before any of them.
                RootKind::Buffer(memory) => Allocation::of(memory).extent.clone(),
                RootKind::Slot { bytes, .. } => first(resolver.count(bytes)),
                _ if id == ARENA || id == CONTROL => first(root.bytes),
                _ => 0..0,
            };
            if start < end {
                let bytes = snapshot.read(start, (end - start) as usize)?;
                snapshot.contents.push((id, start, bytes));
            }
        }
        Ok(snapshot)
    }

    fn read(&self, from: u64, len: usize) -> Result<Vec<u8>> {
        let mut bytes = zeroed::<u8>(len)?;
        let to = bytes.as_mut_ptr();
        match self.device.gpu() {
            // SAFETY: a root has this many bytes there, under the run's claim, and the copy is waited for.
            Some(gpu) => unsafe { gpu.transfers.copy(to.expose_provenance() as u64, from, len) }
                .and_then(|()| gpu.transfers.synchronize())
                .driver_err()?,
            // SAFETY: the same, and the reference device's memory is initialised host memory.
            None => unsafe { pointer::<u8>(from).copy_to_nonoverlapping(to, len) },
        }
        Ok(bytes)
    }

    /// Compares, once the step has ended.
    pub fn first_change(self) -> Result<Option<Change>> {
        for &(root, base, ref before) in &self.contents {
            let mut after = self.read(base, before.len())?;
            for range in &self.declared {
                let within =
                    |address: u64| (address.saturating_sub(base) as usize).min(before.len());
                let range = within(range.start)..within(range.end);
                after[range.clone()].copy_from_slice(&before[range]);
            }
            if after == *before {
                continue;
            }
            let mut changed = (0..before.len()).filter(|&at| before[at] != after[at]);
            let (first, count) = (changed.next().unwrap_or(0), changed.count() + 1);
            let (old, new) = (before[first], after[first]);
            return Ok(Some(Change {
                place: self.place(root, first as u64),
                details: format!(
                    "{} changed; the first, at {:#x}, from {old:#04x} to {new:#04x}",
                    counted(count, "undeclared byte"),
                    base + first as u64
                ),
            }));
        }
        Ok(None)
    }

    /// Names a byte of a root. In the arena no two temporaries share one, under this check.
    fn place(&self, root: RootId, byte: u64) -> String {
        let layout = self.resolver.layout;
        let temps = layout.roots.iter().filter_map(|temp| match temp.kind {
            RootKind::Temp { offset } if root == ARENA && temp.used && temp.bytes > 0 => {
                Some((byte.checked_sub(offset)?, temp))
            }
            _ => None,
        });
        match temps.min_by_key(|(byte, _)| *byte) {
            Some((byte, temp)) if byte < temp.bytes => format!("byte {byte} of `{}`", temp.name),
            Some((byte, temp)) => format!("byte {byte} of `{}`, past its end", temp.name),
            None if root == CONTROL => "kerngraph's own memory, before the temporaries".into(),
            None => format!("byte {byte} of `{}`", layout.root(root).name),
        }
    }
}
