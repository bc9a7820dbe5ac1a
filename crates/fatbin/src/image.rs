//! One piece of PTX or machine code, and its decompression.

use std::borrow::Cow;
use std::fmt;
use std::io::Read;

/// The most bytes that an image may have once it is decompressed.
pub const LARGEST_IMAGE: usize = 1 << 30;

/// No LZ4 block grows by more than this factor.
const LZ4_RATIO: usize = 255;

/// PTX or machine code for one architecture, as it is stored.
#[derive(Clone, Copy)]
pub struct Image<'a> {
    /// Which of the two it is.
    pub kind: Kind,
    /// What it was compiled for.
    pub architecture: Architecture,
    /// Its size once decompressed, as its header gives it.
    pub size: usize,
    pub(crate) compression: Compression,
    pub(crate) stored: &'a [u8],
    /// The rest of its header, which has the assembler's options.
    pub(crate) options: &'a [u8],
}

/// What an image holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Text, which the driver compiles.
    Ptx,
    /// Machine code.
    Cubin,
}

/// A target of the compiler. It prints as `sm_90` or `sm_90a`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Architecture {
    /// The compute capability: 90 for 9.0.
    pub sm: u32,
    /// The letter after the number.
    pub scope: Scope,
}

/// Which later GPUs can run an architecture's code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Scope {
    /// No letter: all of them can run its PTX, and those of its major version its machine code.
    Portable,
    /// `f`: those of its major version.
    Family,
    /// `a`: none.
    Specific,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Compression {
    None,
    Lz4,
    Zstd,
}

impl<'a> Image<'a> {
    /// Whether a GPU of this compute capability can run it. `sm` is 90 for 9.0.
    pub fn runs_on(&self, sm: u32) -> bool {
        let own = self.architecture.sm;
        match (self.architecture.scope, self.kind) {
            (Scope::Specific, _) => own == sm,
            (Scope::Portable, Kind::Ptx) => own <= sm,
            _ => own <= sm && own / 10 == sm / 10,
        }
    }

    /// Its bytes, decompressed. `None` if it is damaged, or larger than [`LARGEST_IMAGE`].
    pub fn bytes(&self) -> Option<Cow<'a, [u8]>> {
        if self.size > LARGEST_IMAGE {
            return None;
        }
        let mut bytes = Vec::new();
        match self.compression {
            Compression::None => return Some(self.stored.into()),
            Compression::Lz4 => {
                bytes.resize(
                    self.size.min(self.stored.len().saturating_mul(LZ4_RATIO)),
                    0,
                );
                let written = lz4_flex::block::decompress_into(self.stored, &mut bytes).ok()?;
                bytes.truncate(written);
            }
            Compression::Zstd => {
                let decoder = ruzstd::decoding::StreamingDecoder::new(self.stored).ok()?;
                decoder
                    .take(self.size as u64 + 1)
                    .read_to_end(&mut bytes)
                    .ok()?;
            }
        }
        (bytes.len() == self.size).then_some(bytes.into())
    }

    /// Its text, if it is PTX and can be read.
    pub fn ptx(&self) -> Option<String> {
        let bytes = (self.kind == Kind::Ptx).then(|| self.bytes())??;
        // It is padded with NULs. A path in a `.file` directive need not be UTF-8.
        let text = bytes.split(|&byte| byte == 0).next()?;
        Some(String::from_utf8_lossy(text).into_owned())
    }
}

impl fmt::Debug for Image<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            kind,
            architecture,
            compression,
            ..
        } = self;
        write!(f, "{kind:?} for {architecture} ({compression:?})")
    }
}

impl fmt::Display for Architecture {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let letter = match self.scope {
            Scope::Portable => "",
            Scope::Family => "f",
            Scope::Specific => "a",
        };
        write!(f, "sm_{}{letter}", self.sm)
    }
}
