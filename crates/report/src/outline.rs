//! The steps that were measured, inside the regions, calls and modules that hold them.

use std::sync::Arc;

use kerngraph_plan::diagnostic::Location;

use crate::TimerRecord;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ItemKind {
    Run,
    /// It has no time of its own: a call of a graph, a module, an NVTX range.
    Call,
    /// The same for a framework's operator. Its steps share a row of the table.
    Operator,
    Timed,
    Branch,
    Loop,
    /// A library step whose nodes are timed one by one.
    Library,
    /// An executable graph of a profiled program.
    Graph,
    Step,
    HostStep,
}

#[derive(Clone, Debug)]
pub struct Item {
    pub kind: ItemKind,
    pub label: Arc<str>,
    pub location: Option<Location>,
    /// It comes before the item. The run is its own parent.
    pub parent: usize,
    pub depth: usize,
    /// Which arm of its parent it is in.
    pub arm: usize,
    pub time: TimerRecord,
    pub trips: TimerRecord,
    /// The nanoseconds between the end of what it follows and its start, over all samples.
    pub gap: u64,
    /// The fraction of a step's time that lies on the critical path.
    pub critical: f64,
}

/// What made a kernel, in the words of the program that launched it.
#[derive(Clone, Debug, Default)]
pub struct Provenance {
    /// NVTX ranges and then modules, outermost first.
    pub scopes: Vec<Arc<str>>,
    pub operator: Option<Arc<str>>,
    pub location: Option<Location>,
}

/// The run, and then all else in the order written.
#[derive(Clone, Debug, Default)]
pub struct Outline {
    pub items: Vec<Item>,
}

impl ItemKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Run => "run",
            Self::Call => "call",
            Self::Operator => "operator",
            Self::Timed => "timed",
            Self::Branch => "branch",
            Self::Loop => "loop",
            Self::Library => "library",
            Self::Graph => "graph",
            Self::Step => "step",
            Self::HostStep => "host",
        }
    }

    pub fn is_step(self) -> bool {
        matches!(self, Self::Step | Self::HostStep)
    }
}

impl Outline {
    /// Adds an item that has no samples, and returns its place.
    pub fn add(
        &mut self,
        parent: usize,
        kind: ItemKind,
        label: &Arc<str>,
        location: Option<Location>,
    ) -> usize {
        self.items.push(Item {
            kind,
            label: label.clone(),
            location,
            parent,
            depth: self.items.get(parent).map_or(0, |parent| parent.depth + 1),
            arm: 0,
            time: TimerRecord::default(),
            trips: TimerRecord::default(),
            gap: 0,
            critical: 0.0,
        });
        self.items.len() - 1
    }

    /// Adds a step inside items for its scopes and its operator. It shares those with the step that was
    /// added just before it, as far as they are the same.
    pub fn add_step(
        &mut self,
        mut parent: usize,
        kind: ItemKind,
        label: &Arc<str>,
        from: &Provenance,
    ) -> usize {
        let mut open = Vec::from_iter(self.around(self.items.len() - 1));
        open.retain(|&at| self.items[at].depth > self.items[parent].depth);
        let scopes = from.scopes.iter().map(|it| (ItemKind::Call, it, None));
        let operator =
            (from.operator.iter()).map(|it| (ItemKind::Operator, it, from.location.clone()));
        for (kind, label, location) in scopes.chain(operator) {
            let is_same = |&at: &usize| {
                let it = &self.items[at];
                (it.parent, it.kind, &it.label) == (parent, kind, label)
                    && it.location.as_ref().map(Location::parts)
                        == location.as_ref().map(Location::parts)
            };
            let shared = open.pop().filter(is_same);
            parent = shared.unwrap_or_else(|| self.add(parent, kind, label, location));
        }
        self.add(parent, kind, label, from.location.clone())
    }

    /// The regions and calls around an item, innermost first, without the run.
    pub fn around(&self, item: usize) -> impl Iterator<Item = usize> {
        let parent = |&at: &usize| Some(self.items[at].parent);
        (std::iter::successors(parent(&item), parent)).take_while(|&at| at != 0)
    }

    /// The labels of the regions and calls around an item, and then its own.
    pub fn labels(&self, item: usize) -> Vec<&str> {
        let inner_first = std::iter::once(item).chain(self.around(item));
        let mut labels = Vec::from_iter(inner_first.map(|at| &*self.items[at].label));
        labels.reverse();
        labels
    }

    pub fn path(&self, item: usize) -> String {
        self.labels(item).join(" / ")
    }
}
