//! Tokens with their places in the text, so that comments and strings are never taken for code
//! and a rewrite can splice the source instead of printing it again.

use std::ops::Range;

/// A range of bytes in the source.
pub(crate) type Span = Range<usize>;

/// Why a text could not be read as PTX.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: {cause}")]
pub struct ParseError {
    /// The line, counted from 1.
    pub line: usize,
    /// What is wrong there.
    pub cause: String,
}

/// A word, a string with its quotes, or one other character. A dot starts a new word, so
/// `ld.global.nc` is three tokens and `7.8` two. The text is empty at the end of the input.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Lexeme<'a> {
    pub text: &'a str,
    pub start: usize,
}

impl Lexeme<'_> {
    pub fn end(self) -> usize {
        self.start + self.text.len()
    }

    pub fn span(self) -> Span {
        self.start..self.end()
    }

    pub fn is_name(self) -> bool {
        self.text
            .starts_with(|c: char| c.is_ascii_alphabetic() || "_$%".contains(c))
    }

    pub fn is_directive(self) -> bool {
        self.text.starts_with('.')
    }

    pub fn integer(self) -> Option<u64> {
        let text = self.text.strip_suffix('U').unwrap_or(self.text);
        let (digits, radix) = match text.as_bytes() {
            [b'0', b'x' | b'X', ..] => (&text[2..], 16),
            [b'0', b'b' | b'B', ..] => (&text[2..], 2),
            [b'0', ..] => (text, 8),
            _ => (text, 10),
        };
        u64::from_str_radix(digits, radix).ok()
    }
}

/// A stream of tokens that shows one ahead.
pub(crate) struct Lexer<'a> {
    source: &'a str,
    ahead: Lexeme<'a>,
    last: Lexeme<'a>,
}

impl<'a> Lexer<'a> {
    pub fn new(source: &'a str) -> Result<Self, ParseError> {
        Self::starting_at(source, 0)
    }

    /// Reads from the offset `start`, where a token begins.
    pub fn starting_at(source: &'a str, start: usize) -> Result<Self, ParseError> {
        let ahead = Lexeme { text: "", start };
        let mut lexer = Self {
            source,
            ahead,
            last: ahead,
        };
        lexer.ahead = lexer.scan(start)?;
        Ok(lexer)
    }

    pub fn peek(&self) -> Lexeme<'a> {
        self.ahead
    }

    /// The token that was taken last.
    pub fn last(&self) -> Lexeme<'a> {
        self.last
    }

    /// Takes a token. Fails at the end of the input, which bounds every loop over tokens.
    pub fn take(&mut self) -> Result<Lexeme<'a>, ParseError> {
        let token = self.ahead;
        if token.text.is_empty() {
            return Err(self.error(token.start, "the text ends in the middle of a statement"));
        }
        self.ahead = self.scan(token.end())?;
        self.last = token;
        Ok(token)
    }

    /// Takes the next token if it is `text`.
    pub fn eat(&mut self, text: &str) -> Result<bool, ParseError> {
        let found = self.ahead.text == text;
        if found {
            self.take()?;
        }
        Ok(found)
    }

    pub fn expect(&mut self, text: &str) -> Result<Lexeme<'a>, ParseError> {
        if self.ahead.text != text {
            return Err(self.expected(&format!("`{text}`")));
        }
        self.take()
    }

    pub fn name(&mut self) -> Result<Lexeme<'a>, ParseError> {
        if !self.ahead.is_name() {
            return Err(self.expected("a name"));
        }
        self.take()
    }

    pub fn number<T: TryFrom<u64>>(&mut self) -> Result<T, ParseError> {
        let number = self.ahead.integer().and_then(|n| n.try_into().ok());
        let number = number.ok_or_else(|| self.expected("a number in range"))?;
        self.take()?;
        Ok(number)
    }

    /// Takes tokens up to and including `text`.
    pub fn skip_past(&mut self, text: &str) -> Result<(), ParseError> {
        while self.take()?.text != text {}
        Ok(())
    }

    pub fn expected(&self, what: &str) -> ParseError {
        let found = match self.ahead.text {
            "" => "the end of the text".to_owned(),
            text => format!("`{:.40}`", text.replace(char::is_control, "\u{fffd}")),
        };
        self.error(self.ahead.start, format!("expected {what}, found {found}"))
    }

    pub fn error(&self, at: usize, cause: impl Into<String>) -> ParseError {
        ParseError {
            line: 1 + self.source[..at].matches('\n').count(),
            cause: cause.into(),
        }
    }

    fn scan(&self, mut start: usize) -> Result<Lexeme<'a>, ParseError> {
        loop {
            let rest = self.source[start..].trim_start();
            start = self.source.len() - rest.len();
            let unclosed = |what| self.error(start, format!("this {what} is never closed"));
            let len = match rest.as_bytes() {
                // A `#` line is the preprocessor's note of a place in the source.
                [b'/', b'/', ..] | [b'#', ..] => {
                    start += rest.find('\n').unwrap_or(rest.len());
                    continue;
                }
                [b'/', b'*', ..] => {
                    start += 4 + rest[2..].find("*/").ok_or_else(|| unclosed("comment"))?;
                    continue;
                }
                [b'"', ..] => string_len(rest).ok_or_else(|| unclosed("string"))?,
                // Between these two directives stands text in another language.
                [b'.', b's', ..] if &rest[..word_len(rest)] == ".source_begin" => {
                    let end = rest.find(".source_end");
                    end.ok_or_else(|| unclosed("`.source_begin`"))? + ".source_end".len()
                }
                [first, ..] if in_word(*first) || b".%".contains(first) => word_len(rest),
                _ => rest.chars().next().map_or(0, char::len_utf8),
            };
            let text = &rest[..len];
            return Ok(Lexeme { text, start });
        }
    }
}

fn in_word(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_' || byte == b'$'
}

fn word_len(text: &str) -> usize {
    let mut len = 1;
    loop {
        match text.as_bytes()[len..] {
            [byte, ..] if in_word(byte) => len += 1,
            [b':', b':', ..] => len += 2,
            _ => return len,
        }
    }
}

fn string_len(text: &str) -> Option<usize> {
    let mut len = 1;
    loop {
        match text.as_bytes().get(len)? {
            b'"' => return Some(len + 1),
            b'\\' => len += 2,
            _ => len += 1,
        }
    }
}
