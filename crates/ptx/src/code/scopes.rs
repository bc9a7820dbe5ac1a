//! What the names in a function stand for. Each `{ }` is a scope, whose names hide outer ones.

use std::collections::HashMap;

use super::{OperandKind, RegId, RegisterInfo};

/// The deepest nesting, and the most declarations of one name, that a look-up searches.
pub(super) const MAX_DEPTH: usize = 64;

/// What one declared name stands for.
#[derive(Clone, Copy)]
pub(super) enum NameBinding {
    Register { bits: u32, is_vector: bool },
    Symbol(usize),
}

#[derive(Default)]
pub(super) struct Scopes<'a> {
    pub registers: Vec<RegisterInfo>,
    /// Every declaration, in order, with its count if it is of the form `name<count>`.
    declared: Vec<(NameBinding, Option<u64>)>,
    /// The declarations in scope for each name, innermost last.
    visible: HashMap<&'a str, Vec<usize>>,
    /// The names in scope, in the order of their declarations.
    names: Vec<&'a str>,
    /// The length of `names` at the start of each open scope.
    starts: Vec<usize>,
    /// The register of a declaration and a name.
    ids: HashMap<(usize, u64), RegId>,
}

impl<'a> Scopes<'a> {
    pub fn open(&mut self) {
        self.starts.push(self.names.len());
    }

    pub fn close(&mut self) {
        let start = self.starts.pop().unwrap_or(self.names.len());
        for name in self.names.drain(start..) {
            self.visible.get_mut(name).and_then(Vec::pop);
        }
    }

    /// Declares a name. Returns false if it hides more declarations than a look-up searches.
    pub fn declare(&mut self, name: &'a str, count: Option<u64>, what: NameBinding) -> bool {
        let visible = self.visible.entry(name).or_default();
        visible.push(self.declared.len());
        self.declared.push((what, count));
        self.names.push(name);
        visible.len() <= MAX_DEPTH
    }

    /// The innermost declaration of `name` itself, or of the register with this number.
    fn find(&self, name: &str, number: Option<u64>) -> Option<(usize, u64)> {
        let mut innermost = self.visible.get(name)?.iter().rev().take(MAX_DEPTH);
        let found = innermost.find(|&&at| match (self.declared[at].1, number) {
            (Some(count), Some(number)) => number < count,
            (count, number) => count == number,
        });
        Some((*found?, number.unwrap_or(0)))
    }

    pub fn resolve(&mut self, name: &'a str) -> OperandKind<'a> {
        let stem = name.trim_end_matches(|c: char| c.is_ascii_digit()).len();
        let splits = stem.max(name.len().saturating_sub(10))..name.len();
        let numbered = splits.filter_map(|at| self.find(&name[..at], name[at..].parse().ok()));
        let Some(key) = numbered.chain(self.find(name, None)).max() else {
            return match name {
                "_" => OperandKind::Sink,
                _ if name.starts_with('%') || name == "WARP_SZ" => OperandKind::Special(name),
                _ => OperandKind::Symbol(name, 0),
            };
        };
        match self.declared[key.0].0 {
            NameBinding::Symbol(id) => OperandKind::Local(id, 0),
            NameBinding::Register { bits, is_vector } => {
                OperandKind::Register(*self.ids.entry(key).or_insert_with(|| {
                    self.registers.push(RegisterInfo { bits, is_vector });
                    self.registers.len() - 1
                }))
            }
        }
    }
}
