//! Resizing sections of an object file, where nothing but the section headers knows a file offset.

use anyhow::Result;
use object::LittleEndian as LE;

use super::edits::Edits;
use super::elf::{self as host, Elf, Header};
use super::region::NewSection;
use crate::io::{Joined, Source};

/// Linkers copy sections out of an object, so no offset in one needs more.
const LARGEST_ALIGNMENT: usize = 4096;

pub fn rewrite<'a>(elf: &Elf<'a>, new_sections: Vec<NewSection<'a>>, mut edits: Edits<'a>) -> Result<Joined<'a>> {
    let mut sections = elf.sections.clone();
    for new in new_sections {
        let section = &mut sections[new.index];
        (section.size, section.alignment) = (new.content.size() as usize, new.alignment);
        edits.replace(elf.sections[new.index].range(), new.content);
    }

    let mut order: Vec<usize> = (1..sections.len()).collect();
    order.sort_by_key(|&index| sections[index].offset);
    let mut body = Joined::default();
    let start = size_of::<Header>() as u64;
    for index in order {
        let (old, section) = (&elf.sections[index], &mut sections[index]);
        if old.is_in_file() {
            let alignment = section.alignment.clamp(1, LARGEST_ALIGNMENT) as u64;
            body.pad_to((start + body.size()).next_multiple_of(alignment) - start);
        }
        section.offset = (start + body.size()) as usize;
        body.push(edits.take(old.range())?);
    }
    body.pad_to(body.size().next_multiple_of(8));

    let mut header = *elf.header;
    header.e_shoff.set(LE, start + body.size());
    let mut file = Joined::default();
    file.push(object::bytes_of(&header).to_vec());
    file.push(body);
    file.push(host::encode_sections(&sections));
    Ok(file)
}
