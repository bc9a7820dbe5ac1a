//! Splits PTX into tokens, without comments and debugging lines.

use crate::{Error, ErrorKind, Result};

pub(crate) struct Tokens<'a> {
    /// Each token with its line.
    tokens: Vec<(&'a str, u32)>,
    pub position: usize,
}

/// The length of the word or number that starts `text`.
fn word_length(text: &[u8]) -> usize {
    let directive = text[0] == b'.';
    let decimal = text[0].is_ascii_digit() && !text.get(1).is_some_and(u8::is_ascii_alphabetic);
    let mut end = 1;
    loop {
        end += match text[end..] {
            [b':', b':', ..] => 2,
            [b'e' | b'E', b'+' | b'-', ..] if decimal => 2,
            [b'.', ..] if !directive => 1,
            [c, ..] if c.is_ascii_alphanumeric() || c == b'_' || c == b'$' => 1,
            _ => return end,
        }
    }
}

impl<'a> Tokens<'a> {
    pub fn new(mut text: &'a str) -> Self {
        let (mut tokens, mut line) = (Vec::new(), 1);
        while let Some(first) = text.chars().next() {
            let past = |end: &str| {
                text[1..]
                    .find(end)
                    .map_or(text.len(), |at| 1 + at + end.len())
            };
            let (length, keep) = match first {
                '/' if text.starts_with("//") => (past("\n"), false),
                '/' if text.starts_with("/*") => (past("*/"), false),
                '"' => (past("\""), true),
                c if c.is_ascii_alphanumeric() || "_$%.".contains(c) => {
                    match &text[..word_length(text.as_bytes())] {
                        ".loc" | ".loc_intermediate" | ".file" => (past("\n"), false),
                        ".source_begin" => (past(".source_end"), false),
                        word => (word.len(), true),
                    }
                }
                c => (c.len_utf8(), !c.is_whitespace() && c != '\0'),
            };
            let (token, rest) = text.split_at(length);
            if keep {
                tokens.push((token, line));
            }
            line += token.bytes().filter(|&c| c == b'\n').count() as u32;
            text = rest;
        }
        Self {
            tokens,
            position: 0,
        }
    }

    /// The token `ahead` places after the next one, or nothing at the end.
    pub fn look(&self, ahead: usize) -> &'a str {
        self.tokens
            .get(self.position + ahead)
            .map_or("", |token| token.0)
    }

    pub fn peek(&self) -> &'a str {
        self.look(0)
    }

    pub fn line(&self) -> u32 {
        self.tokens
            .get(self.position)
            .or(self.tokens.last())
            .map_or(1, |token| token.1)
    }

    pub fn error(&self, message: impl Into<String>) -> Error {
        Error::new(ErrorKind::Syntax, message).at(self.line())
    }

    pub fn next(&mut self) -> Result<&'a str> {
        let token = self.peek();
        if token.is_empty() {
            return Err(self.error("the text ends too early"));
        }
        self.position += 1;
        Ok(token)
    }

    pub fn eat(&mut self, token: &str) -> bool {
        let found = self.peek() == token;
        self.position += usize::from(found);
        found
    }

    pub fn expect(&mut self, token: &str) -> Result<()> {
        match self.eat(token) {
            true => Ok(()),
            false => Err(self.error(format!("expected `{token}`, found `{}`", self.peek()))),
        }
    }

    /// Skips past the next `end` that is outside braces, or that closes the first ones.
    pub fn skip_past(&mut self, end: &str) -> Result<()> {
        let mut depth = 0;
        loop {
            let token = self.next()?;
            depth += i32::from(token == "{") - i32::from(token == "}");
            if token == end && depth <= 0 {
                return Ok(());
            }
        }
    }

    /// An integer literal, with any signs before it.
    pub fn integer(&mut self) -> Result<u64> {
        if self.eat("-") {
            return Ok(self.integer()?.wrapping_neg());
        }
        let token = self.next()?;
        let digits = token.trim_end_matches('U');
        let (digits, radix) = match digits.as_bytes() {
            [b'0', b'x' | b'X', ..] => (&digits[2..], 16),
            [b'0', b'b' | b'B', ..] => (&digits[2..], 2),
            [b'0', _, ..] => (digits, 8),
            _ => (digits, 10),
        };
        u64::from_str_radix(digits, radix)
            .map_err(|_| self.error(format!("`{token}` is not an integer")))
    }

    /// The sum of any terms such as `+4`, `+-4` and `-4`.
    pub fn offset(&mut self) -> Result<u64> {
        let mut sum = 0u64;
        while self.eat("+") || self.peek() == "-" {
            sum = sum.wrapping_add(self.integer()?);
        }
        Ok(sum)
    }
}
