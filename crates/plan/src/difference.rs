//! Compares two recordings of one closure that was given the same arguments.
//!
//! What differs comes from state on the host, such as a generator's offset. A graph repeats one
//! recording, so that state stands still.

use std::ops::Range;

use crate::diagnostic::{Diagnostic, counted};
use crate::launch::sides;
use crate::native::{NativeGraph, NativeKernel, NativeWork};

/// Where memory is mapped on 64-bit Linux. No number that is likely in an argument lies here.
const ADDRESSES: Range<u64> = 1 << 32..1 << 57;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Difference {
    /// A clause that names the node and the argument.
    what: String,
    /// How it can be harmless, if that is likely.
    pub doubt: Option<&'static str>,
}

const PADDING: &str = "this is harmless if those bytes are padding, which nothing sets";
const SCRATCH: &str = "this is harmless if the address is that of scratch memory from a cache";
const ORDER: &str = "this is harmless if nodes that run side by side were queued in another order";

impl Difference {
    /// The first difference that is beyond doubt, or else the first of all. `scratch` is the memory
    /// that the two recordings allocate, whose addresses do not count.
    pub fn between(
        first: &NativeGraph,
        second: &NativeGraph,
        scratch: &[Range<u64>],
    ) -> Option<Self> {
        let graphs = [first, second].map(|graph| graph.device_work(|_| true));
        let [first, second] = graphs.each_ref().map(|graph| {
            let works = graph.nodes.iter().map(|node| &node.work);
            Vec::from_iter(works.filter(|work| work.is_device_work()))
        });
        if first.len() != second.len() {
            let (before, after) = (counted(first.len(), "node"), second.len());
            let what = format!("it queued {before}, and then {after}");
            return Some(Self { what, doubt: None });
        }
        let pairs = || first.iter().zip(&second);
        let is_reordered = !graphs.iter().all(NativeGraph::is_chain)
            && pairs().any(|(a, b)| identity(a) != identity(b));
        let mut found = Vec::new();
        for (number, (a, b)) in (1..).zip(pairs()) {
            let node = format!("node {number}, `{}`,", a.name());
            found.extend(NodePair { node, scratch }.works(a, b));
        }
        let found = found.into_iter().map(|it| Self {
            doubt: it.doubt.or(is_reordered.then_some(ORDER)),
            ..it
        });
        found.min_by_key(|it| it.doubt.is_some())
    }

    /// The warning for the library step of this label.
    pub fn diagnostic(&self, label: &str) -> Diagnostic {
        let message = format!(
            "`{label}` queued other work when it was called again: {}",
            self.what
        );
        let help =
            "keep what changes from call to call in device memory, or use `CaptureOptions::eager`";
        let mut diagnostic = Diagnostic::new(message, help)
            .code("frozen-value")
            .note("every run and trip repeats one recording, with the same values");
        diagnostic.notes.extend(self.doubt.map(Into::into));
        diagnostic
    }
}

/// What a node runs, apart from its parameters.
fn identity(work: &NativeWork) -> (std::mem::Discriminant<NativeWork>, usize) {
    match work {
        NativeWork::Kernel(kernel) => (std::mem::discriminant(work), kernel.function),
        _ => (std::mem::discriminant(work), 0),
    }
}

/// The comparison of one pair of nodes.
struct NodePair<'a> {
    node: String,
    scratch: &'a [Range<u64>],
}

impl NodePair<'_> {
    fn works(&self, a: &NativeWork, b: &NativeWork) -> Vec<Difference> {
        if identity(a) != identity(b) {
            let what = format!("{} became `{}`", self.node, b.name());
            return vec![Difference { what, doubt: None }];
        }
        if let (NativeWork::Kernel(a), NativeWork::Kernel(b)) = (a, b) {
            return self.kernels(a, b);
        }
        let fields = |work: &NativeWork| match *work {
            NativeWork::Copy(ref copy) => {
                let [to, from] = [0, 1].map(|end| copy.on_device.map(|ends| ends[end]));
                [Some(copy.bytes), to, from, None]
            }
            NativeWork::Fill {
                address,
                bytes,
                pattern,
            } => [Some(bytes), Some(address), None, pattern.map(Into::into)],
            _ => [None; 4],
        };
        let names = ["the length", "the destination", "the source", "the value"];
        let pairs = names.into_iter().zip(fields(a).into_iter().zip(fields(b)));
        let differences = pairs.filter_map(|(name, (a, b))| self.words(name, a?, b?));
        differences.collect()
    }

    fn kernels(&self, a: &NativeKernel, b: &NativeKernel) -> Vec<Difference> {
        let shape = |it: &NativeKernel| {
            let (grid, block) = (sides(it.shape.grid), sides(it.shape.block));
            format!("<<<{grid}, {block}, {}>>>", it.shape.shared_bytes)
        };
        let shapes = (shape(a) != shape(b)).then(|| self.changed("the shape", shape(a), shape(b)));
        let pairs = (a.arguments.iter().flat_map(|it| it.iter()))
            .zip(b.arguments.iter().flat_map(|it| it.iter()));
        let arguments = (1..)
            .zip(pairs)
            .filter_map(|(number, (a, b))| self.argument(&format!("argument {number}"), a, b));
        shapes.into_iter().chain(arguments).collect()
    }

    fn argument(&self, name: &str, a: &[u8], b: &[u8]) -> Option<Difference> {
        let word = |bytes: &[u8]| (bytes.iter().rev()).fold(0, |sum, &it| sum << 8 | u64::from(it));
        // An empty struct, which a functor often is, takes one byte.
        if matches!(a.len(), 2 | 4 | 8) {
            return self.words(name, word(a), word(b));
        }
        let mut words = (0..).step_by(8).zip(a.chunks(8).zip(b.chunks(8)));
        let difference = words.find_map(|(offset, (a, b))| {
            let name = || format!("the word at byte {offset} of {name}");
            (a != b).then(|| self.words(&name(), word(a), word(b)))?
        })?;
        Some(Difference {
            doubt: difference.doubt.or(Some(PADDING)),
            ..difference
        })
    }

    fn words(&self, name: &str, a: u64, b: u64) -> Option<Difference> {
        let is_scratch = |at| (self.scratch.iter()).any(|it| (it.start..=it.end).contains(&at));
        (a != b && !(is_scratch(a) && is_scratch(b))).then(|| Difference {
            doubt: (ADDRESSES.contains(&a) && ADDRESSES.contains(&b)).then_some(SCRATCH),
            ..self.changed(name, format!("{a:#x}"), format!("{b:#x}"))
        })
    }

    fn changed(&self, name: &str, a: String, b: String) -> Difference {
        let what = format!("{name} of {} was {a}, and then {b}", self.node);
        Difference { what, doubt: None }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ids::NativeId;
    use crate::native::{EdgeData, NativeNode};
    use crate::step::Shape;

    const HEAP: u64 = 0x7f00_0000_0000;

    fn kernel(function: usize, blocks: u32, arguments: &[&[u8]]) -> NativeWork {
        NativeWork::Kernel(NativeKernel {
            function,
            symbol: Some(format!("k{function}").into()),
            shape: Shape {
                grid: [blocks, 1, 1],
                block: [32, 1, 1],
                shared_bytes: 0,
                cluster: None,
                cooperative: false,
            },
            arguments: Some(arguments.iter().collect()),
            attributes: None,
            may_need_cluster: false,
        })
    }

    fn graph(works: &[NativeWork], is_chain: bool) -> NativeGraph {
        let node = |(at, work): (usize, &NativeWork)| NativeNode {
            handle: at,
            work: work.clone(),
            after: FromIterator::from_iter(
                (is_chain && at > 0).then(|| (NativeId::new(at - 1), EdgeData::default())),
            ),
        };
        NativeGraph {
            nodes: works.iter().enumerate().map(node).collect(),
            edges_unknown: false,
        }
    }

    fn compare(a: &[NativeWork], b: &[NativeWork]) -> Option<(String, Option<&'static str>)> {
        let (a, b) = (graph(a, true), graph(b, true));
        let scratch = Vec::from_iter(a.allocations().chain(b.allocations()));
        Difference::between(&a, &b, &scratch).map(|it| (it.what, it.doubt))
    }

    #[test]
    fn a_number_that_differs_is_named_ahead_of_what_may_be_padding() {
        let call = |garbage: u8, offset: u32| {
            let pointer = HEAP.to_le_bytes();
            let draw = kernel(2, 1, &[&pointer, &offset.to_le_bytes()]);
            [kernel(1, 1, &[&[garbage; 12]]), draw]
        };
        assert_eq!(compare(&call(0, 0), &call(0, 0)), None);
        let what = "argument 2 of node 2, `k2`, was 0x0, and then 0x400";
        assert_eq!(
            compare(&call(0, 0), &call(1, 1024)),
            Some((what.into(), None))
        );
        let (what, doubt) = compare(&call(0, 0), &call(1, 0)).unwrap();
        assert!(what.starts_with("the word at byte 0 of argument 1 of node 1"));
        assert_eq!(doubt, Some(PADDING));
    }

    #[test]
    fn the_addresses_of_a_recordings_own_allocations_do_not_count() {
        let call = |start: u64, allocates: bool| {
            let inside = [[0; 8], (start + 64).to_le_bytes()].concat();
            let fill = NativeWork::Fill {
                address: start,
                bytes: 64,
                pattern: Some(0),
            };
            let works = [fill, kernel(1, 1, &[&start.to_le_bytes(), &inside])];
            let allocation = allocates.then_some(NativeWork::Allocation(start..start + 64));
            Vec::from_iter(allocation.into_iter().chain(works))
        };
        assert_eq!(compare(&call(HEAP, true), &call(HEAP + 4096, true)), None);
        let (what, doubt) = compare(&call(HEAP, false), &call(HEAP + 4096, false)).unwrap();
        assert!(what.starts_with("the destination of node 1, `fill`, was 0x7f"));
        assert_eq!(doubt, Some(SCRATCH));
    }

    #[test]
    fn other_nodes_and_shapes_are_named() {
        let [one, wide, two] = [(1, 1), (1, 4), (2, 1)].map(|(k, grid)| kernel(k, grid, &[]));
        let what = |a, b| compare(a, b).unwrap().0;
        let (forward, backward) = ([one.clone(), two.clone()], [two, one]);
        assert_eq!(
            what(&forward, &forward[..1]),
            "it queued 2 nodes, and then 1"
        );
        assert_eq!(what(&forward, &backward), "node 1, `k1`, became `k2`");
        assert_eq!(
            what(&forward[..1], &[wide]),
            "the shape of node 1, `k1`, was <<<1, 32, 0>>>, and then <<<4, 32, 0>>>"
        );
        let parallel = Difference::between(&graph(&forward, false), &graph(&backward, false), &[]);
        assert_eq!(parallel.unwrap().doubt, Some(ORDER));
    }
}
