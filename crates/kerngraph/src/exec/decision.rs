//! The decisions of a plan, as data.

use std::fmt;

use kerngraph_plan::diagnostic::{Location, Plain};
use kerngraph_plan::{CodedDecision, Context};

use super::executable::Executable;

/// How a loop, a branch or a library step runs, and why. It prints as its line of the plan.
///
/// The form and the reason are codes, which `docs/decisions.md` lists. A code keeps its meaning, and
/// later versions may add others.
#[derive(Clone, Debug)]
pub struct Decision {
    coded: CodedDecision,
    label: String,
    cause: Option<String>,
    location: Location,
}

impl Decision {
    /// How it runs, such as `while-node`, `guarded` or `host-driven`.
    pub fn form(&self) -> &'static str {
        self.coded.form
    }

    /// Why it has that form, such as `host-step` or `array-copy`.
    pub fn reason(&self) -> &'static str {
        self.coded.reason
    }

    /// The label of the step or region inside it that the reason is about.
    pub fn cause(&self) -> Option<&str> {
        self.cause.as_deref()
    }

    /// The form and the reason in words, which may change.
    pub fn message(&self) -> &str {
        &self.coded.text
    }

    /// The label of the region or step.
    pub fn label(&self) -> &str {
        &self.label
    }

    /// The source file in which it was written.
    pub fn file(&self) -> &str {
        self.location.parts().0
    }

    /// Its line in that file, from 1.
    pub fn line(&self) -> u32 {
        self.location.parts().1
    }
}

impl fmt::Display for Decision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (label, message) = (Plain(&self.label), Plain(self.message()));
        write!(f, "{label} ({}): {message}", self.location)
    }
}

impl Executable {
    /// The decisions of its [plan](Self::plan), in the order written: one for each loop and branch,
    /// and one for each library step that cannot go everywhere.
    pub fn decisions(&self) -> Vec<Decision> {
        let (layout, facts) = (&*self.compiler.layout, &self.compiler.latest_facts());
        let decisions = &self.compiler.active.loaded.plan.decisions;
        let decision = |coded: CodedDecision| Decision {
            label: layout.label(coded.origin).into(),
            cause: coded.cause.map(|cause| layout.label(cause).into()),
            location: layout.origins[coded.origin].location.clone(),
            coded,
        };
        let coded = decisions.coded(Context { layout, facts });
        coded.into_iter().map(decision).collect()
    }
}
