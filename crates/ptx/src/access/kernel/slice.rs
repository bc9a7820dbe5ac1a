//! Finds the instructions that compute addresses, and the branches that decide which of them run.

use std::collections::HashMap;

use super::effects::memory_effect;
use super::functions::KernelFunctions;
use super::program::{AddressProgram, ProgramBlock, ProgramEdge, ProgramStep};
use super::{KernelAccesses, OpInput};
use crate::code::{Cfg, RegId};

pub(super) fn extract(
    functions: &KernelFunctions<'_>,
    kernel: &KernelAccesses,
) -> Option<AddressProgram> {
    let code = functions.kernel();
    let mut slicer = AddressSlicer {
        functions,
        steps: vec![Vec::new(); code.insts.len()],
        slots: HashMap::new(),
        registers: Vec::new(),
        is_needed: vec![false; code.cfg.blocks.len()],
        blocks: Vec::new(),
        edges: vec![None; code.cfg.blocks.len()],
    };
    for (index, access) in kernel.accesses.iter().enumerate() {
        if let Some(at) = access.inst.filter(|_| !kernel.reads_only_constants(access)) {
            let inst = &code.insts[at];
            let effect = memory_effect(inst)?;
            let (base, offset) = effect.address?;
            let step = ProgramStep::Access {
                index,
                base: functions.input(base),
                offset,
                bytes: effect.bytes?,
                guard: inst.guard.map(|it| (it.register, !it.negated)),
            };
            slicer.keep(at, step);
        }
    }
    slicer.close();
    AddressProgram::new(slicer.slots.len(), slicer.into_blocks())
}

struct AddressSlicer<'f, 'a> {
    functions: &'f KernelFunctions<'a>,
    /// What is kept of each instruction.
    steps: Vec<Vec<ProgramStep>>,
    /// The number that each needed register has in the program.
    slots: HashMap<RegId, usize>,
    /// Needed registers whose definitions are not yet kept.
    registers: Vec<RegId>,
    is_needed: Vec<bool>,
    /// Needed blocks whose controlling branches are not yet kept.
    blocks: Vec<usize>,
    /// The edges of each block whose branch is kept.
    edges: Vec<Option<Vec<ProgramEdge>>>,
}

impl AddressSlicer<'_, '_> {
    fn slot(&mut self, register: RegId) -> usize {
        let next = self.slots.len();
        *self.slots.entry(register).or_insert_with(|| {
            self.registers.push(register);
            next
        })
    }

    fn need_block(&mut self, block: usize) {
        if !std::mem::replace(&mut self.is_needed[block], true) {
            self.blocks.push(block);
        }
    }

    fn keep(&mut self, inst: usize, mut step: ProgramStep) {
        let (inputs, guard) = match &mut step {
            ProgramStep::Access { base, guard, .. } => (std::slice::from_mut(base), guard),
            ProgramStep::Compute(op) => {
                op.result = self.slot(op.result);
                (&mut op.inputs[..], &mut op.guard)
            }
        };
        for input in inputs {
            if let OpInput::Register(register, _) | OpInput::Negated(register) = input {
                *register = self.slot(*register);
            }
        }
        if let Some((register, _)) = guard {
            *register = self.slot(*register);
        }
        self.steps[inst].push(step);
        self.need_block(self.functions.kernel().cfg.block_of[inst]);
    }

    fn keep_branch(&mut self, block: usize) {
        if self.edges[block].is_some() {
            return;
        }
        let code = self.functions.kernel();
        let successors = &code.cfg.blocks[block].successors;
        let last = code.insts[code.cfg.blocks[block].insts.clone()].last();
        let guard = last
            .and_then(|it| it.guard)
            .filter(|_| successors.len() > 1);
        let guard = guard.map(|it| (self.slot(it.register), !it.negated));
        let edge = |(at, &target)| ProgramEdge {
            target,
            condition: guard.map(|(slot, taken)| (slot, taken == (at + 1 < successors.len()))),
        };
        self.edges[block] = Some(successors.iter().enumerate().map(edge).collect());
        self.need_block(block);
    }

    /// Keeps everything that the steps so far depend on.
    fn close(&mut self) {
        let functions = self.functions;
        let code = functions.kernel();
        let controllers = control_dependences(&code.cfg).unwrap_or_else(|| {
            code.cfg.order.iter().for_each(|&it| self.keep_branch(it));
            vec![Vec::new(); code.cfg.blocks.len()]
        });
        loop {
            if let Some(register) = self.registers.pop() {
                for &at in &functions.definitions[register] {
                    let op = functions.decode(&code.insts[at], register);
                    self.keep(at, ProgramStep::Compute(op));
                }
            } else if let Some(block) = self.blocks.pop() {
                controllers[block]
                    .iter()
                    .for_each(|&it| self.keep_branch(it));
            } else {
                return;
            }
        }
    }

    /// The kernel's blocks. One whose branch is not kept leads to its immediate post-dominator.
    fn into_blocks(mut self) -> Vec<ProgramBlock> {
        let cfg = &self.functions.kernel().cfg;
        let block = |(at, edges): (usize, Option<Vec<ProgramEdge>>)| {
            let skip = cfg.post_dominators.parent(at).map(|target| ProgramEdge {
                target,
                condition: None,
            });
            let steps = self.steps[cfg.blocks[at].insts.clone()].iter_mut();
            ProgramBlock {
                steps: steps.flat_map(std::mem::take).collect(),
                edges: edges.unwrap_or_else(|| Vec::from_iter(skip)),
                ..ProgramBlock::default()
            }
        };
        self.edges.into_iter().enumerate().map(block).collect()
    }
}

/// For each block, those whose branches decide whether it runs. It is `None` if a block cannot reach
/// the exit, or if the lists would be much larger than the graph.
fn control_dependences(cfg: &Cfg) -> Option<Vec<Vec<usize>>> {
    let tree = &cfg.post_dominators;
    let mut controllers = vec![Vec::new(); cfg.blocks.len()];
    let mut room = 32 * cfg.blocks.len();
    for &branch in cfg.order.iter().filter(|&&it| it != cfg.exit()) {
        let join = tree.parent(branch)?;
        for mut block in cfg.blocks[branch].successors.iter().copied() {
            while block != join {
                room = room.checked_sub(1)?;
                controllers[block].push(branch);
                block = tree.parent(block)?;
            }
        }
    }
    Some(controllers)
}
