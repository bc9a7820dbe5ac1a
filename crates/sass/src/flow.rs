//! The control flow of a kernel, an instruction to a node.
//!
//! A called function gets nodes of its own for each call, so that no path enters it from one place
//! and returns to another.

use std::collections::{BTreeSet, HashMap};

use crate::instruction::Instruction;
use crate::listing::{Kernel, Listing};

/// Past this many nodes, further calls are not followed.
const MOST_NODES: usize = 500_000;
const DEEPEST_CALL: usize = 16;

pub(crate) type FlowNode = usize;
pub(crate) type FlowNodes = BTreeSet<FlowNode>;

#[derive(Clone, Copy)]
pub(crate) enum Way {
    Forward,
    Back,
}

/// Node 0 is the entry, if there is any code.
pub(crate) struct Flow<'a> {
    code: &'a [Instruction<'a>],
    /// The index of each node's instruction.
    at: Vec<usize>,
    /// Successors, then predecessors.
    edges: [Vec<Vec<FlowNode>>; 2],
    pub unfollowed: Vec<FlowNode>,
}

impl<'a> Flow<'a> {
    pub fn new(listing: &'a Listing<'a>, kernel: &Kernel<'_>) -> Self {
        let code = &listing.code[..];
        let entry = listing
            .labels
            .get(kernel.symbol)
            .filter(|&&at| at < code.len());
        // A place is an instruction, and the calls that are open there.
        let mut places: Vec<(usize, Vec<usize>)> =
            entry.map(|&at| (at, vec![])).into_iter().collect();
        let mut nodes: HashMap<_, _> = places.iter().map(|place| (place.clone(), 0)).collect();
        let (mut successors, mut unfollowed) = (Vec::new(), Vec::new());
        while let Some((at, calls)) = places.get(successors.len()).cloned() {
            let this = &code[at];
            let words = this.operands.split(['(', ')', ' ', ',', '"']);
            let targets: Vec<_> = words.filter_map(|word| listing.labels.get(word)).collect();
            let mut next = Vec::new();
            let mut goes_on = this.predicated;
            match this.opcode {
                "EXIT" | "KILL" => {}
                "BPT" => goes_on |= !this.has("TRAP"),
                "RET" => next.extend(
                    calls
                        .split_last()
                        .map(|(call, rest)| (call + 1, rest.into())),
                ),
                "CALL" => match targets[..] {
                    [&target] if may_enter(at, &calls, places.len()) => {
                        next.push((target, [&calls[..], &[at]].concat()));
                    }
                    _ => {
                        unfollowed.push(successors.len());
                        goes_on = true;
                    }
                },
                "BRA" | "BRX" | "BRXU" | "JMP" | "JMX"
                    if !skips_cluster_barrier(code, at, kernel) =>
                {
                    unfollowed.extend(targets.is_empty().then_some(successors.len()));
                    next.extend(targets.iter().map(|&&target| (target, calls.clone())));
                    goes_on |= is_conditional(this);
                }
                _ => goes_on = true,
            }
            next.extend(goes_on.then_some((at + 1, calls)));
            let node_of = |place: (usize, Vec<usize>)| {
                *nodes.entry(place).or_insert_with_key(|place| {
                    places.push(place.clone());
                    places.len() - 1
                })
            };
            let known = next.into_iter().filter(|(at, _)| *at < code.len());
            successors.push(known.map(node_of).collect::<Vec<_>>());
        }
        let mut predecessors = vec![Vec::new(); successors.len()];
        for (node, next) in successors.iter().enumerate() {
            next.iter().for_each(|&next| predecessors[next].push(node));
        }
        Self {
            code,
            at: places.into_iter().map(|(at, _)| at).collect(),
            edges: [successors, predecessors],
            unfollowed,
        }
    }

    pub fn len(&self) -> usize {
        self.at.len()
    }

    pub fn get(&self, node: FlowNode) -> &'a Instruction<'a> {
        &self.code[self.at[node]]
    }

    /// Its instruction's place in the listing.
    pub fn position(&self, node: FlowNode) -> usize {
        self.at[node]
    }

    pub fn next(&self, node: FlowNode, way: Way) -> &[FlowNode] {
        &self.edges[way as usize][node]
    }

    pub fn all(&self, wanted: impl Fn(&Instruction<'_>) -> bool) -> FlowNodes {
        (0..self.len())
            .filter(|&node| wanted(self.get(node)))
            .collect()
    }

    /// The nodes that are one step or more from `starts`. A path ends at a node where it `stops`,
    /// and that node is among them.
    pub fn reach(
        &self,
        starts: impl IntoIterator<Item = FlowNode>,
        way: Way,
        stops: impl Fn(FlowNode) -> bool,
    ) -> FlowNodes {
        let (mut seen, mut open) = (FlowNodes::new(), Vec::from_iter(starts));
        while let Some(node) = open.pop() {
            let next = self.next(node, way).iter().copied();
            open.extend(next.filter(|&next| seen.insert(next) && !stops(next)));
        }
        seen
    }

    /// The nodes before this one in straight-line code, nearest first.
    pub fn run_before(&self, node: FlowNode) -> impl Iterator<Item = FlowNode> {
        let only = move |&node: &FlowNode| match self.next(node, Way::Back) {
            &[before] if before < node => Some(before),
            _ => None,
        };
        std::iter::successors(only(&node), only)
    }

    /// Their instructions, each once, in the listing's order.
    pub fn instructions(
        &self,
        nodes: impl IntoIterator<Item = FlowNode>,
    ) -> Vec<&'a Instruction<'a>> {
        let positions: BTreeSet<_> = nodes.into_iter().map(|node| self.at[node]).collect();
        positions.into_iter().map(|at| &self.code[at]).collect()
    }
}

fn may_enter(call: usize, open: &[usize], nodes: usize) -> bool {
    nodes < MOST_NODES && open.len() < DEEPEST_CALL && !open.contains(&call)
}

/// A branch can have its condition as a guard, or as an operand before its target.
fn is_conditional(branch: &Instruction<'_>) -> bool {
    branch.predicated || branch.opcode == "BRA" && branch.operand_list().count() > 1
}

/// A kernel that need not run in clusters tests for them before each half of a cluster barrier,
/// and has a block barrier for the other case. It is checked as if it ran in clusters.
fn skips_cluster_barrier(code: &[Instruction<'_>], at: usize, kernel: &Kernel<'_>) -> bool {
    let around = [
        "MEMBAR",
        "ERRBAR",
        "CGAERRBAR",
        "CCTL",
        "WARPSYNC",
        "ENDCOLLECTIVE",
    ];
    let after = code[at + 1..].iter();
    let mut after = after.filter(|next| !around.contains(&next.opcode) && !next.is_setup());
    !kernel.needs_cluster
        && is_conditional(&code[at])
        && after
            .next()
            .is_some_and(|half| half.opcode.starts_with("UCGABAR_"))
        && after
            .next()
            .is_some_and(|next| matches!(next.opcode, "BRA" | "EXIT"))
}
