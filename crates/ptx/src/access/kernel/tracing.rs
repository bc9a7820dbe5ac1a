//! Follows each address back to the kernel's parameters and the module's variables.
//!
//! Within a basic block each write of a register is a node of its own. Between blocks a register
//! has one node, and so has each 8-byte word of a function's parameters. All local memory is one.

use std::collections::HashMap;
use std::sync::Arc;

use super::effects::{StateSpace, element_bytes, lanes, memory_effect};
use super::functions::{KernelFunctions, ModuleSymbol};
use super::provenance::{FlowRule, MAX_ROOTS, NodeIndex, Provenance, ProvenanceGraph};
use super::{AccessMode, GlobalAccess, KernelAccesses, PointerRoot};
use crate::code::{FunctionCode, Inst, OperandKind, RegId};

const NUMBER: NodeIndex = ProvenanceGraph::NUMBER;
const UNTRACED: NodeIndex = ProvenanceGraph::UNTRACED;
const LOCAL_MEMORY: NodeIndex = ProvenanceGraph::LOCAL_MEMORY;

/// The words of a function's parameter that are followed. Later ones count as untraced.
const MAX_WORDS: u64 = 32;

pub(super) fn trace(functions: &KernelFunctions<'_>) -> KernelAccesses {
    let mut tracer = AddressTracer {
        functions,
        graph: ProvenanceGraph::new(),
        kernel: KernelAccesses::default(),
        addresses: Vec::new(),
        roots: HashMap::new(),
        cells: HashMap::new(),
        function: 0,
        written: HashMap::new(),
    };
    for (function, code) in functions.code.iter().enumerate() {
        tracer.function = function;
        for block in &code.cfg.blocks {
            for at in block.insts.clone() {
                tracer.instruction(at, &code.insts[at]);
            }
            for (register, node) in std::mem::take(&mut tracer.written) {
                let shared = tracer.cell(function, ValueCell::Register(register));
                tracer.graph.add(shared, FlowRule::Copy(node));
            }
        }
    }
    tracer.finish()
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum ValueCell {
    Register(RegId),
    /// An 8-byte word of a `.param` symbol.
    Word(usize, u64),
}

struct AddressTracer<'f, 'a> {
    functions: &'f KernelFunctions<'a>,
    graph: ProvenanceGraph,
    kernel: KernelAccesses,
    /// The address of each access, and whether that is generic.
    addresses: Vec<(NodeIndex, bool)>,
    roots: HashMap<PointerRoot, NodeIndex>,
    cells: HashMap<(usize, ValueCell), NodeIndex>,
    /// The function that is being read.
    function: usize,
    /// The registers that the current block has written.
    written: HashMap<RegId, NodeIndex>,
}

impl<'f, 'a> AddressTracer<'f, 'a> {
    fn code(&self) -> &'f FunctionCode<'a> {
        &self.functions.code[self.function]
    }

    fn finish(mut self) -> KernelAccesses {
        self.graph.solve();
        for (access, (node, is_generic)) in self.kernel.accesses.iter_mut().zip(self.addresses) {
            let address = self.graph.sets[node];
            access.roots = address.roots();
            let is_on_chip = address.has(Provenance::LOCAL) || address.has(Provenance::ON_CHIP);
            access.untraced = address.is_unknown_address() || is_on_chip && !is_generic;
        }
        let is_global = |access: &GlobalAccess| access.untraced || !access.roots.is_empty();
        self.kernel.accesses.retain(is_global);
        self.kernel
    }

    fn cell(&mut self, function: usize, cell: ValueCell) -> NodeIndex {
        match cell {
            ValueCell::Register(id) if self.functions.code[function].registers[id].bits < 64 => {
                NUMBER
            }
            ValueCell::Word(_, MAX_WORDS..) => UNTRACED,
            ValueCell::Word(id, _) if function == 0 && self.functions.is_kernel_parameter(id) => {
                UNTRACED
            }
            _ => {
                let node = self.cells.entry((function, cell));
                *node.or_insert_with(|| self.graph.node(Provenance::default()))
            }
        }
    }

    fn root(&mut self, root: PointerRoot) -> NodeIndex {
        *self.roots.entry(root).or_insert_with_key(|root| {
            self.kernel.roots.push(root.clone());
            self.graph
                .node(Provenance::root(self.kernel.roots.len() - 1))
        })
    }

    fn value(&mut self, operand: Option<&OperandKind<'_>>) -> NodeIndex {
        match operand {
            Some(&OperandKind::Register(id)) if !self.code().registers[id].is_vector => {
                let written = self.written.get(&id).copied();
                written.unwrap_or_else(|| self.cell(self.function, ValueCell::Register(id)))
            }
            Some(OperandKind::Integer(_) | OperandKind::FloatBits(_) | OperandKind::Special(_)) => {
                NUMBER
            }
            Some(OperandKind::Address { base, .. }) => self.value(Some(&base.kind)),
            Some(&OperandKind::Local(id, _)) => match self.code().symbols[id].space {
                ".local" => self.graph.node(Provenance::LOCAL),
                ".shared" => self.graph.node(Provenance::ON_CHIP),
                ".param" if self.function == 0 => self.graph.node(Provenance::ON_CHIP),
                // Taking the address of a function's parameter copies it to local memory.
                ".param" => {
                    self.graph.add(LOCAL_MEMORY, FlowRule::Copy(UNTRACED));
                    for word in 0..MAX_WORDS {
                        let cell = self.cell(self.function, ValueCell::Word(id, word));
                        self.graph.add(cell, FlowRule::Copy(UNTRACED));
                    }
                    self.graph.node(Provenance::LOCAL)
                }
                _ => UNTRACED,
            },
            Some(OperandKind::Symbol(name, _)) => match self.functions.symbol(name) {
                ModuleSymbol::Global(root) | ModuleSymbol::Constant(root) => self.root(root),
                ModuleSymbol::Shared { .. } => self.graph.node(Provenance::ON_CHIP),
                ModuleSymbol::Other => UNTRACED,
            },
            _ => UNTRACED,
        }
    }

    fn write(&mut self, inst: &Inst<'_>, destination: &OperandKind<'_>, mut node: NodeIndex) {
        let mut registers = Vec::new();
        destination.collect_registers(&mut registers);
        if !matches!(destination, OperandKind::Register(_)) {
            node = UNTRACED;
        }
        for id in registers {
            if self.code().registers[id].bits >= 64 {
                let mut node = node;
                if inst.guard.is_some() {
                    let old = self.value(Some(&OperandKind::Register(id)));
                    node = self.graph.union(old, node);
                }
                self.written.insert(id, node);
            }
        }
    }

    fn add_access(
        &mut self,
        inst: &Inst<'_>,
        mode: AccessMode,
        at: Option<usize>,
        address: (NodeIndex, bool),
    ) {
        self.addresses.push(address);
        self.kernel.accesses.push(GlobalAccess {
            site: Arc::new(self.functions.site(inst)),
            mode,
            roots: Vec::new(),
            untraced: false,
            inst: at.filter(|_| self.function == 0),
        });
    }

    fn instruction(&mut self, at: usize, inst: &Inst<'_>) {
        for operand in &inst.operands {
            operand.kind.for_each_leaf(&mut |leaf| {
                if let OperandKind::Symbol(name, _) = leaf
                    && let ModuleSymbol::Shared { dynamic } = self.functions.symbol(name)
                {
                    self.kernel.uses_dynamic_shared |= dynamic;
                }
            });
        }
        if let Some(callee) = self.functions.callee(inst) {
            return self.call(inst, callee);
        }
        if let Some(effect) = memory_effect(inst) {
            let address = self.value(effect.address.map(|it| it.0));
            let is_computable = effect.address.is_some()
                && effect.bytes.is_some()
                && effect.space != StateSpace::Const;
            let is_generic = effect.space == StateSpace::Generic;
            self.add_access(
                inst,
                effect.mode,
                is_computable.then_some(at),
                (address, is_generic),
            );
        }
        match (inst.opcode, inst.destination()) {
            ("st", _) => self.store(inst),
            ("ld" | "ldu", Some(destination)) => self.load(inst, &destination.kind),
            (_, Some(destination)) => {
                let is_wide = |&id: &RegId| self.code().registers[id].bits >= 64;
                // A narrow copy of a parameter's address must be seen too.
                if inst.opcode == "mov" || inst.defs().iter().any(is_wide) {
                    let node = self.result(inst);
                    self.write(inst, &destination.kind, node);
                }
                self.note_parameter_results(&destination.kind);
            }
            _ => {}
        }
    }

    /// A function that is not followed may return anything.
    fn note_parameter_results(&mut self, destination: &OperandKind<'_>) {
        for result in destination.elements() {
            if let OperandKind::Local(..) = result.kind {
                for cell in self.cells_of(self.function, &result.kind) {
                    self.graph.add(cell, FlowRule::Copy(UNTRACED));
                }
            }
        }
    }

    /// The result of an instruction that only computes.
    fn result(&mut self, inst: &Inst<'_>) -> NodeIndex {
        let mut source = |at| self.value(inst.operand(at));
        let (a, b, c) = (source(1), source(2), source(3));
        let is_wide_integer = |it: &&str| matches!(*it, ".u64" | ".s64");
        match inst.opcode {
            "mov" => a,
            "cvt" if inst.qualifiers.iter().all(is_wide_integer) => a,
            "cvta" => match StateSpace::of(inst) {
                StateSpace::Local => self.graph.node(Provenance::LOCAL),
                StateSpace::Shared | StateSpace::Param => self.graph.node(Provenance::ON_CHIP),
                _ => a,
            },
            "add" | "and" | "or" | "xor" => self.graph.derive(FlowRule::Sum(a, b)),
            "sub" => self.graph.derive(FlowRule::Difference(a, b)),
            "neg" | "not" => self.graph.derive(FlowRule::Difference(NUMBER, a)),
            "mad" => c,
            "selp" | "slct" | "min" | "max" => self.graph.union(a, b),
            "mul" | "div" | "rem" | "shl" | "shr" | "cvt" | "bfe" | "abs" => NUMBER,
            "alloca" => self.graph.node(Provenance::LOCAL),
            "mapa" => self.graph.node(Provenance::ON_CHIP),
            _ => UNTRACED,
        }
    }

    /// The word of a `.param` symbol that holds the byte at `offset` from an address.
    fn parameter_word(
        &mut self,
        address: Option<&OperandKind<'_>>,
        more: u64,
    ) -> Option<NodeIndex> {
        let OperandKind::Address { base, offset } = address? else {
            return None;
        };
        let OperandKind::Local(symbol, _) = base.kind else {
            return None;
        };
        let word = (*offset as u64).saturating_add(more) / 8;
        Some(self.cell(self.function, ValueCell::Word(symbol, word)))
    }

    fn load(&mut self, inst: &Inst<'_>, destination: &OperandKind<'_>) {
        let (bytes, address) = (element_bytes(inst).unwrap_or(16), inst.operand(1));
        let lanes = lanes(destination).into_iter().zip(0..);
        let loaded = Vec::from_iter(lanes.map(|(lane, at)| {
            let node = match (bytes, StateSpace::of(inst)) {
                (..8, _) => NUMBER,
                (8, StateSpace::Local) => LOCAL_MEMORY,
                (8, StateSpace::Generic) => {
                    let address = self.value(address);
                    self.graph.derive(FlowRule::Load(address))
                }
                (8, StateSpace::Param) if !inst.has(".f64") => {
                    let word = self.kernel_parameter(address, 8 * at);
                    let word = word.or_else(|| self.parameter_word(address, 8 * u64::from(at)));
                    word.unwrap_or(UNTRACED)
                }
                _ => UNTRACED,
            };
            (lane, node)
        }));
        for (lane, node) in loaded {
            self.write(inst, lane, node);
        }
    }

    fn kernel_parameter(
        &mut self,
        address: Option<&OperandKind<'_>>,
        more: u32,
    ) -> Option<NodeIndex> {
        let address = address.filter(|_| self.function == 0)?;
        let (param, offset) = self.functions.parameter_address(address)?;
        if let Some(offset) = offset {
            let offset = u32::try_from(offset).ok()?.checked_add(more)?;
            return Some(self.root(PointerRoot::Parameter { param, offset }));
        }
        // An index that is not constant can choose any word.
        let OperandKind::Local(symbol, _) = self.code().params[param] else {
            return None;
        };
        let bytes = self.code().symbols[symbol].bytes;
        let words = bytes
            .map(|it| it / 8)
            .filter(|&it| it <= MAX_ROOTS as u64)?;
        let mut any = Provenance::default();
        for offset in (0..words as u32).map(|word| 8 * word) {
            let root = self.root(PointerRoot::Parameter { param, offset });
            any = any.union(self.graph.sets[root]);
        }
        Some(self.graph.node(any))
    }

    fn store(&mut self, inst: &Inst<'_>) {
        let (bytes, address) = (element_bytes(inst).unwrap_or(16), inst.operand(0));
        let stored = inst.operand(1).map(lanes).unwrap_or_default();
        for (lane, at) in stored.into_iter().zip(0..) {
            let is_whole =
                !matches!(lane, OperandKind::Register(id) if self.code().registers[*id].bits > 64);
            let value = match bytes {
                8 if is_whole => self.value(Some(lane)),
                // Two halves of a pointer can be loaded as one.
                _ => UNTRACED,
            };
            match StateSpace::of(inst) {
                StateSpace::Local => self.graph.add(LOCAL_MEMORY, FlowRule::Copy(value)),
                StateSpace::Generic => {
                    let address = self.value(address);
                    self.graph
                        .add(LOCAL_MEMORY, FlowRule::Store { address, value });
                }
                StateSpace::Param => match self.parameter_word(address, u64::from(bytes) * at) {
                    Some(word) if bytes <= 8 && is_whole => {
                        self.graph.add(word, FlowRule::Copy(value))
                    }
                    // What is passed or returned cannot be followed, so nothing can be ruled out.
                    _ => self.add_access(inst, AccessMode::ANY, None, (UNTRACED, false)),
                },
                _ => {}
            }
        }
    }

    /// The nodes of a register or a `.param` symbol that is passed or returned.
    fn cells_of(&mut self, function: usize, operand: &OperandKind<'_>) -> Vec<NodeIndex> {
        match *operand {
            OperandKind::Register(id) => vec![self.cell(function, ValueCell::Register(id))],
            OperandKind::Local(id, _) => {
                let bytes = self.functions.code[function].symbols[id].bytes;
                let words = bytes.map_or(MAX_WORDS, |it| it.div_ceil(8).min(MAX_WORDS));
                Vec::from_iter(
                    (0..words).map(|word| self.cell(function, ValueCell::Word(id, word))),
                )
            }
            _ => Vec::new(),
        }
    }

    fn connect(&mut self, from: &[NodeIndex], to: &[NodeIndex]) {
        for (at, &target) in to.iter().enumerate() {
            let source = from.get(at).copied().unwrap_or(UNTRACED);
            self.graph.add(target, FlowRule::Copy(source));
        }
    }

    fn call(&mut self, inst: &Inst<'_>, callee: usize) {
        let code = &self.functions.code[callee];
        let matching = inst.call().filter(|call| {
            (call.arguments.len(), call.results.len()) == (code.params.len(), code.results.len())
        });
        let Some(call) = matching else {
            return self.add_access(inst, AccessMode::ANY, None, (UNTRACED, false));
        };
        for (argument, param) in call.arguments.iter().zip(&code.params) {
            let from = match argument.kind {
                OperandKind::Local(..) => self.cells_of(self.function, &argument.kind),
                _ => vec![self.value(Some(&argument.kind))],
            };
            let to = self.cells_of(callee, param);
            self.connect(&from, &to);
        }
        for (destination, result) in call.results.iter().zip(&code.results) {
            let from = self.cells_of(callee, result);
            if let OperandKind::Local(..) = destination.kind {
                let to = self.cells_of(self.function, &destination.kind);
                self.connect(&from, &to);
            } else {
                self.write(
                    inst,
                    &destination.kind,
                    from.first().copied().unwrap_or(UNTRACED),
                );
            }
        }
    }
}
