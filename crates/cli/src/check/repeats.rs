//! Finds the spans and warnings that repeat others, as the copies of an unrolled loop's body do.

use std::collections::HashMap;
use std::hash::Hash;

use super::report::{Checked, Instruction};

/// What the copies of an instruction have in common: its line, or without one its opcode.
#[derive(PartialEq, Eq, Hash)]
enum Origin<'a> {
    Line(&'a str, u32),
    Opcode(Option<&'a str>),
}

fn origin(instruction: &Instruction) -> Origin<'_> {
    match instruction.file.as_deref().zip(instruction.line) {
        Some((file, line)) => Origin::Line(file, line),
        None => Origin::Opcode(
            instruction
                .text
                .split(' ')
                .find(|word| !word.starts_with('@')),
        ),
    }
}

/// The positions of equal keys, in the order in which each key first appears.
fn groups<K: Eq + Hash>(keys: impl Iterator<Item = K>) -> Vec<Vec<usize>> {
    let (mut groups, mut found) = (Vec::<Vec<usize>>::new(), HashMap::new());
    for (position, key) in keys.enumerate() {
        let group = *found.entry(key).or_insert_with(|| {
            groups.push(Vec::new());
            groups.len() - 1
        });
        groups[group].push(position);
    }
    groups
}

impl Checked {
    /// Its spans, grouped by the clock reads that they lie between. Without line information, spans
    /// must also hold the same opcodes.
    pub fn span_groups(&self) -> Vec<Vec<usize>> {
        groups(self.spans.iter().map(|span| {
            let inside = span
                .instructions
                .iter()
                .filter(|_| span.start.line.is_none());
            let origins = [&span.start, &span.end]
                .into_iter()
                .chain(inside)
                .map(origin);
            (
                span.mark,
                span.subtracted,
                span.branches,
                Vec::from_iter(origins),
            )
        }))
    }

    /// Its warnings, grouped by their kind and the instructions at fault.
    pub fn warning_groups(&self) -> Vec<Vec<usize>> {
        groups(self.warnings.iter().map(|warning| {
            let paired = warning.span.map(|span| self.spans[span].subtracted);
            let origins = Vec::from_iter(warning.instructions.iter().map(origin));
            (warning.code, warning.certain, paired, origins)
        }))
    }
}

/// Names spans by their indices, which rise, as in "spans 2 to 5, 8".
pub fn span_numbers(indices: &[usize]) -> String {
    let runs = indices.chunk_by(|a, b| a + 1 == *b).map(|run| match run {
        [first, .., last] => format!("{} to {}", first + 1, last + 1),
        _ => (run[0] + 1).to_string(),
    });
    let noun = if indices.len() == 1 { "span" } else { "spans" };
    format!("{noun} {}", Vec::from_iter(runs).join(", "))
}
