//! Parses declarations and function bodies, and resolves names as it goes.

use std::collections::HashMap;

use crate::instruction::{Operand, Space, Type};
use crate::lex::Tokens;
use crate::module::{Entry, Function, Module, Parameter, SharedVariable};
use crate::spaces::{FUNCTIONS, PARAMETERS};
use crate::{Error, ErrorKind, Result, decode};

#[derive(Default)]
pub(crate) struct Scope<'a> {
    parent: Option<usize>,
    names: HashMap<&'a str, Operand>,
    /// The prefix and count of each declaration such as `%r<8>`. A register is numbered at its first use.
    numbered: HashMap<&'a str, u64>,
    labels: HashMap<&'a str, usize>,
    /// The lists of `.branchtargets`.
    pub targets: HashMap<&'a str, Vec<&'a str>>,
}

/// An input that names a label, which may come later.
pub(crate) struct LabelUse<'a> {
    pub name: &'a str,
    pub scope: usize,
    pub instruction: usize,
    pub input: usize,
}

pub(crate) struct Parser<'a, 'm> {
    pub tokens: Tokens<'a>,
    pub module: &'m mut Module,
    /// The module's scope, and then every scope of the present function.
    pub scopes: Vec<Scope<'a>>,
    pub scope: usize,
    pub label_uses: Vec<LabelUse<'a>>,
    function: Function,
}

/// What precedes the names in a declaration.
#[derive(Clone, Copy)]
struct Element {
    ty: Type,
    bytes: u64,
    align: u64,
}

pub(crate) fn module(text: &str, module: &mut Module) -> Result<()> {
    let mut parser = Parser {
        tokens: Tokens::new(text),
        module,
        scopes: vec![Scope::default()],
        scope: 0,
        label_uses: Vec::new(),
        function: Function::default(),
    };
    parser.tokens.expect(".version")?;
    let version = parser.tokens.next()?.split_once('.');
    let version: Option<(u32, u32)> =
        version.and_then(|(major, minor)| major.parse().ok().zip(minor.parse().ok()));
    version.ok_or_else(|| parser.tokens.error("expected a version"))?;
    while !parser.tokens.peek().is_empty() {
        parser.item()?;
    }
    Ok(())
}

impl<'a> Parser<'a, '_> {
    fn item(&mut self) -> Result<()> {
        match self.tokens.next()? {
            ".visible" | ".weak" | ".extern" | ".common" | ";" => {}
            ".address_size" => self.tokens.expect("64")?,
            ".target" => loop {
                self.tokens.next()?;
                if !self.tokens.eat(",") {
                    break;
                }
            },
            ".pragma" => self.tokens.skip_past(";")?,
            ".section" | ".nv_intermediate_source_section" => self.tokens.skip_past("}")?,
            ".alias" => {
                let alias = self.tokens.next()?;
                self.tokens.expect(",")?;
                let name = self.tokens.next()?;
                let function = self.lookup(name).ok_or_else(|| self.undeclared(name))?;
                self.scopes[0].names.insert(alias, function);
            }
            kind @ (".entry" | ".func") => self.function(kind == ".entry")?,
            space @ (".global" | ".const" | ".shared") => self.variables(space)?,
            other => {
                return Err(self
                    .tokens
                    .error(format!("`{other}` starts no declaration")));
            }
        }
        Ok(())
    }

    pub fn undeclared(&self, name: &str) -> Error {
        self.tokens.error(format!("`{name}` is not declared"))
    }

    /// The scopes from `scope` outwards.
    pub fn enclosing(&self, scope: usize) -> impl Iterator<Item = &Scope<'a>> {
        std::iter::successors(Some(&self.scopes[scope]), |scope| {
            Some(&self.scopes[scope.parent?])
        })
    }

    pub fn lookup(&mut self, name: &'a str) -> Option<Operand> {
        let stem = name.trim_end_matches(|c: char| c.is_ascii_digit()).len();
        let mut index = self.scope;
        loop {
            let scope = &self.scopes[index];
            if let Some(&operand) = scope.names.get(name) {
                return Some(operand);
            }
            let numbered = (stem..name.len()).any(|at| {
                let count = scope.numbered.get(&name[..at]);
                count.is_some_and(|&count| {
                    name[at..].parse().is_ok_and(|number: u64| number < count)
                })
            });
            if numbered {
                let register = self.register();
                self.scopes[index].names.insert(name, register);
                return Some(register);
            }
            index = scope.parent?;
        }
    }

    fn register(&mut self) -> Operand {
        self.function.registers += 1;
        Operand::Register(self.function.registers as u32 - 1)
    }

    fn frame_slot(&mut self, bytes: u64, align: u64) -> Operand {
        let offset = (self.function.frame_bytes as u64).next_multiple_of(align);
        self.function.frame_bytes = (offset + bytes) as usize;
        Operand::Frame(offset)
    }

    fn declare(&mut self, name: &'a str, operand: Operand) -> Result<()> {
        match self.scopes[self.scope].names.insert(name, operand) {
            Some(_) if self.scope != 0 => {
                Err(self.tokens.error(format!("`{name}` is declared twice")))
            }
            _ => Ok(()),
        }
    }

    fn element(&mut self) -> Result<Element> {
        let (mut ty, mut lanes, mut align, mut pointer) = (Type::Unsigned(64), 1, 1, false);
        while let Some(word) = self.tokens.peek().strip_prefix('.') {
            self.tokens.next()?;
            match word {
                // After `.ptr`, the alignment is that of the memory pointed to.
                "align" if pointer => drop(self.tokens.integer()?),
                "align" => align = self.tokens.integer()?,
                "ptr" => pointer = true,
                "attribute" => self.tokens.skip_past(")")?,
                "v2" | "b128" => lanes = 2,
                "v4" => lanes = 4,
                "texref" | "surfref" | "samplerref" => {}
                _ if pointer && Space::named(word).is_some() => {}
                _ => {
                    ty = Type::named(word)
                        .ok_or_else(|| self.tokens.error(format!("`.{word}` is not a type")))?
                }
            }
        }
        let bytes = ty.bytes() * lanes;
        Ok(Element {
            ty,
            bytes,
            align: align.max(bytes),
        })
    }

    /// The size of a variable, from the dimensions after its name. It is 0 for `[]`.
    fn size(&mut self, element: Element) -> Result<u64> {
        let mut bytes = element.bytes;
        while self.tokens.eat("[") {
            bytes *= if self.tokens.peek() == "]" {
                0
            } else {
                self.tokens.integer()?
            };
            self.tokens.expect("]")?;
        }
        Ok(bytes)
    }

    fn variables(&mut self, space: &str) -> Result<()> {
        let element = self.element()?;
        loop {
            let name = self.tokens.next()?;
            if self.tokens.eat("<") {
                let count = self.tokens.integer()?;
                self.scopes[self.scope].numbered.insert(name, count);
                self.tokens.expect(">")?;
            } else {
                let bytes = self.size(element)?;
                let operand = match space {
                    ".reg" => self.register(),
                    ".local" | ".param" => self.frame_slot(bytes, element.align),
                    ".shared" => {
                        let bytes = (bytes > 0).then_some(bytes);
                        self.module.shared.push(SharedVariable {
                            bytes,
                            align: element.align,
                        });
                        Operand::Shared(self.module.shared.len() as u32 - 1, 0)
                    }
                    _ => Operand::Immediate(self.global(name, element, bytes as usize)?),
                };
                self.declare(name, operand)?;
            }
            if !self.tokens.eat(",") {
                return self.tokens.expect(";");
            }
        }
    }

    fn global(&mut self, name: &str, element: Element, bytes: usize) -> Result<u64> {
        let mut initial = Vec::new();
        if self.tokens.eat("=") {
            self.initialiser(element.ty, &mut initial)?;
        }
        let bytes = bytes.max(initial.len());
        let address = self.module.memory.allocate(bytes);
        self.module.allocations.push(address);
        self.module.memory.write(address, &initial);
        if self.scope == 0 {
            self.module.globals.insert(name.into(), (address, bytes));
        }
        Ok(address)
    }

    fn initialiser(&mut self, ty: Type, bytes: &mut Vec<u8>) -> Result<()> {
        if self.tokens.eat("{") {
            while !self.tokens.eat("}") {
                self.initialiser(ty, bytes)?;
                self.tokens.eat(",");
            }
        } else {
            bytes.extend(&self.initial_value(ty)?.to_le_bytes()[..ty.bytes() as usize]);
        }
        Ok(())
    }

    fn initial_value(&mut self, ty: Type) -> Result<u64> {
        if self.tokens.look(1) == "(" {
            // Either `generic(name)`, or a mask that selects one byte of an address.
            let mask = if self.tokens.eat("generic") {
                u64::MAX
            } else {
                self.tokens.integer()?
            };
            self.tokens.expect("(")?;
            let value = (self.initial_value(ty)? & mask) >> (mask.trailing_zeros() % 64);
            self.tokens.expect(")")?;
            return Ok(value.wrapping_add(self.tokens.offset()?));
        }
        let Operand::Immediate(value) = self.operand(ty)? else {
            return Err(self.tokens.error("an initial value must be constant"));
        };
        self.module.tabled.extend(self.module.function_at(value));
        Ok(value)
    }

    /// Declares a list of parameters. Those of a kernel are also added to `entry`.
    fn parameters(&mut self, mut entry: Option<&mut Entry>) -> Result<Vec<(Operand, usize)>> {
        let mut list = Vec::new();
        if self.tokens.eat("(") {
            while !self.tokens.eat(")") {
                let space = self.tokens.next()?;
                let element = self.element()?;
                let name = self.tokens.next()?;
                let bytes = self.size(element)?;
                let operand = match &mut entry {
                    Some(entry) => {
                        let offset = entry
                            .parameter_bytes()
                            .next_multiple_of(element.align as usize);
                        entry.parameters.push(Parameter {
                            offset,
                            bytes: bytes as usize,
                        });
                        Operand::Immediate(PARAMETERS + offset as u64)
                    }
                    None if space == ".reg" => self.register(),
                    None => self.frame_slot(bytes, element.align),
                };
                self.declare(name, operand)?;
                list.push((operand, bytes as usize));
                self.tokens.eat(",");
            }
        }
        Ok(list)
    }

    fn open_scope(&mut self) {
        self.scopes.push(Scope {
            parent: Some(self.scope),
            ..Scope::default()
        });
        self.scope = self.scopes.len() - 1;
    }

    fn function(&mut self, is_entry: bool) -> Result<()> {
        self.open_scope();
        let mut entry = Entry::default();
        self.function.results = self.parameters(None)?;
        let name = self.tokens.next()?;
        let index = match self.scopes[0].names.get(name) {
            Some(&Operand::Immediate(address)) => self.module.function_at(address),
            _ => None,
        };
        let index = index.unwrap_or_else(|| {
            self.module.functions.push(Function::default());
            self.module.functions.len() - 1
        });
        self.scopes[0]
            .names
            .insert(name, Operand::Immediate(FUNCTIONS + index as u64));
        self.function.name = name.into();
        self.function.parameters = self.parameters(is_entry.then_some(&mut entry))?;
        while self.tokens.peek() == ".pragma" || is_tuning_directive(self.tokens.peek()) {
            let directive = self.tokens.next()?;
            if directive == ".pragma" {
                self.tokens.skip_past(";")?;
            }
            let numbers = entry.directives.entry(directive.into()).or_default();
            while self.tokens.peek().starts_with(|c: char| c.is_ascii_digit()) {
                numbers.push(self.tokens.integer()? as u32);
                self.tokens.eat(",");
            }
        }
        let defined = !self.module.functions[index].code.is_empty();
        if self.tokens.peek() == "{" {
            if defined {
                return Err(self.tokens.error(format!("`{name}` is defined twice")));
            }
            self.body()?;
            if is_entry {
                self.module.entries.push(Entry {
                    name: name.into(),
                    function: index,
                    ..entry
                });
            }
        }
        let function = std::mem::take(&mut self.function);
        if !defined {
            self.module.functions[index] = function;
        }
        self.scopes.truncate(1);
        self.scope = 0;
        Ok(())
    }

    fn body(&mut self) -> Result<()> {
        let (start, outer) = (self.module.code.len(), self.scope);
        loop {
            let token = self.tokens.next()?;
            match token {
                "{" => self.open_scope(),
                "}" => self.scope = self.scopes[self.scope].parent.unwrap_or(outer),
                ";" | ".extern" => {}
                ".pragma" => self.tokens.skip_past(";")?,
                ".reg" | ".local" | ".param" | ".shared" | ".global" | ".const" => {
                    self.variables(token)?
                }
                _ if self.tokens.eat(":") => self.label(token)?,
                _ => {
                    self.tokens.position -= 1;
                    let instruction = self.instruction()?;
                    self.module.code.push(instruction);
                }
            }
            if self.scope == outer {
                break;
            }
        }
        self.module
            .code
            .push(decode::opcode("ret", self.tokens.line()));
        self.function.code = start..self.module.code.len();
        for LabelUse {
            name,
            scope,
            instruction,
            input,
        } in std::mem::take(&mut self.label_uses)
        {
            let target = self
                .enclosing(scope)
                .find_map(|scope| scope.labels.get(name).copied());
            let instruction = &mut self.module.code[instruction];
            let missing = || {
                Error::new(ErrorKind::Syntax, format!("there is no label `{name}`"))
                    .at(instruction.line)
            };
            instruction.inputs[input] = Operand::Immediate(target.ok_or_else(missing)? as u64);
        }
        Ok(())
    }

    fn label(&mut self, name: &'a str) -> Result<()> {
        if self.tokens.eat(".callprototype") || self.tokens.eat(".calltargets") {
            return self.tokens.skip_past(";");
        }
        if self.tokens.eat(".branchtargets") {
            let targets = self.scopes[self.scope].targets.entry(name).or_default();
            while !self.tokens.eat(";") {
                targets.push(self.tokens.next()?);
                self.tokens.eat(",");
            }
        } else if self.scopes[self.scope]
            .labels
            .insert(name, self.module.code.len())
            .is_some()
        {
            return Err(self
                .tokens
                .error(format!("the label `{name}` is defined twice")));
        }
        Ok(())
    }
}

fn is_tuning_directive(token: &str) -> bool {
    [
        ".max",
        ".min",
        ".req",
        ".explicitcluster",
        ".noreturn",
        ".blocksareclusters",
        ".abi_",
    ]
    .iter()
    .any(|start| token.starts_with(start))
}
