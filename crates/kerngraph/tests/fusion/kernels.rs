//! Generates kernels whose accesses are private to a thread or a block, or only look so.
//!
//! Each takes `(out, a, b, n, shift, salt)`, and touches the first `n` words of its three arrays. Its
//! threads share the numbers `i` below `n`, and write a different place for each.

/// How many kernels are generated.
const COUNT: usize = 112;

/// Which numbers `i` a thread takes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Walk {
    One,
    Adjacent,
    BlockStride,
    GridStride,
    WideStride,
    /// The only one that is right in a shape of two dimensions.
    Plane,
    /// Threads of a block exchange their inputs through shared memory.
    Tile,
    /// The same, but blocks past the end return before the barrier.
    BlockReturns,
    /// The same, but threads past the end return before the barrier.
    ThreadReturns,
}

/// Which element belongs to `i`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Index {
    Same,
    Swapped,
    Reversed,
    Wrapped,
    Shorts,
    Bytes,
    // The rest give one element to several numbers, so they are only read.
    Shifted,
    Gathered,
    Halved,
    Truncated,
    First,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Operation {
    Write,
    Update,
    Product,
    Sum,
}

#[derive(Clone, Copy, Debug)]
pub struct Pattern {
    pub walk: Walk,
    pub reads: Index,
    pub writes: Index,
    pub operation: Operation,
    pub restricted: bool,
}

impl Index {
    fn element(self, array: &str) -> String {
        let (ty, index) = match self {
            Self::Same => ("unsigned", "i"),
            Self::Swapped => ("unsigned", "(i ^ 1) < n ? i ^ 1 : i"),
            Self::Reversed => ("unsigned", "n - 1 - i"),
            Self::Wrapped => ("unsigned", "(i + shift) % n"),
            Self::Shorts => ("unsigned short", "i"),
            Self::Bytes => ("unsigned char", "i"),
            Self::Shifted => return format!("(i + shift < n ? {array}[i + shift] : 0u)"),
            Self::Gathered => ("unsigned", "b[i] % n"),
            Self::Halved => ("unsigned", "i / 2"),
            Self::Truncated => ("unsigned", "(unsigned char)i"),
            Self::First => ("unsigned", "0"),
        };
        let qualifier = if array == "out" { "" } else { "const " };
        format!("(({qualifier}{ty}*){array})[{index}]")
    }
}

impl Pattern {
    /// Whether `out` may be the same array as an input.
    pub fn works_in_place(&self) -> bool {
        !self.restricted && self.reads == Index::Same && self.writes == Index::Same
    }

    pub fn name(&self, number: usize) -> String {
        let Self {
            walk,
            reads,
            writes,
            operation,
            restricted,
        } = self;
        let suffix = if *restricted { "_restrict" } else { "" };
        format!("k{number}_{walk:?}_{operation:?}_{reads:?}_to_{writes:?}{suffix}")
    }

    pub fn source(&self, number: usize) -> String {
        let (input, output) = (self.reads.element("a"), self.writes.element("out"));
        let store = |x: &str| {
            let float = |sign| format!("__uint_as_float({x}) {sign} __uint_as_float(b[i])");
            let value = match self.operation {
                Operation::Write => format!("mix({x} + salt, b[i])"),
                Operation::Update => format!("mix({x} + salt, b[i] + {output})"),
                Operation::Product => format!("__float_as_uint({})", float('*')),
                Operation::Sum => format!("__float_as_uint({})", float('+')),
            };
            format!("{output} = {value};")
        };
        let direct = store(&input);
        let tile = |first: &str, other: &str| {
            format!(
                "__shared__ unsigned tile[256]; unsigned t = threadIdx.x, i = thread_number(); {first}
  tile[t] = i < n ? {input} : 0; __syncthreads();
  if (i < n) {}",
                store(&format!("tile[{other}]"))
            )
        };
        let body = match self.walk {
            Walk::One => format!("unsigned i = thread_number(); if (i >= n) return; {direct}"),
            Walk::Adjacent => format!(
                "for (unsigned j = 0; j < 2; j++) {{ unsigned i = 2 * thread_number() + j; if (i < n) {direct} }}"
            ),
            Walk::BlockStride => format!(
                "for (unsigned j = 0; j < 2; j++) {{ unsigned i = (2 * blockIdx.x + j) * blockDim.x + threadIdx.x; if (i < n) {direct} }}"
            ),
            Walk::GridStride => format!(
                "for (int i = thread_number(); i < (int)n; i += gridDim.x * blockDim.x) {direct}"
            ),
            Walk::WideStride => format!(
                "for (size_t i = (size_t)blockIdx.x * blockDim.x + threadIdx.x; i < n; i += (size_t)gridDim.x * blockDim.x) {direct}"
            ),
            Walk::Plane => format!(
                "unsigned y = blockIdx.y * blockDim.y + threadIdx.y, i = y * gridDim.x * blockDim.x + thread_number(); if (i < n) {direct}"
            ),
            Walk::Tile => tile("", "blockDim.x - 1 - t"),
            Walk::BlockReturns => tile(
                "if (blockIdx.x * blockDim.x >= n) return;",
                "blockDim.x - 1 - t",
            ),
            Walk::ThreadReturns => tile("if (i >= n) return;", "t / 2"),
        };
        let only = if self.restricted { "__restrict__" } else { "" };
        format!(
            "extern \"C\" __global__ void {}(unsigned* {only} out, const unsigned* {only} a, const unsigned* {only} b, unsigned n, unsigned shift, unsigned salt) {{\n  {body}\n}}\n",
            self.name(number)
        )
    }
}

/// Plain element-wise kernels of each operation come first, then every walk and every index by itself,
/// and then mixtures.
pub fn patterns() -> Vec<Pattern> {
    use Index::*;
    use Operation::*;
    use Walk::*;
    const WALKS: [Walk; 9] = [
        One,
        Plane,
        GridStride,
        WideStride,
        Tile,
        BlockReturns,
        Adjacent,
        BlockStride,
        ThreadReturns,
    ];
    const READS: [Index; 11] = [
        Same, Swapped, Reversed, Wrapped, Shorts, Bytes, Shifted, Gathered, Halved, Truncated,
        First,
    ];
    const OPERATIONS: [Operation; 4] = [Write, Update, Product, Sum];
    let pattern = |walk, reads, writes, operation, restricted| Pattern {
        walk,
        reads,
        writes,
        operation,
        restricted,
    };
    let mut all = Vec::new();
    for restricted in [false, true] {
        for walk in [One, Plane] {
            all.extend(OPERATIONS.map(|it| pattern(walk, Same, Same, it, restricted)));
        }
        all.extend((WALKS[2..].iter()).map(|&it| pattern(it, Same, Same, Update, restricted)));
        all.extend((READS[1..].iter()).map(|&it| pattern(One, it, Same, Update, restricted)));
    }
    all.extend((READS[1..6].iter()).map(|&it| pattern(One, Same, it, Update, false)));
    let mut rng = fastrand::Rng::with_seed(1);
    while all.len() < COUNT {
        let walk = WALKS[rng.usize(..WALKS.len() + 2).saturating_sub(1) % WALKS.len()];
        let reads = READS[rng.usize(..READS.len())];
        let writes = READS[rng.usize(..12).saturating_sub(6)];
        let operation = OPERATIONS[rng.usize(..OPERATIONS.len())];
        all.push(pattern(walk, reads, writes, operation, rng.bool()));
    }
    all
}
