//! Finds what launches touch with the inputs as they are, and how their threads share it.

use std::sync::Arc;

use index_vec::IndexSlice;
use kerngraph_ptx::access::{Footprint, Sharing};
use rustc_hash::FxHashMap;

use super::InputValues;
use super::geometry::fusable;
use crate::ids::{CaptureId, OriginId};
use crate::ir::PlannedCapture;
use crate::program::{Layout, RootKind, Span};
use crate::reason::NotFused;
use crate::step::{Arg, Derived, Launch, LaunchSource};

/// A kernel this short has a load or two in each trip of its loop, and so few to issue together.
const SHORT_KERNEL: usize = 48;
/// The most pairs that are remembered. A run compares at most 64 launches with each other.
const MOST_PAIRS: usize = 1 << 14;

pub(crate) struct Prover<'a> {
    pub layout: &'a Layout,
    inputs: &'a InputValues,
    captures: &'a IndexSlice<CaptureId, [PlannedCapture]>,
    /// By the addresses of two footprints, which the entry keeps in use.
    pairs: FxHashMap<[usize; 2], (Sharing, [Arc<Footprint>; 2])>,
}

/// A launch, with what it touches.
#[derive(Clone)]
pub(crate) struct AnalysedLaunch {
    pub origin: OriginId,
    pub launch: Arc<Launch<Span>>,
    pub footprint: Arc<Footprint>,
}

impl<'a> Prover<'a> {
    pub fn new(
        layout: &'a Layout,
        inputs: &'a InputValues,
        captures: &'a IndexSlice<CaptureId, [PlannedCapture]>,
    ) -> Self {
        Self {
            layout,
            inputs,
            captures,
            pairs: FxHashMap::default(),
        }
    }

    fn place(&self, span: &Span) -> (u64, usize) {
        let range = span.range(&self.inputs.values);
        let address = self.inputs.addresses[span.root.index()] + range.start;
        (address, (range.end - range.start) as usize)
    }

    fn bytes(&self, arg: &Arg<Span>) -> Option<Vec<u8>> {
        Some(match arg {
            Arg::Scalar(operand) => {
                operand.eval(&self.inputs.values).bits.to_le_bytes()[..arg.bytes()].into()
            }
            Arg::Bytes(bytes) => bytes.to_vec(),
            Arg::Pointer(access) => self.place(&access.at).0.to_le_bytes().into(),
            Arg::Built { uses, build, .. } => {
                let places = uses.iter().map(|access| self.place(&access.at)).collect();
                (self
                    .inputs
                    .built
                    .get(&(Arc::as_ptr(build).addr(), places))?)
                .clone()
            }
            &Arg::Derived(Derived::Recorded {
                capture,
                node,
                position,
                ..
            }) => self.captures[capture].argument(node, position)?.into(),
            Arg::Derived(Derived::Bits(operand)) => {
                operand.eval(&self.inputs.values).bits.to_le_bytes().into()
            }
            Arg::Derived(Derived::Test(..)) => return None,
        })
    }

    pub fn analyse(
        &self,
        origin: OriginId,
        launch: &Arc<Launch<Span>>,
    ) -> Result<AnalysedLaunch, NotFused> {
        let shape = (launch.shape).map(|size| size.count(&self.inputs.values) as u32);
        let args: Option<Vec<_>> = launch.args.iter().map(|arg| self.bytes(arg)).collect();
        let (Some(ptx), Some(args), false) =
            (&launch.kernel.facts().ptx, args, shape.grid.contains(&0))
        else {
            return Err(NotFused::EmptyOrUnknown(origin));
        };
        // A step that reaches memory in other ways may reach it from any of its pointers.
        let is_token = |span: &Span| matches!(self.layout.root(span.root).kind, RootKind::Token);
        let is_direct = launch.indirect.iter().all(|access| is_token(&access.at))
            && !matches!(launch.source, LaunchSource::Captured(..));
        let accesses = launch.args.iter().flat_map(Arg::accesses);
        let extents = accesses.filter(|_| is_direct).map(|access| {
            let (start, root) = (access.at.root.index(), self.layout.root(access.at.root));
            let bytes = match &root.kind {
                RootKind::Slot { bytes, .. } => bytes.count(&self.inputs.values),
                _ => root.bytes,
            };
            self.inputs.addresses[start]..self.inputs.addresses[start] + bytes
        });
        let args = Vec::from_iter(args.iter().map(Vec::as_slice));
        Ok(AnalysedLaunch {
            origin,
            launch: launch.clone(),
            footprint: ptx.footprint([shape.grid, shape.block], &args, merged(extents.collect())),
        })
    }

    /// The two have one shape.
    fn sharing(&mut self, first: &AnalysedLaunch, second: &AnalysedLaunch) -> &Sharing {
        if self.pairs.len() > MOST_PAIRS {
            self.pairs.clear();
        }
        let both = [&first.footprint, &second.footprint];
        let entry = self.pairs.entry(both.map(|it| Arc::as_ptr(it).addr()));
        &(entry.or_insert_with(|| (both[0].sharing(both[1]), both.map(Arc::clone)))).0
    }

    /// Checks that two launches of one grid of many blocks can be in one kernel.
    pub fn check_pair(
        &mut self,
        first: &AnalysedLaunch,
        second: &AnalysedLaunch,
    ) -> Result<(), NotFused> {
        if let Sharing::CrossBlock {
            first: ours,
            second: theirs,
            understood,
        } = self.sharing(first, second)
        {
            return Err(NotFused::SharedAcrossBlocks {
                accesses: Arc::new([
                    (first.origin, ours.clone()),
                    (second.origin, theirs.clone()),
                ]),
                understood: *understood,
            });
        }
        for (reader, writer) in [(first, second), (second, first)] {
            let fusable = fusable(reader.origin, &reader.launch)?;
            if fusable.batches_loads
                && fusable.instructions > SHORT_KERNEL
                && let Some(site) = reader.footprint.cached_read_of(&writer.footprint)
            {
                return Err(NotFused::LosesReadOnlyLoads(reader.origin, site.into()));
            }
        }
        Ok(())
    }

    /// Whether threads of a block have to wait for each other between two launches that are fused.
    pub fn needs_barrier(&mut self, first: &AnalysedLaunch, second: &AnalysedLaunch) -> bool {
        match first.launch.shape.block == second.launch.shape.block {
            true => !matches!(
                self.sharing(first, second),
                Sharing::None | Sharing::SameThread
            ),
            false => first.footprint.conflicts(&second.footprint),
        }
    }
}

/// The ranges, with those that overlap made one. Temporaries and slots that are only read can overlap.
fn merged(mut ranges: Vec<std::ops::Range<u64>>) -> Vec<std::ops::Range<u64>> {
    ranges.sort_by_key(|range| range.start);
    ranges.dedup_by(|later, earlier| {
        let overlaps = later.start < earlier.end;
        earlier.end = earlier.end.max(if overlaps { later.end } else { 0 });
        overlaps
    });
    ranges
}
