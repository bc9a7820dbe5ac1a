//! The statements of a function, read in one pass.

use std::collections::HashMap;

use super::operand::OperandReader;
use super::scopes::{MAX_DEPTH, NameBinding, Scopes};
use super::{
    Cfg, CodeLabel, FunctionCode, GuardPredicate, Inst, InstOperand, LocalSymbol, OperandKind,
};
use crate::declaration::{Type, skip_group};
use crate::lex::{Lexeme, Lexer, ParseError, Span};
use crate::module::Declaration;

pub(super) fn function<'a>(
    source: &'a str,
    declaration: &Declaration,
    body: &Span,
) -> FunctionCode<'a> {
    let mut reader = FunctionReader {
        source: &source[..body.end],
        ..FunctionReader::default()
    };
    let signature = reader.signature(declaration, body.start);
    if signature.and(reader.body(body.start)).is_err() {
        reader.note_irregular(body.clone());
    }
    reader.resolve_labels();
    let mut code = reader.code;
    code.registers = reader.scopes.registers;
    let (cfg, unresolved) = Cfg::new(&code.insts, &code.labels);
    code.cfg = cfg;
    code.irregular = code.irregular.or(unresolved);
    code
}

#[derive(Default)]
struct FunctionReader<'a> {
    source: &'a str,
    code: FunctionCode<'a>,
    scopes: Scopes<'a>,
    loc: Option<(u32, u32)>,
    /// The open scopes, innermost last, as indices into `parents`.
    open: Vec<usize>,
    /// The scope around each scope.
    parents: Vec<Option<usize>>,
    /// Each place in the text where another scope becomes the innermost, with that scope.
    scope_changes: Vec<(usize, usize)>,
    /// The label of a scope and a name.
    labels: HashMap<(usize, &'a str), usize>,
    tokens: Vec<Lexeme<'a>>,
}

impl<'a> FunctionReader<'a> {
    fn note_irregular(&mut self, span: Span) {
        self.code.irregular.get_or_insert(span);
    }

    fn signature(&mut self, declaration: &Declaration, end: usize) -> Result<(), ParseError> {
        let lexer = &mut Lexer::starting_at(&self.source[..end], declaration.span.start)?;
        while !lexer.peek().text.is_empty() {
            if !matches!(lexer.peek().text, ".param" | ".reg") {
                lexer.take()?;
                continue;
            }
            let is_result = lexer.peek().start < declaration.name.start;
            let names = self.declaration(lexer, false)?;
            let declared = names.iter().map(|name| self.scopes.resolve(name));
            match is_result {
                true => self.code.results.extend(declared),
                false => self.code.params.extend(declared),
            }
        }
        Ok(())
    }

    fn body(&mut self, start: usize) -> Result<(), ParseError> {
        let lexer = &mut Lexer::starting_at(self.source, start)?;
        loop {
            let token = lexer.peek();
            match token.text {
                "" => return Ok(()),
                ";" => _ = lexer.take()?,
                "{" | "}" => self.brace(lexer)?,
                ".loc" | ".loc_intermediate" => self.location(lexer)?,
                ".reg" | ".local" | ".shared" | ".param" | ".global" | ".const" => {
                    self.declaration(lexer, true)?;
                }
                ".pragma" | ".callprototype" | ".calltargets" => lexer.skip_past(";")?,
                ".branchtargets" => {
                    lexer.take()?;
                    let targets = self.operands(lexer)?;
                    if let Some(label) = self.code.labels.last_mut() {
                        label.targets = targets;
                    }
                }
                _ if token.text == "@" || token.is_name() => self.instruction_or_label(lexer)?,
                _ => self.note_irregular(lexer.take()?.span()),
            }
        }
    }

    fn brace(&mut self, lexer: &mut Lexer<'a>) -> Result<(), ParseError> {
        let brace = lexer.take()?;
        if brace.text == "{" {
            if self.open.len() == MAX_DEPTH {
                return Err(lexer.error(brace.start, "scopes are nested too deeply"));
            }
            self.parents.push(self.open.last().copied());
            self.open.push(self.parents.len() - 1);
            self.scopes.open();
        } else {
            self.open.pop();
            self.scopes.close();
        }
        let innermost = self.open.last().map(|&scope| (brace.start, scope));
        self.scope_changes.extend(innermost);
        Ok(())
    }

    /// Takes a `.loc`, which ends with no semicolon.
    fn location(&mut self, lexer: &mut Lexer<'a>) -> Result<(), ParseError> {
        if lexer.take()?.text == ".loc" {
            self.loc = Some((lexer.number()?, lexer.number()?));
        }
        loop {
            while lexer.peek().integer().is_some() || lexer.peek().text == "+" {
                lexer.take()?;
            }
            if !lexer.eat(",")? {
                return Ok(());
            }
            if lexer.name()?.text == "function_name" {
                lexer.take()?;
            }
        }
    }

    /// Reads a parameter, or a statement that declares names, and returns the names.
    fn declaration(
        &mut self,
        lexer: &mut Lexer<'a>,
        is_statement: bool,
    ) -> Result<Vec<&'a str>, ParseError> {
        let space = lexer.take()?;
        let ty = Type::parse(lexer)?;
        let directives = &self.source[space.end()..lexer.last().end()];
        let element = lexer.last().text;
        let register = NameBinding::Register {
            bits: (ty.bytes).map_or(u32::from(element == ".pred"), |bytes| 8 * bytes as u32),
            is_vector: directives.contains(".v"),
        };
        let (first_symbol, mut names) = (self.code.symbols.len(), Vec::new());
        loop {
            let declared = ty.declarator(lexer)?;
            let (name, mut count) = (declared.name, None);
            if lexer.eat("<")? {
                count = Some(lexer.number()?);
                lexer.expect(">")?;
            }
            let mut binding = register;
            if space.text != ".reg" {
                binding = NameBinding::Symbol(self.code.symbols.len());
                self.code.symbols.push(LocalSymbol {
                    statement: space.span(),
                    space: space.text,
                    bytes: declared.bytes,
                    align: ty.align,
                });
            }
            // Numbered variables would all be taken for one.
            let is_regular = space.text == ".reg" || count.is_none();
            if !(self.scopes.declare(name.text, count, binding) && is_regular) {
                self.note_irregular(name.span());
            }
            names.push(name.text);
            if is_statement && lexer.eat("=")? {
                while !matches!(lexer.peek().text, "," | ";") {
                    skip_group(lexer, &mut Vec::new())?;
                }
            }
            if !is_statement || !lexer.eat(",")? {
                break;
            }
        }
        if is_statement {
            lexer.expect(";")?;
        }
        for symbol in &mut self.code.symbols[first_symbol..] {
            symbol.statement.end = lexer.last().end();
        }
        Ok(names)
    }

    fn instruction_or_label(&mut self, lexer: &mut Lexer<'a>) -> Result<(), ParseError> {
        let start = lexer.peek().start;
        let mut guard = None;
        if lexer.eat("@")? {
            let negated = lexer.eat("!")?;
            match self.scopes.resolve(lexer.name()?.text) {
                OperandKind::Register(register) => {
                    guard = Some(GuardPredicate { register, negated });
                }
                _ => self.note_irregular(lexer.last().span()),
            }
        }
        let name = lexer.name()?;
        if name.start == start && lexer.eat(":")? {
            self.label(name);
            return Ok(());
        }
        let mut qualifiers = Vec::new();
        while lexer.peek().is_directive() {
            qualifiers.push(lexer.take()?.text);
        }
        let mnemonic = name.start..lexer.last().end();
        let operands = self.operands(lexer)?;
        self.code.insts.push(Inst {
            span: start..lexer.last().end(),
            mnemonic,
            guard,
            opcode: name.text,
            qualifiers,
            operands,
            loc: self.loc,
        });
        Ok(())
    }

    fn label(&mut self, name: Lexeme<'a>) {
        let key = (self.open.last().copied().unwrap_or(0), name.text);
        if self.labels.insert(key, self.code.labels.len()).is_some() {
            self.note_irregular(name.span());
        }
        self.code.labels.push(CodeLabel {
            inst: self.code.insts.len(),
            targets: Vec::new(),
        });
    }

    /// Reads operands up to and including a semicolon.
    fn operands(&mut self, lexer: &mut Lexer<'a>) -> Result<Vec<InstOperand<'a>>, ParseError> {
        self.tokens.clear();
        while !lexer.eat(";")? {
            self.tokens.push(lexer.take()?);
        }
        let mut reader = OperandReader {
            source: self.source,
            scopes: &mut self.scopes,
        };
        Ok(reader.list(&self.tokens))
    }

    /// A label can be named before it is defined, so this is done last.
    fn resolve_labels(&mut self) {
        let mut resolve = |kind: &mut OperandKind<'a>, at: usize| {
            let (OperandKind::Symbol(name, 0) | OperandKind::Special(name)) = *kind else {
                return;
            };
            let changes = &self.scope_changes;
            let before = &changes[..changes.partition_point(|change| change.0 < at)];
            let innermost = before.last().map(|change| change.1);
            let mut scopes = std::iter::successors(innermost, |&scope| self.parents[scope]);
            if let Some(&label) = scopes.find_map(|scope| self.labels.get(&(scope, name))) {
                *kind = OperandKind::Label(label);
            }
        };
        let of_insts = self.code.insts.iter_mut().map(|inst| &mut inst.operands);
        let of_lists = self.code.labels.iter_mut().map(|label| &mut label.targets);
        for operand in of_insts.chain(of_lists).flatten() {
            resolve(&mut operand.kind, operand.span.start);
            operand.kind.for_each_leaf_mut(&mut resolve);
        }
    }
}
