//! Finds out whether a function's read-only loads are worth keeping.
//!
//! ptxas moves a read-only load ahead of earlier stores, so that many loads are in flight at once. It
//! cannot do that for an ordinary load, since the store might be to the same address. A kernel that
//! does several elements in each thread can then be several times slower.
//!
//! This only decides what is fast. A wrong answer does not change any result.

use std::collections::{HashMap, HashSet};

use crate::lex::Lexeme;

/// How the labels start that stand before and after each member of a fused kernel. A load gains
/// nothing that it had before by passing another member's store.
pub(crate) const KERNEL_BOUNDARY: &str = "$kg_boundary";

/// Follows a function's statements in the order of the text.
#[derive(Debug, Default)]
pub(crate) struct LoadOrder<'a> {
    /// Loads from the constant space count as read-only loads.
    counts_constants: bool,
    /// A read-only load can follow a store to global memory, also in a later trip of a loop.
    pub load_may_pass_store: bool,
    /// Some way to the present statement has such a store.
    has_stored: bool,
    /// Where the latest read-only load is in the source.
    last_load: Option<usize>,
    /// Where each label so far is.
    labels: HashMap<&'a str, usize>,
    /// The later labels that a branch goes to after a store.
    reached_after_store: HashSet<&'a str>,
}

impl<'a> LoadOrder<'a> {
    /// For a copy of the function that reads constant memory by read-only loads.
    pub fn counting_constants() -> Self {
        Self {
            counts_constants: true,
            ..Self::default()
        }
    }

    pub fn note_label(&mut self, label: Lexeme<'a>) {
        self.labels.insert(label.text, label.start);
        self.has_stored |= self.reached_after_store.contains(label.text);
        if label.text.starts_with(KERNEL_BOUNDARY) {
            (self.has_stored, self.last_load) = (false, None);
        }
    }

    /// `operand` is the token after the qualifiers.
    pub fn note_instruction(
        &mut self,
        is_predicated: bool,
        opcode: Lexeme<'_>,
        qualifiers: &[Lexeme<'_>],
        operand: &'a str,
    ) {
        let has = |text| qualifiers.iter().any(|token| token.text.starts_with(text));
        match opcode.text {
            "st" | "atom" | "red" => {
                self.has_stored |= !(has(".shared") || has(".local") || has(".param"));
            }
            "ld" | "ldu"
                if has(".nc") || opcode.text == "ldu" || self.counts_constants && has(".const") =>
            {
                self.load_may_pass_store |= self.has_stored;
                self.last_load = Some(opcode.start);
            }
            "bra" if self.has_stored => match self.labels.get(operand) {
                Some(&label) => self.load_may_pass_store |= self.last_load > Some(label),
                None => _ = self.reached_after_store.insert(operand),
            },
            _ => {}
        }
        if !is_predicated && matches!(opcode.text, "bra" | "ret" | "exit") {
            self.has_stored = false;
        }
    }
}
