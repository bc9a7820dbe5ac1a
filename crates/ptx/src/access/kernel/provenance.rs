//! Where values may come from, as the least solution of rules between nodes.

/// The most roots that are told apart. Later ones count as untraced.
pub(super) const MAX_ROOTS: usize = 256;

/// The set of things that a value may be. The default is the empty set.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Provenance {
    roots: [u64; MAX_ROOTS / 64],
    flags: u8,
}

impl Provenance {
    /// A number that derives from no pointer.
    pub const NUMBER: Self = Self::flag(1);
    /// A value that may be any pointer.
    pub const UNTRACED: Self = Self::flag(2);
    pub const LOCAL: Self = Self::flag(4);
    /// An address in shared or parameter memory.
    pub const ON_CHIP: Self = Self::flag(8);

    const fn flag(flags: u8) -> Self {
        let roots = [0; MAX_ROOTS / 64];
        Self { roots, flags }
    }

    pub fn root(index: usize) -> Self {
        let mut set = Self::default();
        match set.roots.get_mut(index / 64) {
            Some(word) => *word = 1 << (index % 64),
            None => set = Self::UNTRACED,
        }
        set
    }

    pub fn has(self, flag: Self) -> bool {
        self.flags & flag.flags != 0
    }

    /// Whether it may be an address that derives from nothing known.
    pub fn is_unknown_address(self) -> bool {
        self.has(Self::NUMBER) || self.has(Self::UNTRACED) || self == Self::default()
    }

    pub fn roots(self) -> Vec<usize> {
        let is_set = |&index: &usize| self.roots[index / 64] >> (index % 64) & 1 == 1;
        (0..MAX_ROOTS).filter(is_set).collect()
    }

    pub fn union(self, other: Self) -> Self {
        Self {
            roots: std::array::from_fn(|at| self.roots[at] | other.roots[at]),
            flags: self.flags | other.flags,
        }
    }

    fn without(mut self, flag: Self) -> Self {
        self.flags &= !flag.flags;
        self
    }
}

/// An index into [`ProvenanceGraph::sets`].
pub(super) type NodeIndex = usize;

/// What a rule adds to the set of its target.
#[derive(Clone, Copy)]
pub(super) enum FlowRule {
    Copy(NodeIndex),
    /// The pointers of both. It is a number only if both can be.
    Sum(NodeIndex, NodeIndex),
    /// The pointers of both. It is a number if the first can be.
    Difference(NodeIndex, NodeIndex),
    /// What a generic load from this address gives.
    Load(NodeIndex),
    /// The value, if the generic address can be in local memory.
    Store {
        address: NodeIndex,
        value: NodeIndex,
    },
}

pub(super) struct ProvenanceGraph {
    pub sets: Vec<Provenance>,
    rules: Vec<(NodeIndex, FlowRule)>,
}

impl ProvenanceGraph {
    pub const NUMBER: NodeIndex = 0;
    pub const UNTRACED: NodeIndex = 1;
    /// Everything that is ever stored to local memory.
    pub const LOCAL_MEMORY: NodeIndex = 2;

    pub fn new() -> Self {
        Self {
            sets: vec![
                Provenance::NUMBER,
                Provenance::UNTRACED,
                Provenance::default(),
            ],
            rules: Vec::new(),
        }
    }

    pub fn node(&mut self, initial: Provenance) -> NodeIndex {
        self.sets.push(initial);
        self.sets.len() - 1
    }

    pub fn add(&mut self, target: NodeIndex, rule: FlowRule) {
        if target > Self::UNTRACED {
            self.rules.push((target, rule));
        }
    }

    /// A new node with one rule.
    pub fn derive(&mut self, rule: FlowRule) -> NodeIndex {
        let node = self.node(Provenance::default());
        self.add(node, rule);
        node
    }

    pub fn union(&mut self, a: NodeIndex, b: NodeIndex) -> NodeIndex {
        let node = self.derive(FlowRule::Copy(a));
        self.add(node, FlowRule::Copy(b));
        node
    }

    /// Applies the rules until nothing changes. A set grows at most once for each root and flag.
    pub fn solve(&mut self) {
        let mut readers = vec![Vec::new(); self.sets.len()];
        for (at, (_, rule)) in self.rules.iter().enumerate() {
            let (a, b) = match *rule {
                FlowRule::Copy(a) => (a, Self::NUMBER),
                FlowRule::Sum(a, b) | FlowRule::Difference(a, b) => (a, b),
                FlowRule::Load(address) => (address, Self::LOCAL_MEMORY),
                FlowRule::Store { address, value } => (address, value),
            };
            readers[a].push(at);
            readers[b].push(at);
        }
        let mut queue = std::collections::VecDeque::from_iter(0..self.rules.len());
        let mut is_queued = vec![true; self.rules.len()];
        while let Some(at) = queue.pop_front() {
            is_queued[at] = false;
            let (target, rule) = self.rules[at];
            let grown = self.sets[target].union(self.apply(rule));
            if std::mem::replace(&mut self.sets[target], grown) != grown {
                let idle = |&&reader: &&usize| !std::mem::replace(&mut is_queued[reader], true);
                queue.extend(readers[target].iter().filter(idle));
            }
        }
    }

    fn apply(&self, rule: FlowRule) -> Provenance {
        let (sets, nothing) = (&self.sets, Provenance::default());
        let may_be_local = |address: Provenance| {
            [Provenance::LOCAL, Provenance::NUMBER, Provenance::UNTRACED]
                .iter()
                .any(|&flag| address.has(flag))
        };
        match rule {
            FlowRule::Copy(a) => sets[a],
            FlowRule::Sum(a, b) if !sets[b].has(Provenance::NUMBER) => {
                sets[a].without(Provenance::NUMBER).union(sets[b])
            }
            FlowRule::Sum(a, b) | FlowRule::Difference(a, b) => {
                sets[a].union(sets[b].without(Provenance::NUMBER))
            }
            FlowRule::Load(address) if sets[address].without(Provenance::LOCAL) != nothing => {
                Provenance::UNTRACED
            }
            FlowRule::Load(_) => sets[Self::LOCAL_MEMORY],
            FlowRule::Store { address, value } if may_be_local(sets[address]) => sets[value],
            FlowRule::Store { .. } => nothing,
        }
    }
}
