//! A code object's separate debug file, as `objcopy --only-keep-debug` makes one.
//!
//! It has the headers, symbols and DWARF of the code object, and its build ID, by which debuggers find it. The loaded
//! sections keep their addresses and sizes but have no content.

use anyhow::{Context, Result, ensure};
use object::elf::{self, ProgramHeader64};
use object::{LittleEndian as LE, slice_from_all_bytes_mut};
use xxhash_rust::xxh3::xxh3_128;

use super::build_id;
use super::file::read;
use crate::base::{Joined, Source};
use crate::formats::elf::{Elf, EmptySections, Revision};

const NOTE_ALIGNMENT: usize = 4;

pub struct DebugFile<'a> {
    build_id: Vec<u8>,
    pub content: Joined<'a>,
}

impl<'a> DebugFile<'a> {
    pub fn of(file: &'a [u8]) -> Result<Self> {
        let elf = read(file)?;
        let mut revision = Revision::of(&elf);
        let (note, build_id) = find_or_add_build_id(&mut revision)?;
        ensure!(build_id.len() >= 2, "its build ID is too short to name a debug file");

        let symbol_names = elf.section_of_kind(elf::SHT_SYMTAB).map(|symtab| symtab.link);
        for (index, section) in elf.sections.iter().enumerate() {
            if section.has_flag(elf::SHF_ALLOC) && index != note && Some(index) != symbol_names {
                revision.sections[index].kind = elf::SHT_NOBITS;
                revision.set_content(index, Vec::new());
            }
        }
        let headers_end = elf.segment_table.end.max(elf.header.size);
        revision.sections[note].alignment = NOTE_ALIGNMENT;
        let note_place = (headers_end.next_multiple_of(NOTE_ALIGNMENT), build_id::note(&build_id).len());
        let segments = empty_segments(&elf, note_place).context("damaged program headers")?;
        revision.edits.replace(elf.segment_table.clone(), segments);
        let order = [vec![note], revision.in_file_order(|index, _| index != note)].concat();
        Ok(Self { build_id, content: revision.finish(headers_end, &order, EmptySections::Packed)? })
    }

    /// Where tools look for it below a debug directory.
    pub fn relative_path(&self) -> String {
        format!(".build-id/{:02x}/{}", self.build_id[0], self.name())
    }

    fn name(&self) -> String {
        String::from_iter(self.build_id[1..].iter().map(|byte| format!("{byte:02x}"))) + ".debug"
    }

    /// The content of a `.gnu_debuglink` section: the file's name, padded with zeros, and its CRC-32.
    pub(super) fn debug_link(&self) -> Result<Vec<u8>> {
        let mut link = self.name().into_bytes();
        link.resize((link.len() + 1).next_multiple_of(4), 0);
        link.extend(crc32fast::hash(&self.content.read_all()?).to_le_bytes());
        Ok(link)
    }
}

/// Whether this is a separate debug file, which has no code.
pub fn is_debug_file(file: &[u8]) -> bool {
    read(file).is_ok_and(|elf| elf.section_named(".text").is_some_and(|text| text.kind == elf::SHT_NOBITS))
}

/// Returns the index of the note's section, and the ID. A code object without one gets a hash of its bytes, in a section
/// that is not loaded.
pub(super) fn find_or_add_build_id(revision: &mut Revision) -> Result<(usize, Vec<u8>)> {
    let elf = revision.elf;
    if let Some((index, range)) = build_id::find(elf) {
        return Ok((index, elf.file[range].to_vec()));
    }
    let id = xxh3_128(elf.file).to_be_bytes().to_vec();
    let index = revision.add(build_id::SECTION, 0, NOTE_ALIGNMENT, build_id::note(&id))?;
    revision.sections[index].kind = elf::SHT_NOTE;
    Ok((index, id))
}

/// The program headers with nothing in the file, but for the build ID's note at this offset and size.
fn empty_segments(elf: &Elf, (note_offset, note_size): (usize, usize)) -> Option<Vec<u8>> {
    let mut table = elf.file[elf.segment_table.clone()].to_vec();
    for segment in slice_from_all_bytes_mut::<ProgramHeader64<LE>>(&mut table).ok()? {
        let (offset, size) = match segment.p_type.get(LE) {
            elf::PT_PHDR => continue,
            elf::PT_NOTE => (note_offset as u64, note_size as u64),
            // The first segment still holds the headers.
            elf::PT_LOAD if segment.p_offset.get(LE) == 0 => (0, segment.p_filesz.get(LE).min(note_offset as u64)),
            // Tools would warn of an empty dynamic table.
            elf::PT_DYNAMIC => {
                segment.p_type.set(LE, elf::PT_NULL);
                (0, 0)
            }
            _ => (0, 0),
        };
        segment.p_offset.set(LE, offset);
        segment.p_filesz.set(LE, size);
    }
    Some(table)
}
