//! Basic blocks and the edges between them.

use std::ops::Range;

use super::dominators::DominatorTree;
use super::{CodeLabel, Inst, OperandKind};
use crate::lex::Span;

/// A control-flow graph. Blocks are numbered in the order of the text, and block 0 is the entry.
/// The last block is the exit. It is empty, and `ret`, `exit`, `trap` and the function's end lead
/// to it.
#[derive(Debug, Default)]
pub(crate) struct Cfg {
    pub blocks: Vec<BasicBlock>,
    /// The block of each instruction.
    pub block_of: Vec<usize>,
    /// The blocks that the entry reaches, in reverse post-order.
    pub order: Vec<usize>,
    pub dominators: DominatorTree,
    /// Its root is the exit, so it lacks the blocks that cannot reach that.
    pub post_dominators: DominatorTree,
}

#[derive(Debug, Default)]
pub(crate) struct BasicBlock {
    pub insts: Range<usize>,
    /// The targets of its last instruction, then the next block if control can fall through to it.
    /// A block is listed twice if it is both.
    pub successors: Vec<usize>,
    /// Blocks that the entry does not reach are included.
    pub predecessors: Vec<usize>,
}

fn ends_block(inst: &Inst<'_>) -> bool {
    matches!(inst.opcode, "bra" | "brx" | "ret" | "exit" | "trap")
}

/// The instructions that a branch can lead to, or `None` if it does not name labels.
fn targets(inst: &Inst<'_>, labels: &[CodeLabel<'_>], end: usize) -> Option<Vec<usize>> {
    let label = |operand: &OperandKind<'_>| match operand {
        OperandKind::Label(label) => Some(&labels[*label]),
        _ => None,
    };
    match inst.opcode {
        "bra" => Some(vec![label(inst.operand(0)?)?.inst]),
        "brx" => {
            let listed = label(inst.operand(1)?)?.targets.iter();
            listed.map(|it| Some(label(&it.kind)?.inst)).collect()
        }
        "ret" | "exit" | "trap" => Some(vec![end]),
        _ => Some(Vec::new()),
    }
}

impl Cfg {
    /// Builds the graph. Also returns the first branch whose targets are not known.
    pub(super) fn new(insts: &[Inst<'_>], labels: &[CodeLabel<'_>]) -> (Self, Option<Span>) {
        let end = insts.len();
        let (mut is_leader, mut unresolved) = (vec![false; end + 1], None);
        // Many branches can share one long list of targets, so their total is limited.
        let mut edges_left = 64 * (end + labels.len());
        let mut jumps = Vec::new();
        for (at, inst) in insts.iter().enumerate().filter(|it| ends_block(it.1)) {
            let known = (edges_left > 0).then(|| targets(inst, labels, end));
            let to = known.flatten().unwrap_or_else(|| {
                unresolved.get_or_insert(inst.span.clone());
                edges_left = edges_left.saturating_sub(labels.len());
                vec![end]
            });
            edges_left = edges_left.saturating_sub(to.len());
            is_leader[at + 1] = true;
            to.iter().for_each(|&target| is_leader[target] = true);
            jumps.push((at, to));
        }
        (is_leader[0], is_leader[end]) = (true, true);

        let mut cfg = Self::default();
        for (at, &leads) in is_leader.iter().enumerate() {
            if leads {
                cfg.blocks.push(BasicBlock::default());
            }
            let block = cfg.blocks.len() - 1;
            let range = &mut cfg.blocks[block].insts;
            *range = if leads { at } else { range.start }..end.min(at + 1);
            cfg.block_of.push(block);
        }
        for (at, to) in jumps {
            for target in to {
                cfg.connect(cfg.block_of[at], cfg.block_of[target]);
            }
        }
        for block in 0..cfg.exit() {
            let last = &insts[cfg.blocks[block].insts.end - 1];
            if !ends_block(last) || last.guard.is_some() {
                cfg.connect(block, block + 1);
            }
        }
        cfg.block_of.pop();

        let (count, exit) = (cfg.blocks.len(), cfg.exit());
        let successors = |block: usize| &cfg.blocks[block].successors[..];
        let predecessors = |block: usize| &cfg.blocks[block].predecessors[..];
        (cfg.dominators, cfg.order) = DominatorTree::new(count, 0, successors, predecessors);
        cfg.post_dominators = DominatorTree::new(count, exit, predecessors, successors).0;
        (cfg, unresolved)
    }

    fn connect(&mut self, from: usize, to: usize) {
        self.blocks[from].successors.push(to);
        self.blocks[to].predecessors.push(from);
    }

    pub fn exit(&self) -> usize {
        self.blocks.len() - 1
    }
}
