//! The kernels of the random programs, and their arithmetic on the CPU.
//!
//! Every result is a hash of what was there before, so a step that runs out of order, twice or not
//! at all changes bits.

use std::sync::Mutex;

use kerngraph::{Device, Kernel, Result, Twin};

use crate::model::{Entry, Op};

/// As many as `kernels.cu` has.
pub const JOURNALS: usize = 256;
const BELOW: u32 = 4;

#[derive(Clone)]
pub struct Kernels {
    plain: Kernel,
    built: Kernel,
    barrier: Kernel,
    pub note: Kernel,
}

impl Kernels {
    /// The reference device runs their twins, and fuses them by their PTX.
    pub fn new(device: &Device) -> Result<Self> {
        let module = device.compile(include_str!("kernels.cu"))?;
        let journals = Mutex::new([0; JOURNALS]);
        Ok(Self {
            plain: (module.kernel("plain")?).with_twin(|k| by_pointers(k, Entry::Plain)),
            built: module.kernel("built")?.with_twin(by_struct),
            barrier: (module.kernel("barrier")?).with_twin(|k| by_pointers(k, Entry::Barrier)),
            note: module.kernel("note")?.with_twin(move |k| {
                let journal = &mut journals.lock().unwrap()[k.value::<u32>(1)? as usize];
                note(journal, k.value(2)?);
                match k.value::<u64>(0)? {
                    0 => Ok(()),
                    _ => k.write(0, &[*journal]),
                }
            }),
        })
    }

    pub fn get(&self, entry: Entry) -> &Kernel {
        match entry {
            Entry::Plain => &self.plain,
            Entry::Built => &self.built,
            Entry::Barrier => &self.barrier,
        }
    }
}

fn by_pointers(k: &Twin<'_>, entry: Entry) -> Result<()> {
    let range = |at| Ok((k.value(at)?, k.value(at + 1)?));
    let ranges = [range(0)?, range(2)?, range(4)?];
    twin(k, entry, ranges, 6)
}

fn by_struct(k: &Twin<'_>) -> Result<()> {
    let words: [u32; 10] = k.value(0)?;
    let range = |at: usize| (bits(&words[2 * at..2 * at + 2]), words[6 + at]);
    twin(k, Entry::Built, [0, 1, 2].map(range), 1)
}

fn twin(k: &Twin<'_>, entry: Entry, ranges: [(u64, u32); 3], scalars: usize) -> Result<()> {
    let [to, a, b] = ranges.map(|(address, len)| k.read_at(address, len as usize));
    let mut to = to?;
    mix(
        entry,
        k.value(scalars)?,
        &mut to,
        [&a?, &b?],
        k.value(scalars + 1)?,
    );
    k.write_at(ranges[0].0, &to)
}

/// One word or two as a number.
pub fn bits(words: &[u32]) -> u64 {
    words
        .iter()
        .rfold(0, |bits, &word| bits << 32 | u64::from(word))
}

impl Op {
    /// Its number in `kernels.cu`.
    pub fn code(self) -> u32 {
        match self {
            Self::Update => 0,
            Self::Countdown => 1,
            Self::Write => 2,
            Self::Sparse => 3,
            Self::Below(bound) => BELOW + bound,
        }
    }
}

fn hash(state: u32, word: u32) -> u32 {
    let state = (state ^ word)
        .wrapping_mul(0x9e37_79b1)
        .wrapping_add(0x7f4a_7c15);
    state ^ (state >> 15)
}

pub fn note(journal: &mut u32, salt: u32) {
    *journal = if salt == 0 { 0 } else { hash(*journal, salt) };
}

/// A whole launch, or a host step.
pub fn mix(entry: Entry, op: u32, to: &mut [u32], mut from: [&[u32]; 2], mut salt: u32) {
    if entry == Entry::Barrier {
        salt = std::mem::take(&mut from[0])
            .iter()
            .copied()
            .fold(salt, hash);
    }
    for (i, to) in (0_u32..).zip(to) {
        let mut word = hash(salt, i);
        for source in from {
            if !source.is_empty() {
                word = hash(word, source[i.wrapping_add(salt) as usize % source.len()]);
            }
        }
        *to = match op {
            1 if i == 0 => to.saturating_sub(1),
            0 | 1 => hash(word, *to),
            3 if i % 2 == 1 => *to,
            2 | 3 => word,
            _ => word % (op - BELOW),
        };
    }
}
