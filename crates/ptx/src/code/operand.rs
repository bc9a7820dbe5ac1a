//! The operands of instructions.

use super::RegId;
use super::scopes::Scopes;
use crate::lex::{Lexeme, Span};

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct InstOperand<'a> {
    pub span: Span,
    pub kind: OperandKind<'a>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum OperandKind<'a> {
    Register(RegId),
    /// `!p`.
    Negated(RegId),
    /// A register with a selector, such as `v.x` or `r.b0`.
    Component(RegId),
    /// An integer, as 64 bits.
    Integer(i64),
    /// The bits of a number that is written as `0f3F800000` or `0d3FF0000000000000`.
    FloatBits(u64),
    /// A name that starts with `%` and is not declared, with its component: `%tid.x`.
    Special(&'a str),
    /// The address of one of the function's symbols, plus an offset.
    Local(usize, i64),
    /// A name that the function does not declare, plus an offset: a variable or a function.
    Symbol(&'a str, i64),
    /// An index among the function's labels.
    Label(usize),
    /// `_`.
    Sink,
    /// `[base]` or `[base+offset]`. A base that is a name has no offset of its own.
    Address {
        base: Box<InstOperand<'a>>,
        offset: i64,
    },
    /// `{a, b}`.
    Vector(Vec<InstOperand<'a>>),
    /// `(a, b)`, in a call.
    List(Vec<InstOperand<'a>>),
    /// `a|p`: two destinations.
    Pair(Vec<InstOperand<'a>>),
    /// The names in brackets that hold more than an address, such as `[texture, {x, y}]`.
    Coordinates(Vec<InstOperand<'a>>),
    /// The names in anything else, such as an expression. A decimal fraction has none.
    Other(Vec<InstOperand<'a>>),
}

impl<'a> OperandKind<'a> {
    /// The operands directly inside this one.
    pub fn elements(&self) -> &[InstOperand<'a>] {
        match self {
            Self::Address { base, .. } => std::slice::from_ref(base),
            Self::Vector(all) | Self::List(all) | Self::Pair(all) => all,
            Self::Coordinates(all) | Self::Other(all) => all,
            _ => &[],
        }
    }

    /// Calls `visit` for every operand in this one that has none inside it.
    pub fn for_each_leaf<'s>(&'s self, visit: &mut impl FnMut(&'s Self)) {
        match self.elements() {
            [] => visit(self),
            all => all.iter().for_each(|it| it.kind.for_each_leaf(visit)),
        }
    }

    pub(super) fn for_each_leaf_mut(&mut self, visit: &mut impl FnMut(&mut Self, usize)) {
        let all = match self {
            Self::Address { base, .. } => std::slice::from_mut(&mut **base),
            Self::Vector(all) | Self::List(all) | Self::Pair(all) => all,
            Self::Coordinates(all) | Self::Other(all) => all,
            _ => &mut [],
        };
        for element in all {
            visit(&mut element.kind, element.span.start);
            element.kind.for_each_leaf_mut(visit);
        }
    }

    pub fn collect_registers(&self, registers: &mut Vec<RegId>) {
        self.for_each_leaf(&mut |leaf| {
            if let Self::Register(id) | Self::Negated(id) | Self::Component(id) = leaf {
                registers.push(*id);
            }
        });
    }

    /// Whether writing to it may leave a part of a register as it was.
    pub fn is_partial(&self) -> bool {
        let mut partial = matches!(self, Self::Other(_));
        self.for_each_leaf(&mut |leaf| partial |= matches!(leaf, Self::Component(_)));
        partial
    }
}

/// Turns tokens into operands.
pub(super) struct OperandReader<'r, 'a> {
    pub source: &'a str,
    pub scopes: &'r mut Scopes<'a>,
}

impl<'a> OperandReader<'_, 'a> {
    /// Reads operands with commas between them.
    pub fn list(&mut self, tokens: &[Lexeme<'a>]) -> Vec<InstOperand<'a>> {
        split(tokens, ",").map(|it| self.operand(it)).collect()
    }

    fn operand(&mut self, tokens: &[Lexeme<'a>]) -> InstOperand<'a> {
        let inner = tokens.get(1..tokens.len() - 1).unwrap_or_default();
        let kind = match (tokens[0].text, tokens[tokens.len() - 1].text) {
            ("[", "]") => self.address(inner),
            _ if split(tokens, "|").count() == 2 => {
                OperandKind::Pair(split(tokens, "|").map(|it| self.element(it)).collect())
            }
            ("{", "}") => OperandKind::Vector(self.elements(inner)),
            ("(", ")") => OperandKind::List(self.elements(inner)),
            _ => return self.element(tokens),
        };
        let span = span_of(tokens);
        InstOperand { span, kind }
    }

    fn elements(&mut self, tokens: &[Lexeme<'a>]) -> Vec<InstOperand<'a>> {
        split(tokens, ",").map(|it| self.element(it)).collect()
    }

    fn address(&mut self, tokens: &[Lexeme<'a>]) -> OperandKind<'a> {
        if let [base, rest @ ..] = tokens
            && let Some(offset) = offset(rest)
        {
            let base = Box::new(self.element(std::slice::from_ref(base)));
            return OperandKind::Address { base, offset };
        }
        OperandKind::Coordinates(self.names(tokens))
    }

    fn element(&mut self, tokens: &[Lexeme<'a>]) -> InstOperand<'a> {
        let span = span_of(tokens);
        let kind = self.scalar(tokens);
        let kind = kind.unwrap_or_else(|| OperandKind::Other(self.names(tokens)));
        InstOperand { span, kind }
    }

    fn scalar(&mut self, tokens: &[Lexeme<'a>]) -> Option<OperandKind<'a>> {
        use OperandKind::*;
        match tokens {
            [name] if name.is_name() => Some(self.scopes.resolve(name.text)),
            [number] => (number.integer().map(|n| Integer(n as i64))).or(float_bits(number.text)),
            [sign, number] if sign.text == "-" => {
                Some(Integer((number.integer()? as i64).wrapping_neg()))
            }
            [sign, name] if sign.text == "!" => match self.scopes.resolve(name.text) {
                Register(id) => Some(Negated(id)),
                _ => None,
            },
            [name, part] if name.is_name() && part.is_directive() => {
                match self.scopes.resolve(name.text) {
                    Register(id) => Some(Component(id)),
                    Special(_) => Some(Special(&self.source[name.start..part.end()])),
                    _ => None,
                }
            }
            [name, rest @ ..] if name.is_name() => match self.scopes.resolve(name.text) {
                Local(id, _) => Some(Local(id, offset(rest)?)),
                Symbol(name, _) => Some(Symbol(name, offset(rest)?)),
                _ => None,
            },
            _ => None,
        }
    }

    fn names(&mut self, tokens: &[Lexeme<'a>]) -> Vec<InstOperand<'a>> {
        let names = tokens.iter().filter(|token| token.is_name());
        let operand = |name: &Lexeme<'a>| InstOperand {
            span: name.span(),
            kind: self.scopes.resolve(name.text),
        };
        names.map(operand).collect()
    }
}

fn span_of(tokens: &[Lexeme<'_>]) -> Span {
    tokens[0].start..tokens[tokens.len() - 1].end()
}

/// The runs of tokens between separators that are outside all brackets. None is empty.
fn split<'t, 'a>(
    tokens: &'t [Lexeme<'a>],
    separator: &'static str,
) -> impl Iterator<Item = &'t [Lexeme<'a>]> {
    let mut depth = 0_usize;
    let runs = tokens.split(move |token| {
        match token.text {
            "(" | "[" | "{" => depth += 1,
            ")" | "]" | "}" => depth = depth.saturating_sub(1),
            _ => {}
        }
        depth == 0 && token.text == separator
    });
    runs.filter(|run| !run.is_empty())
}

/// The value of nothing, `+4`, `+-4` or `-4`.
fn offset(tokens: &[Lexeme<'_>]) -> Option<i64> {
    let Some((number, signs)) = tokens.split_last() else {
        return Some(0);
    };
    let number = number.integer()? as i64;
    match signs {
        [sign] if sign.text == "+" => Some(number),
        [sign] if sign.text == "-" => Some(number.wrapping_neg()),
        [plus, minus] if (plus.text, minus.text) == ("+", "-") => Some(number.wrapping_neg()),
        _ => None,
    }
}

fn float_bits<'a>(text: &str) -> Option<OperandKind<'a>> {
    let ("0f" | "0F" | "0d" | "0D", digits) = text.split_at_checked(2)? else {
        return None;
    };
    let bits = u64::from_str_radix(digits, 16).ok();
    bits.map(OperandKind::FloatBits)
}
