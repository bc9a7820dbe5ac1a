//! The slice of a kernel that computes its addresses, with its loops and live registers.

use super::{OpInput, Operation, ScalarOp};
use crate::code::DominatorTree;

/// Larger programs would exhaust the work that one launch is allowed.
const MAX_BLOCKS: usize = 1024;
const MAX_REGISTERS: usize = 8192;
const MAX_LOOP_DEPTH: usize = 8;

#[derive(Clone, Debug)]
pub(in crate::access) enum ProgramStep {
    Compute(ScalarOp),
    Access {
        /// Its index among the kernel's accesses.
        index: usize,
        base: OpInput,
        offset: i64,
        bytes: u32,
        guard: Option<(usize, bool)>,
    },
}

#[derive(Clone, Copy, Debug)]
pub(in crate::access) struct ProgramEdge {
    pub target: usize,
    /// A predicate, and the value that it has on this edge.
    pub condition: Option<(usize, bool)>,
}

#[derive(Debug, Default)]
pub(in crate::access) struct ProgramBlock {
    pub steps: Vec<ProgramStep>,
    pub edges: Vec<ProgramEdge>,
    /// The registers whose values on entry may be used.
    pub live: Vec<usize>,
    /// The loop that it is the header of.
    pub heads: Option<usize>,
    /// The loop that lists it as a member.
    pub member_of: usize,
}

#[derive(Debug, Default)]
pub(in crate::access) struct NaturalLoop {
    pub header: usize,
    /// Its blocks after the header, in order. An inner loop is listed by its header alone.
    pub members: Vec<usize>,
    /// The registers that it writes and that are live at its header, with their sizes.
    pub carried: Vec<(usize, u32)>,
}

#[derive(Debug)]
pub(in crate::access) struct AddressProgram {
    pub registers: usize,
    /// In reverse post-order. Block 0 is an empty entry that no edge leads to.
    pub blocks: Vec<ProgramBlock>,
    /// Loop 0 is the whole program.
    pub loops: Vec<NaturalLoop>,
}

impl AddressProgram {
    /// Returns `None` if the program is too large, or has a loop with two entries.
    pub(super) fn new(registers: usize, blocks: Vec<ProgramBlock>) -> Option<Self> {
        let blocks = in_order(without_empty_blocks(blocks));
        if blocks.len() > MAX_BLOCKS || registers > MAX_REGISTERS {
            return None;
        }
        let mut program = Self {
            registers,
            blocks,
            loops: vec![NaturalLoop::default()],
        };
        let (predecessors, dominators, _) = dominators(&program.blocks);
        program.find_live_registers(&predecessors);
        program.find_loops(&predecessors, &dominators)?;
        Some(program)
    }

    /// The parameter and the offset of each 4-byte word that it loads.
    pub fn parameter_words(&self) -> Vec<(usize, u32)> {
        let mut words = Vec::new();
        for step in self.blocks.iter().flat_map(|block| &block.steps) {
            if let ProgramStep::Compute(op) = step
                && let Operation::Parameter { param, offset } = op.operation
            {
                words.extend((offset..offset + op.ty.bits / 8).map(|byte| (param, byte & !3)));
            }
        }
        words
    }

    fn find_live_registers(&mut self, predecessors: &[Vec<usize>]) {
        // For each register, the blocks that read it before they write it, and those that write it.
        let mut readers = vec![Vec::new(); self.registers];
        let mut writers = vec![Vec::new(); self.registers];
        for (at, block) in self.blocks.iter().enumerate() {
            let mut read = |register: usize, writers: &[Vec<usize>]| {
                if writers[register].last() != Some(&at) {
                    readers[register].push(at);
                }
            };
            for step in &block.steps {
                let (inputs, guard, result) = match step {
                    ProgramStep::Compute(op) => (&op.inputs[..], op.guard, Some(op.result)),
                    ProgramStep::Access { base, guard, .. } => {
                        (std::slice::from_ref(base), *guard, None)
                    }
                };
                for input in inputs {
                    if let OpInput::Register(register, _) | OpInput::Negated(register) = input {
                        read(*register, &writers);
                    }
                }
                if let Some((predicate, _)) = guard {
                    read(predicate, &writers);
                    result.inspect(|&old| read(old, &writers));
                }
                result.inspect(|&register| writers[register].push(at));
            }
            for (predicate, _) in block.edges.iter().filter_map(|edge| edge.condition) {
                read(predicate, &writers);
            }
        }
        for (register, mut stack) in readers.into_iter().enumerate() {
            while let Some(at) = stack.pop() {
                let live = &mut self.blocks[at].live;
                if live.last() != Some(&register) {
                    live.push(register);
                    let passes = |block: &&usize| writers[register].binary_search(block).is_err();
                    stack.extend(predecessors[at].iter().filter(passes));
                }
            }
        }
    }

    /// Outer loops come first in reverse post-order, so an inner one takes its blocks over.
    fn find_loops(
        &mut self,
        predecessors: &[Vec<usize>],
        dominators: &DominatorTree,
    ) -> Option<()> {
        let mut depths = vec![0];
        for header in 1..self.blocks.len() {
            let outer = self.blocks[header].member_of;
            self.loops[outer].members.push(header);
            let mut stack = Vec::from_iter(
                predecessors[header]
                    .iter()
                    .copied()
                    .filter(|&it| it >= header),
            );
            if stack.is_empty() {
                continue;
            }
            let is_natural = stack
                .iter()
                .all(|&latch| dominators.dominates(header, latch));
            if !is_natural || depths[outer] == MAX_LOOP_DEPTH {
                return None;
            }
            let (index, mut body) = (self.loops.len(), vec![header]);
            while let Some(at) = stack.pop() {
                if at != header && std::mem::replace(&mut self.blocks[at].member_of, index) != index
                {
                    body.push(at);
                    stack.extend(&predecessors[at]);
                }
            }
            let mut written_bits = vec![None; self.registers];
            for step in body.iter().flat_map(|&at| &self.blocks[at].steps) {
                if let ProgramStep::Compute(op) = step {
                    written_bits[op.result] = Some(op.result_bits);
                }
            }
            let live = self.blocks[header].live.iter().copied();
            self.loops.push(NaturalLoop {
                header,
                members: Vec::new(),
                carried: live
                    .filter_map(|it| Some((it, written_bits[it]?)))
                    .collect(),
            });
            self.blocks[header].heads = Some(index);
            depths.push(depths[outer] + 1);
        }
        Some(())
    }
}

/// Makes edges skip blocks that do nothing, and removes those that lead only to the exit. The
/// result has a new entry at its end.
fn without_empty_blocks(mut blocks: Vec<ProgramBlock>) -> Vec<ProgramBlock> {
    let (target, condition) = (0, None);
    blocks.push(ProgramBlock {
        edges: vec![ProgramEdge { target, condition }],
        ..ProgramBlock::default()
    });
    // Where each block leads, once that is known. An endless empty loop leads nowhere.
    let mut resolved: Vec<Option<Option<usize>>> = vec![None; blocks.len()];
    for first in 0..blocks.len() {
        let (mut at, mut chain) = (first, Vec::new());
        let end = loop {
            if let Some(end) = resolved[at] {
                break end;
            }
            resolved[at] = Some(None);
            chain.push(at);
            match (blocks[at].steps.is_empty(), &blocks[at].edges[..]) {
                (true, []) => break None,
                (true, [edge]) => at = edge.target,
                _ => break Some(at),
            }
        };
        chain.into_iter().for_each(|at| resolved[at] = Some(end));
    }
    for block in &mut blocks {
        block.edges.retain_mut(|edge| {
            let end = resolved[edge.target].flatten();
            end.inspect(|&end| edge.target = end).is_some()
        });
    }
    blocks
}

/// The blocks that the last one reaches, in reverse post-order.
fn in_order(mut blocks: Vec<ProgramBlock>) -> Vec<ProgramBlock> {
    let count = blocks.len();
    blocks.rotate_right(1);
    for edge in blocks.iter_mut().flat_map(|block| &mut block.edges) {
        edge.target = (edge.target + 1) % count;
    }
    let order = dominators(&blocks).2;
    let mut place = vec![0; count];
    order
        .iter()
        .enumerate()
        .for_each(|(at, &block)| place[block] = at);
    let take = |&block: &usize| {
        let mut block = std::mem::take(&mut blocks[block]);
        block
            .edges
            .iter_mut()
            .for_each(|edge| edge.target = place[edge.target]);
        block
    };
    order.iter().map(take).collect()
}

/// Each block's predecessors, the dominator tree from block 0, and the reverse post-order.
fn dominators(blocks: &[ProgramBlock]) -> (Vec<Vec<usize>>, DominatorTree, Vec<usize>) {
    let targets = |block: &ProgramBlock| Vec::from_iter(block.edges.iter().map(|edge| edge.target));
    let successors = Vec::from_iter(blocks.iter().map(targets));
    let mut predecessors = vec![Vec::new(); blocks.len()];
    for (at, targets) in successors.iter().enumerate() {
        targets
            .iter()
            .for_each(|&target| predecessors[target].push(at));
    }
    let (tree, order) = DominatorTree::new(
        blocks.len(),
        0,
        |at| &successors[at],
        |at| &predecessors[at],
    );
    (predecessors, tree, order)
}
