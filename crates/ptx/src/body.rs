//! What a function's body does that bears on a variant.
//!
//! Statements are split into an opcode, its qualifiers and its operands. There is no grammar for
//! each instruction, so those of later PTX versions are read too, and noted as unknown.

use crate::known;
use crate::lex::{Lexeme, Lexer, ParseError, Span};
use crate::load_order::LoadOrder;

/// A range of the source, and the text to put in its place.
pub(crate) type Edit<'t> = (Span, &'t str);

#[derive(Debug, Default)]
pub(crate) struct Body {
    /// From the opening brace to the closing one, both included.
    pub span: Span,
    /// What turns the loads that assume read-only memory into ordinary ones.
    pub coherent_loads: Vec<Edit<'static>>,
    /// Whether those loads gain from being read-only, as [`LoadOrder`] finds.
    pub load_may_pass_store: bool,
    /// The same if its loads from the constant space are read-only global loads too.
    pub constant_may_pass_store: bool,
    /// Its `ret` instructions, with their qualifiers.
    pub returns: Vec<Span>,
    /// Whether it can end the thread by `exit`, or leave a write in flight that only the kernel's end
    /// completes.
    pub needs_own_end: bool,
    /// What `call` instructions name: functions, or registers that point to one.
    pub callees: Vec<Span>,
    /// Every other mention of a name, parameters included, but for those that start with `%`.
    pub mentions: Vec<Mention>,
    /// The stems of names that are declared by number: `r` for `.reg .u32 r<8>`.
    pub numbered: Vec<Span>,
    /// Its line information.
    pub locations: Vec<Span>,
    /// A pragma that may apply to more than the next statement or loop.
    pub other_pragma: Option<Span>,
    /// The parts of line information that need a debug section other than a labelled string.
    pub section_references: Vec<Span>,
    /// An instruction that manages the kernel's launch, as the prologue does.
    pub launch_control: Option<Span>,
    /// An instruction or directive that is not known, or that has a qualifier that is not.
    pub unknown: Option<Span>,
    /// Whether it declares `.global` or `.const` variables.
    pub has_statics: bool,
    /// Whether it uses textures or surfaces.
    pub uses_textures: bool,
    /// The `.const` qualifiers of its instructions, each with whether it is that of a load.
    pub constant_qualifiers: Vec<(Span, bool)>,
    /// Whether it has an instruction that PTX 7.8 refuses for sm_90, or a `.target` of its own.
    pub retired: bool,
    /// Whether it has a volatile access or a fence within the block. That is how threads pass values
    /// to each other when they rely on a warp running in step.
    pub may_need_lockstep: bool,
}

#[derive(Debug)]
pub(crate) struct Mention {
    pub name: Span,
    pub role: Role,
}

/// Where a name stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    /// `[name]` or `[name+offset]`.
    Address,
    /// `name` or `name+offset`, as the source of a 64-bit `mov` or `cvta`.
    Value,
    /// `name:`.
    Label,
    /// Anywhere else, such as in a declaration.
    Other,
}

/// The kind of statement that a token is in.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Statement {
    /// The last one has ended, so a name is a label or an opcode.
    None,
    /// A 64-bit `mov` or `cvta`.
    Move,
    Instruction,
    Directive,
}

impl Body {
    /// Reads from an opening brace to its match. `params` are the names of the parameters.
    pub fn parse(lexer: &mut Lexer<'_>, params: Vec<Span>) -> Result<Self, ParseError> {
        let start = lexer.expect("{")?.start;
        let mut body = Self::default();
        let role = Role::Other;
        body.mentions
            .extend(params.into_iter().map(|name| Mention { name, role }));
        let (mut depth, mut statement) = (1_usize, Statement::None);
        let mut qualifiers = Vec::new();
        let mut orders = [LoadOrder::default(), LoadOrder::counting_constants()];
        let mut is_predicated = false;
        loop {
            if lexer.peek().text.is_empty() {
                return Err(lexer.error(start, "this `{` is never closed"));
            }
            let before = lexer.last().text;
            let token = lexer.take()?;
            let first = statement == Statement::None;
            match token.text {
                "{" => depth += 1,
                "}" if depth > 1 => depth -= 1,
                "}" => {
                    body.span = start..token.end();
                    [body.load_may_pass_store, body.constant_may_pass_store] =
                        orders.map(|order| order.load_may_pass_store);
                    return Ok(body);
                }
                ";" => statement = Statement::None,
                ".loc" | ".loc_intermediate" => body.read_location(lexer, token)?,
                _ if token.is_directive() => {
                    body.note_directive(token, first);
                    statement = if first {
                        Statement::Directive
                    } else {
                        statement
                    };
                }
                _ if token.text.starts_with('"') && !known::is_local_pragma(token.text) => {
                    body.other_pragma.get_or_insert(token.span());
                }
                _ if !token.is_name() => {}
                _ if first && lexer.peek().text == ":" => {
                    orders.iter_mut().for_each(|order| order.note_label(token));
                    body.mention(token, Role::Label);
                }
                _ if first && matches!(before, "@" | "!") => {
                    is_predicated = true;
                    body.mention(token, Role::Other);
                }
                // A directive with no semicolon runs into the next instruction, which must be seen.
                _ if first || statement == Statement::Directive && lexer.peek().is_directive() => {
                    qualifiers.clear();
                    while lexer.peek().is_directive() {
                        qualifiers.push(lexer.take()?);
                    }
                    statement = body.note_instruction(token, &qualifiers);
                    let is_predicated = std::mem::take(&mut is_predicated);
                    for order in &mut orders {
                        order.note_instruction(
                            is_predicated,
                            token,
                            &qualifiers,
                            lexer.peek().text,
                        );
                    }
                    if token.text == "call" {
                        body.callees.push(callee(lexer)?);
                    }
                }
                _ => body.note_operand(statement, before, token, lexer.peek().text),
            }
        }
    }

    /// Whether an instruction names the constant state space.
    pub fn uses_constants(&self) -> bool {
        !self.constant_qualifiers.is_empty()
    }

    /// What moves its uses of the constant space to the global space.
    pub fn global_constants<'t>(&self, read_only: bool) -> impl Iterator<Item = Edit<'t>> {
        (self.constant_qualifiers.iter()).map(move |(span, is_load)| match *is_load && read_only {
            true => (span.clone(), ".global.nc"),
            false => (span.clone(), ".global"),
        })
    }

    fn mention(&mut self, name: Lexeme<'_>, role: Role) {
        if !name.text.starts_with('%') {
            let name = name.span();
            self.mentions.push(Mention { name, role });
        }
    }

    fn note_directive(&mut self, directive: Lexeme<'_>, first: bool) {
        self.has_statics |= matches!(directive.text, ".global" | ".const");
        self.retired |= directive.text == ".target";
        if first && !known::is_body_directive(directive.text) {
            self.unknown.get_or_insert(directive.span());
        }
    }

    fn note_operand(&mut self, statement: Statement, before: &str, name: Lexeme<'_>, after: &str) {
        if after == "<" && !name.text.starts_with('%') {
            self.numbered.push(name.span());
        }
        let role = match (statement, before, after) {
            (Statement::Move, ",", ";" | "+") => Role::Value,
            (Statement::Instruction, "[", "]" | "+") => Role::Address,
            _ => Role::Other,
        };
        self.mention(name, role);
    }

    fn note_instruction(&mut self, opcode: Lexeme<'_>, qualifiers: &[Lexeme<'_>]) -> Statement {
        let qualifier = |text| qualifiers.iter().find(|token| token.text == text);
        let has = |text| qualifier(text).is_some();
        let end = qualifiers.last().unwrap_or(&opcode).end();
        if !known::is_instruction(opcode.text, qualifiers.iter().map(|token| token.text)) {
            self.unknown.get_or_insert(opcode.start..end);
        }
        (self.constant_qualifiers)
            .extend(qualifier(".const").map(|it| (it.span(), opcode.text == "ld")));
        self.may_need_lockstep |= has(".volatile");
        self.needs_own_end |= has(".async") || matches!(opcode.text, "exit" | "multimem");
        match opcode.text {
            "ret" => self.returns.push(opcode.start..end),
            "griddepcontrol" | "clusterlaunchcontrol" => self.launch_control = Some(opcode.span()),
            "tex" | "tld4" | "suld" | "sust" | "sured" => self.uses_textures = true,
            "shfl" | "vote" => self.retired |= !has(".sync"),
            "wmma" => self.retired |= !has(".aligned") || has(".satfinite") && !has(".s32"),
            "membar" | "fence" => self.may_need_lockstep |= has(".cta"),
            "ldu" => self.coherent_loads.push((opcode.span(), "ld")),
            "ld" => (self.coherent_loads).extend(qualifier(".nc").map(|nc| (nc.span(), ""))),
            "mov" | "cvta" if has(".u64") || has(".b64") || has(".s64") => return Statement::Move,
            _ => {}
        }
        Statement::Instruction
    }

    /// Takes the operands of `.loc` or `.loc_intermediate`, which end with no semicolon.
    fn read_location(
        &mut self,
        lexer: &mut Lexer<'_>,
        directive: Lexeme<'_>,
    ) -> Result<(), ParseError> {
        // Where the text starts that needs a section, if any does.
        let mut needs_section = (directive.text != ".loc").then_some(directive.start);
        loop {
            while lexer.peek().integer().is_some() || lexer.peek().text == "+" {
                lexer.take()?;
            }
            let comma = lexer.peek().start;
            if !lexer.eat(",")? {
                break;
            }
            if lexer.name()?.text == "function_name" {
                let label = match lexer.peek().is_directive() {
                    true => lexer.take()?,
                    false => lexer.name()?,
                };
                if label.is_name() && lexer.peek().text != "+" {
                    self.mention(label, Role::Other);
                } else {
                    needs_section.get_or_insert(comma);
                }
            }
        }
        let span = needs_section.map(|start| start..lexer.last().end());
        self.section_references.extend(span);
        self.locations.push(directive.start..lexer.last().end());
        Ok(())
    }
}

fn callee(lexer: &mut Lexer<'_>) -> Result<Span, ParseError> {
    if lexer.eat("(")? {
        lexer.skip_past(")")?;
        lexer.expect(",")?;
    }
    Ok(lexer.name()?.span())
}
