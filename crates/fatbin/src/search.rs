//! Finds the PTX that a loaded module was made from.
//!
//! No driver call returns it, and a kernel's name does not identify it: two source files can each
//! have a `static` kernel of one name. But the driver lists all kernels of a module, and a module is
//! made from one fat binary. So a fat binary matches if it has exactly those kernels.

use std::collections::BTreeSet;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::OnceLock;

use crate::container::FatBinary;
use crate::file::cubin_kernels;
use crate::image::{Architecture, Image, Kind};

/// After a match, only fat binaries up to this many times its size, plus the bytes below, are read
/// in search of a second one. A program that links a library statically has thousands of large ones.
const LARGER: usize = 8;
const LARGER_BYTES: usize = 1 << 20;

/// Assembler options that change what loads, stores or arithmetic do. The driver would compile the
/// PTX without them. `--fmad=false` is not among them, since nvcc also writes that into the PTX.
const SEMANTIC_OPTIONS: [&str; 10] = [
    "dlcm",
    "dscm",
    "flcm",
    "fscm",
    "def-load-cache",
    "def-store-cache",
    "force-load-cache",
    "force-store-cache",
    "O0",
    "opt-level=0",
];

/// Why a kernel that nvcc has built must run as it is. It prints as a clause about the kernel, with
/// what would help.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unusable {
    /// Its fat binary has no PTX that a GPU of this compute capability can run.
    #[error(
        "it was built with machine code alone for this GPU, as CMake's `{0}-real` does; use `{0}`, or `-arch=sm_{0}`"
    )]
    MachineCodeOnly(u32),
    /// The PTX took other `__CUDA_ARCH__` branches than the code that runs.
    #[error(
        "its PTX is for {ptx}, and the code that runs is for {running}; build it with `-arch={running}`"
    )]
    OtherTarget {
        /// What the PTX is for.
        ptx: Architecture,
        /// What the code that runs was compiled for.
        running: Architecture,
    },
    /// Its PTX has not been linked.
    #[error("it was built with `-rdc=true`, so its PTX is not linked; build its file without that")]
    Relocatable,
    /// Several fat binaries with different code match.
    #[error("another source file of the program has kernels of the same names; rename one of them")]
    Ambiguous,
    /// It was assembled with this option.
    #[error(
        "it was assembled with `{0}`, which the driver would not repeat; leave that option out"
    )]
    AssemblerOption(String),
    /// Its PTX is damaged, or does not agree with what the driver tells of the kernel.
    #[error("its PTX cannot be read")]
    Unreadable,
}

/// The code that runs.
#[derive(Clone, Copy, Debug)]
pub struct RunningCode {
    /// The GPU's compute capability: 90 for 9.0.
    pub sm: u32,
    /// The architecture of the PTX that the code was made from, as the driver tells it.
    pub ptx_sm: u32,
}

/// What has been learnt of a list of fat binaries: for each that has been read, a hash of the symbols
/// of its kernels. It is for one list and one compute capability.
#[derive(Debug)]
pub struct Index(Vec<OnceLock<Option<u64>>>);

impl Index {
    /// An index of these fat binaries, of which none has been read.
    pub fn new(binaries: &[FatBinary<'_>]) -> Self {
        Self(binaries.iter().map(|_| OnceLock::new()).collect())
    }

    /// The PTX of the module that has exactly these kernels, or `None` if no fat binary has them.
    pub fn search(
        &self,
        binaries: &[FatBinary<'_>],
        kernels: &[String],
        running: RunningCode,
    ) -> Option<Result<String, Unusable>> {
        let wanted = hash(kernels.iter().map(String::as_str));
        let candidates = binaries.iter().zip(&self.0).filter_map(|(binary, known)| {
            let best = |kind| binary.best(kind, running.sm);
            let image = best(Kind::Ptx).or_else(|| best(Kind::Cubin))?;
            (!binary.relocatable).then_some((binary, image, known))
        });
        let mut candidates = Vec::from_iter(candidates);
        candidates.sort_by_key(|(_, image, _)| image.size);
        let (mut found, mut largest) = (None, usize::MAX);
        for (binary, image, known) in candidates {
            if image.size > largest {
                break;
            }
            if *known.get_or_init(|| kernels_of(image)) == Some(wanted) {
                largest = largest.min(image.size.saturating_mul(LARGER) + LARGER_BYTES);
                found = Some(one_of(found, binary.ptx_of(running)));
            }
        }
        found
    }
}

/// The outcome of a search that has found `next` after `earlier`. A header that two source files
/// include can give both the same code, and then either will do.
pub fn one_of(
    earlier: Option<Result<String, Unusable>>,
    next: Result<String, Unusable>,
) -> Result<String, Unusable> {
    match earlier {
        Some(earlier) if earlier != next => Err(Unusable::Ambiguous),
        _ => next,
    }
}

impl FatBinary<'_> {
    /// Its PTX, if that is what the running code was made from.
    pub fn ptx_of(&self, RunningCode { sm, ptx_sm }: RunningCode) -> Result<String, Unusable> {
        if self.relocatable {
            return Err(Unusable::Relocatable);
        }
        let newest = self
            .best(Kind::Ptx, sm)
            .ok_or(Unusable::MachineCodeOnly(sm))?;
        // The driver takes machine code if it can, and otherwise compiles the newest PTX.
        let loaded = self.best(Kind::Cubin, sm).unwrap_or(newest);
        let running = Architecture {
            sm: ptx_sm,
            ..loaded.architecture
        };
        let mut images = self.images.iter();
        let image = (images.find(|it| it.kind == Kind::Ptx && it.architecture == running)).ok_or(
            Unusable::OtherTarget {
                ptx: newest.architecture,
                running,
            },
        )?;
        let mut options = image.options.split(|byte| !byte.is_ascii_graphic());
        let is_semantic = |word: &&[u8]| {
            let name = word.strip_prefix(b"--").or(word.strip_prefix(b"-"));
            (SEMANTIC_OPTIONS.iter())
                .any(|it| name.is_some_and(|name| name.starts_with(it.as_bytes())))
        };
        match options.find(is_semantic) {
            Some(word) => Err(Unusable::AssemblerOption(word.escape_ascii().to_string())),
            None => image.ptx().ok_or(Unusable::Unreadable),
        }
    }
}

fn kernels_of(image: &Image<'_>) -> Option<u64> {
    match image.kind {
        Kind::Cubin => Some(hash(cubin_kernels(&image.bytes()?).into_iter())),
        Kind::Ptx => Some(hash(image.ptx()?.lines().filter_map(entry))),
    }
}

/// The kernel that a line of nvcc's PTX declares. A mistake here can only prevent a match.
fn entry(line: &str) -> Option<&str> {
    let line = [".visible ", ".weak "]
        .iter()
        .fold(line, |line, word| line.trim_start_matches(word));
    line.strip_prefix(".entry ")?.split(['(', ' ']).next()
}

fn hash<'a>(symbols: impl Iterator<Item = &'a str>) -> u64 {
    let mut hasher = DefaultHasher::new();
    BTreeSet::from_iter(symbols).hash(&mut hasher);
    hasher.finish()
}
