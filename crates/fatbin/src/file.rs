//! The files that hold fat binaries: ELF files for the host, and archives of them.

use std::io::{Read, Seek};
use std::ops::Range;

use object::elf::{FileHeader64, PF_R, PT_LOAD, SHF_ALLOC, SHF_WRITE};
use object::read::ReadCache;
use object::read::archive::ArchiveFile;
use object::read::elf::{ElfFile64, FileHeader, ProgramHeader, SectionHeader, Sym};
use object::{LittleEndian, Object, ObjectSection, ObjectSymbol, SymbolKind};

use crate::container::{FatBinary, MAGIC};

const ELF_MAGIC: &[u8] = b"\x7fELF";
/// The bytes at offset 18 of an ELF file that is a cubin.
const CUDA_MACHINE: [u8; 2] = 190_u16.to_le_bytes();
/// The bit of `st_other` that marks a function in a cubin as a kernel.
const CUDA_ENTRY: u8 = 0x10;

/// Whether a file that starts with these bytes is of a kind that [`find`] searches. 20 bytes are
/// enough to tell. A cubin is not: it is machine code itself.
pub fn is_container(start: &[u8]) -> bool {
    let for_host = start
        .get(18..20)
        .is_some_and(|machine| machine != CUDA_MACHINE);
    let magics = [
        &MAGIC[..],
        &object::archive::MAGIC,
        &object::archive::THIN_MAGIC,
    ];
    start.starts_with(ELF_MAGIC) && for_host || magics.iter().any(|magic| start.starts_with(magic))
}

/// The fat binaries in a file, in order. Nothing is decompressed.
///
/// A program that was built with `-rdc=true` has each kernel twice: in a
/// [relocatable](FatBinary::relocatable) fat binary, and as linked machine code in another.
pub fn find(file: &[u8]) -> Vec<FatBinary<'_>> {
    let Ok(archive) = ArchiveFile::parse(file) else {
        return find_in_object(file);
    };
    let members = archive.members().map_while(Result::ok);
    let in_members = members.flat_map(|member| {
        let binaries = find_in_object(member.data(file).unwrap_or_default());
        binaries.into_iter().map(move |binary| FatBinary {
            member: Some(member.name()),
            ..binary
        })
    });
    in_members.collect()
}

fn find_in_object(file: &[u8]) -> Vec<FatBinary<'_>> {
    let Ok(elf) = ElfFile64::<LittleEndian>::parse(file) else {
        return FatBinary::read_all(file).collect();
    };
    let mut binaries = Vec::new();
    // Sections of a damaged file can overlap. Reading no more than the file has keeps the time linear.
    let mut unread = file.len();
    for section in elf.sections() {
        let relocatable = match section.name_bytes() {
            Ok(b".nv_fatbin") => false,
            Ok(b"__nv_relfatbin") => true,
            _ => continue,
        };
        let bytes = section.data().unwrap_or_default();
        let Some(rest) = unread.checked_sub(bytes.len()) else {
            break;
        };
        unread = rest;
        binaries.extend(FatBinary::read_all(bytes).map(|binary| FatBinary {
            relocatable: relocatable || binary.relocatable,
            ..binary
        }));
    }
    binaries
}

/// The symbols of the kernels that a cubin defines.
pub fn cubin_kernels(cubin: &[u8]) -> Vec<&str> {
    let Ok(elf) = ElfFile64::<LittleEndian>::parse(cubin) else {
        return Vec::new();
    };
    let kernels = elf.symbols().filter(|symbol| {
        let is_entry = symbol.elf_symbol().st_other().0 & CUDA_ENTRY != 0;
        is_entry && symbol.kind() == SymbolKind::Text && !symbol.is_undefined()
    });
    kernels.filter_map(|symbol| symbol.name().ok()).collect()
}

/// Where a program or a shared library has its device code once it is loaded. The addresses are those
/// of its file, to which the loader adds a base.
#[derive(Clone, Debug)]
pub struct Sections {
    /// The fat binaries that the program loads.
    pub fat_binaries: Range<u64>,
    /// The read-only data of its host code, which has the symbols of its kernels and variables.
    pub constants: Range<u64>,
    /// Whether some of it was built with `-rdc=true`.
    pub has_relocatable: bool,
    /// Its readable segments. If the loaded ones differ, the file has been replaced.
    pub segments: Vec<Range<u64>>,
}

impl Sections {
    /// Reads only the file's headers. `None` if it has no device code.
    pub fn read(file: impl Read + Seek) -> Option<Self> {
        let (file, endian) = (&ReadCache::new(file), LittleEndian);
        let header = FileHeader64::<LittleEndian>::parse(file).ok()?;
        let sections = header.sections(endian, file).ok()?;
        let range = |start: u64, len| start..start.saturating_add(len);
        let named = |name: &str| Some(sections.section_by_name(endian, name.as_bytes())?.1);
        let read_only = |name| {
            let section = named(name)?;
            (section.sh_flags(endian) & (SHF_ALLOC | SHF_WRITE) == SHF_ALLOC)
                .then(|| range(section.sh_addr(endian), section.sh_size(endian)))
        };
        let (fat_binaries, constants) = (read_only(".nv_fatbin")?, read_only(".rodata")?);
        let segments = header.program_headers(endian, file).ok()?.iter();
        let readable = segments
            .filter(|it| it.p_type(endian) == PT_LOAD && it.p_flags(endian) & PF_R == PF_R)
            .map(|it| range(it.p_vaddr(endian), it.p_filesz(endian)));
        Some(Self {
            fat_binaries,
            constants,
            has_relocatable: named("__nv_relfatbin").is_some(),
            segments: readable.collect(),
        })
    }
}
