//! The nodes of an executable as one list, with what each waits for.

use std::hash::{Hash, Hasher};

use rustc_hash::{FxHashMap, FxHasher};

use super::samples::Samples;
use crate::record::{Graph, Handle, KernelLaunch, Work};

/// The most nodes that one node is taken to follow.
const FAN_IN: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Role {
    Kernel,
    /// A copy or a memset.
    Transfer,
    /// CUPTI does not time these two. They get the time for which the device waits for them.
    Host,
    Event,
    Child,
    Conditional,
    /// It does no work, and is not shown.
    Other,
}

#[derive(Debug)]
pub struct Node {
    pub role: Role,
    /// A kernel's symbol, or else what the node is.
    pub name: String,
    pub stack: u64,
    /// The child or conditional node that holds it.
    pub container: Option<usize>,
    pub launch: Option<KernelLaunch>,
    pub before: Frontier,
    pub time: Samples,
    /// The nanoseconds between the end of what it follows and its start, in all.
    pub gap: u64,
    pub last_end: u64,
}

/// What comes last on each path to a point of a graph.
#[derive(Clone, Debug, Default)]
pub struct Frontier {
    /// Kernels and transfers.
    pub timed: Vec<usize>,
    /// The host and event nodes between those and the point.
    pub untimed: Vec<usize>,
    /// Nodes of any of these roles.
    pub shown: Vec<usize>,
}

#[derive(Debug, Default)]
pub struct Nodes {
    /// Each comes after its container and all that it follows in the same trip.
    pub all: Vec<Node>,
    /// For each of CUPTI's numbers, the node.
    numbered: Vec<usize>,
    pub end: Frontier,
}

impl Frontier {
    fn join(&mut self, other: &Self) {
        for (ours, theirs) in [
            (&mut self.timed, &other.timed),
            (&mut self.untimed, &other.untimed),
            (&mut self.shown, &other.shown),
        ] {
            ours.extend(theirs);
            ours.sort_unstable_by(|a, b| b.cmp(a));
            ours.dedup();
            ours.truncate(FAN_IN);
        }
    }
}

impl Node {
    pub fn new(role: Role, name: String) -> Self {
        Self {
            role,
            name,
            stack: 0,
            container: None,
            launch: None,
            before: Frontier::default(),
            time: Samples::default(),
            gap: 0,
            last_end: 0,
        }
    }
}

impl Nodes {
    /// `stacks` tells where each node was made.
    pub fn new(graph: Graph, stacks: &FxHashMap<Handle, u64>) -> Self {
        let mut nodes = Self::default();
        nodes.end = nodes.add(graph, None, &Frontier::default(), stacks);
        nodes
    }

    /// Returns the frontier at the graph's end.
    ///
    /// The driver numbers a graph's nodes in the order in which it lists them. Then it does the same for
    /// the graphs inside each of those nodes.
    fn add(
        &mut self,
        graph: Graph,
        container: Option<usize>,
        entry: &Frontier,
        stacks: &FxHashMap<Handle, u64>,
    ) -> Frontier {
        let numbers = (graph.listed.into_iter()).zip(self.numbered.len()..);
        let numbers = FxHashMap::from_iter(numbers);
        self.numbered.resize(self.numbered.len() + numbers.len(), 0);
        let mut ends = Vec::<(Frontier, bool)>::new();
        for node in graph.native.nodes {
            let mut before = match node.after.is_empty() {
                true => entry.clone(),
                false => Frontier::default(),
            };
            for from in node.predecessors() {
                before.join(&ends[from.index()].0);
                ends[from.index()].1 = false;
            }
            let at = self.all.len();
            self.numbered[numbers[&node.handle]] = at;
            let (own, inner) = split(node.work);
            self.all.push(Node {
                stack: (stacks.get(&(node.handle as Handle)).copied()).unwrap_or(0),
                container,
                before: before.clone(),
                ..own
            });
            ends.push((self.pass(at, before, inner, stacks), true));
        }
        let mut end = Frontier::default();
        (ends.iter().filter(|(_, is_last)| *is_last)).for_each(|(last, _)| end.join(last));
        if ends.is_empty() { entry.clone() } else { end }
    }

    /// Adds the graphs inside a node, and returns the frontier after that node.
    fn pass(
        &mut self,
        at: usize,
        mut frontier: Frontier,
        inner: Vec<Graph>,
        stacks: &FxHashMap<Handle, u64>,
    ) -> Frontier {
        let (role, entry) = (self.all[at].role, frontier.clone());
        match role {
            Role::Kernel | Role::Transfer => {
                (frontier.timed, frontier.untimed) = (vec![at], Vec::new());
                frontier.shown = vec![at];
            }
            Role::Host | Role::Event => {
                frontier.untimed.truncate(FAN_IN - 1);
                frontier.untimed.push(at);
                frontier.shown = vec![at];
            }
            Role::Child => frontier = Frontier::default(),
            Role::Conditional | Role::Other => {}
        }
        for graph in inner {
            let first = self.all.len();
            let end = self.add(graph, Some(at), &entry, stacks);
            if role == Role::Conditional {
                // In a later trip of a loop, the first nodes follow the last.
                let starts = |node: &&mut Node| node.before.timed.iter().all(|&it| it < first);
                for node in self.all[first..].iter_mut().filter(starts) {
                    node.before.timed.extend(&end.timed);
                }
            }
            frontier.join(&end);
        }
        frontier
    }

    pub fn numbered(&self, number: u32) -> Option<usize> {
        self.numbered.get(number as usize).copied()
    }

    pub fn has(&self, role: Role) -> bool {
        self.all.iter().any(|node| node.role == role)
    }

    /// A hash of the nodes' roles, names and edges.
    pub fn structure(&self) -> u64 {
        let mut hasher = FxHasher::default();
        for node in &self.all {
            (node.role, &node.name, node.container, &node.before.shown).hash(&mut hasher);
        }
        hasher.finish()
    }

    /// The nodes of the longest chain by total times and gaps, last first, and its nanoseconds.
    pub fn critical_path(&self) -> (Vec<usize>, u64) {
        let mut longest = Vec::<(u64, Option<usize>)>::with_capacity(self.all.len());
        for node in &self.all {
            let before = node
                .before
                .shown
                .iter()
                .copied()
                .max_by_key(|&at| longest[at].0);
            let own = node.time.record.total + node.gap;
            longest.push((before.map_or(0, |at| longest[at].0) + own, before));
        }
        let last = (0..longest.len()).max_by_key(|&at| longest[at].0);
        let path = std::iter::successors(last, |&at| longest[at].1);
        (path.collect(), last.map_or(0, |at| longest[at].0))
    }
}

/// The node itself, and the graphs inside it.
fn split(work: Work) -> (Node, Vec<Graph>) {
    let named = |role, name: &str| Node::new(role, name.into());
    let node = match work {
        Work::Child(graph) => return (named(Role::Child, "child graph"), vec![graph]),
        Work::Conditional(bodies) => return (named(Role::Conditional, "conditional node"), bodies),
        Work::Kernel(kernel) => Node {
            launch: kernel.launch.filter(|_| {
                !kernel.cooperative && !kernel.compiled_cluster && kernel.cluster.is_none()
            }),
            ..Node::new(Role::Kernel, kernel.name)
        },
        Work::Copy { .. } => named(Role::Transfer, "copy"),
        Work::Memset { .. } => named(Role::Transfer, "memset"),
        Work::Host { .. } => named(Role::Host, "host node"),
        Work::EventRecord => named(Role::Event, "event record"),
        Work::EventWait => named(Role::Event, "event wait"),
        _ => named(Role::Other, ""),
    };
    (node, Vec::new())
}
