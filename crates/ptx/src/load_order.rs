//! Finds out whether a function's read-only loads are worth keeping.
//!
//! ptxas moves a read-only load ahead of earlier stores, so that many loads are in flight at once. It
//! cannot do that for an ordinary load, since the store might be to the same address. A kernel that
//! does several elements in each thread can then be several times slower.
//!
//! This only decides what is fast. A wrong answer does not change any result.

use crate::lex::Token;

#[derive(Debug, Default)]
pub(crate) struct LoadOrder {
    /// A read-only load comes after a store to global memory, or shares a loop with one.
    pub load_may_pass_store: bool,
    has_stored: bool,
    /// Where the latest read-only load is in the source.
    last_load: Option<usize>,
}

impl LoadOrder {
    pub fn note_instruction(&mut self, opcode: Token<'_>, qualifiers: &[Token<'_>]) {
        let has = |text| qualifiers.iter().any(|token| token.text.starts_with(text));
        match opcode.text {
            "st" | "atom" | "red" => {
                self.has_stored |= !(has(".shared") || has(".local") || has(".param"));
            }
            "ld" | "ldu" if has(".nc") || opcode.text == "ldu" => {
                self.load_may_pass_store |= self.has_stored;
                self.last_load = Some(opcode.start);
            }
            _ => {}
        }
    }

    /// Notes a branch back to the label at this place in the source.
    pub fn note_loop(&mut self, label: usize) {
        self.load_may_pass_store |= self.has_stored && self.last_load > Some(label);
    }
}
