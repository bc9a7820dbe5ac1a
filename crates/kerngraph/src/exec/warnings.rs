//! The warnings that are found after layout, by capturing and planning.

use std::collections::HashSet;

use kerngraph_plan::diagnostic::StepDiagnostic;
use kerngraph_plan::limits::WARNINGS;

/// Each code is given once for each place in the source. The list only grows.
#[derive(Debug, Default)]
pub(super) struct Warnings {
    pub list: Vec<StepDiagnostic>,
    given: HashSet<(String, String, Option<&'static str>)>,
}

impl Warnings {
    pub fn add(&mut self, warning: StepDiagnostic) {
        let (place, code) = (warning.location.to_string(), warning.diagnostic.code);
        if self.list.len() < WARNINGS && self.given.insert((place, warning.label.clone(), code)) {
            tracing::warn!("{warning}");
            self.list.push(warning);
        }
    }
}
