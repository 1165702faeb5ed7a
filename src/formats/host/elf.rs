//! The tables of a 64-bit little-endian ELF file, as plain numbers that a rewrite can change.

use std::ops::Range;

use anyhow::{Context, Result, bail, ensure};
use object::LittleEndian as LE;
use object::elf::{self, FileHeader64, ProgramHeader64, SectionHeader64, Sym64};
use object::read::elf::{FileHeader, SectionHeader, SectionTable};
use object::{Pod, SectionIndex, U32, U64};

pub type Header = FileHeader64<LE>;

pub const SEGMENT_HEADER_SIZE: usize = size_of::<ProgramHeader64<LE>>();
const SECTION_HEADER_SIZE: usize = size_of::<SectionHeader64<LE>>();
/// No address space is larger, and with this bound no sum of addresses and sizes can overflow.
const ADDRESS_LIMIT: u64 = 1 << 57;
/// Sixteen times the largest page that linkers align to.
const ALIGNMENT_LIMIT: u64 = 32 << 20;

pub struct Elf<'a> {
    pub file: &'a [u8],
    pub header: &'a Header,
    pub table: SectionTable<'a, Header>,
    pub sections: Vec<Section<'a>>,
    pub segments: Vec<Segment>,
}

#[derive(Clone)]
pub struct Section<'a> {
    raw: &'a SectionHeader64<LE>,
    pub name: &'a [u8],
    pub kind: u32,
    pub address: usize,
    pub offset: usize,
    pub size: usize,
    /// Zero means one.
    pub alignment: usize,
}

#[derive(Clone, Copy)]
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

/// A symbol that is defined in a section.
#[derive(Clone, Copy)]
pub struct Symbol {
    /// Where its row is in the file.
    pub row: usize,
    pub section: usize,
    pub value: u64,
    pub size: u64,
    pub names_section: bool,
}

impl Symbol {
    pub fn value_field(&self) -> usize {
        self.row + std::mem::offset_of!(Sym64<LE>, st_value)
    }

    pub fn size_field(&self) -> usize {
        self.row + std::mem::offset_of!(Sym64<LE>, st_size)
    }
}

impl Section<'_> {
    pub fn has_flag(&self, flag: u32) -> bool {
        self.raw.sh_flags(LE) & u64::from(flag) != 0
    }

    pub fn link(&self) -> usize {
        self.raw.sh_link(LE) as usize
    }

    pub fn info(&self) -> usize {
        self.raw.sh_info(LE) as usize
    }

    pub fn is_in_file(&self) -> bool {
        !matches!(self.kind, elf::SHT_NULL | elf::SHT_NOBITS) && self.size > 0
    }

    pub fn range(&self) -> Range<usize> {
        if self.is_in_file() { self.offset..self.offset + self.size } else { 0..0 }
    }

    pub fn display_name(&self) -> impl std::fmt::Display {
        self.name.escape_ascii()
    }
}

impl Segment {
    pub fn range(&self) -> Range<usize> {
        self.offset..self.offset + self.file_size
    }

    pub fn loads(&self, range: &Range<usize>) -> bool {
        self.kind == elf::PT_LOAD && self.offset <= range.start && range.end <= self.range().end
    }

    /// Moves the start up by `distance`, in the file and in memory.
    pub fn advance(&mut self, distance: usize) {
        self.offset += distance;
        self.address += distance;
        self.physical_address += distance;
    }
}

pub fn overlap(a: &Range<usize>, b: &Range<usize>) -> bool {
    a.start.max(b.start) < a.end.min(b.end)
}

/// The header of `file`, if it is an ELF file of the one class and byte order that GPU toolchains support.
pub fn header(file: &[u8]) -> Option<&Header> {
    Header::parse(file).ok().filter(|header| header.is_little_endian())
}

impl<'a> Elf<'a> {
    pub fn parse(file: &'a [u8]) -> Result<Self> {
        let header = header(file).context("not a 64-bit little-endian ELF file")?;
        let table = header.sections(LE, file)?;
        let sections = table.iter().map(|raw| {
            Ok(Section {
                raw,
                name: table.section_name(LE, raw)?,
                kind: raw.sh_type(LE),
                address: raw.sh_addr(LE) as usize,
                offset: raw.sh_offset(LE) as usize,
                size: raw.sh_size(LE) as usize,
                alignment: raw.sh_addralign(LE) as usize,
            })
        });
        let sections: Vec<Section> = sections.collect::<Result<_>>()?;
        for section in sections.iter().filter(|section| section.is_in_file()) {
            let fits = section.offset.checked_add(section.size).is_some_and(|end| end <= file.len());
            ensure!(fits, "section {} runs past the end of the file", section.display_name());
        }
        let segments = header.program_headers(LE, file)?.iter().map(|raw| Segment {
            kind: raw.p_type.get(LE),
            flags: raw.p_flags.get(LE),
            offset: raw.p_offset.get(LE) as usize,
            address: raw.p_vaddr.get(LE) as usize,
            physical_address: raw.p_paddr.get(LE) as usize,
            file_size: raw.p_filesz.get(LE) as usize,
            memory_size: raw.p_memsz.get(LE) as usize,
            alignment: raw.p_align.get(LE) as usize,
        });
        Ok(Self { file, header, table, sections, segments: segments.collect() })
    }

    pub fn is_relocatable(&self) -> bool {
        self.header.e_type(LE) == elf::ET_REL
    }

    pub fn bytes(&self, section: &Section) -> &'a [u8] {
        &self.file[section.range()]
    }

    /// The rows of a table section, each with its place in the file.
    pub fn rows<T: Pod>(&self, section: &Section<'a>) -> Result<impl Iterator<Item = (usize, &'a T)> + use<'a, T>> {
        let rows: &[T] = section.raw.data_as_array(LE, self.file)?;
        let start = section.offset;
        Ok(rows.iter().enumerate().map(move |(index, row)| (start + index * size_of::<T>(), row)))
    }

    /// One item for each row of a symbol table: `None` for a symbol that no section holds.
    pub fn symbols(&self, table_index: usize) -> Result<Vec<Option<Symbol>>> {
        let table = self.table.symbol_table_by_index(LE, self.file, SectionIndex(table_index))?;
        let start = self.sections[table_index].offset;
        let symbols = table.enumerate().map(|(index, symbol)| {
            Ok(table.symbol_section(LE, symbol, index)?.map(|section| Symbol {
                row: start + index.0 * size_of::<Sym64<LE>>(),
                section: section.0,
                value: symbol.st_value.get(LE),
                size: symbol.st_size.get(LE),
                names_section: symbol.st_type() == elf::STT_SECTION,
            }))
        });
        symbols.collect()
    }

    /// The indices of the symbol tables, of which ELF allows one of each kind.
    pub fn symbol_tables(&self) -> impl Iterator<Item = usize> {
        let index_of = |kind| self.sections.iter().position(|section| section.kind == kind);
        [elf::SHT_SYMTAB, elf::SHT_DYNSYM].into_iter().filter_map(index_of)
    }

    /// Where the eight bytes at `address` are in the file.
    pub fn word_offset(&self, address: u64) -> Option<usize> {
        self.segments.iter().filter(|segment| segment.kind == elf::PT_LOAD).find_map(|segment| {
            let inside = (address as usize).checked_sub(segment.address)?;
            (inside.checked_add(8)? <= segment.file_size).then_some(segment.offset.checked_add(inside)?)
        })
    }

    pub fn word(&self, offset: usize) -> Option<u64> {
        Some(u64::from_le_bytes(*self.file.get(offset..)?.first_chunk()?))
    }

    pub fn section_table(&self) -> Range<usize> {
        let start = self.header.e_shoff(LE) as usize;
        start..start + self.sections.len() * SECTION_HEADER_SIZE
    }

    pub fn segment_table(&self) -> Range<usize> {
        let start = if self.segments.is_empty() { 0 } else { self.header.e_phoff(LE) as usize };
        start..start + self.segments.len() * SEGMENT_HEADER_SIZE
    }

    /// Fails unless the tables account for the whole file and agree with each other, which every rewrite relies on.
    pub fn ensure_regular(&self) -> Result<()> {
        let sane = |numbers: &[usize], alignment: usize| {
            numbers.iter().all(|&number| (number as u64) < ADDRESS_LIMIT)
                && alignment.max(1).is_power_of_two()
                && alignment as u64 <= ALIGNMENT_LIMIT
        };
        match self.header.e_type(LE) {
            elf::ET_REL => ensure!(self.segments.is_empty(), "it is an object with program headers"),
            elf::ET_DYN | elf::ET_EXEC => ensure!(self.segments.len() < 1000, "it has too many program headers"),
            other => bail!("its ELF type is {other}"),
        }
        for segment in &self.segments {
            let numbers =
                [segment.offset, segment.address, segment.physical_address, segment.file_size, segment.memory_size];
            let is_load = segment.kind == elf::PT_LOAD;
            ensure!(
                sane(&numbers, segment.alignment)
                    && segment.range().end <= self.file.len()
                    && (!is_load || segment.file_size <= segment.memory_size)
                    && (!is_load || segment.offset.abs_diff(segment.address).is_multiple_of(segment.alignment.max(1))),
                "its segment at {:#x} is malformed",
                segment.address
            );
        }

        let mut parts = vec![0..size_of::<Header>(), self.segment_table(), self.section_table()];
        for section in &self.sections {
            let name = section.display_name();
            ensure!(
                sane(&[section.address, section.offset, section.size], section.alignment),
                "section {name} is malformed"
            );
            let is_loaded = !self.is_relocatable() && section.is_in_file() && section.has_flag(elf::SHF_ALLOC);
            ensure!(!is_loaded || self.segment_of(section).is_some(), "no segment loads section {name} at its address");
            parts.push(section.range());
        }
        parts.retain(|part| !part.is_empty());
        parts.sort_by_key(|part| part.start);
        ensure!(parts.is_sorted_by(|a, b| a.end <= b.start), "its sections overlap");

        // Signatures and self-extracting payloads are found by their offset, which a rewrite would change.
        let end = parts.iter().cloned().chain(self.segments.iter().map(Segment::range)).map(|part| part.end).max();
        ensure!(is_zero(&self.file[end.unwrap_or(0)..]), "other data has been appended to it");
        Ok(())
    }

    /// The index of the segment that loads `section` at the address it claims.
    pub fn segment_of(&self, section: &Section) -> Option<usize> {
        self.segments.iter().position(|segment| {
            segment.loads(&section.range()) && segment.address + (section.offset - segment.offset) == section.address
        })
    }
}

pub fn is_zero(bytes: &[u8]) -> bool {
    let is_zero = bytes.iter().all(|&byte| byte == 0);
    crate::io::release(bytes);
    is_zero
}

fn word(value: usize) -> U64<LE> {
    U64::new(LE, value as u64)
}

pub fn encode_sections(sections: &[Section]) -> Vec<u8> {
    let rows = sections.iter().map(|section| SectionHeader64 {
        sh_addr: word(section.address),
        sh_offset: word(section.offset),
        sh_size: word(section.size),
        sh_addralign: word(section.alignment),
        ..*section.raw
    });
    object::bytes_of_slice(&rows.collect::<Vec<_>>()).to_vec()
}

pub fn encode_segments(segments: &[Segment]) -> Vec<u8> {
    let rows = segments.iter().map(|segment| ProgramHeader64 {
        p_type: U32::new(LE, segment.kind),
        p_flags: U32::new(LE, segment.flags),
        p_offset: word(segment.offset),
        p_vaddr: word(segment.address),
        p_paddr: word(segment.physical_address),
        p_filesz: word(segment.file_size),
        p_memsz: word(segment.memory_size),
        p_align: word(segment.alignment),
    });
    object::bytes_of_slice(&rows.collect::<Vec<_>>()).to_vec()
}
