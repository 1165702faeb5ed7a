//! The sections of an ELF file of any class and byte order, in one form.

use anyhow::{Result, ensure};
use object::elf::{ELFCLASS32, FileHeader32, FileHeader64};
use object::read::elf::{FileHeader, ProgramHeader, SectionHeader};
use object::{Endian, Endianness};

#[derive(Default)]
pub struct Section<'a> {
    pub name: &'a [u8],
    pub data: &'a [u8],
    pub name_offset: u32,
    pub kind: u32,
    pub flags: u64,
    pub address: u64,
    pub offset: u64,
    pub size: u64,
    pub link: u32,
    pub info: u32,
    pub alignment: u64,
    pub entry_size: u64,
}

/// How a file stores its numbers.
#[derive(Clone, Copy)]
pub struct Encoding {
    pub endian: Endianness,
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

    pub fn push_header(self, table: &mut Vec<u8>, section: &Section) {
        let word = self.word;
        for (value, width) in [
            (section.name_offset.into(), 4),
            (section.kind.into(), 4),
            (section.flags, word),
            (section.address, word),
            (section.offset, word),
            (section.size, word),
            (section.link.into(), 4),
            (section.info.into(), 4),
            (section.alignment, word),
            (section.entry_size, word),
        ] {
            let start = table.len();
            table.resize(start + width, 0);
            self.set(&mut table[start..], value);
        }
    }
}

pub struct ElfFile<'a> {
    pub encoding: Encoding,
    pub header: &'a [u8],
    /// What follows the header and must not move: the program headers and all that they cover.
    pub fixed: &'a [u8],
    pub sections: Vec<Section<'a>>,
    /// The index of the section that holds the sections' names.
    pub names: usize,
}

impl<'a> ElfFile<'a> {
    pub fn parse(data: &'a [u8]) -> Result<Self> {
        match data.get(4) {
            Some(&ELFCLASS32) => Self::parse_as::<FileHeader32<Endianness>>(data),
            _ => Self::parse_as::<FileHeader64<Endianness>>(data),
        }
    }

    fn parse_as<Header: FileHeader<Endian = Endianness>>(data: &'a [u8]) -> Result<Self> {
        let header = Header::parse(data)?;
        let endian = header.endian()?;
        let segments = header.program_headers(endian, data)?;
        let segment_ranges = segments.iter().map(|segment| segment.file_range(endian));
        let fixed_end = segment_ranges
            .chain([(header.e_phoff(endian).into(), size_of_val(segments) as u64)])
            .filter(|&(_, size)| size > 0)
            .fold(size_of::<Header>() as u64, |end, (offset, size)| end.max(offset.saturating_add(size)));
        ensure!(fixed_end <= data.len() as u64, "a segment ends past the end of the file");

        let table = header.sections(endian, data)?;
        let sections = table.iter().enumerate().map(|(index, section)| {
            // The first header has no content; its size field counts the sections of a huge file.
            let (name, data) = match index {
                0 => Default::default(),
                _ => (table.section_name(endian, section)?, section.data(endian, data)?),
            };
            Ok(Section {
                name,
                data,
                name_offset: section.sh_name(endian),
                kind: section.sh_type(endian),
                flags: section.sh_flags(endian).into(),
                address: section.sh_addr(endian).into(),
                offset: section.sh_offset(endian).into(),
                size: section.sh_size(endian).into(),
                link: section.sh_link(endian),
                info: section.sh_info(endian),
                alignment: section.sh_addralign(endian).into(),
                entry_size: section.sh_entsize(endian).into(),
            })
        });
        let (header_bytes, fixed) = data[..fixed_end as usize].split_at(size_of::<Header>());
        Ok(Self {
            encoding: Encoding { endian, word: size_of::<Header::Word>() },
            header: header_bytes,
            fixed,
            sections: sections.collect::<Result<_>>()?,
            names: if table.is_empty() { 0 } else { header.shstrndx(endian, data)? as usize },
        })
    }
}
