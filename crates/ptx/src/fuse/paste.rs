//! Writes a member's body, functions and constants under the fused module's names.
//!
//! A body keeps its braces, so its registers and labels collide with no other's. Only the names that
//! it does not declare, and those of its parameters and its shared and local variables, are replaced.

use std::collections::{BTreeMap, BTreeSet};

use super::member::{ASSERT, Examined, PrivateVariable};
use super::rules::{is_launch_index, reads_32_bits};
use super::{Call, CannotFuse, rounding};
use crate::code::{InstOperand, OperandKind};
use crate::constants;
use crate::lex::Span;
use crate::module::{Kind, Space};
use crate::reach::{VariableLinkage, sharing};

/// Makes the fused module's own names. They contain a text that is in no member's module.
#[derive(Debug)]
pub(super) struct Names(pub String);

impl Names {
    pub fn of(&self, what: impl std::fmt::Display) -> String {
        format!("{}_{what}", self.0)
    }

    pub fn param(&self, at: usize) -> String {
        self.of(format_args!("param{at}"))
    }

    /// The register that stands for `%tid.x` or the like in the members that have this block.
    pub fn launch_index(&self, special: &str, [x, y, z]: [u32; 3]) -> String {
        self.of(format_args!(
            "{}_of_{x}_{y}_{z}",
            special[1..].replace('.', "_")
        ))
    }
}

/// A member with its place in the fused module.
pub(super) struct Pasted<'g, 'n> {
    pub member: Examined<'g>,
    names: &'n Names,
    /// Its index among the members.
    number: usize,
    /// The addresses of its module's variables, by declaration.
    addresses: BTreeMap<usize, u64>,
}

/// How one function is written.
#[derive(Clone, Copy)]
struct PasteContext<'s> {
    /// Its declaration.
    at: usize,
    keeps_read_only_loads: bool,
    /// The fused parameters, if it is the kernel.
    args: &'s [usize],
    /// The block, if special registers are replaced.
    block: Option<[u32; 3]>,
}

/// The edits of a function, and the variables whose addresses it needs in registers.
#[derive(Default)]
struct Rewrite {
    edits: Vec<(Span, String)>,
    in_registers: BTreeSet<usize>,
}

impl<'g, 'n> Pasted<'g, 'n> {
    pub fn new<E>(
        member: Examined<'g>,
        number: usize,
        names: &'n Names,
        mut address_of: impl FnMut(&str) -> Result<u64, E>,
    ) -> Result<Self, E> {
        let (module, mut addresses) = (member.module(), BTreeMap::new());
        for &at in &member.reached {
            let declaration = &module.declarations[at];
            if sharing(module, declaration) == Some(VariableLinkage::Address) {
                addresses.insert(at, address_of(module.text(&declaration.name))?);
            }
        }
        Ok(Self {
            member,
            names,
            number,
            addresses,
        })
    }

    /// The prototype of the function that a failed assertion calls, if the member has one.
    pub fn assert_prototype(&self) -> Option<&'g str> {
        let module = self.member.module();
        let declaration = &module.declarations[*self.member.by_name.get(ASSERT)?];
        matches!(declaration.kind, Kind::Function(None)).then(|| module.text(&declaration.span))
    }

    /// Appends copies of the compiler's constants that the member uses.
    pub fn write_constants(&self, out: &mut String) {
        let module = self.member.module();
        for &at in &self.member.reached {
            let declaration = &module.declarations[at];
            let Kind::Variable(storage) = &declaration.kind else {
                continue;
            };
            if storage.space == Space::Shared || self.addresses.contains_key(&at) {
                continue;
            }
            let names = storage
                .initializer
                .iter()
                .flatten()
                .chain([&declaration.name]);
            let edits = names.filter_map(|name| {
                Some((
                    name.clone(),
                    self.constant_name(*self.member.by_name.get(module.text(name))?),
                ))
            });
            out.extend([
                &constants::directives(module, storage, self.moves_constants()),
                " ",
            ]);
            self.splice(out, declaration.span.clone(), &Vec::from_iter(edits));
            // Its new name counts as a constant's only with an initialiser.
            let is_array = module.text(&declaration.span).contains('[');
            out.push_str(match (&storage.initializer, is_array) {
                (Some(_), _) => ";\n",
                (None, true) => " = {0};\n",
                (None, false) => " = 0;\n",
            });
        }
    }

    /// Appends the member's device functions.
    pub fn write_functions(
        &self,
        out: &mut String,
        keeps_read_only_loads: bool,
    ) -> Result<(), CannotFuse> {
        let module = self.member.module();
        for &at in &self.member.reached {
            let declaration = &module.declarations[at];
            let (Kind::Function(body), Some(name)) = (
                &declaration.kind,
                self.function_name(at, keeps_read_only_loads),
            ) else {
                continue;
            };
            let mut edits = vec![(declaration.name.clone(), name)];
            if body.is_some() {
                edits.extend(self.edits(
                    PasteContext {
                        at,
                        keeps_read_only_loads,
                        args: &[],
                        block: None,
                    },
                    Vec::new(),
                )?);
            }
            self.splice(out, declaration.span.clone(), &edits);
            out.push_str(if body.is_some() || out.ends_with(';') {
                "\n"
            } else {
                ";\n"
            });
        }
        Ok(())
    }

    /// Appends the kernel's body, which goes to the label `end` where it would have returned. `skip`
    /// is the index of an instruction that goes to another label, with that label.
    pub fn write_body(
        &self,
        out: &mut String,
        call: &Call,
        end: &str,
        skip: Option<(usize, &str)>,
    ) -> Result<(), CannotFuse> {
        let (module, at) = (self.member.module(), self.member.kernel);
        let site = PasteContext {
            at,
            keeps_read_only_loads: call.keeps_read_only_loads,
            args: &call.args,
            block: Some(call.block),
        };
        let jumps = self.member.code[&at]
            .insts
            .iter()
            .enumerate()
            .filter_map(|(index, inst)| {
                let label = match skip {
                    Some((skipping, label)) if skipping == index => label,
                    _ if matches!(inst.opcode, "ret" | "exit") => end,
                    _ => return None,
                };
                Some((inst.mnemonic.start..inst.span.end, format!("bra {label};")))
            });
        let edits = self.edits(site, jumps.collect())?;
        if let Some(body) = module.body(&module.declarations[at]) {
            self.splice(out, body.span.clone(), &edits);
        }
        out.push('\n');
        Ok(())
    }

    fn splice(&self, out: &mut String, range: Span, edits: &[(Span, String)]) {
        let edits = edits.iter().map(|(span, text)| (span.clone(), &**text));
        self.member.module().splice(out, range, edits.collect());
    }

    fn moves_constants(&self) -> bool {
        self.member.generator.dependencies.has_own_constants
    }

    /// A variant of the fused kernel takes a variable with such a name for a constant, and copies it.
    fn constant_name(&self, at: usize) -> String {
        format!(
            "__const_${}",
            self.names.of(format_args!("{}_{at}", self.number))
        )
    }

    /// The name of a function's copy, unless the driver supplies the function.
    fn function_name(&self, at: usize, keeps_read_only_loads: bool) -> Option<String> {
        let module = self.member.module();
        let definition = self
            .member
            .by_name
            .get(module.text(&module.declarations[at].name))?;
        let suffix = if keeps_read_only_loads {
            ""
        } else {
            "_coherent"
        };
        let name = format!("function{}_{definition}{suffix}", self.number);
        self.member
            .code
            .contains_key(definition)
            .then(|| self.names.of(name))
    }

    /// All the edits of a function, with `jumps` among them.
    fn edits(
        &self,
        site: PasteContext<'_>,
        jumps: Vec<(Span, String)>,
    ) -> Result<Vec<(Span, String)>, CannotFuse> {
        let (module, code) = (self.member.module(), &self.member.code[&site.at]);
        let Some(body) = module.body(&module.declarations[site.at]) else {
            return Ok(Vec::new());
        };
        let zero = self.names.of("zero");
        let mut rewrite = Rewrite {
            edits: rounding::edits(module.source(), code, &zero)?,
            ..Rewrite::default()
        };
        let mut preamble = String::from("{\n");
        if site.at != self.member.kernel && !rewrite.edits.is_empty() {
            preamble += &rounding::hidden_zero(&zero);
        }
        rewrite.edits.extend(jumps);
        for inst in &code.insts {
            let block = site.block.filter(|_| reads_32_bits(inst));
            for operand in &inst.operands {
                self.rewrite_operand(PasteContext { block, ..site }, operand, &mut rewrite);
            }
        }
        let Rewrite {
            mut edits,
            in_registers,
        } = rewrite;
        for at in in_registers {
            let (register, address) = (self.address_register(at), self.addresses[&at]);
            preamble += &format!("\t.reg .b64 {register};\n\tmov.u64 {register}, {address:#x};\n");
        }
        edits.push((body.span.start..body.span.start + 1, preamble));

        let symbols = code.symbols.iter().enumerate();
        let placed =
            symbols.filter(|(id, _)| self.place(PrivateVariable::Inner(site.at, *id)).is_some());
        let mut removed = Vec::from_iter(placed.map(|(_, symbol)| symbol.statement.clone()));
        removed.dedup();
        removed.extend_from_slice(&body.locations);
        let mut fixed = Vec::from_iter(removed.into_iter().map(|span| (span, "")));
        if !site.keeps_read_only_loads {
            fixed.extend_from_slice(&body.coherent_loads);
        }
        if self.moves_constants() {
            fixed.extend(body.global_constants(site.keeps_read_only_loads));
        }
        edits.extend(
            fixed
                .into_iter()
                .map(|(span, text)| (span, text.to_owned())),
        );
        // The two readers of a body can disagree on text that is not PTX.
        edits.sort_by_key(|(span, _)| (span.start, span.end));
        match edits
            .windows(2)
            .find(|pair| pair[0].0.end > pair[1].0.start)
        {
            Some(pair) => Err(CannotFuse::Unsupported(super::refusal::quote(
                module.text(&pair[0].0),
            ))),
            None => Ok(edits),
        }
    }

    fn address_register(&self, at: usize) -> String {
        self.names.of(format_args!("address{at}"))
    }

    /// The array that holds a shared or local variable, and its offset there.
    fn place(&self, variable: PrivateVariable) -> Option<(String, i64)> {
        let overlays = [
            ("shared", &self.member.shared),
            ("local", &self.member.local),
        ];
        let mut found = overlays
            .into_iter()
            .filter_map(|(name, it)| Some((name, *it.offsets.get(&variable)?)));
        found
            .next()
            .map(|(name, offset)| (self.names.of(name), offset.into()))
    }

    fn rewrite_operand(
        &self,
        site: PasteContext<'_>,
        operand: &InstOperand<'_>,
        rewrite: &mut Rewrite,
    ) {
        let sum = |name: String, offset: i64| match offset {
            0 => name,
            _ => format!("{name}+{offset}"),
        };
        let bound = |kind: &OperandKind<'_>| match kind {
            OperandKind::Symbol(name, _) => {
                self.addresses.get_key_value(self.member.by_name.get(name)?)
            }
            _ => None,
        };
        let text = match operand.kind {
            OperandKind::Address { ref base, offset } => match bound(&base.kind) {
                // A memory operand takes no 64-bit number.
                Some((&at, _)) => {
                    rewrite.in_registers.insert(at);
                    Some((self.address_register(at), 0))
                }
                None => self.new_name(site, &base.kind),
            }
            .map(|(name, start)| format!("[{}]", sum(name, start.wrapping_add(offset)))),
            OperandKind::Symbol(_, offset) | OperandKind::Local(_, offset) => {
                match bound(&operand.kind) {
                    Some((_, address)) => {
                        Some(format!("{:#x}", address.wrapping_add_signed(offset)))
                    }
                    None => (self.new_name(site, &operand.kind))
                        .map(|(name, start)| sum(name, start.wrapping_add(offset))),
                }
            }
            OperandKind::Special(name) if is_launch_index(name) => {
                site.block.map(|block| self.names.launch_index(name, block))
            }
            _ => {
                (operand.kind.elements().iter())
                    .for_each(|it| self.rewrite_operand(site, it, rewrite));
                None
            }
        };
        rewrite
            .edits
            .extend(text.map(|text| (operand.span.clone(), text)));
    }

    /// The name that takes the place of another, with an offset from it.
    fn new_name(&self, site: PasteContext<'_>, name: &OperandKind<'_>) -> Option<(String, i64)> {
        match *name {
            // A kernel's parameters are its first symbols.
            OperandKind::Local(id, _) => match site.args.get(id) {
                Some(&param) => Some((self.names.param(param), 0)),
                None => self.place(PrivateVariable::Inner(site.at, id)),
            },
            OperandKind::Symbol(name, _) => {
                let &at = self.member.by_name.get(name)?;
                match &self.member.module().declarations[at].kind {
                    Kind::Variable(storage) if storage.space != Space::Shared => {
                        Some((self.constant_name(at), 0))
                    }
                    Kind::Variable(storage) if storage.external => {
                        Some((self.names.of("dynamic"), 0))
                    }
                    Kind::Variable(_) => self.place(PrivateVariable::Outer(at)),
                    _ => Some((self.function_name(at, site.keeps_read_only_loads)?, 0)),
                }
            }
            _ => None,
        }
    }
}
