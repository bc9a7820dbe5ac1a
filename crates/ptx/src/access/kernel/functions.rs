//! A kernel with the functions that it calls, and what the names in them refer to.

use std::collections::HashMap;

use super::PointerRoot;
use crate::access::Site;
use crate::code::{FunctionCode, Inst, OperandKind, RegId};
use crate::known;
use crate::lex::Lexer;
use crate::module::{Kind, Module, Space};

/// A module's declarations by name, so that the analysis of one kernel need not read them all.
#[derive(Debug, Default)]
pub(crate) struct SymbolIndex {
    /// A definition is preferred to a prototype.
    declarations: HashMap<Box<str>, usize>,
    /// Indices into the module's variables.
    variables: HashMap<Box<str>, usize>,
    /// The names that `.file` gives to numbers.
    files: HashMap<u32, String>,
}

impl SymbolIndex {
    fn new(module: &Module<'_>) -> Self {
        let mut index = Self::default();
        for (at, declaration) in module.declarations.iter().enumerate() {
            let name = module.text(&declaration.name).into();
            match declaration.kind {
                Kind::Directive => index.files.extend(file(module.text(&declaration.span))),
                Kind::Function(None) => _ = index.declarations.entry(name).or_insert(at),
                _ => _ = index.declarations.insert(name, at),
            }
        }
        let variables = module.variables().iter().enumerate();
        index.variables = variables.map(|(at, it)| (it.name[..].into(), at)).collect();
        index
    }
}

/// The number and the name in a `.file` directive.
fn file(directive: &str) -> Option<(u32, String)> {
    let mut lexer = Lexer::new(directive.strip_prefix(".file")?).ok()?;
    let number = lexer.number().ok()?;
    let name = lexer.peek().text.strip_prefix('"')?.strip_suffix('"')?;
    Some((number, name.replace("\\\\", "\\")))
}

/// What a name that is declared outside functions stands for.
pub(super) enum ModuleSymbol {
    Global(PointerRoot),
    Constant(PointerRoot),
    Shared { dynamic: bool },
    Other,
}

pub(super) struct KernelFunctions<'a> {
    module: &'a Module<'a>,
    index: &'a SymbolIndex,
    /// The kernel, then every function that it can reach by direct calls.
    pub code: Vec<FunctionCode<'a>>,
    /// The place in `code` of each declaration that was read.
    places: HashMap<usize, usize>,
    /// The instructions that write each register of the kernel.
    pub definitions: Vec<Vec<usize>>,
    /// The index of the parameter that each of the kernel's symbols is.
    param_of_symbol: Vec<Option<usize>>,
}

impl<'a> KernelFunctions<'a> {
    pub fn new(module: &'a Module<'a>, entry: usize) -> Self {
        let kernel = FunctionCode::of_entry(module, entry);
        let mut definitions = vec![Vec::new(); kernel.registers.len()];
        for (at, inst) in kernel.insts.iter().enumerate() {
            for register in inst.defs() {
                definitions[register].push(at);
            }
        }
        let mut param_of_symbol = vec![None; kernel.symbols.len()];
        for (at, param) in kernel.params.iter().enumerate() {
            if let OperandKind::Local(symbol, _) = *param {
                param_of_symbol[symbol] = Some(at);
            }
        }
        let mut functions = Self {
            module,
            index: module.symbol_index.get_or_init(|| SymbolIndex::new(module)),
            code: vec![kernel],
            places: HashMap::new(),
            definitions,
            param_of_symbol,
        };
        let mut next = 0;
        while let Some(caller) = functions.code.get(next) {
            let called = caller.insts.iter().filter_map(|it| functions.called(it));
            for at in Vec::from_iter(called) {
                if !functions.places.contains_key(&at)
                    && let Some(code) =
                        FunctionCode::of_declaration(module, &module.declarations[at])
                {
                    functions.places.insert(at, functions.code.len());
                    functions.code.push(code);
                }
            }
            next += 1;
        }
        functions
    }

    pub fn kernel(&self) -> &FunctionCode<'a> {
        &self.code[0]
    }

    /// The declaration of the function that a direct call names.
    fn called(&self, inst: &Inst<'_>) -> Option<usize> {
        let OperandKind::Symbol(name, 0) = inst.call()?.callee else {
            return None;
        };
        let mut at = *self.index.declarations.get(*name)?;
        if let Kind::Alias(function) = &self.module.declarations[at].kind {
            at = *self.index.declarations.get(self.module.text(function))?;
        }
        matches!(self.module.declarations[at].kind, Kind::Function(_)).then_some(at)
    }

    /// The place in `code` of the function that an instruction calls, if the module defines it.
    pub fn callee(&self, inst: &Inst<'_>) -> Option<usize> {
        self.places.get(&self.called(inst)?).copied()
    }

    pub fn symbol(&self, name: &str) -> ModuleSymbol {
        let declaration = self.index.declarations.get(name);
        let kind = declaration.map(|&at| &self.module.declarations[at].kind);
        let Some(Kind::Variable(storage)) = kind else {
            return ModuleSymbol::Other;
        };
        let variable = self.index.variables.get(name);
        let root = PointerRoot::Variable {
            symbol: name.to_owned(),
            bytes: variable.and_then(|&at| self.module.variables()[at].bytes),
            immutable: known::is_compiler_constant(name, storage.initializer.is_some()),
        };
        match storage.space {
            Space::Global => ModuleSymbol::Global(root),
            Space::Const => ModuleSymbol::Constant(root),
            Space::Shared => ModuleSymbol::Shared {
                dynamic: storage.external,
            },
        }
    }

    pub fn site(&self, inst: &Inst<'_>) -> Site {
        let mut instruction = inst.opcode.to_owned() + &inst.qualifiers.concat();
        if let Some(OperandKind::Symbol(callee, _)) = inst.call().map(|call| call.callee) {
            instruction = format!("{instruction} {callee}");
        }
        let known_line = inst.loc.filter(|&(_, line)| line > 0);
        let source =
            known_line.and_then(|(file, line)| Some((self.index.files.get(&file)?.clone(), line)));
        Site {
            instruction,
            source,
        }
    }

    pub fn is_kernel_parameter(&self, symbol: usize) -> bool {
        self.param_of_symbol[symbol].is_some()
    }

    /// The parameter that an operand of the kernel points into, and the offset if that is constant.
    pub fn parameter_address(&self, operand: &OperandKind<'_>) -> Option<(usize, Option<i64>)> {
        self.follow(operand, 6)
    }

    fn follow(&self, operand: &OperandKind<'_>, depth: u32) -> Option<(usize, Option<i64>)> {
        let plus = |(param, offset): (usize, Option<i64>), more: Option<i64>| {
            (param, offset.zip(more).and_then(|(a, b)| a.checked_add(b)))
        };
        match operand {
            OperandKind::Local(symbol, offset) => {
                Some((self.param_of_symbol[*symbol]?, Some(*offset)))
            }
            OperandKind::Address { base, offset } => {
                Some(plus(self.follow(&base.kind, depth)?, Some(*offset)))
            }
            OperandKind::Register(register) if depth > 0 => {
                let inst = self.only_definition(*register)?;
                let source = |at| self.follow(inst.operand(at)?, depth - 1);
                match (inst.opcode, inst.operand(2)) {
                    ("mov", None) => source(1),
                    ("add", Some(OperandKind::Integer(more))) => {
                        Some(plus(source(1)?, Some(*more)))
                    }
                    ("add", _) => Some(plus(source(1).or_else(|| source(2))?, None)),
                    _ => None,
                }
            }
            _ => None,
        }
    }

    fn only_definition(&self, register: RegId) -> Option<&Inst<'a>> {
        let [at] = self.definitions[register][..] else {
            return None;
        };
        let inst = &self.kernel().insts[at];
        (inst.operand(0) == Some(&OperandKind::Register(register))).then_some(inst)
    }
}
