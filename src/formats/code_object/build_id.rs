//! The note that identifies a linked file: three 32-bit fields (the sizes of the owner and the ID, and the type), the
//! owner `GNU`, and the ID.

use std::ops::Range;

use object::elf;

use crate::formats::elf::Elf;

pub const SECTION: &str = ".note.gnu.build-id";
pub const HEADER_SIZE: usize = 16;

pub fn note(id: &[u8]) -> Vec<u8> {
    let header = [4, id.len() as u32, elf::NT_GNU_BUILD_ID].map(u32::to_le_bytes);
    [header.as_flattened(), b"GNU\0", id].concat()
}

/// The index of the note's section, and where the ID is in the file.
pub fn find(elf: &Elf) -> Option<(usize, Range<usize>)> {
    let mut notes = elf.sections.iter().enumerate().filter(|(_, section)| section.kind == elf::SHT_NOTE);
    notes.find_map(|(index, section)| {
        let bytes = elf.bytes(section);
        let size = u32::from_le_bytes(*bytes.get(4..)?.first_chunk()?) as usize;
        let start = section.offset + HEADER_SIZE;
        bytes.starts_with(&note(bytes.get(HEADER_SIZE..)?.get(..size)?)).then(|| (index, start..start + size))
    })
}
