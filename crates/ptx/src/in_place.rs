//! Adds variants to the module that holds their originals.
//!
//! Each comes right after its original, where the same declarations are in scope.

use std::collections::HashSet;

use crate::body::{Edit, Role};
use crate::module::{Kind, Module};
use crate::prologue::Form;
use crate::reach::Dependencies;
use crate::support::{Refusal, Support};

impl Module<'_> {
    /// The module with a variant of each kernel whose support says that it is in place.
    ///
    /// Loads that assume read-only memory become ordinary ones in a waiting variant, and so in the
    /// device functions that it shares with the original.
    pub(crate) fn with_variants_in_place(
        &self,
        dependencies: &Dependencies,
        support: &[Result<Support, Refusal>],
        tag: &str,
    ) -> String {
        let in_sections = self
            .in_sections
            .iter()
            .map(|name| self.text(name))
            .collect();
        let (mut added, mut waiting) = (Vec::new(), Vec::new());
        for (entry, (kernel, support)) in self.kernels.iter().zip(support).enumerate() {
            let Ok(Support {
                wait,
                in_place: true,
                ..
            }) = support
            else {
                continue;
            };
            let name = format!("{}{tag}", self.entries[entry].name);
            let labels = self.renamed_labels(entry, &in_sections, tag);
            let mut text = String::new();
            self.write_variant(
                &mut text,
                entry,
                (&name, Form::full(wait.is_ok())),
                (tag, None),
                labels,
            );
            added.push((kernel.body.span.end, text));
            waiting.extend(wait.is_ok().then_some(kernel.declaration));
        }

        let mut edits: Vec<Edit<'_>> = added.iter().map(|(at, new)| (*at..*at, &**new)).collect();
        if !waiting.is_empty() {
            edits.extend(self.raised_header());
        }
        for at in dependencies.reached_from(waiting) {
            if let Some(Kind::Function(Some(body))) = self.declarations.get(at).map(|it| &it.kind) {
                edits.extend_from_slice(&body.coherent_loads);
            }
        }
        let mut text = String::new();
        self.splice(&mut text, 0..self.source.len(), edits);
        text
    }

    /// Debug sections name labels from outside their function, so a copy must rename those.
    fn renamed_labels<'t>(
        &self,
        entry: usize,
        in_sections: &HashSet<&str>,
        tag: &'t str,
    ) -> Vec<Edit<'t>> {
        let mentions = &self.kernels[entry].body.mentions;
        let labels: HashSet<_> = (mentions.iter())
            .filter(|mention| mention.role == Role::Label)
            .map(|label| self.text(&label.name))
            .filter(|label| in_sections.contains(label))
            .collect();
        let start = self.kernels[entry].body.span.start;
        (mentions.iter().map(|mention| &mention.name))
            .filter(|name| name.start > start && labels.contains(self.text(name)))
            .map(|name| (name.end..name.end, tag))
            .collect()
    }
}
