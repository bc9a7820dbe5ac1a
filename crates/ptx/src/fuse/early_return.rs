//! Finds the test with which a kernel starts, such as `if (i >= n) return;`.
//!
//! ptxas forwards no store to a load if some threads come to the load without passing the store. So
//! where neighbours start with the same test, a thread that fails the first goes past them all. It
//! would have done nothing in any of them.

use std::collections::HashMap;

use super::rounding::is_unrounded;
use super::rules::is_launch_index;
use crate::code::{FunctionCode, Inst, OperandKind};

/// A kernel's first branch, if it returns and nothing before it has an effect.
#[derive(Clone, Copy, Debug)]
pub(super) struct EarlyReturn {
    /// The index of the instruction.
    pub at: usize,
    /// Calls with one block and equal tests are left by the same threads.
    pub test: (ValueNumber, bool),
}

type ValueNumber = usize;

/// Gives equal numbers to values that are computed in the same way from the fused kernel's parameters.
#[derive(Debug, Default)]
pub(super) struct Values(HashMap<(String, Vec<ValueNumber>), ValueNumber>);

impl Values {
    /// `args` are the fused parameters of the call.
    pub fn early_return(&mut self, code: &FunctionCode<'_>, args: &[usize]) -> Option<EarlyReturn> {
        let entry = code
            .cfg
            .blocks
            .first()
            .filter(|it| it.predecessors.is_empty())?;
        let (last, before) = code.insts[entry.insts.clone()].split_last()?;
        let is_return = |inst: &Inst<'_>| matches!(inst.opcode, "ret" | "exit");
        let returns = match (last.opcode, last.operand(0)) {
            ("bra", Some(&OperandKind::Label(label))) => (code.insts.get(code.labels[label].inst))
                .is_none_or(|it| is_return(it) && it.guard.is_none()),
            _ => is_return(last),
        };
        let guard = last
            .guard
            .filter(|_| returns && before.iter().all(is_plain))?;

        let mut registers = vec![None; code.registers.len()];
        for inst in before {
            let sources = inst
                .sources()
                .iter()
                .map(|it| self.operand(&it.kind, &registers, args));
            let sources: Option<Vec<_>> = sources.collect();
            let is_whole = inst.destination().is_some_and(|it| !it.kind.is_partial());
            let result = sources
                .filter(|_| is_whole)
                .map(|sources| self.result(inst, sources));
            match inst.operand(0) {
                Some(&OperandKind::Register(id)) if !code.registers[id].is_vector => {
                    // A load or a conversion fills a register that is wider than its type.
                    let bits = code.registers[id].bits;
                    let widens = matches!(inst.opcode, "ld" | "cvt");
                    registers[id] = result.map(|it| {
                        if widens {
                            self.number(format!("{bits} bits"), vec![it])
                        } else {
                            it
                        }
                    });
                }
                _ => inst.defs().into_iter().for_each(|id| registers[id] = None),
            }
        }
        Some(EarlyReturn {
            at: before.len(),
            test: (registers[guard.register]?, guard.negated),
        })
    }

    fn number(&mut self, operation: String, operands: Vec<ValueNumber>) -> ValueNumber {
        let next = self.0.len();
        *self.0.entry((operation, operands)).or_insert(next)
    }

    fn operand(
        &mut self,
        operand: &OperandKind<'_>,
        registers: &[Option<ValueNumber>],
        args: &[usize],
    ) -> Option<ValueNumber> {
        let leaf = match operand {
            &OperandKind::Register(id) => return registers[id],
            OperandKind::Integer(number) => number.to_string(),
            OperandKind::Special(name) if is_launch_index(name) => (*name).to_owned(),
            OperandKind::Address { base, offset } => match base.kind {
                OperandKind::Local(id, _) => format!("[{}+{offset}]", args.get(id)?),
                _ => return None,
            },
            _ => return None,
        };
        Some(self.number(leaf, Vec::new()))
    }

    fn result(&mut self, inst: &Inst<'_>, mut sources: Vec<ValueNumber>) -> ValueNumber {
        if let ("add" | "mul" | "mad", Some(commuting)) = (inst.opcode, sources.get_mut(..2)) {
            commuting.sort_unstable();
        }
        self.number(inst.opcode.to_owned() + &inst.qualifiers.concat(), sources)
    }
}

/// Whether it only computes a register. A product is excluded, since ptxas might contract it with
/// what follows the test once it has removed that.
fn is_plain(inst: &Inst<'_>) -> bool {
    inst.guard.is_none()
        && match inst.opcode {
            "ld" => inst.has(".param"),
            "mov" | "cvt" | "cvta" | "add" | "sub" | "mad" | "shl" | "shr" | "and" | "or"
            | "min" | "max" | "setp" => true,
            "mul" => !is_unrounded(inst, &["mul"]),
            _ => false,
        }
}
