//! A function's instructions, with names resolved, and its control-flow graph.
//!
//! There is no grammar for each instruction, so those of later PTX versions are read too. Reading
//! never fails: text that does not fit is skipped, and [`FunctionCode::irregular`] says where.

mod cfg;
mod dominators;
mod operand;
mod read;
mod scopes;
#[cfg(test)]
mod tests;

pub(crate) use cfg::Cfg;
pub(crate) use dominators::DominatorTree;
pub(crate) use operand::{InstOperand, OperandKind};

use crate::known;
use crate::lex::Span;
use crate::module::{Declaration, Module};

/// An index into [`FunctionCode::registers`].
pub(crate) type RegId = usize;

/// The code of one kernel or device function.
#[derive(Debug, Default)]
pub(crate) struct FunctionCode<'a> {
    /// In the order of the text.
    pub insts: Vec<Inst<'a>>,
    /// The registers that are parameters or that an instruction names.
    pub registers: Vec<RegisterInfo>,
    /// The parameters and variables that the function declares, in order, but for registers.
    pub symbols: Vec<LocalSymbol<'a>>,
    pub labels: Vec<CodeLabel<'a>>,
    /// The parameters, in order. Each is an [`OperandKind::Local`] or an [`OperandKind::Register`].
    pub params: Vec<OperandKind<'a>>,
    /// The return values of a device function, in the same form.
    pub results: Vec<OperandKind<'a>>,
    pub cfg: Cfg,
    /// The first text that was not understood, such as a branch to no label. If there is any,
    /// instructions or edges may be missing.
    pub irregular: Option<Span>,
}

impl<'a> FunctionCode<'a> {
    /// Reads the kernel with this index among the module's entries.
    pub fn of_entry(module: &'a Module<'_>, entry: usize) -> Self {
        let declaration = &module.declarations[module.kernels[entry].declaration];
        Self::of_declaration(module, declaration).unwrap_or_default()
    }

    /// Reads a kernel or a function, unless the declaration has no body.
    pub fn of_declaration(module: &'a Module<'_>, declaration: &Declaration) -> Option<Self> {
        let body = module.body(declaration)?;
        Some(read::function(module.source(), declaration, &body.span))
    }
}

/// One instruction.
#[derive(Debug)]
pub(crate) struct Inst<'a> {
    /// From the guard or the opcode to the semicolon, which is included.
    pub span: Span,
    /// The opcode with its qualifiers.
    pub mnemonic: Span,
    pub guard: Option<GuardPredicate>,
    pub opcode: &'a str,
    /// With their dots.
    pub qualifiers: Vec<&'a str>,
    pub operands: Vec<InstOperand<'a>>,
    /// The file number and the line of the last `.loc` before it.
    pub loc: Option<(u32, u32)>,
}

/// `@p` or `@!p`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct GuardPredicate {
    pub register: RegId,
    pub negated: bool,
}

impl<'a> Inst<'a> {
    /// Whether it has this qualifier, which is given with its dot.
    pub fn has(&self, qualifier: &str) -> bool {
        self.qualifiers.contains(&qualifier)
    }

    /// Whether its opcode and all its qualifiers are known.
    pub fn is_known(&self) -> bool {
        known::is_instruction(self.opcode, self.qualifiers.iter().copied())
    }

    pub fn operand(&self, index: usize) -> Option<&OperandKind<'a>> {
        self.operands.get(index).map(|operand| &operand.kind)
    }

    /// The operand that receives the result. It is always the first.
    pub fn destination(&self) -> Option<&InstOperand<'a>> {
        let first = self.operands.first()?;
        let has_result = match self.opcode {
            "call" => matches!(first.kind, OperandKind::List(_)),
            "bar" | "barrier" => self.has(".red"),
            "tcgen05" => self.has(".ld"),
            "bra" | "brx" | "nanosleep" | "pmevent" | "setmaxnreg" | "stackrestore" => false,
            _ => !matches!(
                first.kind,
                OperandKind::Address { .. } | OperandKind::Coordinates(_)
            ),
        };
        has_result.then_some(first)
    }

    /// The operands other than the destination.
    pub fn sources(&self) -> &[InstOperand<'a>] {
        &self.operands[usize::from(self.destination().is_some())..]
    }

    /// The registers that it writes. Under a guard they may keep their old values.
    pub fn defs(&self) -> Vec<RegId> {
        let mut registers = Vec::new();
        if let Some(destination) = self.destination() {
            destination.kind.collect_registers(&mut registers);
        }
        registers
    }

    /// The registers that it reads, the guard included. A destination is among them if it is an
    /// accumulator, if only a part of it is written, or if the instruction is not known.
    pub fn uses(&self) -> Vec<RegId> {
        let mut registers = Vec::from_iter(self.guard.map(|guard| guard.register));
        let reads_destination = self.destination().is_some_and(|destination| {
            self.opcode == "wgmma" || destination.kind.is_partial() || !self.is_known()
        });
        let read = match reads_destination {
            true => &self.operands,
            false => self.sources(),
        };
        for operand in read {
            operand.kind.collect_registers(&mut registers);
        }
        registers
    }

    /// The parts of a `call`.
    pub fn call(&self) -> Option<CallOperands<'_, 'a>> {
        if self.opcode != "call" {
            return None;
        }
        let sources = self.sources();
        Some(CallOperands {
            results: self.destination().map_or(&[], |it| it.kind.elements()),
            callee: &sources.first()?.kind,
            arguments: sources.get(1).map_or(&[], |it| it.kind.elements()),
        })
    }
}

/// `call (results), callee, (arguments)`.
#[derive(Debug)]
pub(crate) struct CallOperands<'i, 'a> {
    pub results: &'i [InstOperand<'a>],
    pub callee: &'i OperandKind<'a>,
    pub arguments: &'i [InstOperand<'a>],
}

#[derive(Debug)]
pub(crate) struct RegisterInfo {
    /// The size of the whole register. It is 1 for a predicate, and 0 if the type is not known.
    pub bits: u32,
    /// Whether it is declared `.v2`, `.v4` or `.v8`.
    pub is_vector: bool,
}

/// A parameter or a variable that a function declares.
#[derive(Debug)]
pub(crate) struct LocalSymbol<'a> {
    /// The whole declaration, with its semicolon if it has one. It can declare several names.
    pub statement: Span,
    /// The state space, with its dot: `.param`, `.local`, `.shared`, `.global` or `.const`.
    pub space: &'a str,
    /// Its size, unless the declaration leaves that open.
    pub bytes: Option<u64>,
    pub align: Option<u32>,
}

#[derive(Debug)]
pub(crate) struct CodeLabel<'a> {
    /// The index of the next instruction, which is their count if none follows.
    pub inst: usize,
    /// The labels that it lists, if it names a `.branchtargets` directive.
    pub targets: Vec<InstOperand<'a>>,
}
