//! The list of passes, and what all of them share.

use crate::ir::{Item, NodeList, Plan, Task};
use crate::program::Layout;
use crate::reason::Decisions;
use crate::{Facts, verify};

/// The passes, in the order in which they run. Each has a file or a folder of its name: the first
/// three in `layout`, and the others in `lower`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Pass {
    Inline,
    Instrument,
    Place,
    Choose,
    Unroll,
    Fuse,
    Guard,
    Time,
    Split,
    Order,
    Expand,
    Fold,
    Epilogue,
    Cut,
    Pad,
    DependentLaunch,
    Fork,
    Select,
}

impl Pass {
    /// Each pass, with the name of its source file and of its folder of file tests.
    pub const ALL: [(Self, &str); 18] = [
        (Self::Inline, "inline"),
        (Self::Instrument, "instrument"),
        (Self::Place, "place"),
        (Self::Choose, "choose"),
        (Self::Unroll, "unroll"),
        (Self::Fuse, "fuse"),
        (Self::Guard, "guard"),
        (Self::Time, "time"),
        (Self::Split, "split"),
        (Self::Order, "order"),
        (Self::Expand, "expand"),
        (Self::Fold, "fold"),
        (Self::Epilogue, "epilogue"),
        (Self::Cut, "cut"),
        (Self::Pad, "pad"),
        (Self::DependentLaunch, "dependent_launch"),
        (Self::Fork, "fork"),
        (Self::Select, "select"),
    ];
}

/// All that a pass may read besides its input.
#[derive(Clone, Copy, Debug)]
pub struct Context<'a> {
    pub layout: &'a Layout,
    pub facts: &'a Facts,
}

/// The result of a pass.
#[derive(Clone, Copy, Debug)]
pub enum Ir<'a> {
    /// The statements of the context's layout.
    Layout,
    Decisions(&'a Decisions),
    Tree(&'a [Item]),
    Tasks(&'a NodeList<Task>),
    Plan(&'a Plan),
}

/// Is called after each pass, with its result.
pub type Observer<'a> = &'a mut dyn FnMut(Context<'_>, Pass, Ir<'_>);

/// Ends a pass: shows its result to the observer and, in a debug build, to the verifier.
pub(crate) fn finish(cx: Context<'_>, pass: Pass, ir: Ir<'_>, observer: Observer<'_>) {
    observer(cx, pass, ir);
    if cfg!(debug_assertions) {
        let violations = verify::verify(cx, pass, ir);
        assert!(violations.is_empty(), "after {pass:?}: {violations:#?}");
    }
}
