//! A loaded module, and what each of its entries needs.

use std::collections::{BTreeSet, HashMap};

use crate::instruction::{Instruction, Modifier, Op, Operand, Space};
use crate::spaces::{FUNCTIONS, SHARED_START};
use crate::{Memory, Result, parse};

/// A PTX module whose variables are allocated in a [`Memory`]. Dropping it frees them.
#[derive(Debug, Default)]
pub struct Module {
    pub(crate) memory: Memory,
    pub(crate) code: Vec<Instruction>,
    pub(crate) functions: Vec<Function>,
    pub(crate) entries: Vec<Entry>,
    pub(crate) shared: Vec<SharedVariable>,
    /// The address and size of each variable outside functions.
    pub(crate) globals: HashMap<String, (u64, usize)>,
    pub(crate) allocations: Vec<u64>,
    /// The functions whose addresses are in initialisers.
    pub(crate) tabled: Vec<usize>,
}

#[derive(Debug, Default)]
pub(crate) struct Function {
    pub name: String,
    /// Its instructions. There are none if it is only declared.
    pub code: std::ops::Range<usize>,
    pub registers: usize,
    pub frame_bytes: usize,
    /// The register or the place in the frame of each parameter, with its size.
    pub parameters: Vec<(Operand, usize)>,
    pub results: Vec<(Operand, usize)>,
}

#[derive(Debug)]
pub(crate) struct SharedVariable {
    /// Nothing for dynamic shared memory.
    pub bytes: Option<u64>,
    pub align: u64,
}

/// A parameter of a kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Parameter {
    /// Its offset among the packed arguments.
    pub offset: usize,
    /// Its size.
    pub bytes: usize,
}

/// A kernel of a module.
#[derive(Debug, Default)]
pub struct Entry {
    /// Its name.
    pub name: String,
    /// Its parameters, in order.
    pub parameters: Vec<Parameter>,
    /// The size of the static shared variables that it reaches.
    pub shared_bytes: u64,
    /// The numbers after each of its directives, such as `.maxntid`.
    pub directives: HashMap<String, Vec<u32>>,
    pub(crate) function: usize,
    /// The address of each shared variable of the module that it reaches.
    pub(crate) shared_addresses: Vec<u64>,
    pub(crate) has_read_only_loads: bool,
}

impl Entry {
    /// The size of the packed arguments.
    pub fn parameter_bytes(&self) -> usize {
        self.parameters
            .last()
            .map_or(0, |last| last.offset + last.bytes)
    }
}

impl Module {
    /// Parses `text`, and allocates and initialises its variables.
    pub fn load(text: &str, memory: &Memory) -> Result<Self> {
        let mut module = Self::default();
        module.memory = memory.clone();
        parse::module(text, &mut module)?;
        let mut entries = std::mem::take(&mut module.entries);
        entries.iter_mut().for_each(|entry| module.link(entry));
        module.entries = entries;
        Ok(module)
    }

    /// The kernel of this name.
    pub fn entry(&self, name: &str) -> Option<&Entry> {
        self.entries.iter().find(|entry| entry.name == name)
    }

    /// The address and size of a `.global` or `.const` variable.
    pub fn global(&self, name: &str) -> Option<(u64, usize)> {
        self.globals.get(name).copied()
    }

    /// The index of the function at `address`.
    pub(crate) fn function_at(&self, address: u64) -> Option<usize> {
        let index = address.wrapping_sub(FUNCTIONS) as usize;
        (index < self.functions.len()).then_some(index)
    }

    /// Finds what `entry` reaches, and lays out its shared memory.
    fn link(&self, entry: &mut Entry) {
        let (mut reached, mut variables) = (BTreeSet::new(), BTreeSet::new());
        let mut pending = vec![entry.function];
        while let Some(index) = pending.pop() {
            let function = &self.functions[index];
            if !reached.insert(index) {
                continue;
            }
            for instruction in &self.code[function.code.clone()] {
                entry.has_read_only_loads |= instruction.op == Op::Ld
                    && (instruction.has(Modifier::ReadOnly) || instruction.space == Space::Const);
                if let (Op::Call, [Operand::Register(_), ..]) =
                    (instruction.op, &instruction.inputs[..])
                {
                    pending.extend(&self.tabled);
                }
                for input in &instruction.inputs {
                    match *input {
                        Operand::Shared(variable, _) => drop(variables.insert(variable as usize)),
                        Operand::Immediate(address) => pending.extend(self.function_at(address)),
                        _ => {}
                    }
                }
            }
        }
        let (fixed, dynamic): (Vec<usize>, Vec<usize>) = variables
            .iter()
            .partition(|&&variable| self.shared[variable].bytes.is_some());
        entry.shared_addresses = vec![0; self.shared.len()];
        let mut end = SHARED_START;
        for variable in fixed {
            entry.shared_addresses[variable] = end.next_multiple_of(self.shared[variable].align);
            end = entry.shared_addresses[variable] + self.shared[variable].bytes.unwrap_or(0);
        }
        if let Some(align) = dynamic
            .iter()
            .map(|&variable| self.shared[variable].align)
            .max()
        {
            end = end.next_multiple_of(align.max(16));
            dynamic
                .iter()
                .for_each(|&variable| entry.shared_addresses[variable] = end);
        }
        entry.shared_bytes = end - SHARED_START;
    }
}

impl Drop for Module {
    fn drop(&mut self) {
        for &address in &self.allocations {
            self.memory.free(address);
        }
    }
}
