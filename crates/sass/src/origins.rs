//! Follows clock values and remote addresses through registers. A value that goes through memory
//! is lost.

use std::collections::BTreeSet;

use crate::flow::{Flow, FlowNode, FlowNodes, Way};
use crate::instruction::{Mapping, Register};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Origin {
    /// The clock read at this node, and whether it has been negated.
    Clock(FlowNode, bool),
    /// The block's own rank in its cluster.
    OwnRank,
    /// A generic address of its own shared memory.
    SharedWindow,
    OtherBlock,
}

/// What each register may hold.
type State = BTreeSet<(Register, Origin)>;

#[derive(Debug, Default)]
pub(crate) struct Origins {
    /// Clock reads of which the first is subtracted from the second.
    pub differences: BTreeSet<(FlowNode, FlowNode)>,
    /// The nodes that take a clock value as an operand.
    pub clock_users: FlowNodes,
    /// The nodes that touch another block's shared memory.
    pub remote: FlowNodes,
}

impl Origins {
    pub fn trace(flow: &Flow<'_>) -> Self {
        let mut origins = Self {
            remote: flow.all(|any| any.has("MULTICAST")),
            ..Self::default()
        };
        let mut states = vec![State::new(); flow.len()];
        let mut open = flow.all(|any| any.operands.contains("SR_") || any.mapping().is_some());
        while let Some(node) = open.pop_first() {
            let after = origins.step(flow, node, states[node].clone());
            for &next in flow.next(node, Way::Forward) {
                if !after.is_subset(&states[next]) {
                    states[next].extend(&after);
                    open.insert(next);
                }
            }
        }
        origins
    }

    fn step(&mut self, flow: &Flow<'_>, node: FlowNode, mut state: State) -> State {
        let this = flow.get(node);
        // Each origin, with the index of the operand that has it.
        let mut inputs = Vec::new();
        for read in this.reads() {
            let operand = read.operand;
            // The low word of a pair tells as much as both.
            let register = read.registers.start;
            let held = (register, Origin::Clock(0, false))..=(register, Origin::OtherBlock);
            for &(_, origin) in state.range(held) {
                match origin {
                    Origin::Clock(at, negated) => {
                        self.clock_users.insert(node);
                        inputs.push((operand, Origin::Clock(at, negated != read.negated)));
                    }
                    Origin::OtherBlock if read.is_address && this.can_reach_other_blocks() => {
                        self.remote.insert(node);
                    }
                    Origin::OwnRank if !this.is_move() => {}
                    _ => inputs.push((operand, origin)),
                }
            }
        }
        let mut subtracts = false;
        for &(one, start) in &inputs {
            for &(other, end) in &inputs {
                if let (Origin::Clock(start, true), Origin::Clock(end, false)) = (start, end)
                    && one != other
                {
                    self.differences.insert((start, end));
                    subtracts = true;
                }
            }
        }

        let holds = |operand, origin| {
            let mut reads = this.reads();
            reads.any(|read| {
                read.operand == operand && state.contains(&(read.registers.start, origin))
            })
        };
        // CUDA 12 maps every address of the block's own shared memory too.
        let leaves_block = |Mapping { rank, address }| {
            address.is_none_or(|address| holds(address, Origin::SharedWindow))
                && rank.is_none_or(|rank| !holds(rank, Origin::OwnRank))
        };
        let outputs = if this.reads_clock() {
            vec![Origin::Clock(node, false)]
        } else if this.reads_own_rank() {
            vec![Origin::OwnRank]
        } else if this.reads_shared_window() {
            vec![Origin::SharedWindow]
        } else if this.mapping().is_some_and(leaves_block) {
            vec![Origin::OtherBlock]
        } else if subtracts || this.is_load() {
            Vec::new()
        } else {
            inputs.into_iter().map(|(_, origin)| origin).collect()
        };
        let written = this.writes();
        if !this.predicated {
            state.retain(|(register, _)| !written.contains(register));
        }
        if !written.is_empty() {
            state.extend(outputs.into_iter().map(|origin| (written.start, origin)));
        }
        state
    }
}
