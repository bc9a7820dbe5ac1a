//! Finds the instructions that all threads of a block, or of a warp, reach together.
//!
//! Each register has one [`Uniformity`] for the whole function, which covers all that is written to
//! it. A block of code is as divergent as the branches that it depends on, and so is every value that
//! is computed in it. Both only grow, so the work list ends.

use super::agreement::{Agreement, LowBits, Uniformity};
use super::rules::{is_strong, may_be_global, together};
use crate::code::{FunctionCode, Inst, OperandKind, RegId};
use crate::flow::RegisterFlow;

const WARP: i64 = 32;

/// What the proof may rely on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Assumptions {
    /// The block's width is a multiple of 32, so a warp has consecutive `%tid.x` and one `%tid.y`.
    pub whole_warps: bool,
    /// No other block writes global memory, so threads that load one address get one value.
    pub one_block: bool,
}

/// For each instruction, the threads that all execute it or all skip it, if all of them entered the
/// function. A device function's arguments may differ between threads.
pub(super) fn agreements(
    code: &FunctionCode<'_>,
    is_kernel: bool,
    assumptions: Assumptions,
) -> Vec<Agreement> {
    let cfg = &code.cfg;
    let ends = |block| cfg.post_dominators.contains(block);
    let mut analysis = UniformityAnalysis {
        code,
        flow: RegisterFlow::new(code),
        is_kernel,
        assumptions,
        values: vec![None; code.registers.len()],
        control: (0..cfg.blocks.len())
            .map(|block| {
                if ends(block) {
                    Agreement::Block
                } else {
                    Agreement::None
                }
            })
            .collect(),
        branches: vec![Agreement::Block; cfg.blocks.len()],
        work: (0..code.insts.len()).rev().collect(),
    };
    for id in 0..code.registers.len() {
        if analysis.flow.writers[id].is_empty() {
            analysis.values[id] = Some(Uniformity::VARYING);
        }
    }
    for param in &code.params {
        if let &OperandKind::Register(id) = param {
            analysis.values[id] = Some(Uniformity::VARYING);
        }
    }
    match analysis.solve() {
        Some(()) => (0..code.insts.len())
            .map(|at| analysis.reach(at).unwrap_or(Agreement::None))
            .collect(),
        None => vec![Agreement::None; code.insts.len()],
    }
}

struct UniformityAnalysis<'c, 'a> {
    code: &'c FunctionCode<'a>,
    flow: RegisterFlow<'c, 'a>,
    is_kernel: bool,
    assumptions: Assumptions,
    /// For each register. `None` until an instruction that writes it has been followed.
    values: Vec<Option<Uniformity>>,
    /// For each block, who enters it together.
    control: Vec<Agreement>,
    /// For each block, who leaves it the same way, as far as that has been passed on.
    branches: Vec<Agreement>,
    work: Vec<usize>,
}

impl UniformityAnalysis<'_, '_> {
    /// Gives up on a graph that would take more than linear time.
    fn solve(&mut self) -> Option<()> {
        let mut steps_left = 256
            * self
                .code
                .insts
                .iter()
                .map(|it| 1 + it.span.len() / 32)
                .sum::<usize>();
        loop {
            while let Some(at) = self.work.pop() {
                let inst = &self.code.insts[at];
                steps_left = steps_left.checked_sub(1 + inst.span.len() / 32)?;
                let Some(reach) = self.reach(at) else {
                    continue;
                };
                if matches!(inst.opcode, "bra" | "brx" | "ret" | "exit") {
                    let index = inst.operand(0).and_then(|it| self.operand(it));
                    let agreement = index.map_or(reach, |it| reach.max(it.agreement()));
                    self.spread(self.code.cfg.block_of[at], agreement, &mut steps_left)?;
                } else if let Some(mut value) = self.result(inst) {
                    value.rest = value.rest.max(reach);
                    inst.defs().into_iter().for_each(|id| self.write(id, value));
                }
            }
            // A register that depends only on itself holds anything.
            let unset =
                Vec::from_iter((0..self.values.len()).filter(|&id| self.values[id].is_none()));
            if unset.is_empty() {
                return Some(());
            }
            unset
                .into_iter()
                .for_each(|id| self.write(id, Uniformity::VARYING));
        }
    }

    fn write(&mut self, id: RegId, value: Uniformity) {
        let joined = Some(self.values[id].map_or(value, |old| old.join(value)));
        if std::mem::replace(&mut self.values[id], joined) != joined {
            self.work.extend(&self.flow.readers[id]);
        }
    }

    fn reach(&self, at: usize) -> Option<Agreement> {
        let control = self.control[self.code.cfg.block_of[at]];
        Some(match self.code.insts[at].guard {
            Some(guard) => control.max(self.values[guard.register]?.agreement()),
            None => control,
        })
    }

    /// Passes a branch's divergence on to the blocks that depend on it.
    fn spread(&mut self, block: usize, agreement: Agreement, steps_left: &mut usize) -> Option<()> {
        let cfg = &self.code.cfg;
        let mut blocks = vec![block];
        while let Some(block) = blocks.pop() {
            if agreement <= self.branches[block] {
                continue;
            }
            self.branches[block] = agreement;
            // A trap ends the launch, so the threads that go on have not parted from any.
            let successors = &cfg.blocks[block].successors;
            let ways = successors.iter().filter(|&&to| !self.traps(to)).count();
            let is_choice = ways > 1 && self.last(block).is_some_and(|it| it.opcode != "trap");
            if !is_choice && agreement > self.control[block] {
                self.branches[block] = self.control[block];
                continue;
            }
            let join = cfg.post_dominators.parent(block);
            for &successor in successors {
                let path =
                    std::iter::successors(Some(successor), |&it| cfg.post_dominators.parent(it));
                for dependent in path.take_while(|&it| Some(it) != join) {
                    *steps_left = steps_left.checked_sub(1)?;
                    if self.control[dependent] < agreement {
                        self.control[dependent] = agreement;
                        self.work.extend(cfg.blocks[dependent].insts.clone());
                        blocks.push(dependent);
                    }
                }
            }
        }
        Some(())
    }

    fn last(&self, block: usize) -> Option<&Inst<'_>> {
        self.code.insts[self.code.cfg.blocks[block].insts.clone()].last()
    }

    fn traps(&self, block: usize) -> bool {
        (self.last(block)).is_some_and(|inst| inst.opcode == "trap" && inst.guard.is_none())
    }

    /// The number that an operand always is.
    fn constant(&self, operand: Option<&OperandKind<'_>>) -> Option<i64> {
        let literal = |operand: &OperandKind<'_>| match *operand {
            OperandKind::Integer(number) => Some(number),
            OperandKind::Special("WARP_SZ") => Some(WARP),
            _ => None,
        };
        match operand? {
            &OperandKind::Register(id) => {
                let &[only] = &self.flow.writers[id][..] else {
                    return None;
                };
                let inst = &self.code.insts[only];
                let is_whole = inst.operand(0) == operand && !self.code.params.contains(operand?);
                literal(
                    inst.operand(1)
                        .filter(|_| inst.opcode == "mov" && inst.guard.is_none() && is_whole)?,
                )
            }
            other => literal(other),
        }
    }

    fn operand(&self, operand: &OperandKind<'_>) -> Option<Uniformity> {
        let same = Uniformity::plain(Agreement::Block);
        let multiple = Uniformity {
            low: LowBits::Zero,
            ..same
        };
        let index = Uniformity {
            rest: Agreement::Warp,
            low: LowBits::Lane { small: true },
        };
        let whole_warps = self.assumptions.whole_warps;
        Some(match *operand {
            OperandKind::Register(id) => self.values[id]?,
            OperandKind::Negated(id) | OperandKind::Component(id) => {
                Uniformity::plain(self.values[id]?.agreement())
            }
            OperandKind::Integer(number) if number % WARP == 0 => multiple,
            OperandKind::Special("WARP_SZ") => multiple,
            OperandKind::Special("%ntid.x") if whole_warps => multiple,
            OperandKind::Special("%tid.x") if whole_warps => index,
            OperandKind::Special("%tid.y" | "%tid.z") if whole_warps => {
                Uniformity::plain(Agreement::Warp)
            }
            OperandKind::Special(name) => match name.split_once('.') {
                Some(("%ntid" | "%ctaid" | "%nctaid", _)) => same,
                _ => Uniformity::VARYING,
            },
            // Each thread has its own local memory, and its own arguments of calls.
            OperandKind::Local(id, _) => {
                let is_shared = self.code.symbols[id].space == ".shared";
                let is_param = self.is_kernel && id < self.code.params.len();
                if is_shared || is_param {
                    same
                } else {
                    Uniformity::VARYING
                }
            }
            _ => {
                let mut elements = operand.elements().iter();
                elements.try_fold(same, |all, it| Some(all.join(self.operand(&it.kind)?)))?
            }
        })
    }

    /// What an instruction writes, or `None` while an operand has no value yet.
    fn result(&self, inst: &Inst<'_>) -> Option<Uniformity> {
        let sources = inst.sources().iter().map(|it| self.operand(&it.kind));
        let sources = sources.collect::<Option<Vec<_>>>()?;
        let agreement = sources.iter().map(|it| it.agreement()).max();
        let pure = Uniformity::plain(agreement.unwrap_or(Agreement::Block));
        let is_full_mask = || {
            self.constant(inst.operands.last().map(|it| &it.kind))
                .is_some_and(|mask| mask as u32 == u32::MAX)
        };
        Some(match inst.opcode {
            "ld" | "ldu" => {
                let is_read_only = inst.has(".nc") || inst.opcode == "ldu";
                let may_change =
                    may_be_global(inst) && !is_read_only && !self.assumptions.one_block;
                if may_change || is_strong(inst) || inst.has(".local") {
                    Uniformity::VARYING
                } else {
                    pure
                }
            }
            "bar" | "barrier" => Uniformity::plain(Agreement::Block),
            "vote" | "redux" if is_full_mask() => Uniformity::plain(Agreement::Warp),
            // Every lane reads the same lane, which exists if the warp is whole.
            "shfl"
                if inst.has(".idx")
                    && is_full_mask()
                    && self.assumptions.whole_warps
                    && self.constant(inst.operand(3)) == Some(WARP - 1) =>
            {
                Uniformity::plain(sources.get(1)?.agreement().max(Agreement::Warp))
            }
            // The last three read a carry that is in no register.
            "atom" | "call" | "addc" | "subc" | "madc" => Uniformity::VARYING,
            _ if together(inst).is_some() || inst.has(".local") => Uniformity::VARYING,
            _ => self.index_arithmetic(inst, &sources).unwrap_or(pure),
        })
    }

    /// Follows a thread's index to where its lane is divided or compared away.
    fn index_arithmetic(&self, inst: &Inst<'_>, sources: &[Uniformity]) -> Option<Uniformity> {
        let is_integer = |word: &str| {
            matches!(
                word.split_at_checked(2),
                Some((".s" | ".u" | ".b", "32" | "64"))
            )
        };
        let (first, types) = inst.qualifiers.split_first()?;
        let is_plain = types.iter().all(|it| is_integer(it))
            && matches!(inst.operand(0), Some(OperandKind::Register(_)));
        let form = if is_integer(first) { "" } else { first };
        let second = self.constant(inst.operand(2));
        if !is_plain {
            return None;
        }
        Some(match (inst.opcode, form, sources) {
            ("mov", "", &[a]) | ("cvt", "", &[a]) => a,
            ("add", "", &[a, b]) => a.add(b),
            ("mul", ".lo" | ".wide", &[a, b]) => a.multiply(b),
            ("mad", ".lo" | ".wide", &[a, b, c]) => a.multiply(b).add(c),
            ("shl", "", &[a, _]) if second? >= 5 => Uniformity {
                rest: a.agreement(),
                low: LowBits::Zero,
            },
            ("shr", "", &[a, _]) if a.has_lane() && (5..64).contains(&second?) => {
                Uniformity::plain(a.high_agreement())
            }
            ("and", "", &[a, _]) if a.has_lane() && second? % WARP == 0 => Uniformity {
                rest: a.high_agreement(),
                low: LowBits::Zero,
            },
            // A signed division rounds negative numbers the other way.
            ("div", "", &[a, _])
                if a.has_lane()
                    && second? % WARP == 0
                    && (first.starts_with(".u") || a.low == LowBits::Lane { small: true }) =>
            {
                Uniformity::plain(a.high_agreement())
            }
            ("setp", ".lt" | ".ge" | ".lo" | ".hs", &[a, b])
            | ("setp", ".gt" | ".le" | ".hi" | ".ls", &[b, a])
                if a.has_lane() && b.low == LowBits::Zero =>
            {
                Uniformity::plain(a.high_agreement().max(b.rest))
            }
            ("setp", ".gt" | ".le" | ".hi" | ".ls", &[a, _])
                if a.has_lane() && second?.rem_euclid(WARP) == WARP - 1 =>
            {
                Uniformity::plain(a.high_agreement())
            }
            _ => return None,
        })
    }
}
