//! Follows values from register to register, without regard to the order of instructions.

use crate::code::{FunctionCode, Inst, RegId};

/// The instructions that write and that read each register of a function.
pub(crate) struct RegisterFlow<'c, 'a> {
    code: &'c FunctionCode<'a>,
    pub writers: Vec<Vec<usize>>,
    pub readers: Vec<Vec<usize>>,
}

impl<'c, 'a> RegisterFlow<'c, 'a> {
    pub fn new(code: &'c FunctionCode<'a>) -> Self {
        let mut writers = vec![Vec::new(); code.registers.len()];
        let mut readers = writers.clone();
        for (at, inst) in code.insts.iter().enumerate() {
            inst.defs().into_iter().for_each(|id| writers[id].push(at));
            inst.uses().into_iter().for_each(|id| readers[id].push(at));
        }
        Self {
            code,
            writers,
            readers,
        }
    }

    /// For each register, whether the value of one of `starts` can reach it through instructions
    /// that `passes` accepts.
    pub fn forward(
        &self,
        starts: impl IntoIterator<Item = RegId>,
        passes: impl Fn(&Inst<'a>) -> bool,
    ) -> Vec<bool> {
        self.spread(starts, &self.readers, passes, Inst::defs)
    }

    /// For each register, whether its value can reach one of `ends` in that way.
    pub fn backward(
        &self,
        ends: impl IntoIterator<Item = RegId>,
        passes: impl Fn(&Inst<'a>) -> bool,
    ) -> Vec<bool> {
        self.spread(ends, &self.writers, passes, Inst::uses)
    }

    fn spread(
        &self,
        starts: impl IntoIterator<Item = RegId>,
        insts_of: &[Vec<usize>],
        passes: impl Fn(&Inst<'a>) -> bool,
        registers_of: impl Fn(&Inst<'a>) -> Vec<RegId>,
    ) -> Vec<bool> {
        let mut reached = vec![false; insts_of.len()];
        let mut followed = vec![false; self.code.insts.len()];
        let mut work = Vec::from_iter(starts);
        while let Some(id) = work.pop() {
            if std::mem::replace(&mut reached[id], true) {
                continue;
            }
            for &at in &insts_of[id] {
                let inst = &self.code.insts[at];
                if !std::mem::replace(&mut followed[at], true) && passes(inst) {
                    work.extend(registers_of(inst));
                }
            }
        }
        reached
    }
}
