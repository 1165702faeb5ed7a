//! Compares one of our outputs with lld's. The accepted differences are all here:
//!
//! - `.strtab` has each name once, so it is smaller, and `st_name` and `e_shoff` differ.
//! - `.comment` names fatlink, which moves the sections after it.
//! - The build ID is a hash of the file, and so of those differences.
//! - In a relocatable output the sections may lie at other offsets.

use std::collections::{BTreeSet, HashSet};
use std::ops::Range;

use object::LittleEndian as LE;
use object::elf::{self, FileHeader64, SectionHeader64};
use object::read::elf::{FileHeader, ProgramHeader, SectionHeader, SectionTable};

const E_SHOFF: Range<usize> = 40..48;

pub struct Elf<'a> {
    bytes: &'a [u8],
    header: &'a FileHeader64<LE>,
    sections: SectionTable<'a, FileHeader64<LE>>,
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Symbol {
    pub name: String,
    pub is_local: bool,
    /// Type and binding, visibility, section, value and size.
    rest: (u8, u8, u16, u64, u64),
}

impl<'a> Elf<'a> {
    pub fn parse(bytes: &'a [u8]) -> Self {
        let header = FileHeader64::<LE>::parse(bytes).unwrap();
        Self { bytes, header, sections: header.sections(LE, bytes).unwrap() }
    }

    pub fn section_names(&self) -> Vec<&'a str> {
        let names = self.sections.iter().map(|section| self.sections.section_name(LE, section).unwrap());
        names.map(|name| str::from_utf8(name).unwrap()).collect()
    }

    fn section(&self, name: &str) -> Option<&'a SectionHeader64<LE>> {
        Some(self.sections.section_by_name(LE, name.as_bytes())?.1)
    }

    pub fn contents(&self, name: &str) -> &'a [u8] {
        self.section(name).map_or(&[], |section| section.data(LE, self.bytes).unwrap())
    }

    /// Where in the file the build ID is; empty if there is none.
    pub fn build_id(&self) -> Range<usize> {
        let note = self.section(".note.gnu.build-id").and_then(|section| section.file_range(LE));
        note.map_or(0..0, |(offset, size)| offset as usize + 16..(offset + size) as usize)
    }

    pub fn symbols(&self) -> Vec<Symbol> {
        let table = self.sections.symbols(LE, self.bytes, elf::SHT_SYMTAB).unwrap();
        let symbols = table.iter().skip(1).map(|row| Symbol {
            name: table.symbol_name(LE, row).unwrap().escape_ascii().to_string(),
            is_local: row.st_bind() == elf::STB_LOCAL,
            rest: (row.st_info, row.st_other, row.st_shndx.get(LE), row.st_value.get(LE), row.st_size.get(LE)),
        });
        symbols.collect()
    }

    /// The file up to the end of its last segment, with zeros for `e_shoff` and the build ID.
    pub fn loaded_bytes(&self) -> Vec<u8> {
        let segments = self.header.program_headers(LE, self.bytes).unwrap();
        let end = segments.iter().map(|segment| segment.p_offset(LE) + segment.p_filesz(LE)).max();
        let mut bytes = self.bytes.to_vec();
        bytes[E_SHOFF].fill(0);
        bytes[self.build_id()].fill(0);
        bytes.truncate(end.unwrap_or(64) as usize);
        bytes
    }

    fn describe(&self, name: &str) -> String {
        let mut row = *self.section(name).unwrap_or(&self.sections.iter().as_slice()[0]);
        if [".strtab", ".comment"].contains(&name) {
            row.sh_size.set(LE, 0);
        }
        if row.sh_addr(LE) == 0 {
            row.sh_offset.set(LE, 0);
        }
        format!("{name} {row:?}")
    }
}

#[track_caller]
pub fn assert_same_bytes(what: &str, ours: &[u8], theirs: &[u8]) {
    let difference = ours.iter().zip(theirs).position(|(a, b)| a != b);
    assert_eq!((difference, ours.len()), (None, theirs.len()), "first difference and length of {what}");
}

/// `ours` loads as `theirs` does, and has only its global symbols, whose names it stores once.
#[track_caller]
pub fn assert_smallest_of(ours: &[u8], theirs: &[u8]) {
    let (ours, theirs) = (Elf::parse(ours), Elf::parse(theirs));
    assert_eq!(ours.section_names(), theirs.section_names());
    assert_same_bytes("the loaded bytes", &ours.loaded_bytes(), &theirs.loaded_bytes());
    let globals = theirs.symbols().into_iter().filter(|symbol| !symbol.is_local);
    assert_eq!(BTreeSet::from_iter(ours.symbols()), globals.collect());
    assert_eq!(ours.contents(".strtab"), [0]);
}

#[track_caller]
pub fn assert_equivalent(ours: &[u8], theirs: &[u8]) {
    let (ours, theirs) = (Elf::parse(ours), Elf::parse(theirs));
    assert_eq!(ours.section_names(), theirs.section_names());
    for name in theirs.section_names() {
        assert_eq!(ours.describe(name), theirs.describe(name));
        match name {
            ".comment" => assert!(ours.contents(name).starts_with(b"Linker: fatlink ")),
            ".note.gnu.build-id" => assert_eq!(ours.contents(name)[..16], theirs.contents(name)[..16]),
            ".symtab" | ".strtab" => {}
            _ => assert_same_bytes(name, ours.contents(name), theirs.contents(name)),
        }
    }
    assert_same_bytes("the loaded bytes", &ours.loaded_bytes(), &theirs.loaded_bytes());

    let symbols = ours.symbols();
    for (index, pair) in symbols.iter().zip(theirs.symbols()).enumerate() {
        assert_eq!(*pair.0, pair.1, "symbol {}", index + 1);
    }
    let stored: Vec<&[u8]> = ours.contents(".strtab").split_inclusive(|&byte| byte == 0).collect();
    let used: HashSet<&str> = symbols.iter().map(|symbol| symbol.name.as_str()).chain([""]).collect();
    assert_eq!(stored.len(), used.len(), "each name is stored once");
}
