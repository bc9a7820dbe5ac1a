//! The statements of a module outside its function bodies, read in one pass with no recursion.

use crate::body::Body;
use crate::declaration::{Type, skip_group};
use crate::known;
use crate::lex::{Lexer, ParseError, Span};
use crate::module::{
    Declaration, Entry, EntryParam, EntryParts, Kind, Module, ParamKind, Space, Storage, Variable,
};

impl<'a> Module<'a> {
    /// Reads PTX, in time linear in its length. A byte-order mark and trailing NULs are dropped.
    pub fn parse(source: &'a str) -> Result<Self, ParseError> {
        let source = source.trim_start_matches('\u{feff}').trim_end_matches('\0');
        let mut module = Module {
            source: source.into(),
            ..Module::default()
        };
        let lexer = &mut Lexer::new(source)?;
        if let Some(at) = source.find('\0') {
            return Err(lexer.error(at, "PTX is text, but this holds a NUL byte"));
        }
        let start = lexer.peek().start;
        module.read_version(lexer)?;
        lexer.expect(".target")?;
        module.read_target(lexer)?;
        module.header.span = start..lexer.last().end();
        while !lexer.peek().text.is_empty() {
            module.read_statement(lexer)?;
        }
        Ok(module)
    }

    fn read_version(&mut self, lexer: &mut Lexer<'a>) -> Result<(), ParseError> {
        lexer.expect(".version")?;
        let start = lexer.peek().start;
        let major = lexer.number()?;
        let minor = lexer.peek().text.strip_prefix('.');
        let minor = minor.and_then(|digits| digits.parse().ok());
        let minor = minor.ok_or_else(|| lexer.expected("a version such as 7.8"))?;
        self.header.version = (major, minor);
        self.header.version_span = start..lexer.take()?.end();
        Ok(())
    }

    fn read_target(&mut self, lexer: &mut Lexer<'a>) -> Result<(), ParseError> {
        loop {
            let option = lexer.name()?;
            if let Some(("sm" | "compute", number)) = option.text.split_once('_')
                && let Ok(sm) = number.trim_end_matches(char::is_alphabetic).parse()
                && sm > self.header.sm
            {
                self.header.sm = sm;
                self.header.sm_span = option.span();
            }
            self.header.debug |= option.text == "debug";
            if !lexer.eat(",")? {
                return match self.header.sm {
                    0 => Err(lexer.error(option.start, "`.target` names no architecture")),
                    _ => Ok(()),
                };
            }
        }
    }

    fn declare(&mut self, name: Span, span: Span, kind: Kind) {
        // Bodies are not searched for names that look like registers.
        self.indivisible |= self.text(&name).starts_with('%');
        self.declarations.push(Declaration { name, span, kind });
    }

    fn read_statement(&mut self, lexer: &mut Lexer<'a>) -> Result<(), ParseError> {
        let start = lexer.peek().start;
        let mut external = false;
        while let ".extern" | ".visible" | ".weak" | ".common" = lexer.peek().text {
            external |= lexer.take()?.text == ".extern";
        }
        if !lexer.peek().is_directive() && lexer.peek().text != ";" {
            return Err(lexer.expected("a directive"));
        }
        match lexer.take()?.text {
            ";" => {}
            ".target" => {
                self.header.retargeted = true;
                self.indivisible = true;
                self.read_target(lexer)?;
            }
            ".address_size" => self.header.address_size = Some(lexer.number()?),
            ".entry" => self.read_entry(lexer)?,
            ".func" => self.read_function(lexer, start)?,
            ".global" => self.read_variables(lexer, start, Space::Global, external)?,
            ".const" => self.read_variables(lexer, start, Space::Const, external)?,
            ".shared" => self.read_variables(lexer, start, Space::Shared, external)?,
            ".alias" => {
                let alias = lexer.name()?.span();
                lexer.expect(",")?;
                let function = lexer.name()?.span();
                self.declare(alias, start..function.end, Kind::Alias(function));
            }
            ".pragma" => {
                lexer.skip_past(";")?;
                self.declare(0..0, start..lexer.last().end(), Kind::Directive);
            }
            // These end with no semicolon.
            directive @ (".file" | ".loc") => {
                while !lexer.peek().is_directive() && !lexer.peek().text.is_empty() {
                    lexer.take()?;
                }
                if directive == ".file" {
                    self.declare(0..0, start..lexer.last().end(), Kind::Directive);
                }
            }
            ".section" => self.read_section(lexer)?,
            ".nv_intermediate_source_section" => skip_group(lexer, &mut Vec::new())?,
            _ => {
                self.indivisible = true;
                lexer.skip_past(";")?;
            }
        }
        Ok(())
    }

    fn read_section(&mut self, lexer: &mut Lexer<'a>) -> Result<(), ParseError> {
        let holds_strings = lexer.peek().text == ".debug_str";
        lexer.skip_past("{")?;
        let first = self.declarations.len();
        while !lexer.eat("}")? {
            let token = lexer.take()?;
            if token.is_name() {
                self.in_sections.push(token.span());
            }
            if holds_strings && token.is_name() && lexer.peek().text == ":" {
                self.declare(token.span(), token.span(), Kind::DebugString);
            } else if let Some(string) = self.declarations[first..].last_mut() {
                self.indivisible |= token.is_name();
                string.span.end = token.end();
            }
        }
        Ok(())
    }

    fn read_variables(
        &mut self,
        lexer: &mut Lexer<'a>,
        start: usize,
        space: Space,
        external: bool,
    ) -> Result<(), ParseError> {
        let private = lexer.last().start == start;
        let ty = Type::parse(lexer)?;
        let directives = start..lexer.last().end();
        if lexer.eat(";")? {
            return Ok(());
        }
        loop {
            let declared = ty.declarator(lexer)?;
            // `name<3>` declares three names.
            self.indivisible |= lexer.peek().text == "<";
            let (mut initialized, mut names) = (false, Vec::new());
            while !matches!(lexer.peek().text, "," | ";") {
                initialized |= lexer.peek().text == "=";
                skip_group(lexer, &mut names)?;
            }
            if space != Space::Shared && !external && ty.bytes.is_some() {
                self.variables.push(Variable {
                    name: declared.name.text.to_owned(),
                    bytes: declared.bytes,
                    initialized,
                });
            }
            let storage = Storage {
                space,
                directives: directives.clone(),
                external,
                private,
                special: ty.has_attribute || ty.bytes.is_none(),
                initializer: initialized.then_some(names),
            };
            let span = declared.name.start..lexer.last().end();
            self.declare(declared.name.span(), span, Kind::Variable(storage));
            if lexer.take()?.text == ";" {
                return Ok(());
            }
        }
    }

    fn read_function(&mut self, lexer: &mut Lexer<'a>, start: usize) -> Result<(), ParseError> {
        let mut params = Vec::new();
        while lexer.peek().text == "(" || lexer.peek().is_directive() {
            // An attribute can give a function an identity beyond its module.
            self.indivisible |= lexer.peek().is_directive();
            skip_group(lexer, &mut params)?;
        }
        let name = lexer.name()?.span();
        if lexer.peek().text == "(" {
            skip_group(lexer, &mut params)?;
        }
        let body = read_definition(lexer, &mut Entry::default(), params)?;
        let kind = Kind::Function(body.map(Box::new));
        self.declare(name, start..lexer.last().end(), kind);
        Ok(())
    }

    fn read_entry(&mut self, lexer: &mut Lexer<'a>) -> Result<(), ParseError> {
        let name = lexer.name()?;
        let mut entry = Entry {
            name: name.text.to_owned(),
            ..Entry::default()
        };
        let (mut params, mut after_params) = (0..0, name.end());
        let (mut opaque_params, mut names) = (false, Vec::new());
        if lexer.eat("(")? {
            let start = lexer.peek().start;
            while lexer.peek().text != ")" {
                if !entry.params.is_empty() {
                    lexer.expect(",")?;
                }
                let param = read_param(lexer, &mut names)?;
                opaque_params |= param.is_none();
                entry.params.push(param.unwrap_or(HANDLE));
            }
            params = start..lexer.peek().start;
            after_params = lexer.take()?.end();
        }
        let body = read_definition(lexer, &mut entry, names)?;
        let kind = Kind::Kernel(body.is_some().then_some(self.entries.len()));
        self.declare(name.span(), name.start..lexer.last().end(), kind);
        if let Some(body) = body {
            self.entries.push(entry);
            self.kernels.push(EntryParts {
                declaration: self.declarations.len() - 1,
                params,
                directives: after_params..body.span.start,
                opaque_params,
                body,
            });
        }
        Ok(())
    }
}

/// Stands for a texture, sampler or surface parameter.
const HANDLE: EntryParam = EntryParam {
    bytes: 8,
    align: 8,
    kind: ParamKind::Untyped,
};

/// Reads one parameter, which is `None` if its type has no size. Its name is added to `names`.
fn read_param(
    lexer: &mut Lexer<'_>,
    names: &mut Vec<Span>,
) -> Result<Option<EntryParam>, ParseError> {
    let start = lexer.expect(".param")?.start;
    let ty = Type::parse(lexer)?;
    let declared = ty.declarator(lexer)?;
    names.push(declared.name.span());
    let Some(element) = ty.bytes else {
        return Ok(None);
    };
    let bytes = declared.bytes.and_then(|bytes| bytes.try_into().ok());
    Ok(Some(EntryParam {
        bytes: bytes.ok_or_else(|| lexer.error(start, "this parameter has no usable size"))?,
        align: ty.align.unwrap_or(0).max(element as u32),
        kind: match declared.is_array {
            true => ParamKind::Untyped,
            false => ty.kind,
        },
    }))
}

/// Reads what follows a parameter list: directives, then a body unless this only declares.
fn read_definition(
    lexer: &mut Lexer<'_>,
    entry: &mut Entry,
    params: Vec<Span>,
) -> Result<Option<Body>, ParseError> {
    let mut unknown = None;
    loop {
        match lexer.peek().text {
            "{" => {
                let mut body = Body::parse(lexer, params)?;
                body.unknown = unknown.or(body.unknown);
                return Ok(Some(body));
            }
            // A declaration's semicolon is optional.
            ""
            | ";"
            | ".entry"
            | ".func"
            | ".visible"
            | ".extern"
            | ".weak"
            | ".common"
            | ".global"
            | ".const"
            | ".shared"
            | ".file"
            | ".section"
            | ".alias"
            | ".nv_intermediate_source_section" => {
                return Ok(None);
            }
            _ => {}
        }
        match lexer.take()?.text {
            ".pragma" => lexer.skip_past(";")?,
            ".reqntid" => entry.required_block = Some(read_extent(lexer)?),
            ".reqnctapercluster" => entry.required_cluster = Some(read_extent(lexer)?),
            ".explicitcluster" => entry.needs_cluster = true,
            ".blocksareclusters" => entry.grid_counts_clusters = true,
            ".maxclusterrank" => entry.max_cluster = Some(lexer.number()?),
            ".maxntid" => {
                entry.max_threads = read_extent(lexer)?.into_iter().reduce(u32::saturating_mul);
            }
            other if other.starts_with('.') && !known::is_function_directive(other) => {
                unknown = Some(lexer.last().span());
            }
            _ => {}
        }
    }
}

fn read_extent(lexer: &mut Lexer<'_>) -> Result<[u32; 3], ParseError> {
    let mut extent = [lexer.number()?, 1, 1];
    for side in &mut extent[1..] {
        if lexer.eat(",")? {
            *side = lexer.number()?;
        }
    }
    Ok(extent)
}
