//! Types and sizes. Parameters and variables are declared with the same syntax.

use crate::lex::{Lexeme, Lexer, ParseError, Span};
use crate::module::ParamKind;

/// The directives before a declared name.
pub(crate) struct Type {
    /// The size of one element. Textures, samplers and surfaces have none.
    pub bytes: Option<u64>,
    pub align: Option<u32>,
    pub kind: ParamKind,
    /// Whether it has an `.attribute`, such as `.managed`.
    pub has_attribute: bool,
}

/// A declared name with its dimensions.
pub(crate) struct Declarator<'a> {
    pub name: Lexeme<'a>,
    pub bytes: Option<u64>,
    pub is_array: bool,
}

impl Type {
    pub fn parse(lexer: &mut Lexer<'_>) -> Result<Self, ParseError> {
        let (mut scalar, mut align, mut lanes, mut pointer) = (None, None, 1, false);
        let mut has_attribute = false;
        while lexer.peek().is_directive() {
            match lexer.take()?.text {
                ".ptr" => pointer = true,
                ".align" if pointer => _ = lexer.number::<u32>()?,
                ".align" => align = Some(lexer.number()?),
                ".attribute" => {
                    has_attribute = true;
                    skip_group(lexer, &mut Vec::new())?;
                }
                ".v2" => lanes = 2,
                ".v4" => lanes = 4,
                ".v8" => lanes = 8,
                other => scalar = scalar.or(scalar_type(other)),
            }
        }
        Ok(Self {
            bytes: scalar.map(|(bytes, _)| bytes * lanes),
            align,
            has_attribute,
            kind: match scalar {
                Some((_, kind)) if lanes == 1 => kind,
                _ => ParamKind::Untyped,
            },
        })
    }

    pub fn declarator<'a>(&self, lexer: &mut Lexer<'a>) -> Result<Declarator<'a>, ParseError> {
        let name = lexer.name()?;
        let (mut bytes, mut is_array) = (self.bytes, false);
        while lexer.eat("[")? {
            is_array = true;
            let count = match lexer.peek().integer() {
                Some(_) => Some(lexer.number::<u64>()?),
                None => None,
            };
            let count = count.filter(|_| lexer.peek().text == "]");
            bytes = bytes.zip(count).and_then(|(a, b)| a.checked_mul(b));
            lexer.skip_past("]")?;
        }
        Ok(Declarator {
            name,
            bytes,
            is_array,
        })
    }
}

fn scalar_type(name: &str) -> Option<(u64, ParamKind)> {
    use ParamKind::{Float, Integer, Untyped};
    Some(match name {
        ".u8" | ".s8" => (1, Integer),
        ".u16" | ".s16" => (2, Integer),
        ".u32" | ".s32" => (4, Integer),
        ".u64" | ".s64" => (8, Integer),
        ".f16" => (2, Float),
        ".f32" => (4, Float),
        ".f64" => (8, Float),
        ".b8" => (1, Untyped),
        ".b16" => (2, Untyped),
        ".b32" | ".f16x2" => (4, Untyped),
        ".b64" => (8, Untyped),
        ".b128" => (16, Untyped),
        _ => return None,
    })
}

/// Takes one token or, if that opens a bracket, everything up to its match. The names among
/// them are added to `names`.
pub(crate) fn skip_group(lexer: &mut Lexer<'_>, names: &mut Vec<Span>) -> Result<(), ParseError> {
    let mut depth = 0_usize;
    loop {
        let token = lexer.take()?;
        match token.text {
            "(" | "{" => depth += 1,
            ")" | "}" => depth = depth.saturating_sub(1),
            _ if token.is_name() => names.push(token.span()),
            _ => {}
        }
        if depth == 0 {
            return Ok(());
        }
    }
}
