//! Making room for more program headers right where the table is.
//!
//! Moving the table instead gives a file that loads, but that GNU strip and eu-strip destroy. So the interpreter's name
//! and the notes slide up, staying in the first page where core dumps look for the build ID, and the dynamic linker's
//! tables that they run into go elsewhere. Nothing but headers, `.dynamic` and symbols says where any of those are.

use std::ops::Range;

use anyhow::{Result, bail, ensure};
use object::LittleEndian as LE;
use object::elf::{self, Dyn64};

use super::edits::Edits;
use super::elf::{Elf, SEGMENT_HEADER_SIZE, Section, Segment, overlap};
use crate::io::Joined;

/// Other notes may hold offsets from themselves, as HWASan's and Crashpad's do.
const SLIDING_SECTIONS: &[&str] = &[
    ".dynamic",
    ".interp",
    ".note.ABI-tag",
    ".note.dlopen",
    ".note.gnu.build-id",
    ".note.gnu.property",
    ".note.go.buildid",
    ".note.package",
];

/// The types of section that can go anywhere, and the entry of `.dynamic` that finds each.
const DYNAMIC_TABLES: &[(u32, i64)] = &[
    (elf::SHT_HASH, elf::DT_HASH),
    (elf::SHT_GNU_HASH, elf::DT_GNU_HASH),
    (elf::SHT_DYNSYM, elf::DT_SYMTAB),
    (elf::SHT_STRTAB, elf::DT_STRTAB),
    (elf::SHT_GNU_VERSYM, elf::DT_VERSYM),
    (elf::SHT_GNU_VERNEED, elf::DT_VERNEED),
    (elf::SHT_GNU_VERDEF, elf::DT_VERDEF),
];

pub struct HeaderRoom {
    growth: usize,
    sliding: Vec<usize>,
    /// The old table's end, up to the end of the last section that slides.
    slide: Range<usize>,
    distance: usize,
    /// The sections that need a new home, in file order.
    pub evicted: Vec<usize>,
}

impl HeaderRoom {
    pub fn plan(elf: &Elf, headers: usize) -> Result<Self> {
        let table = elf.segment_table();
        let growth = headers * SEGMENT_HEADER_SIZE;
        let mut room =
            Self { growth, sliding: Vec::new(), slide: table.end..table.end, distance: growth, evicted: Vec::new() };
        let mut following: Vec<_> =
            elf.sections.iter().enumerate().filter(|(_, section)| section.range().start >= table.end).collect();
        following.sort_by_key(|(_, section)| section.offset);
        for (index, section) in following {
            if section.offset >= room.needed().end {
                break;
            }
            if room.evicted.is_empty() && slides(section) && !is_known_to_code(elf, section) {
                room.sliding.push(index);
                room.slide.end = section.range().end;
                room.distance = room.distance.next_multiple_of(section.alignment.max(1));
            } else if section.has_flag(elf::SHF_ALLOC) && dynamic_tag(section).is_some() {
                room.evicted.push(index);
            } else {
                bail!("section {} is in the way of a new program header", section.display_name());
            }
        }
        let needed = table.start..room.needed().end;
        ensure!(
            elf.segments.iter().any(|segment| segment.loads(&needed)) && !overlap(&needed, &elf.section_table()),
            "there is no room for a new program header"
        );
        Ok(room)
    }

    fn needed(&self) -> Range<usize> {
        self.slide.start..self.slide.end + self.distance
    }

    /// Frees the room, given `sections` in which the evicted have their new places. Returns their contents.
    pub fn clear<'a>(
        &self,
        elf: &Elf<'a>,
        sections: &mut [Section],
        segments: &mut [Segment],
        edits: &mut Edits<'a>,
    ) -> Result<Vec<(usize, Joined<'a>)>> {
        for &index in &self.sliding {
            sections[index].address += self.distance;
            sections[index].offset += self.distance;
        }
        let end = self.evicted.iter().map(|&index| elf.sections[index].range().end).fold(self.needed().end, usize::max);
        for segment in segments.iter_mut().filter(|segment| segment.kind != elf::PT_LOAD) {
            if segment.kind == elf::PT_PHDR {
                segment.file_size += self.growth;
                segment.memory_size += self.growth;
            } else if overlap(&segment.range(), &(self.slide.start..end)) {
                let slides_whole = self.slide.start <= segment.offset && segment.range().end <= self.slide.end;
                ensure!(slides_whole, "a segment is in the way of a new program header");
                segment.advance(self.distance);
            }
        }
        self.move_symbols(elf, sections, edits)?;
        self.move_dynamic_entries(elf, sections, edits)?;

        let evicted = self.evicted.iter().map(|&index| Ok((index, edits.take(elf.sections[index].range())?)));
        let evicted = evicted.collect::<Result<_>>()?;
        let mut rest = Joined::default();
        rest.pad_to((self.distance - self.growth) as u64);
        rest.push(edits.take(self.slide.clone())?);
        let start = self.slide.start + self.growth;
        rest.pad_to((end - start) as u64);
        if start < end {
            edits.replace(start..end, rest);
        }
        Ok(evicted)
    }

    fn move_symbols(&self, elf: &Elf, sections: &[Section], edits: &mut Edits) -> Result<()> {
        for table in elf.symbol_tables() {
            for symbol in elf.symbols(table)?.into_iter().flatten() {
                if !self.sliding.contains(&symbol.section) && !self.evicted.contains(&symbol.section) {
                    continue;
                }
                let (old, new) = (&elf.sections[symbol.section], &sections[symbol.section]);
                // Linkers file `__ehdr_start`, which stays, under the first section.
                if (old.address..old.address + old.size).contains(&(symbol.value as usize)) {
                    edits.set_word(symbol.value_field(), symbol.value - old.address as u64 + new.address as u64);
                }
            }
        }
        Ok(())
    }

    fn move_dynamic_entries<'a>(&self, elf: &Elf<'a>, sections: &[Section], edits: &mut Edits) -> Result<()> {
        let dynamic = elf.sections.iter().find(|section| section.kind == elf::SHT_DYNAMIC);
        for &index in &self.evicted {
            let old = &elf.sections[index];
            let mut entries = dynamic.map(|dynamic| elf.rows::<Dyn64<LE>>(dynamic)).transpose()?.into_iter().flatten();
            let finds_it = |entry: &Dyn64<LE>| {
                Some(entry.d_tag.get(LE)) == dynamic_tag(old) && entry.d_val.get(LE) == old.address as u64
            };
            let Some((row, _)) = entries.find(|(_, entry)| finds_it(entry)) else {
                bail!("section {} is in the way of a new program header", old.display_name());
            };
            edits.set_word(row + std::mem::offset_of!(Dyn64<LE>, d_val), sections[index].address as u64);
        }
        Ok(())
    }
}

fn dynamic_tag(section: &Section) -> Option<i64> {
    DYNAMIC_TABLES.iter().find(|(kind, _)| *kind == section.kind).map(|&(_, tag)| tag)
}

fn slides(section: &Section) -> bool {
    SLIDING_SECTIONS.iter().any(|name| name.as_bytes() == section.name)
}

/// A linker puts the address of `.dynamic` first in the global offset table, and code may use it too. It comes right
/// after the program headers only where patchelf has put it, and then that address is out of date already.
fn is_known_to_code(elf: &Elf, section: &Section) -> bool {
    let tables = || elf.sections.iter().filter(|table| table.name.starts_with(b".got") && table.is_in_file());
    section.kind == elf::SHT_DYNAMIC
        && (tables().next().is_none() || tables().any(|table| elf.word(table.offset) == Some(section.address as u64)))
}

pub fn may_move(section: &Section) -> bool {
    slides(section) || dynamic_tag(section).is_some()
}
