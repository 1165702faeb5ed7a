//! Removes sections from an ELF file and adds others, borrowing all content that stays the same.
//!
//! No symbol is removed or moved, so relocations and LLVM's address-significance tables stay valid.

use std::borrow::Cow;

use anyhow::{Context, Result, ensure};
use object::elf::*;

use super::elf_file::{ElfFile, Encoding, Section};
use crate::formats::bundle::MAGIC;
use crate::io::Joined;

/// A section, with its content as it will be written.
type Planned<'a> = (Section<'a>, Cow<'a, [u8]>);

pub fn rewrite<'a>(
    mut file: ElfFile<'a>,
    is_removed: impl Fn(&Section) -> bool,
    added: impl IntoIterator<Item = (String, &'a [u8])>,
) -> Result<Joined<'a>> {
    ensure!((1..file.sections.len()).contains(&file.names), "it has no section names");
    let mut sections: Vec<Planned> = Vec::new();
    let mut erased_names = Vec::new();
    let mut new_indices = Vec::new();
    for (index, section) in std::mem::take(&mut file.sections).into_iter().enumerate() {
        if index != file.names && is_removed(&section) {
            erased_names.push(section.name_offset as usize);
            new_indices.push(None);
        } else {
            new_indices.push(Some(sections.len() as u32));
            let content = section.data.into();
            sections.push((section, content));
        }
    }
    file.names = new_indices[file.names].context("it has no section names")? as usize;
    if !erased_names.is_empty() {
        let any_kept_moves = new_indices[..sections.len()].contains(&None);
        renumber(&mut sections, &new_indices, any_kept_moves, file.encoding);
    }

    let mut names = std::mem::take(&mut sections[file.names].1).into_owned();
    for offset in erased_names {
        // Only the magic, and not where it ends a longer name: string tables share tails.
        if offset > 0 && names[offset - 1] == 0 && sections.iter().all(|(kept, _)| kept.name_offset as usize != offset)
        {
            names[offset..offset + MAGIC.len()].fill(0);
        }
    }
    for (name, payload) in added {
        let name_offset = names.len().try_into()?;
        names.extend(name.bytes().chain([0]));
        let (kind, flags) = (SHT_PROGBITS, SHF_EXCLUDE.into());
        sections.push((
            Section { name_offset, kind, flags, alignment: 1, offset: u64::MAX, ..Section::default() },
            payload.into(),
        ));
    }
    sections[file.names].1 = names.into();
    lay_out(&file, sections)
}

/// Updates every section index. A symbol in a removed section, which only `ld -r` makes, becomes absolute.
fn renumber(sections: &mut [Planned], new_indices: &[Option<u32>], any_kept_moves: bool, encoding: Encoding) {
    let renumbered = |old: u64| new_indices.get(old as usize).map_or(Some(old as u32), |&new| new);
    let update = |field: &mut [u8], if_removed: u16| {
        encoding.set(field, renumbered(encoding.get(field)).unwrap_or(if_removed.into()).into());
    };
    for (section, content) in &mut sections[1..] {
        section.link = renumbered(section.link.into()).unwrap_or(0);
        if matches!(section.kind, SHT_REL | SHT_RELA | SHT_CREL) || section.flags & u64::from(SHF_INFO_LINK) != 0 {
            section.info = renumbered(section.info.into()).unwrap_or(0);
        }
        match section.kind {
            SHT_SYMTAB => {
                let (symbol_size, at) = if encoding.word == 8 { (24, 6) } else { (16, 14) };
                let fields = content.to_mut().chunks_exact_mut(symbol_size).map(|symbol| &mut symbol[at..at + 2]);
                fields
                    .filter(|field| encoding.get(field) < SHN_LORESERVE.into())
                    .for_each(|field| update(field, SHN_ABS));
            }
            // A group starts with its flags, and an index table with the null symbol's slot.
            SHT_GROUP | SHT_SYMTAB_SHNDX if any_kept_moves => {
                content.to_mut().chunks_exact_mut(4).skip(1).for_each(|field| update(field, SHN_UNDEF));
            }
            _ => {}
        }
    }
}

fn lay_out<'a>(file: &ElfFile<'a>, sections: Vec<Planned<'a>>) -> Result<Joined<'a>> {
    /// Linkers read a section wherever it lies, so an odd alignment need not cost gigabytes of padding.
    const MOST_ALIGNMENT: u64 = 4096;
    let Encoding { word, .. } = file.encoding;
    let fixed_end = (file.header.len() + file.fixed.len()) as u64;
    let (mut headers, mut contents): (Vec<_>, Vec<_>) = sections.into_iter().unzip();
    let mut moving: Vec<_> = (1..headers.len())
        .filter(|&index| index == file.names || headers[index].offset >= fixed_end)
        .filter(|&index| file.fixed.is_empty() || headers[index].flags & u64::from(SHF_ALLOC) == 0)
        .collect();
    moving.sort_by_key(|&index| headers[index].offset);
    let mut end = fixed_end;
    for &index in &moving {
        let header = &mut headers[index];
        header.offset = end.next_multiple_of(header.alignment.clamp(1, MOST_ALIGNMENT));
        if header.kind != SHT_NOBITS {
            header.size = contents[index].len() as u64;
        }
        end = header.offset + contents[index].len() as u64;
    }
    let table_offset = end.next_multiple_of(word as u64);
    ensure!(word == 8 || table_offset < u32::MAX.into(), "a 32-bit object cannot hold 4 GiB");

    // Numbers too large for the file's header go into the first section's.
    let fits = |number: usize| number < SHN_LORESERVE.into();
    let (count, names) = (headers.len(), file.names);
    headers[0].size = if fits(count) { 0 } else { count as u64 };
    headers[0].link = if fits(names) { 0 } else { names as u32 };
    let mut header = file.header.to_vec();
    let size = header.len();
    file.encoding.set(&mut header[24 + 2 * word..][..word], table_offset);
    file.encoding.set(&mut header[size - 4..size - 2], if fits(count) { count as u64 } else { 0 });
    file.encoding.set(&mut header[size - 2..], if fits(names) { names as u64 } else { SHN_XINDEX.into() });

    let mut output = Joined::default();
    output.push(header);
    output.push(file.fixed);
    for index in moving {
        output.pad_to(headers[index].offset);
        output.push(std::mem::take(&mut contents[index]));
    }
    let mut table = Vec::new();
    headers.iter().for_each(|header| file.encoding.push_header(&mut table, header));
    output.pad_to(table_offset);
    output.push(table);
    Ok(output)
}
