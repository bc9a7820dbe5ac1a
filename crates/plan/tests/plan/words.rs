//! Reads one line of a test file word by word. Whatever is not as expected fails the test.

use std::iter::Peekable;
use std::str::{FromStr, SplitWhitespace};

pub struct Words<'a> {
    line: &'a str,
    rest: Peekable<SplitWhitespace<'a>>,
}

impl<'a> Words<'a> {
    pub fn new(line: &'a str) -> Self {
        let rest = line.split_whitespace().peekable();
        Self { line, rest }
    }

    pub fn fail(&self) -> ! {
        panic!("cannot read `{}`", self.line)
    }

    pub fn is_empty(&mut self) -> bool {
        self.rest.peek().is_none()
    }

    pub fn word(&mut self) -> &'a str {
        self.rest.next().unwrap_or_else(|| self.fail())
    }

    /// Takes the next word if it is this one.
    pub fn has(&mut self, word: &str) -> bool {
        self.rest.next_if_eq(&word).is_some()
    }

    pub fn parse<T: FromStr>(&self, text: &str) -> T {
        text.parse().unwrap_or_else(|_| self.fail())
    }

    pub fn number<T: FromStr>(&mut self) -> T {
        let word = self.word();
        self.parse(word)
    }

    /// The number after `word`, if that is next.
    pub fn option<T: FromStr>(&mut self, word: &str) -> Option<T> {
        self.has(word).then(|| self.number())
    }

    /// `8`, `8x4` or `8x4x2`.
    pub fn sides(&mut self) -> [u32; 3] {
        let mut sides = self.word().split('x');
        [(); 3].map(|()| sides.next().map_or(1, |side| self.parse(side)))
    }

    pub fn address(&mut self) -> u64 {
        u64::from_str_radix(self.word().trim_start_matches("0x"), 16)
            .unwrap_or_else(|_| self.fail())
    }

    pub fn end(mut self) {
        if !self.is_empty() {
            self.fail();
        }
    }
}
