//! Dominator trees, by the algorithm of Lengauer and Tarjan with path compression.

const NONE: usize = usize::MAX;

#[derive(Debug, Default)]
pub(crate) struct DominatorTree {
    parents: Vec<Option<usize>>,
    /// Each block's place in a pre-order of the tree, and the size of its subtree. The size is 0
    /// for a block that the root does not reach.
    subtrees: Vec<(usize, usize)>,
}

impl DominatorTree {
    /// The immediate dominator. The root has none, nor has a block that it does not reach.
    pub fn parent(&self, block: usize) -> Option<usize> {
        self.parents[block]
    }

    /// Whether the root reaches the block.
    pub fn contains(&self, block: usize) -> bool {
        self.subtrees[block].1 > 0
    }

    /// Whether the root reaches `block`, and only through `dominator`. A block dominates itself.
    pub fn dominates(&self, dominator: usize, block: usize) -> bool {
        let (first, size) = self.subtrees[dominator];
        self.contains(block) && (first..first + size).contains(&self.subtrees[block].0)
    }

    /// Builds the tree. Also returns the blocks that the root reaches, in reverse post-order.
    pub fn new<'g>(
        count: usize,
        root: usize,
        successors: impl Fn(usize) -> &'g [usize],
        predecessors: impl Fn(usize) -> &'g [usize],
    ) -> (Self, Vec<usize>) {
        // A depth-first search numbers the blocks. The other tables are indexed by those numbers.
        let mut number = vec![NONE; count];
        number[root] = 0;
        let (mut blocks, mut parent, mut order) = (vec![root], vec![0], Vec::new());
        let mut stack = vec![(root, successors(root).iter())];
        while let Some((block, rest)) = stack.last_mut() {
            match rest.find(|&&next| number[next] == NONE) {
                Some(&next) => {
                    number[next] = blocks.len();
                    blocks.push(next);
                    parent.push(number[*block]);
                    stack.push((next, successors(next).iter()));
                }
                None => order.extend(stack.pop().map(|top| top.0)),
            }
        }
        order.reverse();

        let reached = blocks.len();
        let mut forest = SemidominatorForest {
            semi: (0..reached).collect(),
            best: (0..reached).collect(),
            ancestor: vec![NONE; reached],
            path: Vec::new(),
        };
        let (mut idom, mut buckets) = (vec![0; reached], vec![Vec::new(); reached]);
        for node in (1..reached).rev() {
            for &from in predecessors(blocks[node]) {
                if number[from] != NONE {
                    let least = forest.least_on_path(number[from]);
                    forest.semi[node] = forest.semi[node].min(forest.semi[least]);
                }
            }
            buckets[forest.semi[node]].push(node);
            forest.ancestor[node] = parent[node];
            for waiting in std::mem::take(&mut buckets[parent[node]]) {
                let least = forest.least_on_path(waiting);
                let is_lower = forest.semi[least] < forest.semi[waiting];
                idom[waiting] = if is_lower { least } else { parent[node] };
            }
        }
        for node in 1..reached {
            if idom[node] != forest.semi[node] {
                idom[node] = idom[idom[node]];
            }
        }
        (Self::from_parents(count, &blocks, &idom), order)
    }

    /// `idom[i]` is the position in `blocks` of the parent of `blocks[i]`, and is less than `i`.
    fn from_parents(count: usize, blocks: &[usize], idom: &[usize]) -> Self {
        let mut sizes = vec![1; blocks.len()];
        for node in (1..blocks.len()).rev() {
            sizes[idom[node]] += sizes[node];
        }
        let (mut parents, mut subtrees) = (vec![None; count], vec![(0, 0); count]);
        subtrees[blocks[0]] = (0, sizes[0]);
        let mut next_child = vec![1; blocks.len()];
        for node in 1..blocks.len() {
            let first = next_child[idom[node]];
            next_child[idom[node]] += sizes[node];
            next_child[node] = first + 1;
            parents[blocks[node]] = Some(blocks[idom[node]]);
            subtrees[blocks[node]] = (first, sizes[node]);
        }
        Self { parents, subtrees }
    }
}

struct SemidominatorForest {
    semi: Vec<usize>,
    /// The node with the least semidominator on the path from each node to its `ancestor`.
    best: Vec<usize>,
    ancestor: Vec<usize>,
    path: Vec<usize>,
}

impl SemidominatorForest {
    /// The node with the least semidominator on the path to `node` from below its root.
    fn least_on_path(&mut self, node: usize) -> usize {
        let mut at = node;
        while self.ancestor[at] != NONE && self.ancestor[self.ancestor[at]] != NONE {
            self.path.push(at);
            at = self.ancestor[at];
        }
        while let Some(below) = self.path.pop() {
            let above = self.ancestor[below];
            if self.semi[self.best[above]] < self.semi[self.best[below]] {
                self.best[below] = self.best[above];
            }
            self.ancestor[below] = self.ancestor[above];
        }
        self.best[node]
    }
}
