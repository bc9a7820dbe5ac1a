//! Writes the text of one variant, and the other edits that both kinds of module need.

use std::collections::HashSet;

use crate::body::Edit;
use crate::epilogue::Epilogue;
use crate::lex::Span;
use crate::module::Module;
use crate::prologue::{self, Form, Prologue};

/// The first PTX version and architecture that have `griddepcontrol`.
const WAIT_VERSION: (u32, u32) = (7, 8);
const WAIT_SM: u32 = 90;

impl Module<'_> {
    /// Appends a copy of an entry, with a prologue, under the symbol `name`. `edits` lie in its
    /// body, after the opening brace.
    pub(crate) fn write_variant(
        &self,
        out: &mut String,
        entry: usize,
        (name, form): (&str, Form),
        (tag, epilogue): (&str, Option<&Epilogue>),
        edits: Vec<Edit<'_>>,
    ) {
        let (kernel, param) = (&self.kernels[entry], format!("{tag}_prologue"));
        let params = self.text(&kernel.params);
        out.push_str(&format!(
            "\n.visible .entry {name}(\n\t{params}{comma}.param .align 8 .b8 {param}[{bytes}]{more}\n){directives}{{",
            comma = if params.is_empty() { "" } else { "\t, " },
            bytes = size_of::<Prologue>(),
            more = epilogue.map_or("", |it| &it.params),
            directives = self.text(&kernel.directives),
        ));
        let (body, mut edits) = (&kernel.body, edits);
        prologue::emit(out, &param, form, epilogue.map_or("ret", |it| &it.jump));
        if form.waits() {
            edits.extend_from_slice(&body.coherent_loads);
        }
        if let Some(Epilogue { jump, code, .. }) = epilogue {
            edits.extend(body.returns.iter().map(|span| (span.clone(), &**jump)));
            edits.push((body.span.end - 1..body.span.end - 1, code));
        }
        self.splice(out, body.span.start + 1..body.span.end, edits);
        out.push('\n');
    }

    /// The edits that raise the header to what a waiting variant needs.
    pub(crate) fn raised_header(&self) -> Vec<Edit<'static>> {
        let header = &self.header;
        let version = (header.version < WAIT_VERSION).then(|| (header.version_span.clone(), "7.8"));
        let target = (header.sm < WAIT_SM).then(|| (header.sm_span.clone(), "sm_90"));
        version.into_iter().chain(target).collect()
    }

    /// Appends a range of the source with `edits` made, which lie in it and do not overlap.
    pub(crate) fn splice(&self, out: &mut String, range: Span, mut edits: Vec<Edit<'_>>) {
        edits.sort_by_key(|(span, _)| (span.start, span.end));
        let mut at = range.start;
        for (span, new) in edits {
            out.push_str(&self.source[at..span.start]);
            out.push_str(new);
            at = span.end;
        }
        out.push_str(&self.source[at..range.end]);
    }

    /// A text such as `_kg0` that is in no name of the module, so that names made with it are new.
    pub(crate) fn fresh_tag(&self) -> String {
        let numbers = self.source.split("_kg").skip(1).filter_map(|rest| {
            let digits = rest.bytes().take_while(u8::is_ascii_digit).count();
            rest[..digits].parse().ok()
        });
        let taken: HashSet<usize> = numbers.collect();
        let free = (0..taken.len()).find(|number| !taken.contains(number));
        format!("_kg{}", free.unwrap_or(taken.len()))
    }
}
