//! What `lower` is told of library steps once an executor has captured them, and of what the driver
//! has refused.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::lower::pad::LEAST_DEPTH;
pub use crate::lower::pad::ends;
use crate::program::OriginId;

/// Where a library's work may go, with the reason for a limit: "it holds a host node".
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Seat {
    Anywhere,
    /// In a segment, but in no conditional node.
    Outermost(String),
    /// It is launched by itself, between segments.
    Apart(String),
}

impl Seat {
    fn strictness(&self) -> u8 {
        match self {
            Self::Anywhere => 0,
            Self::Outermost(_) => 1,
            Self::Apart(_) => 2,
        }
    }
}

#[derive(Clone, Debug)]
pub struct Form {
    pub seat: Seat,
    pub nodes: u64,
    /// How many nodes run one after another up to any that ends it, as far as that matters to a plan.
    pub depth: u32,
    /// For a profile: the names of its nodes, if they can be timed one by one.
    pub parts: Vec<Arc<str>>,
}

#[derive(Clone, Debug, Default)]
pub struct Forms {
    /// A step that is missing is taken to go anywhere, and to be too large to unroll.
    steps: FxHashMap<OriginId, Form>,
    /// The driver's words, once it has refused a plan that has conditional nodes.
    pub refusal: Option<String>,
}

impl Forms {
    pub fn get(&self, origin: OriginId) -> Option<&Form> {
        self.steps.get(&origin)
    }

    /// Notes one capture of a step, and returns whether a plan made before that is out of date.
    ///
    /// A seat only gets stricter, a depth only less, and the first size stands, so that captures which
    /// differ do not have the graph planned again and again.
    pub fn learn(
        &mut self,
        origin: OriginId,
        seat: &Seat,
        nodes: usize,
        depth: u32,
        parts: Option<Vec<Arc<str>>>,
    ) -> bool {
        let mut changed = !self.steps.contains_key(&origin);
        let form = self.steps.entry(origin).or_insert(Form {
            seat: Seat::Anywhere,
            nodes: nodes.max(1) as u64,
            depth: LEAST_DEPTH,
            parts: Vec::new(),
        });
        if depth < form.depth {
            (form.depth, changed) = (depth, true);
        }
        if let Some(parts) = parts.filter(|parts| *parts != form.parts) {
            (form.parts, changed) = (parts, true);
        }
        if seat.strictness() > form.seat.strictness() {
            (form.seat, changed) = (seat.clone(), true);
        }
        changed
    }
}
