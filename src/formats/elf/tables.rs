//! An ELF file's header, section headers and program headers, in one form for every class and byte order.

use std::ops::Range;

use object::read::elf::{FileHeader, ProgramHeader, SectionHeader};
use object::{Endian, Endianness, elf};

/// An entry of a symbol table in a 64-bit little-endian file.
pub type SymbolEntry = elf::Sym64<object::LittleEndian>;

/// The smallest page of any CPU that we support.
pub(super) const PAGE_SIZE: usize = 4096;

/// How a file stores its numbers.
#[derive(Clone, Copy)]
pub struct Encoding {
    endian: Endianness,
    /// The size of an address.
    pub word: usize,
}

impl Encoding {
    pub fn get(self, field: &[u8]) -> u64 {
        let add = |value, &byte| value << 8 | u64::from(byte);
        if self.endian.is_big_endian() { field.iter().fold(0, add) } else { field.iter().rev().fold(0, add) }
    }

    pub fn set(self, field: &mut [u8], value: u64) {
        field.copy_from_slice(&value.to_le_bytes()[..field.len()]);
        if self.endian.is_big_endian() {
            field.reverse();
        }
    }

    /// Appends numbers, each with its width.
    fn push(self, table: &mut Vec<u8>, fields: &[(usize, usize)]) {
        for &(value, width) in fields {
            let start = table.len();
            table.resize(start + width, 0);
            self.set(&mut table[start..], value as u64);
        }
    }
}

#[derive(Clone, Copy)]
pub struct ElfHeader {
    pub(super) encoding: Encoding,
    /// This is `e_type`, such as `ET_DYN`.
    pub kind: u16,
    pub machine: u16,
    pub size: usize,
    /// Where the two tables start in the file.
    pub(super) segment_table: usize,
    pub(super) section_table: usize,
}

impl ElfHeader {
    /// `None` unless `file` starts with a whole ELF header.
    pub fn read(file: &[u8]) -> Option<Self> {
        match file.get(4) {
            Some(&elf::ELFCLASS32) => Self::from_raw(elf::FileHeader32::parse(file).ok()?).ok(),
            _ => Self::from_raw(elf::FileHeader64::parse(file).ok()?).ok(),
        }
    }

    pub(super) fn from_raw<Raw: FileHeader<Endian = Endianness>>(raw: &Raw) -> object::Result<Self> {
        let endian = raw.endian()?;
        Ok(Self {
            encoding: Encoding { endian, word: size_of::<Raw::Word>() },
            kind: raw.e_type(endian),
            machine: raw.e_machine(endian),
            size: size_of::<Raw>(),
            segment_table: raw.e_phoff(endian).into() as usize,
            section_table: raw.e_shoff(endian).into() as usize,
        })
    }

    pub fn is_64_bit_little_endian(&self) -> bool {
        self.encoding.word == 8 && self.encoding.endian.is_little_endian()
    }

    pub fn has_section_table(&self) -> bool {
        self.section_table != 0
    }
}

#[derive(Clone, Copy, Default)]
pub struct Section<'a> {
    pub name: &'a [u8],
    pub name_offset: usize,
    pub kind: u32,
    pub flags: u64,
    pub address: usize,
    pub offset: usize,
    pub size: usize,
    pub link: usize,
    pub info: usize,
    /// An alignment of 0 means the same as 1.
    pub alignment: usize,
    pub entry_size: usize,
}

impl<'a> Section<'a> {
    pub(super) fn from_raw<Raw: SectionHeader>(raw: &Raw, endian: Raw::Endian, name: &'a [u8]) -> Self {
        Self {
            name,
            name_offset: raw.sh_name(endian) as usize,
            kind: raw.sh_type(endian),
            flags: raw.sh_flags(endian).into(),
            address: raw.sh_addr(endian).into() as usize,
            offset: raw.sh_offset(endian).into() as usize,
            size: raw.sh_size(endian).into() as usize,
            link: raw.sh_link(endian) as usize,
            info: raw.sh_info(endian) as usize,
            alignment: raw.sh_addralign(endian).into() as usize,
            entry_size: raw.sh_entsize(endian).into() as usize,
        }
    }

    pub(super) fn push_to(&self, table: &mut Vec<u8>, encoding: Encoding) {
        let word = encoding.word;
        encoding.push(table, &[(self.name_offset, 4), (self.kind as usize, 4), (self.flags as usize, word)]);
        encoding.push(table, &[(self.address, word), (self.offset, word), (self.size, word)]);
        encoding.push(table, &[(self.link, 4), (self.info, 4), (self.alignment, word), (self.entry_size, word)]);
    }

    pub fn has_flag(&self, flag: u32) -> bool {
        self.flags & u64::from(flag) != 0
    }

    pub fn is_in_file(&self) -> bool {
        !matches!(self.kind, elf::SHT_NULL | elf::SHT_NOBITS) && self.size > 0
    }

    /// Its bytes in the file.
    pub fn range(&self) -> Range<usize> {
        if self.is_in_file() { self.offset..self.offset + self.size } else { 0..0 }
    }

    pub fn addresses(&self) -> Range<usize> {
        self.address..self.address.saturating_add(self.size)
    }

    pub fn display_name(&self) -> impl std::fmt::Display {
        self.name.escape_ascii()
    }
}

#[derive(Clone, Copy, Default)]
pub struct Segment {
    pub kind: u32,
    pub flags: u32,
    pub offset: usize,
    pub address: usize,
    pub physical_address: usize,
    pub file_size: usize,
    pub memory_size: usize,
    pub alignment: usize,
}

impl Segment {
    /// The size of a program header in a 64-bit file.
    pub(super) const HEADER_SIZE: usize = size_of::<elf::ProgramHeader64<Endianness>>();

    pub(super) fn from_raw<Raw: ProgramHeader>(raw: &Raw, endian: Raw::Endian) -> Self {
        Self {
            kind: raw.p_type(endian),
            flags: raw.p_flags(endian),
            offset: raw.p_offset(endian).into() as usize,
            address: raw.p_vaddr(endian).into() as usize,
            physical_address: raw.p_paddr(endian).into() as usize,
            file_size: raw.p_filesz(endian).into() as usize,
            memory_size: raw.p_memsz(endian).into() as usize,
            alignment: raw.p_align(endian).into() as usize,
        }
    }

    /// The fields are in the order of a 64-bit file, the only kind whose segments we change.
    pub(super) fn push_to(&self, table: &mut Vec<u8>, encoding: Encoding) {
        encoding.push(table, &[(self.kind as usize, 4), (self.flags as usize, 4)]);
        let words =
            [self.offset, self.address, self.physical_address, self.file_size, self.memory_size, self.alignment];
        encoding.push(table, &words.map(|word| (word, 8)));
    }

    /// Its bytes in the file.
    pub fn range(&self) -> Range<usize> {
        self.offset..self.offset.saturating_add(self.file_size)
    }

    pub fn is_load(&self) -> bool {
        self.kind == elf::PT_LOAD
    }

    /// Whether it puts this range of the file into memory.
    pub fn loads(&self, range: &Range<usize>) -> bool {
        self.is_load() && self.offset <= range.start && range.end <= self.range().end
    }

    pub fn addresses(&self) -> Range<usize> {
        self.address..self.address.saturating_add(self.memory_size)
    }

    /// What is left of it after its first `size` bytes.
    pub(super) fn after(mut self, size: usize) -> Self {
        self.advance(size);
        Self { file_size: self.file_size - size, memory_size: self.memory_size - size, ..self }
    }

    /// Moves the start up by `distance`, in the file and in memory.
    pub(super) fn advance(&mut self, distance: usize) {
        self.offset += distance;
        self.address += distance;
        self.physical_address += distance;
    }
}
