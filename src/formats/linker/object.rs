//! All that a link keeps of a kernel object.

use bytes::BytesMut;
use object::elf;

use super::{LE, SymbolEntry};
use crate::formats::code_object::Target;

pub(super) const R_AMDGPU_REL64: u32 = 5;

/// The sections that a link takes from its inputs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum SectionKind {
    Text,
    Rodata,
    Note,
    RodataRelocations,
    /// One of Tensile's capability probes has its descriptor in `.text`.
    TextRelocations,
}

impl SectionKind {
    pub const ALL: [Self; 5] = [Self::Text, Self::Rodata, Self::Note, Self::RodataRelocations, Self::TextRelocations];

    /// The section's name, type and flags.
    pub fn shape(self) -> (&'static str, u32, u32) {
        match self {
            Self::Text => (".text", elf::SHT_PROGBITS, elf::SHF_ALLOC | elf::SHF_EXECINSTR),
            Self::Rodata => (".rodata", elf::SHT_PROGBITS, elf::SHF_ALLOC),
            Self::Note => (".note", elf::SHT_NOTE, elf::SHF_ALLOC),
            Self::RodataRelocations => (".rela.rodata", elf::SHT_RELA, elf::SHF_INFO_LINK),
            Self::TextRelocations => (".rela.text", elf::SHT_RELA, elf::SHF_INFO_LINK),
        }
    }

    /// For a table of relocations, the section that they change.
    pub fn relocates(self) -> Option<Self> {
        match self {
            Self::RodataRelocations => Some(Self::Rodata),
            Self::TextRelocations => Some(Self::Text),
            _ => None,
        }
    }

    /// What `st_shndx` holds for this section in the symbols of a [`KernelObject`].
    pub fn symbol_index(self) -> u16 {
        self as u16 + 1
    }

    /// The section that holds a symbol of a [`KernelObject`]. An absolute or undefined one has none.
    pub fn of(symbol: &SymbolEntry) -> Option<Self> {
        Self::ALL.get(usize::from(symbol.st_shndx.get(LE)).checked_sub(1)?).copied()
    }
}

pub(super) struct InputSection {
    pub kind: SectionKind,
    pub offset: u64,
    pub size: u64,
    pub align: u64,
    /// Code that no relocation changes stays in the file until it is written.
    pub contents: Option<BytesMut>,
}

/// What a relocation points at. The numbers index an object's `locals` and `globals`.
#[derive(Clone, Copy)]
pub(super) enum Referent {
    Section(SectionKind),
    Local(usize),
    Global(usize),
}

/// A relocation of the only kind that we link, `R_AMDGPU_REL64`.
pub(super) struct Relocation {
    /// The section that it changes.
    pub site: SectionKind,
    pub offset: u64,
    pub referent: Referent,
    pub addend: u64,
}

/// A relocatable object that is made of the known kinds of section alone.
///
/// Its symbols stay ELF entries, so that a link can rewrite them in place. Until then `st_name` is a
/// number in the name pool, and `st_shndx` is a [`SectionKind::symbol_index`].
pub struct KernelObject {
    /// The name that error messages give the object.
    pub(super) label: String,
    pub(super) target: Target,
    pub(super) sections: Vec<InputSection>,
    pub(super) relocations: Vec<Relocation>,
    /// These bytes are entries of [`SymbolEntry`].
    pub(super) locals: BytesMut,
    pub(super) globals: Vec<SymbolEntry>,
    /// The hash of `.text`, if the link may fold it into an identical one.
    pub(super) code_digest: Option<blake3::Hash>,
}

impl KernelObject {
    pub(super) fn locals(&self) -> &[SymbolEntry] {
        object::slice_from_all_bytes(&self.locals).expect("only whole entries are added")
    }

    pub(super) fn section_mut(&mut self, kind: SectionKind) -> Option<&mut InputSection> {
        self.sections.iter_mut().find(|section| section.kind == kind)
    }
}
