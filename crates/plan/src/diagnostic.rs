//! Mistakes in a graph, each with the place where it was written.

use std::fmt;
use std::sync::Arc;

#[derive(Clone, Debug)]
pub enum Location {
    Rust(&'static std::panic::Location<'static>),
    /// File, line and column in another language's source.
    Given(Arc<(String, u32, u32)>),
}

impl Location {
    pub fn parts(&self) -> (&str, u32, u32) {
        match self {
            Self::Rust(at) => (at.file(), at.line(), at.column()),
            Self::Given(at) => (&at.0, at.1, at.2),
        }
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (file, line, column) = self.parts();
        match column {
            0 => write!(f, "{}:{line}", Plain(file)),
            _ => write!(f, "{}:{line}:{column}", Plain(file)),
        }
    }
}

/// What is wrong, and the way out.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Diagnostic {
    pub message: String,
    /// The facts behind the message, a line each.
    pub notes: Vec<String>,
    pub help: String,
    /// Every warning has one. It is public, and never changes.
    pub code: Option<&'static str>,
}

impl Diagnostic {
    pub fn new(message: impl Into<String>, help: impl Into<String>) -> Self {
        Self {
            message: message.into(),
            notes: Vec::new(),
            help: help.into(),
            code: None,
        }
    }

    #[must_use]
    pub fn code(mut self, code: &'static str) -> Self {
        self.code = Some(code);
        self
    }

    #[must_use]
    pub fn note(mut self, note: impl Into<String>) -> Self {
        self.notes.push(note.into());
        self
    }
}

/// A diagnostic, with the step that it is about.
#[derive(Clone, Debug)]
pub struct StepDiagnostic {
    pub diagnostic: Diagnostic,
    pub label: String,
    /// The graphs and regions around the step, outermost first.
    pub path: String,
    pub location: Location,
}

impl fmt::Display for StepDiagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}", Plain(&self.diagnostic.message))?;
        writeln!(
            f,
            "  --> {}, in {} / {}",
            self.location,
            Plain(&self.path),
            Plain(&self.label)
        )?;
        for note in &self.diagnostic.notes {
            writeln!(f, "   = {}", Plain(note))?;
        }
        write!(f, "   = help: {}", Plain(&self.diagnostic.help))
    }
}

/// A user's text with its control characters escaped, so that it cannot break a line or drive a
/// terminal.
#[derive(Debug)]
pub struct Plain<'a>(pub &'a str);

impl fmt::Display for Plain<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.chars().try_for_each(|c| match c.is_control() {
            true => write!(f, "{}", c.escape_default()),
            false => write!(f, "{c}"),
        })
    }
}

/// `1 trip`, `2 trips`.
pub fn counted(count: impl fmt::Display, noun: &str) -> String {
    let count = count.to_string();
    format!("{count} {noun}{}", if count == "1" { "" } else { "s" })
}
