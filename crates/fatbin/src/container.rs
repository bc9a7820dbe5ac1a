//! The layout of a fat binary. Numbers are little-endian.
//!
//! | offset | the header of a fat binary |
//! |---|---|
//! | 0 | `0xBA55ED50` |
//! | 4 | the version, a `u16` that is 1 |
//! | 6 | the header's size, a `u16` |
//! | 8 | the size of the entries that follow, a `u64` |
//!
//! | offset | the header of an entry, which its payload follows |
//! |---|---|
//! | 0 | the kind, a `u16`: 1 for PTX and 2 for a cubin |
//! | 4 | the header's size, a `u32` |
//! | 8 | the payload's size with its padding, a `u64` |
//! | 16 | the compressed size, a `u32` |
//! | 28 | the architecture, a `u32`: 90 for `sm_90` |
//! | 40 | flags, a `u64` |
//! | 56 | the uncompressed size, a `u64` |
//! | 64 | for PTX, the options for its assembler, among other things |

use crate::image::{Architecture, Compression, Image, Kind, Scope};

pub(crate) const MAGIC: [u8; 4] = 0xBA55_ED50_u32.to_le_bytes();
const HEADER_BYTES: usize = 16;
const ENTRY_HEADER_BYTES: usize = 64;

/// The flags of an entry.
const OLD_COMPRESSION: usize = 0x1000;
const LZ4: usize = 0x2000;
const OTHER_COMPRESSION: usize = 0x4000;
const ZSTD: usize = 0x8000;
const ARCHITECTURE_SPECIFIC: usize = 0x10_0000;
const FAMILY_SPECIFIC: usize = 0x20_0000;

/// The device code of one source file, or of one device link.
#[derive(Clone, Debug, Default)]
pub struct FatBinary<'a> {
    /// The name of the object file that it is in, if that is a member of an archive.
    pub member: Option<&'a [u8]>,
    /// Whether it was built with `-rdc=true`, so that its code has yet to be linked.
    pub relocatable: bool,
    /// Its PTX and machine code, in the order of the file.
    pub images: Vec<Image<'a>>,
    /// Whether entries were left out: those of other kinds, such as `-dlto` and `--concat` write,
    /// and damaged ones.
    pub incomplete: bool,
}

impl<'a> FatBinary<'a> {
    /// Reads fat binaries that follow each other, as they do in a section, up to the first thing that
    /// is none.
    pub fn read_all(mut bytes: &'a [u8]) -> impl Iterator<Item = Self> {
        std::iter::from_fn(move || {
            // The linker pads between them with zeros.
            bytes = &bytes[bytes.iter().position(|&byte| byte != 0)?..];
            if !bytes.starts_with(&MAGIC) || number(bytes, 4, 2)? != 1 {
                return None;
            }
            let header = number(bytes, 6, 2).filter(|&size| size >= HEADER_BYTES)?;
            let (entries, rest) = bytes
                .get(header..)?
                .split_at_checked(number(bytes, 8, 8)?)?;
            bytes = rest;
            Some(Self::from_entries(entries))
        })
    }

    fn from_entries(mut entries: &'a [u8]) -> Self {
        let mut binary = Self::default();
        while let Some((header, payload, rest)) = split_entry(entries) {
            let image = image(header, payload);
            binary.incomplete |= image.is_none();
            binary.images.extend(image);
            // A `.fatbin` file has no section whose name would tell.
            let mut words = header[ENTRY_HEADER_BYTES..].split(|byte| !byte.is_ascii_graphic());
            binary.relocatable |= words.any(|word| word == b"--compile-only");
            entries = rest;
        }
        binary.incomplete |= !entries.is_empty();
        binary
    }

    /// The newest image of this kind that a GPU of this compute capability can run. `sm` is 90 for 9.0.
    pub fn best(&self, kind: Kind, sm: u32) -> Option<&Image<'a>> {
        let usable = (self.images.iter()).filter(|image| image.kind == kind && image.runs_on(sm));
        usable.max_by_key(|image| image.architecture)
    }
}

/// The first entry's header and payload, and what follows it.
fn split_entry(bytes: &[u8]) -> Option<(&[u8], &[u8], &[u8])> {
    let size = number(bytes, 4, 4).filter(|&size| size >= ENTRY_HEADER_BYTES)?;
    let (header, rest) = bytes.split_at_checked(size)?;
    let (payload, rest) = rest.split_at_checked(number(header, 8, 8)?)?;
    Some((header, payload, rest))
}

fn image<'a>(header: &'a [u8], payload: &'a [u8]) -> Option<Image<'a>> {
    let kind = match number(header, 0, 2)? {
        1 => Kind::Ptx,
        2 => Kind::Cubin,
        _ => return None,
    };
    let flags = number(header, 40, 8)?;
    let compression = match flags & (OLD_COMPRESSION | LZ4 | OTHER_COMPRESSION | ZSTD) {
        0 => Compression::None,
        LZ4 => Compression::Lz4,
        ZSTD => Compression::Zstd,
        _ => return None,
    };
    let (stored, size) = match compression {
        Compression::None => (payload, payload.len()),
        _ => (
            payload.get(..number(header, 16, 4)?)?,
            number(header, 56, 8)?,
        ),
    };
    let scope = match flags & (ARCHITECTURE_SPECIFIC | FAMILY_SPECIFIC) {
        0 => Scope::Portable,
        FAMILY_SPECIFIC => Scope::Family,
        _ => Scope::Specific,
    };
    let sm = number(header, 28, 4)?.try_into().ok()?;
    Some(Image {
        kind,
        architecture: Architecture { sm, scope },
        size,
        compression,
        stored,
        options: &header[ENTRY_HEADER_BYTES..],
    })
}

/// The number of `width` bytes at `offset`.
fn number(bytes: &[u8], offset: usize, width: usize) -> Option<usize> {
    let mut value = [0; 8];
    value[..width].copy_from_slice(bytes.get(offset..offset + width)?);
    u64::from_le_bytes(value).try_into().ok()
}
